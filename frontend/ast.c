/* Builds the syntax tree for the grammar's actions, and bounds its depth and its lists. */
#include "frontend/parse.h"

#include "grammar.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

int ast_kernel_count(const Ast *ast) { return ast->kernels.count; }
const char *ast_kernel_name(const Ast *ast, int index) { return ast->kernels.at[index]->name->text; }

static const Symbol *intern(Parser *p, const char *text, int length) {
    Arena *arena = p->c->arena;
    void **slot = map_slot(arena, &p->symbols, text, length);
    if (!*slot) {
        *slot = arena_copy(arena, &(Symbol){arena_strndup(arena, text, length), p->ast->symbols.count}, sizeof(Symbol));
        PUSH(arena, p->ast->symbols, *slot);
    }
    return *slot;
}

static void adopt(Parser *p, Node *parent, const Node *child) {
    if (!child) return;
    /* These only hold their children: the writer sees no level of nesting. */
    bool flat = parent->kind == NODE_LIST || parent->kind == NODE_LINK;
    parent->depth = MAX(parent->depth, child->depth + !flat);
    if (parent->depth > MAX_NESTING) parse_too_deep(p, child->span);
}

Node *node_new(Parser *p, NodeKind kind, Span span, Node *a, Node *b, Node *c) {
    Node *node = NEW(p->c->arena, Node);
    *node = (Node){.kind = kind, .span = span, .a = a, .b = b, .c = c};
    adopt(p, node, a);
    adopt(p, node, b);
    adopt(p, node, c);
    return node;
}

Node *node_named(Parser *p, NodeKind kind, Token name, Node *a, Node *b, Node *c) {
    if (name.span.length > MAX_NAME_LENGTH)
        parse_error(p, name.span, "this name is longer than the limit of %d characters", MAX_NAME_LENGTH);
    Node *node = node_new(p, kind, kind == NODE_UNARY ? span_join(name.span, a->span) : name.span, a, b, c);
    node->name = intern(p, name.text, name.span.length);
    return node;
}

/* The host program's locale may write a comma for the point. */
static double read_real(Arena *arena, const char *text) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) arena_no_memory(arena);
    double real = strtod_l(text, NULL, plain);
    freelocale(plain);
    return real;
}

Node *node_number(Parser *p, Token token) {
    NodeKind kind = token.kind == TOKEN_BOOL ? NODE_BOOL : token.kind == TOKEN_REAL ? NODE_REAL : NODE_INTEGER;
    Node *node = node_new(p, kind, token.span, NULL, NULL, NULL);
    if (kind == NODE_BOOL) {
        node->integer = *token.text == 't';
    } else if (kind == NODE_REAL) {
        node->real = read_real(p->c->arena, token.text);
        if (isinf(node->real) && *token.text != 'i')
            parse_error(p, token.span, "this number is too large even for f64");
    } else {
        errno = 0;
        node->integer = strtoull(token.text, NULL, token.text[1] == 'x' || token.text[1] == 'X' ? 16 : 10);
        if (errno) parse_error(p, token.span, "this integer does not fit in 64 bits");
    }
    return node;
}

Node *node_list(Parser *p, Node *item) {
    Node *list = node_new(p, NODE_LIST, item ? item->span : (Span){0}, NULL, NULL, NULL);
    return item ? node_append(p, list, item) : list;
}

Node *node_append(Parser *p, Node *list, Node *item) {
    *(list->last ? &list->last->next : &list->first) = item;
    list->last = item;
    list->count++;
    adopt(p, list, item);
    return list;
}

Node *node_with_items(Parser *p, Node *node, const Node *list) {
    if (list->count > MAX_LIST) parse_error(p, node->span, "this list is longer than the limit of %d items", MAX_LIST);
    node->first = list->first;
    node->last = list->last;
    node->count = list->count;
    adopt(p, node, list);
    return node;
}

Node *node_binary(Parser *p, Node *left, Token op, Node *right) {
    Node *chain = left->kind == NODE_CHAIN ? left : node_new(p, NODE_CHAIN, left->span, left, NULL, NULL);
    chain->span = span_join(chain->span, right->span);
    if (chain->count == MAX_LIST)
        parse_error(p, op.span, "this expression has more than the limit of %d operators; use a loop", MAX_LIST);
    return node_append(p, chain, node_named(p, NODE_LINK, op, right, NULL, NULL));
}

Node *node_update(Parser *p, Node *target, Token op, Node *value) {
    Node *node = node_new(p, NODE_ASSIGN, op.span, target, value, NULL);
    node->name = intern(p, op.text, op.span.length - 1);
    return node;
}

Node *node_tuple(Node *list) {
    if (list->count == 1) return list->first;
    list->kind = NODE_TUPLE;
    list->span = span_join(list->span, list->last->span);
    list->depth++;
    return list;
}
