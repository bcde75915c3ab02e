/* Opens the kernel and the device that a command line names. */
#include "cli/job.h"

enum { MAX_SOURCE_BYTES = 256 << 20, MAX_TARGETS = 32 }; /* a bundle is a source too; the compiler's limit is lower */

const Option kernel_options[] = {
    {"kernel", "NAME", "the kernel, if the file has several"},
    {"define", "P=V", "set one of the kernel's <parameters>: -D T=f16", 'D'},
    {"arch", "ARCH", "the target, such as sm_80; by default the GPU's, else sm_90a"},
    {"dim", "M=4096", "the value of a dimension"},
    {"layout", "b=col", "a tensor's order in memory: row, col, or its axes from slowest to fastest (0,2,1,3)"},
    {"set", "stages=4", "pin a choice of the schedule"},
    {"verify", NULL, "verify the compiler's IR after every pass"},
    {0},
};

const Option device_options[] = {
    {"device", "DEVICE", "gpu, sim (the simulator) or eval (the evaluator); by default the GPU, else the simulator"},
    {"sms", "N", "how many SMs the simulator has (4), or how many of the GPU's to use"},
    {"seed", "N", "seeds random inputs, and the order in which the simulator runs warps"},
    {0},
};

const Option request_options[] = {
    {"sms", "N", "schedule for this many SMs; by default the GPU's, else a typical card's"},
    {0},
};

const Option json_options[] = {{"json", NULL, "report as JSON"}, {0}};

tilec_program *program_open(const CommandLine *line, bool takes_values) {
    const char *command = line->command->name;
    if (line->operand_count == 0) fail_usage("`tilec %s` needs a file; see `tilec %s --help`", command, command);
    if (line->operand_count > 1 && !takes_values)
        fail_usage("`tilec %s` takes one file, but also got `%s`", command, line->operands[1]);
    const char *path = line->operands[0];
    File source = file_read(path, MAX_SOURCE_BYTES);
    tilec_program *program;
    if (ends_with(path, ".tilec")) CALL(tilec_load, source.data, source.length, &program);
    else CALL(tilec_compile, source.data, source.length, strcmp(path, "-") == 0 ? "<stdin>" : path, &program);
    return program;
}

tilec_kernel *kernel_create(const CommandLine *line, tilec_program *program, const char *name, const char *more_pins) {
    Settings defines = option_settings(line, "define"), sets = option_settings(line, "set");
    const char *pins = "";
    for (int i = 0; i < sets.count; i++)
        pins = joined(pins, "; ", formatted("%s=%s", sets.at[i].name, sets.at[i].value));
    if (more_pins && *more_pins) pins = joined(pins, "; ", more_pins);
    tilec_kernel_options options = {
        sizeof options, name, defines.at, defines.count, *pins ? pins : NULL, .verify = option_text(line, "verify")};
    tilec_kernel *kernel;
    return TRY(tilec_kernel_create, program, &options, &kernel) ? kernel : NULL;
}

static const char *choose_kernel(const CommandLine *line, const tilec_program *program) {
    int count = tilec_kernel_count(program);
    const char **names = allocate(count + 1, sizeof *names), *name = option_text(line, "kernel");
    for (int i = 0; i < count; i++) names[i] = tilec_kernel_name(program, i);
    if (name) return names[choose("kernel", name, names)];
    if (count <= 1) return NULL;
    const char *list = "";
    for (int i = 0; i < MIN(count, 40); i++) list = joined(list, ", ", names[i]);
    fail_usage("%s has %d kernels; choose one with --kernel: %s", line->operands[0], count, list);
}

tilec_kernel *kernel_open(const CommandLine *line, tilec_program *program) {
    Sizes dims = option_dims(line);
    Settings layouts = option_settings(line, "layout");
    tilec_kernel *kernel = kernel_create(line, program, choose_kernel(line, program), NULL);
    if (!kernel) leave(EXIT_FAULT);

    const tilec_signature *signature = tilec_kernel_signature(kernel);
    const char *dim_names[TILEC_MAX_DIMS + 1] = {0};
    for (int i = 0; i < signature->dim_count; i++) dim_names[i] = signature->dims[i];
    for (int i = 0; i < dims.count; i++) choose("dimension", dims.at[i].name, dim_names);
    for (int i = 0; i < layouts.count; i++) param_index(signature, layouts.at[i].name);
    return kernel;
}

int param_index(const tilec_signature *signature, const char *name) {
    const char *names[TILEC_MAX_PARAMS + 1] = {0};
    for (int i = 0; i < signature->param_count; i++) names[i] = signature->params[i].name;
    return choose("parameter", name, names);
}

Sizes option_dims(const CommandLine *line) {
    Settings given = option_settings(line, "dim");
    Sizes sizes = {allocate(given.count, sizeof *sizes.at), given.count};
    for (int i = 0; i < given.count; i++) {
        sizes.at[i].name = given.at[i].name;
        if (!parse_integer(given.at[i].value, &sizes.at[i].value) || sizes.at[i].value < 0)
            fail_usage("--dim %s takes an integer of 0 or more, not `%s`", given.at[i].name, given.at[i].value);
    }
    return sizes;
}

const char *target_checked(const char *name) {
    const char *targets[MAX_TARGETS + 1] = {0};
    for (int i = 0; i < MAX_TARGETS && tilec_target_name(i); i++) targets[i] = tilec_target_name(i);
    return name ? targets[choose("--arch", name, targets)] : NULL;
}

const char *option_target(const CommandLine *line) {
    const char *target = target_checked(option_text(line, "arch"));
    tilec_device *device;
    if (target) return target;
    if (tilec_device_open(NULL, &device, NULL))
        CALL(tilec_device_open, &(tilec_device_options){sizeof(tilec_device_options), TILEC_SIMULATOR}, &device);
    target = formatted("%s", tilec_device_describe(device)->target);
    tilec_device_close(device);
    return target;
}

tilec_request option_request(const CommandLine *line) {
    Sizes dims = option_dims(line);
    Settings layouts = option_settings(line, "layout");
    return (tilec_request){
        sizeof(tilec_request),
        target_checked(option_text(line, "arch")),
        .sm_count = option_integer(line, "sms", 1, 1024, 0),
        .dims = dims.at,
        .dim_count = dims.count,
        .layouts = layouts.at,
        .layout_count = layouts.count,
    };
}

uint64_t option_seed(const CommandLine *line) { return option_integer(line, "seed", 0, INT64_MAX, 0); }

tilec_device *device_open(const CommandLine *line, bool may_stand_in) {
    static const char *const kinds[] = {
        [TILEC_GPU] = "gpu", [TILEC_SIMULATOR] = "sim", [TILEC_EVALUATOR] = "eval", NULL};
    tilec_device_options options = {
        sizeof options,
        option_choice(line, "device", kinds, TILEC_GPU),
        .target = target_checked(option_text(line, "arch")),
        .sm_count = option_integer(line, "sms", 1, 1024, 0),
        .seed = option_seed(line),
    };
    tilec_device *device;
    tilec_status status = QUIETLY(tilec_device_open, &options, &device);
    if (status == TILEC_NO_DEVICE && may_stand_in && !option_text(line, "device")) {
        int count;
        const tilec_diagnostic *reasons = tilec_log_diagnostics(call_log, &count);
        note("using the simulator, not a GPU: %s", count ? reasons[0].message : "there is none");
        options.kind = TILEC_SIMULATOR;
        status = QUIETLY(tilec_device_open, &options, &device);
    }
    if (!call_report(status)) leave(EXIT_FAULT);
    return device;
}

const char *device_text(const tilec_device *device) {
    const tilec_device_info *info = tilec_device_describe(device);
    return info->target ? formatted("the %s (%s)", info->name, info->target) : formatted("the %s", info->name);
}
