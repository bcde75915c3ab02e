/* Checks a launch's arguments against the signature, and binds its dimensions. Only failures allocate. */
#include "runtime/call.h"

#include <inttypes.h>

enum { FROM_CALLER = -1 };

typedef struct {
    const Signature *signature;
    const tilec_arg *args;
    int64_t *dims;
    int8_t from[TILEC_MAX_DIMS]; /* the parameter that bound each dimension, or FROM_CALLER */
    /* What is wrong: a condition, or else a length. */
    const Condition *condition;
    int param, axis;
} Binding;

/* Bare storage for an interleaved tensor has no shape of its own. */
static bool has_shape(const tilec_arg *arg) { return arg->type && !(arg->interleaved && arg->rank == 1); }

static void print_dims(Text *out, const Binding *b, const Expr *expr) {
    const Module *module = b->signature->module;
    const char *separator = ", with";
    for (uint64_t rest = expr_dims(expr); rest; rest &= rest - 1, separator = ",") {
        int dim = __builtin_ctzll(rest);
        text_printf(out, "%s %s = %" PRId64, separator, module->dims.at[dim]->name, b->dims[dim]);
        if (b->from[dim] == FROM_CALLER) text_printf(out, " as given");
        else text_printf(out, " from `%s`", module->params.at[b->from[dim]]->name);
    }
}

static tilec_status explain(Compiler *c, void *data, tilec_log **log) {
    const Binding *b = data;
    const Module *module = b->signature->module;
    Text out = {c->arena};
    if (b->condition) {
        text_printf(&out, "`%s` needs `", module->name);
        expr_print(&out, b->condition->holds, module->dims.at);
        text_printf(&out, "` (line %d), which is false", b->condition->span.line);
        print_dims(&out, b, b->condition->holds);
        return log_fail(log, TILEC_BAD_ARGUMENT, "%s", out.at);
    }
    const tilec_param *param = &b->signature->public.params[b->param];
    const Expr *length = module->params.at[b->param]->shape[b->axis];
    text_printf(&out, "`%s` has shape ", param->name);
    for (int i = 0; i < param->rank; i++) text_printf(&out, "%s%" PRId64, i ? ", " : "[", b->args[b->param].shape[i]);
    text_printf(&out, "], but axis %d must have length %s", b->axis, param->shape[b->axis]);
    int64_t expected = expr_eval_or(length, b->dims, INT64_MIN);
    if (expected != INT64_MIN) {
        if (length->left) text_printf(&out, " = %" PRId64, expected);
        print_dims(&out, b, length);
    }
    return log_fail(log, TILEC_BAD_ARGUMENT, "%s", out.at);
}

static tilec_status fail_length(Binding *b, int param, int axis, tilec_log **log) {
    b->condition = NULL, b->param = param, b->axis = axis;
    return job_run((Compiler){0}, explain, b, log);
}

static tilec_status check_kind(const Param *param, const tilec_arg *arg, tilec_log **log) {
    const char *name = param->name;
    if (!type_known(arg->type))
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` has no valid type (%d)", name, (int)arg->type);
    if (!param->rank)
        return arg->rank ? log_fail(log, TILEC_BAD_ARGUMENT, "`%s` must be a scalar, not a tensor", name) : TILEC_OK;
    if (arg->interleaved != param->interleaved)
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` must %sbe in the interleaved layout", name,
                        param->interleaved ? "" : "not ");
    if (has_shape(arg) && arg->rank != param->rank)
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` must have rank %d, not %d", name, param->rank, arg->rank);
    Elem elem = elem_of(arg->type);
    bool stands_in = (param->elem == ELEM_TF32 && elem == ELEM_F32) || (param->elem == ELEM_UE4M3 && elem == ELEM_E4M3);
    if (elem != param->elem && !stands_in)
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` must have type %s, not %s", name, elem_name(param->elem),
                        elem_name(elem));
    for (int axis = 0; axis < arg->rank; axis++)
        if (arg->shape[axis] < 0)
            return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` has a negative length on axis %d", name, axis);
    return TILEC_OK;
}

static tilec_status bind_given(Binding *b, const tilec_size *given, int count, tilec_log **log) {
    for (int i = 0; i < b->signature->public.dim_count; i++) b->dims[i] = UNKNOWN;
    for (int i = 0, dim; i < count; i++) {
        TRY(signature_find_dim(b->signature, given[i].name, &dim, log));
        if (given[i].value < 0)
            return log_fail(log, TILEC_BAD_ARGUMENT, "dimension %s cannot be negative", given[i].name);
        if (b->dims[dim] >= 0 && b->dims[dim] != given[i].value)
            return log_fail(log, TILEC_BAD_ARGUMENT, "dimension %s is given two values", given[i].name);
        b->dims[dim] = given[i].value;
        b->from[dim] = FROM_CALLER;
    }
    return TILEC_OK;
}

static tilec_status bind_lengths(Binding *b, tilec_log **log) {
    EACH (binder, b->signature->binders) {
        const tilec_arg *arg = &b->args[binder->param];
        if (b->dims[binder->dim] >= 0 || !has_shape(arg)) continue;
        int64_t rest = (int64_t)((uint64_t)arg->shape[binder->axis] - binder->offset);
        int64_t value = binder->scale == 1 ? rest : floor_div(rest, binder->scale);
        if (value < 0 || (uint64_t)value * binder->scale != (uint64_t)rest)
            return fail_length(b, binder->param, binder->axis, log);
        b->dims[binder->dim] = value;
        b->from[binder->dim] = (int8_t)binder->param;
    }
    return TILEC_OK;
}

static tilec_status check_lengths(Binding *b, tilec_log **log) {
    for (int i = 0; i < b->signature->param_count; i++) {
        const Param *param = b->signature->module->params.at[i];
        for (int axis = 0; axis < param->rank && has_shape(&b->args[i]); axis++) {
            int64_t length = b->args[i].shape[axis];
            if (expr_eval_or(param->shape[axis], b->dims, length) != length) return fail_length(b, i, axis, log);
        }
    }
    return TILEC_OK;
}

static tilec_status check_count(const Signature *signature, int count, tilec_log **log) {
    if (count == signature->param_count) return TILEC_OK;
    return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` takes %d arguments, not %d", signature->public.name,
                    signature->param_count, count);
}

tilec_status dims_bind(const Signature *signature, const tilec_arg *args, int arg_count, const tilec_size *given,
                       int given_count, int64_t *dims, tilec_log **log) {
    Binding b = {signature, args, dims};
    if (arg_count) TRY(check_count(signature, arg_count, log));
    for (int i = 0; i < arg_count; i++)
        if (args[i].type) TRY(check_kind(signature->module->params.at[i], &args[i], log));
    TRY(bind_given(&b, given, given_count, log));
    if (arg_count) TRY(bind_lengths(&b, log));
    /* Conditions come before the derived lengths, which may make no sense unless they hold. */
    EACH (condition, signature->module->conditions)
        if (!expr_eval_or(condition->holds, dims, true))
            return b.condition = condition, job_run((Compiler){0}, explain, &b, log);
    return arg_count ? check_lengths(&b, log) : TILEC_OK;
}

static tilec_status scalar_bind(Number *out, const Param *param, const tilec_arg *arg, tilec_log **log) {
    bool is_float = elem_is_float(elem_of(arg->type));
    Elem from = is_float ? ELEM_F64 : arg->type == TILEC_U64 ? ELEM_U64 : ELEM_I64;
    Number given = is_float ? (Number){.f = arg->scalar.f} : (Number){.i = arg->scalar.i};
    *out = number_convert(given, from, param->elem);
    if (elem_is_float(param->elem)) return TILEC_OK;
    double wanted = number_convert(given, from, ELEM_F64).f;
    if (number_convert(*out, param->elem, ELEM_F64).f == wanted && (is_float || out->i == given.i)) return TILEC_OK;
    return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` has type %s, which cannot hold %.17g", param->name,
                    elem_name(param->elem), wanted);
}

tilec_status call_bind(Call *call, const Signature *signature, const tilec_arg *args, int arg_count,
                       const tilec_size *given, int given_count, tilec_log **log) {
    const Module *module = signature->module;
    TRY(check_count(signature, arg_count, log));
    for (int i = 0; i < arg_count; i++)
        if (!args[i].type) return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` is missing", module->params.at[i]->name);
    TRY(dims_bind(signature, args, arg_count, given, given_count, call->dims, log));
    for (int i = 0; i < module->dims.count; i++)
        if (call->dims[i] < 0)
            return log_fail(log, TILEC_BAD_ARGUMENT,
                            "no argument's shape gives dimension %s, so it must be given by name",
                            module->dims.at[i]->name);
    call->idle = true;
    for (int i = 0; i < arg_count; i++) {
        const Param *param = module->params.at[i];
        Tensor *tensor = &call->tensors[i];
        TRY(param->rank ? tensor_bind(tensor, param, &args[i], call->dims, log)
                        : scalar_bind(&tensor->scalar, param, &args[i], log));
        if (param_is_written(param) && !tensor_is_empty(tensor)) call->idle = false;
    }
    return overlap_check(call, signature, log);
}
