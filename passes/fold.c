/* Local simplification. Every rule keeps the value's bits and makes the program smaller or more scalar, so folding
 * ends. Tiles that already have a layout only lose identities. */
#include "passes/lower.h"

Value *splat_source(Value *value) {
    const Op *view = value_op(value, OP_VIEW);
    return view && !view->operands.at[0]->type.rank ? view->operands.at[0] : value;
}

bool value_is_number(Value *value, double number) {
    const Op *constant = value_op(splat_source(value), OP_CONST);
    if (!constant) return false;
    Number held = constant->attrs.number;
    return elem_is_float(value->type.elem) ? held.i == (Number){.f = number}.i : (double)held.i == number;
}

bool view_permutes(const Op *view) {
    for (int i = 0; i < view->attrs.axes.count; i++)
        if (view->attrs.axes.at[i] == NO_AXIS) return false;
    return view->attrs.axes.count == view->operands.at[0]->type.rank;
}

static Value *fold_constants(Lowering *l, const Op *op) {
    if (op->kind == OP_NE && op->attrs.natural) return NULL; /* op_apply knows only the language's own */
    Elem elems[3];
    Number numbers[3];
    for (int i = 0; i < op->operands.count; i++) {
        const Op *constant = value_op(op->operands.at[i], OP_CONST);
        if (!constant) return NULL;
        elems[i] = op->operands.at[i]->type.elem;
        numbers[i] = constant->attrs.number;
    }
    Elem elem = op_result(op)->type.elem;
    return build_const(&l->b, elem, op_apply(op->kind, elem, elems, numbers));
}

/* The range of a - b, which may be tighter than their own ranges suggest. */
static Range difference(Lowering *l, Value *a, Value *b) {
    const int64_t far = INT64_C(1) << 61;
    Range x = range_of(l, a), y = range_of(l, b);
    if (!range_within(x, -far, far) || !range_within(y, -far, far)) return (Range){INT64_MIN, INT64_MAX};
    Range apart = {x.lo - y.hi, x.hi - y.lo};
    Affine form = {0};
    if (!affine_add(&form, a, 1) || !affine_add(&form, b, -1)) return apart;
    Range linear = affine_range(l, &form, a->type.rank ? &a->type : &b->type);
    return (Range){MAX(apart.lo, linear.lo), MIN(apart.hi, linear.hi)};
}

static Value *fold_comparison(Lowering *l, OpKind kind, Value *a, Value *b) {
    Range apart = difference(l, a, b);
    if (kind == OP_MIN || kind == OP_MAX) {
        if (apart.hi > 0 && apart.lo < 0) return NULL;
        return (apart.hi <= 0) == (kind == OP_MIN) ? a : b;
    }
    int64_t limit = kind == OP_LE ? 0 : -1;
    return apart.hi <= limit || apart.lo > limit ? make_number(l, ELEM_BOOL, apart.hi <= limit) : NULL;
}

/* (start + position * step) // divisor, where the divisor divides each step, is linear again. */
static Value *fold_linear_division(Lowering *l, Value *dividend, int64_t divisor) {
    Affine form = {0};
    if (dividend->type.elem != ELEM_I64 || !affine_add(&form, dividend, 1)) return NULL;
    if (!range_within(range_of(l, dividend), INT64_MIN / 2, INT64_MAX / 2)) return NULL;
    bool exact = true;
    for (int i = 0; i < form.count; i++) exact &= form.terms[i].factor % divisor == 0;
    for (int axis = 0; axis < dividend->type.rank; axis++)
        if (form.steps[axis] % divisor) return NULL;
    if (!exact && !dividend->type.rank) return NULL;
    if (exact) {
        form.constant = floor_div(form.constant, divisor);
        for (int i = 0; i < form.count; i++) form.terms[i].factor /= divisor;
    }
    Value *sum = make_with(l, OP_FLOORDIV, affine_start(l, &form), exact ? 1 : divisor);
    for (int axis = 0; axis < dividend->type.rank; axis++) {
        if (!form.steps[axis]) continue;
        Value *steps =
            make_with(l, OP_MUL, make_iota(l, ELEM_I64, dividend->type.lens[axis]), form.steps[axis] / divisor);
        sum = make(l, OP_ADD, make_along(l, steps, axis, dividend->type), sum);
    }
    return sum;
}

static Value *fold_division(Lowering *l, Op *op, Value *a, Value *b) {
    Range x = range_of(l, a), y = range_of(l, b);
    bool natural = x.lo >= 0 && y.lo > 0, mod = op->kind == OP_MOD;
    if (value_is_number(b, 1)) return mod ? make_number(l, a->type.elem, 0) : a;
    if (op->kind == OP_CDIV) {
        if (natural && a->type.elem == ELEM_I64 && x.hi < INT64_MAX - y.hi)
            return make(l, OP_FLOORDIV, make(l, OP_ADD, a, make_with(l, OP_SUB, b, 1)), b);
        Value *inexact = make_cast(l, make_with(l, OP_NE, make(l, OP_MOD, a, b), 0), a->type.elem);
        return make(l, OP_ADD, make(l, OP_FLOORDIV, a, b), inexact);
    }
    if (natural && x.hi < y.lo) return mod ? a : make_number(l, a->type.elem, 0);
    op->attrs.natural |= natural;
    int64_t divisor;
    if (!value_is_int(b, &divisor) || divisor <= 0) return NULL;
    if (mod) return multiple_of(l, a) % divisor ? NULL : make_number(l, a->type.elem, 0);
    return fold_linear_division(l, a, divisor);
}

static Value *fold_integer(Lowering *l, Op *op, Value *a, Value *b) {
    bool logical = a->type.elem == ELEM_BOOL;
    switch (op->kind) {
    case OP_ADD:
    case OP_SUB:
    case OP_XOR:
    case OP_SHL:
    case OP_SHR: return value_is_number(b, 0) ? a : NULL;
    case OP_MUL: return value_is_number(b, 1) ? a : value_is_number(b, 0) ? b : NULL;
    case OP_AND: return value_is_number(b, 0) ? b : a == b || (logical && value_is_number(b, 1)) ? a : NULL;
    case OP_OR: return value_is_number(b, 0) || a == b ? a : logical && value_is_number(b, 1) ? b : NULL;
    case OP_MIN:
    case OP_MAX:
    case OP_LT:
    case OP_LE: return fold_comparison(l, op->kind, a, b);
    case OP_FLOORDIV:
    case OP_MOD:
    case OP_CDIV: return fold_division(l, op, a, b);
    default: return NULL;
    }
}

static Value *fold_identity(Lowering *l, Op *op) {
    Value **in = op->operands.at;
    Elem elem = op_result(op)->type.elem;
    if (op->kind == OP_SELECT)
        return value_is_number(in[0], 1) || in[1] == in[2] ? in[1] : value_is_number(in[0], 0) ? in[2] : NULL;
    if (op->kind == OP_CAST || op->kind == OP_BITCAST) {
        if (in[0]->type.elem == elem) return in[0];
        const Op *widening = op->kind == OP_CAST && in[0]->type.elem == ELEM_I64 ? value_op(in[0], OP_CAST) : NULL;
        return widening && elem == ELEM_I32 && widening->operands.at[0]->type.elem == elem ? widening->operands.at[0]
                                                                                           : NULL;
    }
    if (op->operands.count != 2 || op->kind == OP_SCALED) return NULL;
    if (op_has(op, COMMUTES) && value_op(in[0], OP_CONST)) {
        Value *constant = in[0];
        in[0] = in[1];
        in[1] = constant;
    }
    if (elem_is_float(in[0]->type.elem)) return op->kind == OP_MUL && value_is_number(in[1], 1) ? in[0] : NULL;
    return op_result(op)->type.layout ? NULL : fold_integer(l, op, in[0], in[1]);
}

static Value *fold_elementwise(Lowering *l, Op *op) {
    Type type = op_result(op)->type;
    bool all_scalar = true;
    EACH (operand, op->operands) all_scalar &= !(*operand = splat_source(*operand))->type.rank;
    Value *simpler = all_scalar && op->kind != OP_SCALED ? fold_constants(l, op) : NULL;
    if (!simpler) simpler = fold_identity(l, op);
    if (!simpler && all_scalar && type.rank && op->kind != OP_SCALED)
        simpler = make_value(l, op->kind, type_scalar(type.elem), op->operands, op->attrs);
    return simpler ? make_splat(l, simpler, type) : NULL;
}

/* Before layouts exist, shared memory is only read from rings, so such a read may be repeated anywhere. */
static Value *reload(Lowering *l, Value *window) {
    Type type = window->type;
    type.shared = false;
    return build_value(&l->b, OP_SHARED_LOAD, type, VALUES(window), NULL);
}

static Value *fold_view(Lowering *l, Op *op) {
    Value *source = op->operands.at[0];
    Type type = op_result(op)->type;
    Axes axes = op->attrs.axes, identity = axes_identity(type.rank);
    if (type_equal(&type, &source->type) && !memcmp(axes.at, identity.at, type.rank * sizeof(int))) return source;
    const Op *inner = value_op(source, OP_VIEW), *load = value_op(source, OP_SHARED_LOAD);
    if (load && !type.layout && view_permutes(op)) inner = load->operands.at[0]->op;
    if (!inner) return NULL;
    for (int i = 0; i < axes.count; i++)
        if (axes.at[i] != NO_AXIS) axes.at[i] = inner->attrs.axes.at[axes.at[i]];
    if (!load) return make_view(l, inner->operands.at[0], type, axes);
    type.shared = true;
    return reload(
        l, build_value(&l->b, OP_WINDOW, type, inner->operands, &(Attrs){.buffer = inner->attrs.buffer, .axes = axes}));
}

static Value *fold_slice(Lowering *l, Op *op) {
    Value *source = op->operands.at[0];
    Type type = op_result(op)->type;
    if (type_equal(&type, &source->type)) return source;
    if (!splat_source(source)->type.rank) return make_splat(l, splat_source(source), type);
    if (!value_op(source, OP_SHARED_LOAD) || type.layout) return NULL;
    Value *window = source->op->operands.at[0];
    for (int axis = 0; axis < type.rank; axis++)
        window = window_at(l, window, axis, make_i32(l, op->attrs.axes.at[axis]), type.lens[axis].size);
    return reload(l, window);
}

Value *fold(Lowering *l, Op *op) {
    if (op_has(op, ELEMENTWISE)) return fold_elementwise(l, op);
    switch (op->kind) {
    case OP_VIEW: return fold_view(l, op);
    case OP_SLICE: return fold_slice(l, op);
    case OP_DIM: return op->attrs.dim->fixed ? make_int(l, op->attrs.dim->value) : NULL;
    case OP_IOTA: {
        Type type = op_result(op)->type;
        return type.lens[0].size == 1 && !type.layout ? make_splat(l, make_number(l, type.elem, 0), type) : NULL;
    }
    default: return NULL;
    }
}
