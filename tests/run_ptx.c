/* Runs one entry of a PTX file on the simulator, for simulator.py.
 *
 *   run_ptx FILE ENTRY SEED CHECKED GRID BLOCK CLUSTER SHARED_BYTES PARAMETER...
 *
 * GRID, BLOCK and CLUSTER are x,y,z. A parameter is an integer; `@PATH`, a buffer that is read and written back; or
 * `@PATH,TYPE,SWIZZLE,RANK,DIMS...,BOX...,STRIDES...`, a tensor map of such a buffer. The exit status is a SimStatus.
 */
#include "ir/base.h"
#include "runtime/sim/sim.h"

#include <stdio.h>
#include <stdlib.h>

enum { FIRST_PARAMETER = 9, MAX_PARAMETERS = 64 };

typedef struct {
    const char *path;
    char *bytes;
    size_t size;
    uint64_t address;
} File;

static Sim *sim;
static File files[MAX_PARAMETERS + 1];

static void check(SimStatus status) {
    if (status == SIM_OK) return;
    fprintf(stderr, "%s\n", sim_message(sim));
    exit(status);
}

static void require(bool condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "run_ptx: bad %s\n", what);
    exit(SIM_INTERNAL);
}

static void read_file(File *file, const char *path) {
    FILE *stream = fopen(path, "rb");
    require(stream && !fseek(stream, 0, SEEK_END), path);
    *file = (File){path, .size = ftell(stream)};
    file->bytes = malloc(file->size + 1);
    require(!fseek(stream, 0, SEEK_SET) && fread(file->bytes, 1, file->size, stream) == file->size && !fclose(stream),
            path);
}

static uint64_t next_number(char **list) {
    require(*list, "list of numbers");
    return strtoull(strsep(list, ","), NULL, 0);
}

static void encode_map(char *list, uint64_t base, void *map) {
    int type = (int)next_number(&list), swizzle = (int)next_number(&list), rank = (int)next_number(&list);
    uint64_t dims[5], strides[4];
    uint32_t box[5], ones[] = {1, 1, 1, 1, 1};
    require(rank <= 5, "rank");
    for (int i = 0; i < rank; i++) dims[i] = next_number(&list);
    for (int i = 0; i < rank; i++) box[i] = next_number(&list);
    for (int i = 1; i < rank; i++) strides[i - 1] = next_number(&list);
    check(sim_encode_tensor_map(sim, map, type, rank, base, dims, strides, box, ones, 0, swizzle, 0, 0));
}

static void set_parameter(char *text, File *file, void *to, size_t bytes) {
    uint64_t value = strtoull(text, NULL, 0);
    if (*text++ == '@') {
        read_file(file, strsep(&text, ","));
        check(sim_alloc(sim, file->size, &file->address));
        check(sim_write(sim, file->address, file->bytes, file->size));
        value = file->address;
    }
    if (bytes == SIM_TENSOR_MAP_BYTES) encode_map(text, value, to);
    else memcpy(to, &value, MIN(bytes, sizeof value));
}

static void write_back(File *file) {
    check(sim_read(sim, file->bytes, file->address, file->size));
    FILE *stream = fopen(file->path, "wb");
    require(stream && fwrite(file->bytes, 1, file->size, stream) == file->size && !fclose(stream), file->path);
}

int main(int argc, char **argv) {
    static char params[1 << 15];
    int count = argc - FIRST_PARAMETER;
    require(count >= 0 && count <= MAX_PARAMETERS, "command line");
    sim = sim_create(
        &(SimOptions){.seed = next_number(&argv[3]), .unchecked = !next_number(&argv[4]), .step_limit = 1 << 24});
    File *ptx = &files[MAX_PARAMETERS];
    SimModule *module;
    const SimKernel *kernel;
    read_file(ptx, argv[1]);
    check(sim_load(sim, ptx->bytes, ptx->size, &module));
    check(sim_find_kernel(sim, module, argv[2], &kernel));
    require(count == sim_param_count(kernel), "number of parameters");

    SimLaunch launch = {.shared_bytes = next_number(&argv[8]), .params = params, .param_bytes = sizeof params};
    for (int axis = 0; axis < 3; axis++) {
        launch.grid[axis] = next_number(&argv[5]);
        launch.block[axis] = next_number(&argv[6]);
        launch.cluster[axis] = next_number(&argv[7]);
    }
    for (int i = 0; i < count; i++) {
        size_t offset, bytes;
        sim_param_info(kernel, i, &offset, &bytes);
        set_parameter(argv[FIRST_PARAMETER + i], &files[i], params + offset, bytes);
    }
    check(sim_launch(sim, kernel, &launch));
    for (int i = 0; i < count; i++)
        if (files[i].path) write_back(&files[i]);
    sim_destroy(sim);
    return 0;
}
