/* tilec check: runs a kernel and compares its results with the evaluator's, the simulator's or a file. */
#include "cli/compare.h"

#include <inttypes.h>
#include <math.h>

/* The gap after an output's rows keeps their alignment, so the code under test is the one that dense tensors get. */
enum { GAP_BYTES = 128, MAX_TILE_SIZES = 8, MAX_TILE_SIZE = 4096 };

static const Option options[] = {
    {"exact", NULL, "use small integers for the random inputs, and allow no difference"},
    {"against", "DEVICE", "compare with eval (the default) or sim"},
    {"reference", "FILE", "compare with the kernel in this source, which takes the same parameters"},
    {"expect", "c=VALUE", "compare this output with a file or a list instead"},
    {"tile-sizes", "N,...", "evaluate at these tile sizes; the first gives the reference"},
    {"rtol", "X", "allow this much more, relative to each expected value"},
    {"atol", "X", "allow this much more"},
    {0},
};

typedef struct {
    Job *job;
    Judge judge;
    Tensor files[TILEC_MAX_PARAMS]; /* from --expect */
    json_t *findings;               /* NULL when the report is text */
    bool failed;
} Check;

/* ---- The report ---- */

static void add_finding(Check *check, int param, const char *kind, const char *text, bool passed, json_t *details) {
    const char *name = check->job->signature->params[param].name;
    check->failed |= !passed;
    if (check->findings) {
        json_t *finding =
            json_pack("{s:s, s:s, s:b, s:s}", "tensor", name, "kind", kind, "passed", passed, "message", text);
        json_object_update(finding, details);
        json_array_append_new(check->findings, finding);
    } else printf("%s %s: %s\n", passed ? "ok  " : "FAIL", name, text);
    json_decref(details);
}

static json_t *mismatches_json(const Comparison *comparison) {
    json_t *list = json_array();
    for (int i = 0; i < MIN(comparison->mismatches, SHOWN_MISMATCHES); i++) {
        int64_t position = comparison->first[i], index[TILEC_MAX_RANK];
        tensor_coordinates(comparison->got, position, index);
        json_array_append_new(list, json_pack("{s:o, s:s, s:s, s:o}", "index",
                                              json_from_integers(index, comparison->got->rank), "got",
                                              tensor_element_text(comparison->got, position), "expected",
                                              tensor_element_text(comparison->expected, position), "allowed",
                                              json_from_double(comparison->allowed[i])));
    }
    return json_pack("{s:I, s:o, s:o}", "mismatches", (json_int_t)comparison->mismatches, "largest_difference",
                     json_from_double(comparison->largest_difference), "first", list);
}

static void print_mismatches(const Check *check, const Comparison *comparison) {
    const char *name = check->job->signature->params[comparison->param].name;
    for (int i = 0; i < MIN(comparison->mismatches, SHOWN_MISMATCHES); i++) {
        int64_t position = comparison->first[i], index[TILEC_MAX_RANK];
        tensor_coordinates(comparison->got, position, index);
        const char *got = tensor_element_text(comparison->got, position);
        bool unchanged = strcmp(got, tensor_element_text(&check->job->values[comparison->param], position)) == 0;
        printf("       %s[%s]: got %s%s, expected %s", name, integers_text(index, comparison->got->rank), got,
               unchanged ? " (as before the run)" : "", tensor_element_text(comparison->expected, position));
        comparison->allowed[i] > 0 ? printf(" within %.2g\n", comparison->allowed[i]) : printf("\n");
    }
}

static const char *comparison_text(const Comparison *comparison, const char *with) {
    int64_t count = tensor_count(comparison->got);
    if (!comparison->mismatches && comparison->largest_difference == 0)
        return formatted("%" PRId64 " elements equal %s", count, with);
    if (!comparison->mismatches)
        return formatted("%" PRId64 " elements match %s; the largest difference is %.2g", count, with,
                         comparison->largest_difference);
    const char *box = "";
    for (int axis = 0; axis < comparison->got->rank; axis++)
        box = joined(box, ", ", formatted("%" PRId64 ":%" PRId64, comparison->low[axis], comparison->high[axis] + 1));
    return formatted("%" PRId64 " of %" PRId64 " elements differ from %s, all inside [%s]", comparison->mismatches,
                     count, with, box);
}

static void report_comparison(Check *check, const Comparison *comparison, const char *kind, const char *text) {
    add_finding(check, comparison->param, kind, text, !comparison->mismatches, mismatches_json(comparison));
    if (!check->findings) print_mismatches(check, comparison);
}

/* NaN equals NaN and an untouched element equals itself, so such results pass without showing anything. */
static void warn_if_weak(const Check *check, int param, const Tensor *expected) {
    const char *name = check->job->signature->params[param].name;
    int64_t count = tensor_count(expected), nonfinite = 0;
    double *values = tensor_values(expected);
    for (int64_t i = 0; i < count; i++) nonfinite += !isfinite(values[i]);
    release(values);
    if (nonfinite > count / 4)
        warn("%" PRId64
             "%% of `%s` is NaN or infinite, which tests little; try other inputs, such as NAME=uniform:0.5:2",
             nonfinite * 100 / count, name);
    else if (count >= 16 && !check->files[param].type &&
             memcmp(expected->data, check->job->values[param].data, tensor_bytes(expected)) == 0)
        warn("on these inputs the kernel changes nothing in `%s`", name);
}

/* ---- The steps ---- */

static void read_expected_files(Check *check) {
    Job *job = check->job;
    Settings given = option_settings(job->line, "expect");
    for (int i = 0; i < given.count; i++) {
        int p = param_index(job->signature, given.at[i].name);
        if (!job_writes(job, p)) fail_usage("--expect names `%s`, which the kernel does not write", given.at[i].name);
        Tensor *file = &check->files[p];
        *file = value_read(&job->signature->params[p], given.at[i].value);
        if (!file->type) fail_usage("--expect takes a file or a list, not `%s`", given.at[i].value);
        if (memcmp(file->shape, job->values[p].shape, file->rank * sizeof *file->shape) != 0)
            fail("`%s` is %s, but %s is %s", given.at[i].name, tensor_type_text(&job->values[p]), given.at[i].value,
                 tensor_type_text(file));
    }
}

/* Zeros would hide an element that is wrongly cleared or left unwritten. A file, though, assumes them, as `run` does.
 */
static void scramble_outputs(Check *check) {
    for (int p = 0; p < check->job->signature->param_count; p++) {
        const tilec_param *param = &check->job->signature->params[p];
        if (param->access == TILEC_OUT && !check->files[p].type)
            random_fill(check->job, p, random_default(param, false, false));
    }
}

static int choose_tile_sizes(const Job *job, int64_t *sizes) {
    const char *text = option_text(job->line, "tile-sizes");
    if (text) {
        int count = parse_integers(text, sizes, MAX_TILE_SIZES);
        for (int i = 0; i < count; i++)
            if (sizes[i] < 1 || sizes[i] > MAX_TILE_SIZE) count = -1;
        if (count < 0)
            fail_usage("--tile-sizes takes up to %d sizes from 1 to %d, not `%s`", MAX_TILE_SIZES, MAX_TILE_SIZE, text);
        return count;
    }
    int64_t longest = 0;
    for (int p = 0; p < job->signature->param_count; p++)
        for (int axis = 0; axis < job->values[p].rank; axis++) longest = MAX(longest, job->values[p].shape[axis]);
    /* The odd size cuts even short axes, yet leaves few enough tiles to be quick. */
    sizes[0] = 64;
    sizes[1] = MIN(MAX(longest / 12, 3), 47) | 1;
    sizes[2] = 256;
    return !job->traits.free_tile_count ? 1 : longest > sizes[0] ? 3 : 2;
}

/* Sets the judge's reference, and reports results that depend on the tile size. A race ends the program. */
static void evaluate(Check *check, const int64_t *sizes, int count) {
    Evaluation evaluations[MAX_TILE_SIZES];
    for (int i = 0; i < count; i++) evaluations[i] = (Evaluation){sizes[i], .find_races = true};
    judge_evaluate(&check->judge, evaluations, count);
    memcpy(check->judge.plain, evaluations, MIN(count, 2) * sizeof *evaluations);
    for (int p = 0; p < check->job->signature->param_count; p++)
        for (int i = 1; i < count && job_writes(check->job, p); i++) {
            Comparison comparison = {p, &evaluations[i].outcome->results[p], &evaluations[0].outcome->results[p]};
            judge_compare(&check->judge, &comparison);
            if (!comparison.mismatches) continue;
            const char *text = comparison_text(&comparison, formatted("those with tiles of %" PRId64, sizes[0]));
            report_comparison(check, &comparison, "tile_size",
                              formatted("depends on the tile size: with tiles of %" PRId64 ", %s. %s", sizes[i], text,
                                        check->judge.exact
                                            ? "If the kernel rounds, check it without --exact"
                                            : "If that is meant, fix the size with tiles(..., size = N)"));
            break;
        }
    for (int i = 2; i < count; i++) outcome_release(evaluations[i].outcome);
}

/* With the device's target and SM count, the simulator runs the same code. */
static Outcome *simulate(const Job *job, const tilec_device *device, const Image *images) {
    const tilec_device_info *info = tilec_device_describe(device);
    tilec_device_options settings = {sizeof settings, TILEC_SIMULATOR, .target = info->target,
                                     .sm_count = info->sm_count, .seed = option_seed(job->line) + 1};
    if (!settings.target) settings.target = option_text(job->line, "arch");
    tilec_device *simulator;
    CALL(tilec_device_open, &settings, &simulator);
    Outcome *outcome = job_run(job, simulator, images, false);
    tilec_device_close(simulator);
    return outcome;
}

static void compare_outputs(Check *check, const Outcome *got, const Outcome *expected, bool simulated) {
    for (int p = 0; p < check->job->signature->param_count; p++) {
        if (got->damage[p]) add_finding(check, p, "stray_write", got->damage[p], false, NULL);
        if (!job_writes(check->job, p)) continue;
        bool from_file = check->files[p].type;
        /* The sign of a zero sum depends on its order, which only the simulator shares with the device. */
        Comparison comparison = {p, &got->results[p], from_file ? &check->files[p] : &expected->results[p],
                                 .signed_zeros = check->judge.exact && simulated && !from_file};
        judge_compare(&check->judge, &comparison);
        const char *with = from_file ? "the expected ones" : simulated ? "the simulator's" : "the evaluator's";
        report_comparison(check, &comparison, "values", comparison_text(&comparison, with));
        warn_if_weak(check, p, comparison.expected);
    }
}

/* The job is that of the reference, if there is one, since printed TIR and bundles cannot be evaluated. */
static Job *open_reference(const CommandLine *line, bool exact) {
    CommandLine *swapped = memcpy(allocate(1, sizeof *line), line, sizeof *line);
    const char *path = option_text(line, "reference");
    if (path && line->operand_count) {
        size_t bytes = line->operand_count * sizeof *line->operands;
        swapped->operands = memcpy(allocate(bytes, 1), line->operands, bytes);
        swapped->operands[0] = (char *)path;
    }
    return job_open(swapped, (JobOptions){.random = true, .exact = exact, .default_dims = true});
}

static Job *open_subject(const CommandLine *line, Job *reference) {
    if (!option_text(line, "reference")) return reference;
    Job *job = memcpy(allocate(1, sizeof *job), reference, sizeof *job);
    job->program = program_open(line, true);
    job->kernel = kernel_open(line, job->program);
    const tilec_signature *ours = tilec_kernel_signature(job->kernel), *theirs = reference->signature;
    bool same = ours->param_count == theirs->param_count;
    for (int p = 0; same && p < ours->param_count; p++)
        same = ours->params[p].type == theirs->params[p].type && ours->params[p].access == theirs->params[p].access;
    if (!same) fail("%s and %s take different parameters", line->operands[0], option_text(line, "reference"));
    return job;
}

static int check_kernel(const CommandLine *line) {
    bool exact = option_text(line, "exact");
    bool simulated = option_choice(line, "against", (const char *[]){"eval", "sim", NULL}, 0);
    if (exact && (option_text(line, "rtol") || option_text(line, "atol")))
        fail_usage("--exact allows no --rtol or --atol");
    Job *job = open_reference(line, exact);
    int64_t tile_sizes[MAX_TILE_SIZES];
    int tile_size_count = choose_tile_sizes(job, tile_sizes);
    Check check = {job,
                   {job,
                    NULL,
                    {{tile_sizes[0]}, {tile_size_count > 1 ? tile_sizes[1] : 0}},
                    exact,
                    option_float(line, "rtol", 0),
                    option_float(line, "atol", 0)}};
    read_expected_files(&check);
    scramble_outputs(&check);

    tilec_device *device = device_open(line, true);
    Image *images = images_place(job, device, GAP_BYTES);
    Job *subject = open_subject(line, job);
    check.judge.images = images_dense(job);
    if (option_text(line, "json")) check.findings = json_array();
    else printf("Checking %s on %s\n", job_text(job), device_text(device));
    if (!simulated) evaluate(&check, tile_sizes, tile_size_count);
    Outcome *got = job_run(subject, device, images, true);
    compare_outputs(&check, got, simulated ? simulate(job, device, images) : check.judge.plain[0].outcome, simulated);

    if (check.findings) {
        json_t *report = job_json(job, device);
        json_object_set_new(report, "passed", json_boolean(!check.failed));
        json_object_set_new(report, "findings", check.findings);
        json_print(report);
    } else puts(check.failed ? "FAILED" : "Passed");
    if (subject != job) job_close(subject);
    job_close(job);
    tilec_device_close(device);
    return check.failed ? EXIT_FAULT : EXIT_SUCCESS;
}

const Command check_command = {
    "check",
    "FILE [NAME=VALUE]...",
    "test a kernel against the evaluator, the simulator or expected results",
    "Runs a kernel and compares its outputs with the evaluator's, within the rounding that the language allows. It also\n"
    "reports races, writes outside the outputs, and results that depend on the tile size. Inputs and dimensions that\n"
    "are not given are made up. " VALUES_HELP "\n"
    "  tilec check kernels/gemm.tile --dim M=131 --dim N=200 --dim K=328\n"
    "  tilec check kernels/gemm.tile --exact --layout b=col --pad 3 --offset a=1\n"
    "  tilec check kernels/gemm.tile a=a.npy b=b.npy --expect c=c.npy",
    {options, value_options, kernel_options, device_options, image_options, json_options},
    check_kernel,
};
