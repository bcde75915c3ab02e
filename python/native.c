/* tilec._native: tilec.h for Python, with handles in capsules. tilec/_native.pyi lists its functions.
 * Whatever may compile or run a kernel does so without the interpreter's lock. */
#include "arguments.h"

#define UNLOCKED(statement)                                                                                            \
    do {                                                                                                               \
        PyThreadState *thread = PyEval_SaveThread();                                                                   \
        statement;                                                                                                     \
        PyEval_RestoreThread(thread);                                                                                  \
    } while (0)

/* Defines NAME_wrap, which takes ownership of a handle, and the PyArg converter NAME_unwrap. */
#define HANDLE(name, release)                                                                                          \
    static void name##_release(PyObject *capsule) { release(PyCapsule_GetPointer(capsule, #name)); }                   \
    static PyObject *name##_wrap(void *handle) {                                                                       \
        PyObject *capsule = PyCapsule_New(handle, #name, name##_release);                                              \
        if (!capsule) release(handle);                                                                                 \
        return capsule;                                                                                                \
    }                                                                                                                  \
    static int name##_unwrap(PyObject *capsule, void *handle) {                                                        \
        return (*(void **)handle = PyCapsule_GetPointer(capsule, #name)) != NULL;                                      \
    }

static void place_free(Place *place) {
    Py_XDECREF(place->tensor_type);
    Py_XDECREF(place->allocate);
    PyMem_Free(place);
}

/* The package keeps kernels for good, because a CUDA graph may hold their code. Freeing them at exit would only wait
 * for a driver that may be shutting down. */
static void keep(void *handle) { (void)handle; }

HANDLE(program, tilec_program_free)
HANDLE(kernel, keep)
HANDLE(device, keep)
HANDLE(place, place_free)

static PyObject *none_if(bool ok) { return ok ? Py_NewRef(Py_None) : NULL; }

/* Steals `item`. On failure `*tuple` is released and set to NULL. */
static void tuple_put(PyObject **tuple, int index, PyObject *item) {
    if (!item || PyTuple_SetItem(*tuple, index, item)) Py_CLEAR(*tuple);
}

static PyObject *integers_tuple(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) tuple_put(&tuple, i, PyLong_FromLongLong(values[i]));
    return tuple;
}

static PyObject *strings_tuple(const char *const *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) tuple_put(&tuple, i, PyUnicode_FromString(values[i]));
    return tuple;
}

/* ---- Programs and kernels ---- */

static PyObject *native_compile(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *source, *path;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#y", &source, &length, &path)) return NULL;
    tilec_program *program = NULL;
    tilec_log *log = NULL;
    tilec_status status = tilec_compile(source, length, path, &program, &log);
    if (!succeeded(status, log)) {
        tilec_program_free(program);
        return NULL;
    }
    int count = tilec_kernel_count(program);
    PyObject *names = PyTuple_New(count);
    for (int i = 0; names && i < count; i++) tuple_put(&names, i, PyUnicode_FromString(tilec_kernel_name(program, i)));
    return Py_BuildValue("NN", program_wrap(program), names);
}

static PyObject *params_tuple(const tilec_signature *signature) {
    static const char *const accesses[] = {[TILEC_IN] = "in", [TILEC_OUT] = "out", [TILEC_INOUT] = "inout"};
    PyObject *tuple = PyTuple_New(signature->param_count);
    for (int i = 0; tuple && i < signature->param_count; i++) {
        const tilec_param *param = &signature->params[i];
        tilec_type_info type;
        tilec_type_describe(param->type, &type);
        tuple_put(&tuple, i,
                  Py_BuildValue("sssNN", param->name, type.name, accesses[param->access],
                                strings_tuple(param->shape, param->rank), PyBool_FromLong(param->interleaved)));
    }
    return tuple;
}

static PyObject *native_create(PyObject *Py_UNUSED(module), PyObject *args) {
    tilec_program *program;
    PyObject *pairs;
    tilec_kernel_options options = {sizeof options};
    if (!PyArg_ParseTuple(args, "O&sO!sz", program_unwrap, &program, &options.name, &PyTuple_Type, &pairs,
                          &options.pins, &options.cache_directory))
        return NULL;
    options.define_count = (int)PyTuple_Size(pairs);
    tilec_setting *defines = PyMem_Calloc(options.define_count, sizeof *defines);
    if (!(options.defines = defines)) return PyErr_NoMemory();
    bool ok = true;
    for (int i = 0; ok && i < options.define_count; i++)
        ok = PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "ss", &defines[i].name, &defines[i].value);
    tilec_kernel *kernel = NULL;
    if (ok) {
        tilec_log *log = NULL;
        tilec_status status = tilec_kernel_create(program, &options, &kernel, &log);
        ok = succeeded(status, log);
    }
    PyMem_Free(defines);
    if (!ok) {
        tilec_kernel_free(kernel);
        return NULL;
    }
    const tilec_signature *signature = tilec_kernel_signature(kernel);
    return Py_BuildValue("NNN", kernel_wrap(kernel), params_tuple(signature),
                         strings_tuple(signature->dims, signature->dim_count));
}

static PyObject *native_statistics(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tilec_kernel *kernel;
    if (!kernel_unwrap(capsule, &kernel)) return NULL;
    tilec_statistics counts = tilec_kernel_statistics(kernel);
    return Py_BuildValue("{sisisi}", "variants", counts.variants, "compiled", counts.compiled, "shapes", counts.shapes);
}

/* An output's shape, its bytes, and whether the kernel writes all of it. */
static PyObject *native_dense(PyObject *Py_UNUSED(module), PyObject *args) {
    tilec_kernel *kernel;
    int index, count;
    PyObject *values;
    int64_t dims[TILEC_MAX_DIMS];
    if (!PyArg_ParseTuple(args, "O&iO!", kernel_unwrap, &kernel, &index, &PyTuple_Type, &values) ||
        !integers_read(values, dims, TILEC_MAX_DIMS, &count))
        return NULL;
    tilec_arg arg;
    size_t bytes;
    uint64_t overwritten = 0;
    tilec_log *log = NULL;
    tilec_status status = tilec_arg_dense(kernel, index, dims, NULL, &arg, &bytes, &log);
    if (!status) UNLOCKED(status = tilec_overwrites(kernel, dims, &overwritten, &log));
    if (!succeeded(status, log)) return NULL;
    return Py_BuildValue("NKN", integers_tuple(arg.shape, arg.rank), (unsigned long long)bytes,
                         PyBool_FromLong(overwritten >> index & 1));
}

/* ---- Devices ---- */

static PyObject *native_open(PyObject *Py_UNUSED(module), PyObject *args) {
    tilec_device_options options = {sizeof options};
    int kind;
    if (!PyArg_ParseTuple(args, "iiz", &kind, &options.ordinal, &options.target)) return NULL;
    options.kind = kind;
    tilec_device *device = NULL;
    tilec_log *log = NULL;
    tilec_status status = tilec_device_open(&options, &device, &log);
    return succeeded(status, log) ? device_wrap(device) : NULL;
}

static PyObject *native_place(PyObject *Py_UNUSED(module), PyObject *args) {
    Place fields = {0};
    if (!PyArg_ParseTuple(args, "O&iOO", device_unwrap, &fields.device, &fields.ordinal, &fields.tensor_type,
                          &fields.allocate))
        return NULL;
    if (fields.tensor_type != Py_None && !exchange_read(fields.tensor_type, &fields.exchange)) return NULL;
    Place *place = PyMem_Malloc(sizeof *place);
    if (!place) return PyErr_NoMemory();
    *place = fields;
    Py_INCREF(place->tensor_type);
    Py_INCREF(place->allocate);
    return place_wrap(place);
}

static int address_unwrap(PyObject *integer, void *address) {
    *(void **)address = PyLong_AsVoidPtr(integer);
    return !PyErr_Occurred();
}

static PyObject *native_alloc(PyObject *Py_UNUSED(module), PyObject *args) {
    tilec_device *device;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "O&n", device_unwrap, &device, &bytes)) return NULL;
    void *memory = NULL;
    tilec_log *log = NULL;
    tilec_status status = tilec_alloc(device, bytes, &memory, &log);
    return succeeded(status, log) ? PyLong_FromVoidPtr(memory) : NULL;
}

static PyObject *native_free(PyObject *Py_UNUSED(module), PyObject *args) {
    tilec_device *device;
    void *memory;
    if (!PyArg_ParseTuple(args, "O&O&", device_unwrap, &device, address_unwrap, &memory)) return NULL;
    tilec_free(device, memory);
    Py_RETURN_NONE;
}

static PyObject *transfer(PyObject *args, __typeof__(tilec_write) *function) {
    tilec_device *device;
    void *to, *from;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "O&O&O&n", device_unwrap, &device, address_unwrap, &to, address_unwrap, &from, &bytes))
        return NULL;
    tilec_log *log = NULL;
    tilec_status status = function(device, to, from, bytes, &log);
    return none_if(succeeded(status, log));
}

static PyObject *native_write(PyObject *Py_UNUSED(module), PyObject *args) { return transfer(args, tilec_write); }
static PyObject *native_read(PyObject *Py_UNUSED(module), PyObject *args) { return transfer(args, tilec_read); }

/* ---- Calls: each takes a kernel, a place, the arguments and the named dimensions, and then its own ---- */

static bool call_unwrap(Call *call, PyObject *const *args, Py_ssize_t count, Py_ssize_t wanted) {
    if (count != wanted) {
        PyErr_Format(PyExc_TypeError, "expected %zd arguments", wanted);
        return false;
    }
    return kernel_unwrap(args[0], &call->kernel) && place_unwrap(args[1], &call->place) &&
           call_read(call, args[2], args[3]);
}

typedef struct {
    PyObject *allocate, *block;
} Scratch;

/* An exception stays set, and is raised when the launch has failed. */
static void *scratch_allocate(void *user, size_t bytes) {
    Scratch *scratch = user;
    PyGILState_STATE state = PyGILState_Ensure();
    scratch->block = PyObject_CallFunction(scratch->allocate, "n", (Py_ssize_t)bytes);
    PyObject *address = scratch->block ? PyTuple_GetItem(scratch->block, 1) : NULL;
    void *memory = address ? PyLong_AsVoidPtr(address) : NULL;
    PyGILState_Release(state);
    return memory;
}

static bool call_launch(const Call *call, PyObject *stream) {
    Scratch scratch = {call->place->allocate};
    tilec_launch_options options = {sizeof options, .dims = call->dims, .dim_count = call->dim_count,
                                    .allocate = scratch.allocate == Py_None ? NULL : scratch_allocate,
                                    .user = &scratch};
    if (!address_unwrap(stream, &options.stream)) return false;
    tilec_log *log = NULL;
    tilec_status status;
    UNLOCKED(status = tilec_launch(call->kernel, call->place->device, call->args, call->arg_count, &options, &log));
    Py_XDECREF(scratch.block); /* the framework reuses it in stream order */
    return succeeded(status, log);
}

static PyObject *native_launch(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Call call;
    return none_if(call_unwrap(&call, args, count, 5) && call_launch(&call, args[4]));
}

/* Takes a stream in place of dimensions. It launches only if every argument is given and suits the place, and says
 * whether it did: the package's long way round explains or mends anything else. */
static PyObject *native_relaunch(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Call call;
    bool suits = count == 4 && kernel_unwrap(args[0], &call.kernel) && place_unwrap(args[1], &call.place) &&
                 PyTuple_Size(args[2]) == tilec_kernel_signature(call.kernel)->param_count &&
                 call_read(&call, args[2], Py_None);
    for (int i = 0; suits && i < call.arg_count; i++) suits = call.args[i].type != TILEC_NONE;
    if (suits) return call_launch(&call, args[3]) ? Py_NewRef(Py_True) : NULL;
    PyErr_Clear();
    Py_RETURN_FALSE;
}

static PyObject *native_warm(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Call call;
    if (!call_unwrap(&call, args, count, 4)) return NULL;
    tilec_launch_options options = {sizeof options, .dims = call.dims, .dim_count = call.dim_count};
    size_t bytes;
    tilec_log *log = NULL;
    tilec_status status;
    UNLOCKED(status = tilec_workspace_bytes(call.kernel, call.place->device, call.args, call.arg_count, &options,
                                            &bytes, &log));
    return none_if(succeeded(status, log));
}

static PyObject *native_emit(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Call call;
    if (!call_unwrap(&call, args, count, 5)) return NULL;
    long kind = PyLong_AsLong(args[4]);
    if (PyErr_Occurred()) return NULL;
    tilec_request request = {sizeof request,    .device = call.place->device,
                             .dims = call.dims, .dim_count = call.dim_count,
                             .args = call.args, .arg_count = call.arg_count};
    tilec_buffer text = {0};
    tilec_log *log = NULL;
    tilec_status status;
    UNLOCKED(status = tilec_emit(call.kernel, kind, &request, &text, &log));
    PyObject *result = succeeded(status, log) ? PyUnicode_DecodeUTF8(text.data, text.length, "replace") : NULL;
    tilec_buffer_free(&text);
    return result;
}

static PyObject *native_infer(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Call call;
    if (!call_unwrap(&call, args, count, 4)) return NULL;
    int64_t dims[TILEC_MAX_DIMS];
    tilec_log *log = NULL;
    tilec_status status = tilec_infer(call.kernel, call.args, call.arg_count, call.dims, call.dim_count, dims, &log);
    return succeeded(status, log) ? integers_tuple(dims, tilec_kernel_signature(call.kernel)->dim_count) : NULL;
}

static PyObject *native_version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return PyUnicode_FromString(tilec_version());
}

#define METHOD(name, flags) {#name, (PyCFunction)(void (*)(void))native_##name, flags}
static PyMethodDef methods[] = {
    METHOD(version, METH_NOARGS),
    METHOD(compile, METH_VARARGS),
    METHOD(create, METH_VARARGS),
    METHOD(statistics, METH_O),
    METHOD(dense, METH_VARARGS),
    METHOD(open, METH_VARARGS),
    METHOD(place, METH_VARARGS),
    METHOD(alloc, METH_VARARGS),
    METHOD(free, METH_VARARGS),
    METHOD(write, METH_VARARGS),
    METHOD(read, METH_VARARGS),
    METHOD(launch, METH_FASTCALL),
    METHOD(warm, METH_FASTCALL),
    METHOD(emit, METH_FASTCALL),
    METHOD(infer, METH_FASTCALL),
    METHOD(relaunch, METH_FASTCALL),
    {0},
};

#define CONSTANT(name) PyModule_AddIntConstant(module, #name, TILEC_##name)
static int add_constants(PyObject *module) {
    return CONSTANT(GPU) || CONSTANT(SIMULATOR) || CONSTANT(EVALUATOR) || CONSTANT(EMIT_PTX) || CONSTANT(EMIT_HIR) ||
                   CONSTANT(EMIT_TIR) || CONSTANT(EMIT_LLVM) || CONSTANT(EMIT_SCHEDULE)
               ? -1
               : 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_constants}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tilec._native", .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
