/* Finds races, missing fences and uninitialised reads in shared and tensor memory.
 * Each cell remembers its last write and each actor's last read since; a new access must be ordered after those it
 * conflicts with. That holds or fails whatever the interleaving was, so one run stands for many. */
#include "runtime/sim/machine.h"

#include <stdio.h>

enum { CELL_BYTES = 16 };

struct SimRead {
    Record record;
    struct SimRead *next;
};

/* What is being touched, for reports: a byte of shared memory or, with `lane` at least 0, a column of tensor memory. */
typedef struct {
    const Access *access;
    const Cta *cta;
    int lane;
    uint32_t offset;
} Site;

static inline bool follows(const Access *access, const Record *earlier) {
    if (earlier->time > access->clock[earlier->actor].seen) return earlier->actor == access->in_order;
    if (earlier->actor != access->warp->actor || earlier->time <= access->synced) return true;
    return earlier->lane == access->record.lane || earlier->lane == ANY_LANE || access->record.lane == ANY_LANE;
}

static Phrase site_name(const Site *site) {
    Phrase name;
    int length =
        site->lane < 0
            ? snprintf(name.text, sizeof name.text, "shared memory at byte %u", site->offset - SHARED_BASE)
            : snprintf(name.text, sizeof name.text, "tensor memory at lane %d, column %u", site->lane, site->offset);
    if (site->cta != site->access->warp->cta)
        snprintf(name.text + length, sizeof name.text - length, " of the CTA of rank %u", site->cta->rank);
    return name;
}

static const char *verb(const Record *record) {
    return record->flags & ATOMIC ? "read-modify-write" : record->flags & WRITES ? "write" : "read";
}

static const char *remedy(const Site *site, const Record *earlier) {
    static const char *const by_kind[] = {
        [QUEUE_COPY] =
            "that copy is in flight until a cp.async.wait_group or an mbarrier covers it, and other warps need a barrier after that",
        [QUEUE_BULK] =
            "that copy is in flight until its thread's cp.async.bulk.wait_group covers it, and other warps need a barrier after that",
        [QUEUE_WGMMA] =
            "that product is in flight until a wgmma.wait_group covers it, and other warps need a barrier after that",
        [QUEUE_TENSOR] = "that operation is in flight until a wait on the mbarrier of a later tcgen05.commit",
        [QUEUE_TMEM_LOAD] =
            "it needs tcgen05.wait::ld, then for other warps tcgen05.fence::before_thread_sync and a barrier",
        [QUEUE_TMEM_STORE] =
            "it needs tcgen05.wait::st, then for other warps tcgen05.fence::before_thread_sync and a barrier",
        [ACTOR_WARP] = "no barrier orders the two",
        [ACTOR_MBARRIER] = "that copy is in flight until a wait for the phase of its mbarrier",
    };
    const Warp *w = site->access->warp;
    if (site->lane >= 0 && earlier->time <= w->clock[earlier->actor].seen)
        return "a tcgen05.fence::after_thread_sync is missing after the barrier";
    if (earlier->actor == w->actor && earlier->time <= site->access->clock[w->actor].seen)
        return "they are by different lanes, with no bar.warp.sync between";
    if (w->cluster->actors[site->access->record.actor].kind == ACTOR_MBARRIER)
        return arena_printf(&w->cluster->arena,
                            "either that access needs to wait for this copy's mbarrier, or it comes first and %s",
                            by_kind[w->cluster->actors[earlier->actor].kind]);
    return by_kind[w->cluster->actors[earlier->actor].kind];
}

/* "  note: gemm.tile:9: the write is `st.shared` (PTX line 80) in warp 2 of CTA (0, 0, 0)" */
static const char *note_on(Cluster *c, const Record *record, const char *noun) {
    const Instr *in = &c->kernel->code.at[record->pc];
    const Actor *actor = &c->actors[record->actor];
    bool by_warp = actor->kind != ACTOR_MBARRIER;
    return arena_printf(&c->arena, "\n  note: %s: the %s is `%s` (PTX line %d)%s%s", sim_place(c->kernel, in).text,
                        noun, in->spelling, in->ptx_line, by_warp ? " in " : "",
                        by_warp ? sim_warp_name(actor->warp).text : "");
}

static _Noreturn void report_race(const Site *site, const Record *earlier) {
    Warp *w = site->access->warp;
    sim_report(w, "race on %s: this %s is not ordered after a %s%s\n  note: %s", site_name(site).text,
               verb(&site->access->record), verb(earlier), note_on(w->cluster, earlier, "other access"),
               remedy(site, earlier));
}

/* Atomic updates are kept among the reads, since they do not race with each other; they do with plain reads. */
static inline void read_cell(const Site *site, Cell *cell) {
    const Access *access = site->access;
    const Record *write = &cell->write;
    Cluster *c = access->warp->cluster;
    if (!write->actor)
        sim_report(access->warp, "uninitialised read of %s: nothing has written it, or a wait for the write is missing",
                   site_name(site).text);
    if (!follows(access, write)) report_race(site, write);
    if (access->record.flags & ~write->flags & ASYNC_PROXY && write->time > access->clock[write->actor].fenced)
        sim_report(access->warp,
                   "missing fence.proxy.async: this reads %s through the async proxy, after an ordinary write%s",
                   site_name(site).text, note_on(c, write, "write"));
    if (write->swizzle && access->record.swizzle && write->swizzle != access->record.swizzle)
        sim_report(access->warp,
                   "wrong swizzle: this reads %s in rows of %d bytes, but it was swizzled in rows of %d%s",
                   site_name(site).text, 8 << access->record.swizzle, 8 << write->swizzle, note_on(c, write, "write"));

    struct SimRead *own = NULL;
    for (struct SimRead *read = cell->reads; read; read = read->next) {
        int differences = read->record.flags ^ access->record.flags;
        if (differences & ATOMIC && !(differences & POLLS) && !follows(access, &read->record))
            report_race(site, &read->record);
        if (!(differences & (ATOMIC | POLLS)) && read->record.actor == access->record.actor) own = read;
    }
    if (own) {
        bool other_lane = own->record.time > access->synced && own->record.lane != access->record.lane &&
                          own->record.lane != ANY_LANE;
        uint32_t time = MAX(own->record.time, access->record.time);
        own->record = access->record;
        own->record.time = time;
        if (other_lane) own->record.lane = MANY_LANES;
        return;
    }
    own = c->spare_reads ? c->spare_reads : NEW(&c->arena, struct SimRead);
    c->spare_reads = own->next;
    *own = (struct SimRead){access->record, cell->reads};
    cell->reads = own;
}

static inline void write_cell(const Site *site, Cell *cell) {
    const Access *access = site->access;
    Cluster *c = access->warp->cluster;
    /* Threads that hold copies of one value may all store it. */
    bool repeats = !follows(access, &cell->write);
    if (repeats && (!(access->record.flags & SAME_VALUE) || cell->write.flags & ASYNC_PROXY))
        report_race(site, &cell->write);
    while (cell->reads) {
        struct SimRead *read = cell->reads;
        if (!follows(access, &read->record)) report_race(site, &read->record);
        cell->reads = read->next;
        read->next = c->spare_reads;
        c->spare_reads = read;
    }
    cell->write = access->record;
    if (repeats) cell->write.lane = ANY_LANE;
}

static inline void touch_cell(const Site *site, Cell *cell) {
    if (site->access->record.flags & WRITES) write_cell(site, cell);
    else read_cell(site, cell);
}

static void split(Cluster *c, Cell *cell) {
    Cell *quarters = c->spare_quarters ? c->spare_quarters : NEW_ARRAY(&c->arena, Cell, 4);
    c->spare_quarters = quarters->quarters;
    for (int i = 0; i < 4; i++) quarters[i] = (Cell){cell->write, i ? NULL : cell->reads};
    for (const struct SimRead *read = cell->reads; read; read = read->next) {
        for (int i = 1; i < 4; i++) {
            struct SimRead *copy = c->spare_reads ? c->spare_reads : NEW(&c->arena, struct SimRead);
            c->spare_reads = copy->next;
            *copy = (struct SimRead){read->record, quarters[i].reads};
            quarters[i].reads = copy;
        }
    }
    *cell = (Cell){.quarters = quarters};
}

static void merge(Cluster *c, Cell *cell) {
    Cell *quarters = cell->quarters;
    *cell = (Cell){quarters->write};
    quarters->quarters = c->spare_quarters;
    c->spare_quarters = quarters;
}

/* Merges quarters that one source line filled at one time, once it no longer matters which lane wrote which.
 * A tile written in small pieces is then as cheap to read as one written whole. */
static bool try_to_merge(Cluster *c, Cell *cell) {
    const Instr *code = c->kernel->code.at;
    const Record *first = &cell->quarters->write;
    for (Cell *quarter = cell->quarters; quarter < cell->quarters + 4; quarter++) {
        const Record *write = &quarter->write;
        if (quarter->reads || (quarter->quarters && !try_to_merge(c, quarter))) return false;
        if (!write->actor || write->actor != first->actor || write->time != first->time) return false;
        if (code[write->pc].line != code[first->pc].line) return false;
    }
    const Actor *writer = &c->actors[first->actor];
    if (writer->kind == ACTOR_WARP && first->time > writer->warp->synced) return false;
    if (writer->kind == ACTOR_MBARRIER) return false; /* st.async and bulk copies, of different proxies, share these */
    merge(c, cell);
    return true;
}

/* Touches the bytes from `from` up to `to` of a cell that covers `size` bytes from `start`. */
static void touch_part(Site *site, Cell *cell, uint32_t start, uint32_t size, uint32_t from, uint32_t to) {
    Cluster *c = site->cta->cluster;
    bool whole = from <= start && to >= start + size, writes = site->access->record.flags & WRITES;
    if (whole && (!cell->quarters || (!writes && try_to_merge(c, cell)))) {
        site->offset = start;
        touch_cell(site, cell);
        return;
    }
    if (!cell->quarters) split(c, cell);
    uint32_t quarter = size / 4, shift = __builtin_ctz(quarter);
    for (uint32_t i = (MAX(from, start) - start) >> shift; i < 4 && start + i * quarter < to; i++)
        touch_part(site, &cell->quarters[i], start + i * quarter, quarter, from, to);
    if (whole && writes) merge(c, cell);
}

void sim_touch(const Access *access, Place place, uint32_t bytes) {
    if (!place.cta || !place.cta->cluster->checked) return;
    if (place.cta != access->warp->cta) sim_visit(access, place.cta);
    Site site = {access, place.cta, -1, place.offset};
    uint32_t end = place.offset + bytes;
    for (uint32_t start = place.offset & -CELL_BYTES; start < end; start += CELL_BYTES) {
        Cell *cell = &place.cta->cells[start / CELL_BYTES];
        site.offset = start;
        if (!cell->quarters && start >= place.offset && start + CELL_BYTES <= end) touch_cell(&site, cell);
        else touch_part(&site, cell, start, CELL_BYTES, place.offset, end);
    }
}

void sim_touch_tmem(const Access *access, Cta *cta, int lane, int lanes, int column, int columns) {
    if (!cta->cluster->checked) return;
    if (cta != access->warp->cta) sim_visit(access, cta);
    Site site = {access, cta};
    for (site.lane = lane; site.lane < lane + lanes; site.lane += 16)
        for (site.offset = column; site.offset < (uint32_t)(column + columns); site.offset++)
            touch_cell(&site, &cta->tmem_cells[site.lane / 16][site.offset]);
}

void sim_visit(const Access *access, Cta *cta) {
    if (!cta->visits) cta->visits = NEW_ARRAY(&cta->cluster->arena, Record, cta->cluster->actor_capacity);
    cta->visits[access->record.actor] = access->record;
}

/* A CTA's shared memory goes to another as soon as it exits, so every access to it must be known to have ended. */
void sim_check_cta_exit(Warp *last) {
    const Cta *cta = last->cta;
    Cluster *c = cta->cluster;
    for (uint32_t actor = 1; cta->visits && actor < c->actor_count; actor++)
        if (cta->visits[actor].time > cta->exit_clock[actor].seen)
            sim_report(
                last,
                "the CTA may exit while a peer still needs it%s\n  note: end with a cluster barrier, or wait for that access",
                note_on(c, &cta->visits[actor], "peer's access"));
    for (const Warp *w = cta->warps; w < cta->warps + c->warps_per_cta; w++) {
        const Queue *stores = &w->queues[QUEUE_BULK];
        if (stores->issued > cta->exit_clock[stores->actor].seen)
            sim_report(last,
                       "the CTA exits while a bulk copy by %s may still be reading its shared memory\n"
                       "  note: that thread needs a cp.async.bulk.commit_group and a cp.async.bulk.wait_group first",
                       sim_warp_name(w).text);
    }
}
