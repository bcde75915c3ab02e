/* Reads a PTX module: its directives, variables and entries. */
#include "runtime/sim/parser.h"

enum { MAX_SCOPE_DEPTH = 64, MAX_PARAM_BYTES = 32764, MAX_LOCAL_BYTES = 512 << 10 };

static const struct {
    const char *name;
    uint32_t shared_limit;
} targets[] = {
    {"sm_75", 65536},   {"sm_80", 166912},  {"sm_86", 101376},   {"sm_89", 101376},  {"sm_90", 232448},
    {"sm_90a", 232448}, {"sm_100", 232448}, {"sm_100a", 232448}, {"sm_120", 101376}, {"sm_120a", 101376},
};

typedef struct {
    PtxToken name;
    SimType type;
    uint32_t alignment;
    uint64_t bytes;
    bool unsized;
} Variable;

static void skip_line(PtxParser *p, int line) {
    while (p->token.kind != TOKEN_END && p->token.line == line) ptx_advance(p);
}

/* Skips up to the end of a declaration or of a braced body. */
static void skip_item(PtxParser *p) {
    for (int depth = 0;;) {
        if (p->token.kind == TOKEN_END) ptx_unexpected(p, "`}`");
        PtxToken token = ptx_advance(p);
        depth += ptx_token_is(token, "{") - ptx_token_is(token, "}");
        if (depth <= 0 && (ptx_token_is(token, "}") || ptx_token_is(token, ";"))) return;
    }
}

static SimType type_directive(PtxParser *p) {
    SimType type = p->token.at[0] == '.' ? sim_type_named(p->token.at + 1, p->token.length - 1) : T_NONE;
    if (!type) ptx_unexpected(p, "a type that the simulator knows");
    ptx_advance(p);
    return type;
}

static uint32_t alignment(PtxParser *p) {
    if (!ptx_accept(p, ".align")) return 1;
    uint32_t bytes = ptx_count(p);
    if (!bytes || bytes & (bytes - 1) || bytes > 1 << 16) ptx_error(p, "%u is not a valid alignment", bytes);
    return bytes;
}

/* variable: ('.align' n)? type ('.ptr' space? ('.align' n)?)? name ('[' n? ']')* */
static Variable variable(PtxParser *p) {
    Variable v = {.alignment = alignment(p)};
    v.type = type_directive(p);
    v.bytes = ceil_div(sim_types[v.type].bits, 8);
    v.alignment = MAX(v.alignment, v.bytes);
    if (ptx_accept(p, ".ptr")) {
        if (p->token.at[0] == '.' && !ptx_token_is(p->token, ".align")) ptx_advance(p);
        alignment(p);
    }
    v.name = ptx_word(p);
    while (ptx_accept(p, "[")) {
        v.unsized = ptx_token_is(p->token, "]");
        v.bytes *= v.unsized ? 0 : ptx_count(p);
        if (v.bytes >> 30) ptx_error(p, "`%.*s` is too large", v.name.length, v.name.at);
        ptx_expect(p, "]");
    }
    return v;
}

/* Gives the variable the next place in a space that has `*used` bytes so far. */
static uint32_t place_variable(PtxParser *p, Variable v, uint32_t *used, uint32_t limit) {
    uint32_t offset = round_up(*used, v.alignment);
    if (offset + v.bytes > limit)
        ptx_error(p, "`%.*s` does not fit in its space's %u bytes", v.name.length, v.name.at, limit);
    *used = offset + v.bytes;
    ptx_declare(p, p->scope, v.name, NAME_ADDRESS)->value = offset;
    return offset;
}

static void shared_declaration(PtxParser *p) {
    Variable v = variable(p);
    PtxName *name = ptx_declare(p, p->scope, v.name, NAME_SHARED);
    name->value = v.bytes;
    name->alignment = v.alignment;
    name->dynamic = v.unsized;
    ptx_expect(p, ";");
}

/* global: variable ('=' (number | '{' number, ... '}'))? ';' */
static void global_declaration(PtxParser *p) {
    Variable v = variable(p);
    uint64_t address, size = ceil_div(sim_types[v.type].bits, 8), offset = 0;
    if (sim_alloc(p->sim, v.bytes, &address)) arena_no_memory(p->arena);
    PUSH(p->arena, p->module->globals, address);
    sim_fill(p->sim, address, 0, v.bytes);
    ptx_declare(p, p->scope, v.name, NAME_ADDRESS)->value = address;
    if (ptx_accept(p, "=")) {
        bool braced = ptx_accept(p, "{");
        do {
            uint64_t value = ptx_literal(p, v.type == T_F64 ? T_F64 : T_F32);
            if (sim_write(p->sim, address + offset, &value, size)) ptx_error(p, "too many initial values");
            offset += size;
        } while (ptx_accept(p, ","));
        if (braced) ptx_expect(p, "}");
    }
    ptx_expect(p, ";");
}

/* registers: '.reg' type (name ('<' n '>')?), ... ';' */
static void register_declaration(PtxParser *p, SimType type) {
    do {
        PtxToken word = ptx_word(p);
        bool is_range = word.at[word.length] == '<';
        PtxName *name = ptx_declare(p, p->scope, word, is_range ? NAME_RANGE : NAME_REGISTER);
        name->type = type;
        if (is_range) {
            ptx_advance(p);
            name->value = ptx_count(p);
            ptx_expect(p, ">");
        }
    } while (ptx_accept(p, ","));
    ptx_expect(p, ";");
}

static void file_directive(PtxParser *p, int line) {
    int number = (int)ptx_count(p);
    const char *name = ptx_string(p);
    if (p->token.kind == TOKEN_STRING) name = ptx_string(p); /* the first was its directory */
    *map_slot(p->arena, &p->module->files, &number, sizeof number) = (void *)name;
    skip_line(p, line);
}

static void location_directive(PtxParser *p, int line) {
    int file = (int)ptx_count(p), source_line = (int)ptx_count(p);
    /* Line 0 marks code that LLVM merged or made up; the line before is the best guess. */
    if (source_line) p->source_file = file, p->source_line = source_line;
    skip_line(p, line);
}

static void label(PtxParser *p, PtxToken word) {
    PtxName *name = ptx_declare(p, p->scope, word, NAME_LABEL);
    name->value = p->kernel->code.count;
    if (!ptx_accept(p, ".branchtargets")) return;
    do PUSH(p->arena, name->targets, ptx_word(p));
    while (ptx_accept(p, ","));
    ptx_expect(p, ";");
}

static void body_directive(PtxParser *p, PtxToken word) {
    if (ptx_token_is(word, ".loc")) {
        location_directive(p, word.line);
    } else if (ptx_token_is(word, ".reg")) {
        register_declaration(p, type_directive(p));
    } else if (word.length > 5 && !memcmp(word.at, ".reg.", 5) && sim_type_named(word.at + 5, word.length - 5)) {
        register_declaration(p, sim_type_named(word.at + 5, word.length - 5));
    } else if (ptx_token_is(word, ".shared")) {
        shared_declaration(p);
    } else if (ptx_token_is(word, ".local")) {
        place_variable(p, variable(p), &p->kernel->local_bytes, MAX_LOCAL_BYTES);
        ptx_expect(p, ";");
    } else if (ptx_token_is(word, ".pragma")) {
        skip_item(p);
    } else if (ptx_token_is(word, ".param")) {
        ptx_error(p, "the simulator does not know `call` and its `.param`: inline every function");
    } else {
        ptx_error(p, "the simulator does not know `%.*s`", word.length, word.at);
    }
}

static void open_scope(PtxParser *p) {
    PtxScope *scope = NEW(p->arena, PtxScope);
    scope->parent = p->scope;
    p->scope = scope;
}

/* body: '{' (body | directive | label ':' | instruction)* '}' */
static void body(PtxParser *p) {
    ptx_expect(p, "{");
    for (int depth = 1; depth;) {
        if (ptx_accept(p, "{")) {
            if (++depth > MAX_SCOPE_DEPTH) ptx_error(p, "braces nest more than %d deep", MAX_SCOPE_DEPTH);
            open_scope(p);
        } else if (ptx_accept(p, "}")) {
            depth--;
            p->scope = p->scope->parent;
        } else if (!ptx_accept(p, ";")) {
            PtxToken first = ptx_token_is(p->token, "@") ? ptx_advance(p) : ptx_word(p);
            if (first.at[0] == '.') body_directive(p, first);
            else if (ptx_accept(p, ":")) label(p, first);
            else ptx_instruction(p, first);
        }
    }
}

static void extents(PtxParser *p, uint32_t out[3]) {
    for (int axis = 0; axis < 3; axis++) out[axis] = axis == 0 || ptx_accept(p, ",") ? ptx_count(p) : 1;
}

static void entry_attributes(PtxParser *p, SimKernel *kernel) {
    while (p->token.kind == TOKEN_WORD) {
        if (ptx_accept(p, ".reqntid")) extents(p, kernel->required_block);
        else if (ptx_accept(p, ".maxntid")) extents(p, kernel->max_block);
        else if (ptx_accept(p, ".reqnctapercluster")) extents(p, kernel->required_cluster);
        else if (ptx_accept(p, ".maxnreg")) kernel->max_registers = ptx_count(p);
        else if (ptx_accept(p, ".minnctapersm")) kernel->min_ctas = ptx_count(p);
        else if (ptx_accept(p, ".maxclusterrank")) ptx_count(p);
        else if (ptx_accept(p, ".pragma")) skip_item(p);
        else if (!ptx_accept(p, ".explicitcluster")) ptx_unexpected(p, "an attribute that the simulator knows");
    }
}

/* entry: '.entry' name ('(' ('.param' variable), ... ')')? attribute* body */
static void entry(PtxParser *p) {
    if (!p->module->shared_limit) ptx_error(p, "`.target` must come before the first entry");
    SimKernel *kernel = p->kernel = NEW(p->arena, SimKernel);
    PtxToken name = ptx_word(p);
    *kernel = (SimKernel){p->module, arena_strndup(p->arena, name.at, name.length), .rows = FIRST_FREE_ROW,
                          .dynamic_alignment = 16};
    *map_slot(p->arena, &p->module->kernels, name.at, name.length) = kernel;
    p->fixed_rows = (Map){0};
    p->source_line = 0;
    open_scope(p);
    if (ptx_accept(p, "(") && !ptx_accept(p, ")")) {
        do {
            ptx_expect(p, ".param");
            Variable v = variable(p);
            PUSH(p->arena, kernel->params,
                 (SimParam){place_variable(p, v, &kernel->param_bytes, MAX_PARAM_BYTES), v.bytes});
        } while (ptx_accept(p, ","));
        ptx_expect(p, ")");
    }
    entry_attributes(p, kernel);
    body(p);
    PUSH(
        p->arena, kernel->code,
        (Instr){
            .flow = FLOW_EXIT, .spelling = "ret", .ptx_line = p->line, .file = p->source_file, .line = p->source_line});
    ptx_resolve_labels(p);
    sim_find_joins(p->arena, kernel);
    sim_find_watched(p->arena, kernel);
}

static void target_directive(PtxParser *p, int line) {
    for (int i = 0; i < COUNT(targets); i++)
        if (ptx_token_is(p->token, targets[i].name)) p->module->shared_limit = targets[i].shared_limit;
    if (!p->module->shared_limit) ptx_unexpected(p, "a target that the simulator knows");
    skip_line(p, line);
}

static void module_item(PtxParser *p) {
    int line = p->token.line;
    if (ptx_accept(p, ".visible") || ptx_accept(p, ".extern") || ptx_accept(p, ".weak")) return;
    if (ptx_accept(p, ".version")) ptx_advance(p);
    else if (ptx_accept(p, ".address_size")) ptx_expect(p, "64");
    else if (ptx_accept(p, ".target")) target_directive(p, line);
    else if (ptx_accept(p, ".file")) file_directive(p, line);
    else if (ptx_accept(p, ".entry")) entry(p);
    else if (ptx_accept(p, ".shared")) shared_declaration(p);
    else if (ptx_accept(p, ".global") || ptx_accept(p, ".const")) global_declaration(p);
    else if (ptx_accept(p, ".func") || ptx_accept(p, ".section") || ptx_accept(p, ".pragma")) skip_item(p);
    else ptx_unexpected(p, "a directive that the simulator knows");
}

void sim_parse(Sim *sim, SimModule *module, const char *text, size_t length) {
    PtxParser p = {sim, module, &module->arena, arena_strndup(&module->arena, text, length), .line = 1};
    if (!strncmp(p.next, "\xEF\xBB\xBF", 3)) p.next += 3;
    sim_index_opcodes(p.arena, &p.opcodes);
    open_scope(&p);
    ptx_advance(&p);
    while (p.token.kind != TOKEN_END) module_item(&p);
}
