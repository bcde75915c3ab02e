/* Roles, a thread's place in them, and the ways in which a team's threads meet. */
#include "backend/gen.h"

static Val special_register(Gen *g, const char *name) { return ll_intrinsic(g, name, NULL, NO_VALS); }

Val lane_shuffle(Gen *g, const char *intrinsic, Val value, int lane) {
    LLVMTypeRef type = LLVMTypeOf(value);
    if (LLVMIsConstant(value)) return value;
    if (type == g->i64 || type == g->f64) {
        Val words = ll_bitcast(g, value, LLVMVectorType(g->i32, 2));
        Val low = lane_shuffle(g, intrinsic, ll_extract(g, words, 0), lane);
        return ll_bitcast(g, ll_pair(g, low, lane_shuffle(g, intrinsic, ll_extract(g, words, 1), lane)), type);
    }
    Vals args = VALS(const_i32(g, -1), ll_bitcast(g, value, g->i32), const_i32(g, lane), const_i32(g, WARP_LANES - 1));
    return ll_bitcast(g, ll_intrinsic(g, intrinsic, NULL, args), type);
}

void roles_start(Gen *g) {
    int warps = g->kernel->warps, threads = warps * WARP_LANES;
    g->thread = int_bounded(g, special_register(g, "llvm.nvvm.read.ptx.sreg.tid.x"), threads);
    g->lane = int_mask(g, g->thread, WARP_LANES - 1);
    /* The shuffle shows ptxas that all lanes agree, so that what follows from the warp can use uniform registers. */
    g->cta_warp = int_bounded(g, lane_shuffle(g, "llvm.nvvm.shfl.sync.idx.i32", int_lshr(g, g->thread, 5), 0), warps);
    /* ptxas starts a kernel that hands registers over with all that fit. Each quarter of an SM holds whole warps. */
    int resident = (int)round_up(warps * MAX(1, g->kernel->ctas_per_sm), 4) * WARP_LANES;
    int registers = MIN(THREAD_REGISTERS + 1, SM_REGISTERS / resident / 8 * 8);
    g->role = (Role){0, warps, warps, .registers = registers, .team = const_i32(g, 0), .warp = g->cta_warp};
}

void team_sync(Gen *g, bool per_warp) {
    const Role *role = &g->role;
    if (role->single) return;
    if (per_warp || role->team_warps == 1) ptx_run(g, NULL, NO_VALS, "bar.warp.sync 0xffffffff;");
    else if (role->team_warps == role->warps)
        ptx_run(g, NULL, NO_VALS, "bar.sync %d, %d;", role->barrier, role->warps * WARP_LANES);
    else
        ptx_run(g, NULL, VALS(int_offset(g, role->team, role->barrier)), "bar.sync $0, %d;",
                role->team_warps * WARP_LANES);
}

/* Knowing that one thread was elected, ptxas issues TMA instructions without a loop over the lanes. */
static Val elected_lane(Gen *g) {
    if (!gen_has(g, CAP_TMA)) return int_is(g, g->lane, 0);
    Val elected = LLVMGetPoison(g->i1);
    ptx_update(g, NULL, (Vals){&elected, 1}, NO_VALS, "elect.sync _|$0, 0xffffffff;");
    return elected;
}

Val team_leader(Gen *g, bool per_warp) {
    if (g->role.single) return NULL;
    return ll_both(g, per_warp ? NULL : int_is(g, g->role.warp, 0), elected_lane(g));
}

static void emit_role_body(Gen *g, const Op *op) {
    const Attrs *attrs = &op->attrs;
    Role outer = g->role, *role = &g->role;
    *role = (Role){attrs->first_warp, attrs->warps, attrs->team_warps ? attrs->team_warps : attrs->warps,
                   attrs->barrier, attrs->registers ? attrs->registers : outer.registers};
    if (role->registers != outer.registers && gen_has(g, CAP_TMA))
        ptx_run(g, NULL, NO_VALS, "setmaxnreg.%s.sync.aligned.u32 %d;",
                role->registers < outer.registers ? "dec" : "inc", role->registers);
    /* The mask changes nothing in these warps, but makes the bound hold wherever the value is reused. */
    Val warp = int_offset(g, g->cta_warp, -role->first_warp), size = const_i32(g, role->team_warps);
    warp = int_mask(g, warp, role->warps > 1 ? (int64_t)low_mask(32 - __builtin_clz(role->warps - 1)) : 0);
    bool one_team = role->team_warps == role->warps;
    role->team = one_team ? const_i32(g, 0) : int_div(g, warp, size);
    role->warp = one_team ? warp : int_mod(g, warp, size);
    if (attrs->single && !outer.single) {
        Fork fork = fork_begin(g, team_leader(g, false));
        role->single = true;
        emit_block(g, op->blocks[0]);
        fork_end(g, &fork, NO_VALS, NO_VALS);
        ptx_run(g, NULL, NO_VALS, "bar.warp.sync 0xffffffff;");
    } else {
        role->single = outer.single;
        emit_block(g, op->blocks[0]);
    }
    g->role = outer;
}

/* One chain of branches, so that ptxas sees that the roles exclude each other and allocates their registers apart. */
const Op *emit_roles(Gen *g, const Op *first) {
    const Attrs *attrs = &first->attrs;
    bool everyone = attrs->warps == g->role.warps;
    Fork fork =
        fork_begin(g, everyone ? NULL : int_below(g, int_offset(g, g->cta_warp, -attrs->first_warp), attrs->warps));
    emit_role_body(g, first);
    fork_else(g, &fork);
    const Op *last = !everyone && first->next && first->next->kind == OP_ROLE ? emit_roles(g, first->next) : first;
    fork_end(g, &fork, NO_VALS, NO_VALS);
    return last;
}

static Val cta_number(Gen *g) {
    return int_assume(g, special_register(g, "llvm.nvvm.read.ptx.sreg.ctaid.x"), INT32_MAX);
}

Val cta_rank(Gen *g) { return int_mod(g, cta_number(g), const_i32(g, MAX(1, g->kernel->cluster))); }

void emit_place(Gen *g, const Op *op) {
    int cluster = MAX(1, g->kernel->cluster);
    Val value = op->kind == OP_TEAM ? g->role.team : g->role.warp, size = const_i32(g, cluster);
    if (op->kind == OP_CLUSTERS) {
        value = int_div(g, int_assume(g, special_register(g, "llvm.nvvm.read.ptx.sreg.nctaid.x"), INT32_MAX), size);
    } else if (op->kind == OP_CLUSTER_ID || op->kind == OP_RANK) {
        value = op->kind == OP_RANK ? cta_rank(g) : int_div(g, cta_number(g), size);
    }
    tile_define(g, op_result(op))->value = value;
}
