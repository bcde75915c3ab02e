/* Reads off the HIR what a test of the kernel must know: above all, which parameters cannot take random values. */
#include "runtime/source.h"

typedef struct {
    const Module *hir;
    tilec_traits *traits;
    uint64_t *origins; /* by Value.id: a bit for each parameter whose values reach it */
    bool changed;
} Inspection;

static void reach(Inspection *in, const Value *value, uint64_t origins) {
    in->changed |= (origins & ~in->origins[value->id]) != 0;
    in->origins[value->id] |= origins;
}

static uint64_t origins_of(const Inspection *in, const Op *op, int first, int end) {
    uint64_t origins = 0;
    for (int i = first; i < end; i++) origins |= in->origins[op->operands.at[i]->id];
    return origins;
}

static void mark(bool *flags, uint64_t origins) {
    for (; origins; origins &= origins - 1) flags[__builtin_ctzll(origins)] = true;
}

/* What enters a `for`, or leaves a block by its yield, reaches the owner's results and the values that it carries. */
static void carry(Inspection *in, const Op *owner, const Op *from, int first) {
    for (int i = 0; i < owner->results.count; i++) {
        uint64_t origins = origins_of(in, from, first + i, first + i + 1);
        reach(in, owner->results.at[i], origins);
        if (owner->kind == OP_FOR) reach(in, owner->blocks[0]->args.at[1 + i], origins);
    }
}

static void visit(Inspection *in, const Op *op) {
    enum { BOUNDS = 3 };
    const Param *param = op->attrs.param;
    if (op->kind == OP_FOR || op->kind == OP_PARALLEL) mark(in->traits->bounds, origins_of(in, op, 0, BOUNDS));
    if (op->kind == OP_EXTRACT) mark(in->traits->indexes, origins_of(in, op, 1, 2));
    if (op->kind == OP_SCALED) mark(in->traits->scales, origins_of(in, op, 1, 2));
    if (op->kind == OP_ATOMIC_ADD) in->traits->float_atomics |= elem_is_float(param->elem);
    if (param) mark(in->traits->indexes, origins_of(in, op, 0, param->rank));
    if (op->kind == OP_FOR) carry(in, op, op, BOUNDS);
    else if (op->kind == OP_YIELD && op->parent->owner) carry(in, op->parent->owner, op, 0);
    else
        EACH (result, op->results)
            reach(in, *result, param ? 1ull << param->index : origins_of(in, op, 0, op->operands.count));
}

static tilec_status trace_origins(Compiler *c, void *data, tilec_log **log) {
    (void)log;
    Inspection *in = data;
    in->origins = NEW_ARRAY(c->arena, uint64_t, in->hir->value_count);
    do {
        in->changed = false;
        WALK (op, in->hir->kernels.at[0]->body) visit(in, op);
    } while (in->changed);
    return TILEC_OK;
}

static tilec_status list_free_tiles(Compiler *c, void *data, tilec_log **log) {
    (void)log;
    Inspection *in = data;
    VEC(const char *) names = {0};
    EACH (loop, in->hir->loops) {
        bool listed = !(*loop)->tiled || (*loop)->fixed_size;
        EACH (name, names) listed |= !strcmp(*name, (*loop)->name);
        if (!listed) PUSH(c->arena, names, (*loop)->name);
    }
    in->traits->free_tiles = names.at;
    in->traits->free_tile_count = names.count;
    return TILEC_OK;
}

tilec_status tilec_inspect(tilec_kernel *kernel, const int64_t *dims, tilec_traits *traits, tilec_log **log) {
    *traits = (tilec_traits){0};
    Inspection in = {.traits = traits};
    TRY(source_hir(kernel, dims, &in.hir, log));
    EACH (dim, in.hir->dims) traits->fixed_dims[(*dim)->index] = (*dim)->fixed;
    TRY(job_run((Compiler){0}, trace_origins, &in, log));
    pthread_mutex_lock(&kernel->lock);
    tilec_status status = job_run((Compiler){&kernel->arena}, list_free_tiles, &in, log);
    pthread_mutex_unlock(&kernel->lock);
    return status;
}
