/* Branches, exits, and the instructions through which a warp's lanes exchange values. */
#include "runtime/sim/machine.h"

static void decode_branch(Decoder *d) { d->in->flow = FLOW_BRANCH; }
static void decode_exit(Decoder *d) { d->in->flow = FLOW_EXIT; }
static void decode_trap(Decoder *d) { d->in->flow = FLOW_TRAP; }

static void decode_mode(Decoder *d) {
    d->in->mode = sim_take(d, d->in->compute);
    d->in->type = sim_take_type(d);
    sim_require(d, d->in->mode, "it lacks a mode");
}

static uint32_t members(const Warp *w, const Instr *in, int lane) {
    return row(w, arg(in, in->args - 1))[lane] & w->mask;
}

/* Writes the result, and the predicate after `|` if there is one. */
static void set_results(Warp *w, const Instr *in, const uint32_t *values, const uint32_t *predicate) {
    set_row(w, in->op[0].lo, values);
    if (arg_size(in, 0) > 1) set_row(w, in->op[1].lo, predicate);
}

static void shuffle(Warp *w, const Instr *in) {
    enum { UP = 1, DOWN, BUTTERFLY };
    const uint32_t *values = row(w, arg(in, 1)), *offsets = row(w, arg(in, 2)), *limits = row(w, arg(in, 3));
    uint32_t out[LANES], in_range[LANES];
    FOR_LANES (l) {
        int b = offsets[l] & 31, segment = limits[l] >> 8 & 31, last = (l & segment) | (limits[l] & 31 & ~segment);
        int from = in->mode == UP          ? l - b
                   : in->mode == DOWN      ? l + b
                   : in->mode == BUTTERFLY ? l ^ b
                                           : (l & segment) | (b & ~segment);
        in_range[l] = in->mode == UP ? from >= last : from <= last;
        if (!in_range[l]) from = l;
        out[l] = w->mask >> from & 1 ? values[from] : ~0U; /* a lane that takes no part gives poison */
    }
    set_results(w, in, out, in_range);
}

static void vote(Warp *w, const Instr *in) {
    uint32_t ayes = lanes_true(w, arg(in, 1)), out[LANES];
    FOR_LANES (l) {
        uint32_t voters = members(w, in, l), ballot = ayes & voters;
        uint32_t answers[] = {ballot == voters, ballot != 0, ballot == voters || !ballot, ballot};
        out[l] = answers[in->mode - 1];
    }
    set_row(w, in->op->lo, out);
}

static void match(Warp *w, const Instr *in) {
    enum { ANY = 1 };
    uint32_t out[LANES] = {0}, all[LANES] = {0};
    FOR_BITS (l, w->mask) {
        FOR_BITS (other, members(w, in, l))
            out[l] |= (uint32_t)(value_of(w, arg(in, 1), l) == value_of(w, arg(in, 1), other)) << other;
        all[l] = out[l] == members(w, in, l);
        if (in->mode != ANY && !all[l]) out[l] = 0;
    }
    set_results(w, in, out, all);
}

static void reduce(Warp *w, const Instr *in) {
    const uint32_t *values = row(w, arg(in, 1));
    uint32_t out[LANES] = {0};
    FOR_BITS (l, w->mask) {
        out[l] = values[l];
        FOR_BITS (other, members(w, in, l) & ~(1U << l))
            sim_atomic(in->mode, in->type, (uint8_t *)&out[l], values[other], 0);
    }
    set_row(w, in->op->lo, out);
}

static void decode_reduce(Decoder *d) {
    decode_mode(d);
    sim_require(d, sim_types[d->in->type].bits == 32 && sim_types[d->in->type].kind != KIND_FLOAT,
                "it takes 32-bit integers");
}

static void elect(Warp *w, const Instr *in) {
    uint32_t leader[LANES] = {0}, elected[LANES] = {0};
    FOR_BITS (l, w->mask) leader[l] = __builtin_ctz(members(w, in, l)), elected[l] = leader[l] == l;
    set_results(w, in, leader, elected);
}

static void active_mask(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) set_value(w, in->op, l, w->mask);
}

static void transpose(Warp *w, const Instr *in) {
    const uint32_t *from = row(w, arg(in, 1));
    uint32_t out[LANES];
    FOR_LANES (l) {
        int column = l / 4, source = 8 * (l % 4) + column / 2, shift = 16 * (column % 2);
        out[l] = (from[source] >> shift & 0xFFFF) | from[source + 4] >> shift << 16;
    }
    set_row(w, in->op->lo, out);
}

static void nothing(Warp *w, const Instr *in) { (void)w, (void)in; }

/* Gathering the lanes is all that bar.warp.sync does. */
static void decode_warp_barrier(Decoder *d) { d->in->meets_anywhere = true; }
static void warp_barrier(Warp *w, const Instr *in) { (void)in, sim_lanes_meet(w); }

static void decode_policy(Decoder *d) {
    while (
        sim_take(d, "fractional|range|global|b64|L2::evict_first|L2::evict_last|L2::evict_normal|L2::evict_unchanged"))
        continue;
}

const SimOpcode sim_lane_opcodes[] = {
    {"bra", decode_branch, NULL, "l", "uni"},
    {"brx.idx", decode_branch, NULL, "sl", "uni"},
    {"ret", decode_exit, NULL, "", "uni"},
    {"exit", decode_exit, NULL, ""},
    {"trap", decode_trap, NULL, ""},
    {"shfl.sync", decode_mode, shuffle, "Dssss", NULL, GATHER_MEMBERS, "up|down|bfly|idx"},
    {"vote.sync", decode_mode, vote, "dss", NULL, GATHER_MEMBERS, "all|any|uni|ballot"},
    {"match", decode_mode, match, "Dss", "sync", GATHER_MEMBERS, "any|all"},
    {"redux.sync", decode_reduce, reduce, "dss", NULL, GATHER_MEMBERS, ATOM_NAMES},
    {"elect.sync", NULL, elect, "Ds", NULL, GATHER_MEMBERS},
    {"activemask.b32", NULL, active_mask, "d"},
    {"movmatrix", NULL, transpose, "ds", "sync|aligned|m8n8|trans|b16", GATHER_ALL},
    {"bar.warp.sync", decode_warp_barrier, warp_barrier, "s", NULL, GATHER_MEMBERS},
    /* Hints, and orderings that always hold here: memory is sequentially consistent and grids do not overlap. */
    {"nanosleep.u32", NULL, nothing, "s"},
    {"createpolicy", decode_policy, nothing},
    {"prefetch", NULL, nothing, "a", "global|local|const|param|L1|L2|L2::evict_last|L2::evict_normal|tensormap"},
    {"prefetchu.L1", NULL, nothing, "a"},
    {"cp.async.bulk.prefetch", NULL, nothing, "t?ss", "tensor|1d|2d|3d|4d|5d|tile|L2|global|L2::cache_hint"},
    {"griddepcontrol", NULL, nothing, "", "wait|launch_dependents"},
    {"membar", NULL, nothing, "", "cta|gl|sys"},
    {"fence", NULL, nothing, "",
     MEMORY_ORDERS "|mbarrier_init|sync_restrict::shared::cta|sync_restrict::shared::cluster"},
    {"fence.proxy.tensormap::generic", NULL, nothing, "?ai", MEMORY_ORDERS},
    {0},
};
