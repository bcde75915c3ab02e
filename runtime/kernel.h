/* Programs and kernels, whether they come from source or from a bundle. */
#pragma once

#include "runtime/device.h"

typedef struct {
    size_t kernel_size; /* of the struct that begins with a tilec_kernel */
    /* Gives kernel `index` its signature. It runs as a job in the kernel's arena. */
    tilec_status (*instantiate)(Compiler *, tilec_kernel *, int index, const tilec_kernel_options *, tilec_log **);
    /* A loaded variant that accepts the call. */
    tilec_status (*choose)(tilec_kernel *, tilec_device *, Call *, const Variant **, tilec_log **);
    void (*release)(tilec_kernel *); /* optional */
} ProgramOps;

/* It does not change once it is made. */
struct tilec_program {
    atomic_int references;
    const ProgramOps *ops;
    Arena arena;
    const char *path, *source;
    VEC(const char *) names;
};

struct tilec_kernel {
    atomic_int references;
    tilec_program *program;
    Arena arena;
    Signature signature;
    pthread_mutex_t lock; /* taken to change anything, once the kernel is made */
    _Atomic(struct Choices *) choices;
    atomic_int variants, compiled, shapes;
};

/* Allocates a program of `size` bytes, which begin with a tilec_program, and has `fill` complete it in its arena. */
typedef tilec_status ProgramFiller(Compiler *c, tilec_program *program, Bytes input, tilec_log **log);
tilec_status program_create(const ProgramOps *ops, size_t size, ProgramFiller *fill, Bytes input, const char *path,
                            tilec_program **out, tilec_log **log);

/* What a job needs to point into the kernel's source. */
static inline Compiler kernel_compiler(const tilec_kernel *kernel) {
    return (Compiler){.path = kernel->program->path, .source = kernel->program->source};
}

/* choices.c */
tilec_status variant_choose(tilec_kernel *kernel, tilec_device *device, Call *call, const Variant **variant,
                            tilec_log **log);
void choices_free(struct Choices *choices);
