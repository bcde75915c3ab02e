/* PTX's tokens. A word runs through dots and `::`, so an opcode with its qualifiers is one token. */
#include "runtime/sim/parser.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

void ptx_error(PtxParser *p, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(p->arena, format, args);
    va_end(args);
    sim_fail(p->sim, SIM_BAD_PTX, "PTX line %d: %s", p->token.line, text);
}

void ptx_unexpected(PtxParser *p, const char *wanted) {
    if (p->token.kind == TOKEN_END) ptx_error(p, "expected %s, but the text ends", wanted);
    ptx_error(p, "expected %s, not `%.*s`", wanted, MIN(p->token.length, 80), p->token.at);
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool in_word(char c) {
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || is_digit(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

static const char *skip_blanks(PtxParser *p, const char *at) {
    for (;;) {
        if (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n') {
            p->line += *at++ == '\n';
        } else if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            for (at += 2; *at && !(at[0] == '*' && at[1] == '/'); at++) p->line += *at == '\n';
            if (*at) at += 2;
        } else {
            return at;
        }
    }
}

PtxToken ptx_advance(PtxParser *p) {
    PtxToken previous = p->token;
    const char *start = skip_blanks(p, p->next), *at = start;
    PtxTokenKind kind = TOKEN_END;
    if (in_word(*at)) {
        kind = is_digit(*at) ? TOKEN_NUMBER : TOKEN_WORD;
        while (in_word(*at) || (at[0] == ':' && at[1] == ':')) at += *at == ':' ? 2 : 1;
    } else if (*at == '"') {
        kind = TOKEN_STRING;
        for (at++; *at && *at != '"' && *at != '\n'; at++) at += at[0] == '\\' && at[1];
        if (*at++ != '"') ptx_error(p, "a string does not end on its line");
    } else if (*at) {
        kind = TOKEN_MARK;
        at++;
    }
    p->token = (PtxToken){kind, start, (int)(at - start), p->line};
    p->next = at;
    return previous;
}

void ptx_expect(PtxParser *p, const char *text) {
    if (!ptx_accept(p, text)) ptx_unexpected(p, arena_printf(p->arena, "`%s`", text));
}

PtxToken ptx_word(PtxParser *p) {
    if (p->token.kind != TOKEN_WORD) ptx_unexpected(p, "a name");
    return ptx_advance(p);
}

/* Not strtod, whose decimal point follows the host program's locale. */
static double decimal_fraction(const char *at, char **end) {
    double digits = 0, scale = 1;
    for (; is_digit(*at); at++) digits = 10 * digits + (*at - '0');
    for (at++; is_digit(*at); at++) digits = 10 * digits + (*at - '0'), scale *= 10;
    *end = (char *)at;
    return digits / scale;
}

uint64_t ptx_literal(PtxParser *p, SimType float_type) {
    bool negative = ptx_accept(p, "-");
    if (p->token.kind != TOKEN_NUMBER) ptx_unexpected(p, "a number");
    const char *at = p->token.at;
    char *end, prefix = (char)(at[0] == '0' ? at[1] | 32 : 0);
    uint64_t value;
    errno = 0;
    if (prefix == 'f' || prefix == 'd') {
        value = strtoull(at + 2, &end, 16) ^ (uint64_t)negative << (prefix == 'f' ? 31 : 63);
    } else if (at[strspn(at, "0123456789")] == '.') {
        value = sim_float_bits(float_type, decimal_fraction(at, &end) * (negative ? -1 : 1), ROUND_EVEN, false);
    } else {
        value = prefix == 'b' ? strtoull(at + 2, &end, 2) : strtoull(at, &end, 0);
        value = negative ? -value : value;
        end += *end == 'U';
    }
    if (errno || end != at + p->token.length) ptx_unexpected(p, "a number");
    ptx_advance(p);
    return value;
}

uint32_t ptx_count(PtxParser *p) {
    uint64_t value = ptx_literal(p, T_F32);
    if (value >> 30) ptx_error(p, "%lld is out of range here", (long long)value);
    return (uint32_t)value;
}

const char *ptx_string(PtxParser *p) {
    if (p->token.kind != TOKEN_STRING) ptx_unexpected(p, "a string");
    PtxToken token = ptx_advance(p);
    char *text = NEW_ARRAY(p->arena, char, token.length), *to = text;
    for (const char *at = token.at + 1; at < token.at + token.length - 1; to++) {
        bool escaped = *at == '\\';
        at += escaped;
        if (escaped && is_digit(*at)) /* LLVM writes bytes outside ASCII in octal */
            for (int i = 0; i < 3 && is_digit(*at); i++) *to = (char)(*to * 8 + (*at++ - '0'));
        else *to = *at++;
    }
    return text;
}
