/* Threads and failing allocations. This program holds its own build of the library, under ThreadSanitizer, in which
 * the allocator's functions are renamed to those below. LLVM's and the simulator's allocations are not. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common.h"

static atomic_int countdown, live;

static bool refuses(void) { return countdown ? !--countdown : false; }

static void *counted(void *memory) {
    live += memory != NULL;
    return memory;
}

void *test_malloc(size_t bytes) { return refuses() ? NULL : counted(malloc(bytes)); }
void *test_calloc(size_t count, size_t size) { return refuses() ? NULL : counted(calloc(count, size)); }
void *test_aligned_alloc(size_t alignment, size_t bytes) {
    return refuses() ? NULL : counted(aligned_alloc(alignment, bytes));
}

int test_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    return (*memory = test_aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment)) ? 0 : ENOMEM;
}

void test_free(void *memory) {
    live -= memory != NULL;
    free(memory);
}

static tilec_status open_kind(tilec_device_kind kind, tilec_device **device, tilec_log **log) {
    return tilec_device_open(&(tilec_device_options){sizeof(tilec_device_options), kind}, device, log);
}

enum { THREADS = 16 };

typedef struct {
    tilec_program *program;
    tilec_kernel *kernel;
    tilec_device *devices[2];
    pthread_barrier_t start;
    atomic_int turns;
} Shared;

static void *compile_and_launch(void *data) {
    Shared *shared = data;
    int turn = shared->turns++;
    pthread_barrier_wait(&shared->start);
    for (int i = 0; i < 40; i++)
        OK(scale_range, shared->kernel, shared->devices[i % 2], 1 + (turn + 3 * i) % 48, 2, NULL);
    tilec_kernel *own;
    tilec_buffer ptx;
    OK(tilec_kernel_create, shared->program,
       &(tilec_kernel_options){sizeof(tilec_kernel_options), .cache_directory = ""}, &own);
    OK(tilec_emit, own, TILEC_EMIT_PTX, &(tilec_request){sizeof(tilec_request), tilec_target_name(turn % 7)}, &ptx);
    OK(scale_range, own, shared->devices[0], 100 + turn, 2, NULL);
    tilec_buffer_free(&ptx);
    tilec_kernel_free(own);
    return NULL;
}

static void threads(void) {
    Shared shared = {.kernel = kernel_from(TWICE)};
    OK(tilec_compile, TWICE, strlen(TWICE), NULL, &shared.program);
    OK(open_kind, TILEC_SIMULATOR, &shared.devices[0]);
    OK(open_kind, TILEC_EVALUATOR, &shared.devices[1]);
    pthread_barrier_init(&shared.start, NULL, THREADS);
    pthread_t ids[THREADS];
    for (int i = 0; i < THREADS; i++) EXPECT(!pthread_create(&ids[i], NULL, compile_and_launch, &shared));
    for (int i = 0; i < THREADS; i++) pthread_join(ids[i], NULL);
    tilec_statistics statistics = tilec_kernel_statistics(shared.kernel);
    EXPECT(statistics.shapes == 48 && statistics.compiled == statistics.variants);
    tilec_program_free(shared.program);
    tilec_kernel_free(shared.kernel);
    for (int i = 0; i < 2; i++) tilec_device_close(shared.devices[i]);
    EXPECT(!live);
}

static tilec_status run_on(tilec_kernel *kernel, tilec_device_kind kind, tilec_log **log) {
    tilec_device *device = NULL;
    tilec_prepared *prepared = NULL;
    tilec_arg args[] = {{TILEC_F32, (void *)256, 1, {64}}, {TILEC_F32, (void *)512, 1, {64}}};
    tilec_status status = open_kind(kind, &device, log);
    if (!status) status = scale_range(kernel, device, 64, 2, NULL, log);
    if (!status) status = tilec_prepare(kernel, device, args, 2, NULL, &prepared, log);
    tilec_prepared_free(prepared);
    tilec_device_close(device);
    return status;
}

static tilec_status through_bundle(tilec_kernel *kernel, tilec_log **log) {
    tilec_buffer bundle, header;
    tilec_program *program = NULL;
    tilec_kernel *loaded = NULL;
    tilec_build_options options = {sizeof options, "twice", (const char *[]){"sm_80"}, 1, &(tilec_size){"N", 64}, 1};
    tilec_status status = tilec_build(&kernel, 1, &options, &bundle, &header, log);
    if (!status) status = tilec_load(bundle.data, bundle.length, &program, log);
    if (!status) status = tilec_kernel_create(program, NULL, &loaded, log);
    if (!status) status = run_on(loaded, TILEC_SIMULATOR, log);
    tilec_kernel_free(loaded);
    tilec_program_free(program);
    tilec_buffer_free(&bundle);
    tilec_buffer_free(&header);
    return status;
}

static tilec_status whole_life(const char *cache, bool bundled, tilec_log **log) {
    tilec_program *program = NULL;
    tilec_kernel *kernel = NULL;
    tilec_status status = tilec_compile(TWICE, strlen(TWICE), NULL, &program, log);
    if (!status)
        status = tilec_kernel_create(
            program, &(tilec_kernel_options){sizeof(tilec_kernel_options), .cache_directory = cache}, &kernel, log);
    if (!status) status = tilec_inspect(kernel, (int64_t[]){64}, &(tilec_traits){0}, log);
    if (!status) status = run_on(kernel, TILEC_EVALUATOR, log);
    if (!status) status = bundled ? through_bundle(kernel, log) : run_on(kernel, TILEC_SIMULATOR, log);
    tilec_kernel_free(kernel);
    tilec_program_free(program);
    return status;
}

static void sweep(const char *cache, bool bundled) {
    int failures = 0;
    for (int allocation = 1, unused = 0; !unused; allocation++) {
        tilec_log *log = NULL;
        countdown = allocation;
        tilec_status status = whole_life(cache, bundled, &log);
        unused = atomic_exchange(&countdown, 0);
        if (unused ? status : status != TILEC_NO_MEMORY || !strstr(tilec_log_text(log), "memory"))
            give_up(allocation, "the sweep, at the allocation of that number,", tilec_log_text(log));
        failures += !unused;
        tilec_log_free(log);
        EXPECT(!live);
    }
    EXPECT(failures > 20);
}

static void each_allocation_fails(void) {
    sweep("", false);
    sweep(NULL, true); /* XDG_CACHE_HOME's, which the sweep fills as it goes */
}

static void warm_launch_allocates_nothing(void) {
    tilec_kernel *kernel = kernel_from(TWICE);
    tilec_device *device;
    OK(open_kind, TILEC_SIMULATOR, &device);
    tilec_arg args[] = {{TILEC_F32, (void *)256, 1, {64}}, {TILEC_F32, (void *)512, 1, {64}}};
    OK(tilec_workspace_bytes, kernel, device, args, 2, NULL, &(size_t){0});
    countdown = 1;
    OK(tilec_workspace_bytes, kernel, device, args, 2, NULL, &(size_t){0});
    EXPECT(atomic_exchange(&countdown, 0) == 1);
    tilec_kernel_free(kernel);
    tilec_device_close(device);
}

int main(int argc, char **argv) {
    static const Scenario scenarios[] = {
        {"threads", threads},
        {"each_allocation_fails", each_allocation_fails},
        {"warm_launch_allocates_nothing", warm_launch_allocates_nothing},
    };
    return scenario_run(scenarios, COUNT_OF(scenarios), argc, argv);
}
