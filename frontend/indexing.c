/* Types `x[...]`: loads and stores where x is a tensor, and views where it is a tile. */
#include "frontend/check.h"

#include <inttypes.h>

static const char *plural(int count, const char *one, const char *many) { return count == 1 ? one : many; }

static int count_indices(const Node *node) {
    int count = 0;
    EACH_ITEM (item, node) count += item->kind != NODE_NONE;
    return count;
}

/* The new axis's number, or NO_AXIS. */
static int axis_add(Checker *k, Span span, Type *type, Len len) {
    if (type->rank == MAX_RANK) {
        fail(k, span, "this gives a tile more than the limit of %d axes", MAX_RANK);
        return NO_AXIS;
    }
    type->lens[type->rank] = len;
    return type->rank++;
}

/* Indexing has the checker's largest frames, so it counts for more levels of nesting. */
static Term check_nested(Checker *k, const Node *node) {
    enum { EXTRA_LEVELS = 2 };
    k->depth += EXTRA_LEVELS;
    Term term = check_expression(k, node);
    k->depth -= EXTRA_LEVELS;
    return term;
}

static Term slice_bound(Checker *k, const Node *bound) {
    return term_integer(k, check_nested(k, bound), "a slice's bound");
}

static Value *slice_indices(Checker *k, const Node *slice, const Expr *extent) {
    Term lo = slice->a ? slice_bound(k, slice->a) : term_constant(ELEM_I64, (Number){0}, slice->span);
    Term hi = slice->b ? slice_bound(k, slice->b) : term_constant(ELEM_I64, (Number){0}, slice->span);
    if (!lo.kind || !hi.kind || (!slice->b && !static_expr(k, slice->span, extent, &hi.number.i))) return NULL;
    int64_t size;
    Len len;
    if (!static_difference(k, slice->span, hi, lo, &size) || !len_constant(k, slice->span, size, &len)) return NULL;
    return emit_counting(k, slice->span, len, lo.kind == TERM_CONSTANT && !lo.number.i ? NULL : term_value(k, lo));
}

static Value *index_value(Checker *k, const Node *node, const Expr *extent) {
    if (node->kind == NODE_SLICE) return slice_indices(k, node, extent);
    Term term = term_typed(k, check_nested(k, node));
    if (!term.kind) return NULL;
    if (elem_is_int(term.elem))
        return term_value(k, elem_info[term.elem].arithmetic ? term : term_cast(k, term.span, term, ELEM_I32));
    fail(k, term.span, "an index must be an integer, but this is %s%s", term_text(k, term),
         term.elem == ELEM_BOOL ? "; to mask, write `where(mask, index, -1)`, since -1 is outside" : "");
    return NULL;
}

/* Gives each axis of an index its axis of the result, which an earlier index may have opened for that tile variable. */
static bool place_axes(Checker *k, Span span, Place *place, const Type *index, Axes *axes) {
    int earlier = place->type.rank;
    for (int i = 0; i < MAX_RANK; i++) axes->at[i] = NO_AXIS;
    for (int own = 0; own < index->rank; own++) {
        const Loop *loop = index->lens[own].loop;
        int axis = 0;
        while (axis < earlier && !(loop && place->type.lens[axis].loop == loop && axes->at[axis] == NO_AXIS)) axis++;
        if (axis == earlier) axis = axis_add(k, span, &place->type, index->lens[own]);
        if (axis == NO_AXIS) return false;
        axes->at[axis] = own;
    }
    return true;
}

bool check_place(Checker *k, const Param *param, const Node *index, Place *out) {
    *out = (Place){param, index->span, type_scalar(param->elem)};
    int given = count_indices(index), count = 0;
    if (given != param->rank) {
        fail(k, index->span, "`%s` has %d %s, but %d %s given%s", param->name, param->rank,
             plural(param->rank, "axis", "axes"), given, plural(given, "index is", "indices are"),
             given < param->rank ? "; `:` takes a whole axis" : "");
        return false;
    }
    if (k->phase < PHASE_PROLOGUE) {
        fail(k, index->span, "the launch works this out before any tensor is read, so it cannot use `%s`", param->name);
        return false;
    }
    Axes axes[MAX_RANK];
    bool ok = true;
    EACH_ITEM (item, index) {
        if (item->kind == NODE_NONE) {
            ok = ok && axis_add(k, item->span, &out->type, (Len){1}) != NO_AXIS;
            continue;
        }
        Value *value = out->indices[count] = index_value(k, item, param->shape[count]);
        ok = ok && value && place_axes(k, item->span, out, &value->type, &axes[count]);
        count++;
    }
    for (int i = 0; ok && i < count; i++) {
        Axes used = {out->type.rank};
        memcpy(used.at, axes[i].at, used.count * sizeof *used.at);
        if (out->indices[i]->type.rank) out->indices[i] = emit_view(k, index->span, out->indices[i], &out->type, used);
    }
    return ok;
}

static Term wrong_access(Checker *k, const Place *place, const char *problem, const char *access) {
    fail(k, place->span, "`%s` %s", place->param->name, problem);
    note(k, place->param->span, "declare it as `%s %s`", access, place->param->name);
    return NO_TERM;
}

Term place_load(Checker *k, const Place *place) {
    const Param *param = place->param;
    if (param->access == ACCESS_OUT) return wrong_access(k, place, "is write-only, so it cannot be read", "inout");
    if (param->access != ACCESS_IN && k->phase != PHASE_BODY)
        return fail(k, place->span, "the iterations write `%s`, so only the body of `parallel` may read it",
                    param->name);
    if (type_is_empty(&place->type))
        return term_of(emit_filled(k, place->span, &place->type, number_decode(0, param->elem)), place->span);
    Values indices = {(Value **)place->indices, param->rank};
    return term_of(emit(k, place->span, OP_LOAD, place->type, indices, &(Attrs){.param = param}), place->span);
}

Term place_write(Checker *k, const Place *place, OpKind kind, Term value) {
    const Param *param = place->param;
    if (kind == OP_ATOMIC_ADD && param->access != ACCESS_INOUT)
        return wrong_access(k, place, "must be `inout`, since `atomic_add` reads and writes it", "inout");
    if (param->access == ACCESS_IN) return wrong_access(k, place, "is read-only", "out");
    if (k->phase != PHASE_BODY) return fail(k, place->span, "only the body of `parallel` may write `%s`", param->name);
    value = term_fit(k, value, &place->type, param->name);
    k->writes++;
    if (!value.kind || type_is_empty(&place->type)) return value;
    Value *operands[MAX_RANK + 1];
    memcpy(operands, place->indices, sizeof place->indices);
    operands[param->rank] = value.value;
    Op *op = emit_op(k, place->span, kind, (Values){operands, param->rank + 1}, &(Attrs){.param = param});
    return kind == OP_STORE ? value : term_of(build_result(&k->b, op, place->type), place->span);
}

/* What indexing does to a tile: a slice, then an extract for each scalar index, then a view that adds axes. */
typedef struct {
    Type sliced, result;
    Axes starts, axes;
    Value *positions[MAX_RANK];
} Selection;

static bool select_slice(Checker *k, const Node *slice, int axis, Selection *s) {
    Len *len = &s->sliced.lens[axis];
    if (!slice->a && !slice->b) return true;
    if (len->loop) {
        fail(k, slice->span, "this axis has the length of `%s`, which varies, so it takes only `:` or a scalar",
             len->loop->name);
        return false;
    }
    int64_t lo = 0, hi = len->size;
    if (slice->a && !static_integer(k, check_nested(k, slice->a), "a bound of a tile's slice", &lo)) return false;
    if (slice->b && !static_integer(k, check_nested(k, slice->b), "a bound of a tile's slice", &hi)) return false;
    if (lo < 0 || hi > len->size || lo > hi) {
        fail(k, slice->span, "%" PRId64 ":%" PRId64 " is not a part of this axis, which is 0:%d", lo, hi, len->size);
        return false;
    }
    s->starts.at[axis] = (int)lo;
    len->size = (int)(hi - lo);
    return true;
}

static bool select_position(Checker *k, const Node *node, int axis, Selection *s) {
    Term term = term_number(k, check_nested(k, node));
    if (term_rank(term))
        term =
            fail(k, node->span, "a tile's index is a scalar, a slice or `None`, but this is %s; only a tensor gathers",
                 term_text(k, term));
    term = term_integer(k, term, "a tile's index");
    if (!term.kind) return false;
    Len len = s->sliced.lens[axis];
    if (term.kind == TERM_CONSTANT && (term.number.i < 0 || (len.size && term.number.i >= len.size))) {
        fail(k, node->span, "position %" PRId64 " is outside this axis, which is 0:%s", term.number.i,
             len_text(k, len));
        return false;
    }
    s->positions[axis] = term_value(k, term);
    return true;
}

static bool select_keep(Checker *k, Span span, Len len, int from, Selection *s) {
    int axis = axis_add(k, span, &s->result, len);
    if (axis != NO_AXIS) s->axes.at[s->axes.count++] = from;
    return axis != NO_AXIS;
}

static bool check_selection(Checker *k, const Node *node, Selection *s) {
    int axis = 0, kept = 0;
    EACH_ITEM (item, node) {
        bool ok = item->kind == NODE_NONE ? select_keep(k, item->span, (Len){1}, NO_AXIS, s)
                  : item->kind == NODE_SLICE
                      ? select_slice(k, item, axis, s) && select_keep(k, item->span, s->sliced.lens[axis], kept++, s)
                      : select_position(k, item, axis, s);
        if (!ok) return false;
        axis += item->kind != NODE_NONE;
    }
    for (; axis < s->sliced.rank; axis++)
        if (!select_keep(k, node->span, s->sliced.lens[axis], kept++, s)) return false;
    return true;
}

Type type_without_axis(Type type, int axis) {
    for (int i = axis; i + 1 < type.rank; i++) type.lens[i] = type.lens[i + 1];
    type.lens[--type.rank] = (Len){0};
    return type;
}

static Value *selection_emit(Checker *k, Span span, const Selection *s, Value *value) {
    if (!type_same_shape(&value->type, &s->sliced))
        value = emit(k, span, OP_SLICE, type_with_elem(s->sliced, value->type.elem), VALUES(value),
                     &(Attrs){.axes = s->starts});
    for (int axis = s->sliced.rank - 1; axis >= 0; axis--) {
        if (!s->positions[axis]) continue;
        Type type = type_without_axis(value->type, axis);
        value = len_is_zero(value->type.lens[axis])
                    ? emit_filled(k, span, &type, number_decode(0, type.elem))
                    : emit(k, span, OP_EXTRACT, type, VALUES(value, s->positions[axis]), &(Attrs){.axis = axis});
    }
    return emit_view(k, span, value, &s->result, s->axes);
}

/* Rearranging a product neither rounds it nor makes it any wider. */
static Term selection_apply(Checker *k, Span span, const Selection *s, Term term) {
    term.value = selection_emit(k, span, s, term.value);
    if (term.unrounded) term.unrounded = selection_emit(k, span, s, term.unrounded);
    term.variable = NULL;
    return term;
}

static NOINLINE Term index_tile(Checker *k, Term tile, const Node *node) {
    tile = term_typed(k, tile);
    if (!tile.kind) return tile;
    int rank = term_rank(tile), given = count_indices(node);
    if (given > rank)
        return fail(k, node->span, "%s has %d %s, but %d %s given", term_text(k, tile), rank,
                    plural(rank, "axis", "axes"), given, plural(given, "index is", "indices are"));
    if (tile.kind == TERM_CONSTANT) tile = term_of(term_value(k, tile), tile.span);
    Selection selection = {.sliced = tile.value->type, .starts = {rank}};
    return check_selection(k, node, &selection) ? selection_apply(k, node->span, &selection, tile) : NO_TERM;
}

static NOINLINE Term index_tensor(Checker *k, const Param *param, const Node *node) {
    Place place;
    return check_place(k, param, node, &place) ? place_load(k, &place) : NO_TERM;
}

Term check_index(Checker *k, const Node *node) {
    Term base = check_expression(k, node->a);
    return base.kind == TERM_TENSOR ? index_tensor(k, base.param, node) : index_tile(k, base, node);
}

Term term_transpose(Checker *k, Span span, Term term) {
    if (term.kind != TERM_SCALED) term = term_number(k, term);
    if (!term.kind) return term;
    if (is_constant(term) || term.value->type.rank != 2)
        return fail(k, span, "`.T` transposes a 2-D tile, but this is %s", term_text(k, term));
    const Type *type = &term.value->type;
    Selection selection = {
        .sliced = *type, .result = {type->elem, 2, {type->lens[1], type->lens[0]}}, .axes = {2, {1, 0}}};
    return selection_apply(k, span, &selection, term);
}
