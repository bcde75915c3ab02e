/* Splits a summing loop further than a cluster reaches, in two launches. The first gains an outer clause over the parts
 * and ends by storing each in a temporary; the second is the same kernel again, on small tiles, with the loop replaced:
 *
 *     parallel s, m, n:  parts[s, m, n] = for stretch s ...      parallel m, n:  the rest, with sum(parts[:, m, n])
 *
 * So no CTA ever waits for another, and the order of the sum is fixed. */
#include "passes/lower.h"

enum { LONGEST_RUN = 16 };
enum { FINISH_ELEMENTS = 2048, FINISH_COLUMNS = 128, FINISH_PER_THREAD = 32, MOST_FINISH_WARPS = 8 };

static bool shrinks(const Loop *loop, int clauses) {
    return loop && loop->tiled && !loop->fixed_size && loop->index < clauses;
}

static Ops clauses_around(Lowering *l, const Op *loop) {
    Ops clauses = {0};
    for (Op *op = l->kernel->body->first; op != loop; op = op->kind == OP_PARALLEL ? op->blocks[0]->first : op->next)
        if (op->kind == OP_PARALLEL) PUSH(l->arena, clauses, op);
    return clauses;
}

static int axis_of(const Type *type, const Loop *loop) {
    int found = NO_AXIS;
    for (int axis = 0; axis < type->rank; axis++)
        if (type->lens[axis].loop == loop) found = found == NO_AXIS ? axis : -2;
    return found;
}

/* Fills in the temporary's shape and the indices of this item's `tile`: the part, each clause over a range, and then
 * the tile's own axes, the last `rank` of `shape`. False if the sum does not have one place whatever the tile sizes. */
static bool locate(Lowering *l, const Op *loop, const Type *shape, int rank, Param *parts, Value **indices) {
    int first = shape->rank - rank, at = 1;
    Ops clauses = clauses_around(l, loop);
    parts->rank = 1 + rank;
    EACH (clause, clauses) parts->rank += !(*clause)->attrs.loop->tiled;
    if (parts->rank > MAX_RANK) return false;
    for (int axis = first; axis < shape->rank; axis++) {
        parts->shape[parts->rank - shape->rank + axis] = expr_const(l->arena, shape->lens[axis].size);
        indices[parts->rank - shape->rank + axis] =
            make_along(l, make_iota(l, ELEM_I64, shape->lens[axis]), axis, *shape);
    }
    EACH (clause, clauses) {
        Value **in = (*clause)->operands.at, *offset = make(l, OP_SUB, loop_index(*clause), in[LOOP_LO]);
        bool tiled = (*clause)->attrs.loop->tiled;
        int axis = axis_of(shape, (*clause)->attrs.loop), slot = tiled ? parts->rank - shape->rank + axis : at++;
        const Expr *length = host_expr(l, loop_span(l, *clause));
        if (!length || (tiled && axis < 0)) return false;
        parts->shape[slot] =
            expr_binary(l->arena, EXPR_MAX, length, expr_const(l->arena, 1)); /* no map describes an empty tensor */
        indices[slot] = tiled ? make(l, OP_ADD, indices[slot], offset) : offset;
    }
    return true;
}

static bool is_narrow(Lowering *l, const Param *param) {
    for (int axis = 0; axis < param->rank; axis++)
        if (range_of(l, make_expr(l, param->shape[axis])).hi > NARROW_DIM) return false;
    return true;
}

static Value *add_part_clause(Lowering *l, Op *outermost) {
    Module *module = l->module;
    Loop *loop = NEW(l->arena, Loop);
    *loop = (Loop){"part", module->loops.count, outermost->span};
    module->loops.capacity = 0; /* the list is still HIR's */
    PUSH(l->arena, module->loops, loop);
    LoopPlan *plans = NEW_ARRAY(l->arena, LoopPlan, module->loops.count);
    l->schedule->loops = memcpy(plans, l->schedule->loops, loop->index * sizeof *plans);
    plans[loop->index] = (LoopPlan){.size = 1, .cluster = 1};
    place_before(l, outermost);
    Value *step = make_int(l, 1), *count = make_int(l, l->schedule->split);
    Op *clause = make_for(l, make_int(l, 0), count, step);
    clause->kind = OP_PARALLEL;
    clause->attrs.loop = loop;
    op_move(outermost, clause->blocks[0], clause->blocks[0]->last);
    return loop_index(clause);
}

static bool store_parts(Lowering *l, Op *loop) {
    Ops clauses = clauses_around(l, loop);
    Op *outermost = clauses.at[0];
    while (loop->next->next) op_remove(loop->next);
    Ops stores = {0};
    EACH (sum, loop->results) {
        place_before(l, loop->parent->last);
        Param *parts = NEW(l->arena, Param);
        *parts = (Param){arena_printf(l->arena, "parts.%d", (*sum)->index),
                         l->module->params.count,
                         loop->span,
                         (*sum)->type.elem,
                         ACCESS_TEMPORARY,
                         .shape = {expr_const(l->arena, l->schedule->split)}};
        Value *operands[MAX_RANK + 1] = {make_int(l, 0)};
        if ((*sum)->type.rank == MAX_RANK || !locate(l, loop, &(*sum)->type, (*sum)->type.rank, parts, operands))
            return refuse(
                l, loop->span,
                "a `split` past a cluster needs clauses whose bounds follow from the dimensions, and sums that run along each clause over tiles");
        parts->facts = (Facts){parts->rank - 1, 16, .mappable = parts->rank <= 3 && is_narrow(l, parts)};
        int64_t rigid = 1;
        for (const Len *len = (*sum)->type.lens; len < (*sum)->type.lens + (*sum)->type.rank; len++)
            rigid *= shrinks(len->loop, clauses.count) ? 1 : len->size;
        l->rigid_elements = MAX(l->rigid_elements, rigid);
        operands[parts->rank] = *sum;
        PUSH(l->arena, l->module->params, parts);
        PUSH(l->arena, l->parts, parts);
        PUSH(l->arena, stores, make_op(l, OP_STORE, (Values){operands, parts->rank + 1}, (Attrs){.param = parts}));
    }
    ParamPlan *plans = NEW_ARRAY(l->arena, ParamPlan, l->module->params.count);
    l->schedule->params =
        memcpy(plans, l->schedule->params, (l->module->params.count - l->parts.count) * sizeof *plans);
    l->part = add_part_clause(l, outermost);
    EACH (store, stores) (*store)->operands.at[0] = l->part;
    return true;
}

/* Each thread adds up a run of parts by itself, so that a team has little to exchange, and mostly nothing. */
static void sum_parts(Lowering *l, Op *loop) {
    int split = l->whole->schedule->split, runs = (int)ceil_div(split, LONGEST_RUN), run = (int)ceil_div(split, runs);
    place_before(l, loop);
    EACH (sum, loop->results) {
        Param parts = *l->whole->parts.at[(*sum)->index];
        Type stack = {parts.elem, (*sum)->type.rank + 1, {{runs}}};
        memcpy(&stack.lens[1], (*sum)->type.lens, (*sum)->type.rank * sizeof(Len));
        Value *firsts = make_with(l, OP_MUL, make_iota(l, ELEM_I64, stack.lens[0]), run), *indices[MAX_RANK],
              *all = NULL;
        locate(l, loop, &stack, (*sum)->type.rank, &parts, indices);
        for (int i = 0; i < run; i++) { /* a part past the last reads as zero */
            indices[0] = make_along(l, make_with(l, OP_ADD, firsts, i), 0, stack);
            Value *part = build_value(&l->b, OP_LOAD, stack, (Values){indices, parts.rank},
                                      &(Attrs){.param = l->whole->parts.at[(*sum)->index]});
            all = all ? make(l, OP_ADD, all, part) : part;
        }
        replace(l, *sum, build_value(&l->b, OP_SUM, (*sum)->type, VALUES(all), NULL));
    }
    rewrite(l, NULL);
}

bool split_launches(Lowering *l) {
    if (!sums_apart(l->module, l->target, l->schedule) && !l->whole) return true;
    Op *loop = summing_loop(l);
    if (!loop) return false;
    if (l->whole) sum_parts(l, loop);
    else if (!store_parts(l, loop)) return false;
    remove_dead(l);
    return true;
}

/* Its tiles of all the parts have about `elements`, if the kernel leaves their sizes open. */
static Schedule finishing_schedule(const Lowering *l, const Module *hir, int elements) {
    Schedule schedule = side_schedule(l, hir->loops.count);
    int64_t least = l->rigid_elements * l->schedule->split, room = elements / least;
    for (int i = hir->loops.count; i--;) {
        int size = shrinks(hir->loops.at[i], clause_count(hir)) ? 1 : l->schedule->loops[i].size;
        while (shrinks(hir->loops.at[i], clause_count(hir)) && room > 1 && size < FINISH_COLUMNS) size *= 2, room /= 2;
        schedule.loops[i].size = size;
    }
    while (schedule.warps < MOST_FINISH_WARPS && least > (int64_t)schedule.warps * WARP_LANES * FINISH_PER_THREAD)
        schedule.warps *= 2;
    return schedule;
}

bool finish_split(Lowering *l, const Module *hir) {
    Schedule schedule;
    Lowering finish;
    for (int elements = FINISH_ELEMENTS; elements >= FINISH_ELEMENTS / 4; elements /= 4) {
        schedule = finishing_schedule(l, hir, elements);
        finish = (Lowering){l->arena, .target = l->target, .request = l->request, .schedule = &schedule, .whole = l};
        if (!lower(&finish, hir))
            return refuse(l, finish.refusal_span, "the parts of `split` cannot be summed: %s", finish.refusal);
        if (!finish.risked_registers) break;
    }
    l->risked_registers = MAX(l->risked_registers, finish.risked_registers);
    if (finish.missing_registers > l->missing_registers)
        l->missing_registers = finish.missing_registers, l->spill = finish.spill, l->spill_span = finish.spill_span;
    finish.kernel->name = arena_printf(l->arena, "%s.sum", finish.kernel->name);
    l->module->value_count = finish.module->value_count;
    PUSH(l->arena, l->module->kernels, finish.kernel);
    return true;
}
