/* Rings, on mbarriers. A thread's position in a ring is a stage and a phase, kept in variables that become SSA values.
 */
#include "backend/gen.h"

enum { BARRIER_BYTES = 8 };

/* A role that both fills and drains a ring has a position on each side. */
typedef enum { SIDE_FULL, SIDE_EMPTY } Side;

typedef struct {
    Val stage, parity; /* parity is what to wait on there */
} Position;

static Val barrier_address(Gen *g, const Ring *ring, Side side, Val stage) {
    Val first = int_offset(g, g->shared_base, ring->offset_bytes + (int)side * ring->stages * BARRIER_BYTES);
    return ring->stages > 1 ? int_add(g, first, int_scale(g, stage, BARRIER_BYTES)) : first;
}

Val ring_full_barrier(Gen *g, const Ring *ring, Val stage) { return barrier_address(g, ring, SIDE_FULL, stage); }

static Val variable_new(Gen *g, int first) {
    Val variable = LLVMBuildAlloca(g->prologue, g->i32, "");
    LLVMBuildStore(g->prologue, const_i32(g, first), variable);
    return variable;
}

/* A producer starts on parity 1, which a fresh barrier counts as the phase before its first (PTX ISA, "test_wait"). */
static const Position *position_variables(Gen *g, const Ring *ring, Side side) {
    Position **sides = (Position **)map_slot(g->arena, &g->positions, &ring, sizeof(const Ring *));
    if (!*sides) {
        *sides = NEW_ARRAY(g->arena, Position, 2);
        for (int i = 0; i < 2; i++) (*sides)[i] = (Position){variable_new(g, 0), variable_new(g, i == SIDE_EMPTY)};
    }
    return &(*sides)[side];
}

static Position position_get(Gen *g, const Ring *ring, Side side) {
    const Position *variables = position_variables(g, ring, side);
    Val stage = int_bounded(g, LLVMBuildLoad2(g->builder, g->i32, variables->stage, ""), ring->stages);
    return (Position){stage, LLVMBuildLoad2(g->builder, g->i32, variables->parity, "")};
}

static void position_set(Gen *g, const Ring *ring, Side side, Position position) {
    const Position *variables = position_variables(g, ring, side);
    LLVMBuildStore(g->builder, position.stage, variables->stage);
    LLVMBuildStore(g->builder, position.parity, variables->parity);
}

static Position position_next(Gen *g, const Ring *ring, Position at) {
    Val stage = int_offset(g, at.stage, 1), wraps = int_is(g, stage, ring->stages);
    return (Position){ll_select(g, wraps, const_i32(g, 0), stage),
                      int_xor(g, at.parity, ll_cast(g, LLVMZExt, wraps, g->i32))};
}

static void wait_at(Gen *g, const Ring *ring, Side side, Position at) {
    Val barrier = barrier_address(g, ring, side, at.stage);
    const char *place = address_text(g, &barrier, 0);
    ptx_run(
        g, NULL, VALS(barrier, at.parity),
        "{\n\t.reg .pred done;\nwait_${:uid}:\n\tmbarrier.%s.parity.shared::cta.b64 done, %s, $1;\n\t@!done bra wait_${:uid};\n\t}",
        gen_has(g, CAP_TMA) ? "try_wait" : "test_wait", place);
}

static void take_stage(Gen *g, const Op *op, Side side) {
    const Ring *ring = op->attrs.ring;
    Position at = position_get(g, ring, side);
    wait_at(g, ring, side, at);
    position_set(g, ring, side, position_next(g, ring, at));
    if (op->results.count) tile_define(g, op_result(op))->value = at.stage;
}

static void skip(Gen *g, const Ring *ring, Side side, Val count) {
    Position at = position_get(g, ring, side);
    Val total = int_add(g, at.stage, count), stages = const_i32(g, ring->stages);
    Val parity = int_xor(g, at.parity, int_mask(g, int_div(g, total, stages), 1));
    position_set(g, ring, side, (Position){int_mod(g, total, stages), parity});
}

static void drain(Gen *g, const Ring *ring) {
    Position start = position_get(g, ring, SIDE_EMPTY);
    Val state[] = {const_i32(g, 0), start.stage, start.parity};
    Cycle cycle = cycle_begin(g, (Vals){state, COUNT(state)});
    cycle_while(g, &cycle, int_below(g, state[0], ring->stages));
    Position at = {state[1], state[2]}, next = position_next(g, ring, at);
    wait_at(g, ring, SIDE_EMPTY, at);
    cycle_end(g, &cycle, VALS(int_offset(g, state[0], 1), next.stage, next.parity));
}

static void arrive(Gen *g, Val when, const char *opcode, Val barrier) {
    const char *place = address_text(g, &barrier, 0);
    ptx_run(g, when, VALS(barrier), "%s %s;", opcode, place);
}

static void arrive_here(Gen *g, Val when, Val barrier) {
    arrive(g, when, "mbarrier.arrive.shared::cta.b64 _,", barrier);
}

static void arrive_at_peer(Gen *g, Val when, Val here, Val rank) {
    Val peer = ptx_pure(g, "mapa.shared::cluster.u32 $0, $1, $2;", g->i32, VALS(g->shared_base, rank));
    Val barrier = int_add(g, peer, int_sub(g, here, g->shared_base));
    arrive(g, when, "mbarrier.arrive.shared::cluster.b64 _,", barrier);
}

static void release(Gen *g, const Op *op, Val stage) {
    const Ring *ring = op->attrs.ring;
    int peers = MAX(1, ring->peers);
    Val when = op->operands.count > 1 ? tile_at(g, op->operands.at[1], 0).value : NULL;
    team_sync(g, true);
    if (!g->role.single) when = ll_both(g, when, int_below(g, g->lane, peers));
    Val barrier = barrier_address(g, ring, SIDE_EMPTY, stage);
    if (peers == 1) arrive_here(g, when, barrier);
    else if (!g->role.single) arrive_at_peer(g, when, barrier, int_mod(g, g->lane, const_i32(g, peers)));
    else
        for (int rank = 0; rank < peers; rank++) arrive_at_peer(g, when, barrier, const_i32(g, rank));
}

/* Each CTA arrives on the other's barrier. With two stages, neither can get a whole phase ahead. */
static void meet(Gen *g, const Op *op) {
    const Ring *ring = op->attrs.ring;
    Val barrier = ring_full_barrier(g, ring, position_get(g, ring, SIDE_FULL).stage);
    team_sync(g, false);
    arrive_at_peer(g, team_leader(g, false), barrier, int_xor(g, cta_rank(g), const_i32(g, 1)));
    take_stage(g, op, SIDE_FULL);
}

static void expect(Gen *g, Val barrier, int bytes) {
    Val when = team_leader(g, false);
    if (!bytes) {
        arrive_here(g, when, barrier);
        return;
    }
    const char *place = address_text(g, &barrier, 0);
    ptx_run(g, when, VALS(barrier), "mbarrier.arrive.expect_tx.shared::cta.b64 _, %s, %d;", place, bytes);
}

void emit_ring(Gen *g, const Op *op) {
    const Ring *ring = op->attrs.ring;
    CHECK(g->arena, gen_has(g, CAP_CP_ASYNC));
    Val operand = op->operands.count ? scalar_i32(g, op->operands.at[0]) : NULL;
    switch (op->kind) {
    case OP_ACQUIRE: take_stage(g, op, SIDE_EMPTY); break;
    case OP_WAIT: take_stage(g, op, SIDE_FULL); break;
    case OP_EXPECT: expect(g, ring_full_barrier(g, ring, operand), op->attrs.bytes); break;
    case OP_COMMIT: arrive_here(g, NULL, ring_full_barrier(g, ring, operand)); break;
    case OP_COMMIT_COPIES:
        arrive(g, NULL, "cp.async.mbarrier.arrive.noinc.shared::cta.b64", ring_full_barrier(g, ring, operand));
        break;
    case OP_RELEASE: release(g, op, operand); break;
    case OP_COMMIT_PRODUCTS: tensor_commit(g, ring_full_barrier(g, ring, operand), 0); break;
    case OP_RELEASE_PRODUCTS: tensor_commit(g, barrier_address(g, ring, SIDE_EMPTY, operand), ring->peers); break;
    case OP_MEET: meet(g, op); break;
    case OP_SKIP:
        skip(g, ring, SIDE_FULL, operand);
        skip(g, ring, SIDE_EMPTY, operand);
        break;
    default: drain(g, ring);
    }
}

/* One thread starts every barrier: the instruction takes a uniform address, so more lanes would only take turns. */
static void ring_start(Gen *g, const Ring *ring) {
    for (Side side = SIDE_FULL; side <= SIDE_EMPTY; side++)
        for (int stage = 0; stage < ring->stages; stage++) {
            Val barrier = barrier_address(g, ring, side, const_i32(g, stage));
            const char *place = address_text(g, &barrier, 0);
            ptx_run(g, NULL, VALS(barrier), "mbarrier.init.shared::cta.b64 %s, %d;", place,
                    side == SIDE_FULL ? ring->full_count : ring->empty_count);
        }
}

static Fork leader_of_warp(Gen *g, int warp) {
    return fork_begin(g, ll_both(g, int_is(g, g->cta_warp, warp), team_leader(g, true)));
}

static bool follows_writes(const Op *op) {
    for (const Op *earlier = op->previous; earlier; earlier = earlier->previous)
        if (!op_has(earlier, PURE) && earlier->kind != OP_GRID_PASS) return true;
    return false;
}

void emit_setup(Gen *g, const Op *op) {
    const Kernel *kernel = g->kernel;
    if (kernel->maps.count) {
        Fork fork = leader_of_warp(g, kernel->warps - 1);
        EACH (map, kernel->maps) ptx_run(g, NULL, VALS(arg_map(g, *map)), "prefetch.tensormap [$0];");
        fork_end(g, &fork, NO_VALS, NO_VALS);
    }
    if (kernel->rings.count) {
        Fork fork = leader_of_warp(g, 0);
        EACH (ring, kernel->rings) ring_start(g, *ring);
        if (gen_has(g, CAP_TMA)) ptx_run(g, NULL, NO_VALS, "fence.mbarrier_init.release.cluster;");
        fork_end(g, &fork, NO_VALS, NO_VALS);
    }
    /* The fence above publishes the barriers, and a releasing arrival would add one across the whole GPU. */
    if (kernel->cluster > 1)
        ptx_run(g, NULL, NO_VALS, "barrier.cluster.arrive%s.aligned;\n\tbarrier.cluster.wait.aligned;",
                follows_writes(op) ? "" : ".relaxed");
    else if (!kernel->tensor_columns) team_sync(g, false);
    if (kernel->tensor_columns) tensor_allocate(g);
}
