/* Runs HIR one op at a time, and parallel iterations one after another. This file has control flow and shapes. */
#include "ir/eval_state.h"

void *room_reserve(Eval *e, Room *room, int64_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(MAX(count, 1), size, &bytes)) arena_no_memory(e->arena);
    if (bytes > room->bytes) {
        bytes = MAX(bytes, 2 * room->bytes);
        *room = (Room){arena_alloc(e->arena, bytes, 1), bytes};
    }
    return room->at;
}

Tile *tile_shape(Eval *e, const Value *value) {
    Tile *tile = &e->tiles[value->id];
    const Type *type = &value->type;
    tile->elem = type->elem;
    tile->rank = type->rank;
    for (int i = 0; i < type->rank; i++) {
        tile->lens[i] = type->lens[i].loop ? e->lens[type->lens[i].loop->index] : type->lens[i].size;
        tile->strides[i] = 0;
    }
    return tile;
}

static int64_t set_strides(Eval *e, Tile *tile, unsigned broadcast) {
    int64_t count = 1;
    for (int i = tile->rank; i--;) {
        tile->strides[i] = broadcast >> i & 1 ? 0 : count;
        if (tile->strides[i] && __builtin_mul_overflow(count, tile->lens[i], &count)) arena_no_memory(e->arena);
    }
    return count;
}

Tile *tile_allocate(Eval *e, Tile *tile, unsigned broadcast) {
    tile->at = room_reserve(e, &tile->room, set_strides(e, tile, broadcast), sizeof(Number));
    return tile;
}

Rows rows_of(const Tile *shape, int axis, const Tile *const *tiles, int count) {
    Rows rows = {shape, tiles, axis, count, .len = shape->rank ? shape->lens[axis] : 1};
    for (int i = 0; i < count; i++) {
        rows.at[i] = tiles[i]->at;
        rows.steps[i] = tiles[i]->strides[axis];
    }
    return rows;
}

bool rows_next(Rows *rows) {
    const Tile *shape = rows->shape;
    if (!rows->started) {
        for (int axis = 0; axis < shape->rank; axis++)
            if (axis != rows->axis && !shape->lens[axis]) return false;
        return rows->started = true;
    }
    for (int axis = shape->rank; axis--;) {
        if (axis == rows->axis) continue;
        int64_t move = rows->coords[axis] + 1 < shape->lens[axis] ? 1 : -rows->coords[axis];
        rows->coords[axis] += move;
        for (int i = 0; i < rows->count; i++) rows->at[i] += move * rows->tiles[i]->strides[axis];
        if (move == 1) return true;
    }
    return false;
}

/* Copies what lies within the lengths of `from`. */
static void copy_elements(const Tile *to, const Tile *from) {
    const Tile *tiles[] = {to, from};
    for (Rows rows = rows_of(from, last_axis(from), tiles, 2); rows_next(&rows);)
        for (int64_t i = 0; i < rows.len; i++) ROW(rows, 0, i) = ROW(rows, 1, i);
}

static void assign(Eval *e, const Value *to, const Value *from) {
    copy_elements(tile_allocate(e, tile_shape(e, to), 0), &e->tiles[from->id]);
}

static void fill(Eval *e, const Value *value, Number number) {
    *tile_allocate(e, tile_shape(e, value), ~0u)->at = number;
}
static void fill_int(Eval *e, const Value *value, int64_t i) {
    fill(e, value, number_convert((Number){i}, ELEM_I64, value->type.elem));
}

static void eval_iota(Eval *e, const Op *op) {
    Tile *to = eval_result(e, op);
    for (int64_t i = 0; i < to->lens[0]; i++) to->at[i] = number_convert((Number){i}, ELEM_I64, to->elem);
}

static void eval_view(Eval *e, const Op *op) {
    const Tile *from = eval_operand(e, op, 0);
    Tile *to = tile_shape(e, op_result(op));
    to->at = from->at;
    for (int i = 0; i < to->rank; i++)
        if (op->attrs.axes.at[i] != NO_AXIS) to->strides[i] = from->strides[op->attrs.axes.at[i]];
}

/* A constant slice of a fixed-size tile variable may reach past a short last tile; it reads zero bits there. */
static void eval_slice(Eval *e, const Op *op) {
    Tile part = *eval_operand(e, op, 0), *to = eval_result(e, op);
    Number zero = number_decode(0, to->elem);
    for (int64_t i = 0; to->rank && i < to->lens[0] * to->strides[0]; i++) to->at[i] = zero;
    for (int i = 0; i < to->rank; i++) {
        part.lens[i] = MIN(to->lens[i], part.lens[i] - op->attrs.axes.at[i]);
        if (part.lens[i] <= 0) return;
    }
    for (int i = 0; i < to->rank; i++) part.at += op->attrs.axes.at[i] * part.strides[i];
    copy_elements(to, &part);
}

static void eval_reshape(Eval *e, const Op *op) {
    Tile dense = *eval_operand(e, op, 0);
    dense.at = eval_result(e, op)->at;
    set_strides(e, &dense, 0);
    copy_elements(&dense, eval_operand(e, op, 0));
}

static void eval_extract(Eval *e, const Op *op) {
    const Tile *from = eval_operand(e, op, 0);
    int64_t position = eval_operand(e, op, 1)->at->i;
    int axis = op->attrs.axis;
    if (position < 0 || position >= from->lens[axis]) return fill(e, op_result(op), number_decode(0, from->elem));
    Tile *to = tile_shape(e, op_result(op));
    to->at = from->at + position * from->strides[axis];
    for (int i = 0; i < to->rank; i++) to->strides[i] = from->strides[i + (i >= axis)];
}

static bool eval_block(Eval *e, const Block *block);

/* The results hold the carried values between iterations, since a yield may permute the block's arguments. */
static bool eval_loop(Eval *e, const Op *op) {
    int64_t lo = eval_operand(e, op, 0)->at->i, hi = eval_operand(e, op, 1)->at->i,
            step = eval_operand(e, op, 2)->at->i;
    const Block *body = op->blocks[0];
    int loop = op->attrs.loop->index;
    for (int i = 0; i < op->results.count; i++) assign(e, op->results.at[i], op->operands.at[3 + i]);
    for (int64_t start = lo; start < hi && step > 0; start += e->lens[loop]) {
        e->starts[loop] = start;
        e->lens[loop] = (int64_t)MIN((uint64_t)step, (uint64_t)hi - (uint64_t)start);
        if (op->kind == OP_PARALLEL) e->iteration_clock = ++e->clock;
        fill_int(e, body->args.at[0], start);
        for (int i = 0; i < op->results.count; i++) {
            Tile *arg = &e->tiles[body->args.at[1 + i]->id], *result = &e->tiles[op->results.at[i]->id], spare = *arg;
            *arg = *result;
            *result = spare;
        }
        if (!eval_block(e, body)) return false;
    }
    return true;
}

static bool eval_op(Eval *e, const Op *op) {
    const Attrs *a = &op->attrs;
    switch (op->kind) {
    case OP_CONST: fill(e, op_result(op), a->number); break;
    case OP_DIM: fill_int(e, op_result(op), e->job->dims[a->dim->index]); break;
    case OP_SCALAR: fill(e, op_result(op), e->job->args[a->param->index].scalar); break;
    case OP_TILE_SIZE:
        fill_int(e, op_result(op), a->loop->fixed_size ? a->loop->fixed_size : e->job->tile_sizes[a->loop->index]);
        break;
    case OP_IOTA: eval_iota(e, op); break;
    case OP_VIEW: eval_view(e, op); break;
    case OP_SLICE: eval_slice(e, op); break;
    case OP_RESHAPE: eval_reshape(e, op); break;
    case OP_EXTRACT: eval_extract(e, op); break;
    case OP_MATMUL: eval_matmul(e, op); break;
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC_ADD: return eval_access(e, op);
    case OP_PARALLEL:
    case OP_FOR: return eval_loop(e, op);
    case OP_IF: return eval_block(e, op->blocks[!eval_operand(e, op, 0)->at->i]);
    case OP_YIELD:
        for (int i = 0; i < op->operands.count; i++) assign(e, op->parent->owner->results.at[i], op->operands.at[i]);
        break;
    default:
        CHECK(e->c->arena, op_has(op, ELEMENTWISE | REDUCES) || op->kind == OP_CUMSUM);
        (op_has(op, ELEMENTWISE) ? eval_elementwise : eval_along_axis)(e, op);
    }
    return true;
}

static bool eval_block(Eval *e, const Block *block) {
    EACH_OP (op, block)
        if (!eval_op(e, op)) return false;
    return true;
}

static void release_arena(void *arena) { arena_free(arena); }

bool eval_run(Compiler *c, const Module *hir, const EvalJob *job) {
    /* A check runs the evaluator many times, so each run returns its memory; the caller's arena does after a jump. */
    Arena *arena = NEW(c->arena, Arena);
    arena->escape = c->arena->escape;
    arena_defer(c->arena, release_arena, arena);
    Eval e = {c, arena, hir, job, NEW_ARRAY(arena, Tile, hir->value_count)};
    e.starts = NEW_ARRAY(arena, int64_t, hir->loops.count);
    e.lens = NEW_ARRAY(arena, int64_t, hir->loops.count);
    eval_bind_tensors(&e);
    if (job->noise) eval_find_partial_values(&e);
    bool ok = eval_block(&e, hir->kernels.at[0]->body);
    arena_free(arena);
    return ok;
}
