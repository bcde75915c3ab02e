/* The life of programs and kernels. */
#include "runtime/kernel.h"

#include <stdlib.h>

const char *tilec_version(void) { return TILEC_VERSION; }

typedef struct {
    tilec_program *program;
    ProgramFiller *fill;
    Bytes input;
} Filling;

static tilec_status fill_program(Compiler *c, void *data, tilec_log **log) {
    Filling *f = data;
    f->program->path = c->path = string_copy(c->arena, c->path);
    return f->fill(c, f->program, f->input, log);
}

tilec_status program_create(const ProgramOps *ops, size_t size, ProgramFiller *fill, Bytes input, const char *path,
                            tilec_program **out, tilec_log **log) {
    *out = NULL;
    tilec_program *program = calloc(1, size);
    if (!program) return log_no_memory(log);
    *program = (tilec_program){1, ops};
    tilec_status status =
        job_run((Compiler){&program->arena, path}, fill_program, &(Filling){program, fill, input}, log);
    if (status) tilec_program_free(program);
    else *out = program;
    return status;
}

void tilec_program_free(tilec_program *program) {
    if (!program || --program->references) return;
    arena_free(&program->arena);
    free(program);
}

int tilec_kernel_count(const tilec_program *program) { return program->names.count; }

const char *tilec_kernel_name(const tilec_program *program, int index) {
    return index >= 0 && index < program->names.count ? program->names.at[index] : NULL;
}

typedef struct {
    tilec_kernel *kernel;
    tilec_kernel_options options;
} Creation;

static tilec_status instantiate(Compiler *c, void *data, tilec_log **log) {
    Creation *creation = data;
    const tilec_program *program = creation->kernel->program;
    const char *name = creation->options.name;
    Text names = {c->arena};
    for (int i = 0; i < program->names.count; i++) {
        if (name ? !strcmp(name, program->names.at[i]) : program->names.count == 1)
            return program->ops->instantiate(c, creation->kernel, i, &creation->options, log);
        text_printf(&names, "%s`%s`", i ? ", " : "", program->names.at[i]);
    }
    if (!names.length) return log_fail(log, TILEC_BAD_SOURCE, "%s has no kernel", program->path);
    if (name)
        return log_fail(log, TILEC_BAD_ARGUMENT, "%s has no kernel `%s`; it has %s", program->path, name, names.at);
    return log_fail(log, TILEC_BAD_ARGUMENT, "%s has several kernels, so name one: %s", program->path, names.at);
}

tilec_status tilec_kernel_create(tilec_program *program, const tilec_kernel_options *options, tilec_kernel **out,
                                 tilec_log **log) {
    *out = NULL;
    Creation creation = {0};
    TRY(options_read(&creation.options, sizeof creation.options, options, log));
    tilec_kernel *kernel = creation.kernel = calloc(1, program->ops->kernel_size);
    if (!kernel) return log_no_memory(log);
    *kernel = (tilec_kernel){1, program, .lock = PTHREAD_MUTEX_INITIALIZER};
    program->references++;
    tilec_status status =
        job_run((Compiler){&kernel->arena, program->path, program->source}, instantiate, &creation, log);
    if (status) tilec_kernel_free(kernel);
    else *out = kernel;
    return status;
}

void tilec_kernel_free(tilec_kernel *kernel) {
    if (!kernel || --kernel->references) return;
    choices_free(kernel->choices);
    if (kernel->program->ops->release) kernel->program->ops->release(kernel);
    arena_free(&kernel->arena);
    tilec_program_free(kernel->program);
    free(kernel);
}

const tilec_signature *tilec_kernel_signature(const tilec_kernel *kernel) { return &kernel->signature.public; }

tilec_statistics tilec_kernel_statistics(tilec_kernel *kernel) {
    return (tilec_statistics){kernel->variants, kernel->compiled, kernel->shapes};
}

tilec_status tilec_infer(const tilec_kernel *kernel, const tilec_arg *args, int arg_count, const tilec_size *given,
                         int given_count, int64_t *dims, tilec_log **log) {
    return dims_bind(&kernel->signature, args, arg_count, given, given_count, dims, log);
}
