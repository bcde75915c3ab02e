/* The knobs of a schedule, as users write them. One table reads pins, applies them, and prints a schedule back. */
#include "passes/schedule.h"

#include <inttypes.h>

typedef enum { ON_KERNEL, ON_TILES, ON_SEQUENTIAL, ON_TENSOR } Scope;

typedef struct {
    const char *name;
    Scope scope;
    size_t offset;
    int least, most;
    const char *words[5]; /* in the order of their values, if it takes words */
    bool tensor;          /* it applies only where tensor memory is used */
} Knob;

#define FLAG 0, 1, {"false", "true"}
static const Knob knobs[] = {
    {"size", ON_TILES, offsetof(LoopPlan, size), 1, 1 << 16},
    {"stages", ON_SEQUENTIAL, offsetof(LoopPlan, stages), 1, 16},
    {"unroll", ON_SEQUENTIAL, offsetof(LoopPlan, unroll), 1, 16},
    {"warps", ON_KERNEL, offsetof(Schedule, warps), 1, 32},
    {"mainloop", ON_KERNEL, offsetof(Schedule, mainloop), 0, 2, {"plain", "cooperative", "pingpong"}},
    {"mma", ON_KERNEL, offsetof(Schedule, mma), 0, 2, {"best", "sync", "fma"}},
    {"swap", ON_KERNEL, offsetof(Schedule, swap), FLAG},
    {"split", ON_KERNEL, offsetof(Schedule, split), 1, 256},
    {"overlap", ON_KERNEL, offsetof(Schedule, overlap), FLAG},
    {"turns", ON_KERNEL, offsetof(Schedule, turns), FLAG},
    {"prefetch", ON_KERNEL, offsetof(Schedule, prefetch), 0, 64},
    {"band", ON_KERNEL, offsetof(Schedule, band), 1, 1024},
    {"order", ON_KERNEL, offsetof(Schedule, order), 0, 2, {"forward", "longest", "paired"}},
    {"persistent", ON_KERNEL, offsetof(Schedule, persistent), FLAG},
    {"dependent", ON_KERNEL, offsetof(Schedule, dependent), 0, 2, {"false", "true", "late"}},
    {"occupancy", ON_KERNEL, offsetof(Schedule, occupancy), 1, 16},
    {"staging", ON_KERNEL, offsetof(Schedule, staging), 0, 8},
    {"pair", ON_KERNEL, offsetof(Schedule, pair), FLAG, .tensor = true},
    {"accumulators", ON_KERNEL, offsetof(Schedule, accumulators), 1, 4, .tensor = true},
    {"copy", ON_TENSOR, offsetof(ParamPlan, copy), 0, 3, {"tma", "async", "registers", "direct"}},
    {"cache", ON_TENSOR, offsetof(ParamPlan, cache), 0, 2, {"normal", "evict_first", "evict_last"}},
    {"pack", ON_TENSOR, offsetof(ParamPlan, pack), 0, 2, {"false", "true", "if_slow"}},
};

Schedule schedule_new(Arena *arena, const Module *hir) {
    return (Schedule){NEW_ARRAY(arena, LoopPlan, hir->loops.count), NEW_ARRAY(arena, ParamPlan, hir->params.count)};
}

Schedule schedule_copy(Arena *arena, const Module *hir, const Schedule *schedule) {
    Schedule copy = *schedule;
    copy.loops = arena_copy(arena, schedule->loops, hir->loops.count * sizeof(LoopPlan));
    copy.params = arena_copy(arena, schedule->params, hir->params.count * sizeof(ParamPlan));
    return copy;
}

bool schedule_equal(const Module *hir, const Schedule *a, const Schedule *b) {
    return !memcmp(&a->warps, &b->warps, offsetof(Schedule, depth) - offsetof(Schedule, warps)) &&
           !memcmp(a->loops, b->loops, hir->loops.count * sizeof(LoopPlan)) &&
           !memcmp(a->params, b->params, hir->params.count * sizeof(ParamPlan));
}

void schedule_assign(const Module *hir, Schedule *to, const Schedule *from) {
    Schedule copy = *from;
    copy.loops = memcpy(to->loops, from->loops, hir->loops.count * sizeof(LoopPlan));
    copy.params = memcpy(to->params, from->params, hir->params.count * sizeof(ParamPlan));
    *to = copy;
}

int clause_count(const Module *hir) {
    int count = 0;
    for (const Op *op = hir->kernels.at[0]->body->first; op;
         op = op->kind == OP_PARALLEL ? op->blocks[0]->first : op->next)
        count += op->kind == OP_PARALLEL;
    return count;
}

static int site_count(const Module *hir, const Knob *knob) {
    return knob->scope == ON_KERNEL ? 1 : knob->scope == ON_TENSOR ? hir->params.count : hir->loops.count;
}

static int *field(const Schedule *schedule, const Knob *knob, int site) {
    const void *record = knob->scope == ON_KERNEL   ? (const void *)schedule
                         : knob->scope == ON_TENSOR ? (void *)&schedule->params[site]
                                                    : (void *)&schedule->loops[site];
    return (int *)((char *)record + knob->offset);
}

/* The site's name, "" for the kernel as a whole, or NULL if the knob does not apply there. */
static const char *site_name(const Module *hir, const Knob *knob, int site, int clauses) {
    if (knob->scope == ON_KERNEL) return "";
    if (knob->scope == ON_TENSOR)
        return hir->params.at[site]->rank && hir->params.at[site]->access == ACCESS_IN ? hir->params.at[site]->name
                                                                                       : NULL;
    const Loop *loop = hir->loops.at[site];
    return (knob->scope == ON_TILES ? loop->tiled : site >= clauses) ? loop->name : NULL;
}

static bool read_value(Compiler *c, const Knob *knob, const Pin *pin, int *value) {
    if (!knob->words[0]) {
        if (pin->word || pin->count != 1 || pin->numbers[0] < knob->least || pin->numbers[0] > knob->most)
            return diag_error(c, pin->span, "`%s` takes an integer from %d to %d", knob->name, knob->least, knob->most);
        return *value = (int)pin->numbers[0], true;
    }
    Text words = {c->arena};
    for (*value = 0; *value <= knob->most; ++*value) {
        if (pin->word && !strcmp(pin->word, knob->words[*value])) return true;
        text_printf(&words, "%s`%s`", !*value ? "" : *value < knob->most ? ", " : " or ", knob->words[*value]);
    }
    return diag_error(c, pin->span, "`%s` takes %s", knob->name, words.at);
}

static bool pin_knob(Compiler *c, const Module *hir, const Knob *knob, const Pin *pin, Schedule *values,
                     Schedule *pinned) {
    static const char *const kinds[] = {
        [ON_TILES] = "loop over tiles", [ON_SEQUENTIAL] = "`for` loop", [ON_TENSOR] = "input tensor"};
    int value = 0, found = 0, clauses = clause_count(hir);
    if (!read_value(c, knob, pin, &value)) return false;
    if (pin->site && knob->scope == ON_KERNEL)
        return diag_error(c, pin->span, "`%s` applies to the whole kernel; drop the `%s.`", knob->name, pin->site);
    for (int site = 0; site < site_count(hir, knob); site++) {
        const char *name = site_name(hir, knob, site, clauses);
        if (!name || (pin->site && strcmp(pin->site, name) != 0)) continue;
        int fixed = knob->scope == ON_TILES ? hir->loops.at[site]->fixed_size : 0;
        if (fixed && fixed != value && pin->site)
            return diag_error(c, pin->span, "the kernel fixes the size of `%s` at %d", name, fixed);
        *field(values, knob, site) = fixed ? fixed : value;
        *field(pinned, knob, site) = found = 1;
    }
    return found || !pin->site ||
           diag_error(c, pin->span, "`%s` has no %s named `%s`", hir->name, kinds[knob->scope], pin->site);
}

/* `cluster = (2, 1)` has a number for each clause over tiles. */
static bool pin_cluster(Compiler *c, const Module *hir, const Pin *pin, Schedule *values, Schedule *pinned) {
    int used = 0, clauses = clause_count(hir);
    bool valid = !pin->site && !pin->word;
    for (int i = 0; i < clauses; i++) {
        pinned->loops[i].cluster = 1;
        values->loops[i].cluster = hir->loops.at[i]->tiled && used < pin->count ? (int)pin->numbers[used++] : 1;
    }
    for (int i = 0; i < pin->count; i++)
        valid &= pin->numbers[i] >= 1 && pin->numbers[i] <= (i < used ? MAX_CLUSTER : 1);
    return valid ||
           diag_error(
               c, pin->span,
               "`cluster` takes a number from 1 to %d for each `parallel` clause over tiles, as in `cluster = (2, 1)`",
               MAX_CLUSTER);
}

static bool pin_one(Compiler *c, const Module *hir, const Pin *pin, Schedule *values, Schedule *pinned) {
    if (!strcmp(pin->knob, "cluster")) return pin_cluster(c, hir, pin, values, pinned);
    Text names = {c->arena};
    for (const Knob *knob = knobs; knob < knobs + COUNT(knobs); knob++) {
        if (!strcmp(knob->name, pin->knob)) return pin_knob(c, hir, knob, pin, values, pinned);
        text_printf(&names, "%s, ", knob->name);
    }
    diag_error(c, pin->span, "there is no knob named `%s`", pin->knob);
    diag_note(c, (Span){0}, "the knobs are %scluster", names.at);
    return false;
}

bool schedule_pin(Compiler *c, const Module *hir, Pins pins, Schedule *values, Schedule *pinned) {
    EACH (pin, pins)
        if (!pin_one(c, hir, pin, values, pinned)) return false;
    return true;
}

void schedule_overlay(const Module *hir, Schedule *schedule, const Schedule *values, const Schedule *pinned) {
    for (const Knob *knob = knobs; knob < knobs + COUNT(knobs); knob++)
        for (int site = 0; site < site_count(hir, knob); site++)
            if (*field(pinned, knob, site)) *field(schedule, knob, site) = *field(values, knob, site);
    for (int i = 0; i < hir->loops.count; i++)
        if (pinned->loops[i].cluster) schedule->loops[i].cluster = values->loops[i].cluster;
}

static bool already_listed(Pins pins, const Pin *pin) {
    EACH (other, pins)
        if (other->knob == pin->knob && other->site && !strcmp(other->site, pin->site)) return true;
    return false;
}

Pins schedule_pins(Arena *arena, const Module *hir, const Schedule *schedule) {
    Pins pins = {0};
    /* The chooser may pack or evict a tensor that has no pin, so the list starts with pins for them all. */
    PUSH(arena, pins, {.knob = "pack", .word = "false"});
    PUSH(arena, pins, {.knob = "cache", .word = "normal"});
    int clauses = clause_count(hir);
    for (const Knob *knob = knobs; knob < knobs + COUNT(knobs); knob++)
        for (int site = 0; site < site_count(hir, knob); site++) {
            const char *name = site_name(hir, knob, site, clauses);
            int value = name ? *field(schedule, knob, site) : 0;
            if (!name || (knob->scope != ON_KERNEL && !value) || (knob->tensor && !schedule->accumulators) ||
                (knob->scope == ON_TILES && hir->loops.at[site]->fixed_size))
                continue;
            Pin pin = {
                *name ? name : NULL, knob->name, knob->words[0] ? knob->words[value] : NULL, !knob->words[0], {value}};
            if (!*name || !already_listed(pins, &pin)) PUSH(arena, pins, pin);
        }
    Pin cluster = {.knob = "cluster"};
    for (int i = 0; i < clauses && cluster.count < COUNT(cluster.numbers); i++)
        if (hir->loops.at[i]->tiled) cluster.numbers[cluster.count++] = schedule->loops[i].cluster;
    if (cluster.count) PUSH(arena, pins, cluster);
    return pins;
}
