/* Matches a plan to a call: lays out its temporaries, and checks every fact that its code relies on. */
#include "runtime/plan.h"

#include <inttypes.h>
#include <stdio.h>

enum { TEMPORARY_ALIGN_BYTES = 128 };

int64_t plan_place(const Module *plan, Call *call, char *workspace) {
    int64_t total = 0;
    for (int i = plan->params.count - 1; i >= 0 && plan->params.at[i]->access == ACCESS_TEMPORARY; i--) {
        const Param *param = plan->params.at[i];
        Tensor *tensor = &call->tensors[i];
        int order[MAX_RANK], count = 0, unit_axis = param->facts.unit_axis;
        for (int axis = 0; axis < param->rank; axis++) {
            int64_t length = expr_eval(param->shape[axis], call->dims);
            tensor->shape[axis] = MAX(length, 0);
            if (axis != unit_axis) order[count++] = axis;
        }
        if (unit_axis != NO_AXIS) order[count] = unit_axis;
        tensor->data = (char *)((uintptr_t)workspace + total);
        int64_t bytes = strides_dense(param, tensor->shape, order, TEMPORARY_ALIGN_BYTES, tensor->strides);
        if (bytes < 0 || !tensor_measure(tensor, param)) return -1;
        total += bytes;
    }
    return total;
}

static PRINTF(2) bool refuse(char *why, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(why, WHY_BYTES, format, args);
    va_end(args);
    return false;
}

bool plan_accepts(const Module *plan, Call *call, char *why) {
    for (int i = 0; i < plan->dims.count; i++) {
        const Dim *dim = plan->dims.at[i];
        int64_t value = call->dims[i];
        if (dim->fixed && value != dim->value)
            return refuse(why, "%s must be %" PRId64 ", not %" PRId64, dim->name, dim->value, value);
        if (dim->multiple && value % dim->multiple)
            return refuse(why, "%s must be a multiple of %" PRId64 ", not %" PRId64, dim->name, dim->multiple, value);
        if (dim->narrow && value > NARROW_DIM) return refuse(why, "%s must be at most %d", dim->name, NARROW_DIM);
    }
    if (plan_place(plan, call, NULL) < 0) return refuse(why, "its workspace would be too large to address");
    for (int i = 0; i < plan->params.count; i++) {
        const Param *param = plan->params.at[i];
        const char *must = param->rank ? tensor_refusal(&call->tensors[i], param) : NULL;
        if (must) return refuse(why, "`%s` must %s", param->name, must);
    }
    return true;
}
