/* Integer expressions over a kernel's dimensions, which the host evaluates: shapes, `where` and `when` conditions,
 * grid sizes. They follow the language's i64 rules; a condition is 0 or 1. */
#pragma once

#include "ir/diagnostic.h"

/* id, spelling, precedence when infix (0 for a call) */
#define EXPR_OPERATORS(X)                                                                                              \
    X(OR, "or", 1)                                                                                                     \
    X(AND, "and", 2)                                                                                                   \
    X(EQ, "==", 3)                                                                                                     \
    X(NE, "!=", 3)                                                                                                     \
    X(LT, "<", 3)                                                                                                      \
    X(LE, "<=", 3)                                                                                                     \
    X(GT, ">", 3)                                                                                                      \
    X(GE, ">=", 3)                                                                                                     \
    X(BIT_OR, "|", 4)                                                                                                  \
    X(BIT_XOR, "^", 5)                                                                                                 \
    X(BIT_AND, "&", 6)                                                                                                 \
    X(SHL, "<<", 7)                                                                                                    \
    X(SHR, ">>", 7)                                                                                                    \
    X(ADD, "+", 8)                                                                                                     \
    X(SUB, "-", 8)                                                                                                     \
    X(MUL, "*", 9)                                                                                                     \
    X(DIV, "//", 9)                                                                                                    \
    X(MOD, "%", 9)                                                                                                     \
    X(CDIV, "cdiv", 0)                                                                                                 \
    X(MIN, "min", 0)                                                                                                   \
    X(MAX, "max", 0)

typedef enum {
#define X(id, ...) EXPR_##id,
    EXPR_OPERATORS(X)
#undef X
        EXPR_CONST,
    EXPR_DIM
} ExprKind;

typedef struct {
    const char *spelling;
    int precedence;
} ExprOperator;

extern const ExprOperator expr_operators[EXPR_CONST];

typedef struct {
    const char *name;
    int index; /* in Module.dims */
    Span span;
    /* What the code relies on. The launch checks each. */
    bool fixed;       /* it sizes a tile, so it equals `value` */
    int64_t value;    /* when fixed */
    int64_t multiple; /* TIR: it is a multiple of this, if nonzero */
    bool narrow;      /* TIR: it is at most NARROW_DIM */
} Dim;

/* Leaves room to add a few dimensions and a tile size in 32 bits. */
enum { NARROW_DIM = 1 << 28 };

typedef struct Expr {
    ExprKind kind;
    int64_t value; /* the constant, or the dimension's index */
    const struct Expr *left, *right;
} Expr;

const Expr *expr_const(Arena *arena, int64_t value);
const Expr *expr_dim(Arena *arena, int index);
const Expr *expr_binary(Arena *arena, ExprKind kind, const Expr *left, const Expr *right); /* folds constants */
int64_t expr_apply(ExprKind kind, int64_t left, int64_t right);
int64_t expr_eval(const Expr *expr, const int64_t *dims);
void expr_print(Text *out, const Expr *expr, Dim *const *dims);
