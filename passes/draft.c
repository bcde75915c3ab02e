/* The schedule that a search is working on. */
#include "passes/search.h"

Search search_new(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned) {
    const Module *hir = profile->hir;
    Schedule blank = schedule_new(arena, hir);
    Part *parts = NEW_ARRAY(arena, Part, hir->loops.count);
    EACH (product, profile->products) {
        const Loop *loops[] = {[PART_K] = product->k.loop, [PART_N] = product->n.loop, [PART_M] = product->m.loop};
        for (Part part = PART_K; part <= PART_M; part++)
            if (loops[part] && parts[loops[part]->index] <= PART_K) parts[loops[part]->index] = part;
    }
    return (Search){arena, profile, hir, values, pinned, parts, !schedule_equal(hir, pinned, &blank), blank};
}

void draft_pin(Search *s) {
    if (s->any_pinned) schedule_overlay(s->hir, &s->draft, s->values, s->pinned);
}

void draft_reset(Search *s) {
    Schedule *draft = &s->draft;
    *draft = (Schedule){
        draft->loops, draft->params,  .warps = 4, .split = 1,
        .band = 1,    .occupancy = 1, .depth = 8, .dependent = target_has(s->profile->request->target, CAP_TMA)};
    for (int i = 0; i < s->hir->loops.count; i++)
        draft->loops[i] = (LoopPlan){MAX(1, s->hir->loops.at[i]->fixed_size), .cluster = 1};
    memset(draft->params, 0, s->hir->params.count * sizeof(ParamPlan));
    draft_pin(s);
}

void draft_set(Search *s, const Schedule *schedule) { schedule_assign(s->hir, &s->draft, schedule); }

void draft_propose(Search *s, Candidates *list) {
    draft_pin(s);
    PUSH(s->arena, *list, {schedule_copy(s->arena, s->hir, &s->draft), estimate(s->profile, &s->draft)});
}

bool size_is_open(const Search *s, int loop) {
    return s->hir->loops.at[loop]->tiled && !s->hir->loops.at[loop]->fixed_size && !s->pinned->loops[loop].size;
}

double largest_tile(const Search *s) {
    double largest = 1;
    EACH (access, s->profile->accesses) largest = MAX(largest, volume_at(&access->elements, &s->draft));
    EACH (work, s->profile->work) largest = MAX(largest, volume_at(&work->words, &s->draft));
    return largest;
}
