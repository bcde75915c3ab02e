/* Python objects as the arguments of a launch. */
#pragma once

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000 /* one binary for Python 3.10 and later */
#include <Python.h>

#include "tilec.h"

/* Where a call's arrays live. The exchange table and `tensor_type` are set if the framework has DLPack's C exchange
 * API; otherwise the package has already turned each array into (address, (code, bits, lanes), shape, strides). */
typedef struct {
    tilec_device *device;
    int ordinal;
    PyObject *tensor_type;
    const struct Exchange *exchange;
    PyObject *allocate; /* bytes -> (owner, address), or None to let the library allocate scratch memory */
} Place;

/* It borrows from the Python objects that it was read from. */
typedef struct {
    tilec_kernel *kernel;
    const Place *place;
    int arg_count, dim_count;
    tilec_arg args[TILEC_MAX_PARAMS];
    tilec_size dims[TILEC_MAX_DIMS];
} Call;

/* These return false with an exception set. */
bool exchange_read(PyObject *tensor_type, const struct Exchange **exchange);
bool call_read(Call *call, PyObject *args, PyObject *dims);
bool integers_read(PyObject *tuple, int64_t *values, int limit, int *count);
/* Turns the outcome of a library call into an exception or a warning, and frees the log. */
bool succeeded(tilec_status status, tilec_log *log);
