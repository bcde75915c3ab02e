/* Kernels that come from source, and the steps that compile them. Only libtilec has these. */
#pragma once

#include "frontend/frontend.h"
#include "passes/passes.h"
#include "runtime/kernel.h"

typedef struct {
    tilec_program base;
    const Ast *ast;  /* or else: */
    Module *printed; /* HIR or TIR that was read back */
} SourceProgram;

typedef struct {
    tilec_kernel base;
    Instance instance;
    Pins pins;
    bool verify;
    const char *cache_directory; /* NULL for none */
    struct Checked *checked;
} SourceKernel;

/* The launch that code is wanted for: real, or described by a tilec_request. */
typedef struct {
    const Target *target;
    int sm_count;
    bool unpinned;                 /* leave out the kernel's own pins */
    int64_t sizes[TILEC_MAX_DIMS]; /* UNKNOWN, or the value */
    DimRequest dims[TILEC_MAX_DIMS];
    Facts facts[TILEC_MAX_PARAMS];
} Situation;

/* source.c */
tilec_status source_kernel(tilec_kernel *kernel, SourceKernel **source, tilec_log **log); /* refuses a bundle's */
/* The HIR for these dimensions, which lasts as long as the kernel and must not be changed. */
tilec_status source_hir(tilec_kernel *kernel, const int64_t *dims, const Module **hir, tilec_log **log);
Request source_request(const SourceKernel *kernel, const Situation *situation); /* points into the situation */
tilec_status source_lower(Compiler *c, SourceKernel *kernel, const Situation *situation, const char *stop_after,
                          const Module **tir, tilec_log **log);

/* situation.c */
/* These fill in all but the target and the SM count. */
void situation_of_call(Situation *situation, const Signature *signature, const Call *call);
tilec_status situation_assume(Situation *situation, const Signature *signature, const tilec_size *dims, int dim_count,
                              const tilec_setting *layouts, int layout_count, tilec_log **log);
tilec_status situation_of_request(Situation *situation, const Signature *signature, const tilec_request *request,
                                  tilec_log **log);

/* jit.c */
void variant_key(Compiler *c, const Module *tir, char *key);
/* Completes a record that has its key: from the disk cache, or by compiling. */
tilec_status variant_compile(Compiler *c, SourceKernel *kernel, const Module *tir, Record *record, tilec_log **log);
tilec_status jit_choose(tilec_kernel *kernel, tilec_device *device, Call *call, const Variant **variant,
                        tilec_log **log);

/* cache.c. Trouble with the disk only ever looks like a miss. */
const char *cache_default_directory(Arena *arena);                    /* NULL if the user has no home */
bool cache_read(Arena *arena, const char *directory, Record *record); /* finds it by its key */
void cache_write(Arena *arena, const char *directory, Record record);
