/* The evaluator's elementwise ops, reductions and scans. op_apply defines them; the commonest have loops of their own.
 */
#include "ir/eval_state.h"

#include <math.h>

#define EACH_POSITION(expression)                                                                                      \
    for (int64_t i = 0; i < len; i++) {                                                                                \
        Number a = as[i * a_step], b = bs[i * b_step];                                                                 \
        to[i] = (Number){expression};                                                                                  \
    }                                                                                                                  \
    return true

/* False if the op has no loop of its own for these types. */
static bool quick_row(OpKind kind, const Rows *rows) {
    Number *restrict to = rows->at[0];
    int second = MIN(2, rows->count - 1);
    const Number *as = rows->at[1], *bs = rows->at[second];
    int64_t len = rows->len, a_step = rows->steps[1], b_step = rows->steps[second];
    Elem elem = rows->tiles[0]->elem;
    bool floats = elem_is_float(rows->tiles[1]->elem) && elem_is_float(rows->tiles[second]->elem);
    if (kind == OP_SELECT) {
        EACH_POSITION(.i = a.i ? b.i : ROW(*rows, 3, i).i);
    }
    if (elem == ELEM_F32 && floats) switch (kind) {
        case OP_ADD: EACH_POSITION(.f = (float)(a.f + b.f));
        case OP_SUB: EACH_POSITION(.f = (float)(a.f - b.f));
        case OP_SCALED:
        case OP_MUL: EACH_POSITION(.f = (float)(a.f * b.f));
        case OP_DIV: EACH_POSITION(.f = (float)(a.f / b.f));
        case OP_CAST: EACH_POSITION(.f = (float)((void)b, a.f));
        default: return false;
        }
    if (elem == ELEM_I64) switch (kind) {
        case OP_ADD: EACH_POSITION(.i = (int64_t)((uint64_t)a.i + (uint64_t)b.i));
        case OP_MUL: EACH_POSITION(.i = (int64_t)((uint64_t)a.i * (uint64_t)b.i));
        default: return false;
        }
    return false;
}

void eval_elementwise(Eval *e, const Op *op) {
    int count = op->operands.count;
    Tile *to = tile_shape(e, op_result(op));
    const Tile *tiles[4] = {to};
    Elem elems[3];
    unsigned broadcast = ~0u; /* along which no operand varies, so that one position serves for all */
    for (int i = 0; i < count; i++) {
        tiles[1 + i] = eval_operand(e, op, i);
        elems[i] = tiles[1 + i]->elem;
        for (int axis = 0; axis < to->rank; axis++)
            if (tiles[1 + i]->strides[axis] || !to->lens[axis]) broadcast &= ~(1u << axis);
    }
    Tile distinct = *tile_allocate(e, to, broadcast);
    int along = last_axis(to);
    for (int axis = 0; axis < to->rank; axis++)
        if (broadcast >> axis & 1) distinct.lens[axis] = 1;
    while (along && distinct.lens[along] == 1) along--;
    double noise = eval_relative_error(e, op);
    for (Rows rows = rows_of(&distinct, along, tiles, 1 + count); rows_next(&rows);) {
        if (noise == 0 && quick_row(op->kind, &rows)) continue;
        for (int64_t i = 0; i < rows.len; i++) {
            Number operands[3];
            for (int j = 0; j < count; j++) operands[j] = ROW(rows, 1 + j, i);
            ROW(rows, 0, i) = noise > 0 ? eval_apply_with_noise(e, op, elems, operands, noise)
                                        : op_apply(op->kind, to->elem, elems, operands);
        }
    }
}

/* In these, tile 0 is the result and tile 1 the operand. */
static void sum_row(Eval *e, const Rows *rows, bool scans) {
    Elem elem = rows->tiles[1]->elem;
    if (!elem_is_float(elem)) {
        Number sum = *rows->at[0] = (Number){0};
        for (int64_t i = 0; i < rows->len; i++)
            ROW(*rows, 0, i) = sum = op_apply(OP_ADD, elem, (Elem[]){elem, elem}, (Number[]){sum, ROW(*rows, 1, i)});
        return;
    }
    double sum = 0, error = 0, relative = 2 * unit_roundoff(elem == ELEM_F64 ? elem : ELEM_F32);
    for (int64_t i = 0; i < rows->len; i++) {
        sum += ROW(*rows, 1, i).f;
        error += relative * fabs(ROW(*rows, 1, i).f);
        if (scans) ROW(*rows, 0, i) = eval_round(e, sum, error, elem);
    }
    if (!scans) *rows->at[0] = eval_round(e, sum, error, elem);
}

static bool is_less(Number a, Number b, Elem elem) {
    return elem_is_float(elem) ? a.f < b.f : elem_is_signed(elem) ? a.i < b.i : (uint64_t)a.i < (uint64_t)b.i;
}

static void best_row(const Rows *rows, OpKind kind) {
    Elem elem = rows->tiles[1]->elem;
    bool least = kind == OP_REDUCE_MIN || kind == OP_ARGMIN,
         wants_value = kind == OP_REDUCE_MIN || kind == OP_REDUCE_MAX;
    Number best = elem == ELEM_BOOL ? (Number){least}
                                    : number_convert((Number){.f = least ? INFINITY : -INFINITY}, ELEM_F64, elem);
    int64_t position = 0;
    for (int64_t i = 0; i < rows->len && !(elem_is_float(elem) && isnan(best.f)); i++) {
        Number x = ROW(*rows, 1, i);
        if (is_less(least ? x : best, least ? best : x, elem) || (elem_is_float(elem) && isnan(x.f)))
            best = x, position = i;
        else if (elem_is_float(elem) && x.f == best.f && !signbit(x.f) != least) best = x; /* -0 is below +0 */
    }
    *rows->at[0] = wants_value ? best : (Number){position};
}

void eval_along_axis(Eval *e, const Op *op) {
    const Tile *from = eval_operand(e, op, 0);
    Tile to = *eval_result(e, op);
    int axis = op->attrs.axis;
    if (op->kind != OP_CUMSUM) { /* seen with the operand's axes, it stays put along the one that is reduced */
        memmove(&to.strides[axis + 1], &to.strides[axis], (to.rank - axis) * sizeof *to.strides);
        to.strides[axis] = 0;
    }
    const Tile *tiles[] = {&to, from};
    for (Rows rows = rows_of(from, axis, tiles, 2); rows_next(&rows);) {
        if (op->kind == OP_SUM || op->kind == OP_CUMSUM) sum_row(e, &rows, op->kind == OP_CUMSUM);
        else best_row(&rows, op->kind);
    }
}
