/* The ways to vary a schedule for a kernel with products, and the rules for the knobs that the model does not decide.
 */
#include "passes/search.h"

enum { PREFETCH_BYTES = 72 << 10, MOST_PREFETCHED = 6 }; /* of one CTA's tiles: more delay the first that it needs */
enum { UNROLLED_PROMOTIONS = 4 };                        /* so that one's factors are read under another's products */
enum { LARGE_SUM = 128 * 192, LONG_SUM = 2048 };         /* in elements and terms: there twice as many copies gain 1% */
enum { WARP_DEPTH_BYTES = 256 };                         /* of a stage for mma.sync: ptxas spills a deeper one */

static const Target *target_of(const Search *s) { return s->profile->request->target; }
static const ProductProfile *first_product(const Search *s) { return &s->profile->products.at[0]; }
static bool has_clusters(const Search *s) {
    return target_has(target_of(s), CAP_CLUSTER) && s->draft.mainloop != MAINLOOP_PLAIN;
}

bool set_part(Search *s, Part part, int size) {
    bool any = false;
    for (int i = 0; i < s->hir->loops.count; i++)
        if (s->parts[i] == part && size_is_open(s, i)) s->draft.loops[i].size = size, any = true;
    return any;
}

bool set_depth_bytes(Search *s, int bytes) {
    bool fine = bytes >= 128 || !atom_is_described(first_product(s)->atom);
    fine &= bytes <= WARP_DEPTH_BYTES || runs_in_groups(first_product(s), &s->draft);
    int least = SCALE_WORD * first_product(s)->atom->scale_run; /* fewer scales cannot be copied asynchronously */
    return fine && set_part(s, PART_K, MAX(least, bytes * 8 / first_product(s)->bits));
}

/* Pairs the CTAs along one part of the products, or along none. */
bool set_cluster(Search *s, Part part) {
    bool any = part == PART_OTHER;
    bool taken =
        s->pinned->split && s->values->split > 1 && s->values->split <= MAX_CLUSTER; /* by the parts of the sum */
    for (int i = s->profile->clause_count; i--;) {
        const LoopProfile *loop = &s->profile->loops[i];
        bool pairs = !any && !taken && s->parts[i] == part && !loop->shapes_later && !loop->steers &&
                     (loop->extent > s->draft.loops[i].size || s->values->pair) && has_clusters(s);
        s->draft.loops[i].cluster = pairs ? 2 : 1;
        any |= pairs;
    }
    if (!set_split(s, s->draft.split)) s->draft.split = 1;
    return any;
}

static bool pair_along(Search *s, int part) { return set_cluster(s, part); }

bool set_split(Search *s, int split) {
    int first = s->profile->clause_count;
    Schedule shared = s->draft;
    shared.split = split;
    bool apart = sums_apart(s->hir, target_of(s), &shared);
    double items = 1;
    for (int i = 0; apart && i < first; i++) {
        if (s->profile->loops[i].ragged || s->profile->loops[i].shapes_later) return false;
        items *= s->profile->loops[i].extent / s->draft.loops[i].size;
    }
    /* Parts that go through global memory are not worth evening out the last of several rounds. */
    if (apart && items > 2.0 * s->profile->sm_count) return false;
    if (split > 1 &&
        ((!apart && !has_clusters(s)) || first == s->hir->loops.count || !s->profile->loops[first].only_sums ||
         s->profile->loops[first].extent < 2.0 * split * s->draft.loops[first].size))
        return false;

    s->draft.split = split;
    return true;
}

bool set_overlap(Search *s, int overlap) {
    const ProductProfile *last = first_product(s) + s->profile->products.count - 1;
    bool delays = s->profile->products.count == 2 && last->chained && last->accumulates;
    bool fits = last->family == FAMILY_WGMMA && (delays || products_can_lead(s->profile));
    s->draft.overlap = overlap && fits;
    if (fits) set_turns(s, false);
    return fits;
}

bool set_turns(Search *s, int turns) {
    bool own_rows = len_at(first_product(s)->m, &s->draft) >= WARP_ROWS * s->draft.warps;
    bool fits = own_rows && s->draft.warps > 4 && s->draft.mainloop == MAINLOOP_COOPERATIVE &&
                first_product(s)->family == FAMILY_WGMMA && !first_product(s)->promoted &&
                !first_product(s)->accumulates && (s->draft.overlap || s->profile->products.count == 1);
    return s->draft.turns = (turns || s->draft.overlap) && fits, fits;
}

bool set_order(Search *s, int order) {
    int last = s->profile->clause_count - 1;
    bool uneven = last >= 0 && s->profile->loops[last].steers && s->hir->loops.at[last]->tiled;
    return s->draft.order = uneven ? order : ORDER_FORWARD, uneven;
}

static bool set_staging(Search *s, int buffers) {
    return s->draft.staging = buffers, target_has(target_of(s), CAP_TMA);
}
static bool set_occupancy(Search *s, int ctas) { return s->draft.occupancy = ctas, true; }
static bool set_stages(Search *s, int most) { return s->draft.depth = most, s->draft.mainloop != MAINLOOP_PLAIN; }
static bool set_persistent(Search *s, int persistent) { return s->draft.persistent = persistent, true; }

/* Whether the last two clauses are the rows and columns of a product. */
static bool shares_both_ways(const Search *s) {
    int last = s->profile->clause_count - 1;
    return last > 0 && s->parts[last] >= PART_N && s->parts[last - 1] >= PART_N;
}

static bool set_band(Search *s, int tiles) { return s->draft.band = tiles, shares_both_ways(s); }

static bool set_prefetch(Search *s, int steps) {
    s->draft.prefetch = s->draft.dependent ? steps : 0;
    return s->draft.dependent;
}

static bool set_dependence(Search *s, int when) { return s->draft.dependent && (s->draft.dependent = when); }

static bool set_unroll(Search *s, int copies) {
    int loop = first_product(s)->loop;
    /* ptxas would interleave the copies of a reducing loop, and spill. */
    if (loop < s->profile->clause_count || (copies > 1 && s->profile->reduces_rows && !s->draft.overlap)) return false;
    return s->draft.loops[loop].unroll = copies, true;
}

/* Whether it is a large operand that only one cluster reads, once. */
static bool is_streamed(const Profile *profile, const Schedule *schedule, const AccessProfile *access) {
    if (!access->operand || access->tensor_bytes < profile->request->target->l2_bytes / 16.0) return false;
    for (int i = access->loop; i >= 0; i = profile->loops[i].parent)
        if (profile->loops[i].follows >= 0) return false;
        else if (!(access->varies & loop_bit(i)) &&
                 profile->loops[i].extent > schedule->loops[i].size * schedule->loops[i].cluster)
            return false;
    return true;
}

static bool set_eviction(Search *s, int evicts) {
    bool any = false;
    EACH (access, s->profile->accesses) {
        bool streamed = target_has(target_of(s), CAP_TMA) && is_streamed(s->profile, &s->draft, access);
        if (access->operand)
            s->draft.params[access->param->index].cache = streamed && evicts ? HINT_EVICT_FIRST : HINT_NONE;
        any |= streamed;
    }
    return any;
}

const Move moves[] = {
    {set_split, 8, {1, 2, 3, 4, 5, 7, 8, 16}, BY_MODEL},
    {set_order, 2, {ORDER_LONGEST, ORDER_PAIRED}, BY_MODEL},
    {pair_along, 3, {PART_OTHER, PART_M, PART_N}, BY_MODEL},
    {set_depth_bytes, 5, {64, 128, 256, 512, 1024}, BY_MODEL},
    {set_occupancy, 4, {1, 2, 3, 4}, BY_MODEL},
    {set_staging, 4, {0, 1, 2, 4}, BY_MODEL},
    {set_overlap, 2, {false, true}, BY_MODEL},
    {set_turns, 2, {false, true}, BY_MODEL},
    {set_stages, 4, {4, 6, 8, 12}, BY_MODEL},
    {set_band, 5, {1, 4, 8, 16, 32}, REFINING},
    {set_persistent, 2, {false, true}, REFINING},
    {set_prefetch, 5, {0, 1, 2, 4, 8}},
    {set_dependence, 2, {DEPENDENT_EARLY, DEPENDENT_LATE}},
    {set_eviction, 2, {false, true}},
    {set_unroll, 4, {1, 2, 4, 8}},
};
const int move_count = COUNT(moves);

/* Whether the two CTAs along the first clustered clause would share the B of every product, and fill the lanes of
 * tensor memory. */
static bool suits_pairs(const Search *s) {
    const Schedule *draft = &s->draft;
    int clause = 0, count = MIN(s->profile->clause_count, PROFILED_LOOPS);
    while (clause < count && draft->loops[clause].cluster == 1) clause++;
    EACH (product, s->profile->products) {
        int rows = instruction_rows(product, draft), columns = len_at(draft->swap ? product->m : product->n, draft);
        if (product->family != FAMILY_UMMA || product->computed[!draft->swap] || clause == count ||
            product->varies[!draft->swap] >> clause & 1 || rows % TENSOR_LANES || columns % 32 ||
            columns > UMMA_COLUMNS)
            return false;
    }
    return draft->mma == MMA_WGMMA;
}

/* Of the last clause but one, as a power of two: the more start with their longest items, the better these balance. */
static int rows_that_fit_l2(const Search *s) {
    int last = s->profile->clause_count - 1, rows = 64;
    double row_bytes = 0;
    EACH (access, s->profile->accesses)
        if (!(access->varies & loop_bit(last))) row_bytes += access->tensor_bytes;
    for (int i = 0; i < last; i++) row_bytes /= MAX(1, s->profile->loops[i].extent / s->draft.loops[i].size);
    while (rows > 8 && rows * row_bytes > 0.7 * (double)target_of(s)->l2_bytes) rows /= 2;
    return rows;
}

/* Rows of a band's tiles stay in L2 while its columns stream past. Items that start with the longest are left to the
 * GPU to deal out, since it knows which SM is free. */
static void set_traversal(Search *s) {
    int last = s->profile->clause_count - 1;
    Schedule *draft = &s->draft;
    if (shares_both_ways(s)) draft->band = draft->loops[last - 1].size > draft->loops[last].size ? 8 : 16;
    else draft->band = last > 0 && draft->order == ORDER_LONGEST ? rows_that_fit_l2(s) : 1;
    draft->persistent = draft->order != ORDER_LONGEST || draft->mainloop == MAINLOOP_PINGPONG;
}

/* A grid that starts all at once prefetches, as soon as the one ahead has asked for all its data. Only cards with WGMMA
 * have shown the gain, and a reducing loop misses the registers more. */
static void set_start(Search *s) {
    double step_bytes = 1;
    EACH (access, s->profile->accesses)
        if (!access->writes) step_bytes += volume_at(&access->elements, &s->draft) * access->bits / 8 / access->repeats;
    bool early = s->draft.persistent && first_product(s)->family == FAMILY_WGMMA && !s->profile->reduces_rows;
    set_prefetch(s, early ? (int)MIN(MOST_PREFETCHED, PREFETCH_BYTES / step_bytes + 0.5) : 0);
    /* A launch that adds up parts prefetches nothing, and measures up to 6% faster if it may start at once. */
    bool late = early && !sums_apart(s->hir, target_of(s), &s->draft);
    set_dependence(s, late ? DEPENDENT_LATE : DEPENDENT_EARLY);
}

void apply_rules(Search *s) {
    set_traversal(s);
    set_start(s);
    s->draft.pair = suits_pairs(s);
    const ProductProfile *first = first_product(s);
    if (first->family != FAMILY_WGMMA || first->loop < 0 || s->draft.mainloop == MAINLOOP_PLAIN) return;
    const LoopProfile *loop = &s->profile->loops[first->loop];
    double terms = loop->extent * (first->k.loop ? 1 : first->k.size) / s->draft.split;
    bool large = len_at(first->m, &s->draft) * len_at(first->n, &s->draft) >= LARGE_SUM && terms >= LONG_SUM;
    if (first->promoted)
        set_unroll(s, MAX(1, (UNROLLED_PROMOTIONS << large) * PROMOTION_DEPTH /
                                 MAX(PROMOTION_DEPTH, len_at(first->k, &s->draft))));
    else if (products_can_lead(s->profile)) set_unroll(s, s->draft.overlap ? UNROLLED_PROMOTIONS : 0);
}

bool draft_is_coherent(const Search *s) {
    const Schedule *draft = &s->draft;
    if (draft->split > 1 && !sums_apart(s->hir, target_of(s), draft) && draft->mainloop == MAINLOOP_PINGPONG)
        return false;
    if (draft->pair && !suits_pairs(s)) return false;
    return !draft->turns || (draft->warps > 4 && draft->mainloop == MAINLOOP_COOPERATIVE);
}
