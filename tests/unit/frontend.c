/* What the goldens cannot show about the frontend: spellings that must agree, files as they are really saved, and
 * inputs at and past each limit, on a small stack. */
#include "frontend/frontend.h"
#include "frontend/bounds.h"
#include "tests/unit/unit.h"

#include <inttypes.h>
#include <pthread.h>

/* The printed HIR without its places, or the diagnostics. */
static const char *compile_bytes(Arena *arena, const char *bytes, size_t length) {
    static const int64_t dims[MAX_DIMS] = {8, 8, 8, 8};
    Compiler c = {arena, "test"};
    const Ast *ast = frontend_load(&c, bytes, length) ? frontend_parse(&c) : NULL;
    const Module *module = ast ? frontend_check(&c, ast, &(Instance){0}, dims) : NULL;
    if (!module) return diag_render(&c);
    const char *broken = module_verify(arena, module, true);
    if (broken) return broken;
    Text text = {arena}, bare = {arena};
    module_print(&text, module);
    for (const char *at = text.at; *at; at++) {
        if (*at == ' ' && !strncmp(at, "  @", 3)) at += strcspn(at, "\n");
        text_append(&bare, at, 1);
    }
    return bare.at;
}

static const char *compile(Arena *arena, const char *source) { return compile_bytes(arena, source, strlen(source)); }

static const char *in_kernel(Arena *arena, const char *before, const char *body) {
    return arena_printf(arena,
                        "%s\nkernel k(x: f32[N], at: i32[N], inout z: i32[N], out y: f32[N]) {\n"
                        "parallel i in range(N) {\n%s\n}\n}\n",
                        before, body);
}

#define assert_compiles(result) assert_contains(result, "hir k\n")

static void line_breaks_and_file_formats_change_nothing(Arena *arena) {
    const char *plain =
        compile(arena, "fn f(a, b) { return a, b }; kernel k<T = f32>(x: T[N], out y: f16[N]) where N > 0, N < 9 {"
                       "parallel i in range(N), j in range(2) { let a, b = f(x[i], 1); var s = a + b;"
                       "if s > 0 { s *= 2 } else if j == 0 { s = 0 } y[i] = s as f16 } }"
                       "schedule k on sm_80 when N > 1 { stages = 2; cluster = (2, 1) }");
    assert_compiles(plain);
    const char *spread =
        "# D\xC3\xA9j\xC3\xA0 vu\n\nfn f(a,\n\tb,)\n{\n\treturn a,\n b,\n}\nkernel k<\n T = f32\n>(\n x: T[\nN,\n],\n"
        " out y: f16[N],\n)\nwhere N > 0, # why\n\n N <\n 9,\n{\nparallel i in range(N),\n j in range(2,),\n{\n"
        "let a,\n b =\n f(x[i\n]\n, 0x1)\nvar s = a +\n\n b;;\nif s > 0\n{ s *=\n 2 }\n# or\nelse if j == 0 { s = 0 }\n"
        "y[i] = s as\n f16 }\n}\nschedule k\n on sm_80\n when N > 1\n{\n stages = 2\n cluster = (2,\n 1,)\n} # end";
    assert_string_equal(compile(arena, spread), plain);
    Text windows = {arena};
    text_printf(&windows, "\xEF\xBB\xBF");
    for (const char *at = spread; *at; at++) text_printf(&windows, *at == '\n' ? "\r%c" : "%c", *at);
    assert_string_equal(compile(arena, windows.at), plain);
}

static void bytes_that_are_not_text_are_named(Arena *arena) {
#define REFUSED(bytes, message) assert_contains(compile_bytes(arena, bytes, sizeof(bytes) - 1), message)
    REFUSED("\n# \xC3\xA9 caf\xE9\n", "test:2:8: error: byte 0xE9 is not valid UTF-8");
    REFUSED("# \xC0\x80", "byte 0xC0");
    REFUSED("# \xED\xA0\x80", "byte 0xED");
    REFUSED("# \xE2\x82", "byte 0xE2");
    REFUSED("const A = 1\0", "test:1:12: error: the file holds a NUL byte");
    REFUSED("\xFF\xFEk\0e\0", "UTF-16");
    REFUSED("\0k\0e", "UTF-16");
    REFUSED("# one\rconst A = 1\r", "test:1:6: error: a carriage return stands alone");
    REFUSED("const\xC2\xA0X = 1", "no-break space");
    REFUSED("", "the file has no kernel");
}

static void operators_bind_as_documented(Arena *arena) {
    static const char *const pairs[][2] = {
        {"-i as i32 * at[i]", "((-i) as i32) * at[i]"},
        {"i | i ^ i & i << i + i * ~i", "i | (i ^ (i & (i << (i + (i * (~i))))))"},
        {"i * i + i << i & i ^ i | i", "(((((i * i) + i) << i) & i) ^ i) | i"},
        {"i - 1 - N // 2 % 3", "(i - 1) - ((N // 2) % 3)"},
        {"i < 1 or not i | 1 == 2 and i > 3", "(i < 1) or ((not ((i | 1) == 2)) and (i > 3))"},
    };
    for (int i = 0; i < COUNT(pairs); i++) {
        const char *results[2];
        for (int side = 0; side < 2; side++)
            results[side] =
                compile(arena, in_kernel(arena, "", arena_printf(arena, "y[i] = (%s) as f32", pairs[i][side])));
        assert_compiles(results[0]);
        assert_string_equal(results[0], results[1]);
    }
}

static void slices_have_a_length_only_if_it_is_constant(Arena *arena) {
    static const char *const cases[][2] = {
        {"x[(i + 1) * (i - 1) : i * i + 2]", "f32[3]"},
        {"x[i * N : (i + 1) * N]", "f32[8]"},
        {"x[N // 4 : N]", "f32[6]"},
        {"x[-min(i, at[i % 3]) : 5 - min(i, at[i % 3])]", "f32[5]"},
        {"x[z[i] : z[i] + 7]", "f32[7]"},
        {"x[z[i] : bump(z, i) + 7]", "a slice's length must be known"},
        {"x[i // 2 : i // 3 + 4]", "a slice's length must be known"},
        {"x[i as i8 : i + 4]", "a slice's length must be known"},
        {"x[at[i] : at[i + 1]]", "a slice's length must be known"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        const char *body = arena_printf(arena, "y[i] = sum(%s)", cases[i][0]);
        assert_contains(compile(arena, in_kernel(arena, "fn bump(t, i) { t[i] += 1; return t[i] }", body)),
                        cases[i][1]);
    }
}

static const char *random_integer(Arena *arena, uint64_t *seed, int depth) {
    static const char *const forms[] = {"(%s + %s)",   "(%s - %s)",        "(%s * %s)",
                                        "(%s // %s)",  "(%s %% %s)",       "cdiv(%s, %s)",
                                        "min(%s, %s)", "(%s & ~%s)",       "(%s ^ -%s)",
                                        "(%s >> %s)",  "(%s << (%s & 3))", "where(%s >= 0 and not X < 2, %s, X)"};
    if (!depth) return random_next(seed) % 3 ? arena_printf(arena, "%d", (int)(random_next(seed) % 15) - 7) : "X";
    const char *form = forms[random_next(seed) % COUNT(forms)], *left = random_integer(arena, seed, depth - 1);
    return arena_printf(arena, form, left, random_integer(arena, seed, depth - 1));
}

static int64_t second_length(Arena *arena, const char *before, const char *expression, int64_t x) {
    Compiler c = {arena, "test",
                  arena_printf(arena, "%s\nkernel k(t: f32[X, %s + 1000000000]) {}", before, expression)};
    const Ast *ast = frontend_parse(&c);
    const Module *module = ast ? frontend_signature(&c, ast, &(Instance){0}) : NULL;
    if (!module) fail_msg("%s", diag_render(&c));
    return expr_eval(module->params.at[0]->shape[1], &x);
}

/* Literals, typed constants and the host's expressions each have their own arithmetic. */
static void integers_fold_as_the_host_computes_them(Arena *arena) {
    uint64_t seed = 1;
    for (int i = 0; i < 500; i++) {
        const char *expression = random_integer(arena, &seed, 3);
        int64_t x = (int64_t)(random_next(&seed) % 9), host = second_length(arena, "", expression, x);
        assert_int_equal(second_length(arena, arena_printf(arena, "const X = %" PRId64, x), expression, 0), host);
        assert_int_equal(second_length(arena, arena_printf(arena, "const X = %" PRId64 " as i64", x), expression, 0),
                         host);
    }
}

/* `format` once for each n below `count`, given n + 1, n and n. */
static const char *repeat(Arena *arena, const char *format, int count) {
    Text text = {arena};
    for (int n = 0; n < count; n++) text_printf(&text, format, n + 1, n, n);
    return text_string(&text);
}

static const char *nest(Arena *arena, const char *open, const char *middle, const char *close, int depth) {
    return arena_printf(arena, "%s%s%s", repeat(arena, open, depth), middle, repeat(arena, close, depth));
}

typedef struct {
    Arena *arena;
    const char *source, *result;
} Job;

static void job_run(void *data) {
    Job *job = data;
    job->result = compile(job->arena, job->source);
}

static void *job_thread(void *data) {
    arena_try(((Job *)data)->arena, job_run, data);
    return NULL;
}

#if defined(__SANITIZE_ADDRESS__) || !defined(__OPTIMIZE__)
enum { STACK_BYTES = 4 << 20 }; /* frames are several times as large */
#else
enum { STACK_BYTES = 512 << 10 };
#endif

static void expect_on_small_stack(Arena *arena, const char *before, const char *body, const char *part) {
    Arena own = {0};
    Job job = {&own, in_kernel(arena, before, body)};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    assert_int_equal(pthread_create(&thread, &attributes, job_thread, &job), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    assert_contains(job.result, part);
    arena_free(&own);
}

static void input_past_a_limit_is_refused(Arena *arena) {
    const char *deep = "deeper than the limit of 128", *inlined = "deeper than the limit of 320";
    const char *index_chain =
        arena_printf(arena, "fn g%%d(t, v) { return %s }\n", nest(arena, "t[", "g%d(t, v)", "]", 100));
    const char *atomic_chain =
        arena_printf(arena, "fn g%%d(t, v) { return %s }\n", nest(arena, "atomic_add(t[", "g%d(t, v)", "], 1)", 50));
    const char *const cases[][3] = {
        {"", nest(arena, "(", "1", ")", 100000), deep},
        {"", nest(arena, "-", "1", "", 100000), deep},
        {"", nest(arena, "", "i", " as i32", 100000), deep},
        {"", nest(arena, "if i > 0 {} else ", "{}", "", 10000), deep},
        {"", nest(arena, "", "y[i] = x[i]", " + x[i]", 100000), "limit of 10000 operators"},
        {"", nest(arena, "for j in range(2) {", "", "}", 100), "limit of 64"},
        {"", arena_printf(arena, "for %s {}", repeat(arena, "j%d in range(2), ", 5000)), "limit of 64"},
        {nest(arena, "", "fn g0(v) { return v + v + v + v }\n", "fn g%d(v) { return g%d(g%d(v)) }\n", 40),
         "y[i] = g40(x[i])", "limit of 100000 operations"},
        {nest(arena, "", "fn g0(v) { return v }\n", "fn g%d(v) { return g%d(g%d(v)) }\n", 40), "y[i] = g40(1)",
         "limit of 1000000 expressions"},
        {nest(arena, "", "fn g0(v) { return v }\n", "fn g%d(v) { return g%d(v) }\n", 100), "y[i] = g100(1)",
         "calls nest deeper"},
        {nest(arena, "", "fn g0(t, v) { return v }\n", index_chain, 9), "z[i] = g9(at, i)", inlined},
        {nest(arena, "", "fn g0(t, v) { return v }\n", atomic_chain, 9), "z[i] = g9(z, i)", inlined},
        {nest(arena, "const A%2$d = A%1$d\n", "const A9000 = 1", "", 9000), "", inlined},
        {"", "let big = zeros(f32, 4096, 4096)", "limit of 4194304 elements"},
        {"", "let wide = zeros(f32, 1, 1, 1, 1, 1, 1, 1, 1)[None]", "limit of 8 axes"},
        {"", nest(arena, "a", "", "", 200), "limit of 128 characters"},
        {arena_printf(arena, "schedule k when N%s > 0 {}", repeat(arena, " + N", 200)), "", "limit of 128 terms"},
        {repeat(arena, "# a comment of thirty-two bytes\n", 40000), "", "the limit is 1 MiB"},
    };
    for (int i = 0; i < COUNT(cases); i++) expect_on_small_stack(arena, cases[i][0], cases[i][1], cases[i][2]);
}

static void input_near_a_limit_is_accepted(Arena *arena) {
    const char *const cases[][2] = {
        {"", arena_printf(arena, "y[i] = %s", nest(arena, "exp(", "x[i]", ")", 120))},
        {"", nest(arena, "", "y[i] = x[i]", " + x[i]", 9000)},
        {"", arena_printf(arena, "var s = 0.0\n%s\ny[i] = s",
                          nest(arena, "for j in range(2) { if j > 0 {", "s += 1", "}}", 30))},
        {"", arena_printf(arena, "let a0 = i\n%sy[i] = sum(x[a20000 : a20000 + 4])",
                          repeat(arena, "let a%d = a%d * a%d\n", 20000))},
        {nest(arena, "", "fn g0(v) { return v }\n", "fn g%d(v) { return g%d(v) }\n", 60), "y[i] = g60(1)"},
        {nest(arena, "", "const A0 = 1\n", "const A%d = A%d + 1\n", 9000), "y[i] = A9000"},
    };
    for (int i = 0; i < COUNT(cases); i++) expect_on_small_stack(arena, cases[i][0], cases[i][1], "hir k\n");
}

static void a_kernel_is_chosen_by_name(Arena *arena) {
    Compiler c = {arena, "test", "kernel softmax() {}\nkernel gemm() {}"};
    const Ast *ast = frontend_parse(&c);
    assert_string_equal(frontend_signature(&c, ast, &(Instance){"gemm"})->name, "gemm");
    assert_null(frontend_signature(&c, ast, &(Instance){0}));
    assert_null(frontend_signature(&c, ast, &(Instance){"sofmax"}));
    assert_string_equal(diag_render(&c),
                        "test: error: the file has several kernels; choose one with `--kernel`: softmax, gemm\n"
                        "test: error: the file has no kernel `sofmax`; did you mean `softmax`?\n");
}

static void options_give_pins(Arena *arena) {
    Compiler c = {arena, "test"};
    Pins pins = {0};
    assert_true(frontend_pins(&c, "m.size=2*64; cluster=(2,1), out.atom = mma.f16\npersistent=true", &pins));
    Text text = {arena};
    EACH (pin, pins) {
        assert_int_equal(pin->span.line, 0);
        pin_print(&text, pin);
        text_printf(&text, "; ");
    }
    assert_string_equal(text.at, "m.size = 128; cluster = (2, 1); out.atom = mma.f16; persistent = true; ");
    assert_false(frontend_pins(&c, "stages", &pins));
    assert_contains(diag_render(&c), "test: error: expected `=`, but found nothing more\n  note: in `--set stages`");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ARENA_TEST(line_breaks_and_file_formats_change_nothing),
        ARENA_TEST(bytes_that_are_not_text_are_named),
        ARENA_TEST(operators_bind_as_documented),
        ARENA_TEST(slices_have_a_length_only_if_it_is_constant),
        ARENA_TEST(integers_fold_as_the_host_computes_them),
        ARENA_TEST(input_past_a_limit_is_refused),
        ARENA_TEST(input_near_a_limit_is_accepted),
        ARENA_TEST(a_kernel_is_chosen_by_name),
        ARENA_TEST(options_give_pins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
