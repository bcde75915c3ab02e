/* What the runtime's test programs share. They need no test library, so that they also build beside a GPU. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilec.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define EXPECT(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition, ""))
#define OK(function, ...)                                                                                              \
    do {                                                                                                               \
        tilec_log *log_ = NULL;                                                                                        \
        if (function(__VA_ARGS__, &log_)) give_up(__LINE__, #function, tilec_log_text(log_));                          \
        tilec_log_free(log_);                                                                                          \
    } while (0)

static inline _Noreturn void give_up(int line, const char *what, const char *why) {
    fprintf(stderr, "line %d: %s failed\n%s", line, what, why);
    exit(1);
}

/* Without the disk cache, so that each variant is really compiled. */
static inline tilec_kernel *kernel_from(const char *source) {
    tilec_program *program;
    tilec_kernel *kernel;
    OK(tilec_compile, source, strlen(source), "test.tile", &program);
    OK(tilec_kernel_create, program, &(tilec_kernel_options){sizeof(tilec_kernel_options), .cache_directory = ""},
       &kernel);
    tilec_program_free(program);
    return kernel;
}

static const char TWICE[] = "kernel twice(x: f32[N], out y: f32[N]) { parallel n in tiles(N) { y[n] = x[n] + x[n] } }";

/* Runs `kernel` on 0, 1, 2, ..., and checks that it multiplies them by `factor`. It leaves failures to the caller. */
static inline tilec_status scale_range(tilec_kernel *kernel, tilec_device *device, int count, float factor,
                                       const tilec_launch_options *options, tilec_log **log) {
    float host[1024];
    size_t bytes = count * sizeof *host;
    for (int i = 0; i < count; i++) host[i] = (float)i;
    tilec_arg args[] = {{TILEC_F32, NULL, 1, {count}}, {TILEC_F32, NULL, 1, {count}}};
    tilec_status status = tilec_alloc(device, bytes, &args[0].data, log);
    if (!status) status = tilec_alloc(device, bytes, &args[1].data, log);
    if (!status) status = tilec_write(device, args[0].data, host, bytes, log);
    if (!status) status = tilec_launch(kernel, device, args, 2, options, log);
    if (!status) status = tilec_synchronize(device, options ? options->stream : NULL, log);
    if (!status) status = tilec_read(device, host, args[1].data, bytes, log);
    for (int i = 0; i < count && !status; i++) EXPECT(host[i] == factor * (float)i);
    tilec_free(device, args[0].data);
    tilec_free(device, args[1].data);
    return status;
}

typedef struct {
    const char *name;
    void (*run)(void);
} Scenario;

static inline int scenario_run(const Scenario *scenarios, int count, int argc, char **argv) {
    for (int i = 0; i < count && argc == 2; i++)
        if (!strcmp(argv[1], scenarios[i].name)) return scenarios[i].run(), 0;
    give_up(__LINE__, "finding the scenario", "");
}
