/* Predicts a schedule's time. An SM takes as long over a work item as the busiest of its tensor cores, its ALUs and its
 * path from L2, plus what cannot overlap; the grid takes a whole number of such rounds, or as long as device memory
 * needs. */
#include "passes/profile.h"

#include <math.h>

/* Cycles and bytes, as measured on an H100. */
static const struct {
    double launch, first_load, stage_turn, promotion, split_exchange;
    double l2_bytes_per_sm, l2_bytes_per_sm_shared, store_bytes_per_sm, shared_bytes, in_flight_bytes;
} costs = {1500, 1400, 90, 130, 900, 64, 40, 28, 128, 48 << 10};

enum { WORKING_REGISTERS = 36, ALU_LANES = 128, SPECIAL_LANES = 16 };

typedef struct {
    const Profile *profile;
    const Schedule *schedule;
    double items, cluster;
    double tensor, alu_inside, alu_after; /* cycles per item */
    double loaded, stored;                /* bytes per item, between L2 and the SM */
    double steps;                         /* of the innermost loop with a product */
    double registers, stage_bytes, other_bytes;
    double sum_columns, scale_columns; /* of tensor memory */
} Tally;

static double loop_trips(const Tally *t, int index) {
    const LoopProfile *loop = &t->profile->loops[index];
    const LoopPlan *plan = &t->schedule->loops[index];
    double trips = ceil(loop->extent / plan->size);
    if (loop->parallel) return ceil(trips / plan->cluster) * plan->cluster;
    return loop->only_sums ? ceil(trips / t->schedule->split) : trips;
}

/* How often one work item runs the body of a loop. */
static double times_per_item(const Tally *t, int index) {
    double times = 1;
    for (; index >= 0 && !t->profile->loops[index].parallel; index = t->profile->loops[index].parent)
        times *= loop_trips(t, index);
    return times;
}

static bool in_sequential_loop(const Tally *t, int index) { return index >= 0 && !t->profile->loops[index].parallel; }

static double carried_words(const Tally *t, int index) {
    double words = 0;
    for (; in_sequential_loop(t, index); index = t->profile->loops[index].parent)
        for (int i = 0; i < COUNT(t->profile->loops[index].carried); i++)
            words += volume_at(&t->profile->loops[index].carried[i], t->schedule);
    return words;
}

/* No card has measured this one: it counts instructions at their nominal rate, and bytes. False if the tile would not
 * get the atom. */
static bool tally_tensor_product(Tally *t, const ProductProfile *product) {
    const Schedule *s = t->schedule;
    const Atom *atom = product->atom;
    double m = len_at(s->swap ? product->n : product->m, s), k = len_at(product->k, s);
    double columns = len_at(s->swap ? product->m : product->n, s), n = ceil(columns / atom->n_step) * atom->n_step,
           blocks = ceil(m / TENSOR_LANES);
    if (atom->family != FAMILY_UMMA || s->mma != MMA_WGMMA || s->warps % 4 || m <= atom->m / 2.0) return false;
    double times = times_per_item(t, product->loop), bytes = k * product->bits / 8;
    double rows = m <= atom->m && !s->pair ? atom->m : blocks * TENSOR_LANES, sum = rows * n;
    double flops = t->profile->request->target->f16_flops_per_clock * product->rate;
    double cycles = MAX(2 * blocks * TENSOR_LANES * n * k / flops,
                        (rows + blocks * n / (s->pair + 1)) * bytes / costs.shared_bytes);
    for (int side = 0; side < 2; side++) {
        if (!product->computed[side ^ s->swap] && (side ? n == columns : rows == m)) continue;
        cycles +=
            (side ? n : rows) * k / 32 + 2 * costs.stage_turn; /* the consumers write it, and wait for the product */
        t->other_bytes += (side ? n : rows) * bytes;
    }
    bool read_back = product->promoted || product->read_back || product->chained;
    if (read_back) t->alu_inside += times * (sum / ALU_LANES + costs.promotion);
    if (t->profile->reduces_rows && rows < 16 * s->warps) cycles *= 2; /* warps share rows */
    t->tensor += times * cycles;
    t->steps = MAX(t->steps, times);
    t->sum_columns += blocks * n;
    if (atom->scale_run) t->scale_columns = (blocks + ceil(n / TENSOR_LANES)) * k / atom->scale_run;
    double words = carried_words(t, product->loop);
    t->registers =
        MAX(t->registers, (read_back ? words + (t->profile->reduces_rows ? 1.5 : 1.25) * sum : 1.25 * MAX(words, sum)) /
                              (s->warps * WARP_LANES));
    return true;
}

static void tally_product(Tally *t, const ProductProfile *product) {
    const Schedule *s = t->schedule;
    if (tally_tensor_product(t, product)) return;
    double m = len_at(s->swap ? product->n : product->m, s), n = len_at(s->swap ? product->m : product->n, s),
           k = len_at(product->k, s);
    double threads = s->warps * WARP_LANES, times = times_per_item(t, product->loop), reads;
    double flops = t->profile->request->target->f16_flops_per_clock * product->rate, fragments = 0;
    if (product->family == FAMILY_WGMMA && s->mma == MMA_WGMMA && s->warps % 4 == 0 && m > 32) {
        int groups = s->warps / 4, along_m = (int)gcd(groups, (int64_t)ceil(m / 64));
        m = ceil(m / 64) * 64;
        n = ceil(n * along_m / groups / 8) * 8 * groups / along_m;
        if (along_m < groups && t->profile->reduces_rows) flops /= 2;
        reads = m / 64 * n + (product->chained || product->computed[s->swap] ? 0 : m * groups / along_m);
        if (product->computed[!s->swap])
            t->alu_inside += times * (n * k / 32 + 200), t->other_bytes += n * k * product->bits / 8;
        if (product->computed[s->swap] && !product->chained) t->alu_inside += times * m * k * 2 / ALU_LANES;
        if (product->chained || product->computed[s->swap]) fragments = m * k * product->bits / 32 * groups / along_m;
    } else {
        double warp_rows = t->profile->reduces_rows ? MAX(16, m / s->warps) : MIN(m, sqrt(m * n / s->warps));
        m = ceil(m / 16) * 16;
        n = MAX(n, 8.0 * s->warps * 16 / m);
        reads = s->warps * (warp_rows + m * n / s->warps / warp_rows) * (product->family == FAMILY_FMA ? 8 : 1);
        if (product->family == FAMILY_WGMMA) flops *= 0.6;
        if (product->family == FAMILY_UMMA) flops /= product->atom->scale_run ? 4 * product->rate : 4;
        if (t->profile->reduces_rows && m < 16 * s->warps) flops /= 2;
        fragments = reads * 12 + (product->chained ? m * k * product->bits / 32 : 0);
        t->other_bytes += s->mainloop == MAINLOOP_PLAIN ? (m + n) * k * product->bits / 8 : 0;
    }
    double cycles = MAX(2 * m * n * k / flops, reads * k * product->bits / 8 / costs.shared_bytes),
           sum = m * n * product->sum_bits / 32;
    double scratch =
        carried_words(t, product->loop) < sum || (t->profile->reduces_rows && !product->chained && product->n.loop &&
                                                  product->loop == product->n.loop->index)
            ? sum
            : 0;
    if (product->promoted) {
        double promotion = ceil(k / 128) * (m * n / ALU_LANES + costs.promotion);
        cycles = s->warps > 4 || s->occupancy > 1 ? MAX(cycles, (cycles + promotion) / 2) * (1 + 16 / MIN(m, n) * 0.5)
                                                  : cycles + promotion;
        scratch = sum / threads > 96 ? sum / 2 : sum;
    }
    t->tensor += times * cycles;
    t->steps = MAX(t->steps, times);
    t->registers = MAX(t->registers, (carried_words(t, product->loop) + scratch + fragments) / threads);
}

static void tally_access(Tally *t, const AccessProfile *access) {
    const Profile *profile = t->profile;
    double bytes = volume_at(&access->elements, t->schedule) * elem_bits(access->param->elem) / 8,
           times = times_per_item(t, access->loop);
    if (access->writes) t->stored += bytes * times / t->schedule->split;
    if (access->writes || (profile->products.count && !access->operand)) return;
    int loop = access->loop;
    while (in_sequential_loop(t, loop) && loop < 64 && !(access->varies >> loop & 1))
        loop = profile->loops[loop].parent;
    double sharers = 1;
    for (int i = 0; i < MIN(profile->hir->loops.count, 64) && profile->loops[i].parallel; i++)
        if (!(access->varies >> i & 1)) sharers = MAX(sharers, t->schedule->loops[i].cluster);
    t->loaded += bytes * times_per_item(t, loop) / sharers;
    if (t->schedule->pair && sharers > 1) bytes /= 2;
    if (access->operand) *(in_sequential_loop(t, loop) ? &t->stage_bytes : &t->other_bytes) += bytes;
}

static Tally tally(const Profile *profile, const Schedule *schedule) {
    Tally t = {profile, schedule, schedule->split, schedule->split};
    for (int i = 0; i < profile->hir->loops.count && profile->loops[i].parallel; i++) {
        t.items *= loop_trips(&t, i);
        t.cluster *= schedule->loops[i].cluster;
    }
    EACH (product, profile->products) tally_product(&t, product);
    EACH (access, profile->accesses) tally_access(&t, access);
    EACH (work, profile->work) {
        double elements = volume_at(&work->words, schedule);
        double cycles =
            times_per_item(&t, work->loop) * elements * MAX(work->alu / ALU_LANES, work->special / SPECIAL_LANES);
        *(in_sequential_loop(&t, work->loop) ? &t.alu_inside : &t.alu_after) += cycles;
        t.registers = MAX(t.registers, elements / (schedule->warps * WARP_LANES));
    }
    return t;
}

static int register_limit(const Target *target, const Schedule *s) {
    int consumers = s->warps * (s->mainloop == MAINLOOP_PINGPONG ? 2 : 1),
        pool = SM_REGISTERS / WARP_LANES / s->occupancy;
    if (s->mainloop == MAINLOOP_PLAIN) return MIN(THREAD_REGISTERS, pool / consumers / 8 * 8);
    if (!target_has(target, CAP_TMA) || consumers <= 4)
        return MIN(THREAD_REGISTERS, pool / 8 / ((consumers + 7) / 4 * 4) * 8 *
                                         (target_has(target, CAP_TMA) && s->occupancy > 1 ? 4 : 3) / 3);
    return (pool / (consumers + 4) / 8 * 8 * (consumers + 4) - 4 * (consumers > 8 ? 32 : 40)) / consumers / 8 * 8;
}

static double memory_cycles(const Profile *profile) {
    const Target *target = profile->request->target;
    double bytes = 0;
    EACH (param, profile->hir->params) bytes += (*param)->rank ? tensor_bytes(profile, *param) : 0;
    return bytes / target->memory_gb_per_s * target->clock_ghz;
}

Estimate estimate(const Profile *profile, const Schedule *s) {
    const Target *target = profile->request->target;
    Tally t = tally(profile, s);
    Estimate e = {.items = t.items,
                  .registers = (int)MIN(t.registers, 1 << 20) + WORKING_REGISTERS,
                  .register_limit = register_limit(target, s)};
    int teams = s->mainloop == MAINLOOP_PINGPONG ? 2 : 1, groups = MAX(1, s->warps * teams * s->occupancy / 4);
    double room = MIN(target->shared_bytes, target->shared_bytes_per_sm / s->occupancy - 1024) - t.other_bytes;
    if (s->staging && t.stored) room -= MIN(t.stored, 2048.0 * s->warps * s->staging) * teams;
    e.stage_bytes = (int)MIN(t.stage_bytes, 1 << 30);
    e.stages = s->mainloop == MAINLOOP_PLAIN || !t.stage_bytes ? room > 0
                                                               : (int)MIN(s->depth, MAX(room - 512, 0) / t.stage_bytes);

    /* Clusters past two strand some SMs. */
    double sms = t.cluster > 2 ? floor(profile->sm_count * 0.91 / t.cluster) * t.cluster : profile->sm_count;
    double rounds = ceil(t.items / MAX(sms, 1)), busy = MIN(1, t.items / MAX(rounds, 1) / profile->sm_count);
    double in_flight =
        t.stage_bytes ? MIN(1, (e.stages - 0.5) * t.stage_bytes * s->occupancy / (1.5 * costs.in_flight_bytes)) : 1;
    double path = MIN(costs.l2_bytes_per_sm, costs.l2_bytes_per_sm_shared / MAX(busy, 0.01)) * MAX(in_flight, 0.05);
    if (t.sum_columns) path *= 2; /* assumed to have grown with the tensor cores */
    double compute = MAX(t.tensor, t.alu_inside) + MIN(t.tensor, t.alu_inside) / (s->overlap ? 2 * groups : groups) +
                     t.steps * costs.stage_turn / groups / groups;
    double main = s->mainloop == MAINLOOP_PLAIN
                      ? compute + t.loaded / path + t.steps * costs.first_load / 2 / s->occupancy
                      : pow(pow(compute, 6) + pow(t.loaded / path, 6), 1.0 / 6);
    double after = t.alu_after + t.stored / costs.store_bytes_per_sm / (s->staging ? 2 : 1) +
                   (s->split > 1 ? costs.split_exchange + t.registers * s->warps * 4 : 0);
    bool two_sums = t.sum_columns && s->accumulators != 1 && 2 * t.sum_columns + t.scale_columns <= TENSOR_COLUMNS;
    double item = teams * s->occupancy > 1 || two_sums ? MAX(main, after) + MIN(main, after) / 4 : main + after;
    if (t.stage_bytes && e.stages < 3 && s->mainloop != MAINLOOP_PLAIN) item *= e.stages == 2 ? 1.15 : 2;
    double working = rounds * item + (main + after - item), memory = memory_cycles(profile);
    double cycles = costs.launch + costs.first_load + pow(pow(working, 6) + pow(memory, 6), 1.0 / 6);
    if (e.registers > e.register_limit) cycles *= 4.0 * e.registers / e.register_limit;
    if (e.stages < 1 || t.sum_columns + t.scale_columns > TENSOR_COLUMNS) cycles *= 100;
    e.microseconds = cycles / target->clock_ghz / 1000;
    return e;
}
