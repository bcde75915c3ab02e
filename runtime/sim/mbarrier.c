/* mbarriers, and the pending work that signals them.
 * An mbarrier's eight bytes hold a tag and its number in the cluster, so one that was overwritten is noticed. */
#include "runtime/sim/machine.h"

enum { TAG_LIVE = 0x6D626172, TAG_INVALID = 0x6D626178, MAX_COUNT = (1 << 20) - 1 };

struct SimMbarrier {
    uint32_t address, actor;
    int32_t expected, arrivals_left, bytes_left;
    uint32_t phases, first_phase; /* completed ever, and before the latest init */
    bool wanted;                  /* some warp is blocked on this phase */
    Clock gathering, released;
};

static Mbarrier *tagged(const Cluster *c, Place place, uint32_t tag) {
    uint32_t words[2];
    memcpy(words, place.bytes, sizeof words);
    if (words[0] != tag || words[1] >= (uint32_t)c->mbarriers.count) return NULL;
    Mbarrier *barrier = c->mbarriers.at[words[1]];
    return barrier->address == shared_address(place.cta, place.offset) ? barrier : NULL;
}

/* Generic and shared addresses agree in their low 32 bits. */
static Place locate(Warp *w, SimSpace space, uint32_t address) {
    return sim_locate(w, space == SPACE_SHARED ? SPACE_SHARED : SPACE_CLUSTER, address, 8, 8);
}

static Mbarrier *find(const Access *access, Place place) {
    Warp *w = access->warp;
    Mbarrier *barrier = tagged(w->cluster, place, TAG_LIVE);
    if (!barrier)
        sim_report(
            w,
            "there is no mbarrier at shared byte %u of the CTA of rank %u: it is not initialised yet, or was overwritten",
            place.offset - SHARED_BASE, place.cta->rank);
    const Cell *cell = &place.cta->cells[place.offset / 16];
    if (cell->quarters) cell = &cell->quarters[place.offset % 16 / 4];
    if (w->cluster->checked && cell->write.time > access->clock[cell->write.actor].seen)
        sim_report(
            w,
            "race on the mbarrier at shared byte %u: no barrier orders this after its initialisation\n  note: %s: initialised here",
            place.offset - SHARED_BASE,
            sim_place(w->cluster->kernel, &w->cluster->kernel->code.at[cell->write.pc]).text);
    return barrier;
}

static void require_live(const Warp *w, const Cta *cta) {
    if (!cta->live_warps) sim_report(w, "the CTA of rank %u exits while this still needs its shared memory", cta->rank);
}

static void update(Warp *w, Mbarrier *barrier, const Knowledge *clock, int arrivals, int64_t bytes) {
    Cluster *c = w->cluster;
    if (arrivals < 0 || arrivals > barrier->arrivals_left)
        sim_report(w, "too many arrivals: this makes %d, but the mbarrier's phase needs only %d more of its %d",
                   arrivals, barrier->arrivals_left, barrier->expected);
    bytes += barrier->bytes_left;
    if (bytes > MAX_COUNT || bytes < -MAX_COUNT) sim_report(w, "an mbarrier cannot count %lld bytes", (long long)bytes);
    sim_join(c, barrier->gathering, clock);
    barrier->arrivals_left -= arrivals;
    barrier->bytes_left = (int32_t)bytes;
    c->events++;
    if (barrier->arrivals_left || barrier->bytes_left) return;
    barrier->gathering[barrier->actor].seen = ++barrier->phases;
    sim_copy_clock(c, barrier->released, barrier->gathering);
    barrier->arrivals_left = barrier->expected;
    barrier->wanted = false;
}

static Mbarrier *create(Warp *w, Place place) {
    Cluster *c = w->cluster;
    Mbarrier *barrier = NEW(&c->arena, Mbarrier);
    *barrier = (Mbarrier){shared_address(place.cta, place.offset), sim_new_actor(w, ACTOR_MBARRIER),
                          .gathering = sim_new_clock(c), .released = sim_new_clock(c)};
    memcpy(place.bytes + 4, &c->mbarriers.count, 4);
    PUSH(&c->arena, c->mbarriers, barrier);
    return barrier;
}

static void initialise(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        Place place = locate(w, SPACE_SHARED, address_of(w, in->op, l));
        uint32_t count = row(w, &in->op[1])[l];
        if (count < 1 || count > MAX_COUNT) sim_report(w, "an mbarrier cannot count %u arrivals", count);
        Access access = sim_access(w, ANY_LANE, WRITES);
        sim_touch(&access, place, 8);
        Mbarrier *barrier = tagged(w->cluster, place, TAG_LIVE);
        if (!barrier) barrier = tagged(w->cluster, place, TAG_INVALID);
        if (!barrier) barrier = create(w, place);
        memcpy(place.bytes, &(uint32_t){TAG_LIVE}, 4);
        barrier->expected = barrier->arrivals_left = (int32_t)count;
        barrier->bytes_left = 0;
        barrier->first_phase = barrier->phases;
    }
}

static void invalidate(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        Place place = locate(w, SPACE_SHARED, address_of(w, in->op, l));
        Access access = sim_access(w, l, READS);
        find(&access, place);
        memcpy(place.bytes, &(uint32_t){TAG_INVALID}, 4);
    }
}

enum { ARRIVES = 1, EXPECTS = 2, COMPLETES = 4, DROPS = 8 };

/* in->mode says what the instruction does. Only an arrival has a result, so only there is the address second. */
static void signal_barrier(Warp *w, const Instr *in) {
    int at = in->mode & ARRIVES;
    Access access = sim_access(w, ANY_LANE, WRITES);
    FOR_BITS (l, w->mask) {
        Place place = locate(w, in->space, address_of(w, arg(in, at), l));
        require_live(w, place.cta);
        Mbarrier *barrier = find(&access, place);
        if (place.cta != w->cta) sim_visit(&access, place.cta);
        int64_t operand = in->args > at + 1 ? row(w, arg(in, at + 1))[l] : 1;
        int arrivals = !at ? 0 : in->mode & EXPECTS ? 1 : (int)operand;
        if (at) set_value(w, in->op, l, barrier->phases - barrier->first_phase);
        if (in->mode & DROPS) barrier->expected -= arrivals;
        update(w, barrier, w->clock, arrivals, in->mode & EXPECTS ? operand : in->mode & COMPLETES ? -operand : 0);
    }
    w->clock[w->actor].seen++;
}

static void decode_signal(Decoder *d) {
    static const int modes[] = {0, ARRIVES, ARRIVES | DROPS, EXPECTS, COMPLETES};
    Instr *in = d->in;
    for (int word; (word = sim_take(d, "arrive|arrive_drop|expect_tx|complete_tx"));) in->mode |= modes[word];
    sim_require(d, in->mode, "it does not know that operation on an mbarrier");
    in->space = sim_take_space(d);
    sim_operands(d, !(in->mode & ARRIVES) ? "as" : in->mode & EXPECTS ? "das" : "da?s");
}

/* A state from mbarrier.arrive is its phase's number, so it tests like a parity. */
static void wait(Warp *w, const Instr *in) {
    Access access = sim_access(w, ANY_LANE, READS);
    const uint32_t *bases = row(w, arg(in, 1)), *parities = row(w, arg(in, 2));
    uint32_t passed[LANES] = {0}, running = w->mask;
    for (uint32_t left = running, same; left; left &= ~same) {
        int lane = __builtin_ctz(left);
        same = 0;
        FOR_LANES (l)
            same |= -(uint32_t)((bases[l] == bases[lane]) & (parities[l] == parities[lane])) & sim_lane_bits[l] & left;
        Place place = locate(w, SPACE_SHARED, address_of(w, arg(in, 1), lane));
        Mbarrier *barrier = find(&access, place);
        uint32_t phase = barrier->phases - barrier->first_phase;
        if ((phase ^ parities[lane]) & 1) {
            sim_join(w->cluster, w->clock, barrier->released);
            sim_lanes_meet(w);
            FOR_LANES (l) passed[l] |= (same & sim_lane_bits[l]) != 0;
        } else if (same & w->impatient) {
            w->impatient &= ~same;
        } else {
            barrier->wanted = true;
            sim_block(
                w, same,
                "waits for phase %u of the mbarrier at shared byte %u, which lacks %d of %d arrivals and %d bytes",
                phase, place.offset - SHARED_BASE, barrier->arrivals_left, barrier->expected, barrier->bytes_left);
        }
    }
    w->mask = running & ~w->held;
    set_row(w, in->op->lo, passed);
    w->mask = running;
}

static void decode_wait(Decoder *d) { d->in->flow = FLOW_WAIT; }

static void decode_init(Decoder *d) { d->kernel->uses_mbarriers = true; }

Pending *sim_defer(Warp *w, void (*finish)(Pending *), uint32_t barrier, int lane) {
    Cluster *c = w->cluster;
    locate(w, SPACE_CLUSTER, barrier);
    Pending *pending = c->spare_pending.count ? c->spare_pending.at[--c->spare_pending.count] : NEW(&c->arena, Pending);
    Clock clock = pending->clock ? pending->clock : sim_new_clock(c);
    *pending = (Pending){finish, sim_access(w, lane, WRITES), clock, barrier};
    pending->access.clock = clock;
    sim_copy_clock(c, clock, w->clock);
    w->clock[w->actor].seen++;
    PUSH(&c->arena, c->pending, pending);
    return pending;
}

/* An arrival that nobody waits for may come after its barrier is gone; the work behind it has its own checks. */
static void finish_arrival(Pending *pending) {
    Warp *w = pending->access.warp;
    Place place = locate(w, SPACE_CLUSTER, pending->barrier);
    if (place.cta->live_warps && !tagged(w->cluster, place, TAG_INVALID))
        update(w, find(&pending->access, place), pending->clock, (int)pending->count, 0);
}

void sim_defer_arrival(Warp *w, QueueKind kind, uint32_t barrier, int count) {
    const Queue *queue = sim_queue(w, kind);
    Pending *pending = sim_defer(w, finish_arrival, barrier, ANY_LANE);
    pending->clock[queue->actor].seen = queue->issued;
    pending->count = count;
    pending->in_order = true;
}

/* in->flag is .noinc; without it the instruction first adds the arrival that it will make. */
static void arrive_after_copies(Warp *w, const Instr *in) {
    Access access = sim_access(w, ANY_LANE, READS);
    for (uint32_t left = w->mask, same; left; left &= ~same) {
        uint32_t address = address_of(w, in->op, __builtin_ctz(left));
        same = 0;
        FOR_BITS (l, left) same |= (uint32_t)((uint32_t)address_of(w, in->op, l) == address) << l;
        Mbarrier *barrier = find(&access, locate(w, SPACE_SHARED, address));
        if (!in->flag) barrier->arrivals_left += __builtin_popcount(same);
        sim_defer_arrival(w, QUEUE_COPY, address, __builtin_popcount(same));
    }
}

static void decode_copy_arrival(Decoder *d) { d->in->flag = sim_take(d, "noinc"); }

void sim_begin_completion(Pending *pending, AccessFlags flags) {
    Warp *w = pending->access.warp;
    Place place = locate(w, SPACE_CLUSTER, pending->barrier);
    require_live(w, place.cta);
    require_live(w, &w->cluster->ctas[pending->destination >> RANK_SHIFT]);
    const Mbarrier *barrier = find(&pending->access, place);
    pending->access.record.actor = barrier->actor;
    pending->access.record.time = barrier->phases + 1;
    pending->access.record.flags = flags;
    sim_visit(&pending->access, place.cta);
}

void sim_complete_bytes(Pending *pending) {
    Warp *w = pending->access.warp;
    update(w, find(&pending->access, locate(w, SPACE_CLUSTER, pending->barrier)), pending->clock, 0,
           -(int64_t)pending->count);
}

/* Any piece that a blocked warp waits for; failing that, any at all. */
static int choose_pending(Cluster *c) {
    int count = c->pending.count, chosen = (int)(sim_random(&c->random) % count);
    for (int i = 0; i < count; i++) {
        const Pending *pending = c->pending.at[(chosen + i) % count];
        const Mbarrier *barrier = tagged(c, locate(pending->access.warp, SPACE_CLUSTER, pending->barrier), TAG_LIVE);
        if (!barrier || !barrier->wanted) continue;
        chosen = (chosen + i) % count;
        break;
    }
    for (int i = 0; i < chosen && c->pending.at[chosen]->in_order; i++)
        if (c->pending.at[i]->in_order && c->pending.at[i]->access.warp == c->pending.at[chosen]->access.warp) return i;
    return chosen;
}

bool sim_finish_pending(Cluster *c) {
    if (!c->pending.count) return false;
    int chosen = choose_pending(c);
    Pending *pending = c->pending.at[chosen];
    memmove(&c->pending.at[chosen], &c->pending.at[chosen + 1], (--c->pending.count - chosen) * sizeof pending);
    pending->access.warp->in = &c->kernel->code.at[pending->access.record.pc]; /* for reports */
    pending->finish(pending);
    PUSH(&c->arena, c->spare_pending, pending);
    return true;
}

#define COMMON "shared|shared::cta|b64|" MEMORY_ORDERS

const SimOpcode sim_mbarrier_opcodes[] = {
    {"mbarrier", decode_signal, signal_barrier, NULL, "noComplete|" COMMON},
    {"mbarrier.init", decode_init, initialise, "as", COMMON},
    {"mbarrier.inval", NULL, invalidate, "a", COMMON},
    {"mbarrier.test_wait", decode_wait, wait, "das", "parity|" COMMON},
    {"mbarrier.try_wait", decode_wait, wait, "das?s", "parity|" COMMON},
    {"cp.async.mbarrier.arrive", decode_copy_arrival, arrive_after_copies, "a", COMMON},
    {0},
};
