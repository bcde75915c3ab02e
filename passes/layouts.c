/* Gives every tile a layout, on demand. Products, reductions and carried tiles have a layout of their own, which flows
 * forward through elementwise ops. Everything else is made again in whichever layout its user asks for, right where it
 * stood, so index tiles, masks and broadcasts are never converted. Products become `mma` here, since the layout decides
 * the instructions. Assumes constant lengths and explicit masks; leaves asynchronous products pending. */
#include "passes/layouts.h"

enum { MAX_REMADE_DEPTH = 48, GUARDED_REGISTERS = 8, MAX_THREAD_ELEMENTS = 1024 };

static Natural fixed(const Layout *layout) { return (Natural){layout, layout ? FIXED : FREE}; }

const Layout *home_layout(Inference *s, Value *value) {
    const Layout *layout = natural_of(s, value).layout;
    return layout ? layout : layout_blocked(s, &value->type, (Blocking){MAX(value->type.rank - 1, 0), 1});
}

static Natural stronger(Natural a, Natural b) {
    bool wider = a.layout && b.layout && a.attachment == LOOSE &&
                 layout_run(b.layout, b.layout->modes[0].axis) > layout_run(a.layout, a.layout->modes[0].axis);
    Natural best = b.attachment > a.attachment || (b.attachment == a.attachment && wider) ? b : a;
    best.depth = MAX(a.depth, b.depth);
    best.anchored = a.anchored || b.anchored;
    return best;
}

static Natural natural_of_view(Inference *s, const Op *op) {
    Value *source = op->operands.at[0];
    Natural natural = natural_of(s, source),
            free = {.depth = natural.depth, .anchored = natural.anchored || natural.attachment == FIXED};
    if (!natural.layout || type_elements(&source->type) != type_elements(&op_result(op)->type)) return free;
    int to[MAX_RANK];
    memset(to, NO_AXIS, sizeof to);
    for (int i = 0; i < op->attrs.axes.count; i++)
        if (op->attrs.axes.at[i] != NO_AXIS) to[op->attrs.axes.at[i]] = i;
    for (int axis = 0; axis < source->type.rank; axis++)
        if (to[axis] == NO_AXIS && layout_extent(natural.layout, axis) > 1) return free;
    natural.layout = layout_intern(s->l, layout_map_axes(natural.layout, to));
    return natural;
}

static const Layout *reduced_layout(Lowering *l, const Layout *layout, int rank, int axis) {
    return layout_intern(l, layout_map_axes(layout, axes_inserting(rank, axis).at));
}

static const Layout *slice_layout(Inference *s, const Op *slice) {
    Value *source = slice->operands.at[0];
    const Layout *layout = home_layout(s, source);
    const Type *type = &op_result(slice)->type;
    for (int axis = 0; layout && axis < type->rank; axis++)
        if (type->lens[axis].size != source->type.lens[axis].size)
            layout = layout_sliced(s->l, layout, axis, slice->attrs.axes.at[axis], type->lens[axis].size);
    return layout;
}

static const Layout *window_layout(Inference *s, const Value *window) {
    const Buffer *buffer = window->op->attrs.buffer;
    Blocking blocking = {window->type.rank - 1, 1};
    for (int axis = 0; axis < window->type.rank; axis++)
        if (window->op->attrs.axes.at[axis] == buffer->rank - 1)
            blocking =
                (Blocking){axis, (int)gcd(window->type.lens[axis].size, 128 / MAX(16, buffer_elem_bits(buffer)))};
    return layout_blocked(s, &window->type, blocking);
}

static Natural natural_of_op(Inference *s, const Op *op) {
    Value *value = op_result(op), **in = op->operands.at;
    Natural natural = {0};
    switch (op->kind) {
    case OP_VIEW: return natural_of_view(s, op);
    case OP_MATMUL: return fixed(product_layout(s, op));
    case OP_SUM:
    case OP_FIRST_FALSE:
    case OP_REDUCE_MIN:
    case OP_REDUCE_MAX: return fixed(reduced_layout(s->l, home_layout(s, in[0]), in[0]->type.rank, op->attrs.axis));
    case OP_PEER_SUM:
    case OP_CUMSUM: return fixed(home_layout(s, in[0]));
    case OP_ATOMIC_ADD:
        return fixed(layout_blocked(s, &value->type, (Blocking){value->type.rank - 1, 1, .no_replicas = true}));
    case OP_SHARED_LOAD: return (Natural){window_layout(s, in[0]), LOOSE};
    case OP_SLICE:
        natural = fixed(slice_layout(s, op));
        natural.depth = natural_of(s, in[0]).depth;
        return natural;
    case OP_RESHAPE:
        natural = natural_of(s, in[0]);
        if (natural.layout) natural.layout = layout_reshaped(s->l, natural.layout, &in[0]->type, &value->type);
        return natural.layout ? natural : (Natural){.depth = natural.depth};
    default: EACH (operand, op->operands) natural = stronger(natural, natural_of(s, *operand));
    }
    if (op->kind == OP_LOAD) return (Natural){access_layout(s, op, &value->type, NULL), LOOSE, natural.depth};
    return op_has(op, ELEMENTWISE) ? natural : (Natural){.depth = natural.depth};
}

static void set_natural(Inference *s, const Value *value, Natural natural) {
    table_set(s->l, &s->naturals, value, arena_copy(s->l->arena, &natural, sizeof natural));
}

/* These are made only when a user asks, even if they have a layout of their own. */
static bool is_lazy(const Op *op) { return op->kind == OP_VIEW || op->kind == OP_SLICE; }

/* A long chain is cut by fixing a layout here and there, which bounds the recursion of in_layout. */
static void find_natural(Inference *s, Value *value) {
    Builder outer = s->l->b;
    place_before(s->l, value->op);
    Natural natural = natural_of_op(s, value->op);
    s->l->b = outer;
    natural.depth = natural.attachment == FIXED && !is_lazy(value->op) ? 0 : natural.depth + 1;
    set_natural(s, value, natural);
    if (natural.depth > MAX_REMADE_DEPTH && !is_lazy(value->op)) set_natural(s, value, fixed(home_layout(s, value)));
}

Natural natural_of(Inference *s, Value *value) {
    if (!value->type.rank || value->type.shared) return (Natural){0};
    if (!table_get(&s->naturals, value) && !value->op->blocks[0]) find_natural(s, value);
    const Natural *known = table_get(&s->naturals, value);
    return known ? *known : (Natural){0};
}

/* The layout of the first tile that the loop combines this carried one with. */
static Natural natural_of_partner(Inference *s, const Value *carried) {
    int fuel = MAX_REMADE_DEPTH;
    for (const Op *op = carried->block->first; op && fuel--; op = op->next)
        EACH (operand, op->operands)
            if (*operand == carried && op_has(op, ELEMENTWISE) && natural_of(s, op_result(op)).layout)
                return natural_of(s, op_result(op));
    return (Natural){0};
}

/* A carried tile takes the layout in which the body leaves it. In the last round, one with none gets a plain one. */
static void find_naturals(Inference *s, const Block *block, bool last) {
    EACH_OP (op, block) {
        for (int i = 0; i < 2 && op->blocks[i]; i++) find_naturals(s, op->blocks[i], last);
        for (int i = 0; i < op->results.count; i++) {
            Value *result = op->results.at[i];
            if (!result->type.rank || result->type.shared) continue;
            if (!op->blocks[0]) {
                find_natural(s, result);
                continue;
            }
            Value *other = op->kind == OP_FOR ? op->operands.at[LOOP_CARRIES + i] : op->blocks[1]->last->operands.at[i];
            Natural natural = stronger(natural_of(s, *loop_yield(op, i)), natural_of(s, other));
            if (op->kind == OP_FOR && natural_of(s, loop_arg(op, i)).attachment == FIXED)
                natural = natural_of(s, loop_arg(op, i));
            if (op->kind == OP_FOR && last && !natural.layout) natural = natural_of_partner(s, loop_arg(op, i));
            set_natural(s, result, natural);
            if (last) set_natural(s, result, fixed(home_layout(s, result)));
            if (op->kind == OP_FOR) set_natural(s, loop_arg(op, i), natural_of(s, result));
        }
    }
}

static Value *remake(Inference *s, const Op *op, const Layout *operand_layout, const Layout *layout) {
    Values operands = {0};
    EACH (operand, op->operands) PUSH(s->l->arena, operands, in_layout(s, *operand, operand_layout));
    Type type = op_result(op)->type;
    type.layout = type.rank ? layout : NULL;
    return build_value(&s->l->b, op->kind, type, operands, &op->attrs);
}

/* A mask that is all true on most tiles is applied under a branch: only edges and diagonals pay for it. */
static Value *remake_select(Inference *s, const Op *op, const Layout *layout) {
    Lowering *l = s->l;
    bool guard = op_enclosing_loop(op) && layout_count(layout, UNIT_REGISTER) >= GUARDED_REGISTERS &&
                 op->operands.at[0]->type.rank && op->operands.at[1]->type.rank && !op->operands.at[2]->type.rank;
    Value *all = guard ? make_all(l, op->operands.at[0]) : NULL;
    Value *masked = remake(s, op, layout, layout);
    if (!all) return masked;
    Op *branch = make_if(l, all);
    op_move(masked->op, branch->blocks[1], branch->blocks[1]->last);
    PUSH(l->arena, branch->blocks[0]->last->operands, masked->op->operands.at[1]);
    PUSH(l->arena, branch->blocks[1]->last->operands, masked);
    return build_result(&l->b, branch, masked->type);
}

Value *slice_registers(Lowering *l, Value *value, int axis, int start, int size, const Layout *layout) {
    if (!value->type.rank || size == value->type.lens[axis].size) return value;
    Type type = value->type;
    type.lens[axis].size = size;
    type.layout = layout ? layout : layout_sliced(l, type.layout, axis, start, size);
    Axes starts = {type.rank};
    starts.at[axis] = start;
    return build_value(&l->b, OP_SLICE, type, VALUES(value), &(Attrs){.axes = starts});
}

Value *slice_afresh(Lowering *l, Value *value, int axis, int start, int size, int fuel) {
    if (!value->type.rank || size == value->type.lens[axis].size) return value;
    const Op *op = value->op;
    bool turns = op->kind == OP_VIEW && view_permutes(op);
    if (!fuel || value->block || op->parent != l->b.block ||
        !((op->kind == OP_SHARED_LOAD && op_reads_ring(op)) || turns || op_has(op, ELEMENTWISE)))
        return slice_registers(l, value, axis, start, size, NULL);
    Type type = value->type;
    type.lens[axis].size = size;
    type.layout = layout_sliced(l, type.layout, axis, start, size);
    Values operands = {0};
    EACH (operand, op->operands)
        PUSH(l->arena, operands,
             op->kind == OP_SHARED_LOAD
                 ? window_at(l, *operand, axis, make_i32(l, start), size)
                 : slice_afresh(l, *operand, turns ? op->attrs.axes.at[axis] : axis, start, size, fuel - 1));
    Value *piece = build_value(&l->b, op->kind, type, operands, &op->attrs);
    piece->op->span = op->span;
    return piece;
}

static Value *remake_slice(Inference *s, const Op *op, const Layout *layout) {
    Value *source = op->operands.at[0];
    if (slice_layout(s, op)) return remake(s, op, home_layout(s, source), layout);
    Value *window = spill(s, in_layout(s, source, home_layout(s, source)), source->type.rank - 1, false);
    for (int axis = 0; axis < source->type.rank; axis++)
        window =
            window_at(s->l, window, axis, make_i32(s->l, op->attrs.axes.at[axis]), op_result(op)->type.lens[axis].size);
    return read_shared(s->l, window, layout);
}

static Value *remake_along_axis(Inference *s, const Op *op, const Layout *layout) {
    const Layout *source = home_layout(s, op->operands.at[0]);
    Value *result = remake(s, op, source, layout);
    result->op->attrs.buffer = team_scratch(s, op, source);
    return result;
}

/* Builds the value in `layout`, which for a FIXED one is its own. The builder is just before the value's op. */
static Value *produce(Inference *s, Value *value, const Layout *layout) {
    Lowering *l = s->l;
    Op *op = value->op;
    Type type = value->type;
    type.layout = type.rank ? layout : NULL;
    switch (op->kind) {
    case OP_VIEW: return remake(s, op, layout_intern(l, layout_map_axes(layout, op->attrs.axes.at)), layout);
    case OP_SELECT: return remake_select(s, op, layout);
    case OP_SLICE: return remake_slice(s, op, layout);
    case OP_EXTRACT: return read_extract(s, op, layout);
    case OP_MATMUL: return lower_product(s, op);
    case OP_PEER_SUM: {
        Value *part = in_layout(s, op->operands.at[0], layout);
        s->warps_apart = l->warps_own_results;
        return lower_peer_sum(l, op, part, s->warps);
    }
    case OP_SUM:
    case OP_FIRST_FALSE:
    case OP_REDUCE_MIN:
    case OP_REDUCE_MAX:
    case OP_CUMSUM: return remake_along_axis(s, op, layout);
    case OP_RESHAPE: {
        const Layout *source = layout_reshaped(l, layout, &type, &op->operands.at[0]->type);
        return source ? remake(s, op, source, layout) : gather_reshape(s, op, layout);
    }
    case OP_LOAD:
        if (!s->warps_apart && !access_suits(s, op, &type, layout))
            return convert(s, in_layout(s, value, home_layout(s, value)), layout);
        /* fall through */
    case OP_ATOMIC_ADD: return build_result(&l->b, make_access(s, op, &value->type, layout), type);
    default: return remake(s, op, layout, layout);
    }
}

static void add_version(Inference *s, const Value *value, Value *version) {
    Values *versions = table_get(&s->versions, value);
    if (!versions) table_set(s->l, &s->versions, value, versions = NEW(s->l->arena, Values));
    PUSH(s->l->arena, *versions, version);
}

Value *in_layout(Inference *s, Value *value, const Layout *layout) {
    if (!value->type.rank || value->type.shared) return value;
    const Values *versions = table_get(&s->versions, value);
    for (int i = 0; versions && i < versions->count; i++)
        if (versions->at[i]->type.layout == layout) return versions->at[i];
    Lowering *l = s->l;
    Builder outer = l->b;
    if (value->block) place_at_start(l, value->block);
    else if (value->op->blocks[0]) place_after(l, value->op);
    else place_before(l, value->op);
    if (layout_count(layout, UNIT_REGISTER) > MAX_THREAD_ELEMENTS) {
        refuse(l, l->b.span, "each thread would hold %d elements of this tile, and the limit is %d",
               layout_count(layout, UNIT_REGISTER), MAX_THREAD_ELEMENTS);
        l->remedy = "use smaller tiles or more `warps`";
    }
    Natural natural = natural_of(s, value);
    bool converts = natural.attachment == FIXED && natural.layout != layout && !value_op(value, OP_VIEW);
    Value *version = converts ? convert(s, in_layout(s, value, natural.layout), layout) : produce(s, value, layout);
    add_version(s, value, version);
    l->b = outer;
    return version;
}

static void infer_block(Inference *s, Block *block);

static void fix_in_place(Inference *s, Value *value) {
    if (!value->type.rank) return;
    value->type.layout = natural_of(s, value).layout;
    add_version(s, value, value);
}

static void infer_structure(Inference *s, Op *op) {
    for (int i = 0; i < op->results.count; i++) {
        fix_in_place(s, op->results.at[i]);
        if (op->kind != OP_FOR) continue;
        Value **first = &op->operands.at[LOOP_CARRIES + i];
        *first = in_layout(s, *first, op->results.at[i]->type.layout);
        fix_in_place(s, loop_arg(op, i));
    }
    for (int b = 0; b < 2 && op->blocks[b]; b++) {
        infer_block(s, op->blocks[b]);
        Value **yields = op->blocks[b]->last->operands.at;
        for (int i = 0; i < op->results.count; i++) yields[i] = in_layout(s, yields[i], op->results.at[i]->type.layout);
    }
}

static void infer_shared_write(Inference *s, Op *op) {
    Value *window = op->operands.at[op->kind == OP_COPY ? op->operands.count - 1 : 0];
    if (op->kind == OP_COPY) {
        bool scalar = type_elements(&window->type) == 1;
        EACH (index, access_indices(op)) scalar &= !(*index)->type.rank;
        make_access(s, op, &window->type, scalar ? NULL : access_layout(s, op, &window->type, NULL));
        return op_remove(op);
    }
    const Layout *layout = natural_of(s, op->operands.at[1]).layout;
    EACH (operand, op->operands) *operand = in_layout(s, *operand, layout ? layout : window_layout(s, window));
}

/* An addition whose old values nobody reads is made from the tile's own layout, if that keeps a warp's lanes on
 * neighbouring addresses. One instruction adds 16 bytes of floats where there is TMA, and else an element. */
static void infer_blind_add(Inference *s, Op *op) {
    Value *tile = op->operands.at[op->attrs.param->rank];
    const Type *type = &tile->type;
    bool vectors = target_has(s->l->target, CAP_TMA) && elem_is_float(type->elem) && type->elem != ELEM_F64;
    Blocking blocking = {0};
    int width = access_width(s->l, op, type, NULL, &blocking.axis);
    blocking.vector = vectors && type_elements(type) >= (int64_t)width * s->warps * WARP_LANES ? width : 1;
    const Layout *layout = natural_of(s, tile).layout;
    if (!layout || layout_run(layout, blocking.axis) > 2 * (vectors ? width : 1) || !access_suits(s, op, type, layout))
        layout = layout_blocked(s, type, blocking);
    make_access(s, op, type, layout);
    op_remove(op);
}

static bool reads_tile(const Op *op) {
    EACH (operand, op->operands)
        if ((*operand)->type.rank && !(*operand)->type.shared) return true;
    return false;
}

static void infer_op(Inference *s, Op *op) {
    if (op->blocks[0]) return infer_structure(s, op);
    if (op->kind == OP_STORE) return lower_store(s, op);
    if (op->kind == OP_COPY || op->kind == OP_SHARED_STORE) return infer_shared_write(s, op);
    if (op->kind == OP_PREFETCH) {
        Type shape = op_shape(op);
        make_access(s, op, &shape, shape.rank ? access_layout(s, op, &shape, NULL) : NULL);
        return op_remove(op);
    }
    if (op->kind == OP_ATOMIC_ADD && !op->results.count) return infer_blind_add(s, op);
    if (!op->results.count) return;
    Value *result = op_result(op);
    if (!result->type.rank && reads_tile(op)) {
        replace(s->l, result, produce(s, result, layout_blocked(s, &result->type, (Blocking){0})));
    } else if (result->type.rank && natural_of(s, result).attachment == FIXED && !is_lazy(op)) {
        in_layout(s, result, natural_of(s, result).layout);
        if (op->kind == OP_ATOMIC_ADD) op->kind = OP_LOAD; /* now dead, but conversions still go ahead of it */
    }
}

static void infer_block(Inference *s, Block *block) {
    /* Conversions land between the ops as the walk goes, so it follows the list as it stood. */
    Ops ops = {0};
    EACH_OP (op, block)
        if (op->order) PUSH(s->l->arena, ops, op);
    EACH (op, ops) {
        resolve_operands(s->l, *op);
        place_before(s->l, *op);
        infer_op(s, *op);
    }
}

static bool reuses_product_rows(const Block *block) {
    int products = 0;
    WALK (op, block) {
        bool chained = op->kind == OP_MATMUL && products++ && value_op(op->operands.at[0], OP_CAST);
        if (chained || (products && op_has(op, REDUCES) && op->attrs.axis == 1)) return true;
    }
    return false;
}

static void infer_team(Lowering *l, Block *block, int warps, int registers) {
    Inference s = {l, warps, registers, reuses_product_rows(block)};
    for (int round = 0; round < 4; round++) find_naturals(&s, block, round >= 2);
    WALK (op, block) op->order = 1;
    infer_block(&s, block);
    place_before(l, block->last);
    if (s.stores_async) make_op(l, OP_STORE_WAIT, NO_VALUES, (Attrs){.per_warp = true});
}

static void infer_roles(Lowering *l, Block *block, int warps, int registers) {
    if (!block->last->previous || block->last->previous->kind != OP_ROLE) return infer_team(l, block, warps, registers);
    EACH_OP (op, block)
        if (op->kind == OP_ROLE)
            infer_roles(l, op->blocks[0], op->attrs.team_warps ? op->attrs.team_warps : op->attrs.warps,
                        op->attrs.registers ? MIN(op->attrs.registers, registers) : registers);
}

bool infer_layouts(Lowering *l) {
    Table users = find_users(l);
    WALK (op, l->kernel->body)
        if (op->kind == OP_ATOMIC_ADD && !users_of(&users, op_result(op)).count) op->results.count = 0;
    order_accesses(l);
    /* ptxas holds an instruction to this count, even in a role that has taken more. */
    infer_roles(l, l->kernel->body, l->kernel->warps, registers_at_entry(l->kernel));
    if (l->refusal) return false;
    rewrite(l, NULL);
    remove_dead(l);
    return simplify(l);
}
