/* Proposes schedules for a kernel without products. It is bound by memory, so its tiles grow until each thread has
 * enough loads in flight. */
#include "passes/search.h"

#include <math.h>

enum {
    ELEMENTS_PER_THREAD = 32,
    MOST_WARPS = 32,
    LONG_ROW = 256,
    BUSY_WARPS = 16, /* on each SM, to keep enough loads in flight */
    SHORTEST_ROW = 32,
    LEAST_SPLIT = 2 * MAX_CLUSTER, /* such a split takes a second launch, so it must gain much */
    MOST_SPLIT = 256,
};

static double item_count(const Search *s) {
    double items = 1;
    for (int i = 0; i < s->hir->loops.count && s->profile->loops[i].parallel; i++)
        items *= ceil(s->profile->loops[i].extent / s->draft.loops[i].size);
    return items;
}

/* Doubles the sizes of the loops that no product shapes, up to `most` each, while the tiles stay within `budget`. */
static void grow_tiles(Search *s, bool along_memory, int most, double budget) {
    for (bool grew = true; grew;) {
        grew = false;
        for (int i = s->hir->loops.count; i--;) {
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

void fill_tiles(Search *s, double budget) {
    grow_tiles(s, true, 64, budget);
    grow_tiles(s, true, 4096, budget);
    grow_tiles(s, false, 1024, budget);
}

static double missing_factor(const Search *s) {
    return (double)BUSY_WARPS * s->profile->sm_count / (item_count(s) * s->draft.warps * s->draft.split);
}

static bool lengthen_steps(Search *s) {
    for (int i = s->profile->clause_count; i < s->hir->loops.count; i++)
        if (size_is_open(s, i) && s->draft.loops[i].size < s->profile->loops[i].extent)
            return s->draft.loops[i].size *= 2, true;
    return false;
}

static bool makes_rows(const Search *s, int loop) {
    EACH (access, s->profile->accesses)
        if (access->row.loop && access->row.loop->index == loop &&
            4 * volume_at(&access->elements, &s->draft) >= largest_tile(s))
            return true;
    return false;
}

static int shrinkable_clause(const Search *s) {
    for (int i = 0; i < s->profile->clause_count; i++)
        if (size_is_open(s, i) && s->draft.loops[i].size > (makes_rows(s, i) ? SHORTEST_ROW : 1)) return i;
    return -1;
}

/* A few long work items leave most of the GPU idle. So they become narrower and take longer steps; then they share a
 * summing loop among CTAs; and failing that, each gets more warps. */
static void occupy(Search *s) {
    Schedule *draft = &s->draft;
    int first = s->profile->clause_count;
    for (int clause; missing_factor(s) > 1 && (clause = shrinkable_clause(s)) >= 0 && lengthen_steps(s);)
        draft->loops[clause].size /= 2;
    if (first < s->hir->loops.count && !s->pinned->split && missing_factor(s) > 4)
        for (int split = MOST_SPLIT; split >= LEAST_SPLIT && draft->split == 1; split /= 2)
            if (split <= MAX(2 * missing_factor(s), LEAST_SPLIT)) set_split(s, split);
    while (missing_factor(s) > 1 && !s->pinned->warps && draft->warps < 16 && lengthen_steps(s)) draft->warps *= 2;
}

/* A tile that is loaded along one axis and stored along another needs long rows both ways, which takes a large team. */
static bool is_large_transpose(const Search *s) {
    EACH (access, s->profile->accesses)
        if (s->profile->request->facts[access->param->index].align_bytes < 16) return false;
    int along_memory = 0;
    for (int i = 0; i < s->hir->loops.count && s->profile->loops[i].parallel; i++)
        along_memory +=
            s->profile->loops[i].along_memory && size_is_open(s, i) && s->profile->loops[i].extent >= LONG_ROW;
    return along_memory > 1 && s->profile->accesses.count == 2 &&
           item_count(s) >= 4.0 * s->profile->sm_count * MOST_WARPS * WARP_LANES * ELEMENTS_PER_THREAD;
}

static void propose(Search *s, int per_thread, Candidates *list) {
    draft_reset(s);
    if (!s->pinned->warps && per_thread == ELEMENTS_PER_THREAD && is_large_transpose(s)) s->draft.warps = MOST_WARPS;
    while (!s->pinned->warps && s->draft.warps < MOST_WARPS &&
           largest_tile(s) > s->draft.warps * WARP_LANES * ELEMENTS_PER_THREAD)
        s->draft.warps *= 2;
    fill_tiles(s, s->draft.warps * WARP_LANES * per_thread);
    if (per_thread == ELEMENTS_PER_THREAD) occupy(s);
    while (!s->pinned->warps && s->draft.warps > 1 && largest_tile(s) <= s->draft.warps * WARP_LANES / 2.0)
        s->draft.warps /= 2;
    draft_propose(s, list);
}

void propose_streaming(Search *s, Candidates *list) {
    for (int per_thread = ELEMENTS_PER_THREAD; per_thread; per_thread /= 8) propose(s, per_thread, list);
}

void propose_resized(Search *s, const Schedule *centre, Candidates *list) {
    for (int i = -1; i < s->hir->loops.count; i++)
        for (int grows = 0; grows < 2 && (i < 0 || size_is_open(s, i)); grows++) {
            draft_set(s, centre);
            int *size = i < 0 ? &s->draft.warps : &s->draft.loops[i].size;
            *size = grows ? *size * 2 : MAX(1, *size / 2);
            if (s->draft.warps <= 32 && (i < 0 || *size < 2 * s->profile->loops[i].extent)) draft_propose(s, list);
        }
}
