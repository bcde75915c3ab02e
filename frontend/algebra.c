/* Decides what is constant at compile time: lengths, and the distance between a slice's bounds.
 *
 * Each integer scalar is expanded into a polynomial over atoms, an atom being the first value that was computed in some
 * way other than by + - *. So `off[e] + g * 16 + 16` and `16 * g + off[e]` are seen to differ by 16. Ops are taken in
 * the order they were made, and only when there is a question, so nothing recurses and nothing is done twice. */
#include "frontend/check.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_DEGREE = 4, MAX_MONOMIALS = 16 }; /* a value that needs more is an atom */

typedef struct {
    int atoms[MAX_DEGREE]; /* value ids plus one, descending, then zeros */
    uint64_t coefficient;
} Monomial;

/* Sorted, and stored once, so that equal polynomials are the same pointer. */
typedef struct {
    int64_t count;
    Monomial at[];
} Polynomial;

typedef struct {
    const Polynomial *polynomial; /* NULL for an atom */
    bool is_static;               /* it follows from constants and `dims` */
    uint64_t dims;
    Number number;
} Fact;

typedef struct Algebra {
    VEC(Fact) facts; /* by value id */
    Map polynomials, atoms;
    int ops_seen;
    int64_t epoch; /* changes wherever memory may have */
} Algebra;

typedef struct {
    int count;
    bool too_large;
    Monomial at[2 * MAX_MONOMIALS + 2];
} Sum;

static void sum_add(Sum *sum, Monomial monomial) {
    int i = 0;
    while (i < sum->count && memcmp(sum->at[i].atoms, monomial.atoms, sizeof monomial.atoms) != 0) i++;
    if (i == COUNT(sum->at)) sum->too_large = true;
    else if (i == sum->count) sum->at[sum->count++] = monomial;
    else sum->at[i].coefficient += monomial.coefficient;
    if (i < sum->count && !sum->at[i].coefficient) sum->at[i] = sum->at[--sum->count];
}

static void sum_add_scaled(Sum *sum, const Polynomial *polynomial, Monomial factor) {
    for (int i = 0; i < polynomial->count; i++) {
        const int *a = polynomial->at[i].atoms, *b = factor.atoms;
        Monomial product = {.coefficient = polynomial->at[i].coefficient * factor.coefficient};
        int from_a = 0, from_b = 0;
        for (int n = 0; n < MAX_DEGREE; n++)
            product.atoms[n] = a[from_a] >= b[from_b] && a[from_a] ? a[from_a++] : b[from_b] ? b[from_b++] : 0;
        sum->too_large |= (from_a < MAX_DEGREE && a[from_a]) || (from_b < MAX_DEGREE && b[from_b]);
        sum_add(sum, product);
    }
}

static int monomial_order(const void *a, const void *b) { return memcmp(a, b, sizeof(Monomial)); }

static const Polynomial *sum_finish(Checker *k, Sum *sum) {
    qsort(sum->at, sum->count, sizeof *sum->at, monomial_order);
    /* The constant sorts first and is not counted, so `lo + 16` expands whenever `lo` does. */
    if (sum->too_large || sum->count - (sum->count && !sum->at[0].atoms[0]) > MAX_MONOMIALS) return NULL;
    if (sum->count > 1 && k->steps > MAX_STEPS) return NULL;
    size_t bytes = sum->count * sizeof *sum->at;
    void **slot = map_slot(k->arena, &k->algebra->polynomials, sum->at, bytes);
    if (*slot) return *slot;
    k->steps += sum->count;
    Polynomial *polynomial = arena_alloc(k->arena, 1, sizeof *polynomial + bytes);
    polynomial->count = sum->count;
    memcpy(polynomial->at, sum->at, bytes);
    return *slot = polynomial;
}

static const Polynomial *polynomial_single(Checker *k, Monomial monomial) {
    Sum sum = {0};
    sum_add(&sum, monomial);
    return sum_finish(k, &sum);
}

static const Polynomial *polynomial_of(Checker *k, const Value *value) {
    const Polynomial *known = k->algebra->facts.at[value->id].polynomial;
    return known ? known : polynomial_single(k, (Monomial){{value->id + 1}, 1});
}

static const Monomial PLUS = {.coefficient = 1}, MINUS = {.coefficient = UINT64_MAX};

static const Polynomial *expand(Checker *k, const Op *op) {
    Elem elem = op_result(op)->type.elem;
    if (!elem_is_int(elem)) return NULL;
    if (op->kind == OP_CONST) return polynomial_single(k, (Monomial){.coefficient = op->attrs.number.i});
    if (op->kind == OP_CAST) {
        Elem from = op->operands.at[0]->type.elem;
        return elem_is_int(from) && elem_bits(from) <= elem_bits(elem) ? polynomial_of(k, op->operands.at[0]) : NULL;
    }
    if (op->kind != OP_ADD && op->kind != OP_SUB && op->kind != OP_MUL && op->kind != OP_NEG) return NULL;
    const Polynomial *a = polynomial_of(k, op->operands.at[0]),
                     *b = polynomial_of(k, op->operands.at[op->operands.count - 1]);
    Sum sum = {0};
    if (op->kind == OP_ADD || op->kind == OP_SUB) sum_add_scaled(&sum, a, PLUS);
    if (op->kind != OP_MUL) sum_add_scaled(&sum, b, op->kind == OP_ADD ? PLUS : MINUS);
    else
        for (int i = 0; i < b->count && !sum.too_large; i++) sum_add_scaled(&sum, a, b->at[i]);
    return sum_finish(k, &sum);
}

/* The first value that was computed in the same way from equal operands. */
static const Polynomial *identify(Checker *k, const Op *op) {
    const Attrs *attrs = &op->attrs;
    bool may_change = op->kind == OP_LOAD && attrs->param->access != ACCESS_IN;
    if (op->kind != OP_LOAD && !op_has(op, PURE)) return NULL;
    enum { FIXED = 8 };
    int64_t key[FIXED + MAX_RANK] = {op->kind,
                                     op_result(op)->type.elem,
                                     attrs->number.i,
                                     (intptr_t)attrs->dim,
                                     (intptr_t)attrs->param,
                                     (intptr_t)attrs->loop,
                                     attrs->axis,
                                     may_change ? k->algebra->epoch : 0};
    for (int i = 0; i < op->operands.count; i++) key[FIXED + i] = (intptr_t)polynomial_of(k, op->operands.at[i]);
    void **slot = map_slot(k->arena, &k->algebra->atoms, key, (FIXED + op->operands.count) * sizeof *key);
    if (!*slot) *slot = op_result(op);
    return polynomial_of(k, *slot);
}

static Fact evaluate(const Checker *k, const Op *op) {
    if (op->kind == OP_CONST) return (Fact){.is_static = true, .number = op->attrs.number};
    if (op->kind == OP_DIM) {
        int index = op->attrs.dim->index;
        return (Fact){.is_static = k->dims, .dims = 1ull << index, .number = {k->dims ? k->dims[index] : 0}};
    }
    if (!op_has(op, ELEMENTWISE)) return (Fact){0};
    Fact fact = {.is_static = true};
    Elem elems[3];
    Number numbers[3];
    for (int i = 0; i < op->operands.count; i++) {
        const Fact *operand = &k->algebra->facts.at[op->operands.at[i]->id];
        if (!operand->is_static) return (Fact){0};
        fact.dims |= operand->dims;
        elems[i] = op->operands.at[i]->type.elem;
        numbers[i] = operand->number;
    }
    fact.number = op_apply(op->kind, op_result(op)->type.elem, elems, numbers);
    return fact;
}

static const Fact *catch_up(Checker *k) {
    if (!k->algebra) k->algebra = NEW(k->arena, Algebra);
    Algebra *algebra = k->algebra;
    while (algebra->facts.count < k->module->value_count) PUSH(k->arena, algebra->facts, {0});
    for (; algebra->ops_seen < k->ops.count; algebra->ops_seen++) {
        const Op *op = k->ops.at[algebra->ops_seen];
        algebra->epoch += !op_has(op, PURE) && op->kind != OP_LOAD;
        if (op->blocks[0] || op->results.count != 1 || op_result(op)->type.rank) continue;
        Fact fact = evaluate(k, op);
        fact.polynomial = expand(k, op);
        if (!fact.polynomial) fact.polynomial = identify(k, op);
        algebra->facts.at[op_result(op)->id] = fact;
    }
    return algebra->facts.at;
}

static bool dims_fix(Checker *k, Span span, uint64_t dims) {
    bool known = true;
    for (; dims; dims &= dims - 1) {
        Dim *dim = k->module->dims.at[__builtin_ctzll(dims)];
        if (k->dims && k->dims[dim->index] >= 0) {
            dim->fixed = true;
            dim->value = k->dims[dim->index];
            continue;
        }
        known = false;
        if (k->missing_dims >> dim->index & 1) continue;
        k->missing_dims |= 1ull << dim->index;
        fail(k, span, "`%s` sizes this tile, so it must be known at compile time; give it, as in `--dim %s=128`",
             dim->name, dim->name);
    }
    return known;
}

bool static_integer(Checker *k, Term term, const char *what, int64_t *out) {
    term = term_integer(k, term, what);
    if (term.kind != TERM_VALUE) return *out = term.number.i, term.kind;
    const Fact *fact = &catch_up(k)[term.value->id];
    if (fact->is_static) return *out = fact->number.i, dims_fix(k, term.span, fact->dims);
    fail(k, term.span, "%s must be known at compile time, but this is known only when the kernel runs", what);
    return false;
}

bool static_difference(Checker *k, Span span, Term hi, Term lo, int64_t *out) {
    if (hi.kind == TERM_CONSTANT && lo.kind == TERM_CONSTANT)
        return *out = expr_apply(EXPR_SUB, hi.number.i, lo.number.i), true;
    const Value *end = term_value(k, hi), *start = term_value(k, lo);
    const Fact *facts = catch_up(k);
    Sum sum = {0};
    sum_add_scaled(&sum, polynomial_of(k, end), PLUS);
    sum_add_scaled(&sum, polynomial_of(k, start), MINUS);
    uint64_t total = 0, dims = 0;
    for (int i = 0; i < sum.count; i++) {
        uint64_t product = sum.at[i].coefficient;
        for (int n = 0; n < MAX_DEGREE && sum.at[i].atoms[n]; n++) {
            const Fact *atom = &facts[sum.at[i].atoms[n] - 1];
            if (!atom->is_static) {
                fail(
                    k, span,
                    "a slice's length must be known at compile time, as in `lo : lo + 128`; for one that varies, loop over `tiles(lo, hi)`");
                return false;
            }
            dims |= atom->dims;
            product *= (uint64_t)atom->number.i;
        }
        total += product;
    }
    *out = (int64_t)total;
    return dims_fix(k, span, dims);
}

static uint64_t expr_dims(const Expr *expr) {
    if (expr->kind == EXPR_CONST) return 0;
    return expr->kind == EXPR_DIM ? 1ull << expr->value : expr_dims(expr->left) | expr_dims(expr->right);
}

bool static_expr(Checker *k, Span span, const Expr *expr, int64_t *out) {
    if (!dims_fix(k, span, expr_dims(expr))) return false;
    *out = expr_eval(expr, k->dims);
    return true;
}

bool len_constant(Checker *k, Span span, int64_t size, Len *out) {
    if (size >= 0 && size <= MAX_TILE_ELEMENTS) return *out = (Len){(int)size}, true;
    fail(k, span, "this gives a tile an axis of length %" PRId64 ", but a constant length must be from 0 to %d%s", size,
         MAX_TILE_ELEMENTS, size >= 0 ? "; `tiles` walks over any length" : "");
    return false;
}

bool len_of(Checker *k, Term term, Len *out) {
    if (term.kind == TERM_TILE) return *out = (Len){term.tile->loop->fixed_size, term.tile->loop}, true;
    int64_t size;
    return static_integer(k, term, "a length that is not a tile variable", &size) &&
           len_constant(k, term.span, size, out);
}
