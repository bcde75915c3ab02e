/* Says how many registers each value of finished TIR takes.
 *
 * ptxas orders the instructions of a block as it likes, a register at a time. So a value is `deferred` where making it
 * just before its use is cheaper than holding it: it then takes no registers, and keeps its operands alive instead.
 * Views and slices always are. */
#include "passes/holdings.h"

bool renames(const Op *op) {
    return op->kind == OP_VIEW || op->kind == OP_SLICE || op->kind == OP_RESHAPE || op->kind == OP_CONCAT ||
           op->kind == OP_BITCAST || op->kind == OP_WINDOW;
}

static unsigned varying_axes(const Holdings *all, const Value *value) {
    const Op *op = value->op;
    unsigned varies = 0;
    if (value_op(value, OP_VIEW)) {
        for (int axis = 0; axis < value->type.rank; axis++)
            if (op->attrs.axes.at[axis] != NO_AXIS)
                varies |= (holding(all, op->operands.at[0])->varies >> op->attrs.axes.at[axis] & 1) << axis;
        return varies;
    }
    if (!op_has(op, ELEMENTWISE) && op->kind != OP_SLICE) return (1u << value->type.rank) - 1;
    EACH (operand, op->operands) varies |= holding(all, *operand)->varies;
    return varies;
}

int64_t count_elements(const Layout *layout, unsigned varies) {
    int64_t count = 1;
    for (int i = 0; layout && i < layout->count; i++)
        if (layout->modes[i].unit == UNIT_REGISTER && varies >> layout->modes[i].axis & 1)
            count *= layout->modes[i].size;
    return count;
}

int count_words(const Value *value, unsigned varies) {
    const Op *op = value->op;
    if (value->type.shared || (!value->type.rank && !op->operands.count && op_has(op, PURE))) return 0;
    if (op->kind == OP_IOTA) return 1; /* one base, and a constant for each register */
    int64_t bits = elem_bits(value->type.elem) * count_elements(value->type.layout, varies);
    /* Narrow elements arrive packed only as far as one access reaches. */
    if (op->kind == OP_LOAD) bits *= MAX(1, 32 / (MAX(1, op->attrs.vector) * elem_bits(value->type.elem)));
    /* Such quotients are indices, and ptxas keeps their products with the strides beside them. */
    if (value->type.rank && op_divides_slowly(op)) bits *= 2;
    return (int)ceil_div(bits, 32);
}

/* The op that takes the value, if that is one op or a set of slices, in the value's own block. */
static const Op *sole_taker(const Holdings *all, const Value *value) {
    Ops users = users_of(&all->users, value);
    EACH (user, users)
        if ((*user)->parent != value->op->parent || (*user != users.at[0] && (*user)->kind != OP_SLICE)) return NULL;
    return users.count ? users.at[users.count - 1] : NULL;
}

bool is_fragment(const Holdings *all, const Value *value) {
    const Op *taker = sole_taker(all, value);
    if (taker && taker->kind == OP_VIEW) taker = sole_taker(all, op_result(taker));
    return taker && taker->kind == OP_MMA;
}

static void plan_holding(Holdings *all, Value *value) {
    Holding *h = holding(all, value);
    const Op *op = value->op;
    h->varies = varying_axes(all, value);
    h->backing = h->words = count_words(value, h->varies);
    h->positional = op->kind == OP_IOTA || !value->type.rank;
    if (op->blocks[0]) return;
    const Op *taker = sole_taker(all, value);
    if (op->kind == OP_LOAD || op->kind == OP_SHARED_LOAD) {
        h->deferred = value->type.rank && taker && op_has(taker, ELEMENTWISE) &&
                      all->writes_before[taker->order] == all->writes_before[op->order];
        return;
    }
    if (!renames(op) && !op_has(op, ELEMENTWISE)) return;
    int64_t freed = 0;
    h->positional = !value->type.rank || !op_divides_slowly(op);
    EACH (operand, op->operands) {
        const Holding *source = holding(all, *operand);
        h->positional &= source->positional;
        if (renames(op) || !taker || source->last_use < taker->order) freed += source->backing;
    }
    h->deferred =
        renames(op) || (value->type.rank ? h->positional || (taker && freed < h->words && !is_fragment(all, value))
                                         : op->kind == OP_CAST && value->type.elem == ELEM_I64);
    if (h->deferred) h->backing = (int)MIN(freed, h->words);
}

const Holdings *plan_holdings(Lowering *l) {
    Holdings *all = NEW(l->arena, Holdings);
    *all = (Holdings){NEW_ARRAY(l->arena, Holding, l->module->value_count), find_users(l)};
    Block *body = l->kernel->body;
    int order = 0, writes = 0;
    WALK (op, body) op->order = order++;
    all->writes_before = NEW_ARRAY(l->arena, int, order);
    WALK (op, body) {
        all->writes_before[op->order] = writes;
        writes += op_has(op, WRITES) || op->blocks[0];
        EACH (operand, op->operands) holding(all, *operand)->last_use = op->order;
    }
    WALK (op, body) {
        EACH (result, op->results) plan_holding(all, *result);
        if (op->blocks[0])
            EACH (arg, op->blocks[0]->args) plan_holding(all, *arg);
    }
    return all;
}
