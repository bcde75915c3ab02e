/* The C interface's checks on arguments, through the evaluator. */
#include "tests/unit/unit.h"

#include <dlpack/dlpack.h>
#include <tilec.h>

typedef struct {
    tilec_kernel *kernel;
    tilec_device *evaluator;
    tilec_log *log;
} Fixture;

static void fixture_free(void *data) {
    Fixture *f = data;
    tilec_kernel_free(f->kernel);
    tilec_device_close(f->evaluator);
    tilec_log_free(f->log);
}

static Fixture *fixture(Arena *arena, const char *source) {
    Fixture *f = NEW(arena, Fixture);
    arena_defer(arena, fixture_free, f);
    tilec_program *program;
    tilec_device_options options = {sizeof options, TILEC_EVALUATOR};
    if (tilec_compile(source, strlen(source), "t.tile", &program, &f->log) ||
        tilec_kernel_create(program, NULL, &f->kernel, &f->log) || tilec_device_open(&options, &f->evaluator, &f->log))
        fail_msg("%s", tilec_log_text(f->log));
    tilec_program_free(program);
    return f;
}

/* The error, or "" for none. */
static const char *launch(Fixture *f, const tilec_arg *args, int count) {
    tilec_status status = tilec_launch(f->kernel, f->evaluator, args, count, NULL, &f->log);
    assert_true(status == TILEC_OK || status == TILEC_BAD_ARGUMENT);
    return status ? tilec_log_text(f->log) : "";
}

#define LAUNCH(f, ...) launch(f, (tilec_arg[]){__VA_ARGS__}, COUNT(((tilec_arg[]){__VA_ARGS__})))

static void errors_name_the_argument(Arena *arena) {
    Fixture *f = fixture(
        arena, "kernel k(x: f32[M, K], ends: i32[2 * G + 1], n: u8, out y: f32[M, cdiv(K, 4)]) where K % 2 == 0 {\n"
               "  parallel m in tiles(M) { y[m, 0] = x[m, 0] + n as f32 }\n}");
    float *data = NEW_ARRAY(arena, float, 64);
    tilec_arg x = {TILEC_F32, data, 2, {2, 6}}, ends = {TILEC_I32, data, 1, {5}}, n = {TILEC_I64, .scalar.i = 255},
              y = {TILEC_F32, data + 32, 2, {2, 2}};
    assert_string_equal(LAUNCH(f, x, ends, n, y), "");
    assert_true(data[34] == 255);
    assert_contains(LAUNCH(f, x, ends, n), "`k` takes 4 arguments, not 3");
    assert_contains(LAUNCH(f, x, ends, n, {TILEC_NONE}), "`y` is missing");
    assert_contains(LAUNCH(f, {TILEC_F16, data, 2, {2, 6}}, ends, n, y), "`x` must have type f32, not f16");
    assert_contains(LAUNCH(f, {TILEC_F32, data, 1, {2}}, ends, n, y), "`x` must have rank 2, not 1");
    assert_contains(LAUNCH(f, {TILEC_F32, NULL, 2, {2, 6}}, ends, n, y), "`x` has elements, but its pointer is NULL");
    assert_contains(LAUNCH(f, {TILEC_F32, (char *)data + 2, 2, {2, 6}}, ends, n, y), "`x` starts at");
    assert_contains(LAUNCH(f, {TILEC_F32, data, 2, {2, 6}, {INT64_MIN, 1}}, ends, n, y), "`x` is too large");
    assert_contains(LAUNCH(f, {TILEC_F32, data, 2, {2, 5}}, ends, n, y),
                    "needs `K % 2 == 0` (line 1), which is false, with K = 5 from `x`");
    assert_contains(LAUNCH(f, x, {TILEC_I32, data, 1, {4}}, n, y),
                    "`ends` has shape [4], but axis 0 must have length 2 * G + 1");
    assert_contains(LAUNCH(f, x, ends, n, {TILEC_F32, data + 32, 2, {3, 2}}),
                    "axis 0 must have length M, with M = 2 from `x`");
    assert_contains(LAUNCH(f, x, ends, n, {TILEC_F32, data + 32, 2, {2, 1}}),
                    "length cdiv(K, 4) = 2, with K = 6 from `x`");
    assert_contains(LAUNCH(f, x, ends, {TILEC_I64, .scalar.i = 256}, y), "`n` has type u8, which cannot hold 256");
    assert_contains(LAUNCH(f, x, ends, {TILEC_F64, .scalar.f = 0.5}, y), "cannot hold 0.5");
    assert_contains(LAUNCH(f, x, ends, x, y), "`n` must be a scalar");
    assert_contains(LAUNCH(f, x, ends, n, {TILEC_F32, data + 11, 2, {2, 2}}), "`y` is written, but it overlaps `x`");
    assert_contains(LAUNCH(f, x, ends, n, {TILEC_F32, data + 32, 2, {2, 2}, .strided = true}), "it overlaps itself");
}

static void outputs_follow_from_inputs(Arena *arena) {
    Fixture *f =
        fixture(arena, "kernel k(x: f32[M, K], out y: fp4e2m1[M, K], out s: ue4m3[B, M, cdiv(K, 16)] interleaved) {\n"
                       "  parallel m in tiles(M) { y[m, 0] = x[m, 0] as fp4e2m1 }\n}");
    tilec_arg args[3] = {{TILEC_F32, NULL, 2, {130, 33}}};
    int64_t dims[3];
    size_t bytes;
    assert_int_equal(tilec_infer(f->kernel, args, 3, NULL, 0, dims, NULL), TILEC_OK);
    assert_memory_equal(dims, ((int64_t[]){130, 33, -1}), sizeof dims);
    assert_int_equal(tilec_arg_dense(f->kernel, 2, dims, NULL, &args[2], &bytes, &f->log), TILEC_BAD_ARGUMENT);
    assert_contains(tilec_log_text(f->log), "the shape of `s` needs B");
    assert_int_equal(tilec_infer(f->kernel, args, 3, &(tilec_size){"B", 2}, 1, dims, NULL), TILEC_OK);
    assert_int_equal(tilec_arg_dense(f->kernel, 2, dims, NULL, &args[2], &bytes, NULL), TILEC_OK);
    assert_int_equal(bytes, 2 * 256 * 4);
    assert_int_equal(tilec_arg_dense(f->kernel, 1, dims, NULL, &args[1], &bytes, NULL), TILEC_OK);
    assert_true(bytes == 130 * 17 && args[1].strides[0] == 34);
    assert_int_equal(tilec_arg_dense(f->kernel, 1, dims, "col", &args[1], &bytes, NULL), TILEC_OK);
    assert_true(bytes == 65 * 33 && args[1].strides[0] == 1 && args[1].strides[1] == 130);
    assert_int_equal(tilec_arg_dense(f->kernel, 1, dims, "1,1", &args[1], &bytes, NULL), TILEC_BAD_ARGUMENT);
}

enum { SPACE = 1024 };

/* A random view inside `space`, and how often it covers each byte. */
static tilec_arg random_view(uint64_t *seed, tilec_type type, int size, char *space, int *cover) {
    tilec_arg arg = {type, space + SPACE / 2 + size * (random_next(seed) % 12), 3, .strided = true};
    for (int axis = 0; axis < 3; axis++) {
        arg.shape[axis] = 1 + random_next(seed) % 4;
        arg.strides[axis] = (int64_t)(random_next(seed) % 25) - 12;
    }
    for (int i = 0; i < arg.shape[0] * arg.shape[1] * arg.shape[2]; i++) {
        int64_t offset = 0;
        for (int axis = 0, rest = i; axis < 3; rest /= arg.shape[axis++])
            offset += rest % arg.shape[axis] * arg.strides[axis];
        for (int byte = 0; byte < size; byte++) cover[(char *)arg.data - space + offset * size + byte]++;
    }
    return arg;
}

static void overlap_is_exact(Arena *arena) {
    Fixture *f =
        fixture(arena, "kernel k(x: u8[A, B, C], out y: u32[D, E, F]) { parallel i in range(0) { y[i, 0, 0] = 0 } }");
    char *space = arena_alloc(arena, SPACE, 1);
    int verdicts[3] = {0};
    for (uint64_t seed = 1, round = 0; round < 4000; round++) {
        int read[SPACE] = {0}, written[SPACE] = {0};
        tilec_arg x = random_view(&seed, TILEC_U8, 1, space, read),
                  y = random_view(&seed, TILEC_U32, 4, space, written);
        int verdict = 0;
        for (int i = 0; i < SPACE; i++) verdict = MAX(verdict, written[i] > 1 ? 2 : written[i] && read[i]);
        const char *error = LAUNCH(f, x, y);
        if (verdict) assert_contains(error, verdict == 2 ? "it overlaps itself" : "it overlaps `x`");
        else assert_string_equal(error, "");
        verdicts[verdict]++;
    }
    for (int i = 0; i < 3; i++) assert_true(verdicts[i] > 400);
    /* Column ranges of one huge buffer, and its even rows against every fourth odd one. */
    tilec_arg x = {TILEC_U8, space, 3, {1, 1 << 24, 400}, {0, 1024, 1}},
              y = {TILEC_U32, space + 400, 3, {1, 1 << 24, 156}, {0, 256, 1}};
    size_t bytes;
    assert_int_equal(tilec_workspace_bytes(f->kernel, f->evaluator, (tilec_arg[]){x, y}, 2, NULL, &bytes, NULL),
                     TILEC_OK);
    x.shape[2]++;
    assert_int_equal(tilec_workspace_bytes(f->kernel, f->evaluator, (tilec_arg[]){x, y}, 2, NULL, &bytes, NULL),
                     TILEC_BAD_ARGUMENT);
    x.strides[1] = 2048, y.strides[1] = 1024, y.data = space + 1024;
    assert_int_equal(tilec_workspace_bytes(f->kernel, f->evaluator, (tilec_arg[]){x, y}, 2, NULL, &bytes, NULL),
                     TILEC_OK);
}

static const char NIBBLES[] =
    "kernel k(x: u4[M, K], out y: i32[M, K]) { parallel m in tiles(M), k in tiles(K) { y[m, k] = x[m, k] as i32 } }";

static void dlpack_bytes_hold_pairs(Arena *arena) {
    Fixture *f = fixture(arena, NIBBLES);
    uint8_t packed[] = {0xEE, 0x21, 0x43, 0xEE, 0x65, 0x87};
    int32_t out[8];
    DLTensor x = {packed, {kDLCPU}, 2, {kDLUInt, 8, 1}, (int64_t[]){2, 2}, (int64_t[]){3, 1}, 1};
    DLTensor y = {out, {kDLCPU}, 2, {kDLInt, 32, 1}, (int64_t[]){2, 4}};
    tilec_arg args[2];
    assert_int_equal(tilec_arg_dlpack(f->kernel, 0, &x, &args[0], NULL), TILEC_OK);
    assert_int_equal(tilec_arg_dlpack(f->kernel, 1, &y, &args[1], NULL), TILEC_OK);
    assert_string_equal(launch(f, args, 2), "");
    assert_memory_equal(out, ((int32_t[]){1, 2, 3, 4, 5, 6, 7, 8}), sizeof out);
    args[0].strides[0] = 5;
    assert_contains(launch(f, args, 2), "`x` packs two elements to a byte");
}

static void conversion_lays_out_and_rounds(Arena *arena) {
    float *plain = NEW_ARRAY(arena, float, 130 * 5);
    uint8_t *scales = NEW_ARRAY(arena, uint8_t, 256 * 8);
    plain[33 * 5 + 2] = 1.0625001f, plain[129 * 5 + 4] = 1000;
    tilec_arg from = {TILEC_F32, plain, 2, {130, 5}}, to = {TILEC_UE4M3, scales, 2, {130, 5}, .interleaved = true};
    assert_int_equal(tilec_convert(&to, &from, NULL), TILEC_OK);
    assert_int_equal(scales[1 * 16 + 1 * 4 + 2], 0x39); /* 1.125 */
    assert_int_equal(scales[3 * 512 + 1 * 16], 0x7E);   /* 448 */
    uint8_t pairs[] = {0xFF, 0xFF, 0xFF, 0xFF};
    from = (tilec_arg){TILEC_I32, (int32_t[]){1, 4, 2, 5, 3, -2}, 2, {2, 3}, {1, 2}};
    assert_int_equal(tilec_convert(&(tilec_arg){TILEC_I4, pairs, 2, {2, 3}}, &from, NULL), TILEC_OK);
    assert_memory_equal(pairs, ((uint8_t[]){0x21, 0xF3, 0x54, 0xFE}), sizeof pairs);
}

static void inspection_follows_values_through_loops(Arena *arena) {
    Fixture *f = fixture(arena, "kernel k(ends: i32[2], hops: i32[N], plain: i32[N], x: i32[N], out y: i32[N]) {\n"
                                "  parallel n in tiles(ends[0], ends[1]) {\n"
                                "    var at = 0 as i32; var before = 0 as i32\n"
                                "    for i in range(3) { before = at; at = hops[i] }\n"
                                "    y[n] = x[before] + plain[n]\n  }\n}");
    tilec_traits traits;
    assert_int_equal(tilec_inspect(f->kernel, (int64_t[]){-1}, &traits, NULL), TILEC_OK);
    assert_memory_equal(traits.bounds, ((bool[]){true, false, false, false, false}), 5);
    assert_memory_equal(traits.indexes, ((bool[]){false, true, false, false, false}), 5);
    assert_true(traits.free_tile_count == 1 && !strcmp(traits.free_tiles[0], "n"));
}

static void diagnostics_are_data(Arena *arena) {
    Fixture *f = fixture(arena, "kernel k(out y: f32[N]) {\n  parallel n in tiles(N) { y[n] = nope }\n}");
    assert_int_equal(tilec_inspect(f->kernel, (int64_t[]){4}, &(tilec_traits){0}, &f->log), TILEC_BAD_SOURCE);
    int count;
    const tilec_diagnostic *first = tilec_log_diagnostics(f->log, &count);
    assert_true(count >= 1 && first->severity == TILEC_ERROR && first->line == 2 && first->column == 35 &&
                first->length == 4);
    assert_contains(tilec_log_text(f->log), "t.tile:2:35: error: ");
}

static void options_of_other_releases(Arena *arena) {
    Fixture *f = fixture(arena, NIBBLES);
    struct {
        tilec_device_options known;
        int64_t later;
    } options = {{sizeof options, TILEC_EVALUATOR, .tile_size = -1}, 1};
    tilec_device *device;
    assert_int_equal(tilec_device_open(&options.known, &device, &f->log), TILEC_BAD_ARGUMENT);
    assert_contains(tilec_log_text(f->log), "an option is set that");
    options.known.struct_size = offsetof(tilec_device_options, tile_size);
    assert_int_equal(tilec_device_open(&options.known, &device, NULL), TILEC_OK);
    tilec_device_close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ARENA_TEST(errors_name_the_argument),
        ARENA_TEST(outputs_follow_from_inputs),
        ARENA_TEST(overlap_is_exact),
        ARENA_TEST(dlpack_bytes_hold_pairs),
        ARENA_TEST(conversion_lays_out_and_rounds),
        ARENA_TEST(inspection_follows_values_through_loops),
        ARENA_TEST(diagnostics_are_data),
        ARENA_TEST(options_of_other_releases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
