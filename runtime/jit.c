/* Compiles a variant for a call. Its key is a hash of the TIR, so all the shapes that lower alike share one. */
#include "runtime/source.h"

#include "passes/selection.h"

#include <link.h>
#include <llvm-c/blake3.h>

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for this library's own header
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

/* The library's notes include its build ID, a hash of all its code and of LLVM's. */
static void hash_compiler(llvm_blake3_hasher *hasher) {
    uintptr_t header = (uintptr_t)&__ehdr_start;
    const ElfW(Phdr) *segments = (const ElfW(Phdr) *)(header + __ehdr_start.e_phoff);
    for (int i = 0; i < __ehdr_start.e_phnum; i++) /* notes lie in the first loaded segment, as the header does */
        if (segments[i].p_type == PT_NOTE)
            llvm_blake3_hasher_update(hasher, (const void *)(header + segments[i].p_offset), segments[i].p_filesz);
}

void variant_key(Compiler *c, const Module *tir, char *key) {
    Text text = {c->arena};
    module_print(&text, tir);
    /* The path and the source decide the line information. */
    const char *parts[] = {text_string(&text), c->path, c->source};
    llvm_blake3_hasher hasher;
    llvm_blake3_hasher_init(&hasher);
    hash_compiler(&hasher);
    for (int i = 0; i < COUNT(parts); i++) llvm_blake3_hasher_update(&hasher, parts[i], strlen(parts[i]) + 1);
    llvm_blake3_hasher_finalize(&hasher, (uint8_t *)key, KEY_BYTES);
}

tilec_status variant_compile(Compiler *c, SourceKernel *kernel, const Module *tir, Record *record, tilec_log **log) {
    if (kernel->cache_directory && cache_read(c->arena, kernel->cache_directory, record)) return TILEC_OK;
    Code code = backend_compile(c, tir, CODE_PTX);
    if (c->errors) return TILEC_BAD_SOURCE;
    record->ptx = (Bytes){arena_strndup(c->arena, code.text, code.length), code.length};
    if (!plan_encode(c->arena, (Plan){(Module *)tir, code.entries}, &record->plan))
        return log_fail(log, TILEC_BAD_SOURCE, "`%s` exceeds the limits of a launch, such as %d bytes of parameters",
                        tir->name, MAX_ARGS_BYTES);
    kernel->base.compiled++;
    if (kernel->cache_directory) cache_write(c->arena, kernel->cache_directory, *record);
    return TILEC_OK;
}

typedef struct {
    SourceKernel *kernel;
    tilec_device *device;
    Call *call;
    const Variant **variant;
    const Module *tir;
    char key[KEY_BYTES];
} Choosing;

static tilec_status make_record(Compiler *c, void *data, Record *record, tilec_log **log) {
    Choosing *job = data;
    return variant_compile(c, job->kernel, job->tir, record, log);
}

static tilec_status load_tir(Compiler *c, Choosing *job, tilec_log **log) {
    const Signature *signature = &job->kernel->base.signature;
    if (!target_runs(job->device->target, job->tir->target))
        return log_fail(log, TILEC_NO_DEVICE, "this TIR is for %s, which %s cannot run", job->tir->target->name,
                        job->device->target->name);
    CHECK(c->arena, job->tir->dims.count == signature->public.dim_count && job->tir->params.count <= MAX_TENSORS);
    char why[WHY_BYTES];
    if (!plan_accepts(job->tir, job->call, why)) {
        if (job->tir != signature->module) arena_bug(c->arena, "the code does not suit its own arguments: %s", why);
        return log_fail(log, TILEC_BAD_ARGUMENT, "for this TIR, %s", why);
    }
    variant_key(c, job->tir, job->key);
    int compiled = job->kernel->base.compiled;
    TRY(device_variant(job->device, job->key, kernel_compiler(&job->kernel->base), make_record, job, job->variant,
                       log));
    /* The passes repeat their warnings for each new shape; once for each compilation is enough. */
    if (job->kernel->base.shapes && compiled == job->kernel->base.compiled) c->diagnostics.count = 0;
    return TILEC_OK;
}

static tilec_status take_ranked(Compiler *c, Choosing *job, Selection *selection, tilec_log **log) {
    const char *key = lowered_foresee(c->arena, job->kernel, selection);
    const Variant *variant = key ? device_loaded(job->device, key) : NULL;
    if (variant && plan_accepts(variant->plan.module, job->call, (char[WHY_BYTES]){0}))
        return *job->variant = variant, TILEC_OK;
    if (!passes_settle(c, selection)) return TILEC_BAD_SOURCE;
    source_remember(job->kernel, selection);
    job->tir = selection->lowering.module;
    TRY(load_tir(c, job, log));
    lowered_add(job->kernel, selection, job->key);
    /* Later shapes will ask. Only a first launch from the disk cache is short enough to notice the time. */
    if (job->kernel->base.compiled || job->kernel->base.shapes)
        lowered_sums_are_sure(c->arena, job->kernel, selection, selection->lowering.schedule);
    return TILEC_OK;
}

static tilec_status choose(Compiler *c, void *data, tilec_log **log) {
    Choosing *job = data;
    Situation situation = {job->device->target, job->device->info.sm_count};
    situation_of_call(&situation, &job->kernel->base.signature, job->call);
    if (job->kernel->base.signature.module->target) {
        TRY(source_lower(c, job->kernel, &situation, NULL, &job->tir, log));
        return load_tir(c, job, log);
    }
    Request request = source_request(job->kernel, &situation);
    Selection selection;
    TRY(source_rank(c, job->kernel, &situation, &request, &selection, log));
    if (selection.chosen < 0) return take_ranked(c, job, &selection, log);
    job->tir = selection.lowering.module; /* under a tuned schedule */
    return load_tir(c, job, log);
}

tilec_status jit_choose(tilec_kernel *kernel, tilec_device *device, Call *call, const Variant **variant,
                        tilec_log **log) {
    return job_run(kernel_compiler(kernel), choose, &(Choosing){(SourceKernel *)kernel, device, call, variant}, log);
}
