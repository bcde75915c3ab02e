/* Each site's options as the passes recorded them, then the best whole schedules. */
#include "explain/explain.h"

#include <stdlib.h>

enum { SHOWN_SCHEDULES = 5, BLOCK_WIDTH = 96 };

Report *explain_subject(Arena *arena, const Profile *profile) {
    const Module *hir = profile->hir;
    Report *report = report_new(arena);
    report_text(report, "kernel", "%s", hir->name);
    report_text(report, "target", "%s", profile->request->target->name);
    report_number(report, "sms", profile->sm_count);
    Report *dims = report_list(report, "dimensions");
    EACH (dim, hir->dims) {
        Report *row = report_object(dims, NULL);
        report_text(row, "name", "%s", (*dim)->name);
        report_number(row, "size", (double)profile->dims[(*dim)->index]);
        report_flag(row, "assumed", !(*dim)->fixed && profile->request->dims[(*dim)->index].size < 0);
    }
    return report;
}

static int compare_spans(Span a, Span b) { return a.line != b.line ? a.line - b.line : a.column - b.column; }

/* A packed copy, `b.packed`, counts as its tensor. */
static const char *option_key(Arena *arena, Span span, const char *site, const char *option) {
    return arena_printf(arena, "%d:%d %.*s %s", span.line, span.column, (int)strcspn(site, "."), site, option);
}

Choices index_choices(Arena *arena, const Lowering *l) {
    Choices choices = {arena};
    EACH (decision, l->decisions) /* Packing comes before a load's method, and is not one. */
        for (int as_method = 0; !decision->reason && as_method <= (strcmp(decision->option, "pack") != 0);
             as_method++) {
            const char *key = option_key(arena, decision->span, decision->site, as_method ? "" : decision->option);
            void **slot = map_slot(arena, &choices.chosen, key, strlen(key));
            if (!*slot) *slot = decision;
        }
    return choices;
}

const Decision *find_choice(const Choices *choices, Span span, const char *site, const char *option) {
    const char *key = option_key(choices->arena, span, site, option);
    return map_get(&choices->chosen, key, strlen(key));
}

/* By place; there, as they were recorded. */
static int compare_decisions(const void *left, const void *right) {
    const Decision *a = *(const Decision *const *)left, *b = *(const Decision *const *)right;
    return compare_spans(a->span, b->span) ? compare_spans(a->span, b->span) : (a > b) - (a < b);
}

typedef struct {
    Arena *arena;
    Report *rows;
    Map shown;
} Options;

/* A site that is lowered in several pieces decides the same way for each, and gets one row. */
static void add_option(Options *options, const Decision *site, const char *option, const char *verdict,
                       const char *reason) {
    const char *key = option_key(options->arena, site->span, site->site, option);
    void **slot = map_slot(options->arena, &options->shown, key, strlen(key));
    if (*slot) return;
    Report *row = *slot = report_object(options->rows, NULL);
    report_number(row, "line", site->span.line);
    report_number(row, "column", site->span.column);
    report_text(row, "site", "%s", site->site);
    report_text(row, "option", "%s", option);
    report_text(row, "verdict", "%s", verdict);
    if (reason) report_text(row, "reason", "%s", reason);
}

static bool same_types(const Atom *a, const Atom *b) {
    return a->operands == b->operands && a->sum == b->sum && a->scale_run == b->scale_run;
}

/* Whether it refuses another target's atom for types that this target has its own for. */
static bool is_foreign(const Lowering *l, const Decision *decision) {
    const Atom *refused = atom_find(decision->option);
    for (const Atom *atom = atoms; refused && !target_has(l->target, refused->needs) && atom < atoms + atom_count;
         atom++)
        if (same_types(atom, refused) && target_has(l->target, atom->needs)) return true;
    return false;
}

static void add_sites(Arena *arena, Report *report, const Lowering *l) {
    Options options = {arena, report_list(report, "sites")};
    Choices choices = index_choices(arena, l);
    const Decision **sorted = NEW_ARRAY(arena, const Decision *, l->decisions.count);
    for (int i = 0; i < l->decisions.count; i++) sorted[i] = &l->decisions.at[i];
    qsort(sorted, l->decisions.count, sizeof *sorted, compare_decisions);
    for (int i = 0; i < l->decisions.count; i++) {
        const Decision *decision = sorted[i];
        /* The producers of a ring also load directly. Accesses that the compiler adds have no place. */
        const Decision *method = find_choice(&choices, decision->span, decision->site, "");
        if (!decision->span.line || is_foreign(l, decision) ||
            (!strcmp(decision->option, "direct") && method && strcmp(method->option, "direct") != 0))
            continue;
        add_option(&options, decision, decision->option, decision->reason ? "refused" : "chosen", decision->reason);
        /* Refusals precede the choice, so an atom of the same types that has no row by now would also have served. */
        const Atom *chosen = decision->reason ? NULL : atom_find(decision->option);
        for (const Atom *atom = atoms; chosen && atom < atoms + atom_count; atom++)
            if (same_types(atom, chosen) && target_has(l->target, atom->needs))
                add_option(&options, decision, atom->name, "possible", NULL);
    }
}

static const char *schedule_block(Arena *arena, const Profile *profile, const Schedule *schedule) {
    Text block = {arena};
    text_printf(&block, "schedule %s on %s {", profile->hir->name, profile->request->target->name);
    size_t width = BLOCK_WIDTH;
    Pins pins = schedule_pins(arena, profile->hir, schedule);
    EACH (pin, pins) {
        Text word = {arena};
        pin_print(&word, pin);
        bool wraps = (width += word.length + 2) > BLOCK_WIDTH;
        text_printf(&block, "%s%s", wraps ? "\n  " : "; ", word.at);
        if (wraps) width = word.length + 2;
    }
    text_printf(&block, "\n}\n");
    return block.at;
}

static void add_schedules(Arena *arena, Report *report, const Selection *selection) {
    Report *list = report_list(report, "schedules");
    Map shown = {0};
    for (int i = 0; i < selection->candidates.count && (shown.count < SHOWN_SCHEDULES || i <= selection->chosen); i++) {
        const Candidate *candidate = &selection->candidates.at[i];
        Schedule schedule = schedule_copy(arena, selection->profile.hir, &candidate->schedule);
        Lowering l = selection->lowering;
        bool accepted = i == selection->chosen || passes_try(&l, arena, &selection->profile, &schedule);
        const char *block = schedule_block(arena, &selection->profile, &schedule);
        void **slot = map_slot(arena, &shown, block, strlen(block));
        if (*slot) continue;
        Report *entry = *slot = report_object(list, NULL);
        report_text(entry, "verdict",
                    i == selection->chosen ? "chosen"
                    : !accepted            ? "refused"
                    : l.spill              ? "spills"
                                           : "possible");
        if (accepted) report_number(entry, "predicted_us", candidate->estimate.microseconds);
        else report_text(entry, "reason", "%s%s%s", l.refusal, l.remedy ? "; " : "", l.remedy ? l.remedy : "");
        if (accepted && l.spill) report_text(entry, "reason", "%s", l.spill);
        else if (accepted && l.risked_registers > selection->lowering.risked_registers && i < selection->chosen)
            report_text(entry, "reason", "it leaves so few registers spare that ptxas may spill");
        report_text(entry, "block", "%s", block);
    }
}

Report *explain_candidates(Arena *arena, const Selection *selection) {
    Report *report = explain_subject(arena, &selection->profile);
    add_sites(arena, report, &selection->lowering);
    add_schedules(arena, report, selection);
    return report;
}
