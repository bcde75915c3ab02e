/* The grammar. Precedence is spelt out in layers, so Lemon has no conflict to resolve. The driver in parse.c hands over
 * only the newlines that end a statement, and only tokens that grammar_accepts, so the parser never sees an error. */
%include {
#include "frontend/parse.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#define grammar_ENGINEALWAYSONSTACK /* leaves out Lemon's allocator: the parser lives in the arena */
#define YYNOERRORRECOVERY
}

%name grammar
%token_prefix TOKEN_
%token_type {Token}
%default_type {Node *}
%extra_context {Parser *p}
%stack_size 2048
%stack_overflow { parse_too_deep(p, p->previous.span); }

start ::= START_FILE file(A). { p->ast->root = A; }
start ::= START_VALUE expr(A). { p->ast->root = A; }
start ::= START_PINS pins(A). { p->ast->root = A; }

/* Declarations. */
file(A) ::= declarations(A).
file(A) ::= declarations(L) const(X). { A = node_append(p, L, X); }
declarations(A) ::= . { A = node_list(p, NULL); }
declarations(A) ::= declarations(A) END.
declarations(A) ::= declarations(L) const(X) END. { A = node_append(p, L, X); }
declarations(A) ::= declarations(L) declaration(X). { A = node_append(p, L, X); }

const(A) ::= CONST NAME(N) ASSIGN expr(X). { A = node_named(p, NODE_CONST, N, X, NULL, NULL); }
declaration(A) ::= FN NAME(N) LPAREN maybe_names(L) RPAREN block(B).
    { A = node_with_items(p, node_named(p, NODE_FN, N, B, NULL, NULL), L); }
declaration(A) ::= KERNEL NAME(N) generics(G) LPAREN maybe_params(L) RPAREN conditions(C) block(B).
    { A = node_with_items(p, node_named(p, NODE_KERNEL, N, B, G, C), L); }
declaration(A) ::= SCHEDULE NAME(N) on(T) when(C) LBRACE pins(L) RBRACE.
    { A = node_with_items(p, node_named(p, NODE_SCHEDULE, N, T, C, NULL), L); }

comma ::= .
comma ::= COMMA.

name(A) ::= NAME(N). { A = node_named(p, NODE_NAME, N, NULL, NULL, NULL); }
names(A) ::= name(X). { A = node_list(p, X); }
names(A) ::= names(L) COMMA name(X). { A = node_append(p, L, X); }
maybe_names(A) ::= . { A = node_list(p, NULL); }
maybe_names(A) ::= names(A) comma.

generics(A) ::= . { A = node_list(p, NULL); }
generics(A) ::= LESS generic_list(L) comma GREATER. { A = L; }
generic_list(A) ::= generic(X). { A = node_list(p, X); }
generic_list(A) ::= generic_list(L) COMMA generic(X). { A = node_append(p, L, X); }
generic(A) ::= NAME(N). { A = node_named(p, NODE_KEYWORD, N, NULL, NULL, NULL); }
generic(A) ::= NAME(N) ASSIGN bit_or(X). { A = node_named(p, NODE_KEYWORD, N, X, NULL, NULL); }

maybe_params(A) ::= . { A = node_list(p, NULL); }
maybe_params(A) ::= params(A) comma.
params(A) ::= access_param(X). { A = node_list(p, X); }
params(A) ::= params(L) COMMA access_param(X). { A = node_append(p, L, X); }
access_param(A) ::= param(A).
access_param(A) ::= OUT param(X). { A = X; A->integer = ACCESS_OUT; }
access_param(A) ::= INOUT param(X). { A = X; A->integer = ACCESS_INOUT; }
param(A) ::= NAME(N) COLON name(T). { A = node_named(p, NODE_PARAM, N, T, NULL, NULL); }
param(A) ::= NAME(N) COLON name(T) LBRACKET exprs(S) comma RBRACKET layout(Y).
    { A = node_named(p, NODE_PARAM, N, T, S, Y); }
layout(A) ::= . { A = NULL; }
layout(A) ::= name(A).

conditions(A) ::= . { A = node_list(p, NULL); }
conditions(A) ::= WHERE exprs(L) comma. { A = L; }

on(A) ::= . { A = NULL; }
on(A) ::= ON name(X). { A = X; }
when(A) ::= . { A = NULL; }
when(A) ::= WHEN expr(X). { A = X; }

pins(A) ::= pin_lines(A).
pins(A) ::= pin_lines(L) pin(X). { A = node_append(p, L, X); }
pin_lines(A) ::= . { A = node_list(p, NULL); }
pin_lines(A) ::= pin_lines(A) END.
pin_lines(A) ::= pin_lines(L) pin(X) END|COMMA. { A = node_append(p, L, X); }
pin(A) ::= knob(K) ASSIGN expr(X). { A = node_new(p, NODE_ASSIGN, span_join(K->span, X->span), K, X, NULL); }
knob(A) ::= name(A).
knob(A) ::= name(S) DOT name(K). { A = node_new(p, NODE_MEMBER, span_join(S->span, K->span), S, K, NULL); }

/* Statements. One that ends in a block needs no END. */
block(A) ::= LBRACE(B) lines(L) RBRACE. { A = L; A->span = B.span; }
block(A) ::= LBRACE(B) lines(L) simple(X) RBRACE. { A = node_append(p, L, X); A->span = B.span; }
lines(A) ::= . { A = node_list(p, NULL); }
lines(A) ::= lines(A) END.
lines(A) ::= lines(L) simple(X) END. { A = node_append(p, L, X); }
lines(A) ::= lines(L) compound(X). { A = node_append(p, L, X); }

simple(A) ::= LET(K) names(L) comma ASSIGN values(X).
    { A = node_with_items(p, node_new(p, NODE_LET, span_join(K.span, L->last->span), X, NULL, NULL), L); }
simple(A) ::= VAR(K) names(L) comma ASSIGN values(X).
    { A = node_with_items(p, node_new(p, NODE_VAR, span_join(K.span, L->last->span), X, NULL, NULL), L); }
simple(A) ::= values(T) ASSIGN(O) values(X). { A = node_new(p, NODE_ASSIGN, O.span, T, X, NULL); }
simple(A) ::= expr(T) UPDATE(O) expr(X). { A = node_update(p, T, O, X); }
simple(A) ::= RETURN(K). { A = node_new(p, NODE_RETURN, K.span, NULL, NULL, NULL); }
simple(A) ::= RETURN(K) values(X). { A = node_new(p, NODE_RETURN, K.span, X, NULL, NULL); }
simple(A) ::= expr(A).

compound(A) ::= if(A).
compound(A) ::= FOR(K) clauses(L) comma block(B). { A = node_with_items(p, node_new(p, NODE_FOR, K.span, B, NULL, NULL), L); }
compound(A) ::= PARALLEL(K) clauses(L) comma block(B).
    { A = node_with_items(p, node_new(p, NODE_PARALLEL, K.span, B, NULL, NULL), L); }
if(A) ::= IF(K) expr(C) block(B) else(E). { A = node_new(p, NODE_IF, K.span, C, B, E); }
else(A) ::= . { A = NULL; }
else(A) ::= ELSE block(B). { A = B; }
else(A) ::= ELSE if(X). { A = node_list(p, X); }
clauses(A) ::= clause(X). { A = node_list(p, X); }
clauses(A) ::= clauses(L) COMMA clause(X). { A = node_append(p, L, X); }
clause(A) ::= NAME(N) IN expr(X). { A = node_named(p, NODE_CLAUSE, N, X, NULL, NULL); }

/* Expressions, from the loosest operator to the tightest. */
values(A) ::= exprs(L) comma. { A = node_tuple(L); }
exprs(A) ::= expr(X). { A = node_list(p, X); }
exprs(A) ::= exprs(L) COMMA expr(X). { A = node_append(p, L, X); }

expr(A) ::= conjunction(A).
expr(A) ::= expr(X) OR(O) conjunction(Y). { A = node_binary(p, X, O, Y); }
conjunction(A) ::= negation(A).
conjunction(A) ::= conjunction(X) AND(O) negation(Y). { A = node_binary(p, X, O, Y); }
negation(A) ::= comparison(A).
negation(A) ::= NOT(O) negation(X). { A = node_named(p, NODE_UNARY, O, X, NULL, NULL); }
comparison(A) ::= bit_or(A).
comparison(A) ::= bit_or(X) COMPARE|LESS|GREATER(O) bit_or(Y). { A = node_binary(p, X, O, Y); }
bit_or(A) ::= bit_xor(A).
bit_or(A) ::= bit_or(X) BAR(O) bit_xor(Y). { A = node_binary(p, X, O, Y); }
bit_xor(A) ::= bit_and(A).
bit_xor(A) ::= bit_xor(X) CARET(O) bit_and(Y). { A = node_binary(p, X, O, Y); }
bit_and(A) ::= shift(A).
bit_and(A) ::= bit_and(X) AMPERSAND(O) shift(Y). { A = node_binary(p, X, O, Y); }
shift(A) ::= sum(A).
shift(A) ::= shift(X) SHIFT(O) sum(Y). { A = node_binary(p, X, O, Y); }
sum(A) ::= product(A).
sum(A) ::= sum(X) PLUS|MINUS(O) product(Y). { A = node_binary(p, X, O, Y); }
product(A) ::= cast(A).
product(A) ::= product(X) TIMES(O) cast(Y). { A = node_binary(p, X, O, Y); }
cast(A) ::= unary(A).
cast(A) ::= cast(X) AS name(T). { A = node_new(p, NODE_CAST, span_join(X->span, T->span), X, T, NULL); }
unary(A) ::= postfix(A).
unary(A) ::= MINUS|TILDE(O) unary(X). { A = node_named(p, NODE_UNARY, O, X, NULL, NULL); }

postfix(A) ::= primary(A).
postfix(A) ::= postfix(X) DOT name(N). { A = node_new(p, NODE_MEMBER, span_join(X->span, N->span), X, N, NULL); }
postfix(A) ::= callee(F) LPAREN maybe_arguments(L) RPAREN(E).
    { A = node_with_items(p, node_new(p, NODE_CALL, span_join(F->span, E.span), F, NULL, NULL), L); }
postfix(A) ::= postfix(X) LBRACKET indices(L) comma RBRACKET(E).
    { A = node_with_items(p, node_new(p, NODE_INDEX, span_join(X->span, E.span), X, NULL, NULL), L); }
callee(A) ::= postfix(A).
callee(A) ::= WHERE(N). { A = node_named(p, NODE_NAME, N, NULL, NULL, NULL); }

primary(A) ::= name(A).
primary(A) ::= INTEGER|REAL|BOOL(T). { A = node_number(p, T); }
primary(A) ::= LPAREN(B) values(X) RPAREN(E). { A = X; A->span = span_join(B.span, E.span); }

maybe_arguments(A) ::= . { A = node_list(p, NULL); }
maybe_arguments(A) ::= arguments(A) comma.
arguments(A) ::= argument(X). { A = node_list(p, X); }
arguments(A) ::= arguments(L) COMMA argument(X). { A = node_append(p, L, X); }
argument(A) ::= expr(A).
argument(A) ::= NAME(N) ASSIGN expr(X). { A = node_named(p, NODE_KEYWORD, N, X, NULL, NULL); }

indices(A) ::= index(X). { A = node_list(p, X); }
indices(A) ::= indices(L) COMMA index(X). { A = node_append(p, L, X); }
index(A) ::= expr(A).
index(A) ::= NONE(T). { A = node_new(p, NODE_NONE, T.span, NULL, NULL, NULL); }
index(A) ::= bound(X) COLON(T) bound(Y).
    { A = node_new(p, NODE_SLICE, span_join(X ? X->span : T.span, Y ? Y->span : T.span), X, Y, NULL); }
bound(A) ::= . { A = NULL; }
bound(A) ::= expr(A).

%code {
void *grammar_new(Parser *p) {
    yyParser *parser = NEW(p->c->arena, yyParser);
    grammarInit(parser, p);
    return parser;
}


/* Plays out the reductions that the token would cause, leaving the stack alone. Lemon reduces by default before it looks
 * at a token, so by the time that it finds an error it has forgotten most of what could have come instead. */
bool grammar_accepts(const void *parser, int kind) {
    const yyStackEntry *below = ((const yyParser *)parser)->yytos;
    YYACTIONTYPE above[8]; /* grows only by a run of empty rules */
    int count = 0;
    for (;;) {
        YYACTIONTYPE action = yy_find_shift_action((YYCODETYPE)kind, count ? above[count - 1] : below->stateno);
        if (action < YY_MIN_REDUCE) return action <= YY_MAX_SHIFTREDUCE || action == YY_ACCEPT_ACTION;
        int rule = action - YY_MIN_REDUCE;
        count += yyRuleInfoNRhs[rule]; /* minus the rule's length */
        if (count < 0) below += count, count = 0;
        action = yy_find_reduce_action(count ? above[count - 1] : below->stateno, yyRuleInfoLhs[rule]);
        above[count++] = action;
    }
}
}
