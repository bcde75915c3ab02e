/* Accesses to global memory in a layout. A product's result leaves through shared memory and TMA, a panel at a time,
 * so that the warps go on to their next tile while it drains; anything else goes from registers. */
#include "passes/layouts.h"

enum { SECTOR_BYTES = 32, SMALL_REGISTERS = 4, MAX_BOX_ROWS = 256 };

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

/* Whether a warp's lanes reach half a sector or more of consecutive memory at once, or the tile is too small to care.
 */
bool access_suits(Inference *s, const Op *op, const Type *shape, const Layout *layout) {
    if (shape->rank < 2 || layout_count(layout, UNIT_REGISTER) <= SMALL_REGISTERS ||
        layout == access_layout(s, op, shape, mask_of(op)))
        return true;
    int axis, bits = elem_bits(op->attrs.param->elem);
    access_width(s->l, op, shape, NULL, &axis);
    int together = layout_run(layout, axis);
    for (const Mode *mode = layout->modes; mode < layout->modes + layout->count; mode++)
        if (mode->unit == UNIT_LANE && mode->axis == axis && mode->stride == together) together *= mode->size;
    bool repeats = op->kind == OP_LOAD && layout_threads_along(layout, UNIT_WARP, NO_AXIS) > 1;
    return !repeats && (together >= 8 || together * bits >= SECTOR_BYTES * 8 / 2 || together >= shape->lens[axis].size);
}

Op *make_access(Inference *s, const Op *op, const Type *shape, const Layout *layout) {
    Lowering *l = s->l;
    Attrs attrs = {.param = op->attrs.param, .layout = op->kind == OP_COPY ? layout : NULL};
    attrs.clipped = op->attrs.clipped;
    int axis, width = access_width(l, op, shape, mask_of(op), &axis);
    if (layout && op->kind != OP_ATOMIC_ADD) attrs.vector = (int)gcd(width, layout_run(layout, axis));
    if (attrs.vector == 1) attrs.vector = 0;
    if (!layout || !layout_is_padded(layout, shape)) attrs.inside = access_inside(l, op);
    Values operands = {0};
    EACH (operand, op->operands) PUSH(l->arena, operands, in_layout(s, *operand, layout));
    return make_op(l, op->kind, operands, attrs);
}

static int count_accesses(const Lowering *l, const Param *param) {
    int count = 0;
    WALK (op, l->kernel->body)
        if (op->attrs.param == param) count += op_enclosing_loop(op) ? 2 : 1;
    return count;
}

static const char *why_unstaged(Inference *s, const Op *store, Value *tile, Box *box) {
    Lowering *l = s->l;
    const Param *param = store->attrs.param;
    if (!l->schedule->staging) return "the schedule's `staging` is 0";
    if (s->warps_apart) return "`split` leaves each warp's results in another CTA";
    const char *why = access_box(l, store, &tile->type, box);
    if (why) return why;
    int bits = elem_bits(param->elem);
    if (store->attrs.keep) return "the kernel touches this tensor more than once";
    if (bits < 8 || tile->type.lens[box->tile_axes[0]].size * bits % 256) return "its rows are no multiple of 32 bytes";
    /* TMA clips a store only to the next 16 bytes. */
    if (multiple_of(l, make_expr(l, param->shape[box->param_axes[0]])) % (128 / bits))
        return arena_printf(l->arena, "the rows of `%s` are no multiple of 16 bytes", param->name);
    const Layout *layout = home_layout(s, tile);
    int rows = layout_thread_span(layout, box->tile_axes[1]);
    if (layout_is_padded(layout, &tile->type) || tile->type.lens[box->tile_axes[1]].size % 8 || rows > MAX_BOX_ROWS)
        return "its tile is not a whole number of instructions";
    return !mask_of(store) || make_all(l, mask_of(store)) ? NULL : "its mask is irregular";
}

/* The rows that each warp holds alone and together, if the warps differ in nothing else; or 0. */
static int rows_per_warp(const Layout *layout, int outer) {
    const Mode *last = &layout->modes[layout->count - 1];
    bool alone = last->unit == UNIT_WARP && last->axis == outer && last->size == layout_count(layout, UNIT_WARP);
    return alone && last->stride % 8 == 0 && last->stride * last->size == layout_thread_span(layout, outer)
               ? last->stride
               : 0;
}

static void store_by_tma(Inference *s, const Op *store, Value *tile, const Box *box) {
    Lowering *l = s->l;
    const Param *param = store->attrs.param;
    const Layout *layout = tile->type.layout;
    int inner = box->tile_axes[0], outer = !inner, columns = tile->type.lens[inner].size,
        all_rows = tile->type.lens[outer].size;
    int panel = (int)gcd(columns, 1024 / elem_bits(param->elem)), span = layout_thread_span(layout, inner);
    int shape[] = {layout_thread_span(layout, outer), panel / (int)gcd(panel, span) * span};
    int warp_rows = rows_per_warp(layout, outer);
    if (!warp_rows) shape[0] = all_rows <= MAX_BOX_ROWS ? all_rows : (int)round_up(shape[0], 8);
    int chunks = all_rows / shape[0] * (columns / shape[1]), depth = MIN(l->schedule->staging, chunks);
    Buffer *buffer = buffer_add(l, param->name, param->elem, 2, shape, LIFE_KERNEL, NULL);
    buffer_swizzle(buffer);
    buffer->stages *= depth;
    int box_rows = warp_rows ? warp_rows : shape[0];
    Attrs scope = {.per_warp = warp_rows != 0}, copy = scope;
    copy.map = box_map(l, param, box, buffer, box_rows);
    Value *own_row = warp_rows ? make_with(l, OP_MUL, make_index(l, OP_WARP), warp_rows) : make_int(l, 0);
    for (int chunk = 0; chunk < chunks; chunk++) {
        int row = chunk / (columns / shape[1]) * shape[0], column = chunk % (columns / shape[1]) * shape[1];
        Value *piece =
            slice_registers(l, slice_registers(l, tile, outer, row, shape[0], NULL), inner, column, shape[1], NULL);
        Value *stage = make_with(l, OP_ADD, make_with(l, OP_MUL, make_own_stage(l), depth), chunk % depth);
        Attrs wait = scope;
        wait.keep = chunk || chunks % depth == 0 ? depth - 1 : 0;
        make_op(l, OP_STORE_WAIT, NO_VALUES, wait);
        make_op(l, OP_SYNC, NO_VALUES, scope);
        make_op(l, OP_SHARED_STORE,
                VALUES(make_window(l, buffer, stage, piece->type, inner ? axes_identity(2) : (Axes){2, {1, 0}}), piece),
                (Attrs){0});
        make_op(l, OP_FENCE, NO_VALUES, (Attrs){0});
        make_op(l, OP_SYNC, NO_VALUES, scope);
        Value *window =
            make_window(l, buffer, stage, (Type){.rank = 2, .lens = {{shape[0]}, {shape[1]}}}, axes_identity(2));
        for (int at = 0; at < shape[1]; at += buffer->panel_elems) {
            Values operands = box_coordinates(l, param, box, make_with(l, OP_ADD, own_row, row), column + at);
            PUSH(l->arena, operands,
                 window_at(l, window_at(l, window, 0, own_row, box_rows), 1, make_i32(l, at), buffer->panel_elems));
            make_op(l, OP_TMA_STORE, operands, copy);
        }
        make_op(l, OP_STORE_COMMIT, NO_VALUES, scope);
    }
    s->stores_async = true;
}

static void store_directly(Inference *s, const Op *store, Value *tile) {
    const Layout *layout = natural_of(s, tile).layout;
    if (tile->type.rank && (!layout || (!s->warps_apart && !access_suits(s, store, &tile->type, layout))))
        layout = access_layout(s, store, &tile->type, mask_of(store));
    make_access(s, store, &tile->type, layout);
}

/* TMA takes whole tiles that start inside the tensor; the rest, if any can occur, go from registers. */
static void store_staged(Inference *s, const Op *store, Value *tile, const Box *box) {
    Lowering *l = s->l;
    Value *whole = mask_of(store) ? make_all(l, mask_of(store)) : make_number(l, ELEM_BOOL, 1);
    for (int i = 0; i < box->rank; i++) whole = make(l, OP_AND, make(l, OP_LE, make_int(l, 0), box->starts[i]), whole);
    Value *laid_out = in_layout(s, tile, home_layout(s, tile));
    if (!value_is_number(whole, 1)) {
        Op *branch = make_if(l, whole);
        place_at_start(l, branch->blocks[1]);
        make_access(s, store, &tile->type, laid_out->type.layout);
        place_at_start(l, branch->blocks[0]);
    }
    store_by_tma(s, store, laid_out, box);
}

void lower_store(Inference *s, Op *store) {
    Lowering *l = s->l;
    Value *tile = store->operands.at[store->attrs.param->rank];
    Box box;
    bool candidate = tile->type.rank == 2 && natural_of(s, tile).attachment == FIXED;
    const char *why = candidate ? why_unstaged(s, store, tile, &box) : NULL;
    const char *site = arena_printf(l->arena, "store %s", store->attrs.param->name);
    if (candidate) decide(l, store->span, site, "tma", why);
    if (candidate && !why) {
        store_staged(s, store, tile, &box);
    } else {
        decide(l, store->span, site, "direct", NULL);
        store_directly(s, store, tile);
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
