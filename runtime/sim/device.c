/* The simulator's handle: its messages, device memory and modules. */
#include "runtime/sim/machine.h"

#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_SM_COUNT = 4, MAX_PTX_BYTES = 256 << 20 };

SimStatus sim_refuse(Sim *sim, SimStatus status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(sim->message, sizeof sim->message, format, args);
    va_end(args);
    return status;
}

void sim_fail(Sim *sim, SimStatus status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(sim->message, sizeof sim->message, format, args);
    va_end(args);
    sim->status = status;
    arena_bug(sim->guarded, "stopped"); /* the library's one way to unwind; sim_guard sees the status instead */
}

SimStatus sim_guard(Sim *sim, Arena *arena, void (*job)(void *), void *data) {
    sim->guarded = arena;
    sim->status = SIM_OK;
    ArenaStatus ended = arena_try(arena, job, data);
    if (ended == ARENA_OK || sim->status != SIM_OK) return sim->status;
    if (ended == ARENA_NO_MEMORY) return sim_refuse(sim, SIM_NO_MEMORY, "the simulator ran out of memory");
    return sim_refuse(sim, SIM_INTERNAL, "internal error in the simulator: %s", arena->bug);
}

Sim *sim_create(const SimOptions *options) {
    Sim *sim = calloc(1, sizeof *sim);
    if (!sim) return NULL;
    if (options) sim->options = *options;
    if (sim->options.sm_count <= 0) sim->options.sm_count = DEFAULT_SM_COUNT;
    if (!sim->options.step_limit) sim->options.step_limit = 1ULL << 31;
    return sim;
}

void sim_destroy(Sim *sim) {
    if (!sim) return;
    while (sim->modules) sim_unload(sim, sim->modules);
    for (size_t i = 0; i < sim->allocation_count; i++) free(sim->allocations[i].bytes);
    free(sim->allocations);
    free(sim);
}

int sim_sm_count(const Sim *sim) { return sim->options.sm_count; }

const char *sim_message(const Sim *sim) { return sim->message; }

/* Numbers are never reused, so an address that was freed stays invalid. */
static bool reserve_allocation(Sim *sim) {
    if (sim->allocation_count < sim->allocation_capacity) return true;
    size_t capacity = MAX(2 * sim->allocation_capacity, 64);
    if (capacity >> (64 - ALLOCATION_SHIFT)) return false;
    SimAllocation *grown = realloc(sim->allocations, capacity * sizeof *grown);
    if (!grown) return false;
    sim->allocations = grown;
    sim->allocation_capacity = capacity;
    return true;
}

SimStatus sim_alloc(Sim *sim, size_t bytes, uint64_t *address) {
    uint8_t *memory = bytes < ALLOCATION_START && reserve_allocation(sim) ? malloc(MAX(bytes, 1)) : NULL;
    if (!memory) return sim_refuse(sim, SIM_NO_MEMORY, "the simulator cannot allocate %zu bytes", bytes);
    memset(memory, 0xFF, bytes);
    sim->allocations[sim->allocation_count++] = (SimAllocation){memory, bytes};
    *address = ((uint64_t)sim->allocation_count << ALLOCATION_SHIFT) + ALLOCATION_START;
    return SIM_OK;
}

SimStatus sim_free(Sim *sim, uint64_t address) {
    if (!sim_global(sim, address, 0) || (address & low_bits(ALLOCATION_SHIFT)) != ALLOCATION_START)
        return sim_refuse(sim, SIM_BAD_ARGUMENT, "cannot free %#llx: no allocation starts there",
                          (unsigned long long)address);
    SimAllocation *block = &sim->allocations[(address >> ALLOCATION_SHIFT) - 1];
    free(block->bytes);
    block->bytes = NULL;
    return SIM_OK;
}

static SimStatus bad_range(Sim *sim, uint64_t address, size_t bytes) {
    if (!bytes) return SIM_OK;
    return sim_refuse(sim, SIM_BAD_ARGUMENT, "cannot reach %s", sim_describe_range(sim, address, bytes).text);
}

SimStatus sim_write(Sim *sim, uint64_t to, const void *from, size_t bytes) {
    uint8_t *memory = sim_global(sim, to, bytes);
    if (!memory || !bytes) return bad_range(sim, to, bytes);
    memcpy(memory, from, bytes);
    return SIM_OK;
}

SimStatus sim_read(Sim *sim, void *to, uint64_t from, size_t bytes) {
    const uint8_t *memory = sim_global(sim, from, bytes);
    if (!memory || !bytes) return bad_range(sim, from, bytes);
    memcpy(to, memory, bytes);
    return SIM_OK;
}

SimStatus sim_fill(Sim *sim, uint64_t to, uint8_t value, size_t bytes) {
    uint8_t *memory = sim_global(sim, to, bytes);
    if (!memory) return bad_range(sim, to, bytes);
    memset(memory, value, bytes);
    return SIM_OK;
}

typedef struct {
    Sim *sim;
    SimModule *module;
    const char *text;
    size_t length;
} Load;

static void load(void *data) {
    Load *job = data;
    sim_parse(job->sim, job->module, job->text, job->length);
}

SimStatus sim_load(Sim *sim, const char *ptx, size_t length, SimModule **module) {
    *module = NULL;
    if (length > MAX_PTX_BYTES)
        return sim_refuse(sim, SIM_BAD_PTX, "the PTX is longer than %d MiB", MAX_PTX_BYTES >> 20);
    Load job = {sim, calloc(1, sizeof(SimModule)), ptx, length};
    if (!job.module) return sim_refuse(sim, SIM_NO_MEMORY, "the simulator ran out of memory");
    job.module->next = sim->modules;
    sim->modules = job.module;
    SimStatus status = sim_guard(sim, &job.module->arena, load, &job);
    if (status == SIM_OK) *module = job.module;
    else sim_unload(sim, job.module);
    return status;
}

void sim_unload(Sim *sim, SimModule *module) {
    if (!module) return;
    SimModule **link = &sim->modules;
    while (*link != module) link = &(*link)->next;
    *link = module->next;
    EACH (address, module->globals) sim_free(sim, *address);
    arena_free(&module->arena);
    free(module);
}

SimStatus sim_find_kernel(Sim *sim, const SimModule *module, const char *name, const SimKernel **kernel) {
    *kernel = map_get(&module->kernels, name, strlen(name));
    return *kernel ? SIM_OK : sim_refuse(sim, SIM_BAD_ARGUMENT, "the PTX has no entry named `%s`", name);
}

int sim_param_count(const SimKernel *kernel) { return kernel->params.count; }

void sim_param_info(const SimKernel *kernel, int index, size_t *offset, size_t *bytes) {
    *offset = kernel->params.at[index].offset;
    *bytes = kernel->params.at[index].bytes;
}
