/* The VALUE of NAME=VALUE: a file, a list, a number or a distribution, as a tensor of the parameter's type. */
#include "cli/job.h"

#include <errno.h>
#include <math.h>

static bool is_number(const char *text) { return parse_float(text, &(double){0}); }

bool value_recognize(const char *text) {
    return is_number(text) || random_recognize(text) || (text[0] == '[' && ends_with(text, "]")) ||
           ends_with(text, ".npy") || ends_with(text, ".safetensors") || strstr(text, ".safetensors#");
}

/* Floats are expected to round. An integer that changes is more likely a mistake: gives the first, or -1. */
static int64_t first_changed_integer(const Tensor *converted, const Tensor *source) {
    if (type_info(converted->type).is_float || converted->type == source->type) return -1;
    double *before = tensor_values(source), *after = tensor_values(converted);
    int64_t count = tensor_count(source), i = 0;
    while (i < count && before[i] == after[i]) i++;
    release(before);
    release(after);
    return i < count ? i : -1;
}

/* `path` is NULL for what was typed on the command line. */
static Tensor convert_for(const tilec_param *param, const Tensor *source, const char *path) {
    if (param->rank == 0 && tensor_count(source) != 1)
        fail("`%s` is a scalar, but %s is %s", param->name, path ? path : "its value", tensor_type_text(source));
    if (param->rank > 0 && param->rank != source->rank)
        fail("`%s` has %d %s, but %s is %s", param->name, param->rank, param->rank == 1 ? "axis" : "axes",
             path ? path : "its value", tensor_type_text(source));
    Tensor tensor = tensor_converted(source, param->type);
    int64_t changed = first_changed_integer(&tensor, source);
    const char *type = type_info(param->type).name;
    if (changed >= 0) {
        Tensor dense = tensor_converted(source, source->type);
        const char *before = tensor_element_text(&dense, changed);
        if (!path) fail("`%s` is %s, which cannot hold %s", param->name, type, before);
        warn("`%s` is %s, so the %s in %s becomes %s", param->name, type, before, path,
             tensor_element_text(&tensor, changed));
    }
    tensor.rank = param->rank;
    return tensor;
}

Tensor value_from_archive(const tilec_param *param, const char *path, const Safetensors *archive, const char *key) {
    Tensor stored;
    Problem problem;
    if (!safetensors_read(archive, key, param->type, &stored, &problem))
        fail("cannot read `%s` from %s: %s", param->name, path, problem.text);
    return convert_for(param, &stored, path);
}

static Tensor read_safetensors(const tilec_param *param, const File *file, const char *key) {
    Safetensors archive;
    Problem problem;
    if (!safetensors_open(file, &archive, &problem))
        fail("cannot read `%s` from %s: %s", param->name, file->path, problem.text);
    if (!key && json_object_size(archive.entries) == 1) key = json_object_iter_key(json_object_iter(archive.entries));
    Tensor tensor = value_from_archive(param, file->path, &archive, key ? key : param->name);
    json_decref(archive.entries);
    return tensor;
}

static Tensor read_npy(const tilec_param *param, const File *file) {
    Tensor stored;
    Problem problem;
    if (!npy_read(file, param->type, &stored, &problem))
        fail("cannot read `%s` from %s: %s", param->name, file->path, problem.text);
    /* NumPy lacks these types, so people save their bits as integers. */
    tilec_type_info from = type_info(stored.type), to = type_info(param->type);
    bool maybe_bits = param->type == TILEC_BF16 ? from.bits == 16 && !from.is_float
                                                : stored.type == TILEC_U8 && to.is_float && to.bits <= 8;
    if (maybe_bits)
        warn("the %s in %s is converted to %s as numbers; if it holds bits, save it with .view('V%d')", from.name,
             file->path, to.name, from.bits / 8);
    return convert_for(param, &stored, file->path);
}

static const char *why_unreadable(const File *file) {
    if (file->length == 0) return "it is empty";
    if (strncmp(file->data, "PK\3\4", 4) == 0)
        return "it is a zip archive, as numpy.savez and torch.save write; use numpy.save or safetensors";
    if (strncmp(file->data, "version https://git-lfs", 23) == 0) return "it is a Git LFS pointer; run `git lfs pull`";
    return "it is neither a .npy nor a safetensors file";
}

static Tensor read_file(const tilec_param *param, const char *text) {
    const char *key = strstr(text, ".safetensors#");
    if (key) key = strchr(key, '#') + 1;
    File file = file_read(key ? formatted("%.*s", (int)(key - 1 - text), text) : text, SIZE_MAX);
    if (!npy_recognize(&file) && !safetensors_recognize(&file))
        fail("cannot read `%s` from %s: %s", param->name, file.path, why_unreadable(&file));
    Tensor tensor = npy_recognize(&file) ? read_npy(param, &file) : read_safetensors(param, &file, key);
    release(file.data);
    return tensor;
}

/* Appends the numbers in `list`, or gives false if it does not have the tensor's shape from `axis` on. */
static bool flatten(json_t *list, const Tensor *tensor, int axis, json_t *numbers) {
    if (axis == tensor->rank)
        return (json_is_number(list) || json_is_boolean(list)) && json_array_append(numbers, list) == 0;
    if (!json_is_array(list) || (int64_t)json_array_size(list) != tensor->shape[axis]) return false;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!flatten(json_array_get(list, i), tensor, axis + 1, numbers)) return false;
    return true;
}

static Tensor read_list(const tilec_param *param, const char *text) {
    json_error_t error;
    json_t *list = json_loads(text, 0, &error), *numbers = json_array();
    if (!list) fail_usage("the list for `%s` is malformed: %s", param->name, error.text);
    Tensor shape = {0};
    for (json_t *first = list; json_is_array(first) && shape.rank < TILEC_MAX_RANK; first = json_array_get(first, 0))
        shape.shape[shape.rank++] = (int64_t)json_array_size(first);
    if (!flatten(list, &shape, 0, numbers))
        fail_usage("the list for `%s` must hold numbers, in rows of equal length", param->name);

    bool floats = false; /* integers stay integers, since a double cannot hold all of them */
    for (size_t i = 0; i < json_array_size(numbers); i++) floats |= json_is_real(json_array_get(numbers, i));
    Tensor tensor = tensor_new(floats ? TILEC_F64 : TILEC_I64, &shape);
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        json_t *number = json_array_get(numbers, i);
        if (floats) ((double *)tensor.data)[i] = json_is_true(number) ? 1 : json_number_value(number);
        else ((int64_t *)tensor.data)[i] = json_is_true(number) ? 1 : json_integer_value(number);
    }
    json_decref(list);
    json_decref(numbers);
    return convert_for(param, &tensor, NULL);
}

static const char *bool_as_number(const char *text) {
    return strcasecmp(text, "true") == 0 ? "1" : strcasecmp(text, "false") == 0 ? "0" : text;
}

Tensor value_read(const tilec_param *param, const char *text) {
    if (is_number(bool_as_number(text)) || random_recognize(text)) return (Tensor){0};
    if (text[0] == '[' && !ends_with(text, ".npy")) return read_list(param, text);
    if (param->rank == 0 && !value_recognize(text)) fail_usage("`%s` takes a number, not `%s`", param->name, text);
    return read_file(param, text);
}

void value_generate(const Job *job, int param, const char *text) {
    if (random_recognize(text)) return random_fill(job, param, text);
    text = bool_as_number(text);
    union {
        int64_t i;
        uint64_t u;
        double f;
    } number;
    Tensor typed = {TILEC_I64, &number};
    const Tensor *tensor = &job->values[param];
    if (type_info(tensor->type).is_float || !parse_integer(text, &number.i)) {
        char *end;
        errno = 0;
        number.u = strtoull(text, &end, 0);
        typed.type = tensor->type == TILEC_U64 && !*end && !errno && text[0] != '-' ? TILEC_U64 : TILEC_F64;
        if (typed.type == TILEC_F64) parse_float(text, &number.f);
    }
    Tensor element = convert_for(&(tilec_param){job->signature->params[param].name, tensor->type}, &typed, NULL);
    Tensor repeated = *tensor;
    repeated.data = element.data;
    repeated.strided = true;
    tensor_copy(tensor, &repeated);
}
