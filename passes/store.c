/* Accesses to global memory in a layout. A product's result leaves through shared memory and TMA, a panel at a time,
 * so that the warps go on to their next tile while it drains. Where TMA cannot write it, the warps read each panel
 * back along its rows and store those. Anything else goes from registers. */
#include "passes/layouts.h"

enum { SECTOR_BYTES = 32, SMALL_REGISTERS = 4, FEW_REGISTERS = 16, GATHERED_BITS = 64, MAX_BOX_ROWS = 256 };

static Value *mask_of(const Op *op) {
    bool writes = op->kind == OP_STORE || op->kind == OP_ATOMIC_ADD;
    return writes && op->operands.count > op->attrs.param->rank + 1 ? op->operands.at[op->operands.count - 1] : NULL;
}

const Layout *access_layout(Inference *s, const Op *op, const Type *shape, Value *mask) {
    Blocking blocking = {0};
    blocking.vector = access_width(s->l, op, shape, mask, &blocking.axis);
    int least = op->kind == OP_COPY ? 32 / elem_bits(shape->elem) : elem_bits(shape->elem) == 4 ? 2 : 1;
    while (blocking.vector > MAX(least, 1) && type_elements(shape) < (int64_t)blocking.vector * s->warps * WARP_LANES)
        blocking.vector /= 2;
    return layout_blocked(s, shape, blocking);
}

/* How many consecutive elements along the axis a warp holds in its first run of registers. */
static int lanes_reach(const Layout *layout, int axis) {
    int together = layout_run(layout, axis);
    for (const Mode *mode = layout->modes; mode < layout->modes + layout->count; mode++)
        if (mode->unit == UNIT_LANE && mode->axis == axis && mode->stride == together) together *= mode->size;
    return together;
}

/* Whether a warp's lanes reach half a sector or more of consecutive memory at once, or the tile is too small to care.
 */
bool access_suits(Inference *s, const Op *op, const Type *shape, const Layout *layout) {
    if (shape->rank < 2 || layout_count(layout, UNIT_REGISTER) <= SMALL_REGISTERS ||
        layout == access_layout(s, op, shape, mask_of(op)))
        return true;
    int axis, bits = elem_bits(op->attrs.param->elem);
    access_width(s->l, op, shape, NULL, &axis);
    int together = lanes_reach(layout, axis);
    bool repeats = op->kind == OP_LOAD && layout_threads_along(layout, UNIT_WARP, NO_AXIS) > 1;
    return !repeats && (together >= 8 || together * bits >= SECTOR_BYTES * 8 / 2 || together >= shape->lens[axis].size);
}

Op *make_access(Inference *s, const Op *op, const Type *shape, const Layout *layout) {
    Lowering *l = s->l;
    Attrs attrs = {.param = op->attrs.param, .layout = op->kind == OP_COPY ? layout : NULL};
    attrs.clipped = op->attrs.clipped;
    int axis, width = access_width(l, op, shape, mask_of(op), &axis);
    decide_access(l, op, shape, axis, width);
    if (layout && (op->kind != OP_ATOMIC_ADD || !op->results.count))
        attrs.vector = (int)gcd(width, layout_run(layout, axis));
    if (attrs.vector == 1) attrs.vector = 0;
    if (!layout || !layout_is_padded(layout, shape)) attrs.inside = access_inside(l, op);
    Values operands = {0};
    EACH (operand, op->operands)
        PUSH(l->arena, operands, (*operand)->type.layout == layout ? *operand : in_layout(s, *operand, layout));
    return make_op(l, op->kind, operands, attrs);
}

static int count_accesses(const Lowering *l, const Param *param) {
    int count = 0;
    WALK (op, l->kernel->body)
        if (op->attrs.param == param) count += op_enclosing_loop(op) ? 2 : 1;
    return count;
}

static const char *why_unstaged(Inference *s, Value *tile, int inner) {
    if (!s->l->schedule->staging) return "the schedule's `staging` is 0";
    if (s->warps_apart) return "`split` leaves each warp's results in another CTA";
    int bits = elem_bits(tile->type.elem);
    if (bits < 8 || tile->type.lens[inner].size * bits % (8 * SECTOR_BYTES))
        return "its rows are no multiple of 32 bytes";
    const Layout *layout = home_layout(s, tile);
    bool whole = !layout_is_padded(layout, &tile->type) && tile->type.lens[!inner].size % 8 == 0;
    return whole ? NULL : "its tile is not a whole number of instructions";
}

static const char *why_no_tma(Lowering *l, const Op *store, const Pieces *pieces, Box *box) {
    const Param *param = store->attrs.param;
    const char *why = access_box(l, store, &pieces->whole, box);
    if (why) return why;
    if (store->attrs.keep) return "the kernel touches this tensor more than once";
    /* TMA clips a store only to the next 16 bytes. */
    if (multiple_of(l, make_expr(l, param->shape[box->param_axes[0]])) % (128 / elem_bits(param->elem)))
        return arena_printf(l->arena, "the rows of `%s` are no multiple of 16 bytes", param->name);
    if (!pieces->warp_rows && pieces->sizes[!pieces->inner] > MAX_BOX_ROWS)
        return "its tile is past the 256 elements that a TMA box spans";
    return !mask_of(store) || make_all(l, mask_of(store)) ? NULL : "its mask is irregular";
}

/* A box for each panel of each block: of the whole piece, or of this warp's rows. */
static void send_piece(Lowering *l, const Param *param, const Box *box, const Pieces *p, Value *window, int number) {
    Buffer *buffer = window->op->attrs.buffer;
    int inner = p->inner, outer = !inner, rows = p->warp_rows ? p->warp_rows : p->sizes[outer];
    Attrs attrs = {.map = box_map(l, param, box, buffer, rows), .per_warp = p->warp_rows != 0};
    Value *own_row = make_with(l, OP_MUL, make_index(l, OP_WARP), p->warp_rows);
    Type shape = {.rank = 2, .lens = {{buffer->shape[0]}, {buffer->shape[1]}}};
    window = make_window(l, buffer, window->op->operands.at[0], shape, axes_identity(2));
    for (int block = 0; block < p->blocks[outer]; block++)
        for (int at = 0; at < buffer->shape[1]; at += buffer->panel_elems) {
            Value *row = make_with(l, OP_ADD, own_row, block * p->lengths[outer] + piece_start(p, number, outer));
            int column =
                at / p->sizes[inner] * p->lengths[inner] + piece_start(p, number, inner) + at % p->sizes[inner];
            Values operands = box_coordinates(l, param, box, row, column);
            Value *strip = window_at(l, window, 0, make_with(l, OP_ADD, own_row, block * p->sizes[outer]), rows);
            PUSH(l->arena, operands, window_at(l, strip, 1, make_i32(l, at), buffer->panel_elems));
            make_op(l, OP_TMA_STORE, operands, attrs);
        }
}

static void store_by_tma(Inference *s, const Op *store, Value *tile, const Box *box, const Pieces *pieces,
                         Buffer *buffer) {
    Lowering *l = s->l;
    int depth = buffer->stages / team_count(l);
    Attrs scope = {.per_warp = pieces->warp_rows != 0};
    for (int number = 0; number < pieces->count; number++) {
        Value *piece = piece_cut(l, pieces, tile, number), *window = piece_window(l, pieces, buffer, number);
        Attrs wait = scope;
        wait.keep = number || pieces->count % depth == 0 ? depth - 1 : 0;
        make_op(l, OP_STORE_WAIT, NO_VALUES, wait);
        make_op(l, OP_SYNC, NO_VALUES, scope);
        make_op(l, OP_SHARED_STORE, VALUES(window, piece), (Attrs){0});
        make_op(l, OP_FENCE, NO_VALUES, (Attrs){0});
        make_op(l, OP_SYNC, NO_VALUES, scope);
        send_piece(l, store->attrs.param, box, pieces, window, number);
        make_op(l, OP_STORE_COMMIT, NO_VALUES, scope);
    }
    s->stores_async = true;
}

/* Stores `tile`, which is the store's value in some layout. */
static Op *store_tile(Inference *s, const Op *store, Value *tile) {
    Op copy = *store;
    copy.operands.at = arena_copy(s->l->arena, store->operands.at, store->operands.count * sizeof(Value *));
    copy.operands.at[store->attrs.param->rank] = tile;
    return make_access(s, &copy, &tile->type, tile->type.layout);
}

/* The layout of a piece in which a warp's stores cover whole rows; NULL if those from registers are about as good. */
static const Layout *row_layout(Inference *s, const Op *store, const Pieces *pieces) {
    const Type *type = &pieces->whole;
    int axis, width = access_width(s->l, store, type, mask_of(store), &axis), bits = elem_bits(type->elem);
    bool scattered = store->attrs.param->facts.unit_axis == NO_AXIS || store->attrs.param->interleaved;
    if (scattered || layout_count(type->layout, UNIT_REGISTER) <= FEW_REGISTERS) return NULL;
    bool whole_sectors =
        lanes_reach(type->layout, axis) * bits >= 8 * SECTOR_BYTES && width >= layout_run(type->layout, axis);
    return whole_sectors ? NULL : pieces_row_layout(s, pieces, width);
}

/* For rows of 16-bit elements that may start anywhere: whether they lie inside the tensor. NULL for any others. */
static Value *rows_are_inside(Lowering *l, const Op *store, const Type *shape) {
    const Param *param = store->attrs.param;
    int axis, unit = param->facts.unit_axis;
    if (elem_bits(param->elem) != 16 || access_width(l, store, shape, mask_of(store), &axis) > 1) return NULL;
    for (int i = 0; i < store->operands.count; i++) {
        if (i == param->rank) continue;
        AxisFacts facts = axis_facts(l, store->operands.at[i], axis);
        if ((i == unit ? facts.contiguous : facts.constant) % shape->lens[axis].size) return NULL;
    }
    Value *index = store->operands.at[unit];
    Value *below = make(l, OP_LT, index, make_expr(l, param->shape[unit]));
    return make_all(l, make(l, OP_AND, make(l, OP_LE, make_int(l, 0), index), below));
}

/* Stores of two bytes take much longer than half as many of four, which a warp can make if it holds whole rows. */
static void store_rows(Inference *s, const Op *store, Value *tile, const Pieces *pieces, const Layout *rows) {
    Lowering *l = s->l;
    Buffer *buffer = pieces_buffer(l, pieces, store->attrs.param->name, 1);
    const Layout *pairs = pieces_row_layout(s, pieces, 2);
    bool whole_rows = pairs && layout_run(pairs, pieces->inner) == 2 &&
                      lanes_reach(pairs, pieces->inner) == 2 * WARP_LANES &&
                      pieces->sizes[pieces->inner] % (2 * WARP_LANES) == 0 &&
                      layout_threads_along(pairs, UNIT_WARP, pieces->inner) == 1;
    Value *inside = whole_rows ? rows_are_inside(l, store, &tile->type) : NULL;
    tile = pieces_convert(l, pieces, tile, buffer, inside ? pairs : rows);
    if (inside) {
        Op *branch = make_if(l, inside);
        place_at_start(l, branch->blocks[0]);
        Attrs *attrs = &store_tile(s, store, tile)->attrs;
        attrs->skewed = true;
        attrs->vector = 2;
        attrs->inside |= 1 << attrs->param->facts.unit_axis;
        place_at_start(l, branch->blocks[1]);
    }
    store_tile(s, store, tile);
}

/* TMA takes whole tiles that start inside the tensor; the rest, if any can occur, take the same buffer. */
static void store_staged(Inference *s, const Op *store, Value *tile, const Box *box, const Pieces *pieces) {
    Lowering *l = s->l;
    Value *whole = mask_of(store) ? make_all(l, mask_of(store)) : make_number(l, ELEM_BOOL, 1);
    for (int i = 0; i < box->rank; i++) whole = make(l, OP_AND, make(l, OP_LE, make_int(l, 0), box->starts[i]), whole);
    Buffer *buffer = pieces_buffer(l, pieces, store->attrs.param->name, MIN(l->schedule->staging, pieces->count));
    if (!value_is_number(whole, 1)) {
        Op *branch = make_if(l, whole);
        place_at_start(l, branch->blocks[1]);
        const Layout *rows = row_layout(s, store, pieces);
        if (rows) make_op(l, OP_STORE_WAIT, NO_VALUES, (Attrs){.per_warp = pieces->warp_rows != 0});
        store_tile(s, store, rows ? pieces_convert(l, pieces, tile, buffer, rows) : tile);
        place_at_start(l, branch->blocks[0]);
    }
    store_by_tma(s, store, tile, box, pieces, buffer);
}

/* False if it is left to be stored from registers. */
static bool store_through_shared(Inference *s, const Op *store, Value *value, const char *site) {
    Lowering *l = s->l;
    int inner;
    access_width(l, store, &value->type, NULL, &inner);
    const char *why = why_unstaged(s, value, inner);
    if (why) return decide(l, store->span, site, "tma", why), false;
    Value *tile = in_layout(s, value, home_layout(s, value));
    Pieces pieces = pieces_of(s, tile->type, inner);
    Box box;
    decide(l, store->span, site, "tma", why = why_no_tma(l, store, &pieces, &box));
    if (!why) return store_staged(s, store, tile, &box, &pieces), true;
    const Layout *rows = row_layout(s, store, &pieces);
    if (!rows) return false;
    decide(l, store->span, site, "rows", NULL);
    store_rows(s, store, tile, &pieces, rows);
    return true;
}

/* A tile that is loaded along one axis and stored along another, turned in each thread's own registers; or NULL. */
static Value *transpose_in_registers(Inference *s, const Op *store, Value *value, const Layout *loaded) {
    int bits = elem_bits(value->type.elem), axis = loaded->modes[0].axis;
    Blocking in = {axis, axis == NO_AXIS ? 1 : layout_run(loaded, axis)}, out = {0};
    out.vector = access_width(s->l, store, &value->type, mask_of(store), &out.axis);
    if (in.vector == 1 || in.axis == out.axis || bits < 8) return NULL;
    for (;; *(in.vector >= out.vector ? &in.vector : &out.vector) /= 2) {
        out.max_lanes = in.vector < out.vector ? 4 : 8;
        in.max_lanes = WARP_LANES / out.max_lanes;
        if (MIN(in.vector * in.max_lanes, out.vector * out.max_lanes) * bits < 8 * SECTOR_BYTES) return NULL;
        const Layout *patches = layout_patches(s, &value->type, in, out);
        if (patches) return convert(s, in_layout(s, value, patches), layout_patches(s, &value->type, out, in));
    }
}

/* Loads that cannot be wide still feed stores of a few elements each. */
static const Layout *widened(Inference *s, const Op *store, const Type *shape, const Layout *loaded) {
    Blocking blocking = {0};
    int width = access_width(s->l, store, shape, mask_of(store), &blocking.axis);
    blocking.vector = MIN(width, MAX(1, GATHERED_BITS / elem_bits(shape->elem)));
    bool wider =
        blocking.vector > layout_run(loaded, blocking.axis) && layout_count(loaded, UNIT_REGISTER) >= blocking.vector;
    return wider ? layout_blocked(s, shape, blocking) : loaded;
}

static void store_directly(Inference *s, const Op *store, Value *value) {
    Natural natural = natural_of(s, value);
    const Layout *layout = natural.layout;
    if (natural.attachment == LOOSE && !s->warps_apart) {
        Value *turned = transpose_in_registers(s, store, value, layout);
        if (turned) return (void)store_tile(s, store, turned);
        if (!natural.anchored && access_suits(s, store, &value->type, layout))
            layout = widened(s, store, &value->type, layout);
    }
    if (value->type.rank && (!layout || (!s->warps_apart && !access_suits(s, store, &value->type, layout))))
        layout = access_layout(s, store, &value->type, mask_of(store));
    make_access(s, store, &value->type, layout);
}

void lower_store(Inference *s, Op *store) {
    Lowering *l = s->l;
    Value *value = store->operands.at[store->attrs.param->rank];
    const char *site = arena_printf(l->arena, "store %s", store->attrs.param->name);
    bool computed = value->type.rank == 2 && natural_of(s, value).attachment == FIXED;
    if (!computed || !store_through_shared(s, store, value, site)) {
        decide(l, store->span, site, "direct", NULL);
        store_directly(s, store, value);
    }
    op_remove(store);
}

/* An iteration sees its own earlier stores, whichever threads made them: a barrier precedes each access to a tensor
 * that is written and touched again. Such accesses are marked with `keep` until they get their layouts. */
void order_accesses(Lowering *l) {
    EACH (param, l->module->params) {
        if (!(*param)->rank || (*param)->access == ACCESS_IN || count_accesses(l, *param) < 2) continue;
        bool writes = false;
        WALK (op, l->kernel->body) writes |= op->attrs.param == *param && op_has(op, WRITES) && op->kind != OP_COPY;
        WALK (op, l->kernel->body) {
            if (!writes || op->attrs.param != *param) continue;
            place_before(l, op);
            make_op(l, OP_SYNC, NO_VALUES, (Attrs){0});
            op->attrs.keep = op->kind == OP_STORE;
        }
    }
}
