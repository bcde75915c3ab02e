/* From TIR to PTX, through LLVM. It expands tiles into each thread's share, and decides nothing else. */
#pragma once

#include "ir/ir.h"

typedef enum {
    ARG_MAP,     /* Kernel.maps[index], by value: 128 bytes, aligned to 128 */
    ARG_POINTER, /* to the first element of parameter `index` */
    ARG_STRIDE,  /* of its `axis`, in elements */
    ARG_LENGTH,  /* of its `axis` */
    ARG_DIM,     /* dimension `index` */
    ARG_SCALAR,  /* the bits of parameter `index` */
} ArgKind;

/* One kernel parameter, at its place in the packed parameter buffer. */
typedef struct {
    ArgKind kind;
    int index, axis;
    int offset_bytes, size_bytes;
} KernelArg;

typedef struct {
    const char *symbol;
    VEC(KernelArg) args;
    int args_bytes;
} Entry;

typedef struct {
    const char *text;
    size_t length;
    Entry *entries; /* one for each of the module's kernels */
} Code;

typedef enum { CODE_PTX, CODE_LLVM } CodeKind;

/* `tir` must verify. Line information names c->path. */
Code backend_compile(Compiler *c, const Module *tir, CodeKind kind);
