/* The producer's side of a staged load: TMA boxes, cp.async, or a trip through registers. All fill the same buffer. */
#include "passes/stage.h"

enum { MAX_BOX_ROWS = 256, ACCESSES_PER_THREAD = 8, SWIZZLE_ROWS = 8, FUEL = 64 };

/* A tile's element at constant `positions`, recomputed as a scalar from indices and inputs; NULL if it cannot be. */
static Value *element_at(Lowering *l, Value *value, const int *positions, int *fuel) {
    if (!value->type.rank) return value;
    if (value->block || --*fuel < 0) return NULL;
    const Op *op = value->op;
    if (op->kind == OP_IOTA) return make_number(l, value->type.elem, positions[0]);
    if (op->kind == OP_VIEW) {
        int inner[MAX_RANK] = {0};
        for (int i = 0; i < value->type.rank; i++)
            if (op->attrs.axes.at[i] != NO_AXIS) inner[op->attrs.axes.at[i]] = positions[i];
        return element_at(l, op->operands.at[0], inner, fuel);
    }
    if (!op_has(op, ELEMENTWISE) && !op_reads_input(op)) return NULL;
    Value *operands[MAX_RANK];
    for (int i = 0; i < op->operands.count; i++)
        if (!(operands[i] = element_at(l, op->operands.at[i], positions, fuel))) return NULL;
    return make_value(l, op->kind, type_scalar(value->type.elem), (Values){operands, op->operands.count}, op->attrs);
}

/* The box of `rows` rows from `first` on, over which each index stays the same or counts up. */
static bool strip_box(Lowering *l, const Op *load, int outer, int first, int rows, Box *box) {
    Type shape = op_result(load)->type;
    shape.lens[outer].size = rows;
    Value *indices[MAX_RANK];
    for (int i = 0; i < load->operands.count; i++) {
        Value *index = load->operands.at[i];
        if (axis_facts(l, index, !outer).constant) {
            if (axis_facts(l, index, outer).constant % rows) return false;
            indices[i] = resample(l, index, outer, make_int(l, first), 1, rows);
        } else if ((indices[i] = element_at(l, index, (int[]){outer ? 0 : first, outer ? first : 0}, &(int){FUEL}))) {
            indices[i] = make_cast(l, indices[i], ELEM_I64);
            if (axis_facts(l, index, outer).constant % rows)
                indices[i] =
                    make_along(l, make(l, OP_ADD, make_iota(l, ELEM_I64, shape.lens[outer]), indices[i]), outer, shape);
        }
        if (!indices[i]) return false;
    }
    Op strip = {OP_LOAD, .operands = {indices, load->operands.count}, .attrs = load->attrs};
    return !access_box(l, &strip, &shape, box) && box->tile_axes[1] == outer;
}

int strip_rows(Lowering *l, const Site *site, const Op *load) {
    if (!site->buffer->swizzle_bytes) return 0;
    int outer = site->axes.at[0], rows = (int)gcd(site->buffer->shape[0], MAX_BOX_ROWS);
    EACH (index, load->operands) {
        AxisFacts facts = axis_facts(l, *index, outer);
        rows = (int)MAX(gcd(rows, facts.constant), gcd(rows, facts.contiguous));
    }
    return rows % SWIZZLE_ROWS == 0 && strip_box(l, load, outer, 0, rows, &(Box){0}) ? rows : 0;
}

/* Rows that one box for each panel brings, from `offset` past the box's start to row `first` of the buffer. */
typedef struct {
    const Box *box;
    Value *offset, *first;
    int rows;
    Value *ranks; /* to multicast to, or NULL */
} Strip;

static void load_strip(Lowering *l, const Site *site, const Param *param, Strip strip, Value *stage) {
    Buffer *buffer = site->buffer;
    int last = buffer->rank - 1;
    Attrs attrs = {.map = box_map(l, param, strip.box, buffer, strip.rows),
                   .ring = site->ring,
                   .hint = l->schedule->params[param->index].cache};
    Type whole = {.rank = buffer->rank, .lens = {{buffer->shape[0]}, {buffer->shape[1]}}};
    for (int column = 0; column < buffer->shape[last]; column += buffer->panel_elems) {
        Values operands = box_coordinates(l, param, strip.box, strip.offset, column);
        Value *window = make_window(l, buffer, stage, whole, axes_identity(buffer->rank));
        if (last) window = window_at(l, window, 0, strip.first, strip.rows);
        PUSH(l->arena, operands, window_at(l, window, last, make_i32(l, column), buffer->panel_elems));
        PUSH(l->arena, operands, stage);
        if (strip.ranks) PUSH(l->arena, operands, strip.ranks);
        make_op(l, OP_TMA_LOAD, operands, attrs);
    }
}

/* The strips' places are looked up together, and while the stage is still in use. */
static void fill_by_strips(Lowering *l, const Site *site, const Op *load, Value *stage) {
    int rows = site->strip_rows, count = site->buffer->shape[0] / rows;
    Box *boxes = NEW_ARRAY(l->arena, Box, count);
    Builder after = l->b;
    place_before(l, (Op *)load);
    for (int i = 0; i < count; i++) CHECK(l->arena, strip_box(l, load, site->axes.at[0], i * rows, rows, &boxes[i]));
    l->b = after;
    for (int i = 0; i < count; i++)
        load_strip(l, site, load->attrs.param, (Strip){&boxes[i], make_int(l, 0), make_int(l, (int64_t)i * rows), rows},
                   stage);
}

static void fill_by_tma(Lowering *l, const Site *site, const Op *load, Value *stage) {
    Buffer *buffer = site->buffer;
    const Param *param = load->attrs.param;
    Box box;
    access_box(l, load, &op_result(load)->type, &box);
    int rows = buffer->rank == 2 ? buffer->shape[0] : 1;
    Value *first_row = make_int(l, 0), *ranks = NULL;
    if (site->multicast) {
        int size = l->schedule->loops[site->multicast->index].cluster, stride = cluster_stride(l, site->multicast),
            pattern = 0;
        Value *share = build_value(&l->b, OP_RANK, type_scalar(ELEM_I32), NO_VALUES, &(Attrs){.loop = site->multicast});
        first_row = make_with(l, OP_MUL, make_cast(l, share, ELEM_I64), rows /= size);
        for (int i = 0; i < size; i++) pattern |= 1 << (i * stride);
        Value *above = make_with(l, OP_MUL, share, stride);
        Value *lowest = make(l, OP_SUB, make_cast(l, make_index(l, OP_RANK), ELEM_I32), above);
        ranks = size == l->kernel->cluster ? make_i32(l, pattern) : make(l, OP_SHL, make_i32(l, pattern), lowest);
    }
    int box_rows = rows / (int)ceil_div(rows, MAX_BOX_ROWS);
    for (int row = 0; row < rows; row += box_rows) {
        Value *at = make_with(l, OP_ADD, first_row, row);
        load_strip(l, site, param, (Strip){&box, at, at, box_rows, ranks}, stage);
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

/* Whether the tile draws on a division made outside the block, which a piece of it would repeat inside. */
static bool divides_outside(const Value *tile, const Block *block, int *fuel) {
    if (!tile->type.rank || tile->block || --*fuel < 0) return false;
    if (tile->op->parent != block && op_divides_slowly(tile->op)) return true;
    EACH (operand, tile->op->operands)
        if (divides_outside(*operand, block, fuel)) return true;
    return false;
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
    if (step < rows && !divides_outside(tile, load->parent, &(int){64})) {
        Value *stride = make_int(l, step), *end = make_int(l, rows);
        Op *loop = make_for(l, make_int(l, 0), end, stride);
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
    if (site->strip_rows) return fill_by_strips(l, site, load, stage);
    if (site->method == COPY_TMA) return fill_by_tma(l, site, load, stage);
    Value *window = make_window(l, site->buffer, stage, op_result(load)->type, site->axes);
    if (site->by_one_thread) fill_by_elements(l, load, window);
    else fill_by_team(l, site, load, window, warps);
}
