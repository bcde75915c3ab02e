/* The syntax tree. In the comments, a, b and c are a node's children and [...] its items. */
#pragma once

#include "frontend/bounds.h"
#include "frontend/frontend.h"

/* A name or an operator's spelling, stored once per file. */
typedef struct {
    const char *text;
    int id; /* in Ast.symbols */
} Symbol;

/* Holds every i64 and every u64, so that a literal can wait for its type. */
typedef __int128 Wide;

typedef enum {
    NODE_LIST, /* [anything] */

    NODE_INTEGER,
    NODE_REAL,
    NODE_BOOL,
    NODE_NAME,
    NODE_NONE,
    NODE_TUPLE,   /* [expressions] */
    NODE_UNARY,   /* name a */
    NODE_CHAIN,   /* a [links]: binary operators, applied from the left. Flat, so that a long sum is not deep */
    NODE_LINK,    /* name a: an operator and its right operand */
    NODE_CAST,    /* a as b */
    NODE_MEMBER,  /* a.b */
    NODE_CALL,    /* a([arguments]) */
    NODE_KEYWORD, /* name = a: an argument, or a kernel's <parameter> with its optional default */
    NODE_INDEX,   /* a[[indices]] */
    NODE_SLICE,   /* a:b, both optional */

    NODE_LET,      /* let [names] = a */
    NODE_VAR,      /* var [names] = a */
    NODE_ASSIGN,   /* a = b, or with the operator `name`, a += b */
    NODE_RETURN,   /* return a, which is optional */
    NODE_IF,       /* if a b else c, which is optional */
    NODE_FOR,      /* for [clauses] a */
    NODE_PARALLEL, /* parallel [clauses] a */
    NODE_CLAUSE,   /* name in a */

    NODE_CONST,    /* const name = a */
    NODE_FN,       /* fn name([names]) a */
    NODE_KERNEL,   /* kernel name<b>([params]) where c a */
    NODE_PARAM,    /* name: a[b] c, with an Access in `integer`; b is optional, as is the layout c */
    NODE_SCHEDULE, /* schedule name on a when b { [assignments] } */
} NodeKind;

typedef struct Node {
    NodeKind kind;
    Span span;
    const Symbol *name;
    union {
        uint64_t integer;
        double real;
    };
    struct Node *a, *b, *c;
    struct Node *first, *last, *next; /* its items; the item after it */
    int count;
    int depth;
} Node;

#define EACH_ITEM(item, node) for (const Node *item = (node)->first; item; item = item->next)

struct Ast {
    const Node *root; /* a list of declarations, or an option's one expression or list of knobs */
    VEC(const Symbol *) symbols;
    VEC(const Node *) kernels;
};

/* Text from the command line. Its nodes and diagnostics have no place. */
typedef enum { OPTION_VALUE, OPTION_PINS } OptionKind;
Ast *parse_option(Compiler *c, const char *text, OptionKind kind);

/* From the start of `first` to the end of `last`, if they are on one line. */
static inline Span span_join(Span first, Span last) {
    if (first.line == last.line) first.length = last.column + last.length - first.column;
    return first;
}

/* Finds the likeliest meaning of a misspelt word: offer each candidate, then ask for the hint. */
typedef struct {
    const char *word, *best;
    int distance;
} Spelling;
void spelling_offer(Spelling *spelling, const char *candidate);
const char *spelling_hint(Arena *arena, const Spelling *spelling); /* "; did you mean `x`?", or "" */
