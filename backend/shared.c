/* Tiles to and from shared memory, by the widest instruction that the layout and the buffer allow. */
#include "backend/gen.h"

typedef struct {
    const Window *window;
    const Share *share;
    Reg *regs;
    bool stores;
    const Value *mask; /* of a store, or NULL */
    Val allowed;       /* what a store asks of all its registers */
    int axis;          /* the tile's axis along which memory is contiguous, or NO_AXIS */
    int run;           /* how many elements along it one access may span */
    bool *done;
} Move;

static Coords coords_add(Coords a, Coords b, int factor) {
    for (int axis = 0; axis < MAX_RANK; axis++) a.at[axis] += factor * b.at[axis];
    return a;
}

/* What lane bit `bit` adds to a thread's coordinates. */
static Coords lane_step(const Layout *layout, int bit) {
    Coords step = {0};
    layout_coords(layout, UNIT_LANE, 1 << bit, step.at);
    return step;
}

/* Appends a bit of the lane number that moves by `step`. False unless that is forwards along at most one axis. */
static bool add_lane_bit(Layout *layout, Coords step) {
    int axis = NO_AXIS;
    for (int i = 0; i < MAX_RANK; i++) {
        if (step.at[i] < 0 || (step.at[i] && axis != NO_AXIS)) return false;
        if (step.at[i]) axis = i;
    }
    layout_add(layout, UNIT_LANE, axis, 2, axis == NO_AXIS ? 0 : step.at[axis]);
    return true;
}

/* Whether `count` lane bits, from `first` on, step along the contiguous axis by `stride`, twice that, and so on. */
static bool lanes_run_along(const Move *m, int first, int count, int stride) {
    for (int i = 0; i < count; i++)
        if (lane_step(&m->share->layout, first + i).at[m->axis] != stride << i) return false;
    return true;
}

static bool lanes_replicate(const Layout *layout) {
    for (int i = 0; i < layout->count; i++)
        if (layout->modes[i].unit == UNIT_LANE && layout->modes[i].axis == NO_AXIS) return true;
    return false;
}

/* Whether `matrices` words from register r on are 8x8 matrices that one instruction can move; if so, *rows is a layout
 * in which each lane holds the first element of the row whose address it supplies (PTX ISA, "ldmatrix"). */
static bool matrix_rows(Gen *g, const Move *m, int r, int matrices, bool transposed, Layout *rows) {
    const Layout *layout = &m->share->layout;
    int fill = 32 / buffer_elem_bits(m->window->buffer);
    if (r + matrices * fill > m->share->registers) return false;
    Coords first = register_coords(layout, r), steps[3] = {0}; /* to the next element, word, and pair of words */
    for (int i = 1; i < 3 && i < matrices; i++) steps[i] = coords_add(register_coords(layout, r + i * fill), first, -1);
    if (transposed) steps[0] = coords_add(register_coords(layout, r + 1), first, -1);
    else steps[0].at[m->axis] = 1;
    for (int i = 0; i < matrices * fill; i++) {
        Coords at = register_coords(layout, r + i);
        Coords expected = coords_add(coords_add(coords_add(first, steps[0], i % fill), steps[1], i / fill % 2),
                                     steps[2], i / fill / 2);
        if (m->done[r + i] || memcmp(&at, &expected, sizeof at) != 0 || share_inside(g, m->share, at)) return false;
    }
    *rows = (Layout){0};
    if (transposed && !add_lane_bit(rows, steps[0])) return false;
    for (int bit = transposed ? 0 : 2; bit < (transposed ? 2 : 5); bit++) add_lane_bit(rows, lane_step(layout, bit));
    for (int i = 0; i < layout->count; i++) {
        Mode mode = layout->modes[i];
        if (mode.unit == UNIT_WARP) layout_add(rows, UNIT_WARP, mode.axis, mode.size, mode.stride);
    }
    return add_lane_bit(rows, steps[1]) && add_lane_bit(rows, steps[2]);
}

static void move_matrices(Gen *g, Move *m, int r, int matrices, bool transposed, const Layout *rows) {
    Elem elem = m->window->buffer->elem;
    int count = matrices * 32 / elem_bits(elem);
    Type type = {.rank = m->share->rank};
    Share row = share_make(g, &type, rows);
    Val address = share_address(g, m->window, &row, register_coords(&m->share->layout, r));
    const char *place = address_text(g, &address, matrices), *list = ptx_list(g, 0, matrices);
    const char *form =
        arena_printf(g->arena, "sync.aligned.m8n8.x%d%s.shared.b16", matrices, transposed ? ".trans" : "");
    if (m->stores) {
        Vals inputs = regs_pack(g, m->regs + r, count, elem);
        PUSH(g->arena, inputs, address);
        ptx_run(g, m->allowed, inputs, "stmatrix.%s %s, %s;", form, place, list);
    } else {
        Val words[4];
        for (int i = 0; i < matrices; i++) words[i] = LLVMGetPoison(reg_type(g, elem));
        ptx_update(g, NULL, (Vals){words, matrices}, VALS(address),
                   arena_printf(g->arena, "ldmatrix.%s %s, %s;", form, list, place));
        regs_unpack(words, m->regs + r, count, elem);
    }
    memset(m->done + r, true, count);
}

static void move_by_matrices(Gen *g, Move *m) {
    const Buffer *buffer = m->window->buffer;
    int bits = buffer_elem_bits(buffer);
    if (m->run * bits < 128 || bits > 32 || buffer->unpacked || buffer->elem == ELEM_BOOL) return;
    if (m->stores && (!gen_has(g, CAP_TMA) || m->mask || lanes_replicate(&m->share->layout))) return;
    bool transposed = bits == 16 && lanes_run_along(m, 2, 3, 1);
    if (!transposed && !lanes_run_along(m, 0, 2, 32 / bits)) return;
    for (int r = 0; r < m->share->registers; r += 32 / bits)
        for (int matrices = 4; matrices && !m->done[r]; matrices /= 2) {
            Layout rows;
            if (matrix_rows(g, m, r, matrices, transposed, &rows)) move_matrices(g, m, r, matrices, transposed, &rows);
        }
}

/* Finds the registers of the `count` elements from `coords` on. False unless one access may move them together. */
static bool find_vector(const Move *m, Coords coords, int count, int *found) {
    for (int i = 0; i < count; i++, coords.at[m->axis]++) {
        found[i] = layout_find_register(&m->share->layout, m->share->rank, coords.at);
        if (found[i] < 0 || m->done[found[i]]) return false;
    }
    return true;
}

static bool masked_alike(const Gen *g, const Move *m, const int *found, int count) {
    for (int i = 1; m->mask && i < count; i++)
        if (tile_at(g, m->mask, found[i]).value != tile_at(g, m->mask, found[0]).value) return false;
    return true;
}

static Reg load_nibble(Gen *g, const Window *w, const Val *coords, Val when) {
    const Buffer *buffer = w->buffer;
    Reg byte;
    regs_load(g, "ld.shared", when, window_address(g, w, coords), buffer->elem, 4, &byte, 1);
    CHECK(g->arena, buffer->panel_elems % 2 == 0); /* so the column alone says which half */
    Val column = w->start[buffer->rank - 1];
    for (int i = 0; i < w->axes.count; i++)
        if (w->axes.at[i] == buffer->rank - 1) column = int_add(g, column, coords[i]);
    return nibble_select(g, byte, column);
}

static Reg load_element(Gen *g, const Window *w, const Val *coords, Val when) {
    int bits = buffer_elem_bits(w->buffer);
    if (bits < 8) return load_nibble(g, w, coords, when);
    Reg reg;
    regs_load(g, "ld.shared", when, window_address(g, w, coords), w->buffer->elem, bits, &reg, 1);
    return reg;
}

static void move_vector(Gen *g, Move *m, Coords coords, const int *found, int count) {
    const Buffer *buffer = m->window->buffer;
    int bits = buffer_elem_bits(buffer);
    Val when = share_inside(g, m->share, coords);
    Reg regs[32];
    if (m->stores) {
        CHECK(g->arena, bits * count >= 8);
        if (m->mask) when = ll_both(g, when, tile_at(g, m->mask, found[0]).value);
        for (int i = 0; i < count; i++) regs[i] = m->regs[found[i]];
        regs_store(g, "st.shared", ll_both(g, m->allowed, when), share_address(g, m->window, m->share, coords),
                   buffer->elem, bits, regs, count);
    } else if (count == 1) {
        Val at[MAX_RANK];
        for (int axis = 0; axis < m->share->rank; axis++)
            at[axis] = int_offset(g, m->share->origin[axis], coords.at[axis]);
        regs[0] = load_element(g, m->window, at, when);
    } else {
        regs_load(g, "ld.shared", when, share_address(g, m->window, m->share, coords), buffer->elem, bits, regs, count);
    }
    for (int i = 0; i < count; i++) {
        m->regs[found[i]] = regs[i];
        m->done[found[i]] = true;
    }
}

static void move_by_vectors(Gen *g, Move *m) {
    const Share *share = m->share;
    int least = buffer_elem_bits(m->window->buffer) < 8 ? 2 : 1;
    uint64_t sizes = m->run; /* the lowest bit divides every thread's origin and, to keep padding out, the length */
    if (m->axis != NO_AXIS) sizes |= int_bits(g, share->origin[m->axis]) | round_up(share->lens[m->axis], least);
    for (int r = 0; r < share->registers; r++) {
        if (m->done[r]) continue;
        Coords coords = register_coords(&share->layout, r);
        if (share_outside(share, coords)) {
            if (!m->stores) m->regs[r] = (Reg){LLVMConstNull(reg_type(g, m->window->buffer->elem))};
            continue;
        }
        int found[32], count = (int)(sizes & -sizes);
        for (; count > 1; count /= 2) {
            if (coords.at[m->axis] % count || !find_vector(m, coords, count, found)) continue;
            if (count <= least || masked_alike(g, m, found, count)) break;
        }
        found[0] = r;
        move_vector(g, m, coords, found, count);
    }
}

static void move_tile(Gen *g, Move m) {
    const Window *w = m.window;
    m.axis = NO_AXIS;
    for (int i = 0; i < w->axes.count; i++)
        if (w->axes.at[i] == w->buffer->rank - 1) m.axis = i;
    m.run = m.axis == NO_AXIS ? 1 : window_run(g, w);
    m.done = NEW_ARRAY(g->arena, bool, m.share->registers);
    move_by_matrices(g, &m);
    move_by_vectors(g, &m);
}

void window_load(Gen *g, const Window *w, const Share *share, Reg *regs) { move_tile(g, (Move){w, share, regs}); }

void emit_shared_load(Gen *g, const Op *op) {
    Window window = window_of(g, op->operands.at[0]);
    const Value *result = op_result(op);
    Reg *regs = tile_define(g, result);
    Share share = share_of(g, &result->type);
    window.axes.count = share.rank; /* a scalar is the window's first element */
    window_load(g, &window, &share, regs);
}

void emit_shared_store(Gen *g, const Op *op) {
    const Value *target = op->operands.at[0], *value = op->operands.at[1];
    const Value *mask = op->operands.count > 2 ? op->operands.at[2] : NULL;
    Window window = window_of(g, target);
    Share share = share_make(g, &target->type, value->type.rank ? value->type.layout : NULL);
    Move move = {&window, &share, NEW_ARRAY(g->arena, Reg, share.registers), true, mask, share_first(g, &share)};
    for (int r = 0; r < share.registers; r++) move.regs[r] = tile_at(g, value, r);
    if (mask && !mask->type.rank) {
        move.allowed = ll_both(g, move.allowed, tile_at(g, mask, 0).value);
        move.mask = NULL;
    }
    move_tile(g, move);
}

void emit_shared_gather(Gen *g, const Op *op) {
    Window window = window_of(g, op->operands.at[0]);
    Share share = share_of(g, &op_result(op)->type);
    Reg *regs = tile_define(g, op_result(op));
    Map loaded = {0};
    for (int r = 0; r < share.registers; r++) {
        Coords coords = register_coords(&share.layout, r);
        regs[r].value = LLVMConstNull(reg_type(g, window.buffer->elem));
        if (share_outside(&share, coords)) continue;
        Val key[1 + MAX_RANK] = {share_inside(g, &share, coords)};
        for (int i = 1; i < op->operands.count; i++) {
            const Value *index = op->operands.at[i];
            key[i] = int_resize(g, reg_int(g, tile_at(g, index, r), index->type.elem), g->i32, false);
        }
        Reg **earlier = (Reg **)map_slot(g->arena, &loaded, key, sizeof key);
        regs[r] = *earlier ? **earlier : load_element(g, &window, key + 1, key[0]);
        *earlier = regs + r;
    }
}
