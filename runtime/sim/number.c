/* Number formats: every float type is decoded and rounded by the same code, from its row in sim_types. */
#include "runtime/sim/number.h"

#include <math.h>

static inline double power_of_two(int exponent) { return as_f64((uint64_t)(exponent + 1023) << 52); }

static inline int bias_of(const SimTypeInfo *format) { return (1 << (format->exponent_bits - 1)) - 1; }

static inline uint64_t largest_code(const SimTypeInfo *format) {
    uint64_t all = low_bits(format->exponent_bits + format->fraction_bits);
    if (format->top == TOP_IEEE) return all - (1ULL << format->fraction_bits);
    return all - (format->top == TOP_NAN);
}

static inline __attribute__((always_inline)) double decode(SimType type, uint64_t bits) {
    const SimTypeInfo *format = &sim_types[type];
    if (format->kind == KIND_SIGNED) return (double)(int64_t)extend(type, bits);
    if (format->kind != KIND_FLOAT) return (double)extend(type, bits);
    if (type == T_F64) return as_f64(bits);
    if (type == T_F32) return as_f32(bits);
    if (type == T_TF32) return as_f32(bits & ~0x1FFFU);
    if (type == T_BF16) return as_f32(bits << 16);
    if (type == T_UE8M0) return (bits & 255) == 255 ? NAN : power_of_two((int)(bits & 255) - 127);

    int fraction_bits = format->fraction_bits, width = format->exponent_bits + fraction_bits;
    uint64_t code = bits & low_bits(width), sign = type == T_UE4M3 ? 0 : (bits >> width & 1) << 63;
    double size = as_f64((code << (52 - fraction_bits)) + ((uint64_t)(1023 - bias_of(format)) << 52));
    if (code >> fraction_bits == 0) size = (int)code * power_of_two(1 - bias_of(format) - fraction_bits);
    if (code > largest_code(format))
        size = format->top == TOP_IEEE && code == largest_code(format) + 1 ? INFINITY : NAN;
    return as_f64(f64_bits(size) | sign);
}

double sim_number(SimType type, uint64_t bits) {
    switch (type) {
#define DECODE(id, ...)                                                                                                \
    case T_##id: return decode(T_##id, bits);
        SIM_SCALARS(DECODE)
    default: return NAN;
    }
}

static inline __attribute__((always_inline)) void unpack(SimType type, int pitch_bits, const uint8_t *bytes, int count,
                                                         double *out, int stride) {
    int width = sim_types[type].bits;
    for (int i = 0; i < count; i++) {
        uint64_t bits = 0;
        int at = i * pitch_bits;
        if (width >= 8) {
            memcpy(&bits, bytes + i * (width / 8), width / 8);
        } else if (pitch_bits == 8) {
            bits = bytes[i] >> (type == T_E2M1 ? 2 : 0); /* alone in a byte, e2m1 occupies bits 2 to 5 */
        } else {
            bits = (bytes[at / 8] | bytes[(at + width - 1) / 8] << 8) >> at % 8;
        }
        out[i * stride] = decode(type, bits);
    }
}

void sim_unpack(SimType type, int pitch_bits, const void *bytes, int count, double *out, int stride) {
    switch (type) {
#define UNPACK(id, ...)                                                                                                \
    case T_##id: unpack(T_##id, pitch_bits, bytes, count, out, stride); break;
        SIM_SCALARS(UNPACK)
    default: break;
    }
}

/* `rest` holds the bits that rounding drops, from the top of the word down. */
static inline bool rounds_up(SimRound round, bool negative, uint64_t kept, uint64_t rest) {
    switch (round) {
    case ROUND_EVEN: return (rest | (kept & 1)) > 1ULL << 63;
    case ROUND_AWAY: return rest >> 63;
    case ROUND_DOWN: return rest && negative;
    case ROUND_UP: return rest && !negative;
    case ROUND_ZERO: break;
    }
    return false;
}

/* The code, without its sign, of significand * 2^exponent. It may lie above the format's largest. */
static inline uint64_t round_magnitude(const SimTypeInfo *format, bool negative, uint64_t significand, int exponent,
                                       SimRound round) {
    if (!significand) return 0;
    int zeros = __builtin_clzll(significand), biased = exponent + 63 - zeros + bias_of(format);
    int dropped = 63 - format->fraction_bits + MAX(1 - biased, 0);
    significand <<= zeros;
    uint64_t kept = dropped < 64 ? significand >> dropped : 0;
    uint64_t rest = dropped <= 64 ? significand << (64 - dropped) : 1;
    return ((uint64_t)MAX(biased - 1, 0) << format->fraction_bits) + kept + rounds_up(round, negative, kept, rest);
}

static inline uint64_t finish(SimType type, bool negative, uint64_t code, bool finite) {
    const SimTypeInfo *format = &sim_types[type];
    uint64_t largest = largest_code(format);
    if (code > largest) code = largest + (format->top == TOP_IEEE && !finite);
    code |= (uint64_t)negative << (format->exponent_bits + format->fraction_bits);
    return type == T_TF32 ? code << 13 : code;
}

static inline bool toward_zero(SimRound round, bool negative) {
    return round == ROUND_ZERO || round == (negative ? ROUND_UP : ROUND_DOWN);
}

static uint64_t scale_bits(double value, SimRound round, bool finite) {
    if (isnan(value)) return 255;
    uint64_t bits = f64_bits(fabs(value));
    int code = (int)(bits >> 52) - 1023 + 127 + rounds_up(round, false, 0, bits << 12);
    return MIN(MAX(code, 0), finite ? 254 : 255);
}

static inline __attribute__((always_inline)) uint64_t encode(SimType type, double value, SimRound round, bool finite) {
    const SimTypeInfo *format = &sim_types[type];
    uint64_t bits = f64_bits(value), fraction = bits & low_bits(52);
    bool negative = bits >> 63;
    int biased = (int)(bits >> 52 & 0x7FF);
    if (isnan(value)) return low_bits(format->exponent_bits + format->fraction_bits) << (type == T_TF32 ? 13 : 0);
    if (isinf(value)) return finish(type, negative, ~0ULL, finite);
    uint64_t code =
        round_magnitude(format, negative, fraction | (uint64_t)!!biased << 52, MAX(biased, 1) - 1075, round);
    return finish(type, negative, code, finite || toward_zero(round, negative));
}

uint64_t sim_float_bits(SimType type, double value, SimRound round, bool finite) {
    if (type == T_F64) return f64_bits(value);
    if (type == T_UE8M0) return scale_bits(value, round, finite);
    if (round != ROUND_EVEN || finite) return encode(type, value, round, finite);
    if (type == T_F32) return f32_bits((float)value);
    if (type == T_F16) return encode(T_F16, value, ROUND_EVEN, false);
    if (type == T_BF16) return encode(T_BF16, value, ROUND_EVEN, false);
    return encode(type, value, round, finite);
}

uint64_t sim_integer_to_float(SimType type, bool negative, uint64_t magnitude, SimRound round) {
    uint64_t code = round_magnitude(&sim_types[type], negative, magnitude, 0, round);
    return finish(type, negative, code, toward_zero(round, negative));
}
