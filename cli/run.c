/* tilec run: runs a kernel once, writes its outputs and summarizes them. */
#include "cli/job.h"

#include <inttypes.h>
#include <math.h>

enum { SHOWN_ELEMENTS = 8 };

static const Option options[] = {
    {"out", "FILE", "write every output to a safetensors file"},
    {"random", NULL, "make up the inputs and dimensions that are not given"},
    {0},
};

typedef struct {
    double min, max, mean; /* of the finite elements */
    int64_t nonfinite;
} Summary;

static Summary summarize(const Tensor *tensor) {
    double *values = tensor_values(tensor), sum = 0;
    int64_t count = tensor_count(tensor);
    Summary summary = {NAN, NAN};
    for (int64_t i = 0; i < count; i++) {
        summary.nonfinite += !isfinite(values[i]);
        if (!isfinite(values[i])) continue;
        summary.min = fmin(summary.min, values[i]);
        summary.max = fmax(summary.max, values[i]);
        sum += values[i];
    }
    summary.mean = count > summary.nonfinite ? sum / (double)(count - summary.nonfinite) : NAN;
    release(values);
    return summary;
}

static void print_output(const char *name, const Tensor *tensor, const char *path) {
    Summary summary = summarize(tensor);
    int64_t count = tensor_count(tensor);
    printf("%s: %s", name, tensor_type_text(tensor));
    if (count > summary.nonfinite) printf(", min %.5g, max %.5g, mean %.5g", summary.min, summary.max, summary.mean);
    if (summary.nonfinite) printf(", %" PRId64 " NaN or infinite", summary.nonfinite);
    if (path) {
        printf(" -> %s\n", path);
        return;
    }
    const char *first = "";
    for (int64_t i = 0; i < MIN(count, SHOWN_ELEMENTS); i++)
        first = joined(first, ", ", tensor_element_text(tensor, i));
    printf("\n  [%s%s]\n", first, count > SHOWN_ELEMENTS ? ", ..." : "");
}

static json_t *output_json(const Tensor *tensor) {
    Summary summary = summarize(tensor);
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:I}", "type", type_info(tensor->type).name, "shape",
                     json_from_integers(tensor->shape, tensor->rank), "min", json_from_double(summary.min), "max",
                     json_from_double(summary.max), "mean", json_from_double(summary.mean), "nonfinite",
                     (json_int_t)summary.nonfinite);
}

static void report(const Job *job, const tilec_device *device, const Outcome *outcome) {
    bool as_json = option_text(job->line, "json");
    json_t *result = job_json(job, device), *outputs = json_object();
    json_object_set_new(result, "outputs", outputs);
    if (!as_json) printf("Ran %s on %s\n", job_text(job), device_text(device));
    for (int p = 0; p < job->signature->param_count; p++) {
        if (!job_writes(job, p)) continue;
        const char *name = job->signature->params[p].name, *path = job->destinations[p];
        if (as_json) json_object_set_new(outputs, name, output_json(&outcome->results[p]));
        else print_output(name, &outcome->results[p], path ? path : option_text(job->line, "out"));
    }
    as_json ? json_print(result) : json_decref(result);
}

/* A slip such as c=gemm.tile or c=0 must not cost a file. */
static void check_destination(const char *path, const char *what, bool npy_allowed) {
    if (!path || ends_with(path, ".safetensors") || (npy_allowed && ends_with(path, ".npy"))) return;
    fail_usage("%s goes to a file whose name ends in %s.safetensors, not to `%s`", what, npy_allowed ? ".npy or " : "",
               path);
}

static void write_outputs(const Job *job, const Outcome *outcome) {
    File files[TILEC_MAX_PARAMS + 1];
    const char *names[TILEC_MAX_PARAMS], *archive = option_text(job->line, "out");
    Tensor tensors[TILEC_MAX_PARAMS];
    int file_count = 0, count = 0;
    for (int p = 0; p < job->signature->param_count; p++) {
        if (!job_writes(job, p)) continue;
        const char *path = job->destinations[p];
        names[count] = job->signature->params[p].name;
        tensors[count] = outcome->results[p];
        if (path && ends_with(path, ".npy")) files[file_count++] = npy_encode(path, &tensors[count]);
        else if (path) files[file_count++] = safetensors_encode(path, &names[count], &tensors[count], 1);
        count++;
    }
    if (archive) files[file_count++] = safetensors_encode(archive, names, tensors, count);
    files_write(files, file_count);
}

static int run(const CommandLine *line) {
    bool random = option_text(line, "random");
    check_destination(option_text(line, "out"), "--out", false);
    Job *job = job_open(line, (JobOptions){.writes_files = true, .random = random, .default_dims = random});
    for (int p = 0; p < job->signature->param_count; p++)
        check_destination(job->destinations[p], formatted("`%s`", job->signature->params[p].name), true);
    tilec_device *device = device_open(line, true);
    Outcome *outcome = job_run(job, device, images_place(job, device, 0), false);
    write_outputs(job, outcome);
    report(job, device, outcome);
    job_close(job);
    tilec_device_close(device);
    return EXIT_SUCCESS;
}

const Command run_command = {
    "run",
    "FILE [NAME=VALUE]...",
    "run a kernel on .npy or safetensors files, or on random inputs",
    "Runs a kernel once, and summarizes its outputs. An output takes the file to write, c=c.npy, and an inout takes\n"
    "y=VALUE:out.npy. " VALUES_HELP "\n"
    "  tilec run kernels/gemm.tile --random\n"
    "  tilec run kernels/gemm.tile a=a.npy b=b.npy c=c.npy",
    {value_options, options, kernel_options, device_options, image_options, json_options},
    run,
};
