/* IR text reads back as it prints, the verifier names what is broken, and damaged text never crashes either. */
#include "frontend/frontend.h"
#include "tests/unit/unit.h"

static const char hir[] = "hir rows\n"
                          "dim M  @1:9+1\n"
                          "dim min fixed value=8\n"
                          "in x: f32[M, min]\n"
                          "in scale: f32\n"
                          "inout y: f32[cdiv(M, 2) - (M - -1) * min(min, 3)]\n"
                          "where M % 2 == 0 or (M < 3) == 1  @2:3+4\n"
                          "loop k tiled\n"
                          "loop k'2\n"
                          "schedule on sm_80 when M >= 1 << 4 {\n"
                          "  k.size = 64  @9:3+6\n"
                          "  cluster = (2, 1)\n"
                          "  atom = mma.f16\n"
                          "}\n"
                          "\n"
                          "kernel rows {\n"
                          "  %0 = const 0 : i64  @0\n"
                          "  %1 = dim dim=M : i64\n"
                          "  %2 = tile_size loop=k : i64\n"
                          "  %3 = const 0.1 : f32  @3:1+3\n"
                          "  %4 = const 0x7fc1 : bf16\n"
                          "  %5 = const -inf : f16\n"
                          "  %6 = const 18446744073709551615 : u64\n"
                          "  parallel %0, %1, %2 loop=k (%7: i64) {\n"
                          "    %8 = iota : i64[k]  @0\n"
                          "    %9 = view %8 axes=[0, _] : i64[k, 8]\n"
                          "    %10 = load %9, %7 param=x : f32[k, 8]\n"
                          "    %11 = sum %10 axis=1 : f32[k]\n"
                          "    %12 = for %0, %1, %2, %11 loop=k'2 : f32[k] (%13: i64, %14: f32[k]) {\n"
                          "      %15 = lt %13, %7 : bool\n"
                          "      %16 = if %15 : f32[k] {\n"
                          "        %17 = mul %14, %3 : f32[k]\n"
                          "        yield %17\n"
                          "      } else {\n"
                          "        yield %14\n"
                          "      }\n"
                          "      yield %16\n"
                          "    }\n"
                          "    store %8, %12 param=y\n"
                          "    yield\n"
                          "  }\n"
                          "  yield\n"
                          "}\n";

static const char tir[] =
    "tir square on sm_90a\n"
    "dim N multiple=16 narrow\n"
    "in a: bf16[64, N] unit_axis=1 align_bytes=16 narrow mappable\n"
    "out c: f32[64] unit_axis=_\n"
    "layout L0 = reg(2@1:1, 2@0:8, 8@1:8) lane(4@1:2, 8@0:1) warp(4@0:16)\n"
    "layout L1 = reg(2@0:8) lane(4, 8@0:1) warp(4@0:16)\n"
    "\n"
    "kernel square warps=8 cluster=1 shared_bytes=16416 items=(cdiv(N, 64)) dependent {\n"
    "  buffer a: bf16[64, 64] panel_elems=64 swizzle_bytes=128 stages=2 stage_bytes=8192 offset_bytes=0  # bytes 0 .. 16384\n"
    "  ring main stages=2 full_count=1 empty_count=4 offset_bytes=16384  # bytes 16384 .. 16416\n"
    "  map a: a[64@1, 64@0] swizzle_bytes=128\n"
    "  setup  @0\n"
    "  %0 = const 0 : i32\n"
    "  role first_warp=4 warps=4 registers=40 single {\n"
    "    grid_wait\n"
    "    %1 = acquire ring=main : i32\n"
    "    expect %1 ring=main bytes=8192\n"
    "    %2 = window %1, %0, %0 buffer=a axes=[0, 1] : bf16[64, 64]<shared>\n"
    "    tma_load %0, %0, %2, %1 ring=main map=a\n"
    "    yield\n"
    "  }\n"
    "  role warps=4 barrier=1 {\n"
    "    %3 = wait ring=main : i32\n"
    "    %4 = window %3, %0, %0 buffer=a axes=[0, 1] : bf16[64, 64]<shared>\n"
    "    %5 = window %3, %0, %0 buffer=a axes=[1, 0] : bf16[64, 64]<shared>\n"
    "    %6 = mma %4, %5 atom=wgmma.bf16 n=64 : f32[64, 64]<L0>\n"
    "    %7 = await %6 : f32[64, 64]<L0>\n"
    "    release %3 ring=main\n"
    "    %8 = reduce_max %7 axis=1 : f32[64]<L1>\n"
    "    %9 = iota : i32[64]<L1>\n"
    "    grid_wait\n"
    "    store %9, %8 param=c\n"
    "    yield\n"
    "  }\n"
    "  yield\n"
    "}\n";

/* The text as it prints after reading, or its diagnostics. */
static const char *reprint(Arena *arena, const char *text, Module **module) {
    Compiler c = {arena, "test.ir", text};
    Text out = {arena};
    *module = frontend_read_ir(&c);
    assert_int_equal(c.errors, !*module);
    if (*module) module_print(&out, *module);
    return *module ? out.at : diag_render(&c);
}

static const char *replace(Arena *arena, const char *text, const char *old, const char *with) {
    const char *at = strstr(text, old);
    assert_non_null(at);
    return arena_printf(arena, "%.*s%s%s", (int)(at - text), text, with, at + strlen(old));
}

static void text_reads_back(Arena *arena) {
    Module *module;
    assert_string_equal(reprint(arena, hir, &module), hir);
    assert_string_equal(reprint(arena, tir, &module), tir);
    assert_string_equal(reprint(arena, replace(arena, tir, "\n  setup", " # note\r\n\r\n\tsetup"), &module), tir);
    assert_true(frontend_is_ir(&(Compiler){.source = "# a dump\n\ntir x"}));
    assert_false(frontend_is_ir(&(Compiler){.source = "kernel hir"}));
}

static void broken_text_is_refused(Arena *arena) {
    static const char *const cases[][4] = {
        {hir, "%7 param=x", "%77 param=x", "test.ir:27:21: error: `%77` has not been defined"},
        {hir, "yield %14", "yield %17", "test.ir:35:9: error: in this `yield`: the definition of operand 0"},
        {hir, "store %8, %12", "store %8, %14", "does not reach here"},
        {hir, "        yield %17\n", "", "ends in a yield"},
        {hir, "mul %14, %3", "mul %14, %5", "one element type"},
        {hir, "mul %14, %3", "mul %10, %3", "has the result's shape"},
        {hir, "mul %14, %3", "shl %14, %3", "not defined on f32"},
        {hir, "mul %14, %3", "mul %14", "takes 2 operands"},
        {hir, "axis=1", "axis=0", "wrong shape"},
        {hir, "[0, _]", "[_, 0]", "keeps its length"},
        {hir, "inout y", "in y", "read-only"},
        {hir, "%12 param=y", "%12, %8 param=y", "too many operands"},
        {hir, "const 0.1 : f32", "iota : i64[k]", "only inside a loop"},
        {hir, "loop=k'2", "loop=k", "of its own"},
        {hir, "const 0 : i64", "const 128 : i8", "this is no i8"},
        {hir, "    store", "    sync\n    store", "belongs to TIR"},
        {tir, "sm_90a", "sm_89", "sm_89 lacks tensor copies"},
        {tir, "=16416", "=16400", "outside the kernel's 16400 bytes"},
        {tir, "=16416", "=300000", "sm_90a allows 232448"},
        {tir, "offset_bytes=16384", "offset_bytes=16000", "overlaps ring"},
        {tir, "panel_elems=64", "panel_elems=32", "width of its panel"},
        {tir, " mappable", "", "mappable tensor"},
        {tir, "8@1:8", "8@1:16", "without gaps"},
        {tir, "lane(4, 8@0:1)", "lane(8@0:1, 4)", "between threads"},
        {tir, "role warps=4", "role warps=8", "the team's 8 warps"},
        {tir, "first_warp=4", "first_warp=6", "among those around it"},
        {tir, " single", "", "in a single role"},
        {tir, "const 0 : i32", "const 8 : i32", "leaves axis 0"},
        {tir, "reduce_max %7", "reduce_max %6", "needs an await"},
        {tir, "wgmma.bf16", "wgmma.f16", "not the atom's"},
        {tir, "n=64", "n=60", "no width 60"},
        {tir, "i32[64]<L1>", "i32[64]", "has a layout"},
        {tir, "i32[64]<L1>", "i32[64]<lane(32@0:1) warp(2@0:32, 2)>", "one layout"},
        {tir, "release %3 ring=main", "release %3", "needs a `ring`"},
        {tir, "    grid_wait\n    store", "    store", "grid_wait precedes"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        Module *module;
        assert_contains(reprint(arena, replace(arena, cases[i][0], cases[i][1], cases[i][2]), &module), cases[i][3]);
    }
}

static void limits_hold(Arena *arena) {
    Text terms = {arena}, blocks = {arena};
    text_printf(&terms, "hir deep\nwhere ");
    text_printf(&blocks, "hir deep\nkernel deep {\n");
    for (int i = 0; i < 100000; i++) text_printf(&terms, "("), text_printf(&blocks, "role {\n");
    Module *module;
    assert_contains(reprint(arena, terms.at, &module), "at most 4096 terms");
    assert_contains(reprint(arena, blocks.at, &module), "at most 512 deep");
}

static void half_lowered_modules(Arena *arena) {
    Module *module;
    reprint(arena, tir, &module);
    Op *first = module->kernels.at[0]->body->first;
    WALK (op, first->parent)
        EACH (result, op->results) (*result)->type.layout = NULL;
    assert_null(module_verify(arena, module, false));
    assert_contains(module_verify(arena, module, true), "has a layout");
    op_remove(first->next);
    assert_contains(module_verify(arena, module, false), "`%1 = window %0, ?, ? buffer=a");
}

/* Swaps a word for another one, from either text or from a list of extremes. */
static const char *damage(Arena *arena, const char *text, uint64_t *seed) {
    static const char extremes[] =
        " 0 -1 2147483647 -2147483648 9223372036854775807 _ { } , reshape slice concat extract cumsum "
        "copy atomic_add shared_load shared_store shared_gather tma_store matmul skip ";
    const char *sources[] = {text, hir, tir, extremes}, *source = sources[random_next(seed) % COUNT(sources)];
    const char *separators = " \n,:=[]()<>@%", *cut = text + random_next(seed) % strlen(text);
    const char *word = source + random_next(seed) % strlen(source);
    while (cut > text && !strchr(separators, cut[-1])) cut--;
    while (word > source && !strchr(separators, word[-1])) word--;
    return arena_printf(arena, "%.*s%.*s%s", (int)(cut - text), text, (int)strcspn(word, separators), word,
                        cut + strcspn(cut, separators));
}

static void damaged_text_is_refused_or_reads_back(Arena *outer) {
    uint64_t seed = 5;
    int accepted = 0;
    for (int trial = 0; trial < 20000; trial++) {
        Arena arena = {.escape = outer->escape};
        Module *module;
        const char *printed = reprint(&arena, damage(&arena, trial % 2 ? hir : tir, &seed), &module);
        accepted += module != NULL;
        if (module) assert_string_equal(reprint(&arena, printed, &module), printed);
        arena_free(&arena);
    }
    assert_in_range(accepted, 500, 10000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ARENA_TEST(text_reads_back),
        ARENA_TEST(broken_text_is_refused),
        ARENA_TEST(limits_hold),
        ARENA_TEST(half_lowered_modules),
        ARENA_TEST(damaged_text_is_refused_or_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
