/* From HIR to TIR: chooses a schedule for a shape, and lowers under it. */
#pragma once

#include "ir/ir.h"

typedef struct {
    int64_t size;     /* only guides the choice of schedule; negative if unknown */
    int64_t multiple; /* these two become the Dim's facts */
    bool narrow;
} DimRequest;

typedef struct {
    const Target *target;
    int sm_count;                       /* 0 for the target's typical card */
    const Facts *facts;                 /* one for each parameter */
    const DimRequest *dims;             /* one for each dimension */
    Pins pins;                          /* override those of the source's schedule block */
    bool verify;                        /* after every pass, not just the last */
    const struct Precedent *precedents; /* schedules whose code exists already */
    const char *stop_after;             /* a pass's name: the module is returned unfinished, for printing */
} Request;

/* `hir` is left as it is. The result is right for any arguments that have the facts recorded in it. NULL, with
 * diagnostics, if no schedule fits. */
Module *passes_run(Compiler *c, const Module *hir, const Request *request);
/* The passes' names in order, for Request.stop_after; NULL past the last. */
const char *pass_name(int index);
