/* Makes short last tiles explicit. From here on a tile always has its full size, and the positions past its end hold
 * anything; so they are filled before a reduction and masked at a store, unless the tensor's own edge already does
 * that. Products mask their summed axis with the same tools. */
#include "passes/lower.h"

#include <math.h>

void find_loops(Lowering *l) {
    l->loop_ops = NEW_ARRAY(l->arena, Op *, l->module->loops.count);
    WALK (op, l->kernel->body)
        if (op->blocks[0] && op->attrs.loop) l->loop_ops[op->attrs.loop->index] = op;
}

static bool divides_evenly(Lowering *l, const Op *loop, Value *hi, int size) {
    Affine span = {0};
    if (!affine_add(&span, hi, 1) || !affine_add(&span, loop->operands.at[LOOP_LO], -1)) return false;
    return multiple_of(l, affine_start(l, &span)) % size == 0;
}

Value *tile_length(Lowering *l, Len len) {
    if (!len.loop) return NULL;
    const Op *loop = l->loop_ops[len.loop->index];
    if (divides_evenly(l, loop, loop->operands.at[LOOP_HI], len.size)) return NULL;
    /* A CTA that only keeps its cluster company starts past the end. */
    Value *left = make(l, OP_SUB, loop->operands.at[LOOP_HI], loop_index(loop));
    return make_with(l, OP_MAX, make_with(l, OP_MIN, left, len.size), 0);
}

static Value *tail_mask(Lowering *l, const Type *shape, int axis) {
    Value *length = tile_length(l, shape->lens[axis]);
    if (!length) return NULL;
    Value *positions = make_iota(l, ELEM_I64, shape->lens[axis]);
    Attrs marked = {
        .loop = shape->lens[axis].loop}; /* tells this comparison from the user's own, until products are done */
    Value *valid = make_value(l, OP_LT, type_with_elem(positions->type, ELEM_BOOL), VALUES(positions, length), marked);
    return make_along(l, valid, axis, *shape);
}

Value *mask_tail(Lowering *l, Value *value, int axis, Value *fill) {
    Value *mask = tail_mask(l, &value->type, axis);
    return mask ? make_splat(l, make_select(l, mask, value, fill), value->type) : value;
}

/* Whether an index that counts along the loop's tiles has left the tensor wherever the loop, ending at `hi`, is short.
 */
static bool ends_outside(Lowering *l, const Op *loop, Value *hi, Affine past_edge, int size, int depth) {
    if (divides_evenly(l, loop, hi, size)) return true;
    const Op *least = depth < 4 ? value_op(hi, OP_MIN) : NULL;
    if (least && ends_outside(l, loop, least->operands.at[0], past_edge, size, depth + 1) &&
        ends_outside(l, loop, least->operands.at[1], past_edge, size, depth + 1))
        return true;
    return affine_add(&past_edge, hi, 1) && affine_range(l, &past_edge, &hi->type).lo >= 0;
}

static bool tail_is_outside(Lowering *l, const Op *access, const Type *shape, int axis) {
    Len len = shape->lens[axis];
    const Op *loop = l->loop_ops[len.loop->index];
    for (int i = 0; i < access->attrs.param->rank; i++) {
        Affine form = {0};
        if (!affine_add(&form, access->operands.at[i], 1) || form.steps[axis] != 1) continue;
        bool rises = true;
        for (int other = 0; other < shape->rank; other++) rises &= form.steps[other] >= 0;
        if (rises && affine_add(&form, loop_index(loop), -1) &&
            affine_add(&form, make_expr(l, access->attrs.param->shape[i]), -1) &&
            ends_outside(l, loop, loop->operands.at[LOOP_HI], form, len.size, 0))
            return true;
    }
    return false;
}

static bool is_tail_mask(Value *mask, int axis) {
    const Op *view = value_op(mask, OP_VIEW);
    if (!view || view->attrs.axes.at[axis] != 0) return false;
    const Op *below = value_op(view->operands.at[0], OP_LT);
    return below && below->attrs.loop;
}

static bool tail_is(const Op *select, int axis, double fill) {
    return select && is_tail_mask(select->operands.at[0], axis) && value_is_number(select->operands.at[2], fill);
}

/* The tile x of a marked exp2 (x * slope + offset), as regroup.c builds it, if the offset is the same all along the
 * axis. Along another, the tail has offsets of its own, which may be anything. */
static Value *exponent_tile(const Op *power, int axis) {
    const Op *sum = power->attrs.natural ? value_op(power->operands.at[0], OP_ADD) : NULL;
    const Op *offset = sum ? value_op(sum->operands.at[1], OP_VIEW) : NULL;
    const Op *product = offset && offset->attrs.axes.at[axis] == NO_AXIS ? value_op(sum->operands.at[0], OP_MUL) : NULL;
    return product ? product->operands.at[0] : op_result(power);
}

bool tail_is_zero(Lowering *l, Value *value, int axis) {
    if (!tile_length(l, value->type.lens[axis])) return true;
    while (!value->block && value->type.elem != ELEM_UE8M0) { /* which has no zero */
        const Op *op = value->op;
        if (op->kind == OP_LOAD) return tail_is_outside(l, op, &value->type, axis);
        if (op->kind == OP_SELECT) return tail_is(op, axis, 0);
        if (op->kind == OP_EXP2) return tail_is(value_op(exponent_tile(op, axis), OP_SELECT), axis, -INFINITY);
        if (op->kind == OP_VIEW) axis = op->attrs.axes.at[axis];
        else if (op->kind != OP_CAST) return false;
        if (axis == NO_AXIS) return false;
        value = op->operands.at[0];
    }
    return false;
}

static Value *neutral(Lowering *l, OpKind reduction, Elem elem) {
    if (reduction == OP_SUM) return make_number(l, elem, 0);
    if (elem == ELEM_BOOL) return make_number(l, elem, reduction == OP_REDUCE_MIN);
    return make_number(l, elem, reduction == OP_REDUCE_MIN ? INFINITY : -INFINITY); /* integers saturate */
}

static void mask_reduction(Lowering *l, Op *op) {
    Value *tile = op->operands.at[0];
    if (op->kind == OP_SUM && tail_is_zero(l, tile, op->attrs.axis)) return;
    op->operands.at[0] = mask_tail(l, tile, op->attrs.axis, neutral(l, op->kind, tile->type.elem));
    /* Later readers may as well see the filled tile, which then needs no second set of registers. */
    if (!tile->block && tile->op->parent == op->parent && tile->op->kind != OP_LOAD && elem_is_float(tile->type.elem))
        replace(l, tile, op->operands.at[0]);
}

void add_mask(Lowering *l, Op *write, Value *mask) {
    int at = write->attrs.param->rank + 1;
    if (write->operands.count > at) write->operands.at[at] = make(l, OP_AND, write->operands.at[at], mask);
    else PUSH(l->arena, write->operands, mask);
}

static void mask_store(Lowering *l, Op *op) {
    const Type *shape = &op->operands.at[op->attrs.param->rank]->type;

    for (int axis = 0; axis < shape->rank; axis++) {
        Value *valid = tail_mask(l, shape, axis);
        if (valid && !tail_is_outside(l, op, shape, axis)) add_mask(l, op, valid);
    }
}

/* Leaves an extract whose position is always inside. */
static Value *guard_extract(Lowering *l, const Op *op) {
    Value *tile = op->operands.at[0], *position = make_cast(l, op->operands.at[1], ELEM_I64);
    Type type = op_result(op)->type;
    Len len = tile->type.lens[op->attrs.axis];
    Value *length = tile_length(l, len);
    Value *below = make(l, OP_LT, position, length ? length : make_int(l, len.size));
    Value *inside = make(l, OP_AND, make(l, OP_LE, make_int(l, 0), position), below);
    position = make_select(l, inside, position, make_int(l, 0));
    Value *piece = resample(l, tile, op->attrs.axis, position, 1, 1);
    piece = piece ? make_view(l, piece, type, axes_without(tile->type.rank, op->attrs.axis))
                  : build_value(&l->b, OP_EXTRACT, type, VALUES(tile, position), &op->attrs);
    return make_splat(l, make_select(l, inside, piece, build_const(&l->b, type.elem, number_decode(0, type.elem))),
                      type);
}

static Value *mask_op(Lowering *l, Op *op) {
    /* The extreme that first_false looks for lies ahead of the tail. */
    if (op_has(op, REDUCES) && op->kind != OP_FIRST_FALSE) mask_reduction(l, op);
    if (op->kind == OP_STORE || op->kind == OP_ATOMIC_ADD) mask_store(l, op);
    return op->kind == OP_EXTRACT ? guard_extract(l, op) : NULL;
}

bool mask_tails(Lowering *l) {
    find_loops(l);
    rewrite(l, mask_op);
    return true;
}
