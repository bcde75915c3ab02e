/* What the target and atom tables say. */
#include "explain/explain.h"

#include <math.h>

static const struct {
    const char *name, *meaning;
} capabilities[] = {
#define X(id, ...) {__VA_ARGS__},
    CAPABILITIES(X)
#undef X
};

/* Where each family keeps A, B and the sum. */
static const char *const storage[][3] = {
    [FAMILY_FMA] = {"shared", "shared", "registers"},
    [FAMILY_SYNC] = {"registers", "registers", "registers"},
    [FAMILY_WGMMA] = {"shared or registers", "shared", "registers"},
    [FAMILY_UMMA] = {"shared", "shared", "tensor memory"},
};

bool atom_holds_in_registers(const Atom *atom, Fragment fragment) {
    return atom->family != FAMILY_FMA && strstr(storage[atom->family][fragment], "registers");
}

static void add_basics(Report *report, const Target *target, const Atom *atom) {
    report_text(report, "atom", "%s", atom->name);
    if (atom->n_min == atom->n_max) report_text(report, "shape", "%dx%dx%d", atom->m, atom->n_min, atom->k);
    else if (atom->family == FAMILY_UMMA) /* a CTA has up to 128 rows, and a pair twice that */
        report_text(report, "shape", "(%d..%d)x(%d..%d by %d)x%d", atom->m, 2 * TENSOR_LANES, atom->n_min, atom->n_max,
                    atom->n_step, atom->k);
    else report_text(report, "shape", "%dx(%d..%d by %d)x%d", atom->m, atom->n_min, atom->n_max, atom->n_step, atom->k);
    Report *operands = report_list(report, "operands");
    for (Elem elem = 0; elem < ELEM_COUNT; elem++)
        if (atom_takes(atom, elem)) report_text(operands, NULL, "%s", elem_name(elem));
    report_text(report, "sum", "%s", elem_name(atom->sum));
    if (atom->scale_run) report_text(report, "scales", "%s per %d", elem_name(atom->scale), atom->scale_run);
    else report_text(report, "scales", "none");
    report_number(report, "tflops",
                  round(target->f16_flops_per_clock * atom->rate * target->sm_count * target->clock_ghz / 1000));
}

static void add_limits(Report *report, const Target *target) {
    Report *limits = report_object(report, "limits");
    report_number(limits, "shared_per_cta_bytes", target->shared_bytes);
    report_number(limits, "shared_per_sm_bytes", target->shared_bytes_per_sm);
    report_number(limits, "threads_per_sm", target->threads_per_sm);
    report_number(limits, "registers_per_sm", SM_REGISTERS);
    report_number(limits, "registers_per_thread", THREAD_REGISTERS);
    report_number(limits, "ctas_per_cluster", target_has(target, CAP_CLUSTER) ? MAX_CLUSTER : 1);
    if (target_has(target, CAP_UMMA))
        report_shape(limits, "tensor_memory_lanes_by_columns", (int[]){TENSOR_LANES, TENSOR_COLUMNS}, 2);
    Report *card = report_object(report, "typical_card");
    report_number(card, "sms", target->sm_count);
    report_number(card, "clock_ghz", target->clock_ghz);
    report_number(card, "memory_gb_per_s", target->memory_gb_per_s);
    report_number(card, "l2_bytes", target->l2_bytes);
}

Report *explain_target(Arena *arena, const Target *target) {
    Report *report = report_new(arena);
    report_text(report, "target", "%s", target->name);
    report_text(report, "ptx_version", "%d.%d", target->ptx_version / 10, target->ptx_version % 10);
    report_flag(report, "runs_on_later_gpus", target->portable);
    add_limits(report, target);
    Report *rows = report_list(report, "capabilities");
    for (int i = 0; i < COUNT(capabilities); i++) {
        if (!target_has(target, 1u << i)) continue;
        Report *row = report_object(rows, NULL);
        report_text(row, "capability", "%s", capabilities[i].name);
        report_text(row, "meaning", "%s", capabilities[i].meaning);
    }
    rows = report_list(report, "atoms");
    for (const Atom *atom = atoms; atom < atoms + atom_count; atom++) {
        if (!target_has(target, atom->needs)) continue;
        Report *row = report_object(rows, NULL);
        add_basics(row, target, atom);
        for (Fragment fragment = FRAGMENT_A; fragment <= FRAGMENT_C; fragment++)
            report_text(row, (const char *[]){"a_in", "b_in", "sum_in"}[fragment], "%s",
                        storage[atom->family][fragment]);
    }
    return report;
}

static void add_matrix(Arena *arena, Report *report, const Atom *atom, Fragment fragment) {
    const char *place = storage[atom->family][fragment];
    Report *matrix = report_object(report, (const char *[]){"a", "b", "c"}[fragment]);
    report_shape(matrix, "shape",
                 (int[]){fragment == FRAGMENT_B ? atom->k : atom->m, fragment == FRAGMENT_A ? atom->k : atom->n_max},
                 2);
    report_text(matrix, "storage", "%s", place);
    if (atom->family != FAMILY_FMA && strstr(place, "shared"))
        report_text(matrix, "in_shared", "K-major%s, swizzled by 32, 64 or 128 bytes",
                    !atom_transposes(atom)   ? ""
                    : fragment == FRAGMENT_A ? " or M-major"
                                             : " or N-major");
    if (!atom_holds_in_registers(atom, fragment)) return;
    Text text = {arena};
    Layout layout = atom_fragment(atom, fragment, atom->n_max);
    layout_print(&text, &layout);
    report_text(matrix, "in_registers", "%s", text_string(&text));
}

Report *explain_atom(Arena *arena, const Target *target, const Atom *atom) {
    Report *report = report_new(arena);
    report_text(report, "target", "%s", target->name);
    add_basics(report, target, atom);
    report_number(report, "issuing_threads",
                  atom->family == FAMILY_SYNC || atom->family == FAMILY_WGMMA ? atom_warps(atom) * WARP_LANES : 1);
    if (atom->kind) report_text(report, "ptx_kind", "%s", atom->kind);
    if (atom->exact_terms) report_number(report, "terms_between_promotions", atom->exact_terms);
    Report *list = report_list(report, "targets");
    for (int i = 0; i < target_count; i++)
        if (target_has(&targets[i], atom->needs)) report_text(list, NULL, "%s", targets[i].name);
    for (Fragment fragment = FRAGMENT_A; fragment <= FRAGMENT_C; fragment++) add_matrix(arena, report, atom, fragment);
    return report;
}
