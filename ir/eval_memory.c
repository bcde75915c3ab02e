/* The evaluator's loads, stores and atomic additions, and the races between them. */
#include "ir/eval_state.h"

#include <inttypes.h>
#include <math.h>

#define OUTSIDE INT64_MIN

enum { SITE_BITS = 12, LAST_SITE = (1 << SITE_BITS) - 1 }; /* accesses past the last site are named without a place */

/* What the first iteration to touch an element did to it. Iterations run one after another, so that is all it takes to
 * judge a later one: that may only read what was only read, or add atomically to what was only added to. */
typedef struct {
    uint64_t clock : 63 - 2 * SITE_BITS;
    uint64_t reader : SITE_BITS, writer : SITE_BITS; /* a site, from 1; 0 for none */
    uint64_t stored : 1;                             /* the writer is not atomic */
} History;

struct Tensor {
    const Param *param;
    char *data;
    int64_t lens[MAX_RANK], strides[MAX_RANK];
    History *history; /* in row-major order; NULL if it cannot race */
};

void eval_bind_tensors(Eval *e) {
    e->tensors = NEW_ARRAY(e->arena, Tensor, e->module->params.count);
    EACH (param, e->module->params) {
        const HostArg *arg = &e->job->args[(*param)->index];
        Tensor *tensor = &e->tensors[(*param)->index];
        *tensor = (Tensor){*param, arg->data};
        size_t count = 1;
        for (int i = 0; i < (*param)->rank; i++) {
            tensor->lens[i] = MAX(expr_eval((*param)->shape[i], e->job->dims), 0);
            tensor->strides[i] = arg->strides_elems[i];
            if (__builtin_mul_overflow(count, tensor->lens[i], &count)) count = SIZE_MAX;
        }
        if ((*param)->access != ACCESS_IN && !e->job->skip_races) tensor->history = NEW_ARRAY(e->arena, History, count);
    }
}

/* Interleaved scales lie in blocks of 128 rows by 4 columns, each stored as [row % 32][row / 32][column]. */
static int64_t interleaved_offset(const Tensor *tensor, int axis, int64_t index) {
    int columns_axis = tensor->param->rank - 1;
    if (axis == columns_axis) return index / 4 * 512 + index % 4;
    return index / 128 * ceil_div(tensor->lens[columns_axis], 4) * 512 + index % 32 * 16 + index % 128 / 32 * 4;
}

static inline int64_t offset_along(const Tensor *tensor, int axis, int64_t index) {
    if (index < 0 || index >= tensor->lens[axis]) return OUTSIDE;
    if (tensor->param->interleaved && axis >= tensor->param->rank - 2) return interleaved_offset(tensor, axis, index);
    return index * tensor->strides[axis];
}

static inline int64_t offset_add(int64_t a, int64_t b) { return a == OUTSIDE || b == OUTSIDE ? OUTSIDE : a + b; }

/* The first tiles of `rows` are the indices. Gives each position's offset in elements, or OUTSIDE. */
static const int64_t *row_offsets(Eval *e, const Tensor *tensor, const Rows *rows) {
    int64_t *restrict offsets = room_reserve(e, &e->scratch[0], rows->len, sizeof(int64_t)), common = 0;
    for (int axis = 0; rows->len && axis < tensor->param->rank; axis++)
        if (!rows->steps[axis]) common = offset_add(common, offset_along(tensor, axis, rows->at[axis]->i));
    for (int64_t i = 0; i < rows->len; i++) offsets[i] = common;
    for (int axis = 0; axis < tensor->param->rank; axis++)
        for (int64_t i = 0; rows->steps[axis] && i < rows->len; i++)
            offsets[i] = offset_add(offsets[i], offset_along(tensor, axis, ROW(*rows, axis, i).i));
    return offsets;
}

/* Memory is little-endian, as on every host of a CUDA device. */
static inline uint64_t bits_read(const char *data, int64_t offset, int width) {
    if (width == 4) return (uint8_t)data[offset >> 1] >> (offset & 1) * 4 & 0xF;
    uint64_t bits = 0;
    memcpy(&bits, data + offset * (width / 8), width / 8);
    return bits;
}

static void bits_write(char *data, int64_t offset, int width, uint64_t bits) {
    int shift = (int)(offset & 1) * 4;
    if (width == 4) data[offset >> 1] = (char)((data[offset >> 1] & ~(0xF << shift)) | bits << shift);
    else memcpy(data + offset * (width / 8), &bits, width / 8);
}

/* A table of 16-bit values pays only for a large tensor. */
static const Number *decoding_table(Eval *e, const Tensor *tensor) {
    Elem elem = tensor->param->elem;
    double elements = 1;
    for (int i = 0; i < tensor->param->rank; i++) elements *= (double)tensor->lens[i];
    if (e->decoded[elem] || elem_bits(elem) > 16 || elements * 4 < 1 << elem_bits(elem)) return e->decoded[elem];
    Number *table = e->decoded[elem] = NEW_ARRAY(e->arena, Number, 1 << elem_bits(elem));
    for (int bits = 0; bits < 1 << elem_bits(elem); bits++) table[bits] = number_decode(bits, elem);
    return table;
}

static inline void load_by_table(Number *restrict to, const Tensor *tensor, const int64_t *offsets, int64_t len,
                                 const Number *table, int width) {
    for (int64_t i = 0; i < len; i++)
        to[i] = table[offsets[i] == OUTSIDE ? 0 : bits_read(tensor->data, offsets[i], width)];
}

static void load_row(Eval *e, Number *restrict to, const Tensor *tensor, const int64_t *offsets, int64_t len) {
    Elem elem = tensor->param->elem;
    const Number *table = decoding_table(e, tensor);
    int width = elem_bits(elem);
    if (table && width == 16) return load_by_table(to, tensor, offsets, len, table, 16);
    if (table && width == 8) return load_by_table(to, tensor, offsets, len, table, 8);
    if (table) return load_by_table(to, tensor, offsets, len, table, 4);
    for (int64_t i = 0; i < len; i++) {
        float single = NAN;
        if (elem == ELEM_F32 && offsets[i] != OUTSIDE) memcpy(&single, tensor->data + offsets[i] * 4, sizeof single);
        if (!isnan(single)) to[i].f = single; /* the processor's own conversion would change a NaN's bits */
        else to[i] = number_decode(offsets[i] == OUTSIDE ? 0 : bits_read(tensor->data, offsets[i], width), elem);
    }
}

/* The value follows the indices in `rows`, and for an atomic addition the result follows that. */
static void store_row(Eval *e, const Op *op, const Tensor *tensor, const int64_t *offsets, const Rows *rows) {
    Elem elem = tensor->param->elem;
    int rank = tensor->param->rank, width = elem_bits(elem);
    for (int64_t i = 0; i < rows->len; i++) {
        Number value = ROW(*rows, rank, i);
        if (op->kind == OP_ATOMIC_ADD) {
            Number old = number_decode(offsets[i] == OUTSIDE ? 0 : bits_read(tensor->data, offsets[i], width), elem);
            if (op->results.count) ROW(*rows, rank + 1, i) = old;
            if (!elem_is_float(elem)) value = op_apply(OP_ADD, elem, (Elem[]){elem, elem}, (Number[]){old, value});
            else value = eval_round(e, old.f + value.f, unit_roundoff(elem) / 2 * (fabs(old.f) + fabs(value.f)), elem);
        }
        if (offsets[i] != OUTSIDE) bits_write(tensor->data, offsets[i], width, number_encode(value, elem));
    }
}

static unsigned site_number(Eval *e, const Op *op) {
    void **slot = map_slot(e->arena, &e->site_numbers, &op, sizeof op);
    if (!*slot) {
        PUSH(e->arena, e->sites, op);
        *slot = arena_copy(e->arena, &e->sites.count, sizeof(int));
    }
    return MIN(*(int *)*slot, LAST_SITE);
}

static void iteration_print(Text *out, const Eval *e, const Op *op) {
    if (!op) return;
    iteration_print(out, e, op->parent->owner);
    if (op->kind != OP_PARALLEL) return;
    const Loop *loop = op->attrs.loop;
    text_printf(out, "%s%s = %" PRId64, out->length ? ", " : "", loop->name, e->starts[loop->index]);
    if (loop->tiled) text_printf(out, ":%" PRId64, e->starts[loop->index] + e->lens[loop->index]);
}

static bool report_race(Eval *e, const Op *op, const Rows *rows, int64_t i, History past) {
    const Param *param = op->attrs.param;
    Text element = {e->arena}, iteration = {e->arena};
    for (int axis = 0; axis < param->rank; axis++)
        text_printf(&element, "%s%" PRId64, axis ? ", " : "", ROW(*rows, axis, i).i);
    iteration_print(&iteration, e, op);
    if (past.clock >= e->iteration_clock)
        return diag_error(e->c, op->span, "race: this store writes %s[%s] more than once, in iteration (%s)",
                          param->name, element.at, text_string(&iteration));
    bool wrote = past.stored || (past.writer && op->kind != OP_ATOMIC_ADD);
    unsigned site = wrote ? past.writer : past.reader;
    const char *does = op->kind == OP_LOAD ? "reads" : op->kind == OP_STORE ? "writes" : "adds to";
    const char *did = !wrote ? "reads" : past.stored ? "writes" : "adds to";
    diag_error(e->c, op->span, "race: iteration (%s) %s %s[%s], which another iteration %s", text_string(&iteration),
               does, param->name, element.at, did);
    diag_note(e->c, site < LAST_SITE ? e->sites.at[site - 1]->span : (Span){0}, "the other iteration %s it here", did);
    return false;
}

static bool record_row(Eval *e, const Op *op, unsigned site, const int64_t *offsets, const Rows *rows) {
    const Tensor *tensor = &e->tensors[op->attrs.param->index];
    for (int64_t i = 0; i < rows->len; i++) {
        if (offsets[i] == OUTSIDE) continue;
        int64_t flat = 0;
        for (int axis = 0; axis < tensor->param->rank; axis++) flat = flat * tensor->lens[axis] + ROW(*rows, axis, i).i;
        History *past = &tensor->history[flat];
        if (past->clock && past->clock < e->iteration_clock) {
            bool agrees =
                op->kind == OP_LOAD ? !past->writer : op->kind == OP_ATOMIC_ADD && !past->reader && !past->stored;
            if (agrees) continue;
            return report_race(e, op, rows, i, *past);
        }
        if (op->kind == OP_STORE && past->clock == e->clock) return report_race(e, op, rows, i, *past);
        past->clock = e->clock;
        if (op->kind == OP_LOAD) past->reader = site;
        else if (op->kind == OP_STORE || !past->stored) past->writer = site;
        past->stored |= op->kind == OP_STORE;
    }
    return true;
}

bool eval_access(Eval *e, const Op *op) {
    const Tensor *tensor = &e->tensors[op->attrs.param->index];
    const Tile *tiles[MAX_RANK + 2];
    int rank = tensor->param->rank, count = 0;
    for (; count < op->operands.count; count++) tiles[count] = eval_operand(e, op, count);
    if (op->results.count) tiles[count++] = eval_result(e, op);
    if (op->kind == OP_STORE) e->clock++;
    unsigned site = tensor->history ? site_number(e, op) : 0;
    for (Rows rows = rows_of(tiles[rank], last_axis(tiles[rank]), tiles, count); rows_next(&rows);) {
        const int64_t *offsets = row_offsets(e, tensor, &rows);
        if (site && !record_row(e, op, site, offsets, &rows)) return false;
        if (op->kind == OP_LOAD) load_row(e, rows.at[rank], tensor, offsets, rows.len);
        else store_row(e, op, tensor, offsets, &rows);
    }
    return true;
}
