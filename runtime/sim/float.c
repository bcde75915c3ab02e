/* Floating-point arithmetic. The general form computes each lane in double and rounds once; plain f32 has loops of its
 * own. The .approx instructions give the correctly rounded result, or nearly, which is within their bounds. */
#include "runtime/sim/machine.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

typedef struct {
    double (*general)(double a, double b, double c, const Instr *in);
    SimHandler *f32;
} Forms;

double sim_flush(SimType type, double value) {
    double smallest = type == T_F16 ? 0x1p-14 : type == T_F64 ? DBL_MIN : FLT_MIN;
    return fabs(value) < smallest ? copysign(0, value) : value;
}

double sim_clamp(const Instr *in, double value) {
    if (in->saturate) return value > 0 ? MIN(value, 1) : 0;
    return in->relu && value <= 0 ? 0 : value;
}

/* Knuth's two-sum gives the error; an inexact sum then moves to its neighbour with an odd last bit. */
double sim_sticky_sum(double a, double b) {
    double sum = a + b, b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part);
    if (!isfinite(sum) || error == 0 || f64_bits(sum) & 1) return sum;
    return nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

static double sum(double a, double b, const Instr *in) {
    if (in->type == T_F64) return a + b;
    return in->round == ROUND_DOWN ? -sim_sticky_sum(-a, -b) : sim_sticky_sum(a, b); /* x - x rounds down to -0 */
}

/* in->flag is .NaN. -0 counts as less than +0. */
static inline double extreme(double a, double b, bool largest, const Instr *in) {
    if (isnan(a) || isnan(b)) return in->flag ? NAN : isnan(a) ? b : a;
    if (a == b) return !!signbit(a) == largest ? b : a;
    return (a < b) == largest ? b : a;
}

static inline double extreme_of_all(double a, double b, double c, bool largest, const Instr *in) {
    double result = extreme(a, b, largest, in);
    return in->args == 4 ? extreme(result, c, largest, in) : result;
}

#define UNUSED __attribute__((unused))
#define GENERAL(name, expression)                                                                                      \
    static double name(UNUSED double a, UNUSED double b, UNUSED double c, UNUSED const Instr *in) { return expression; }

GENERAL(add, sum(a, b, in))
GENERAL(sub, sum(a, -b, in))
GENERAL(mul, a *b)
GENERAL(fused, in->type == T_F64 ? fma(a, b, c) : sum(a * b, c, in))
GENERAL(divide, a / b)
GENERAL(rcp, 1 / a)
GENERAL(root, sqrt(a))
GENERAL(rsqrt, 1 / sqrt(a))
GENERAL(neg, -a)
GENERAL(absolute, fabs(a))
GENERAL(minimum, extreme_of_all(a, b, c, false, in))
GENERAL(maximum, extreme_of_all(a, b, c, true, in))
GENERAL(ex2, exp2(a))
GENERAL(lg2, log2(a))
GENERAL(sine, sin(a))
GENERAL(cosine, cos(a))
GENERAL(hyperbolic, tanh(a))
GENERAL(with_sign, copysign(b, a))

/* `tiny` is all ones under .ftz. */
static inline uint32_t flushed(uint32_t bits, uint32_t tiny) {
    return bits & ~(tiny >> 1 & -(uint32_t)!(bits & 0x7F800000));
}

static inline float larger(float a, float b, bool propagate_nan) {
    float result = a == b            ? as_f32(BIT_CAST(uint32_t, float, a) & BIT_CAST(uint32_t, float, b))
                   : a > b || b != b ? a
                                     : b;
    return propagate_nan && (a != a || b != b) ? NAN : result;
}

#define F32(name, expression)                                                                                          \
    static void name(Warp *w, const Instr *in) {                                                                       \
        const uint32_t *as = row(w, &in->op[1]), *bs = row(w, &in->op[2]), *cs = row(w, &in->op[3]);                   \
        uint32_t out[LANES], tiny = -(uint32_t)in->ftz;                                                                \
        UNUSED const bool flag = in->flag;                                                                             \
        FOR_LANES (l) {                                                                                                \
            UNUSED float a = as_f32(flushed(as[l], tiny)), b = as_f32(flushed(bs[l], tiny));                           \
            UNUSED float c = as_f32(flushed(cs[l], tiny));                                                             \
            out[l] = flushed(f32_bits(expression), tiny);                                                              \
        }                                                                                                              \
        set_row(w, in->op[0].lo, out);                                                                                 \
    }

ALSO_FOR("avx2")
F32(add_f32, a + b)
ALSO_FOR("avx2")
F32(sub_f32, a - b)
ALSO_FOR("avx2")
F32(mul_f32, a *b)
ALSO_FOR("fma")
F32(fused_f32, fmaf(a, b, c))
F32(divide_f32, a / b)
F32(rcp_f32, 1 / a)
F32(neg_f32, -a)
F32(absolute_f32, fabsf(a))
F32(minimum_f32, -larger(-a, -b, flag))
F32(maximum_f32, larger(a, b, flag))
F32(ex2_f32, exp2f(a))

/* With mixed precision, every source but the last has the type in->type_a. */
static double source(const Warp *w, const Instr *in, const SimOperand *op, int lane, int part) {
    bool is_narrow = in->type_a && op != arg(in, in->args - 1);
    SimType type = is_narrow ? in->type_a : sim_types[in->type].element;
    double value = sim_number(type, value_of(w, op, lane) >> part * sim_types[type].bits);
    return in->ftz ? sim_flush(type, value) : value;
}

static void run_general(Warp *w, const Instr *in) {
    static const int modes[] = {[ROUND_ZERO] = FE_TOWARDZERO, [ROUND_DOWN] = FE_DOWNWARD, [ROUND_UP] = FE_UPWARD};
    const Forms *forms = in->compute;
    SimType type = sim_types[in->type].element;
    bool directed = type == T_F64 && in->round != ROUND_EVEN;
    if (directed) fesetround(modes[in->round]);
    FOR_BITS (l, w->mask) {
        uint64_t packed = 0;
        for (int part = 0; part < sim_types[in->type].count; part++) {
            double x[3] = {0};
            for (int k = 1; k < in->args; k++) x[k - 1] = source(w, in, &in->op[k], l, part);
            double result = sim_clamp(in, forms->general(x[0], x[1], x[2], in));
            uint64_t bits = sim_float_bits(type, result, in->round, false);
            if (in->ftz) bits = sim_float_bits(type, sim_flush(type, sim_number(type, bits)), ROUND_EVEN, false);
            packed |= bits << part * sim_types[type].bits;
        }
        set_value(w, in->op, l, packed);
    }
    if (directed) fesetround(FE_TONEAREST);
}

static void decode_float(Decoder *d) {
    Instr *in = d->in;
    const Forms *forms = in->compute;
    bool is_extreme = forms->general == minimum || forms->general == maximum;
    in->type = sim_take_type(d);
    if (in->type == T_F32 && (forms->general == add || forms->general == sub || forms->general == fused))
        in->type_a = (SimType[]){T_NONE, T_F16, T_BF16}[sim_take(d, "f16|bf16")];
    int round = sim_take(d, "rn|rz|rm|rp");
    in->round = MAX(round - 1, 0);
    in->ftz = sim_take(d, "ftz");
    in->saturate = sim_take(d, "sat");
    in->relu = sim_take(d, "relu");
    in->flag = is_extreme && sim_take(d, "NaN");
    sim_require(d, sim_types[sim_types[in->type].element].bits >= 16 && in->type != T_TF32,
                "it is not defined for that type");
    bool plain = in->type == T_F32 && !in->type_a && in->round == ROUND_EVEN && !in->saturate && !in->relu &&
                 !(is_extreme && in->args == 4);
    in->run = plain && forms->f32 ? forms->f32 : run_general;
}

static void compare(Warp *w, const Instr *in) {
    uint32_t results[2][LANES] = {0};
    for (int part = 0; part < sim_types[in->type].count; part++) {
        FOR_BITS (l, w->mask) {
            double a = source(w, in, arg(in, 1), l, part), b = source(w, in, arg(in, 2), l, part);
            results[part][l] = !!(in->mode & (a < b ? LESS : a == b ? EQUAL : a > b ? GREATER : UNORDERED));
            if (part == 0) results[1][l] = !results[0][l];
        }
    }
    sim_finish_comparison(w, in, results[0], results[1]);
}

static void decode_compare(Decoder *d) {
    d->in->ftz = sim_take(d, "ftz");
    sim_decode_comparison(d);
}

static void test_class(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        double x = source(w, in, &in->op[1], l, 0);
        bool subnormal = !isnan(x) && sim_flush(in->type, x) != x;
        bool answers[] = {isfinite(x), isinf(x), !isnan(x), isnan(x), isfinite(x) && !subnormal, subnormal};
        set_value(w, in->op, l, answers[in->mode - 1]);
    }
}

static void decode_test(Decoder *d) {
    d->in->type = sim_take_type(d);
    d->in->mode = sim_take(d, "finite|infinite|number|notanumber|normal|subnormal");
    sim_require(d, d->in->mode, "it lacks a class to test for");
}

#define FLOAT(name, operands, ...)                                                                                     \
    {                                                                                                                  \
        name, decode_float, NULL, operands, "approx|full", .compute = &(const Forms) { __VA_ARGS__ }                   \
    }

const SimOpcode sim_float_opcodes[] = {
    FLOAT("add", "dss", add, add_f32),
    FLOAT("sub", "dss", sub, sub_f32),
    FLOAT("mul", "dss", mul, mul_f32),
    FLOAT("fma", "dsss", fused, fused_f32),
    FLOAT("mad", "dsss", fused, fused_f32),
    FLOAT("div", "dss", divide, divide_f32),
    FLOAT("rcp", "ds", rcp, rcp_f32),
    FLOAT("sqrt", "ds", root),
    FLOAT("rsqrt", "ds", rsqrt),
    FLOAT("neg", "ds", neg, neg_f32),
    FLOAT("abs", "ds", absolute, absolute_f32),
    FLOAT("min", "dss?s", minimum, minimum_f32),
    FLOAT("max", "dss?s", maximum, maximum_f32),
    FLOAT("ex2", "ds", ex2, ex2_f32),
    FLOAT("lg2", "ds", lg2),
    FLOAT("sin", "ds", sine),
    FLOAT("cos", "ds", cosine),
    FLOAT("tanh", "ds", hyperbolic),
    FLOAT("copysign", "dss", with_sign),
    {"setp", decode_compare, compare},
    {"testp", decode_test, test_class, "ds"},
    {0},
};
