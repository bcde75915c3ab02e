/* Tensor copies between global and shared memory. */
#include "backend/gen.h"

/* A coordinate beyond 32 bits becomes one that is outside the tensor, and as aligned as TMA needs. */
static Val coordinate_of(Gen *g, const Value *value) {
    enum { FAR = 0x7FFFFF00 };
    Val wide = scalar_int(g, value), narrow = int_resize(g, wide, g->i32, false);
    if (value->type.elem == ELEM_I32 || int_bits(g, wide) <= INT32_MAX) return narrow;
    Val fits = elem_is_signed(value->type.elem)
                   ? ll_icmp(g, LLVMIntEQ, int_resize(g, narrow, LLVMTypeOf(wide), true), wide)
                   : int_below(g, wide, 1LL << 31);
    return ll_select(g, fits, narrow, const_i32(g, FAR));
}

/* The box's place in shared memory as $0, the map as $1, and its coordinates from $2 on. TMA does its own swizzling. */
static Vals box_inputs(Gen *g, const Op *op) {
    const TensorMap *map = op->attrs.map;
    Window window = window_of(g, op->operands.at[map->rank]);
    Vals inputs = {0};
    CHECK(g->arena, gen_has(g, CAP_TMA));
    PUSH(g->arena, inputs, int_add(g, g->shared_base, window_offset(g, &window, NULL)));
    PUSH(g->arena, inputs, arg_map(g, map));
    for (int i = 0; i < map->rank; i++) PUSH(g->arena, inputs, coordinate_of(g, op->operands.at[i]));
    return inputs;
}

void emit_tma_load(Gen *g, const Op *op) {
    static const char *const policies[] = {
        [HINT_EVICT_FIRST] = "createpolicy.fractional.L2::evict_first.b64 $0, 1.0;",
        [HINT_EVICT_LAST] = "createpolicy.fractional.L2::evict_last.b64 $0, 1.0;",
    };
    int rank = op->attrs.map->rank;
    bool multicast = op->operands.count > rank + 2, hinted = op->attrs.hint != HINT_NONE;
    Vals inputs = box_inputs(g, op);
    PUSH(g->arena, inputs, ring_full_barrier(g, op->attrs.ring, scalar_i32(g, op->operands.at[rank + 1])));
    if (multicast) PUSH(g->arena, inputs, int_resize(g, scalar_i32(g, op->operands.at[rank + 2]), g->i16, false));
    if (hinted) PUSH(g->arena, inputs, ptx_pure(g, policies[op->attrs.hint], g->i64, NO_VALS));
    Text extras = {g->arena};
    for (int i = rank + 3; i < inputs.count; i++) text_printf(&extras, ", $%d", i);
    /* Without clusters, ptxas turns the cluster form into a slow system call. */
    ptx_run(g, team_leader(g, false), inputs,
            "cp.async.bulk.tensor.%dd.shared::%s.global.mbarrier::complete_tx::bytes%s%s [$0], [$1, %s], [$%d]%s;",
            rank, gen_has(g, CAP_CLUSTER) ? "cluster" : "cta", multicast ? ".multicast::cluster" : "",
            hinted ? ".L2::cache_hint" : "", ptx_list(g, 2, rank), rank + 2, text_string(&extras));
}

/* A thread that issues nothing has only empty groups, so leaving the predicate out spares a branch. */
void emit_tma_store(Gen *g, const Op *op) {
    bool per_warp = op->attrs.per_warp;
    if (op->kind == OP_STORE_COMMIT) {
        ptx_run(g, per_warp ? NULL : int_is(g, g->role.warp, 0), NO_VALS, "cp.async.bulk.commit_group;");
    } else if (op->kind == OP_STORE_WAIT) {
        ptx_run(g, NULL, NO_VALS, "cp.async.bulk.wait_group.read %d;", op->attrs.keep);
    } else {
        int rank = op->attrs.map->rank;
        Vals inputs = box_inputs(g, op);
        ptx_run(g, team_leader(g, per_warp), inputs,
                "cp.async.bulk.tensor.%dd.global.shared::cta.bulk_group [$1, %s], [$0];", rank, ptx_list(g, 2, rank));
    }
}
