/* The reader of IR text (docs/ir.md). read_words.c scans its small forms; read_ir.c reads lines made of them. Every
 * function that gives false or NULL has recorded a diagnostic, but for those that only try something. */
#pragma once

#include "ir/syntax.h"

typedef struct {
    Compiler *c;
    const char *at, *token; /* the cursor, and the start of what was last looked at */
    const char *line_start;
    int line;
    Map names[NAMESPACE_COUNT], values;
    Map places; /* from an op's address to its Span in this text */
    Builder builder;
    bool has_spans; /* some op has given its place in the source */
    int depth, terms;
} Reader;

Span reader_place(const Reader *r);
#define READ_ERROR(r, ...) diag_error((r)->c, reader_place(r), __VA_ARGS__)

char read_peek(Reader *r);                  /* the next character, after blanks and a comment */
bool read_try(Reader *r, const char *text); /* a whole word, or punctuation */
bool read_expect(Reader *r, const char *text);
void read_blank_lines(Reader *r);
bool read_line_end(Reader *r);
const char *read_word(Reader *r, const char *what);
bool read_int64(Reader *r, int64_t *out);
bool read_int(Reader *r, int *out);
/* Gives the name without the suffix that tells equal names apart. */
const char *read_new_name(Reader *r, FieldKind space, void *thing);
void *read_name(Reader *r, FieldKind space);
const Expr *read_expr(Reader *r);
const Layout *read_layout(Reader *r);
bool read_elem(Reader *r, Elem *out);
bool read_type(Reader *r, Type *out);
bool read_number(Reader *r, Elem elem, Number *out);
bool read_fields(Reader *r, const Field *fields, void *owner);
bool read_span(Reader *r, Span *out); /* leaves *out alone if there is none */

/* Runs the statement after it once for each item of a list that has a comma between items. */
#define EACH_ITEM(r) for (bool more_ = true; more_; more_ = read_try(r, ","))
