/* The IR reads back as it prints after every pass. */
#include "passes/passes.h"
#include "frontend/frontend.h"
#include "tests/unit/unit.h"

static const char source[] =
    "kernel mixed(a: fp8e4m3[M, K], sa: f32[M, cdiv(K, 128)], b: fp8e4m3[N, K], v: bf16[N, 64], offsets: i32[E + 1],\n"
    "             out c: bf16[M, 64], inout total: f32[64]) {\n"
    "  parallel e in range(E), m in tiles(offsets[e], offsets[e + 1]) {\n"
    "    var rows = zeros(f32, m, 64)\n"
    "    for n in tiles(N) {\n"
    "      var acc = zeros(f32, m, n)\n"
    "      for k in tiles(K, size = 128) { acc += scaled(a[m, k], sa[m, k // 128]) @ b[n, k].T }\n"
    "      rows += (exp(acc - max(acc, axis = 1)[:, None]) as bf16) @ v[n, :]\n"
    "    }\n"
    "    c[m, :] = cumsum(rows, axis = 1) as bf16\n"
    "    atomic_add(total[:], sum(rows, axis = 0))\n"
    "  }\n"
    "}\n";

static const char *printed(Arena *arena, const Module *module) {
    Text text = {arena};
    module_print(&text, module);
    return text.at;
}

static void check_target(Arena *arena, const Target *target) {
    Compiler c = {arena, "mixed.tile", source};
    const Module *hir = frontend_check(&c, frontend_parse(&c), &(Instance){0}, (int64_t[]){-1, -1, -1, -1});
    if (!hir) fail_msg("%s", diag_render(&c));
    Facts *facts = NEW_ARRAY(arena, Facts, hir->params.count);
    EACH (param, hir->params) facts[(*param)->index] = (Facts){(*param)->rank - 1, 16, true, true};
    DimRequest *dims = NEW_ARRAY(arena, DimRequest, hir->dims.count);
    EACH (dim, hir->dims) dims[(*dim)->index] = (DimRequest){1024, 16, true};
    for (int i = 0; pass_name(i); i++) {
        const Module *module = passes_run(&c, hir, &(Request){target, 0, facts, dims, .stop_after = pass_name(i)});
        if (!module) fail_msg("%s", diag_render(&c));
        Compiler again = {arena, pass_name(i), printed(arena, module)};
        const Module *copy = frontend_read_unfinished_ir(&again);
        if (!copy) fail_msg("%s", diag_render(&again));
        assert_string_equal(printed(arena, copy), again.source);
    }
}

static void every_stage_reads_back(Arena *outer) {
    for (int i = 0; i < target_count; i++) {
        Arena arena = {.escape = outer->escape};
        check_target(&arena, &targets[i]);
        arena_free(&arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {ARENA_TEST(every_stage_reads_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
