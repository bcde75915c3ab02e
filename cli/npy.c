/* NumPy's .npy format, versions 1 to 3: a magic string, a version, the header's length, a header that is a Python
 * dictionary, and the elements. */
#include "cli/tensor.h"

#include <ctype.h>
#include <inttypes.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = 6, HEADER_ALIGNMENT = 64 };

static const struct {
    const char *code;
    tilec_type type;
    bool read_only; /* what the ml_dtypes package writes, but NumPy cannot load as numbers */
} codes[] = {
    {"b1", TILEC_BOOL}, {"i1", TILEC_I8},  {"u1", TILEC_U8},         {"i2", TILEC_I16},           {"u2", TILEC_U16},
    {"i4", TILEC_I32},  {"u4", TILEC_U32}, {"i8", TILEC_I64},        {"u8", TILEC_U64},           {"f2", TILEC_F16},
    {"f4", TILEC_F32},  {"f8", TILEC_F64}, {"V2", TILEC_BF16, true}, {"f1", TILEC_FP8E5M2, true},
};

typedef struct {
    const char *at, *end;
    char descr[16];
    bool fortran_order;
    Tensor *tensor;
    Problem *problem;
} Header;

static bool malformed(Header *header) {
    int length = (int)MIN(header->end - header->at, 20);
    return problem_set(header->problem, "its header is malformed at `%.*s`", length, header->at);
}

static bool take(Header *header, const char *word) {
    while (header->at < header->end && isspace((unsigned char)*header->at)) header->at++;
    size_t length = strlen(word);
    if ((size_t)(header->end - header->at) < length || memcmp(header->at, word, length) != 0) return false;
    header->at += length;
    return true;
}

static bool take_string(Header *header, char *text, size_t capacity) {
    if (!take(header, "'") && !take(header, "\"")) return false;
    const char *close = memchr(header->at, header->at[-1], MIN((size_t)(header->end - header->at), capacity));
    if (!close) return false;
    snprintf(text, capacity, "%.*s", (int)(close - header->at), header->at);
    header->at = close + 1;
    return true;
}

static bool take_length(Header *header, int64_t *length) {
    take(header, "");
    const char *start = header->at;
    for (*length = 0; header->at < header->end && isdigit((unsigned char)*header->at); header->at++)
        *length = MIN(*length, INT64_MAX / 16) * 10 + (*header->at - '0'); /* saturates far above any real length */
    if (header->at == start) return false;
    take(header, "L"); /* Python 2 */
    return true;
}

static bool read_descr(Header *header) {
    if (take(header, "[")) return problem_set(header->problem, "it holds records; save one of their fields");
    return take_string(header, header->descr, sizeof header->descr) || malformed(header);
}

static bool read_order(Header *header) {
    header->fortran_order = take(header, "True");
    return header->fortran_order || take(header, "False") || malformed(header);
}

static bool read_shape(Header *header) {
    Tensor *tensor = header->tensor;
    if (!take(header, "(")) return malformed(header);
    while (!take(header, ")")) {
        if (tensor->rank == TILEC_MAX_RANK)
            return problem_set(header->problem, "it has more than %d axes", TILEC_MAX_RANK);
        if (!take_length(header, &tensor->shape[tensor->rank++])) return malformed(header);
        if (!take(header, ",")) return take(header, ")") || malformed(header);
    }
    return true;
}

static bool read_dictionary(Header *header) {
    struct {
        const char *key;
        bool (*read)(Header *);
        bool seen;
    } fields[] = {{"descr", read_descr}, {"fortran_order", read_order}, {"shape", read_shape}};
    if (!take(header, "{")) return malformed(header);
    while (!take(header, "}")) {
        char key[16];
        if (!take_string(header, key, sizeof key) || !take(header, ":")) return malformed(header);
        int i = 0;
        while (i < COUNT(fields) && strcmp(key, fields[i].key) != 0) i++;
        if (i == COUNT(fields) || fields[i].seen)
            return problem_set(header->problem, "its header has an unknown or repeated key `%s`", key);
        if (!fields[i].read(header)) return false;
        fields[i].seen = true;
        take(header, ",");
    }
    for (int i = 0; i < COUNT(fields); i++)
        if (!fields[i].seen) return problem_set(header->problem, "its header lacks `%s`", fields[i].key);
    return true;
}

static bool find_type(Header *header, tilec_type wanted) {
    const char *code = header->descr + (header->descr[0] && strchr("<>|=", header->descr[0]));
    for (int i = 0; i < COUNT(codes); i++)
        if (strcmp(code, codes[i].code) == 0) header->tensor->type = codes[i].type;
    if (header->tensor->type) return true;
    if (strcmp(code, "V1") != 0)
        return problem_set(header->problem,
                           "its type `%s` is not supported; save it as bool, integers or floats of up to 64 bits",
                           header->descr);

    /* ml_dtypes saves all its other types under this one code, an element to a byte. */
    header->tensor->type = wanted;
    tilec_type_info info = type_info(wanted);
    if (info.bits == 4 || (info.bits == 8 && info.is_float && wanted != TILEC_FP8E5M2)) return true;
    return problem_set(
        header->problem,
        "it holds an 8- or 4-bit type that the file does not name, and that cannot be %s; save it as float32",
        info.name);
}

static void swap_bytes(char *data, size_t bytes, size_t element_bytes) {
    for (char *element = data; element < data + bytes; element += element_bytes)
        for (char *low = element, *high = element + element_bytes - 1; low < high; low++, high--) {
            char held = *low;
            *low = *high;
            *high = held;
        }
}

static bool pack_nibbles(uint8_t *data, size_t count, Problem *problem) {
    for (size_t i = 0; i < count; i++) {
        uint8_t code = data[i];
        if (code > 15) return problem_set(problem, "it does not hold 4-bit elements: element %zu is 0x%02X", i, code);
        data[i / 2] = i % 2 ? data[i / 2] | code << 4 : code;
    }
    return true;
}

static bool read_elements(Header *header, char *data, size_t length) {
    Tensor *tensor = header->tensor;
    if (!tensor_is_addressable(tensor)) return problem_set(header->problem, "its shape is too large");
    int bits = type_info(tensor->type).bits;
    size_t element_bytes = (bits + 7) / 8, bytes = tensor_count(tensor) * element_bytes;
    if (length != bytes)
        return problem_set(header->problem, "it %s: its shape needs %zu bytes of data, and it has %zu",
                           length < bytes ? "is truncated" : "has data past its array", bytes, length);
    tensor->data = data;
    if (header->descr[0] == '>') swap_bytes(data, bytes, element_bytes);
    if (header->fortran_order) {
        int64_t stride = 1;
        for (int axis = 0; axis < tensor->rank; stride *= tensor->shape[axis++]) tensor->strides[axis] = stride;
    }
    return bits != 4 || pack_nibbles((uint8_t *)data, bytes, header->problem);
}

bool npy_recognize(const File *file) {
    return file->length >= MAGIC_BYTES && memcmp(file->data, magic, MAGIC_BYTES) == 0;
}

bool npy_read(const File *file, tilec_type wanted, Tensor *tensor, Problem *problem) {
    *tensor = (Tensor){0};
    if (!npy_recognize(file)) return problem_set(problem, "it is not a .npy file");
    const uint8_t *version = (const uint8_t *)file->data + MAGIC_BYTES;
    if (file->length < MAGIC_BYTES + 6) return problem_set(problem, "it is truncated inside its header");
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return problem_set(problem, "its format version is %d.%d; only 1.0 to 3.0 are known", version[0], version[1]);

    size_t length_bytes = version[0] == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes, header_bytes = 0;
    memcpy(&header_bytes, version + 2, length_bytes);
    if (header_bytes > file->length - start) return problem_set(problem, "it is truncated inside its header");
    char *data = file->data + start + header_bytes;
    Header header = {file->data + start, data, .tensor = tensor, .problem = problem};
    return read_dictionary(&header) && find_type(&header, wanted) &&
           read_elements(&header, data, file->length - start - header_bytes);
}

static const char *numpy_code(tilec_type type) {
    for (int i = 0; i < COUNT(codes); i++)
        if (codes[i].type == type && !codes[i].read_only) return codes[i].code;
    return NULL;
}

File npy_encode(const char *path, const Tensor *tensor) {
    Tensor stored = *tensor;
    if (!numpy_code(stored.type)) stored.type = type_info(stored.type).is_float ? TILEC_F32 : TILEC_I32;
    const char *dictionary = formatted("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
                                       type_info(stored.type).bits == 8 ? '|' : '<', numpy_code(stored.type),
                                       integers_text(stored.shape, stored.rank), stored.rank == 1 ? "," : "");
    size_t start = MAGIC_BYTES + 4, end = ((start + strlen(dictionary)) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT;
    int header_bytes = (int)(end - start);
    File file = {path, allocate(end + tensor_bytes(&stored) + 1, 1), end + tensor_bytes(&stored)};
    snprintf(file.data, end + 1, "%s%c%c%c%c%-*s\n", magic, 1, 0, header_bytes & 0xFF, header_bytes >> 8,
             header_bytes - 1, dictionary);
    stored.data = file.data + end;
    tensor_copy(&stored, tensor);
    return file;
}
