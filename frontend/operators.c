/* Types the elementwise operators and functions. */
#include "frontend/check.h"

typedef enum { BOOLS = 1, INTEGERS = 2, FLOATS = 4, NUMBERS = INTEGERS | FLOATS, ALL = BOOLS | NUMBERS } Domain;

struct Operator {
    const char *spelling;
    OpKind kind;
    Domain domain;
    const char *instead; /* what to write for numbers outside the domain */
    bool swapped;
};

#define FLOAT_FUNCTION(spelling, kind) {spelling, kind, FLOATS, "convert it with `as f32`"}
static const Operator operators[] = {
    {"+", OP_ADD, NUMBERS},
    {"-", OP_SUB, NUMBERS},
    {"*", OP_MUL, NUMBERS},
    {"/", OP_DIV, FLOATS, "`//` divides integers, and `as f32` converts them"},
    {"//", OP_FLOORDIV, NUMBERS},
    {"%", OP_MOD, NUMBERS},
    {"<<", OP_SHL, INTEGERS},
    {">>", OP_SHR, INTEGERS},
    {"&", OP_AND, BOOLS | INTEGERS, "`bitcast` gives a float's bits"},
    {"|", OP_OR, BOOLS | INTEGERS, "`bitcast` gives a float's bits"},
    {"^", OP_XOR, BOOLS | INTEGERS, "`bitcast` gives a float's bits"},
    {"==", OP_EQ, ALL},
    {"!=", OP_NE, ALL},
    {"<", OP_LT, ALL},
    {"<=", OP_LE, ALL},
    {">", OP_LT, ALL, .swapped = true},
    {">=", OP_LE, ALL, .swapped = true},
    {"and", OP_AND, BOOLS, "compare it, as in `x != 0`, or use `&` on bits"},
    {"or", OP_OR, BOOLS, "compare it, as in `x != 0`, or use `|` on bits"},
    {"not", OP_NOT, BOOLS, "compare it, as in `x == 0`, or use `~` on bits"},
    {"-", OP_NEG, NUMBERS},
    {"~", OP_NOT, BOOLS | INTEGERS},
    {"min", OP_MIN, ALL},
    {"max", OP_MAX, ALL},
    {"cdiv", OP_CDIV, INTEGERS},
    {"abs", OP_ABS, NUMBERS},
    FLOAT_FUNCTION("floor", OP_FLOOR),
    FLOAT_FUNCTION("round", OP_ROUND),
    FLOAT_FUNCTION("isnan", OP_ISNAN),
    FLOAT_FUNCTION("exp", OP_EXP),
    FLOAT_FUNCTION("exp2", OP_EXP2),
    FLOAT_FUNCTION("log", OP_LOG),
    FLOAT_FUNCTION("log2", OP_LOG2),
    FLOAT_FUNCTION("sqrt", OP_SQRT),
    FLOAT_FUNCTION("rsqrt", OP_RSQRT),
    FLOAT_FUNCTION("tanh", OP_TANH),
    FLOAT_FUNCTION("sigmoid", OP_SIGMOID),
    FLOAT_FUNCTION("erf", OP_ERF),
    FLOAT_FUNCTION("sin", OP_SIN),
    FLOAT_FUNCTION("cos", OP_COS),
};

const Operator *operator_find(const char *spelling, int arity) {
    for (const Operator *op = operators; op < operators + COUNT(operators); op++)
        if (op_info[op->kind].operand_count == arity && !strcmp(op->spelling, spelling)) return op;
    return NULL;
}

bool term_computes(Checker *k, Span span, const char *what, Term number) {
    if (elem_info[number.elem].arithmetic) return true;
    fail(k, span, "`%s` cannot compute in %s, which is only for storage and products; convert it with `as %s`", what,
         elem_name(number.elem), elem_is_float(number.elem) ? "f32" : "i32");
    return false;
}

static bool in_domain(Checker *k, Span span, const Operator *op, Term term) {
    static const char *const names[] = {[BOOLS] = "bool",
                                        [INTEGERS] = "integers",
                                        [FLOATS] = "floats",
                                        [NUMBERS] = "numbers",
                                        [BOOLS | INTEGERS] = "integers or bool"};
    Domain own = term.elem == ELEM_BOOL ? BOOLS : elem_is_float(term.elem) ? FLOATS : INTEGERS;
    if (!term_computes(k, span, op->spelling, term)) return false;
    if ((op->domain & own) || (term.kind == TERM_INTEGER && op->domain == FLOATS)) return true;
    const char *fix = own == BOOLS ? "convert it with `as`, or choose with `where`" : op->instead;
    fail(k, span, "`%s` is for %s, not %s%s%s", op->spelling, names[op->domain],
         is_literal(term) ? term_text(k, term) : elem_name(term.elem), fix ? "; " : "", fix ? fix : "");
    return false;
}

/* The IR has no order on bool: false < true is spelt with its logic. */
static OpKind bool_kind(Checker *k, Span span, OpKind kind, Term *left) {
    if (kind == OP_LT || kind == OP_LE) *left = term_apply(k, span, OP_NOT, ELEM_BOOL, left, 1);
    return kind == OP_MIN || kind == OP_LT ? OP_AND : kind == OP_MAX || kind == OP_LE ? OP_OR : kind;
}

Term operator_apply(Checker *k, Span span, const Operator *op, Term a, Term b) {
    OpKind kind = op->kind;
    int count = op_info[kind].operand_count;
    a = term_number(k, a);
    b = count == 2 ? term_number(k, b) : a;
    if (!a.kind || !b.kind || !in_domain(k, span, op, a) || !in_domain(k, span, op, b)) return NO_TERM;
    bool literals = is_literal(a) && is_literal(b);
    if (literals && (op->domain == FLOATS || a.kind != b.kind)) {
        a = literal_as_real(a);
        b = literal_as_real(b);
    }
    if (!literals && count == 2) {
        if ((kind == OP_ADD || kind == OP_SUB) && !(product_accumulate(k, a, &b) && product_accumulate(k, b, &a)))
            return NO_TERM;
        if (!terms_unify(k, span, op->spelling, &a, &b)) return NO_TERM;
    }
    Term operands[] = {op->swapped ? b : a, op->swapped ? a : b};
    if (literals) return literal_apply(k, span, kind, operands, count);
    Elem result = op_info[kind].traits & COMPARES ? ELEM_BOOL : a.elem;
    if (a.elem == ELEM_BOOL) kind = bool_kind(k, span, kind, &operands[0]);
    for (int i = 0; a.elem == ELEM_BOOL && (kind == OP_AND || kind == OP_OR) && i < 2; i++) {
        if (operands[i].kind != TERM_CONSTANT) continue;
        /* So that `if CAUSAL == 1 and n.end > m.start` is decided where it can be. */
        if (operands[i].number.i == (kind == OP_AND)) return operands[!i];
        if (!term_rank(operands[!i])) return operands[i];
    }
    return term_apply(k, span, kind, result, operands, count);
}

Term binary_apply(Checker *k, Span span, const char *spelling, Term a, Term b) {
    if (*spelling == '@') return product_of(k, span, a, b, NULL, false);
    const Operator *op = operator_find(spelling, 2);
    if (a.kind == TERM_TYPE && b.kind == TERM_TYPE && (op->kind == OP_EQ || op->kind == OP_NE))
        return term_constant(ELEM_BOOL, (Number){(a.elem == b.elem) == (op->kind == OP_EQ)}, span);
    return operator_apply(k, span, op, a, b);
}
