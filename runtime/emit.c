/* Shows a kernel at each stage of its compilation. */
#include "runtime/source.h"

typedef struct {
    SourceKernel *kernel;
    tilec_emit_kind kind;
    tilec_request request;
    tilec_buffer *out;
} Emission;

static tilec_status emit(Compiler *c, void *data, tilec_log **log) {
    Emission *e = data;
    Situation situation = {0};
    const Module *module;
    TRY(situation_of_request(&situation, &e->kernel->base.signature, &e->request, log));
    TRY(e->kind == TILEC_EMIT_HIR ? source_hir(&e->kernel->base, situation.sizes, &module, log)
                                  : source_lower(c, e->kernel, &situation, e->request.after_pass, &module, log));
    Text text = {c->arena};
    switch (e->kind) {
    case TILEC_EMIT_HIR:
    case TILEC_EMIT_TIR: module_print(&text, module); break;
    case TILEC_EMIT_SCHEDULE:
        if (module->schedules.count) pins_print(&text, module->schedules.at[0].pins);
        break;
    case TILEC_EMIT_PTX:
    case TILEC_EMIT_LLVM: {
        Code code = backend_compile(c, module, e->kind == TILEC_EMIT_PTX ? CODE_PTX : CODE_LLVM);
        return c->errors ? TILEC_BAD_SOURCE : buffer_fill(e->out, code.text, code.length, log);
    }
    }
    return buffer_fill(e->out, text_string(&text), text.length, log);
}

tilec_status tilec_emit(tilec_kernel *kernel, tilec_emit_kind kind, const tilec_request *request, tilec_buffer *out,
                        tilec_log **log) {
    *out = (tilec_buffer){0};
    Emission e = {.kind = kind, .out = out};
    TRY(source_kernel(kernel, &e.kernel, log));
    TRY(options_read(&e.request, sizeof e.request, request, log));
    if ((unsigned)kind > TILEC_EMIT_SCHEDULE)
        return log_fail(log, TILEC_BAD_ARGUMENT, "there is no form %d to emit", (int)kind);
    if (e.request.after_pass && kind != TILEC_EMIT_TIR)
        return log_fail(log, TILEC_BAD_ARGUMENT, "only TIR can be shown after a pass");
    tilec_status status = job_run(kernel_compiler(kernel), emit, &e, log);
    if (status) tilec_buffer_free(out);
    return status;
}
