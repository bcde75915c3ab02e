/* Loads each distinct element once. Along an axis where a load's indices repeat in runs, as in `s[k // 16]`, it loads
 * one element per run and spreads it:  load [m, 128]  becomes  reshape (view [m, 8, 16] (load [m, 8])). */
#include "passes/lower.h"

static Value *compact(Lowering *l, Op *op);

static Value *load_runs(Lowering *l, const Op *op, int axis, int run) {
    Type type = op_result(op)->type, small = type;
    int count = small.lens[axis].size /= run;
    if (count == 1) small = type_without(type, axis);
    Value *indices[MAX_RANK];
    for (int i = 0; i < op->operands.count; i++) {
        Value *index = resample(l, op->operands.at[i], axis, make_int(l, 0), run, count);
        if (!index) return NULL;
        indices[i] = count == 1 && index->type.rank ? make_view(l, index, small, axes_without(type.rank, axis)) : index;
    }
    Value *load = build_value(&l->b, OP_LOAD, small, (Values){indices, op->operands.count}, &op->attrs);
    load->op->order = op->order;
    Value *smaller = compact(l, load->op);
    if (smaller) load = smaller;
    if (count == 1) return make_view(l, load, type, axes_inserting(type.rank, axis));
    Type split = {type.elem, type.rank + 1};
    for (int i = 0; i < split.rank; i++) split.lens[i] = i == axis + 1 ? (Len){run} : small.lens[i - (i > axis)];
    Value *spread = make_view(l, load, split, axes_inserting(split.rank, axis + 1));
    return build_value(&l->b, OP_RESHAPE, type, VALUES(spread), NULL);
}

static Value *compact(Lowering *l, Op *op) {
    if (op->kind != OP_LOAD) return NULL;
    EACH (index, op->operands) *index = splat_source(*index);
    Value *tile = op_result(op);
    for (int axis = 0; axis < tile->type.rank; axis++) {
        int size = tile->type.lens[axis].size, run = (int)gcd(axis_facts(l, tile, axis).constant, size);
        bool worthwhile = run == size || (run > 1 && tile->type.rank < MAX_RANK && !op->order);
        Value *spread = worthwhile ? load_runs(l, op, axis, run) : NULL;
        if (spread) return spread;
    }
    return NULL;
}

/* Marks, in `order`, what other addresses are made from. A producer can remake a few rows of those, but not through a
 * reshape. */
static void mark_addresses(const Block *block) {
    EACH_OP_REVERSED (op, block) {
        for (int i = 0; i < 2 && op->blocks[i]; i++) mark_addresses(op->blocks[i]);
        bool passes_on = op->order && (op_has(op, ELEMENTWISE) || op->kind == OP_VIEW);
        int count = op->attrs.param ? op->attrs.param->rank : passes_on ? op->operands.count : 0;
        for (int i = 0; i < count; i++) op->operands.at[i]->op->order = 1;
    }
}

bool compact_loads(Lowering *l) {
    WALK (op, l->kernel->body) op->order = 0;
    mark_addresses(l->kernel->body);
    rewrite(l, compact);
    return simplify(l);
}
