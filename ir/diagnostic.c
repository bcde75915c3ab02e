/* Records diagnostics and renders them with the source line and a caret. */
#include "ir/diagnostic.h"

enum { QUOTE_COLUMNS = 160 }; /* longer lines are quoted only around the caret */

#define RECORD(severity)                                                                                               \
    va_list args;                                                                                                      \
    va_start(args, format);                                                                                            \
    const char *message = arena_vprintf(c->arena, format, args);                                                       \
    va_end(args);                                                                                                      \
    PUSH(c->arena, c->diagnostics, {severity, span, message})

bool diag_error(Compiler *c, Span span, const char *format, ...) {
    RECORD(SEVERITY_ERROR);
    c->errors++;
    return false;
}

void diag_warning(Compiler *c, Span span, const char *format, ...) { RECORD(SEVERITY_WARNING); }

void diag_note(Compiler *c, Span span, const char *format, ...) { RECORD(SEVERITY_NOTE); }

static void quote_line(Text *out, const char *line, Span span) {
    for (int n = 1; n < span.line && line; n++) line = (line = strchr(line, '\n')) ? line + 1 : NULL;
    if (!line) return;
    Text marks = {out->arena};
    int first = span.column > QUOTE_COLUMNS ? span.column - QUOTE_COLUMNS / 2 : 1, column = 0;
    text_printf(out, "  ");
    for (; *line && *line != '\n' && *line != '\r'; line++) {
        bool starts_character = (*line & 0xC0) != 0x80;
        column += starts_character;
        if (column < first) continue;
        if (column >= first + QUOTE_COLUMNS) break;
        text_append(out, (unsigned char)*line < ' ' && *line != '\t' ? "?" : line, 1);
        if (!starts_character) continue;
        if (column < span.column) text_append(&marks, *line == '\t' ? "\t" : " ", 1);
        else if (column < span.column + MAX(span.length, 1)) text_append(&marks, column == span.column ? "^" : "~", 1);
    }
    text_printf(out, "\n  %s%s\n", text_string(&marks), column < span.column ? "^" : "");
}

const char *diag_render(Compiler *c) {
    static const char *const names[] = {"error", "warning", "note"};
    Text out = {c->arena};
    EACH (d, c->diagnostics) {
        if (d->span.line) text_printf(&out, "%s:%d:%d: ", c->path, d->span.line, d->span.column);
        else if (d->severity == SEVERITY_NOTE) text_printf(&out, "  ");
        else text_printf(&out, "%s: ", c->path);
        text_printf(&out, "%s: %s\n", names[d->severity], d->message);
        if (d->span.line && c->source) quote_line(&out, c->source, d->span);
    }
    return text_string(&out);
}
