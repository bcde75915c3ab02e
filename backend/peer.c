/* Sums across a cluster. A warp's registers go as they are to its owner's shared memory, where they lie by warp, then
 * by the sender's rank, then in runs of up to four registers by lane. */
#include "backend/gen.h"

typedef struct {
    int ranks, registers, run;
    Val rank, owner;
    Val offset; /* of this thread's first run from rank 0, from the start of shared memory */
} Exchange;

static int part_bytes(const Exchange *e) { return e->registers * WARP_LANES * 4; }

static Exchange exchange_of(Gen *g, const Op *op, const Value *tile, const Value *window) {
    Exchange e = {g->kernel->cluster, tile_count(&tile->type)};
    e.run = (int)gcd(e.registers, 4);
    e.rank = ptx_pure(g, "mov.u32 $0, %cluster_ctarank;", g->i32, NO_VALS);
    Val ranks = const_i32(g, e.ranks), slot = op->attrs.per_warp ? int_div(g, g->role.warp, ranks) : g->role.warp;
    e.owner = op->attrs.per_warp ? int_mod(g, g->role.warp, ranks) : const_i32(g, 0);
    Window place = window_of(g, window);
    e.offset = int_add(g, window_offset(g, &place, NULL), int_scale(g, slot, (int64_t)e.ranks * part_bytes(&e)));
    e.offset = int_add(g, e.offset, int_scale(g, g->lane, (int64_t)e.run * 4));
    return e;
}

void emit_peer_send(Gen *g, const Op *op) {
    const Value *tile = op->operands.at[0];
    Exchange e = exchange_of(g, op, tile, op->operands.at[1]);
    int warps = layout_count(tile->type.layout, UNIT_WARP);
    Val owned = op->attrs.per_warp
                    ? int_div(g, int_sub(g, const_i32(g, warps + e.ranks - 1), e.rank), const_i32(g, e.ranks))
                    : ll_select(g, int_is(g, e.rank, 0), const_i32(g, warps), const_i32(g, 0));
    Val barrier = ring_full_barrier(g, op->attrs.ring, const_i32(g, 0));
    ptx_run(g, team_leader(g, false), VALS(barrier, int_scale(g, owned, (int64_t)e.ranks * part_bytes(&e))),
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;");
    Val peer = ptx_pure(g, "mapa.shared::cluster.u32 $0, $1, $2;", g->i32, VALS(g->shared_base, e.owner));
    Val start = int_add(g, peer, int_add(g, e.offset, int_scale(g, e.rank, part_bytes(&e))));
    for (int r = 0; r < e.registers; r += e.run) {
        Val inputs[6] = {int_offset(g, start, (int64_t)r * WARP_LANES * 4),
                         int_add(g, peer, int_sub(g, barrier, g->shared_base))};
        for (int i = 0; i < e.run; i++) inputs[2 + i] = ll_bitcast(g, tile_at(g, tile, r + i).value, g->i32);
        const char *place = address_text(g, &inputs[0], 0);
        ptx_run(g, NULL, (Vals){inputs, 2 + e.run},
                "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes%s.b32 %s, %s, [$1];",
                e.run == 4   ? ".v4"
                : e.run == 2 ? ".v2"
                             : "",
                place, e.run > 1 ? ptx_list(g, 2, e.run) : "$2");
    }
}

void emit_peer_sum(Gen *g, const Op *op) {
    const Value *result = op_result(op);
    Elem elem = result->type.elem;
    Exchange e = exchange_of(g, op, result, op->operands.at[0]);
    Vals sums = {NEW_ARRAY(g->arena, Val, e.registers), e.registers},
         zeros = {NEW_ARRAY(g->arena, Val, e.registers), e.registers};
    Fork fork = fork_begin(g, ll_icmp(g, LLVMIntEQ, e.owner, e.rank));
    for (int r = 0; r < e.registers; r += e.run)
        for (int rank = 0; rank < e.ranks; rank++) {
            Reg parts[4];
            Val address =
                int_offset(g, int_add(g, g->shared_base, e.offset), rank * part_bytes(&e) + r * WARP_LANES * 4);
            regs_load(g, "ld.shared", NULL, address, elem, 32, parts, e.run);
            for (int i = 0; i < e.run; i++) {
                Val *sum = &sums.at[r + i];
                *sum = rank ? ll_binary(g, elem_is_float(elem) ? LLVMFAdd : LLVMAdd, *sum, parts[i].value)
                            : parts[i].value;
                zeros.at[r + i] = LLVMConstNull(reg_type(g, elem));
            }
        }
    fork_else(g, &fork);
    fork_end(g, &fork, sums, zeros);
    regs_unpack(sums.at, tile_define(g, result), e.registers, elem);
}
