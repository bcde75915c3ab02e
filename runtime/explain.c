/* The public face of the reports, of descriptions, and of the generated library. */
#include "explain/explain.h"
#include "runtime/description.h"
#include "runtime/source.h"

typedef struct {
    tilec_report_kind kind;
    tilec_format format;
    tilec_buffer *out;
    SourceKernel *kernel;
    tilec_request request;
    const Target *target;
    const Atom *atom;
    tilec_description description;
} Inquiry;

static tilec_status render(Compiler *c, const Inquiry *q, const Report *report, tilec_log **log) {
    Text text = {c->arena};
    q->format == TILEC_JSON ? report_print_json(&text, report) : report_print(&text, report);
    return buffer_fill(q->out, text_string(&text), text.length, log);
}

static tilec_status final_tir(Compiler *c, Inquiry *q, const Module **tir, tilec_log **log) {
    Situation situation = {0};
    TRY(situation_of_request(&situation, &q->kernel->base.signature, &q->request, log));
    return source_lower(c, q->kernel, &situation, NULL, tir, log);
}

/* As text the map is a comment, so that the whole reads back as TIR. */
static tilec_status finalize(Compiler *c, void *data, tilec_log **log) {
    Inquiry *q = data;
    const Module *tir;
    TRY(final_tir(c, q, &tir, log));
    Report *report = explain_memory(c->arena, tir);
    Text map = {c->arena}, text = {c->arena};
    if (q->format == TILEC_TEXT) report_print(&map, report);
    for (const char *line = text_string(&map), *end; (end = strchr(line, '\n')); line = end + 1)
        text_printf(&text, "#%s%.*s\n", end > line ? " " : "", (int)(end - line), line);
    module_print(&text, tir);
    if (q->format == TILEC_TEXT) return buffer_fill(q->out, text.at, text.length, log);
    report_text(report, "tir", "%s", text.at);
    return render(c, q, report, log);
}

static tilec_status explain_selection(Compiler *c, void *data, tilec_log **log) {
    Inquiry *q = data;
    Situation situation = {0};
    TRY(situation_of_request(&situation, &q->kernel->base.signature, &q->request, log));
    Request request = source_request(q->kernel, &situation);
    Selection selection;
    TRY(source_select(c, q->kernel, &situation, &request, &selection, log));
    if (q->kind == TILEC_CANDIDATES) return render(c, q, explain_candidates(c->arena, &selection), log);
    bool printed = ((const SourceProgram *)q->kernel->base.program)->printed;
    return render(c, q, explain_work(c->arena, &selection, printed ? NULL : c->source), log);
}

static tilec_status describe(Compiler *c, void *data, tilec_log **log) {
    const Module *tir;
    TRY(final_tir(c, data, &tir, log));
    ((Inquiry *)data)->description = describe_module(tir);
    return TILEC_OK;
}

static tilec_status ask_kernel(tilec_kernel *kernel, const tilec_request *request, Job *job, Inquiry *q,
                               tilec_log **log) {
    TRY(source_kernel(kernel, &q->kernel, log));
    TRY(options_read(&q->request, sizeof q->request, request, log));
    return job_run(kernel_compiler(kernel), job, q, log);
}

static tilec_status check_format(tilec_format format, tilec_log **log) {
    if (format == TILEC_TEXT || format == TILEC_JSON) return TILEC_OK;
    return log_fail(log, TILEC_BAD_ARGUMENT, "this report comes as text or as JSON; only an atom can be drawn");
}

tilec_status tilec_explain(tilec_kernel *kernel, tilec_report_kind kind, tilec_format format,
                           const tilec_request *request, tilec_buffer *out, tilec_log **log) {
    *out = (tilec_buffer){0};
    TRY(check_format(format, log));
    if ((unsigned)kind > TILEC_FINAL) return log_fail(log, TILEC_BAD_ARGUMENT, "there is no report %d", (int)kind);
    tilec_status status = ask_kernel(kernel, request, kind == TILEC_FINAL ? finalize : explain_selection,
                                     &(Inquiry){kind, format, out}, log);
    if (status) tilec_buffer_free(out);
    return status;
}

tilec_status tilec_describe(tilec_kernel *kernel, const tilec_request *request, tilec_description *description,
                            tilec_log **log) {
    Inquiry q = {0};
    TRY(description_write(description, q.description, log));
    TRY(ask_kernel(kernel, request, describe, &q, log));
    return description_write(description, q.description, log);
}

static tilec_status print_description(Compiler *c, void *data, tilec_log **log) {
    return render(c, data, explain_description(c->arena, &((Inquiry *)data)->description), log);
}

tilec_status tilec_description_print(const tilec_description *description, tilec_format format, tilec_buffer *out,
                                     tilec_log **log) {
    *out = (tilec_buffer){0};
    Inquiry q = {.format = format, .out = out};
    char name[TILEC_MAX_NAME];
    TRY(check_format(format, log));
    TRY(options_read(&q.description, sizeof q.description, description, log));
    if (!tilec_description_name(&q.description, name))
        return log_fail(log, TILEC_BAD_ARGUMENT, "an attribute of this description is out of range");
    return job_run((Compiler){0}, print_description, &q, log);
}

static tilec_status facts(Compiler *c, void *data, tilec_log **log) {
    const Inquiry *q = data;
    if (q->format != TILEC_SVG)
        return render(c, q, q->atom ? explain_atom(c->arena, q->target, q->atom) : explain_target(c->arena, q->target),
                      log);
    Text text = {c->arena};
    draw_atom(&text, q->atom);
    return buffer_fill(q->out, text.at, text.length, log);
}

const char *tilec_atom_name(const char *target_name, int index) {
    const Target *target = target_find(target_name ? target_name : DEFAULT_TARGET);
    for (const Atom *atom = atoms; target && index >= 0 && atom < atoms + atom_count; atom++)
        if (target_has(target, atom->needs) && !index--) return atom->name;
    return NULL;
}

tilec_status tilec_facts(const char *target, const char *atom, tilec_format format, tilec_buffer *out,
                         tilec_log **log) {
    *out = (tilec_buffer){0};
    Inquiry q = {.format = format, .out = out, .atom = atom ? atom_find(atom) : NULL};
    TRY(target_lookup(target ? target : DEFAULT_TARGET, &q.target, log));
    if (atom && !(q.atom && target_has(q.target, q.atom->needs)))
        return log_fail(log, TILEC_BAD_ARGUMENT, "%s has no atom `%s`", q.target->name, atom);
    if (!atom || format != TILEC_SVG) TRY(check_format(format, log));
    else if (q.atom->family == FAMILY_FMA)
        return log_fail(log, TILEC_BAD_ARGUMENT, "%s is one thread's multiply-add, and has no layout to draw", atom);
    return job_run((Compiler){0}, facts, &q, log);
}

int tilec_library_size(const char *target_name) {
    const Target *target = target_find(target_name ? target_name : DEFAULT_TARGET);
    return target ? family_member(target, 0, &(tilec_description){0}) : 0;
}

static tilec_status write_source(Compiler *c, void *data, tilec_log **log) {
    const Inquiry *q = data;
    Text text = {c->arena};
    family_source(&text, &q->description);
    return buffer_fill(q->out, text.at, text.length, log);
}

tilec_status tilec_library_member(const char *target, int index, tilec_description *wanted, tilec_buffer *source,
                                  tilec_log **log) {
    *source = (tilec_buffer){0};
    Inquiry q = {.out = source};
    TRY(description_write(wanted, q.description, log));
    TRY(target_lookup(target ? target : DEFAULT_TARGET, &q.target, log));
    if (index < 0 || index >= family_member(q.target, index, &q.description))
        return log_fail(log, TILEC_BAD_ARGUMENT, "the library for %s has no member %d", q.target->name, index);
    TRY(job_run((Compiler){0}, write_source, &q, log));
    return description_write(wanted, q.description, log);
}
