/* Proves from the HIR that a launch writes every element of a tensor, so that whoever allocates it need not clear it.
 * It looks for one unconditional store whose indices sweep the axes independently, and otherwise answers no. */
#include "runtime/source.h"

enum { MAX_DEPTH = 8 }; /* of the arithmetic in a loop's bound */

/* A store's index: `iota` plus the variable of `loop`, times `factor`, over `divisor`. Either part may be absent. */
typedef struct {
    const Len *iota;
    int iota_axis; /* of the stored tile */
    const Op *loop;
    int64_t factor, divisor;
} Sweep;

/* The value of a scalar that depends on the dimensions alone. */
static bool evaluate(const Value *value, const int64_t *dims, int depth, int64_t *out) {
    if (value->block || value->type.rank || value->type.elem != ELEM_I64 || depth > MAX_DEPTH) return false;
    const Op *op = value->op;
    if (op->kind == OP_DIM) return (*out = dims[op->attrs.dim->index]) >= 0;
    if (!op_has(op, ELEMENTWISE) || op->operands.count != 2) return value_is_int(value, out);
    Number operands[2];
    for (int i = 0; i < 2; i++)
        if (!evaluate(op->operands.at[i], dims, depth + 1, &operands[i].i)) return false;
    *out = op_apply(op->kind, ELEM_I64, (Elem[]){ELEM_I64, ELEM_I64}, operands).i;
    return true;
}

/* The end of a loop that starts at 0 and runs at least once, else 0. */
static int64_t loop_end(const Op *loop, const int64_t *dims) {
    int64_t lo, hi;
    if (loop->kind != OP_PARALLEL && loop->kind != OP_FOR) return 0;
    bool known = evaluate(loop->operands.at[0], dims, 0, &lo) && evaluate(loop->operands.at[1], dims, 0, &hi);
    return known && lo == 0 && hi > 0 ? hi : 0;
}

/* Strips a binary op whose second operand is a constant. */
static const Value *strip(const Value *value, OpKind kind, int64_t *constant) {
    const Op *op = value_op(value, kind);
    return op && value_is_int(op->operands.at[1], constant) ? op->operands.at[0] : value;
}

static bool sweep_read(const Value *index, Sweep *sweep) {
    *sweep = (Sweep){.factor = 1, .divisor = 1};
    const Op *view = value_op(index, OP_VIEW);
    if (view) index = view->operands.at[0];
    if (index->type.rank > 1) return false;
    if (index->type.rank) {
        while (view && sweep->iota_axis < view->attrs.axes.count && view->attrs.axes.at[sweep->iota_axis] != 0)
            sweep->iota_axis++;
        sweep->iota = &index->type.lens[0];
        if (value_op(index, OP_IOTA)) return true;
        const Op *sum = value_op(index, OP_ADD);
        if (!sum || !value_op(sum->operands.at[0], OP_IOTA)) return false;
        index = sum->operands.at[1];
    }
    int64_t offset = 0;
    index = strip(strip(strip(index, OP_MUL, &sweep->factor), OP_FLOORDIV, &sweep->divisor), OP_SUB, &offset);
    sweep->loop = index->op;
    return index->block && index->index == 0 && offset == 0;
}

/* How many of the indices 0, 1, 2, ... it certainly takes. */
static int64_t sweep_reach(const Sweep *sweep, const int64_t *dims) {
    const Loop *along = sweep->iota ? sweep->iota->loop : NULL;
    int64_t width = sweep->iota ? sweep->iota->size : 1;
    if (!sweep->loop) return along ? 0 : width;
    const Loop *loop = sweep->loop->attrs.loop;
    int64_t end = loop_end(sweep->loop, dims), reach;
    if (along) return along == loop && sweep->factor == 1 && sweep->divisor == 1 ? end : 0;
    int64_t step = loop->tiled ? loop->fixed_size : 1;
    if (!end || !step || sweep->divisor != step || sweep->factor != width) return 0;
    return __builtin_mul_overflow((end - 1) / step + 1, width, &reach) ? 0 : reach;
}

static bool store_covers(const Op *store, const int64_t *dims) {
    for (const Op *owner = store->parent->owner; owner; owner = owner->parent->owner)
        if (!loop_end(owner, dims)) return false;
    const Param *param = store->attrs.param;
    Sweep sweeps[MAX_RANK];
    for (int axis = 0; axis < param->rank; axis++) {
        Sweep *sweep = &sweeps[axis];
        if (!sweep_read(store->operands.at[axis], sweep)) return false;
        if (sweep_reach(sweep, dims) < expr_eval(param->shape[axis], dims)) return false;
        for (const Sweep *other = sweeps; other < sweep; other++) {
            if (sweep->loop && sweep->loop == other->loop) return false;
            if (sweep->iota && other->iota && sweep->iota_axis == other->iota_axis) return false;
        }
    }
    return true;
}

tilec_status tilec_overwrites(tilec_kernel *kernel, const int64_t *dims, uint64_t *params, tilec_log **log) {
    *params = 0;
    const Module *hir;
    TRY(source_hir(kernel, dims, &hir, log));
    EACH (dim, hir->dims)
        if (dims[(*dim)->index] < 0) return TILEC_OK;
    WALK (op, hir->kernels.at[0]->body)
        if (op->kind == OP_STORE && store_covers(op, dims)) *params |= 1ull << op->attrs.param->index;
    return TILEC_OK;
}
