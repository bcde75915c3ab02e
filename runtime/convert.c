/* Copies host tensors between layouts and number formats. */
#include "runtime/call.h"

typedef struct {
    Param param;
    Tensor tensor;
} Side;

static tilec_status side_init(Side *side, const char *name, const tilec_arg *arg, tilec_log **log) {
    if (!type_known(arg->type) || arg->rank < (arg->interleaved ? 2 : 1) || arg->rank > MAX_RANK)
        return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` must be a tensor with a type and its whole shape", name);
    side->param = (Param){name, .elem = elem_of(arg->type), .rank = arg->rank, .interleaved = arg->interleaved};
    /* Arrays inside files may start anywhere, so the address is kept out of the checks on alignment. */
    tilec_arg aligned = *arg;
    aligned.data = (void *)((uintptr_t)arg->data & ~(uintptr_t)7);
    Param placed = side->param; /* and their 4-bit rows may start inside a byte */
    if (arg->strided && elem_bits(placed.elem) < 8) placed.elem = ELEM_U8;
    TRY(tensor_bind(&side->tensor, &placed, &aligned, NULL, log));
    side->tensor.data = arg->data;
    return TILEC_OK;
}

static int64_t offset_elems(const Side *side, const int64_t *index) {
    int axes = side->param.rank - 2 * side->param.interleaved;
    int64_t offset = 0;
    for (int axis = 0; axis < axes; axis++) offset += index[axis] * side->tensor.strides[axis];
    if (!side->param.interleaved) return offset;
    int64_t row = index[axes], column = index[axes + 1];
    int64_t block = row / SCALE_ROWS * (side->tensor.strides[axes] / SCALE_COLUMNS) + column / SCALE_COLUMNS;
    return offset + block * SCALE_ROWS * SCALE_COLUMNS + row % 32 * 16 + row % SCALE_ROWS / 32 * 4 +
           column % SCALE_COLUMNS;
}

static uint64_t bits_load(const Side *side, int64_t offset) {
    int bytes = elem_bits(side->param.elem) / 8;
    uint64_t bits = 0;
    if (!bytes) return (unsigned char)side->tensor.data[offset >> 1] >> 4 * (offset & 1) & 0xF;
    memcpy(&bits, side->tensor.data + offset * bytes, bytes);
    return bits;
}

static void bits_store(const Side *side, int64_t offset, uint64_t bits) {
    int bytes = elem_bits(side->param.elem) / 8;
    if (bytes) return (void)memcpy(side->tensor.data + offset * bytes, &bits, bytes);
    char *pair = &side->tensor.data[offset >> 1];
    *pair = (char)(offset & 1 ? (*pair & 0x0F) | bits << 4 : (*pair & 0xF0) | (bits & 0xF));
}

static void convert_row(const Side *to, const Side *from, int64_t *index) {
    Elem to_elem = to->param.elem, from_elem = from->param.elem;
    int last = to->param.rank - 1;
    for (index[last] = 0; index[last] < to->tensor.shape[last]; index[last]++) {
        uint64_t bits = bits_load(from, offset_elems(from, index));
        if (to_elem != from_elem)
            bits = number_encode(number_convert(number_decode(bits, from_elem), from_elem, to_elem), to_elem);
        bits_store(to, offset_elems(to, index), bits);
    }
}

tilec_status tilec_convert(const tilec_arg *to_arg, const tilec_arg *from_arg, tilec_log **log) {
    Side to, from;
    TRY(side_init(&to, "to", to_arg, log));
    TRY(side_init(&from, "from", from_arg, log));
    if (to_arg->rank != from_arg->rank || memcmp(to_arg->shape, from_arg->shape, to_arg->rank * sizeof(int64_t)) != 0)
        return log_fail(log, TILEC_BAD_ARGUMENT, "the tensors of a conversion must have the same shape");
    if (tensor_is_empty(&to.tensor)) return TILEC_OK;
    int64_t index[MAX_RANK] = {0};
    for (int axis = 0; axis >= 0;) {
        convert_row(&to, &from, index);
        for (axis = to_arg->rank - 2; axis >= 0 && ++index[axis] == to_arg->shape[axis]; axis--) index[axis] = 0;
    }
    return TILEC_OK;
}
