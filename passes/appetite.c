/* For Blackwell, ptxas starts a block's independent work as early as its registers allow, and now and then overshoots
 * and spills a few. No count of live values foresees when. This one says how much such work there is, so that a
 * schedule which leaves room for all of it can be preferred. */
#include "passes/holdings.h"

enum { SCALARS_PER_REGISTER = 12 }; /* most scalars stay in uniform registers */
enum { OFFSET_DEPTH = 32 };

/* Whether a thread's elements are one number plus constants. */
static bool is_offset(const Value *value, int fuel) {
    const Op *op = value->op;
    Value *const *in = op->operands.at;
    if (value->block || !value->type.rank || !fuel--) return false;
    if (op->kind == OP_VIEW || op->kind == OP_SLICE || op->kind == OP_CAST) return is_offset(in[0], fuel);
    if (op->kind != OP_ADD && op->kind != OP_SUB) return op->kind == OP_IOTA;
    return in[0]->type.rank ? !in[1]->type.rank && is_offset(in[0], fuel) : is_offset(in[1], fuel);
}

/* That an access to global memory needs in each thread, leaving out those that differ by a constant. */
static int count_addresses(const Holdings *all, const Op *op) {
    const Param *param = op->attrs.param;
    const Layout *layout = NULL;
    unsigned varies = 0;
    for (int axis = 0; axis < param->rank; axis++) {
        const Value *index = op->operands.at[axis];
        if (!index->type.rank) continue;
        layout = index->type.layout;
        if (axis != param->facts.unit_axis || !is_offset(index, OFFSET_DEPTH)) varies |= holding(all, index)->varies;
    }
    if (!layout) return 1;
    return (int)MIN(count_elements(layout, varies), layout_count(layout, UNIT_REGISTER) / MAX(1, op->attrs.vector));
}

/* An address takes two and what it loads another. A copy to shared memory is soon done with its own. */
static int words_per_access(const Op *op) {
    if (op->kind == OP_STORE || op->kind == OP_ATOMIC_ADD) return 2;
    return op->kind == OP_LOAD ? 3 : op->kind == OP_COPY;
}

/* Narrow elements that do not lie together take a register each. */
static int count_loaded(const Holdings *all, const Value *value) {
    const Type *type = &value->type;
    int run = 1;
    for (int axis = 0; axis < type->rank; axis++) run = MAX(run, layout_run(type->layout, axis));
    return holding(all, value)->words * MAX(1, 32 / (run * elem_bits(type->elem)));
}

static int count_early(const Holdings *all, const Block *block, int *scalars) {
    int shared = 0, most_shared = 0, loads = 0, indices = 0, reduced = 0, inner = 0;
    EACH_OP (op, block) {
        for (int i = 0; i < 2 && op->blocks[i] && op->kind != OP_ROLE; i++) {
            int words = count_early(all, op->blocks[i], scalars);
            inner = MAX(inner, words);
        }
        if (words_per_access(op)) loads += words_per_access(op) * count_addresses(all, op);
        if (op_has(op, WRITES)) shared = 0; /* no read of shared memory starts before this */
        if (!op->results.count || !op->operands.count || renames(op)) continue;
        const Value *value = op_result(op);
        const Holding *h = holding(all, value);
        if (!value->type.rank) ++*scalars;
        else if (op_has(op, REDUCES) || op->kind == OP_CUMSUM) /* each total, and a neighbour's */
            reduced = MAX(reduced, 2 * MAX(h->words, layout_count(value->type.layout, UNIT_REGISTER)));
        else if (op->kind == OP_SHARED_LOAD && !is_fragment(all, value))
            shared += count_loaded(all, value), most_shared = MAX(most_shared, shared);
        else if (op_divides_slowly(op) || (h->positional && !is_offset(value, OFFSET_DEPTH)))
            indices = MAX(indices, 2 * h->words);
    }
    return MAX(inner, most_shared + loads + indices + reduced);
}

int count_appetite(const Holdings *all, const Block *block) {
    int scalars = 0, words = count_early(all, block, &scalars);
    return words + scalars / SCALARS_PER_REGISTER;
}
