/* Single LLVM instructions and inline PTX, value-numbered where they have no side effect. */
#include "backend/gen.h"

typedef enum { FORM_BINARY, FORM_FUSABLE, FORM_CAST, FORM_ICMP, FORM_FCMP, FORM_SELECT, FORM_PAIR, FORM_EXTRACT } Form;

/* The instruction with this description in the current block; the caller fills the slot if there is none. */
static Val *numbered(Gen *g, uintptr_t what, const void *type, Vals operands) {
    const void *key[7] = {LLVMGetInsertBlock(g->builder), (const void *)what, type};
    CHECK(g->arena, operands.count + 3 <= COUNT(key));
    for (int i = 0; i < operands.count; i++) key[3 + i] = operands.at[i];
    return (Val *)map_slot(g->arena, &g->numbered, key, (3 + operands.count) * sizeof *key);
}

static Val *numbered_form(Gen *g, Form form, int detail, const void *type, Vals operands) {
    return numbered(g, (uintptr_t)detail * 8 + form, type, operands);
}

Val const_i32(Gen *g, int64_t value) { return LLVMConstInt(g->i32, (uint32_t)value, false); }

Val const_like(Val like, int64_t value) {
    LLVMTypeRef type = LLVMTypeOf(like);
    return LLVMConstInt(type, (uint64_t)value & low_mask((int)LLVMGetIntTypeWidth(type)), false);
}

Val real_like(Val like, double value) { return LLVMConstReal(LLVMTypeOf(like), value); }

bool val_is_const(Val value, int64_t *out) {
    if (!LLVMIsAConstantInt(value)) return false;
    *out = LLVMConstIntGetSExtValue(value);
    return true;
}

Val ll_binary(Gen *g, LLVMOpcode opcode, Val a, Val b) {
    Val *slot = numbered_form(g, FORM_BINARY, opcode, NULL, VALS(a, b));
    if (!*slot) *slot = LLVMBuildBinOp(g->builder, opcode, a, b, "");
    return *slot;
}

Val ll_fusable(Gen *g, LLVMOpcode opcode, Val a, Val b) {
    Val *slot = numbered_form(g, FORM_FUSABLE, opcode, NULL, VALS(a, b));
    if (*slot) return *slot;
    *slot = LLVMBuildBinOp(g->builder, opcode, a, b, "");
    if (LLVMIsAInstruction(*slot)) LLVMSetFastMathFlags(*slot, LLVMFastMathAllowContract);
    return *slot;
}

Val ll_cast(Gen *g, LLVMOpcode opcode, Val value, LLVMTypeRef to) {
    Val *slot = numbered_form(g, FORM_CAST, opcode, to, VALS(value));
    if (!*slot) *slot = LLVMBuildCast(g->builder, opcode, value, to, "");
    return *slot;
}

Val ll_bitcast(Gen *g, Val value, LLVMTypeRef to) {
    if (LLVMIsABitCastInst(value)) value = LLVMGetOperand(value, 0);
    return LLVMTypeOf(value) == to ? value : ll_cast(g, LLVMBitCast, value, to);
}

Val ll_icmp(Gen *g, LLVMIntPredicate predicate, Val a, Val b) {
    Val *slot = numbered_form(g, FORM_ICMP, predicate, NULL, VALS(a, b));
    if (!*slot) *slot = LLVMBuildICmp(g->builder, predicate, a, b, "");
    return *slot;
}

Val ll_fcmp(Gen *g, LLVMRealPredicate predicate, Val a, Val b) {
    Val *slot = numbered_form(g, FORM_FCMP, predicate, NULL, VALS(a, b));
    if (!*slot) *slot = LLVMBuildFCmp(g->builder, predicate, a, b, "");
    return *slot;
}

Val ll_isnan(Gen *g, Val value) { return ll_fcmp(g, LLVMRealUNO, value, value); }

/* A thread has seven predicate registers, so a comparison made in another block is cheaper to repeat than to keep. */
static Val compared_here(Gen *g, Val value) {
    if (!LLVMIsAICmpInst(value) || LLVMGetInstructionParent(value) == LLVMGetInsertBlock(g->builder)) return value;
    Val sides[2];
    for (int i = 0; i < 2; i++) {
        int64_t constant;
        Val base = int_split(LLVMGetOperand(value, i), &constant);
        sides[i] = int_offset(g, base, constant);
    }
    return ll_icmp(g, LLVMGetICmpPredicate(value), sides[0], sides[1]);
}

Val ll_select(Gen *g, Val condition, Val then, Val otherwise) {
    int64_t known = 1;
    if (!condition || then == otherwise || val_is_const(condition, &known)) return known ? then : otherwise;
    condition = compared_here(g, condition);
    Val *slot = numbered_form(g, FORM_SELECT, 0, NULL, VALS(condition, then, otherwise));
    if (!*slot) *slot = LLVMBuildSelect(g->builder, condition, then, otherwise, "");
    return *slot;
}

static bool is_true(Val predicate) {
    int64_t known = 0;
    return !predicate || (val_is_const(predicate, &known) && known);
}

Val ll_both(Gen *g, Val a, Val b) {
    if (is_true(a)) return is_true(b) ? NULL : b;
    return is_true(b) || a == b ? a : ll_binary(g, LLVMAnd, a, b);
}

Val ll_pair(Gen *g, Val low, Val high) {
    Val *slot = numbered_form(g, FORM_PAIR, 0, NULL, VALS(low, high));
    if (*slot) return *slot;
    Val pair = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(low), 2));
    pair = LLVMBuildInsertElement(g->builder, pair, low, const_i32(g, 0), "");
    return *slot = LLVMBuildInsertElement(g->builder, pair, high, const_i32(g, 1), "");
}

Val ll_extract(Gen *g, Val vector, int index) {
    Val *slot = numbered_form(g, FORM_EXTRACT, index, NULL, VALS(vector));
    if (!*slot) *slot = LLVMBuildExtractElement(g->builder, vector, const_i32(g, index), "");
    return *slot;
}

Val ll_intrinsic(Gen *g, const char *name, LLVMTypeRef type, Vals args) {
    Val *declared = (Val *)map_slot(g->arena, &g->numbered, (const void *[]){name, type}, 2 * sizeof(void *));
    if (!*declared) {
        unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
        CHECK(g->arena, id);
        *declared = LLVMGetIntrinsicDeclaration(g->module, id, &type, LLVMIntrinsicIsOverloaded(id) ? 1 : 0);
    }
    Val callee = *declared, *slot = numbered(g, (uintptr_t)callee, NULL, args);
    if (!*slot) *slot = LLVMBuildCall2(g->builder, LLVMGlobalGetValueType(callee), callee, args.at, args.count, "");
    return *slot;
}

Val ll_math(Gen *g, const char *name, Vals args) { return ll_intrinsic(g, name, LLVMTypeOf(args.at[0]), args); }

static char constraint_of(const Gen *g, Val value) {
    LLVMTypeRef type = LLVMTypeOf(value);
    if (type == g->i1) return 'b';
    if (type == g->i16) return 'h';
    if (type == g->f32) return 'f';
    if (type == g->f64) return 'd';
    return type == g->i32 ? 'r' : 'l';
}

static void call_add_attribute(Gen *g, Val call, const char *name) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, LLVMCreateEnumAttribute(g->context, kind, 0));
}

static LLVMTypeRef *types_of(Gen *g, Vals values) {
    LLVMTypeRef *types = NEW_ARRAY(g->arena, LLVMTypeRef, values.count + 1);
    for (int i = 0; i < values.count; i++) types[i] = LLVMTypeOf(values.at[i]);
    return types;
}

static Val call_asm(Gen *g, const char *text, Vals results, Vals inputs, Val when, bool effects) {
    Text constraints = {g->arena};
    Vals args = {0};
    EACH (result, results) text_append(&constraints, (char[]){'=', constraint_of(g, *result), ','}, 3);
    EACH (input, inputs) PUSH(g->arena, args, *input);
    if (!is_true(when)) {
        text = arena_printf(g->arena, "@$%d %s", results.count + args.count, text);
        PUSH(g->arena, args, when);
    }
    EACH (arg, args) text_append(&constraints, (char[]){constraint_of(g, *arg), ','}, 2);
    for (int i = 0; i < results.count; i++) {
        if (LLVMIsPoison(results.at[i])) continue;
        text_printf(&constraints, "%d,", i);
        PUSH(g->arena, args, results.at[i]);
    }
    LLVMTypeRef *outputs = types_of(g, results), returned = outputs[0];
    if (!results.count) returned = LLVMVoidTypeInContext(g->context);
    if (results.count > 1) returned = LLVMStructTypeInContext(g->context, outputs, results.count, false);
    LLVMTypeRef type = LLVMFunctionType(returned, types_of(g, args), args.count, false);
    size_t length = constraints.length - (constraints.length > 0);
    Val code = LLVMGetInlineAsm(type, text, strlen(text), text_string(&constraints), length, effects, false,
                                LLVMInlineAsmDialectATT, false);
    Val call = LLVMBuildCall2(g->builder, type, code, args.at, args.count, "");
    call_add_attribute(g, call, "nounwind");
    call_add_attribute(g, call, effects ? "convergent" : "willreturn");
    if (!effects) call_add_attribute(g, call, "memory"); /* whose value 0 means none */
    return call;
}

Val ptx_pure(Gen *g, const char *text, LLVMTypeRef type, Vals inputs) {
    Val *slot = numbered(g, (uintptr_t)text, type, inputs);
    if (!*slot) *slot = call_asm(g, text, VALS(LLVMGetPoison(type)), inputs, NULL, false);
    return *slot;
}

void ptx_run(Gen *g, Val when, Vals inputs, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(g->arena, format, args);
    va_end(args);
    call_asm(g, text, NO_VALS, inputs, when, true);
}

void ptx_update(Gen *g, Val when, Vals results, Vals inputs, const char *text) {
    Val call = call_asm(g, text, results, inputs, when, true);
    for (int i = 0; i < results.count; i++)
        results.at[i] = results.count == 1 ? call : LLVMBuildExtractValue(g->builder, call, i, "");
}

const char *ptx_list(Gen *g, int first, int count) {
    Text list = {g->arena};
    for (int i = 0; i < count; i++) text_printf(&list, "%s$%d", i ? ", " : "{", first + i);
    text_append(&list, "}", 1);
    return list.at;
}
