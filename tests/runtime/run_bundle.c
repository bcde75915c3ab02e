/* `run_bundle FILE LAYOUT` checks that a bundle's only kernel doubles a vector, with nothing but the loader. */
#include "common.h"

enum { N = 333, ROOM = 3 * N };

static const struct {
    const char *name;
    int first, stride;
} layouts[] = {{"dense", 0, 1}, {"offset", 1, 1}, {"strided", 0, 3}, {"reversed", N, -1}};

static tilec_kernel *kernel_load(const char *path) {
    static char bytes[1 << 20];
    FILE *file = fopen(path, "rb");
    EXPECT(file);
    size_t length = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    tilec_program *program;
    tilec_kernel *kernel;
    OK(tilec_load, bytes, length, &program);
    OK(tilec_kernel_create, program, NULL, &kernel);
    tilec_program_free(program);
    return kernel;
}

int main(int argc, char **argv) {
    EXPECT(argc == 3);
    int at = 0;
    while (strcmp(layouts[at].name, argv[2]) != 0) EXPECT(++at < COUNT_OF(layouts));
    int first = layouts[at].first, stride = layouts[at].stride;
    tilec_kernel *kernel = kernel_load(argv[1]);
    tilec_device *gpu;
    OK(tilec_device_open, NULL, &gpu);
    float host[ROOM], expected[ROOM];
    for (int i = 0; i < ROOM; i++) host[i] = expected[i] = (float)i;
    for (int i = 0; i < N; i++) expected[first + i * stride] *= 2;
    void *memory[2];
    tilec_arg args[2];
    for (int i = 0; i < 2; i++) {
        OK(tilec_alloc, gpu, sizeof host, &memory[i]);
        OK(tilec_write, gpu, memory[i], host, sizeof host);
        args[i] = (tilec_arg){TILEC_F32, (float *)memory[i] + first, 1, {N}, {stride}};
    }
    OK(tilec_launch, kernel, gpu, args, 2, NULL);
    OK(tilec_read, gpu, host, memory[1], sizeof host);
    for (int i = 0; i < ROOM; i++) EXPECT(host[i] == expected[i]);
    for (int i = 0; i < 2; i++) tilec_free(gpu, memory[i]);
    tilec_kernel_free(kernel);
    tilec_device_close(gpu);
    return 0;
}
