/* PTX's types, and exact conversion between their bits and doubles. */
#pragma once

#include "ir/base.h"

typedef enum { KIND_BITS, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT } SimKind;
/* What a float format does with its highest codes. */
typedef enum { TOP_IEEE, TOP_NAN, TOP_FINITE } SimTop;

/* id, spelling, bits, kind, then for floats: exponent bits, fraction bits, highest codes */
#define SIM_SCALARS(X)                                                                                                 \
    X(PRED, "pred", 1, KIND_BITS)                                                                                      \
    X(B8, "b8", 8, KIND_BITS)                                                                                          \
    X(B16, "b16", 16, KIND_BITS)                                                                                       \
    X(B32, "b32", 32, KIND_BITS)                                                                                       \
    X(B64, "b64", 64, KIND_BITS)                                                                                       \
    X(U8, "u8", 8, KIND_UNSIGNED)                                                                                      \
    X(U16, "u16", 16, KIND_UNSIGNED)                                                                                   \
    X(U32, "u32", 32, KIND_UNSIGNED)                                                                                   \
    X(U64, "u64", 64, KIND_UNSIGNED)                                                                                   \
    X(S8, "s8", 8, KIND_SIGNED)                                                                                        \
    X(S16, "s16", 16, KIND_SIGNED)                                                                                     \
    X(S32, "s32", 32, KIND_SIGNED)                                                                                     \
    X(S64, "s64", 64, KIND_SIGNED)                                                                                     \
    X(F16, "f16", 16, KIND_FLOAT, 5, 10, TOP_IEEE)                                                                     \
    X(BF16, "bf16", 16, KIND_FLOAT, 8, 7, TOP_IEEE)                                                                    \
    X(TF32, "tf32", 32, KIND_FLOAT, 8, 10, TOP_IEEE)                                                                   \
    X(F32, "f32", 32, KIND_FLOAT, 8, 23, TOP_IEEE)                                                                     \
    X(F64, "f64", 64, KIND_FLOAT, 11, 52, TOP_IEEE)                                                                    \
    X(E4M3, "e4m3", 8, KIND_FLOAT, 4, 3, TOP_NAN)                                                                      \
    X(E5M2, "e5m2", 8, KIND_FLOAT, 5, 2, TOP_IEEE)                                                                     \
    X(E2M3, "e2m3", 6, KIND_FLOAT, 2, 3, TOP_FINITE)                                                                   \
    X(E3M2, "e3m2", 6, KIND_FLOAT, 3, 2, TOP_FINITE)                                                                   \
    X(E2M1, "e2m1", 4, KIND_FLOAT, 2, 1, TOP_FINITE)                                                                   \
    X(UE4M3, "ue4m3", 8, KIND_FLOAT, 4, 3, TOP_NAN)                                                                    \
    X(UE8M0, "ue8m0", 8, KIND_FLOAT, 8, 0, TOP_NAN)
/* element, spelling, bits of the pair, kind */
#define SIM_PAIRS(X)                                                                                                   \
    X(U16, "u16x2", 32, KIND_UNSIGNED)                                                                                 \
    X(S16, "s16x2", 32, KIND_SIGNED)                                                                                   \
    X(F16, "f16x2", 32, KIND_FLOAT)                                                                                    \
    X(BF16, "bf16x2", 32, KIND_FLOAT)                                                                                  \
    X(F32, "f32x2", 64, KIND_FLOAT)                                                                                    \
    X(E4M3, "e4m3x2", 16, KIND_FLOAT)                                                                                  \
    X(E5M2, "e5m2x2", 16, KIND_FLOAT)                                                                                  \
    X(E2M3, "e2m3x2", 16, KIND_FLOAT)                                                                                  \
    X(E3M2, "e3m2x2", 16, KIND_FLOAT)                                                                                  \
    X(E2M1, "e2m1x2", 8, KIND_FLOAT)                                                                                   \
    X(UE8M0, "ue8m0x2", 16, KIND_FLOAT)

#define SCALAR_ID(id, ...) T_##id,
#define PAIR_ID(id, ...) T_##id##X2,
typedef enum { T_NONE, SIM_SCALARS(SCALAR_ID) SIM_PAIRS(PAIR_ID) T_COUNT } SimType;

typedef struct {
    const char *name;
    uint8_t element, count, bits, kind, exponent_bits, fraction_bits, top;
} SimTypeInfo;

#define SCALAR_INFO(id, name, ...) {name, T_##id, 1, __VA_ARGS__},
#define PAIR_INFO(id, name, ...) {name, T_##id, 2, __VA_ARGS__},
/* In the header so that a constant type folds away. */
static const SimTypeInfo sim_types[T_COUNT] = {{"", T_NONE, 1, 32}, SIM_SCALARS(SCALAR_INFO) SIM_PAIRS(PAIR_INFO)};

typedef enum { ROUND_EVEN, ROUND_ZERO, ROUND_DOWN, ROUND_UP, ROUND_AWAY } SimRound;

static inline uint64_t low_bits(int count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }

/* The integer in the low bits of `bits`, extended as its type says. */
static inline uint64_t extend(SimType type, uint64_t bits) {
    int width = sim_types[type].bits;
    uint64_t sign = sim_types[type].kind == KIND_SIGNED ? 1ULL << (width - 1) : 0;
    return ((bits & low_bits(width)) ^ sign) - sign;
}

#define BIT_CAST(To, From, value)                                                                                      \
    ((union {                                                                                                          \
         From from;                                                                                                    \
         To to;                                                                                                        \
     }){.from = (value)}                                                                                               \
         .to)
static inline float as_f32(uint32_t bits) { return BIT_CAST(float, uint32_t, bits); }
static inline double as_f64(uint64_t bits) { return BIT_CAST(double, uint64_t, bits); }
static inline uint64_t f64_bits(double value) { return BIT_CAST(uint64_t, double, value); }
/* Arithmetic on the GPU gives one NaN, whatever its inputs. */
static inline uint32_t f32_bits(float value) { return value != value ? 0x7FFFFFFF : BIT_CAST(uint32_t, float, value); }

/* Bits above the type's own are ignored. */
double sim_number(SimType type, uint64_t bits);
/* Rounds once. With `finite`, and in formats that have no infinity, too large a value becomes the largest one. */
uint64_t sim_float_bits(SimType type, double value, SimRound round, bool finite);
uint64_t sim_integer_to_float(SimType type, bool negative, uint64_t magnitude, SimRound round);
/* Reads `count` numbers that lie `pitch_bits` apart into out[0], out[stride] and so on. */
void sim_unpack(SimType type, int pitch_bits, const void *bytes, int count, double *out, int stride);
