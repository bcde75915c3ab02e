/* The API boundary: errors become logs, and work that needs an arena runs as a job. */
#pragma once

#include "ir/diagnostic.h"
#include "runtime/tilec.h"

/* Stores a log of one error, and returns `status`. */
tilec_status log_fail(tilec_log **log, tilec_status status, const char *format, ...) PRINTF(3);
tilec_status log_no_memory(tilec_log **log);

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        tilec_status tried_ = (call);                                                                                  \
        if (tried_) return tried_;                                                                                     \
    } while (0)

/* A job fails by leaving diagnostics in `c` and returning TILEC_BAD_SOURCE, or through `log`. It may be cut short by a
 * jump, so it must not hold a lock, or memory outside its arena, while it allocates. */
typedef tilec_status Job(Compiler *c, void *data, tilec_log **log);
/* Runs it in c.arena, or in an arena of its own if that is NULL. */
tilec_status job_run(Compiler c, Job *job, void *data, tilec_log **log);

/* Copies a caller's options, of any release, over a zeroed struct of this one. */
tilec_status options_read(void *to, size_t size, const void *from, tilec_log **log);
tilec_status buffer_fill(tilec_buffer *buffer, const char *bytes, size_t length, tilec_log **log);
static inline const char *string_copy(Arena *arena, const char *text) {
    return text ? arena_strndup(arena, text, strlen(text)) : NULL;
}
