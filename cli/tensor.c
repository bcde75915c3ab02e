/* Tensors in host memory: sizes, copies, and text. */
#include "cli/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

tilec_type_info type_info(tilec_type type) {
    tilec_type_info info = {0};
    tilec_type_describe(type, &info);
    return info;
}

int64_t tensor_count(const Tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

size_t tensor_bytes(const Tensor *tensor) { return (tensor_count(tensor) * type_info(tensor->type).bits + 7) / 8; }

bool tensor_is_addressable(const Tensor *tensor) {
    double count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= (double)MAX(tensor->shape[axis], 1);
    return count < 0x1p48;
}

Tensor tensor_new(tilec_type type, const Tensor *like) {
    Tensor tensor = {type, NULL, like->rank};
    memcpy(tensor.shape, like->shape, sizeof tensor.shape);
    if (!tensor_is_addressable(&tensor)) fail("a tensor of %s is too large", tensor_type_text(&tensor));
    tensor.data = allocate(tensor_bytes(&tensor), 1);
    return tensor;
}

/* To the library, rank 0 is a scalar, and the dense rows of a 4-bit tensor start on a byte. */
static tilec_arg with_strides(const Tensor *tensor) {
    tilec_arg arg = *tensor;
    if (arg.rank == 0) arg.shape[0] = arg.rank = 1;
    for (int axis = 0; axis < arg.rank; axis++) arg.strided |= arg.strides[axis] != 0;
    if (arg.strided || arg.interleaved) return arg;
    int64_t stride = 1;
    for (int axis = arg.rank - 1; axis >= 0; stride *= arg.shape[axis--]) arg.strides[axis] = stride;
    arg.strided = true;
    return arg;
}

void tensor_copy(const Tensor *to, const Tensor *from) {
    tilec_arg target = with_strides(to), source = with_strides(from);
    if (tensor_count(from) == 0) return;
    CALL(tilec_convert, &target, &source);
}

Tensor tensor_converted(const Tensor *from, tilec_type type) {
    Tensor tensor = tensor_new(type, from);
    tensor_copy(&tensor, from);
    return tensor;
}

double *tensor_values(const Tensor *tensor) { return tensor_converted(tensor, TILEC_F64).data; }

const char *integers_text(const int64_t *values, int count) {
    const char *text = "";
    for (int i = 0; i < count; i++) text = joined(text, ", ", formatted("%" PRId64, values[i]));
    return text;
}

json_t *json_from_integers(const int64_t *values, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++) json_array_append_new(array, json_integer(values[i]));
    return array;
}

const char *tensor_type_text(const Tensor *tensor) {
    return formatted("%s[%s]", type_info(tensor->type).name, integers_text(tensor->shape, tensor->rank));
}

const char *tensor_element_text(const Tensor *tensor, int64_t position) {
    if (tensor->type == TILEC_I64) return formatted("%" PRId64, ((int64_t *)tensor->data)[position]);
    if (tensor->type == TILEC_U64) return formatted("%" PRIu64, ((uint64_t *)tensor->data)[position]);
    tilec_type_info info = type_info(tensor->type);
    int in_byte = info.bits == 4 ? position % 2 : 0;
    double values[2];
    tensor_copy(&(Tensor){TILEC_F64, values, 1, {in_byte + 1}},
                &(Tensor){tensor->type, (char *)tensor->data + position * info.bits / 8, 1, {in_byte + 1}});
    int digits = !info.is_float || info.bits == 64 ? 17 : info.bits == 32 ? 9 : 5;
    return isnan(values[in_byte]) ? "nan" : formatted("%.*g", digits, values[in_byte]);
}

void tensor_coordinates(const Tensor *tensor, int64_t position, int64_t *coordinates) {
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        coordinates[axis] = position % tensor->shape[axis];
        position /= tensor->shape[axis];
    }
}

bool problem_set(Problem *problem, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(problem->text, sizeof problem->text, format, values);
    va_end(values);
    /* The text quotes the file, which must not get to control the terminal. */
    for (char *c = problem->text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7F) *c = '?';
    return false;
}
