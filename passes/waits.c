/* Places awaits and releases. An asynchronous product is awaited as late as possible: at the first other use of its
 * result. A stage is released right after its last reader, or the await of that reader. A loop whose products only add
 * to carried sums keeps them in flight across its back edge, and releases each stage an iteration later:
 *
 *     for ... carrying %sum, %previous:  %stage = wait;  %sum = mma ...;  await keep 1;  release %previous
 *     %sum = await %sum;  release %previous */
#include "passes/lower.h"

typedef struct {
    Op *mma;
    Value *pending; /* NULL once a later product has taken it over as its sum */
} Group;

typedef struct {
    Lowering *l;
    Table users;
    Table awaits;  /* the op that awaits each product, by its result */
    Table readers; /* the last op that reads each stage, by the result of its wait */
} Waits;

typedef VEC(Group) Flight;

static bool is_async(const Op *op) { return op->kind == OP_MMA && op->attrs.atom->family == FAMILY_WGMMA; }

/* These may overwrite an operand, or would hold up the products for long. */
static bool ends_flight(const Op *op) {
    return op->kind == OP_FOR || op->kind == OP_SYNC || op->kind == OP_SHARED_STORE ||
           (op->attrs.buffer && op->kind != OP_WINDOW);
}

static Op *await_values(Lowering *l, Values pending, int keep) {
    Op *await = make_op(l, OP_AWAIT, pending, (Attrs){.keep = keep});
    EACH (value, pending) replace(l, *value, build_result(&l->b, await, (*value)->type));
    return await;
}

static void land(Waits *s, Flight *flight, int count) {
    if (!count) return;
    Values pending = {0};
    for (int i = 0; i < count; i++) {
        Value *a = flight->at[i].mma->operands.at[0];
        if (flight->at[i].pending) PUSH(s->l->arena, pending, flight->at[i].pending);
        /* Keeps a carried operand's registers from taking their next value while the product reads them. */
        if (a->block == s->l->b.block && only_user(&s->users, a)) PUSH(s->l->arena, pending, a);
    }
    Op *await = await_values(s->l, pending, flight->count - count);
    for (int i = 0; i < count; i++) table_set(s->l, &s->awaits, op_result(flight->at[i].mma), await);
    memmove(flight->at, flight->at + count, (flight->count -= count) * sizeof(Group));
}

static bool continues(const Waits *s, const Op *op, const Group *group) {
    return is_async(op) && op->operands.count > 2 && op->operands.at[2] == group->pending &&
           only_user(&s->users, group->pending) && op->attrs.n == group->mma->attrs.n;
}

/* Whether the op computes the next value of a carried tile that the product reads from registers. */
static bool succeeds_operand(const Op *op, const Op *mma) {
    const Value *a = mma->operands.at[0];
    return a->block == op->parent && op->results.count && *loop_yield(a->op, a->index - 1) == op_result(op);
}

/* How many of the groups in flight must finish before `op`. */
static int needed_by(const Waits *s, const Op *op, const Flight *flight) {
    if (!flight->count) return 0;
    if (op_holds(op, ends_flight) || (op->blocks[0] && op_holds(op, is_async))) return flight->count;
    int count = 0;
    for (int i = 0; i < flight->count; i++) {
        const Group *group = &flight->at[i];
        if ((group->pending && op_uses(op, group->pending) && !continues(s, op, group)) ||
            succeeds_operand(op, group->mma))
            count = i + 1;
    }
    return count;
}

static Value *ring_stage(const Value *operand) {
    Value *stage = operand->type.shared ? operand->op->operands.at[0] : NULL;
    return stage && value_op(stage, OP_WAIT) ? stage : NULL;
}

/* Whether the product reads only rings that can spare a stage, and adds to a carried sum that nothing else touches. */
static bool may_cross(const Waits *s, const Op *loop, const Group *group) {
    for (int i = 0; i < 2; i++) {
        const Value *stage = ring_stage(group->mma->operands.at[i]);
        if (!stage || (stage->op->parent == loop->blocks[0] && stage->op->attrs.ring->stages < 2)) return false;
    }
    if (!group->pending) return true;
    if (only_user(&s->users, group->pending) != loop->blocks[0]->last) return false;
    Value *sum = group->pending;
    while (value_op(sum, OP_MMA) && sum->op->operands.count > 2) sum = sum->op->operands.at[2];
    return sum->block == loop->blocks[0] && only_user(&s->users, sum) &&
           *loop_yield(loop, sum->index - 1) == group->pending;
}

static bool crosses(const Waits *s, const Block *block, const Flight *flight) {
    if (!flight->count || !op_is_sequential(block->owner)) return false;
    EACH_OP (op, block)
        if (op->kind == OP_AWAIT || op_holds(op, ends_flight) || (op->blocks[0] && op_holds(op, is_async)))
            return false;
    EACH (group, *flight)
        if (!may_cross(s, block->owner, group)) return false;
    return true;
}

static void release(Lowering *l, Ring *ring, Value *stage, bool may_be_none) {
    Value *operands[] = {stage, may_be_none ? make(l, OP_LE, make_i32(l, 0), stage) : NULL};
    make_op(l, OP_RELEASE, (Values){operands, 1 + may_be_none}, (Attrs){.ring = ring});
}

/* Gives the await that follows the loop. */
static Op *cross(Waits *s, Op *loop, const Flight *flight) {
    Lowering *l = s->l;
    Values sums = {0};
    for (int i = 0; i < loop->results.count; i++)
        if (value_op(*loop_yield(loop, i), OP_MMA)) PUSH(l->arena, sums, loop->results.at[i]);
    make_op(l, OP_AWAIT, NO_VALUES, (Attrs){.keep = flight->count});
    place_after(l, loop);
    return await_values(l, sums, 0);
}

static void release_late(Lowering *l, Op *loop, Op *wait, Op *final_await) {
    place_before(l, loop);
    Value *previous = loop_add_carry(l, loop, make_i32(l, -1));
    *loop_yield(loop, loop->results.count - 1) = op_result(wait);
    place_before(l, loop->blocks[0]->last);
    release(l, wait->attrs.ring, previous, true);
    place_after(l, final_await);
    release(l, wait->attrs.ring, loop->results.at[loop->results.count - 1], true);
}

static void place_release(Waits *s, Op *wait, Op *final_await) {
    Op *last = wait;
    bool late = false;
    for (Op *op = wait; op; op = op_following(op, wait->parent))
        EACH (operand, op->operands) {
            if (ring_stage(*operand) != op_result(wait)) continue;
            Op *done = is_async(op) ? table_get(&s->awaits, op_result(op)) : op,
               *holder = op_within(done, wait->parent);
            late |= done == final_await;
            if (holder && holder->order >= last->order) last = holder;
        }
    if (late) return release_late(s->l, wait->parent->owner, wait, final_await);
    place_after(s->l, last);
    release(s->l, wait->attrs.ring, op_result(wait), false);
}

static void place_in_block(Waits *s, Block *block) {
    Lowering *l = s->l;
    Flight flight = {0};
    Op *final_await = NULL;
    EACH_OP (op, block) {
        if (op->kind == OP_AWAIT) continue;
        resolve_operands(l, op);
        place_before(l, op);
        if (!op->next && crosses(s, block, &flight)) {
            final_await = cross(s, block->owner, &flight);
            EACH (group, flight) table_set(l, &s->awaits, op_result(group->mma), final_await);
            break;
        }
        land(s, &flight, op->next ? needed_by(s, op, &flight) : flight.count);
        resolve_operands(l, op);
        for (int i = 0; i < 2 && op->blocks[i]; i++) place_in_block(s, op->blocks[i]);
        if (!is_async(op)) continue;
        EACH (group, flight)
            if (continues(s, op, group)) group->pending = NULL;
        PUSH(l->arena, flight, {op, op_result(op)});
    }
    int order = 0;
    EACH_OP (op, block) op->order = ++order;
    EACH_OP (op, block)
        if (op->kind == OP_WAIT) place_release(s, op, final_await);
}

bool place_waits(Lowering *l) {
    Waits s = {l, find_users(l)};
    place_in_block(&s, l->kernel->body);
    l->forward = (Table){0};
    return true;
}
