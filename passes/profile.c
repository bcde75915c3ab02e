/* Summarizes HIR for the cost model: how long each loop runs, and what is moved and computed inside it. */
#include "passes/profile.h"

#include "passes/lower.h"

#include <math.h>

enum { GUESSED_SIZE = 4096, GUESSED_COUNT = 8, SAME_DEPTH = 6, PACKED_FROM = 512, ROUND_SIZE = 8 };

static const double assumed_unevenness = 0.3;

typedef struct {
    double typical;  /* a scalar's usual value; NAN if it comes from memory */
    uint64_t varies; /* the loops that it depends on */
    int access;      /* 1 + the access whose values it holds, converted or scaled at most */
    int run;         /* positions that share a value, if it is an index that was divided by a constant */
    bool from_product;
} Fact;

typedef struct {
    Arena *arena;
    Profile *profile;
    Fact *facts;
    VEC(const Op *) accesses; /* beside the profile's */
} Profiler;

static Volume volume_of(const Type *type, double scale) {
    Volume volume = {scale};
    for (int axis = 0; axis < type->rank; axis++)
        if (type->lens[axis].loop) volume.loops[volume.count++] = type->lens[axis].loop->index;
        else volume.constant *= type->lens[axis].size;
    return volume;
}

double tensor_bytes(const Profile *profile, const Param *param) {
    double bytes = elem_bits(param->elem) / 8.0;
    for (int axis = 0; axis < param->rank; axis++) bytes *= (double)expr_eval(param->shape[axis], profile->dims);
    return bytes;
}

static double typical_value(const Profiler *p, const Op *op) {
    double a = op->operands.count ? p->facts[op->operands.at[0]->id].typical : 0;
    double b = op->operands.count > 1 ? p->facts[op->operands.at[1]->id].typical : 0;
    if (isnan(a) || isnan(b)) return NAN;
    switch (op->kind) {
    case OP_CONST: return elem_is_float(op_result(op)->type.elem) ? op->attrs.number.f : (double)op->attrs.number.i;
    case OP_DIM: return (double)p->profile->dims[op->attrs.dim->index];
    case OP_TILE_SIZE: return 1; /* the cost model adds the rest: see `follows` */
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_FLOORDIV: return b ? floor(a / b) : 0;
    case OP_CDIV: return b ? ceil(a / b) : 0;
    case OP_MIN: return MIN(a, b);
    case OP_MAX: return MAX(a, b);
    case OP_CAST: return a;
    default: return NAN;
    }
}

static bool only_sums(const Op *loop) {
    if (!loop->parent->owner || loop->parent->owner->kind != OP_PARALLEL || !loop->results.count) return false;
    WALK (op, loop->blocks[0])
        if (op_has(op, WRITES)) return false;
    for (int i = 0; i < loop->results.count; i++) {
        const Value *carried = loop->blocks[0]->args.at[1 + i];
        const Op *add = value_op(loop->blocks[0]->last->operands.at[i], OP_ADD);
        int uses = 0;
        WALK (op, loop->blocks[0])
            EACH (operand, op->operands) uses += *operand == carried || (add && *operand == op_result(add));
        if (!add || uses != 2 || (add->operands.at[0] != carried && add->operands.at[1] != carried)) return false;
    }
    return true;
}

static void profile_loop(Profiler *p, const Op *op, int parent) {
    LoopProfile *loops = p->profile->loops, *loop = &loops[op->attrs.loop->index];
    const Fact *lo = &p->facts[op->operands.at[0]->id], *hi = &p->facts[op->operands.at[1]->id];
    *loop = (LoopProfile){parent, op->kind == OP_PARALLEL, .extent = hi->typical - lo->typical, .follows = -1,
                          .only_sums = op->kind == OP_FOR && only_sums(op)};
    if ((loop->ragged = isnan(loop->extent))) loop->extent = 0; /* until an access shows what it runs over */
    loop->extent = MAX(loop->extent, 0);
    for (int i = parent; i >= 0; i = loops[i].parent) {
        if (!((lo->varies | hi->varies) & loop_bit(i))) continue;
        *(loop->parallel ? &loops[i].shapes_later : &loops[i].steers) = true;
        if (!loop->parallel && loops[i].parallel && p->profile->hir->loops.at[i]->tiled) loop->follows = i;
    }
    p->profile->clause_count += loop->parallel;
    for (int i = 0, kept = 0; i < op->results.count && kept < COUNT(loop->carried); i++) {
        const Type *type = &op->results.at[i]->type;
        if (type->rank > 1) loop->carried[kept++] = volume_of(type, MAX(elem_bits(type->elem), 16) / 32.0);
    }
    p->facts[op->blocks[0]->args.at[0]->id] =
        (Fact){lo->typical + loop->extent / 2, lo->varies | loop_bit(op->attrs.loop->index)};
}

/* A loop whose bounds come from memory is taken to cover the longest axis that it indexes. Groups share that axis out,
 * unless another axis tells them apart. */
static void guess_extent(Profiler *p, int index, const Op *access, int axis) {
    LoopProfile *loops = p->profile->loops;
    const Param *param = access->attrs.param;
    uint64_t apart = 0;
    for (int i = 0; i < param->rank; i++) apart |= i == axis ? 0 : p->facts[access->operands.at[i]->id].varies;
    double length = (double)expr_eval(param->shape[axis], p->profile->dims);
    length *= MAX(1, p->facts[access->operands.at[axis]->id].run);
    for (int i = loops[index].parent; i >= 0; i = loops[i].parent)
        if ((loops[i].shapes_later || loops[i].steers) && !(apart & loop_bit(i)))
            length /= MAX(1, p->profile->hir->loops.at[i]->tiled ? 1 : loops[i].extent);
    loops[index].extent = MAX(loops[index].extent, loops[index].follows < 0 ? length : length / 2);
}

static bool same_value(const Value *a, const Value *b, int depth) {
    if (a == b) return true;
    if (a->block || b->block || !depth || !op_has(a->op, PURE)) return false;
    const Op *x = a->op, *y = b->op;
    if (x->kind != y->kind || x->operands.count != y->operands.count || x->attrs.number.i != y->attrs.number.i ||
        x->attrs.dim != y->attrs.dim || (x->kind == OP_VIEW && x->attrs.axes.at[0] != y->attrs.axes.at[0]))
        return false;
    for (int i = 0; i < x->operands.count; i++)
        if (!same_value(x->operands.at[i], y->operands.at[i], depth - 1)) return false;
    return true;
}

/* 1 + a recent load of the same elements, which the passes will merge with this one; or 0. */
static int earlier_load(const Profiler *p, const Op *op) {
    for (int at = p->accesses.count; op->kind == OP_LOAD && at > MAX(0, p->accesses.count - 8); at--) {
        const Op *other = p->accesses.at[at - 1];
        bool same = other->kind == OP_LOAD && other->attrs.param == op->attrs.param && other->parent == op->parent;
        for (int i = 0; same && i < op->operands.count; i++)
            same = same_value(op->operands.at[i], other->operands.at[i], SAME_DEPTH);
        if (same) return at;
    }
    return 0;
}

/* The axis of the tile that an index runs along. */
static int index_axis(const Value *index) {
    const Op *view = value_op(index, OP_VIEW);
    for (int axis = 0; view && axis < index->type.rank; axis++)
        if (view->attrs.axes.at[axis] != NO_AXIS) return axis;
    return index->type.rank - 1;
}

static void profile_access(Profiler *p, const Op *op, int loop, Fact *fact) {
    if ((fact->access = earlier_load(p, op))) return;
    Profile *profile = p->profile;
    const Param *param = op->attrs.param;
    const Facts *facts = &profile->request->facts[param->index];
    const Type *type = op->kind == OP_LOAD ? &op_result(op)->type : &op->operands.at[param->rank]->type;
    AccessProfile access = {loop,
                            param,
                            volume_of(type, 1),
                            .writes = op->kind != OP_LOAD,
                            .mappable = facts->mappable && !param->interleaved && op->kind != OP_ATOMIC_ADD,
                            .bits = elem_bits(param->elem),
                            .repeats = 1,
                            .row = {1},
                            .across = {1}};
    int row_axis = type->rank - 1;
    for (int i = 0; i < param->rank; i++) {
        const Fact *index = &p->facts[op->operands.at[i]->id];
        access.varies |= index->varies;
        if (!op->operands.at[i]->type.rank) continue;
        access.repeats *= MAX(1, index->run);
        if (i == facts->unit_axis) {
            Affine form = {0};
            row_axis = index_axis(op->operands.at[i]);
            access.in_rows = affine_add(&form, op->operands.at[i], 1) && form.steps[row_axis] == 1;
        }
        if (!index->varies) continue;
        int last = 63 - __builtin_clzll(index->varies);
        if (i == facts->unit_axis && type->rank) profile->loops[last].along_memory = true;
        if (profile->loops[last].ragged) guess_extent(p, last, op, i);
    }
    if (type->rank) access.row = type->lens[MAX(row_axis, 0)];
    if (type->rank > 1) access.across = type->lens[row_axis == 0];
    PUSH(p->arena, profile->accesses, access);
    PUSH(p->arena, p->accesses, op);
    fact->access = profile->accesses.count;
}

static const Value *unviewed(const Value *value) {
    while (value_op(value, OP_VIEW)) value = value->op->operands.at[0];
    return value;
}

/* Notes how often the loads beneath a product's factor change along the product's rows and columns. */
static void note_scales(Profiler *p, const Value *factor, int depth) {
    factor = unviewed(factor);
    if (value_op(factor, OP_MUL) && depth)
        EACH (operand, factor->op->operands) note_scales(p, *operand, depth - 1);
    for (int i = 0; value_op(factor, OP_LOAD) && i < factor->op->operands.count; i++) {
        const Fact *index = &p->facts[factor->op->operands.at[i]->id];
        if (index->varies && factor->op->operands.at[i]->type.rank)
            p->profile->loops[63 - __builtin_clzll(index->varies)].scale_run = MAX(1, index->run);
    }
}

/* The atom that applies the scales of this operand itself, going by their type and by a divisor in their index. */
static const Atom *scaling_atom(const Target *target, const Value *operand, Elem values) {
    if (value_op(operand, OP_VIEW)) operand = operand->op->operands.at[0];
    const Op *scaled = value_op(operand, OP_SCALED), *load = scaled ? value_op(scaled->operands.at[1], OP_LOAD) : NULL;
    for (int i = 0; load && i < load->operands.count; i++) {
        const Value *index = unviewed(load->operands.at[i]);
        const Value *divisor = value_op(index, OP_FLOORDIV) ? index->op->operands.at[1] : NULL;
        if (divisor && value_op(divisor, OP_VIEW)) divisor = divisor->op->operands.at[0];
        int64_t run;
        if (!divisor || !value_is_int(divisor, &run)) continue;
        for (const Atom *atom = atoms; atom < atoms + atom_count; atom++)
            if (target_has(target, atom->needs) && atom->scale_run && atom->scale_run == run &&
                atom->scale == load->attrs.param->elem && atom_takes(atom, values))
                return atom;
    }
    return NULL;
}

static Elem values_of(const Value *operand) {
    if (value_op(operand, OP_VIEW)) operand = operand->op->operands.at[0];
    return (value_op(operand, OP_SCALED) ? operand->op->operands.at[0] : operand)->type.elem;
}

static void profile_product(Profiler *p, const Op *op, int loop) {
    const Target *target = p->profile->request->target;
    const Type *a = &op->operands.at[0]->type, *b = &op->operands.at[1]->type;
    ProductProfile product = {loop, a->lens[0], b->lens[1], a->lens[1],
                              .sum_bits = elem_bits(op_result(op)->type.elem)};
    Elem elems[] = {values_of(op->operands.at[0]), values_of(op->operands.at[1])};
    Elem wider = elems[elem_bits(elems[1]) > elem_bits(elems[0])];
    const Atom *best = scaling_atom(target, op->operands.at[0], wider);
    if (!best) best = scaling_atom(target, op->operands.at[1], wider);
    for (int i = 0; i < 2; i++) {
        const Value *value = op->operands.at[i];
        const Fact *fact = &p->facts[value->id];
        if (value_op(value, OP_VIEW)) value = value->op->operands.at[0];
        const Op *scaled = best ? NULL : value_op(value, OP_SCALED);
        product.varies[i] = fact->varies;
        product.combined[i] = !fact->access;
        if (scaled && elem_bits(scaled->operands.at[1]->type.elem) == 8)
            elems[i] = ELEM_BF16, product.combined[i] = true;
        else if (scaled) product.promoted = true, note_scales(p, scaled->operands.at[1], SAME_DEPTH);
        if (fact->access) p->profile->accesses.at[fact->access - 1].operand = true;
        product.computed[i] = !fact->access || p->profile->accesses.at[fact->access - 1].param->elem != elems[i];
    }
    Elem wide = elems[elem_bits(elems[1]) > elem_bits(elems[0])];
    if (elem_bits(wide) == 4) wide = elem_is_float(wide) ? ELEM_E4M3 : ELEM_I8;
    for (int widened = 0; !best; wide = elem_bits(wide) == 8 && !widened++ ? ELEM_F16 : ELEM_F32)
        for (const Atom *atom = atoms; atom < atoms + atom_count && !best; atom++)
            if (target_has(target, atom->needs) && atom_takes(atom, wide) && !atom->scale_run) best = atom;
    for (int i = 0; i < 2; i++) {
        int access = p->facts[op->operands.at[i]->id].access;
        const Loop *along = access ? p->profile->accesses.at[access - 1].row.loop : NULL;
        bool turned = along && along == (i ? product.n : product.m).loop && atom_operand_bits(best) != 16;
        Len other = i ? product.m : product.n;
        bool packed = other.loop && p->profile->loops[other.loop->index].extent >= PACKED_FROM;
        if (turned && packed) p->profile->accesses.at[access - 1].packed = true;
        product.computed[i] |= (turned && !packed && best->family != FAMILY_UMMA) || !atom_takes(best, elems[i]);
    }
    product.bits = atom_operand_bits(best);
    product.rate = best->rate;
    product.atom = best;
    product.family = best->family;
    product.promoted |= best->exact_terms && !op->attrs.fast;
    product.chained = p->facts[op->operands.at[0]->id].from_product;
    PUSH(p->arena, p->profile->products, product);
}

static bool is_product(const Value *value) { return value_op(value, OP_MATMUL); }

/* With any factors, however they are grouped. */
static bool is_term(const Value *value, int depth) {
    const Op *scaling = depth ? value_op(value, OP_MUL) : NULL;
    return is_product(value) ||
           (scaling && (is_term(scaling->operands.at[0], depth - 1) || is_term(scaling->operands.at[1], depth - 1)));
}

/* Whether the op becomes part of the latest product: its sum, or a factor that is applied as the sum is read. */
static bool joins_product(Profiler *p, const Op *op) {
    if (op->kind != OP_ADD && op->kind != OP_MUL) return false;
    Value *const *in = op->operands.at;
    if (op->kind == OP_MUL)
        return is_term(op_result(op), TERM_FACTORS) || (value_op(in[0], OP_VIEW) && value_op(in[1], OP_VIEW));
    for (int i = 0; i < 2 && p->profile->products.count; i++) {
        ProductProfile *product = &p->profile->products.at[p->profile->products.count - 1];
        bool scaled = !is_product(in[i]) && is_term(in[i], TERM_FACTORS) && in[!i]->block;
        if (scaled) product->promoted = true, note_scales(p, in[i], SAME_DEPTH);
        if (scaled || is_product(in[i])) return product->accumulates = true;
    }
    return false;
}

static bool is_of_positions(const Value *mask) {
    return !mask->block && mask->type.elem == ELEM_BOOL && mask->op->operands.count &&
           mask->op->operands.at[0]->type.elem == ELEM_I64;
}

static void profile_work(Profiler *p, const Op *op, int loop, bool indexes) {
    const Type *type = op_has(op, REDUCES) ? &op->operands.at[0]->type : &op_result(op)->type;
    if (!type->rank || indexes || op->kind == OP_SCALED || joins_product(p, op)) return;
    /* A mask of positions is applied only to the tiles that it cuts. */
    if (op->kind == OP_SELECT ? is_of_positions(op->operands.at[0]) : is_of_positions(op_result(op))) return;
    bool special = op_has(op, COSTLY), positions = op->kind == OP_ARGMAX || op->kind == OP_ARGMIN;
    WorkProfile work = {loop, volume_of(type, 1),
                        positions                ? 3
                        : op->kind == OP_SIGMOID ? 3
                                                 : 1,
                        op->kind == OP_SIGMOID ? 2 : special};

    EACH (other, p->profile->work)
        if (other->loop == loop && other->words.constant == work.words.constant &&
            other->words.count == work.words.count &&
            !memcmp(other->words.loops, work.words.loops, sizeof work.words.loops)) {
            other->alu += work.alu;
            other->special += work.special;
            return;
        }
    PUSH(p->arena, p->profile->work, work);
}

static void profile_block(Profiler *p, const Block *block, int loop) {
    EACH_OP (op, block) {
        Fact fact = {op->results.count && !op_result(op)->type.rank ? typical_value(p, op) : NAN};
        EACH (operand, op->operands) {
            fact.varies |= p->facts[(*operand)->id].varies;
            fact.from_product |= p->facts[(*operand)->id].from_product;
        }
        if (op->blocks[0] && op->attrs.loop) profile_loop(p, op, loop);
        for (int i = 0; i < 2 && op->blocks[i]; i++)
            profile_block(p, op->blocks[i], op->attrs.loop ? op->attrs.loop->index : loop);
        if (op->blocks[0] && op->results.count) fact.from_product = p->profile->products.count;
        if (op->attrs.param && op->attrs.param->rank) profile_access(p, op, loop, &fact);
        if (op->kind == OP_MATMUL) profile_product(p, op, loop), fact.from_product = true;
        EACH (operand, op->operands)
            if (value_op(*operand, OP_MATMUL) && op->kind != OP_ADD)
                p->profile->products.at[p->profile->products.count - 1].read_back = true;
        if (op->kind == OP_VIEW || op->kind == OP_CAST || op->kind == OP_SCALED)
            fact.access = p->facts[op->operands.at[0]->id].access;
        if (op->kind == OP_VIEW) fact.run = p->facts[op->operands.at[0]->id].run;
        double divisor = op->kind == OP_FLOORDIV ? p->facts[unviewed(op->operands.at[1])->id].typical : 0;
        if (divisor >= 1 && divisor <= 1024) fact.run = (int)divisor;
        if (op_has(op, ELEMENTWISE | REDUCES) || op->kind == OP_CUMSUM)
            profile_work(p, op, loop, !op_has(op, REDUCES) && op_result(op)->type.elem == ELEM_I64);
        p->profile->reduces_rows |= op_has(op, REDUCES) && fact.from_product;
        p->profile->sums_tiles |=
            (op->kind == OP_SUM || op->kind == OP_CUMSUM) && elem_is_float(op_result(op)->type.elem);
        EACH (result, op->results) p->facts[(*result)->id] = fact;
    }
}

static void guess(Profile *profile, int64_t dim, int64_t size) {
    if (profile->dims[dim] < 0) profile->dims[dim] = size;
}

static void guess_length(Profile *profile, const Param *param, int axis, int64_t size) {
    if (param->shape[axis]->kind == EXPR_DIM) guess(profile, param->shape[axis]->value, size);
}

/* An unknown length is large if it is cut into tiles, or is only ever among a tensor's last two. The rest count batches
 * or groups. */
static void guess_dims(Profile *profile) {
    const Module *hir = profile->hir;
    EACH (dim, hir->dims)
        profile->dims[(*dim)->index] = (*dim)->fixed ? (*dim)->value : profile->request->dims[(*dim)->index].size;
    WALK (op, hir->kernels.at[0]->body) {
        const Op *end =
            op->blocks[0] && op->attrs.loop && op->attrs.loop->tiled ? value_op(op->operands.at[1], OP_DIM) : NULL;
        if (end) guess(profile, end->attrs.dim->index, GUESSED_SIZE);
        for (int axis = 0; op->kind == OP_STORE && axis < op->attrs.param->rank; axis++)
            if (op->operands.at[axis]->type.rank) guess_length(profile, op->attrs.param, axis, GUESSED_SIZE);
    }
    EACH (param, hir->params)
        for (int axis = 0; axis < (*param)->rank - 2; axis++) guess_length(profile, *param, axis, GUESSED_COUNT);
    EACH (param, hir->params)
        for (int axis = 0; axis < (*param)->rank; axis++) guess_length(profile, *param, axis, GUESSED_SIZE);
    WALK (op, hir->kernels.at[0]->body) {
        const Op *end = op->kind == OP_PARALLEL ? value_op(op->operands.at[1], OP_DIM) : NULL;
        if (end) guess(profile, end->attrs.dim->index, GUESSED_COUNT);
    }
    for (int i = 0; i < hir->dims.count; i++) guess(profile, i, GUESSED_SIZE);
}

Profile profile_kernel(Arena *arena, const Module *hir, const Request *request) {
    Profile profile = {hir,
                       request,
                       request->sm_count ? request->sm_count : request->target->sm_count,
                       &fitted_costs,
                       .dims = NEW_ARRAY(arena, int64_t, hir->dims.count),
                       NEW_ARRAY(arena, LoopProfile, hir->loops.count)};
    guess_dims(&profile);
    for (int i = 0; i < hir->loops.count; i++)
        profile.loops[i] = (LoopProfile){.parent = -1, .follows = -1, .extent = 1};
    profile_block(&(Profiler){arena, &profile, NEW_ARRAY(arena, Fact, hir->value_count)}, hir->kernels.at[0]->body, -1);
    for (int i = 0; i < hir->loops.count; i++) {
        LoopProfile *loop = &profile.loops[i];
        if (!loop->ragged) continue;
        if (!loop->extent) loop->extent = hir->loops.at[i]->tiled ? GUESSED_SIZE : GUESSED_COUNT;
        /* Groups that are all alike have a round size. */
        profile.unevenness = MAX(profile.unevenness, fmod(loop->extent, ROUND_SIZE) ? 1 : assumed_unevenness);
    }
    int *uses = NEW_ARRAY(arena, int, hir->params.count);
    EACH (access, profile.accesses) uses[access->param->index]++;
    EACH (access, profile.accesses)
        access->tensor_bytes = tensor_bytes(&profile, access->param) / uses[access->param->index];
    return profile;
}
