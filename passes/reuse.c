/* Keeps down the variants of a kernel that is called with ever more shapes, as a server's GEMM is with each batch size.
 * Code that a like shape already has is preferred if it is nearly as fast, and sure to give the same bits: a result
 * must not depend on which calls came before. */
#include "passes/profile.h"

/* The more variants there are already, the more time another must save. */
static const double tolerance_per_variant = 0.02, most_tolerance = 0.16;
static const double headroom = 1.7, tolerance_ahead = 0.35;
enum { SEVERAL = 4 };

/* Such a split meets in a cluster, unless tiles take that. */
static bool clusters_matter(const Schedule *s) { return s->split > 1 && s->split <= MAX_CLUSTER; }
static bool depth_matters(const ProductProfile *product, const Schedule *s) {
    return s->split > 1 || product->family != FAMILY_WGMMA;
}

/* Any choice may regroup a reduction. */
bool sums_can_agree(const Profile *profile) {
    EACH (product, profile->products)
        if (!product->accumulates || product->chained) return false;
    return profile->products.count && !profile->reduces_rows && !profile->sums_tiles;
}

/* Tiles, teams and clusters only move a sum between threads. A split regroups it. */
bool sums_alike(const Profile *profile, const Schedule *a, const Schedule *b) {
    if (!sums_can_agree(profile) || a->split != b->split) return false;
    for (int i = 0; clusters_matter(a) && i < profile->clause_count; i++)
        if (a->loops[i].cluster != b->loops[i].cluster) return false;
    EACH (product, profile->products)
        if ((depth_matters(product, a) && len_at(product->k, a) != len_at(product->k, b)) ||
            uses_large_instructions(product, a) != uses_large_instructions(product, b))
            return false;
    return true;
}

typedef Candidates Proposer(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned);

static Candidates propose_alike(Proposer *propose, Arena *arena, const Profile *profile, const Schedule *like) {
    Schedule values = schedule_new(arena, profile->hir), pinned = schedule_new(arena, profile->hir);
    values.split = like->split, pinned.split = true;
    for (int i = 0; clusters_matter(like) && i < profile->clause_count; i++)
        values.loops[i].cluster = like->loops[i].cluster, pinned.loops[i].cluster = true;
    EACH (product, profile->products) {
        if (!product->k.loop || !depth_matters(product, like)) continue;
        values.loops[product->k.loop->index].size = len_at(product->k, like);
        pinned.loops[product->k.loop->index].size = true;
    }
    Candidates all = propose(arena, profile, &values, &pinned), alike = {0};
    EACH (candidate, all)
        if (sums_alike(profile, like, &candidate->schedule)) PUSH(arena, alike, *candidate);
    return alike;
}

Candidate plainest_alike(Arena *arena, const Profile *profile, const Schedule *like) {
    Candidates list = propose_alike(modest_schedules, arena, profile, like);
    if (!list.count) return (Candidate){0};
    return (Candidate){list.at[list.count - 1].schedule, list.at[list.count - 1].estimate, .last_resort = true};
}

Candidates rank_alike(Arena *arena, const Profile *profile, const Schedule *like) {
    Candidates list = propose_alike(rank_schedules, arena, profile, like);
    Schedule none = schedule_new(arena, profile->hir);
    EACH (candidate, list) propose_packing(profile, &none, &candidate->schedule);
    Candidate plainest = plainest_alike(arena, profile, like);
    if (plainest.schedule.loops) PUSH(arena, list, plainest);
    return list;
}

/* How many dimensions differ, and the last that does. */
static int count_differences(const Profile *profile, const Precedent *precedent, int *dim) {
    const Module *hir = profile->hir;
    if (precedent->hir != hir || precedent->target != profile->request->target) return INT32_MAX;
    int differences = 0;
    for (int i = 0; i < hir->dims.count; i++)
        if (precedent->dims[i] != profile->dims[i]) differences++, *dim = i;
    return differences;
}

/* A dimension that has already taken several variants is likely to go on changing. So the next one is chosen for a
 * larger size, and serves all those in between. */
static Candidate choose_ahead(Arena *arena, const Profile *profile, int dim, const Schedule *best) {
    Request request = *profile->request;
    DimRequest *dims = arena_copy(arena, request.dims, profile->hir->dims.count * sizeof *dims);
    dims[dim].size = (int64_t)(headroom * (double)MIN(profile->dims[dim], NARROW_DIM));
    request.dims = dims;
    Profile larger = profile_kernel(arena, profile->hir, &request);
    Schedule none = schedule_new(arena, profile->hir), ahead = rough_schedule(arena, &larger, &none, &none);
    propose_packing(profile, &none, &ahead);
    return sums_alike(profile, best, &ahead) ? (Candidate){ahead, estimate(profile, &ahead)} : (Candidate){0};
}

static bool is_within(const Candidate *choice, const Candidate *best, double tolerance) {
    return choice->schedule.loops && choice->estimate.microseconds <= (1 + tolerance) * best->estimate.microseconds;
}

Candidate find_precedent(Arena *arena, const Profile *profile, const Candidate *best) {
    Candidate choice = {0};
    int like = 0, varying = -1;
    for (const Precedent *other = profile->request->precedents; other; other = other->next) {
        int dim = varying;
        if (count_differences(profile, other, &dim) > 1) continue;
        like++;
        varying = dim;
        if (!sums_alike(profile, &best->schedule, &other->schedule)) continue;
        Estimate e = estimate(profile, &other->schedule);
        if (!choice.schedule.loops || e.microseconds < choice.estimate.microseconds)
            choice = (Candidate){other->schedule, e};
    }
    double tolerance = MIN(like * tolerance_per_variant, most_tolerance);
    if (!is_within(&choice, best, tolerance)) {
        if (like < SEVERAL || varying < 0) return (Candidate){0};
        Candidate ahead = choose_ahead(arena, profile, varying, &best->schedule);
        bool serves = is_within(&choice, best, tolerance_ahead) && is_within(&choice, &ahead, tolerance / 2);
        if (ahead.schedule.loops && !serves) choice = ahead;
        if (!is_within(&choice, best, tolerance_ahead)) return (Candidate){0};
    }
    return (Candidate){schedule_copy(arena, profile->hir, &choice.schedule), choice.estimate};
}
