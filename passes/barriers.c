/* Removes each barrier that orders nothing. Earlier passes put one on both sides of whatever might need it:
 *
 *     sync; store a; sync; sync; store b; sync      becomes      sync; store a; store b; sync
 *
 * A barrier stays if some access since the barrier before it conflicts with one ahead of the next, on any path. They
 * are judged one at a time, so the last one on a path sees both ends. Assumes that buffers have their places. */
#include "passes/layouts.h"

enum { MAX_ACCESSES = 16, MAX_STEPS = 512 };

typedef struct {
    const Op *op;
    const Buffer *buffer; /* NULL for a tensor */
    bool writes;
} Touch;

typedef struct {
    Touch at[MAX_ACCESSES];
    int count, steps;
    bool forwards;
    bool unknown; /* it met an op whose effects are not described here, or too much to follow */
} Side;

static void add_touch(Side *side, Touch touch) {
    if (side->count == MAX_ACCESSES) side->unknown = true;
    else side->at[side->count++] = touch;
}

static bool is_described(const Op *op) {
    if (op->kind == OP_MMA) return op->attrs.atom->family != FAMILY_UMMA;
    static const bool described[OP_COUNT] = {
        [OP_LOAD] = true,         [OP_STORE] = true,         [OP_ATOMIC_ADD] = true, [OP_SHARED_LOAD] = true,
        [OP_SHARED_STORE] = true, [OP_SHARED_GATHER] = true, [OP_SYNC] = true,       [OP_FENCE] = true,
        [OP_WAIT] = true,         [OP_GRID_WAIT] = true,     [OP_GRID_PASS] = true,
    };
    return described[op->kind] || !op_has(op, READS | WRITES);
}

static bool uses_scratch(const Op *op) { return op->attrs.buffer && (op_has(op, REDUCES) || op->kind == OP_CUMSUM); }

/* `loop` is the one whose back edge lies between the op and the barrier. Any but a sequential one leads to another work
 * item, which need not see what this one does to a tensor. */
static void add_touches(Side *side, const Op *op, const Op *loop) {
    side->unknown |= !is_described(op) || ++side->steps > MAX_STEPS;
    if (op->attrs.param && op->attrs.param->rank && op->attrs.param->access != ACCESS_IN &&
        (!loop || op_is_sequential(loop)))
        add_touch(side, (Touch){op, NULL, op_has(op, WRITES)});
    if (uses_scratch(op) && !side->forwards) add_touch(side, (Touch){op, op->attrs.buffer, false});
    EACH (operand, op->operands) {
        if (!(*operand)->type.shared) continue;
        Touch touch = {op, (*operand)->op->attrs.buffer, op_has(op, WRITES)};
        bool repeats = false;
        for (const Touch *other = side->at; other < side->at + side->count; other++)
            repeats |= other->buffer == touch.buffer && other->writes == touch.writes;
        if (!repeats) add_touch(side, touch);
    }
}

/* Walks from `op` to the end of its block. False if a barrier comes first. */
static bool scan_block(Side *side, const Op *op, const Op *loop) {
    for (; op && !side->unknown; op = side->forwards ? op->next : op->previous) {
        add_touches(side, op, loop);
        if ((op->kind == OP_SYNC && !op->attrs.per_warp) || uses_scratch(op)) return false;
        for (int i = 0; i < 2 && op->blocks[i]; i++)
            for (const Op *inner = op->blocks[i]->first; inner && !side->unknown;
                 inner = op_following(inner, op->blocks[i]))
                add_touches(side, inner, loop);
    }
    return true;
}

/* The barrier is already out of its block, so a path round a loop goes on past its place. */
static Side scan_from(const Op *barrier, bool forwards) {
    Side side = {.forwards = forwards};
    for (const Op *op = barrier; scan_block(&side, forwards ? op->next : op->previous, NULL);) {
        const Block *block = op->parent;
        if (!(op = block->owner) || op->kind == OP_ROLE || side.unknown) break;
        if (op->kind == OP_FOR) scan_block(&side, forwards ? block->first : block->last, op);
    }
    return side;
}

static bool overlap(const Buffer *a, const Buffer *b) {
    return a->offset_bytes < b->offset_bytes + b->stages * b->stage_bytes &&
           b->offset_bytes < a->offset_bytes + a->stages * a->stage_bytes;
}

static const Type *access_type(const Op *op) {
    return op->kind == OP_LOAD ? &op_result(op)->type : &op->operands.at[op->attrs.param->rank]->type;
}

static bool fixed_in_item(const Value *value) {
    return value_op(value, OP_CONST) ||
           !(op_enclosing_loop(value->op) || (value->block && op_is_sequential(value->op)));
}

/* Whether, throughout a work item, the scalar changes only by multiples of `length`. */
static bool moves_by_tiles(const Value *scalar, int length) {
    int64_t step;
    if (fixed_in_item(scalar)) return true;
    const Op *loop = scalar->op;
    return scalar->block && !scalar->index && fixed_in_item(loop->operands.at[LOOP_LO]) &&
           value_is_int(loop->operands.at[LOOP_STEP], &step) && step % length == 0;
}

/* Whether the index's value alone says which position along that axis it came from. */
static bool tells_position(Value *index, int axis) {
    Affine form = {0};
    if (!index->type.rank || !affine_add(&form, index, 1)) return false;
    for (int i = 0; i < form.count; i++)
        if (!moves_by_tiles(form.terms[i].scalar, index->type.lens[axis].size)) return false;
    for (int i = 0; i < index->type.rank; i++)
        if (form.steps[i] != (i == axis)) return false;
    return true;
}

static bool same_index(Value *a, Value *b) {
    Affine form = {0};
    if (!affine_add(&form, a, 1) || !affine_add(&form, b, -1) || form.constant) return false;
    for (int i = 0; i < form.count; i++)
        if (form.terms[i].factor) return false;
    for (int i = 0; i < MAX_RANK; i++)
        if (form.steps[i]) return false;
    return true;
}

/* Whether any element that both accesses touch is touched by one thread alone. */
static bool owned_alike(const Op *a, const Op *b) {
    const Type *type = access_type(a), *other = access_type(b);
    if (!type->rank || type->layout != other->layout || !type_same_shape(type, other)) return false;
    int replicas =
        layout_threads_along(type->layout, UNIT_LANE, NO_AXIS) * layout_threads_along(type->layout, UNIT_WARP, NO_AXIS);
    if (replicas > 1 && (a->kind == OP_LOAD || b->kind == OP_LOAD)) return false; /* only the first one writes */
    for (int axis = 0; axis < type->rank; axis++) {
        bool told = type->lens[axis].size == 1;
        for (int i = 0; i < a->attrs.param->rank; i++)
            told |= tells_position(a->operands.at[i], axis) && tells_position(b->operands.at[i], axis) &&
                    same_index(a->operands.at[i], b->operands.at[i]);
        if (!told) return false;
    }
    return true;
}

static bool conflict(Lowering *l, const Touch *a, const Touch *b) {
    if (!a->writes && !b->writes) return false;
    if (a->buffer || b->buffer) return a->buffer && b->buffer && overlap(a->buffer, b->buffer);
    const Param *param = a->op->attrs.param;
    if (param != b->op->attrs.param) return false;
    if (a->op->kind == OP_ATOMIC_ADD && b->op->kind == OP_ATOMIC_ADD && !a->op->results.count && !b->op->results.count)
        return false;
    if (elem_bits(param->elem) < 8) return true; /* neighbours share a byte */
    for (int i = 0; i < param->rank; i++) {
        Range x = range_of(l, a->op->operands.at[i]), y = range_of(l, b->op->operands.at[i]);
        if (x.hi < y.lo || y.hi < x.lo) return false;
    }
    return !owned_alike(a->op, b->op);
}

static bool orders_something(Lowering *l, const Op *barrier) {
    Side before = scan_from(barrier, false), after = scan_from(barrier, true);
    if (before.unknown || after.unknown) return true;
    for (int i = 0; i < before.count; i++)
        for (int j = 0; j < after.count; j++)
            if (conflict(l, &before.at[i], &after.at[j])) return true;
    return false;
}

bool prune_barriers(Lowering *l) {
    WALK (op, l->kernel->body) {
        if (op->kind != OP_SYNC || op->attrs.per_warp) continue;
        op_remove(op);
        if (orders_something(l, op)) op_insert(op, op->parent, op->next);
    }
    return true;
}
