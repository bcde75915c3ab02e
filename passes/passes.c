/* From HIR to TIR: gathers the pins, ranks schedules, and lowers under the first one that the passes accept. */
#include "passes/selection.h"

static Pins source_pins(const Profile *profile) {
    EACH (block, profile->hir->schedules)
        if ((!block->on || block->on == profile->request->target) &&
            (!block->when || expr_eval(block->when, profile->dims)))
            return block->pins;
    return (Pins){0};
}

static void warn_of_slow_products(Compiler *c, const Lowering *l) {
    const Decision *blocked = NULL;
    EACH (decision, l->decisions) {
        const Atom *atom = atom_find(decision->option);
        if (!atom || (decision->reason && atom->family == FAMILY_FMA)) continue;
        if (!decision->reason && blocked && atom->family == FAMILY_FMA && l->schedule->mma != MMA_FMA)
            diag_warning(c, decision->span, "this product does not run on the tensor cores: for %s, %s",
                         blocked->option, blocked->reason);
        blocked = decision->reason ? decision : NULL;
    }
}

static void report_refusal(Compiler *c, const Lowering *l, Pins pins) {
    Span span = l->refusal_span.line || !pins.count ? l->refusal_span : pins.at[0].span;
    diag_error(c, span, "%s", l->refusal);
    if (l->remedy) diag_note(c, (Span){0}, "%s", l->remedy);
}

static bool is_pass(const char *name) {
    for (int i = 0; pass_name(i); i++)
        if (!strcmp(pass_name(i), name)) return true;
    return false;
}

bool passes_try(Lowering *l, Arena *arena, const Profile *profile, Schedule *schedule) {
    const Request *request = profile->request;
    *l = (Lowering){arena, .target = request->target, .request = request, .schedule = schedule};
    if (!lower(l, profile->hir)) return false;
    PUSH(arena, l->module->schedules, {request->target, NULL, schedule_pins(arena, profile->hir, schedule)});
    if (request->stop_after) return true;
    summarize_product(l, profile->hir);
    const char *fault = module_verify(arena, l->module, true);
    if (fault) arena_bug(arena, "%s", fault);
    return true;
}

bool passes_select(Compiler *c, const Module *hir, const Request *request, Selection *s) {
    s->profile = profile_kernel(c->arena, hir, request);
    Schedule values = schedule_new(c->arena, hir), pinned = schedule_new(c->arena, hir);
    Pins pins = source_pins(&s->profile);
    if (!schedule_pin(c, hir, pins, &values, &pinned) || !schedule_pin(c, hir, request->pins, &values, &pinned))
        return false;
    s->candidates = rank_schedules(c->arena, &s->profile, &values, &pinned);
    EACH (candidate, s->candidates) propose_packing(&s->profile, &pinned, &candidate->schedule);
    Lowering refused = {0};
    for (s->chosen = 0; s->chosen < s->candidates.count; s->chosen++) {
        if (passes_try(&s->lowering, c->arena, &s->profile, &s->candidates.at[s->chosen].schedule))
            return warn_of_slow_products(c, &s->lowering), true;
        /* With pins, the best proposal shows what the user meant; without, the most modest shows what cannot fit. */
        if (!refused.refusal || !(pins.count || request->pins.count)) refused = s->lowering;
    }
    return report_refusal(c, &refused, pins), false;
}

Module *passes_run(Compiler *c, const Module *hir, const Request *request) {
    if (request->stop_after && !is_pass(request->stop_after)) {
        Text names = {c->arena};
        for (int i = 0; pass_name(i); i++) text_printf(&names, "%s%s", i ? ", " : "", pass_name(i));
        diag_error(c, (Span){0}, "there is no pass named `%s`; the passes are %s", request->stop_after, names.at);
        return NULL;
    }
    Selection selection;
    return passes_select(c, hir, request, &selection) ? selection.lowering.module : NULL;
}
