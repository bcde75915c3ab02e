/* The built-in functions and iterators: one row each, and how a call is matched against it. */
#include "frontend/check.h"

#include <inttypes.h>
#include <math.h>

/* A call whose arguments have been counted and worked out. */
typedef struct {
    const Builtin *builtin;
    const Node *node;
    Span span;
    const Term *args; /* those given by position */
    int count;
    const Term *keyword; /* or NULL */
} Call;

struct Builtin {
    const char *name, *usage;
    int least, most;
    const char *keyword;
    Term (*check)(Checker *k, const Call *call);
    OpKind kind;
};

static Term misuse(Checker *k, const Call *call) {
    return fail(k, call->span, "`%s` is called as `%s(%s)`", call->builtin->name, call->builtin->name,
                call->builtin->usage);
}

static Term call_elementwise(Checker *k, const Call *call) {
    const Operator *op = operator_find(call->builtin->name, call->count);
    return operator_apply(k, call->span, op, call->args[0], call->args[call->count - 1]);
}

static bool shape_from(Checker *k, const Call *call, int first, Type *shape) {
    *shape = (Type){.rank = call->count - first};
    if (shape->rank > MAX_RANK)
        return fail(k, call->span, "this gives a tile more than the limit of %d axes", MAX_RANK).kind;
    bool ok = true;
    for (int i = 0; i < shape->rank; i++) {
        Term len = call->args[first + i];
        if (len.kind == TERM_TUPLE) return misuse(k, call).kind;
        ok &= len_of(k, len, &shape->lens[i]);
    }
    return ok;
}

static Term call_fill(Checker *k, const Call *call) {
    Type shape;
    Elem elem;
    if (!term_elem(k, call->args[0], &elem) || !shape_from(k, call, call->builtin->least, &shape)) return NO_TERM;
    shape.elem = elem;
    Term value = call->builtin->least == 2 ? call->args[1] : term_constant(elem, number_decode(0, elem), call->span);
    return term_fit(k, value, &shape, call->builtin->name);
}

static Term call_arange(Checker *k, const Call *call) {
    Len len;
    return len_of(k, call->args[0], &len) ? term_of(emit_counting(k, call->span, len, NULL), call->span) : NO_TERM;
}

static Term call_where(Checker *k, const Call *call) {
    Term condition = term_bool(k, call->args[0], "the condition of `where`"), a = call->args[1], b = call->args[2];
    bool decided = condition.kind == TERM_CONSTANT, first = condition.number.i;
    if (decided && a.kind == b.kind && (is_literal(a) || a.kind == TERM_TYPE)) return first ? a : b;
    if (decided && is_literal(a) && is_literal(b)) return literal_as_real(first ? a : b);
    a = term_number(k, a);
    b = term_number(k, b);
    if (!condition.kind || !a.kind || !b.kind || !terms_unify(k, call->span, "where", &a, &b)) return NO_TERM;
    Term operands[] = {condition, a, b}, chosen = first ? a : b;
    if (!decided) return term_apply(k, call->span, OP_SELECT, a.elem, operands, 3);
    Type shape;
    if (!shapes_broadcast(k, call->span, operands, 3, &shape)) return NO_TERM;
    if (!shape.rank && is_constant(chosen)) return chosen;
    return term_of(value_spread(k, call->span, term_value(k, chosen), &shape), call->span);
}

/* The type whose bits a literal stands for. */
static Elem literal_bits(Term literal, int bits) {
    for (Elem elem = 0; elem < ELEM_COUNT; elem++) {
        ElemKind kind = literal.kind == TERM_REAL ? KIND_FLOAT : literal.integer < 0 ? KIND_SIGNED : KIND_UNSIGNED;
        if (elem_info[elem].kind == kind && elem_bits(elem) == bits && (kind != KIND_FLOAT || bits >= 32)) return elem;
    }
    return literal.elem;
}

static Term call_bitcast(Checker *k, const Call *call) {
    Term x = term_number(k, call->args[0]);
    Elem elem;
    if (!term_elem(k, call->args[1], &elem)) return NO_TERM;
    if (is_literal(x)) x = literal_convert(k, x, literal_bits(x, elem_bits(elem)));
    if (!x.kind || x.elem == elem) return x;
    if (x.elem == ELEM_BOOL || elem == ELEM_BOOL)
        return fail(k, call->span, "`bitcast` takes no bool; convert with `as`");
    if (elem_bits(x.elem) != elem_bits(elem))
        return fail(k, call->span, "`bitcast` keeps every bit, but %s has %d and %s has %d", elem_name(x.elem),
                    elem_bits(x.elem), elem_name(elem), elem_bits(elem));
    return term_apply(k, call->span, OP_BITCAST, elem, &x, 1);
}

/* What a reduction gives when there is nothing to reduce. */
static Number identity(OpKind kind, Elem elem) {
    double real = kind == OP_REDUCE_MIN ? INFINITY : kind == OP_REDUCE_MAX ? -INFINITY : 0;
    return number_convert((Number){.f = real}, ELEM_F64, elem);
}

static Term reduce(Checker *k, Span span, OpKind kind, Term x, int first_axis, int last_axis) {
    bool sums = kind == OP_SUM || kind == OP_CUMSUM, positions = kind == OP_ARGMIN || kind == OP_ARGMAX;
    Elem work = x.elem;
    if (x.elem == ELEM_BOOL || (sums && elem_bits(x.elem) < 32)) work = elem_is_float(x.elem) ? ELEM_F32 : ELEM_I32;
    Elem result = positions ? ELEM_I64 : sums && !elem_is_float(work) ? work : x.elem;
    Value *value = term_cast(k, span, x, work).value;
    for (int axis = last_axis; axis >= first_axis; axis--) {
        Type type = kind == OP_CUMSUM ? value->type : type_without_axis(value->type, axis);
        if (positions) type.elem = ELEM_I64;
        value = len_is_zero(value->type.lens[axis])
                    ? emit_filled(k, span, &type, identity(kind, x.elem == ELEM_BOOL ? ELEM_U8 : type.elem))
                    : emit(k, span, kind, type, VALUES(value), &(Attrs){.axis = axis});
    }
    return term_cast(k, span, term_of(value, span), result);
}

static Term call_reduce(Checker *k, const Call *call) {
    const char *name = call->builtin->name;
    OpKind kind = call->builtin->kind;
    if (call->count == 2 && call->keyword) return misuse(k, call);
    if (call->count == 2 && operator_find(name, 2)) return call_elementwise(k, call);
    Term x = term_number(k, call->args[0]);
    if (!x.kind || !term_computes(k, call->span, name, x)) return NO_TERM;
    int rank = term_rank(x);
    if (!rank) return fail(k, x.span, "`%s` runs along an axis, but this is a scalar", name);
    const Term *given = call->count == 2 ? &call->args[1] : call->keyword;
    if (!given && rank > 1 && (kind == OP_CUMSUM || kind == OP_ARGMIN || kind == OP_ARGMAX))
        return fail(k, call->span, "`%s` of %s needs an axis, as in `%s(x, axis = 1)`", name, term_text(k, x), name);
    if (!given) return reduce(k, call->span, kind, x, 0, rank - 1);
    int64_t axis;
    if (!static_integer(k, *given, "an axis", &axis)) return NO_TERM;
    if (axis < -rank || axis >= rank)
        return fail(k, given->span, "%s has no axis %" PRId64 "; its last is %d", term_text(k, x), axis, rank - 1);
    return reduce(k, call->span, kind, x, (int)floor_mod(axis, rank), (int)floor_mod(axis, rank));
}

/* The elements in the run of constant axes that starts at *axis, which moves past it. */
static int64_t constant_run(const Type *type, int *axis) {
    int64_t elements = 1;
    for (; *axis < type->rank && !type->lens[*axis].loop; ++*axis)
        elements = MIN(elements * type->lens[*axis].size, INT32_MAX);
    return elements;
}

static Term call_reshape(Checker *k, const Call *call) {
    Term x = term_typed(k, call->args[0]);
    Type to;
    if (!shape_from(k, call, 1, &to) || !x.kind) return NO_TERM;
    Value *value = term_value(k, x);
    const Type *from = &value->type;
    to.elem = x.elem;
    for (int i = 0, j = 0; i <= from->rank; i++, j++) {
        bool same_count = constant_run(from, &i) == constant_run(&to, &j);
        bool same_loop = (i < from->rank ? from->lens[i].loop : NULL) == (j < to.rank ? to.lens[j].loop : NULL);
        if (!same_count || !same_loop)
            return fail(
                k, call->span, "cannot reshape %s to %s: %s", type_text(k, from), type_text(k, &to),
                same_loop
                    ? "the constant axes hold different numbers of elements"
                    : "an axis of a tile variable cannot be split, merged or moved, since its last tile is shorter");
    }
    if (!from->rank || !to.rank || type_same_shape(from, &to))
        return term_of(value_spread(k, call->span, value, &to), call->span);
    return term_of(emit(k, call->span, OP_RESHAPE, to, VALUES(value), NULL), call->span);
}

static Term call_matmul(Checker *k, const Call *call) {
    Term fast = call->keyword ? *call->keyword : term_constant(ELEM_BOOL, (Number){0}, call->span);
    if (!fast.kind) return fast;
    if (fast.kind != TERM_CONSTANT || fast.elem != ELEM_BOOL)
        return fail(k, fast.span, "`fast` is `true` or `false`, known at compile time");
    return product_of(k, call->span, call->args[0], call->args[1], call->count == 3 ? &call->args[2] : NULL,
                      fast.number.i);
}

static Term call_scaled(Checker *k, const Call *call) {
    return product_scaled(k, call->span, call->args[0], call->args[1]);
}

/* Its first argument is a place, so it works out its own. */
static Term call_atomic_add(Checker *k, const Call *call) {
    const Node *target = call->node->first;
    if (target->kind != NODE_INDEX) return misuse(k, call);
    Term tensor = check_expression(k, target->a);
    if (!tensor.kind) return tensor;
    if (tensor.kind != TERM_TENSOR)
        return fail(k, tensor.span, "`atomic_add` adds to a tensor, but this is %s", term_text(k, tensor));
    Elem elem = tensor.param->elem;
    if (!elem_info[elem].arithmetic || elem_bits(elem) < (elem_is_float(elem) ? 16 : 32))
        return fail(k, target->span,
                    "`atomic_add` is for f16, bf16, f32, f64 and integers of 32 or 64 bits, but `%s` holds %s",
                    tensor.param->name, elem_name(elem));
    Place place;
    if (!check_place(k, tensor.param, target, &place)) return NO_TERM;
    return place_write(k, &place, OP_ATOMIC_ADD, check_expression(k, target->next));
}

static Term call_iterator(Checker *k, const Call *call) {
    return fail(k, call->span, "`%s` only follows `in`, in a `for` or `parallel`; `arange(n)` gives a tile of indices",
                call->builtin->name);
}

#define UNARY(name) {name, "x", 1, 1, NULL, call_elementwise}
#define ALONG(name, usage, kind) {name, usage, 1, 2, "axis", call_reduce, kind}
static const Builtin builtins[] = {
    {"range", "hi)` or `range(lo, hi", 1, 2, NULL, call_iterator},
    {"tiles", "hi)`, `tiles(lo, hi)` or `tiles(lo, hi, size = 128", 1, 2, "size", call_iterator},
    {"zeros", "type, lengths...", 1, MAX_LIST, NULL, call_fill},
    {"full", "type, value, lengths...", 2, MAX_LIST, NULL, call_fill},
    {"arange", "length", 1, 1, NULL, call_arange},
    {"where", "condition, a, b", 3, 3, NULL, call_where},
    {"bitcast", "x, type", 2, 2, NULL, call_bitcast},
    {"reshape", "x, lengths...", 1, MAX_LIST, NULL, call_reshape},
    {"matmul", "a, b)` or `matmul(a, b, type, fast = true", 2, 3, "fast", call_matmul},
    {"scaled", "x, scale", 2, 2, NULL, call_scaled},
    {"atomic_add", "tensor[indices], value", 2, 2, NULL, call_atomic_add},
    {"cdiv", "a, b", 2, 2, NULL, call_elementwise},
    ALONG("sum", "x, axis = 1", OP_SUM),
    ALONG("min", "a, b)` or `min(x, axis = 1", OP_REDUCE_MIN),
    ALONG("max", "a, b)` or `max(x, axis = 1", OP_REDUCE_MAX),
    ALONG("argmin", "x, axis = 1", OP_ARGMIN),
    ALONG("argmax", "x, axis = 1", OP_ARGMAX),
    ALONG("cumsum", "x, axis = 1", OP_CUMSUM),
    UNARY("abs"),
    UNARY("floor"),
    UNARY("round"),
    UNARY("isnan"),
    UNARY("exp"),
    UNARY("exp2"),
    UNARY("log"),
    UNARY("log2"),
    UNARY("sqrt"),
    UNARY("rsqrt"),
    UNARY("tanh"),
    UNARY("sigmoid"),
    UNARY("erf"),
    UNARY("sin"),
    UNARY("cos"),
};

const Builtin *builtin_find(const char *name) {
    for (int i = 0; i < COUNT(builtins); i++)
        if (!strcmp(builtins[i].name, name)) return &builtins[i];
    return NULL;
}

const char *builtin_name(const Builtin *builtin) { return builtin->name; }

void builtins_offer(Spelling *spelling) {
    for (int i = 0; i < COUNT(builtins); i++) spelling_offer(spelling, builtins[i].name);
}

/* Leaves the arguments on k->arguments, for the caller to drop. */
static bool call_match(Checker *k, const Builtin *builtin, const Node *node, Call *call) {
    *call = (Call){builtin, node, node->span};
    EACH_ITEM (item, node) {
        if (item->kind != NODE_KEYWORD) call->count++;
        else if (!builtin->keyword || strcmp(item->name->text, builtin->keyword) != 0)
            return fail(k, item->span, "`%s` has no argument `%s`; it is called as `%s(%s)`", builtin->name,
                        item->name->text, builtin->name, builtin->usage)
                .kind;
        else if (item->next) return fail(k, item->span, "`%s = ...` must be the last argument", item->name->text).kind;
    }
    if (call->count < builtin->least || call->count > builtin->most) return misuse(k, call).kind;
    if (builtin->check == call_atomic_add) return true;
    int first = k->arguments.count;
    EACH_ITEM (item, node)
        PUSH(k->arena, k->arguments, check_expression(k, item->kind == NODE_KEYWORD ? item->a : item));
    call->args = &k->arguments.at[first];
    if (node->count > call->count) call->keyword = &call->args[call->count];
    return true;
}

Term builtin_call(Checker *k, const Builtin *builtin, const Node *node) {
    int mark = k->arguments.count;
    Call call;
    Term result = call_match(k, builtin, node, &call) ? builtin->check(k, &call) : NO_TERM;
    k->arguments.count = mark;
    return result;
}

static bool iterator_read(Checker *k, const Call *call, Iterator *out) {
    out->tiled = call->builtin->keyword;
    out->lo = call->count == 2 ? term_integer(k, call->args[0], "a loop's bound")
                               : term_constant(ELEM_I64, (Number){0}, call->span);
    out->hi = term_integer(k, call->args[call->count - 1], "a loop's bound");
    int64_t size = 0;
    if (call->keyword && !static_integer(k, *call->keyword, "`size`", &size)) return false;
    if (call->keyword && (size < 1 || size > MAX_TILE_ELEMENTS))
        return fail(k, call->keyword->span, "`size` must be from 1 to %d, but this is %" PRId64, MAX_TILE_ELEMENTS,
                    size)
            .kind;
    out->size = (int)size;
    return out->lo.kind && out->hi.kind;
}

bool check_iterator(Checker *k, const Node *node, Iterator *out) {
    Term callee = {.kind = TERM_TUPLE};
    if (node->kind == NODE_CALL) callee = check_callee(k, node);
    if (!callee.kind) return false;
    if (callee.kind != TERM_BUILTIN || callee.builtin->check != call_iterator)
        return fail(k, node->span, "a loop runs over `range(...)` or `tiles(...)`").kind;
    int mark = k->arguments.count;
    Call call;
    bool ok = call_match(k, callee.builtin, node, &call) && iterator_read(k, &call, out);
    k->arguments.count = mark;
    return ok;
}
