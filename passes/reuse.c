/* Keeps down the variants of a kernel that is called with ever more shapes, as a server's GEMM is with each batch size.
 * Code that a like shape already has is preferred if it is nearly as fast, and sure to give the same bits: a result
 * must not depend on which calls came before. */
#include "passes/profile.h"

/* The more variants there are already, the more time another must save. */
static const double tolerance_per_variant = 0.02, most_tolerance = 0.16;

static bool uses_large_instructions(const ProductProfile *product, const Schedule *s) {
    return len_at(s->swap ? product->n : product->m, s) > product->atom->m / 2;
}

/* Tiles, teams and clusters only move a sum between threads. A split regroups it, and so may anything in a reduction.
 */
static bool sums_alike(const Profile *profile, const Schedule *a, const Schedule *b) {
    if (profile->reduces_rows || a->split != b->split) return false;
    EACH (product, profile->products) {
        bool same_depth = len_at(product->k, a) == len_at(product->k, b);
        if (!product->accumulates || product->chained ||
            (!same_depth && (a->split > 1 || product->family != FAMILY_WGMMA)) ||
            uses_large_instructions(product, a) != uses_large_instructions(product, b))
            return false;
    }
    return true;
}

static bool is_like(const Profile *profile, const Precedent *precedent) {
    const Module *hir = profile->hir;
    if (precedent->hir != hir || precedent->target != profile->request->target) return false;
    int differences = 0;
    for (int i = 0; i < hir->dims.count; i++) differences += precedent->dims[i] != profile->dims[i];
    return differences <= 1;
}

void prefer_precedent(Arena *arena, const Profile *profile, Candidates *candidates) {
    const Candidate *best = &candidates->at[0];
    Candidate choice = {0};
    double tolerance = 0;
    for (const Precedent *other = profile->request->precedents; other && profile->products.count; other = other->next) {
        if (!is_like(profile, other)) continue;
        tolerance = MIN(tolerance + tolerance_per_variant, most_tolerance);
        if (!sums_alike(profile, &best->schedule, &other->schedule)) continue;
        Estimate e = estimate(profile, &other->schedule);
        if (!choice.schedule.loops || e.microseconds < choice.estimate.microseconds)
            choice = (Candidate){other->schedule, e};
    }
    if (!choice.schedule.loops || choice.estimate.microseconds > (1 + tolerance) * best->estimate.microseconds) return;
    choice.schedule = schedule_copy(arena, profile->hir, &choice.schedule);
    PUSH(arena, *candidates, choice);
    memmove(candidates->at + 1, candidates->at, (candidates->count - 1) * sizeof choice);
    candidates->at[0] = choice;
}
