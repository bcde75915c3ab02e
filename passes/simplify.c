/* Folds every op, merges equal ones, and removes what no effect needs. */
#include "passes/lower.h"

static void inline_branch(Lowering *l, Op *op, Block *taken) {
    for (int i = 0; i < op->results.count; i++) replace(l, op->results.at[i], taken->last->operands.at[i]);
    block_move_ops(taken, op->parent, op->next);
    op->blocks[0] = op->blocks[1] = NULL;
    op_remove(op);
}

static Value *fold_op(Lowering *l, Op *op) {
    int64_t condition;
    if (op->kind == OP_IF && value_is_int(op->operands.at[0], &condition)) {
        inline_branch(l, op, op->blocks[!condition]);
        return NULL;
    }
    return fold(l, op);
}

#define KEY(field) text_append(key, (const char *)&(field), sizeof(field))
/* Field by field, since padding bytes may differ between equal structs. */
static void op_key(Text *key, const Op *op) {
    const Type *type = &op_result(op)->type;
    key->length = 0;
    KEY(op->kind), KEY(type->elem), KEY(type->layout);
    for (int i = 0; i < type->rank; i++) KEY(type->lens[i].size), KEY(type->lens[i].loop);
    EACH (operand, op->operands) KEY((*operand)->id);
    static const Attrs absent;
    char tag = 0;
#define X(type, name, ...)                                                                                             \
    tag++;                                                                                                             \
    if (memcmp((const char *)&op->attrs.name, (const char *)&absent.name, sizeof(type)) != 0)                          \
        KEY(tag), KEY(op->attrs.name);
    ATTRIBUTES(X)
#undef X
}

void merge_equal(Lowering *l) {
    Map seen = {0};
    Text key = {l->arena};
    WALK (op, l->kernel->body) {
        resolve_operands(l, op);
        if (!op_has(op, PURE) && !op_reads_input(op)) continue;
        op_key(&key, op);
        Op **earlier = (Op **)map_slot(l->arena, &seen, key.at, key.length);
        if (*earlier && op_within(op, (*earlier)->parent)) {
            replace(l, op_result(op), op_result(*earlier));
            op_remove(op);
        } else {
            *earlier = op;
        }
    }
    l->forward = (Table){0};
}

typedef struct {
    Lowering *l;
    bool *live; /* by value id; an op is live if its order is nonzero */
    Values pending;
} Liveness;

static void need_value(Liveness *s, Value *value) {
    if (s->live[value->id]) return;
    s->live[value->id] = true;
    PUSH(s->l->arena, s->pending, value);
}

static void need_op(Liveness *s, Op *op) {
    for (; op && !op->order; op = op->parent->owner) {
        op->order = 1;
        int count = op->kind == OP_FOR ? LOOP_CARRIES : op->operands.count;
        for (int i = 0; i < count; i++) need_value(s, op->operands.at[i]);
    }
}

static void need_sources(Liveness *s, Value *value) {
    Op *op = value->op;
    int slot = value->index - (value->block != NULL);
    need_op(s, op);
    if (!op->blocks[0] || slot < 0) return;
    for (int i = 0; i < 2 && op->blocks[i]; i++) need_value(s, op->blocks[i]->last->operands.at[slot]);
    if (op->kind != OP_FOR) return;
    need_value(s, op->operands.at[LOOP_CARRIES + slot]);
    need_value(s, op->results.at[slot]);
}

static void drop_entry(Values *values, int at, bool renumber) {
    memmove(&values->at[at], &values->at[at + 1], (--values->count - at) * sizeof(Value *));
    for (; renumber && at < values->count; at++) values->at[at]->index = at;
}

static void drop_dead_results(const Liveness *s, Op *op) {
    for (int slot = op->results.count - 1; slot >= 0; slot--) {
        if (s->live[op->results.at[slot]->id]) continue;
        drop_entry(&op->results, slot, true);
        for (int i = 0; i < 2 && op->blocks[i]; i++) drop_entry(&op->blocks[i]->last->operands, slot, false);
        if (op->kind != OP_FOR) continue;
        drop_entry(&op->operands, LOOP_CARRIES + slot, false);
        drop_entry(&op->blocks[0]->args, 1 + slot, true);
    }
}

void remove_dead(Lowering *l) {
    Liveness s = {l, NEW_ARRAY(l->arena, bool, l->module->value_count)};
    WALK (op, l->kernel->body) op->order = 0;
    WALK (op, l->kernel->body)
        if (op_has(op, WRITES)) need_op(&s, op);
    while (s.pending.count) need_sources(&s, s.pending.at[--s.pending.count]);
    WALK (op, l->kernel->body) {
        if (op->order && op->blocks[0]) drop_dead_results(&s, op);
        if (op->order || op->kind == OP_YIELD) continue;
        op->blocks[0] = op->blocks[1] = NULL;
        op_remove(op);
    }
}

bool simplify(Lowering *l) {
    rewrite(l, fold_op);
    remove_dead(l);
    merge_equal(l);
    return true;
}
