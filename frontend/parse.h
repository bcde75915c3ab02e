/* What the lexer (lexer.re), the grammar (grammar.y) and their driver (parse.c) share. */
#pragma once

#include "frontend/ast.h"

enum { TOKEN_EOF = 0, TOKEN_INVALID = -1 }; /* Lemon numbers the others */

typedef struct {
    int kind;
    Span span;
    const char *text; /* span.length bytes, since every token is ASCII */
} Token;

typedef struct {
    Compiler *c;
    Ast *ast;
    Map symbols;
    bool failed;

    const char *cursor, *line_start;
    int line; /* 0 throughout an option */

    Token previous;
    Token open[MAX_NESTING]; /* unclosed brackets and braces */
    int open_count;
    int header; /* the keyword of the declaration whose `{` is yet to come, or 0 */
    bool in_pins;
} Parser;

/* The next token. Each newline is an END; the driver drops those that end nothing. */
Token lex(Parser *p);

/* Lemon's parser. */
void *grammar_new(Parser *p);
void grammar(void *parser, int kind, Token token);
bool grammar_accepts(const void *parser, int kind);

/* Reports the first error alone: what follows a syntax error means little. */
void parse_error(Parser *p, Span span, const char *format, ...) PRINTF(3);
void parse_too_deep(Parser *p, Span span);

/* The grammar's actions. */
Node *node_new(Parser *p, NodeKind kind, Span span, Node *a, Node *b, Node *c);
Node *node_named(Parser *p, NodeKind kind, Token name, Node *a, Node *b, Node *c);
Node *node_number(Parser *p, Token token);
Node *node_list(Parser *p, Node *item); /* of one item, or none */
Node *node_append(Parser *p, Node *list, Node *item);
Node *node_with_items(Parser *p, Node *node, const Node *list);
Node *node_binary(Parser *p, Node *left, Token op, Node *right);
Node *node_update(Parser *p, Node *target, Token op, Node *value);
Node *node_tuple(Node *list); /* a list of one is its item */
