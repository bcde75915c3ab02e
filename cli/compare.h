/* Decides whether two results of a kernel agree.
 *
 * The language lets the compiler reorder sums, fuse operations and use approximate functions, so correct results differ
 * by an amount that depends on the kernel and its data. That amount is measured, not guessed: the evaluator runs again
 * with each inexact operation pushed by a few times the error that it is allowed, and an element may be off by twice as
 * much as any of these runs moved it. Cancellation, rounding ties and flipped comparisons all show up that way, and an
 * element that no inexact operation reaches gets no allowance. The noisy runs happen only while a difference is still
 * unexplained. */
#pragma once

#include "cli/job.h"

typedef struct {
    int tile_size;
    int64_t noise;
    bool find_races;
    Outcome *outcome;
} Evaluation;

typedef struct {
    const Job *job;
    const Image *images; /* for the evaluator */
    /* Without noise, and run only once something needs them. The first is the reference. Noisy runs also use the
     * second's tile size, since smaller tiles may round values that larger ones never form. */
    Evaluation plain[2];
    bool exact;
    double relative, absolute; /* the user's own tolerance, which adds to the measured one */
    double *spreads[TILEC_MAX_PARAMS];
    int noisy_runs;
} Judge;

enum { SHOWN_MISMATCHES = 8 };

typedef struct {
    int param;
    const Tensor *got, *expected;
    bool signed_zeros; /* in an exact comparison, 0 and -0 differ */
    int64_t mismatches;
    int64_t first[SHOWN_MISMATCHES]; /* their positions */
    double allowed[SHOWN_MISMATCHES];
    int64_t low[TILEC_MAX_RANK], high[TILEC_MAX_RANK]; /* the box around all of them */
    double largest_difference;
} Comparison;

/* Takes the first four fields, and fills in the rest. */
void judge_compare(Judge *judge, Comparison *comparison);

/* Runs the evaluator for each that has no outcome yet, on all cores. */
void judge_evaluate(const Judge *judge, Evaluation *evaluations, int count);
