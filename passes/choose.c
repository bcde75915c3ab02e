/* Proposes schedules. A kernel with products is searched over a menu of tiles and team shapes, ranked by the cost
 * model; one without is bound by memory, and grows its tiles until each thread has enough loads in flight. Nothing here
 * decides what is legal: the passes do, when they try a proposal. */
#include "passes/profile.h"

#include <math.h>

enum { KEPT = 8, ELEMENTS_PER_THREAD = 32, ROW_BITS = 1024 };
typedef enum { PART_OTHER, PART_K, PART_N, PART_M } Part;

typedef struct {
    Arena *arena;
    const Profile *profile;
    const Schedule *values, *pinned;
    Part *parts; /* each loop's part in the products */
    bool any_pinned;
    Schedule draft;
    Candidates best;
} Search;

static const Module *hir_of(const Search *s) { return s->profile->hir; }

static bool size_is_open(const Search *s, int loop) {
    return hir_of(s)->loops.at[loop]->tiled && !hir_of(s)->loops.at[loop]->fixed_size && !s->pinned->loops[loop].size;
}

static void reset_draft(Search *s) {
    const Target *target = s->profile->request->target;
    Schedule *draft = &s->draft;
    *draft = (Schedule){draft->loops, draft->params,  .warps = 4, .split = 1,
                        .band = 1,    .occupancy = 1, .depth = 8, .dependent = target_has(target, CAP_TMA)};
    for (int i = 0; i < hir_of(s)->loops.count; i++)
        draft->loops[i] = (LoopPlan){MAX(1, hir_of(s)->loops.at[i]->fixed_size), .cluster = 1};
    schedule_overlay(hir_of(s), draft, s->values, s->pinned);
}

static void append(Search *s, Estimate e) {
    PUSH(s->arena, s->best, {schedule_copy(s->arena, hir_of(s), &s->draft), e});
}

/* Whether the two CTAs along the first clustered clause would share the B of every product, and fill the lanes of
 * tensor memory. */
static bool suits_pairs(const Search *s) {
    const Schedule *draft = &s->draft;
    int clause = 0, count = MIN(hir_of(s)->loops.count, 64);
    while (clause < count && draft->loops[clause].cluster == 1) clause++;
    EACH (product, s->profile->products) {
        int rows = len_at(draft->swap ? product->n : product->m, draft),
            columns = len_at(draft->swap ? product->m : product->n, draft);
        if (product->family != FAMILY_UMMA || product->computed[!draft->swap] || clause == count ||
            product->varies[!draft->swap] >> clause & 1 || rows % TENSOR_LANES || columns % 32 ||
            columns > UMMA_COLUMNS)
            return false;
    }
    return draft->mma == MMA_WGMMA;
}

static void consider(Search *s) {
    if (s->any_pinned) schedule_overlay(hir_of(s), &s->draft, s->values, s->pinned);
    Estimate e = estimate(s->profile, &s->draft);
    if (s->values->pair && !suits_pairs(s)) e.microseconds *= 100;
    if (s->best.count == KEPT && e.microseconds >= s->best.at[KEPT - 1].estimate.microseconds) return;
    EACH (other, s->best)
        if (other->estimate.microseconds == e.microseconds) return;
    s->best.count = MIN(s->best.count, KEPT - 1);
    append(s, e);
    for (Candidate *at = s->best.at + s->best.count - 1;
         at > s->best.at && at[-1].estimate.microseconds > e.microseconds; at--) {
        Candidate slower = at[-1];
        at[-1] = at[0];
        at[0] = slower;
    }
}

static double largest_tile(const Search *s) {
    double largest = 1;
    EACH (access, s->profile->accesses) largest = MAX(largest, volume_at(&access->elements, &s->draft));
    EACH (work, s->profile->work) largest = MAX(largest, volume_at(&work->words, &s->draft));
    return largest;
}

static double item_count(const Search *s) {
    double items = 1;
    for (int i = 0; i < hir_of(s)->loops.count && s->profile->loops[i].parallel; i++)
        items *= ceil(s->profile->loops[i].extent / s->draft.loops[i].size);
    return items;
}

/* Doubles the sizes of the loops that no product shapes, up to `most` each, while the tiles stay within `budget`. */
static void grow_tiles(Search *s, bool along_memory, int most, double budget) {
    for (bool grew = true; grew;) {
        grew = false;
        for (int i = hir_of(s)->loops.count; i--;) {
            const LoopProfile *loop = &s->profile->loops[i];
            int *size = &s->draft.loops[i].size;
            if (!size_is_open(s, i) || s->parts[i] || loop->along_memory != along_memory ||
                *size >= MIN(most, loop->extent))
                continue;
            double before = largest_tile(s);
            bool starves = loop->parallel && item_count(s) < 4 * s->profile->sm_count && before >= budget / 4;
            *size *= 2;
            if (starves || largest_tile(s) > MAX(budget, before)) *size /= 2;
            else grew = true;
        }
    }
}

static void fill_tiles(Search *s, double budget) {
    grow_tiles(s, true, 64, budget);
    grow_tiles(s, true, 4096, budget);
    grow_tiles(s, false, 1024, budget);
}

static void propose_streaming(Search *s, int per_thread) {
    reset_draft(s);
    while (!s->pinned->warps && s->draft.warps < 32 &&
           largest_tile(s) > s->draft.warps * WARP_LANES * ELEMENTS_PER_THREAD)
        s->draft.warps *= 2;
    fill_tiles(s, s->draft.warps * WARP_LANES * per_thread);
    while (!s->pinned->warps && s->draft.warps > 1 && largest_tile(s) <= s->draft.warps * WARP_LANES / 2)
        s->draft.warps /= 2;
    append(s, estimate(s->profile, &s->draft));
}

static void find_parts(Search *s) {
    EACH (product, s->profile->products) {
        const Len *lens[] = {[PART_K] = &product->k, [PART_N] = &product->n, [PART_M] = &product->m};
        for (Part part = PART_K; part <= PART_M; part++)
            if (lens[part]->loop && !s->parts[lens[part]->loop->index]) s->parts[lens[part]->loop->index] = part;
            else if (lens[part]->loop && s->parts[lens[part]->loop->index] == PART_K)
                s->parts[lens[part]->loop->index] = part;
    }
}

/* Sets the open sizes of one part. False if there are none to vary, or a smaller size would already cover them. */
static bool set_part(Search *s, Part part, int size, int smaller) {
    bool useful = !smaller;
    for (int i = 0; i < hir_of(s)->loops.count; i++) {
        if (s->parts[i] != part || !size_is_open(s, i)) continue;
        s->draft.loops[i].size = size;
        useful |= smaller < MAX(s->profile->loops[i].extent, MAX(64, s->profile->products.at[0].atom->m));
    }
    return useful;
}

/* Rows of a band's tiles stay in L2 while its columns stream past. */
static void set_order(Search *s) {
    const Profile *profile = s->profile;
    int last = 0;
    while (last + 1 < hir_of(s)->loops.count && profile->loops[last + 1].parallel) last++;
    s->draft.order = profile->loops[last].steers && hir_of(s)->loops.at[last]->tiled ? ORDER_LONGEST : ORDER_FORWARD;
    bool shares = last && s->parts[last] >= PART_N && s->parts[last - 1] >= PART_N;
    s->draft.band = shares                   ? (s->draft.loops[last - 1].size > s->draft.loops[last].size ? 8 : 16)
                    : last && s->draft.order ? 8
                                             : 1;
}

static void vary_clusters(Search *s) {
    const Profile *profile = s->profile;
    Schedule *draft = &s->draft;
    draft->split = 1;
    Estimate alone = estimate(profile, draft);
    if (!s->any_pinned && s->best.count && (alone.registers > alone.register_limit || alone.stages < 1)) return;
    consider(s);
    if (!target_has(profile->request->target, CAP_CLUSTER) || draft->mainloop == MAINLOOP_PLAIN) return;
    bool sums = false;
    for (int i = 0; i < hir_of(s)->loops.count; i++) {
        const LoopProfile *loop = &profile->loops[i];
        sums |= loop->only_sums;
        if (!loop->parallel || s->parts[i] < PART_N || loop->shapes_later || loop->steers ||
            s->pinned->loops[i].cluster || s->values->split > 1)
            continue;
        if (!s->values->pair && (loop->extent <= draft->loops[i].size || alone.items < profile->sm_count / 2)) continue;
        draft->loops[i].cluster = 2;
        draft->pair = suits_pairs(s);
        consider(s);
        draft->pair = false;
        draft->loops[i].cluster = 1;
    }
    (void)sums;
}

typedef struct {
    int warps, mainloop, occupancy;
} Team;

static void vary_teams(Search *s, int k_size) {
    static const Team specialized[] = {{8, MAINLOOP_COOPERATIVE, 1},
                                       {4, MAINLOOP_COOPERATIVE, 1},
                                       {12, MAINLOOP_COOPERATIVE, 1},
                                       {4, MAINLOOP_PINGPONG, 1}};
    static const Team plain[] = {{8, MAINLOOP_PLAIN, 1}, {4, MAINLOOP_PLAIN, 2}};
    const Target *target = s->profile->request->target;
    bool rings = target_has(target, CAP_CP_ASYNC), groups = s->profile->products.at[0].family == FAMILY_WGMMA;
    for (int i = 0; i < (!rings ? COUNT(plain) : groups ? COUNT(specialized) : 2); i++) {
        Team team = rings ? specialized[i] : plain[i];
        s->draft.warps = team.warps;
        s->draft.mainloop = team.mainloop;
        s->draft.occupancy = team.occupancy;
        set_part(s, PART_K, rings ? k_size : k_size / 2, 0);
        vary_clusters(s);
    }
}

static void search_products(Search *s) {
    static const int sizes[] = {8, 16, 32, 64, 96, 128, 160, 192, 256};
    const Profile *profile = s->profile;
    const ProductProfile *first = &profile->products.at[0];
    reset_draft(s);
    s->draft.persistent = true;
    s->draft.staging = target_has(profile->request->target, CAP_TMA) ? 2 : 0;
    fill_tiles(s, 1024);
    bool may_swap = atom_is_described(first->atom) && !profile->reduces_rows;
    for (int m = 0; m < COUNT(sizes) && set_part(s, PART_M, sizes[m], m ? sizes[m - 1] : 0); m++)
        for (int n = 0; n < COUNT(sizes) && set_part(s, PART_N, sizes[n], n ? sizes[n - 1] : 0); n++) {
            int rows = len_at(first->m, &s->draft), columns = len_at(first->n, &s->draft);
            if (s->best.count && !s->any_pinned && first->m.loop && first->n.loop && rows % 64 && columns % 64 &&
                MAX(rows, columns) > 32)
                continue;
            set_order(s);
            s->draft.swap = may_swap && columns % 64 == 0 && (rows % 64 || (first->computed[1] && !first->computed[0]));
            if (first->family == FAMILY_UMMA) s->draft.swap = may_swap && rows < TENSOR_LANES && rows < columns;
            vary_teams(s, ROW_BITS / first->bits);
        }
}

/* For when every good schedule is refused: smaller tiles, then no rings either. */
static void propose_modest(Search *s, int size, Mainloop mainloop) {
    reset_draft(s);
    for (Part part = PART_K; part <= PART_M; part++) set_part(s, part, size, 0);
    s->draft.mainloop = target_has(s->profile->request->target, CAP_CP_ASYNC) ? mainloop : MAINLOOP_PLAIN;
    s->draft.warps = largest_tile(s) > 64 * 4 * WARP_LANES ? 8 : 4;
    schedule_overlay(hir_of(s), &s->draft, s->values, s->pinned);
    append(s, estimate(s->profile, &s->draft));
}

static bool has_pins(const Module *hir, const Schedule *pinned) {
    static const LoopPlan open_loop;
    static const ParamPlan open_param;
    Schedule open = {pinned->loops, pinned->params};
    bool any = memcmp(&open.warps, &pinned->warps, offsetof(Schedule, depth) - offsetof(Schedule, warps)) != 0;
    for (int i = 0; i < hir->loops.count; i++) any |= memcmp(&pinned->loops[i], &open_loop, sizeof open_loop) != 0;
    for (int i = 0; i < hir->params.count; i++) any |= memcmp(&pinned->params[i], &open_param, sizeof open_param) != 0;
    return any;
}

Candidates rank_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned) {
    const Module *hir = profile->hir;
    Search s = {arena,
                profile,
                values,
                pinned,
                NEW_ARRAY(arena, Part, hir->loops.count),
                has_pins(hir, pinned),
                schedule_new(arena, hir)};
    if (!profile->products.count) {
        for (int per_thread = ELEMENTS_PER_THREAD; per_thread; per_thread /= 8) propose_streaming(&s, per_thread);
        return s.best;
    }
    find_parts(&s);
    search_products(&s);
    propose_modest(&s, 64, MAINLOOP_COOPERATIVE);
    propose_modest(&s, 32, MAINLOOP_COOPERATIVE);
    propose_modest(&s, 32, MAINLOOP_PLAIN);
    propose_modest(&s, 16, MAINLOOP_PLAIN);
    return s.best;
}
