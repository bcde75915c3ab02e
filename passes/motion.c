/* Moves ops to where they cost least: invariant ones out of loops, and cheap tiles down to their first use. */
#include "passes/lower.h"

enum { FUEL = 32 }; /* ops that one move may take along */

static bool is_movable(const Op *op) {
    return op_has(op, ELEMENTWISE) || op->kind == OP_VIEW || op_reads_input(op) ||
           (!op->operands.count && op_has(op, PURE));
}

/* Whether the value is defined outside the loop, or can be moved there along with what it needs. */
static bool hoist_value(Op *loop, Value *value, bool commit, int *fuel) {
    if (value->block ? !op_within(value->block->first, loop->blocks[0]) : !op_within(value->op, loop->blocks[0]))
        return true;
    Op *op = value->op;
    if (value->block || op->parent != loop->blocks[0] || --*fuel < 0) return false;
    if (!is_movable(op)) return false;
    EACH (operand, op->operands)
        if (!hoist_value(loop, *operand, commit, fuel)) return false;
    if (commit) op_move(op, loop->parent, loop);
    return true;
}

/* Scalars leave any loop. Tiles cost registers, so they leave only sequential loops, and only to save a load
 * or a division. */
static bool worth_hoisting(const Op *op, const Op *loop) {
    if (op_reads_input(op) || (op_divides_slowly(op) && op_result(op)->type.rank)) return op_is_sequential(loop);
    return op->results.count == 1 && op_has(op, PURE) && !op_result(op)->type.rank;
}

static void hoist_from(Block *block) {
    for (Op *op = block->first, *next; op; op = next) {
        next = op->next;
        for (int i = 0; i < 2 && op->blocks[i]; i++) hoist_from(op->blocks[i]);
        Op *loop = block->owner;
        if (loop && loop->kind == OP_FOR && worth_hoisting(op, loop) &&
            hoist_value(loop, op_result(op), false, &(int){FUEL}))
            hoist_value(loop, op_result(op), true, &(int){FUEL});
    }
}

/* Whether the value is defined ahead of `place`, or can be moved there along with what it needs. */
static bool raise_value(Op *place, Value *value, bool commit, int *fuel) {
    Op *op = value->op;
    if (value->block || op->parent != place->parent || op->order < place->order) return true;
    if (--*fuel < 0 || !is_movable(op)) return false;
    EACH (operand, op->operands)
        if (!raise_value(place, *operand, commit, fuel)) return false;
    if (commit) op_move(op, place->parent, place), op->order = place->order - 1;
    return true;
}

static int64_t tile_bits(const Value *tile) { return type_elements(&tile->type) * elem_bits(tile->type.elem); }

/* No load passes the barriers of a reduction by itself, and each wait for memory is as long as the first. So the loads
 * that follow a reduction join those ahead of it, up to as much again. A product needs the registers more. */
static void raise_loads(Block *block) {
    int order = 0;
    EACH_OP (op, block) {
        if (op->kind == OP_MATMUL || op->blocks[0]) return;
        op->order = ++order;
    }
    Op *reduction = NULL;
    int64_t room = 0;
    for (Op *op = block->first, *next; op; op = next) {
        next = op->next;
        if (!reduction && op_has(op, REDUCES)) reduction = op;
        if (!op_reads_input(op)) continue;
        room += reduction ? -tile_bits(op_result(op)) : tile_bits(op_result(op));
        if (reduction && room >= 0 && raise_value(reduction, op_result(op), false, &(int){FUEL}))
            raise_value(reduction, op_result(op), true, &(int){FUEL});
    }
}

bool hoist(Lowering *l) {
    /* Twice, since what leaves an inner loop lands behind the walk of the outer one. */
    for (int round = 0; round < 2; round++) hoist_from(l->kernel->body);
    WALK (op, l->kernel->body)
        if (op->kind == OP_FOR) raise_loads(op->blocks[0]);
    return true;
}

bool op_divides_slowly(const Op *op) {
    return (op->kind == OP_FLOORDIV || op->kind == OP_MOD) && !value_op(op->operands.at[1], OP_CONST);
}

bool op_reads_ring(const Op *op) {
    if (op->kind != OP_SHARED_LOAD && op->kind != OP_SHARED_GATHER) return false;
    return value_op(op->operands.at[0]->op->operands.at[0], OP_WAIT);
}

/* A light value is made from positions, scalars and rings alone, so waiting to make it keeps no other tile alive. */
static bool is_light(const Op *op, const bool *light) {
    if (op_reads_ring(op) || op->kind == OP_IOTA) return true;
    if (!op_has(op, PURE) || op_has(op, REDUCES) || op->kind == OP_CUMSUM || op->kind == OP_WINDOW) return false;
    bool follows = op_result(op)->type.rank;
    EACH (operand, op->operands) {
        if ((*operand)->type.rank && !light[(*operand)->id]) return false;
        follows |= light[(*operand)->id];
    }
    return follows;
}

/* The first op that needs the value, in the innermost branch that holds all of its users. */
static Op *first_need(Block *block, Ops users) {
    Op *first = NULL;
    bool alone = true;
    EACH (user, users) {
        Op *holder = op_within(*user, block);
        alone &= !first || holder == first;
        if (!first || holder->order < first->order) first = holder;
    }
    for (int i = 0; alone && first->kind == OP_IF && i < 2; i++) {
        bool inside = true;
        EACH (user, users) inside &= op_within(*user, first->blocks[i]) != NULL;
        if (inside) return first_need(first->blocks[i], users);
    }
    return first;
}

bool sink(Lowering *l) {
    bool *light = NEW_ARRAY(l->arena, bool, l->module->value_count);
    Ops movable = {0};
    int order = 0;
    WALK (op, l->kernel->body) {
        op->order = ++order;
        if (op->results.count == 1 && (light[op_result(op)->id] = is_light(op, light))) PUSH(l->arena, movable, op);
    }
    Table users = find_users(l);
    while (movable.count) {
        Op *op = movable.at[--movable.count];
        Ops needs = users_of(&users, op_result(op));
        if (!needs.count) continue;
        Op *before = first_need(op->parent, needs);
        while (before->previous && before->previous->order == before->order) before = before->previous;
        op_move(op, before->parent, before);
        op->order = before->order;
    }
    return true;
}
