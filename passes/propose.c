/* Lists schedules that are worth timing, each as the pins that reproduce it. */
#include "passes/selection.h"

static const double hopeless = 1.5; /* times the best prediction */

static bool list_neighbours(Compiler *c, const Selection *base, Pins centre, Candidates *list) {
    const Module *hir = base->profile.hir;
    Request request = *base->profile.request;
    Selection around;
    request.pins = centre;
    if (!passes_select(c, hir, &request, &around)) return false;
    Schedule *schedule = &around.candidates.at[around.chosen].schedule;
    for (int i = 0; i < hir->loops.count; i++) schedule->loops[i].stages = base->values.loops[i].stages;
    *list = neighbour_schedules(c->arena, &base->profile, &base->values, &base->pinned, schedule);
    return true;
}

static void list_once(Arena *arena, Proposals *out, const Lowering *l, const Module *hir) {
    Text line = {arena};
    pins_print(&line, schedule_pins(arena, hir, l->schedule));
    EACH (other, *out)
        if (!strcmp(*other, line.at)) return;
    PUSH(arena, *out, line.at);
}

bool passes_propose(Compiler *c, const Module *hir, const Request *request, const Pins *centre, int count,
                    Proposals *out) {
    Selection base;
    Candidates list;
    if (!passes_select(c, hir, request, &base)) return false;
    if (centre && !list_neighbours(c, &base, *centre, &list)) return false;
    if (!centre) {
        list_once(c->arena, out, &base.lowering, hir);
        list = diverse_schedules(c->arena, &base.profile, &base.values, &base.pinned, 2 * count);
    }
    EACH (candidate, list) {
        if (out->count >= count) break;
        if (base.profile.products.count &&
            candidate->estimate.microseconds > hopeless * list.at[0].estimate.microseconds)
            continue;
        Lowering l;
        propose_packing(&base.profile, &base.pinned, &candidate->schedule);
        if (passes_try(&l, c->arena, &base.profile, &candidate->schedule) && !l.spill)
            list_once(c->arena, out, &l, hir);
    }
    return true;
}
