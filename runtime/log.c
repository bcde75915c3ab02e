/* Logs, jobs, options and buffers: what crosses the API boundary. */
#include "runtime/log.h"

#include <stdio.h>
#include <stdlib.h>

/* One allocation: this, the diagnostics, then their strings. */
struct tilec_log {
    const char *text;
    const tilec_diagnostic *diagnostics;
    int count;
};

static const tilec_log no_memory_log = {"error: out of memory\n",
                                        &(const tilec_diagnostic){TILEC_ERROR, .message = "out of memory"}, 1};

_Static_assert((int)TILEC_WARNING == SEVERITY_WARNING && (int)TILEC_NOTE == SEVERITY_NOTE, "severities correspond");

const char *tilec_log_text(const tilec_log *log) { return log ? log->text : ""; }

const tilec_diagnostic *tilec_log_diagnostics(const tilec_log *log, int *count) {
    *count = log ? log->count : 0;
    return log ? log->diagnostics : NULL;
}

void tilec_log_free(tilec_log *log) {
    if (log != &no_memory_log) free(log);
}

tilec_status log_no_memory(tilec_log **log) {
    if (!log) return TILEC_NO_MEMORY;
    tilec_log_free(*log);
    *log = (tilec_log *)&no_memory_log;
    return TILEC_NO_MEMORY;
}

static void log_store(tilec_log **log, const char *text, const Diagnostic *diagnostics, int count) {
    size_t bytes = sizeof(tilec_log) + count * sizeof(tilec_diagnostic) + strlen(text) + 1;
    for (int i = 0; i < count; i++) bytes += strlen(diagnostics[i].message) + 1;
    tilec_log *made = malloc(bytes);
    if (!made) return (void)log_no_memory(log);
    tilec_diagnostic *copies = (tilec_diagnostic *)(made + 1);
    char *strings = (char *)(copies + count);
    *made = (tilec_log){strings, copies, count};
    strings = stpcpy(strings, text) + 1;
    for (int i = 0; i < count; i++) {
        Span span = diagnostics[i].span;
        copies[i] =
            (tilec_diagnostic){(tilec_severity)diagnostics[i].severity, span.line, span.column, span.length, strings};
        strings = stpcpy(strings, diagnostics[i].message) + 1;
    }
    tilec_log_free(*log);
    *log = made;
}

tilec_status log_fail(tilec_log **log, tilec_status status, const char *format, ...) {
    if (!log) return status;
    char message[4096], text[sizeof message + 16];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    snprintf(text, sizeof text, "error: %s\n", message);
    log_store(log, text, &(Diagnostic){SEVERITY_ERROR, .message = message}, 1);
    return status;
}

typedef struct {
    Compiler c;
    Job *job;
    void *data;
    tilec_log **log;
    tilec_status status;
} Running;

static void run_and_report(void *data) {
    Running *r = data;
    r->status = r->job(&r->c, r->data, r->log);
    /* Warnings must not displace an error that went straight to the log. */
    if (r->log && r->c.diagnostics.count && (r->c.errors || !r->status))
        log_store(r->log, diag_render(&r->c), r->c.diagnostics.at, r->c.diagnostics.count);
}

tilec_status job_run(Compiler c, Job *job, void *data, tilec_log **log) {
    Arena own = {0};
    if (!c.arena) c.arena = &own;
    Running r = {c, job, data, log};
    switch (arena_try(c.arena, run_and_report, &r)) {
    case ARENA_OK: break;
    case ARENA_NO_MEMORY: r.status = log_no_memory(log); break;
    case ARENA_BUG: r.status = log_fail(log, TILEC_INTERNAL, "a bug in tilec: %s", c.arena->bug); break;
    }
    arena_free(&own);
    return r.status;
}

tilec_status options_read(void *to, size_t size, const void *from, tilec_log **log) {
    if (!from) return TILEC_OK;
    size_t given = *(const size_t *)from;
    if (given < sizeof given) return log_fail(log, TILEC_BAD_ARGUMENT, "set the options' struct_size to their sizeof");
    for (size_t at = size; at < given; at++)
        if (((const char *)from)[at])
            return log_fail(log, TILEC_BAD_ARGUMENT, "an option is set that tilec %s does not have", tilec_version());
    memcpy(to, from, MIN(size, given));
    return TILEC_OK;
}

tilec_status buffer_fill(tilec_buffer *buffer, const char *bytes, size_t length, tilec_log **log) {
    char *copy = malloc(length + 1);
    if (!copy) return log_no_memory(log);
    copy[length] = 0;
    *buffer = (tilec_buffer){memcpy(copy, bytes, length), length};
    return TILEC_OK;
}

void tilec_buffer_free(tilec_buffer *buffer) {
    if (!buffer) return;
    free(buffer->data);
    *buffer = (tilec_buffer){0};
}
