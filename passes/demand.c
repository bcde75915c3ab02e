/* Counts a work item's products, other work and traffic from the profile, by the rules that the passes will follow. */
#include "passes/demand.h"

#include <math.h>

enum { GROUP_WARPS = 4, GROUP_ROWS = 64, LINE_BYTES = 128, ROOMY_REGISTERS = 96, CROWDED_REGISTERS = 128 };

typedef struct {
    const Profile *profile;
    const Schedule *schedule;
    const Costs *costs;
    bool uneven;
    double times[PROFILED_LOOPS];  /* that an item runs a loop's body */
    double filled[PROFILED_LOOPS]; /* the share of its tiles that lies inside its bounds */
    double tiles[PROFILED_LOOPS];  /* of a clause, counting clusters */
    int store_rows;                /* that the team's threads span at once */
    Demand *demand;
} Tally;

static double round_to(double value, double step) { return ceil(value / step) * step; }
static bool is_sequential(const Tally *t, int loop) { return loop >= 0 && !t->profile->loops[loop].parallel; }
static double times_of(const Tally *t, int loop) { return loop < 0 ? 1 : t->times[MIN(loop, PROFILED_LOOPS - 1)]; }
static double filled_of(const Tally *t, int loop) { return t->filled[MIN(loop, PROFILED_LOOPS - 1)]; }
static double filled_along(const Tally *t, Len len) { return len.loop ? filled_of(t, len.loop->index) : 1; }

static bool is_ragged(const Tally *t, Len len) { return len.loop && t->profile->loops[len.loop->index].ragged; }

static void tally_loop(Tally *t, int index) {
    const LoopProfile *loop = &t->profile->loops[index];
    const Schedule *s = t->schedule;
    int cluster = loop->parallel ? s->loops[index].cluster : 1, split = loop->only_sums ? s->split : 1;
    double step = s->loops[index].size * cluster * split, extent = MAX(1, loop->extent), trips = ceil(extent / step);
    if (loop->follows >= 0) {
        extent = extent / filled_of(t, loop->follows) + s->loops[loop->follows].size / 2.0;
        bool misfit = s->loops[loop->follows].size % (int)step;
        trips = extent / step + misfit * 0.5;
        t->demand->stalls += misfit * t->costs->misfit;
        double rows = s->loops[loop->follows].size;
        t->demand->alu += rows * (MAX(step, rows) * t->costs->diagonal + extent * t->costs->off_diagonal);
        t->demand->longest = MAX(1, ceil(2 * loop->extent / step) / trips);
    } else if (loop->ragged) {
        t->demand->grouped |= loop->parallel;
        if (t->uneven) trips = 1 / (1 - exp(-step / extent)); /* the mean, if their lengths are exponential */
    }
    trips = MAX(trips, 1);
    t->filled[index] = MIN(1, extent / (trips * step));
    t->times[index] = loop->parallel ? 1 : trips * times_of(t, loop->parent);
    t->tiles[index] = trips;
    if (loop->parallel) t->demand->items *= trips * cluster, t->demand->cluster *= cluster;
}

static double carried_words(const Tally *t, int index) {
    double words = 0;
    for (; is_sequential(t, index); index = t->profile->loops[index].parent)
        for (const Volume *tile = t->profile->loops[index].carried, *end = tile + CARRIED_TILES;
             tile < end && tile->constant; tile++)
            words += volume_at(tile, t->schedule);
    return words;
}

/* A product as the instructions see it: swapped, padded and spread over the team. */
typedef struct {
    Len rows, columns;
    double m, n, k;
    double slowdown;
    double reads;        /* rows of K elements that come from shared memory */
    double fragments;    /* words of operands in registers */
    double instructions; /* of one warp */
    int across;          /* warpgroups that share a row */
} Shape;

static void spread_over_groups(Tally *t, const ProductProfile *product, Shape *shape) {
    const Schedule *s = t->schedule;
    double times = times_of(t, product->loop), blocks = ceil(shape->m / GROUP_ROWS), k = shape->k;
    int groups = s->warps / GROUP_WARPS, along_m = (int)gcd(groups, (int64_t)blocks), along_n = groups / along_m;
    bool padded = blocks * GROUP_ROWS > shape->m;
    bool a_in_registers = product->computed[s->swap] || (product->chained && !s->swap) || padded;
    shape->across = along_n;
    shape->m = blocks * GROUP_ROWS;
    shape->n = round_to(shape->n, 8 * along_n);
    shape->reads = blocks * shape->n + (a_in_registers && product->chained ? 0 : shape->m * along_n);
    shape->instructions = blocks / along_m * k * product->bits / 256;
    if (along_n > 1 && a_in_registers) shape->slowdown = 2;
    if (along_n > 1 && product->chained) t->demand->stalls += times * t->costs->handover;
    if (a_in_registers) shape->fragments = shape->m * k * product->bits / 32 * along_n;
    if (a_in_registers && !product->chained) {
        t->demand->alu += times * (shape->m * along_n * k * t->costs->conversion + t->costs->conversion_step);
        t->demand->stalls += times * t->costs->conversion_stall;
    }
    if (product->computed[s->swap] && !product->chained && padded)
        t->demand->stalls += times * shape->m * k * t->costs->padded_conversion;
    if (product->computed[!s->swap]) {
        t->demand->alu += times * shape->n * k * (t->costs->conversion + t->costs->rewrite);
        t->demand->stalls += 2 * times * t->costs->conversion_stall;
        shape->fragments += shape->n * k * product->bits / 32;
        t->demand->other_bytes += shape->n * k * product->bits / 8;
        shape->slowdown *= 1.5; /* every warp waits for the rewritten tile */
    }
    t->demand->widest_sum =
        MAX(t->demand->widest_sum, (int)shape->n / along_n * product->sum_bits / 64 /
                                       (product->promoted && shape->n > 2 * ROOMY_REGISTERS ? 2 : 1));
    t->store_rows = GROUP_ROWS * along_m;
}

/* No card has timed this one: it counts instructions at their nominal rate, and bytes. */
static void spread_over_tensor_memory(Tally *t, const ProductProfile *product, Shape *shape) {
    const Schedule *s = t->schedule;
    const Atom *atom = product->atom;
    Demand *d = t->demand;
    double times = times_of(t, product->loop), blocks = ceil(shape->m / TENSOR_LANES), given = shape->m;
    double rows = shape->m = given <= atom->m && !s->pair ? atom->m : blocks * TENSOR_LANES;
    double columns = shape->n, n = shape->n = round_to(columns, atom->n_step);
    shape->slowdown = blocks * TENSOR_LANES / rows;
    if (t->profile->reduces_rows && rows < WARP_ROWS * s->warps) shape->slowdown *= 2; /* warps share rows */
    shape->reads = rows + blocks * n / (s->pair + 1);
    shape->fragments = rows * n / (t->profile->reduces_rows ? 2 : 4); /* on their way out of tensor memory */
    for (int side = 0; side < 2; side++) {
        if (!product->computed[side ^ s->swap] && (side ? n == columns : rows == given)) continue;
        d->tensor +=
            times * ((side ? n : rows) * shape->k * t->costs->rewrite + 2 * t->costs->drain); /* nothing hides it */
        d->other_bytes += (side ? n : rows) * shape->k * product->bits / 8;
    }
    if (s->mainloop == MAINLOOP_PLAIN) /* the operands pass through registers, with their addresses */
        shape->fragments = MAX(shape->fragments, 2 * (given + columns) * shape->k * product->bits / 32);
    d->sum_columns += blocks * n;
    if (atom->scale_run) d->scale_columns = (blocks + ceil(n / TENSOR_LANES)) * shape->k / atom->scale_run;
    t->store_rows = TENSOR_LANES;
}

static void spread_over_warps(Tally *t, const ProductProfile *product, Shape *shape) {
    const Schedule *s = t->schedule;
    bool keeps_rows = t->profile->reduces_rows;
    double m = shape->m = round_to(shape->m, 16), n = shape->n = MAX(shape->n, 8.0 * s->warps * 16 / m);
    double warp_rows = MAX(16, keeps_rows ? m / s->warps : MIN(m, sqrt(m * n / s->warps)));
    shape->reads = (s->warps * warp_rows + m * n / warp_rows) * (product->family == FAMILY_FMA ? 8 : 1);
    shape->fragments = shape->reads * 12 + (product->chained ? m * shape->k * product->bits / 32 : 0);
    shape->instructions = 2 * shape->k * product->bits / 256;
    if (product->family == FAMILY_WGMMA) shape->slowdown = t->costs->sync_slowdown * (product->bits == 8 ? 2 : 1);
    if (product->family == FAMILY_UMMA) shape->slowdown = product->atom->scale_run ? 4 * product->rate : 4;
    if (keeps_rows && m < WARP_ROWS * s->warps) shape->slowdown *= 2;
    if (product->chained && m < WARP_ROWS * s->warps) /* the cost was fitted with eight warps */
        t->demand->stalls += times_of(t, product->loop) * t->costs->handover * s->warps / 8;
    if (!is_power_of_two((int)m) && !is_power_of_two((int)n)) shape->slowdown *= 1.2; /* warps cannot share it evenly */
    if (s->mainloop == MAINLOOP_PLAIN) t->demand->other_bytes += (m + n) * shape->k * product->bits / 8;
    for (int side = 0; side < 2; side++) { /* every warp converts what it reads */
        if (!product->computed[side ^ s->swap] || product->chained) continue;
        double elements = (side ? m * n / warp_rows : s->warps * warp_rows) * shape->k;
        t->demand->alu += times_of(t, product->loop) * elements * t->costs->conversion * t->costs->sync_conversion;
        if (product->combined[side ^ s->swap] && product->family != FAMILY_FMA) /* it holds a whole stage of them */
            shape->fragments += elements * product->bits / 32;
    }
    t->demand->stalls += times_of(t, product->loop) * t->costs->sync_stall;
    t->store_rows = (int)m;
}

/* Gives the words of the scratch sum. */
static double tally_promotion(Tally *t, const ProductProfile *product, const Shape *shape) {
    double elements = shape->m * shape->n, strips = times_of(t, product->loop) * ceil(shape->k / PROMOTION_DEPTH);
    int run = shape->columns.loop ? t->profile->loops[shape->columns.loop->index].scale_run : 0;
    int passes = elements / (t->schedule->warps * WARP_LANES) > ROOMY_REGISTERS ? 2 : 1;

    int64_t straddles = run && run % (int)shape->n && (int)shape->n % run ? (int)shape->n / gcd((int)shape->n, run) : 0;
    /* Where warpgroups split a tile that straddles runs, no stretch of columns is sure to share a factor. */
    bool by_column = run && (run < GROUP_ROWS || (straddles && shape->across > 1));
    t->demand->alu += strips * elements *
                      (t->costs->promotion + (by_column ? t->costs->column_scale : straddles * t->costs->straddle));
    t->demand->stalls += strips * passes * (t->schedule->overlap ? t->costs->leading_stall : t->costs->promotion_stall);
    t->demand->promotes = true;
    return elements / passes + by_column * shape->n * t->schedule->warps * WARP_LANES / 8;
}

static void tally_product(Tally *t, const ProductProfile *product) {
    const Schedule *s = t->schedule;
    Demand *d = t->demand;
    Len rows = s->swap ? product->n : product->m, columns = s->swap ? product->m : product->n;
    Shape shape = {rows, columns, len_at(rows, s), len_at(columns, s), len_at(product->k, s), .slowdown = 1};
    double times = times_of(t, product->loop), filled = filled_along(t, rows) * filled_along(t, columns);
    double useful = shape.m * shape.n * (filled + (1 - filled) * t->costs->padding_energy);
    bool in_groups = runs_in_groups(product, s);
    if (!in_groups) spread_over_warps(t, product, &shape);
    else if (product->family == FAMILY_UMMA) spread_over_tensor_memory(t, product, &shape);
    else spread_over_groups(t, product, &shape);

    double per_element = times * 2 * shape.k / (t->profile->request->target->f16_flops_per_clock * product->rate);
    double cycles = per_element * shape.m * shape.n * shape.slowdown, sum = shape.m * shape.n * product->sum_bits / 32;
    d->tensor += cycles;
    d->rings += product->chained;
    bool leads = d->leads = s->overlap && products_can_lead(t->profile);
    d->chained_tensor += (in_groups && (product->chained || leads)) * cycles;
    d->tensor_energy +=
        per_element * useful * t->costs->tensor_energy * (product->bits == 8 ? t->costs->narrow_energy : 1);
    d->operand_bytes += times * shape.reads * shape.k * product->bits / 8;
    d->stage_lines = MAX(d->stage_lines, shape.k * product->bits / 8 / LINE_BYTES);
    d->instructions += times * shape.instructions;
    d->steps = MAX(d->steps, times);

    double scratch = product->promoted ? tally_promotion(t, product, &shape) : product->accumulates ? 0 : sum;
    if (!product->promoted && (!product->accumulates || (product->chained && !s->overlap)))
        d->stalls += times * t->costs->drain;
    if (product->chained) d->alu += times * shape.m * t->costs->row;
    double carried = carried_words(t, product->loop);
    /* Under `overlap` a chained product's A stays in registers while the first product runs again. */
    double handover = leads ? scratch : s->overlap && !product->accumulates ? sum * 3 / 4 : 0;
    double held = (MAX(carried + scratch, sum) + shape.fragments + handover) / (s->warps * WARP_LANES);
    if (leads) held += MAX(0, held - CROWDED_REGISTERS) / 3; /* as pressure.c counts them */
    d->registers = MAX(d->registers, held);
    d->sum_bytes = MAX(d->sum_bytes, 4 * carried);
}

static double filled_share(const Tally *t, const Volume *volume) {
    double share = 1;
    for (int i = 0; i < volume->count; i++) share *= filled_of(t, volume->loops[i]);
    return share;
}

static double line_bytes(const Tally *t, const AccessProfile *access) {
    int bytes = len_at(access->row, t->schedule) * access->bits / 8;
    return bytes ? MIN(bytes & -bytes, LINE_BYTES) : 1;
}

/* These two give the bytes that an item moves. */
static double tally_store(Tally *t, const AccessProfile *access, double bytes) {
    const Schedule *s = t->schedule;
    Demand *d = t->demand;
    double line = line_bytes(t, access), filled = filled_share(t, &access->elements);
    const ProductProfile *first = t->profile->products.count ? t->profile->products.at : NULL;
    d->turned = first && access->row.loop && access->row.loop == (s->swap ? first->n : first->m).loop;
    bool parts = s->split > d->peers; /* they are stored in its place */
    if (parts) bytes *= 32.0 / access->bits;
    double total = bytes * times_of(t, access->loop) / d->peers, staged = s->staging && d->peers == 1 && line >= 32;
    if (!access->mappable && !parts)
        d->unaligned += total * (len_at(access->row, s) % 64 || d->turned ? t->costs->narrow_unaligned : 1);
    if (staged) {
        double chunk = MIN(bytes, d->turned ? len_at(access->across, s) * line : t->store_rows * line);
        d->other_bytes += MIN(bytes, chunk * s->staging) * (s->mainloop == MAINLOOP_PINGPONG ? 2 : 1);
        if (is_ragged(t, access->across)) staged = filled;
        d->staged += staged * total;
        d->chunks += staged * total / chunk;
    }
    d->stored += total * (staged ? 1 : filled);
    return total * filled;
}

/* Of `count` clusters in a row, how many read the same tile. Within a band the last clause but one moves fastest. */
static double readers_among(const Tally *t, const AccessProfile *access, double count) {
    int column = MIN(t->profile->clause_count, PROFILED_LOOPS) - 1, row = column - 1;
    if (column < 0) return 1;
    double height = row < 0 ? 1 : MAX(1, t->schedule->band / t->schedule->loops[row].cluster);
    if (row >= 0) height = MIN(MIN(t->tiles[row], count), MAX(height, count / t->tiles[column]));
    double width = MIN(t->tiles[column], count / height);
    return (row < 0 || access->varies & loop_bit(row) ? 1 : height) * (access->varies & loop_bit(column) ? 1 : width);
}

/* The SMs of a GPC share a request for the same line if they make it at about the same time. The GPU gives each GPC
 * consecutive CTAs, but deals clusters out to all in turn. */
static double share_merged(const Tally *t, const AccessProfile *access, bool multicast) {
    const Costs *k = t->costs;
    const Demand *d = t->demand;
    double wave = MIN(d->items, t->profile->sm_count * t->schedule->occupancy) / d->cluster;
    double near = d->cluster == 1 ? readers_among(t, access, k->neighbours)
                                  : 1 + (readers_among(t, access, wave) - 1) * k->dealt_together;
    double apart = MIN(1, multicast ? k->multicast_apart : d->cluster > 1 ? k->cluster_apart : k->apart);
    return (1 - apart) * (1 - 1 / near);
}

/* Bytes that come from device memory again: for readers that miss at once, and for those that come after L2 has
 * dropped the tile. */
static double bytes_refetched(const Tally *t, const AccessProfile *access, double readers) {
    const Costs *k = t->costs;
    const Demand *d = t->demand;
    double l2 = (double)t->profile->request->target->l2_bytes, bytes = access->tensor_bytes;
    if (readers <= 1) return 0;
    double at_once =
        readers_among(t, access, MIN(d->items, t->profile->sm_count * t->schedule->occupancy) / d->cluster);
    int row = t->profile->clause_count - 2;
    bool in_band = row >= 0 && row < PROFILED_LOOPS && access->varies & loop_bit(row);
    int height = in_band ? t->schedule->band / t->schedule->loops[row].cluster : 0;
    double between = in_band ? bytes * MIN(1, height / t->tiles[row]) : bytes;
    for (int i = 0; i < row; i++) between /= t->tiles[MIN(i, PROFILED_LOOPS - 1)];
    double dropped = MIN(1, MAX(0, between / l2 / k->retained - 1));
    return bytes * (MIN(readers - 1, 1) * MIN(1, bytes / l2 * 4) * (d->cluster > 1 ? k->refetch : k->near_refetch) +
                    MAX(0, readers / at_once - 1) * dropped * k->reread);
}

/* TMA makes up the rows past a tensor's end far more slowly than it loads the others. A tile at the edge sets the pace
 * if there is one round, and else counts for its share. */
static double rows_outside(const Tally *t, const AccessProfile *access) {
    int clause = access->across.loop ? access->across.loop->index : PROFILED_LOOPS;
    if (clause >= MIN(t->profile->clause_count, PROFILED_LOOPS) || is_ragged(t, access->across)) return 0;
    double all = t->tiles[clause] * t->schedule->loops[clause].cluster, worst = MIN(1, (1 - t->filled[clause]) * all);
    double rounds = t->demand->items / t->profile->sm_count / t->schedule->occupancy;
    return worst * MIN(1, MAX(1 / rounds, t->costs->edge_weight / all));
}

static double tally_load(Tally *t, const AccessProfile *access, double bytes) {
    const Profile *profile = t->profile;
    Demand *d = t->demand;
    int loop = access->loop, sharers = 1;
    while (is_sequential(t, loop) && !(access->varies & loop_bit(loop))) loop = profile->loops[loop].parent;
    for (int i = 0; d->cluster > 1 && access->operand && i < profile->clause_count; i++)
        if (!(access->varies & loop_bit(i))) sharers = MAX(sharers, t->schedule->loops[i].cluster);
    if (t->schedule->pair && sharers > 1) bytes /= 2, sharers = 1; /* each CTA holds only its half */
    double times = times_of(t, loop), wanted = bytes * times * filled_share(t, &access->elements);
    if (access->operand || !profile->products.count) {
        double line = line_bytes(t, access), asked = wanted / sharers;
        if (!access->mappable && !access->operand) asked *= t->costs->odd_rows; /* an operand is packed */
        d->received += bytes * times;
        d->requested += asked;
        double merged = asked * share_merged(t, access, sharers > 1),
               padding = MAX(0, bytes * times - wanted) / sharers;
        d->fetched += asked - merged + (is_ragged(t, access->across) ? 0 : padding * t->costs->outside_l2);
        d->merged += merged;
        d->lines += bytes * times / line / sharers * (1 + rows_outside(t, access) * t->costs->outside);
        d->memory_bytes += bytes_refetched(t, access, wanted / sharers * d->items / MAX(1, access->tensor_bytes));
        d->boxes += times * len_at(access->row, t->schedule) * access->bits / 8 / line;
    } else if (is_sequential(t, loop)) {
        d->boxes += times;
    }
    if (access->operand) *(is_sequential(t, loop) ? &d->stage_bytes : &d->other_bytes) += bytes;
    else if (profile->products.count && is_sequential(t, loop)) d->stage_bytes += round_to(bytes, LINE_BYTES);
    return wanted;
}

static void tally_access(Tally *t, const AccessProfile *access) {
    Demand *d = t->demand;
    double bytes = volume_at(&access->elements, t->schedule) * access->bits / 8 / access->repeats;
    double moved = (access->writes ? tally_store : tally_load)(t, access, bytes) * d->items;
    d->memory_bytes += MIN(moved, access->tensor_bytes) * (access->writes ? t->costs->write_weight : 1);
    if (access->operand && (access->packed || !access->mappable)) d->launches++, d->packed += access->tensor_bytes;
    d->evicts |= t->schedule->params[access->param->index].cache == HINT_EVICT_FIRST;
}

/* Such work is done on packed pairs, a fragment at a time. */
static bool prepares_operand(const Profile *profile, const WorkProfile *work) {
    EACH (product, profile->products)
        for (int i = 0; product->k.loop && !product->chained && i < work->words.count; i++)
            if (work->words.loops[i] == product->k.loop->index) return true;
    return false;
}

static void tally_work(Tally *t, const WorkProfile *work) {
    Demand *d = t->demand;
    double elements = volume_at(&work->words, t->schedule), times = times_of(t, work->loop);
    double cycles = times * elements * MAX(work->alu * t->costs->alu, work->special * t->costs->special);
    if (prepares_operand(t->profile, work)) cycles *= t->costs->operand_work;
    else d->registers = MAX(d->registers, elements / (t->schedule->warps * WARP_LANES));
    if (!is_sequential(t, work->loop)) return (void)(d->alu_after += cycles / t->schedule->split);
    d->alu += cycles;
    if (t->profile->reduces_rows) d->reductions = MAX(d->reductions, times);
    d->nested |= times < d->steps;
}

Demand demand_of(const Profile *profile, const Schedule *schedule, bool uneven) {
    bool apart = sums_apart(profile->hir, profile->request->target, schedule);
    int peers = apart ? 1 : schedule->split;
    Demand demand = {schedule->split, peers, peers, .longest = 1, .rings = 1, .launches = 1 + apart};
    Tally t;
    t.profile = profile, t.schedule = schedule, t.costs = profile->costs, t.demand = &demand, t.store_rows = GROUP_ROWS;
    t.uneven = uneven;
    for (int i = 0; i < MIN(profile->hir->loops.count, PROFILED_LOOPS); i++) tally_loop(&t, i);
    EACH (product, profile->products) tally_product(&t, product);
    EACH (access, profile->accesses) tally_access(&t, access);
    EACH (work, profile->work) tally_work(&t, work);
    int row = MIN(profile->clause_count, PROFILED_LOOPS) - 2;
    if (row >= 0) demand.last_band = (fmod(t.tiles[row] - 1, schedule->band) + 1) * t.tiles[row + 1];
    if (apart) demand.parts = demand.items * demand.sum_bytes;
    return demand;
}
