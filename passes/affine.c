/* Integer tiles as linear functions of their positions and of scalars. The forms hold modulo 2^64, as i64 does. */
#include "passes/lower.h"

enum { FUEL = 96 }; /* ops looked at for one form, which bounds the time on long or shared expressions */

static bool same_scalar(const Value *a, const Value *b, int depth) {
    if (a == b) return true;
    if (a->block || b->block || a->op->kind != b->op->kind || a->type.elem != b->type.elem || depth > 4) return false;
    const Op *x = a->op, *y = b->op;
    if (x->kind == OP_CONST) return x->attrs.number.i == y->attrs.number.i;
    if (x->kind == OP_DIM) return x->attrs.dim == y->attrs.dim;
    if (!op_has(x, ELEMENTWISE)) return false;
    for (int i = 0; i < x->operands.count; i++)
        if (!same_scalar(x->operands.at[i], y->operands.at[i], depth + 1)) return false;
    return true;
}

static void accumulate(int64_t *sum, int64_t factor, int64_t times) {
    *sum = (int64_t)((uint64_t)*sum + (uint64_t)factor * (uint64_t)times);
}

static bool add_term(Affine *form, Value *scalar, int64_t factor) {
    int at = 0;
    while (at < form->count && !same_scalar(form->terms[at].scalar, scalar, 0)) at++;
    if (at == COUNT(form->terms)) return false;
    if (at == form->count) {
        form->terms[form->count].scalar = scalar;
        form->terms[form->count++].factor = 0;
    }
    accumulate(&form->terms[at].factor, factor, 1);
    return true;
}

/* `place` says which axis of the form each of the value's axes is. */
static bool add_value(Affine *form, Value *value, int64_t factor, Axes place, int *fuel) {
    int64_t constant, scaled = 0;
    if (value_is_int(value, &constant)) return accumulate(&form->constant, factor, constant), true;
    const Op *op = value->op;
    Value **in = op->operands.at;
    if (value_op(value, OP_VIEW) && --*fuel > 0) {
        Axes inner = {0};
        memset(inner.at, NO_AXIS, sizeof inner.at);
        for (int i = 0; i < value->type.rank; i++)
            if (op->attrs.axes.at[i] != NO_AXIS) inner.at[op->attrs.axes.at[i]] = place.at[i];
        return add_value(form, in[0], factor, inner, fuel);
    }
    if (!value->block && value->type.elem == ELEM_I64 && --*fuel > 0) {
        if (op->kind == OP_IOTA) {
            if (place.at[0] != NO_AXIS) accumulate(&form->steps[place.at[0]], factor, 1);
            return true;
        }
        if (op->kind == OP_ADD || op->kind == OP_SUB) {
            accumulate(&scaled, factor, op->kind == OP_ADD ? 1 : -1);
            return add_value(form, in[0], factor, place, fuel) && add_value(form, in[1], scaled, place, fuel);
        }
        if (op->kind == OP_MUL && value_is_int(in[1], &constant)) {
            accumulate(&scaled, factor, constant);
            return add_value(form, in[0], scaled, place, fuel);
        }
    }
    return !value->type.rank && add_term(form, value, factor);
}

bool affine_add(Affine *form, Value *value, int64_t factor) {
    int fuel = FUEL;
    return add_value(form, value, factor, axes_identity(MAX_RANK), &fuel);
}

Value *affine_start(Lowering *l, const Affine *form) {
    Value *sum = make_int(l, 0);
    for (int i = 0; i < form->count; i++)
        sum = make(l, OP_ADD, sum,
                   make_with(l, OP_MUL, make_cast(l, form->terms[i].scalar, ELEM_I64), form->terms[i].factor));
    return make_with(l, OP_ADD, sum, form->constant);
}

Range affine_range(Lowering *l, const Affine *form, const Type *shape) {
    __int128 lo = form->constant, hi = form->constant;
    for (int i = 0; i < form->count + shape->rank; i++) {
        int axis = i - form->count;
        Range range = axis < 0 ? range_of(l, form->terms[i].scalar) : (Range){0, shape->lens[axis].size - 1};
        __int128 factor = axis < 0 ? form->terms[i].factor : form->steps[axis];
        lo += MIN(factor * range.lo, factor * range.hi);
        hi += MAX(factor * range.lo, factor * range.hi);
        if (lo < INT64_MIN || hi > INT64_MAX) return (Range){INT64_MIN, INT64_MAX};
    }
    return (Range){(int64_t)lo, (int64_t)hi};
}

/* a < b holds everywhere if it holds in the corner where a - b is largest. */
static Value *make_all_below(Lowering *l, const Op *comparison) {
    Value *a = comparison->operands.at[0], *b = comparison->operands.at[1];
    const Type *shape = &op_result(comparison)->type;
    const int64_t far = INT64_C(1) << 60;
    Affine form = {0};
    if (!range_within(range_of(l, a), -far, far) || !range_within(range_of(l, b), -far, far)) return NULL;
    if (!affine_add(&form, a, 1) || !affine_add(&form, b, -1)) return NULL;
    for (int axis = 0; axis < shape->rank; axis++)
        accumulate(&form.constant, MAX(form.steps[axis], 0), shape->lens[axis].size - 1);
    return make_with(l, comparison->kind, affine_start(l, &form), 0);
}

static Value *make_all_within(Lowering *l, Value *mask, int depth) {
    if (!mask->type.rank) return mask;
    if (mask->block || depth > 6) return NULL;
    const Op *op = mask->op;
    if (op->kind == OP_LT || op->kind == OP_LE) return make_all_below(l, op);
    if (op->kind != OP_VIEW && op->kind != OP_AND) return NULL;
    Value *first = make_all_within(l, op->operands.at[0], depth + 1);
    if (!first || op->kind == OP_VIEW) return first;
    Value *second = make_all_within(l, op->operands.at[1], depth + 1);
    return second ? make(l, OP_AND, first, second) : NULL;
}

Value *make_all(Lowering *l, Value *mask) { return make_all_within(l, mask, 0); }
