/* Runs a warp. Every lane has its own position; the lanes that share one form a strand and run together.
 * Strands merge at joins (flow.c) and at instructions that gather the warp. */
#include "runtime/sim/machine.h"

#define FOUR_BITS(n) 1U << (n), 2U << (n), 4U << (n), 8U << (n)
const uint32_t sim_lane_bits[LANES] = {FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),  FOUR_BITS(12),
                                       FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};

/* While a strand runs, w->pc is stale for its lanes. */
typedef struct {
    int pc;
    uint32_t lanes;
} Strand;

typedef enum { GOES_ON, PARTS, WAITS_FOR_LANES, WAITS_FOR_OTHERS } Outcome;

static uint32_t lanes_at(const Warp *w, int pc) {
    uint32_t lanes = 0;
    FOR_LANES (l) lanes |= -(uint32_t)(w->pc[l] == pc) & sim_lane_bits[l];
    return lanes & w->live;
}

static void park(Warp *w, uint32_t lanes, int pc) {
    FOR_LANES (l) w->pc[l] ^= (w->pc[l] ^ pc) & -(int)((lanes & sim_lane_bits[l]) != 0);
}

static void expect_join(Warp *w, const Instr *in, uint32_t lanes) {
    if (in->join == NO_PC || w->join_count == MAX_JOINS) return;
    for (int i = 0; i < w->join_count; i++)
        if (w->joins[i].pc == in->join && !(lanes & ~w->joins[i].lanes)) return;
    w->joins[w->join_count].pc = in->join;
    w->joins[w->join_count++].lanes = lanes;
}

static bool join_complete(Warp *w, Strand s) {
    for (int i = w->join_count - 1; i >= 0; i--) {
        if (w->joins[i].pc != s.pc || !(w->joins[i].lanes & s.lanes)) continue;
        if (w->joins[i].lanes & w->live & ~s.lanes) return false;
        w->joins[i] = w->joins[--w->join_count];
    }
    return true;
}

static Outcome branch(Warp *w, const Instr *in, Strand *s) {
    if (in->args == 1 && w->mask == s->lanes) {
        s->pc = in->targets[0];
        return GOES_ON;
    }
    park(w, s->lanes, s->pc + 1);
    FOR_BITS (l, w->mask) {
        uint32_t index = in->args == 1 ? 0 : row(w, in->op)[l];
        if (index >= (uint32_t)in->target_count)
            sim_report(w, "the branch index %u is past its %d targets", index, in->target_count);
        w->pc[l] = in->targets[index];
    }
    if (s->lanes & ~lanes_at(w, w->pc[first_lane(w)])) expect_join(w, in, s->lanes);
    s->lanes = 0;
    return PARTS;
}

/* Whether all lanes that the instruction needs are here. `elsewhere` gets those at another instruction of its kind. */
static bool gathered(Warp *w, const Instr *in, Strand s, uint32_t *elsewhere) {
    uint32_t needed = w->live;
    if (in->gather == GATHER_ALL && w->live != ALL_LANES)
        sim_report(w, "this instruction needs all 32 lanes, but only lanes %#x are running", w->live);
    if (in->gather == GATHER_MEMBERS) {
        const uint32_t *members = row(w, arg(in, in->args - 1));
        uint32_t named = 0, outside = 0;
        FOR_LANES (l) {
            uint32_t own = w->mask & sim_lane_bits[l];
            named |= members[l] & -(uint32_t)(own != 0);
            outside |= own & ~members[l];
        }
        if (outside) sim_report(w, "lanes %#x run this instruction but are not in its member mask", outside);
        needed &= named;
    }
    if (needed & s.lanes & ~w->mask)
        sim_report(w, "lanes %#x must run this instruction too, but its guard is false there",
                   needed & s.lanes & ~w->mask);
    if (in->meets_anywhere)
        FOR_BITS (l, needed & ~s.lanes)
            *elsewhere |= (uint32_t)(w->cluster->kernel->code.at[w->pc[l]].run == in->run) << l;
    uint32_t missing = needed & ~s.lanes & ~*elsewhere;
    if (missing) sim_block(w, w->mask, "waits for lanes %#x of its warp", missing);
    return !missing;
}

/* Runs an instruction that may branch, wait or need other lanes. */
static Outcome control(Warp *w, const Instr *in, Strand *s) {
    uint32_t elsewhere = 0;
    if (in->flow == FLOW_BRANCH) return branch(w, in, s);
    if (in->flow == FLOW_TRAP) sim_report(w, "the kernel trapped");
    if (in->flow == FLOW_EXIT) {
        w->live &= ~w->mask;
        s->lanes &= ~w->mask;
        s->pc++;
        if (!w->live) sim_warp_exits(w);
        return PARTS;
    }
    if (in->gather) {
        if (!gathered(w, in, *s, &elsewhere)) return WAITS_FOR_LANES;
        sim_lanes_meet(w);
    }
    if (in->watched && w->cluster->checked) sim_check_watched(w, in);
    w->held = 0;
    in->run(w, in);
    if (w->held == w->mask) return WAITS_FOR_OTHERS;
    FOR_BITS (l, elsewhere) w->pc[l]++;
    if (w->held) {
        expect_join(w, in, s->lanes);
        park(w, w->held, s->pc);
        s->lanes &= ~w->held;
    }
    s->pc++;
    return GOES_ON;
}

static Outcome run_strand(Warp *w, Strand *s, int *budget) {
    const Instr *code = w->cluster->kernel->code.at;
    for (; *budget > 0; --*budget) {
        const Instr *in = w->in = &code[s->pc];
        if (s->lanes != w->live && (in->is_join || in->gather)) s->lanes |= lanes_at(w, s->pc);
        if (in->is_join && w->join_count && !join_complete(w, *s)) return WAITS_FOR_LANES;
        w->mask = s->lanes;
        if (in->guard) w->mask &= lanes_where(w->rows[in->guard]) ^ -(uint32_t)in->guard_negated;
        if (!w->mask) {
            s->pc++;
        } else if (!(in->flow | in->gather | in->watched)) {
            in->run(w, in);
            s->pc++;
        } else {
            Outcome outcome = control(w, in, s);
            if (outcome == PARTS) --*budget;
            if (outcome != GOES_ON) return outcome;
        }
    }
    return GOES_ON;
}

static Strand earliest_strand(const Warp *w, uint32_t candidates) {
    int pc = w->pc[__builtin_ctz(candidates)];
    uint32_t lanes = lanes_at(w, pc);
    if (!(candidates & ~lanes)) return (Strand){pc, lanes};
    FOR_BITS (l, candidates & ~lanes) pc = MIN(pc, w->pc[l]);
    return (Strand){pc, lanes_at(w, pc)};
}

bool sim_run_warp(Warp *w, int budget) {
    int allowed = budget;
    uint32_t stuck = 0;
    bool waits_for_others = false;
    while (budget > 0 && w->live) {
        if (!(w->live & ~stuck)) {
            /* Lanes at a join go on alone if the lanes they wait for are waiting for them. */
            if (waits_for_others || !w->join_count) break;
            w->join_count = 0;
            stuck = 0;
        }
        Strand s = earliest_strand(w, w->live & ~stuck);
        int before = budget;
        Outcome outcome = run_strand(w, &s, &budget);
        park(w, s.lanes, s.pc);
        if (budget != before) stuck = 0, waits_for_others = false;
        if (outcome >= WAITS_FOR_LANES) stuck |= s.lanes;
        waits_for_others |= outcome == WAITS_FOR_OTHERS;
    }
    w->cluster->steps += allowed - budget;
    return budget != allowed;
}
