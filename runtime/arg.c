/* Describes arguments for callers: dense tensors to allocate, and DLPack's. */
#include "runtime/kernel.h"

#include <dlpack/dlpack.h>
#include <inttypes.h>

static bool order_parse(const char *text, int rank, int *order) {
    unsigned seen = 0;
    for (int i = 0; i < rank; i++, text += 2) {
        order[i] = text[0] - '0';
        if (order[i] < 0 || order[i] >= rank || text[1] != (i == rank - 1 ? 0 : ',')) return false;
        seen |= 1u << order[i];
    }
    return seen == (1u << rank) - 1;
}

tilec_status layout_parse(const Param *param, const char *layout, int *order, tilec_log **log) {
    int rank = param->rank;
    for (int i = 0; i < rank; i++) order[i] = i;
    if (!layout || !strcmp(layout, "row")) return TILEC_OK;
    if (!rank) return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` is a scalar, so it has no layout", param->name);
    if (!strcmp(layout, "col")) {
        if (rank >= 2) order[rank - 2] = rank - 1, order[rank - 1] = rank - 2;
    } else if (!order_parse(layout, rank, order)) {
        return log_fail(
            log, TILEC_BAD_ARGUMENT,
            "`%s` is no layout for `%s`: write row, col, or its %d axes from slowest to fastest, with commas", layout,
            param->name, rank);
    }
    if (param->interleaved && (order[rank - 1] != rank - 1 || order[rank - 2] != rank - 2))
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` is interleaved, so its last two axes stay last", param->name);
    return TILEC_OK;
}

static tilec_status param_at(const tilec_kernel *kernel, int index, const Param **param, tilec_log **log) {
    if (index < 0 || index >= kernel->signature.param_count)
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` has no parameter %d", kernel->signature.public.name, index);
    *param = kernel->signature.module->params.at[index];
    return TILEC_OK;
}

tilec_status tilec_arg_dense(const tilec_kernel *kernel, int index, const int64_t *dims, const char *layout,
                             tilec_arg *out, size_t *bytes, tilec_log **log) {
    *out = (tilec_arg){0}, *bytes = 0;
    const Param *param = NULL;
    int order[MAX_RANK];
    TRY(param_at(kernel, index, &param, log));
    TRY(layout_parse(param, layout, order, log));
    tilec_arg arg = {type_of(param->elem), .rank = param->rank, .strided = true, .interleaved = param->interleaved};
    for (int axis = 0; axis < param->rank; axis++) {
        const char *length = kernel->signature.public.params[index].shape[axis];
        arg.shape[axis] = expr_eval_or(param->shape[axis], dims, INT64_MIN);
        if (arg.shape[axis] == INT64_MIN)
            return log_fail(log, TILEC_BAD_ARGUMENT, "the shape of `%s` needs %s, which no argument gives", param->name,
                            length);
        if (arg.shape[axis] < 0)
            return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` would have a negative length: %s = %" PRId64, param->name,
                            length, arg.shape[axis]);
    }
    int64_t size = param->rank ? strides_dense(param, arg.shape, order, 1, arg.strides) : 0;
    if (size < 0) return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` is too large to address", param->name);
    *out = arg, *bytes = size;
    return TILEC_OK;
}

/* Codes from DLPack 1.1, which older headers lack. */
enum { DL_BOOL = 6, DL_E4M3FN = 10, DL_E5M2 = 12, DL_E8M0FNU = 14, DL_E2M1FN = 17 };

static tilec_type dlpack_type(DLDataType type) {
    static const struct {
        Elem elem;
        int code;
    } floats[] = {{ELEM_F16, kDLFloat},   {ELEM_F32, kDLFloat}, {ELEM_F64, kDLFloat},     {ELEM_BF16, kDLBfloat},
                  {ELEM_E4M3, DL_E4M3FN}, {ELEM_E5M2, DL_E5M2}, {ELEM_UE8M0, DL_E8M0FNU}, {ELEM_E2M1, DL_E2M1FN}};
    if (type.lanes != 1 && !(type.lanes == 2 && type.bits == 4)) return TILEC_NONE;
    for (int i = 0; i < COUNT(floats); i++)
        if (floats[i].code == type.code && elem_bits(floats[i].elem) == type.bits) return type_of(floats[i].elem);
    static const int codes[] = {
        [KIND_BOOL] = DL_BOOL, [KIND_SIGNED] = kDLInt, [KIND_UNSIGNED] = kDLUInt, [KIND_FLOAT] = -1};
    for (Elem elem = 0; elem < ELEM_COUNT; elem++)
        if (codes[elem_info[elem].kind] == type.code && elem_bits(elem) == type.bits) return type_of(elem);
    return TILEC_NONE;
}

/* Counts in 4-bit elements a tensor that was counted in bytes. */
static tilec_status unpack_pairs(const Param *param, tilec_arg *arg, tilec_log **log) {
    /* The last axis if it can be, else one with stride 1, else one so short that its stride says nothing. */
    int unit_axis = NO_AXIS;
    for (int axis = 0; axis < arg->rank; axis++)
        if (arg->shape[axis] <= 1 || (arg->strides[axis] == 1 && axis == arg->rank - 1)) unit_axis = axis;
    for (int axis = 0; axis < arg->rank; axis++)
        if (arg->strides[axis] == 1 && arg->shape[axis] > 1 && arg->strides[arg->rank - 1] != 1) unit_axis = axis;
    if (unit_axis == NO_AXIS)
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` packs two elements to a byte, so it needs an axis with stride 1",
                        param->name);
    for (int axis = 0; axis < arg->rank; axis++) *(axis == unit_axis ? &arg->shape[axis] : &arg->strides[axis]) *= 2;
    arg->strides[unit_axis] = 1;
    return TILEC_OK;
}

static tilec_status flatten(const Param *param, tilec_arg *arg, tilec_log **log) {
    int64_t elems = 1;
    for (int axis = arg->rank - 1; axis >= 0; elems *= arg->shape[axis--])
        if (elems && arg->shape[axis] > 1 && arg->strides[axis] != elems)
            return log_fail(log, TILEC_BAD_ARGUMENT, "the interleaved storage of `%s` must be contiguous", param->name);
    *arg = (tilec_arg){arg->type, arg->data, 1, {elems}, .interleaved = true};
    return TILEC_OK;
}

tilec_status tilec_arg_dlpack(const tilec_kernel *kernel, int index, const void *dl_tensor, tilec_arg *out,
                              tilec_log **log) {
    *out = (tilec_arg){0};
    const DLTensor *dl = dl_tensor;
    const Param *param = NULL;
    TRY(param_at(kernel, index, &param, log));
    if (!param->rank) return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` must be a scalar, not a tensor", param->name);
    if (dl->ndim < 1 || dl->ndim > MAX_RANK)
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` must have rank %d, not %d", param->name, param->rank, dl->ndim);
    tilec_arg arg = {dlpack_type(dl->dtype), (void *)((uintptr_t)dl->data + dl->byte_offset), dl->ndim,
                     .strided = true};
    if (!arg.type)
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` must have type %s, not DLPack's code %d of %d bits", param->name,
                        elem_name(param->elem), dl->dtype.code, dl->dtype.bits * dl->dtype.lanes);
    for (int64_t axis = dl->ndim - 1, step = 1; axis >= 0; step *= MAX(dl->shape[axis], 1), axis--) {
        arg.shape[axis] = dl->shape[axis];
        arg.strides[axis] = dl->strides ? dl->strides[axis] : step;
    }
    bool as_bytes = arg.type == TILEC_U8 && elem_bits(param->elem) <= 8 && !elem_info[param->elem].arithmetic;
    if (as_bytes) arg.type = type_of(param->elem);
    if (elem_bits(elem_of(arg.type)) == 4 && (as_bytes || dl->dtype.lanes == 2)) TRY(unpack_pairs(param, &arg, log));
    if (param->interleaved) TRY(flatten(param, &arg, log));
    *out = arg;
    return TILEC_OK;
}
