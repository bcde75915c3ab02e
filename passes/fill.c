/* The producer's side of a staged load: TMA boxes, cp.async, or a trip through registers. All fill the same buffer. */
#include "passes/stage.h"

enum { MAX_BOX_ROWS = 256, ACCESSES_PER_THREAD = 8 };

static void fill_by_tma(Lowering *l, const Site *site, const Op *load, Value *stage) {
    Buffer *buffer = site->buffer;
    const Param *param = load->attrs.param;
    Box box;
    access_box(l, load, &op_result(load)->type, &box);
    int rows = buffer->rank == 2 ? buffer->shape[0] : 1, columns = buffer->shape[buffer->rank - 1];
    Value *first_row = make_int(l, 0), *ranks = NULL;
    if (site->multicast) {
        int size = l->schedule->loops[site->multicast->index].cluster, stride = cluster_stride(l, site->multicast),
            pattern = 0;
        Value *share = build_value(&l->b, OP_RANK, type_scalar(ELEM_I32), NO_VALUES, &(Attrs){.loop = site->multicast});
        first_row = make_with(l, OP_MUL, make_cast(l, share, ELEM_I64), rows /= size);
        for (int i = 0; i < size; i++) pattern |= 1 << (i * stride);
        Value *lowest =
            make(l, OP_SUB, make_cast(l, make_index(l, OP_RANK), ELEM_I32), make_with(l, OP_MUL, share, stride));
        ranks = size == l->kernel->cluster ? make_i32(l, pattern) : make(l, OP_SHL, make_i32(l, pattern), lowest);
    }
    int box_rows = rows / (int)ceil_div(rows, MAX_BOX_ROWS);
    Attrs attrs = {.map = box_map(l, param, &box, buffer, box_rows),
                   .ring = site->ring,
                   .hint = l->schedule->params[param->index].cache};
    Type whole = {.rank = buffer->rank, .lens = {{buffer->shape[0]}, {buffer->shape[1]}}};
    for (int row = 0; row < rows; row += box_rows)
        for (int column = 0; column < columns; column += buffer->panel_elems) {
            Value *at = make_with(l, OP_ADD, first_row, row);
            Values operands = box_coordinates(l, param, &box, buffer->rank == 2 ? at : make_int(l, 0), column);
            if (!stage) {
                make_op(l, OP_TMA_PREFETCH, operands, (Attrs){.map = attrs.map});
                continue;
            }
            Value *window = make_window(l, buffer, stage, whole, axes_identity(buffer->rank));
            if (buffer->rank == 2) window = window_at(l, window, 0, at, box_rows);
            PUSH(l->arena, operands, window_at(l, window, buffer->rank - 1, make_i32(l, column), buffer->panel_elems));
            PUSH(l->arena, operands, stage);
            if (ranks) PUSH(l->arena, operands, ranks);
            make_op(l, OP_TMA_LOAD, operands, attrs);
        }
}

static void copy_tile(Lowering *l, const Site *site, Value *tile, Value *window) {
    if (site->method == COPY_REGISTERS) {
        make_op(l, OP_SHARED_STORE, VALUES(window, tile), (Attrs){0});
        return;
    }
    Op *copy = make_op(l, OP_COPY, tile->op->operands, tile->op->attrs);
    PUSH(l->arena, copy->operands, window);
}

static void fill_by_elements(Lowering *l, const Op *load, Value *window) {
    for (int i = 0; i < window->type.lens[0].size; i++) {
        Op *copy = make_op(l, OP_COPY, load->operands, load->attrs);
        place_before(l, copy);
        EACH (index, copy->operands)
            if ((*index)->type.rank)
                *index = make_view(l, resample(l, *index, 0, make_int(l, i), 1, 1), type_scalar(ELEM_I64), (Axes){0});
        PUSH(l->arena, copy->operands, window_at(l, window, 0, make_i32(l, i), 1));
        place_after(l, copy);
    }
}

/* A producer has few registers, so it takes a large tile a few rows at a time. */
static void fill_by_team(Lowering *l, const Site *site, Op *load, Value *window, int warps) {
    Value *tile = op_result(load);
    int inner, width = access_width(l, load, &tile->type, NULL, &inner), outer = !inner;
    int rows = tile->type.rank == 2 ? tile->type.lens[outer].size : 1, step = rows,
        least = site->buffer->swizzle_bytes ? 8 : 1;
    int64_t per_row = type_elements(&tile->type) / rows / width;
    for (int fewer = rows - least; fewer > 0 && step * per_row > (int64_t)ACCESSES_PER_THREAD * warps * WARP_LANES;
         fewer -= least)
        if (rows % fewer == 0) step = fewer;
    if (step < rows) {
        Op *loop = make_for(l, make_int(l, 0), make_int(l, rows), make_int(l, step));
        Builder outside = l->b;
        place_at_start(l, loop->blocks[0]);
        Value *piece = resample(l, tile, outer, loop_index(loop), 1, step);
        if (piece) copy_tile(l, site, piece, window_at(l, window, outer, loop_index(loop), step));
        l->b = outside;
        if (piece) return;
    }
    copy_tile(l, site, tile, window);
}

void fill_site(Lowering *l, const Site *site, Op *load, Value *stage, int warps) {
    if (site->method == COPY_TMA) return fill_by_tma(l, site, load, stage);
    Value *window = make_window(l, site->buffer, stage, op_result(load)->type, site->axes);
    if (site->by_one_thread) fill_by_elements(l, load, window);
    else fill_by_team(l, site, load, window, warps);
}
