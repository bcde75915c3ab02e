/* Division and the math functions on f32 and f64, inline. docs/math.md gives their error bounds. */
#include "backend/gen.h"

#include <float.h>
#include <math.h>

typedef struct {
    int count;
    double at[16];
} Coefficients;

#define POLYNOMIAL(name, ...) static const Coefficients name##_TERMS[2] = {__VA_ARGS__};
#include "backend/polynomials.def"

static bool is_wide(Val x) { return LLVMGetTypeKind(LLVMTypeOf(x)) == LLVMDoubleTypeKind; }

/* The approximations round exactly where they are written to, so none of this may be fused. */
static Val add(Gen *g, Val a, Val b) { return ll_binary(g, LLVMFAdd, a, b); }
static Val sub(Gen *g, Val a, Val b) { return ll_binary(g, LLVMFSub, a, b); }
static Val mul(Gen *g, Val a, Val b) { return ll_binary(g, LLVMFMul, a, b); }
static Val plus(Gen *g, Val a, double b) { return add(g, a, real_like(a, b)); }
static Val times(Gen *g, Val a, double b) { return mul(g, a, real_like(a, b)); }
static Val negated(Gen *g, Val a) { return sub(g, real_like(a, -0.0), a); }
static Val fused(Gen *g, Val a, Val b, Val c) { return ll_math(g, "llvm.fma", VALS(a, b, c)); }
static Val magnitude(Gen *g, Val a) { return ll_math(g, "llvm.fabs", VALS(a)); }
static Val nearest(Gen *g, Val a) { return ll_math(g, "llvm.roundeven", VALS(a)); }
static Val with_sign(Gen *g, Val a, Val sign) { return ll_math(g, "llvm.copysign", VALS(a, sign)); }
static Val compare(Gen *g, LLVMRealPredicate how, Val a, double b) { return ll_fcmp(g, how, a, real_like(a, b)); }
static Val to_i32(Gen *g, Val a) {
    return ll_intrinsic(g, is_wide(a) ? "llvm.nvvm.d2i.rz" : "llvm.nvvm.f2i.rz", NULL, VALS(a));
}

static Val polynomial(Gen *g, const Coefficients *both, Val x) {
    const Coefficients *terms = &both[is_wide(x)];
    Val sum = real_like(x, terms->at[0]);
    for (int i = 1; i < terms->count; i++) sum = fused(g, sum, x, real_like(x, terms->at[i]));
    return sum;
}

/* x + x^3 P(x^2), written so that it keeps the sign of a zero. */
static Val odd_series(Gen *g, const Coefficients *terms, Val x) {
    Val z = mul(g, x, x);
    return fused(g, x, fused(g, z, polynomial(g, terms, z), real_like(x, 0)), x);
}

/* In f32, only for a normal number with a normal reciprocal; subnormals flush. */
static Val reciprocal(Gen *g, Val x) {
    if (is_wide(x)) return ll_binary(g, LLVMFDiv, real_like(x, 1), x);
    return ll_math(g, "llvm.nvvm.rcp.approx.ftz.f", VALS(x));
}

/* Both sides are scaled so that the reciprocal is normal. All but two multiplications depend on the divisor alone. */
Val math_div(Gen *g, Val a, Val b) {
    if (is_wide(a)) return ll_binary(g, LLVMFDiv, a, b);
    if (LLVMIsAConstantFP(b)) {
        LLVMBool inexact;
        double inverse = 1 / LLVMConstRealGetDouble(b, &inexact);
        if (fabs(inverse) >= FLT_MIN && fabs(inverse) <= FLT_MAX)
            return ll_fusable(g, LLVMFMul, a, real_like(a, inverse));
    }
    Val size = magnitude(g, b);
    Val scale = ll_select(g, compare(g, LLVMRealOGT, size, 0x1p126), real_like(b, 0.25), real_like(b, 1));
    scale = ll_select(g, compare(g, LLVMRealOLT, size, FLT_MIN), real_like(b, 0x1p24), scale);
    return ll_fusable(g, LLVMFMul, mul(g, a, scale), reciprocal(g, mul(g, b, scale)));
}

static Val clamp(Gen *g, Val x, double limit) {
    Val bound = real_like(x, limit);
    return ll_select(g, compare(g, LLVMRealOGT, magnitude(g, x), limit), with_sign(g, bound, x), x);
}

static Val power_of_two(Gen *g, Val exponent) {
    return ll_bitcast(g, int_shl(g, int_resize(g, int_offset(g, exponent, 1023), g->i64, false), 52), g->f64);
}

/* exp(r) * 2^n. The power is applied in two halves, so that it may overflow or become subnormal. */
static Val exp_reduced(Gen *g, Val r, Val n) {
    Val near = plus(g, fused(g, mul(g, r, r), polynomial(g, EXP_TERMS, r), r), 1);
    Val whole = to_i32(g, n), half = int_ashr(g, whole, 1);
    return mul(g, mul(g, near, power_of_two(g, half)), power_of_two(g, int_sub(g, whole, half)));
}

static Val exp2_of(Gen *g, Val x) {
    if (!is_wide(x)) return ll_math(g, "llvm.nvvm.ex2.approx.ftz", VALS(x));
    x = clamp(g, x, 1100);
    Val n = nearest(g, x);
    return exp_reduced(g, times(g, sub(g, x, n), M_LN2), n);
}

/* exp(factor * x), for a factor that is a power of two. */
static Val exp_of(Gen *g, double factor, Val x) {
    if (!is_wide(x)) return exp2_of(g, times(g, x, factor * M_LOG2E));
    x = clamp(g, times(g, x, factor), 760);
    Val n = nearest(g, times(g, x, M_LOG2E));
    Val r = fused(g, n, real_like(x, -0x1.abc9e3b39803fp-56), fused(g, n, real_like(x, -M_LN2), x));
    return exp_reduced(g, r, n);
}

/* With x = 2^e (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 P(s^2)). */
static Val log_of(Gen *g, Val x, bool base_two) {
    bool wide = is_wide(x);
    int fraction = wide ? 52 : 23;
    LLVMTypeRef type = LLVMTypeOf(x), integer = wide ? g->i64 : g->i32;
    Val subnormal = compare(g, LLVMRealOLT, x, wide ? DBL_MIN : FLT_MIN);
    Val bits = ll_bitcast(g, ll_select(g, subnormal, times(g, x, ldexp(1, fraction)), x), integer);
    Val exponent = int_ashr(g, int_sub(g, bits, ll_bitcast(g, real_like(x, M_SQRT1_2), integer)), fraction);
    Val f = plus(g, ll_bitcast(g, int_sub(g, bits, int_shl(g, exponent, fraction)), type), -1);
    Val s = mul(g, f, reciprocal(g, plus(g, f, 2))), z = mul(g, s, s);
    Val near = fused(g, s, fused(g, add(g, z, z), polynomial(g, ATANH_TERMS, z), negated(g, f)), f);
    Val e = ll_cast(g, LLVMSIToFP, int_resize(g, exponent, g->i32, true), type);
    e = ll_select(g, subnormal, plus(g, e, -fraction), e);
    Val result = base_two ? fused(g, near, real_like(x, M_LOG2E), e) : fused(g, e, real_like(x, M_LN2), near);
    result = ll_select(g, compare(g, LLVMRealOEQ, x, INFINITY), x, result);
    result = ll_select(g, compare(g, LLVMRealOEQ, x, 0), real_like(x, -INFINITY), result);
    return ll_select(g, compare(g, LLVMRealULT, x, 0), real_like(x, NAN), result);
}

static Val tanh_of(Gen *g, Val x) {
    Val size = magnitude(g, x);
    Val far = fused(g, reciprocal(g, plus(g, exp_of(g, 2, size), 1)), real_like(x, -2), real_like(x, 1));
    return ll_select(g, compare(g, LLVMRealOGE, size, 0.625), with_sign(g, far, x), odd_series(g, TANH_TERMS, x));
}

static Val erf_of(Gen *g, Val x) {
    Val size = ll_math(g, "llvm.minnum", VALS(magnitude(g, x), real_like(x, is_wide(x) ? 6 : 4))), complement;
    if (is_wide(x)) {
        Val t = math_div(g, plus(g, size, -3), plus(g, size, 3));
        complement = mul(g, exp_of(g, -1, mul(g, size, size)), polynomial(g, SCALED_ERFC_TERMS, t));
    } else {
        complement = exp2_of(g, polynomial(g, LOG2_ERFC_TERMS, plus(g, size, -1)));
    }
    Val far = with_sign(g, sub(g, real_like(x, 1), complement), x);
    Val near = fused(g, x, polynomial(g, ERF_TERMS, mul(g, x, x)), x);
    return ll_select(g, compare(g, LLVMRealOGE, magnitude(g, x), 1), far, near);
}

/* Word `index` of 2 / pi, counting from a word of zeros before the binary point. */
static Val inverse_pi_word(Gen *g, Val index) {
    enum { CONSTANT_SPACE = 4 };
    static const uint64_t words[] = {
        0x0000000000000000, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
        0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41,
        0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7,
        0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB,
    };
    const char *name = "two_over_pi";
    Val table = LLVMGetNamedGlobal(g->module, name), constants[COUNT(words)];
    if (!table) {
        for (int i = 0; i < COUNT(words); i++) constants[i] = LLVMConstInt(g->i64, words[i], false);
        table = LLVMAddGlobalInAddressSpace(g->module, LLVMArrayType2(g->i64, COUNT(words)), name, CONSTANT_SPACE);
        LLVMSetInitializer(table, LLVMConstArray2(g->i64, constants, COUNT(words)));
        LLVMSetGlobalConstant(table, true);
        LLVMSetLinkage(table, LLVMInternalLinkage);
    }
    return LLVMBuildLoad2(g->builder, g->i64, LLVMBuildGEP2(g->builder, g->i64, table, &index, 1, ""), "");
}

/* Payne and Hanek's reduction of a large finite x to quarter turns and a remainder. Only the 192 bits of 2 / pi whose
 * product with x lies below 4 matter. */
static void reduce_large(Gen *g, Val x, Val *turns, Val *rest) {
    Val wide = is_wide(x) ? x : ll_cast(g, LLVMFPExt, x, g->f64), bits = ll_bitcast(g, wide, g->i64);
    Val significand = int_or(g, int_mask(g, bits, (int64_t)low_mask(52)), const_like(bits, 1LL << 52));
    Val position = int_offset(g, int_mask(g, int_lshr(g, bits, 52), 0x7FF), 62 - 1075);
    Val first = int_lshr(g, position, 6), shift = int_mask(g, position, 63), words[4], window[3], high[3];
    for (int i = 0; i < 4; i++) words[i] = inverse_pi_word(g, int_offset(g, first, i));
    for (int i = 0; i < 3; i++) {
        window[i] = ll_math(g, "llvm.fshl", VALS(words[i], words[i + 1], shift));
        high[i] = ll_math(g, "llvm.nvvm.mulhi.ull", VALS(significand, window[i]));
    }
    Val low = int_add(g, int_mul(g, significand, window[1]), high[2]);
    Val carry = ll_cast(g, LLVMZExt, ll_icmp(g, LLVMIntULT, low, high[2]), g->i64);
    Val top = int_add(g, int_add(g, int_mul(g, significand, window[0]), high[1]), carry);
    Val coarse = ll_cast(g, LLVMSIToFP, int_or(g, int_shl(g, top, 2), int_lshr(g, low, 62)), g->f64);
    Val fine = ll_cast(g, LLVMUIToFP, int_shl(g, low, 2), g->f64);
    Val r = times(g, fused(g, fine, real_like(fine, 0x1p-64), coarse), M_PI_2 * 0x1p-64);
    Val count = int_resize(g, int_lshr(g, int_offset(g, top, 1LL << 61), 62), g->i32, false);
    Val negative = compare(g, LLVMRealOLT, x, 0);
    r = ll_select(g, negative, negated(g, r), r);
    *turns = ll_select(g, negative, int_sub(g, const_i32(g, 0), count), count);
    *rest = is_wide(x) ? r : ll_cast(g, LLVMFPTrunc, r, g->f32);
}

/* sin(x + quarter_turns * pi / 2) */
static Val sine_of(Gen *g, Val x, int quarter_turns) {
    static const double half_pi[2][3] = {{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50},
                                         {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}};
    Val n = nearest(g, times(g, x, M_2_PI)), size = magnitude(g, x), near[2] = {to_i32(g, n), x}, far[2];
    for (int i = 0; i < 3; i++) near[1] = fused(g, n, real_like(x, -half_pi[is_wide(x)][i]), near[1]);
    near[1] = ll_select(g, compare(g, LLVMRealOEQ, x, 0), x, near[1]);
    Val large = compare(g, LLVMRealOGE, size, is_wide(x) ? 0x1p30 : 0x1p17);
    Fork fork = fork_begin(g, ll_both(g, large, compare(g, LLVMRealOLT, size, INFINITY)));
    reduce_large(g, x, &far[0], &far[1]);
    fork_end(g, &fork, (Vals){far, 2}, (Vals){near, 2});
    Val turns = int_offset(g, far[0], quarter_turns), r = far[1], z = mul(g, r, r);
    Val cosine = fused(g, z, polynomial(g, COS_TERMS, z), real_like(x, 1));
    Val value = ll_select(g, int_is(g, int_mask(g, turns, 1), 0), odd_series(g, SIN_TERMS, r), cosine);
    return ll_select(g, int_is(g, int_mask(g, turns, 2), 0), value, negated(g, value));
}

Val math_function(Gen *g, OpKind kind, Val x) {
    switch (kind) {
    case OP_EXP: return exp_of(g, 1, x);
    case OP_EXP2: return exp2_of(g, x);
    case OP_LOG:
    case OP_LOG2: return log_of(g, x, kind == OP_LOG2);
    case OP_SQRT: return ll_math(g, is_wide(x) ? "llvm.nvvm.sqrt.rn.d" : "llvm.nvvm.sqrt.rn.f", VALS(x));
    case OP_RSQRT:
        return is_wide(x) ? reciprocal(g, math_function(g, OP_SQRT, x))
                          : ll_math(g, "llvm.nvvm.rsqrt.approx.f", VALS(x));
    case OP_TANH: return tanh_of(g, x);
    case OP_SIGMOID: return reciprocal(g, plus(g, exp_of(g, -1, x), 1));
    case OP_ERF: return erf_of(g, x);
    default: CHECK(g->arena, kind == OP_SIN || kind == OP_COS); return sine_of(g, x, kind == OP_COS);
    }
}

/* The exact remainder of |a| by |b|, by long division in binary. */
static Val remainder_of(Gen *g, Val a, Val b) {
    Val divisor = magnitude(g, b), dividend = magnitude(g, a), step = divisor;
    Val defined = ll_both(g, compare(g, LLVMRealOLT, dividend, INFINITY), compare(g, LLVMRealOGT, divisor, 0));
    dividend = ll_select(g, defined, dividend, real_like(a, NAN));
    Cycle rise = cycle_begin(g, (Vals){&step, 1});
    cycle_while(g, &rise, ll_fcmp(g, LLVMRealOLE, times(g, step, 2), dividend));
    cycle_end(g, &rise, VALS(times(g, step, 2)));
    Val state[] = {dividend, step};
    Cycle fall = cycle_begin(g, (Vals){state, 2});
    cycle_while(g, &fall, ll_fcmp(g, LLVMRealOGE, state[0], divisor));
    Val less = ll_select(g, ll_fcmp(g, LLVMRealOGE, state[0], state[1]), sub(g, state[0], state[1]), state[0]);
    cycle_end(g, &fall, VALS(less, times(g, state[1], 0.5)));
    return state[0];
}

Val math_mod(Gen *g, Val a, Val b) {
    Val rest = with_sign(g, remainder_of(g, a, b), a), zero = real_like(a, 0);
    Val signs_differ = ll_binary(g, LLVMXor, compare(g, LLVMRealOLT, a, 0), compare(g, LLVMRealOLT, b, 0));
    Val value = ll_select(g, signs_differ, add(g, rest, b), rest);
    value = ll_select(g, compare(g, LLVMRealOEQ, rest, 0), with_sign(g, zero, b), value);
    return ll_select(g, compare(g, LLVMRealOEQ, b, 0), zero, value);
}

/* In f64, where the difference of two f32s does not lose the quotient's last digit. */
Val math_floordiv(Gen *g, Val a, Val b) {
    if (!is_wide(a)) {
        Val quotient = math_floordiv(g, ll_cast(g, LLVMFPExt, a, g->f64), ll_cast(g, LLVMFPExt, b, g->f64));
        return ll_cast(g, LLVMFPTrunc, quotient, g->f32);
    }
    Val quotient = nearest(g, math_div(g, sub(g, a, math_mod(g, a, b)), b));
    return ll_select(g, compare(g, LLVMRealOEQ, b, 0), real_like(a, 0), quotient);
}
