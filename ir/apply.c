/* What each elementwise op means at one position, for the evaluator and for constant folding. Floats are computed as
 * doubles and rounded to the result's type, which for + - * / and sqrt gives the correctly rounded result. */
#include "ir/ir.h"

#include <math.h>

/* NaN wins, and -0 is less than +0 (PTX ISA, "min"). */
static double float_pick(double a, double b, bool least) {
    if (isnan(a) || isnan(b)) return NAN;
    return (a < b || (a == b && signbit(a))) == least ? a : b;
}

static double float_mod(double a, double b) {
    if (b == 0) return 0;
    double rest = fmod(a, b);
    if (rest == 0) return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static double float_apply(OpKind kind, double a, double b) {
    switch (kind) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    case OP_FLOORDIV: return b == 0 ? 0 : round((a - float_mod(a, b)) / b);
    case OP_MOD: return float_mod(a, b);
    case OP_CDIV: return -float_apply(OP_FLOORDIV, -a, b);
    case OP_MIN: return float_pick(a, b, true);
    case OP_MAX: return float_pick(a, b, false);
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return a < b;
    case OP_LE: return a <= b;
    case OP_NEG: return -a;
    case OP_ABS: return fabs(a);
    case OP_FLOOR: return floor(a);
    case OP_ROUND: return nearbyint(a);
    case OP_ISNAN: return isnan(a) != 0;
    case OP_EXP: return exp(a);
    case OP_EXP2: return exp2(a);
    case OP_LOG: return log(a);
    case OP_LOG2: return log2(a);
    case OP_SQRT: return sqrt(a);
    case OP_RSQRT: return 1 / sqrt(a);
    case OP_TANH: return tanh(a);
    case OP_SIGMOID: return a < 0 ? exp(a) / (1 + exp(a)) : 1 / (1 + exp(-a));
    case OP_ERF: return erf(a);
    case OP_SIN: return sin(a);
    case OP_COS: return cos(a);
    default: return NAN; /* the verifier allows no other op on floats */
    }
}

/* The caller wraps the result. Only a u64 can look negative without being so. */
static uint64_t int_apply(OpKind kind, Elem elem, uint64_t a, uint64_t b) {
    bool has_sign = elem_is_signed(elem), less = has_sign ? (int64_t)a < (int64_t)b : a < b;
    switch (kind) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_FLOORDIV: return has_sign || !b ? (uint64_t)floor_div(a, b) : a / b;
    case OP_MOD: return has_sign || !b ? (uint64_t)floor_mod(a, b) : a % b;
    case OP_CDIV: return int_apply(OP_FLOORDIV, elem, a, b) + (int_apply(OP_MOD, elem, a, b) != 0);
    case OP_MIN: return less ? a : b;
    case OP_MAX: return less ? b : a;
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_SHL: return b < 64 ? a << b : 0;
    case OP_SHR: return has_sign ? (uint64_t)((int64_t)a >> MIN(b, 63)) : b < 64 ? a >> b : 0;
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return less;
    case OP_LE: return less || a == b;
    case OP_NEG: return -a;
    case OP_NOT: return elem == ELEM_BOOL ? !a : ~a;
    case OP_ABS: return has_sign && (int64_t)a < 0 ? -a : a;
    case OP_FLOOR:
    case OP_ROUND: return a;
    default: return 0; /* isnan; the verifier allows no other op on integers */
    }
}

Number op_apply(OpKind kind, Elem result, const Elem *elems, const Number *operands) {
    Number a = operands[0], b = operands[op_info[kind].operand_count > 1];
    if (kind == OP_CAST) return number_convert(a, elems[0], result);
    if (kind == OP_BITCAST) return number_decode(number_encode(a, elems[0]), result);
    if (kind == OP_SELECT) return a.i ? b : operands[2];
    if (kind == OP_SCALED) {
        double product = number_convert(a, elems[0], ELEM_F64).f * number_convert(b, elems[1], ELEM_F64).f;
        return number_convert((Number){.f = product}, ELEM_F64, result);
    }
    if (elem_is_float(elems[0])) return number_convert((Number){.f = float_apply(kind, a.f, b.f)}, ELEM_F64, result);
    return number_convert((Number){.i = (int64_t)int_apply(kind, elems[0], a.i, b.i)}, ELEM_I64, result);
}
