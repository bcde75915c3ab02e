/* Copies an operand that the fastest loads cannot read into a temporary that they can, in a launch of its own:
 *
 *     %x = load a[%m, %k]      becomes      a.packed[i, j] = a[i, j] for all i and j;  then  %x = load a.packed[%m, %k]
 *
 * The temporary's rows are aligned, run along the axis that its readers want, and are longer than the tensor's by the
 * zeros that a read past their end would give. So this runs after the passes that reason about those ends. */
#include "passes/lower.h"
#include "passes/profile.h"

#include <math.h>

enum { VECTOR_BITS = 128, COPY_WARPS = 4, COPY_ELEMENTS = 4096, LONGEST_ROW = 256, TURNED_ROW = 64 };
enum { MAX_PACKED = 8, LEAST_READS = 4, LEAST_BYTES_READ = 4 << 20 };

/* A copy costs two trips through memory and a launch, so it pays where the slow path would make several long ones. */
void propose_packing(const Profile *profile, const Schedule *pinned, Schedule *schedule) {
    if (!profile->products.count) return;
    EACH (access, profile->accesses) {
        const Param *param = access->param;
        if (param->access != ACCESS_IN || pinned->params[param->index].pack) continue;
        double bytes = volume_at(&access->elements, schedule) * elem_bits(param->elem) / 8, reads = 1;
        for (int i = access->loop; i >= 0; i = profile->loops[i].parent) {
            double trips = ceil(profile->loops[i].extent / schedule->loops[i].size);
            bytes *= trips;
            if (i < 64 && profile->loops[i].parallel && !(access->varies >> i & 1)) reads *= trips;
        }
        double whole = tensor_bytes(profile, param);
        bool streams = access->loop >= 0 && !profile->loops[access->loop].parallel;
        if ((access->operand || streams) && MIN(reads, bytes / whole) >= LEAST_READS &&
            reads * whole >= LEAST_BYTES_READ)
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
    int summed = summed_axis(users, op_result(load)), best = NO_AXIS;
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
    packed->facts = (Facts){unit_axis, VECTOR_BITS / 8, .mappable = source->facts.narrow};
    const Expr *vector = expr_const(l->arena, VECTOR_BITS / elem_bits(source->elem)), **shape = packed->shape;
    for (int i = 0; i < packed->rank; i++) /* no map describes an empty tensor */
        shape[i] = expr_binary(l->arena, EXPR_MAX, shape[i], expr_const(l->arena, 1));
    shape[unit_axis] =
        expr_binary(l->arena, EXPR_MUL, expr_binary(l->arena, EXPR_CDIV, shape[unit_axis], vector), vector);
    PUSH(l->arena, l->module->params, packed);
    return packed;
}

/* The least power of two that covers an axis, where its length is known, up to `most`. */
static int covering_size(const Lowering *l, const Expr *length, int most) {
    int64_t *dims = NEW_ARRAY(l->arena, int64_t, l->module->dims.count);
    EACH (dim, l->module->dims) {
        int64_t size = (*dim)->fixed ? (*dim)->value : l->request->dims[(*dim)->index].size;
        dims[(*dim)->index] = size < 0 ? most : size;
    }
    int size = 1;
    while (size < MIN(most, expr_eval(length, dims))) size *= 2;
    return size;
}

/* Opens a `parallel` clause over an axis, moves the builder into it, and gives its variable. */
static Value *open_clause(Lowering *l, const Expr *length, int step) {
    Loop *loop = NEW(l->arena, Loop);
    *loop = (Loop){"position", l->module->loops.count, l->b.span};
    PUSH(l->arena, l->module->loops, loop);
    l->schedule->loops[loop->index] = (LoopPlan){.size = step, .cluster = 1};
    Op *clause = make_for(l, make_int(l, 0), make_expr(l, length), make_int(l, step));
    clause->kind = OP_PARALLEL;
    clause->attrs.loop = loop;
    place_at_start(l, clause->blocks[0]);
    return loop_index(clause);
}

/* Each work item copies a tile that runs along the contiguous axes of both tensors. */
static void build_copy(Lowering *l, const Param *source, const Param *packed) {
    int inner = packed->facts.unit_axis, outer = source->facts.unit_axis, rank = packed->rank;
    bool turns = outer != NO_AXIS && outer != inner;
    if (!turns) outer = rank - 1 - (inner == rank - 1);
    int columns = covering_size(l, packed->shape[inner], rank == 1 ? COPY_ELEMENTS : turns ? TURNED_ROW : LONGEST_ROW);

    int rows = rank == 1 ? 1 : covering_size(l, packed->shape[outer], COPY_ELEMENTS / columns);
    Type tile = {source->elem, 2, {{rows}, {columns}}};
    Value *operands[MAX_RANK + 1];
    for (int i = 0; i < rank; i++)
        if (i != inner) operands[i] = open_clause(l, packed->shape[i], i == outer ? rows : 1);
    operands[inner] = open_clause(l, packed->shape[inner], columns);
    for (int i = 0; i < rank; i++) {
        if (i != inner && i != outer) continue;
        Value *positions = make(l, OP_ADD, make_iota(l, ELEM_I64, tile.lens[i == inner]), operands[i]);
        operands[i] = make_along(l, positions, i == inner, tile);
    }
    operands[rank] = build_value(&l->b, OP_LOAD, tile, (Values){operands, rank}, &(Attrs){.param = source});
    make_op(l, OP_STORE, (Values){operands, rank + 1}, (Attrs){.param = packed});
}

/* The copy is a kernel like any other, with loops and a schedule of its own. */
static bool add_launch(Lowering *l, const Param *source, const Param *packed) {
    Module module = {l->module->name, l->target, .params = l->module->params, .dims = l->module->dims,
                     .value_count = l->module->value_count};
    Schedule schedule = {NEW_ARRAY(l->arena, LoopPlan, MAX_RANK),
                         NEW_ARRAY(l->arena, ParamPlan, module.params.count),
                         .warps = COPY_WARPS,
                         .split = 1,
                         .band = 1,
                         .occupancy = 1,
                         .depth = 1,
                         .dependent = l->schedule->dependent};
    Lowering copy = {l->arena,
                     {l->arena, &module, .span = source->span},
                     &module,
                     NEW(l->arena, Kernel),
                     .target = l->target,
                     .request = l->request,
                     .schedule = &schedule};
    const char *name = arena_printf(l->arena, "%s.pack.%s", l->kernel->name, source->name);
    *copy.kernel = (Kernel){name, make_block(&copy, NULL), .cluster = 1};
    PUSH(l->arena, module.kernels, copy.kernel);
    place_at_start(&copy, copy.kernel->body);
    build_copy(&copy, source, packed);
    if (!run_passes(&copy)) return refuse(l, source->span, "`%s` cannot be packed: %s", source->name, copy.refusal);
    l->module->value_count = module.value_count;
    l->module->kernels.at[l->module->kernels.count - 1] = copy.kernel;
    PUSH(l->arena, l->module->kernels, l->kernel);
    return true;
}

static bool pack_operand(Lowering *l, const Table *users, const Param *param) {
    int *pack = &l->schedule->params[param->index].pack, axis = NO_AXIS;
    Ops loads = {0};
    WALK (op, l->kernel->body) {
        if (op->attrs.param != param) continue;
        PUSH(l->arena, loads, op);
        if (axis == NO_AXIS) axis = wanted_axis(l, users, op);
    }
    bool suits = axis == param->facts.unit_axis && param->facts.align_bytes * 8 >= VECTOR_BITS && !param->interleaved;
    *pack = loads.count && (*pack == PACK_ALWAYS || (axis != NO_AXIS && !suits));
    if (!*pack) return true;
    Param *packed = add_temporary(l, param, axis == NO_AXIS ? param->rank - 1 : axis);
    l->schedule->params[packed->index] = l->schedule->params[param->index];
    EACH (load, loads) (*load)->attrs.param = packed;
    decide(l, loads.at[0]->span, arena_printf(l->arena, "load %s", param->name), "pack", NULL);
    return add_launch(l, param, packed);
}

bool pack_operands(Lowering *l) {
    int count = l->module->params.count, asked = 0;
    for (int i = 0; i < count; i++) asked += l->schedule->params[i].pack != PACK_NEVER;
    if (!asked) return true;
    ParamPlan *plans = NEW_ARRAY(l->arena, ParamPlan, count + asked);
    l->schedule->params = memcpy(plans, l->schedule->params, count * sizeof *plans);
    Table users = find_users(l);
    for (int i = 0; i < count; i++) {
        if (l->module->kernels.count > MAX_PACKED && plans[i].pack == PACK_ALWAYS)
            return refuse(l, l->module->params.at[i]->span, "at most %d tensors can be packed", MAX_PACKED);
        if (l->module->kernels.count > MAX_PACKED) plans[i].pack = PACK_NEVER;
        if (plans[i].pack && !pack_operand(l, &users, l->module->params.at[i])) return false;
    }
    return true;
}
