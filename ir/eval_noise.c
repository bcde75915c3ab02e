/* Noise: moves inexact results by what a compiled kernel may be off, so that `tilec check` can measure how far each
 * output may be off. An op gives a typical error, and the move is a few times that, so that a rounding or a comparison
 * which a real error could tip is nearly sure to be tipped. */
#include "ir/eval_state.h"

#include <math.h>

enum { GAIN = 4 };

double unit_roundoff(Elem elem) {
    static const double narrow[ELEM_COUNT] = {[ELEM_F16] = 0x1p-11, [ELEM_BF16] = 0x1p-8, [ELEM_TF32] = 0x1p-11,
                                              [ELEM_E4M3] = 0x1p-4, [ELEM_E5M2] = 0x1p-3, [ELEM_E2M1] = 0x1p-2};
    return elem == ELEM_F64 ? 0x1p-53 : elem == ELEM_F32 ? 0x1p-24 : narrow[elem];
}

static bool is_narrow(Elem elem) { return unit_roundoff(elem) > unit_roundoff(ELEM_F32); }

static bool moves_up(Eval *e, double exact, Elem elem) {
    int64_t noise = e->job->noise;
    uint64_t seed = noise < 0 ? -(uint64_t)noise : (uint64_t)noise;
    /* Matrix instructions truncate their wide sums, and such errors add up where random ones would cancel. */
    if (seed == 1 && !is_narrow(elem)) return (exact < 0) == (noise < 0);
    uint64_t hash = (seed << 40) + ++e->draws;
    for (int round = 0; round < 2; round++) hash = (hash ^ hash >> 31) * 0x9E3779B97F4A7C15u;
    return hash >> 63 == (noise < 0);
}

Number eval_round(Eval *e, double exact, double error, Elem elem) {
    if (e->job->noise && isfinite(error) && error > 0) exact += GAIN * (moves_up(e, exact, elem) ? error : -error);
    return elem == ELEM_F32 ? (Number){.f = (float)exact} : number_convert((Number){.f = exact}, ELEM_F64, elem);
}

static bool is_free_tile(const Loop *loop) { return loop && loop->tiled && !loop->fixed_size; }

static bool inside_free_tile_loop(const Op *op) {
    for (; op; op = op->parent->owner)
        if (op->kind == OP_FOR && is_free_tile(op->attrs.loop)) return true;
    return false;
}

static bool is_partial(const Eval *e, const Op *op) {
    if (op->blocks[0]) return inside_free_tile_loop(op->parent->owner);
    EACH (operand, op->operands)
        if (e->partial[(*operand)->id]) return true;
    int axis = op->kind == OP_MATMUL ? 1 : op->attrs.axis;
    return (op_has(op, REDUCES) || op->kind == OP_CUMSUM || op->kind == OP_MATMUL) &&
           is_free_tile(op->operands.at[0]->type.lens[axis].loop);
}

void eval_find_partial_values(Eval *e) {
    e->partial = NEW_ARRAY(e->arena, bool, e->module->value_count);
    WALK (op, e->module->kernels.at[0]->body) {
        for (int i = 0; i < op->results.count; i++) {
            e->partial[op->results.at[i]->id] = is_partial(e, op);
            if (op->kind == OP_FOR) e->partial[op->blocks[0]->args.at[1 + i]->id] = inside_free_tile_loop(op);
        }
    }
}

/* Under another tile size, or with a multiply fused in, a narrow result is rounded from a different value. */
static bool rounds_differently(const Eval *e, const Op *op) {
    if (!is_narrow(op_result(op)->type.elem)) return false;
    bool sums = op->kind == OP_ADD || op->kind == OP_SUB;
    if (sums && (value_op(op->operands.at[0], OP_MUL) || value_op(op->operands.at[1], OP_MUL))) return true;
    bool rounds = sums || op->kind == OP_MUL || op->kind == OP_DIV || op->kind == OP_CAST || op_has(op, COSTLY);
    return rounds && e->partial[op_result(op)->id];
}

/* The width in which an operand can reach a matrix instruction. */
static int operand_bits(const Value *value) {
    while (value_op(value, OP_VIEW) || value_op(value, OP_SCALED)) value = value->op->operands.at[0];
    return elem_bits(value->type.elem);
}

ProductError eval_product_error(const Eval *e, const Op *op) {
    int64_t depth = e->tiles[op->operands.at[0]->id].lens[1];
    Elem elem = op_result(op)->type.elem;
    double unit = unit_roundoff(elem), steps = MAX((double)depth / 16, 1);
    if (elem == ELEM_F16)
        return (ProductError){unit / 4, unit * sqrt(steps)}; /* these round, where wider sums truncate */
    if (MAX(operand_bits(op->operands.at[0]), operand_bits(op->operands.at[1])) > 8)
        return (ProductError){4 * unit, unit * steps};
    /* The fp8 instructions keep about 14 bits, over 128 terms unless `fast`. */
    return (ProductError){0x1p-13, (op->attrs.fast ? 0x1p-14 : unit) * steps};
}

double eval_relative_error(const Eval *e, const Op *op) {
    Elem elem = op_result(op)->type.elem;
    if (!e->job->noise || !elem_is_float(elem)) return 0;
    for (int i = 0; op->kind == OP_ADD && i < 2; i++) { /* the instruction adds its product itself */
        const Op *product = value_op(op->operands.at[i], OP_MATMUL);
        if (product) return eval_product_error(e, product).of_sum;
    }
    if (rounds_differently(e, op)) return unit_roundoff(elem) / 2;
    bool inexact = op->kind == OP_ADD || op->kind == OP_SUB || op->kind == OP_MUL || op->kind == OP_DIV;
    return (op_has(op, COSTLY) ? 8 : inexact ? 2 : 0) * unit_roundoff(elem == ELEM_F64 ? elem : ELEM_F32);
}

Number eval_apply_with_noise(Eval *e, const Op *op, const Elem *elems, const Number *operands, double relative) {
    Elem elem = op_result(op)->type.elem;
    double exact = op_apply(op->kind, ELEM_F64, elems, operands).f, scale = fabs(exact);
    if (op->kind == OP_ADD || op->kind == OP_SUB) scale = MAX(scale, MAX(fabs(operands[0].f), fabs(operands[1].f)));
    if ((op->kind == OP_EXP || op->kind == OP_SIGMOID) && !is_narrow(elem)) scale *= 1 + MIN(fabs(operands[0].f), 128);
    return eval_round(e, exact, relative * scale, elem);
}
