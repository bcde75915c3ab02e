/* Programs from source: parsing, instantiating a kernel, and keeping its HIR for each set of fixed dimensions. */
#include "runtime/source.h"

#include "passes/selection.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct Checked {
    struct Checked *next;
    Arena arena;
    const Module *hir;
} Checked;

typedef struct Remembered {
    Precedent precedent; /* first, so that the list is one of precedents too */
    int64_t dims[TILEC_MAX_DIMS];
    int count; /* of the list from here on */
} Remembered;
enum { MOST_REMEMBERED = 256 };

const DeviceOps *device_ops(tilec_device_kind kind) {
    static const DeviceOps *const kinds[] = {
        [TILEC_GPU] = &gpu_ops, [TILEC_SIMULATOR] = &simulator_ops, [TILEC_EVALUATOR] = &evaluator_ops};
    return (unsigned)kind < COUNT(kinds) ? kinds[kind] : NULL;
}

static const SourceProgram *program_of(const SourceKernel *kernel) {
    return (const SourceProgram *)kernel->base.program;
}

static tilec_status instantiate(Compiler *c, tilec_kernel *base, int index, const tilec_kernel_options *options,
                                tilec_log **log) {
    SourceKernel *kernel = (SourceKernel *)base;
    const SourceProgram *program = program_of(kernel);
    if (program->printed && options->define_count)
        return log_fail(log, TILEC_BAD_ARGUMENT, "%s is printed IR, which has no parameters left to define", c->path);
    if (program->printed && program->printed->target && options->pins && *options->pins)
        return log_fail(log, TILEC_BAD_ARGUMENT, "%s is TIR, whose schedule is already applied", c->path);
    Define *defines = NEW_ARRAY(c->arena, Define, options->define_count);
    for (int i = 0; i < options->define_count; i++)
        defines[i] =
            (Define){string_copy(c->arena, options->defines[i].name), string_copy(c->arena, options->defines[i].value)};
    kernel->instance = (Instance){program->base.names.at[index], defines, options->define_count};
    kernel->verify = options->verify;
    const char *directory = options->cache_directory;
    kernel->cache_directory = !directory   ? cache_default_directory(c->arena)
                              : *directory ? string_copy(c->arena, directory)
                                           : NULL;
    if (options->pins && !frontend_pins(c, string_copy(c->arena, options->pins), &kernel->pins))
        return TILEC_BAD_SOURCE;
    tuning_load(c, kernel, options->tuning_file);
    const Module *module = program->printed ? program->printed : frontend_signature(c, program->ast, &kernel->instance);
    return module ? signature_init(&base->signature, c->arena, module, log) : TILEC_BAD_SOURCE;
}

static void release(tilec_kernel *base) {
    SourceKernel *kernel = (SourceKernel *)base;
    for (Remembered *entry; (entry = kernel->remembered); free(entry))
        kernel->remembered = (Remembered *)entry->precedent.next;
    lowered_free(kernel);
    for (Checked *checked; (checked = kernel->checked); free(checked)) {
        kernel->checked = checked->next;
        arena_free(&checked->arena);
    }
}

static const ProgramOps source_ops = {sizeof(SourceKernel), instantiate, jit_choose, release};

static tilec_status parse(Compiler *c, tilec_program *base, Bytes input, tilec_log **log) {
    (void)log;
    SourceProgram *program = (SourceProgram *)base;
    if (!frontend_load(c, input.at, input.length)) return TILEC_BAD_SOURCE;
    base->source = c->source;
    if (frontend_is_ir(c)) {
        if (!(program->printed = frontend_read_ir(c))) return TILEC_BAD_SOURCE;
        PUSH(c->arena, base->names, program->printed->name);
        return TILEC_OK;
    }
    if (!(program->ast = frontend_parse(c))) return TILEC_BAD_SOURCE;
    for (int i = 0; i < ast_kernel_count(program->ast); i++)
        PUSH(c->arena, base->names, ast_kernel_name(program->ast, i));
    return TILEC_OK;
}

tilec_status tilec_compile(const char *source, size_t length, const char *path, tilec_program **program,
                           tilec_log **log) {
    return program_create(&source_ops, sizeof(SourceProgram), parse, (Bytes){source, length}, path ? path : "<source>",
                          program, log);
}

tilec_status source_kernel(tilec_kernel *kernel, SourceKernel **source, tilec_log **log) {
    *source = (SourceKernel *)kernel;
    if (kernel->program->ops == &source_ops) return TILEC_OK;
    return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` comes from a bundle, which holds no source",
                    kernel->signature.public.name);
}

/* The first dimension that `hir` fixes at another value than `dims` has, or NULL. */
static const Dim *fixed_otherwise(const Module *hir, const int64_t *dims, bool unknown_fits) {
    EACH (dim, hir->dims) {
        int64_t value = dims[(*dim)->index];
        if ((*dim)->fixed && (*dim)->value != value && !(unknown_fits && value < 0)) return *dim;
    }
    return NULL;
}

typedef struct {
    SourceKernel *kernel;
    const int64_t *dims;
    Checked *checked;
} Checking;

static tilec_status check(Compiler *c, void *data, tilec_log **log) {
    (void)log;
    Checking *job = data;
    job->checked->hir = frontend_check(c, program_of(job->kernel)->ast, &job->kernel->instance, job->dims);
    return job->checked->hir ? TILEC_OK : TILEC_BAD_SOURCE;
}

/* The kernel's lock is held. */
static tilec_status find_or_check(SourceKernel *kernel, const int64_t *dims, const Module **hir, tilec_log **log) {
    for (const Checked *checked = kernel->checked; checked; checked = checked->next)
        if (!fixed_otherwise(checked->hir, dims, false)) return *hir = checked->hir, TILEC_OK;
    Checked *checked = calloc(1, sizeof *checked);
    if (!checked) return log_no_memory(log);
    Compiler c = kernel_compiler(&kernel->base);
    c.arena = &checked->arena;
    tilec_status status = job_run(c, check, &(Checking){kernel, dims, checked}, log);
    if (status) return arena_free(&checked->arena), free(checked), status;
    checked->next = kernel->checked;
    kernel->checked = checked;
    *hir = checked->hir;
    return TILEC_OK;
}

tilec_status source_hir(tilec_kernel *base, const int64_t *dims, const Module **hir, tilec_log **log) {
    SourceKernel *kernel;
    TRY(source_kernel(base, &kernel, log));
    const char *path = base->program->path;
    if ((*hir = program_of(kernel)->printed)) {
        if ((*hir)->target)
            return log_fail(log, TILEC_BAD_ARGUMENT, "%s is TIR; this needs the source or its HIR", path);
        const Dim *dim = fixed_otherwise(*hir, dims, true);
        return dim ? log_fail(log, TILEC_BAD_ARGUMENT, "%s fixes %s at %" PRId64, path, dim->name, dim->value)
                   : TILEC_OK;
    }
    pthread_mutex_lock(&base->lock);
    tilec_status status = find_or_check(kernel, dims, hir, log);
    pthread_mutex_unlock(&base->lock);
    return status;
}

Request source_request(const SourceKernel *kernel, const Situation *situation) {
    Request request = {.target = situation->target,
                       .sm_count = situation->sm_count,
                       .facts = situation->facts,
                       .dims = situation->dims,
                       .pins = situation->unpinned ? (Pins){0} : kernel->pins,
                       .verify = kernel->verify};
    request.pins.capacity = request.pins.count; /* so that appending copies them: other threads read the kernel's */
    return request;
}

static bool is_remembered(const Remembered *list, const Module *hir, const Schedule *schedule) {
    for (const Precedent *known = list ? &list->precedent : NULL; known; known = known->next)
        if (known->hir == hir && schedule_equal(hir, &known->schedule, schedule)) return true;
    return false;
}

/* Entries never change, so readers need no lock. One that finds no memory costs a compilation at most. */
void source_remember(SourceKernel *kernel, const Selection *selection) {
    const Profile *profile = &selection->profile;
    const Schedule *schedule = selection->lowering.schedule;
    const Module *hir = profile->hir;
    Remembered *list = kernel->remembered, *entry;
    size_t bytes = sizeof *entry + hir->loops.count * sizeof(LoopPlan) + hir->params.count * sizeof(ParamPlan);
    if (!sums_can_agree(profile) || (list && list->count >= MOST_REMEMBERED) || is_remembered(list, hir, schedule) ||
        !(entry = malloc(bytes)))
        return;
    LoopPlan *loops = (LoopPlan *)(entry + 1);
    entry->precedent =
        (Precedent){NULL, hir, profile->request->target, entry->dims, {loops, (ParamPlan *)(loops + hir->loops.count)}};
    memcpy(entry->dims, profile->dims, hir->dims.count * sizeof(int64_t));
    schedule_assign(hir, &entry->precedent.schedule, schedule);
    do entry->precedent.next = (Precedent *)list, entry->count = list ? list->count + 1 : 1;
    while (!atomic_compare_exchange_weak(&kernel->remembered, &list, entry));
}

static bool select_tuned(Compiler *c, const SourceKernel *kernel, const Module *hir, const char *pins, Request *request,
                         Selection *selection) {
    Compiler trial = {c->arena, c->path, c->source};
    if (frontend_pins(&trial, pins, &request->pins) && passes_select(&trial, hir, request, selection)) return true;
    diag_warning(c, (Span){0}, "the schedule for this shape in %s is ignored, so tune it again: %s",
                 kernel->tuning_file, trial.diagnostics.at[0].message);
    request->pins = (Pins){0};
    return false;
}

tilec_status source_rank(Compiler *c, SourceKernel *kernel, const Situation *situation, Request *request,
                         Selection *selection, tilec_log **log) {
    const Module *hir;
    TRY(source_hir(&kernel->base, situation->sizes, &hir, log));
    const char *tuned = tuning_find(c->arena, kernel, situation);
    if (tuned && select_tuned(c, kernel, hir, tuned, request, selection)) return TILEC_OK;
    if (situation->of_call) request->precedents = (const Precedent *)kernel->remembered;
    return passes_rank(c, hir, request, selection) ? TILEC_OK : TILEC_BAD_SOURCE;
}

tilec_status source_select(Compiler *c, SourceKernel *kernel, const Situation *situation, Request *request,
                           Selection *selection, tilec_log **log) {
    TRY(source_rank(c, kernel, situation, request, selection, log));
    return selection->chosen >= 0 || passes_settle(c, selection) ? TILEC_OK : TILEC_BAD_SOURCE;
}

tilec_status source_lower(Compiler *c, SourceKernel *kernel, const Situation *situation, const char *stop_after,
                          const Module **tir, tilec_log **log) {
    const Module *printed = program_of(kernel)->printed;
    if (printed && printed->target) {
        const char *broken = stop_after ? NULL : module_verify(c->arena, printed, true);
        *tir = printed;
        return broken ? (diag_error(c, (Span){0}, "%s", broken), TILEC_BAD_SOURCE) : TILEC_OK;
    }
    Request request = source_request(kernel, situation);
    Selection selection;
    TRY(source_select(c, kernel, situation, &request, &selection, log));
    return (*tir = passes_module(c, &selection, stop_after)) ? TILEC_OK : TILEC_BAD_SOURCE;
}
