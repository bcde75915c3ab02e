/* Reads printed HIR or TIR (docs/ir.md) back into a module, and verifies it. Reading stops at the first mistake. */
#include "frontend/read_ir.h"
#include "frontend/frontend.h"
#include "ir/verify.h"

enum { MAX_BLOCK_DEPTH = 512 };

static Reader reader_start(Compiler *c) {
    Reader r = {c, c->source, c->source, c->source, 1};
    read_blank_lines(&r);
    return r;
}

bool frontend_is_ir(const Compiler *c) {
    if (!c->source) return false;
    Reader r = reader_start((Compiler *)c); /* trying a word records nothing */
    return read_try(&r, "hir") || read_try(&r, "tir");
}

static const char *read_value_name(Reader *r) { return read_expect(r, "%") ? read_word(r, "a value's name") : NULL; }

static void value_bind(Reader *r, const char *name, Value *value) {
    *map_slot(r->c->arena, &r->values, name, strlen(name)) = value;
}

static bool read_operands(Reader *r, Op *op) {
    if (read_peek(r) != '%') return true;
    EACH_ITEM (r) {
        const char *name = read_value_name(r);
        if (!name) return false;
        Value *value = map_get(&r->values, name, strlen(name));
        if (!value) return READ_ERROR(r, "`%%%s` has not been defined", name);
        PUSH(r->c->arena, op->operands, value);
    }
    return true;
}

/* block_open: ("(" "%" name ":" type, ... ")")? "{" */
static bool read_block_open(Reader *r, Block *block) {
    if (read_try(r, "(")) {
        EACH_ITEM (r) {
            const char *name = read_value_name(r);
            Type type;
            if (!name || !read_expect(r, ":") || !read_type(r, &type)) return false;
            value_bind(r, name, build_arg(&r->builder, block, type));
        }
        if (!read_expect(r, ")")) return false;
    }
    return read_expect(r, "{");
}

static bool read_op(Reader *r, Block *block);

static bool read_ops(Reader *r, Block *block) {
    if (++r->depth > MAX_BLOCK_DEPTH) return READ_ERROR(r, "blocks nest at most %d deep", MAX_BLOCK_DEPTH);
    while (!read_try(r, "}"))
        if (!read_op(r, block)) return false;
    r->depth--;
    return true;
}

static bool read_op_kind(Reader *r, OpKind *out) {
    const char *name = read_word(r, "an op");
    for (int kind = 0; name && kind < OP_COUNT; kind++)
        if (!strcmp(op_info[kind].name, name)) return *out = (OpKind)kind, true;
    return name && READ_ERROR(r, "there is no op `%s`", name);
}

/* head: (number | operands) fields (":" type, ...)?   A number is read last, once its type is known. */
static bool read_op_head(Reader *r, Op *op, int result_count) {
    const char *number = (read_peek(r), r->at);
    if (op->kind == OP_CONST) r->at += strcspn(r->at, " \t:\r\n#");
    if (!read_operands(r, op) || !read_fields(r, op_fields, &op->attrs)) return false;
    for (int i = 0; i < result_count; i++) {
        Type type;
        if (!read_expect(r, i ? "," : ":") || !read_type(r, &type)) return false;
        build_result(&r->builder, op, type);
    }
    if (op->kind != OP_CONST || !result_count) return true;
    Reader back = *r;
    back.at = number;
    return read_number(&back, op_result(op)->type.elem, &op->attrs.number);
}

/* rest: block_open? span? NEWLINE (ops "}" ("else" block_open NEWLINE ops "}")? NEWLINE)? */
static bool read_op_rest(Reader *r, Op *op) {
    bool has_block = read_peek(r) == '(' || read_peek(r) == '{';
    if (has_block && !read_block_open(r, build_block(&r->builder, op))) return false;
    r->has_spans |= read_peek(r) == '@';
    if (!read_span(r, &op->span) || !read_line_end(r)) return false;
    r->builder.span = op->span;
    if (!has_block) return true;
    if (!read_ops(r, op->blocks[0])) return false;
    if (read_try(r, "else") &&
        !(read_block_open(r, build_block(&r->builder, op)) && read_line_end(r) && read_ops(r, op->blocks[1])))
        return false;
    return read_line_end(r);
}

/* op: ("%" name, ... "=")? kind head rest */
static bool read_op(Reader *r, Block *block) {
    Arena *arena = r->c->arena;
    VEC(const char *) names = {0};
    if (read_peek(r) == '%') {
        EACH_ITEM (r) {
            PUSH(arena, names, read_value_name(r));
            if (!names.at[names.count - 1]) return false;
        }
        if (!read_expect(r, "=")) return false;
    }
    OpKind kind = OP_YIELD;
    if (!read_op_kind(r, &kind)) return false;
    Span place = reader_place(r);
    if (!r->has_spans) r->builder.span = place;
    r->builder.block = block;
    Op *op = build_op(&r->builder, kind, NO_VALUES, NULL);
    *map_slot(arena, &r->places, &op, sizeof op) = arena_copy(arena, &place, sizeof place);
    if (!read_op_head(r, op, names.count) || !read_op_rest(r, op)) return false;
    for (int i = 0; i < names.count; i++) value_bind(r, names.at[i], op->results.at[i]);
    return true;
}

/* buffer: "buffer" name ":" type fields */
static bool read_buffer(Reader *r, Kernel *kernel) {
    Buffer *buffer = NEW(r->c->arena, Buffer);
    Type type;
    PUSH(r->c->arena, kernel->buffers, buffer);
    if (!(buffer->name = read_new_name(r, FIELD_BUFFER, buffer)) || !read_expect(r, ":") || !read_type(r, &type))
        return false;
    buffer->elem = type.elem;
    buffer->rank = type.rank;
    for (int i = 0; i < type.rank; i++) buffer->shape[i] = type.lens[i].size;
    return read_fields(r, buffer_fields, buffer);
}

/* ring: "ring" name fields */
static bool read_ring(Reader *r, Kernel *kernel) {
    Ring *ring = NEW(r->c->arena, Ring);
    PUSH(r->c->arena, kernel->rings, ring);
    return (ring->name = read_new_name(r, FIELD_RING, ring)) && read_fields(r, ring_fields, ring);
}

/* map: "map" name ":" param "[" box "@" axis, ... "]" fields */
static bool read_map(Reader *r, Kernel *kernel) {
    TensorMap *map = NEW(r->c->arena, TensorMap);
    PUSH(r->c->arena, kernel->maps, map);
    if (!(map->name = read_new_name(r, FIELD_MAP, map)) || !read_expect(r, ":") ||
        !(map->param = read_name(r, FIELD_PARAM)) || !read_expect(r, "["))
        return false;
    EACH_ITEM (r) {
        if (map->rank == COUNT(map->axes)) return READ_ERROR(r, "a map has at most %d axes", map->rank);
        int at = map->rank++;
        if (!read_int(r, &map->box[at]) || !read_expect(r, "@") || !read_int(r, &map->axes[at])) return false;
    }
    return read_expect(r, "]") && read_fields(r, map_fields, map);
}

/* kernel: "kernel" name fields "{" NEWLINE ((buffer | ring | map) NEWLINE)* ops "}" */
static bool read_kernel(Reader *r, Module *m) {
    Kernel *kernel = NEW(r->c->arena, Kernel);
    PUSH(r->c->arena, m->kernels, kernel);
    r->values = r->names[FIELD_BUFFER] = r->names[FIELD_RING] = r->names[FIELD_MAP] = (Map){0};
    bool ok = (kernel->name = read_word(r, "a name")) && read_fields(r, kernel_fields, kernel) && read_expect(r, "{");
    while (ok && read_line_end(r)) {
        if (read_try(r, "buffer")) ok = read_buffer(r, kernel);
        else if (read_try(r, "ring")) ok = read_ring(r, kernel);
        else if (read_try(r, "map")) ok = read_map(r, kernel);
        else return read_ops(r, kernel->body = build_block(&r->builder, NULL));
    }
    return false;
}

static bool read_target(Reader *r, const Target **out) {
    const char *name = read_word(r, "a target");
    return name && ((*out = target_find(name)) || READ_ERROR(r, "there is no target `%s`", name));
}

static bool read_pin_value(Reader *r, Pin *pin) {
    if (read_try(r, "(")) {
        EACH_ITEM (r) {
            if (pin->count == COUNT(pin->numbers)) return READ_ERROR(r, "a tuple has at most %d numbers", pin->count);
            if (!read_int64(r, &pin->numbers[pin->count++])) return false;
        }
        return read_expect(r, ")");
    }
    if (*r->at == '-' || (*r->at >= '0' && *r->at <= '9')) return read_int64(r, &pin->numbers[pin->count++]);
    return (pin->word = read_word(r, "a word, an integer or a tuple"));
}

/* schedule: "schedule" ("on" target)? ("when" expr)? "{" NEWLINE ((site ".")? knob "=" value span? NEWLINE)* "}" */
static bool read_schedule(Reader *r, Module *m) {
    ScheduleBlock schedule = {0};
    if (read_try(r, "on") && !read_target(r, &schedule.on)) return false;
    if (read_try(r, "when") && !(schedule.when = read_expr(r))) return false;
    if (!read_expect(r, "{") || !read_line_end(r)) return false;
    while (!read_try(r, "}")) {
        Pin pin = {.knob = read_word(r, "a knob")};
        if (!pin.knob || !read_expect(r, "=") || !read_pin_value(r, &pin) || !read_span(r, &pin.span) ||
            !read_line_end(r))
            return false;
        const char *dot = strrchr(pin.knob, '.');
        if (dot) {
            pin.site = arena_strndup(r->c->arena, pin.knob, dot - pin.knob);
            pin.knob = dot + 1;
        }
        PUSH(r->c->arena, schedule.pins, pin);
    }
    PUSH(r->c->arena, m->schedules, schedule);
    return true;
}

/* param: access name ":" elem ("[" expr, ... "]")? fields span? */
static bool read_param(Reader *r, Module *m, Access access) {
    Param *param = NEW(r->c->arena, Param);
    *param = (Param){read_new_name(r, FIELD_PARAM, param), m->params.count, .access = access};
    PUSH(r->c->arena, m->params, param);
    if (!param->name || !read_expect(r, ":") || !read_elem(r, &param->elem)) return false;
    if (read_try(r, "[")) {
        EACH_ITEM (r) {
            if (param->rank == MAX_RANK) return READ_ERROR(r, "a tensor has at most %d axes", MAX_RANK);
            if (!(param->shape[param->rank++] = read_expr(r))) return false;
        }
        if (!read_expect(r, "]")) return false;
        if (m->target) param->facts.unit_axis = NO_AXIS;
    }
    return read_fields(r, param_fields, param) && read_span(r, &param->span);
}

static bool read_dim(Reader *r, Module *m) {
    Dim *dim = NEW(r->c->arena, Dim);
    *dim = (Dim){read_new_name(r, FIELD_DIM, dim), m->dims.count};
    PUSH(r->c->arena, m->dims, dim);
    return dim->name && read_fields(r, dim_fields, dim) && read_span(r, &dim->span);
}

static bool read_loop(Reader *r, Module *m) {
    Loop *loop = NEW(r->c->arena, Loop);
    *loop = (Loop){read_new_name(r, FIELD_LOOP, loop), m->loops.count};
    PUSH(r->c->arena, m->loops, loop);
    return loop->name && read_fields(r, loop_fields, loop) && read_span(r, &loop->span);
}

static bool read_condition(Reader *r, Module *m) {
    Condition condition = {read_expr(r)};
    if (!condition.holds || !read_span(r, &condition.span)) return false;
    PUSH(r->c->arena, m->conditions, condition);
    return true;
}

static bool read_named_layout(Reader *r) {
    Layout *named = NEW(r->c->arena, Layout);
    const Layout *layout = read_new_name(r, FIELD_LAYOUT, named) && read_expect(r, "=") ? read_layout(r) : NULL;
    if (layout) *named = *layout;
    return layout;
}

static bool read_declaration(Reader *r, Module *m) {
    for (int access = 0; access < COUNT(access_names); access++)
        if (read_try(r, access_names[access])) return read_param(r, m, (Access)access);
    if (read_try(r, "dim")) return read_dim(r, m);
    if (read_try(r, "loop")) return read_loop(r, m);
    if (read_try(r, "where")) return read_condition(r, m);
    if (read_try(r, "schedule")) return read_schedule(r, m);
    if (read_try(r, "product")) return read_fields(r, product_fields, &m->product);
    if (read_try(r, "layout")) return read_named_layout(r);
    return read_try(r, "kernel") ? read_kernel(r, m) : READ_ERROR(r, "expected a declaration");
}

/* module: ("hir" name | "tir" name "on" target) NEWLINE (declaration NEWLINE)* */
static bool read_module(Reader *r, Module *m) {
    bool tir = read_try(r, "tir");
    if ((!tir && !read_expect(r, "hir")) || !(m->name = read_word(r, "a name"))) return false;
    if (tir && !(read_expect(r, "on") && read_target(r, &m->target))) return false;
    while (read_line_end(r)) {
        if (!*r->at) return m->kernels.count || READ_ERROR(r, "expected a kernel");
        if (!read_declaration(r, m)) break;
    }
    return false;
}

static Module *read_ir(Compiler *c, bool finished) {
    Module *module = NEW(c->arena, Module);
    Reader r = reader_start(c);
    r.builder = (Builder){c->arena, module};
    if (!read_module(&r, module)) return NULL;
    const Op *op;
    const char *rule = verify_rules(c->arena, module, finished, &op);
    if (!rule) return module;
    if (op)
        diag_error(c, *(Span *)map_get(&r.places, &op, sizeof op), "in this `%s`: %s", op_info[op->kind].name, rule);
    else diag_error(c, (Span){0}, "%s", rule);
    return NULL;
}

Module *frontend_read_ir(Compiler *c) { return read_ir(c, true); }

Module *frontend_read_unfinished_ir(Compiler *c) { return read_ir(c, false); }
