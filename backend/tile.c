/* TIR values as registers, this thread's place in a layout, and the ops that only rename registers. */
#include "backend/gen.h"

int tile_count(const Type *type) { return type->rank ? layout_count(type->layout, UNIT_REGISTER) : 1; }

Reg *tile_define(Gen *g, const Value *value) {
    CHECK(g->arena, !value->type.rank || value->type.layout);
    return g->tiles[value->id] = NEW_ARRAY(g->arena, Reg, tile_count(&value->type));
}

Val scalar_int(Gen *g, const Value *value) { return reg_int(g, tile_at(g, value, 0), value->type.elem); }

Val scalar_i32(Gen *g, const Value *value) { return int_resize(g, scalar_int(g, value), g->i32, false); }

Coords register_coords(const Layout *layout, int r) {
    Coords coords = {0};
    layout_coords(layout, UNIT_REGISTER, r, coords.at);
    return coords;
}

int mode_weight(const Layout *layout, int mode) {
    int weight = 1;
    for (int i = 0; i < mode; i++)
        if (layout->modes[i].unit == layout->modes[mode].unit) weight *= layout->modes[i].size;
    return weight;
}

Val unit_digit(Gen *g, const Layout *layout, int mode) {
    Mode m = layout->modes[mode];
    int weight = mode_weight(layout, mode);
    bool lanes = m.unit == UNIT_LANE;
    Val rest = int_div(g, lanes ? g->lane : g->role.warp, const_i32(g, weight));
    return weight * m.size >= (lanes ? WARP_LANES : g->role.team_warps) ? rest : int_mod(g, rest, const_i32(g, m.size));
}

Share share_make(Gen *g, const Type *type, const Layout *layout) {
    Share share = {.rank = type->rank};
    for (int axis = 0; axis < type->rank; axis++) {
        share.lens[axis] = type->lens[axis].size;
        share.origin[axis] = const_i32(g, 0);
    }
    if (layout) {
        share.layout = *layout;
    } else {
        for (int axis = type->rank - 1; axis >= 0; axis--)
            layout_add(&share.layout, UNIT_REGISTER, axis, share.lens[axis], 1);
        layout_add(&share.layout, UNIT_LANE, NO_AXIS, WARP_LANES, 0);
        layout_add(&share.layout, UNIT_WARP, NO_AXIS, g->role.team_warps, 0);
    }
    CHECK(g->arena, layout_count(&share.layout, UNIT_WARP) == g->role.team_warps);
    share.registers = layout_count(&share.layout, UNIT_REGISTER);
    for (int i = 0; i < share.layout.count; i++) {
        Mode mode = share.layout.modes[i];
        if (mode.unit == UNIT_REGISTER || mode.axis == NO_AXIS) continue;
        Val step = int_scale(g, unit_digit(g, &share.layout, i), mode.stride);
        share.origin[mode.axis] = int_add(g, share.origin[mode.axis], step);
        share.reach[mode.axis] += (mode.size - 1) * mode.stride;
    }
    return share;
}

bool share_outside(const Share *share, Coords coords) {
    for (int axis = 0; axis < share->rank; axis++)
        if (coords.at[axis] >= share->lens[axis]) return true;
    return false;
}

Val share_inside(Gen *g, const Share *share, Coords coords) {
    Val inside = NULL;
    for (int axis = 0; axis < share->rank; axis++) {
        int room = MAX(0, share->lens[axis] - coords.at[axis]);
        if (share->reach[axis] >= room) inside = ll_both(g, inside, int_below(g, share->origin[axis], room));
    }
    return inside;
}

Val share_first(Gen *g, const Share *share) {
    if (g->role.single) return NULL;
    Val first = NULL;
    for (int i = 0; i < share->layout.count; i++)
        if (share->layout.modes[i].axis == NO_AXIS)
            first = ll_both(g, first, int_is(g, unit_digit(g, &share->layout, i), 0));
    return first;
}

void emit_iota(Gen *g, const Op *op) {
    const Value *result = op_result(op);
    Share share = share_of(g, &result->type);
    Reg *regs = tile_define(g, result);
    for (int r = 0; r < share.registers; r++)
        regs[r].value = int_offset(g, share.origin[0], register_coords(&share.layout, r).at[0]);
    regs_convert(g, regs, ELEM_I32, regs, result->type.elem, share.registers);
}

static Coords reshape_coords(const Type *from, const Type *to, Coords coords) {
    int64_t position = 0;
    for (int axis = 0; axis < from->rank; axis++) position = position * from->lens[axis].size + coords.at[axis];
    Coords moved = {0};
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        moved.at[axis] = (int)(position % to->lens[axis].size);
        position /= to->lens[axis].size;
    }
    return moved;
}

/* Gives the operand that holds the result's element at *coords, and changes them to its coordinates there. */
static const Value *shape_source(const Op *op, Coords *coords) {
    const Value *source = op->operands.at[0];
    const Type *from = &source->type, *to = &op_result(op)->type;
    const int *axes = op->attrs.axes.at;
    Coords moved = {0};
    switch (op->kind) {
    case OP_VIEW:
        for (int axis = 0; axis < to->rank; axis++)
            if (axes[axis] != NO_AXIS && from->lens[axes[axis]].size > 1) moved.at[axes[axis]] = coords->at[axis];
        break;
    case OP_SLICE:
        for (int axis = 0; axis < to->rank; axis++) moved.at[axis] = coords->at[axis] + axes[axis];
        break;
    case OP_RESHAPE: moved = reshape_coords(to, from, *coords); break;
    default:
        moved = *coords;
        source = op->operands.at[moved.at[op->attrs.axis] / from->lens[op->attrs.axis].size];
        moved.at[op->attrs.axis] %= from->lens[op->attrs.axis].size;
    }
    *coords = moved;
    return source;
}

void emit_shape(Gen *g, const Op *op) {
    const Type *type = &op_result(op)->type;
    Reg *regs = tile_define(g, op_result(op));
    for (int r = 0, count = tile_count(type); r < count; r++) {
        Coords coords = type->rank ? register_coords(type->layout, r) : (Coords){0};
        bool padding = false;
        for (int axis = 0; axis < type->rank; axis++) padding |= coords.at[axis] >= type->lens[axis].size;
        if (padding) {
            regs[r].value = LLVMConstNull(reg_type(g, type->elem));
            continue;
        }
        const Value *source = op->operands.at[0];
        int found = 0;
        if (source->type.rank) {
            source = shape_source(op, &coords);
            found = layout_find_register(source->type.layout, source->type.rank, coords.at);
        }
        if (found < 0)
            arena_bug(g->arena, "line %d: `%s` needs another thread's element", op->span.line, op_info[op->kind].name);
        regs[r] = tile_of(g, source)[found];
    }
}
