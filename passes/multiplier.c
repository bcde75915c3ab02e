/* Slices the consumers' program once more. One thread of the CTA's last warp, the multiplier, takes the ops marked for
 * it and waits on the rings that they read; its releases take effect when the tensor cores are done. The consumers keep
 * the rest, and go on waiting only on rings that they still read. */
#include "passes/tensor_memory.h"

static bool reads_ring(const Block *block, const Ring *ring) {
    WALK (op, block)
        EACH (operand, op->operands)
            if (ring_of_window(*operand) == ring ||
                (op->kind == OP_YIELD && value_op(*operand, OP_WAIT) && (*operand)->op->attrs.ring == ring))
                return true;
    return false;
}

static bool drains(const Op *op, const Ring *ring) {
    return (op->kind == OP_WAIT || op->kind == OP_RELEASE) && op->attrs.ring == ring;
}

static void stop_draining(Block *block, const Ring *ring) {
    WALK (op, block) {
        if (!drains(op, ring)) continue;
        if (op->kind == OP_WAIT && op->next->kind == OP_FENCE) op_remove(op->next);
        op_remove(op);
    }
}

static Block *add_multiplier(Lowering *l, const Block *consumers) {
    Block *parent = l->kernel->body, *last_role = parent->last->previous->blocks[0];
    if (last_role->last->previous && last_role->last->previous->kind == OP_ROLE) parent = last_role;
    place_before(l, parent->last);
    Attrs role = {.first_warp = l->kernel->warps - 1, .warps = 1, .single = true};
    Block *block = make_block(l, make_op(l, OP_ROLE, NO_VALUES, role));
    place_at_start(l, block);
    Table copies = {0};
    for (const Op *op = consumers->first; op->next; op = op->next) op_clone(l, op, &copies);
    return block;
}

static void take_over_ring(Lowering *l, Block *multiplier, Ring *ring) {
    WALK (op, multiplier) {
        if (!drains(op, ring)) continue;
        op->order = FOR_MULTIPLIER;
        if (op->kind == OP_RELEASE) op->kind = OP_RELEASE_PRODUCTS;
        if (op->kind != OP_WAIT || ring->full_count == 1) continue; /* TMA alone fills it, and needs no fence */
        place_after(l, op);
        make_op(l, OP_FENCE, NO_VALUES, (Attrs){0})->order = FOR_MULTIPLIER;
    }
}

void detach_multiplier(Lowering *l, Block *consumers) {
    Block *multiplier = add_multiplier(l, consumers);
    WALK (op, consumers)
        if (op->order == FOR_MULTIPLIER) op_remove(op);
    VEC(Ring *) taken = {0};
    EACH (use, l->rings) {
        bool read = false;
        WALK (op, multiplier)
            EACH (operand, op->operands) read |= op->order == FOR_MULTIPLIER && ring_of_window(*operand) == use->ring;
        if (!read) continue;
        take_over_ring(l, multiplier, use->ring);
        PUSH(l->arena, taken, use->ring);
    }
    WALK (op, multiplier)
        if (op_has(op, WRITES) && op->order != FOR_MULTIPLIER && op->kind != OP_GRID_WAIT) op_remove(op);
    remove_dead(l);
    EACH (ring, taken) {
        if (!reads_ring(consumers, *ring)) {
            stop_draining(consumers, *ring);
            (*ring)->empty_count = 0;
        }
        (*ring)->empty_count += MAX(1, (*ring)->peers / (l->kernel->paired ? 2 : 1));
    }
}
