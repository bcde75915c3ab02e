/* The runtime against a driver, real or mock: `scenarios NAME` runs one, and exits with 0 if it holds. */
#include <cuda.h>
#include <malloc.h>
#include <pthread.h>

#include "common.h"
#include "mock_cuda.h"

#define CUDA(call) ((result = (call)) ? (fprintf(stderr, "error %d\n", result), give_up(__LINE__, #call, "")) : (void)0)
static _Thread_local CUresult result;

static const char GROUPED[] =
    "kernel grouped(a: bf16[T, K], b: bf16[E, N, K], offsets: i32[E + 1], out c: f32[T, N]) {\n"
    "  parallel e in range(E), m in tiles(offsets[e], offsets[e + 1]), n in tiles(N) {\n"
    "    var acc = zeros(f32, m, n)\n"
    "    for k in tiles(K) { acc += a[m, k] @ b[e, n, k].T }\n"
    "    c[m, n] = acc\n"
    "  }\n"
    "}\n";

/* Two launches with a temporary between them: y = 4 x. */
#define DOUBLING(name, from, to)                                                                                       \
    "kernel " name " warps=1 cluster=1 ctas_per_sm=1 items=(cdiv(N, 32)) persistent {\n"                               \
    "  %id = cluster_id : i32\n  %ids = clusters : i32\n  %size = const 32 : i32\n  %n = dim dim=N : i32\n"            \
    "  %first = mul %id, %size : i32\n  %step = mul %ids, %size : i32\n"                                               \
    "  for %first, %n, %step (%start: i32) {\n"                                                                        \
    "    %iota = iota : i32[32]<L0>\n    %at = add %iota, %start : i32[32]<L0>\n"                                      \
    "    %x = load %at param=" from " : f32[32]<L0>\n    %y = add %x, %x : f32[32]<L0>\n"                              \
    "    store %at, %y param=" to "\n    yield\n  }\n  yield\n}\n"
static const char TWO_PHASES[] = "tir quadruple on sm_75\ndim N narrow\n"
                                 "in x: f32[N] unit_axis=0 align_bytes=16 narrow\n"
                                 "out y: f32[N] unit_axis=0 align_bytes=16 narrow\n"
                                 "temporary t: f32[N] unit_axis=0 align_bytes=16 narrow\n"
                                 "layout L0 = lane(32@0:1)\n" DOUBLING("first", "x", "t") DOUBLING("second", "t", "y");

static tilec_device *open_gpu(const char *target, CUcontext context) {
    tilec_device *device;
    OK(tilec_device_open, &(tilec_device_options){sizeof(tilec_device_options), .context = context, .target = target},
       &device);
    return device;
}

static CUcontext current_context(void) {
    CUcontext context;
    CUDA(cuCtxGetCurrent(&context));
    return context;
}

static CUstream primary_stream(void) {
    CUcontext context;
    CUstream stream;
    CUDA(cuDevicePrimaryCtxRetain(&context, 0));
    CUDA(cuCtxPushCurrent(context));
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static void primary_release(CUstream stream) {
    CUDA(cuStreamDestroy(stream));
    CUDA(cuCtxPopCurrent(&(CUcontext){0}));
    CUDA(cuDevicePrimaryCtxRelease(0));
}

enum { T = 72, N = 40, E = 3, MAX_K = 136, PITCH = 48, UNTOUCHED = 0x7B };

/* A grouped product of small integers, whose result is the first N columns of a wider buffer. */
typedef struct {
    tilec_device *device;
    int k;
    void *memory[4];
    tilec_arg args[4];
    int32_t offsets[E + 1];
} Product;

static int entry(int row, int column) { return (row * 7 + column * 3 + row * column) % 5 - 2; }

static void *upload_entries(const Product *p, int rows, int first_row, int skip_elems, void **memory) {
    uint16_t host[E * N * MAX_K];
    for (int i = 0; i < rows * p->k; i++) {
        float value = (float)entry(first_row + i / p->k, i % p->k);
        memcpy(&host[i], (char *)&value + 2, 2);
    }
    size_t bytes = rows * p->k * sizeof *host;
    OK(tilec_alloc, p->device, bytes + skip_elems * sizeof *host, memory);
    OK(tilec_write, p->device, (uint16_t *)*memory + skip_elems, host, bytes);
    return (uint16_t *)*memory + skip_elems;
}

static void product_group(Product *p, int second, int third) {
    memcpy(p->offsets, (int32_t[]){0, second, third, T}, sizeof p->offsets);
    OK(tilec_write, p->device, p->memory[2], p->offsets, sizeof p->offsets);
    OK(tilec_fill, p->device, p->memory[3], UNTOUCHED, sizeof(float[T][PITCH]));
}

static Product product_create(tilec_device *device, int k, int skip_elems) {
    Product p = {device, k};
    p.args[0] = (tilec_arg){TILEC_BF16, upload_entries(&p, T, 0, skip_elems, &p.memory[0]), 2, {T, k}};
    p.args[1] = (tilec_arg){TILEC_BF16, upload_entries(&p, E * N, T, 0, &p.memory[1]), 3, {E, N, k}};
    OK(tilec_alloc, device, sizeof p.offsets, &p.memory[2]);
    OK(tilec_alloc, device, sizeof(float[T][PITCH]), &p.memory[3]);
    p.args[2] = (tilec_arg){TILEC_I32, p.memory[2], 1, {E + 1}};
    p.args[3] = (tilec_arg){TILEC_F32, p.memory[3], 2, {T, N}, {PITCH, 1}};
    product_group(&p, 5, 5);
    return p;
}

static void product_check(const Product *p, CUstream stream) {
    float c[T][PITCH];
    OK(tilec_synchronize, p->device, stream);
    OK(tilec_read, p->device, c, p->memory[3], sizeof c);
    for (int m = 0, e = 0; m < T; m++) {
        while (m >= p->offsets[e + 1]) e++;
        for (int n = 0; n < N; n++) {
            int sum = 0;
            for (int k = 0; k < p->k; k++) sum += entry(m, k) * entry(T + e * N + n, k);
            EXPECT(c[m][n] == (float)sum);
        }
        for (size_t at = sizeof(float[N]); at < sizeof c[m]; at++) EXPECT(((char *)c[m])[at] == UNTOUCHED);
    }
}

static void product_free(Product *p) {
    for (int i = 0; i < COUNT_OF(p->memory); i++) tilec_free(p->device, p->memory[i]);
}

static void product_run(tilec_kernel *kernel, tilec_device *device, int k, int skip_elems) {
    Product p = product_create(device, k, skip_elems);
    OK(tilec_launch, kernel, device, p.args, 4, NULL);
    product_check(&p, NULL);
    product_free(&p);
}

/* The same shape at another alignment must not reuse the aligned code. */
static void views(void) {
    tilec_device *device = open_gpu(NULL, NULL);
    tilec_kernel *kernel = kernel_from(GROUPED);
    product_run(kernel, device, 128, 0);
    product_run(kernel, device, 128, 1);
    product_run(kernel, device, 131, 0);
    product_run(kernel, device, 0, 0);
    tilec_statistics before = tilec_kernel_statistics(kernel);
    product_run(kernel, device, 128, 0);
    EXPECT(before.shapes == 4 && tilec_kernel_statistics(kernel).shapes == 4 && before.variants >= 2);
    tilec_device_close(device);
    tilec_kernel_free(kernel);
}

/* A bundle was built without seeing these arguments, and must have code for each. */
static void bundled_views(void) {
    tilec_device *device = open_gpu(NULL, NULL);
    tilec_kernel *kernel = kernel_from(GROUPED);
    const char *target = tilec_device_describe(device)->target;
    const tilec_size sizes[] = {{"T", 4096}, {"N", 4096}, {"K", 4096}, {"E", 16}};
    tilec_build_options options = {sizeof options, "grouped", &target, 1, sizes, COUNT_OF(sizes)};
    tilec_buffer bundle, header;
    tilec_program *program;
    OK(tilec_build, &kernel, 1, &options, &bundle, &header);
    OK(tilec_load, bundle.data, bundle.length, &program);
    tilec_kernel_free(kernel);
    OK(tilec_kernel_create, program, NULL, &kernel);
    product_run(kernel, device, 136, 0);
    product_run(kernel, device, 131, 1);
    product_run(kernel, device, 0, 0);
    Product p = product_create(device, 64, 0);
    for (int i = 0; i < 2; i++) { /* both operands backwards along K, which leaves the sums as they are */
        tilec_arg *arg = &p.args[i];
        memcpy(arg->strides, (int64_t[]){N * 64, 64, -1} + 3 - arg->rank, arg->rank * sizeof(int64_t));
        arg->data = (uint16_t *)arg->data + 63;
    }
    OK(tilec_launch, kernel, device, p.args, 4, NULL);
    product_check(&p, NULL);
    product_free(&p);
    EXPECT(tilec_kernel_statistics(kernel).variants == 3 && !tilec_kernel_statistics(kernel).compiled);
    tilec_buffer_free(&bundle);
    tilec_buffer_free(&header);
    tilec_program_free(program);
    tilec_kernel_free(kernel);
    tilec_device_close(device);
}

static void older_target(void) {
    tilec_device *device = open_gpu("sm_75", NULL);
    tilec_kernel *kernel = kernel_from(GROUPED);
    EXPECT(!strcmp(tilec_device_describe(device)->target, "sm_75"));
    product_run(kernel, device, 64, 0);
    tilec_kernel_free(kernel);
    tilec_device_close(device);
}

typedef struct {
    tilec_kernel *kernel;
    tilec_device *device;
} Shared;

static void *run_without_context(void *data) {
    const Shared *shared = data;
    product_run(shared->kernel, shared->device, 64, 0);
    EXPECT(!current_context());
    return NULL;
}

static void fresh_threads(void) {
    Shared shared = {kernel_from(GROUPED), open_gpu(NULL, NULL)};
    run_without_context(&shared);
    pthread_t threads[4];
    for (int i = 0; i < COUNT_OF(threads); i++)
        EXPECT(!pthread_create(&threads[i], NULL, run_without_context, &shared));
    for (int i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    EXPECT(tilec_kernel_statistics(shared.kernel).compiled == 1);
    tilec_kernel_free(shared.kernel);
    tilec_device_close(shared.device);
}

static void two_contexts(void) {
    tilec_device *primary = open_gpu(NULL, NULL);
    CUcontext context;
    CUstream stream;
    CUDA(cuCtxCreate(&context, NULL, 0, 0));
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    tilec_device *own = open_gpu(NULL, context);
    tilec_kernel *kernel = kernel_from(TWICE);
    for (int round = 0; round < 2; round++) {
        OK(scale_range, kernel, own, 300, 2, &(tilec_launch_options){sizeof(tilec_launch_options), stream});
        OK(scale_range, kernel, primary, 300, 2, NULL);
        EXPECT(current_context() == context);
    }
    tilec_kernel_free(kernel);
    tilec_device_close(own);
    tilec_device_close(primary);
    CUDA(cuStreamDestroy(stream));
    CUDA(cuCtxDestroy(context));
}

/* Captures the first launch ever, in the strictest mode, so compiling and loading happen during the capture. */
static CUgraphExec capture(tilec_kernel *kernel, tilec_device *device, const tilec_arg *args, int count,
                           CUstream stream) {
    CUgraph graph;
    CUgraphExec replay;
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < 2; i++)
        OK(tilec_launch, kernel, device, args, count, &(tilec_launch_options){sizeof(tilec_launch_options), stream});
    tilec_kernel_free(kernel); /* the code belongs to the device */
    CUDA(cuStreamEndCapture(stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&replay, graph, 0));
    CUDA(cuGraphDestroy(graph));
    return replay;
}

static void graph_replay(void) {
    tilec_device *device = open_gpu(NULL, NULL);
    CUstream stream = primary_stream();
    Product p = product_create(device, 64, 0);
    CUgraphExec replay = capture(kernel_from(GROUPED), device, p.args, 4, stream);
    for (int round = 0; round < 2; round++) {
        product_group(&p, 9 * round, 30 + 40 * round);
        CUDA(cuGraphLaunch(replay, stream));
        product_check(&p, stream);
    }
    CUDA(cuGraphExecDestroy(replay));
    product_free(&p);
    primary_release(stream);
    tilec_device_close(device);
}

static void *lend(void *memory, size_t bytes) { return bytes == 1280 ? memory : NULL; }

static void workspace(void) {
    tilec_device *device = open_gpu(NULL, NULL);
    tilec_kernel *kernel = kernel_from(TWO_PHASES);
    void *memory;
    OK(tilec_alloc, device, 1280, &memory); /* 300 floats, padded to 128 bytes */
    OK(scale_range, kernel, device, 300, 4, NULL);
    tilec_launch_options options = {sizeof options, .allocate = lend, .user = memory};
    OK(scale_range, kernel, device, 300, 4, &options);
    EXPECT(scale_range(kernel, device, 500, 4, &options, NULL) == TILEC_NO_MEMORY);
    options = (tilec_launch_options){sizeof options, .workspace = memory, .workspace_bytes = 1280};
    OK(scale_range, kernel, device, 300, 4, &options);
    tilec_log *log = NULL;
    EXPECT(scale_range(kernel, device, 321, 4, &options, &log) == TILEC_BAD_ARGUMENT);
    EXPECT(strstr(tilec_log_text(log), "needs a workspace of 1408 bytes, not 1280"));
    tilec_log_free(log);
    tilec_free(device, memory);
    tilec_kernel_free(kernel);
    tilec_device_close(device);
}

static void expect_quadrupled(tilec_device *device, float *pair, CUstream stream) {
    float y;
    OK(tilec_synchronize, device, stream);
    OK(tilec_read, device, &y, pair + 4, sizeof y);
    EXPECT(y == 12);
    OK(tilec_fill, device, pair + 4, 0, sizeof y);
}

static void prepared_and_timed(void) {
    tilec_device *device = open_gpu(NULL, NULL);
    tilec_kernel *kernel = kernel_from(TWO_PHASES);
    CUstream stream = primary_stream();
    void *pair;
    OK(tilec_alloc, device, 32, &pair);
    OK(tilec_write, device, pair, &(float){3}, sizeof(float));
    tilec_arg args[] = {{TILEC_F32, pair, 1, {1}}, {TILEC_F32, (float *)pair + 4, 1, {1}}};
    CUgraphExec replay = capture(kernel_from(TWO_PHASES), device, args, 2, stream);
    CUDA(cuGraphLaunch(replay, stream));
    expect_quadrupled(device, pair, stream);
    size_t bytes;
    OK(tilec_workspace_bytes, kernel, device, args, 2, NULL, &bytes);
    EXPECT(bytes == 128);
    tilec_prepared *prepared;
    OK(tilec_prepare, kernel, device, args, 2, NULL, &prepared);
    tilec_kernel_free(kernel);
    OK(tilec_run, prepared, stream);
    expect_quadrupled(device, pair, stream);
    double seconds;
    OK(tilec_time, &prepared, 1, 10, &seconds);
    EXPECT(seconds > 0);
    expect_quadrupled(device, pair, stream);
    CUDA(cuGraphExecDestroy(replay));
    primary_release(stream);
    tilec_free(device, pair);
    tilec_device_close(device);
    tilec_prepared_free(prepared);
}

/* Copies a matrix whose last row holds a mark. */
static void copy_marked(const char *source, int64_t rows, int64_t columns) {
    tilec_device *device = open_gpu(NULL, NULL);
    tilec_kernel *kernel = kernel_from(source);
    tilec_arg args[] = {{TILEC_U8, NULL, 2, {rows, columns}}, {TILEC_U8, NULL, 2, {rows, columns}}};
    size_t bytes = rows * columns;
    char mark[8] = "the end", found[8];
    for (int i = 0; i < 2; i++) {
        OK(tilec_alloc, device, bytes, &args[i].data);
        OK(tilec_fill, device, args[i].data, i, bytes);
    }
    OK(tilec_write, device, (char *)args[0].data + bytes - sizeof mark, mark, sizeof mark);
    OK(tilec_launch, kernel, device, args, 2, NULL);
    OK(tilec_read, device, found, (char *)args[1].data + bytes - sizeof mark, sizeof mark);
    EXPECT(!memcmp(found, mark, sizeof mark));
    for (int i = 0; i < 2; i++) tilec_free(device, args[i].data);
    tilec_kernel_free(kernel);
    tilec_device_close(device);
}

static void many_batches(void) {
    copy_marked("kernel k(x: u8[B, D], out y: u8[B, D]) { parallel b in range(B) { y[b, :] = x[b, :] } }", 65536 + 8,
                8);
}

static void five_gigabytes(void) {
    copy_marked(
        "kernel k(x: u8[M, N], out y: u8[M, N]) { parallel m in tiles(M), n in tiles(N) { y[m, n] = x[m, n] } }", 40960,
        128256);
}

/* Mock only. */
static void each_driver_call_fails(void) {
    tilec_kernel *kernel = NULL;
    int failures = 0;
    for (int call = 1, unused = 0; !unused; call++) {
        tilec_device *device = NULL;
        tilec_log *log = NULL;
        kernel = kernel_from(TWO_PHASES);
        mock_fail_call(call);
        tilec_status status = tilec_device_open(NULL, &device, &log);
        if (!status) status = scale_range(kernel, device, 100, 4, NULL, &log);
        unused = mock_fail_call(0);
        EXPECT(unused ? !status : status == TILEC_DRIVER && strstr(tilec_log_text(log), "failed: refused"));
        failures += !unused;
        if (device) OK(scale_range, kernel, device, 100, 4, NULL);
        tilec_log_free(log);
        tilec_kernel_free(kernel);
        tilec_device_close(device);
        EXPECT(!mock_live_objects() && !current_context());
    }
    EXPECT(failures > 20);
}

/* Every cycle goes as far as TIR, and every hundredth through LLVM and onto the device. */
static void flat_memory(void) {
    size_t settled = 0;
    for (int cycle = 0; cycle < 10000; cycle++) {
        tilec_kernel *kernel = kernel_from(TWICE);
        tilec_buffer tir;
        OK(tilec_emit, kernel, TILEC_EMIT_TIR, NULL, &tir);
        tilec_buffer_free(&tir);
        if (cycle % 100 == 0) {
            tilec_device *device = open_gpu(NULL, NULL);
            OK(scale_range, kernel, device, 10, 2, NULL);
            tilec_device_close(device);
        }
        tilec_kernel_free(kernel);
        struct mallinfo2 heap = mallinfo2();
        if (cycle == 1000) settled = heap.uordblks + heap.hblkhd;
        EXPECT(cycle < 1000 || heap.uordblks + heap.hblkhd < settled + (128 << 10)); /* 16 bytes a cycle would show */
    }
}

int main(int argc, char **argv) {
    static const Scenario scenarios[] = {
        {"views", views},
        {"bundled_views", bundled_views},
        {"older_target", older_target},
        {"fresh_threads", fresh_threads},
        {"two_contexts", two_contexts},
        {"graph_replay", graph_replay},
        {"workspace", workspace},
        {"prepared_and_timed", prepared_and_timed},
        {"many_batches", many_batches},
        {"five_gigabytes", five_gigabytes},
        {"each_driver_call_fails", each_driver_call_fails},
        {"flat_memory", flat_memory},
    };
    scenario_run(scenarios, COUNT_OF(scenarios), argc, argv);
    EXPECT(!mock_live_objects || !mock_live_objects());
    return 0;
}
