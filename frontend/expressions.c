/* Walks expressions, and inlines the functions that they call. */
#include "frontend/check.h"

Term term_named(Term term, const Node *by) {
    if (term.unrounded) term.rounded_by = by;
    term.unrounded = NULL;
    term.variable = NULL;
    return term;
}

static NOINLINE Term check_chain(Checker *k, const Node *node) {
    Term left = check_expression(k, node->a);
    EACH_ITEM (link, node) {
        Term right = check_expression(k, link->a);
        Span whole = span_join(left.span, right.span);
        left = binary_apply(k, link->span, link->name->text, left, right);
        left.span = whole;
    }
    return left;
}

static NOINLINE Term check_cast(Checker *k, const Node *node) {
    Term term = term_number(k, check_expression(k, node->a));
    Elem elem;
    if (!term_elem(k, check_expression(k, node->b), &elem)) return NO_TERM;
    bool widens_product =
        (term.unrounded && elem == ELEM_F32) || (term.rounded_by && (elem == ELEM_F32 || elem == ELEM_F64));
    return widens_product ? product_widen(k, term) : term_cast(k, node->span, term, elem);
}

static Value *index_op(Checker *k, Span span, OpKind kind, Value *a, Value *b) {
    return emit(k, span, kind, type_scalar(ELEM_I64), VALUES(a, b), NULL);
}

static Term tile_member(Checker *k, const Node *node, const TileVariable *tile) {
    const char *member = node->b->name->text;
    Span span = node->span;
    if (!strcmp(member, "start")) return term_of(tile->start, span);
    if (!strcmp(member, "end") || !strcmp(member, "len")) {
        Value *end = index_op(k, span, OP_MIN, index_op(k, span, OP_ADD, tile->start, tile->step), tile->hi);
        return term_of(*member == 'e' ? end : index_op(k, span, OP_SUB, end, tile->start), span);
    }
    if (strcmp(member, "id") != 0)
        return fail(k, node->b->span, "a tile variable has `.start`, `.end`, `.len` and `.id`, but no `.%s`", member);
    if (tile->loop->fixed_size)
        return term_of(index_op(k, span, OP_FLOORDIV, index_op(k, span, OP_SUB, tile->start, tile->lo), tile->step),
                       span);
    fail(k, span, "`.id` would depend on the schedule, which picks the size of `%s`", tile->loop->name);
    note(k, tile->loop->span, "fix the size here, as in `tiles(N, size = 128)`");
    return NO_TERM;
}

static NOINLINE Term check_member(Checker *k, const Node *node) {
    Term base = check_expression(k, node->a);
    const char *member = node->b->name->text;
    if (!base.kind) return base;
    if (!strcmp(member, "T")) return term_transpose(k, node->span, base);
    if (base.kind == TERM_TILE) return tile_member(k, node, base.tile);
    const char *fix = builtin_find(member) ? arena_printf(k->arena, "; write `%s(x, ...)`", member)
                      : !strcmp(member, "to") || !strcmp(member, "astype") ? "; convert with `as`"
                      : base.kind == TERM_TENSOR                           ? "; its lengths have the names in its shape"
                                                                           : "";
    return fail(k, node->b->span, "%s has no `.%s`%s", term_text(k, base), member, fix);
}

static NOINLINE Term check_tuple(Checker *k, const Node *node) {
    if (node->count > MAX_PARAMS) return fail(k, node->span, "these are more than the limit of %d values", MAX_PARAMS);
    Term *items = NEW_ARRAY(k->arena, Term, node->count);
    int count = 0;
    EACH_ITEM (item, node) {
        items[count] = check_expression(k, item);
        if (items[count].kind == TERM_TUPLE) items[count] = term_number(k, items[count]);
        count++;
    }
    return (Term){.kind = TERM_TUPLE, .items = items, .count = count};
}

static bool call_is_sound(Checker *k, const Node *fn, const Node *call) {
    const char *name = fn->name->text;
    if (call->count != fn->count) {
        fail(k, call->span, "`%s` takes %d argument%s, not %d", name, fn->count, fn->count == 1 ? "" : "s",
             call->count);
        note(k, fn->span, "it is declared here");
        return false;
    }
    EACH_ITEM (argument, call)
        if (argument->kind == NODE_KEYWORD)
            return fail(k, argument->span, "`%s` takes its arguments by position", name).kind;
    for (const Frame *frame = k->frame; frame; frame = frame->caller)
        if (frame->fn == fn)
            return fail(k, call->span, "`%s` calls itself, but a `fn` is inlined and cannot recurse; use a loop", name)
                .kind;
    if (k->frame->depth < MAX_CALL_DEPTH) return true;
    return fail_limit(k, call->span, "calls nest deeper than the limit of %d", MAX_CALL_DEPTH).kind;
}

static NOINLINE Term inline_call(Checker *k, const Node *fn, const Node *call) {
    if (!call_is_sound(k, fn, call)) return NO_TERM;
    int first = k->arguments.count, next = first, errors = k->errors;
    EACH_ITEM (argument, call) PUSH(k->arena, k->arguments, term_named(check_expression(k, argument), call));
    Frame frame = {fn, call, k->frame, k->region, k->frame->depth + 1, .result = {.kind = TERM_TUPLE}};
    k->frame = &frame;
    scope_open(k);
    EACH_ITEM (name, fn) scope_declare(k, name, k->arguments.at[next++]);
    k->arguments.count = first;
    check_statements(k, fn->a);
    scope_close(k);
    k->frame = frame.caller;
    return frame.returned || k->errors == errors ? frame.result : NO_TERM;
}

Term check_callee(Checker *k, const Node *call) {
    Phase phase = k->phase;
    if (phase == PHASE_SHAPE) k->phase = PHASE_SIGNATURE; /* a name that is called is no new dimension */
    Term callee = check_expression(k, call->a);
    k->phase = phase;
    return callee;
}

static NOINLINE Term check_call(Checker *k, const Node *node) {
    Term callee = check_callee(k, node);
    if (callee.kind == TERM_FN) return inline_call(k, callee.fn, node);
    if (callee.kind == TERM_BUILTIN) return builtin_call(k, callee.builtin, node);
    if (!callee.kind) return callee;
    fail(k, callee.span, "this is %s, not a function%s", term_text(k, callee),
         callee.kind == TERM_TYPE     ? "; convert with `as`"
         : callee.kind == TERM_TENSOR ? "; index it with `[ ]`"
                                      : "");
    const Binding *binding = node->a->kind == NODE_NAME ? scope_find(k, node->a->name) : NULL;
    if (binding && builtin_find(node->a->name->text)) note(k, binding->node->span, "this name hides the built-in");
    return NO_TERM;
}

static NOINLINE Term check_unary(Checker *k, const Node *node) {
    return operator_apply(k, node->span, operator_find(node->name->text, 1), check_expression(k, node->a), NO_TERM);
}

static Term dispatch(Checker *k, const Node *node) {
    switch (node->kind) {
    case NODE_INTEGER: return (Term){.kind = TERM_INTEGER, .elem = ELEM_I64, .integer = node->integer};
    case NODE_REAL: return (Term){.kind = TERM_REAL, .elem = ELEM_F32, .number = {.f = node->real}};
    case NODE_BOOL: return term_constant(ELEM_BOOL, (Number){(int64_t)node->integer}, node->span);
    case NODE_NAME: return name_read(k, node);
    case NODE_TUPLE: return check_tuple(k, node);
    case NODE_UNARY: return check_unary(k, node);
    case NODE_CHAIN: return check_chain(k, node);
    case NODE_CAST: return check_cast(k, node);
    case NODE_MEMBER: return check_member(k, node);
    case NODE_CALL: return check_call(k, node);
    case NODE_INDEX: return check_index(k, node);
    default: arena_bug(k->arena, "node %d is no expression", node->kind);
    }
}

Term check_expression(Checker *k, const Node *node) {
    if (!descend(k, node->span)) return NO_TERM;
    Term term = dispatch(k, node);
    k->depth--;
    term.span = node->span;
    return term;
}
