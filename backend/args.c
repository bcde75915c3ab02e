/* Kernel parameters. The code asks for what it needs as it goes, and the signature is made from those requests. */
#include "backend/gen.h"

enum { MAP_BYTES = 128 };

static Val request(Gen *g, ArgKind kind, int index, int axis, int size_bytes) {
    EACH (earlier, g->requests)
        if (earlier->arg.kind == kind && earlier->arg.index == index && earlier->arg.axis == axis)
            return earlier->value;
    LLVMTypeRef type = kind == ARG_MAP ? LLVMPointerTypeInContext(g->context, 0) : size_bytes == 4 ? g->i32 : g->i64;
    Val value = LLVMBuildFreeze(g->prologue, LLVMGetPoison(type), "");
    PUSH(g->arena, g->requests, (Request){{kind, index, axis, .size_bytes = size_bytes}, value});
    return value;
}

static Val length_const(Gen *g, int64_t length) {
    return LLVMConstInt(length <= INT32_MAX ? g->i32 : g->i64, length, false);
}

Val arg_dim(Gen *g, const Dim *dim) {
    if (dim->fixed) return length_const(g, dim->value);
    uint64_t bits = dim->narrow ? 2 * NARROW_DIM - 1 : INT64_MAX;
    if (dim->multiple) bits &= ~low_mask(__builtin_ctzll(dim->multiple));
    return int_assume(g, request(g, ARG_DIM, dim->index, 0, dim->narrow ? 4 : 8), bits);
}

Val arg_length(Gen *g, const Param *param, int axis) {
    const Expr *length = param->shape[axis];
    bool narrow = param->facts.narrow;
    if (length->kind == EXPR_CONST) return length_const(g, length->value);
    Val value = length->kind == EXPR_DIM ? arg_dim(g, g->tir->dims.at[length->value])
                                         : request(g, ARG_LENGTH, param->index, axis, narrow ? 4 : 8);
    return narrow ? int_assume(g, int_resize(g, value, g->i32, false), INT32_MAX) : value;
}

Val arg_stride(Gen *g, const Param *param, int axis) {
    if (axis == param->facts.unit_axis) return const_i32(g, 1);
    /* A 4-bit stride counts twice as many elements as bytes, so 32 bits may not hold it. */
    return request(g, ARG_STRIDE, param->index, axis, param->facts.narrow && elem_bits(param->elem) >= 8 ? 4 : 8);
}

Val arg_pointer(Gen *g, const Param *param) { return request(g, ARG_POINTER, param->index, 0, 8); }

Val arg_map(Gen *g, const TensorMap *map) {
    int index = 0;
    while (index < g->kernel->maps.count && g->kernel->maps.at[index] != map) index++;
    CHECK(g->arena, index < g->kernel->maps.count);
    return request(g, ARG_MAP, index, 0, MAP_BYTES);
}

Reg arg_scalar(Gen *g, const Param *param) {
    Reg bits = {request(g, ARG_SCALAR, param->index, 0, MAX(4, elem_bits(param->elem) / 8))};
    if (param->elem == ELEM_BOOL) return (Reg){ll_icmp(g, LLVMIntNE, reg_field(g, bits, 8, false), const_i32(g, 0))};
    return (Reg){ll_bitcast(g, bits.value, reg_type(g, param->elem))};
}

/* A map passed this way is used where it lies, without a copy in local memory. */
static void pass_map_by_value(Gen *g, int position) {
    const char *constant = "nvvm.grid_constant";
    LLVMTypeRef bytes = LLVMArrayType2(LLVMInt8TypeInContext(g->context), MAP_BYTES);
    LLVMAttributeRef attributes[] = {
        LLVMCreateTypeAttribute(g->context, LLVMGetEnumAttributeKindForName("byval", 5), bytes),
        LLVMCreateEnumAttribute(g->context, LLVMGetEnumAttributeKindForName("align", 5), MAP_BYTES),
        LLVMCreateStringAttribute(g->context, constant, strlen(constant), "", 0),
    };
    for (int i = 0; i < COUNT(attributes); i++) LLVMAddAttributeAtIndex(g->function, position + 1, attributes[i]);
}

void args_bind(Gen *g, Entry *entry) {
    static const int sizes[] = {MAP_BYTES, 8, 4}; /* in this order nothing needs padding */
    Vals stand_ins = {0};
    VEC(LLVMTypeRef) types = {0};
    for (int i = 0; i < COUNT(sizes); i++)
        EACH (request, g->requests) {
            if (request->arg.size_bytes != sizes[i]) continue;
            request->arg.offset_bytes = entry->args_bytes;
            entry->args_bytes += sizes[i];
            PUSH(g->arena, entry->args, request->arg);
            PUSH(g->arena, stand_ins, request->value);
            PUSH(g->arena, types, LLVMTypeOf(request->value));
        }
    Val draft = g->function;
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(g->context), types.at, types.count, false);
    g->function = LLVMAddFunction(g->module, entry->symbol, type);
    for (LLVMBasicBlockRef block; (block = LLVMGetFirstBasicBlock(draft));) {
        LLVMRemoveBasicBlockFromParent(block);
        LLVMAppendExistingBasicBlock(g->function, block);
    }
    LLVMDeleteFunction(draft);
    for (int i = 0; i < stand_ins.count; i++) {
        LLVMReplaceAllUsesWith(stand_ins.at[i], LLVMGetParam(g->function, i));
        LLVMInstructionEraseFromParent(stand_ins.at[i]);
        if (entry->args.at[i].kind == ARG_MAP) pass_map_by_value(g, i);
    }
}
