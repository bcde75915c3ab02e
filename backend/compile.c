/* Drives LLVM: makes a function of each kernel, tidies the module, and generates PTX.
 * Failures jump out of our own frames only; LLVM's objects belong to a Session that the arena releases. */
#include "backend/gen.h"

#include <ctype.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/DebugInfo.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdio.h>

#define TRIPLE "nvptx64-nvidia-cuda"
#define SHARED_SYMBOL "shared_memory"

typedef struct {
    LLVMContextRef context; /* owns the module */
    LLVMModuleRef module;
    LLVMBuilderRef builder, prologue;
    LLVMDIBuilderRef lines;
    LLVMMetadataRef file;
    LLVMTargetMachineRef machine;
    LLVMMemoryBufferRef output;
    char *message;
    char failure[200]; /* the first error that LLVM reported */
} Session;

static void session_release(void *data) {
    Session *s = data;
    LLVMDisposeMessage(s->message);
    LLVMDisposeMemoryBuffer(s->output);
    LLVMDisposeDIBuilder(s->lines);
    LLVMDisposeBuilder(s->builder);
    LLVMDisposeBuilder(s->prologue);
    LLVMContextDispose(s->context);
    LLVMDisposeTargetMachine(s->machine);
}

/* Without a handler, LLVM prints its errors and ends the process. */
static void note_diagnostic(LLVMDiagnosticInfoRef info, void *data) {
    Session *s = data;
    if (LLVMGetDiagInfoSeverity(info) != LLVMDSError || s->failure[0]) return;
    char *text = LLVMGetDiagInfoDescription(info);
    snprintf(s->failure, sizeof s->failure, "%s", text);
    LLVMDisposeMessage(text);
}

static void register_target(void) {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
}

/* ptxas knows no escapes in a .file directive, so a byte that would need one is written as in a URL. */
static const char *path_escaped(Arena *arena, const char *path) {
    Text text = {arena};
    for (const unsigned char *at = (const unsigned char *)(path && *path ? path : "-"); *at; at++)
        text_printf(&text, *at < ' ' || *at > '~' || strchr("\"\\%", *at) ? "%%%02X" : "%c", *at);
    return text.at;
}

static void lines_start(Session *s, const char *path) {
    /* DebugDirectivesOnly, which the C API has no name for: .file and .loc, and no DWARF sections. */
    const LLVMDWARFEmissionKind directives_only = LLVMDWARFEmissionLineTablesOnly + 1;
    const char *flag = "Debug Info Version";
    Val version = LLVMConstInt(LLVMInt32TypeInContext(s->context), LLVMDebugMetadataVersion(), false);
    LLVMAddModuleFlag(s->module, LLVMModuleFlagBehaviorWarning, flag, strlen(flag), LLVMValueAsMetadata(version));
    s->lines = LLVMCreateDIBuilder(s->module);
    s->file = LLVMDIBuilderCreateFile(s->lines, path, strlen(path), "", 0);
    LLVMDIBuilderCreateCompileUnit(s->lines, LLVMDWARFSourceLanguageC, s->file, "tilec", 5, true, "", 0, 0, "", 0,
                                   directives_only, 0, false, false, "", 0, "", 0);
}

static LLVMTargetMachineRef machine_for(Arena *arena, const Target *target, LLVMCodeGenOptLevel level) {
    LLVMTargetRef nvptx = LLVMGetTargetFromName("nvptx64");
    CHECK(arena, nvptx);
    return LLVMCreateTargetMachine(nvptx, TRIPLE, target->name, arena_printf(arena, "+ptx%d", target->ptx_version),
                                   level, LLVMRelocDefault, LLVMCodeModelDefault);
}

static Session *session_start(Compiler *c, const Target *target) {
    enum { SHARED_SPACE = 3, SHARED_ALIGN = 1024 };
    static pthread_once_t registered = PTHREAD_ONCE_INIT;
    pthread_once(&registered, register_target);
    Session *s = NEW(c->arena, Session);
    arena_defer(c->arena, session_release, s);
    s->machine = machine_for(c->arena, target, LLVMCodeGenLevelLess);
    s->context = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(s->context, note_diagnostic, s);
    s->module = LLVMModuleCreateWithNameInContext("tile", s->context);
    LLVMSetTarget(s->module, TRIPLE);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(s->machine);
    LLVMSetModuleDataLayout(s->module, layout);
    LLVMDisposeTargetData(layout);
    s->builder = LLVMCreateBuilderInContext(s->context);
    s->prologue = LLVMCreateBuilderInContext(s->context);
    lines_start(s, path_escaped(c->arena, c->path));
    LLVMTypeRef bytes = LLVMArrayType2(LLVMInt8TypeInContext(s->context), 0);
    LLVMSetAlignment(LLVMAddGlobalInAddressSpace(s->module, bytes, SHARED_SYMBOL, SHARED_SPACE), SHARED_ALIGN);
    return s;
}

/* The prefix keeps a kernel's name apart from PTX's own words. */
static const char *symbol_for(const Gen *g) {
    Text symbol = {g->arena};
    text_printf(&symbol, "tile_");
    for (const unsigned char *at = (const unsigned char *)g->kernel->name; *at; at++)
        text_printf(&symbol, *at < 0x80 && (isalnum(*at) || *at == '_') ? "%c" : "_%02x", *at);
    while (LLVMGetNamedFunction(g->module, symbol.at)) text_printf(&symbol, "_");
    return symbol.at;
}

static void set_attribute(Gen *g, const char *name, int value) {
    const char *text = arena_printf(g->arena, "%d", value);
    LLVMAttributeRef attribute = LLVMCreateStringAttribute(g->context, name, strlen(name), text, strlen(text));
    LLVMAddAttributeAtIndex(g->function, LLVMAttributeFunctionIndex, attribute);
}

static Gen gen_make(Arena *arena, const Session *s, const Module *tir, const Kernel *kernel) {
    LLVMContextRef context = s->context;
    Gen g = {arena,
             tir,
             kernel,
             context,
             s->module,
             s->builder,
             s->prologue,
             .i1 = LLVMInt1TypeInContext(context),
             .i16 = LLVMInt16TypeInContext(context),
             .i32 = LLVMInt32TypeInContext(context),
             .i64 = LLVMInt64TypeInContext(context),
             .f16 = LLVMHalfTypeInContext(context),
             .bf16 = LLVMBFloatTypeInContext(context),
             .f32 = LLVMFloatTypeInContext(context),
             .f64 = LLVMDoubleTypeInContext(context),
             .tiles = NEW_ARRAY(arena, Reg *, tir->value_count),
             .used = NEW_ARRAY(arena, bool, tir->value_count)};
    WALK (op, kernel->body)
        EACH (operand, op->operands) g.used[(*operand)->id] = true;
    return g;
}

static void emit_kernel(Gen *g, const Session *s, Entry *entry) {
    const Kernel *kernel = g->kernel;
    const char *symbol = entry->symbol = symbol_for(g);
    LLVMMetadataRef signature = LLVMDIBuilderCreateSubroutineType(s->lines, s->file, NULL, 0, LLVMDIFlagZero);
    g->scope = LLVMDIBuilderCreateFunction(s->lines, s->file, symbol, strlen(symbol), "", 0, s->file, 1, signature,
                                           false, true, 1, LLVMDIFlagZero, true);
    g->function =
        LLVMAddFunction(g->module, "draft", LLVMFunctionType(LLVMVoidTypeInContext(g->context), NULL, 0, false));
    LLVMPositionBuilderAtEnd(g->prologue, LLVMAppendBasicBlockInContext(g->context, g->function, ""));
    LLVMBasicBlockRef body = LLVMAppendBasicBlockInContext(g->context, g->function, "");
    LLVMPositionBuilderAtEnd(g->builder, body);
    LLVMSetCurrentDebugLocation2(g->builder, NULL);
    roles_start(g);
    /* Shared addresses are plain 32-bit integers throughout. */
    g->shared_base = ptx_pure(g, "mov.u32 $0, " SHARED_SYMBOL ";", g->i32, NO_VALS);
    emit_block(g, kernel->body);
    LLVMBuildRetVoid(g->builder);
    LLVMBuildBr(g->prologue, body);
    args_bind(g, entry);
    LLVMSetSubprogram(g->function, g->scope);
    LLVMSetFunctionCallConv(g->function, LLVMPTXKernelCallConv);
    set_attribute(g, "nvvm.reqntid", kernel->warps * WARP_LANES);
    set_attribute(g, "nvvm.minctasm", MAX(1, kernel->ctas_per_sm));
    CHECK(g->arena, kernel->cluster <= 1 || gen_has(g, CAP_CLUSTER));
    if (kernel->cluster > 1) set_attribute(g, "nvvm.cluster_dim", kernel->cluster);
}

/* The code is already as we want it, and ptxas optimizes again; more passes than these only cost time. */
static void tidy(Arena *arena, Session *s) {
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(s->module, "function(mem2reg,adce,simplifycfg,early-cse)", s->machine, options);
    LLVMDisposePassBuilderOptions(options);
    if (error) LLVMConsumeError(error);
    CHECK(arena, !error);
}

/* Code generation then only selects instructions. The passes that this skips repeat what ptxas does, and some take time
 * that grows with the square of a block's length. */
static void forbid_optimizing(const Session *s, const char *symbol) {
    static const char *const names[] = {"optnone", "noinline"};
    for (int i = 0; i < COUNT(names); i++) {
        unsigned kind = LLVMGetEnumAttributeKindForName(names[i], strlen(names[i]));
        LLVMAddAttributeAtIndex(LLVMGetNamedFunction(s->module, symbol), LLVMAttributeFunctionIndex,
                                LLVMCreateEnumAttribute(s->context, kind, 0));
    }
}

/* LLVM's removal of copies takes time that grows with the square of a value's uses, and its analysis of loops with the
 * cube of their number. Long code does without both, and leaves the copies to ptxas; but a product in flight allows
 * none. */
static bool is_long(const Session *s, const Module *tir) {
    enum { MAX_INSTRUCTIONS = 6000, BLOCK_WEIGHT = 25 };
    EACH (kernel, tir->kernels)
        WALK (op, (*kernel)->body)
            if (op->kind == OP_AWAIT) return false;
    int64_t length = 0;
    for (Val function = LLVMGetFirstFunction(s->module); function; function = LLVMGetNextFunction(function))
        for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block; block = LLVMGetNextBasicBlock(block)) {
            length += BLOCK_WEIGHT;
            for (Val at = LLVMGetFirstInstruction(block); at; at = LLVMGetNextInstruction(at)) length++;
        }
    return length > MAX_INSTRUCTIONS;
}

/* Copies PTX without its comments and blank lines. */
static Text without_comments(Arena *arena, const char *at, const char *end) {
    Text text = {arena};
    while (at < end) {
        const char *newline = memchr(at, '\n', end - at), *next = newline ? newline + 1 : end, *word = at;
        while (word < next && isspace((unsigned char)*word)) word++;
        if (word < next && *word != '/') text_append(&text, at, next - at);
        at = next;
    }
    return text;
}

Code backend_compile(Compiler *c, const Module *tir, CodeKind kind) {
    Arena *arena = c->arena;
    Session *s = session_start(c, tir->target);
    Entry *entries = NEW_ARRAY(arena, Entry, tir->kernels.count);
    for (int i = 0; i < tir->kernels.count; i++) {
        Gen g = gen_make(arena, s, tir, tir->kernels.at[i]);
        emit_kernel(&g, s, &entries[i]);
    }
    LLVMDIBuilderFinalize(s->lines);
    if (LLVMVerifyModule(s->module, LLVMReturnStatusAction, &s->message))
        arena_bug(arena, "bad LLVM IR: %s", s->message);
    LLVMDisposeMessage(s->message);
    s->message = NULL;
    tidy(arena, s);
    for (int i = 0; i < tir->kernels.count; i++) forbid_optimizing(s, entries[i].symbol);
    if (kind == CODE_LLVM) {
        s->message = LLVMPrintModuleToString(s->module);
        return (Code){s->message, strlen(s->message), entries};
    }
    if (is_long(s, tir)) {
        LLVMTargetMachineRef plain = machine_for(arena, tir->target, LLVMCodeGenLevelNone);
        LLVMDisposeTargetMachine(s->machine);
        s->machine = plain;
    }
    bool failed = LLVMTargetMachineEmitToMemoryBuffer(s->machine, s->module, LLVMAssemblyFile, &s->message, &s->output);
    if (failed || s->failure[0]) arena_bug(arena, "LLVM: %s", failed ? s->message : s->failure);
    const char *start = LLVMGetBufferStart(s->output);
    Text ptx = without_comments(arena, start, start + LLVMGetBufferSize(s->output));
    return (Code){ptx.at, ptx.length, entries};
}
