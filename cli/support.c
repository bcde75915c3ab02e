/* Messages, memory, and numbers in text. */
#include "cli/support.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/queue.h>
#include <unistd.h>

/* `check` evaluates on several threads. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Other threads may be inside the library, so no destructors run. */
void leave(int status) {
    fflush(NULL);
    _exit(status);
}

#define SAY(severity)                                                                                                  \
    va_list values;                                                                                                    \
    va_start(values, format);                                                                                          \
    say(severity, format, values);                                                                                     \
    va_end(values)

static void say(const char *severity, const char *format, va_list values) {
    fflush(stdout);
    fprintf(stderr, "tilec: %s: ", severity);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
}

void fail(const char *format, ...) {
    SAY("error");
    leave(EXIT_FAULT);
}

void fail_usage(const char *format, ...) {
    SAY("error");
    leave(EXIT_USAGE);
}

void warn(const char *format, ...) { SAY("warning"); }
void note(const char *format, ...) { SAY("note"); }

_Thread_local tilec_log *call_log;

tilec_log **call_begin(void) {
    tilec_log_free(call_log);
    call_log = NULL;
    return &call_log;
}

/* Each run of a kernel repeats its warnings, and each thread finds the same race, so a repeated log is left out. */
bool call_report(tilec_status status) {
    static tilec_log *shown;
    if (!call_log) return status == TILEC_OK;
    pthread_mutex_lock(&lock);
    const char *text = tilec_log_text(call_log);
    if (strcmp(text, tilec_log_text(shown)) != 0) {
        fflush(stdout);
        fprintf(stderr, "%s%s", strncmp(text, "error: ", 7) == 0 ? "tilec: " : "", text);
    }
    tilec_log_free(shown);
    shown = call_log;
    call_log = NULL;
    pthread_mutex_unlock(&lock);
    return status == TILEC_OK;
}

/* The list keeps every block reachable, so whatever a leak checker reports was lost by the library. */
typedef struct Block {
    LIST_ENTRY(Block) links;
} Block;
static LIST_HEAD(, Block) blocks;

void *allocate(size_t count, size_t size) {
    size_t bytes;
    bool fits = !__builtin_mul_overflow(count, size, &bytes) && bytes < PTRDIFF_MAX;
    Block *block = fits ? calloc(1, sizeof(Block) + bytes) : NULL;
    if (!block) fail("out of memory: cannot allocate %.3g GB", (double)count * (double)size / 1e9);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&blocks, block, links);
    pthread_mutex_unlock(&lock);
    return block + 1;
}

void release(void *memory) {
    if (!memory) return;
    Block *block = (Block *)memory - 1;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(block, links);
    pthread_mutex_unlock(&lock);
    free(block);
}

char *formatted(const char *format, ...) {
    va_list values;
    va_start(values, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    va_end(values);
    char *text = allocate(bytes, 1);
    va_start(values, format);
    vsnprintf(text, bytes, format, values);
    va_end(values);
    return text;
}

const char *joined(const char *list, const char *separator, const char *item) {
    return formatted("%s%s%s", list, *list ? separator : "", item);
}

bool ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

int parse_integers(const char *text, int64_t *values, int capacity) {
    for (int count = 0; count < capacity;) {
        char *end;
        errno = 0;
        values[count++] = strtoll(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
        if (end == text || errno || (*end && *end != ',')) break;
        if (!*end) return count;
        text = end + 1;
    }
    return -1;
}

bool parse_integer(const char *text, int64_t *value) { return parse_integers(text, value, 1) == 1; }

bool parse_float(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void sort_doubles(double *values, size_t count) { qsort(values, count, sizeof *values, compare_doubles); }

json_t *json_from_double(double value) {
    if (isfinite(value)) return json_real(value);
    return json_string(isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

void json_print(json_t *value) {
    if (!value) fail("the report cannot be written as JSON: some text in it is not UTF-8");
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(value);
}
