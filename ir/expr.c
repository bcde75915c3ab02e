/* Builds, evaluates and prints host expressions. */
#include "ir/expr.h"

#include <inttypes.h>

const ExprOperator expr_operators[EXPR_CONST] = {
#define X(id, ...) {__VA_ARGS__},
    EXPR_OPERATORS(X)
#undef X
};

static const Expr *expr_new(Arena *arena, Expr expr) { return arena_copy(arena, &expr, sizeof expr); }
const Expr *expr_const(Arena *arena, int64_t value) { return expr_new(arena, (Expr){EXPR_CONST, value}); }
const Expr *expr_dim(Arena *arena, int index) { return expr_new(arena, (Expr){EXPR_DIM, index}); }

const Expr *expr_binary(Arena *arena, ExprKind kind, const Expr *left, const Expr *right) {
    if (left->kind == EXPR_CONST && right->kind == EXPR_CONST)
        return expr_const(arena, expr_apply(kind, left->value, right->value));
    return expr_new(arena, (Expr){kind, 0, left, right});
}

int64_t expr_apply(ExprKind kind, int64_t left, int64_t right) {
    uint64_t a = left, b = right;
    switch (kind) {
    case EXPR_OR: return left || right;
    case EXPR_AND: return left && right;
    case EXPR_EQ: return left == right;
    case EXPR_NE: return left != right;
    case EXPR_LT: return left < right;
    case EXPR_LE: return left <= right;
    case EXPR_GT: return left > right;
    case EXPR_GE: return left >= right;
    case EXPR_BIT_OR: return left | right;
    case EXPR_BIT_XOR: return left ^ right;
    case EXPR_BIT_AND: return left & right;
    case EXPR_SHL: return b < 64 ? (int64_t)(a << b) : 0;
    case EXPR_SHR: return left >> MIN(b, 63);
    case EXPR_ADD: return (int64_t)(a + b);
    case EXPR_SUB: return (int64_t)(a - b);
    case EXPR_MUL: return (int64_t)(a * b);
    case EXPR_DIV: return floor_div(left, right);
    case EXPR_MOD: return floor_mod(left, right);
    case EXPR_CDIV: return floor_div(left, right) + (floor_mod(left, right) != 0);
    case EXPR_MIN: return MIN(left, right);
    case EXPR_MAX: return MAX(left, right);
    case EXPR_CONST:
    case EXPR_DIM: break;
    }
    return 0;
}

int64_t expr_eval(const Expr *expr, const int64_t *dims) {
    if (expr->kind == EXPR_CONST) return expr->value;
    if (expr->kind == EXPR_DIM) return dims[expr->value];
    return expr_apply(expr->kind, expr_eval(expr->left, dims), expr_eval(expr->right, dims));
}

static void print_above(Text *out, const Expr *expr, Dim *const *dims, int least) {
    if (expr->kind == EXPR_CONST) return text_printf(out, "%" PRId64, expr->value);
    if (expr->kind == EXPR_DIM) return text_printf(out, "%s", dims[expr->value]->name);
    const char *spelling = expr_operators[expr->kind].spelling;
    int precedence = expr_operators[expr->kind].precedence;
    bool compares = precedence == expr_operators[EXPR_EQ].precedence, enclosed = !precedence || precedence < least;
    if (enclosed) text_printf(out, "%s(", precedence ? "" : spelling);
    print_above(out, expr->left, dims, precedence + compares); /* comparisons do not chain */
    if (precedence) text_printf(out, " %s ", spelling);
    else text_printf(out, ", ");
    print_above(out, expr->right, dims, precedence + 1);
    if (enclosed) text_printf(out, ")");
}

void expr_print(Text *out, const Expr *expr, Dim *const *dims) { print_above(out, expr, dims, 0); }
