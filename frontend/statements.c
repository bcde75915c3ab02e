/* Walks statements: declarations, assignments, stores, loops and branches. */
#include "frontend/check.h"

/* The part of `value` for the receiver at `index` of `count`. */
static Term unpack(Checker *k, Term value, int index, int count) {
    int given = value.kind == TERM_TUPLE ? value.count : 1;
    if (!value.kind) return value;
    if (given != count)
        return index ? NO_TERM
                     : fail(k, value.span, "this gives %d value%s, but the left side takes %d", given,
                            given == 1 ? "" : "s", count);
    return count == 1 ? value : value.items[index];
}

static NOINLINE void check_declaration(Checker *k, const Node *node) {
    Term value = check_expression(k, node->a);
    int index = 0;
    EACH_ITEM (name, node) {
        if (!step(k, name->span)) return;
        Term term = unpack(k, value, index++, node->count);
        if (node->kind == NODE_LET) {
            scope_declare(k, name, term_named(term, node));
            continue;
        }
        term = term_typed(k, term);
        Binding *binding = scope_declare(k, name, term.kind ? term_of(term_value(k, term), name->span) : term);
        binding->is_var = true;
        binding->region = k->region;
    }
}

static Binding *assignable(Checker *k, const Node *target) {
    Binding *binding = scope_find(k, target->name);
    const char *name = target->name->text;
    if (binding && (binding->is_var || !binding->term.kind)) return binding->term.kind ? binding : NULL;
    const Node *declaration = binding ? binding->node : k->globals[target->name->id].node;
    if (!declaration) {
        fail(k, target->span, "`%s` is not declared%s; write `let %s = ...`, or `var %s = ...` if it will change", name,
             k->bindings[target->name->id] ? " inside this `fn`" : "", name, name);
    } else if (binding && binding->term.kind == TERM_TENSOR) {
        fail(k, target->span, "`%s` is a tensor; store to it with indices, as in `%s[...] = x`", name, name);
    } else {
        fail(k, target->span, "`%s` cannot change, since it is not a `var`", name);
        note(k, declaration->span, "it is declared here");
    }
    return NULL;
}

static void assign_variable(Checker *k, Binding *variable, Term value) {
    value = term_fit(k, value, &variable->term.value->type, variable->node->name->text);
    if (value.kind && !type_is_empty(&value.value->type)) *variable_slot(k, variable) = value.value;
}

static bool check_target(Checker *k, const Node *target, Place *place) {
    if (target->kind != NODE_INDEX)
        return fail(k, target->span, "only a `var` or an indexed tensor can be assigned to").kind;
    Term base = check_expression(k, target->a);
    if (base.kind == TERM_TENSOR) return check_place(k, base.param, target, place);
    if (base.kind) fail(k, target->span, "a part of a tile cannot be assigned to; build the whole with `where`");
    return false;
}

/* `a += b` gives a + b. A wrong type or shape is blamed on b. */
static Term updated(Checker *k, const Node *node, Term old, Term value, const char *receiver) {
    value = term_number(k, value);
    if (!old.kind || !value.kind) return NO_TERM;
    if (value.elem != old.elem) value = term_convert(k, value, old.elem, receiver);
    Term result = binary_apply(k, node->span, node->name->text, old, value);
    result.span = node->b->span;
    return result;
}

static NOINLINE void check_store(Checker *k, const Node *node, const Node *target, Term value) {
    Place place;
    if (!check_target(k, target, &place)) return;
    if (node->name) value = updated(k, node, place_load(k, &place), value, place.param->name);
    place_write(k, &place, OP_STORE, value);
}

static NOINLINE void check_assignment(Checker *k, const Node *node) {
    bool several = node->a->kind == NODE_TUPLE;
    if (several && node->name) return (void)fail(k, node->span, "`%s=` updates one thing at a time", node->name->text);
    const Binding *outer = k->assigning;
    k->assigning = node->a->kind == NODE_NAME ? scope_find(k, node->a->name) : NULL;
    Term all = check_expression(k, node->b);
    int count = several ? node->a->count : 1;
    const Node *target = several ? node->a->first : node->a;
    for (int i = 0; i < count && step(k, target->span); i++, target = target->next) {
        Term value = unpack(k, all, i, count);
        Binding *variable;
        if (target->kind != NODE_NAME) check_store(k, node, target, value);
        else if ((variable = assignable(k, target)))
            assign_variable(k, variable,
                            node->name ? updated(k, node, check_expression(k, target), value, target->name->text)
                                       : value);
    }
    k->assigning = outer;
}

static NOINLINE void check_return(Checker *k, const Node *node) {
    Frame *frame = k->frame;
    if (!frame->fn) return (void)fail(k, node->span, "only a `fn` returns; to skip work, put it under an `if`");
    if (frame->region != k->region)
        return (void)fail(
            k, node->span,
            "a `fn` cannot return from a loop or a run-time `if`; set a `var` there, and return it at the end");
    Term result = node->a ? term_named(check_expression(k, node->a), node) : frame->result;
    if (result.kind == TERM_TUPLE && result.count) {
        Term *items = (Term *)result.items; /* no name can hold a tuple, so nothing else has these */
        for (int i = 0; i < result.count; i++) items[i] = term_named(items[i], node);
    }
    frame->result = result;
    frame->returned = true;
}

static NOINLINE void check_if(Checker *k, const Node *node) {
    Term condition = term_bool(k, check_expression(k, node->a), "the condition of `if`");
    if (term_rank(condition))
        condition = fail(k, condition.span,
                         "`if` needs a scalar, but this is %s; `where(condition, a, b)` chooses for each element",
                         term_text(k, condition));
    if (!condition.kind) return;
    if (condition.kind == TERM_CONSTANT) return check_statements(k, condition.number.i ? node->b : node->c);
    Op *op = emit_op(k, node->span, OP_IF, VALUES(condition.value), NULL);
    Region branches[2];
    for (int i = 0; i < 2; i++) {
        region_open(k, &branches[i], op);
        check_statements(k, i ? node->c : node->b);
        region_close(k, &branches[i]);
    }
    region_merge(k, &branches[0], &branches[1]);
}

/* Opens the loop of one clause, and declares its variable. */
static NOINLINE bool loop_open(Checker *k, OpKind kind, const Node *clause, Region *region) {
    Iterator iterator;
    if (!check_iterator(k, clause->a, &iterator)) return false;
    Loop *loop = NEW(k->arena, Loop);
    *loop = (Loop){clause->name->text, k->module->loops.count, clause->span, iterator.tiled, iterator.size};
    PUSH(k->arena, k->module->loops, loop);
    Span span = span_join(clause->span, clause->a->span);
    Attrs attrs = {.loop = loop};
    TileVariable tile = {.loop = loop, .lo = term_value(k, iterator.lo)};
    tile.hi = term_value(k, iterator.hi);
    tile.step = loop->tiled && !loop->fixed_size ? emit(k, span, OP_TILE_SIZE, type_scalar(ELEM_I64), NO_VALUES, &attrs)
                                                 : emit_index(k, span, MAX(loop->fixed_size, 1));
    region_open(k, region, emit_op(k, span, kind, VALUES(tile.lo, tile.hi, tile.step), &attrs));
    tile.start = build_arg(&k->b, region->block, type_scalar(ELEM_I64));
    scope_declare(k, clause,
                  loop->tiled ? (Term){.kind = TERM_TILE, .tile = arena_copy(k->arena, &tile, sizeof tile)}
                              : term_of(tile.start, span));
    return true;
}

/* The vectors of indices wait for the body, so that only scalars stand between the clauses. */
static NOINLINE void loop_body(Checker *k, const Node *node) {
    EACH_ITEM (clause, node) {
        Term *term = &scope_find(k, clause->name)->term;
        if (term->kind != TERM_TILE) continue;
        term->span = clause->span;
        ((TileVariable *)term->tile)->indices = term_number(k, *term).value;
    }
    if (node->kind == NODE_PARALLEL) k->phase = PHASE_BODY;
}

static void check_clauses(Checker *k, const Node *node, const Node *clause) {
    if (!clause) {
        loop_body(k, node);
        return check_statements(k, node->a);
    }
    Region region;
    if (!loop_open(k, node->kind == NODE_FOR ? OP_FOR : OP_PARALLEL, clause, &region)) return;
    check_clauses(k, node, clause->next);
    region_close(k, &region);
    region_carry(k, &region);
}

static NOINLINE void check_loop(Checker *k, const Node *node) {
    scope_open(k);
    check_clauses(k, node, node->first);
    scope_close(k);
}

static NOINLINE void check_discarded(Checker *k, const Node *node) {
    int writes = k->writes, errors = k->errors;
    Term term = check_expression(k, node);
    if (!term.kind || k->errors > errors || (term.kind == TERM_TUPLE && !term.count)) return;
    if (node->kind == NODE_CALL && k->writes > writes) return;
    const Node *start = node->kind == NODE_CHAIN ? node->a : node;
    fail(k, node->span, "nothing uses this value; %s",
         start->kind == NODE_UNARY ? "to continue a line, end it with the operator"
                                   : "name it with `let`, or store it");
}

static void check_statement(Checker *k, const Node *node) {
    if (!descend(k, node->span)) return;
    switch (node->kind) {
    case NODE_LET:
    case NODE_VAR: check_declaration(k, node); break;
    case NODE_ASSIGN: check_assignment(k, node); break;
    case NODE_RETURN: check_return(k, node); break;
    case NODE_IF: check_if(k, node); break;
    case NODE_FOR: check_loop(k, node); break;
    case NODE_PARALLEL:
        fail(k, node->span,
             "a kernel has one `parallel`, at its top level; add a clause to that one, or use `for` here");
        break;
    default: check_discarded(k, node);
    }
    k->depth--;
}

void check_statements(Checker *k, const Node *block) {
    scope_open(k);
    for (const Node *node = block ? block->first : NULL; node && !k->frame->returned; node = node->next)
        check_statement(k, node);
    scope_close(k);
}

static void check_top_level(Checker *k, const Node *kernel) {
    const Node *node = kernel->a->first;
    for (; node && node->kind == NODE_LET; node = node->next) check_statement(k, node);
    if (!node)
        return (void)fail(k, kernel->span, "`%s` has no `parallel` statement to do its work", kernel->name->text);
    if (node->kind != NODE_PARALLEL)
        return (void)fail(
            k, node->span,
            "only `let` may come before a kernel's `parallel`; for work that is done once, write `parallel i in range(1) { ... }`");
    check_loop(k, node);
    if (node->next)
        fail(k, node->next->span, "nothing may follow a kernel's `parallel`; work in two phases is two kernels");
}

Block *check_body(Checker *k, const Node *kernel) {
    k->phase = PHASE_PROLOGUE;
    k->module->value_count = k->module->loops.count = k->ops.count = k->steps = 0;
    k->replaced = (Map){0};
    k->algebra = NULL;
    k->missing_dims = 0;
    Block *body = k->b.block = build_block(&k->b, NULL);
    scope_open(k);
    check_top_level(k, kernel);
    scope_close(k);
    step(k, kernel->span);
    emit_op(k, kernel->span, OP_YIELD, NO_VALUES, NULL);
    return body;
}
