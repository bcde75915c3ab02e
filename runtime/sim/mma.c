/* mma.sync, with and without block scales. in->detail is the bits that an input element takes in a register, and
 * in->mode the number of scales along k, or 0. */
#include "runtime/sim/machine.h"

#include <math.h>

enum { ARG_D, ARG_A, ARG_B, ARG_C, ARG_SCALE_A, ARG_SELECT_A, ARG_SCALE_B, ARG_SELECT_B };

/* Four lanes of register r are 16 consecutive bytes of column g. */
static void read_b_fragment(Warp *w, const Instr *in, const Product *p) {
    int run = 128 / in->detail;
    for (int r = 0; r < arg_size(in, ARG_B); r++)
        for (int g = 0; g < 8; g++)
            sim_unpack(in->type_b, in->detail, &row(w, arg(in, ARG_B) + r)[4 * g], run, &p->b[r * run * 8 + g], 8);
}

/* Scales one row of A or column of B, whose scale bytes come from `lane` plus `step` times the thread selector. */
static void apply_scales(Warp *w, const Instr *in, int k, int lane, int step, double *values, int stride) {
    const SimOperand *selectors = arg(in, k + 1);
    uint32_t byte = row(w, &selectors[0])[lane] & 0xFFFF, thread = row(w, &selectors[1])[lane] & 0xFFFF;
    if (byte % in->mode || byte + in->mode > 4 || step * thread > 3)
        sim_report(w, "the scale selectors {%u, %u} are out of range", byte, thread);
    uint32_t scales = row(w, arg(in, k))[lane + step * thread] >> 8 * byte;
    for (int block = 0, size = in->k / in->mode; block < in->mode; block++) {
        double scale = sim_number(in->space, scales >> 8 * block);
        for (int i = block * size; i < (block + 1) * size; i++) values[i * stride] *= scale;
    }
}

static void run_mma(Warp *w, const Instr *in) {
    Product p = sim_product(w->cluster, in->m, in->n, in->k);
    sim_read_a_fragment(w, arg(in, ARG_A), in->type_a, in->detail, &p);
    read_b_fragment(w, in, &p);
    sim_read_accumulator(w, arg(in, ARG_C), in->type_c, &p);
    if (in->mode) {
        for (int m = 0; m < p.m; m++) apply_scales(w, in, ARG_SCALE_A, 4 * (m % 8) + m / 8, 2, &p.a[m * p.k], 1);
        for (int n = 0; n < p.n; n++) apply_scales(w, in, ARG_SCALE_B, 4 * n, 1, &p.b[n], p.n);
    }
    sim_multiply(&p);
    sim_write_accumulator(w, in->op, in->type, in->saturate, &p);
}

/* A lane holds one element of each register, and the sum is a chain of fused steps. */
static void run_mma_f64(Warp *w, const Instr *in) {
    Product p = sim_product(w->cluster, in->m, in->n, in->k);
    int blocks = p.m / 8;
    sim_read_accumulator(w, arg(in, ARG_C), T_F64, &p);
    for (int k = 0; k < p.k; k++) {
        for (int m = 0; m < p.m; m++) {
            double a = as_f64(value_of(w, arg(in, ARG_A) + m / 8 + k / 4 * blocks, 4 * (m % 8) + k % 4));
            for (int n = 0; n < 8; n++)
                p.d[8 * m + n] = fma(a, as_f64(value_of(w, arg(in, ARG_B) + k / 4, 4 * n + k % 4)), p.d[8 * m + n]);
        }
    }
    sim_write_accumulator(w, in->op, T_F64, false, &p);
}

static bool fits_accumulator(const Instr *in, int k, SimType type) {
    bool suits = in->type_a == T_F64                        ? type == T_F64
                 : sim_types[in->type_a].kind == KIND_FLOAT ? type == T_F32 || type == T_F16
                                                            : type == T_S32;
    return suits && arg_size(in, k) == in->m / (type == T_F16 ? 8 : 4);
}

/* The scales' type is kept in in->space. */
static void decode_scales(Decoder *d, int kind) {
    Instr *in = d->in;
    int size = sim_take(d, "scale_vec::1X|scale_vec::2X|scale_vec::4X");
    in->mode = size ? 1 << (size - 1) : kind == 2 ? 1 : 2;
    in->space = sim_take_type(d);
    sim_operands(d, "DSSSsSsS");
    sim_require(d, in->m == 16 && arg_size(in, ARG_SELECT_A) == 2 && arg_size(in, ARG_SELECT_B) == 2,
                "its selectors are malformed");
}

static void decode_mma(Decoder *d) {
    Instr *in = d->in;
    int shape[3];
    sim_require(d, sim_take_numbers(d, "m%dn%dk%d", 3, shape) && sim_take(d, "row") && sim_take(d, "col"),
                "it needs a shape and .row.col");
    in->m = shape[0], in->n = shape[1], in->k = shape[2];
    in->type = sim_take_type(d);
    in->type_a = sim_take_type(d);
    in->type_b = sim_take_type(d);
    in->type_c = sim_take_type(d);
    in->saturate = sim_take(d, "satfinite");
    int kind = sim_take(d, "kind::f8f6f4|kind::mxf8f6f4|kind::mxf4|kind::mxf4nvf4");
    int least = kind > 2 ? 4 : 8, bits = in->detail = MAX(sim_types[in->type_a].bits, least);
    if (sim_take(d, "block_scale")) decode_scales(d, kind);
    else sim_operands(d, "DSSS");
    int run = bits == 64 ? 4 : 128 / bits, steps = in->k / run;
    sim_require(d, (in->m == 8 || in->m == 16) && in->n == 8 && in->k % run == 0 && in->k && in->k <= MAX_K,
                "it does not know that shape");
    sim_require(d, MAX(sim_types[in->type_b].bits, least) == bits, "its input types do not go together");
    sim_require(d,
                arg_size(in, ARG_A) == in->m / 8 * steps && arg_size(in, ARG_B) == steps &&
                    fits_accumulator(in, ARG_C, in->type_c) && fits_accumulator(in, ARG_D, in->type),
                "its registers do not fit its shape and types");
    in->run = bits == 64 ? run_mma_f64 : run_mma;
}

const SimOpcode sim_mma_opcodes[] = {{"mma.sync.aligned", decode_mma, NULL, NULL, "rn", GATHER_ALL}, {0}};
