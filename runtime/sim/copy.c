/* Asynchronous copies: cp.async, bulk copies with and without a tensor map, st.async, and the proxy fence.
 * Those that signal an mbarrier move their data when they finish; the others move it at once and stay in flight. */
#include "runtime/sim/machine.h"

static void copy_async(Warp *w, const Instr *in) {
    uint32_t size = arg(in, 2)->value;
    Access access = sim_queued_access(w, QUEUE_COPY, ANY_LANE, WRITES);
    FOR_BITS (l, w->mask) {
        uint8_t data[16] = {0};
        uint32_t wanted = in->flag ? row(w, arg(in, 3))[l] : size;
        if (in->flag && arg(in, 3)->is_predicate) wanted = (wanted ^ arg(in, 3)->negated) & 1 ? 0 : size;
        if (wanted > size) sim_report(w, "it cannot read %u bytes for a copy of %u", wanted, size);
        if (wanted) memcpy(data, sim_locate(w, SPACE_GLOBAL, address_of(w, arg(in, 1), l), wanted, size).bytes, wanted);
        Place to = sim_locate(w, SPACE_SHARED, address_of(w, arg(in, 0), l), size, size);
        access.record.lane = l;
        access.record.flags = memcmp(to.bytes, data, size) ? WRITES : WRITES | SAME_VALUE;
        sim_touch(&access, to, size);
        memcpy(to.bytes, data, size);
    }
}

/* in->flag says that the fourth argument limits how much is read. */
static void decode_copy_async(Decoder *d) {
    int64_t size = arg(d->in, 2)->value;
    int level = sim_take(d, "ca|cg");
    sim_require(d, level && (size == 16 || (level == 1 && (size == 4 || size == 8))), "it cannot copy that many bytes");
    d->in->flag = d->in->args - !!sim_take(d, "L2::cache_hint") == 4;
}

static void decode_bulk_group(Decoder *d) { d->in->mode = QUEUE_BULK; }
static void decode_copy_group(Decoder *d) { d->in->mode = QUEUE_COPY; }
static void commit_group(Warp *w, const Instr *in) { sim_commit_group(w, in->mode); }
static void wait_group(Warp *w, const Instr *in) { sim_wait_groups(w, in->mode, in->op->value); }

static void wait_all(Warp *w, const Instr *in) {
    commit_group(w, in);
    sim_wait_groups(w, in->mode, 0);
}

/* Copies, or with `atom` combines, `bytes` of `type`. */
static void transfer(uint8_t *to, const uint8_t *from, uint32_t bytes, SimAtom atom, SimType type) {
    if (!atom) memcpy(to, from, bytes);
    for (uint32_t at = 0, size = sim_types[type].bits / 8; atom && at < bytes; at += size) {
        uint64_t value = 0;
        memcpy(&value, from + at, size);
        sim_atomic(atom, type, to + at, value, 0);
    }
}

/* A box of a tensor, seen as rows of 16-byte chunks of shared memory. */
typedef struct {
    SimTensorMap map;
    const int32_t *origin;
    uint32_t rows, row_chunks, chunk_bytes; /* the last counts global bytes */
} Box;

static Box box_of(const void *map, const int32_t *origin) {
    Box box = {.origin = origin, .rows = 1};
    memcpy(&box.map, map, sizeof box.map);
    box.chunk_bytes = box.map.padded ? 2 * box.map.bits : 16;
    box.row_chunks = box.map.box[0] * box.map.bits / 8 / box.chunk_bytes;
    for (int i = 1; i < box.map.rank; i++) box.rows = MIN(box.rows * box.map.box[i], 1U << 20);
    return box;
}

/* The global address of the tensor's row that a row of the box lies in, or 0 if it is outside. */
static uint64_t tensor_row(const Box *box, uint32_t index) {
    uint64_t address = box->map.base;
    for (int i = 1; i < box->map.rank; index /= box->map.box[i++]) {
        int64_t at = (int64_t)box->origin[i] + index % box->map.box[i];
        if (at < 0 || (uint64_t)at >= box->map.dims[i]) return 0;
        address += at * box->map.strides[i];
    }
    return address;
}

/* A store writes whole chunks: as on the hardware, it overruns a row's end up to the next multiple of 16 bytes. */
static void move_box(const Access *access, const Box *box, uint32_t shared, SimAtom atom) {
    Warp *w = access->warp;
    const SimTensorMap *map = &box->map;
    Place tile = sim_locate(w, SPACE_CLUSTER, shared, 16 * box->row_chunks * box->rows, 128);
    int64_t row_bytes = (int64_t)(map->dims[0] * map->bits / 8), first = (int64_t)box->origin[0] * map->bits / 8;
    for (uint32_t r = 0, next = tile.offset; r < box->rows; r++) {
        uint64_t start = tensor_row(box, r);
        for (uint32_t chunk = 0; chunk < box->row_chunks; chunk++, next += 16) {
            int64_t x = first + chunk * box->chunk_bytes;
            uint32_t inside = start && x >= 0 && x < row_bytes ? MIN(row_bytes - x, box->chunk_bytes) : 0;
            uint32_t offset = swizzle(next, map->swizzle_bytes, map->swizzle_by_32, 0);
            Place place = sim_locate(w, SPACE_CLUSTER, shared_address(tile.cta, offset), 16, 16);
            if (access->record.flags & WRITES) {
                sim_touch(access, place, 16);
                memset(place.bytes, map->fill_nan ? 0xFF : 0, 16);
                if (inside) memcpy(place.bytes, sim_locate(w, SPACE_GLOBAL, start + x, inside, 1).bytes, inside);
            } else if (inside) {
                sim_touch(access, place, 16);
                transfer(sim_locate(w, SPACE_GLOBAL, start + x, box->chunk_bytes, 1).bytes, place.bytes,
                         box->chunk_bytes, atom, map->type);
            }
        }
    }
}

/* Reads and checks the argument [map, {coordinates}]. */
static Box read_box(Warp *w, const Instr *in, int k, int lane, int32_t origin[5], uint32_t shared) {
    const SimOperand *op = arg(in, k);
    SimTensorMap map;
    memcpy(&map, sim_locate(w, SPACE_GENERIC, address_of(w, op, lane), SIM_TENSOR_MAP_BYTES, 64).bytes, sizeof map);
    if (map.magic != TENSOR_MAP_MAGIC) sim_report(w, "its operand does not point at a tensor map");
    if (map.rank != in->n) sim_report(w, "it has %d coordinates, but the tensor map has rank %d", in->n, map.rank);
    for (int i = 0; i < in->n; i++) origin[i] = (int32_t)row(w, &op[1 + i])[lane];
    if ((int64_t)origin[0] * (map.padded ? 1 : map.bits) % 128)
        sim_report(w, "the innermost coordinate, %d, is not at a multiple of 16 bytes", origin[0]);
    uint32_t alignment = MAX(128, 8 * map.swizzle_bytes);
    if (shared % alignment)
        sim_report(w, "misaligned tile: shared address %#x is not a multiple of %u, which its swizzle needs", shared,
                   alignment);
    return box_of(&map, origin);
}

static void finish_tensor_load(Pending *pending) {
    Box box = box_of(pending->payload, pending->coordinates);
    sim_begin_completion(pending, WRITES | ASYNC_PROXY);
    /* Data that is copied unswizzled may have been swizzled beforehand. */
    if (box.map.swizzle_bytes) pending->access.record.swizzle = swizzle_code(box.map.swizzle_bytes);
    move_box(&pending->access, &box, pending->destination, 0);
    pending->count = box.rows * box.row_chunks * box.chunk_bytes;
    sim_complete_bytes(pending);
}

static void finish_bulk_load(Pending *pending) {
    Warp *w = pending->access.warp;
    Place from = sim_locate(w, w->in->type_a, pending->source, pending->count, 16);
    Place to = sim_locate(w, SPACE_CLUSTER, pending->destination, pending->count, 16);
    sim_begin_completion(pending, READS | ASYNC_PROXY);
    sim_touch(&pending->access, from, pending->count);
    if (from.cta) sim_visit(&pending->access, from.cta);
    pending->access.record.flags = WRITES | ASYNC_PROXY;
    sim_touch(&pending->access, to, pending->count);
    memmove(to.bytes, from.bytes, pending->count);
    sim_complete_bytes(pending);
}

static uint32_t bulk_size(Warp *w, const Instr *in, int lane) {
    uint32_t bytes = row(w, arg(in, 2))[lane];
    if (bytes % 16) sim_report(w, "a bulk copy's size, %u, is not a multiple of 16", bytes);
    return bytes;
}

/* With .cta_group::2 the barrier may be in either CTA of the receiver's pair, and keeps the parity of its rank. */
static void start_load(Warp *w, const Instr *in, int lane, uint32_t rank) {
    const Cta *to = &w->cluster->ctas[rank];
    uint32_t destination = shared_address(to, address_of(w, arg(in, 0), lane)),
             barrier = address_of(w, arg(in, in->n ? 2 : 3), lane);
    uint32_t pair_bit = (in->detail == 2) << RANK_SHIFT;
    if (in->flag) barrier = (shared_address(to, barrier) & ~pair_bit) | (barrier & pair_bit);
    if (((barrier ^ destination) & ~pair_bit) >> RANK_SHIFT)
        sim_report(w, "the mbarrier is not in the CTA that receives the copy");
    Pending *pending = sim_defer(w, in->n ? finish_tensor_load : finish_bulk_load, barrier, lane);
    pending->destination = destination;
    if (in->n) {
        Box box = read_box(w, in, 1, lane, pending->coordinates, destination);
        memcpy(pending->payload, &box.map, sizeof box.map);
    } else {
        pending->source = address_of(w, arg(in, 1), lane);
        pending->count = bulk_size(w, in, lane);
    }
}

static void bulk_load(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        const Cta *named = sim_locate(w, in->space, address_of(w, arg(in, 0), l), 0, 16).cta;
        uint32_t ranks = in->flag ? row(w, arg(in, in->n ? 3 : 4))[l] & 0xFFFF : 1U << named->rank;
        if (ranks >> w->cluster->cta_count)
            sim_report(w, "the multicast mask %#x names CTAs outside the cluster", ranks);
        FOR_BITS (rank, ranks) start_load(w, in, l, rank);
    }
}

static void tensor_store(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        int32_t origin[5];
        uint32_t shared = address_of(w, arg(in, 1), l);
        sim_locate(w, SPACE_SHARED, shared, 0, 16);
        Box box = read_box(w, in, 0, l, origin, shared);
        for (int i = 0; i < in->n; i++)
            if (origin[i] < 0) sim_report(w, "a store may not start at the negative coordinate %d", origin[i]);
        Access access = sim_queued_access(w, QUEUE_BULK, l, READS | ASYNC_PROXY);
        move_box(&access, &box, shared, in->mode);
    }
}

static void bulk_store(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        uint32_t bytes = bulk_size(w, in, l);
        Place from = sim_locate(w, SPACE_SHARED, address_of(w, arg(in, 1), l), bytes, 16);
        Access access = sim_queued_access(w, QUEUE_BULK, l, READS | ASYNC_PROXY);
        sim_touch(&access, from, bytes);
        transfer(sim_locate(w, SPACE_GLOBAL, address_of(w, arg(in, 0), l), bytes, 16).bytes, from.bytes, bytes,
                 in->mode, in->type);
    }
}

/* in->space and in->type_a are the spaces written and read; n is the tensor's rank or 0, mode a SimAtom or 0, flag
 * .multicast and detail the CTA group. */
static void decode_bulk(Decoder *d) {
    Instr *in = d->in;
    bool reduces = !strncmp(in->spelling, "cp.reduce", 9), tensor = sim_take(d, "tensor");
    in->n = tensor ? sim_take(d, "1d|2d|3d|4d|5d") : 0;
    in->space = sim_take_space(d);
    in->type_a = sim_take_space(d);
    in->mode = reduces ? sim_take(d, ATOM_NAMES) : 0;
    if (reduces && !tensor) in->type = sim_take_type(d);
    bool stores = in->space == SPACE_GLOBAL;
    sim_require(d, stores || ((in->space == SPACE_SHARED || in->space == SPACE_CLUSTER) && !reduces),
                "it cannot write to that space");
    sim_require(d, !reduces || (in->mode && sim_types[in->type].bits >= 16), "it lacks an operation");
    sim_require(d, sim_take(d, stores ? "bulk_group" : "mbarrier::complete_tx::bytes"),
                "it lacks its way of completing");
    if (stores) {
        sim_operands(d, tensor ? "ta?s" : "aas?s");
        in->run = tensor ? tensor_store : bulk_store;
    } else {
        in->flag = sim_take(d, "multicast::cluster");
        in->detail = sim_take(d, "cta_group::1|cta_group::2");
        sim_operands(d, tensor ? (in->flag ? "atas?s" : "ata?s") : in->flag ? "aasas?s" : "aasa?s");
        in->run = bulk_load;
    }
    sim_require(d, !tensor || (in->n && arg_size(in, !stores) == 1 + in->n), "its coordinates do not match its rank");
}

static void finish_store_async(Pending *pending) {
    Warp *w = pending->access.warp;
    Place to = sim_locate(w, SPACE_CLUSTER, pending->destination, pending->count, pending->count);
    sim_begin_completion(pending, WRITES);
    sim_touch(&pending->access, to, pending->count);
    memcpy(to.bytes, pending->payload, pending->count);
    sim_complete_bytes(pending);
}

static void store_async(Warp *w, const Instr *in) {
    int count = arg_size(in, 1), size = sim_types[in->type].bits / 8;
    FOR_BITS (l, w->mask) {
        Pending *pending = sim_defer(w, finish_store_async, address_of(w, arg(in, 2), l), l);
        pending->destination = address_of(w, in->op, l);
        pending->count = count * size;
        if ((pending->barrier ^ pending->destination) >> RANK_SHIFT)
            sim_report(w, "the mbarrier is not in the CTA that receives the store");
        for (int i = 0; i < count; i++)
            memcpy(pending->payload + i * size, &(uint64_t){value_of(w, &in->op[1 + i], l)}, size);
    }
}

static void decode_store_async(Decoder *d) {
    d->in->type = sim_take_type(d);
    sim_require(d, arg_size(d->in, 1) == 1 << sim_take(d, "v2|v4") && sim_types[d->in->type].bits >= 32,
                "its values do not fit its type");
}

static void proxy_fence(Warp *w, const Instr *in) {
    if (in->space != SPACE_GLOBAL) sim_proxy_fence(w);
}

static void decode_proxy_fence(Decoder *d) { d->in->space = sim_take_space(d); }

const SimOpcode sim_copy_opcodes[] = {
    {"cp.async", decode_copy_async, copy_async, "aai?ss", "shared|shared::cta|global|L2::64B|L2::128B|L2::256B"},
    {"cp.async.commit_group", decode_copy_group, commit_group, ""},
    {"cp.async.wait_group", decode_copy_group, wait_group, "i"},
    {"cp.async.wait_all", decode_copy_group, wait_all, ""},
    {"cp.async.bulk", decode_bulk, NULL, NULL, "tile|L2::cache_hint"},
    {"cp.reduce.async.bulk", decode_bulk, NULL, NULL, "tile|noftz|L2::cache_hint"},
    {"cp.async.bulk.commit_group", decode_bulk_group, commit_group, ""},
    {"cp.async.bulk.wait_group", decode_bulk_group, wait_group, "i", "read"},
    {"st.async", decode_store_async, store_async, "aSa", "weak|cluster|shared::cluster|mbarrier::complete_tx::bytes"},
    {"fence.proxy.async", decode_proxy_fence, proxy_fence, ""},
    {0},
};
