/* tilec: compiles tile kernels and launches them. This header is the whole C interface, and its manual.
 *
 *     tilec_program *program = NULL;  tilec_kernel *gemm = NULL;  tilec_device *gpu = NULL;  tilec_log *log = NULL;
 *     tilec_arg args[] = {{TILEC_BF16, a, 2, {M, K}}, {TILEC_BF16, b, 2, {N, K}}, {TILEC_BF16, c, 2, {M, N}}};
 *     tilec_launch_options options = {sizeof options, stream};
 *     if (tilec_compile(source, strlen(source), "gemm.tile", &program, &log) ||
 *         tilec_kernel_create(program, NULL, &gemm, &log) ||
 *         tilec_device_open(NULL, &gpu, &log) ||
 *         tilec_launch(gemm, gpu, args, 3, &options, &log))
 *         fputs(tilec_log_text(log), stderr);
 *
 * Errors. A call that can fail returns a status, and then leaves its outputs NULL or zero. Its last parameter, `log`,
 * may be NULL. Otherwise *log must be NULL or an earlier log: a call with errors or warnings frees that one and stores
 * its own, and a call with nothing to say leaves it alone. The library never prints, exits or aborts.
 *
 * Ownership. Each handle has a function that frees it, which accepts NULL. Handles keep alive what they were made
 * from, so they may be freed in any order. Whatever is passed in is copied, unless the declaration says otherwise.
 *
 * Threads. Any number of threads may share any handle, until one of them frees it.
 *
 * Options. Zero means the default in every field, and so does a NULL pointer to the options. `struct_size` must be the
 * struct's sizeof: structs grow only at their end, and enumerations keep their numbers.
 *
 * Libraries. libtilec has everything. libtilec_loader has no compiler and runs bundles on a GPU; it lacks the functions
 * marked [compiler]. Neither links against CUDA: the driver is opened when a GPU is. */
#ifndef TILEC_H
#define TILEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TILEC_API __attribute__((visibility("default")))

enum { TILEC_MAX_RANK = 8, TILEC_MAX_PARAMS = 64, TILEC_MAX_DIMS = 64 };

TILEC_API const char *tilec_version(void);

/* ---- Errors ---- */

typedef enum {
    TILEC_OK = 0,
    TILEC_BAD_ARGUMENT = 1, /* a tensor, an option or a name does not fit */
    TILEC_BAD_SOURCE = 2,   /* the program, a define or a pin is rejected, or a bundle is damaged */
    TILEC_NO_MEMORY = 3,    /* on the host or the device */
    TILEC_DRIVER = 4,       /* the CUDA driver refused a call */
    TILEC_INTERNAL = 5,     /* a bug in tilec */
    TILEC_NO_DEVICE = 6,    /* no driver, no such GPU, or no code for it */
    TILEC_FAULT = 7,        /* the simulator or the evaluator caught the kernel in a race or a bad access */
} tilec_status;

typedef enum { TILEC_ERROR = 0, TILEC_WARNING = 1, TILEC_NOTE = 2 } tilec_severity;

typedef struct {
    tilec_severity severity;  /* a note belongs to the error or warning before it */
    int line, column, length; /* from 1, in characters; line 0 means no place in the source */
    const char *message;
} tilec_diagnostic;

typedef struct tilec_log tilec_log;

/* Lines that end in newlines: `file:line:column: error: ...` with the source and a caret, or `error: ...` where the
 * source is not at fault. These results last as long as the log; a NULL log is empty. */
TILEC_API const char *tilec_log_text(const tilec_log *log);
TILEC_API const tilec_diagnostic *tilec_log_diagnostics(const tilec_log *log, int *count);
TILEC_API void tilec_log_free(tilec_log *log);

/* ---- Arguments ---- */

typedef enum {
    TILEC_NONE = 0, /* an argument that is not given yet: see tilec_infer */
    TILEC_BOOL = 1,
    TILEC_I4 = 2,
    TILEC_U4 = 3,
    TILEC_I8 = 4,
    TILEC_U8 = 5,
    TILEC_I16 = 6,
    TILEC_U16 = 7,
    TILEC_I32 = 8,
    TILEC_U32 = 9,
    TILEC_I64 = 10,
    TILEC_U64 = 11,
    TILEC_F16 = 12,
    TILEC_BF16 = 13,
    TILEC_F32 = 14,
    TILEC_F64 = 15,
    TILEC_TF32 = 16,
    TILEC_FP8E4M3 = 17,
    TILEC_FP8E5M2 = 18,
    TILEC_FP4E2M1 = 19,
    TILEC_UE4M3 = 20,
    TILEC_UE8M0 = 21,
} tilec_type;

typedef struct {
    const char *name; /* as the language spells it */
    int bits;         /* in memory */
    bool is_float, is_signed;
} tilec_type_info;

/* False for TILEC_NONE and past the last type. */
TILEC_API bool tilec_type_describe(tilec_type type, tilec_type_info *info);
TILEC_API tilec_type tilec_type_find(const char *name); /* TILEC_NONE if unknown */

/* A tensor, such as {TILEC_BF16, pointer, 2, {M, K}}, or a scalar, such as {TILEC_F32, .scalar.f = 0.5}.
 *
 * A tensor has its parameter's type; f32 may stand for tf32, and fp8e4m3 for ue4m3. Lengths and strides count elements,
 * 4-bit ones too. Strides may be negative, and zero where the tensor is only read.
 * A scalar is in `scalar.f` if `type` is a float type, else in `scalar.i`. Any number suits a float parameter, and is
 * rounded to it; an integer parameter takes the integers that fit. */
typedef struct {
    tilec_type type;
    void *data; /* the first element, in the device's memory; may be NULL if there are none */
    int rank;   /* 0 for a scalar */
    int64_t shape[TILEC_MAX_RANK];
    int64_t strides[TILEC_MAX_RANK]; /* all zero means dense and row-major, unless `strided` is set */
    bool strided;
    /* The last two axes are in the 128x4 scale layout, padding included, and their strides are ignored. It must agree
     * with the parameter. With rank 1 it is the whole dense storage, and the other arguments give the shape. */
    bool interleaved;
    union {
        int64_t i;
        double f;
    } scalar;
} tilec_arg;

/* Copies one tensor in host memory to another of the same shape, whatever their layouts, converting as the language's
 * `as` does. With `strided` set, a 4-bit tensor may have any strides. [compiler] */
TILEC_API tilec_status tilec_convert(const tilec_arg *to, const tilec_arg *from, tilec_log **log);

/* ---- Programs and kernels ---- */

typedef struct tilec_program tilec_program;
typedef struct tilec_kernel tilec_kernel;

/* Parses a .tile source, or printed HIR or TIR. `path` is only shown in diagnostics and line information, and may be
 * NULL. A kernel's body is checked and compiled when it is first launched or emitted. [compiler] */
TILEC_API tilec_status tilec_compile(const char *source, size_t length, const char *path, tilec_program **program,
                                     tilec_log **log);
/* The program in a bundle from tilec_build. Its kernels run the code that is in it, and compile nothing. */
TILEC_API tilec_status tilec_load(const void *bundle, size_t bytes, tilec_program **program, tilec_log **log);
TILEC_API void tilec_program_free(tilec_program *program);
TILEC_API int tilec_kernel_count(const tilec_program *program);
TILEC_API const char *tilec_kernel_name(const tilec_program *program, int index); /* NULL past the last */

typedef struct {
    const char *name, *value;
} tilec_setting;

typedef struct {
    size_t struct_size;
    const char *name;             /* needed if the program has several kernels */
    const tilec_setting *defines; /* its <parameters>: {"T", "f16"} */
    int define_count;
    const char *pins; /* as inside a schedule block, which they override: "stages = 4; n.size = 160" */
    /* The folder of compiled variants: by default $XDG_CACHE_HOME/tilec, else ~/.cache/tilec; "" for none. */
    const char *cache_directory;
    bool verify; /* verify the IR after every pass, not just the last */
    /* The schedules that `tilec tune --save` kept, which serve launches of their exact shapes unless there are `pins`.
     * It is read now. By default $TILEC_TUNING, else tuning.txt in the cache folder; "" for none. */
    const char *tuning_file;
} tilec_kernel_options;

TILEC_API tilec_status tilec_kernel_create(tilec_program *program, const tilec_kernel_options *options,
                                           tilec_kernel **kernel, tilec_log **log);
TILEC_API void tilec_kernel_free(tilec_kernel *kernel);

typedef enum { TILEC_IN = 0, TILEC_OUT = 1, TILEC_INOUT = 2 } tilec_access;

typedef struct {
    const char *name;
    tilec_type type;
    tilec_access access;
    int rank;                          /* 0 for a scalar */
    const char *shape[TILEC_MAX_RANK]; /* as written: "M", "cdiv(K, 128)" */
    bool interleaved;
} tilec_param;

typedef struct {
    const char *name;
    int param_count, dim_count;
    const tilec_param *params;
    const char *const *dims; /* the run-time dimensions' names */
} tilec_signature;

TILEC_API const tilec_signature *tilec_kernel_signature(const tilec_kernel *kernel); /* lasts as long as the kernel */

typedef struct {
    const char *name;
    int64_t value;
} tilec_size;

/* Binds the dimensions from `given` and from the arguments, of which any may be TILEC_NONE (and `args` NULL with a
 * count of 0), and checks types, shapes and conditions as far as they are known. It reads no pointers or strides.
 * `dims` gets a value for each of the signature's dimensions: -1 if nothing binds it. */
TILEC_API tilec_status tilec_infer(const tilec_kernel *kernel, const tilec_arg *args, int arg_count,
                                   const tilec_size *given, int given_count, int64_t *dims, tilec_log **log);

/* Describes a dense tensor for parameter `index`, so that the caller can allocate `*bytes` and set `arg->data`.
 * `layout` is NULL or "row", "col" (the last two axes swapped), or the axes from slowest to fastest: "0,2,1,3". */
TILEC_API tilec_status tilec_arg_dense(const tilec_kernel *kernel, int index, const int64_t *dims, const char *layout,
                                       tilec_arg *arg, size_t *bytes, tilec_log **log);

/* Describes a `DLTensor` as the argument for parameter `index`. Which device holds it is the caller's concern. Types
 * that frameworks lack may come as uint8: fp8 and scales one to a byte, 4-bit types in pairs along the unit-stride
 * axis. An interleaved parameter takes any contiguous tensor that holds its storage. */
TILEC_API tilec_status tilec_arg_dlpack(const tilec_kernel *kernel, int index, const void *dl_tensor, tilec_arg *arg,
                                        tilec_log **log);

/* What a test of the kernel needs to know about its body. */
typedef struct {
    bool bounds[TILEC_MAX_PARAMS];   /* the parameter's values reach a loop's bounds */
    bool indexes[TILEC_MAX_PARAMS];  /* they reach an index */
    bool scales[TILEC_MAX_PARAMS];   /* they reach the second operand of `scaled` */
    bool fixed_dims[TILEC_MAX_DIMS]; /* the dimension sizes a tile, so each value has its own code */
    int free_tile_count;             /* loop variables whose tile size is the schedule's to pick */
    const char *const *free_tiles;   /* their names, which last as long as the kernel */
    bool float_atomics;              /* so results may differ from run to run */
} tilec_traits;

/* Type-checks the body for `dims`, which are as tilec_infer gives them. [compiler] */
TILEC_API tilec_status tilec_inspect(tilec_kernel *kernel, const int64_t *dims, tilec_traits *traits, tilec_log **log);

/* Sets bit i of `params` if a launch with these `dims` is certain to write every element of parameter i, so that fresh
 * memory for it need not be cleared. [compiler] */
TILEC_API tilec_status tilec_overwrites(tilec_kernel *kernel, const int64_t *dims, uint64_t *params, tilec_log **log);

typedef struct {
    int variants; /* pieces of code in use, over all devices */
    int compiled; /* of those, how many this process compiled */
    int shapes;   /* launches that had to choose a variant, because their arguments were of a new shape */
} tilec_statistics;

TILEC_API tilec_statistics tilec_kernel_statistics(tilec_kernel *kernel);

/* ---- Devices ---- */

typedef struct tilec_device tilec_device;

typedef enum {
    TILEC_GPU = 0,
    TILEC_SIMULATOR = 1, /* runs the PTX on the CPU and looks for races; its memory comes from tilec_alloc [compiler] */
    TILEC_EVALUATOR = 2, /* runs the program as the language defines it, on any host memory [compiler] */
} tilec_device_kind;

typedef struct {
    size_t struct_size;
    tilec_device_kind kind;
    /* GPU: the CUcontext to work in, which must outlive the device; by default the primary context of GPU `ordinal`,
     * which is the one that the CUDA runtime and PyTorch use. It need not be current on the calling thread. */
    int ordinal;
    void *context;
    /* What to compile for: by default the GPU's own target, and sm_90a on the simulator. A GPU also runs the targets up
     * to sm_89 that are older than itself. */
    const char *target;
    int sm_count; /* simulator: how many it has, 4 by default. GPU: schedule for, and keep persistent grids to, fewer */
    uint64_t seed;  /* simulator: decides how warps interleave */
    bool unchecked; /* simulator and evaluator: do not look for races */
    /* Evaluator: the size of tiles that the program leaves open, 64 by default; and exceptions, by loop variable. */
    int tile_size;
    const tilec_size *tile_sizes;
    int tile_size_count;
    /* Evaluator: if nonzero, seeds a perturbation of each inexact operation by the error that the language allows it.
     * The opposite sign perturbs the opposite way. */
    int64_t noise;
} tilec_device_options;

typedef struct {
    tilec_device_kind kind;
    const char *name;   /* "NVIDIA H100 80GB HBM3", "simulator" or "evaluator" */
    const char *target; /* NULL for the evaluator */
    int sm_count;
    int driver_version;            /* GPU: 13000 for CUDA 13.0 */
    size_t l2_bytes, memory_bytes; /* GPU */
} tilec_device_info;

TILEC_API tilec_status tilec_device_open(const tilec_device_options *options, tilec_device **device, tilec_log **log);
/* Code stays loaded for as long as its device. Once the kernels that ran on it and their prepared launches are freed
 * too, closing waits for the GPU and unloads that code: keep the device while a graph uses it or a capture is open. */
TILEC_API void tilec_device_close(tilec_device *device);
TILEC_API const tilec_device_info *tilec_device_describe(const tilec_device *device);
TILEC_API const char *tilec_target_name(int index); /* "sm_75", ...; NULL past the last */

/* For programs that have no other use for CUDA. Memory is aligned to 256 bytes, starts with any contents, and must be
 * freed before its device is closed. Copies and fills follow the work on the default stream, and wait until done. */
TILEC_API tilec_status tilec_alloc(tilec_device *device, size_t bytes, void **memory, tilec_log **log);
TILEC_API void tilec_free(tilec_device *device, void *memory);
TILEC_API tilec_status tilec_write(tilec_device *device, void *to, const void *host, size_t bytes, tilec_log **log);
TILEC_API tilec_status tilec_read(tilec_device *device, void *host, const void *from, size_t bytes, tilec_log **log);
TILEC_API tilec_status tilec_copy(tilec_device *device, void *to, const void *from, size_t bytes, tilec_log **log);
TILEC_API tilec_status tilec_fill(tilec_device *device, void *to, uint8_t value, size_t bytes, tilec_log **log);
TILEC_API tilec_status tilec_synchronize(tilec_device *device, void *stream, tilec_log **log);

/* ---- Launching ---- */

typedef struct {
    size_t struct_size;
    void *stream;           /* a CUstream or cudaStream_t of the device's context */
    const tilec_size *dims; /* for dimensions that no argument binds */
    int dim_count;
    /* Some schedules need scratch memory, which no other launch may use meanwhile. It is `workspace`, if that is set;
     * else what `allocate` returns, if that is set (NULL for failure; the caller frees it, in stream order); else it is
     * allocated and freed on the stream. Either must be aligned to 128 bytes, and may hold anything. */
    void *workspace;
    size_t workspace_bytes;
    void *(*allocate)(void *user, size_t bytes);
    void *user;
} tilec_launch_options;

/* Checks the arguments (one for each parameter, in order), compiles a variant for them if there is none yet, and
 * queues it on the stream. The simulator and the evaluator finish before they return. A launch never synchronizes or
 * reads device memory, so a CUDA graph may capture it. With shapes seen before, it takes no lock and no host memory. */
TILEC_API tilec_status tilec_launch(tilec_kernel *kernel, tilec_device *device, const tilec_arg *args, int arg_count,
                                    const tilec_launch_options *options, tilec_log **log);
/* The scratch memory that the same launch would need; usually 0. It compiles as the launch would. */
TILEC_API tilec_status tilec_workspace_bytes(tilec_kernel *kernel, tilec_device *device, const tilec_arg *args,
                                             int arg_count, const tilec_launch_options *options, size_t *bytes,
                                             tilec_log **log);

/* A launch that is checked, compiled and packed, to be run any number of times on the same memory. It ignores
 * `options->stream`, and calls `options->allocate` at most once, now. */
typedef struct tilec_prepared tilec_prepared;
TILEC_API tilec_status tilec_prepare(tilec_kernel *kernel, tilec_device *device, const tilec_arg *args, int arg_count,
                                     const tilec_launch_options *options, tilec_prepared **prepared, tilec_log **log);
TILEC_API tilec_status tilec_run(const tilec_prepared *prepared, void *stream, tilec_log **log);
TILEC_API void tilec_prepared_free(tilec_prepared *prepared);

/* Makes `runs` runs, taking `count` launches of one device in turn (on separate memory they find the cache cold), and
 * gives the mean time of a run. A GPU replays them as one graph, so the host's launch cost is left out; it first waits
 * for its earlier work. Other devices are timed by the host's clock. */
TILEC_API tilec_status tilec_time(tilec_prepared *const *launches, int count, int runs, double *seconds,
                                  tilec_log **log);

/* ---- Looking at the code ---- */

/* Bytes that the caller owns. A NUL follows them. */
typedef struct {
    char *data;
    size_t length;
} tilec_buffer;

TILEC_API void tilec_buffer_free(tilec_buffer *buffer); /* and zeroes it */

/* The launch to compile for, with or without a GPU and tensors. */
typedef struct {
    size_t struct_size;
    const char *target;   /* by default the device's, else sm_90a */
    tilec_device *device; /* optional: gives the target and the SM count */
    int sm_count;         /* by default the device's, else that of the target's typical card */
    /* A dimension that sizes a tile must be here. For any other this is a hint to the scheduler. */
    const tilec_size *dims;
    int dim_count;
    /* Tensors are taken as dense, row-major and aligned to 16 bytes, and unit-stride lengths as multiples of 16, unless
     * `dims` or these say otherwise: {"b", "col"}, with layouts as in tilec_arg_dense. */
    const tilec_setting *layouts;
    int layout_count;
    /* Or, in place of layouts, a launch's own arguments: the result is then the variant that it would run. */
    const tilec_arg *args;
    int arg_count;
    const char *after_pass; /* TILEC_EMIT_TIR: stop after the pass of this name */
} tilec_request;

typedef enum {
    TILEC_EMIT_PTX = 0,
    TILEC_EMIT_HIR = 1,
    TILEC_EMIT_TIR = 2,
    TILEC_EMIT_LLVM = 3,
    TILEC_EMIT_SCHEDULE = 4, /* the chosen schedule on one line, as pins */
} tilec_emit_kind;

/* [compiler] */
TILEC_API tilec_status tilec_emit(tilec_kernel *kernel, tilec_emit_kind kind, const tilec_request *request,
                                  tilec_buffer *out, tilec_log **log);

/* ---- Tuning ---- */

/* Up to `count` schedules that are worth timing, one on each line, as pins that leave nothing open. They are the
 * compiler's own choice and then its rivals; or, if `around` is such a line, the variations on that. [compiler] */
TILEC_API tilec_status tilec_propose(tilec_kernel *kernel, const tilec_request *request, const char *around, int count,
                                     tilec_buffer *out, tilec_log **log);
/* Adds a schedule for the request's launch to the kernel's tuning file, and gives that file's path. Kernels that are
 * created afterwards use it. [compiler] */
TILEC_API tilec_status tilec_tuning_save(tilec_kernel *kernel, const tilec_request *request, const char *pins,
                                         tilec_buffer *path, tilec_log **log);

/* ---- Explanations ---- */

typedef enum { TILEC_TEXT = 0, TILEC_JSON = 1, TILEC_SVG = 2 } tilec_format;

typedef enum {
    TILEC_ANALYSIS = 0,   /* operations and bytes by source line, the roofline bound and the predicted time */
    TILEC_CANDIDATES = 1, /* each site's options and refusals, and the best schedules */
    TILEC_FINAL = 2,      /* the TIR, with its map of shared memory */
} tilec_report_kind;

/* As text or as JSON, which hold the same facts. [compiler] */
TILEC_API tilec_status tilec_explain(tilec_kernel *kernel, tilec_report_kind kind, tilec_format format,
                                     const tilec_request *request, tilec_buffer *out, tilec_log **log);
/* A target's limits and matrix instructions ("atoms"); or, if `atom` is not NULL, that one's layouts, which SVG draws.
 * A NULL target is sm_90a, here and below. [compiler] */
TILEC_API tilec_status tilec_facts(const char *target, const char *atom, tilec_format format, tilec_buffer *out,
                                   tilec_log **log);
TILEC_API const char *tilec_atom_name(const char *target, int index); /* NULL past the last [compiler] */

/* ---- Descriptions ---- */

/* The axis that is contiguous in memory, in C[M, N] = A[M, K] * B[K, N]. */
typedef enum { TILEC_STRIDED = 0, TILEC_K_MAJOR = 1, TILEC_M_MAJOR = 2, TILEC_N_MAJOR = 3 } tilec_major;

typedef enum {
    TILEC_DENSE = 0,
    TILEC_BATCHED = 1,   /* several products of one shape */
    TILEC_GROUPED = 2,   /* each group's rows run between bounds that are read from memory */
    TILEC_GROUPED_K = 3, /* or its summed axis does */
} tilec_grouping;

typedef enum {
    TILEC_NO_PRODUCT = 0,
    TILEC_FMA = 1,
    TILEC_MMA_SYNC = 2,
    TILEC_WGMMA = 3,
    TILEC_UMMA = 4
} tilec_instruction_kind;
typedef enum { TILEC_PLAIN = 0, TILEC_COOPERATIVE = 1, TILEC_PINGPONG = 2 } tilec_mainloop;
typedef enum { TILEC_DIRECT_EPILOGUE = 0, TILEC_TMA_EPILOGUE = 1, TILEC_ATOMIC_EPILOGUE = 2 } tilec_epilogue;
typedef enum { TILEC_DEFAULT_ACCUMULATION = 0, TILEC_FAST_ACCUMULATION = 1 } tilec_accumulation;

typedef struct {
    tilec_type type; /* in memory; TILEC_NONE if the kernel computes the operand */
    tilec_major major;
    int align_bytes;             /* of its address and strides */
    tilec_type scale_type;       /* TILEC_NONE if it has no scales within the sum */
    int scale_rows, scale_depth; /* the block that shares a scale, across K and along it; 0 for a whole axis */
    bool interleaved;            /* its scales are */
} tilec_operand;

/* A compiled kernel's attributes. Those of a product are of its first; `c` is its first output. */
typedef struct {
    size_t struct_size; /* the caller sets it, also where the description is a result */
    char target[16];
    /* What it computes. */
    tilec_grouping grouping;
    tilec_operand a, b, c;
    tilec_type accumulator;
    /* How. */
    tilec_instruction_kind instruction_kind;
    char atom[32];
    int instruction[3], tile[3]; /* along M, N and K; without a product, the tile has the first sizes of the schedule */
    int cluster[2];              /* tiles along M and N */
    int stages;
    tilec_mainloop mainloop;
    tilec_epilogue epilogue;
    tilec_accumulation accumulation;
    bool swapped;            /* the instruction's M runs along N */
    int split;               /* CTAs that share a tile's sum */
    int warps, shared_bytes; /* per CTA */
    int cluster_ctas;
    int launches; /* more than 1 if operands are packed first */
} tilec_description;

enum { TILEC_MAX_NAME = 250 }; /* with its NUL; a suffix still fits a file's name */

/* The variant that the request would get, or a program of printed TIR. It generates no code. [compiler] */
TILEC_API tilec_status tilec_describe(tilec_kernel *kernel, const tilec_request *request,
                                      tilec_description *description, tilec_log **log);
TILEC_API tilec_status tilec_description_print(const tilec_description *description, tilec_format format,
                                               tilec_buffer *out, tilec_log **log); /* [compiler] */
/* A name that spells every attribute, and parses back to them. False if one is out of range. If `warps` is 0 the name
 * stops after the tile's N, and is a prefix of the names of the kernels that agree so far. */
TILEC_API bool tilec_description_name(const tilec_description *description, char name[TILEC_MAX_NAME]);
TILEC_API tilec_status tilec_description_parse(const char *name, tilec_description *description, tilec_log **log);

/* The family of GEMMs that `tilec library` generates. `wanted` gets the attributes that define a member, and `source` a
 * program that has them once `a` and `b` are laid out as "col" where they are not K-major. Compiling it shows whether
 * the target can run it. [compiler] */
TILEC_API int tilec_library_size(const char *target);
TILEC_API tilec_status tilec_library_member(const char *target, int index, tilec_description *wanted,
                                            tilec_buffer *source, tilec_log **log);

/* ---- Bundles ---- */

typedef struct {
    size_t struct_size;
    const char *name;           /* a C identifier, which starts every name in the header */
    const char *const *targets; /* by default all; one that cannot run a kernel is left out, with a warning */
    int target_count;
    /* Each kernel gets, for each target, code for dense aligned tensors over a range of sizes, and general code that
     * runs any other legal arguments. A dimension that sizes a tile must be in `dims`. Any dimension may be there
     * several times: the bundle then covers each combination of the values. */
    const tilec_size *dims;
    int dim_count;
    const tilec_setting *layouts;
    int layout_count;
    /* Optional: turns PTX into a cubin in memory from malloc, or returns false. A bundle with cubins loads at once;
     * without them the driver assembles each variant on its first use, and caches it. */
    bool (*assemble)(void *user, const char *target, const char *ptx, tilec_buffer *cubin);
    void *user;
} tilec_build_options;

/* Compiles kernels ahead of time. `bundle` is for tilec_load; `header` is C source with a typed function for each
 * kernel. The kernels must come from source, and have different names. [compiler] */
TILEC_API tilec_status tilec_build(tilec_kernel *const *kernels, int kernel_count, const tilec_build_options *options,
                                   tilec_buffer *bundle, tilec_buffer *header, tilec_log **log);

#ifdef __cplusplus
}
#endif

#endif
