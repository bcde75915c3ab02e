/* Puts on record the choices that follow from an analysis, and so have no list of options to go through. */
#include "passes/lower.h"

enum { WIDEST_BITS = 128 };

static const char *why_scattered(Lowering *l, const Param *param) {
    return arena_printf(l->arena, param->interleaved ? "`%s` is interleaved" : "no axis of `%s` is contiguous",
                        param->name);
}

static const char *why_narrow(Lowering *l, const Op *op, const Type *shape, int axis) {
    const Param *param = op->attrs.param;
    int unit = param->facts.unit_axis;
    if (param->interleaved || unit == NO_AXIS) return why_scattered(l, param);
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

static const char *length_text(Lowering *l, const Param *param, int axis) {
    Text text = {l->arena};
    expr_print(&text, param->shape[axis], l->module->dims.at);
    return text.at;
}

static const char *why_packed(Lowering *l, const Param *param, int wanted) {
    int unit = param->facts.unit_axis;
    if (param->interleaved || unit == NO_AXIS) return why_scattered(l, param);
    if (wanted != NO_AXIS && wanted != unit)
        return arena_printf(l->arena,
                            "`%s` is contiguous along %s, and is read along %s. Store it that way to save the copy",
                            param->name, length_text(l, param, unit), length_text(l, param, wanted));
    if (param->facts.align_bytes * 8 < WIDEST_BITS)
        return arena_printf(l->arena, "the rows of `%s` are aligned to %d bytes. Pad them to 16 to save the copy",
                            param->name, param->facts.align_bytes);
    return "the schedule's `pack` rules it out";
}

void decide_packing(Lowering *l, Span span, const Param *param, int wanted_axis) {
    const char *site = arena_printf(l->arena, "load %s", param->name);
    decide(l, span, site, "as stored", why_packed(l, param, wanted_axis));
    decide(l, span, site, "pack", NULL);
}
