/* Builds reports, and renders them. */
#include "explain/report.h"

#include <math.h>

typedef enum { REPORT_OBJECT, REPORT_LIST, REPORT_TEXT, REPORT_NUMBER, REPORT_FLAG } ReportKind;

struct Report {
    Arena *arena;
    ReportKind kind;
    const char *key, *text;
    double number;
    VEC(Report *) parts;
};

Report *report_new(Arena *arena) { return arena_copy(arena, &(Report){arena}, sizeof(Report)); }

static Report *add(Report *parent, const char *key, ReportKind kind) {
    Report *part = arena_copy(parent->arena, &(Report){parent->arena, kind, key}, sizeof(Report));
    PUSH(parent->arena, parent->parts, part);
    return part;
}

Report *report_object(Report *parent, const char *key) { return add(parent, key, REPORT_OBJECT); }
Report *report_list(Report *parent, const char *key) { return add(parent, key, REPORT_LIST); }
void report_number(Report *parent, const char *key, double value) { add(parent, key, REPORT_NUMBER)->number = value; }
void report_flag(Report *parent, const char *key, bool value) { add(parent, key, REPORT_FLAG)->number = value; }

void report_text(Report *parent, const char *key, const char *format, ...) {
    Report *part = add(parent, key, REPORT_TEXT);
    va_list args;
    va_start(args, format);
    part->text = arena_vprintf(parent->arena, format, args);
    va_end(args);
}

void report_shape(Report *parent, const char *key, const int *lengths, int rank) {
    Report *list = report_list(parent, key);
    for (int i = 0; i < rank; i++) report_number(list, NULL, lengths[i]);
}

/* Whole numbers in full, and the rest to four digits. A host's locale may have put a comma for the point. */
static const char *number_text(Arena *arena, double value) {
    bool whole = value == floor(value) || fabs(value) >= 1000;
    char *text = whole ? arena_printf(arena, "%.0f", value) : arena_printf(arena, "%.4g", value);
    char *comma = strchr(text, ',');
    if (comma) *comma = '.';
    return text;
}

/* ---- JSON ---- */

static void json_string(Text *out, const char *text) {
    text_printf(out, "\"");
    for (; *text; text++) {
        if (*text == '\n') text_printf(out, "\\n");
        else if (*text == '"' || *text == '\\') text_printf(out, "\\%c", *text);
        else if ((unsigned char)*text < ' ') text_printf(out, "\\u%04x", *text);
        else text_append(out, text, 1);
    }
    text_printf(out, "\"");
}

static bool is_scalar(const Report *r) { return r->kind >= REPORT_TEXT; }

/* Whether it fits one cell of a table. */
static bool is_cell(const Report *r) {
    if (r->kind == REPORT_LIST) return !r->parts.count || is_scalar(r->parts.at[0]);
    return is_scalar(r) && !(r->text && strchr(r->text, '\n'));
}

static void json_value(Text *out, const Report *r, int indent) {
    if (r->kind == REPORT_TEXT) return json_string(out, r->text);
    if (r->kind == REPORT_FLAG) return text_printf(out, r->number ? "true" : "false");
    if (r->kind == REPORT_NUMBER)
        return text_printf(out, "%s", isfinite(r->number) ? number_text(out->arena, r->number) : "null");
    bool one_line = is_cell(r);
    text_printf(out, r->kind == REPORT_LIST ? "[" : "{");
    EACH (part, r->parts) {
        if (part > r->parts.at) text_printf(out, one_line ? ", " : ",");
        if (!one_line) text_printf(out, "\n%*s", indent + 2, "");
        if ((*part)->key) json_string(out, (*part)->key), text_printf(out, ": ");
        json_value(out, *part, indent + 2);
    }
    if (!one_line) text_printf(out, "\n%*s", indent, "");
    text_printf(out, r->kind == REPORT_LIST ? "]" : "}");
}

void report_print_json(Text *out, const Report *report) {
    json_value(out, report, 0);
    text_printf(out, "\n");
}

/* ---- Text ---- */

static size_t suffix_at(const char *key, const char *suffix) {
    size_t length = key ? strlen(key) : 0, tail = strlen(suffix);
    return length > tail && !strcmp(key + length - tail, suffix) ? length - tail : 0;
}

static const char *label_of(const Report *r) {
    size_t stem = MAX(suffix_at(r->key, "_bytes"), suffix_at(r->key, "_us"));
    if (!stem) stem = strlen(r->key);
    char *label = arena_strndup(r->arena, r->key, stem);
    for (char *at = label; (at = strchr(at, '_'));) *at = ' ';
    return label;
}

static const char *quantity_text(const Report *r) {
    static const char *const byte_units[] = {"B", "KiB", "MiB", "GiB", "TiB"}, *const count_units[] = {"", "k", "M",
                                                                                                       "G", "T"};
    double value = r->number;
    if (suffix_at(r->key, "_us")) return arena_printf(r->arena, "%s us", number_text(r->arena, value));
    bool bytes = suffix_at(r->key, "_bytes"), counts = r->key && !strcmp(r->key, "count");
    bool abridged = (bytes || counts) && (value >= 1 << 20 || (bytes && fmod(value, 1024) == 0));
    int unit = 0, step = bytes ? 1024 : 1000;
    for (; abridged && value >= step && unit + 1 < COUNT(byte_units); unit++) value /= step;
    const char *name = (bytes ? byte_units : count_units)[unit];
    return arena_printf(r->arena, "%s%s%s", number_text(r->arena, value), *name ? " " : "", name);
}

static const char *cell_text(const Report *r) {
    if (r->kind == REPORT_TEXT) return r->text;
    if (r->kind == REPORT_FLAG) return r->number ? "yes" : "no";
    if (r->kind == REPORT_NUMBER) return quantity_text(r);
    Text list = {r->arena};
    EACH (part, r->parts) text_printf(&list, "%s%s", !list.length ? "" : (*part)->text ? ", " : "x", cell_text(*part));
    return list.length ? list.at : "none";
}

typedef struct {
    const Report *first;
    int width;
} Column;
typedef VEC(Column) Columns;

static const Report *find_part(const Report *row, const char *key) {
    EACH (part, row->parts)
        if (!strcmp((*part)->key, key)) return *part;
    return NULL;
}

/* The keys of all the rows, as they first appear; none if some row is not flat. */
static Columns find_columns(const Report *list) {
    Columns columns = {0};
    EACH (row, list->parts)
        EACH (cell, (*row)->parts) {
            if (!is_cell(*cell)) return (Columns){0};
            int i = 0;
            while (i < columns.count && strcmp(columns.at[i].first->key, (*cell)->key) != 0) i++;
            if (i == columns.count) PUSH(list->arena, columns, {*cell, (int)strlen(label_of(*cell))});
            columns.at[i].width = MAX(columns.at[i].width, (int)strlen(cell_text(*cell)));
        }
    return columns;
}

/* The heading, if `row` is NULL. */
static void print_row(Text *out, Columns columns, const Report *row, int indent) {
    text_printf(out, "%*s", indent, "");
    EACH (column, columns) {
        const Report *cell = row ? find_part(row, column->first->key) : NULL;
        int width = column->first->kind == REPORT_NUMBER ? column->width : -column->width;
        text_printf(out, "%*s  ", width, !row ? label_of(column->first) : cell ? cell_text(cell) : "");
    }
    while (out->at[out->length - 1] == ' ') out->length--;
    text_printf(out, "\n");
}

static void print_lines(Text *out, const char *text, int indent) {
    while (*text) {
        int length = (int)strcspn(text, "\n");
        text_printf(out, "%*s%.*s\n", length ? indent : 0, "", length, text);
        text += length + (text[length] == '\n');
    }
}

static void print_object(Text *out, const Report *object, int indent);

static void print_list(Text *out, const Report *list, int indent) {
    Columns columns = find_columns(list);
    if (columns.count) print_row(out, columns, NULL, indent);
    EACH (item, list->parts) {
        if (!columns.count && item > list->parts.at) text_printf(out, "\n");
        columns.count ? print_row(out, columns, *item, indent) : print_object(out, *item, indent);
    }
}

static void print_object(Text *out, const Report *object, int indent) {
    int width = 0;
    EACH (part, object->parts) width = MAX(width, is_cell(*part) ? (int)strlen(label_of(*part)) : 0);
    EACH (at, object->parts) {
        const Report *part = *at;
        if (!indent && at > object->parts.at && !(is_cell(part) && is_cell(at[-1]))) text_printf(out, "\n");
        if (is_cell(part)) text_printf(out, "%*s%-*s  %s\n", indent, "", width, label_of(part), cell_text(part));
        else if (part->kind == REPORT_TEXT) print_lines(out, part->text, indent);
        else text_printf(out, "%*s%s:\n", indent, "", label_of(part));
        if (part->kind == REPORT_OBJECT) print_object(out, part, indent + 2);
        if (part->kind == REPORT_LIST && !is_cell(part)) print_list(out, part, indent + 2);
    }
}

void report_print(Text *out, const Report *report) { print_object(out, report, 0); }
