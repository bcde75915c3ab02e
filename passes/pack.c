/* Copies operands that the fastest loads cannot read into temporaries that they can, in a launch ahead of the kernel:
 *
 *     %x = load a[%m, %k]      becomes      a.packed[i, j] = a[i, j] for all i and j;  then  %x = load a.packed[%m, %k]
 *
 * The temporary's rows are aligned, run along the axis that its readers want, and are longer than the tensor's by the
 * zeros that a read past their end would give. So this runs after the passes that reason about those ends. */
#include "passes/lower.h"
#include "passes/profile.h"

#include <math.h>

enum { VECTOR_BITS = 128, COPY_ELEMENTS = 4096, LONGEST_ROW = 256, TURNED_ROW = 64 };
enum { MAX_PACKED = 16, LEAST_READS = 4, LEAST_BYTES_READ = 4 << 20 };

/* How many work items read each of the tensor's elements here. */
static double times_read(const Profile *profile, const Schedule *schedule, const AccessProfile *access) {
    double bytes = volume_at(&access->elements, schedule) * elem_bits(access->param->elem) / 8, reads = 1;
    for (int i = access->loop; i >= 0; i = profile->loops[i].parent) {
        double trips = ceil(profile->loops[i].extent / schedule->loops[i].size);
        bytes *= trips;
        if (i < 64 && profile->loops[i].parallel && !(access->varies >> i & 1)) reads *= trips;
    }
    return MIN(reads, bytes / MAX(tensor_bytes(profile, access->param), 1));
}

/* A copy costs two trips through memory and a launch, so it pays where the slow path would make several long ones. */
void propose_packing(const Profile *profile, const Schedule *pinned, Schedule *schedule) {
    bool either_way = true; /* the products read their operands along either axis */
    EACH (product, profile->products) either_way &= product->bits == 16;
    for (int i = 0; profile->products.count && i < profile->accesses.count; i++) {
        const AccessProfile *access = &profile->accesses.at[i];
        const Param *param = access->param;
        bool streams = access->operand || (access->loop >= 0 && !profile->loops[access->loop].parallel);
        if (param->access != ACCESS_IN || !streams || pinned->params[param->index].pack) continue;
        bool whole_vectors = access->in_rows && len_at(access->row, schedule) * access->bits % VECTOR_BITS == 0;
        if (access->operand && access->mappable && whole_vectors && either_way) continue; /* it is sure to be fast */
        double reads = times_read(profile, schedule, access);
        if (reads >= LEAST_READS && reads * tensor_bytes(profile, param) >= LEAST_BYTES_READ)
            schedule->params[param->index].pack = PACK_IF_SLOW;
    }
}

/* The axis of a loaded tile that some product needs contiguous, or NO_AXIS. Only 16-bit operands are read either way.
 */
static int summed_axis(const Table *users, const Value *tile) {
    Ops list = users_of(users, tile);
    EACH (user, list) {
        const Op *op = *user;
        if (op->kind == OP_MATMUL && op->attrs.atom->family != FAMILY_FMA && elem_bits(tile->type.elem) != 16)
            for (int side = 0; side < 2; side++)
                if (op->operands.at[side] == tile) return !side;
        bool turns = op->kind == OP_VIEW && view_permutes(op);
        if (!turns && op->kind != OP_SLICE && op->kind != OP_SELECT && op->kind != OP_CAST) continue;
        int axis = summed_axis(users, op_result(op));
        if (axis != NO_AXIS) return turns ? op->attrs.axes.at[axis] : axis;
    }
    return NO_AXIS;
}

/* The tensor's axis whose index counts along this axis of the tile, or NO_AXIS. */
static int counting_axis(Lowering *l, const Op *load, int tile_axis) {
    for (int i = load->attrs.param->rank; i--;)
        if (load->operands.at[i]->type.rank && axis_facts(l, load->operands.at[i], tile_axis).contiguous != 1) return i;
    return NO_AXIS;
}

/* The axis that a load would have contiguous: the one that it has, unless that holds less than a vector of the tile. */
static int wanted_axis(Lowering *l, const Table *users, const Op *load) {
    const Param *param = load->attrs.param;
    const Type *type = &op_result(load)->type;
    /* Block scales are read a word at a time, along their second axis. */
    int summed = load->attrs.clipped ? 1 : summed_axis(users, op_result(load)), best = NO_AXIS;
    if (summed != NO_AXIS && counting_axis(l, load, summed) != NO_AXIS) return counting_axis(l, load, summed);
    for (int axis = 0; axis < type->rank; axis++) {
        int counting = counting_axis(l, load, axis);
        if (counting == NO_AXIS || (int64_t)type->lens[axis].size * elem_bits(param->elem) % VECTOR_BITS) continue;
        if (best == NO_AXIS || best != param->facts.unit_axis) best = counting;
    }
    return best;
}

static Param *add_temporary(Lowering *l, const Param *source, int unit_axis) {
    Param *packed = arena_copy(l->arena, source, sizeof *source);
    packed->name = arena_printf(l->arena, "%s.packed", source->name);
    packed->index = l->module->params.count;
    packed->access = ACCESS_TEMPORARY;
    packed->interleaved = false;
    packed->facts = (Facts){unit_axis, VECTOR_BITS / 8, .mappable = source->facts.narrow && source->rank <= 5};
    const Expr *vector = expr_const(l->arena, VECTOR_BITS / elem_bits(source->elem)), **shape = packed->shape;
    for (int i = 0; i < packed->rank; i++) /* no map describes an empty tensor */
        shape[i] = expr_binary(l->arena, EXPR_MAX, shape[i], expr_const(l->arena, 1));
    shape[unit_axis] =
        expr_binary(l->arena, EXPR_MUL, expr_binary(l->arena, EXPR_CDIV, shape[unit_axis], vector), vector);
    PUSH(l->arena, l->module->params, packed);
    return packed;
}

int cover_size(const Cover *cover, const int64_t *dims) {
    int size = cover->least;
    while (size < MIN(cover->most, expr_eval(cover->length, dims))) size *= 2;
    return size;
}

/* A length that is not known counts as long. */
static int covering_size(Lowering *l, const Expr *length, int least, int most) {
    int64_t *dims = NEW_ARRAY(l->arena, int64_t, l->module->dims.count);
    EACH (dim, l->module->dims) {
        int64_t size = (*dim)->fixed ? (*dim)->value : l->request->dims[(*dim)->index].size;
        dims[(*dim)->index] = size < 0 ? most : size;
    }
    Cover cover = {length, least, most};
    cover.size = cover_size(&cover, dims);
    PUSH(l->arena, l->covers, cover);
    return cover.size;
}

typedef struct {
    const Param *source, *packed;
    int steps[MAX_RANK]; /* of a work item's tile, which runs along the contiguous axes of both tensors */
    int outer;           /* the tile's other axis beside the temporary's contiguous one */
    Value *counts[MAX_RANK], *items;
} Copy;

typedef VEC(Copy) Copies;

static void cut_into_items(Lowering *l, Copy *copy) {
    const Param *packed = copy->packed;
    int inner = packed->facts.unit_axis, outer = copy->source->facts.unit_axis, rank = packed->rank;
    bool turns = outer != NO_AXIS && outer != inner;
    copy->outer = turns ? outer : rank - 1 - (inner == rank - 1);
    const Expr *const *shape = copy->source->shape;
    int longest = rank == 1 ? COPY_ELEMENTS : turns ? TURNED_ROW : LONGEST_ROW;
    int columns = covering_size(l, shape[inner], VECTOR_BITS / elem_bits(packed->elem), longest);
    copy->items = make_int(l, 1);
    for (int i = 0; i < rank; i++) {
        copy->steps[i] = i == inner         ? columns
                         : i == copy->outer ? covering_size(l, shape[i], 1, COPY_ELEMENTS / columns)
                                            : 1;
        copy->counts[i] = make_with(l, OP_CDIV, make_expr(l, packed->shape[i]), copy->steps[i]);
        copy->items = make(l, OP_MUL, copy->items, copy->counts[i]);
    }
}

/* Tells the analysis of ranges what the launch checks of the number of work items. */
static Value *bounded(Lowering *l, Value *count, int least) {
    return make_with(l, OP_MAX, make_with(l, OP_MIN, count, MAX_ITEMS), least);
}

static void copy_item(Lowering *l, const Copy *copy, Value *item) {
    int rank = copy->packed->rank, inner = copy->packed->facts.unit_axis;
    Type tile = {copy->packed->elem, 2, {{rank > 1 ? copy->steps[copy->outer] : 1}, {copy->steps[inner]}}};
    Value *operands[MAX_RANK + 1];
    item = bounded(l, item, 0);
    for (int i = rank; i--;) {
        Value *count = bounded(l, copy->counts[i], 1);
        operands[i] = make_with(l, OP_MUL, make(l, i ? OP_MOD : OP_MIN, item, count), copy->steps[i]);
        item = make(l, OP_FLOORDIV, item, count);
        if (i != inner && i != copy->outer) continue;
        Value *positions = make(l, OP_ADD, make_iota(l, ELEM_I64, tile.lens[i == inner]), operands[i]);
        operands[i] = make_along(l, positions, i == inner, tile);
    }
    operands[rank] = build_value(&l->b, OP_LOAD, tile, (Values){operands, rank}, &(Attrs){.param = copy->source});
    make_op(l, OP_STORE, (Values){operands, rank + 1}, (Attrs){.param = copy->packed});
}

/* One `parallel` clause counts through the items of each copy in turn. */
static void build_copies(Lowering *l, Copies copies) {
    Value *total = make_int(l, 0);
    EACH (copy, copies) {
        cut_into_items(l, copy);
        total = make(l, OP_ADD, total, copy->items);
    }
    Loop *loop = arena_copy(l->arena, &(Loop){"item"}, sizeof *loop);
    PUSH(l->arena, l->module->loops, loop);
    Value *step = make_int(l, 1);
    Op *clause = make_for(l, make_int(l, 0), total, step);
    clause->kind = OP_PARALLEL;
    clause->attrs.loop = loop;
    place_at_start(l, clause->blocks[0]);
    Value *item = loop_index(clause);
    EACH (copy, copies) {
        l->b.span = copy->source->span;
        if (copy == &copies.at[copies.count - 1]) return copy_item(l, copy, item);
        Op *branch = make_if(l, make(l, OP_LT, item, copy->items));
        place_at_start(l, branch->blocks[0]);
        copy_item(l, copy, item);
        place_at_start(l, branch->blocks[1]);
        item = make(l, OP_SUB, item, copy->items);
    }
}

/* The launch is a kernel like any other, with a loop and a schedule of its own. */
static bool add_launch(Lowering *l, Copies copies) {
    Module module = {l->module->name, l->target, .params = l->module->params, .dims = l->module->dims,
                     .value_count = l->module->value_count};
    Schedule schedule = side_schedule(l, 1);
    Lowering launch = {l->arena,
                       {l->arena, &module},
                       &module,
                       NEW(l->arena, Kernel),
                       .target = l->target,
                       .request = l->request,
                       .schedule = &schedule};
    *launch.kernel =
        (Kernel){arena_printf(l->arena, "%s.pack", l->kernel->name), make_block(&launch, NULL), .cluster = 1};
    PUSH(l->arena, module.kernels, launch.kernel);
    place_at_start(&launch, launch.kernel->body);
    build_copies(&launch, copies);
    if (!run_passes(&launch)) return refuse(l, launch.refusal_span, "`pack` cannot be met: %s", launch.refusal);
    l->module->value_count = module.value_count;
    l->covers = launch.covers;
    l->module->kernels.at[0] = launch.kernel;
    PUSH(l->arena, l->module->kernels, l->kernel);
    return true;
}

/* Points the tensor's loads at a new temporary, and gives that; NULL if it would be no faster and no pin demands it. */
static const Param *pack_operand(Lowering *l, const Table *users, const Param *param) {
    ParamPlan *plan = &l->schedule->params[param->index];
    int axis = NO_AXIS;
    Ops loads = {0};
    WALK (op, l->kernel->body) {
        if (op->attrs.param != param) continue;
        PUSH(l->arena, loads, op);
        if (axis == NO_AXIS) axis = wanted_axis(l, users, op);
    }
    bool suits = axis == param->facts.unit_axis && param->facts.align_bytes * 8 >= VECTOR_BITS && !param->interleaved;
    if (loads.count && loads.at[0]->attrs.clipped)
        suits = axis == param->facts.unit_axis && param->facts.align_bytes >= SCALE_WORD;
    plan->pack = loads.count && (plan->pack == PACK_ALWAYS || (axis != NO_AXIS && !suits));
    if (!plan->pack) return NULL;
    Param *packed = add_temporary(l, param, axis == NO_AXIS ? param->rank - 1 : axis);
    l->schedule->params[packed->index] = *plan;
    EACH (load, loads) (*load)->attrs.param = packed;
    decide_packing(l, loads.at[0]->span, param, axis);
    return packed;
}

bool pack_operands(Lowering *l) {
    int count = l->module->params.count, asked = 0;
    for (int i = 0; i < count; i++) asked += l->schedule->params[i].pack != PACK_NEVER;
    if (!asked) return true;
    ParamPlan *plans = NEW_ARRAY(l->arena, ParamPlan, count + asked);
    l->schedule->params = memcpy(plans, l->schedule->params, count * sizeof *plans);
    Table users = find_users(l);
    Copies copies = {0};
    for (int i = 0; i < count; i++) {
        const Param *param = l->module->params.at[i];
        if (copies.count == MAX_PACKED && plans[i].pack == PACK_ALWAYS)
            return refuse(l, param->span, "at most %d tensors can be packed", MAX_PACKED);
        if (copies.count == MAX_PACKED) plans[i].pack = PACK_NEVER;
        const Param *packed = plans[i].pack ? pack_operand(l, &users, param) : NULL;
        if (packed) PUSH(l->arena, copies, {param, packed});
    }
    return !copies.count || add_launch(l, copies);
}
