/* What the printer and the reader of IR text share: the `name=value` fields of ops and declarations. */
#pragma once

#include "ir/ir.h"

typedef enum {
    /* Declared things, each with its own names. */
    FIELD_DIM,
    FIELD_PARAM,
    FIELD_LOOP,
    FIELD_BUFFER,
    FIELD_RING,
    FIELD_MAP,
    FIELD_LAYOUT,
    NAMESPACE_COUNT,
    FIELD_ATOM,
    FIELD_EXPR,
    FIELD_AXES,
    FIELD_AXIS,
    FIELD_INT,
    FIELD_INT64,
    FIELD_FLAG,
    FIELD_NUMBER, /* stands where the operands would, without its name */
} FieldKind;

/* A member of a struct, left out of the text when it is zero. A list ends at a NULL name. */
typedef struct {
    const char *name;
    FieldKind kind;
    size_t offset, size;
} Field;

extern const Field op_fields[], dim_fields[], param_fields[], loop_fields[], kernel_fields[], buffer_fields[],
    ring_fields[], map_fields[], product_fields[];
extern const char *const access_names[ACCESS_TEMPORARY + 1], *const unit_names[UNIT_WARP + 1];

/* Names may hold these. Where several things have one name, the later ones print as name'2, name'3 and so on. */
bool syntax_in_name(char byte);
/* The line that module_print gives `op`, without its indent, blocks and position. */
const char *op_text(Arena *arena, const Module *module, const Op *op);
