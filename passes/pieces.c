/* Takes a tile through a small staging buffer, a piece at a time. Every thread has a part in every piece.
 *
 * Where the warps hold long blocks of an axis, a piece takes the same stretch of each block. With two blocks of 128
 * columns and stretches of 64, the first piece is columns 0 .. 64 and 128 .. 192, side by side. */
#include "passes/layouts.h"

enum { BYTES_PER_WARP = 2048, PANEL_BITS = 1024, LEAST_PANEL_BITS = 256, MAX_BOX_ROWS = 256, MATRIX_ROWS = 8 };

static int64_t lcm(int64_t a, int64_t b) { return a / gcd(a, b) * b; }

/* How many warps differ along the axis in nothing but a block that is worth cutting, and a multiple of `grain`. */
static int block_count(const Layout *layout, int axis, int length, int grain) {
    for (const Mode *mode = layout->modes; mode < layout->modes + layout->count; mode++)
        if (mode->unit == UNIT_WARP && mode->axis == axis && mode->size * mode->stride == length &&
            mode->stride > 2 * MATRIX_ROWS && mode->stride % grain == 0)
            return mode->size;
    return 1;
}

/* The rows that each warp holds alone and together, if the warps differ in nothing else; or 0. */
static int rows_per_warp(const Layout *layout, int outer) {
    const Mode *last = &layout->modes[layout->count - 1];
    bool alone = last->unit == UNIT_WARP && last->axis == outer && last->size == layout_count(layout, UNIT_WARP);
    bool together = last->stride % MATRIX_ROWS == 0 && last->stride * last->size == layout_thread_span(layout, outer);
    return alone && together ? last->stride : 0;
}

/* The shape that has an axis for the blocks ahead of each axis of the tile. */
static Type in_blocks(const Pieces *p, const int *lengths) {
    return (Type){p->whole.elem, 4, {{p->blocks[0]}, {lengths[0]}, {p->blocks[1]}, {lengths[1]}}};
}

Pieces pieces_of(Inference *s, Type type, int inner) {
    int outer = !inner, bits = elem_bits(type.elem);
    Pieces p = {type, .inner = inner, .warp_rows = rows_per_warp(type.layout, outer)};
    for (int axis = 0; axis < 2; axis++) {
        int grain = axis == inner ? LEAST_PANEL_BITS / bits : MATRIX_ROWS, length = type.lens[axis].size;
        p.blocks[axis] = p.warp_rows ? 1 : block_count(type.layout, axis, length, grain);
        p.lengths[axis] = length / p.blocks[axis];
    }
    Type split = in_blocks(&p, p.lengths);
    const Layout *layout = layout_reshaped(s->l, type.layout, &type, &split);
    p.panel = (int)gcd(p.lengths[inner], PANEL_BITS / bits);
    p.sizes[inner] = (int)lcm(p.panel, layout_thread_span(layout, 2 * inner + 1));
    int least = p.sizes[outer] = (int)lcm(MATRIX_ROWS, layout_thread_span(layout, 2 * outer + 1));
    int64_t row_bytes = (int64_t)p.blocks[0] * p.blocks[1] * p.sizes[inner] * bits / 8;
    int64_t most = p.warp_rows ? least : MIN(MAX_BOX_ROWS, (int64_t)BYTES_PER_WARP * s->warps / row_bytes);
    for (int rows = least; rows <= most; rows += least)
        if (p.lengths[outer] % rows == 0) p.sizes[outer] = rows;
    p.piece = (Type){type.elem, 2, {{p.blocks[0] * p.sizes[0]}, {p.blocks[1] * p.sizes[1]}}};
    p.count = p.lengths[0] / p.sizes[0] * (p.lengths[1] / p.sizes[1]);
    return p;
}

Buffer *pieces_buffer(Lowering *l, const Pieces *p, const char *name, int depth) {
    int shape[] = {p->piece.lens[!p->inner].size, p->panel};
    Buffer *buffer = buffer_add(l, name, p->piece.elem, 2, shape, LIFE_KERNEL, NULL);
    buffer_swizzle(buffer);
    buffer->shape[1] = p->piece.lens[p->inner].size;
    buffer->stages *= depth;
    return buffer;
}

Value *piece_window(Lowering *l, const Pieces *p, Buffer *buffer, int number) {
    int depth = buffer->stages / team_count(l);
    Value *stage = make_with(l, OP_ADD, make_with(l, OP_MUL, make_own_stage(l), depth), number % depth);
    return make_window(l, buffer, stage, p->piece, p->inner ? axes_identity(2) : (Axes){2, {1, 0}});
}

int piece_start(const Pieces *p, int number, int axis) {
    int across = p->lengths[p->inner] / p->sizes[p->inner];
    return (axis == p->inner ? number % across : number / across) * p->sizes[axis];
}

static Value *reshaped(Lowering *l, Value *tile, Type shape) {
    shape.layout = layout_reshaped(l, tile->type.layout, &tile->type, &shape);
    return build_value(&l->b, OP_RESHAPE, shape, VALUES(tile), NULL);
}

Value *piece_cut(Lowering *l, const Pieces *p, Value *tile, int number) {
    tile = reshaped(l, tile, in_blocks(p, p->lengths));
    for (int axis = 0; axis < 2; axis++)
        tile = slice_registers(l, tile, 2 * axis + 1, piece_start(p, number, axis), p->sizes[axis], NULL);
    return reshaped(l, tile, p->piece);
}

/* Joins tiles along one of the four axes; each thread's registers follow one another. */
static Value *join(Lowering *l, Values parts, int axis) {
    Type type = parts.at[0]->type;
    Layout layout = *type.layout;
    layout_add(&layout, UNIT_REGISTER, axis, parts.count, type.lens[axis].size);
    type.lens[axis].size *= parts.count;
    type.layout = layout_intern(l, layout);
    return parts.count == 1 ? parts.at[0] : build_value(&l->b, OP_CONCAT, type, parts, &(Attrs){.axis = axis});
}

/* One 16-bit element of each of 32 columns for each lane, as a transposing ldmatrix leaves them. The two rows in a
 * register lie four apart, which the swizzle puts in different banks. */
static Layout single_halves(int inner, int rows, int columns) {
    Layout layout = {0};
    layout_add(&layout, UNIT_LANE, inner, 4, 8);
    layout_add(&layout, UNIT_LANE, inner, 8, 1);
    layout_add(&layout, UNIT_REGISTER, !inner, 2, 4);
    layout_add(&layout, UNIT_REGISTER, !inner, 4, 1);
    layout_add(&layout, UNIT_REGISTER, inner, columns / WARP_LANES, WARP_LANES);
    layout_add(&layout, UNIT_REGISTER, !inner, rows / MATRIX_ROWS, MATRIX_ROWS);
    return layout;
}

const Layout *pieces_row_layout(Inference *s, const Pieces *p, int vector) {
    int inner = p->inner, rows = p->piece.lens[!inner].size, columns = p->piece.lens[inner].size;
    Blocking blocking = {inner, (int)gcd(vector, p->sizes[inner])};
    const Layout *layout = layout_blocked(s, &p->piece, blocking);
    if (rows % s->warps == 0) {
        Type own = p->piece;
        own.lens[!inner].size = rows /= s->warps;
        bool halves = vector == 1 && elem_bits(own.elem) == 16 && rows % MATRIX_ROWS == 0 && columns % WARP_LANES == 0;
        Layout each =
            halves ? single_halves(inner, rows, columns) : *layout_blocked(&(Inference){s->l, 1}, &own, blocking);
        if (layout_is_padded(&each, &own)) return NULL;
        layout_add(&each, UNIT_WARP, !inner, s->warps, rows);
        layout = layout_intern(s->l, each);
    }
    Type split = in_blocks(p, p->sizes);
    return layout_reshaped(s->l, layout, &p->piece, &split) ? layout : NULL;
}

Value *pieces_convert(Lowering *l, const Pieces *p, Value *tile, Buffer *buffer, const Layout *piece_layout) {
    Attrs scope = {.per_warp = p->warp_rows != 0};
    Values strips = {0}, strip = {0};
    for (int number = 0; number < p->count; number++) {
        Value *window = piece_window(l, p, buffer, number);
        make_op(l, OP_SYNC, NO_VALUES, scope);
        make_op(l, OP_SHARED_STORE, VALUES(window, piece_cut(l, p, tile, number)), (Attrs){0});
        make_op(l, OP_SYNC, NO_VALUES, scope);
        PUSH(l->arena, strip, reshaped(l, read_shared(l, window, piece_layout), in_blocks(p, p->sizes)));
        if (strip.count * p->sizes[p->inner] < p->lengths[p->inner]) continue;
        PUSH(l->arena, strips, join(l, strip, 2 * p->inner + 1));
        strip.count = 0;
    }
    return reshaped(l, join(l, strips, 2 * !p->inner + 1), p->whole);
}
