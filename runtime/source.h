/* Kernels that come from source, and the steps that compile them. Only libtilec has these. */
#pragma once

#include "frontend/frontend.h"
#include "passes/schedule.h"
#include "runtime/kernel.h"

#include <stdio.h>

typedef struct {
    tilec_program base;
    const Ast *ast;  /* or else: */
    Module *printed; /* HIR or TIR that was read back */
} SourceProgram;

typedef struct {
    const char *launch, *pins;
} Tuned;

typedef struct {
    tilec_kernel base;
    Instance instance;
    Pins pins;
    bool verify;
    const char *cache_directory; /* NULL for none */
    const char *tuning_file;     /* likewise */
    VEC(Tuned) tuned;            /* its lines for this kernel */
    struct Checked *checked;
    _Atomic(struct Remembered *) remembered; /* the schedules that launches have got */
    _Atomic(struct Lowered *) lowered;       /* and what the passes made of each that was tried */
} SourceKernel;

/* The launch that code is wanted for: real, or described by a tilec_request. */
typedef struct {
    const Target *target;
    int sm_count;
    bool unpinned;                 /* leave out the kernel's own pins */
    bool of_call;                  /* it has real arguments, so the code of earlier launches may serve it */
    int64_t sizes[TILEC_MAX_DIMS]; /* UNKNOWN, or the value */
    DimRequest dims[TILEC_MAX_DIMS];
    Facts facts[TILEC_MAX_PARAMS];
} Situation;

struct Selection;

/* source.c */
tilec_status source_kernel(tilec_kernel *kernel, SourceKernel **source, tilec_log **log); /* refuses a bundle's */
/* The HIR for these dimensions, which lasts as long as the kernel and must not be changed. */
tilec_status source_hir(tilec_kernel *kernel, const int64_t *dims, const Module **hir, tilec_log **log);
Request source_request(const SourceKernel *kernel, const Situation *situation); /* points into the situation */
/* Under the kernel's pins, or a tuned schedule, or the compiler's choice. `request` must outlive the selection, whose
 * `chosen` is negative if passes_settle is still to come. */
tilec_status source_rank(Compiler *c, SourceKernel *kernel, const Situation *situation, Request *request,
                         struct Selection *selection, tilec_log **log);
void source_remember(SourceKernel *kernel, const struct Selection *selection); /* as a precedent for later shapes */
/* Ranks, and takes a schedule. */
tilec_status source_select(Compiler *c, SourceKernel *kernel, const Situation *situation, Request *request,
                           struct Selection *selection, tilec_log **log);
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

/* lowered.c */
/* The key of the variant that a ranked selection leads to, if earlier launches show it; else NULL. */
const char *lowered_foresee(Arena *arena, SourceKernel *kernel, const struct Selection *ranked);
void lowered_add(SourceKernel *kernel, const struct Selection *settled, const char *key);
/* Whether every shape with these facts, whose first candidate sums like this, ends with such sums. The first asking
 * runs the passes. */
bool lowered_sums_are_sure(Arena *arena, SourceKernel *kernel, struct Selection *selection, const Schedule *like);
void lowered_free(SourceKernel *kernel);

/* tuning.c */
void tuning_load(Compiler *c, SourceKernel *kernel,
                 const char *path); /* NULL for the default; trouble draws a warning */
const char *tuning_find(Arena *arena, const SourceKernel *kernel, const Situation *situation); /* pins, or NULL */

/* cache.c. Trouble with the disk only ever looks like a miss. */
const char *cache_default_directory(Arena *arena);                    /* NULL if the user has no home */
bool cache_read(Arena *arena, const char *directory, Record *record); /* finds it by its key */
void cache_write(Arena *arena, const char *directory, Record record);
void make_parents(char *path);                                       /* private to the user */
FILE *stream_open(Arena *arena, const char *path, const char *mode); /* the arena closes it */
