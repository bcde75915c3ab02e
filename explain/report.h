/* A report is a tree of named facts, built once and then rendered as text or as JSON, so that the two cannot differ.
 *
 * In text, a list of flat objects is a table, and a key that ends in `_bytes` or `_us` gives its value that unit. */
#pragma once

#include "ir/base.h"

typedef struct Report Report;

Report *report_new(Arena *arena); /* an empty object */
/* These add to an object under `key`, or to the end of a list, where `key` is NULL. Text must be UTF-8. */
Report *report_object(Report *parent, const char *key);
Report *report_list(Report *parent, const char *key);
void report_text(Report *parent, const char *key, const char *format, ...) PRINTF(3);
void report_number(Report *parent, const char *key, double value);
void report_flag(Report *parent, const char *key, bool value);
void report_shape(Report *parent, const char *key, const int *lengths, int rank); /* 64x128x32 in text */

void report_print(Text *out, const Report *report);
void report_print_json(Text *out, const Report *report);
