/* cvt, between any two of the integer and float types. in->type is the result's, in->type_a the source's. */
#include "runtime/sim/machine.h"

#include <math.h>

static uint64_t largest_integer(SimType type) {
    return low_bits(sim_types[type].bits - (sim_types[type].kind == KIND_SIGNED));
}

static uint64_t smallest_integer(SimType type) {
    return sim_types[type].kind == KIND_SIGNED ? ~largest_integer(type) : 0;
}

static bool is_negative(SimType type, uint64_t extended) {
    return sim_types[type].kind == KIND_SIGNED && (int64_t)extended < 0;
}

static void integer_to_integer(Warp *w, const Instr *in) {
    uint64_t x[LANES], mask = low_bits(sim_types[in->type].bits), sign = smallest_integer(in->type) & mask;
    sim_widen(w, &in->op[1], in->type_a, 0, x);
    if (in->saturate)
        FOR_LANES (l)
            x[l] = is_negative(in->type_a, x[l]) ? (uint64_t)MAX((int64_t)x[l], (int64_t)smallest_integer(in->type))
                                                 : MIN(x[l], largest_integer(in->type));
    FOR_LANES (l) x[l] = ((x[l] & mask) ^ sign) - sign;
    sim_set_wide(w, in->op, x);
}

static void integer_to_float(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        uint64_t x = extend(in->type_a, value_of(w, &in->op[1], l));
        bool negative = is_negative(in->type_a, x);
        if (in->saturate) x = x && !negative, negative = false;
        set_value(w, in->op, l, sim_integer_to_float(in->type, negative, negative ? -x : x, in->round));
    }
}

/* in->mode says that the rounding is to an integer. */
static double read_float(const Instr *in, uint64_t bits) {
    static double (*const to_integer[])(double) = {
        [ROUND_EVEN] = nearbyint, [ROUND_ZERO] = trunc, [ROUND_DOWN] = floor, [ROUND_UP] = ceil};
    SimType type = sim_types[in->type_a].element;
    double value = sim_number(type, bits);
    if (in->ftz && type == T_F32) value = sim_flush(type, value);
    return in->mode ? to_integer[in->round](value) : value;
}

static void float_to_integer(Warp *w, const Instr *in) {
    uint64_t smallest = smallest_integer(in->type), largest = largest_integer(in->type);
    int bits = sim_types[in->type].bits;
    uint64_t for_nan = in->type_a == T_F64 || bits == 64 ? extend(in->type, 1ULL << (bits - 1)) : 0;
    FOR_BITS (l, w->mask) {
        double x = read_float(in, value_of(w, &in->op[1], l));
        uint64_t result = isnan(x)                         ? for_nan
                          : x <= (double)(int64_t)smallest ? smallest
                          : x >= (double)largest           ? largest
                          : x < 0                          ? (uint64_t)(int64_t)x
                                                           : (uint64_t)x;
        set_value(w, in->op, l, result);
    }
}

/* in->flag is .satfinite. With two sources, the first lands in the high half. */
static void float_to_float(Warp *w, const Instr *in) {
    const SimTypeInfo *to = &sim_types[in->type], *from = &sim_types[in->type_a];
    FOR_BITS (l, w->mask) {
        uint64_t packed = 0;
        for (int part = 0; part < to->count; part++) {
            uint64_t bits =
                in->args == 3 ? value_of(w, &in->op[2 - part], l) : value_of(w, &in->op[1], l) >> part * from->bits / 2;
            uint64_t result = sim_float_bits(to->element, sim_clamp(in, read_float(in, bits)), in->round, in->flag);
            if (in->ftz && in->type == T_F32 && !(result & 0x7F800000)) result &= 1U << 31;
            packed |= result << part * to->bits / 2;
        }
        set_value(w, in->op, l, packed);
    }
}

static void decode_convert(Decoder *d) {
    Instr *in = d->in;
    in->type = sim_take_type(d);
    in->type_a = sim_take_type(d);
    in->mode = sim_take(d, "rni|rzi|rmi|rpi");
    int round = in->mode ? in->mode : sim_take(d, "rn|rz|rm|rp|rna");
    in->round = MAX(round - 1, 0);
    in->ftz = sim_take(d, "ftz");
    in->saturate = sim_take(d, "sat");
    in->relu = sim_take(d, "relu");
    in->flag = sim_take(d, "satfinite");
    const SimTypeInfo *to = &sim_types[in->type], *from = &sim_types[in->type_a];
    bool to_float = to->kind == KIND_FLOAT, from_float = from->kind == KIND_FLOAT;
    sim_operands(d, to->count > from->count ? "dss" : "ds");
    sim_require(d, to->count >= from->count && (to->count == 1 || (to_float && from_float)),
                "it is not defined for those types");
    sim_require(d, to_float || !from_float || in->mode, "it needs a rounding to an integer");
    in->run = from_float ? (to_float ? float_to_float : float_to_integer)
              : to_float ? integer_to_float
                         : integer_to_integer;
}

const SimOpcode sim_convert_opcodes[] = {{"cvt", decode_convert}, {0}};
