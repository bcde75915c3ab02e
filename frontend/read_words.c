/* The small forms of IR text: words, numbers, names, expressions, layouts, types and fields. */
#include "frontend/read_ir.h"
#include "ir/verify.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>

enum { MAX_TERMS = 4096 };

static const char *const space_names[NAMESPACE_COUNT] = {"dimension", "parameter", "loop",  "buffer",
                                                         "ring",      "map",       "layout"};

static bool in_word(char byte) { return syntax_in_name(byte) || byte == '\''; }
static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

Span reader_place(const Reader *r) {
    Span span = {r->line, 1};
    for (const char *at = r->line_start; at < r->at; at++)
        if ((*at & 0xC0) != 0x80) ++*(at < r->token ? &span.column : &span.length);
    return span;
}

char read_peek(Reader *r) {
    r->at += strspn(r->at, " \t\r");
    if (*r->at == '#') r->at += strcspn(r->at, "\n");
    return *(r->token = r->at);
}

bool read_try(Reader *r, const char *text) {
    size_t length = strlen(text);
    read_peek(r);
    if (strncmp(r->at, text, length) != 0 || (in_word(*text) && in_word(r->at[length]))) return false;
    r->at += length;
    return true;
}

bool read_expect(Reader *r, const char *text) { return read_try(r, text) || READ_ERROR(r, "expected `%s`", text); }

void read_blank_lines(Reader *r) {
    for (; read_peek(r) == '\n'; r->line++) r->line_start = ++r->at;
}

bool read_line_end(Reader *r) {
    if (read_peek(r) && *r->at != '\n') return READ_ERROR(r, "expected the end of the line");
    read_blank_lines(r);
    return true;
}

const char *read_word(Reader *r, const char *what) {
    if (!in_word(read_peek(r))) return READ_ERROR(r, "expected %s", what), NULL;
    while (in_word(*r->at)) r->at++;
    return arena_strndup(r->c->arena, r->token, r->at - r->token);
}

static bool at_integer(Reader *r) { return is_digit(read_peek(r)) || (*r->at == '-' && is_digit(r->at[1])); }

bool read_int64(Reader *r, int64_t *out) {
    if (!at_integer(r)) return READ_ERROR(r, "expected an integer");
    errno = 0;
    *out = strtoll(r->token, (char **)&r->at, 10);
    return !errno || READ_ERROR(r, "this integer does not fit in 64 bits");
}

bool read_int(Reader *r, int *out) {
    int64_t wide = 0;
    if (!read_int64(r, &wide)) return false;
    *out = (int)wide;
    return *out == wide || READ_ERROR(r, "this integer does not fit in 32 bits");
}

const char *read_new_name(Reader *r, FieldKind space, void *thing) {
    const char *name = read_word(r, "a name");
    if (!name) return NULL;
    size_t stem = strcspn(name, "'");
    /* Expressions print a dimension's own name, and lengths may be numbers. */
    if (!stem || (space == FIELD_DIM && name[stem]) || (space <= FIELD_LOOP && is_digit(*name)))
        return READ_ERROR(r, "`%s` cannot name a %s", name, space_names[space]), NULL;
    void **slot = map_slot(r->c->arena, &r->names[space], name, strlen(name));
    if (*slot) return READ_ERROR(r, "there is already a %s `%s`", space_names[space], name), NULL;
    *slot = thing;
    return arena_strndup(r->c->arena, name, stem);
}

void *read_name(Reader *r, FieldKind space) {
    const char *name = read_word(r, "a name");
    void *thing = name ? map_get(&r->names[space], name, strlen(name)) : NULL;
    if (name && !thing) READ_ERROR(r, "no %s `%s` has been declared", space_names[space], name);
    return thing;
}

/* The longest infix operator, or else call, that stands at the cursor; -1 if none does. */
static int operator_at(Reader *r, bool infix) {
    const char *start = r->at;
    int found = -1;
    for (int i = 0; i < EXPR_CONST; i++, r->at = start) {
        if (infix != (expr_operators[i].precedence > 0) || !read_try(r, expr_operators[i].spelling)) continue;
        if (!infix && read_peek(r) != '(') continue;
        if (found < 0 || strlen(expr_operators[i].spelling) > strlen(expr_operators[found].spelling)) found = i;
    }
    return found;
}

/* Unlike expr_binary it folds nothing, so that the text stays as it is. */
static const Expr *join(Reader *r, int kind, const Expr *left, const Expr *right) {
    return right ? arena_copy(r->c->arena, &(Expr){(ExprKind)kind, 0, left, right}, sizeof(Expr)) : NULL;
}

static const Expr *read_above(Reader *r, int least);

static const Expr *read_term(Reader *r) {
    if (++r->terms > MAX_TERMS) return READ_ERROR(r, "an expression has at most %d terms", MAX_TERMS), NULL;
    int64_t value = 0;
    if (at_integer(r)) return read_int64(r, &value) ? expr_const(r->c->arena, value) : NULL;
    int call = operator_at(r, false);
    if (call >= 0) read_try(r, expr_operators[call].spelling);
    if (!read_try(r, "(")) {
        const Dim *dim = read_name(r, FIELD_DIM);
        return dim ? expr_dim(r->c->arena, dim->index) : NULL;
    }
    const Expr *expr = read_above(r, 1);
    if (expr && call >= 0) expr = read_expect(r, ",") ? join(r, call, expr, read_above(r, 1)) : NULL;
    return expr && read_expect(r, ")") ? expr : NULL;
}

static const Expr *read_above(Reader *r, int least) {
    const Expr *left = read_term(r);
    for (int kind; left && (kind = operator_at(r, true)) >= 0 && expr_operators[kind].precedence >= least;) {
        read_try(r, expr_operators[kind].spelling);
        left = join(r, kind, left, read_above(r, expr_operators[kind].precedence + 1));
    }
    return left;
}

const Expr *read_expr(Reader *r) {
    r->terms = 0;
    return read_above(r, 1);
}

static bool read_mode(Reader *r, Layout *layout, Unit unit, int64_t *positions) {
    int size, axis = NO_AXIS, stride = 0;
    if (!read_int(r, &size)) return false;
    if (read_try(r, "@")) {
        if (!read_int(r, &axis) || !read_expect(r, ":") || !read_int(r, &stride)) return false;
        if (axis < 0 || axis >= MAX_RANK || stride < 1)
            return READ_ERROR(r, "a mode needs an axis below %d and a positive stride", MAX_RANK);
    }
    if (size < 1 || (*positions *= size) > MAX_POSITIONS || (int64_t)size * stride > MAX_POSITIONS)
        return READ_ERROR(r, "a layout spans from 1 to 2^30 positions");
    layout_add(layout, unit, axis, size, stride);
    return true;
}

/* layout: NAME | (unit "(" mode, ... ")")+ */
const Layout *read_layout(Reader *r) {
    const char *start = r->at;
    if (!read_word(r, "a layout")) return NULL;
    bool named = read_peek(r) != '(';
    r->at = start;
    if (named) return read_name(r, FIELD_LAYOUT);
    Layout *layout = NEW(r->c->arena, Layout);
    int64_t positions = 1;
    while (in_word(read_peek(r))) {
        int unit = 0;
        while (unit < COUNT(unit_names) && !read_try(r, unit_names[unit])) unit++;
        if (unit == COUNT(unit_names)) return READ_ERROR(r, "expected `reg`, `lane` or `warp`"), NULL;
        if (!read_expect(r, "(")) return NULL;
        EACH_ITEM (r)
            if (!read_mode(r, layout, (Unit)unit, &positions)) return NULL;
        if (!read_expect(r, ")")) return NULL;
    }
    return layout;
}

bool read_elem(Reader *r, Elem *out) {
    const char *name = read_word(r, "an element type");
    return name && (elem_find(name, out) || READ_ERROR(r, "`%s` is no element type", name));
}

static bool read_len(Reader *r, Len *out) {
    if (at_integer(r)) return read_int(r, &out->size);
    return (out->loop = read_name(r, FIELD_LOOP)) && (!read_try(r, "=") || read_int(r, &out->size));
}

/* type: elem ("[" len, ... "]")? ("<" (layout | "shared") ">")? */
bool read_type(Reader *r, Type *out) {
    *out = (Type){0};
    if (!read_elem(r, &out->elem)) return false;
    if (read_try(r, "[")) {
        EACH_ITEM (r) {
            if (out->rank == MAX_RANK) return READ_ERROR(r, "a tile has at most %d axes", MAX_RANK);
            if (!read_len(r, &out->lens[out->rank++])) return false;
        }
        if (!read_expect(r, "]")) return false;
    }
    while (read_try(r, "<")) {
        if (read_try(r, "shared")) out->shared = true;
        else if (!(out->layout = read_layout(r))) return false;
        if (!read_expect(r, ">")) return false;
    }
    return true;
}

static double parse_double(Arena *arena, const char *text, char **end) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* the host's may write a decimal comma */
    if (!plain) arena_no_memory(arena);
    double value = strtod_l(text, end, plain);
    freelocale(plain);
    return value;
}

bool read_number(Reader *r, Elem elem, Number *out) {
    char *end = NULL;
    bool negative = read_peek(r) == '-', fits = true;
    errno = 0;
    if (!in_word(r->at[negative])) return READ_ERROR(r, "expected a number");
    if (!strncmp(r->at, "0x", 2)) {
        uint64_t bits = strtoull(r->at, &end, 16);
        *out = number_decode(bits, elem);
        fits = !errno && number_encode(*out, elem) == bits;
    } else if (elem_is_float(elem)) {
        *out = number_convert((Number){.f = parse_double(r->c->arena, r->at, &end)}, ELEM_F64, elem);
        *out = number_decode(number_encode(*out, elem), elem);
    } else {
        out->i = negative ? strtoll(r->at, &end, 10) : (int64_t)strtoull(r->at, &end, 10);
        fits = !errno && number_convert(*out, ELEM_I64, elem).i == out->i &&
               (elem_is_signed(elem) ? (out->i < 0) <= negative : !negative);
    }
    fits &= end != r->at && !in_word(*end);
    r->at = end;
    return fits || READ_ERROR(r, "this is no %s", elem_name(elem));
}

static bool read_axis(Reader *r, int *out) { return read_try(r, "_") ? (*out = NO_AXIS, true) : read_int(r, out); }

static bool read_axes(Reader *r, Axes *out) {
    *out = (Axes){0};
    if (!read_expect(r, "[")) return false;
    if (read_try(r, "]")) return true;
    EACH_ITEM (r) {
        if (out->count == MAX_RANK) return READ_ERROR(r, "there are at most %d axes", MAX_RANK);
        if (!read_axis(r, &out->at[out->count++])) return false;
    }
    return read_expect(r, "]");
}

static const Atom *read_atom(Reader *r) {
    const char *name = read_word(r, "an atom");
    const Atom *atom = name ? atom_find(name) : NULL;
    if (name && !atom) READ_ERROR(r, "there is no atom `%s`", name);
    return atom;
}

static bool read_field_value(Reader *r, FieldKind kind, void *at) {
    switch (kind) {
    case FIELD_LAYOUT: return read_expect(r, "<") && (*(const Layout **)at = read_layout(r)) && read_expect(r, ">");
    case FIELD_EXPR: return read_expect(r, "(") && (*(const Expr **)at = read_expr(r)) && read_expect(r, ")");
    case FIELD_ATOM: return (*(const Atom **)at = read_atom(r));
    case FIELD_AXES: return read_axes(r, at);
    case FIELD_AXIS: return read_axis(r, at);
    case FIELD_INT: return read_int(r, at);
    case FIELD_INT64: return read_int64(r, at);
    default: {
        void *thing = read_name(r, kind);
        memcpy(at, &thing, sizeof thing);
        return thing;
    }
    }
}

bool read_fields(Reader *r, const Field *fields, void *owner) {
    while (in_word(read_peek(r))) {
        const char *name = read_word(r, "a field");
        const Field *field = fields;
        while (field->name && (field->kind == FIELD_NUMBER || strcmp(field->name, name) != 0)) field++;
        if (!field->name) return READ_ERROR(r, "there is no field `%s` here", name);
        void *at = (char *)owner + field->offset;
        if (field->kind == FIELD_FLAG) *(bool *)at = true;
        else if (!read_expect(r, "=") || !read_field_value(r, field->kind, at)) return false;
    }
    return true;
}

/* span: "@" line ":" column "+" length | "@0" */
bool read_span(Reader *r, Span *out) {
    if (!read_try(r, "@")) return true;
    *out = (Span){0};
    if (read_try(r, "0")) return true;
    if (!read_int(r, &out->line) || !read_expect(r, ":") || !read_int(r, &out->column) || !read_expect(r, "+") ||
        !read_int(r, &out->length))
        return false;
    return (out->line > 0 && out->column >= 0 && out->length >= 0 && MAX(out->column, out->length) < MAX_POSITIONS) ||
           READ_ERROR(r, "this is no place in a file");
}
