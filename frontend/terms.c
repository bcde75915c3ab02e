/* Terms as operands: how they are described, converted, broadcast and turned into ops. */
#include "frontend/check.h"

#include <inttypes.h>
#include <math.h>

Term term_of(Value *value, Span span) {
    return (Term){.kind = TERM_VALUE, .elem = value->type.elem, .value = value, .span = span};
}

Term term_constant(Elem elem, Number number, Span span) {
    return (Term){.kind = TERM_CONSTANT, .elem = elem, .number = number, .span = span};
}

int term_rank(Term term) { return term.kind == TERM_VALUE ? term.value->type.rank : 0; }

const char *len_text(Checker *k, Len len) { return len.loop ? len.loop->name : arena_printf(k->arena, "%d", len.size); }

const char *type_text(Checker *k, const Type *type) {
    Text text = {k->arena};
    text_printf(&text, "%s", elem_name(type->elem));
    for (int i = 0; i < type->rank; i++) text_printf(&text, "%s%s", i ? ", " : "[", len_text(k, type->lens[i]));
    if (type->rank) text_printf(&text, "]");
    return text_string(&text);
}

const char *term_text(Checker *k, Term term) {
    switch (term.kind) {
    case TERM_INTEGER:
    case TERM_REAL: return arena_printf(k->arena, "the number %s", literal_text(k, term));
    case TERM_CONSTANT: return elem_name(term.elem);
    case TERM_VALUE: return type_text(k, &term.value->type);
    case TERM_TILE: return arena_printf(k->arena, "the tile variable `%s`", term.tile->loop->name);
    case TERM_SCALED: return "a `scaled` operand";
    case TERM_TYPE: return arena_printf(k->arena, "the type %s", elem_name(term.elem));
    case TERM_TENSOR: return arena_printf(k->arena, "the tensor `%s`", term.param->name);
    case TERM_SCALAR: return "a scalar argument";
    case TERM_DIM: return "a dimension";
    case TERM_FN: return arena_printf(k->arena, "the function `%s`", term.fn->name->text);
    case TERM_BUILTIN: return arena_printf(k->arena, "the function `%s`", builtin_name(term.builtin));
    case TERM_TUPLE:
        return term.count ? arena_printf(k->arena, "%d values", term.count) : "a call that returns nothing";
    case TERM_ERROR: break;
    }
    return "an error";
}

Op *emit_op(Checker *k, Span span, OpKind kind, Values operands, const Attrs *attrs) {
    k->b.span = span;
    Op *op = build_op(&k->b, kind, operands, attrs);
    PUSH(k->arena, k->ops, op);
    return op;
}

Value *emit(Checker *k, Span span, OpKind kind, Type type, Values operands, const Attrs *attrs) {
    int64_t elements = 1; /* at the least: the schedule picks the sizes that are still 0 */
    for (int i = 0; i < type.rank && elements <= MAX_TILE_ELEMENTS; i++) elements *= MAX(type.lens[i].size, 1);
    if (elements > MAX_TILE_ELEMENTS)
        fail_limit(k, span, "a tile of %s has more than the limit of %d elements; walk over an axis with `tiles`",
                   type_text(k, &type), MAX_TILE_ELEMENTS);
    return build_result(&k->b, emit_op(k, span, kind, operands, attrs), type);
}

Value *term_value(Checker *k, Term typed) {
    if (typed.kind == TERM_VALUE) return typed.value;
    CHECK(k->arena, typed.kind == TERM_CONSTANT);
    return emit(k, typed.span, OP_CONST, type_scalar(typed.elem), NO_VALUES, &(Attrs){.number = typed.number});
}

Value *emit_index(Checker *k, Span span, int64_t index) {
    return term_value(k, term_constant(ELEM_I64, (Number){index}, span));
}

Value *emit_view(Checker *k, Span span, Value *value, const Type *shape, Axes axes) {
    const Op *inner = value_op(value, OP_VIEW);
    for (int i = 0; inner && i < axes.count; i++)
        if (axes.at[i] != NO_AXIS) axes.at[i] = inner->attrs.axes.at[axes.at[i]];
    if (inner) value = inner->operands.at[0];
    bool same = type_same_shape(&value->type, shape);
    for (int i = 0; i < axes.count; i++) same &= axes.at[i] == i;
    if (same) return value;
    return emit(k, span, OP_VIEW, type_with_elem(*shape, value->type.elem), VALUES(value), &(Attrs){.axes = axes});
}

bool type_is_empty(const Type *type) {
    for (int i = 0; i < type->rank; i++)
        if (len_is_zero(type->lens[i])) return true;
    return false;
}

Value *emit_filled(Checker *k, Span span, const Type *type, Number number) {
    return value_spread(k, span, term_value(k, term_constant(type->elem, number, span)), type);
}

Value *emit_counting(Checker *k, Span span, Len len, Value *start) {
    Type type = {ELEM_I64, 1, {len}};
    Value *iota = emit(k, span, OP_IOTA, type, NO_VALUES, NULL);
    return start ? emit(k, span, OP_ADD, type, VALUES(iota, start), NULL) : iota;
}

Term term_number(Checker *k, Term term) {
    if (!term.kind || is_constant(term) || term.kind == TERM_VALUE) return term;
    if (term.kind == TERM_TILE) {
        const TileVariable *tile = term.tile;
        Len len = {tile->loop->fixed_size, tile->loop};
        return term_of(tile->indices ? tile->indices : emit_counting(k, term.span, len, tile->start), term.span);
    }
    if (term.kind == TERM_SCALED)
        return fail(k, term.span,
                    "`scaled` gives only an operand of `@`; for its values, write `(x as f32) * (s as f32)`");
    const char *fix = term.kind == TERM_TENSOR                ? "; index it to load a tile"
                      : term.kind == TERM_TUPLE && term.count ? "; take them apart with `let a, b = ...`"
                                                              : "";
    return fail(k, term.span, "expected a number or a tile, but this is %s%s", term_text(k, term), fix);
}

Term term_typed(Checker *k, Term term) {
    term = term_number(k, term);
    return is_literal(term) ? literal_convert(k, term, term.elem) : term;
}

Term term_integer(Checker *k, Term term, const char *what) {
    if (term.kind == TERM_TILE)
        return fail(k, term.span, "%s must be a scalar, but `%s` is a vector of indices; use `%s.start` or `%s.end`",
                    what, term.tile->loop->name, term.tile->loop->name, term.tile->loop->name);
    term = term_number(k, term);
    if (!term.kind) return term;
    if (!elem_is_int(term.elem) || term_rank(term))
        return fail(k, term.span, "%s must be an integer scalar, but this is %s", what, term_text(k, term));
    return is_literal(term) ? literal_convert(k, term, ELEM_I64) : term_cast(k, term.span, term, ELEM_I64);
}

Term term_bool(Checker *k, Term term, const char *what) {
    term = term_number(k, term);
    if (!term.kind || term.elem == ELEM_BOOL) return term;
    return fail(k, term.span, "%s must be bool, but this is %s; compare it, as in `x != 0`", what, term_text(k, term));
}

bool term_elem(Checker *k, Term term, Elem *out) {
    if (term.kind == TERM_FN && elem_find(term.fn->name->text, out)) {
        fail(k, term.span, "`fn %s` hides the type of that name", term.fn->name->text);
        note(k, term.fn->span, "rename it here");
    } else if (term.kind && term.kind != TERM_TYPE) {
        fail(k, term.span, "expected a type such as f32, but this is %s", term_text(k, term));
    }
    *out = term.elem;
    return term.kind == TERM_TYPE;
}

Term term_cast(Checker *k, Span span, Term number, Elem elem) {
    if (!number.kind) return number;
    if (is_literal(number)) return literal_cast(span, number, elem);
    if (number.elem != elem) return term_apply(k, span, OP_CAST, elem, &number, 1);
    return number.kind == TERM_VALUE ? term_of(number.value, span) : number;
}

static bool widens(Term term, Elem elem) {
    if (term.unrounded || term.rounded_by) return elem == ELEM_F32;
    return elem_is_int(term.elem) && elem_is_int(elem) && elem_info[term.elem].arithmetic &&
           elem_bits(term.elem) < elem_bits(elem);
}

Term term_convert(Checker *k, Term number, Elem elem, const char *receiver) {
    if (is_literal(number)) return literal_convert(k, number, elem);
    if (!number.kind || number.elem == elem) return number;
    if (widens(number, elem))
        return elem == ELEM_F32 ? product_widen(k, number) : term_cast(k, number.span, number, elem);
    return fail(k, number.span, "`%s` holds %s, but this is %s; convert it with `as %s`", receiver, elem_name(elem),
                elem_name(number.elem), elem_name(elem));
}

bool terms_unify(Checker *k, Span span, const char *what, Term *a, Term *b) {
    Elem elem;
    if (is_literal(*a) && is_literal(*b)) elem = a->kind == TERM_REAL ? a->elem : b->elem;
    else if (is_literal(*a) || a->elem == b->elem) elem = b->elem;
    else if (is_literal(*b) || widens(*b, a->elem)) elem = a->elem;
    else if (widens(*a, b->elem)) elem = b->elem;
    else {
        bool signs = elem_is_int(a->elem) && elem_is_int(b->elem) && elem_bits(a->elem) == elem_bits(b->elem);
        fail(k, span, "`%s` cannot mix %s and %s%s; convert one with `as`", what, elem_name(a->elem),
             elem_name(b->elem), signs ? ", which differ in sign" : "");
        return false;
    }
    *a = term_convert(k, *a, elem, what);
    *b = term_convert(k, *b, elem, what);
    return a->kind && b->kind;
}

static bool is_one(Len len) { return !len.loop && len.size == 1; }

static bool has_len(const Type *type, Len len) {
    for (int i = 0; i < type->rank; i++)
        if (len_equal(type->lens[i], len)) return true;
    return false;
}

/* Says why `len`, an axis of `type`, is not `wanted`, an axis of `other`. */
static void explain_mismatch(Checker *k, const Type *type, Len len, const Type *other, Len wanted) {
    Span none = {0};
    if (type->rank == 2 && other->rank == 2 && has_len(type, wanted) && has_len(other, len))
        note(k, none, "the axes are swapped; `.T` transposes");
    else if ((type->rank < other->rank && has_len(other, len)) || (other->rank < type->rank && has_len(type, wanted)))
        note(k, none, "shapes line up at their last axes; `x[:, None]` turns a vector into a column");
    else if (len.loop && wanted.loop && !strcmp(len.loop->name, wanted.loop->name))
        note(k, len.loop->span, "two loops are named `%s`, and their tiles may differ in length", len.loop->name);
    else if (len.loop && wanted.loop) note(k, none, "the lengths of different tile variables never match");
    else if (len.loop || wanted.loop)
        note(k, none, "the last tile of `%s` may be shorter, so its length never matches a constant",
             len_text(k, len.loop ? len : wanted));
}

bool shapes_broadcast(Checker *k, Span span, const Term *terms, int count, Type *out) {
    *out = (Type){0};
    for (int i = 0; i < count; i++) out->rank = MAX(out->rank, term_rank(terms[i]));
    for (int back = 1; back <= out->rank; back++) {
        const Type *source = NULL;
        Len *len = &out->lens[out->rank - back];
        *len = (Len){1};
        for (int i = 0; i < count; i++) {
            if (term_rank(terms[i]) < back) continue;
            const Type *type = &terms[i].value->type;
            Len own = type->lens[type->rank - back];
            if (is_one(own)) continue;
            if (source && !len_equal(own, *len)) {
                fail(k, span, "%s and %s do not broadcast: an axis of length %s meets one of length %s",
                     type_text(k, source), type_text(k, type), len_text(k, *len), len_text(k, own));
                explain_mismatch(k, type, own, source, *len);
                return false;
            }
            source = type;
            *len = own;
        }
    }
    return true;
}

Value *value_spread(Checker *k, Span span, Value *value, const Type *shape) {
    Axes axes = {shape->rank};
    for (int i = 0; i < shape->rank; i++) {
        int own = i - (shape->rank - value->type.rank);
        axes.at[i] = own >= 0 && len_equal(value->type.lens[own], shape->lens[i]) ? own : NO_AXIS;
    }
    return emit_view(k, span, value, shape, axes);
}

Term term_fit(Checker *k, Term term, const Type *type, const char *receiver) {
    term = term_convert(k, term_number(k, term), type->elem, receiver);
    if (!term.kind) return term;
    Value *value = term_value(k, term);
    for (int i = 0; i < value->type.rank; i++) {
        int axis = i + type->rank - value->type.rank;
        Len len = value->type.lens[i];
        if (is_one(len) || (axis >= 0 && len_equal(len, type->lens[axis]))) continue;
        fail(k, term.span, "`%s` takes %s here, but this is %s", receiver, type_text(k, type),
             type_text(k, &value->type));
        if (axis >= 0) explain_mismatch(k, &value->type, len, type, type->lens[axis]);
        return NO_TERM;
    }
    return term_of(value_spread(k, term.span, value, type), term.span);
}

static Term fold(Span span, OpKind kind, Elem result, const Term *operands, int count) {
    Elem elems[3];
    Number numbers[3];
    for (int i = 0; i < count; i++) {
        if (operands[i].kind != TERM_CONSTANT) return NO_TERM;
        elems[i] = operands[i].elem;
        numbers[i] = operands[i].number;
    }
    Number number = op_apply(kind, result, elems, numbers);
    if (kind == OP_BITCAST && elem_is_float(result) && isnan(number.f)) return NO_TERM; /* keeps its payload */
    return term_constant(result, number, span);
}

Term term_apply(Checker *k, Span span, OpKind kind, Elem result, const Term *operands, int count) {
    Term folded = fold(span, kind, result, operands, count);
    if (folded.kind) return folded;
    Type shape;
    if (!shapes_broadcast(k, span, operands, count, &shape)) return NO_TERM;
    Value *values[3];
    for (int i = 0; i < count; i++) {
        values[i] = term_value(k, operands[i]);
        if (values[i]->type.rank) values[i] = value_spread(k, operands[i].span, values[i], &shape);
    }
    return term_of(emit(k, span, kind, type_with_elem(shape, result), (Values){values, count}, NULL), span);
}
