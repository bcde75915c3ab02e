/* Predicts a schedule's time from what a work item demands.
 *
 * The grid runs in rounds. A round lasts as long as the slowest of an SM's units, one warp's chain of dependent steps,
 * the rings that feed them, L2 and device memory. Starting and the last epilogue overlap with nothing. If all that
 * would draw more power than the card has, the clock falls until it does not. */
#include "passes/demand.h"

#include <math.h>

const Costs fitted_costs = {
#define COST(name, value, guess) value,
#include "passes/costs.def"
#undef COST
};

enum {
    WORKING_REGISTERS = 32,
    GROUP_REGISTERS = 4,   /* for walking through groups */
    MASK_REGISTERS = 4,    /* for a loop that ends at its clause's position */
    RAGGED_REGISTERS = 12, /* beside the sums, to store a tile that a group's end cuts */
    RESERVED_BYTES = 1024, /* of shared memory, for each CTA */
    BARRIER_BYTES = 256,
    CALIBRATED_FLOPS = 4096, /* in a cycle of one SM */
};
static const double unfit = 100, hopeless = 1.05;
static const double first_spill = 1.2, further_spill = 0.01; /* slowdown, and more for each register too many */

typedef struct {
    const Profile *profile;
    const Schedule *s;
    const Costs *k;
    Demand d;
    int stages;
    double width;  /* of the path into an SM, which is taken to grow with the tensor cores past the calibrated ones */
    double groups; /* of four warps, in a team */
    double sms, slots;    /* that the grid can use, and CTAs that run at once */
    double memory, after; /* cycles: of the whole grid's traffic with device memory, and of one epilogue */
} Model;

/* The time of two demands that overlap. They get in each other's way most when they are equal. */
static double overlapped(double a, double b, double clash) {
    double most = MAX(a, b), least = MIN(a, b), ratio = most > 0 ? least / most : 0;
    return most + clash * least * ratio * ratio;
}

/* Producers hand registers over to the consumers, but no one instruction may need more than a thread started with. */
static int register_limit(const Target *target, const Schedule *s, int widest_sum) {
    int consumers = s->warps * schedule_teams(s), pool = SM_REGISTERS / WARP_LANES;
    int warps = consumers + (s->mainloop == MAINLOOP_PLAIN ? 0 : target_has(target, CAP_TMA) && consumers <= 4 ? 1 : 4);
    int each = pool / ((warps * s->occupancy + 3) / 4 * 4) / 8 * 8;
    if (warps == consumers + 4 && target_has(target, CAP_TMA) && widest_sum + WORKING_REGISTERS <= each)
        each = (each * warps - 4 * (consumers > 8 ? 32 : 40)) / consumers / 8 * 8;
    return MIN(THREAD_REGISTERS, each);
}

static int stages_that_fit(const Model *m) {
    const Target *target = m->profile->request->target;
    const Schedule *s = m->s;
    double room =
        MIN(target->shared_bytes, target->shared_bytes_per_sm / s->occupancy - RESERVED_BYTES) - m->d.other_bytes;
    if (m->d.peers > 1)
        room -= m->d.sum_bytes *
                (m->profile->reduces_rows ? s->split : ceil((double)s->warps / s->split) * s->split / s->warps);
    if (s->mainloop == MAINLOOP_PLAIN || !m->d.stage_bytes) return room >= 0;
    int fit = (int)MIN(MAX(room - BARRIER_BYTES, 0) / m->d.stage_bytes, 64);
    int pinned = m->profile->products.count && m->profile->products.at[0].loop >= 0
                     ? s->loops[m->profile->products.at[0].loop].stages
                     : 0;
    return !pinned ? MIN(fit, s->depth) : pinned <= fit + 1 ? pinned : 0; /* the passes count exactly */
}

static double exposed_mix(const Model *m) {
    const Costs *k = m->k;
    if (m->d.promotes) return m->d.leads ? k->mix_led : k->mix_promoted;
    return (m->d.nested     ? k->mix_nested
            : m->s->overlap ? k->mix_overlapped
                            : k->mix_free) *
           (m->s->turns ? k->mix_turns : 1);
}

/* One item's loops, if its data is always there and `together` CTAs share the SM. */
static double compute_cycles(const Model *m, double together) {
    const Costs *k = m->k;
    const Demand *d = &m->d;
    double tensor =
        overlapped(d->tensor, d->operand_bytes * k->shared_per_byte + d->received * k->fill_per_byte, k->shared_clash);
    double alu = d->alu * (m->s->turns ? k->in_turn : 1);
    double units = together * (MAX(tensor, alu) + exposed_mix(m) * MIN(tensor, alu));
    double own_alu = d->alu * (d->reductions ? k->alone_reducing : k->alone) / m->groups + d->reductions * k->reduction;
    double hidden =
        m->s->overlap * MIN(own_alu, (d->leads ? k->lead_gain : k->overlap_gain) * d->chained_tensor / m->groups);
    double products = MAX(tensor / m->groups, d->instructions * k->instruction),
           waits = d->steps * (k->step + (d->cluster > d->peers) * k->multicast_step);
    double chain = d->stalls ? products + waits + own_alu - hidden + d->stalls
                             : overlapped(products + own_alu, waits + d->instructions * k->instruction, k->chain_clash);
    if (d->reductions && m->groups > 2 && d->chained_tensor) units *= k->many_groups, chain *= k->many_groups;
    return overlapped(units, chain, k->chain_clash) * (1 + (d->cluster > d->peers) * (d->nested   ? k->lockstep_nested
                                                                                      : d->stalls ? k->lockstep_stalling
                                                                                                  : k->lockstep));
}

/* The same loops, if only their loads took time. */
static double feed_cycles(const Model *m, double together, double compute) {
    const Costs *k = m->k;
    const Demand *d = &m->d;
    double misses = MIN(1, d->memory_bytes / MAX(1, d->requested * d->items));
    double path = (1 + misses * k->miss_inflow) * together * MAX(d->received * k->inflow_per_byte, d->lines * k->line) /
                  m->width * (d->cluster > 1 ? k->cluster_inflow : 1);

    double latency = k->latency + k->miss_latency * sqrt(misses) + (d->cluster > d->peers) * k->multicast_latency;
    if (m->s->mainloop == MAINLOOP_PLAIN) return compute + path + d->steps * latency / 2;
    /* A stage is held while it is multiplied, and for another step if its product is still in flight then. */
    double held = d->reductions && !d->nested
                      ? k->held_reducing * d->tensor / d->rings
                      : (k->stages_held + (!d->stalls || d->leads) * k->held_in_flight) * compute / d->rings;
    double ring = (MAX(d->steps - m->stages, 0) * latency + k->ring_inflow * path + held) / MAX(m->stages, 1);
    return overlapped(overlapped(path, d->boxes * k->box + d->steps * k->producer_step, k->feed_clash), ring,
                      k->feed_clash);
}

/* Deep rings let neighbours drift apart, and then their requests no longer meet. */
static double l2_bytes(const Model *m) {
    return m->d.fetched +
           m->d.merged * MIN(1, MAX(0, m->stages * m->d.stage_lines - m->k->steady_stages) * m->k->drift) + m->d.stored;
}

/* A grid that starts under the one ahead finds some SMs empty, and crowds them. That is likelier the further apart
 * the earlier grid's CTAs finish. */
static double chance_of_crowding(const Model *m, double ctas) {
    if (ceil(ctas / m->sms) >= m->s->occupancy) return 0;
    double filled = ctas / m->sms / ceil(ctas / m->sms);
    return filled * filled * filled *
           MIN(1, m->k->crowding + m->k->later_crowding * MAX(0, m->d.steps / MAX(1, m->stages) - 1));
}

static double round_cycles(const Model *m, double ctas, bool last) {
    const Costs *k = m->k;
    const Schedule *s = m->s;
    double together = ceil(ctas / m->sms), crowding = chance_of_crowding(m, ctas);
    together += crowding * (s->occupancy > together + 1 ? k->more_crowding : k->crowded);
    double compute = compute_cycles(m, together), busy = compute;
    bool two_sums =
        m->d.sum_columns && s->accumulators != 1 && 2 * m->d.sum_columns + m->d.scale_columns <= TENSOR_COLUMNS;
    if (!last && (schedule_teams(s) > 1 || two_sums))
        busy = MAX(compute + k->pingpong_exposed * m->after, (compute + m->after) / 2);
    else if (!last && together > 1)
        busy = MAX(compute + k->neighbour_exposed * m->after * together, compute / together + m->after);
    else if (!last) busy += m->after;
    double sm = overlapped(busy, feed_cycles(m, together, compute), k->feed_clash);
    double l2 = ctas * l2_bytes(m) * k->l2_per_byte / m->profile->sm_count / m->profile->request->target->l2_width;
    /* Memory serves each SM alike, so those with more to load finish late. Large stages leave it idle in between. */
    double uneven = together * MIN(ctas, m->sms) / ctas - 1;
    double memory = m->memory * ctas / m->d.items *
                    (1 + uneven * k->uneven_memory + k->coarse_memory / MAX(1, m->stages * m->stages));
    return overlapped(sm, overlapped(l2, memory + k->l2_delay * l2, k->l2_clash), k->chip_clash);
}

static double grid_cycles(const Model *m) {
    double items = m->d.items, full = ceil(items / m->slots) - 1;
    double unfair = m->s->persistent && m->s->occupancy > 1 && m->d.reductions ? m->k->unfair : 1;
    double restart =
        m->s->persistent ? 0 : m->k->restart / m->s->occupancy * (m->s->occupancy > 1 ? m->k->restart_beside : 1);
    double blur = m->s->occupancy == 1 ? 0 : MIN(1, m->s->persistent ? m->k->drifted : m->k->drifted_dealt);
    if (m->d.longest > 1) {
        double rounds = m->s->order == ORDER_PAIRED
                            ? (1 - blur) * 2 * ceil(items / 2 / m->slots) + blur * items / m->slots
                            : items / m->slots + (m->s->persistent ? m->k->fixed_imbalance : m->k->imbalance);
        double before_last =
            m->s->order == ORDER_LONGEST ? MAX(0, (items - m->d.last_band) / m->slots - m->k->head_start) : 0;
        double round = round_cycles(m, MIN(items, m->slots), !full) * unfair + restart;
        double longest = m->d.longest * m->k->last_alone * round_cycles(m, MIN(items, m->slots), true);
        return MAX(rounds * round, before_last * round + longest);
    }
    double last = round_cycles(m, items - full * m->slots, true);
    if (!full) return last;
    double round = round_cycles(m, m->slots, false) * unfair + restart;
    return full * round + (1 - blur) * last + blur * (items / m->slots - full) * round;
}

/* A dependent launch sets up under the grid ahead, if that leaves it room. One like itself is assumed. */
static double share_started_early(const Model *m) {
    return m->s->dependent ? MIN(1, MAX(0, m->slots / m->d.items - 1)) : 0;
}

static double transfer_cycles(const Model *m, double bytes) {
    const Target *target = m->profile->request->target;
    return bytes / target->memory_gb_per_s * target->clock_ghz * m->k->boost;
}

static double memory_cycles(const Model *m) {
    double in_flight = m->stages * m->d.stage_bytes * MIN(m->d.items, m->slots) / m->profile->sm_count / (128 << 10);
    double slowdown = m->k->memory_slowdown + m->d.evicts * m->k->eviction + in_flight * m->k->queueing +
                      MAX(0, 1 - m->d.items / m->profile->sm_count) * m->k->idle_sms;
    double fetched_early =
        m->s->dependent ? MIN(1, m->s->prefetch / MAX(1, m->d.steps) * MIN(1, m->slots / m->d.items)) : 0;
    fetched_early *= m->k->prefetched + m->k->prefetched_beside * share_started_early(m);
    return transfer_cycles(m, m->d.memory_bytes * (1 - MIN(1, fetched_early))) * slowdown;
}

static double epilogue_cycles(const Model *m) {
    const Costs *k = m->k;
    const Demand *d = &m->d;
    double cycles = k->item + d->alu_after * k->after_alu * (m->groups > 1 ? 1 : k->alone) +
                    (d->stored - d->staged) * k->direct_per_byte + d->unaligned * k->unaligned_per_byte +
                    d->staged * (k->staged_per_byte + d->turned * k->turned_per_byte) +
                    d->chunks * (k->chunk + (m->s->staging == 1) * k->chunk_wait);
    if (d->reductions) cycles += k->ramp * (d->tensor + d->alu) / d->steps * (m->s->overlap ? k->ramp_overlapped : 1);
    if (d->peers > 1)
        cycles += k->exchange + d->peers * k->exchange_per_peer +
                  d->sum_bytes * k->exchange_per_byte * (d->peers - 1) / d->peers;
    return cycles;
}

static double edge_cycles(const Model *m) {
    const Costs *k = m->k;
    const Demand *d = &m->d;
    double early = share_started_early(m);
    double start = k->launch + (1 - early) * (k->setup + (d->cluster > 1) * k->cluster_setup) +
                   d->stage_bytes * k->first_stage_per_byte;
    double others = (d->launches - 1) * k->extra_launch + d->parts * k->part_per_byte / m->profile->sm_count +
                    transfer_cycles(m, 2 * d->packed) * k->packing;
    return others + start + m->after + d->stored * k->last_store_per_byte;
}

static double energy_cycles(const Model *m) {
    const Costs *k = m->k;
    const Demand *d = &m->d;
    double item = d->tensor_energy + (d->operand_bytes + d->received) * k->shared_energy + l2_bytes(m) * k->l2_energy +
                  d->requested * k->request_energy + (d->alu + d->alu_after) * k->alu_energy;
    return item * d->items / m->profile->sm_count + m->memory * k->memory_energy;
}

/* The best of thousands of predictions tends to be one that errs low. So a schedule must win by a margin if it has a
 * feature on which the model errs most. */
static double doubt(const Model *m) {
    if (!m->profile->products.count) return 1;
    const ProductProfile *first = &m->profile->products.at[0];
    const Schedule *s = m->s;
    const Costs *k = m->k;
    const Demand *d = &m->d;
    int rows = len_at(first->m, s), columns = len_at(first->n, s);
    bool converts = !first->chained && (first->computed[0] || first->computed[1]);
    double margin = 1;
    if (!is_power_of_two((int64_t)rows * columns)) margin += d->grouped ? k->doubt_ragged : k->doubt_odd;
    if (s->swap && rows % 64 == 0 && !converts) margin += k->doubt_swap;
    if (s->swap && rows > 64 && d->grouped) margin += k->doubt_ragged_swap;
    if (converts && (s->occupancy > 1 || s->warps > 8)) margin += k->doubt_converting;
    if (first->promoted && instruction_rows(first, s) < WARP_ROWS * s->warps) margin += k->doubt_across;
    if (s->occupancy > 1 && !m->profile->reduces_rows) margin += s->occupancy > 2 ? k->doubt_many : k->doubt_two;
    if (m->stages < 4 && !d->reductions) margin += k->doubt_shallow;
    if (m->stages > 8 && d->cluster == d->peers) margin += k->doubt_deep;
    if (s->warps > 12 && !d->reductions) margin += k->doubt_wide;
    if (d->peers > 2) margin += k->doubt_peers;
    if (d->grouped && !s->staging) margin += k->doubt_unstaged;
    return margin;
}

/* CTAs that run at once. A cluster of more than two lies within one GPC. These sizes explain where an H100's
 * times jump as a grid grows, and other cards are taken to be alike. */
static double room_for(const Model *m, int per_sm) {
    static const int gpcs[] = {8, 16, 16, 16, 16, 16, 18, 18}, calibrated_sms = 132;
    int cluster = m->d.cluster, sms = m->profile->sm_count, clusters = 0;
    for (int i = 0; cluster > 2 && i < COUNT(gpcs); i++) clusters += gpcs[i] * per_sm / cluster;
    clusters = cluster > 2 ? clusters * sms / calibrated_sms : sms * per_sm / cluster;
    return MAX(clusters, 1) * cluster;
}

static Estimate estimate_for(const Profile *profile, const Schedule *s, bool uneven) {
    const Target *target = profile->request->target;
    Model m = {profile,
               s,
               profile->costs,
               demand_of(profile, s, uneven),
               .groups = MAX(1, s->warps / 4),
               .width = MAX(1, target->f16_flops_per_clock / CALIBRATED_FLOPS)};
    if (m.d.grouped) m.d.registers = MAX(m.d.registers, m.d.sum_bytes / 4 / (s->warps * WARP_LANES) + RAGGED_REGISTERS);
    if (m.d.longest > 1) m.d.registers += MASK_REGISTERS;
    Estimate e = {.items = m.d.items,
                  .registers = (int)MIN(m.d.registers, 1 << 20) + WORKING_REGISTERS + m.d.grouped * GROUP_REGISTERS,
                  .register_limit = register_limit(target, s, m.d.widest_sum),
                  .stage_bytes = (int)MIN(m.d.stage_bytes, 1 << 30),
                  .stages = m.stages = stages_that_fit(&m)};
    m.sms = room_for(&m, 1), m.slots = room_for(&m, s->occupancy);
    m.memory = memory_cycles(&m);
    m.after = epilogue_cycles(&m);
    double cycles = overlapped((edge_cycles(&m) + grid_cycles(&m)) / m.k->boost, energy_cycles(&m), m.k->energy_clash);
    if (e.registers > e.register_limit) cycles *= first_spill + (e.registers - e.register_limit) * further_spill;
    bool fits = e.stages && (m.d.sum_columns + m.d.scale_columns) * s->occupancy <= TENSOR_COLUMNS;
    e.microseconds = cycles * doubt(&m) * (fits ? 1 : unfit) / target->clock_ghz / 1000;
    return e;
}

/* The sizes of groups decide how many rounds there are. A schedule that suits some middling size may suit neither the
 * even groups nor the uneven ones that occur, so it is judged on both. */
Estimate estimate_against(const Profile *profile, const Schedule *s, double rival_microseconds) {
    Estimate e = estimate_for(profile, s, false);
    if (profile->unevenness && e.microseconds < hopeless * rival_microseconds)
        e.microseconds *= pow(estimate_for(profile, s, true).microseconds / e.microseconds, profile->unevenness);
    return e;
}
