/* Makes a team's warpgroups issue their products in turn, so that they fall out of step: one's ALU work then runs under
 * another's products. Each burst of products waits on the group's own named barrier and then opens the next group's. */
#include "passes/lower.h"

enum { FIRST_BARRIER = 8, GROUP_WARPS = 4, MAX_GROUPS = 4 };

static bool is_product(const Op *op) { return op->kind == OP_MMA; }

/* A group gives up its turn before it waits for the others, as an op with scratch does, or for its own next turn. */
static bool ends_burst(const Op *op) {
    if (op->blocks[0]) return op->kind == OP_FOR || op_holds(op, is_product);
    return op->kind == OP_AWAIT || op->kind == OP_SYNC || (op->attrs.buffer && op->kind != OP_WINDOW);
}

static void turn(Lowering *l, OpKind kind, Value *group) {
    make_op(l, kind, VALUES(make_with(l, OP_ADD, group, FIRST_BARRIER)), (Attrs){.warps = 2 * GROUP_WARPS});
}

static bool order_bursts(Lowering *l, Block *block, Value *group, Value *next) {
    bool any = false;
    Op *last = NULL;
    EACH_OP (op, block) {
        if (last && (!op->next || op_holds(op, ends_burst))) {
            place_after(l, last);
            turn(l, OP_TURN_PASS, next);
            last = NULL;
        }
        for (int i = 0; i < 2 && op->blocks[i]; i++) any |= order_bursts(l, op->blocks[i], group, next);
        if (!is_product(op)) continue;
        place_before(l, op);
        if (!last) turn(l, OP_TURN_WAIT, group);
        last = op;
        any = true;
    }
    return any;
}

bool take_turns(Lowering *l) {
    if (!l->schedule->turns) return true;
    int groups = l->schedule->warps / GROUP_WARPS;
    if (l->schedule->warps % GROUP_WARPS || groups < 2 || groups > MAX_GROUPS ||
        l->schedule->mainloop != MAINLOOP_COOPERATIVE)
        return refuse(l, (Span){0}, "`turns` needs a `cooperative` main loop with 8, 12 or 16 `warps`");
    Op *role = l->kernel->body->first;
    while (role->kind != OP_ROLE) role = role->next;
    place_at_start(l, role->blocks[0]);
    Value *group = make_with(l, OP_FLOORDIV, make_cast(l, make_index(l, OP_WARP), ELEM_I32), GROUP_WARPS);
    Value *next = make_with(l, OP_MOD, make_with(l, OP_ADD, group, 1), groups);
    Op *start = make_if(l, make_with(l, OP_EQ, next, 0));
    if (!order_bursts(l, role->blocks[0], group, next)) return true;
    place_at_start(l, start->blocks[0]);
    turn(l, OP_TURN_PASS, next);
    return true;
}
