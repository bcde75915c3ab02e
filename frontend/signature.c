/* Checks what a launch needs to know: a kernel's <parameters>, arguments, dimensions and conditions.
 * Lengths and conditions are typed like any expression, and the ops that they give are then read back as an Expr. */
#include "frontend/check.h"

#include <inttypes.h>

typedef struct {
    Checker *k;
    int terms;
    const Op *refused;
} Reader;

static const Expr *host_expr(Reader *reader, const Value *value);

static const Expr *host_binary(Reader *reader, const Op *op, ExprKind kind) {
    const Expr *left = host_expr(reader, op->operands.at[0]), *right = host_expr(reader, op->operands.at[1]);
    /* `M >= 8` has become `8 <= M`; messages show it as it was most likely written. */
    if (left->kind == EXPR_CONST && (kind == EXPR_LT || kind == EXPR_LE))
        return expr_binary(reader->k->arena, kind == EXPR_LT ? EXPR_GT : EXPR_GE, right, left);
    return expr_binary(reader->k->arena, kind, left, right);
}

/* An operand that appears twice is read twice, so that `terms` counts the tree that the host will walk. */
static const Expr *host_other(Reader *reader, const Op *op) {
    Arena *arena = reader->k->arena;
    const Expr *zero = expr_const(arena, 0), *x = host_expr(reader, op->operands.at[0]);
    bool on_bool = op->operands.at[0]->type.elem == ELEM_BOOL;
    switch (op->kind) {
    case OP_NEG: return expr_binary(arena, EXPR_SUB, zero, x);
    case OP_NOT:
        return on_bool ? expr_binary(arena, EXPR_EQ, x, zero)
                       : expr_binary(arena, EXPR_BIT_XOR, x, expr_const(arena, -1));
    case OP_CAST: return on_bool ? x : expr_binary(arena, EXPR_NE, x, zero);
    case OP_ABS:
        return expr_binary(arena, EXPR_MAX, x,
                           expr_binary(arena, EXPR_SUB, zero, host_expr(reader, op->operands.at[0])));
    default: break;
    }
    const Expr *then = expr_binary(arena, EXPR_MUL, x, host_expr(reader, op->operands.at[1]));
    const Expr *unless = expr_binary(arena, EXPR_EQ, host_expr(reader, op->operands.at[0]), zero);
    return expr_binary(arena, EXPR_ADD, then,
                       expr_binary(arena, EXPR_MUL, unless, host_expr(reader, op->operands.at[2])));
}

static const Expr *host_expr(Reader *reader, const Value *value) {
    static const struct {
        OpKind op;
        ExprKind expr;
    } binaries[] = {
        {OP_ADD, EXPR_ADD},     {OP_SUB, EXPR_SUB}, {OP_MUL, EXPR_MUL}, {OP_FLOORDIV, EXPR_DIV}, {OP_MOD, EXPR_MOD},
        {OP_CDIV, EXPR_CDIV},   {OP_MIN, EXPR_MIN}, {OP_MAX, EXPR_MAX}, {OP_AND, EXPR_BIT_AND},  {OP_OR, EXPR_BIT_OR},
        {OP_XOR, EXPR_BIT_XOR}, {OP_SHL, EXPR_SHL}, {OP_SHR, EXPR_SHR}, {OP_EQ, EXPR_EQ},        {OP_NE, EXPR_NE},
        {OP_LT, EXPR_LT},       {OP_LE, EXPR_LE},
    };
    Arena *arena = reader->k->arena;
    const Op *op = value->op;
    Elem elem = value->type.elem;
    if (++reader->terms > MAX_HOST_TERMS || reader->refused) return expr_const(arena, 0);
    if (!value->type.rank && (elem == ELEM_I64 || elem == ELEM_BOOL)) {
        if (op->kind == OP_CONST) return expr_const(arena, op->attrs.number.i);
        if (op->kind == OP_DIM) return expr_dim(arena, op->attrs.dim->index);
        if (elem == ELEM_BOOL && (op->kind == OP_AND || op->kind == OP_OR))
            return host_binary(reader, op, op->kind == OP_AND ? EXPR_AND : EXPR_OR);
        for (int i = 0; i < COUNT(binaries); i++)
            if (binaries[i].op == op->kind) return host_binary(reader, op, binaries[i].expr);
        if (op->kind == OP_NEG || op->kind == OP_NOT || op->kind == OP_CAST || op->kind == OP_ABS ||
            op->kind == OP_SELECT)
            return host_other(reader, op);
    }
    reader->refused = op;
    return expr_const(arena, 0);
}

static const Expr *host_read(Checker *k, Term term) {
    if (!term.kind) return NULL;
    Reader reader = {k};
    const Expr *expr = host_expr(&reader, term_value(k, term));
    k->steps += reader.terms;
    if (reader.terms > MAX_HOST_TERMS) fail(k, term.span, "this has more than the limit of %d terms", MAX_HOST_TERMS);
    else if (reader.refused && reader.refused->kind == OP_SCALAR)
        fail(k, reader.refused->span,
             "`%s` is a scalar argument, but lengths and conditions use only dimensions and constants",
             reader.refused->attrs.param->name);
    else if (reader.refused)
        fail(k, reader.refused->span, "lengths and conditions use only i64 arithmetic on dimensions and constants");
    else return expr;
    return NULL;
}

const Expr *check_host_condition(Checker *k, const Node *node) {
    return host_read(k, term_bool(k, check_expression(k, node), "a condition"));
}

Term dim_declare(Checker *k, const Node *name) {
    if (k->module->dims.count == MAX_DIMS)
        return fail_limit(k, name->span, "the kernel has more than the limit of %d dimensions", MAX_DIMS);
    Dim *dim = NEW(k->arena, Dim);
    *dim = (Dim){name->name->text, k->module->dims.count, name->span};
    PUSH(k->arena, k->module->dims, dim);
    return scope_declare(k, name, (Term){.kind = TERM_DIM, .dim = dim})->term;
}

static const Expr *check_length(Checker *k, const Node *node) {
    /* Standing alone, even a type's name is a dimension. */
    if (node->kind == NODE_NAME && !scope_find(k, node->name) && !k->globals[node->name->id].node) dim_declare(k, node);
    k->phase = PHASE_SHAPE;
    const Expr *expr = host_read(k, term_integer(k, check_expression(k, node), "a tensor's length"));
    k->phase = PHASE_SIGNATURE;
    if (expr && expr->kind == EXPR_CONST && expr->value < 0)
        fail(k, node->span, "a tensor's length cannot be negative, but this is %" PRId64, expr->value);
    return expr;
}

static void check_layout(Checker *k, const Node *layout, Param *param) {
    Spelling spelling = {layout->name->text};
    spelling_offer(&spelling, "interleaved");
    param->interleaved = true;
    if (strcmp(spelling.word, "interleaved") != 0)
        fail(k, layout->span, "only `interleaved` or a comma may follow a shape%s", spelling_hint(k->arena, &spelling));
    else if (param->rank < 2)
        fail(k, layout->span, "`interleaved` lays out the last two axes, but `%s` has one", param->name);
    else if (elem_bits(param->elem) < 8)
        fail(k, layout->span, "`interleaved` is for scales of whole bytes, not %s", elem_name(param->elem));
}

static void check_param(Checker *k, const Node *node) {
    Param *param = NEW(k->arena, Param);
    *param = (Param){node->name->text, k->module->params.count, node->span, .access = (Access)node->integer};
    PUSH(k->arena, k->module->params, param);
    int errors = k->errors;
    bool typed = term_elem(k, check_expression(k, node->a), &param->elem);
    if (!node->b && param->access != ACCESS_IN)
        fail(k, node->span, "a scalar is passed by value, so it cannot be written; make `%s` a tensor of shape `[1]`",
             param->name);
    else if (!node->b && typed && !elem_info[param->elem].arithmetic)
        fail(k, node->a->span, "a scalar cannot be %s, which is only for storage and products", elem_name(param->elem));
    else if (node->b && node->b->count > MAX_RANK)
        fail(k, node->span, "`%s` has more than the limit of %d axes", param->name, MAX_RANK);
    else if (node->b)
        EACH_ITEM (length, node->b) param->shape[param->rank++] = check_length(k, length);
    if (node->c && k->errors == errors) check_layout(k, node->c, param);
    scope_declare(k, node,
                  k->errors > errors ? NO_TERM : (Term){.kind = node->b ? TERM_TENSOR : TERM_SCALAR, .param = param});
}

/* The text after `-D name=`, which sees the built-in names alone. */
static Term define_read(Checker *k, const Define *define) {
    Ast *ast = parse_option(k->c, define->value, OPTION_VALUE);
    Term term = NO_TERM;
    if (ast) {
        Checker *own = checker_new(k->c, ast);
        term = check_expression(own, ast->root);
        if (term.kind && !is_constant(term) && term.kind != TERM_TYPE)
            fail(own, term.span, "expected a type or a number, but this is %s", term_text(own, term));
        if (!own->errors) return term;
    }
    k->errors++;
    diag_note(k->c, (Span){0}, "in `-D %s=%.*s`", define->name, MAX_NAME_LENGTH, define->value);
    return NO_TERM;
}

static const char *generic_kind(Term term) {
    static const char *const names[] = {"a type", "`true` or `false`", "an integer", "a float"};
    return names[term.kind == TERM_TYPE ? 0 : term.elem == ELEM_BOOL ? 1 : elem_is_int(term.elem) ? 2 : 3];
}

static Term check_generic(Checker *k, const Node *node, const Instance *instance) {
    const char *name = node->name->text;
    Term fallback = node->a ? check_expression(k, node->a) : NO_TERM;
    if (fallback.kind && !is_constant(fallback) && fallback.kind != TERM_TYPE)
        return fail(k, fallback.span, "a <parameter> is a type or a number, but this is %s", term_text(k, fallback));
    const Define *define = NULL;
    for (int i = 0; i < instance->define_count; i++)
        if (!strcmp(instance->defines[i].name, name)) define = &instance->defines[i];
    if (!define)
        return node->a ? fallback : fail(k, node->span, "`%s` has no default; set it with `-D %s=...`", name, name);
    Term term = define_read(k, define);
    if (!term.kind || !fallback.kind) return term;
    if (fallback.kind == TERM_REAL && is_literal(term)) return literal_as_real(term);
    if (generic_kind(term) != generic_kind(fallback))
        return fail(k, node->span, "`%s` is %s, but `-D %s=%s` gives %s", name, generic_kind(fallback), name,
                    define->value, generic_kind(term));
    return fallback.kind == TERM_CONSTANT && is_literal(term) ? literal_convert(k, term, fallback.elem) : term;
}

static void check_define_is_used(Checker *k, const Node *kernel, const Define *define) {
    Spelling spelling = {define->name};
    Text names = {k->arena};
    EACH_ITEM (generic, kernel->b) {
        if (!strcmp(generic->name->text, define->name)) return;
        spelling_offer(&spelling, generic->name->text);
        text_printf(&names, "%s%s", names.length ? ", " : "", generic->name->text);
    }
    fail(k, kernel->span, "`%s` has no <parameter> `%s` for `-D` to set%s", kernel->name->text, define->name,
         spelling_hint(k->arena, &spelling));
    if (names.length && !spelling.best) note(k, (Span){0}, "it has %s", text_string(&names));
}

bool check_signature(Checker *k, const Node *kernel, const Instance *instance) {
    k->module->name = kernel->name->text;
    if (MAX(kernel->count, kernel->b->count) > MAX_PARAMS)
        return fail(k, kernel->span, "`%s` has more than the limit of %d parameters", kernel->name->text, MAX_PARAMS)
            .kind;
    globals_check(k);
    scope_open(k);
    for (int i = 0; i < instance->define_count; i++) check_define_is_used(k, kernel, &instance->defines[i]);
    EACH_ITEM (generic, kernel->b) scope_declare(k, generic, check_generic(k, generic, instance));
    EACH_ITEM (param, kernel) check_param(k, param);
    EACH_ITEM (node, kernel->c) {
        const Expr *holds = check_host_condition(k, node);
        if (!holds) continue;
        if (holds->kind != EXPR_CONST) PUSH(k->arena, k->module->conditions, {holds, node->span});
        else if (!holds->value) fail(k, node->span, "this condition is false, whatever the arguments");
    }
    check_schedules(k, kernel);
    return !k->errors;
}
