/* Python objects as the arguments of a launch. Whether they suit the kernel is the library's to say. */
#include "arguments.h"

#include <dlpack/dlpack.h>

/* DLPackExchangeAPI of DLPack 1.2, which is newer than the header that distributions ship. */
typedef struct Exchange {
    uint32_t major, minor;
    const struct Exchange *previous;
    void *allocate, *export_managed, *import_managed;
    int (*view)(void *object, DLTensor *tensor);
} Exchange;

bool succeeded(tilec_status status, tilec_log *log) {
    if (!status && !log) return true;
    PyObject *errors = PyErr_Occurred() ? NULL : PyImport_ImportModule("tilec.errors");
    PyObject *result = errors ? PyObject_CallMethod(errors, "report", "iy", status, tilec_log_text(log)) : NULL;
    tilec_log_free(log);
    Py_XDECREF(errors);
    Py_XDECREF(result);
    return result;
}

bool exchange_read(PyObject *tensor_type, const Exchange **exchange) {
    PyObject *capsule = PyObject_GetAttrString(tensor_type, "__dlpack_c_exchange_api__");
    const Exchange *table = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    if (!table) return false;
    while (table && table->major != 1) table = table->previous;
    *exchange = table;
    if (table && table->view) return true;
    PyErr_Format(PyExc_TypeError, "%R does not offer version 1 of DLPack's exchange API", tensor_type);
    return false;
}

bool integers_read(PyObject *tuple, int64_t *values, int limit, int *count) {
    Py_ssize_t length = PyTuple_Size(tuple);
    if (length > limit) PyErr_Format(PyExc_ValueError, "%zd axes are more than the limit of %d", length, limit);
    for (int i = 0; i < length && !PyErr_Occurred(); i++) values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    *count = (int)length;
    return !PyErr_Occurred();
}

static bool wrong_type(const tilec_param *param, const char *wanted, PyObject *value) {
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "`%s` must be %s, not %R", param->name, wanted, (PyObject *)Py_TYPE(value));
    return false;
}

static bool scalar_read(const tilec_param *param, PyObject *value, tilec_arg *arg) {
    tilec_type_info type;
    tilec_type_describe(param->type, &type);
    if (type.is_float) {
        *arg = (tilec_arg){TILEC_F64, .scalar.f = PyFloat_AsDouble(value)};
        return !PyErr_Occurred() || wrong_type(param, "a number", value);
    }
    PyObject *integer = PyNumber_Index(value);
    if (!integer) return wrong_type(param, "an integer", value);
    int overflow;
    *arg = (tilec_arg){TILEC_I64, .scalar.i = PyLong_AsLongLongAndOverflow(integer, &overflow)};
    if (overflow) *arg = (tilec_arg){TILEC_U64, .scalar.i = (int64_t)PyLong_AsUnsignedLongLong(integer)};
    Py_DECREF(integer);
    if (!PyErr_Occurred()) return true;
    PyErr_Format(PyExc_OverflowError, "`%s` does not fit in %s", param->name, type.name);
    return false;
}

static bool tensor_view(const Place *place, const tilec_param *param, PyObject *value, DLTensor *tensor) {
    if (!PyObject_TypeCheck(value, (PyTypeObject *)place->tensor_type))
        return wrong_type(param, "an array of the same framework as the first", value);
    if (place->exchange->view(value, tensor)) return false;
    DLDeviceType wanted = place->ordinal < 0 ? kDLCPU : kDLCUDA;
    if (tensor->device.device_type == wanted && (place->ordinal < 0 || tensor->device.device_id == place->ordinal))
        return true;
    PyErr_Format(PyExc_ValueError, "`%s` is not on the same device as the first array", param->name);
    return false;
}

static bool description_read(PyObject *value, DLTensor *tensor) {
    unsigned long long address;
    PyObject *shape, *strides;
    if (!PyArg_ParseTuple(value, "K(bbH)O!O!", &address, &tensor->dtype.code, &tensor->dtype.bits, &tensor->dtype.lanes,
                          &PyTuple_Type, &shape, &PyTuple_Type, &strides))
        return false;
    tensor->data = (void *)(uintptr_t)address;
    return integers_read(shape, tensor->shape, TILEC_MAX_RANK, &tensor->ndim) &&
           integers_read(strides, tensor->strides, TILEC_MAX_RANK, &tensor->ndim);
}

static bool tensor_read(Call *call, int index, const tilec_param *param, PyObject *value) {
    int64_t shape[TILEC_MAX_RANK], strides[TILEC_MAX_RANK];
    DLTensor tensor = {.shape = shape, .strides = strides};
    if (!(call->place->exchange ? tensor_view(call->place, param, value, &tensor) : description_read(value, &tensor)))
        return false;
    tilec_log *log = NULL;
    tilec_status status = tilec_arg_dlpack(call->kernel, index, &tensor, &call->args[index], &log);
    return succeeded(status, log);
}

static bool dims_read(Call *call, PyObject *dims) {
    call->dim_count = 0;
    PyObject *name, *value;
    for (Py_ssize_t at = 0;
         dims != Py_None && call->dim_count < TILEC_MAX_DIMS && PyDict_Next(dims, &at, &name, &value);) {
        tilec_size *dim = &call->dims[call->dim_count++];
        if (!(dim->name = PyUnicode_AsUTF8AndSize(name, NULL))) return false;
        dim->value = PyLong_AsLongLong(value);
        if (PyErr_Occurred()) return false;
    }
    return true;
}

bool call_read(Call *call, PyObject *args, PyObject *dims) {
    const tilec_signature *signature = tilec_kernel_signature(call->kernel);
    call->arg_count = signature->param_count;
    for (int i = 0; i < signature->param_count; i++) {
        const tilec_param *param = &signature->params[i];
        PyObject *value = PyTuple_GetItem(args, i);
        if (!value) return false;
        if (value == Py_None) call->args[i] = (tilec_arg){TILEC_NONE};
        else if (!(param->rank ? tensor_read(call, i, param, value) : scalar_read(param, value, &call->args[i])))
            return false;
    }
    return dims_read(call, dims);
}
