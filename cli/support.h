/* What every command needs: messages, memory and files. Unlike the library, the program ends at its first error. */
#pragma once

#include "runtime/tilec.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF(format_at) __attribute__((format(printf, format_at, format_at + 1)))

enum { EXIT_FAULT = 1, EXIT_USAGE = 2 };

_Noreturn void fail(const char *format, ...) PRINTF(1);
_Noreturn void fail_usage(const char *format, ...) PRINTF(1);
void warn(const char *format, ...) PRINTF(1);
void note(const char *format, ...) PRINTF(1);

/* Each calls a library function whose last parameter is the log. TRY prints what it logged and gives whether it
 * succeeded; CALL also ends the program if it did not; QUIETLY gives the status, and leaves the log in `call_log`. */
#define QUIETLY(function, ...) function(__VA_ARGS__, call_begin())
#define TRY(...) call_report(QUIETLY(__VA_ARGS__))
#define CALL(...) (TRY(__VA_ARGS__) ? (void)0 : leave(EXIT_FAULT))
extern _Thread_local tilec_log *call_log;
tilec_log **call_begin(void);
bool call_report(tilec_status status);
_Noreturn void leave(int status);

/* Zeroed and never null. It lasts until the program ends, so only large or repeated allocations need releasing. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void release(void *memory);
char *formatted(const char *format, ...) PRINTF(1);
/* For building lists: `list = joined(list, ", ", item)`, from an empty string. */
const char *joined(const char *list, const char *separator, const char *item);

bool ends_with(const char *text, const char *suffix);
/* Whether all of `text` is one number. */
bool parse_integer(const char *text, int64_t *value);
bool parse_float(const char *text, double *value);
/* Integers with commas between them. Gives how many there are, or -1 if they are malformed or too many. */
int parse_integers(const char *text, int64_t *values, int capacity);
void sort_doubles(double *values, size_t count);

/* JSON lacks infinities and NaN, so those become strings. */
json_t *json_from_double(double value);
/* Prints the value on standard output, and frees it. */
void json_print(json_t *value);

typedef struct {
    const char *path;
    char *data;
    size_t length;
} File;

/* The whole file, or standard input for "-". A NUL follows the data. */
File file_read(const char *path, size_t max_bytes);
/* Writes all of the files or none. The path "-" is standard output. */
void files_write(const File *files, int count);
/* Whether both paths exist and lead to one file. */
bool file_is(const char *path, const char *other);
