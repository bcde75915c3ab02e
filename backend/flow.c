/* Branches and loops, with the phis that they need. */
#include "backend/gen.h"

#include <llvm-c/DebugInfo.h>

static LLVMBasicBlockRef block_new(Gen *g) { return LLVMAppendBasicBlockInContext(g->context, g->function, ""); }

/* Keeps the blocks in the order in which they are filled, so that the IR reads from top to bottom. */
static void block_enter(Gen *g, LLVMBasicBlockRef block) {
    LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(g->builder));
    LLVMPositionBuilderAtEnd(g->builder, block);
}

static Val phi_from(Gen *g, Val value, LLVMBasicBlockRef from) {
    Val phi = LLVMBuildPhi(g->builder, LLVMTypeOf(value), "");
    LLVMAddIncoming(phi, &value, &from, 1);
    return phi;
}

Fork fork_begin(Gen *g, Val condition) {
    LLVMBasicBlockRef then = block_new(g);
    Fork fork = {.otherwise = block_new(g), .join = block_new(g)};
    LLVMBuildCondBr(g->builder, condition ? condition : LLVMConstAllOnes(g->i1), then, fork.otherwise);
    block_enter(g, then);
    return fork;
}

void fork_else(Gen *g, Fork *fork) {
    fork->then_end = LLVMGetInsertBlock(g->builder);
    LLVMBuildBr(g->builder, fork->join);
    block_enter(g, fork->otherwise);
}

void fork_end(Gen *g, Fork *fork, Vals values, Vals else_values) {
    if (!fork->then_end) fork_else(g, fork);
    LLVMBasicBlockRef else_end = LLVMGetInsertBlock(g->builder);
    LLVMBuildBr(g->builder, fork->join);
    block_enter(g, fork->join);
    for (int i = 0; i < values.count; i++) {
        values.at[i] = phi_from(g, values.at[i], fork->then_end);
        LLVMAddIncoming(values.at[i], &else_values.at[i], &else_end, 1);
    }
}

Cycle cycle_begin(Gen *g, Vals values) {
    LLVMBasicBlockRef from = LLVMGetInsertBlock(g->builder);
    Cycle cycle = {.head = block_new(g), .exit = block_new(g)};
    LLVMBuildBr(g->builder, cycle.head);
    block_enter(g, cycle.head);
    EACH (value, values) {
        *value = phi_from(g, *value, from);
        PUSH(g->arena, cycle.carried, *value);
    }
    return cycle;
}

void cycle_while(Gen *g, Cycle *cycle, Val condition) {
    LLVMBasicBlockRef body = block_new(g);
    LLVMBuildCondBr(g->builder, condition, body, cycle->exit);
    block_enter(g, body);
}

/* LLVM passes this on to ptxas as a pragma. Unrolling is the schedule's choice, and block.c does it. */
static void forbid_unrolling(Gen *g, Val back_edge) {
    const char *option = "llvm.loop.unroll.disable", *kind = "llvm.loop";
    LLVMMetadataRef name = LLVMMDStringInContext2(g->context, option, strlen(option));
    LLVMMetadataRef fields[] = {LLVMTemporaryMDNode(g->context, NULL, 0), LLVMMDNodeInContext2(g->context, &name, 1)};
    LLVMMetadataRef loop = LLVMMDNodeInContext2(g->context, fields, COUNT(fields));
    LLVMMetadataReplaceAllUsesWith(fields[0], loop);
    LLVMSetMetadata(back_edge, LLVMGetMDKindIDInContext(g->context, kind, strlen(kind)),
                    LLVMMetadataAsValue(g->context, loop));
}

void cycle_end(Gen *g, Cycle *cycle, Vals next) {
    CHECK(g->arena, next.count == cycle->carried.count);
    LLVMBasicBlockRef from = LLVMGetInsertBlock(g->builder);
    for (int i = 0; i < next.count; i++) LLVMAddIncoming(cycle->carried.at[i], &next.at[i], &from, 1);
    forbid_unrolling(g, LLVMBuildBr(g->builder, cycle->head));
    block_enter(g, cycle->exit);
}
