/* Buffers in shared memory, and windows into them. Their offsets are planned later (plan.c). */
#include "passes/lower.h"

enum { SWIZZLE_ROWS = 8 };

Buffer *buffer_add(Lowering *l, const char *name, Elem elem, int rank, const int *shape, Lifetime lifetime,
                   Ring *ring) {
    int **count = (int **)map_slot(l->arena, &l->buffer_names, name, strlen(name));
    if (!*count) *count = NEW(l->arena, int);
    int namesakes = (**count)++;
    Buffer *buffer = NEW(l->arena, Buffer);
    *buffer = (Buffer){namesakes ? arena_printf(l->arena, "%s.%d", name, namesakes) : name, elem, .rank = MAX(rank, 1),
                       .shape = {1}, .stages = lifetime == LIFE_RING ? 1 : team_count(l)};
    memcpy(buffer->shape, shape, rank * sizeof(int));
    buffer->panel_elems = buffer->shape[buffer->rank - 1];
    PUSH(l->arena, l->kernel->buffers, buffer);
    PUSH(l->arena, l->allocations, {buffer, lifetime, ring});
    return buffer;
}

void buffer_swizzle(Buffer *buffer) {
    int64_t rows = 1, row_bits = (int64_t)buffer->shape[buffer->rank - 1] * buffer_elem_bits(buffer);
    for (int i = 0; i + 1 < buffer->rank; i++) rows *= buffer->shape[i];
    if (rows % SWIZZLE_ROWS || row_bits % 256) return;
    buffer->swizzle_bytes = (int)gcd(row_bits / 8, 128);
    buffer->panel_elems = buffer->swizzle_bytes * 8 / buffer_elem_bits(buffer);
}

Value *make_window(Lowering *l, Buffer *buffer, Value *stage, Type shape, Axes axes) {
    Value *operands[1 + MAX_RANK] = {stage};
    for (int i = 0; i < buffer->rank; i++) operands[1 + i] = make_i32(l, 0);
    if (!shape.rank) shape = (Type){.rank = 1, .lens = {{1}}}, axes = axes_identity(1);
    shape.elem = buffer->elem;
    shape.layout = NULL;
    shape.shared = true;
    return build_value(&l->b, OP_WINDOW, shape, (Values){operands, 1 + buffer->rank},
                       &(Attrs){.buffer = buffer, .axes = axes});
}

Value *window_at(Lowering *l, Value *window, int axis, Value *start, int size) {
    if (size == window->type.lens[axis].size && value_is_number(start, 0)) return window;
    Value *operands[1 + MAX_RANK], **origin = &operands[1 + window->op->attrs.axes.at[axis]];
    memcpy(operands, window->op->operands.at, window->op->operands.count * sizeof(Value *));
    *origin = make(l, OP_ADD, *origin, make_cast(l, start, ELEM_I32));
    Type type = window->type;
    type.lens[axis] = (Len){size};
    return build_value(&l->b, OP_WINDOW, type, (Values){operands, window->op->operands.count}, &window->op->attrs);
}

Value *make_own_stage(Lowering *l) {
    return team_count(l) > 1 ? make_cast(l, make_index(l, OP_TEAM), ELEM_I32) : make_i32(l, 0);
}
