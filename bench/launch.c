/* What the C runtime costs on the host: a launch beside a bare cuLaunchKernel of the same kernel, a load from the disk
 * cache in a fresh process, and the variants that a GEMM needs for every M up to 8192. Prints one JSON object.
 *
 *     cc -O2 bench/launch.c -Iruntime -I/usr/local/cuda/include -Lbuild/runtime -ltilec -lcuda -o launch
 *     LD_LIBRARY_PATH=build/runtime ./launch kernels/gemm.tile */
#include <cuda.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <tilec.h>
#include <time.h>

/* A batch is fewer launches than the driver queues, so that the GPU's pace does not show. */
enum { SIDE = 128, BATCH = 400, ROUNDS = 101, LOADS = 5, MAX_M = 8192, WIDE = 4096 };

typedef enum { BARE, LAUNCH, PREPARED, CONTENDERS } Contender;

typedef struct {
    tilec_device *gpu;
    tilec_kernel *gemm;
    tilec_arg args[3];
    tilec_launch_options options;
    tilec_prepared *prepared;
    CUDA_KERNEL_NODE_PARAMS bare;
    tilec_log *log;
} Bench;

#define MUST(call) must(b, call, #call)

static void must(const Bench *b, int status, const char *call) {
    if (!status) return;
    fprintf(stderr, "%s gave %d\n%s", call, status, tilec_log_text(b->log));
    exit(1);
}

static double now_us(void) {
    struct timespec at;
    clock_gettime(CLOCK_MONOTONIC, &at);
    return 1e6 * (double)at.tv_sec + 1e-3 * (double)at.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void set_shape(Bench *b, int64_t m, int64_t n, int64_t k) {
    const int64_t shapes[3][2] = {{m, k}, {n, k}, {m, n}};
    for (int i = 0; i < 3; i++) b->args[i] = (tilec_arg){TILEC_BF16, b->args[i].data, 2, {shapes[i][0], shapes[i][1]}};
}

/* Compiles or finds the variant, and loads it. */
static void load_variant(Bench *b) {
    MUST(tilec_workspace_bytes(b->gemm, b->gpu, b->args, 3, NULL, &(size_t){0}, &b->log));
}

static void create_gemm(Bench *b, const char *path) {
    static char source[1 << 16];
    FILE *file = fopen(path, "rb");
    if (!file) perror(path), exit(1);
    size_t length = fread(source, 1, sizeof source, file);
    fclose(file);
    tilec_program *program;
    tilec_kernel_free(b->gemm);
    MUST(tilec_compile(source, length, path, &program, &b->log));
    MUST(tilec_kernel_create(program, NULL, &b->gemm, &b->log));
    tilec_program_free(program);
}

/* From reading the source to a variant that is ready to launch. Making the context is not counted. */
static double load_ms(Bench *b, const char *path) {
    double start = now_us();
    create_gemm(b, path);
    set_shape(b, WIDE, WIDE, WIDE);
    load_variant(b);
    return (now_us() - start) / 1e3;
}

static void print_cached_loads(Bench *b, char **argv) {
    extern char **environ; // NOLINT(readability-redundant-declaration): only some feature macros declare it
    printf("\"cached_load_ms\": [");
    for (int i = 0; i < LOADS; i++) {
        pid_t child;
        int status = 1;
        printf("%s", i ? ", " : "");
        fflush(stdout);
        MUST(posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){argv[0], argv[1], "load", NULL}, environ));
        waitpid(child, &status, 0);
        MUST(status);
    }
    printf("], ");
}

/* A captured launch gives up the function and the packed parameters, for the bare call to use. */
static void capture_bare(Bench *b) {
    CUgraph graph;
    CUgraphNode nodes[2];
    size_t count = 2;
    MUST(cuStreamBeginCapture(b->options.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(tilec_launch(b->gemm, b->gpu, b->args, 3, &b->options, &b->log));
    MUST(cuStreamEndCapture(b->options.stream, &graph));
    MUST(cuGraphGetNodes(graph, nodes, &count));
    MUST(count != 1);
    MUST(cuGraphKernelNodeGetParams(nodes[0], &b->bare));
}

static double batch_us(Bench *b, Contender contender) {
    const CUDA_KERNEL_NODE_PARAMS *p = &b->bare;
    CUstream stream = b->options.stream;
    MUST(cuStreamSynchronize(stream));
    double start = now_us();
    for (int i = 0; i < BATCH; i++) {
        if (contender == LAUNCH) MUST(tilec_launch(b->gemm, b->gpu, b->args, 3, &b->options, &b->log));
        else if (contender == PREPARED) MUST(tilec_run(b->prepared, stream, &b->log));
        else
            MUST(cuLaunchKernel(p->func, p->gridDimX, 1, 1, p->blockDimX, 1, 1, p->sharedMemBytes, stream,
                                p->kernelParams, NULL));
    }
    return (now_us() - start) / BATCH;
}

static void print_launches(Bench *b) {
    static const char *const names[] = {"bare_us", "launch_us", "prepared_us"};
    double times[CONTENDERS][ROUNDS];
    set_shape(b, SIDE, SIDE, SIDE);
    MUST(tilec_prepare(b->gemm, b->gpu, b->args, 3, NULL, &b->prepared, &b->log));
    capture_bare(b);
    for (int round = 0; round < ROUNDS; round++)
        for (Contender contender = 0; contender < CONTENDERS; contender++)
            times[contender][round] = batch_us(b, contender);
    MUST(cuStreamSynchronize(b->options.stream));
    for (Contender contender = 0; contender < CONTENDERS; contender++) {
        qsort(times[contender], ROUNDS, sizeof(double), ascending);
        printf("\"%s\": %.3f, ", names[contender], times[contender][ROUNDS / 2]);
    }
}

static void print_variants(Bench *b, const char *path, int step) {
    double times[MAX_M];
    int count = 0;
    create_gemm(b, path);
    for (int m = 1; m <= MAX_M; m += step) {
        double start = now_us();
        set_shape(b, m, WIDE, WIDE);
        load_variant(b);
        times[count++] = now_us() - start;
    }
    qsort(times, count, sizeof(double), ascending);
    printf("\"new_shape_us\": %.0f, \"variants\": %d", times[count / 2], tilec_kernel_statistics(b->gemm).variants);
}

int main(int argc, char **argv) {
    bool load_only = argc > 2 && !strcmp(argv[2], "load");
    int step = argc > 2 && !load_only ? (int)strtol(argv[2], NULL, 10) : 1;
    if (argc < 2 || step < 1) return fprintf(stderr, "usage: %s kernels/gemm.tile [STEP_OF_M]\n", argv[0]), 2;
    Bench bench = {.options = {sizeof bench.options}}, *b = &bench;
    MUST(tilec_device_open(NULL, &b->gpu, &b->log));
    /* The large shapes are compiled for, but never launched. */
    for (int i = 0; i < 3; i++) b->args[i].data = (void *)((uintptr_t)(i + 1) << 32);
    double first_ms = load_ms(b, argv[1]);
    if (load_only) return MUST(tilec_kernel_statistics(b->gemm).compiled), printf("%.2f", first_ms), 0;
    printf("{\"gpu\": \"%s\", ", tilec_device_describe(b->gpu)->name);
    print_cached_loads(b, argv);
    print_variants(b, argv[1], step);
    printf(", ");

    CUcontext context;
    CUstream stream;
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxPushCurrent(context));
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    b->options.stream = stream;
    for (int i = 0; i < 3; i++) {
        MUST(tilec_alloc(b->gpu, sizeof(uint16_t[SIDE][SIDE]), &b->args[i].data, &b->log));
        MUST(tilec_fill(b->gpu, b->args[i].data, 0, sizeof(uint16_t[SIDE][SIDE]), &b->log));
    }
    print_launches(b);
    printf("\"first_load_ms\": %.1f}\n", first_ms);
    return 0;
}
