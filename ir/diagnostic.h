/* One compilation's state, and the diagnostics that it holds as data. */
#pragma once

#include "ir/base.h"

/* A place in the source: 1-based, with columns and length in characters. Line 0 means no place. */
typedef struct {
    int line, column, length;
} Span;

typedef enum { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_NOTE } Severity;

typedef struct {
    Severity severity; /* a note belongs to the error or warning before it */
    Span span;
    const char *message;
} Diagnostic;

typedef struct {
    Arena *arena;
    const char *path;   /* shown in diagnostics */
    const char *source; /* NUL-terminated, without a byte-order mark; NULL if there is none to quote */
    VEC(Diagnostic) diagnostics;
    int errors;
} Compiler;

/* Returns false, so that a failing function can `return diag_error(...)`. */
bool diag_error(Compiler *c, Span span, const char *format, ...) PRINTF(3);
void diag_warning(Compiler *c, Span span, const char *format, ...) PRINTF(3);
void diag_note(Compiler *c, Span span, const char *format, ...) PRINTF(3);
/* Every diagnostic as `path:line:column: error: message`, then the line and a caret. */
const char *diag_render(Compiler *c);
