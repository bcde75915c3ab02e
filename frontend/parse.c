/* Drives the lexer and the grammar: decides which newlines end a statement, and words syntax errors. */
#include "frontend/parse.h"

#include "grammar.h"

void parse_error(Parser *p, Span span, const char *format, ...) {
    if (p->failed) return;
    p->failed = true;
    va_list args;
    va_start(args, format);
    const char *message = arena_vprintf(p->c->arena, format, args);
    va_end(args);
    diag_error(p->c, span, "%s", message);
}

void parse_too_deep(Parser *p, Span span) {
    parse_error(p, span, "this nests deeper than the limit of %d levels; name a part of it with `let`", MAX_NESTING);
}

static bool is_newline(Token token) { return token.kind == TOKEN_END && *token.text != ';'; }
static bool is_word(Token token) {
    return token.kind > 0 && (*token.text | 0x20) >= 'a' && (*token.text | 0x20) <= 'z';
}
static bool is_comparison(int kind) { return kind == TOKEN_COMPARE || kind == TOKEN_LESS || kind == TOKEN_GREATER; }

static bool in_brackets(const Parser *p) { return p->open_count && p->open[p->open_count - 1].kind != TOKEN_LBRACE; }

static bool newline_ends(const Parser *p, int next) {
    if (p->header || in_brackets(p) || next == TOKEN_ELSE || next == TOKEN_LBRACE) return false;
    switch (p->previous.kind) {
    case TOKEN_NAME:
    case TOKEN_INTEGER:
    case TOKEN_REAL:
    case TOKEN_BOOL:
    case TOKEN_RPAREN:
    case TOKEN_RBRACKET:
    case TOKEN_RETURN: return true;
    default: return false;
    }
}

/* What could come next, in words. A row whose token is possible hides the rows after it in its group. */
static const char *expectation(Parser *p, const void *parser) {
    enum { ALONE, START, FINISH };
    static const struct {
        int kind, group;
        const char *words;
    } rows[] = {
        {TOKEN_KERNEL, START, "`kernel`, `fn`, `const` or `schedule`"},
        {TOKEN_LET, START, "a statement"},
        {TOKEN_INTEGER, START, "an expression"},
        {TOKEN_NAME, START, "a name"},
        {TOKEN_PLUS, START, "an operator"},
        {TOKEN_LPAREN, START, "`(`"},
        {TOKEN_LBRACKET, START, "`[`"},
        {TOKEN_IF, START, "`if`"},
        {TOKEN_WHERE, START, "`where`"},
        {TOKEN_ON, ALONE, "`on`"},
        {TOKEN_WHEN, ALONE, "`when`"},
        {TOKEN_IN, ALONE, "`in`"},
        {TOKEN_COLON, ALONE, "`:`"},
        {TOKEN_COMMA, ALONE, "`,`"},
        {TOKEN_ASSIGN, ALONE, "`=`"},
        {TOKEN_RPAREN, FINISH, "`)`"},
        {TOKEN_RBRACKET, FINISH, "`]`"},
        {TOKEN_LBRACE, FINISH, "`{`"},
        {TOKEN_END, FINISH, "the end of the line"},
        {TOKEN_GREATER, FINISH, "`>`"},
    };
    const char *found[COUNT(rows)];
    int count = 0;
    bool hidden[3] = {0};
    for (int i = 0; i < COUNT(rows); i++) {
        if (hidden[rows[i].group] || !grammar_accepts(parser, rows[i].kind)) continue;
        if (rows[i].kind == TOKEN_GREATER && grammar_accepts(parser, TOKEN_COMPARE)) continue; /* an operator */
        found[count++] = rows[i].words;
        hidden[rows[i].group] = rows[i].group != ALONE;
        if (rows[i].kind == TOKEN_KERNEL || rows[i].kind == TOKEN_LET) break;
    }
    Text text = {p->c->arena};
    for (int i = 0; i < count; i++) text_printf(&text, "%s%s", !i ? "" : i + 1 < count ? ", " : " or ", found[i]);
    return text_string(&text);
}

static const char *syntax_hint(const Parser *p, const void *parser, Token token) {
    bool after_operand = grammar_accepts(parser, TOKEN_PLUS), starts_line = p->previous.kind == TOKEN_END;
    if (is_word(token) && token.kind != TOKEN_NAME && !starts_line && grammar_accepts(parser, TOKEN_NAME))
        return token.kind == TOKEN_NONE ? "; `None` is only an index" : ", which is a reserved word";
    if (is_comparison(token.kind) && after_operand) return "; comparisons do not chain: write `a < b and b < c`";
    if (token.kind == TOKEN_ASSIGN && after_operand) return "; to compare, write `==`";
    if (token.kind == TOKEN_COLON && grammar_accepts(parser, TOKEN_LBRACE)) return "; a block goes between `{` and `}`";
    if (token.kind == TOKEN_COLON && grammar_accepts(parser, TOKEN_ASSIGN) && !after_operand)
        return "; a name takes its value's type, which `as` converts";
    if (token.kind == TOKEN_IF && after_operand) return "; to choose between values, write `where(condition, a, b)`";
    if (token.kind == TOKEN_TIMES && !strncmp(token.text, "//", 2)) return "; a comment starts with `#`";
    if (starts_line && (token.kind == TOKEN_PLUS || token.kind == TOKEN_TIMES || token.kind == TOKEN_AS ||
                        token.kind == TOKEN_AND || token.kind == TOKEN_OR))
        return "; to continue a line, end it with the operator";
    if (token.kind == TOKEN_CONST && p->open_count) return "; inside a block, write `let`";
    return "";
}

static void syntax_error(Parser *p, const void *parser, Token token) {
    const char *found = is_newline(token) ? "the end of the line"
                        : token.kind == TOKEN_EOF
                            ? (p->line ? "the end of the file" : "nothing more")
                            : arena_printf(p->c->arena, "`%.*s`", MIN(token.span.length, MAX_NAME_LENGTH), token.text);
    Span span = token.span, last = p->previous.span;
    if (token.kind == TOKEN_EOF && last.line) span = (Span){last.line, last.column + last.length, 1};
    const Token *open = p->open_count ? &p->open[p->open_count - 1] : NULL;
    bool declares = token.kind == TOKEN_KERNEL || token.kind == TOKEN_FN || token.kind == TOKEN_SCHEDULE;
    bool lacks_brace = (declares || token.kind == TOKEN_EOF) && grammar_accepts(parser, TOKEN_RBRACE);
    if (lacks_brace) parse_error(p, span, "expected `}`, but found %s", found);
    else
        parse_error(p, span, "expected %s, but found %s%s", expectation(p, parser), found,
                    syntax_hint(p, parser, token));
    bool could_close = grammar_accepts(parser, TOKEN_RPAREN) || grammar_accepts(parser, TOKEN_RBRACKET);
    if (open && (lacks_brace || (could_close && open->span.line != span.line)))
        diag_note(p->c, open->span, "this `%c` is still open", *open->text);
}

static void feed(Parser *p, void *parser, Token token) {
    if (p->failed) return;
    if (!grammar_accepts(parser, token.kind)) return syntax_error(p, parser, token);
    grammar(parser, token.kind, token);
    p->previous = token;
    switch (token.kind) {
    case TOKEN_KERNEL:
    case TOKEN_FN:
    case TOKEN_SCHEDULE: p->header = token.kind; break;
    case TOKEN_LBRACE:
        p->in_pins = p->header == TOKEN_SCHEDULE;
        p->header = 0;
        __attribute__((fallthrough));
    case TOKEN_LPAREN:
    case TOKEN_LBRACKET:
        if (p->open_count == MAX_NESTING) parse_too_deep(p, token.span);
        else p->open[p->open_count++] = token;
        break;
    case TOKEN_RBRACE: p->in_pins = false; __attribute__((fallthrough));
    case TOKEN_RPAREN:
    case TOKEN_RBRACKET: p->open_count--; break;
    }
}

static Ast *parse(Compiler *c, const char *text, int start) {
    Parser *p = NEW(c->arena, Parser);
    p->c = c;
    p->ast = NEW(c->arena, Ast);
    p->cursor = p->line_start = text;
    p->line = start == TOKEN_START_FILE;
    p->in_pins = start == TOKEN_START_PINS;
    void *parser = grammar_new(p);
    feed(p, parser, (Token){start, {0}, ""});
    for (Token token = {TOKEN_INVALID}; token.kind != TOKEN_EOF && !p->failed;) {
        token = lex(p);
        if (is_newline(token)) {
            Token newline = token;
            while (is_newline(token)) token = lex(p);
            if (newline_ends(p, token.kind)) feed(p, parser, newline);
        }
        /* The compiler names knobs and their values, and need not avoid the reserved words. */
        if (p->in_pins && is_word(token) && token.kind != TOKEN_BOOL && !in_brackets(p)) token.kind = TOKEN_NAME;
        feed(p, parser, token);
    }
    return p->failed ? NULL : p->ast;
}

Ast *parse_option(Compiler *c, const char *text, OptionKind kind) {
    if (strlen(text) <= MAX_SOURCE_BYTES)
        return parse(c, text, kind == OPTION_PINS ? TOKEN_START_PINS : TOKEN_START_VALUE);
    diag_error(c, (Span){0}, "an option is longer than the limit of %d MiB", MAX_SOURCE_BYTES >> 20);
    return NULL;
}

/* Kernels have names of their own: one may be called `silu` and call `fn silu`. */
static bool list_declarations(Compiler *c, Ast *ast) {
    const Node **kernels = NEW_ARRAY(c->arena, const Node *, ast->symbols.count);
    const Node **others = NEW_ARRAY(c->arena, const Node *, ast->symbols.count);
    EACH_ITEM (node, ast->root) {
        if (node->kind == NODE_SCHEDULE) continue;
        const Node **first = &(node->kind == NODE_KERNEL ? kernels : others)[node->name->id];
        if (*first) {
            diag_error(c, node->span, "`%s` is already declared", node->name->text);
            diag_note(c, (*first)->span, "its first declaration is here");
            return false;
        }
        *first = node;
        if (node->kind == NODE_KERNEL) PUSH(c->arena, ast->kernels, node);
    }
    EACH_ITEM (node, ast->root) {
        if (node->kind != NODE_SCHEDULE || kernels[node->name->id]) continue;
        Spelling spelling = {node->name->text};
        EACH (kernel, ast->kernels) spelling_offer(&spelling, (*kernel)->name->text);
        return diag_error(c, node->span, "there is no kernel `%s` to schedule%s", spelling.word,
                          spelling_hint(c->arena, &spelling));
    }
    return true;
}

Ast *frontend_parse(Compiler *c) {
    if (strlen(c->source) > MAX_SOURCE_BYTES) {
        diag_error(c, (Span){0}, "the file is too large: the limit is %d MiB of source", MAX_SOURCE_BYTES >> 20);
        return NULL;
    }
    Ast *ast = parse(c, c->source, TOKEN_START_FILE);
    return ast && list_declarations(c, ast) ? ast : NULL;
}
