/* Gathers a value for each of a kernel's parameters. Files and lists come first, since their shapes bind dimensions;
 * the rest is made once every dimension is known. */
#include "cli/job.h"

#include <inttypes.h>

const Option value_options[] = {
    {"in", "FILE", "take inputs from a safetensors file, by their parameters' names"},
    {0},
};

/* A written parameter takes SOURCE:DESTINATION. A lone path is where an `out` goes, and what an `inout` starts as. */
static const char *split_destination(const tilec_param *param, const char *text, const char **destination) {
    for (const char *colon = text + strlen(text); (colon = memrchr(text, ':', colon - text));) {
        const char *source = formatted("%.*s", (int)(colon - text), text);
        if (value_recognize(source) && !random_recognize(text)) {
            *destination = colon + 1;
            return source;
        }
    }
    if (param->access == TILEC_INOUT) return text;
    *destination = text;
    return NULL;
}

static void read_operands(Job *job, JobOptions options, const char **sources) {
    for (int i = 1; i < job->line->operand_count; i++) {
        tilec_setting operand = setting_split(job->line->operands[i]);
        if (!operand.name || !*operand.value) fail_usage("expected NAME=VALUE, not `%s`", job->line->operands[i]);
        int p = param_index(job->signature, operand.name);
        const tilec_param *param = &job->signature->params[p];
        if (sources[p] || job->destinations[p]) fail_usage("`%s` is given twice", param->name);
        if (param->access == TILEC_OUT && !options.writes_files)
            fail_usage("`%s` is an output, and `tilec %s` writes no files", param->name, job->line->command->name);
        bool splits = options.writes_files && job_writes(job, p);
        sources[p] = splits ? split_destination(param, operand.value, &job->destinations[p]) : operand.value;
        job->given[p] = sources[p];
        if (sources[p]) job->values[p] = value_read(param, sources[p]);
    }
}

static void read_archive(Job *job, const char *path) {
    File file = file_read(path, SIZE_MAX);
    Safetensors archive;
    Problem problem;
    if (!safetensors_open(&file, &archive, &problem)) fail("cannot read %s: %s", path, problem.text);
    bool useful = false;
    for (int p = 0; p < job->signature->param_count; p++) {
        const tilec_param *param = &job->signature->params[p];
        if (param->access == TILEC_OUT || !json_object_get(archive.entries, param->name)) continue;
        useful = true;
        if (!job->given[p]) job->values[p] = value_from_archive(param, path, &archive, param->name);
        job->given[p] = true;
    }
    if (!useful)
        fail("no tensor in %s is named after an input of `%s`; pick one with NAME=%s#KEY", path, job->signature->name,
             path);
    json_decref(archive.entries);
    release(file.data);
}

static void require_inputs(const Job *job) {
    const char *missing = "";
    for (int p = 0; p < job->signature->param_count; p++) {
        const tilec_param *param = &job->signature->params[p];
        if (!job->given[p] && param->access != TILEC_OUT)
            missing = joined(missing, " ", formatted("%s=%s", param->name, param->rank ? "FILE.npy" : "NUMBER"));
    }
    if (*missing) fail_usage("`%s` needs more inputs: add %s, or --random", job->signature->name, missing);
}

static void bind_dims(Job *job, JobOptions options) {
    const tilec_signature *signature = job->signature;
    tilec_arg args[TILEC_MAX_PARAMS] = {0};
    for (int p = 0; p < signature->param_count; p++) {
        if (signature->params[p].rank > 0) args[p] = job->values[p];
        args[p].interleaved = signature->params[p].interleaved;
    }
    Sizes given = option_dims(job->line);
    CALL(tilec_infer, job->kernel, args, signature->param_count, given.at, given.count, job->dims);
    if (options.default_dims) dims_choose(job, args);

    const char *missing = "";
    for (int d = 0; d < signature->dim_count; d++)
        if (job->dims[d] < 0) missing = joined(missing, " ", formatted("--dim %s=SIZE", signature->dims[d]));
    if (*missing) fail_usage("no input gives the size of every dimension: add %s", missing);
}

static void make_value(Job *job, int p, const char *source, JobOptions options) {
    const tilec_param *param = &job->signature->params[p];
    tilec_arg shape = {0};
    size_t bytes;
    if (param->rank > 0) CALL(tilec_arg_dense, job->kernel, p, job->dims, NULL, &shape, &bytes);
    job->values[p] = tensor_new(param->type, &shape);
    if (source) return value_generate(job, p, source);
    if (param->access == TILEC_OUT) return;

    /* Random offsets or indices would mostly point outside the tensors, and so test nothing. */
    bool steers = job->traits.bounds[p] || job->traits.indexes[p];
    if (steers && !type_info(param->type).is_float && type_info(param->type).bits > 8) {
        const char *name = param->name;
        fail_usage("`%s` reaches a loop bound or an index, so it needs values that make sense: %s", name,
                   param->rank
                       ? formatted("%s=[0,5,9], %s=FILE.npy, %s=uniform:0:END for indices, or %s=splits:END for "
                                   "offsets, where END is a number or a dimension",
                                   name, name, name, name)
                       : formatted("%s=NUMBER", name));
    }
    random_fill(job, p, random_default(param, job->traits.scales[p], options.exact));
}

Job *job_open(const CommandLine *line, JobOptions options) {
    Job *job = allocate(1, sizeof *job);
    job->line = line;
    job->program = program_open(line, true);
    job->kernel = kernel_open(line, job->program);
    job->signature = tilec_kernel_signature(job->kernel);

    const char *sources[TILEC_MAX_PARAMS] = {0};
    read_operands(job, options, sources);
    Settings archives = option_all(line, "in");
    for (int i = archives.count - 1; i >= 0; i--) read_archive(job, archives.at[i].value);
    if (!options.random) require_inputs(job);
    bind_dims(job, options);
    if (options.random) CALL(tilec_inspect, job->kernel, job->dims, &job->traits);
    for (int p = 0; p < job->signature->param_count; p++)
        if (!job->values[p].type) make_value(job, p, sources[p], options);
    return job;
}

void job_close(const Job *job) {
    tilec_kernel_free(job->kernel);
    tilec_program_free(job->program);
}

const char *job_text(const Job *job) {
    const char *dims = "";
    for (int d = 0; d < job->signature->dim_count; d++)
        dims = joined(dims, ", ", formatted("%s=%" PRId64, job->signature->dims[d], job->dims[d]));
    return formatted("%s%s%s", job->signature->name, *dims ? " with " : "", dims);
}

json_t *job_json(const Job *job, const tilec_device *device) {
    json_t *dims = json_object();
    for (int d = 0; d < job->signature->dim_count; d++)
        json_object_set_new(dims, job->signature->dims[d], json_integer(job->dims[d]));
    const tilec_device_info *info = tilec_device_describe(device);
    return json_pack("{s:s, s:o, s:s, s:s?}", "kernel", job->signature->name, "dims", dims, "device", info->name,
                     "arch", info->target);
}

double job_number(const Job *job, const char *text) {
    for (int d = 0; d < job->signature->dim_count; d++)
        if (strcmp(text, job->signature->dims[d]) == 0) return (double)job->dims[d];
    double value;
    if (!parse_float(text, &value))
        fail_usage("`%s` is neither a number nor a dimension of `%s`", text, job->signature->name);
    return value;
}
