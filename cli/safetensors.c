/* The safetensors format: the header's length in 8 bytes, a JSON header that gives each tensor's type, shape and range
 * of bytes, and the elements, little-endian and row-major. */
#include "cli/tensor.h"

#include <inttypes.h>

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 16 << 20 };

/* A name is read as its first row, and a type is written as `stored`, where that is set. */
static const struct {
    const char *name;
    tilec_type type, stored;
} dtypes[] = {
    {"BOOL", TILEC_BOOL},
    {"I8", TILEC_I8},
    {"U8", TILEC_U8},
    {"I16", TILEC_I16},
    {"U16", TILEC_U16},
    {"I32", TILEC_I32},
    {"U32", TILEC_U32},
    {"I64", TILEC_I64},
    {"U64", TILEC_U64},
    {"F16", TILEC_F16},
    {"BF16", TILEC_BF16},
    {"F32", TILEC_F32},
    {"F64", TILEC_F64},
    {"F8_E4M3", TILEC_FP8E4M3},
    {"F8_E5M2", TILEC_FP8E5M2},
    {"F8_E8M0", TILEC_UE8M0},
    {"F4", TILEC_FP4E2M1},
    {"F32", TILEC_TF32, TILEC_F32},
    {"F8_E4M3", TILEC_UE4M3, TILEC_FP8E4M3},
    {"I8", TILEC_I4, TILEC_I8},
    {"I8", TILEC_U4, TILEC_I8}, /* U8 would be read back as pairs */
};

bool safetensors_recognize(const File *file) { return file->length > LENGTH_BYTES && file->data[LENGTH_BYTES] == '{'; }

bool safetensors_open(const File *file, Safetensors *archive, Problem *problem) {
    if (!safetensors_recognize(file)) return problem_set(problem, "it is not a safetensors file");
    uint64_t header_bytes;
    memcpy(&header_bytes, file->data, LENGTH_BYTES);
    if (header_bytes > MAX_HEADER_BYTES)
        return problem_set(problem, "its header of %" PRIu64 " bytes is over the limit of %d MiB", header_bytes,
                           MAX_HEADER_BYTES >> 20);
    if (header_bytes > file->length - LENGTH_BYTES) return problem_set(problem, "it is truncated inside its header");

    json_error_t error;
    json_t *entries =
        json_loadb(file->data + LENGTH_BYTES, header_bytes, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!entries) return problem_set(problem, "its header is not valid JSON: %s", error.text);
    json_object_del(entries, "__metadata__");
    size_t start = LENGTH_BYTES + header_bytes;
    *archive = (Safetensors){entries, file->data + start, file->length - start};
    return true;
}

static bool read_shape(const json_t *shape, Tensor *tensor, Problem *problem) {
    if (!json_is_array(shape)) return problem_set(problem, "its shape is not a list");
    if (json_array_size(shape) > TILEC_MAX_RANK)
        return problem_set(problem, "it has more than %d axes", TILEC_MAX_RANK);
    for (; tensor->rank < (int)json_array_size(shape); tensor->rank++) {
        const json_t *length = json_array_get(shape, tensor->rank);
        if (!json_is_integer(length) || json_integer_value(length) < 0)
            return problem_set(problem, "its shape holds something other than a length");
        tensor->shape[tensor->rank] = json_integer_value(length);
    }
    return tensor_is_addressable(tensor) || problem_set(problem, "its shape is too large");
}

/* Checkpoints keep quantized weights and their scales as plain bytes, with 4-bit types in pairs along the last axis. */
static void reinterpret_bytes(Tensor *tensor, tilec_type wanted) {
    tilec_type_info info = type_info(wanted);
    if (tensor->type != TILEC_U8 || tensor->rank == 0 || !(info.bits == 4 || (info.bits == 8 && info.is_float))) return;
    tensor->type = wanted;
    tensor->shape[tensor->rank - 1] *= 8 / info.bits;
}

bool safetensors_read(const Safetensors *archive, const char *name, tilec_type wanted, Tensor *tensor,
                      Problem *problem) {
    *tensor = (Tensor){0};
    json_t *entry = json_object_get(archive->entries, name), *shape;
    if (!entry) return problem_set(problem, "it has no tensor named `%s`", name);
    const char *dtype;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets",
                       &begin, &end))
        return problem_set(problem, "its entry for `%s` is malformed: %s", name, error.text);
    for (int i = 0; i < COUNT(dtypes) && !tensor->type; i++)
        if (strcmp(dtype, dtypes[i].name) == 0) tensor->type = dtypes[i].type;
    if (!tensor->type) return problem_set(problem, "its type `%s` is not supported", dtype);
    if (!read_shape(shape, tensor, problem)) return false;

    if (begin < 0 || end < begin || (size_t)(end - begin) != tensor_bytes(tensor))
        return problem_set(problem, "its shape needs %zu bytes, but its offsets are %lld and %lld",
                           tensor_bytes(tensor), begin, end);
    if ((size_t)end > archive->length)
        return problem_set(problem, "it is truncated: `%s` ends at byte %lld of its data, and it has %zu", name, end,
                           archive->length);
    tensor->data = archive->data + begin;
    reinterpret_bytes(tensor, wanted);
    return true;
}

/* Sets the type that the tensor is stored as, and gives its name. */
static const char *choose_dtype(Tensor *stored) {
    /* F4 is only defined for rows of whole bytes. */
    if (stored->type == TILEC_FP4E2M1 && stored->shape[stored->rank - 1] % 2) stored->type = TILEC_F32;
    int i = 0;
    while (dtypes[i].type != stored->type) i++;
    if (dtypes[i].stored) stored->type = dtypes[i].stored;
    return dtypes[i].name;
}

File safetensors_encode(const char *path, const char *const *names, const Tensor *tensors, int count) {
    Tensor *stored = memcpy(allocate(count, sizeof *stored), tensors, count * sizeof *stored);
    size_t *begins = allocate(count, sizeof *begins), end = 0;
    json_t *entries = json_object();
    /* The format allows no gaps, so the widest elements go first to keep all of them aligned. */
    for (int bits = 64; bits >= 4; bits /= 2)
        for (int i = 0; i < count; i++) {
            Tensor tensor = tensors[i];
            const char *dtype = choose_dtype(&tensor);
            if (type_info(tensor.type).bits != bits) continue;
            stored[i] = tensor;
            begins[i] = end;
            end += tensor_bytes(&tensor);
            json_object_set_new(entries, names[i],
                                json_pack("{s:s, s:o, s:[II]}", "dtype", dtype, "shape",
                                          json_from_integers(tensor.shape, tensor.rank), "data_offsets",
                                          (json_int_t)begins[i], (json_int_t)end));
        }

    uint64_t header_bytes = (json_dumpb(entries, NULL, 0, JSON_COMPACT) + 7) / 8 * 8;
    size_t start = LENGTH_BYTES + header_bytes;
    File file = {path, allocate(start + end, 1), start + end};
    memcpy(file.data, &header_bytes, LENGTH_BYTES);
    json_dumpb(entries, memset(file.data + LENGTH_BYTES, ' ', header_bytes), header_bytes, JSON_COMPACT);
    json_decref(entries);
    for (int i = 0; i < count; i++) {
        stored[i].data = file.data + start + begins[i];
        tensor_copy(&stored[i], &tensors[i]);
    }
    return file;
}
