/* The language's `as`. Conversions go two elements at a time, as the hardware's do, and give the same bits on targets
 * that lack the instruction. Every narrow float passes through an f32 that rounds as the original value would. */
#include "backend/gen.h"

#include <math.h>

/* A float of 8 bits or fewer that clamps to its finite range. */
typedef struct {
    int exponent_bits, fraction_bits;
    double most;
    unsigned needs;
    const char *encode, *decode; /* intrinsics: from two f32s, and to two f16s */
} Minifloat;

#define E4M3_FORMAT {4, 3, 448, CAP_FP8, "llvm.nvvm.ff.to.e4m3x2.rn", "llvm.nvvm.e4m3x2.to.f16x2.rn"}
static const Minifloat minifloats[ELEM_COUNT] = {
    [ELEM_E4M3] = E4M3_FORMAT,
    [ELEM_UE4M3] = E4M3_FORMAT,
    [ELEM_E5M2] = {5, 2, 57344, CAP_FP8, "llvm.nvvm.ff.to.e5m2x2.rn", NULL},
    [ELEM_E2M1] = {2, 1, 6, CAP_FP4, "llvm.nvvm.ff.to.e2m1x2.rn.satfinite", "llvm.nvvm.e2m1x2.to.f16x2.rn"},
};

enum {
    F32_FRACTION = 23,
    F32_BIAS = 127,
    F32_NAN = 0x7FFFFFFF,
    F16_FRACTION = 10,
    F16_BIAS = 15,
    BOTH_HALVES = 0x10001
};

static int bias_of(const Minifloat *format) { return (1 << (format->exponent_bits - 1)) - 1; }
static Val bits_of(Gen *g, Val x) { return ll_bitcast(g, x, g->i32); }

static void halves_of(Gen *g, Val word, Reg *out) {
    word = bits_of(g, word);
    out[0] = (Reg){word, 0};
    out[1] = (Reg){word, 16};
}

Val halves_combine(Gen *g, LLVMOpcode opcode, Elem elem, Val a, Val b) {
    LLVMTypeRef pair = LLVMVectorType(elem == ELEM_F16 ? g->f16 : g->bf16, 2);
    return bits_of(g, ll_binary(g, opcode, ll_bitcast(g, a, pair), ll_bitcast(g, b, pair)));
}

/* Applies `opcode` to both halves of `word` and a constant. */
static Val halves_apply(Gen *g, LLVMOpcode opcode, Elem elem, Val word, double constant) {
    Val both = const_i32(g, (int64_t)number_encode((Number){.f = constant}, elem) * BOTH_HALVES);
    return halves_combine(g, opcode, elem, word, both);
}

/* Moves two fields of `bits` to bit `at` of each half of a word, with anything around them. */
static Val halves_place(Gen *g, const Reg *in, int bits, int at) {
    Reg low = in[0], high = in[1];
    if (bits == 4 && !at && low.value == high.value && !low.shift && high.shift == 4 && int_bits(g, low.value) <= 0xFF)
        return int_scale(g, low.value, 1 + (1 << 12)); /* a lone byte, twice over */
    if (low.shift % 8 != high.shift % 8) {
        Reg *upper = low.shift % 8 ? &low : &high;
        *upper = (Reg){int_lshr(g, upper->value, 4), upper->shift - 4};
    }
    Val word = reg_permute(g, low.value, high.value, (low.shift / 8 | (4 + high.shift / 8) << 8) * 0x11);
    int from = low.shift % 8 + at / 8 * 8;
    return from > at ? int_lshr(g, word, from - at) : int_shl(g, word, at - from);
}

static Val halves_spread(Gen *g, const Reg *in, int bits, int at) {
    return int_mask(g, halves_place(g, in, bits, at), (int64_t)(low_mask(bits) << at) * BOTH_HALVES);
}

/* Byte `part` of the `to` that each of four fp4 magnitudes stands for: prmt looks them up in a table of eight. */
static Val e2m1_lookup(Gen *g, Val magnitudes, Elem to, int part) {
    uint64_t table = 0;
    for (int code = 0; code < 8; code++)
        table |= (number_encode(number_decode(code, ELEM_E2M1), to) >> 8 * part & 0xFF) << 8 * code;
    if (!table) return const_i32(g, 0);
    Vals args = VALS(const_i32(g, (int64_t)table), const_i32(g, (int64_t)(table >> 32)), magnitudes);
    return ll_math(g, "llvm.nvvm.prmt", args);
}

/* Converts the four elements around the pair, which its neighbour then shares. */
static Val e2m1s_to_halves(Gen *g, const Reg *in, Elem to) {
    Reg pair = regs_join(g, in, 2, 4);
    bool upper = pair.shift >= 16;
    Val magnitudes = int_lshr(g, int_mask(g, pair.value, 0x77777777), upper ? 16 : 0);
    Val signs = reg_permute(g, int_shl(g, pair.value, 4), pair.value, upper ? 0x7362 : 0x5140);
    Val high = int_or(g, e2m1_lookup(g, magnitudes, to, 1), int_mask(g, signs, 0x80808080));
    return reg_permute(g, e2m1_lookup(g, magnitudes, to, 0), high, pair.shift % 16 ? 0x7362 : 0x5140);
}

static Val minifloats_to_f16(Gen *g, const Reg *in, Elem from) {
    const Minifloat *format = &minifloats[from];
    int64_t signs = 0x8000LL * BOTH_HALVES;
    if (from == ELEM_E5M2) return halves_spread(g, in, 8, 8);
    if (gen_has(g, format->needs)) {
        Val pair = regs_word(g, in, 2, elem_bits(from));
        if (from == ELEM_UE4M3) pair = int_mask(g, pair, 0x7F7F);
        return ll_intrinsic(g, format->decode, NULL, VALS(int_resize(g, pair, g->i16, false)));
    }
    if (from == ELEM_E2M1) return e2m1s_to_halves(g, in, ELEM_F16);
    /* Lining the fractions up gives an f16 that is too small by the difference of the biases, subnormals included. */
    Val top = halves_spread(g, in, 8, 8), magnitude = int_mask(g, top, ~signs), word = int_lshr(g, magnitude, 1);
    if (from != ELEM_UE4M3) word = int_or(g, word, int_mask(g, top, signs));
    /* Only the code for NaN carries into the sign when one is added; the carry then completes the f16's exponent. */
    word = int_or(g, word, int_lshr(g, int_mask(g, int_offset(g, magnitude, 0x100 * BOTH_HALVES), signs), 1));
    return halves_apply(g, LLVMFMul, ELEM_F16, word, ldexp(1, F16_BIAS - bias_of(format)));
}

bool ints_fit_halves(const Gen *g, Elem from, Elem to) {
    return elem_is_int(from) && elem_bits(from) <= (to == ELEM_F16                            ? 8
                                                    : to == ELEM_BF16 && gen_has(g, CAP_BF16) ? 4
                                                                                              : 0);
}

/* An integer that fits the fraction is written, with its bits flipped, into that of a negative power of two. */
Val ints_lowered(Gen *g, const Reg *in, Elem from, Elem to, Val *lowered_by) {
    int bits = elem_bits(from), most = (int)low_mask(bits - elem_is_signed(from));
    double by = (to == ELEM_F16 ? 1 << F16_FRACTION : 1 << 7) + most;
    *lowered_by = const_i32(g, (int64_t)number_encode((Number){.f = by}, to) * BOTH_HALVES);
    Val pattern = const_i32(g, (int64_t)number_encode((Number){.f = -by}, to) * BOTH_HALVES);
    Val fields = const_i32(g, (int64_t)low_mask(bits) * BOTH_HALVES);
    /* (a & b) ^ c, which ptxas would leave as two instructions, since each holds one constant. */
    return ptx_pure(g, "lop3.b32 $0, $1, $2, $3, 0x6A;", g->i32, VALS(halves_place(g, in, bits, 0), fields, pattern));
}

static Val ints_to_halves(Gen *g, const Reg *in, Elem from, Elem to) {
    Val by, lowered = ints_lowered(g, in, from, to, &by);
    return halves_combine(g, LLVMFAdd, to, lowered, by);
}

static Val half_to_f32(Gen *g, Reg reg, Elem from) {
    if (from == ELEM_BF16)
        return ll_bitcast(g, reg.shift ? int_mask(g, reg.value, ~0xFFFF) : int_shl(g, reg.value, 16), g->f32);
    Val half = ll_extract(g, ll_bitcast(g, reg.value, LLVMVectorType(g->f16, 2)), reg.shift / 16);
    return ll_cast(g, LLVMFPExt, half, g->f32);
}

static Val ue8m0_to_f32(Gen *g, Reg reg) {
    Val code = reg_field(g, reg, 8, false), bits = int_shl(g, code, F32_FRACTION);
    bits = ll_select(g, int_is(g, code, 0), const_i32(g, 1 << (F32_FRACTION - 1)), bits);
    return ll_bitcast(g, ll_select(g, int_is(g, code, 0xFF), const_i32(g, F32_NAN), bits), g->f32);
}

/* Rounding to odd: a later rounding to fewer bits then gives what rounding the exact value would. */
static Val mark_inexact(Gen *g, Val truncated, Val inexact) {
    return ll_bitcast(g, int_or(g, bits_of(g, truncated), ll_cast(g, LLVMZExt, inexact, g->i32)), g->f32);
}

static Val int_to_f32(Gen *g, Reg reg, Elem from, bool to_odd) {
    static const char *const truncating[2][2] = {{"llvm.nvvm.ui2f.rz", "llvm.nvvm.i2f.rz"},
                                                 {"llvm.nvvm.ull2f.rz", "llvm.nvvm.ll2f.rz"}};
    Val x = reg_int(g, reg, from);
    bool is_signed = elem_is_signed(from);
    if (elem_bits(from) < 32) { /* two full-rate additions in place of one slow conversion */
        Val unit = LLVMConstReal(g->f32, 0x1.8p23);
        return ll_binary(g, LLVMFSub, ll_bitcast(g, int_add(g, x, bits_of(g, unit)), g->f32), unit);
    }
    if (!to_odd) return ll_cast(g, is_signed ? LLVMSIToFP : LLVMUIToFP, x, g->f32);
    Val truncated = ll_intrinsic(g, truncating[elem_bits(from) == 64][is_signed], NULL, VALS(x));
    Val back = ll_cast(g, is_signed ? LLVMFPToSI : LLVMFPToUI, truncated, LLVMTypeOf(x));
    return mark_inexact(g, truncated, ll_icmp(g, LLVMIntNE, back, x));
}

static Val f64_to_f32(Gen *g, Val x, bool to_odd) {
    if (!to_odd) return ll_cast(g, LLVMFPTrunc, x, g->f32);
    Val truncated = ll_intrinsic(g, "llvm.nvvm.d2f.rz", NULL, VALS(x));
    return mark_inexact(g, truncated, ll_fcmp(g, LLVMRealUNE, ll_cast(g, LLVMFPExt, truncated, g->f64), x));
}

static void pair_to_f32(Gen *g, const Reg *in, Elem from, bool to_odd, Val *out) {
    Reg halves[2];
    if (minifloats[from].most) {
        halves_of(g, minifloats_to_f16(g, in, from), halves);
        in = halves;
        from = ELEM_F16;
    }
    for (int i = 0; i < 2; i++) {
        if (!elem_is_float(from)) out[i] = int_to_f32(g, in[i], from, to_odd);
        else if (from == ELEM_F64) out[i] = f64_to_f32(g, in[i].value, to_odd);
        else if (from == ELEM_UE8M0) out[i] = ue8m0_to_f32(g, in[i]);
        else out[i] = elem_bits(from) == 16 ? half_to_f32(g, in[i], from) : in[i].value;
    }
}

/* Adds what makes dropping the low `dropped` bits round to nearest even. */
static Val round_bits(Gen *g, Val bits, int dropped) {
    return int_offset(g, int_add(g, bits, int_mask(g, int_lshr(g, bits, dropped), 1)), (int64_t)low_mask(dropped - 1));
}

static Val f32_to_minifloat(Gen *g, Val x, const Minifloat *format) {
    int bias = bias_of(format), dropped = F32_FRACTION - format->fraction_bits;
    int magnitude_bits = format->exponent_bits + format->fraction_bits;
    Val size = ll_math(g, "llvm.minnum", VALS(ll_math(g, "llvm.fabs", VALS(x)), real_like(x, format->most)));
    Val rebiased = int_offset(g, round_bits(g, bits_of(g, size), dropped), -((F32_BIAS - bias) << F32_FRACTION));
    /* Adding this leaves the subnormal's code in the low bits. */
    Val unit = real_like(x, ldexp(1, dropped + 1 - bias));
    Val subnormal = int_sub(g, bits_of(g, ll_binary(g, LLVMFAdd, size, unit)), bits_of(g, unit));
    Val tiny = ll_fcmp(g, LLVMRealOLT, size, real_like(x, ldexp(1, 1 - bias)));
    Val sign = int_shl(g, int_lshr(g, bits_of(g, x), 31), magnitude_bits);
    Val code = int_or(g, ll_select(g, tiny, subnormal, int_lshr(g, rebiased, dropped)), sign);
    return ll_select(g, ll_isnan(g, x), const_i32(g, (int64_t)low_mask(magnitude_bits)), code);
}

static Reg f32_to_float(Gen *g, Val x, Elem to) {
    Val bits = bits_of(g, x), nan = ll_isnan(g, x);
    switch (to) {
    case ELEM_F16: {
        Val half = ll_bitcast(g, ll_cast(g, LLVMFPTrunc, x, g->f16), g->i16);
        return (Reg){ll_cast(g, LLVMZExt, half, g->i32)};
    }
    case ELEM_BF16: return (Reg){ll_select(g, nan, const_i32(g, F32_NAN), round_bits(g, bits, 16)), 16};
    case ELEM_TF32:
        bits = ll_select(g, nan, const_i32(g, F32_NAN), int_offset(g, bits, 1 << 12));
        return (Reg){ll_bitcast(g, int_mask(g, bits, ~0x1FFF), g->f32)};
    case ELEM_UE8M0: {
        Val size = bits_of(g, ll_math(g, "llvm.minnum", VALS(x, real_like(x, 0x1p127))));
        Val code = int_lshr(g, int_offset(g, size, (int64_t)low_mask(F32_FRACTION)), F32_FRACTION);
        code = ll_select(g, ll_fcmp(g, LLVMRealOLE, x, real_like(x, 0x1p-127)), const_i32(g, 0), code);
        return (Reg){ll_select(g, nan, const_i32(g, 0xFF), code)};
    }
    default: return (Reg){f32_to_minifloat(g, x, &minifloats[to])};
    }
}

static void pair_from_f32(Gen *g, Val *x, Elem to, Reg *out) {
    const Minifloat *format = &minifloats[to];
    for (int i = 0; i < 2 && to == ELEM_UE4M3; i++) {
        Val zero = real_like(x[i], 0);
        x[i] = ll_select(g, ll_fcmp(g, LLVMRealOLE, x[i], zero), zero, x[i]);
    }
    if (elem_bits(to) == 16 && gen_has(g, CAP_BF16)) {
        const char *name = to == ELEM_F16 ? "llvm.nvvm.ff2f16x2.rn" : "llvm.nvvm.ff2bf16x2.rn";
        halves_of(g, ll_intrinsic(g, name, NULL, VALS(x[1], x[0])), out);
    } else if (format->most && gen_has(g, format->needs)) {
        Val word = ll_cast(g, LLVMZExt, ll_intrinsic(g, format->encode, NULL, VALS(x[1], x[0])), g->i32);
        for (int i = 0; i < 2; i++) out[i] = (Reg){word, i * elem_bits(to)};
    } else {
        for (int i = 0; i < 2; i++) out[i] = to == ELEM_F32 ? (Reg){x[i]} : f32_to_float(g, x[i], to);
    }
}

static Val float_to_int(Gen *g, Val x, Elem to) {
    static const char *const texts[2][2][2] = {
        {{"cvt.rzi.u32.f32 $0, $1;", "cvt.rzi.s32.f32 $0, $1;"},
         {"cvt.rzi.u64.f32 $0, $1;", "cvt.rzi.s64.f32 $0, $1;"}},
        {{"cvt.rzi.u32.f64 $0, $1;", "cvt.rzi.s32.f64 $0, $1;"},
         {"cvt.rzi.u64.f64 $0, $1;", "cvt.rzi.s64.f64 $0, $1;"}},
    };
    if (to == ELEM_BOOL) return ll_fcmp(g, LLVMRealUNE, x, real_like(x, 0));
    bool from_wide = LLVMTypeOf(x) == g->f64, to_wide = elem_bits(to) == 64, is_signed = elem_is_signed(to);
    Val value = ptx_pure(g, texts[from_wide][to_wide][is_signed], reg_type(g, to), VALS(x));
    /* cvt saturates, but gives 0 for NaN only between 32-bit types (PTX ISA, "cvt"). */
    if (from_wide || to_wide) value = ll_select(g, ll_isnan(g, x), const_like(value, 0), value);
    if (elem_bits(to) >= 32) return value;
    int64_t most = (int64_t)low_mask(elem_bits(to) - is_signed);
    if (!is_signed) return ll_math(g, "llvm.umin", VALS(value, const_i32(g, most)));
    value = ll_math(g, "llvm.smin", VALS(value, const_i32(g, most)));
    return ll_math(g, "llvm.smax", VALS(value, const_i32(g, ~most)));
}

static Reg int_to_wide_or_int(Gen *g, Reg reg, Elem from, Elem to) {
    if (elem_is_packed(from) && elem_is_int(to) && elem_bits(to) <= elem_bits(from)) return reg;
    Val x = reg_int(g, reg, from);
    if (to == ELEM_BOOL) return (Reg){ll_icmp(g, LLVMIntNE, x, const_like(x, 0))};
    if (to == ELEM_F64) return (Reg){ll_cast(g, elem_is_signed(from) ? LLVMSIToFP : LLVMUIToFP, x, g->f64)};
    return (Reg){int_resize(g, x, reg_type(g, to), elem_is_signed(from))};
}

static void pair_convert(Gen *g, const Reg *in, Elem from, Reg *out, Elem to) {

    Val x[2] = {in[0].value, in[1].value};
    if (!elem_is_float(from) && (!elem_is_float(to) || to == ELEM_F64)) {
        for (int i = 0; i < 2; i++) out[i] = int_to_wide_or_int(g, in[i], from, to);
    } else if (ints_fit_halves(g, from, to)) {
        halves_of(g, ints_to_halves(g, in, from, to), out);
    } else if (from == ELEM_E2M1 && to == ELEM_BF16) {
        halves_of(g, e2m1s_to_halves(g, in, to), out);
    } else if (minifloats[from].most && to == ELEM_F16) {
        halves_of(g, minifloats_to_f16(g, in, from), out);
    } else if (elem_is_float(to) && to != ELEM_F64) {
        pair_to_f32(g, in, from, to != ELEM_F32, x);
        pair_from_f32(g, x, to, out);
    } else {
        if (from != ELEM_F64) pair_to_f32(g, in, from, false, x);
        for (int i = 0; i < 2; i++)
            out[i] = (Reg){to == ELEM_F64 ? ll_cast(g, LLVMFPExt, x[i], g->f64) : float_to_int(g, x[i], to)};
    }
}

void regs_convert(Gen *g, const Reg *in, Elem from, Reg *out, Elem to, int count) {
    for (int r = 0; r < count; r += 2) {
        int last = MIN(r + 1, count - 1);
        Reg pair[2] = {in[r], in[last]}, converted[2] = {in[r], in[last]};
        if (from != to) pair_convert(g, pair, from, converted, to);
        out[last] = converted[1];
        out[r] = converted[0];
    }
}

Elem elem_working(Elem elem) {
    if (elem_is_float(elem)) return elem == ELEM_F64 ? ELEM_F64 : ELEM_F32;
    return elem_bits(elem) >= 32 ? elem : elem_is_signed(elem) ? ELEM_I32 : ELEM_U32;
}

Reg *tile_as(Gen *g, const Value *value, Elem elem) {
    int count = tile_count(&value->type);
    Reg *regs = NEW_ARRAY(g->arena, Reg, count);
    regs_convert(g, tile_of(g, value), value->type.elem, regs, elem, count);
    return regs;
}
