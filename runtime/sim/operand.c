/* Reads one PTX instruction, giving each register, constant and symbol its rows. */
#include "runtime/sim/parser.h"

enum { MAX_OPERANDS = 512, MAX_ROWS = 1 << 21 };

PtxName *ptx_declare(PtxParser *p, PtxScope *scope, PtxToken name, PtxNameKind kind) {
    /* A range such as %r<9> is filed with its `<`, apart from a plain %r. */
    void **slot = map_slot(p->arena, &scope->names, name.at, name.length + (kind == NAME_RANGE));
    if (*slot) ptx_error(p, "`%.*s` is declared twice", name.length, name.at);
    PtxName *declared = *slot = NEW(p->arena, PtxName);
    declared->kind = kind;
    return declared;
}

static PtxName *ptx_find(PtxScope *scope, PtxToken name) {
    for (; scope; scope = scope->parent) {
        PtxName *found = map_get(&scope->names, name.at, name.length);
        if (found) return found;
    }
    return NULL;
}

/* Declares a member of a range, such as %r7 of %r<9>, at its first use. */
static PtxName *range_member(PtxParser *p, PtxScope *scope, PtxToken name) {
    char key[64];
    int stem = name.length;
    uint64_t number = 0;
    while (stem && name.at[stem - 1] >= '0' && name.at[stem - 1] <= '9') stem--;
    if (stem == name.length || stem >= COUNT(key) || name.length - stem > 9) return NULL;
    for (int i = stem; i < name.length; i++) number = 10 * number + (name.at[i] - '0');
    memcpy(key, name.at, stem);
    key[stem] = '<';
    const PtxName *range = map_get(&scope->names, key, stem + 1);
    if (!range || number >= range->value) return NULL;
    PtxName *member = ptx_declare(p, scope, name, NAME_REGISTER);
    member->type = range->type;
    return member;
}

static PtxName *find_value(PtxParser *p, PtxToken name) {
    for (PtxScope *scope = p->scope; scope; scope = scope->parent) {
        PtxName *found = map_get(&scope->names, name.at, name.length);
        if (found || (found = range_member(p, scope, name))) return found;
    }
    return NULL;
}

static uint32_t new_row(PtxParser *p) {
    if (p->kernel->rows == MAX_ROWS) ptx_error(p, "the kernel uses more than %d registers", MAX_ROWS);
    return p->kernel->rows++;
}

static uint32_t fixed_row(PtxParser *p, SimFixedKind kind, uint32_t value) {
    if (kind == FIXED_CONSTANT && !value) return ROW_ZERO;
    uint32_t key[] = {kind, value};
    void **slot = map_slot(p->arena, &p->fixed_rows, key, sizeof key);
    if (!*slot) {
        *slot = (void *)(uintptr_t)new_row(p);
        PUSH(p->arena, p->kernel->fixed, (SimFixed){(uint32_t)(uintptr_t)*slot, kind, value});
    }
    return (uint32_t)(uintptr_t)*slot;
}

static SimOperand constant(PtxParser *p, uint64_t value, SimOperandKind kind) {
    return (SimOperand){fixed_row(p, FIXED_CONSTANT, (uint32_t)value), fixed_row(p, FIXED_CONSTANT, value >> 32),
                        kind == OPERAND_IMMEDIATE ? (int64_t)value : 0, kind};
}

static SimOperand shared_variable(PtxParser *p, const PtxName *name) {
    SimKernel *kernel = p->kernel;
    if (name->dynamic) {
        kernel->dynamic_alignment = MAX(kernel->dynamic_alignment, name->alignment);
        return (SimOperand){fixed_row(p, FIXED_DYNAMIC_SHARED, 0), .kind = OPERAND_FIXED};
    }
    int64_t offset = round_up(kernel->static_shared_bytes, name->alignment);
    if (offset + name->value > p->module->shared_limit) ptx_error(p, "the kernel declares too much shared memory");
    kernel->static_shared_bytes = offset + name->value;
    return (SimOperand){fixed_row(p, FIXED_STATIC_SHARED, offset), .kind = OPERAND_FIXED};
}

static SimOperand named_operand(PtxParser *p, PtxName *name) {
    if (name->owner == p->kernel) return name->operand;
    name->owner = p->kernel;
    if (name->kind == NAME_SHARED) return name->operand = shared_variable(p, name);
    if (name->kind == NAME_ADDRESS) return name->operand = constant(p, name->value, OPERAND_FIXED);
    name->operand.lo = new_row(p);
    name->operand.hi = sim_types[name->type].bits > 32 ? new_row(p) : ROW_ZERO;
    name->operand.is_predicate = name->type == T_PRED;
    return name->operand;
}

static bool special_register(PtxParser *p, PtxToken word, SimOperand *out) {
#define SPECIAL_NAME(id, name) name,
    static const char *const names[] = {SIM_SPECIALS(SPECIAL_NAME)};
    char last = word.at[word.length - 1];
    bool has_axis = word.length > 2 && word.at[word.length - 2] == '.' && last >= 'x' && last <= 'z';
    word.length -= has_axis ? 2 : 0;
    for (int kind = 0; kind < COUNT(names); kind++) {
        if (!ptx_token_is(word, names[kind]) || has_axis != (kind < FIXED_LANEID)) continue;
        *out = (SimOperand){fixed_row(p, kind, has_axis ? last - 'x' : 0), .kind = OPERAND_FIXED};
        return true;
    }
    return false;
}

static SimOperand operand(PtxParser *p, const Instr *in) {
    if (p->token.kind != TOKEN_WORD && !ptx_token_is(p->token, "!")) {
        bool is_f64 =
            p->token.kind == TOKEN_NUMBER && memchr(p->token.at, '.', p->token.length) && strstr(in->spelling, ".f64");
        return constant(p, ptx_literal(p, is_f64 ? T_F64 : T_F32), OPERAND_IMMEDIATE);
    }
    bool negated = ptx_accept(p, "!");
    PtxToken word = ptx_word(p);
    SimOperand result = {ROW_SINK, ROW_SINK};
    PtxName *name = find_value(p, word);
    if (name && name->kind != NAME_LABEL) {
        result = named_operand(p, name);
    } else if (!ptx_token_is(word, "_") && !special_register(p, word, &result)) {
        PUSH(p->arena, p->label_uses, (PtxLabelUse){word, p->scope, p->kernel->code.count});
        result = (SimOperand){.kind = OPERAND_LABEL};
    }
    result.negated = negated;
    return result;
}

static void push_operand(PtxParser *p, const Instr *in) {
    if (p->operands.count == MAX_OPERANDS) ptx_error(p, "an instruction has more than %d operands", MAX_OPERANDS);
    PUSH(p->arena, p->operands, operand(p, in));
}

/* list: operand | operand '|' operand | '{' operand, ... '}' */
static void list(PtxParser *p, const Instr *in) {
    bool braced = ptx_accept(p, "{");
    do push_operand(p, in);
    while (ptx_accept(p, braced ? "," : "|"));
    if (braced) ptx_expect(p, "}");
}

/* address: '[' operand ('+' number)* (',' list)? ']' */
static void address(PtxParser *p, const Instr *in) {
    push_operand(p, in);
    SimOperand *base = &p->operands.at[p->operands.count - 1];
    if (base->kind == OPERAND_IMMEDIATE) base->kind = OPERAND_FIXED, base->value = 0;
    while (ptx_accept(p, "+") || ptx_token_is(p->token, "-"))
        base->value = (int64_t)(base->value + ptx_literal(p, T_F32));
    if (ptx_accept(p, ",")) list(p, in);
    ptx_expect(p, "]");
}

static void arguments(PtxParser *p, Decoder *d) {
    Instr *in = d->in;
    p->operands.count = 0;
    while (!ptx_token_is(p->token, ";")) {
        if (in->args) ptx_expect(p, ",");
        if (in->args == MAX_ARGS) ptx_error(p, "`%s` has too many operands", in->spelling);
        if ((d->bracketed[in->args] = ptx_accept(p, "["))) address(p, in);
        else list(p, in);
        in->first[++in->args] = p->operands.count;
    }
    for (int k = in->args; k < MAX_ARGS; k++) in->first[k + 1] = p->operands.count;
    in->op = NEW_ARRAY(p->arena, SimOperand, MAX(p->operands.count + 1, 5));
    if (in->args) memcpy(in->op, p->operands.at, p->operands.count * sizeof *in->op);
}

static _Noreturn void undeclared(PtxParser *p, PtxToken name) {
    p->token = name;
    ptx_error(p, "`%.*s` is not declared, nor a special register that the simulator knows", name.length, name.at);
}

/* instruction: ('@' '!'? register)? opcode (argument, ...)? ';' */
void ptx_instruction(PtxParser *p, PtxToken first) {
    Instr in = {.ptx_line = first.line, .file = p->source_file, .line = p->source_line, .join = NO_PC, .spelling = ""};
    int uses_before = p->label_uses.count;
    if (ptx_token_is(first, "@")) {
        SimOperand guard = operand(p, &in);
        if (guard.kind != OPERAND_REGISTER) ptx_error(p, "a guard must be a declared predicate");
        in.guard = guard.lo;
        in.guard_negated = guard.negated;
        first = ptx_word(p);
    }
    in.spelling = arena_strndup(p->arena, first.at, first.length);
    if (!strncmp(in.spelling, "call", 4))
        ptx_error(p, "the simulator does not know `%s`: inline every function", in.spelling);
    Decoder d = {p->sim, p->kernel, &in};
    arguments(p, &d);
    if (p->label_uses.count > uses_before && strncmp(in.spelling, "br", 2) != 0)
        undeclared(p, p->label_uses.at[uses_before].name);
    sim_decode(&d, &p->opcodes);
    PUSH(p->arena, p->kernel->code, in);
    ptx_advance(p);
}

static const PtxName *find_label(PtxParser *p, PtxScope *scope, PtxToken name) {
    const PtxName *label = ptx_find(scope, name);
    if (!label || label->kind != NAME_LABEL) undeclared(p, name);
    return label;
}

void ptx_resolve_labels(PtxParser *p) {
    EACH (use, p->label_uses) {
        Instr *in = &p->kernel->code.at[use->pc];
        const PtxName *label = find_label(p, use->scope, use->name);
        in->target_count = MAX(label->targets.count, 1);
        in->targets = NEW_ARRAY(p->arena, int, in->target_count);
        in->targets[0] = (int)label->value;
        for (int i = 0; i < label->targets.count; i++)
            in->targets[i] = (int)find_label(p, use->scope, label->targets.at[i])->value;
    }
    p->label_uses.count = 0;
}
