/* Moves tiles between threads through shared memory: the fallback for whatever registers alone cannot do. */
#include "passes/layouts.h"

void publish(Lowering *l, Value *window, Value *tile, bool to_async) {
    make_op(l, OP_SYNC, NO_VALUES, (Attrs){0}); /* this memory's last readers are done */
    make_op(l, OP_SHARED_STORE, VALUES(window, tile), (Attrs){0});
    if (to_async) make_op(l, OP_FENCE, NO_VALUES, (Attrs){0});
    make_op(l, OP_SYNC, NO_VALUES, (Attrs){0});
}

Value *spill(Inference *s, Value *tile, int inner_axis, bool swizzled) {
    Lowering *l = s->l;
    l->sums_move |= s->warps_apart;
    if (s->warps_apart)
        refuse(l, l->b.span, "`split` leaves each warp's sums in another CTA, and this moves them between warps");
    int rank = tile->type.rank, shape[MAX_RANK];
    Axes axes = {rank};
    for (int axis = 0; axis < rank; axis++) {
        axes.at[axis] = axis == inner_axis ? rank - 1 : axis - (axis > inner_axis);
        shape[axes.at[axis]] = tile->type.lens[axis].size;
    }
    Buffer *buffer = buffer_add(l, "exchange", tile->type.elem, rank, shape, LIFE_BRIEF, NULL);
    buffer->unpacked = elem_bits(buffer->elem) == 4;
    if (swizzled) buffer_swizzle(buffer);
    Value *window = make_window(l, buffer, make_own_stage(l), tile->type, axes);
    publish(l, window, tile, false);
    return window;
}

Value *read_shared(Lowering *l, Value *window, const Layout *layout) {
    Type type = window->type;
    type.shared = false;
    type.layout = layout;
    return build_value(&l->b, OP_SHARED_LOAD, type, VALUES(window), NULL);
}

static int run_axis(const Layout *layout) {
    int axis = layout->modes[0].axis;
    return axis != NO_AXIS && layout_run(layout, axis) > 1 ? axis : NO_AXIS;
}

Value *convert(Inference *s, Value *tile, const Layout *layout) {
    Type type = tile->type;
    if (type.layout == layout) return tile;
    if (layout_same_threads(type.layout, layout)) {
        type.layout = layout;
        return build_value(&s->l->b, OP_VIEW, type, VALUES(tile), &(Attrs){.axes = axes_identity(type.rank)});
    }
    int axis = run_axis(layout) != NO_AXIS ? run_axis(layout) : run_axis(type.layout);
    return read_shared(s->l, spill(s, tile, axis == NO_AXIS ? type.rank - 1 : axis, true), layout);
}

static Value *spill_home(Inference *s, Value *value) {
    return spill(s, in_layout(s, value, home_layout(s, value)), value->type.rank - 1, false);
}

Value *gather_reshape(Inference *s, const Op *reshape, const Layout *layout) {
    Lowering *l = s->l;
    Type to = op_result(reshape)->type, from = reshape->operands.at[0]->type;
    Value *operands[1 + MAX_RANK] = {spill_home(s, reshape->operands.at[0])}, *flat = make_i32(l, 0);
    for (int axis = 0; axis < to.rank; axis++) {
        Value *index = make_along(l, make_iota(l, ELEM_I32, to.lens[axis]), axis, to);
        flat = make(l, OP_ADD, make_with(l, OP_MUL, flat, to.lens[axis].size), index);
    }
    for (int axis = from.rank - 1; axis >= 0; axis--) {
        operands[1 + axis] = in_layout(s, make_with(l, OP_MOD, flat, from.lens[axis].size), layout);
        flat = make_with(l, OP_FLOORDIV, flat, from.lens[axis].size);
    }
    to.layout = to.rank ? layout : NULL;
    return build_value(&l->b, OP_SHARED_GATHER, to, (Values){operands, 1 + from.rank}, NULL);
}

Value *read_extract(Inference *s, const Op *extract, const Layout *layout) {
    Lowering *l = s->l;
    Value *window = spill_home(s, extract->operands.at[0]), *position = make_cast(l, extract->operands.at[1], ELEM_I32);
    Type type = op_result(extract)->type;
    if (!type.rank) return build_value(&l->b, OP_SHARED_GATHER, type, VALUES(window, position), NULL);
    const Op *at = window_at(l, window, extract->attrs.axis, position, 1)->op;
    type.shared = true;
    Attrs attrs = {.buffer = at->attrs.buffer, .axes = axes_without(type.rank + 1, extract->attrs.axis)};
    return read_shared(l, build_value(&l->b, OP_WINDOW, type, at->operands, &attrs), layout);
}

Buffer *team_scratch(Inference *s, const Op *op, const Layout *layout) {
    const Type *type = &op->operands.at[0]->type;
    int cells = layout_threads_along(layout, UNIT_WARP, op->attrs.axis);
    if (cells == 1) return NULL;
    for (int axis = 0; axis < type->rank; axis++) cells *= axis == op->attrs.axis ? 1 : layout_extent(layout, axis);
    if (op->kind == OP_CUMSUM) cells = layout_count(layout, UNIT_REGISTER) * s->warps * WARP_LANES;
    return buffer_add(s->l, "partials", op_result(op)->type.elem, 1, &cells, LIFE_BRIEF, NULL);
}
