/* Descriptions through the C interface, and the names that spell them. */
#include "tests/unit/unit.h"

#include <tilec.h>

static void test_a_kernel_is_described_in_enums_and_numbers(Arena *arena) {
    static const char source[] =
        "kernel moe(a: fp8e4m3[T, K], sa: f32[T, cdiv(K, 128)], b: fp8e5m2[E, N, K], ends: i32[E + 1], out c: f16[T, N]) {\n"
        "  parallel e in range(E), m in tiles(ends[e], ends[e + 1]), n in tiles(N) {\n"
        "    var acc = zeros(f32, m, n)\n"
        "    for k in tiles(K) { acc += scaled(a[m, k], sa[m, k // 128]) @ b[e, n, k].T }\n"
        "    c[m, n] = acc as f16\n"
        "  }\n"
        "}\n";
    tilec_program *program;
    tilec_kernel *kernel;
    tilec_kernel_options options = {
        sizeof options, .pins = "m.size = 128; n.size = 64; k.size = 128; stages = 3; warps = 8; swap = false; "
                                "cluster = (1, 2); split = 1; mainloop = cooperative; staging = 2; pack = false"};
    tilec_request request = {sizeof request, "sm_90a", .layouts = &(tilec_setting){"b", "col"}, .layout_count = 1};
    tilec_description d = {sizeof d};
    assert_int_equal(tilec_compile(source, strlen(source), NULL, &program, NULL), TILEC_OK);
    assert_int_equal(tilec_kernel_create(program, &options, &kernel, NULL), TILEC_OK);
    assert_int_equal(tilec_describe(kernel, &request, &d, NULL), TILEC_OK);
    assert_int_equal(tilec_describe(kernel, &request, NEW(arena, tilec_description), NULL), TILEC_BAD_ARGUMENT);
    tilec_kernel_free(kernel);
    tilec_program_free(program);

    const int got[] = {d.grouping, d.a.type,   d.a.major,      d.a.scale_type, d.a.scale_rows, d.a.scale_depth,
                       d.b.type,   d.b.major,  d.b.scale_type, d.c.type,       d.accumulator,  d.instruction_kind,
                       d.mainloop, d.epilogue, d.stages,       d.cluster_ctas};
    const int wanted[] = {TILEC_GROUPED,
                          TILEC_FP8E4M3,
                          TILEC_K_MAJOR,
                          TILEC_F32,
                          1,
                          128,
                          TILEC_FP8E5M2,
                          TILEC_N_MAJOR,
                          TILEC_NONE,
                          TILEC_F16,
                          TILEC_F32,
                          TILEC_WGMMA,
                          TILEC_COOPERATIVE,
                          TILEC_TMA_EPILOGUE,
                          3,
                          2};
    for (int i = 0; i < COUNT(got); i++)
        if (got[i] != wanted[i]) fail_msg("attribute %d is %d, not %d", i, got[i], wanted[i]);
    assert_memory_equal(d.instruction, ((int[]){64, 64, 32}), sizeof d.instruction);
    assert_memory_equal(d.tile, ((int[]){128, 64, 128}), sizeof d.tile);
    assert_memory_equal(d.cluster, ((int[]){1, 2}), sizeof d.cluster);
}

static int below(uint64_t *seed, int end) { return (int)(random_next(seed) % end); }

static void random_operand(uint64_t *seed, tilec_operand *operand) {
    if (!(operand->type = below(seed, TILEC_UE8M0 + 1))) return;
    operand->major = below(seed, TILEC_N_MAJOR + 1);
    operand->align_bytes = 1 << below(seed, 5);
    if (!(operand->scale_type = below(seed, 2) * below(seed, TILEC_UE8M0 + 1))) return;
    operand->scale_rows = below(seed, 3);
    operand->scale_depth = 16 * below(seed, 3);
    operand->interleaved = below(seed, 2);
}

static void random_description(uint64_t *seed, tilec_description *d) {
    d->struct_size = sizeof *d;
    const char *target = tilec_target_name(below(seed, 7)), *atom = tilec_atom_name(target, below(seed, 5));
    memcpy(d->target, target, strlen(target) + 1);
    d->grouping = below(seed, TILEC_GROUPED_K + 1);
    random_operand(seed, &d->a), random_operand(seed, &d->b), random_operand(seed, &d->c);
    d->accumulator = below(seed, TILEC_UE8M0 + 1);
    if ((d->instruction_kind = below(seed, TILEC_UMMA + 1))) memcpy(d->atom, atom, strlen(atom) + 1);
    for (int i = 0; i < 3; i++) d->instruction[i] = d->instruction_kind ? 1 + below(seed, 99) : 0;
    int *counts[] = {&d->tile[0], &d->tile[1], &d->tile[2],      &d->cluster[0],   &d->cluster[1], &d->stages,
                     &d->split,   &d->warps,   &d->shared_bytes, &d->cluster_ctas, &d->launches};
    for (int i = 0; i < COUNT(counts); i++) *counts[i] = 1 + below(seed, 12);
    d->mainloop = below(seed, TILEC_PINGPONG + 1);
    d->epilogue = below(seed, TILEC_ATOMIC_EPILOGUE + 1);
    d->accumulation = below(seed, 2);
    d->swapped = below(seed, 2);
}

static void test_every_attribute_survives_its_name(Arena *arena) {
    for (uint64_t seed = 1, round = 0; round < 2000; round++) {
        tilec_description *d = NEW(arena, tilec_description), back = {sizeof back};
        char name[TILEC_MAX_NAME];
        random_description(&seed, d);
        assert_true(tilec_description_name(d, name));
        if (tilec_description_parse(name, &back, NULL)) fail_msg("%s does not parse", name);
        assert_memory_equal(d, &back, sizeof back);

        /* A damaged name is refused, or else is exactly the name of something else. */
        char again[TILEC_MAX_NAME];
        name[below(&seed, (int)strlen(name))] = "_-x019az"[below(&seed, 9)];
        if (tilec_description_parse(name, &back, NULL)) continue;
        assert_true(tilec_description_name(&back, again));
        assert_string_equal(name, again);
    }
}

static void test_an_attribute_out_of_range_has_no_name(Arena *arena) {
    tilec_description *d = NEW(arena, tilec_description);
    char name[TILEC_MAX_NAME];
    tilec_buffer text;
    random_description(&(uint64_t){7}, d);
    d->mainloop = 99;
    assert_false(tilec_description_name(d, name));
    assert_string_equal(name, "");
    assert_int_equal(tilec_description_print(d, TILEC_TEXT, &text, NULL), TILEC_BAD_ARGUMENT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ARENA_TEST(test_a_kernel_is_described_in_enums_and_numbers),
        ARENA_TEST(test_every_attribute_survives_its_name),
        ARENA_TEST(test_an_attribute_out_of_range_has_no_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
