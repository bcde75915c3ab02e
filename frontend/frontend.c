/* Picks a kernel from a parsed file, and checks it. */
#include "frontend/check.h"

enum { MAX_ROUNDS = 3, KERNELS_SHOWN = 24 };

static const Node *kernel_select(Compiler *c, const Ast *ast, const char *name) {
    if (!name && ast->kernels.count == 1) return ast->kernels.at[0];
    Spelling spelling = {name ? name : ""};
    Text names = {c->arena};
    for (int i = 0; i < ast->kernels.count; i++) {
        const char *own = ast_kernel_name(ast, i);
        if (!strcmp(own, spelling.word)) return ast->kernels.at[i];
        spelling_offer(&spelling, own);
        if (i <= KERNELS_SHOWN) text_printf(&names, "%s%s", i ? ", " : "", i < KERNELS_SHOWN ? own : "...");
    }
    if (!ast->kernels.count) diag_error(c, (Span){0}, "the file has no kernel");
    else if (!name)
        diag_error(c, (Span){0}, "the file has several kernels; choose one with `--kernel`: %s", text_string(&names));
    else if (spelling.best)
        diag_error(c, (Span){0}, "the file has no kernel `%s`%s", name, spelling_hint(c->arena, &spelling));
    else diag_error(c, (Span){0}, "the file has no kernel `%s`; it has %s", name, text_string(&names));
    return NULL;
}

Module *frontend_signature(Compiler *c, const Ast *ast, const Instance *instance) {
    const Node *kernel = kernel_select(c, ast, instance->kernel);
    Checker *k = checker_new(c, ast);
    if (!kernel || !check_signature(k, kernel, instance)) return NULL;
    k->module->value_count = k->module->loops.count = 0;
    return k->module;
}

static int fixed_count(const Module *module) {
    int count = 0;
    EACH (dim, module->dims) count += (*dim)->fixed;
    return count;
}

/* That a dimension sizes a tile comes out only part of the way through the body. The body is then checked again, with
 * the dimension a constant from its first line: its arithmetic folds, and an `if` on it types one branch. */
static Block *check_until_settled(Checker *k, const Node *kernel) {
    Compiler *c = k->c;
    int diagnostics = c->diagnostics.count, errors = c->errors;
    for (int round = 1;; round++) {
        int fixed = fixed_count(k->module);
        Block *body = check_body(k, kernel);
        if (fixed_count(k->module) == fixed || k->past_limit || round == MAX_ROUNDS) return k->errors ? NULL : body;
        c->diagnostics.count = diagnostics;
        c->errors = errors;
        k->errors = 0;
    }
}

Module *frontend_check(Compiler *c, const Ast *ast, const Instance *instance, const int64_t *dims) {
    const Node *node = kernel_select(c, ast, instance->kernel);
    Checker *k = checker_new(c, ast);
    if (!node || !check_signature(k, node, instance)) return NULL;
    k->dims = dims;
    Kernel *kernel = NEW(c->arena, Kernel);
    *kernel = (Kernel){k->module->name, check_until_settled(k, node)};
    if (!kernel->body) return NULL;
    body_finish(k);
    PUSH(c->arena, k->module->kernels, kernel);
    return k->module;
}
