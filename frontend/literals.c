/* Numbers that have no type yet. Integers are exact from the least i64 to the greatest u64, and reals are f64, so a
 * literal is rounded only once, when it takes its type. */
#include "frontend/check.h"

#include <inttypes.h>
#include <math.h>

static const Wide LEAST = INT64_MIN, GREATEST = UINT64_MAX;

const char *literal_text(Checker *k, Term literal) {
    if (literal.kind == TERM_REAL) {
        const char *text = arena_printf(k->arena, "%.9g", literal.number.f);
        return text[strspn(text, "-0123456789")] ? text : arena_printf(k->arena, "%s.0", text);
    }
    bool negative = literal.integer < 0;
    return arena_printf(k->arena, "%s%" PRIu64, negative ? "-" : "",
                        (uint64_t)(negative ? -literal.integer : literal.integer));
}

static double literal_real(Term literal) {
    return literal.kind == TERM_REAL ? literal.number.f : (double)literal.integer;
}

Term literal_cast(Span span, Term literal, Elem elem) {
    Elem from = literal.kind == TERM_REAL ? ELEM_F64 : literal.integer < 0 ? ELEM_I64 : ELEM_U64;
    Number number = literal.kind == TERM_REAL ? literal.number : (Number){(int64_t)literal.integer};
    return term_constant(elem, number_convert(number, from, elem), span);
}

static Term to_integer(Checker *k, Term literal, Elem elem) {
    if (literal.kind == TERM_REAL)
        return fail(k, literal.span, "%s is a float, but here it would be %s; convert with `as`",
                    literal_text(k, literal), elem_name(elem));
    int magnitude_bits = elem_bits(elem) - elem_is_signed(elem);
    Wide greatest = ((Wide)1 << magnitude_bits) - 1, least = elem_is_signed(elem) ? -greatest - 1 : 0;
    if (literal.integer >= least && literal.integer <= greatest) return literal_cast(literal.span, literal, elem);
    return fail(k, literal.span, "%s does not fit %s, which holds %" PRId64 " to %" PRIu64 "; `as %s` would wrap it",
                literal_text(k, literal), elem_name(elem), (int64_t)least, (uint64_t)greatest, elem_name(elem));
}

static Term to_float(Checker *k, Term literal, Elem elem) {
    double real = literal_real(literal);
    if (isinf(real) && elem == ELEM_E5M2)
        return term_constant(elem, (Number){.f = real}, literal.span); /* `as` clamps */
    Term term = literal_cast(literal.span, literal, elem);
    double got = term.number.f;
    double greatest = number_convert((Number){.f = INFINITY}, ELEM_F64, elem).f;
    double least = number_convert((Number){.f = -INFINITY}, ELEM_F64, elem).f;
    const char *why = NULL;
    if (isnan(real)) why = isnan(got) ? NULL : "which has no NaN";
    else if (real > greatest || real < least) why = arena_printf(k->arena, "which holds %g to %g", least, greatest);
    else if (isinf(got) && !isinf(real)) why = "where it would be infinite";
    else if (got == 0 && real != 0) why = "where it would be 0";
    if (why) return fail(k, literal.span, "%s does not fit %s, %s", literal_text(k, literal), elem_name(elem), why);
    return term;
}

Term literal_convert(Checker *k, Term literal, Elem elem) {
    if (elem == ELEM_BOOL)
        return fail(k, literal.span,
                    "%s is a number, but here it would be bool; write `true` or `false`, or convert with `as`",
                    literal_text(k, literal));
    return elem_is_float(elem) ? to_float(k, literal, elem) : to_integer(k, literal, elem);
}

static Wide wide_floor_div(Wide a, Wide b) { return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0; }

/* A result out of range may be any that is. */
static Wide wide_apply(OpKind kind, Wide a, Wide b) {
    Wide product;
    switch (kind) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return __builtin_mul_overflow(a, b, &product) ? GREATEST + 1 : product;
    case OP_FLOORDIV: return wide_floor_div(a, b);
    case OP_MOD: return b ? a - wide_floor_div(a, b) * b : 0;
    case OP_CDIV: return -wide_floor_div(-a, b);
    case OP_MIN: return MIN(a, b);
    case OP_MAX: return MAX(a, b);
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_SHL: return b < 0 ? 0 : wide_apply(OP_MUL, a, (Wide)1 << MIN(b, 64));
    case OP_SHR: return a >> (b < 0 ? 64 : MIN(b, 64));
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return a < b;
    case OP_LE: return a <= b;
    case OP_NEG: return -a;
    case OP_NOT: return ~a;
    case OP_ABS: return a < 0 ? -a : a;
    default: return a;
    }
}

/* The operands are all integers or all reals. */
Term literal_apply(Checker *k, Span span, OpKind kind, const Term *operands, int count) {
    bool compares = op_info[kind].traits & COMPARES;
    Term a = operands[0], b = operands[count - 1];
    if (a.kind == TERM_REAL) {
        Number number = op_apply(kind, compares ? ELEM_BOOL : ELEM_F64, (Elem[]){ELEM_F64, ELEM_F64},
                                 (Number[]){a.number, b.number});
        if (compares) return term_constant(ELEM_BOOL, number, span);
        return (Term){.kind = TERM_REAL, .elem = ELEM_F32, .number = number, .span = span};
    }
    Wide result = wide_apply(kind, a.integer, b.integer);
    if (compares) return term_constant(ELEM_BOOL, (Number){(int64_t)result}, span);
    if (result < LEAST || result > GREATEST) return fail(k, span, "this constant does not fit in 64 bits");
    return (Term){.kind = TERM_INTEGER, .elem = ELEM_I64, .integer = result, .span = span};
}

Term literal_as_real(Term literal) {
    return (Term){.kind = TERM_REAL, .elem = ELEM_F32, .number = {.f = literal_real(literal)}, .span = literal.span};
}
