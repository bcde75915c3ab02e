/* tilec bench: times a kernel, under one schedule or several.
 *
 * Launches take turns over enough copies of the arguments to find the cache cold, and replay from one CUDA graph. The
 * schedules alternate replay by replay, so that a drifting clock treats them alike. */
#include "cli/job.h"

#include <math.h>
#include <unistd.h>

enum { MAX_COPIES = 1024, MAX_RUNS = 10000, PAUSE_MICROSECONDS = 30000 }; /* the pause keeps a GPU off its power cap */
static const double replay_seconds = 0.01;

static const Option options[] = {
    {"try", "PINS",
     "a schedule to time, on top of --set: 'stages=4; n.size=256'; repeat it to compare\nseveral, with '' for the compiler's own"},
    {"flops", "2*M*N*K", "the operations in a launch, as a product, to report TFLOP/s"},
    {"replays", "N", "report the median of this many replays (7)"},
    {"rotate", "MB", "how much memory the copies of the arguments cover (1024); 0 leaves the cache warm"},
    {0},
};

typedef struct {
    tilec_arg args[TILEC_MAX_PARAMS];
    void *memory[TILEC_MAX_PARAMS];
} Copy;

typedef struct {
    Job *job;
    tilec_device *device;
    bool on_gpu;
    double bytes, flops; /* of one launch */
    Copy *copies;
    int copy_count, replays;
} Bench;

typedef struct {
    const char *pins, *schedule; /* as asked for, and in full */
    tilec_prepared **launches;   /* one for each copy; NULL if the schedule was refused */
    int runs;
    double *seconds; /* of a run, for each replay */
} Contender;

static double option_flops(const Job *job) {
    const char *text = option_text(job->line, "flops");
    double product = text ? 1 : 0;
    for (char *rest = text ? formatted("%s", text) : NULL; rest;) product *= job_number(job, strsep(&rest, "*"));
    return product;
}

static void upload_copies(Bench *bench) {
    const Job *job = bench->job;
    const Image *images = images_place(bench->job, bench->device, 0);
    for (int p = 0; p < job->signature->param_count; p++)
        if (job->values[p].rank) bench->bytes += (double)tensor_bytes(&job->values[p]);
    double cover = (double)option_integer(job->line, "rotate", 0, 1 << 20, bench->on_gpu ? 1024 : 0) * 0x1p20;
    bench->copy_count = (int)fmin(fmax(ceil(cover / fmax(bench->bytes, 1)), 1), MAX_COPIES);
    bench->copies = allocate(bench->copy_count, sizeof *bench->copies);
    for (Copy *copy = bench->copies; copy < bench->copies + bench->copy_count; copy++)
        for (int p = 0; p < job->signature->param_count; p++)
            copy->args[p] = image_upload(&images[p], bench->device, &copy->memory[p]);
}

static const char *chosen_schedule(const Bench *bench, tilec_kernel *kernel, Sizes dims) {
    tilec_request request = {
        sizeof request,          .device = bench->device,       .dims = dims.at,
        .dim_count = dims.count, .args = bench->copies[0].args, .arg_count = bench->job->signature->param_count};
    tilec_buffer pins;
    /* A bundle has no choice to show. */
    if (tilec_emit(kernel, TILEC_EMIT_SCHEDULE, &request, &pins, NULL) != TILEC_OK) return NULL;
    const char *text = formatted("%.*s", (int)strcspn(pins.data, "\n"), pins.data);
    tilec_buffer_free(&pins);
    return text;
}

static void prepare(const Bench *bench, Contender *contender) {
    const Job *job = bench->job;
    tilec_kernel *kernel = kernel_create(job->line, job->program, job->signature->name, contender->pins);
    Sizes dims = dims_bound(job->signature, job->dims);
    tilec_launch_options launch = {sizeof launch, NULL, dims.at, dims.count};
    tilec_prepared **launches = allocate(bench->copy_count, sizeof *launches);
    bool accepted = kernel;
    for (int i = 0; i < bench->copy_count && accepted; i++)
        accepted = TRY(tilec_prepare, kernel, bench->device, bench->copies[i].args, job->signature->param_count,
                       &launch, &launches[i]);
    if (accepted && tilec_device_describe(bench->device)->target)
        contender->schedule = chosen_schedule(bench, kernel, dims);
    tilec_kernel_free(kernel);
    if (!accepted) return;

    /* The first pass over the copies warms up the code, and tells how many runs fill a replay. */
    double seconds;
    CALL(tilec_time, launches, bench->copy_count, bench->copy_count, &seconds);
    double rounds = ceil(fmin(replay_seconds / seconds, MAX_RUNS) / bench->copy_count);
    contender->runs = (int)fmax(rounds, 1) * bench->copy_count;
    contender->launches = launches;
    contender->seconds = allocate(bench->replays, sizeof(double));
}

static void time_all(const Bench *bench, Contender *contenders, int count) {
    for (int replay = 0; replay < bench->replays; replay++)
        for (Contender *contender = contenders; contender < contenders + count; contender++) {
            if (!contender->launches) continue;
            if (bench->on_gpu) usleep(PAUSE_MICROSECONDS);
            CALL(tilec_time, contender->launches, bench->copy_count, contender->runs, &contender->seconds[replay]);
        }
}

/* Prints a row, unless `rows` is there to take it. */
static void report_row(const Bench *bench, const Contender *contender, json_t *rows) {
    const char *label = *contender->pins ? contender->pins : contender->schedule ? contender->schedule : "default";
    if (!contender->launches) {
        if (rows) json_array_append_new(rows, json_pack("{s:s, s:b}", "pins", contender->pins, "refused", true));
        else printf("%10s %42s  %s\n", "refused", "", label);
        return;
    }
    double *seconds = contender->seconds;
    sort_doubles(seconds, bench->replays);
    double median = (seconds[(bench->replays - 1) / 2] + seconds[bench->replays / 2]) / 2;
    double least = seconds[0] * 1e6, most = seconds[bench->replays - 1] * 1e6;
    double gigabytes = bench->bytes / median / 1e9, teraflops = bench->flops / median / 1e12;
    if (!rows) {
        printf("%10.2f %10.2f %10.2f %10.1f %9s  %s\n", median * 1e6, least, most, gigabytes,
               bench->flops ? formatted("%.1f", teraflops) : "-", label);
        return;
    }
    json_array_append_new(rows,
                          json_pack("{s:s, s:s?, s:f, s:f, s:f, s:i, s:o, s:o*}", "pins", contender->pins, "schedule",
                                    contender->schedule, "median_us", median * 1e6, "min_us", least, "max_us", most,
                                    "runs", contender->runs, "gb_per_s", json_from_double(gigabytes), "tflop_per_s",
                                    bench->flops ? json_from_double(teraflops) : NULL));
}

static void report(const Bench *bench, const Contender *contenders, int count) {
    json_t *rows = option_text(bench->job->line, "json") ? json_array() : NULL;
    if (!rows)
        printf("Timed %s on %s: %d replays over %d %s of the arguments\n%10s %10s %10s %10s %9s  %s\n",
               job_text(bench->job), device_text(bench->device), bench->replays, bench->copy_count,
               bench->copy_count == 1 ? "copy" : "copies", "median us", "min us", "max us", "GB/s", "TFLOP/s",
               "schedule");
    for (int i = 0; i < count; i++) report_row(bench, &contenders[i], rows);
    if (!rows) return;
    json_t *result = job_json(bench->job, bench->device);
    json_object_set_new(result, "copies", json_integer(bench->copy_count));
    json_object_set_new(result, "results", rows);
    json_print(result);
}

static void tear_down(const Bench *bench, const Contender *contenders, int count) {
    for (int i = 0; i < bench->copy_count; i++) {
        for (int c = 0; c < count; c++)
            if (contenders[c].launches) tilec_prepared_free(contenders[c].launches[i]);
        for (int p = 0; p < TILEC_MAX_PARAMS; p++)
            if (bench->copies[i].memory[p]) tilec_free(bench->device, bench->copies[i].memory[p]);
    }
    job_close(bench->job);
    tilec_device_close(bench->device);
}

static int bench_kernel(const CommandLine *line) {
    Bench bench = {job_open(line, (JobOptions){.random = true}), device_open(line, false)};
    bench.on_gpu = tilec_device_describe(bench.device)->kind == TILEC_GPU;
    bench.replays = option_integer(line, "replays", 1, 10000, bench.on_gpu ? 7 : 1);
    bench.flops = option_flops(bench.job);
    upload_copies(&bench);

    Settings tries = option_all(line, "try");
    int count = MAX(tries.count, 1), status = EXIT_SUCCESS;
    Contender *contenders = allocate(count, sizeof *contenders);
    for (int i = 0; i < count; i++) {
        contenders[i].pins = tries.count ? tries.at[i].value : "";
        prepare(&bench, &contenders[i]);
        if (!contenders[i].launches && !tries.count) leave(EXIT_FAULT);
        if (!contenders[i].launches) status = EXIT_FAULT;
    }
    time_all(&bench, contenders, count);
    report(&bench, contenders, count);
    tear_down(&bench, contenders, count);
    return status;
}

const Command bench_command = {
    "bench",
    "FILE [NAME=VALUE]...",
    "time a kernel on the GPU, under one schedule or several",
    "Times a kernel on the GPU, with a cold cache and without the host's launch cost. Inputs that are not given are\n"
    "random, and every dimension needs a size. GB/s counts each argument's bytes once. --device sim or eval times that\n"
    "device itself, and says nothing about a GPU. " VALUES_HELP "\n"
    "  tilec bench kernels/gemm.tile --dim M=4096 --dim N=4096 --dim K=4096 --flops '2*M*N*K'\n"
    "  tilec bench kernels/gemm.tile --dim M=128 --dim N=4096 --dim K=4096 --try '' --try 'n.size=64; stages=6'",
    {options, value_options, kernel_options, device_options, image_options, json_options},
    bench_kernel,
};
