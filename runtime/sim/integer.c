/* Integer, logic and move instructions. Each has a general form, on values extended to 64 bits; the common ones also
 * have a form for 32 bits alone. */
#include "runtime/sim/machine.h"

void sim_widen(const Warp *w, const SimOperand *op, SimType type, int shift, uint64_t out[LANES]) {
    const uint32_t *lo = w->rows[op->lo], *hi = w->rows[op->hi];
    uint64_t mask = low_bits(sim_types[type].bits), sign = sim_types[type].kind == KIND_SIGNED ? mask / 2 + 1 : 0;
    FOR_LANES (l) out[l] = (((lo[l] | (uint64_t)hi[l] << 32) >> shift & mask) ^ sign) - sign;
}

void sim_set_wide(Warp *w, const SimOperand *op, const uint64_t values[LANES]) {
    uint32_t half[LANES];
    FOR_LANES (l) half[l] = (uint32_t)values[l];
    set_row(w, op->lo, half);
    if (op->hi == ROW_SINK) return;
    FOR_LANES (l) half[l] = (uint32_t)(values[l] >> 32);
    set_row(w, op->hi, half);
}

typedef struct {
    uint64_t out[LANES], source[4][LANES];
    int bits;
    bool is_signed;
} Wide;

typedef struct {
    void (*wide)(Wide *x, const Instr *in);
    SimHandler *narrow;
    const char *operands;
} Forms;

#define UNUSED __attribute__((unused))
#define WIDE(name, expression)                                                                                         \
    static void name(Wide *x, UNUSED const Instr *in) {                                                                \
        UNUSED const int bits = x->bits;                                                                               \
        UNUSED const bool is_signed = x->is_signed;                                                                    \
        FOR_LANES (l) {                                                                                                \
            UNUSED uint64_t a = x->source[0][l], b = x->source[1][l], c = x->source[2][l], e = x->source[3][l];        \
            x->out[l] = (expression);                                                                                  \
        }                                                                                                              \
    }
#define NARROW(name, expression)                                                                                       \
    static void name(Warp *w, const Instr *in) {                                                                       \
        const uint32_t *as = row(w, &in->op[1]), *bs = row(w, &in->op[2]), *cs = row(w, &in->op[3]);                   \
        uint32_t out[LANES];                                                                                           \
        FOR_LANES (l) {                                                                                                \
            UNUSED uint32_t a = as[l], b = bs[l], c = cs[l];                                                           \
            out[l] = (expression);                                                                                     \
        }                                                                                                              \
        set_row(w, in->op[0].lo, out);                                                                                 \
    }
/* For operations whose low bits depend only on their operands' low bits. */
#define BOTH(name, expression) WIDE(name##_wide, expression) NARROW(name##_narrow, expression)

static void run_wide(Warp *w, const Instr *in) {
    const SimTypeInfo *type = &sim_types[in->type];
    const Forms *forms = in->compute;
    uint64_t low_half[LANES];
    Wide x;
    x.bits = sim_types[type->element].bits;
    x.is_signed = type->kind == KIND_SIGNED;
    for (int part = 0; part < type->count; part++) {
        if (part) memcpy(low_half, x.out, sizeof low_half);
        for (int k = 1; k < in->args; k++) {
            SimType own = k == 2 ? in->type_b : k == 3 ? in->type_c : T_NONE;
            sim_widen(w, &in->op[k], own ? own : type->element, 16 * part, x.source[k - 1]);
        }
        forms->wide(&x, in);
        if (in->relu)
            FOR_LANES (l) x.out[l] = MAX((int64_t)x.out[l], 0);
        if (in->saturate)
            FOR_LANES (l) x.out[l] = MIN(MAX((int64_t)x.out[l], INT32_MIN), INT32_MAX);
        if (part)
            FOR_LANES (l) x.out[l] = (low_half[l] & 0xFFFF) | x.out[l] << 16;
    }
    sim_set_wide(w, in->op, x.out);
}

static inline bool below(uint64_t a, uint64_t b, bool is_signed) { return is_signed ? (int64_t)a < (int64_t)b : a < b; }

static inline uint64_t high_product(uint64_t a, uint64_t b, int bits, bool is_signed) {
    if (bits < 64) return a * b >> bits;
    return is_signed ? (uint64_t)((__int128)(int64_t)a * (int64_t)b >> 64) : (uint64_t)((unsigned __int128)a * b >> 64);
}

/* PTX leaves division by zero unspecified; this gives all ones. */
static inline uint64_t quotient(uint64_t a, uint64_t b, bool is_signed) {
    if (!b) return ~0ULL;
    if (!is_signed) return a / b;
    return b == ~0ULL ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static inline uint64_t shift_right(uint64_t a, uint32_t by, bool is_signed) {
    return is_signed ? (uint64_t)((int64_t)a >> MIN(by, 63)) : by > 63 ? 0 : a >> by;
}

static inline uint64_t reverse(uint64_t a, int bits) {
    uint64_t result = 0;
    for (int i = 0; i < bits; i++) result = result << 1 | (a >> i & 1);
    return result;
}

static inline uint64_t highest_bit(uint64_t a, int bits, bool is_signed, bool as_shift) {
    if (is_signed && (int64_t)a < 0) a = ~a;
    if (!a) return ~0ULL;
    return as_shift ? __builtin_clzll(a) - (64 - bits) : 63 - __builtin_clzll(a);
}

static inline uint64_t extract(uint64_t a, uint32_t position, int length, bool is_signed) {
    uint64_t field = shift_right(a, position, is_signed) & low_bits(length);
    uint64_t sign = is_signed && length && length < 64 ? 1ULL << (length - 1) : 0;
    return (field ^ sign) - sign;
}

static inline uint64_t insert(uint64_t field, uint64_t into, uint32_t position, int length) {
    if (position > 63) return into;
    uint64_t mask = low_bits(length) << position;
    return (into & ~mask) | (field << position & mask);
}

static inline uint32_t permute(uint64_t bytes, uint32_t selectors, int mode) {
    static const uint16_t modes[][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123}, {0x0000, 0x1111, 0x2222, 0x3333},
        {0x3210, 0x3211, 0x3222, 0x3333}, {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232},
    };
    uint32_t result = 0;
    if (mode) selectors = modes[mode - 1][selectors & 3];
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        uint32_t byte = bytes >> 8 * (selectors & 7) & 255;
        result |= (selectors & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
    }
    return result;
}

static inline uint64_t look_up(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
    uint64_t result = 0;
    for (int i = 0; i < 8; i++) result |= -(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
}

/* `mode` is 1 for .clamp and 2 for .wrap. */
static inline uint32_t limited(uint32_t count, const Instr *in) { return in->mode == 1 ? MIN(count, 32) : count & 31; }

static inline uint32_t dot(uint32_t a, uint32_t b, const Instr *in) {
    bool a_signed = in->type == T_S32, b_signed = in->type_b == T_S32;
    int count = in->mode ? 2 : 4, width = 32 / count, first_byte = in->mode == 2 ? 2 : 0;
    uint32_t sum = 0;
    for (int i = 0; i < count; i++)
        sum += extract(a, width * i, width, a_signed) * extract(b, 8 * (first_byte + i), 8, b_signed);
    return sum;
}

BOTH(add, a + b)
BOTH(sub, a - b)
BOTH(mad, a *b + c)
BOTH(mul, a *b)
BOTH(neg, -a)
BOTH(and, a &b)
BOTH(or, a | b)
BOTH(xor, a ^ b)
BOTH(not, ~a)
BOTH(mov, a)
BOTH(selp, b ^ ((a ^ b) & -(c & 1)))
NARROW(shl_narrow, b < 32 ? a << b : 0)
NARROW(shr_u32, b < 32 ? a >> b : 0)
NARROW(shr_s32, (uint32_t)((int32_t)a >> MIN(b, 31)))
WIDE(shl_wide, (uint32_t)b < 64 ? a << (uint32_t)b : 0)
WIDE(shr_wide, shift_right(a, b, is_signed))
WIDE(mul_hi, high_product(a, b, bits, is_signed))
WIDE(mad_hi, high_product(a, b, bits, is_signed) + c)
WIDE(div_wide, quotient(a, b, is_signed))
WIDE(rem_wide, b ? a - b *quotient(a, b, is_signed) : ~0ULL)
WIDE(abs_wide, (int64_t)a < 0 ? -a : a)
WIDE(min_wide, below(a, b, is_signed) ? a : b)
WIDE(max_wide, below(a, b, is_signed) ? b : a)
WIDE(sad, c + (below(a, b, is_signed) ? b - a : a - b))
WIDE(cnot, !a)
WIDE(popc, __builtin_popcountll(a))
WIDE(clz, a ? __builtin_clzll(a) - (64 - bits) : bits)
WIDE(brev, reverse(a, bits))
WIDE(bfind, highest_bit(a, bits, is_signed, in->mode))
WIDE(bfe, extract(a, b & 255, c & 255, is_signed))
WIDE(bfi, insert(a, b, c & 255, e & 255))
WIDE(prmt, permute(a | b << 32, c, in->mode))
WIDE(lop3, look_up(a, b, c, e))
WIDE(shf_l, (a | b << 32) << limited(c, in) >> 32)
WIDE(shf_r, (a | b << 32) >> limited(c, in))
WIDE(szext, extract(a, 0, limited(b, in), is_signed))
WIDE(bmsk, low_bits(limited(b, in)) << limited(a, in))
WIDE(dp, c + dot(a, b, in))

/* Address arithmetic is common enough to skip the widening. */
static void add_64(Warp *w, const Instr *in) {
    const uint32_t *a = row(w, &in->op[1]), *b = row(w, &in->op[2]), *a_hi = w->rows[in->op[1].hi],
                   *b_hi = w->rows[in->op[2].hi];
    uint32_t lo[LANES], hi[LANES];
    FOR_LANES (l) lo[l] = a[l] + b[l], hi[l] = a_hi[l] + b_hi[l] + (lo[l] < a[l]);
    set_row(w, in->op->lo, lo);
    set_row(w, in->op->hi, hi);
}

static void decode_integer(Decoder *d) {
    Instr *in = d->in;
    const Forms *forms = in->compute;
    sim_operands(d, forms->operands);
    in->type = sim_take_type(d);
    const SimTypeInfo *type = &sim_types[in->type];
    in->saturate = in->type == T_S32 && (forms->wide == add_wide || forms->wide == sub_wide) && sim_take(d, "sat");
    in->relu = (forms->wide == min_wide || forms->wide == max_wide) && sim_take(d, "relu");
    bool moves_bits = forms->wide == mov_wide || forms->wide == selp_wide;
    sim_require(d, moves_bits || type->kind != KIND_FLOAT, "it is not defined for that type");
    if (moves_bits) in->type = type->bits > 32 ? T_B64 : T_B32;
    for (int k = 1; k < in->args; k++) sim_require(d, !in->op[k].negated, "an operand may not be negated");
    in->run = run_wide;
    if (forms->narrow && type->bits <= 32 && sim_types[in->type].count == 1 && !in->saturate) in->run = forms->narrow;
    if (forms->wide == add_wide && type->bits == 64) in->run = add_64;
    if (forms->wide == shr_wide && type->bits == 32) in->run = type->kind == KIND_SIGNED ? shr_s32 : shr_u32;
}

static void decode_widening(Decoder *d) {
    decode_integer(d);
    d->in->type_c = T_B64;
}

static void decode_shift(Decoder *d) {
    decode_integer(d);
    d->in->type_b = T_U32;
}

static void decode_moded(Decoder *d) {
    decode_integer(d);
    d->in->mode = sim_take(d, "clamp|wrap");
    sim_require(d, d->in->mode, "it needs .clamp or .wrap");
}

static void decode_prmt(Decoder *d) {
    decode_integer(d);
    d->in->mode = sim_take(d, "f4e|b4e|rc8|ecl|ecr|rc16");
}

static void decode_bfind(Decoder *d) {
    decode_integer(d);
    d->in->mode = sim_take(d, "shiftamt");
}

static void decode_dot(Decoder *d) {
    decode_integer(d);
    d->in->type_b = sim_take_type(d);
    if (!strcmp(d->opcode->name, "dp2a")) d->in->mode = sim_take(d, "lo|hi");
}

static void pack(Warp *w, const Instr *in) {
    uint64_t whole[LANES] = {0}, part[LANES];
    for (int i = 0; i < in->n; i++) {
        sim_widen(w, &in->op[1 + i], in->type_a, 0, part);
        FOR_LANES (l) whole[l] |= part[l] << i * in->k;
    }
    sim_set_wide(w, in->op, whole);
}

static void unpack(Warp *w, const Instr *in) {
    uint64_t whole[LANES], part[LANES];
    sim_widen(w, arg(in, 1), T_B64, 0, whole);
    for (int i = 0; i < in->n; i++) {
        FOR_LANES (l) part[l] = whole[l] >> i * in->k;
        sim_set_wide(w, &in->op[i], part);
    }
}

static void decode_move(Decoder *d) {
    Instr *in = d->in;
    sim_operands(d, "DS");
    in->n = MAX(arg_size(in, 0), arg_size(in, 1));
    if (in->n == 1) {
        decode_integer(d);
        in->is_copy = true;
        return;
    }
    in->k = sim_types[sim_take_type(d)].bits / in->n;
    sim_require(d, in->first[2] == in->n + 1 && (in->n == 2 || in->n == 4) && in->k >= 8, "it packs two or four parts");
    in->type_a = in->k == 8 ? T_B8 : in->k == 16 ? T_B16 : T_B32;
    in->run = arg_size(in, 0) == 1 ? pack : unpack;
}

/* in->mode is the set of outcomes that make the comparison true, and in->detail the way to combine with a predicate. */
void sim_decode_comparison(Decoder *d) {
    static const uint8_t outcomes[] = {0, 2, 5, 1, 3, 4, 6, 1, 3, 4, 6, 10, 13, 9, 11, 12, 14, 7, 8};
    Instr *in = d->in;
    in->mode = outcomes[sim_take(d, "eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan")];
    sim_require(d, in->mode, "it lacks a comparison");
    in->detail = sim_take(d, "and|or|xor");
    in->type = sim_take_type(d);
    sim_operands(d, in->detail ? "Dsss" : "Dss");
}

void sim_finish_comparison(Warp *w, const Instr *in, uint32_t first[LANES], uint32_t second[LANES]) {
    uint32_t *results[] = {first, second};
    int count = MIN(arg_size(in, 0), 2);
    for (int i = 0; i < count && in->detail; i++) {
        FOR_LANES (l) {
            uint32_t other = row(w, arg(in, 3))[l] ^ arg(in, 3)->negated, own = results[i][l];
            results[i][l] = in->detail == 1 ? own & other : in->detail == 2 ? own | other : own ^ other;
        }
    }
    for (int i = 0; i < count; i++) set_row(w, in->op[i].lo, results[i]);
}

/* Compares as signed 32-bit halves, after moving the type's top bit to bit 31 and flipping it if unsigned. */
static void compare(Warp *w, const Instr *in) {
    const SimTypeInfo *type = &sim_types[in->type];
    const SimOperand *a = arg(in, 1), *b = arg(in, 2);
    bool wide = type->bits == 64;
    const uint32_t *a_top = w->rows[wide ? a->hi : a->lo], *b_top = w->rows[wide ? b->hi : b->lo];
    const uint32_t *a_rest = w->rows[wide ? a->lo : ROW_ZERO], *b_rest = w->rows[wide ? b->lo : ROW_ZERO];
    uint32_t shift = wide ? 0 : 32 - type->bits, flip = type->kind == KIND_SIGNED ? 0 : 1U << 31;
    uint32_t if_less = !!(in->mode & LESS), if_equal = !!(in->mode & EQUAL), if_greater = !!(in->mode & GREATER);
    uint32_t yes[LANES], no[LANES];
    FOR_LANES (l) {
        int32_t x = (int32_t)(a_top[l] << shift ^ flip), y = (int32_t)(b_top[l] << shift ^ flip);
        uint32_t less = (x < y) | ((x == y) & (a_rest[l] < b_rest[l])), equal = (x == y) & (a_rest[l] == b_rest[l]);
        yes[l] = (less & if_less) | (equal & if_equal) | (~(less | equal) & if_greater);
        no[l] = ~yes[l];
    }
    sim_finish_comparison(w, in, yes, no);
}

#define FORMS(name, decoder, ...)                                                                                      \
    {                                                                                                                  \
        name, decoder, .compute = &(const Forms) { __VA_ARGS__ }                                                       \
    }
#define PLAIN(name, ...) FORMS(name, decode_integer, __VA_ARGS__)

const SimOpcode sim_integer_opcodes[] = {
    PLAIN("add", add_wide, add_narrow, "dss"),
    PLAIN("sub", sub_wide, sub_narrow, "dss"),
    PLAIN("mul.lo", mul_wide, mul_narrow, "dss"),
    PLAIN("mul.hi", mul_hi, NULL, "dss"),
    PLAIN("mul.wide", mul_wide, NULL, "dss"),
    PLAIN("mad.lo", mad_wide, mad_narrow, "dsss"),
    PLAIN("mad.hi", mad_hi, NULL, "dsss"),
    FORMS("mad.wide", decode_widening, mad_wide, NULL, "dsss"),
    PLAIN("div", div_wide, NULL, "dss"),
    PLAIN("rem", rem_wide, NULL, "dss"),
    PLAIN("neg", neg_wide, neg_narrow, "ds"),
    PLAIN("abs", abs_wide, NULL, "ds"),
    PLAIN("min", min_wide, NULL, "dss"),
    PLAIN("max", max_wide, NULL, "dss"),
    PLAIN("sad", sad, NULL, "dsss"),
    PLAIN("and", and_wide, and_narrow, "dss"),
    PLAIN("or", or_wide, or_narrow, "dss"),
    PLAIN("xor", xor_wide, xor_narrow, "dss"),
    PLAIN("not", not_wide, not_narrow, "ds"),
    PLAIN("cnot", cnot, NULL, "ds"),
    PLAIN("shl", shl_wide, shl_narrow, "dss"),
    FORMS("shr", decode_shift, shr_wide, NULL, "dss"),
    PLAIN("popc", popc, NULL, "ds"),
    PLAIN("clz", clz, NULL, "ds"),
    PLAIN("brev", brev, NULL, "ds"),
    PLAIN("bfe", bfe, NULL, "dsss"),
    PLAIN("bfi", bfi, NULL, "dssss"),
    PLAIN("lop3", lop3, NULL, "dssss"),
    PLAIN("selp", selp_wide, selp_narrow, "dsss"),
    FORMS("bfind", decode_bfind, bfind, NULL, "ds"),
    FORMS("prmt", decode_prmt, prmt, NULL, "dsss"),
    FORMS("shf.l", decode_moded, shf_l, NULL, "dsss"),
    FORMS("shf.r", decode_moded, shf_r, NULL, "dsss"),
    FORMS("szext", decode_moded, szext, NULL, "dss"),
    FORMS("bmsk", decode_moded, bmsk, NULL, "dss"),
    FORMS("dp4a", decode_dot, dp, NULL, "dsss"),
    FORMS("dp2a", decode_dot, dp, NULL, "dsss"),
    FORMS("mov", decode_move, mov_wide, mov_narrow, "ds"),
    {"setp", sim_decode_comparison, compare},
    {0},
};
