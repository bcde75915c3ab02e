/* A kernel's signature as callers see it, and the lengths from which its dimensions can be bound. */
#include "runtime/call.h"

bool tilec_type_describe(tilec_type type, tilec_type_info *info) {
    if (!type_known(type)) return false;
    Elem elem = elem_of(type);
    bool is_signed = elem_is_signed(elem) || (elem_is_float(elem) && elem != ELEM_UE4M3 && elem != ELEM_UE8M0);
    *info = (tilec_type_info){elem_name(elem), elem_bits(elem), elem_is_float(elem), is_signed};
    return true;
}

tilec_type tilec_type_find(const char *name) {
    Elem elem;
    return elem_find(name, &elem) ? type_of(elem) : TILEC_NONE;
}

uint64_t expr_dims(const Expr *expr) {
    if (expr->kind == EXPR_CONST) return 0;
    return expr->kind == EXPR_DIM ? 1ull << expr->value : expr_dims(expr->left) | expr_dims(expr->right);
}

int64_t expr_eval_or(const Expr *expr, const int64_t *dims, int64_t unknown) {
    if (expr->kind == EXPR_DIM) return dims[expr->value] < 0 ? unknown : dims[expr->value];
    for (uint64_t rest = expr_dims(expr); rest; rest &= rest - 1)
        if (dims[__builtin_ctzll(rest)] < 0) return unknown;
    return expr_eval(expr, dims);
}

/* Whether `expr`, which has at most one dimension X, is scale * X + offset. */
static bool linear_form(const Expr *expr, int64_t *scale, int64_t *offset) {
    if (expr->kind == EXPR_CONST) return *scale = 0, *offset = expr->value, true;
    if (expr->kind == EXPR_DIM) return *scale = 1, *offset = 0, true;
    int64_t a, b, c, d;
    if (!linear_form(expr->left, &a, &b) || !linear_form(expr->right, &c, &d)) return false;
    *offset = expr_apply(expr->kind, b, d);
    if (expr->kind == EXPR_MUL) return *scale = a ? expr_apply(EXPR_MUL, a, d) : expr_apply(EXPR_MUL, b, c), !a || !c;
    return *scale = expr_apply(expr->kind, a, c), expr->kind == EXPR_ADD || expr->kind == EXPR_SUB;
}

static void add_binders(Signature *signature, Arena *arena, bool plain) {
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = signature->module->params.at[i];
        for (int axis = 0; axis < param->rank; axis++) {
            const Expr *length = param->shape[axis];
            uint64_t dims = expr_dims(length);
            if (__builtin_popcountll(dims) != 1 || (length->kind == EXPR_DIM) != plain) continue;
            Binder binder = {i, axis, __builtin_ctzll(dims)};
            if (linear_form(length, &binder.scale, &binder.offset) && binder.scale)
                PUSH(arena, signature->binders, binder);
        }
    }
}

static tilec_param param_describe(Arena *arena, const Module *module, const Param *param) {
    static const tilec_access access[] = {
        [ACCESS_IN] = TILEC_IN, [ACCESS_OUT] = TILEC_OUT, [ACCESS_INOUT] = TILEC_INOUT};
    tilec_param out = {param->name, type_of(param->elem), access[param->access], param->rank,
                       .interleaved = param->interleaved};
    for (int axis = 0; axis < param->rank; axis++) {
        Text text = {arena};
        expr_print(&text, param->shape[axis], module->dims.at);
        out.shape[axis] = text_string(&text);
    }
    return out;
}

tilec_status signature_init(Signature *signature, Arena *arena, const Module *module, tilec_log **log) {
    int count = module->params.count;
    while (count && module->params.at[count - 1]->access == ACCESS_TEMPORARY) count--;
    if (count > TILEC_MAX_PARAMS || module->dims.count > TILEC_MAX_DIMS)
        return log_fail(log, TILEC_BAD_SOURCE, "`%s` has %d parameters and %d dimensions; the limits are %d and %d",
                        module->name, count, module->dims.count, TILEC_MAX_PARAMS, TILEC_MAX_DIMS);
    tilec_param *params = NEW_ARRAY(arena, tilec_param, count);
    const char **dims = NEW_ARRAY(arena, const char *, module->dims.count);
    for (int i = 0; i < count; i++) params[i] = param_describe(arena, module, module->params.at[i]);
    for (int i = 0; i < module->dims.count; i++) dims[i] = module->dims.at[i]->name;
    *signature = (Signature){module, count, .public = {module->name, count, module->dims.count, params, dims}};
    add_binders(signature, arena, true);
    add_binders(signature, arena, false);
    return TILEC_OK;
}

tilec_status signature_find_dim(const Signature *signature, const char *name, int *index, tilec_log **log) {
    for (*index = 0; *index < signature->public.dim_count; ++*index)
        if (!strcmp(signature->public.dims[*index], name)) return TILEC_OK;
    return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` has no dimension `%s`", signature->public.name, name);
}

tilec_status signature_find_param(const Signature *signature, const char *name, int *index, tilec_log **log) {
    for (*index = 0; *index < signature->param_count; ++*index)
        if (!strcmp(signature->public.params[*index].name, name)) return TILEC_OK;
    return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` has no parameter `%s`", signature->public.name, name);
}
