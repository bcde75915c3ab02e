/* Constructors for pure values. Each builds an op and then folds it, so passes need not look for special cases. */
#include "passes/lower.h"

Value *make_int(Lowering *l, int64_t value) { return build_const(&l->b, ELEM_I64, (Number){.i = value}); }

Value *make_i32(Lowering *l, int64_t value) { return build_const(&l->b, ELEM_I32, (Number){.i = value}); }

Value *make_number(Lowering *l, Elem elem, double value) {
    return build_const(&l->b, elem, number_convert((Number){.f = value}, ELEM_F64, elem));
}

Value *make_value(Lowering *l, OpKind kind, Type type, Values operands, Attrs attrs) {
    Value *value = build_value(&l->b, kind, type, operands, &attrs);
    Op *before = l->b.before;
    l->b.before = value->op;
    Value *simpler = fold(l, value->op);
    l->b.before = before;
    if (!simpler) return value;
    op_remove(value->op);
    return simpler;
}

static Value *make_elementwise(Lowering *l, OpKind kind, Elem elem, Values operands) {
    Type type = type_scalar(elem);
    EACH (operand, operands)
        if ((*operand)->type.rank) type = type_with_elem((*operand)->type, elem);
    return make_value(l, kind, type, operands, (Attrs){0});
}

Value *make(Lowering *l, OpKind kind, Value *a, Value *b) {
    Elem elem = op_info[kind].traits & COMPARES ? ELEM_BOOL : a->type.elem;
    return make_elementwise(l, kind, elem, b ? VALUES(a, b) : VALUES(a));
}

Value *make_with(Lowering *l, OpKind kind, Value *a, int64_t b) {
    return make(l, kind, a, build_const(&l->b, a->type.elem, (Number){.i = b}));
}

Value *make_select(Lowering *l, Value *condition, Value *then, Value *otherwise) {
    return make_elementwise(l, OP_SELECT, then->type.elem, VALUES(condition, then, otherwise));
}

Value *make_cast(Lowering *l, Value *value, Elem elem) {
    return value->type.elem == elem ? value : make_elementwise(l, OP_CAST, elem, VALUES(value));
}

Value *make_view(Lowering *l, Value *value, Type shape, Axes axes) {
    shape.shared = false;
    return make_value(l, OP_VIEW, type_with_elem(shape, value->type.elem), VALUES(value), (Attrs){.axes = axes});
}

Value *make_along(Lowering *l, Value *value, int axis, Type shape) {
    Axes axes = {shape.rank};
    for (int i = 0; i < shape.rank; i++) axes.at[i] = i == axis && value->type.rank ? 0 : NO_AXIS;
    return make_view(l, value, shape, axes);
}

Value *make_splat(Lowering *l, Value *value, Type shape) {
    return value->type.rank || !shape.rank ? value : make_along(l, value, NO_AXIS, shape);
}

Value *make_iota(Lowering *l, Elem elem, Len len) {
    return make_value(l, OP_IOTA, (Type){elem, 1, {len}}, NO_VALUES, (Attrs){0});
}

Value *make_transpose(Lowering *l, Value *value) {
    if (!value->type.rank) return value;
    return make_view(l, value, (Type){.rank = 2, .lens = {value->type.lens[1], value->type.lens[0]}},
                     (Axes){2, {1, 0}});
}

Value *make_slice(Lowering *l, Value *value, int axis, int start, int size) {
    if (!value->type.rank || size == value->type.lens[axis].size) return value;
    Type type = value->type;
    type.lens[axis] = (Len){size};
    Axes starts = {type.rank};
    starts.at[axis] = start;
    return make_value(l, OP_SLICE, type, VALUES(value), (Attrs){.axes = starts});
}

Value *make_expr(Lowering *l, const Expr *expr) {
    static const OpKind kinds[] = {
        [EXPR_BIT_OR] = OP_OR,    [EXPR_BIT_XOR] = OP_XOR, [EXPR_BIT_AND] = OP_AND, [EXPR_SHL] = OP_SHL,
        [EXPR_SHR] = OP_SHR,      [EXPR_ADD] = OP_ADD,     [EXPR_SUB] = OP_SUB,     [EXPR_MUL] = OP_MUL,
        [EXPR_DIV] = OP_FLOORDIV, [EXPR_MOD] = OP_MOD,     [EXPR_CDIV] = OP_CDIV,   [EXPR_MIN] = OP_MIN,
        [EXPR_MAX] = OP_MAX,      [EXPR_OR] = OP_OR,       [EXPR_AND] = OP_AND,     [EXPR_EQ] = OP_EQ,
        [EXPR_NE] = OP_NE,        [EXPR_LT] = OP_LT,       [EXPR_LE] = OP_LE,       [EXPR_GT] = OP_LT,
        [EXPR_GE] = OP_LE,
    };
    if (expr->kind == EXPR_CONST) return make_int(l, expr->value);
    if (expr->kind == EXPR_DIM)
        return make_value(l, OP_DIM, type_scalar(ELEM_I64), NO_VALUES, (Attrs){.dim = l->module->dims.at[expr->value]});
    bool mirrored = expr->kind == EXPR_GT || expr->kind == EXPR_GE;
    Value *left = make_expr(l, expr->left), *right = make_expr(l, expr->right);
    return make_cast(l, make(l, kinds[expr->kind], mirrored ? right : left, mirrored ? left : right), ELEM_I64);
}

Value *make_index(Lowering *l, OpKind kind) {
    return make_cast(l, build_value(&l->b, kind, type_scalar(ELEM_I32), NO_VALUES, NULL), ELEM_I64);
}

Axes axes_without(int rank, int axis) {
    Axes axes = {0};
    for (int i = 0; i < rank; i++)
        if (i != axis) axes.at[axes.count++] = i;
    return axes;
}

Axes axes_identity(int rank) { return axes_without(rank, NO_AXIS); }

Axes axes_inserting(int rank, int axis) {
    Axes axes = {rank};
    for (int i = 0; i < rank; i++) axes.at[i] = i == axis ? NO_AXIS : i - (i > axis);
    return axes;
}

Type type_without(Type type, int axis) {
    Type rest = type_scalar(type.elem);
    for (int i = 0; i < type.rank; i++)
        if (i != axis) rest.lens[rest.rank++] = type.lens[i];
    return rest;
}
