/* Prints a module as text (docs/ir.md). It trusts nothing but the links between ops: whatever is missing, undeclared or
 * used ahead of its definition prints with a `?`. */
#include "ir/syntax.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    Text *out;
    const Module *module;       /* NULL when a type is printed alone */
    Map names;                  /* from the address of a value or declared thing */
    Map taken[NAMESPACE_COUNT]; /* from a name to how many have it */
    Map layouts;                /* from a layout's text to its name */
    int values, span_count;     /* printed so far */
    Span span;                  /* of the op before */
    const Op *wanted;           /* for op_text */
    const char *wanted_text;
} Printer;

#define SAY(p, ...) text_printf((p)->out, __VA_ARGS__)
static const char *comma(int index) { return index ? ", " : ""; }

static void name_set(Printer *p, const void *thing, char *name) {
    *map_slot(p->out->arena, &p->names, &thing, sizeof thing) = name;
    SAY(p, "%s", name);
}

static void name_print(Printer *p, const void *thing) {
    const char *name = map_get(&p->names, &thing, sizeof thing);
    SAY(p, "%s", name ? name : "?");
}

static char *name_clean(Arena *arena, const char *name) {
    char *clean = arena_printf(arena, "%s", name && *name ? name : "_");
    for (char *at = clean; *at; at++)
        if (!syntax_in_name(*at)) *at = '_';
    return clean;
}

static void declare(Printer *p, const char *keyword, FieldKind space, const void *thing, const char *name) {
    char *clean = name_clean(p->out->arena, name);
    void **slot = map_slot(p->out->arena, &p->taken[space], clean, strlen(clean));
    if (!*slot) *slot = NEW(p->out->arena, int);
    int count = ++*(int *)*slot;
    SAY(p, "%s ", keyword);
    name_set(p, thing, count == 1 ? clean : arena_printf(p->out->arena, "%s'%d", clean, count));
}

static void span_print(Printer *p, Span span) {
    if (span.line) SAY(p, "  @%d:%d+%d", span.line, span.column, span.length);
}

static void expression_print(Printer *p, const Expr *expr) {
    if (expr) expr_print(p->out, expr, p->module->dims.at);
    else SAY(p, "?");
}

static void axis_print(Printer *p, int axis) {
    if (axis == NO_AXIS) SAY(p, "_");
    else SAY(p, "%d", axis);
}

void layout_print(Text *out, const Layout *layout) {
    for (int i = 0; i < layout->count; i++) {
        Mode mode = layout->modes[i];
        if (i && mode.unit == layout->modes[i - 1].unit) text_printf(out, ", ");
        else text_printf(out, "%s%s(", i ? ") " : "", unit_names[mode.unit]);
        text_printf(out, "%d", mode.size);
        if (mode.axis != NO_AXIS) text_printf(out, "@%d:%d", mode.axis, mode.stride);
    }
    text_printf(out, layout->count ? ")" : "reg(1)");
}

static void layout_use_print(Printer *p, const Layout *layout) {
    SAY(p, "<");
    if (p->module) name_print(p, layout);
    else layout_print(p->out, layout);
    SAY(p, ">");
}

static void layout_declare(Printer *p, const Layout *layout) {
    Arena *arena = p->out->arena;
    if (!layout || map_get(&p->names, &layout, sizeof layout)) return;
    Text text = {arena};
    layout_print(&text, layout);
    void **name = map_slot(arena, &p->layouts, text.at, text.length);
    if (!*name) {
        *name = arena_printf(arena, "L%d", p->layouts.count - 1);
        SAY(p, "layout %s = %s\n", (char *)*name, text.at);
    }
    *map_slot(arena, &p->names, &layout, sizeof layout) = *name;
}

static void layouts_declare(Printer *p, const Block *body) {
    WALK (op, body) {
        layout_declare(p, op->attrs.layout);
        EACH (result, op->results) layout_declare(p, (*result)->type.layout);
        for (int i = 0; i < 2 && op->blocks[i]; i++)
            EACH (arg, op->blocks[i]->args) layout_declare(p, (*arg)->type.layout);
    }
}

static void type_use_print(Printer *p, const Type *type) {
    SAY(p, "%s", (unsigned)type->elem < ELEM_COUNT ? elem_name(type->elem) : "?");
    for (int i = 0; i < MIN(type->rank, MAX_RANK); i++) {
        Len len = type->lens[i];
        SAY(p, i ? ", " : "[");
        if (len.loop && p->module) name_print(p, len.loop);
        else if (len.loop) SAY(p, "%s", len.loop->name);
        if (!len.loop || len.size) SAY(p, "%s%d", len.loop ? "=" : "", len.size);
    }
    if (type->rank) SAY(p, "]");
    if (type->layout) layout_use_print(p, type->layout);
    if (type->shared) SAY(p, "<shared>");
}

void type_print(Text *out, const Type *type) { type_use_print(&(Printer){out}, type); }

/* The shortest decimal that reads back as this float, or its bits if none does. */
static void float_print(Printer *p, Number number, Elem elem) {
    int least = fabs(number.f) >= 10 && fabs(number.f) < 1e9 ? (int)log10(fabs(number.f)) + 1 : 1;
    for (int digits = least; digits <= 17; digits++) {
        char text[40];
        snprintf(text, sizeof text, "%.*g", digits, number.f);
        Number read = {.f = strtod(text, NULL)};
        bool clamps = elem_bits(elem) <= 8; /* so that many decimals would do */
        if (number_convert(read, ELEM_F64, elem).i != number.i || (clamps && read.i != number.i)) continue;
        char *point = strchr(text, ','); /* the host's locale may write one */
        if (point) *point = '.';
        return SAY(p, "%s", text);
    }
    SAY(p, "0x%" PRIx64, number_encode(number, elem));
}

static void number_print(Printer *p, Number number, Elem elem) {
    if (elem_is_float(elem)) float_print(p, number, elem);
    else SAY(p, elem == ELEM_U64 ? "%" PRIu64 : "%" PRId64, number.i);
}

static void field_value_print(Printer *p, FieldKind kind, const void *at) {
    switch (kind) {
    case FIELD_LAYOUT: return layout_use_print(p, *(const Layout *const *)at);
    case FIELD_ATOM: return SAY(p, "%s", (*(const Atom *const *)at)->name);
    case FIELD_AXIS: return axis_print(p, *(const int *)at);
    case FIELD_INT: return SAY(p, "%d", *(const int *)at);
    case FIELD_INT64: return SAY(p, "%" PRId64, *(const int64_t *)at);
    case FIELD_EXPR:
        SAY(p, "(");
        expression_print(p, *(const Expr *const *)at);
        return SAY(p, ")");
    case FIELD_AXES:
        SAY(p, "[");
        for (int i = 0; i < MIN(((const Axes *)at)->count, MAX_RANK); i++) {
            SAY(p, "%s", comma(i));
            axis_print(p, ((const Axes *)at)->at[i]);
        }
        return SAY(p, "]");
    default: return name_print(p, *(const void *const *)at);
    }
}

/* `always` is NULL or names a field whose zero is worth seeing. */
static void fields_print(Printer *p, const Field *fields, const void *owner, const char *always) {
    static const Axes zero;
    for (const Field *field = fields; field->name; field++) {
        const char *at = (const char *)owner + field->offset;
        bool absent = !memcmp(at, &zero, field->kind == FIELD_AXES ? sizeof zero.count : field->size);
        if (field->kind == FIELD_NUMBER || (absent && !(always && !strcmp(always, field->name)))) continue;
        SAY(p, " %s%s", field->name, field->kind == FIELD_FLAG ? "" : "=");
        if (field->kind != FIELD_FLAG) field_value_print(p, field->kind, at);
    }
}

static void value_define(Printer *p, const Value *value) {
    name_set(p, value, arena_printf(p->out->arena, "%%%d", p->values++));
}

static void op_head_print(Printer *p, const Op *op) {
    for (int i = 0; i < op->results.count; i++) {
        value_define(p, op->results.at[i]);
        SAY(p, i + 1 < op->results.count ? ", " : " = ");
    }
    SAY(p, "%s", op_info[op->kind].name);
    if (op->kind == OP_CONST) {
        SAY(p, " ");
        number_print(p, op->attrs.number, op->results.count ? op_result(op)->type.elem : ELEM_I64);
    }
    for (int i = 0; i < op->operands.count; i++) {
        SAY(p, i ? ", " : " ");
        name_print(p, op->operands.at[i]);
    }
    fields_print(p, op_fields, &op->attrs, op_has(op, REDUCES) ? "axis" : NULL);
    for (int i = 0; i < op->results.count; i++) {
        SAY(p, i ? ", " : " : ");
        type_use_print(p, &op->results.at[i]->type);
    }
}

static void block_open(Printer *p, const Block *block) {
    for (int i = 0; i < block->args.count; i++) {
        SAY(p, i ? ", " : " (");
        value_define(p, block->args.at[i]);
        SAY(p, ": ");
        type_use_print(p, &block->args.at[i]->type);
    }
    SAY(p, block->args.count ? ") {" : " {");
}

static void ops_print(Printer *p, const Block *block, int indent) {
    EACH_OP (op, block) {
        SAY(p, "%*s", indent, "");
        size_t start = p->out->length;
        op_head_print(p, op);
        if (op == p->wanted) p->wanted_text = arena_printf(p->out->arena, "%s", p->out->at + start);
        if (op->blocks[0]) block_open(p, op->blocks[0]);
        if (!p->span_count++ || memcmp(&op->span, &p->span, sizeof(Span)) != 0) {
            if (!op->span.line && (p->span.line || p->span_count == 1)) SAY(p, "  @0");
            span_print(p, p->span = op->span);
        }
        for (int i = 0; i < 2 && op->blocks[i]; i++) {
            if (i) SAY(p, " else");
            if (i) block_open(p, op->blocks[i]);
            SAY(p, "\n");
            ops_print(p, op->blocks[i], indent + 2);
            SAY(p, "%*s}", indent, "");
        }
        SAY(p, "\n");
    }
}

static void extent_print(Printer *p, int offset_bytes, int64_t bytes) {
    SAY(p, "  # bytes %d .. %" PRId64 "\n", offset_bytes, offset_bytes + bytes);
}

static void buffer_print(Printer *p, const Buffer *buffer) {
    declare(p, "  buffer", FIELD_BUFFER, buffer, buffer->name);
    Type type = {buffer->elem, MIN(buffer->rank, MAX_RANK)};
    for (int i = 0; i < type.rank; i++) type.lens[i].size = buffer->shape[i];
    SAY(p, ": ");
    type_use_print(p, &type);
    fields_print(p, buffer_fields, buffer, "offset_bytes");
    extent_print(p, buffer->offset_bytes, (int64_t)buffer->stages * buffer->stage_bytes);
}

static void map_print(Printer *p, const TensorMap *map) {
    declare(p, "  map", FIELD_MAP, map, map->name);
    SAY(p, ": ");
    name_print(p, map->param);
    SAY(p, "[");
    for (int i = 0; i < MIN(map->rank, COUNT(map->axes)); i++) SAY(p, "%s%d@%d", comma(i), map->box[i], map->axes[i]);
    SAY(p, "]");
    fields_print(p, map_fields, map, NULL);
    SAY(p, "\n");
}

static void kernel_print(Printer *p, const Kernel *kernel) {
    SAY(p, "\nkernel %s", name_clean(p->out->arena, kernel->name));
    fields_print(p, kernel_fields, kernel, NULL);
    SAY(p, " {\n");
    p->taken[FIELD_BUFFER] = p->taken[FIELD_RING] = p->taken[FIELD_MAP] = (Map){0};
    EACH (buffer, kernel->buffers) buffer_print(p, *buffer);
    EACH (ring, kernel->rings) {
        declare(p, "  ring", FIELD_RING, *ring, (*ring)->name);
        fields_print(p, ring_fields, *ring, "offset_bytes");
        extent_print(p, (*ring)->offset_bytes, 2 * (int64_t)sizeof(uint64_t) * (*ring)->stages);
    }
    EACH (map, kernel->maps) map_print(p, *map);
    if (kernel->body) ops_print(p, kernel->body, 2);
    SAY(p, "}\n");
}

void pin_print(Text *out, const Pin *pin) {
    if (pin->site) text_printf(out, "%s.", pin->site);
    text_printf(out, "%s = ", pin->knob);
    if (pin->word) return text_printf(out, "%s", pin->word);
    if (pin->count != 1) text_printf(out, "(");
    for (int i = 0; i < pin->count; i++) text_printf(out, "%s%" PRId64, comma(i), pin->numbers[i]);
    if (pin->count != 1) text_printf(out, ")");
}

void pins_print(Text *out, Pins pins) {
    EACH (pin, pins) {
        if (pin != pins.at) text_printf(out, "; ");
        pin_print(out, pin);
    }
}

static void schedule_print(Printer *p, const ScheduleBlock *schedule) {
    SAY(p, "schedule");
    if (schedule->on) SAY(p, " on %s", schedule->on->name);
    if (schedule->when) {
        SAY(p, " when ");
        expression_print(p, schedule->when);
    }
    SAY(p, " {\n");
    EACH (pin, schedule->pins) {
        SAY(p, "  ");
        pin_print(p->out, pin);
        span_print(p, pin->span);
        SAY(p, "\n");
    }
    SAY(p, "}\n");
}

static void declaration_end(Printer *p, const Field *fields, const void *owner, const char *always, Span span) {
    fields_print(p, fields, owner, always);
    span_print(p, span);
    SAY(p, "\n");
}

static void param_print(Printer *p, const Param *param) {
    declare(p, access_names[param->access], FIELD_PARAM, param, param->name);
    SAY(p, ": %s", elem_name(param->elem));
    for (int i = 0; i < param->rank; i++) {
        SAY(p, i ? ", " : "[");
        expression_print(p, param->shape[i]);
    }
    if (param->rank) SAY(p, "]");
    declaration_end(p, param_fields, param, p->module->target && param->rank ? "unit_axis" : NULL, param->span);
}

static void whole_print(Printer *p) {
    const Module *m = p->module;
    SAY(p, "%s %s", m->target ? "tir" : "hir", name_clean(p->out->arena, m->name));
    SAY(p, "%s%s\n", m->target ? " on " : "", m->target ? m->target->name : "");
    EACH (dim, m->dims) {
        declare(p, "dim", FIELD_DIM, *dim, (*dim)->name);
        declaration_end(p, dim_fields, *dim, NULL, (*dim)->span);
    }
    EACH (param, m->params) param_print(p, *param);
    EACH (condition, m->conditions) {
        SAY(p, "where ");
        expression_print(p, condition->holds);
        span_print(p, condition->span);
        SAY(p, "\n");
    }
    EACH (loop, m->loops) {
        declare(p, "loop", FIELD_LOOP, *loop, (*loop)->name);
        declaration_end(p, loop_fields, *loop, NULL, (*loop)->span);
    }
    if (m->product.tile.count) {
        SAY(p, "product");
        declaration_end(p, product_fields, &m->product, NULL, (Span){0});
    }
    EACH (schedule, m->schedules) schedule_print(p, schedule);
    EACH (kernel, m->kernels)
        if ((*kernel)->body) layouts_declare(p, (*kernel)->body);
    EACH (kernel, m->kernels) kernel_print(p, *kernel);
}

void module_print(Text *out, const Module *module) { whole_print(&(Printer){out, module}); }

const char *op_text(Arena *arena, const Module *module, const Op *op) {
    Printer p = {&(Text){arena}, module, .wanted = op, .wanted_text = op_info[op->kind].name};
    whole_print(&p);
    return p.wanted_text;
}
