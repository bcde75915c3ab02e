/* Number formats, against lists of every value that are built another way, and the corner cases of op_apply. */
#include "ir/ir.h"
#include "tests/unit/unit.h"

#include <math.h>

/* The finite, non-negative values of a format are `count` steps up from `first`. The step doubles after every `run`
 * values, but not after the first run if that holds the subnormals. */
static const struct {
    Elem elem;
    double first, step;
    int run, count;
    bool has_sign;
} formats[] = {
    {ELEM_F16, 0, 0x1p-24, 1024, 0x7C00, true},
    {ELEM_BF16, 0, 0x1p-133, 128, 0x7F80, true},
    {ELEM_E4M3, 0, 0x1p-9, 8, 0x7F, true},
    {ELEM_E5M2, 0, 0x1p-16, 4, 0x7C, true},
    {ELEM_E2M1, 0, 0.5, 2, 8, true},
    {ELEM_UE4M3, 0, 0x1p-9, 8, 0x7F, false},
    {ELEM_UE8M0, 0x1p-127, 0x1p-127, 1, 0xFF, false},
};

static double from_double(double x, Elem to) { return number_convert((Number){.f = x}, ELEM_F64, to).f; }
#define assert_same(a, b) assert_int_equal((Number){.f = a}.i, (Number){.f = b}.i)

static void check_gap(Elem elem, bool has_sign, double low, double high, bool low_is_even) {
    double middle = (low + high) / 2;
    bool up = elem == ELEM_UE8M0;
    const double cases[][2] = {{low, low},
                               {nextafter(low, high), up ? high : low},
                               {nextafter(middle, low), up ? high : low},
                               {middle, low_is_even && !up ? low : high},
                               {nextafter(middle, high), high}};
    for (int i = 0; i < COUNT(cases); i++) {
        assert_same(from_double(cases[i][0], elem), cases[i][1]);
        if (has_sign) assert_same(from_double(-cases[i][0], elem), -cases[i][1]);
    }
}

static void every_value_and_every_tie(void **state) {
    (void)state;
    for (int f = 0; f < COUNT(formats); f++) {
        Elem elem = formats[f].elem;
        double value = formats[f].first, step = formats[f].step;
        for (int bits = 0; bits < formats[f].count; bits++, value += step) {
            if (bits % formats[f].run == 0 && bits > (formats[f].first ? 0 : formats[f].run)) step *= 2;
            assert_same(number_decode(bits, elem).f, value);
            assert_int_equal(number_encode((Number){.f = value}, elem), bits);
            if (formats[f].has_sign) assert_same(number_decode(bits | 1 << (elem_bits(elem) - 1), elem).f, -value);
            if (bits + 1 < formats[f].count) check_gap(elem, formats[f].has_sign, value, value + step, bits % 2 == 0);
        }
    }
}

static void bits_survive_decoding(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (Elem elem = ELEM_I4; elem < ELEM_COUNT; elem++)
        for (int i = 0; i < 1 << 16; i++) {
            int width = elem == ELEM_UE4M3 ? 7 : elem_bits(elem);
            uint64_t bits = width <= 16 ? (uint64_t)i & ((1 << width) - 1) : random_next(&seed) >> (64 - width);
            assert_int_equal(number_encode(number_decode(bits, elem), elem), bits);
        }
}

static void f32_matches_the_processor(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int i = 0; i < 200000; i++) {
        uint64_t bits = random_next(&seed) >> i % 40;
        double x = ldexp((double)(int64_t)bits, i % 330 - 230);
        assert_same(from_double(x, ELEM_F32), (float)x);
        assert_same(number_convert((Number){(int64_t)bits}, ELEM_I64, ELEM_F32).f, (float)(int64_t)bits);
        assert_same(number_convert((Number){(int64_t)bits}, ELEM_U64, ELEM_F32).f, (float)bits);
    }
}

static void edges_of_float_ranges(void **state) {
    (void)state;
    static const struct {
        Elem to;
        double from, expected;
    } cases[] = {
        {ELEM_F16, 65519.99, 65504},
        {ELEM_F16, 65520, INFINITY},
        {ELEM_BF16, -1e39, -INFINITY},
        {ELEM_E4M3, INFINITY, 448},
        {ELEM_E4M3, -470, -448},
        {ELEM_E4M3, 1.0625001, 1.125},
        {ELEM_E5M2, -INFINITY, -57344},
        {ELEM_E5M2, 1.125, 1},
        {ELEM_E2M1, NAN, 6},
        {ELEM_E2M1, -7, -6},
        {ELEM_UE4M3, -3, 0},
        {ELEM_UE4M3, -0.0, 0},
        {ELEM_UE8M0, 0, 0x1p-127},
        {ELEM_UE8M0, -1, 0x1p-127},
        {ELEM_UE8M0, INFINITY, 0x1p127},
        {ELEM_TF32, 2049, 2050},
        {ELEM_TF32, -2049, -2050},
        {ELEM_TF32, 2048.999, 2048},
        {ELEM_TF32, 0x1.ffep127, INFINITY},
        {ELEM_E4M3, NAN, NAN},
        {ELEM_UE8M0, NAN, NAN},
    };
    for (int i = 0; i < COUNT(cases); i++) assert_same(from_double(cases[i].from, cases[i].to), cases[i].expected);
    /* Through a double this would become a tie, and round down. */
    assert_same(number_convert((Number){(1ll << 60) + (1ll << 52) + 1}, ELEM_I64, ELEM_BF16).f, 0x1.02p60);
}

static void floats_saturate_to_integers(void **state) {
    (void)state;
    static const struct {
        Elem to;
        double from;
        int64_t expected;
    } cases[] = {
        {ELEM_I8, -1.9, -1},
        {ELEM_I8, 128, 127},
        {ELEM_I4, -9, -8},
        {ELEM_U4, 99, 15},
        {ELEM_U32, -0.5, 0},
        {ELEM_I32, NAN, 0},
        {ELEM_BOOL, NAN, 1},
        {ELEM_BOOL, -0.0, 0},
        {ELEM_I64, 0x1p63, INT64_MAX},
        {ELEM_I64, -INFINITY, INT64_MIN},
        {ELEM_U64, 0x1p63, INT64_MIN},
        {ELEM_U64, 1e30, -1},
    };
    for (int i = 0; i < COUNT(cases); i++)
        assert_int_equal(number_convert((Number){.f = cases[i].from}, ELEM_F64, cases[i].to).i, cases[i].expected);
}

static void integer_ops(void **state) {
    (void)state;
    static const struct {
        OpKind kind;
        Elem elem;
        int64_t a, b, expected;
    } cases[] = {
        {OP_FLOORDIV, ELEM_I32, -1, 2, -1},     {OP_MOD, ELEM_I32, -1, 2, 1},     {OP_MOD, ELEM_I32, 1, -2, -1},
        {OP_FLOORDIV, ELEM_U8, 7, 0, 0},        {OP_CDIV, ELEM_I64, -7, 2, -3},   {OP_CDIV, ELEM_U64, -1, 2, INT64_MIN},
        {OP_FLOORDIV, ELEM_I8, -128, -1, -128}, {OP_ABS, ELEM_I8, -128, 0, -128}, {OP_ADD, ELEM_U8, 200, 100, 44},
        {OP_SHL, ELEM_I32, 1, 32, 0},           {OP_SHL, ELEM_I8, 1, -1, 0},      {OP_SHR, ELEM_I16, -5, 99, -1},
        {OP_SHR, ELEM_U64, -1, 63, 1},          {OP_MAX, ELEM_U64, -1, 1, -1},    {OP_NOT, ELEM_BOOL, 1, 0, 0},
        {OP_NOT, ELEM_U16, 1, 0, 65534},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        Elem elem = cases[i].elem;
        Number result = op_apply(cases[i].kind, elem, (Elem[]){elem, elem}, (Number[]){{cases[i].a}, {cases[i].b}});
        assert_int_equal(result.i, cases[i].expected);
    }
}

static void float_ops(void **state) {
    (void)state;
    static const struct {
        OpKind kind;
        double a, b, expected;
    } cases[] = {
        {OP_ADD, 2048, 1, 2048}, {OP_MIN, 1, NAN, NAN}, {OP_MAX, NAN, 1, NAN}, {OP_MIN, 0, -0.0, -0.0},
        {OP_MAX, -0.0, 0, 0},    {OP_ROUND, 2.5, 0, 2}, {OP_MOD, -1, 4, 3},    {OP_SIGMOID, -INFINITY, 0, 0},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        Number operands[] = {{.f = cases[i].a}, {.f = cases[i].b}};
        assert_same(op_apply(cases[i].kind, ELEM_F16, (Elem[]){ELEM_F16, ELEM_F16}, operands).f, cases[i].expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_value_and_every_tie),
        cmocka_unit_test(bits_survive_decoding),
        cmocka_unit_test(f32_matches_the_processor),
        cmocka_unit_test(edges_of_float_ranges),
        cmocka_unit_test(floats_saturate_to_integers),
        cmocka_unit_test(integer_ops),
        cmocka_unit_test(float_ops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
