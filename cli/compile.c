/* tilec compile: a kernel as HIR, TIR, LLVM IR, PTX or a cubin. */
#include "cli/job.h"

#include <unistd.h>

/* A cubin is made here, from the library's PTX. */
enum { EMIT_CUBIN = TILEC_EMIT_SCHEDULE + 1 };
static const char *const emit_names[] = {
    [TILEC_EMIT_PTX] = "ptx",
    [TILEC_EMIT_HIR] = "hir",
    [TILEC_EMIT_TIR] = "tir",
    [TILEC_EMIT_LLVM] = "llvm",
    [TILEC_EMIT_SCHEDULE] = "schedule",
    [EMIT_CUBIN] = "cubin",
    NULL,
};

static const Option options[] = {
    {"output", "FILE", "write to FILE, not to standard output", 'o'},
    {"emit", "FORM", "hir, schedule, tir, llvm, ptx (the default) or cubin, which needs ptxas"},
    {"print-after", "PASS", "emit the IR as it stands after this pass"},
    {0},
};

static int compile(const CommandLine *line) {
    const char *path = option_text(line, "output"), *pass = option_text(line, "print-after");
    int kind = option_choice(line, "emit", emit_names, pass ? TILEC_EMIT_TIR : TILEC_EMIT_PTX);
    if (pass && kind != TILEC_EMIT_TIR)
        fail_usage("--print-after emits IR, so it cannot go with --emit %s", emit_names[kind]);
    if (kind == EMIT_CUBIN && !path && isatty(STDOUT_FILENO)) fail_usage("a cubin is binary: name a file with -o");
    const char *ptxas = kind == EMIT_CUBIN ? ptxas_find() : "";
    if (!ptxas) fail("--emit cubin needs ptxas, on PATH or in $CUDA_HOME/bin");
    tilec_request request = option_request(line);
    request.after_pass = pass;
    tilec_program *program = program_open(line, false);
    tilec_kernel *kernel = kernel_open(line, program);
    if (path && file_is(path, line->operands[0])) fail_usage("-o %s would overwrite the source", path);
    if (!request.target && kind != TILEC_EMIT_HIR) tilec_device_open(NULL, &request.device, NULL);

    tilec_buffer code;
    CALL(tilec_emit, kernel, kind == EMIT_CUBIN ? TILEC_EMIT_PTX : kind, &request, &code);
    File output = {NULL, code.data, code.length};
    if (kind == EMIT_CUBIN) output = ptxas_assemble(ptxas, code.data);
    output.path = path ? path : "-";
    files_write(&output, 1);
    tilec_buffer_free(&code);
    tilec_kernel_free(kernel);
    tilec_program_free(program);
    tilec_device_close(request.device);
    return EXIT_SUCCESS;
}

const Command compile_command = {
    "compile",
    "FILE",
    "translate a kernel to PTX, or to another stage on the way",
    "Translates a kernel to PTX, or to another stage on the way. FILE is a .tile source, printed HIR or TIR, or - for\n"
    "standard input. A dimension that sizes a tile needs --dim; for any other, --dim is a hint to the scheduler.\n\n"
    "  tilec compile kernels/gemm.tile --arch sm_80 -D T=f16 -o gemm.ptx\n"
    "  tilec compile kernels/gemm.tile --dim M=16 --set stages=4 --emit tir",
    {options, kernel_options, request_options},
    compile,
};
