/* From HIR to TIR: gathers the pins, ranks schedules, and lowers under the first one that the passes accept. */
#include "passes/selection.h"

enum { SURE_SPILL = 32 }; /* registers: past the error of their count */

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

typedef VEC(Lowering) Refusals;

/* What one attempt got past, or what few met, came of the compiler's own choices and not of the pins. Among equals the
 * best proposal shows what the user meant. */
static const Lowering *blame_pins(Refusals refusals) {
    const Lowering *blamed = NULL;
    int most = -1;
    EACH (l, refusals) {
        int score = l->passes_done * refusals.count;
        EACH (other, refusals) score += other != l && other->refusal_kind == l->refusal_kind;
        if (score > most) most = score, blamed = l;
    }
    return blamed;
}

static void report_refusal(Compiler *c, const Selection *s) {
    Refusals refusals = {0};
    EACH (candidate, s->candidates)
        if (candidate->lowering) PUSH(c->arena, refusals, *candidate->lowering);
    /* Without pins, the most modest schedule shows what cannot fit. */
    const Lowering *l = s->any_pinned ? blame_pins(refusals) : &refusals.at[refusals.count - 1];
    Pins pins = s->source_pins;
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
    Lowering fresh = *l = (Lowering){arena, .target = request->target, .request = request, .schedule = schedule};
    while (!lower(l, profile->hir)) {
        /* Only layouts show whether a split sum stays in its warps. If it does not, one CTA takes all of it. */
        if (fresh.sums_move == l->sums_move) return false;
        fresh.sums_move = true;
        *l = fresh;
    }
    PUSH(arena, l->module->schedules, {request->target, NULL, schedule_pins(arena, profile->hir, schedule)});
    if (request->stop_after) return true;
    summarize_product(l, profile->hir);
    const char *fault = module_verify(arena, l->module, true);
    if (fault) arena_bug(arena, "%s", fault);
    return true;
}

bool passes_attempt(void *arena, Selection *s, Candidate *candidate) {
    Lowering *l = candidate->lowering = NEW(arena, Lowering);
    candidate->asked = schedule_copy(arena, s->profile.hir, &candidate->schedule);
    bool refused = !passes_try(l, arena, &s->profile, &candidate->schedule);
    candidate->verdict = (Verdict){refused, l->missing_registers, l->risked_registers, l->module->value_count};
    return true;
}

static void warn(Compiler *c, const Selection *s) {
    warn_of_slow_products(c, &s->lowering);
    if (s->lowering.missing_registers > SURE_SPILL)
        diag_warning(c, s->lowering.spill_span,
                     "%s, so the rest spill to slow memory; use smaller tiles, or loop over `tiles` of a long axis",
                     s->lowering.spill);
}

bool passes_rank(Compiler *c, const Module *hir, const Request *request, Selection *s) {
    *s = (Selection){profile_kernel(c->arena, hir, request), .chosen = -1};
    s->values = schedule_new(c->arena, hir), s->pinned = schedule_new(c->arena, hir);
    Pins pins = s->source_pins = source_pins(&s->profile);
    if (!schedule_pin(c, hir, pins, &s->values, &s->pinned) ||
        !schedule_pin(c, hir, request->pins, &s->values, &s->pinned))
        return false;
    s->candidates = rank_schedules(c->arena, &s->profile, &s->values, &s->pinned);
    EACH (candidate, s->candidates) propose_packing(&s->profile, &s->pinned, &candidate->schedule);
    s->any_pinned = pins.count || request->pins.count;
    return true;
}

bool passes_settle(Compiler *c, Selection *s) {
    passes_walk(c->arena, s, passes_attempt, c->arena);
    if (s->chosen < 0) return report_refusal(c, s), false;
    Candidate borrowed = passes_borrow(c->arena, s);
    if (borrowed.schedule.loops) {
        candidates_insert(c->arena, &s->candidates, 0, (Candidates){&borrowed, 1});
        passes_attempt(c->arena, s, s->candidates.at);
        s->chosen = verdict_fits(&s->candidates.at[0].verdict) ? 0 : s->chosen + 1;
    }
    s->lowering = *s->candidates.at[s->chosen].lowering;
    return warn(c, s), true;
}

bool passes_select(Compiler *c, const Module *hir, const Request *request, Selection *s) {
    return passes_rank(c, hir, request, s) && passes_settle(c, s);
}

Module *passes_module(Compiler *c, Selection *s, const char *stop_after) {
    if (!stop_after) return s->lowering.module;
    if (!is_pass(stop_after)) {
        Text names = {c->arena};
        for (int i = 0; pass_name(i); i++) text_printf(&names, "%s%s", i ? ", " : "", pass_name(i));
        diag_error(c, (Span){0}, "there is no pass named `%s`; the passes are %s", stop_after, names.at);
        return NULL;
    }
    Request *partial = arena_copy(c->arena, s->profile.request, sizeof(Request));
    partial->stop_after = stop_after;
    s->profile.request = partial;
    passes_try(&s->lowering, c->arena, &s->profile, &s->candidates.at[s->chosen].schedule);
    return s->lowering.module;
}

Module *passes_run(Compiler *c, const Module *hir, const Request *request) {
    Request whole = *request;
    whole.stop_after = NULL;
    Selection s;
    return passes_select(c, hir, &whole, &s) ? passes_module(c, &s, request->stop_after) : NULL;
}
