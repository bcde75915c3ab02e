/* Does index arithmetic in 32 bits wherever every value involved provably fits. */
#include "passes/lower.h"

static bool fits(Lowering *l, Value *value) {
    return value->type.elem != ELEM_I64 || range_within(range_of(l, value), INT32_MIN, INT32_MAX);
}

static Value *narrowed(Lowering *l, Value *value) {
    return value->type.elem == ELEM_I64 ? make_cast(l, value, ELEM_I32) : value;
}

static void widen_for_users(Lowering *l, Value *old, Value *narrow) {
    Value *wide = build_value(&l->b, OP_CAST, type_with_elem(narrow->type, ELEM_I64), VALUES(narrow), NULL);
    table_set(l, &l->ranges, wide, table_get(&l->ranges, old));
    replace(l, old, wide);
}

static void narrow_loop(Lowering *l, Op *loop) {
    Value **in = loop->operands.at, *index = loop_index(loop);
    if (index->type.elem != ELEM_I64 || !fits(l, in[LOOP_LO]) || !fits(l, in[LOOP_HI]) || !fits(l, in[LOOP_STEP]) ||
        range_of(l, in[LOOP_HI]).hi + range_of(l, in[LOOP_STEP]).hi * MAX(1, loop->attrs.unroll) > INT32_MAX)
        return;
    for (int i = 0; i < LOOP_CARRIES; i++) in[i] = narrowed(l, in[i]);
    Value *narrow = arena_copy(l->arena, index, sizeof *index);
    narrow->id = l->module->value_count++;
    narrow->type.elem = ELEM_I32;
    loop->blocks[0]->args.at[0] = narrow;
    place_at_start(l, loop->blocks[0]);
    widen_for_users(l, index, narrow);
}

static bool is_narrowable(Lowering *l, const Op *op) {
    static const bool same_in_32_bits[OP_COUNT] = {
        [OP_DIM] = true, [OP_IOTA] = true, [OP_VIEW] = true,   [OP_SLICE] = true,    [OP_RESHAPE] = true,
        [OP_ADD] = true, [OP_SUB] = true,  [OP_MUL] = true,    [OP_FLOORDIV] = true, [OP_MOD] = true,
        [OP_MIN] = true, [OP_MAX] = true,  [OP_AND] = true,    [OP_EQ] = true,       [OP_NE] = true,
        [OP_LT] = true,  [OP_LE] = true,   [OP_SELECT] = true,
    };
    if (!same_in_32_bits[op->kind] || !fits(l, op_result(op))) return false;
    bool wide = op_result(op)->type.elem == ELEM_I64;
    EACH (operand, op->operands) {
        if (!fits(l, *operand)) return false;
        wide |= (*operand)->type.elem == ELEM_I64;
    }
    return wide;
}

static void narrow_op(Lowering *l, Op *op) {
    if (op->kind == OP_FOR) return narrow_loop(l, op);
    int indices = op->attrs.map ? op->attrs.map->rank : op->attrs.param ? op->attrs.param->rank : 0;
    for (int i = 0; i < indices; i++) {
        const Op *widening = value_op(op->operands.at[i], OP_CAST);
        if (fits(l, op->operands.at[i]) || (widening && widening->operands.at[0]->type.elem == ELEM_I32))
            op->operands.at[i] = narrowed(l, op->operands.at[i]);
    }
    if (!is_narrowable(l, op)) return;
    Values operands = {0};
    EACH (operand, op->operands) PUSH(l->arena, operands, narrowed(l, *operand));
    Value *old = op_result(op);
    bool compares = old->type.elem == ELEM_BOOL;
    Value *narrow =
        build_value(&l->b, op->kind, compares ? old->type : type_with_elem(old->type, ELEM_I32), operands, &op->attrs);
    if (compares) replace(l, old, narrow);
    else widen_for_users(l, old, narrow);
}

bool narrow_integers(Lowering *l) {
    Ops ops = {0};
    WALK (op, l->kernel->body) {
        PUSH(l->arena, ops, op);
        if (op->kind == OP_FOR) range_of(l, loop_index(op));
        EACH (result, op->results)
            if ((*result)->type.elem == ELEM_I64) range_of(l, *result);
    }
    EACH (op, ops) {
        resolve_operands(l, *op);
        place_before(l, *op);
        narrow_op(l, *op);
    }
    l->forward = (Table){0};
    remove_dead(l);
    merge_equal(l);
    return true;
}
