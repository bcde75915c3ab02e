/* A libFuzzer entry point for source text and printed IR. Besides not crashing, the frontend must give a reason for
 * every refusal, and whatever it accepts must verify, and print as text that reads back and prints the same. */
#include "frontend/bounds.h"
#include "frontend/frontend.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    Arena arena;
    const char *bytes;
    size_t length;
} Input;

static void require(bool holds, const char *rule, const char *detail) {
    if (holds) return;
    fprintf(stderr, "%s\n%s\n", rule, detail);
    abort();
}

static const char *printed(Arena *arena, const Module *module) {
    Text text = {arena};
    module_print(&text, module);
    return text_string(&text);
}

static void check_result(Compiler *c, const Module *module) {
    const char *messages = diag_render(c);
    require(!module == (c->errors > 0), "there is a result or an error, and not both", messages);
    if (!module) return;
    const char *broken = module_verify(c->arena, module, true);
    if (broken && frontend_is_ir(c)) return;
    require(!broken, "checked source verifies", broken);
    Compiler again = {c->arena, "printed", printed(c->arena, module)};
    const Module *copy = frontend_read_ir(&again);
    require(copy, "printed IR reads back", diag_render(&again));
    require(!strcmp(printed(c->arena, copy), again.source), "what reads back prints the same", again.source);
}

static void check_input(void *data) {
    static const int64_t lengths[] = {64, 128, 16, 3, 1, 0, -1, INT64_MAX};
    Input *input = data;
    Compiler c = {&input->arena, "input"};
    if (!frontend_load(&c, input->bytes, input->length)) return check_result(&c, NULL);
    if (frontend_is_ir(&c)) return check_result(&c, frontend_read_ir(&c));
    frontend_pins(&(Compiler){c.arena, "option"}, c.source, &(Pins){0});
    const Ast *ast = frontend_parse(&c);
    if (!ast) return check_result(&c, NULL);
    int64_t dims[MAX_DIMS];
    for (int i = 0; i < MAX_DIMS; i++) dims[i] = lengths[input->length % COUNT(lengths)];
    int kernels = ast_kernel_count(ast);
    Instance instance = {kernels ? ast_kernel_name(ast, (int)(input->length % kernels)) : NULL};
    check_result(&c, frontend_check(&c, ast, &instance, dims));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    Input input = {.bytes = (const char *)bytes, .length = length};
    require(arena_try(&input.arena, check_input, &input) == ARENA_OK, "the frontend finishes", input.arena.bug);
    arena_free(&input.arena);
    return 0;
}
