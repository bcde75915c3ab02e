/* From text to IR. Each function reads c->source or what was parsed from it, and on failure returns NULL or false with
 * diagnostics. Results live in c's arena; an Ast is never changed, so other compilations may share it. */
#pragma once

#include "ir/ir.h"

typedef struct Ast Ast;

/* Checks the size and encoding of a file's bytes and sets c->source to them, less any byte-order mark. */
bool frontend_load(Compiler *c, const char *bytes, size_t length);
Ast *frontend_parse(Compiler *c);
int ast_kernel_count(const Ast *ast);
const char *ast_kernel_name(const Ast *ast, int index);

typedef struct {
    const char *name, *value; /* `-D name=value`: a type or an integer */
} Define;

typedef struct {
    const char *kernel; /* may be NULL if the file has just one */
    const Define *defines;
    int define_count;
} Instance;

/* The kernel's name, parameters, dimensions, conditions and schedules, with no body. */
Module *frontend_signature(Compiler *c, const Ast *ast, const Instance *instance);
/* The same with its HIR. `dims` has a value for each dimension of the signature, negative if unknown. Those that size a
 * tile come out `fixed`, and must be known; the HIR holds for any values of the others. */
Module *frontend_check(Compiler *c, const Ast *ast, const Instance *instance, const int64_t *dims);

/* Appends the knobs of `text`, written as inside a schedule block (`--set`). They have no place in the source. */
bool frontend_pins(Compiler *c, const char *text, Pins *out);

/* Whether c->source is printed HIR or TIR, and the module that it holds. */
bool frontend_is_ir(const Compiler *c);
Module *frontend_read_ir(Compiler *c);
Module *frontend_read_unfinished_ir(Compiler *c); /* as printed between passes, which cannot be run */
