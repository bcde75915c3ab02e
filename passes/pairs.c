/* Products on a pair of CTAs. Two neighbours along a clustered clause that run the same products on the same B each
 * bring in only half of its columns, and the tensor cores of both read both halves. Each keeps its own A and its own
 * sum, so nothing else about the kernel changes. */
#include "passes/products.h"

enum { PAIR_COLUMNS = 32 };

/* Ranks 2i and 2i + 1 differ in the first clustered clause. */
static const Loop *paired_clause(const Lowering *l) {
    EACH (loop, l->module->loops) {
        int size = l->schedule->loops[(*loop)->index].cluster;
        if (size > 1) return size % 2 ? NULL : *loop;
    }
    return NULL;
}

/* By value id: whether the two CTAs may see different values. */
static bool *find_differences(Lowering *l, const Loop *clause) {
    bool *differs = NEW_ARRAY(l->arena, bool, l->module->value_count);
    WALK (op, l->kernel->body) {
        bool any = false;
        for (int i = 0; i < (op->kind == OP_FOR ? LOOP_CARRIES : op->operands.count); i++)
            any |= differs[op->operands.at[i]->id];
        EACH (result, op->results) differs[(*result)->id] = any || (!op_has(op, PURE) && !op_reads_input(op));
        if (!op->blocks[0]) continue;
        EACH (arg, op->blocks[0]->args) differs[(*arg)->id] = any || (*arg)->index || op->attrs.loop == clause;
    }
    return differs;
}

static const char *why_unpaired(Lowering *l, const Op *matmul, const Value *b, const Loop *clause) {
    int columns = b->type.lens[1].size;
    if (!clause || l->schedule->split > 1) return "an even `cluster` along the first clustered clause, and no `split`";
    if (columns % PAIR_COLUMNS || columns > UMMA_COLUMNS)
        return arena_printf(l->arena, "a multiple of %d columns up to %d, and this product has %d", PAIR_COLUMNS,
                            UMMA_COLUMNS, columns);
    const bool *differs = find_differences(l, clause);
    if (differs[b->id])
        return arena_printf(l->arena, "one B for both CTAs, and this one varies with `%s`", clause->name);
    for (const Op *owner = matmul->parent->owner; owner->kind != OP_PARALLEL; owner = owner->parent->owner)
        if (differs[(owner->kind == OP_FOR ? loop_index(owner) : owner->operands.at[0])->id])
            return arena_printf(l->arena, "both CTAs to run this product equally often, whatever `%s` is",
                                clause->name);
    return NULL;
}

static bool in_work_item(const Op *op, const Lowering *l, const Loop *clause) {
    return op_within((Op *)op, l->loop_ops[clause->index]->blocks[0]);
}

Value *pair_share(Lowering *l, const Op *matmul, Value *b) {
    const Loop *clause = paired_clause(l);
    const char *why = clause && !in_work_item(matmul, l, clause) ? "every product inside the clustered clause"
                                                                 : why_unpaired(l, matmul, b, clause);
    Value *share = NULL;
    if (!why) {
        int half = b->type.lens[1].size / 2;
        Value *rank = build_value(&l->b, OP_RANK, type_scalar(ELEM_I32), NO_VALUES, &(Attrs){.loop = clause});
        share = resample(l, b, 1, make_with(l, OP_MUL, make_with(l, OP_MOD, make_cast(l, rank, ELEM_I64), 2), half), 1,
                         half);
    }
    if (!share) refuse(l, matmul->span, "`pair` needs %s", why ? why : "a B that follows from inputs alone");
    l->kernel->paired = true;
    return share;
}
