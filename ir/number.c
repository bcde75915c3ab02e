/* Number formats: conversion with one rounding, and the bits in memory. */
#include "ir/elem.h"

#include <float.h>
#include <math.h>

typedef enum { NEAREST_EVEN, NEAREST_AWAY, UPWARD } Rounding;
typedef enum { SPECIALS_IEEE, SPECIALS_NAN, SPECIALS_NONE } Specials; /* SPECIALS_NAN: only all ones is special */

typedef struct {
    int exponent_bits, fraction_bits;
    double least, most; /* conversions clamp to these if `saturates`, else overflow to infinity */
    bool saturates;
    Specials specials;
    Rounding rounding;
} Format;

static const Format formats[ELEM_COUNT] = {
    [ELEM_F16] = {5, 10, -65504, 65504},
    [ELEM_BF16] = {8, 7, -0x1.fep127, 0x1.fep127},
    [ELEM_F32] = {8, 23, -FLT_MAX, FLT_MAX},
    [ELEM_TF32] = {8, 10, -0x1.ffcp127, 0x1.ffcp127, false, SPECIALS_IEEE, NEAREST_AWAY},
    [ELEM_E4M3] = {4, 3, -448, 448, true, SPECIALS_NAN},
    [ELEM_E5M2] = {5, 2, -57344, 57344, true},
    [ELEM_E2M1] = {2, 1, -6, 6, true, SPECIALS_NONE},
    [ELEM_UE4M3] = {4, 3, 0, 448, true, SPECIALS_NAN},
    [ELEM_UE8M0] = {8, 0, 0x1p-127, 0x1p127, true, SPECIALS_NAN, UPWARD},
};

enum { DOUBLE_FRACTION = 52, DOUBLE_BIAS = 1023, DOUBLE_SPECIAL = 2047 };

static uint64_t low_bits(int count) { return count < 64 ? (1ull << count) - 1 : UINT64_MAX; }
static double power_of_two(int exponent) {
    return (Number){.i = (int64_t)(exponent + DOUBLE_BIAS) << DOUBLE_FRACTION}.f;
}
static int exponent_of(double x) { return (int)((Number){.f = x}.i >> DOUBLE_FRACTION & DOUBLE_SPECIAL) - DOUBLE_BIAS; }
static int format_bias(const Format *f) { return (1 << (f->exponent_bits - 1)) - 1; }
/* Of the least normal number. A format without a fraction has no zero and no subnormals. */
static int least_exponent(const Format *f) { return (f->fraction_bits > 0) - format_bias(f); }
/* A tf32 is stored as the f32 of the same value, and keeps whatever low bits it was given. */
static const Format *stored_format(Elem elem) { return &formats[elem == ELEM_TF32 ? ELEM_F32 : elem]; }

bool elem_find(const char *name, Elem *out) {
    for (int i = 0; i < ELEM_COUNT; i++)
        if (!strcmp(elem_info[i].name, name)) return *out = (Elem)i, true;
    return false;
}

static double round_float(double x, const Format *f) {
    if (isnan(x)) return f->specials == SPECIALS_NONE ? f->most : NAN;
    if (f->saturates && (x <= f->least || x >= f->most)) return x <= f->least ? f->least : f->most;
    if (fabs(x) >= 2 * f->most) return copysign(INFINITY, x);
    int unit = MAX(exponent_of(x), least_exponent(f)) - f->fraction_bits;
    double units = fabs(x) * power_of_two(-unit);
    switch (f->rounding) {
    case NEAREST_EVEN: units = (units + 0x1p52) - 0x1p52; break;
    case NEAREST_AWAY: units = round(units); break;
    case UPWARD: units = ceil(units); break;
    }
    double magnitude = units * power_of_two(unit);
    return copysign(magnitude > f->most ? INFINITY : magnitude, x);
}

/* Folds the bits that a double cannot hold into its last one, so that rounding the result is rounding the integer. */
static double sticky_double(uint64_t magnitude) {
    if (magnitude >> (DOUBLE_FRACTION + 1)) magnitude = (magnitude & ~0x7FFull) | (magnitude & 0x7FF ? 0x800 : 0);
    return (double)magnitude;
}

static int64_t wrap_int(uint64_t bits, Elem elem) {
    int spare = 64 - elem_bits(elem);
    return elem_is_signed(elem) ? (int64_t)(bits << spare) >> spare : (int64_t)(bits << spare >> spare);
}

static int64_t saturate_int(double x, Elem elem) {
    int value_bits = elem_bits(elem) - elem_is_signed(elem);
    double limit = power_of_two(value_bits);
    if (isnan(x)) return 0;
    if (x >= limit) return (int64_t)low_bits(value_bits);
    if (!elem_is_signed(elem)) return x > 0 ? (int64_t)(uint64_t)x : 0;
    return (int64_t)MAX(x, -limit);
}

Number number_convert(Number value, Elem from, Elem to) {
    bool from_float = elem_is_float(from);
    if (to == ELEM_BOOL) return (Number){.i = from_float ? value.f != 0 : value.i != 0};
    if (!elem_is_float(to)) return (Number){.i = from_float ? saturate_int(value.f, to) : wrap_int(value.i, to)};
    if (from == to) return value;
    if (!from_float) {
        bool negative = from != ELEM_U64 && value.i < 0;
        uint64_t magnitude = negative ? -(uint64_t)value.i : (uint64_t)value.i;
        double x = to == ELEM_F64 ? (double)magnitude : sticky_double(magnitude);
        value.f = negative ? -x : x;
    }
    return to == ELEM_F64 ? value : (Number){.f = round_float(value.f, &formats[to])};
}

/* A NaN's payload rides in the top of the double's fraction, so that loading and storing keeps every bit. */
static uint64_t encode_magnitude(Number value, const Format *f) {
    int bits = f->fraction_bits;
    if (isfinite(value.f)) {
        int exponent = MAX(exponent_of(value.f), least_exponent(f));
        uint64_t units = (uint64_t)(fabs(value.f) * power_of_two(bits - exponent));
        return ((uint64_t)(exponent + format_bias(f)) << bits) + units - (1ull << bits);
    }
    if (f->specials != SPECIALS_IEEE) return low_bits(f->exponent_bits + bits);
    uint64_t payload = (uint64_t)value.i >> (DOUBLE_FRACTION - bits) & low_bits(bits);
    return low_bits(f->exponent_bits) << bits | (isnan(value.f) && !payload ? 1 : payload);
}

uint64_t number_encode(Number value, Elem elem) {
    if (!elem_is_float(elem) || elem == ELEM_F64) return (uint64_t)value.i & low_bits(elem_bits(elem));
    const Format *f = stored_format(elem);
    uint64_t sign = f->least < 0 && signbit(value.f);
    return sign << (f->exponent_bits + f->fraction_bits) | encode_magnitude(value, f);
}

static double decode_magnitude(uint64_t magnitude, const Format *f) {
    int bits = f->fraction_bits, field = (int)(magnitude >> bits);
    uint64_t fraction = magnitude & low_bits(bits);
    if (f->specials == SPECIALS_NAN && magnitude == low_bits(f->exponent_bits + bits)) return NAN;
    if (f->specials == SPECIALS_IEEE && field == (int)low_bits(f->exponent_bits))
        return (Number){.i = (Number){.f = INFINITY}.i | (int64_t)fraction << (DOUBLE_FRACTION - bits)}.f;
    int exponent = field - format_bias(f);
    if (exponent < least_exponent(f)) exponent++;
    else fraction |= 1ull << bits;
    return (double)(int64_t)fraction * power_of_two(exponent - bits);
}

Number number_decode(uint64_t bits, Elem elem) {
    if (elem == ELEM_BOOL) return (Number){.i = (uint8_t)bits != 0};
    if (!elem_is_float(elem) || elem == ELEM_F64) return (Number){.i = wrap_int(bits, elem)};
    const Format *f = stored_format(elem);
    int width = f->exponent_bits + f->fraction_bits;
    double magnitude = decode_magnitude(bits & low_bits(width), f);
    return (Number){.f = f->least < 0 && bits >> width & 1 ? -magnitude : magnitude};
}
