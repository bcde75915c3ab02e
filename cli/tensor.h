/* Tensors in host memory, and the files that hold them. A tensor is a tilec_arg whose elements are all in `data`, even
 * at rank 0. Unless a declaration says otherwise it is dense and row-major, with 4-bit elements packed across rows. */
#pragma once

#include "cli/support.h"

typedef tilec_arg Tensor;

tilec_type_info type_info(tilec_type type);

int64_t tensor_count(const Tensor *tensor);
size_t tensor_bytes(const Tensor *tensor);
/* Whether the size is small enough that no arithmetic on it overflows, even with lengths of 0 left out. */
bool tensor_is_addressable(const Tensor *tensor);
/* Zero bits, in the shape of `like`. Its data comes from `allocate`. */
Tensor tensor_new(tilec_type type, const Tensor *like);
/* Converts as `as` does, or keeps the bits if the types are the same. Either may have any layout. */
void tensor_copy(const Tensor *to, const Tensor *from);
/* A new tensor, from one of any layout. */
Tensor tensor_converted(const Tensor *from, tilec_type type);
/* The elements as doubles, from `allocate`. */
double *tensor_values(const Tensor *tensor);
/* "bf16[3, 4]" */
const char *tensor_type_text(const Tensor *tensor);
/* An element with all the digits that its type holds. */
const char *tensor_element_text(const Tensor *tensor, int64_t position);
void tensor_coordinates(const Tensor *tensor, int64_t position, int64_t *coordinates);
/* "3, 4" */
const char *integers_text(const int64_t *values, int count);
json_t *json_from_integers(const int64_t *values, int count);

/* The readers trust nothing in a file, and never end the program. The tensor that they give points into the file's
 * data, which they may rewrite, and may be strided. Where a format leaves the type open, `wanted` settles it. */
typedef struct {
    char text[320];
} Problem;

/* Fills in the problem, and gives false. */
bool problem_set(Problem *problem, const char *format, ...) PRINTF(2);

bool npy_recognize(const File *file);
bool npy_read(const File *file, tilec_type wanted, Tensor *tensor, Problem *problem);
File npy_encode(const char *path, const Tensor *tensor);

typedef struct {
    json_t *entries; /* by name, without the metadata; the caller frees it */
    char *data;
    size_t length;
} Safetensors;

bool safetensors_recognize(const File *file);
bool safetensors_open(const File *file, Safetensors *archive, Problem *problem);
bool safetensors_read(const Safetensors *archive, const char *name, tilec_type wanted, Tensor *tensor,
                      Problem *problem);
File safetensors_encode(const char *path, const char *const *names, const Tensor *tensors, int count);
