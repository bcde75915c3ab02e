/* Cuts NUL-terminated text into tokens. re2c turns this file into C. */
#include "frontend/parse.h"

#include "grammar.h"

/* What people who know other languages write, and what Tile has instead. */
static const char *foreign_hint(const char *text) {
    static const char *const hints[][2] = {
        {"&&", "; write `and`"},
        {"||", "; write `or`"},
        {"!", "; write `not`"},
        {"**", "; there is no power operator: multiply, or use `exp` and `log`"},
        {"/*", "; a comment starts with `#`"},
        {"?", "; write `where(condition, a, b)`"},
        {"\\", "; a line continues after an operator or a comma, and inside brackets"},
        {"\"", "; there are no strings"},
        {"'", "; there are no strings"},
        {"\xC2\xA0", ", a no-break space; write an ordinary space"},
        {"\xEF\xBB\xBF", ", a byte-order mark, which may only start the file"},
    };
    for (int i = 0; i < COUNT(hints); i++)
        if (!strncmp(text, hints[i][0], strlen(hints[i][0]))) return hints[i][1];
    return *text & 0x80 ? "; only comments may hold characters outside ASCII" : "";
}

static int unexpected(Parser *p, Token token) {
    int length = (int)(p->cursor - token.text);
    token.span.length = *token.text & 0x80 ? 1 : length;
    if ((unsigned char)*token.text < ' ' || *token.text == 0x7F)
        parse_error(p, token.span, "unexpected control character 0x%02X", *token.text);
    else parse_error(p, token.span, "unexpected `%.*s`%s", length, token.text, foreign_hint(token.text));
    return TOKEN_INVALID;
}

static int bad_number(Parser *p, Token token) {
    token.span.length = (int)(p->cursor - token.text);
    parse_error(p, token.span, "`%.*s` is not a number; write one like `12`, `0xFF`, `0.5` or `1e-6`, with no suffix",
                MIN(token.span.length, MAX_NAME_LENGTH), token.text);
    return TOKEN_INVALID;
}

static int scan(Parser *p, Token *token) {
    const char *marker;
    for (;;) {
        token->text = p->cursor;
        token->span = (Span){p->line, (int)(p->cursor - p->line_start) + 1, 1};
        /*!re2c
        re2c:yyfill:enable = 0;
        re2c:define:YYCTYPE = "unsigned char";
        re2c:define:YYCURSOR = p->cursor;
        re2c:define:YYMARKER = marker;

        digits = [0-9]+;
        exponent = [eE] [+-]? digits;
        integer = digits | '0x' [0-9a-fA-F]+;
        real = (digits "." [0-9]* | "." digits) exponent? | digits exponent;
        comment = "#" [^\n\x00]*;

        comment? [\x00] { p->cursor = token->text; return TOKEN_EOF; }
        (comment | "\r")? "\n" { p->line += p->line != 0; p->line_start = p->cursor; return TOKEN_END; }
        [ \t\f]+ { continue; }

        "const" { return TOKEN_CONST; }
        "fn" { return TOKEN_FN; }
        "kernel" { return TOKEN_KERNEL; }
        "schedule" { return TOKEN_SCHEDULE; }
        "where" { return TOKEN_WHERE; }
        "on" { return TOKEN_ON; }
        "when" { return TOKEN_WHEN; }
        "out" { return TOKEN_OUT; }
        "inout" { return TOKEN_INOUT; }
        "let" { return TOKEN_LET; }
        "var" { return TOKEN_VAR; }
        "for" { return TOKEN_FOR; }
        "parallel" { return TOKEN_PARALLEL; }
        "in" { return TOKEN_IN; }
        "if" { return TOKEN_IF; }
        "else" { return TOKEN_ELSE; }
        "return" { return TOKEN_RETURN; }
        "as" { return TOKEN_AS; }
        "and" { return TOKEN_AND; }
        "or" { return TOKEN_OR; }
        "not" { return TOKEN_NOT; }
        "true" | "false" { return TOKEN_BOOL; }
        "None" { return TOKEN_NONE; }
        "inf" | real { return TOKEN_REAL; }
        integer { return TOKEN_INTEGER; }
        (integer | real) [a-zA-Z_0-9]+ { return bad_number(p, *token); }
        [a-zA-Z_] [a-zA-Z_0-9]* { return TOKEN_NAME; }

        "(" { return TOKEN_LPAREN; }
        ")" { return TOKEN_RPAREN; }
        "[" { return TOKEN_LBRACKET; }
        "]" { return TOKEN_RBRACKET; }
        "{" { return TOKEN_LBRACE; }
        "}" { return TOKEN_RBRACE; }
        "," { return TOKEN_COMMA; }
        ":" { return TOKEN_COLON; }
        ";" { return TOKEN_END; }
        "." { return TOKEN_DOT; }
        "=" { return TOKEN_ASSIGN; }
        ([-+*/%&|^] | "//" | "<<" | ">>") "=" { return TOKEN_UPDATE; }
        "<" { return TOKEN_LESS; }
        ">" { return TOKEN_GREATER; }
        [<>=!] "=" { return TOKEN_COMPARE; }
        "|" { return TOKEN_BAR; }
        "^" { return TOKEN_CARET; }
        "&" { return TOKEN_AMPERSAND; }
        "<<" | ">>" { return TOKEN_SHIFT; }
        "+" { return TOKEN_PLUS; }
        "-" { return TOKEN_MINUS; }
        [*/%@] | "//" { return TOKEN_TIMES; }
        "~" { return TOKEN_TILDE; }

        "&&" | "||" | "**" | "/*" | [\xC0-\xFF] [\x80-\xBF]* { return unexpected(p, *token); }
        * { return unexpected(p, *token); }
        */
    }
}

Token lex(Parser *p) {
    Token token;
    token.kind = scan(p, &token);
    if (token.kind != TOKEN_END) token.span.length = (int)(p->cursor - token.text);
    return token;
}
