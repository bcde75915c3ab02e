/* tilec analyze, schedule and describe: print the library's reports. */
#include "cli/job.h"

#include <unistd.h>

enum { MAX_ATOMS = 128 };

static const Option facts_options[] = {{"svg", NULL, "with `facts ATOM`: draw its layouts"}, {0}};

static tilec_format option_format(const CommandLine *line) {
    return option_text(line, "json") ? TILEC_JSON : TILEC_TEXT;
}

static int print_report(tilec_buffer report) {
    fwrite(report.data, 1, report.length, stdout);
    tilec_buffer_free(&report);
    return EXIT_SUCCESS;
}

/* The report of this kind, or the kernel's description if there is a place for that. */
static tilec_buffer ask(const CommandLine *line, tilec_report_kind kind, tilec_description *description) {
    tilec_request request = option_request(line);
    tilec_program *program = program_open(line, false);
    tilec_kernel *kernel = kernel_open(line, program);
    if (!request.target) tilec_device_open(NULL, &request.device, NULL);
    tilec_buffer report = {0};
    if (description) CALL(tilec_describe, kernel, &request, description);
    else CALL(tilec_explain, kernel, kind, option_format(line), &request, &report);
    tilec_kernel_free(kernel);
    tilec_program_free(program);
    tilec_device_close(request.device);
    return report;
}

static int analyze(const CommandLine *line) { return print_report(ask(line, TILEC_ANALYSIS, NULL)); }

static int describe(const CommandLine *line) {
    tilec_description description = {sizeof description};
    const char *name = line->operand_count == 1 ? line->operands[0] : "";
    if (strncmp(name, "sm_", 3) == 0 && access(name, F_OK) != 0) CALL(tilec_description_parse, name, &description);
    else ask(line, 0, &description);
    tilec_buffer report;
    CALL(tilec_description_print, &description, option_format(line), &report);
    return print_report(report);
}

static int facts(const CommandLine *line) {
    const char *target = option_target(line), *atom = line->operand_count ? line->operands[0] : NULL;
    const char *names[MAX_ATOMS + 1] = {0};
    bool draws = option_text(line, "svg");
    for (int i = 0; i < MAX_ATOMS; i++) names[i] = tilec_atom_name(target, i);
    if (line->operand_count > 1)
        fail_usage("`tilec schedule facts` takes one atom, but also got `%s`", line->operands[1]);
    if (atom) choose(formatted("atom for %s", target), atom, names);
    if (draws && !atom) fail_usage("--svg needs an atom, as in `tilec schedule facts %s --svg`", names[0]);
    if (draws && option_text(line, "json")) fail_usage("--svg cannot go with --json");
    tilec_buffer report;
    CALL(tilec_facts, target, atom, draws ? TILEC_SVG : option_format(line), &report);
    return print_report(report);
}

static int schedule(const CommandLine *line) {
    enum { FACTS, CANDIDATES, FINALIZE };
    static const char *const topics[] = {[FACTS] = "facts", [CANDIDATES] = "candidates", [FINALIZE] = "finalize", NULL};
    if (!line->operand_count) fail_usage("`tilec schedule` needs one of facts, candidates or finalize");
    int topic = choose("subcommand", line->operands[0], topics);
    CommandLine rest = *line;
    rest.operands++, rest.operand_count--;
    if (topic == FACTS) return facts(&rest);
    if (option_text(line, "svg")) fail_usage("--svg goes with `tilec schedule facts ATOM`");
    return print_report(ask(&rest, topic == CANDIDATES ? TILEC_CANDIDATES : TILEC_FINAL, NULL));
}

const Command analyze_command = {
    "analyze",
    "FILE",
    "count a kernel's operations and bytes, and predict its time",
    "Counts operations by type and bytes by level of memory, for each source line and in total. Then it gives the\n"
    "roofline bound, and the time predicted for the chosen schedule. It needs no GPU.\n\n"
    "  tilec analyze kernels/gemm_fp8_blockwise.tile --dim M=64 --dim N=7168 --dim K=2048",
    {kernel_options, request_options, json_options},
    analyze,
};

const Command schedule_command = {
    "schedule",
    "facts [ATOM] | candidates FILE | finalize FILE",
    "show what a target offers, what the compiler chose, and why",
    "Explains how a kernel is mapped to a GPU, without needing one.\n\n"
    "  facts        the target's limits, capabilities and matrix instructions (atoms); or one atom's layouts\n"
    "  candidates   for each product, load and store, what was chosen and what was refused; then the best schedules\n"
    "  finalize     the map of shared memory, and the TIR, which `tilec compile` reads back\n\n"
    "  tilec schedule facts mma.bf16 --arch sm_80 --svg > fragments.svg\n"
    "  tilec schedule candidates kernels/gemm_fp8.tile --layout b=col",
    {facts_options, kernel_options, request_options, json_options},
    schedule,
};

const Command describe_command = {
    "describe",
    "FILE | NAME",
    "list a compiled kernel's attributes, and the name that spells them",
    "Lists what a compiled kernel computes and how: its operands, scales and grouping; its instruction, tile, cluster,\n"
    "stages and shared memory. A procedural NAME spells all of these, and can stand in place of FILE.\n\n"
    "  tilec describe kernels/grouped_gemm_nvfp4.tile --arch sm_120a",
    {kernel_options, request_options, json_options},
    describe,
};
