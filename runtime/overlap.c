/* Decides whether a written tensor shares memory with itself or with another argument.
 *
 * Each question is whether sum(step[i] * x[i]) = total has a solution with 0 <= x[i] <= most[i]. That is hard in
 * general, but the strides of real views nest, so a search from the largest step down has almost no choices to try. */
#include "runtime/call.h"

#include <stdlib.h>

enum { MAX_TERMS = 2 * MAX_RANK + 2, SEARCH_STEPS = 1 << 20 };

typedef enum { DISJOINT, OVERLAPPING, UNDECIDED } Verdict;

typedef struct {
    int64_t step, most;
} Term;

typedef struct {
    int count;
    Term terms[MAX_TERMS]; /* largest step first */
    /* Of the terms from each on: their largest sum, and the divisor common to their steps. */
    int64_t reach[MAX_TERMS + 1], divisor[MAX_TERMS + 1];
    int budget;
} Equation;

static void term_add(Equation *e, int64_t step, int64_t most) {
    if (!most) return;
    int at = e->count++;
    for (; at && e->terms[at - 1].step < step; at--) e->terms[at] = e->terms[at - 1];
    e->terms[at] = (Term){step, most};
}

/* A term joins a smaller one that fills the gaps between its multiples. */
static void terms_merge(Equation *e) {
    for (int i = e->count - 1; i > 0; i--) {
        Term small = e->terms[i], *large = &e->terms[i - 1];
        if (large->step % small.step || large->step / small.step > small.most + 1) continue;
        *large = (Term){small.step, small.most + large->step / small.step * large->most};
        memmove(&e->terms[i], &e->terms[i + 1], (--e->count - i) * sizeof(Term));
    }
}

static Verdict search(Equation *e, int i, int64_t total) {
    if (total < 0 || total > e->reach[i]) return DISJOINT;
    if (i == e->count) return OVERLAPPING;
    if (total % e->divisor[i]) return DISJOINT;
    Term term = e->terms[i];
    int64_t least = ceil_div(MAX(total - e->reach[i + 1], 0), term.step);
    for (int64_t x = MIN(term.most, total / term.step); x >= least; x--) {
        Verdict verdict = --e->budget < 0 ? UNDECIDED : search(e, i + 1, total - x * term.step);
        if (verdict != DISJOINT) return verdict;
    }
    return DISJOINT;
}

static Verdict solve(Equation *e, int64_t total) {
    terms_merge(e);
    e->budget = SEARCH_STEPS;
    e->reach[e->count] = e->divisor[e->count] = 0;
    for (int i = e->count - 1; i >= 0; i--) {
        e->reach[i] = e->reach[i + 1] + e->terms[i].step * e->terms[i].most;
        e->divisor[i] = gcd(e->divisor[i + 1], e->terms[i].step);
    }
    return search(e, 0, total);
}

/* Adds terms whose sums are the offsets of the tensor's bytes from its lowest. Broadcast axes add nothing. */
static void add_tensor(Equation *e, const Tensor *tensor, const Param *param) {
    int bits = elem_bits(param->elem), axes = param->rank - 2 * param->interleaved;
    int64_t run_elems = param->interleaved ? round_up(tensor->shape[axes], SCALE_ROWS) * tensor->strides[axes] : 1;
    for (int axis = 0; axis < axes; axis++) {
        if (tensor->strides[axis] == 1 && bits < 8) run_elems = tensor->shape[axis];
        else if (tensor->strides[axis]) term_add(e, llabs(tensor->strides[axis]) * bits / 8, tensor->shape[axis] - 1);
    }
    term_add(e, 1, (run_elems * bits + 7) / 8 - 1);
}

/* Two indices meet if their difference, whose first nonzero digit can be taken as positive, moves nowhere. */
static Verdict overlap_self(const Tensor *tensor, const Param *param) {
    for (int axis = 0; axis < param->rank; axis++)
        if (!tensor->strides[axis] && tensor->shape[axis] > 1) return OVERLAPPING;
    Equation axes;
    axes.count = 0;
    add_tensor(&axes, tensor, param);
    int64_t after = 0;
    for (int first = axes.count - 1; first >= 0; first--) {
        Term term = axes.terms[first];
        if (after >= term.step) {
            Equation e = {0};
            term_add(&e, term.step, term.most - 1);
            for (int i = first + 1; i < axes.count; i++) term_add(&e, axes.terms[i].step, 2 * axes.terms[i].most);
            Verdict verdict = solve(&e, after - term.step);
            if (verdict != DISJOINT) return verdict;
        }
        after += term.step * term.most;
    }
    return DISJOINT;
}

/* A byte counted up from the bottom of `a` meets one counted down from the top of `b`. */
static Verdict overlap_pair(const Tensor *a, const Param *a_param, const Tensor *b, const Param *b_param) {
    uintptr_t a_low = (uintptr_t)a->data + a->low_bytes, a_high = (uintptr_t)a->data + a->high_bytes;
    uintptr_t b_low = (uintptr_t)b->data + b->low_bytes, b_high = (uintptr_t)b->data + b->high_bytes;
    if (a_high <= b_low || b_high <= a_low) return DISJOINT;
    Equation e = {0};
    add_tensor(&e, a, a_param);
    add_tensor(&e, b, b_param);
    return solve(&e, (int64_t)(b_high - 1 - a_low));
}

tilec_status overlap_check(const Call *call, const Signature *signature, tilec_log **log) {
    static const char *const verbs[] = {[OVERLAPPING] = "overlaps",
                                        [UNDECIDED] = "has strides so tangled that it may overlap"};
    Param *const *params = signature->module->params.at;
    for (int i = 0; i < signature->param_count; i++) {
        const Tensor *written = &call->tensors[i];
        if (!param_is_written(params[i]) || tensor_is_empty(written)) continue;
        Verdict verdict = overlap_self(written, params[i]);
        if (verdict)
            return log_fail(log, TILEC_BAD_ARGUMENT, "`%s` is written, but it %s itself", params[i]->name,
                            verbs[verdict]);
        for (int j = 0; j < signature->param_count; j++) {
            if (!params[j]->rank || tensor_is_empty(&call->tensors[j]) || (j <= i && param_is_written(params[j])))
                continue;
            if ((verdict = overlap_pair(written, params[i], &call->tensors[j], params[j])))
                return log_fail(log, TILEC_BAD_ARGUMENT,
                                "`%s` is written, but it %s `%s`; to work in place, use one `inout` parameter",
                                params[i]->name, verbs[verdict], params[j]->name);
        }
    }
    return TILEC_OK;
}
