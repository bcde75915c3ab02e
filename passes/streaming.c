/* Proposes schedules for a kernel without products. It is bound by memory, so its tiles grow until each thread has
 * enough loads in flight. */
#include "passes/search.h"

#include <math.h>

enum { ELEMENTS_PER_THREAD = 32 };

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

static void propose(Search *s, int per_thread, Candidates *list) {
    draft_reset(s);
    while (!s->pinned->warps && s->draft.warps < 32 &&
           largest_tile(s) > s->draft.warps * WARP_LANES * ELEMENTS_PER_THREAD)
        s->draft.warps *= 2;
    fill_tiles(s, s->draft.warps * WARP_LANES * per_thread);
    while (!s->pinned->warps && s->draft.warps > 1 && largest_tile(s) <= s->draft.warps * WARP_LANES / 2)
        s->draft.warps /= 2;
    draft_propose(s, list);
}

void propose_streaming(Search *s, Candidates *list) {
    for (int per_thread = ELEMENTS_PER_THREAD; per_thread; per_thread /= 8) propose(s, per_thread, list);
}
