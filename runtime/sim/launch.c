/* Checks a launch as the driver would, then sets up and schedules each cluster. */
#include "runtime/sim/machine.h"

enum { MAX_THREADS = 1024, REGISTERS_PER_SM = 65536, MBARRIERS_PER_CTA = 512 };
enum { PATIENCE = 8, ROUNDS_PER_COMPLETION = 64 };

typedef struct {
    Sim *sim;
    const SimKernel *kernel;
    const SimLaunch *request;
    Arena arena; /* the large blocks that every cluster reuses */
    uint32_t grid[3], block[3], shape[3], clusters[3], dynamic_start;
    uint64_t index; /* of the cluster to run */
    Cluster first, cluster;
} Launch;

static uint64_t volume(const uint32_t v[3]) { return (uint64_t)v[0] * v[1] * v[2]; }

static uint32_t coordinate(uint64_t index, const uint32_t extents[3], uint32_t axis) {
    for (uint32_t i = 0; i < axis; i++) index /= extents[i];
    return index % extents[axis];
}

#define REFUSE_IF(condition, ...)                                                                                      \
    if (condition) sim_fail(launch->sim, SIM_BAD_ARGUMENT, __VA_ARGS__)

static void check_axis(Launch *launch, int axis) {
    const SimKernel *kernel = launch->kernel;
    const SimLaunch *request = launch->request;
    uint32_t required = kernel->required_cluster[axis];
    uint32_t grid = launch->grid[axis] = MAX(request->grid[axis], 1);
    uint32_t block = launch->block[axis] = MAX(request->block[axis], 1);
    uint32_t shape = launch->shape[axis] = request->cluster[axis] ? request->cluster[axis] : MAX(required, 1);
    char name = "xyz"[axis];
    REFUSE_IF(grid > (axis ? 65535U : INT32_MAX), "a grid of %u CTAs along %c is too large", grid, name);
    REFUSE_IF(block > (axis == 2 ? 64 : MAX_THREADS), "a block of %u threads along %c is too large", block, name);
    REFUSE_IF(kernel->required_block[axis] && block != kernel->required_block[axis],
              "`%s` requires %u threads along %c, not %u", kernel->name, kernel->required_block[axis], name, block);
    REFUSE_IF(required && shape != required, "`%s` requires clusters of %u along %c, not %u", kernel->name, required,
              name, shape);
    REFUSE_IF(shape > MAX_CLUSTER || grid % shape, "clusters of %u cannot tile a grid of %u along %c", shape, grid,
              name);
    launch->clusters[axis] = grid / shape;
}

static void check_launch(Launch *launch) {
    const SimKernel *kernel = launch->kernel;
    for (int axis = 0; axis < 3; axis++) check_axis(launch, axis);
    unsigned long long threads = volume(launch->block),
                       most = kernel->max_block[0] ? volume(kernel->max_block) : MAX_THREADS;
    REFUSE_IF(threads > MIN(most, MAX_THREADS), "`%s` cannot run with %llu threads in a CTA", kernel->name, threads);
    REFUSE_IF(volume(launch->shape) > MAX_CLUSTER, "a cluster has at most %d CTAs", MAX_CLUSTER);
    REFUSE_IF(launch->request->param_bytes < kernel->param_bytes, "`%s` takes %u bytes of parameters, not %zu",
              kernel->name, kernel->param_bytes, launch->request->param_bytes);
    launch->dynamic_start = round_up(kernel->static_shared_bytes, kernel->dynamic_alignment);
    unsigned long long shared = (unsigned long long)launch->dynamic_start + launch->request->shared_bytes;
    REFUSE_IF(shared > kernel->module->shared_limit, "`%s` asks for %llu bytes of shared memory; its target allows %u",
              kernel->name, shared, kernel->module->shared_limit);
}

static void prepare(void *data) {
    Launch *launch = data;
    const SimKernel *kernel = launch->kernel;
    Arena *arena = &launch->arena;
    check_launch(launch);
    Cluster *c = &launch->first;
    *c = (Cluster){launch->sim, kernel, .checked = !launch->sim->options.unchecked};
    c->threads = volume(launch->block);
    c->shared_end = SHARED_BASE + launch->dynamic_start + launch->request->shared_bytes;
    c->cta_count = (int)volume(launch->shape);
    c->warps_per_cta = (int)ceil_div(c->threads, LANES);
    c->actor_capacity =
        1 + c->cta_count * (c->warps_per_cta * (1 + QUEUES) + kernel->uses_mbarriers * MBARRIERS_PER_CTA);
    c->params = arena_alloc(arena, kernel->param_bytes, 1);
    if (kernel->param_bytes) memcpy(c->params, launch->request->params, kernel->param_bytes);
    c->matrices = NEW_ARRAY(arena, double, MAX_M *MAX_K + MAX_K * MAX_N + MAX_M * MAX_N);
    c->ctas = NEW_ARRAY(arena, Cta, c->cta_count);
    c->warps = NEW_ARRAY(arena, Warp, c->cta_count * c->warps_per_cta);
    for (Cta *cta = c->ctas; cta < c->ctas + c->cta_count; cta++) {
        cta->shared = arena_alloc(arena, c->shared_end, 1);
        cta->cells = NEW_ARRAY(arena, Cell, ceil_div(c->shared_end, 16));
        if (!kernel->uses_tensor_memory) continue;
        cta->tmem = arena_alloc(arena, TMEM_LANES, sizeof *cta->tmem);
        cta->tmem_cells = arena_alloc(arena, TMEM_LANES / 16, sizeof *cta->tmem_cells);
    }
    for (Warp *w = c->warps; w < c->warps + c->cta_count * c->warps_per_cta; w++) {
        w->rows = arena_alloc(arena, kernel->rows, sizeof *w->rows);
        w->local = arena_alloc(arena, LANES, kernel->local_bytes);
        EACH (fixed, kernel->fixed)
            if (fixed->kind == FIXED_CONSTANT)
                FOR_LANES (l) w->rows[fixed->row][l] = fixed->value;
    }
}

static uint32_t fixed_value(const Launch *launch, const Warp *w, const SimFixed *fixed, int lane) {
    const Cta *cta = w->cta;
    uint32_t axis = fixed->value, sm_count = launch->sim->options.sm_count;
    switch ((SimFixedKind)fixed->kind) {
    case FIXED_TID: return coordinate(w->index * LANES + lane, launch->block, axis);
    case FIXED_NTID: return launch->block[axis];
    case FIXED_CTAID: return cta->id[axis];
    case FIXED_NCTAID: return launch->grid[axis];
    case FIXED_CLUSTERID: return cta->id[axis] / launch->shape[axis];
    case FIXED_NCLUSTERID: return launch->clusters[axis];
    case FIXED_CLUSTER_CTAID: return cta->id[axis] % launch->shape[axis];
    case FIXED_CLUSTER_NCTAID: return launch->shape[axis];
    case FIXED_LANEID: return lane;
    case FIXED_WARPID: return w->index;
    case FIXED_WARP_SIZE: return LANES;
    case FIXED_SMID: return (launch->index * w->cluster->cta_count + cta->rank) % sm_count;
    case FIXED_NSMID: return sm_count;
    case FIXED_RANK: return cta->rank;
    case FIXED_NRANK: return w->cluster->cta_count;
    case FIXED_DYNAMIC_BYTES: return launch->request->shared_bytes;
    case FIXED_LANES_EQ: return 1U << lane;
    case FIXED_LANES_LT: return low_bits(lane);
    case FIXED_LANES_LE: return low_bits(lane + 1);
    case FIXED_LANES_GT: return ~low_bits(lane + 1);
    case FIXED_LANES_GE: return ~low_bits(lane);
    case FIXED_STATIC_SHARED: return shared_address(cta, SHARED_BASE + fixed->value);
    case FIXED_DYNAMIC_SHARED: return shared_address(cta, SHARED_BASE + launch->dynamic_start);
    case FIXED_CONSTANT: break;
    }
    return fixed->value;
}

/* The registers per thread that ptxas gives a kernel which uses setmaxnreg: all that its launch bounds allow. */
static int entry_registers(const Cluster *c) {
    int64_t most =
        REGISTERS_PER_SM / (round_up((int64_t)c->warps_per_cta * MAX(c->kernel->min_ctas, 1), 4) * LANES) / 8 * 8;
    return (int)MIN(most, c->kernel->max_registers ? round_up(c->kernel->max_registers, 8) : 256);
}

static void start_warp(Launch *launch, Cta *cta, int index) {
    Cluster *c = cta->cluster;
    Warp *w = &cta->warps[index];
    *w = (Warp){w->rows, .cta = cta, .cluster = c, .index = index, .local = w->local, .registers = entry_registers(c)};
    w->live = low_bits(MIN((int)c->threads - index * LANES, LANES));
    w->pace = 64 << sim_random(&c->random) % 8;
    w->actor = sim_new_actor(w, ACTOR_WARP);
    w->clock = sim_new_clock(c);
    w->clock[w->actor].seen = 1;
    if (c->kernel->uses_tensor_memory) w->tensor_clock = sim_new_clock(c);
    memset(w->local, 0xFF, (size_t)LANES * c->kernel->local_bytes);
    EACH (fixed, c->kernel->fixed)
        if (fixed->kind != FIXED_CONSTANT)
            FOR_LANES (l) w->rows[fixed->row][l] = fixed_value(launch, w, fixed, l);
}

static void start_cta(Launch *launch, uint32_t rank) {
    Cluster *c = &launch->cluster;
    Cta *cta = &c->ctas[rank];
    *cta = (Cta){c,
                 c->warps + rank * c->warps_per_cta,
                 rank,
                 .live_warps = low_bits(c->warps_per_cta),
                 .shared = cta->shared,
                 .cells = cta->cells,
                 .tmem = cta->tmem,
                 .tmem_cells = cta->tmem_cells};
    for (int axis = 0; axis < 3; axis++)
        cta->id[axis] = coordinate(launch->index, launch->clusters, axis) * launch->shape[axis] +
                        coordinate(rank, launch->shape, axis);
    memset(cta->shared, 0xFF, c->shared_end);
    if (c->checked) memset(cta->cells, 0, ceil_div(c->shared_end, 16) * sizeof(Cell));
    cta->exit_clock = sim_new_clock(c);
    for (int index = 0; index < c->warps_per_cta; index++) start_warp(launch, cta, index);
}

/* Gives every warp a turn, from a random one on. */
static bool run_round(Cluster *c) {
    int count = c->cta_count * c->warps_per_cta, start = (int)(sim_random(&c->random) % count);
    bool ran = false;
    for (int i = 0; i < count; i++) {
        Warp *w = &c->warps[(start + i) % count];
        if (!w->live) continue;
        ran |= sim_run_warp(w, 1 + (int)(sim_random(&c->random) & (w->pace - 1)));
        w->impatient = 0;
        if (c->steps > c->sim->options.step_limit)
            sim_report(w, "the kernel seems to hang: one cluster has run %llu warp instructions",
                       (unsigned long long)c->steps);
    }
    return ran;
}

/* A failing mbarrier test blocks, and so do lanes at a join, but neither has to: let them go on before giving up. */
static void lose_patience(Cluster *c) {
    for (Warp *w = c->warps; w < c->warps + c->cta_count * c->warps_per_cta; w++) {
        w->impatient = ALL_LANES;
        w->join_count = 0;
    }
}

static void schedule(Cluster *c) {
    uint64_t events = 0;
    int stalls = 0;
    while (c->barrier.live) {
        /* Finishing something now and then serves warps that poll, and shows what early completion would do. */
        if (run_round(c) && sim_random(&c->random) % ROUNDS_PER_COMPLETION) continue;
        if (sim_finish_pending(c) || run_round(c) || !c->barrier.live) continue;
        stalls = events == c->events ? stalls + 1 : 0;
        events = c->events;
        if (stalls == PATIENCE) sim_report_deadlock(c);
        lose_patience(c);
    }
    while (sim_finish_pending(c)) continue;
}

static void run_cluster(void *data) {
    Launch *launch = data;
    Cluster *c = &launch->cluster;
    c->random = launch->sim->options.seed * 0x100000001B3 + launch->index;
    c->actors = NEW_ARRAY(&c->arena, Actor, c->actor_capacity);
    c->actor_count = 1;
    c->barrier.live = c->cta_count * c->warps_per_cta;
    c->barrier.gathering = sim_new_clock(c);
    c->barrier.released = sim_new_clock(c);
    for (int rank = 0; rank < c->cta_count; rank++) start_cta(launch, rank);
    schedule(c);
}

SimStatus sim_launch(Sim *sim, const SimKernel *kernel, const SimLaunch *request) {
    Launch launch = {sim, kernel, request};
    SimStatus status = sim_guard(sim, &launch.arena, prepare, &launch);
    uint64_t count = volume(launch.clusters), random = sim->options.seed, choice = sim_random(&random);
    for (uint64_t i = 0; i < count && status == SIM_OK; i++) {
        uint64_t rotated = (i + choice / 2) % count;
        launch.index = choice % 2 ? count - 1 - rotated : rotated;
        launch.cluster = launch.first;
        status = sim_guard(sim, &launch.cluster.arena, run_cluster, &launch);
        arena_free(&launch.cluster.arena);
    }
    arena_free(&launch.arena);
    return status;
}
