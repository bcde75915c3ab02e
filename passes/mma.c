/* Lowers a product to `mma`: spreads the atom over the team's warps, and brings each operand to where the atom reads
 * it. An operand in a ring is used there if it can be; any other gets a buffer of its own, or stays in registers. */
#include "passes/layouts.h"

enum {
    ROOMY_REGISTERS = 96,   /* a sum up to this size leaves room for a second of its kind */
    WORKING_REGISTERS = 28, /* what ptxas wants beside an instruction's own */
    FRESH_DEPTH = 6,        /* of the ops that compute an operand a step at a time */
};

typedef struct {
    const Atom *atom;
    int n;
    int warps[2], repeats[2]; /* along M and N, in atoms */
} Tiling;

static Tiling tiling_with(const Atom *atom, const int *sizes, int warps_m, int warps_n) {
    int columns = (int)ceil_div(sizes[1], warps_n), repeats = (int)ceil_div(columns, atom->n_max);
    int n = (int)MAX(atom->n_min, round_up(ceil_div(columns, repeats), atom->n_step));
    return (Tiling){atom, n, {warps_m, warps_n}, {(int)ceil_div(sizes[0], (int64_t)atom->m * warps_m), repeats}};
}

/* The split with the least padding; then, the one that reads the fewest operands. */
static Tiling choose_tiling(const Inference *s, const Op *matmul) {
    const Atom *atom = matmul->attrs.atom;
    const Len *lens = op_result(matmul)->type.lens;
    int groups = s->warps / atom_warps(atom);
    Tiling best = {0};
    int64_t best_cost = INT64_MAX;
    for (int warps_m = groups; warps_m; warps_m--) {
        if (groups % warps_m) continue;
        Tiling tiling = tiling_with(atom, (int[]){lens[0].size, lens[1].size}, warps_m, groups / warps_m);
        int64_t rows = (int64_t)tiling.repeats[0] * atom->m, columns = (int64_t)tiling.repeats[1] * tiling.n;
        int64_t cost = rows * columns * 4096 + (s->keep_rows || atom->family == FAMILY_WGMMA ? 0 : rows + columns);
        if (cost < best_cost) best = tiling, best_cost = cost;
    }
    return best;
}

/* `depth` is the operand's length along K. A warp's columns lie together, and its rows repeat across the team. */
static const Layout *tiling_layout(Lowering *l, const Tiling *tiling, Fragment fragment, int depth) {
    const Atom *atom = tiling->atom;
    int m_axis = fragment == FRAGMENT_B ? NO_AXIS : 0, n_axis = fragment == FRAGMENT_A ? NO_AXIS : 1;
    Layout layout = atom_fragment(atom, fragment, tiling->n);
    layout_add(&layout, UNIT_WARP, m_axis, tiling->warps[0], atom->m);
    layout_add(&layout, UNIT_WARP, n_axis, tiling->warps[1], tiling->n * tiling->repeats[1]);
    if (fragment != FRAGMENT_C) layout_add(&layout, UNIT_REGISTER, fragment == FRAGMENT_A, depth / atom->k, atom->k);
    if (n_axis != NO_AXIS) layout_add(&layout, UNIT_REGISTER, 1, tiling->repeats[1], tiling->n);
    if (m_axis != NO_AXIS) layout_add(&layout, UNIT_REGISTER, 0, tiling->repeats[0], atom->m * tiling->warps[0]);
    return layout_intern(l, layout);
}

const Layout *product_layout(const Inference *s, const Op *matmul) {
    const Type *type = &op_result(matmul)->type;
    if (matmul->attrs.atom->family == FAMILY_FMA) {
        int64_t per_thread = type_elements(type) / ((int64_t)s->warps * WARP_LANES);
        /* Lanes that read rows of B four apart would meet in two of the swizzle's eight places. */
        const Op *b = value_op(matmul->operands.at[1], OP_SHARED_LOAD);
        bool runs = per_thread >= 16 && !(b && b->operands.at[0]->op->attrs.axes.at[0] == 1);
        return layout_blocked(s, type, (Blocking){1, (int)gcd(type->lens[1].size, runs ? 4 : 1), .max_lanes = 16});
    }
    if (matmul->attrs.atom->family == FAMILY_UMMA) return tensor_sum_layout(s, matmul);
    Tiling tiling = choose_tiling(s, matmul);
    return tiling_layout(s->l, &tiling, FRAGMENT_C, 0);
}

/* One operand of one product. */
typedef struct {
    Value *value;
    int side;         /* 0 for A and 1 for B, which is also its axis that is not summed */
    int start, depth; /* the part of the value's summed axis that is used */
    int extent;       /* how far the instructions read along the other axis */
    int width;        /* and how much of that one instruction covers */
    const Op *matmul;
} Operand;

static Operand operand_of(const Op *matmul, int side, const Layout *layout, const Tiling *tiling) {
    Value *value = matmul->operands.at[side];
    int k = matmul->attrs.atom->k;
    Operand operand = {
        value, side, 0, value->type.lens[!side].size, layout_extent(layout, side), side ? tiling->n : tiling->atom->m,
        matmul};
    if (tiling->atom->family == FAMILY_UMMA) {
        /* A pair's B is exactly half as wide as the sum. */
        if (value->type.lens[side].size < op_result(matmul)->type.lens[side].size) operand.extent /= 2;
        operand.width = operand.extent;
    }
    const Op *strip = value_op(value, OP_SLICE);
    if (strip && strip->operands.at[0]->type.lens[side].size == value->type.lens[side].size && operand.depth % k == 0 &&
        strip->attrs.axes.at[!side] % k == 0 && strip->operands.at[0]->type.lens[!side].size % k == 0) {
        operand.value = strip->operands.at[0];
        operand.start = strip->attrs.axes.at[!side];
    }
    return operand;
}

static const char *why_not_in_place(Lowering *l, const Atom *atom, const Operand *operand) {
    const Value *window = operand->value->op->operands.at[0];
    const Buffer *buffer = window->op->attrs.buffer;
    if (atom->family == FAMILY_FMA) return NULL;
    bool k_major = window->op->attrs.axes.at[!operand->side] == 1;
    int side = operand->side ^ l->schedule->swap; /* as the source has it */
    if (!k_major && !atom_transposes(atom))
        return arena_printf(l->arena, "%c is %c-major, and %s needs K-major. Store it as (%c, K)", "AB"[side],
                            "MN"[side], atom->name, "MN"[side]);
    int64_t k_start = 0, other_start = 0;
    value_is_int(window->op->operands.at[1 + k_major], &k_start);
    value_is_int(window->op->operands.at[1 + !k_major], &other_start);
    int grain = k_major ? 8 : buffer->panel_elems;
    bool fills = buffer->swizzle_bytes && !buffer->unpacked && operand->depth % atom->k == 0 &&
                 k_start % atom->k == 0 && other_start % grain == 0 &&
                 operand->extent == window->type.lens[operand->side].size && operand->width % grain == 0;
    return fills ? NULL : "its tile is not a whole number of instructions";
}

static Value *shape_window(Lowering *l, Buffer *buffer, int side, bool k_major, int extent, int depth) {
    Type shape = {.rank = 2};
    shape.lens[side].size = extent;
    shape.lens[!side].size = depth;
    return make_window(l, buffer, make_own_stage(l), shape, side == k_major ? (Axes){2, {1, 0}} : axes_identity(2));
}

/* A thread must write both halves of a byte. */
static Value *for_writing(Inference *s, Value *value, int k_axis) {
    bool halves = elem_bits(value->type.elem) < 8;
    return in_layout(s, value, halves ? layout_blocked(s, &value->type, (Blocking){k_axis, 8}) : home_layout(s, value));
}

/* Fills a buffer as far out of the loops around the product as the operand's definition allows. */
static Value *own_window(Inference *s, const Op *matmul, const Operand *operand) {
    Lowering *l = s->l;
    const Atom *atom = matmul->attrs.atom;
    Value *value = operand->value, *known = table_get(&s->operand_windows, value);
    int side = operand->side, rows = value->type.lens[side].size, depth = value->type.lens[!side].size;
    int padded = (int)round_up(depth, atom->k), extent = atom_is_described(atom) ? operand->extent : rows;
    bool k_major = atom->family != FAMILY_FMA;
    if (known && known->op->attrs.axes.at[!side] == k_major && known->type.lens[!side].size == padded &&
        known->op->attrs.buffer->shape[!k_major] >= extent && known->op->order == (int)atom->family)
        return known;
    Builder outer = l->b;
    place_before(l, op_within((Op *)matmul, value_block(value)));
    Value *tile = for_writing(s, value, !side);
    Buffer *buffer = buffer_add(l, "operand", value->type.elem, 2,
                                k_major ? (int[]){extent, padded} : (int[]){padded, extent}, LIFE_BRIEF, NULL);
    if (k_major) buffer_swizzle(buffer);
    if (padded > depth || extent > rows) {
        Value *whole = shape_window(l, buffer, side, k_major, extent, padded);
        Value *zeros = make_splat(l, make_number(l, buffer->elem, 0), whole->type);
        make_op(l, OP_SYNC, NO_VALUES, (Attrs){0});
        make_op(l, OP_SHARED_STORE, VALUES(whole, for_writing(s, zeros, !side)), (Attrs){0});
    }
    publish(l, shape_window(l, buffer, side, k_major, rows, depth), tile, atom_is_described(atom));
    Value *window = shape_window(l, buffer, side, k_major, rows, padded);
    window->op->order = atom->family;
    table_set(l, &s->operand_windows, value, window);
    l->b = outer;
    return window;
}

/* A window on the operand, or else a tile with no layout yet, that is a whole number of instructions deep. */
static void place_operand(Inference *s, const Op *matmul, Operand *operand) {
    const Atom *atom = matmul->attrs.atom;
    Value *value = operand->value;
    bool staged = value_op(value, OP_SHARED_LOAD), whole = operand->depth % atom->k == 0;
    if (staged && atom->family != FAMILY_SYNC) {
        const char *why = why_not_in_place(s->l, atom, operand);
        const char *site = operand->side ^ s->l->schedule->swap ? "operand B" : "operand A";
        decide(s->l, matmul->span, site, "read in place", why);
        if (why) decide(s->l, matmul->span, site, "via registers", NULL);
        else operand->value = value->op->operands.at[0];
        if (!why) return;
    }
    bool in_registers = atom->family == FAMILY_SYNC || (atom->family == FAMILY_WGMMA && !operand->side);
    /* Without a ring, a load straight into fragments would be scattered, and repeated by every warp. */
    bool at_hand = natural_of(s, value).attachment == FIXED || s->l->schedule->mainloop != MAINLOOP_PLAIN;
    if (in_registers && whole && at_hand && (staged || value_block(value) == matmul->parent)) return;
    operand->value = own_window(s, matmul, operand);
    operand->depth = (int)round_up(operand->depth, atom->k);
}

/* Part of an operand, in the form that the atom takes: `tiling` covers `size` of its other axis from `first` on. */
static Value *operand_piece(Inference *s, const Operand *operand, const Tiling *whole, const Tiling *tiling, int first,
                            int size, int start, int depth) {
    Lowering *l = s->l;
    Value *value = operand->value;
    int side = operand->side;
    Fragment fragment = side ? FRAGMENT_B : FRAGMENT_A;
    start += operand->start;
    if (value_op(value, OP_SHARED_LOAD)) value = value->op->operands.at[0];
    if (value->type.shared) {
        Value *along = make_i32(l, start);
        Value *window = window_at(l, window_at(l, value, side, make_i32(l, first), size), !side, along, depth);
        bool in_place = operand->value->type.shared && tiling->atom->family != FAMILY_SYNC;
        return in_place ? window : read_shared(l, window, tiling_layout(l, tiling, fragment, depth));
    }
    int fuel = natural_of(s, value).attachment == FIXED ? 0 : FRESH_DEPTH;
    value = in_layout(s, value, tiling_layout(l, whole, fragment, value->type.lens[!side].size));
    value = slice_registers(l, slice_afresh(l, value, !side, start, depth, fuel), side, first, size, NULL);
    return convert(s, value, tiling_layout(l, tiling, fragment, depth));
}

/* A factor needs the product apart from the running sum. Where both would not fit, it takes two passes. */
static int halving_axis(const Tiling *tiling, const Operand *operands, const Type *type) {
    if (layout_count(type->layout, UNIT_REGISTER) <= ROOMY_REGISTERS || layout_is_padded(type->layout, type))
        return NO_AXIS;
    if (tiling->repeats[0] % 2 == 0) return 0;
    const Value *b = operands[1].value;
    bool k_major = !b->type.shared || b->op->attrs.axes.at[0] == 1;
    return tiling->warps[1] == 1 && k_major &&
                   (tiling->repeats[1] % 2 == 0 ||
                    (tiling->repeats[1] == 1 && tiling->n % (2 * tiling->atom->n_step) == 0))
               ? 1
               : NO_AXIS;
}

static Value *multiply(Inference *s, const Operand *operands, const Tiling *whole, const Tiling *tiling,
                       const int *first, Type type, Value *sum) {
    const Atom *atom = tiling->atom;
    /* mma.sync takes a step at a time, so that few fragments are live at once. */
    int step = atom->family == FAMILY_SYNC ? atom->k : operands[0].depth;
    type.elem = atom->sum;
    int needs = tiling->n * elem_bits(atom->sum) / 64 + WORKING_REGISTERS;
    if (atom->family == FAMILY_WGMMA && needs > s->registers) {
        refuse(s->l, s->l->b.span, "an instruction %d columns wide needs %d registers, and each thread has %d",
               tiling->n, needs, s->registers);
        s->l->remedy = "use a narrower tile, fewer `warps` or a lower `occupancy`";
    }
    for (int start = 0; start < operands[0].depth; start += step) {
        Value *in[PRODUCT_SCALES + 2] = {[2] = sum};
        for (int side = 0; side < 2; side++) {
            int size = MIN(type.lens[side].size, operands[side].value->type.lens[side].size);
            in[side] = operand_piece(s, &operands[side], whole, tiling, first[side], size, start, step);
            if (atom->scale_run)
                in[PRODUCT_SCALES + side] = product_scales(s, operands[side].matmul, side, start, step);
        }
        sum = build_value(&s->l->b, OP_MMA, type,
                          (Values){in, atom->scale_run ? COUNT(in)
                                       : sum           ? 3
                                                       : 2},
                          &(Attrs){.atom = atom, .n = tiling->n});
    }
    return sum;
}

Value *lower_product(Inference *s, const Op *matmul) {
    Lowering *l = s->l;
    const Atom *atom = matmul->attrs.atom;
    Type type = op_result(matmul)->type;
    type.layout = product_layout(s, matmul);
    bool uncut = atom->family == FAMILY_FMA || atom->family == FAMILY_UMMA; /* the backend finds its instructions */
    Tiling whole = uncut ? (Tiling){atom, 1} : choose_tiling(s, matmul), tiling = whole;
    Operand operands[2];
    for (int side = 0; side < 2; side++) {
        operands[side] = operand_of(matmul, side, type.layout, &whole);
        place_operand(s, matmul, &operands[side]);
    }
    Value **in = matmul->operands.at, *sum = matmul->operands.count > 2 ? in_layout(s, in[2], type.layout) : NULL;
    if (matmul->operands.count != 4) return multiply(s, operands, &whole, &whole, (int[]){0, 0}, type, sum);

    Value *factor = in_layout(s, in[3], type.layout), *pieces[2];
    int axis = uncut ? NO_AXIS : halving_axis(&whole, operands, &type), count = axis == NO_AXIS ? 1 : 2;
    Type piece = type;
    if (count == 2) {
        *(tiling.repeats[axis] > 1 ? &tiling.repeats[axis] : &tiling.n) /= 2;
        piece.lens[axis].size /= 2;
        piece.layout = tiling_layout(l, &tiling, FRAGMENT_C, 0);
    }
    axis = MAX(axis, 0);
    for (int i = 0, size = piece.lens[axis].size; i < count; i++) {
        int first[2] = {0};
        first[axis] = i * size;
        Value *part = make_cast(l, multiply(s, operands, &whole, &tiling, first, piece, NULL), type.elem);
        part = make(l, OP_MUL, part, slice_registers(l, factor, axis, i * size, size, piece.layout));
        pieces[i] = make(l, OP_ADD, slice_registers(l, sum, axis, i * size, size, piece.layout), part);
    }
    return count == 1 ? pieces[0] : build_value(&l->b, OP_CONCAT, type, (Values){pieces, 2}, &(Attrs){.axis = axis});
}
