/* The checker's bookkeeping: errors, limits, and what each name means. A look-up is one array access. */
#include "frontend/check.h"

enum { CALLS_SHOWN = 3 };

Checker *checker_new(Compiler *c, const Ast *ast) {
    Checker *k = NEW(c->arena, Checker);
    *k = (Checker){.c = c, .arena = c->arena, .ast = ast, .first_diagnostic = c->diagnostics.count};
    k->module = NEW(c->arena, Module);
    k->globals = NEW_ARRAY(c->arena, Global, ast->symbols.count);
    k->bindings = NEW_ARRAY(c->arena, Binding *, ast->symbols.count);
    k->frame = NEW(c->arena, Frame);
    k->b = (Builder){c->arena, k->module};
    k->b.block = build_block(&k->b, NULL);
    return k;
}

static bool stopped(const Checker *k) { return k->past_limit || k->errors >= MAX_ERRORS; }

/* A faulty fn is at fault again at each call. */
static bool already_reported(const Checker *k, Span span) {
    for (int i = k->first_diagnostic; span.line && i < k->c->diagnostics.count; i++) {
        const Diagnostic *old = &k->c->diagnostics.at[i];
        if (old->severity == SEVERITY_ERROR && !memcmp(&old->span, &span, sizeof span)) return true;
    }
    return false;
}

static void report(Checker *k, Span span, const char *format, va_list args) {
    k->muted = stopped(k) || already_reported(k, span);
    k->errors++;
    if (k->muted) return;
    diag_error(k->c, span, "%s", arena_vprintf(k->arena, format, args));
    int shown = 0;
    for (const Frame *frame = k->frame; frame->call; frame = frame->caller)
        if (++shown < CALLS_SHOWN || !frame->caller->call)
            diag_note(k->c, frame->call->span, "in this call of `%s`", frame->fn->name->text);
}

Term fail(Checker *k, Span span, const char *format, ...) {
    va_list args;
    va_start(args, format);
    report(k, span, format, args);
    va_end(args);
    return NO_TERM;
}

Term fail_limit(Checker *k, Span span, const char *format, ...) {
    va_list args;
    va_start(args, format);
    report(k, span, format, args);
    va_end(args);
    k->past_limit = true;
    return NO_TERM;
}

void note(Checker *k, Span span, const char *format, ...) {
    if (k->muted) return;
    va_list args;
    va_start(args, format);
    diag_note(k->c, span, "%s", arena_vprintf(k->arena, format, args));
    va_end(args);
}

bool step(Checker *k, Span span) {
    if (stopped(k)) return false;
    if (++k->steps > MAX_STEPS)
        fail_limit(k, span, "with every `fn` inlined, the kernel has more than the limit of %d expressions", MAX_STEPS);
    else if (MAX(k->ops.count, k->module->value_count) > MAX_OPS)
        fail_limit(k, span, "with every `fn` inlined, the kernel has more than the limit of %d operations", MAX_OPS);
    return !k->past_limit;
}

bool descend(Checker *k, Span span) {
    if (!step(k, span)) return false;
    if (k->depth >= MAX_DEPTH) {
        fail_limit(k, span, "with every `fn` and `const` inlined, this nests deeper than the limit of %d levels",
                   MAX_DEPTH);
        return false;
    }
    k->depth++;
    return true;
}

void scope_open(Checker *k) { k->scope++; }

void scope_close(Checker *k) {
    while (k->newest && k->newest->scope == k->scope) {
        Binding *binding = k->newest;
        k->bindings[binding->node->name->id] = binding->hidden;
        k->newest = binding->older;
        binding->older = k->spare;
        k->spare = binding;
    }
    k->scope--;
}

Binding *scope_declare(Checker *k, const Node *name, Term term) {
    Binding **slot = &k->bindings[name->name->id];
    if (*slot && (*slot)->scope == k->scope) {
        fail(k, name->span, "`%s` is already declared in this scope%s", name->name->text,
             k->phase < PHASE_PROLOGUE ? ""
             : (*slot)->is_var         ? "; to change it, assign to it without `let` or `var`"
                                       : "; choose another name, or make the first a `var` and assign to it");
        note(k, (*slot)->node->span, "its first declaration is here");
    }
    Binding *binding = k->spare ? k->spare : NEW(k->arena, Binding);
    k->spare = binding->older;
    *binding = (Binding){term, name, k->frame, k->scope, *slot, k->newest};
    return *slot = k->newest = binding;
}

Binding *scope_find(const Checker *k, const Symbol *name) {
    Binding *binding = k->bindings[name->id];
    return binding && binding->frame == k->frame ? binding : NULL;
}

/* A const may use one declared after it, so each is worked out when it is first needed. */
static Term global_read(Checker *k, Global *global, Span use) {
    const Node *node = global->node;
    if (global->state == GLOBAL_DONE) return global->term;
    if (global->state == GLOBAL_BUSY) return fail(k, use, "`%s` is defined in terms of itself", node->name->text);
    global->state = GLOBAL_BUSY;
    Frame frame = {0}, *outer = k->frame;
    k->frame = &frame;
    Term term = check_expression(k, node->a);
    if (term.kind && !is_constant(term) && term.kind != TERM_TYPE)
        term = fail(k, node->a->span, "a `const` is a number or a type known at compile time, but this is %s",
                    term_text(k, term));
    k->frame = outer;
    global->state = GLOBAL_DONE;
    return global->term = term;
}

void globals_check(Checker *k) {
    EACH_ITEM (node, k->ast->root) {
        if (node->kind == NODE_CONST) k->globals[node->name->id] = (Global){node};
        if (node->kind == NODE_FN)
            k->globals[node->name->id] = (Global){node, {.kind = TERM_FN, .fn = node}, GLOBAL_DONE};
    }
    EACH_ITEM (node, k->ast->root)
        if (node->kind == NODE_CONST) global_read(k, &k->globals[node->name->id], node->span);
}

/* Other libraries' names for what Tile has. */
static const char *synonym(const char *name) {
    static const char *const synonyms[][2] = {
        {"float", "f32"},    {"float32", "f32"},   {"fp32", "f32"},     {"float16", "f16"},  {"fp16", "f16"},
        {"half", "f16"},     {"bfloat16", "bf16"}, {"double", "f64"},   {"float64", "f64"},  {"int", "i32"},
        {"int8", "i8"},      {"uint8", "u8"},      {"int32", "i32"},    {"int64", "i64"},    {"fp8", "fp8e4m3"},
        {"e4m3", "fp8e4m3"}, {"e5m2", "fp8e5m2"},  {"fp4", "fp4e2m1"},  {"e2m1", "fp4e2m1"}, {"dot", "matmul"},
        {"maximum", "max"},  {"minimum", "min"},   {"select", "where"}, {"ln", "log"},       {"ones", "full"},
    };
    for (int i = 0; i < COUNT(synonyms); i++)
        if (!strcmp(name, synonyms[i][0])) return synonyms[i][1];
    return NULL;
}

static Term unknown_name(Checker *k, const Node *node) {
    const char *name = node->name->text;
    if (k->bindings[node->name->id] && k->frame->fn)
        return fail(k, node->span, "`%s` is not visible inside `%s`; pass it as an argument", name,
                    k->frame->fn->name->text);
    Spelling spelling = {name, synonym(name)};
    EACH (symbol, k->ast->symbols)
        if (scope_find(k, *symbol) || k->globals[(*symbol)->id].node) spelling_offer(&spelling, (*symbol)->text);
    for (int elem = 0; elem < ELEM_COUNT; elem++) spelling_offer(&spelling, elem_name(elem));
    builtins_offer(&spelling);
    spelling_offer(&spelling, "true");
    spelling_offer(&spelling, "false");
    return fail(k, node->span, "unknown name `%s`%s", name, spelling_hint(k->arena, &spelling));
}

static Term binding_read(Checker *k, Binding *binding, Span span) {
    Term term = binding->term;
    if (binding->is_var && term.kind) {
        term = term_of(*variable_slot(k, binding), span);
        term.variable = binding;
    } else if (term.kind == TERM_SCALAR) {
        term = term_of(
            emit(k, span, OP_SCALAR, type_scalar(term.param->elem), NO_VALUES, &(Attrs){.param = term.param}), span);
    } else if (term.kind == TERM_DIM && term.dim->fixed) {
        term = term_constant(ELEM_I64, (Number){term.dim->value}, span);
    } else if (term.kind == TERM_DIM) {
        term = term_of(emit(k, span, OP_DIM, type_scalar(ELEM_I64), NO_VALUES, &(Attrs){.dim = term.dim}), span);
    }
    return term;
}

Term name_read(Checker *k, const Node *name) {
    Binding *binding = scope_find(k, name->name);
    if (binding) return binding_read(k, binding, name->span);
    if (k->globals[name->name->id].node) return global_read(k, &k->globals[name->name->id], name->span);
    Term term = {.kind = TERM_TYPE};
    if (elem_find(name->name->text, &term.elem)) return term;
    /* In a shape even a built-in's name makes a dimension, so that a new built-in breaks no program. */
    if (k->phase == PHASE_SHAPE && !k->frame->call)
        return dim_declare(k, name).kind ? binding_read(k, k->newest, name->span) : NO_TERM;
    term = (Term){.kind = TERM_BUILTIN, .builtin = builtin_find(name->name->text)};
    return term.builtin ? term : unknown_name(k, name);
}
