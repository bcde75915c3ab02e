/* Compiles a kernel from a string and launches it.
 *     cc jit.c $(pkg-config --cflags --libs tilec) -o jit && ./jit */
#include <stdio.h>
#include <string.h>
#include <tilec.h>

static const char source[] = "kernel axpy(a: f32, x: f32[N], inout y: f32[N]) {\n"
                             "  parallel n in tiles(N) { y[n] += a * x[n] }\n"
                             "}\n";

int main(void) {
    tilec_program *program = NULL;
    tilec_kernel *axpy = NULL;
    tilec_device *device = NULL;
    tilec_log *log = NULL;
    float x[] = {1, 2, 3, 4}, y[] = {10, 20, 30, 40};
    tilec_arg args[] = {{TILEC_F32, .scalar.f = 0.5}, {TILEC_F32, NULL, 1, {4}}, {TILEC_F32, NULL, 1, {4}}};
    tilec_device_options simulator = {sizeof simulator, TILEC_SIMULATOR}; /* for a machine with no GPU */

    int failed =
        (tilec_device_open(NULL, &device, NULL) && tilec_device_open(&simulator, &device, &log)) ||
        tilec_compile(source, strlen(source), "axpy.tile", &program, &log) ||
        tilec_kernel_create(program, NULL, &axpy, &log) || tilec_alloc(device, sizeof x, &args[1].data, &log) ||
        tilec_alloc(device, sizeof y, &args[2].data, &log) || tilec_write(device, args[1].data, x, sizeof x, &log) ||
        tilec_write(device, args[2].data, y, sizeof y, &log) || tilec_launch(axpy, device, args, 3, NULL, &log) ||
        tilec_read(device, y, args[2].data, sizeof y, &log);
    if (failed) fputs(tilec_log_text(log), stderr);
    else printf("%s: %g %g %g %g\n", tilec_device_describe(device)->name, y[0], y[1], y[2], y[3]);

    tilec_free(device, args[1].data);
    tilec_free(device, args[2].data);
    tilec_kernel_free(axpy);
    tilec_program_free(program);
    tilec_device_close(device);
    tilec_log_free(log);
    return failed;
}
