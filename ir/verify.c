/* The structure of a module: its declarations, the links between ops, blocks and values, and that every definition
 * reaches its uses. */
#include "ir/verify.h"
#include "ir/syntax.h"

bool verify_fail(Verifier *v, const char *format, ...) {
    va_list args;
    va_start(args, format);
    v->broken = arena_vprintf(v->arena, format, args);
    va_end(args);
    return false;
}

#define LISTED(list, item) ((item)->index >= 0 && (item)->index < (list).count && (list).at[(item)->index] == (item))

static bool check_type(Verifier *v, const Type *type) {
    NEED((unsigned)type->elem < ELEM_COUNT && type->rank >= 0 && type->rank <= MAX_RANK, "a type is malformed");
    NEED(!v->hir || (!type->layout && !type->shared), "HIR has no layouts and no windows");
    int64_t positions = 1;
    for (int i = 0; i < type->rank; i++) {
        Len len = type->lens[i];
        NEED(len.size >= 0 && (positions *= MAX(len.size, 1)) <= MAX_POSITIONS, "a tile has at most 2^30 elements");
        NEED(!len.loop || LISTED(v->module->loops, len.loop), "a length names a loop that the module lacks");
        NEED(!v->tir || len.size, "every length in TIR is a positive constant");
        NEED(!v->hir || !len.loop || (len.loop->tiled && v->open_loops[len.loop->index]),
             "`%s` is a length only inside a loop over its tiles", len.loop->name);
    }
    return true;
}

static bool define(Verifier *v, Values values, const Op *op, const Block *block) {
    for (int i = 0; i < values.count; i++) {
        const Value *value = values.at[i];
        NEED(value && value->op == op && value->block == block && value->index == i,
             "%s %d does not point back at its place", block ? "block argument" : "result", i);
        NEED(value->id >= 0 && value->id < v->module->value_count && !v->visible[value->id], "a value's id is its own");
        if (!check_type(v, &value->type)) return false;
        v->visible[value->id] = value;
    }
    return true;
}

static void forget(Verifier *v, Values values) {
    EACH (value, values) v->visible[(*value)->id] = NULL;
}

static bool check_operands(Verifier *v, const Op *op) {
    int count = op_info[op->kind].operand_count;
    NEED(count == ANY || count == op->operands.count, "`%s` takes %d operands", op_info[op->kind].name, count);
    for (int i = 0; i < op->operands.count; i++) {
        const Value *value = op->operands.at[i];
        NEED(value && value->id >= 0 && value->id < v->module->value_count && v->visible[value->id] == value,
             "the definition of operand %d does not reach here", i);
    }
    return true;
}

static bool check_references(Verifier *v, const Attrs *attrs) {
    const Module *m = v->module;
    NEED(!attrs->dim || LISTED(m->dims, attrs->dim), "its dimension is not the module's");
    NEED(!attrs->param || LISTED(m->params, attrs->param), "its parameter is not the module's");
    NEED(!attrs->loop || LISTED(m->loops, attrs->loop), "its loop is not the module's");
    NEED(attrs->axes.count >= 0 && attrs->axes.count <= MAX_RANK, "`axes` has at most %d entries", MAX_RANK);
    return true;
}

static bool check_hir_place(Verifier *v, const Op *op) {
    const Op *owner = op->parent->owner;
    NEED(!op_has(op, TIR_ONLY), "`%s` belongs to TIR", op_info[op->kind].name);
    NEED(op->kind != OP_PARALLEL || !owner || owner->kind == OP_PARALLEL, "only `parallel` may enclose `parallel`");
    NEED(owner || !op_has(op, WRITES), "a kernel writes only inside `parallel`");
    if (op->kind != OP_PARALLEL && op->kind != OP_FOR) return true;
    NEED(op->attrs.loop && !v->seen_loops[op->attrs.loop->index], "a loop in HIR has a `loop` of its own");
    v->seen_loops[op->attrs.loop->index] = true;
    return true;
}

static bool check_block(Verifier *v, const Block *block, const Op *owner);

/* The values that an op defines, with none left visible, so that its types can be checked ahead of its blocks. */
static bool check_definitions(Verifier *v, const Op *op) {
    if (!define(v, op->results, op, NULL)) return false;
    forget(v, op->results);
    for (int i = 0; i < 2 && op->blocks[i]; i++) {
        if (!define(v, op->blocks[i]->args, op, op->blocks[i])) return false;
        forget(v, op->blocks[i]->args);
    }
    return true;
}

static bool check_op(Verifier *v, const Op *op) {
    Crew outer = v->crew;
    v->op = op;
    if (!check_operands(v, op) || !check_references(v, &op->attrs) || !check_definitions(v, op)) return false;
    if (!verify_types(v, op) || (v->hir && !check_hir_place(v, op)) || (v->tir && !verify_tir_op(v, op))) return false;
    bool opens = op->blocks[0] && op->kind != OP_IF && op->attrs.loop, waited = true;
    if (opens) v->open_loops[op->attrs.loop->index] = true;
    for (int i = 0; i < 2 && op->blocks[i]; i++) {
        if (!check_block(v, op->blocks[i], op)) return false;
        waited &= v->crew.waited;
        v->crew = outer;
    }
    if (opens) v->open_loops[op->attrs.loop->index] = false;
    if (op->kind == OP_IF) v->crew.waited = waited;
    v->op = op;
    return define(v, op->results, op, NULL);
}

static bool check_block(Verifier *v, const Block *block, const Op *owner) {
    v->op = owner;
    NEED(block && block->owner == owner, "a block does not point back at its owner");
    NEED(block->last && block->last->kind == OP_YIELD, "every block ends in a yield");
    if (!define(v, block->args, owner, block)) return false;
    const Op *previous = NULL;
    EACH_OP (op, block) {
        v->op = op;
        NEED(op->parent == block && op->previous == previous && (op->next || op == block->last),
             "its links are broken");
        NEED(op->kind != OP_YIELD || op == block->last, "a yield ends its block");
        if (!check_op(v, previous = op)) return false;
    }
    EACH_OP (op, block) forget(v, op->results);
    forget(v, block->args);
    return true;
}

static bool check_param(Verifier *v, const Param *param) {
    NEED(LISTED(v->module->params, param), "parameter `%s` has the wrong index", param->name);
    NEED(param->rank || param->access == ACCESS_IN, "scalar `%s` cannot be written", param->name);
    NEED(!param->interleaved || param->rank >= 2, "`%s` needs two axes to be interleaved", param->name);
    NEED(!v->hir || param->access != ACCESS_TEMPORARY, "`%s` is a temporary, which HIR lacks", param->name);
    const Param *before = param->index ? v->module->params.at[param->index - 1] : NULL;
    NEED(!before || before->access != ACCESS_TEMPORARY || param->access == ACCESS_TEMPORARY, "temporaries come last");
    if (!v->tir || !param->rank) return true;
    Facts facts = param->facts;
    NEED(facts.unit_axis >= NO_AXIS && facts.unit_axis < param->rank, "`%s` has no axis %d", param->name,
         facts.unit_axis);
    NEED(facts.align_bytes >= 0 && facts.align_bytes <= 16 && !(facts.align_bytes & (facts.align_bytes - 1)),
         "the alignment of `%s` is a power of two up to 16", param->name);
    return true;
}

static bool check_module(Verifier *v) {
    const Module *m = v->module;
    EACH (dim, m->dims)
        NEED(LISTED(m->dims, *dim) && (*dim)->multiple >= 0 && (!(*dim)->fixed || (*dim)->value >= 0),
             "dimension `%s` has the wrong index or a negative size", (*dim)->name);
    EACH (loop, m->loops)
        NEED(LISTED(m->loops, *loop) && (*loop)->fixed_size >= 0, "loop `%s` has the wrong index or a negative size",
             (*loop)->name);
    EACH (param, m->params)
        if (!check_param(v, *param)) return false;
    NEED(!v->hir || m->kernels.count == 1, "HIR has exactly one kernel");
    EACH (kernel, m->kernels) {
        v->op = NULL;
        v->kernel = *kernel;
        if ((v->tir && !verify_tir_kernel(v, *kernel)) || !check_block(v, (*kernel)->body, NULL)) return false;
    }
    return true;
}

const char *verify_rules(Arena *arena, const Module *module, bool finished, const Op **culprit) {
    Verifier v = {arena, module, .hir = finished && !module->target, .tir = finished && module->target};
    v.visible = NEW_ARRAY(arena, const Value *, module->value_count);
    v.open_loops = NEW_ARRAY(arena, bool, module->loops.count);
    v.seen_loops = NEW_ARRAY(arena, bool, module->loops.count);
    check_module(&v);
    *culprit = v.op;
    return v.broken;
}

const char *module_verify(Arena *arena, const Module *module, bool finished) {
    const Op *op;
    const char *rule = verify_rules(arena, module, finished, &op);
    if (!rule || !op) return rule;
    Text text = {arena};
    text_printf(&text, "`%s`: %s", op_text(arena, module, op), rule);
    EACH (operand, op->operands) {
        text_printf(&text, operand == op->operands.at ? "; its operands are " : ", ");
        if (*operand) type_print(&text, &(*operand)->type);
    }
    return text.at;
}
