/* Compares results, with tolerances that noisy runs of the evaluator measure: see compare.h. */
#include "cli/compare.h"

#include "cli/parallel.h"

#include <float.h>
#include <math.h>

/* Runs come in pairs that push opposite ways. A single pair may happen to leave an element almost where it was, so
 * it takes many before a difference counts as unexplained. */
enum { NOISY_RUNS = 34, LARGEST_BATCH = 8, SPREAD_FACTOR = 2 };

typedef struct {
    const Judge *judge;
    Evaluation *evaluations;
} Queue;

static void evaluate_queued(void *data, int index) {
    const Queue *queue = data;
    Evaluation *evaluation = &queue->evaluations[index];
    if (evaluation->outcome) return;
    tilec_device_options options = {sizeof options, TILEC_EVALUATOR, .unchecked = !evaluation->find_races,
                                    .tile_size = evaluation->tile_size, .noise = evaluation->noise};
    tilec_device *evaluator;
    CALL(tilec_device_open, &options, &evaluator);
    evaluation->outcome = job_run(queue->judge->job, evaluator, queue->judge->images, false);
    tilec_device_close(evaluator);
}

void judge_evaluate(const Judge *judge, Evaluation *evaluations, int count) {
    parallel_run(NULL, count, evaluate_queued, &(Queue){judge, evaluations});
}

/* Infinite where only one is finite. */
static double distance(double a, double b) {
    if (a == b || (isnan(a) && isnan(b))) return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

static void widen_spreads(Judge *judge, int param, const Outcome *noisy, const Outcome *plain) {
    int64_t count = tensor_count(&plain->results[param]);
    if (!judge->spreads[param]) judge->spreads[param] = allocate(count, sizeof(double));
    double *spreads = judge->spreads[param];
    double *moved = tensor_values(&noisy->results[param]), *unmoved = tensor_values(&plain->results[param]);
    for (int64_t i = 0; i < count; i++) spreads[i] = fmax(spreads[i], distance(moved[i], unmoved[i]));
    release(moved);
    release(unmoved);
}

static void measure_more(Judge *judge) {
    Evaluation runs[LARGEST_BATCH];
    Evaluation *bases[LARGEST_BATCH];
    int count = MIN(MIN(MAX(core_count(), 2), LARGEST_BATCH), NOISY_RUNS - judge->noisy_runs);
    for (int i = 0; i < count; i++, judge->noisy_runs++) {
        int pair = judge->noisy_runs / 2;
        bases[i] = &judge->plain[judge->plain[1].tile_size && pair > 0 && pair % 2 == 0];
        judge_evaluate(judge, bases[i], 1);
        runs[i] = (Evaluation){bases[i]->tile_size, (pair + 1) * (judge->noisy_runs % 2 ? -1 : 1)};
    }
    judge_evaluate(judge, runs, count);
    for (int i = 0; i < count; i++) {
        for (int p = 0; p < judge->job->signature->param_count; p++)
            if (job_writes(judge->job, p)) widen_spreads(judge, p, runs[i].outcome, bases[i]->outcome);
        outcome_release(runs[i].outcome);
    }
}

/* The gap between neighbouring values, which is always allowed, as is a flushed subnormal. Types of 8 and 4 bits have
 * none: a step of theirs is too coarse to give away, so only a tie that the noise finds excuses one. */
static double rounding_step(tilec_type type, double value) {
    static const struct {
        int fraction_bits;
        double least;
    } formats[] = {[TILEC_F16] = {10, 0x1p-24},
                   [TILEC_BF16] = {7, FLT_MIN},
                   [TILEC_F32] = {23, FLT_MIN},
                   [TILEC_F64] = {52, DBL_MIN},
                   [TILEC_TF32] = {10, FLT_MIN}};
    if ((int)type >= COUNT(formats) || !formats[type].fraction_bits || !isfinite(value)) return 0;
    return fmax(value == 0 ? 0 : ldexp(1, ilogb(value) - formats[type].fraction_bits), formats[type].least);
}

static double allowance(const Judge *judge, int param, int64_t position, double expected) {
    if (judge->exact) return 0;
    const double *spreads = judge->spreads[param];
    return rounding_step(judge->job->values[param].type, expected) + (spreads ? SPREAD_FACTOR * spreads[position] : 0) +
           judge->absolute + (isfinite(expected) ? judge->relative * fabs(expected) : 0);
}

static void record_mismatch(Comparison *comparison, int64_t position, double allowed) {
    int64_t index[TILEC_MAX_RANK], seen = comparison->mismatches++;
    if (seen < SHOWN_MISMATCHES) {
        comparison->first[seen] = position;
        comparison->allowed[seen] = allowed;
    }
    tensor_coordinates(comparison->got, position, index);
    for (int axis = 0; axis < comparison->got->rank; axis++) {
        comparison->low[axis] = seen ? MIN(comparison->low[axis], index[axis]) : index[axis];
        comparison->high[axis] = seen ? MAX(comparison->high[axis], index[axis]) : index[axis];
    }
}

static void compare_values(const Judge *judge, Comparison *comparison, const double *got, const double *expected) {
    bool wide_integers = comparison->got->type == TILEC_I64 || comparison->got->type == TILEC_U64;
    const int64_t *got_bits = comparison->got->data, *expected_bits = comparison->expected->data;
    comparison->mismatches = 0;
    for (int64_t i = 0, count = tensor_count(comparison->got); i < count; i++) {
        double difference = distance(got[i], expected[i]);
        if (wide_integers && got_bits[i] != expected_bits[i]) difference = fmax(difference, 1); /* doubles round them */
        bool other_zero = comparison->signed_zeros && got[i] == 0 && !signbit(got[i]) != !signbit(expected[i]);
        if (difference == 0 && !other_zero) continue;
        comparison->largest_difference = fmax(comparison->largest_difference, difference);
        double allowed = allowance(judge, comparison->param, i, expected[i]);
        if (difference > allowed || other_zero) record_mismatch(comparison, i, allowed);
    }
}

void judge_compare(Judge *judge, Comparison *comparison) {
    if (memcmp(comparison->got->data, comparison->expected->data, tensor_bytes(comparison->got)) == 0) return;
    double *got = tensor_values(comparison->got), *expected = tensor_values(comparison->expected);
    compare_values(judge, comparison, got, expected);
    while (comparison->mismatches && !judge->exact && judge->noisy_runs < NOISY_RUNS) {
        measure_more(judge);
        compare_values(judge, comparison, got, expected);
    }
    release(got);
    release(expected);
}
