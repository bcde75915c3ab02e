/* Procedural names. One walk over the attributes either writes a name or reads one, so the two cannot disagree. */
#include "runtime/description.h"

#include "runtime/call.h"
#include "runtime/log.h"

#include <stdio.h>
#include <stdlib.h>

const char *const major_words[] = {"strided", "k", "m", "n", NULL};
const char *const grouping_words[] = {"dense", "batched", "grouped", "groupedk", NULL};
const char *const mainloop_words[] = {"plain", "cooperative", "pingpong", NULL};
const char *const epilogue_words[] = {"direct", "tma", "atomic", NULL};
static const char *const instruction_words[] = {"none", "fma", "sync", "warpgroup", "tcgen05", NULL};

typedef struct {
    const char *in; /* when reading */
    char *out;      /* when writing */
    size_t length;
    bool broken;
} Speller;

/* Writes `text` if it is `wanted`, or reads it if it is there. Gives whether it did. */
static bool optional(Speller *s, const char *text, bool wanted) {
    size_t length = strlen(text);
    if (s->in ? strncmp(s->in + s->length, text, length) != 0 : !wanted) return false;
    if (s->length + length >= TILEC_MAX_NAME) return s->broken = true, false;
    if (s->out) memcpy(s->out + s->length, text, length + 1);
    s->length += length;
    return true;
}

static void literal(Speller *s, const char *text) { s->broken |= !optional(s, text, true); }

/* The longest run of `allowed` characters, which is what `text` must be when writing. */
static void token(Speller *s, const char *before, char *text, size_t size, const char *allowed) {
    literal(s, before);
    const char *from = s->in ? s->in + s->length : text;
    size_t length = 0;
    while (length < size && from[length] && strchr(allowed, from[length])) length++;
    s->broken |= !length || length == size || (s->out && text[length]);
    if (s->broken) return;
    if (s->in) snprintf(text, size, "%.*s", (int)length, from);
    literal(s, text);
}

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"

static void number(Speller *s, const char *before, int *value) {
    char digits[10]; /* few enough for an int */
    s->broken |= snprintf(digits, sizeof digits, "%d", *value) >= (int)sizeof digits;
    token(s, before, digits, sizeof digits, DIGITS);
    if (!s->broken) *value = (int)strtol(digits, NULL, 10);
}

static void shape(Speller *s, const char *before, int *lengths, int rank) {
    for (int i = 0; i < rank; i++) number(s, i ? "x" : before, &lengths[i]);
}

/* Later words are tried first, so a word may extend an earlier one. */
static int word(Speller *s, const char *before, const char *const *words, int value) {
    int count = 0;
    while (words[count]) count++;
    literal(s, before);
    while (count--)
        if (optional(s, words[count], count == value)) return count;
    return s->broken = true, 0;
}

static tilec_type type(Speller *s, const char *before, tilec_type value) {
    const char *words[ELEM_COUNT + 2] = {"none"};
    for (Elem elem = 0; elem < ELEM_COUNT; elem++) words[type_of(elem)] = elem_name(elem);
    return word(s, before, words, (int)value);
}

static void operand(Speller *s, const char *before, tilec_operand *o) {
    if (!(o->type = type(s, before, o->type))) return;
    o->major = word(s, "-", major_words, (int)o->major);
    number(s, "", &o->align_bytes);
    if (!optional(s, "-", o->scale_type)) return;
    o->scale_type = type(s, "", o->scale_type);
    number(s, "-", &o->scale_rows);
    number(s, "x", &o->scale_depth);
    o->interleaved = optional(s, "-il", o->interleaved);
}

/* A well-known format is also named as such, so that a pattern can find it. */
static void format(Speller *s, const tilec_operand *a) {
    bool mx = a->scale_type == TILEC_UE8M0 && a->scale_depth == 32, fp4 = a->type == TILEC_FP4E2M1;
    optional(s, "_nvfp4", fp4 && a->scale_type == TILEC_UE4M3 && a->scale_depth == 16);
    optional(s, "_mxfp4", mx && fp4);
    optional(s, "_mxfp8", mx && (a->type == TILEC_FP8E4M3 || a->type == TILEC_FP8E5M2));
}

static void spell(Speller *s, tilec_description *d) {
    literal(s, "sm_");
    s->broken |= s->out && strncmp(d->target, "sm_", 3) != 0;
    memcpy(d->target, "sm_", 3);
    token(s, "", d->target + 3, sizeof d->target - 3, DIGITS LETTERS);
    d->grouping = word(s, "_", grouping_words, (int)d->grouping);
    format(s, &d->a);
    operand(s, "_a-", &d->a);
    operand(s, "_b-", &d->b);
    d->accumulator = type(s, "_acc-", d->accumulator);
    operand(s, "_c-", &d->c);
    d->mainloop = word(s, "_", mainloop_words, (int)d->mainloop);
    shape(s, "_cluster", d->cluster, COUNT(d->cluster));
    shape(s, "_tile", d->tile, 2);
    /* The rest is the compiler's to choose. */
    if (!optional(s, "x", d->warps)) return;
    number(s, "", &d->tile[2]);
    d->instruction_kind = word(s, "_", instruction_words, (int)d->instruction_kind);
    if (d->instruction_kind) token(s, "-", d->atom, sizeof d->atom, DIGITS LETTERS "._");
    if (d->instruction_kind) shape(s, "-", d->instruction, COUNT(d->instruction));
    d->accumulation = optional(s, "_fast", d->accumulation);
    d->swapped = optional(s, "_swapped", d->swapped);
    d->epilogue = word(s, "_", epilogue_words, (int)d->epilogue);
    number(s, "_stages", &d->stages);
    number(s, "_split", &d->split);
    number(s, "_warps", &d->warps);
    number(s, "_ctas", &d->cluster_ctas);
    number(s, "_smem", &d->shared_bytes);
    if (optional(s, "_launches", d->launches != 1)) number(s, "", &d->launches);
    else d->launches = 1;
}

bool tilec_description_name(const tilec_description *description, char name[TILEC_MAX_NAME]) {
    tilec_description d = {0};
    Speller s = {.out = name, .broken = options_read(&d, sizeof d, description, NULL)};
    spell(&s, &d);
    if (s.broken) *name = 0;
    return !s.broken;
}

tilec_status description_write(tilec_description *to, tilec_description from, tilec_log **log) {
    if (to->struct_size < sizeof to->struct_size)
        return log_fail(log, TILEC_BAD_ARGUMENT, "the description's struct_size is not set");
    from.struct_size = to->struct_size;
    memset(to, 0, from.struct_size);
    memcpy(to, &from, MIN(from.struct_size, sizeof from));
    return TILEC_OK;
}

tilec_status tilec_description_parse(const char *name, tilec_description *description, tilec_log **log) {
    tilec_description d = {sizeof d};
    TRY(description_write(description, d, log));
    Speller s = {name};
    char again[TILEC_MAX_NAME];
    spell(&s, &d);
    if (!s.broken && tilec_description_name(&d, again) && !strcmp(name, again))
        return description_write(description, d, log);
    return log_fail(log, TILEC_BAD_ARGUMENT, "`%.*s` is not the name of a kernel", TILEC_MAX_NAME, name);
}
