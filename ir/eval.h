/* The evaluator: runs HIR on the host, and so defines what a program means. */
#pragma once

#include "ir/ir.h"

/* A tensor in host memory, or a scalar. Its lengths follow from the parameter's shape. */
typedef struct {
    void *data;
    int64_t strides_elems[MAX_RANK];
    Number scalar;
} HostArg;

typedef struct {
    const HostArg *args;   /* one for each parameter */
    const int64_t *dims;   /* one for each dimension */
    const int *tile_sizes; /* one for each loop; ignored where the loop is no tile or has a fixed size */
    bool skip_races;       /* saves the memory and time that finding races takes */
    /* If not 0, every inexact float op is moved up or down by a few times the error that the language allows it. The
     * magnitude seeds those choices, and the sign reverses them all; 1 moves every wide result away from zero. */
    int64_t noise;
} EvalJob;

/* False, with a diagnostic, if the iterations race. */
bool eval_run(Compiler *c, const Module *hir, const EvalJob *job);
