/* Block scales for the atoms that apply them in hardware. Each operand's scale, which has the operand's shape, is
 * computed again with one element for each run, in the arrangement that the atom reads:
 *
 *     matmul scaled(%a, %sa), scaled(%b, %sb), %acc      becomes      matmul %a, %b, %acc, %sa', %sb'
 *
 * For mma.sync that is a row for each row of A or column of B. For tensor memory it is blocks of 128 rows by 4 scales,
 * each as 32 rows of 16 bytes, so a load from any layout lands in its ring ready for tcgen05.cp. */
#include "passes/products.h"

bool scales_suit(const Atom *atom, const Operand *operands) {
    for (int i = 0; i < 2; i++)
        if (operands[i].scale && operands[i].scale->type.elem != atom->scale) return false;
    return operands[0].scale || operands[1].scale;
}

/* With the summed axis last. */
static Value *scale_of_each_run(Lowering *l, const Atom *atom, const Operand *operand, Len rows) {
    int count = operand->values->type.lens[operand->axis].size / atom->scale_run;
    if (!operand->scale)
        return make_splat(l, make_number(l, atom->scale, 1), (Type){.rank = 2, .lens = {rows, {count}}});
    Value *scale = operand->axis ? operand->scale : make_transpose(l, operand->scale);
    return resample(l, scale, 1, make_int(l, 0), atom->scale_run, count);
}

/* The tile of this shape whose every element is the one of `value` at `positions`. It must pass resample(). */
static Value *gather(Lowering *l, Value *value, Value *const *positions, Type shape) {
    if (!value->type.rank) return value;
    const Op *op = value->op;
    if (op->kind == OP_IOTA) return make_cast(l, positions[0], value->type.elem);
    Value *in[MAX_RANK];
    if (op->kind == OP_VIEW) {
        for (int axis = 0; axis < op->operands.at[0]->type.rank; axis++) in[axis] = make_int(l, 0);
        for (int axis = 0; axis < value->type.rank; axis++)
            if (op->attrs.axes.at[axis] != NO_AXIS) in[op->attrs.axes.at[axis]] = positions[axis];
        return gather(l, op->operands.at[0], in, shape);
    }
    for (int i = 0; i < op->operands.count; i++) in[i] = gather(l, op->operands.at[i], positions, shape);
    Span outer = l->b.span;
    l->b.span = op->span;
    value =
        make_value(l, op->kind, type_with_elem(shape, value->type.elem), (Values){in, op->operands.count}, op->attrs);
    l->b.span = outer;
    return value;
}

static bool can_gather(const Value *value, int *fuel) {
    if (!value->type.rank) return true;
    if (value->block || --*fuel < 0) return false;
    const Op *op = value->op;
    if (!op_has(op, ELEMENTWISE) && !op_reads_input(op) && op->kind != OP_VIEW && op->kind != OP_IOTA) return false;
    EACH (operand, op->operands)
        if (!can_gather(*operand, fuel)) return false;
    return true;
}

const char *why_not_scaled(Lowering *l, const Atom *atom, const Operand *operands) {
    int depth = operands[0].values->type.lens[1].size;
    if (depth % atom->k) return arena_printf(l->arena, "it sums %d terms at once, and the tile has %d", atom->k, depth);
    for (const Operand *operand = operands; operand < operands + 2; operand++) {
        if (!operand->scale) continue;
        if (operand->run % atom->scale_run || operand->run >= LONG_RUN)
            return arena_printf(l->arena, "it takes a scale for every %d terms, and a scale lasts for %d",
                                atom->scale_run, operand->run);
        if (!can_gather(operand->scale, &(int){32})) return "its scales do not follow from inputs and positions alone";
    }
    return NULL;
}

static Value *under_views(Value *value, int *axis) {
    for (; value_op(value, OP_VIEW) && *axis != NO_AXIS; value = value->op->operands.at[0])
        *axis = value->op->attrs.axes.at[*axis];
    return value;
}

/* Whether an index is k // c on an axis of length K // c or cdiv(K, c), in a loop over k that ends at K or later. */
static bool ends_with_loop(Lowering *l, const Op *loop, Value *index, int axis, const Expr *length) {
    const Op *division = index->type.rank ? value_op(under_views(index, &axis), OP_FLOORDIV) : NULL;
    if (!division || axis == NO_AXIS || (length->kind != EXPR_DIV && length->kind != EXPR_CDIV) ||
        length->right->kind != EXPR_CONST || length->right->value <= 0 ||
        !value_is_number(division->operands.at[1], (double)length->right->value))
        return false;
    Affine form = {0};
    if (!affine_add(&form, division->operands.at[0], 1) || form.steps[axis] != 1) return false;
    form.steps[axis] = 0;
    if (!affine_add(&form, loop_index(loop), -1) || !affine_add(&form, loop->operands.at[LOOP_HI], 1) ||
        !affine_add(&form, make_expr(l, length->left), -1))
        return false;
    return range_within(affine_range(l, &form, &op_result(division)->type), 0, 0);
}

/* The terms past the end of a short tile are zeros, but a scale of NaN there would still spoil the sum. */
static bool tail_is_harmless(Lowering *l, const Operand *operand) {
    int axis = operand->axis;
    const Loop *loop = operand->values->type.lens[axis].loop;
    const Op *load = value_op(under_views(operand->scale, &axis), OP_LOAD);
    if (axis == NO_AXIS) return true;
    for (int i = 0; load && i < load->operands.count; i++)
        if (ends_with_loop(l, l->loop_ops[loop->index], load->operands.at[i], axis, load->attrs.param->shape[i]))
            return true;
    return false;
}

/* A quotient or a remainder of the positions along one axis, times `factor`. */
static Value *digit(Lowering *l, Type shape, int axis, int below, int radix, int factor) {
    Value *count = make_with(l, OP_FLOORDIV, make_iota(l, ELEM_I64, shape.lens[axis]), below);
    return make_along(l, make_with(l, OP_MUL, make_with(l, OP_MOD, count, radix), factor), axis, shape);
}

/* The blocks go down the rows first, which puts all the scales of one instruction side by side in tensor memory. */
static Type block_positions(Lowering *l, const Type *scales, Value **positions) {
    int down = (int)ceil_div(scales->lens[0].size, TENSOR_LANES),
        across = (int)ceil_div(scales->lens[1].size, SCALE_WORD);
    Type shape = {scales->elem, 2, {{down * across * WARP_LANES}, {SCALE_BLOCK_WIDTH}}};
    Value *row =
        make(l, OP_ADD, digit(l, shape, 0, WARP_LANES, down, TENSOR_LANES), digit(l, shape, 0, 1, WARP_LANES, 1));
    positions[0] = make(l, OP_ADD, row, digit(l, shape, 1, SCALE_WORD, TENSOR_LANES / WARP_LANES, WARP_LANES));
    positions[1] = make(l, OP_ADD, digit(l, shape, 0, WARP_LANES * down, across, SCALE_WORD),
                        digit(l, shape, 1, 1, SCALE_WORD, 1));
    return shape;
}

static Value *arrange_scales(Lowering *l, const Atom *atom, const Operand *operand, Len rows) {
    Value *scales = scale_of_each_run(l, atom, operand, rows), *positions[2];
    Type shape = scales->type;
    if (atom->family == FAMILY_UMMA) {
        shape = block_positions(l, &scales->type, positions);
        scales = make_splat(l, gather(l, scales, positions, shape), shape);
    } else {
        positions[1] = digit(l, shape, 1, 1, shape.lens[1].size, 1);
    }
    if (value_op(scales, OP_LOAD)) scales->op->attrs.clipped = true;
    Value *length = operand->scale ? tile_length(l, operand->values->type.lens[operand->axis]) : NULL;
    if (!length || tail_is_harmless(l, operand)) return scales;
    Value *used = make(l, OP_LT, make_with(l, OP_MUL, positions[1], atom->scale_run), length);
    return make_splat(l, make_select(l, used, scales, make_number(l, atom->scale, 1)), shape);
}

Value *multiply_scaled(Lowering *l, const Atom *atom, const Operand *operands, Value *sum, Value *factor, Type type) {
    Value *in[] = {operands[0].values, operands[1].values,
                   sum && !factor ? sum : make_splat(l, make_number(l, type.elem, 0), type), NULL, NULL};
    for (int side = 0; side < 2; side++)
        in[PRODUCT_SCALES + side] = arrange_scales(l, atom, &operands[side], type.lens[side]);
    Value *product = build_value(&l->b, OP_MATMUL, type, (Values){in, COUNT(in)}, &(Attrs){.atom = atom});
    return factor ? make(l, OP_ADD, sum, make(l, OP_MUL, product, factor)) : product;
}
