/* Works out the sizes and facts that the passes are asked to compile for. */
#include "runtime/source.h"

enum { BEST_MULTIPLE = 16, ALIGNED_LENGTH = 64 }; /* so many elements of any type fill whole sectors */

/* Only lengths along a unit stride bear on vector widths, so only their dimensions' factors make new variants. */
static void request_dims(Situation *situation, const Signature *signature) {
    uint64_t in_rows = 0;
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = signature->module->params.at[i];
        int unit_axis = situation->facts[i].unit_axis;
        if (unit_axis != NO_AXIS) in_rows |= expr_dims(param->shape[unit_axis]);
    }
    for (int i = 0; i < signature->public.dim_count; i++) {
        int64_t size = situation->sizes[i], multiple = size < 0 ? BEST_MULTIPLE : gcd(size, BEST_MULTIPLE);
        situation->dims[i] =
            (DimRequest){.size = size, .multiple = in_rows >> i & 1 ? multiple : 0, .narrow = size <= NARROW_DIM};
    }
}

void situation_of_call(Situation *situation, const Signature *signature, const Call *call) {
    for (int i = 0; i < signature->param_count; i++)
        situation->facts[i] = signature->public.params[i].rank ? call->tensors[i].facts : (Facts){NO_AXIS};
    situation->of_call = true;
    memcpy(situation->sizes, call->dims, signature->public.dim_count * sizeof(int64_t));
    request_dims(situation, signature);
}

/* The facts of a dense tensor at an aligned address. Unknown lengths stand in as short, and aligned along a row. */
static tilec_status assume_dense(const Param *param, const int64_t *sizes, const char *layout, Facts *facts,
                                 tilec_log **log) {
    int order[MAX_RANK];
    TRY(layout_parse(param, layout, order, log));
    if (!param->rank) return *facts = (Facts){NO_AXIS}, TILEC_OK;
    Tensor tensor = {0};
    for (int i = 0; i < param->rank; i++) {
        int axis = order[i];
        tensor.shape[axis] = expr_eval_or(param->shape[axis], sizes, i == param->rank - 1 ? ALIGNED_LENGTH : 2);
        if (tensor.shape[axis] < 0)
            return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` would have a negative length on axis %d", param->name, axis);
    }
    if (strides_dense(param, tensor.shape, order, 1, tensor.strides) < 0 || !tensor_measure(&tensor, param))
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` is too large to address", param->name);
    *facts = tensor.facts;
    return TILEC_OK;
}

tilec_status situation_assume(Situation *situation, const Signature *signature, const tilec_size *dims, int dim_count,
                              const tilec_setting *layouts, int layout_count, tilec_log **log) {
    const char *layout_of[TILEC_MAX_PARAMS] = {0};
    for (int i = 0, at; i < layout_count; i++) {
        TRY(signature_find_param(signature, layouts[i].name, &at, log));
        layout_of[at] = layouts[i].value;
    }
    TRY(dims_bind(signature, NULL, 0, dims, dim_count, situation->sizes, log));
    for (int i = 0; i < signature->param_count; i++)
        TRY(assume_dense(signature->module->params.at[i], situation->sizes, layout_of[i], &situation->facts[i], log));
    request_dims(situation, signature);
    return TILEC_OK;
}

tilec_status situation_of_request(Situation *situation, const Signature *signature, const tilec_request *request,
                                  tilec_log **log) {
    const tilec_device *device = request->device && request->device->target ? request->device : NULL;
    const Target *printed = signature->module->target;
    situation->target = printed ? printed : device ? device->target : target_find(DEFAULT_TARGET);
    if (request->target) TRY(target_lookup(request->target, &situation->target, log));
    if (printed && situation->target != printed)
        return log_fail(log, TILEC_BAD_ARGUMENT, "this TIR is for %s, not %s", printed->name, request->target);
    if (request->sm_count < 0) return log_fail(log, TILEC_BAD_ARGUMENT, "the number of SMs cannot be negative");
    situation->sm_count = request->sm_count ? request->sm_count : device ? device->info.sm_count : 0;
    if (!request->arg_count)
        return situation_assume(situation, signature, request->dims, request->dim_count, request->layouts,
                                request->layout_count, log);
    Call call;
    TRY(call_bind(&call, signature, request->args, request->arg_count, request->dims, request->dim_count, log));
    situation_of_call(situation, signature, &call);
    return TILEC_OK;
}
