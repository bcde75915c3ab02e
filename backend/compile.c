/* Drives LLVM. */
#include "backend/backend.h"

Code backend_compile(Compiler *c, const Module *tir, CodeKind kind) {
    arena_bug(c->arena, "the backend cannot emit form %d of %s yet", kind, tir->name);
}
