/* The evaluator as a device. Its memory is the host's. */
#include "ir/eval.h"
#include "runtime/source.h"

#include <stdlib.h>

enum { DEFAULT_TILE_SIZE = 64, MAX_TILE_SIZE = 1 << 20, MEMORY_ALIGN_BYTES = 256 };

typedef struct {
    tilec_device base;
    Arena arena;
    tilec_device_options options;
} Evaluator;

static tilec_status keep_tile_sizes(Compiler *c, void *data, tilec_log **log) {
    tilec_device_options *options = data;
    tilec_size *sizes = arena_copy(c->arena, options->tile_sizes, options->tile_size_count * sizeof *sizes);
    bool valid = options->tile_size > 0 && options->tile_size <= MAX_TILE_SIZE;
    for (int i = 0; i < options->tile_size_count; i++) {
        sizes[i].name = string_copy(c->arena, sizes[i].name);
        valid &= sizes[i].value > 0 && sizes[i].value <= MAX_TILE_SIZE;
    }
    options->tile_sizes = sizes;
    return valid ? TILEC_OK : log_fail(log, TILEC_BAD_ARGUMENT, "a tile size must be from 1 to %d", MAX_TILE_SIZE);
}

static tilec_status evaluator_open(tilec_device *device, const tilec_device_options *options, tilec_log **log) {
    Evaluator *e = (Evaluator *)device;
    device->target = NULL;
    device->info.name = "evaluator";
    e->options = *options;
    if (!options->tile_size) e->options.tile_size = DEFAULT_TILE_SIZE;
    return job_run((Compiler){&e->arena}, keep_tile_sizes, &e->options, log);
}

static void evaluator_close(tilec_device *device) { arena_free(&((Evaluator *)device)->arena); }

static tilec_status evaluator_enter(tilec_device *device, bool *switched, tilec_log **log) {
    (void)device, (void)log;
    *switched = false;
    return TILEC_OK;
}

static void evaluator_leave(tilec_device *device, bool switched) { (void)device, (void)switched; }

static tilec_status evaluator_alloc(tilec_device *device, size_t bytes, void **memory, tilec_log **log) {
    (void)device;
    return posix_memalign(memory, MEMORY_ALIGN_BYTES, bytes) ? log_no_memory(log) : TILEC_OK;
}

static void evaluator_free(tilec_device *device, void *memory) { (void)device, free(memory); }

static tilec_status evaluator_copy(tilec_device *device, Direction direction, void *to, const void *from, size_t bytes,
                                   tilec_log **log) {
    (void)device, (void)direction, (void)log;
    memmove(to, from, bytes);
    return TILEC_OK;
}

static tilec_status evaluator_fill(tilec_device *device, void *to, uint8_t value, size_t bytes, tilec_log **log) {
    (void)device, (void)log;
    memset(to, value, bytes);
    return TILEC_OK;
}

typedef struct {
    const tilec_device_options *options;
    const Module *hir;
    const Call *call;
} Evaluation;

static int tile_size(const tilec_device_options *options, const Loop *loop) {
    for (int i = 0; i < options->tile_size_count; i++)
        if (!strcmp(options->tile_sizes[i].name, loop->name)) return (int)options->tile_sizes[i].value;
    return options->tile_size;
}

static tilec_status evaluate(Compiler *c, void *data, tilec_log **log) {
    (void)log;
    const Evaluation *e = data;
    HostArg *args = NEW_ARRAY(c->arena, HostArg, e->hir->params.count);
    int *tile_sizes = NEW_ARRAY(c->arena, int, e->hir->loops.count);
    for (int i = 0; i < e->hir->params.count; i++) {
        const Tensor *tensor = &e->call->tensors[i];
        int rank = e->hir->params.at[i]->rank;
        if (rank) args[i].data = tensor->data;
        else args[i].scalar = tensor->scalar;
        memcpy(args[i].strides_elems, tensor->strides, rank * sizeof(int64_t));
    }
    for (int i = 0; i < e->hir->loops.count; i++) tile_sizes[i] = tile_size(e->options, e->hir->loops.at[i]);
    EvalJob job = {args, e->call->dims, tile_sizes, .skip_races = e->options->unchecked, .noise = e->options->noise};
    return eval_run(c, e->hir, &job) ? TILEC_OK : TILEC_FAULT;
}

static tilec_status evaluator_evaluate(tilec_device *device, tilec_kernel *kernel, const Call *call, tilec_log **log) {
    Evaluation e = {&((Evaluator *)device)->options, .call = call};
    TRY(source_hir(kernel, call->dims, &e.hir, log));
    return job_run(kernel_compiler(kernel), evaluate, &e, log);
}

const DeviceOps evaluator_ops = {
    .size = sizeof(Evaluator),
    .open = evaluator_open,
    .close = evaluator_close,
    .enter = evaluator_enter,
    .leave = evaluator_leave,
    .alloc = evaluator_alloc,
    .free = evaluator_free,
    .copy = evaluator_copy,
    .fill = evaluator_fill,
    .evaluate = evaluator_evaluate,
};
