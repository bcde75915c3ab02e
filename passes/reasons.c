/* Puts on record the choices that follow from an analysis, and so have no list of options to go through. */
#include "passes/lower.h"

enum { WIDEST_BITS = 128 };

static const char *why_narrow(Lowering *l, const Op *op, const Type *shape, int axis) {
    const Param *param = op->attrs.param;
    int unit = param->facts.unit_axis;
    if (param->interleaved) return arena_printf(l->arena, "`%s` is interleaved", param->name);
    if (unit == NO_AXIS) return arena_printf(l->arena, "no axis of `%s` is contiguous", param->name);
    if (axis_facts(l, op->operands.at[unit], axis).contiguous == 1)
        return arena_printf(l->arena, "the tile does not run along the contiguous axis of `%s`", param->name);
    if (param->facts.align_bytes * 8 < WIDEST_BITS)
        return arena_printf(l->arena, "the rows of `%s` are aligned to %d bytes", param->name,
                            param->facts.align_bytes);
    if ((int64_t)shape->lens[axis].size * elem_bits(param->elem) % WIDEST_BITS)
        return arena_printf(l->arena, "its tile is %d elements wide", shape->lens[axis].size);
    return arena_printf(l->arena, "its bounds, or the ends of the rows of `%s`, may fall inside a vector", param->name);
}

void decide_access(Lowering *l, const Op *op, const Type *shape, int axis, int width) {
    const char *verb = op->kind == OP_COPY ? "load" : op_info[op->kind].name;
    const char *site = arena_printf(l->arena, "%s %s", verb, op->attrs.param->name);
    if (op->kind == OP_LOAD && shape->rank == 2 && l->schedule->mainloop == MAINLOOP_PLAIN && op_enclosing_loop(op))
        decide(l, op->span, site, "ring", "`mainloop` is `plain`");
    if (op->kind == OP_LOAD || op->kind == OP_ATOMIC_ADD) decide(l, op->span, site, "direct", NULL);
    if (op->kind != OP_ATOMIC_ADD && shape->rank && width * elem_bits(op->attrs.param->elem) < WIDEST_BITS)
        decide(l, op->span, site, "16-byte vectors", why_narrow(l, op, shape, axis));
}
