/* What warps of a CTA or a cluster do together: named barriers, the cluster barrier, trading registers, and exiting. */
#include "runtime/sim/machine.h"

enum { BAR_SYNC = 1, BAR_ARRIVE, BAR_REDUCE };

static void try_to_open(Cta *cta, NamedBarrier *barrier) {
    Cluster *c = cta->cluster;
    uint32_t threads = LANES * __builtin_popcount(barrier->arrived), voters = 0;
    if (!threads || (barrier->expected ? threads < barrier->expected : cta->live_warps & ~barrier->arrived)) return;
    if (!barrier->expected) sim_join(c, barrier->clock, cta->exit_clock);
    FOR_BITS (index, barrier->waiting) voters += __builtin_popcount(cta->warps[index].live);
    FOR_BITS (index, barrier->waiting) {
        Warp *w = &cta->warps[index];
        sim_join(c, w->clock, barrier->clock);
        w->barrier_votes = barrier->votes;
        w->barrier_threads = voters;
    }
    memset(barrier->clock, 0, c->actor_count * sizeof *barrier->clock);
    *barrier = (NamedBarrier){.clock = barrier->clock};
}

static void arrive(Warp *w, const Instr *in, uint32_t id, uint32_t expected) {
    NamedBarrier *barrier = &w->cta->barriers[id];
    uint32_t self = 1U << w->index;
    uint32_t all = LANES * w->cluster->warps_per_cta, earlier = barrier->expected ? barrier->expected : all;
    if (expected % LANES || expected > all)
        sim_report(w, "barrier %u cannot count %u threads: it counts whole warps of this CTA", id, expected);
    if (barrier->arrived && earlier != (expected ? expected : all))
        sim_report(w, "barrier %u is told to count %u threads here, but %u by the warps already there", id,
                   expected ? expected : all, earlier);
    if (barrier->arrived & self) sim_report(w, "the warp arrives at barrier %u twice before that barrier opens", id);
    if (!barrier->clock) barrier->clock = sim_new_clock(w->cluster);
    if (in->mode == BAR_REDUCE) barrier->votes += __builtin_popcount(lanes_true(w, arg(in, in->args - 1)) & w->mask);
    sim_release(w, barrier->clock);
    barrier->expected = expected;
    barrier->arrived |= self;
    w->in_barrier = in->mode != BAR_ARRIVE;
    if (w->in_barrier) barrier->waiting |= self;
    w->cluster->events++;
    try_to_open(w->cta, barrier);
}

static void named_barrier(Warp *w, const Instr *in) {
    int first = in->mode == BAR_REDUCE, lane = first_lane(w);
    uint32_t id = row(w, arg(in, first))[lane],
             expected = in->args > 1 + 2 * first ? row(w, arg(in, first + 1))[lane] : 0;
    if (id >= NAMED_BARRIERS) sim_report(w, "there is no barrier %u", id);
    if (!w->in_barrier) arrive(w, in, id, expected);
    const NamedBarrier *barrier = &w->cta->barriers[id];
    if (barrier->waiting >> w->index & 1) {
        sim_block(w, w->mask, "waits at barrier %u, which %d of %u warps have reached", id,
                  __builtin_popcount(barrier->arrived),
                  expected ? expected / LANES : (uint32_t)__builtin_popcount(w->cta->live_warps));
        return;
    }
    w->in_barrier = false;
    uint32_t results[] = {0, w->barrier_votes, w->barrier_votes == w->barrier_threads, w->barrier_votes != 0};
    if (first)
        FOR_BITS (l, w->mask) set_value(w, in->op, l, results[in->detail]);
}

static void decode_named_barrier(Decoder *d) {
    Instr *in = d->in;
    in->mode = sim_take(d, "sync|arrive|red");
    if (in->mode == BAR_REDUCE) in->detail = sim_take(d, "popc|and|or");
    sim_require(d, in->mode && (in->mode != BAR_REDUCE || in->detail), "it lacks an operation");
    sim_operands(d, in->mode == BAR_REDUCE ? "dss?s" : in->mode == BAR_ARRIVE ? "ss" : "s?s");
    in->meets_anywhere = !sim_take(d, "aligned") && strcmp(d->opcode->name, "bar") != 0 && in->mode != BAR_REDUCE;
}

static void try_to_open_cluster(Cluster *c) {
    if (!c->barrier.arrived || c->barrier.arrived < c->barrier.live) return;
    sim_copy_clock(c, c->barrier.released, c->barrier.gathering);
    c->barrier.arrived = 0;
    c->barrier.phase++;
}

static void cluster_arrive(Warp *w, const Instr *in) {
    Cluster *c = w->cluster;
    if (w->in_cluster_barrier) sim_report(w, "a second `%s` with no barrier.cluster.wait between", in->spelling);
    sim_release(w, c->barrier.gathering);
    w->in_cluster_barrier = true;
    w->cluster_phase = c->barrier.phase;
    c->barrier.arrived++;
    c->events++;
    try_to_open_cluster(c);
}

static void cluster_wait(Warp *w, const Instr *in) {
    Cluster *c = w->cluster;
    if (!w->in_cluster_barrier) sim_report(w, "`%s` with no barrier.cluster.arrive before it", in->spelling);
    if (w->cluster_phase == c->barrier.phase) {
        sim_block(w, w->mask, "waits at the cluster barrier, which %d of %d warps have reached", c->barrier.arrived,
                  c->barrier.live);
        return;
    }
    sim_join(c, w->clock, c->barrier.released);
    w->in_cluster_barrier = false;
}

static void decode_cluster_barrier(Decoder *d) { d->in->meets_anywhere = !sim_take(d, "aligned"); }

/* A warp that exits counts as having reached every barrier that waits for all. */
void sim_warp_exits(Warp *w) {
    Cta *cta = w->cta;
    Cluster *c = w->cluster;
    sim_join(c, cta->exit_clock, w->clock);
    sim_join(c, c->barrier.gathering, w->clock);
    cta->live_warps &= ~(1U << w->index);
    for (int id = 0; id < NAMED_BARRIERS; id++) try_to_open(cta, &cta->barriers[id]);
    c->barrier.arrived -= w->in_cluster_barrier && w->cluster_phase == c->barrier.phase;
    c->barrier.live--;
    c->events++;
    try_to_open_cluster(c);
    if (cta->live_warps) return;
    if (cta->tmem_owned)
        sim_report(w, "the CTA exits without freeing its tensor memory\n  note: %s: allocated here",
                   sim_place(c->kernel, cta->tmem_allocated_at).text);
    if (c->checked) sim_check_cta_exit(w);
}

/* in->flag is .inc. Without .maxnreg the count at entry is ptxas's choice, so the direction cannot be checked. */
static void set_registers(Warp *w, const Instr *in) {
    int wanted = (int)in->op->value, more = wanted - w->registers;
    if ((w->index | 3) >= w->cluster->warps_per_cta)
        sim_report(w, "setmaxnreg needs a whole warpgroup, and this one has fewer than four warps");
    if (w->cluster->kernel->max_registers && (in->flag ? more < 0 : more > 0))
        sim_report(w, "this cannot take a thread from %d registers to %d", w->registers, wanted);
    if (more > w->cta->spare_registers) {
        sim_block(w, w->mask, "waits to go from %d registers a thread to %d, but other warps have not given up enough",
                  w->registers, wanted);
        return;
    }
    w->cta->spare_registers -= more;
    w->registers = wanted;
}

static void decode_registers(Decoder *d) {
    int64_t count = d->in->op->value;
    d->in->flag = sim_take(d, "dec|inc") == 2;
    sim_require(d, count >= 24 && count <= 256 && count % 8 == 0, "the count must be a multiple of 8 from 24 to 256");
}

const SimOpcode sim_barrier_opcodes[] = {
    {"bar", decode_named_barrier, named_barrier, NULL, "cta|u32|pred", GATHER_LIVE},
    {"barrier", decode_named_barrier, named_barrier, NULL, "cta|u32|pred", GATHER_LIVE},
    {"barrier.cluster.arrive", decode_cluster_barrier, cluster_arrive, "", "release|relaxed", GATHER_LIVE},
    {"barrier.cluster.wait", decode_cluster_barrier, cluster_wait, "", "acquire", GATHER_LIVE},
    {"setmaxnreg", decode_registers, set_registers, "i", "sync|aligned|u32", GATHER_ALL},
    {0},
};
