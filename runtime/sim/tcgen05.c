/* tcgen05.mma, tcgen05.cp and tcgen05.commit. One thread's products and copies take effect in the order issued, and
 * count as in flight until a wait on the mbarrier of a later commit. in->detail is the CTA group. */
#include "runtime/sim/machine.h"

#include <math.h>

enum { KIND_F16 = 1, KIND_TF32, KIND_F8F6F4, KIND_I8, KIND_MXF8F6F4, KIND_MXF4, KIND_MXF4NVF4 };

/* By kind: the k of one instruction, and the input type for each code of the instruction descriptor. */
static const struct {
    int k;
    SimType types[8];
} kinds[] = {
    [KIND_F16] = {16, {T_F16, T_BF16}},
    [KIND_TF32] = {8, {[2] = T_TF32}},
    [KIND_F8F6F4] = {32, {T_E4M3, T_E5M2, T_NONE, T_E2M3, T_E3M2, T_E2M1}},
    [KIND_I8] = {32, {T_U8, T_S8}},
    [KIND_MXF8F6F4] = {32, {T_E4M3, T_E5M2, T_NONE, T_E2M3, T_E3M2, T_E2M1}},
    [KIND_MXF4] = {64, {[1] = T_E2M1}},
    [KIND_MXF4NVF4] = {64, {[1] = T_E2M1}},
};

/* One thread's instruction. Index 0 of each pair is for A, 1 for B. */
typedef struct {
    Warp *w;
    const Instr *in;
    int lane, rows, n; /* rows of D in each CTA */
    uint32_t descriptor, d;
    SimType type, inputs[2];
    Access shared, tmem;
} Mma;

static uint32_t field(const Mma *x, int first, int bits) { return x->descriptor >> first & low_bits(bits); }

static uint32_t tmem_address(const Mma *x, int k) { return address_of(x->w, arg(x->in, k), x->lane); }

static SharedMatrix described(Warp *w, uint64_t descriptor) {
    SharedMatrix matrix = sim_shared_matrix(descriptor);
    matrix.swizzle_by_32 = descriptor >> 61 & 1;
    if ((descriptor >> 46 & 7) != 1 || (matrix.swizzle_by_32 && matrix.swizzle_bytes) || descriptor >> 52 & 1)
        sim_report(w, "%#llx is not a valid shared-memory descriptor for tcgen05", (unsigned long long)descriptor);
    if (matrix.swizzle_by_32) matrix.swizzle_bytes = 128;
    return matrix;
}

static SharedMatrix operand(const Mma *x, int side) {
    SharedMatrix matrix = described(x->w, value_of(x->w, arg(x->in, 1 + side), x->lane));
    matrix.type = x->inputs[side];
    matrix.chunk_elements = x->in->k / 2;
    matrix.mn_major = field(x, 15 + side, 1);
    if (matrix.swizzle_by_32 != (matrix.mn_major && matrix.type == T_TF32))
        sim_report(x->w, "the swizzle in 32-byte units is for MN-major tf32, which must use it");
    return matrix;
}

static void read_descriptor(Mma *x) {
    static const SimType results[] = {T_F16, T_F32, T_S32, T_NONE};
    const Instr *in = x->in;
    int group = in->detail, m = 16 * (int)field(x, 24, 5);
    x->rows = m / group;
    x->n = 8 * (int)field(x, 17, 6);
    x->type = in->n ? T_F32 : results[field(x, 4, 2)];
    for (int side = 0; side < 2; side++) x->inputs[side] = kinds[in->mode].types[field(x, 7 + 3 * side, 3)];
    bool shape = (x->rows == 128 || (x->rows == 64 && (!in->n || group == 2))) && x->n && x->n <= MAX_N &&
                 x->n % (8 * group) == 0;
    bool types = x->inputs[0] && x->inputs[1] && x->type && (x->type == T_S32) == (in->mode == KIND_I8);
    if (!shape || !types || field(x, 0, 3) || field(x, 6, 1) || field(x, 31, 1))
        sim_report(x->w, "%#x is not a valid instruction descriptor here (M = %d, N = %d)", x->descriptor, m, x->n);
    if (in->n && x->rows == 64) sim_report(x->w, "the simulator does not model block scales with 64 rows in each CTA");
}

/* With 64 rows, one CTA spreads them over the four quarters; in a pair, the second half of n takes lanes 64 on. */
static int lane_of(const Mma *x, uint32_t address, int m) {
    return (int)(address >> 16) + (x->rows == 64 && x->in->detail == 1 ? 32 * (m / 16) + m % 16 : m);
}

static const uint32_t *read_tmem(Mma *x, Cta *cta, int lane, int column, int columns) {
    x->tmem.record.flags = READS;
    sim_use_tmem(&x->tmem, cta, lane & ~15, 16, column, columns);
    return &cta->tmem[lane][column];
}

static void read_a(Mma *x, Cta *cta, const Product *p) {
    if (!x->in->flag) {
        SharedMatrix a = operand(x, 0);
        sim_read_matrix(&x->shared, cta, &a, 0, p->m, p->a, p->k, 1);
        return;
    }
    uint32_t address = tmem_address(x, 1);
    if (field(x, 15, 1)) sim_report(x->w, "an A in tensor memory must be K-major");
    for (int m = 0; m < p->m; m++) {
        const uint32_t *cells = read_tmem(x, cta, lane_of(x, address, m), address & 0xFFFF, 8);
        if (x->rows == 64 && x->in->detail == 2 &&
            memcmp(cells, read_tmem(x, cta, lane_of(x, address, m) + 64, address & 0xFFFF, 8), 32) != 0)
            sim_report(x->w, "row %d of A is not repeated 64 lanes further on", m);
        sim_unpack(x->inputs[0], 256 / p->k, cells, p->k, &p->a[m * p->k], 1);
    }
}

/* The scales of row r are in lane r % 32 of a quarter, column r / 32. A row of B is needed by all four quarters. */
static void apply_scales(Mma *x, Cta *cta, int side, int r, double *values, int stride) {
    uint32_t address = tmem_address(x, 4 + side), id = field(x, side ? 4 : 29, 2), count = x->in->n;
    int top = (int)(address >> 16), column = (int)(address & 0xFFFF) + r / 32, size = x->in->k / (int)count;
    if (id % count) sim_report(x->w, "scale id %u does not suit %u scales to an instruction", id, count);
    uint32_t scales = *read_tmem(x, cta, top + (side ? r % 32 : r), column, 1) >> 8 * id;
    for (int quarter = 1; side && quarter < 4; quarter++)
        if ((*read_tmem(x, cta, top + 32 * quarter + r % 32, column, 1) >> 8 * id ^ scales) & low_bits(8 * (int)count))
            sim_report(x->w, "the scales of B's row %d differ between the quarters of tensor memory", r);
    for (int block = 0; block < (int)count; block++) {
        double scale = sim_number(field(x, 23, 1) ? T_UE8M0 : T_UE4M3, scales >> 8 * block);
        for (int k = block * size; k < (block + 1) * size; k++) values[k * stride] *= scale;
    }
}

/* Loads D into the product, or stores it. */
static void move_result(Mma *x, Cta *cta, const Product *p, bool stores) {
    int width = x->rows == 64 && x->in->detail == 2 ? p->n / 2 : p->n, column = (int)(x->d & 0xFFFF);
    x->tmem.record.flags = stores ? WRITES : READS;
    for (int part = 0; part < p->n / width; part++) {
        for (int m = 0; m < p->m; m++) {
            int lane = lane_of(x, x->d, m) + 64 * part;
            if (m % 16 == 0) sim_use_tmem(&x->tmem, cta, lane, 16, column, width);
            uint32_t *cells = &cta->tmem[lane][column];
            double *sums = &p->d[m * p->n + part * width];
            if (x->type == T_F32 && stores)
                for (int n = 0; n < width; n++) cells[n] = f32_bits((float)sums[n]);
            else if (x->type == T_F32)
                for (int n = 0; n < width; n++) sums[n] = as_f32(cells[n]);
            else if (stores)
                for (int n = 0; n < width; n++) cells[n] = sim_accumulator_bits(x->type, sums[n], field(x, 3, 1));
            else
                for (int n = 0; n < width; n++) sums[n] = sim_number(x->type, cells[n]);
        }
    }
}

static void multiply_in(Mma *x, Cta *cta) {
    const Instr *in = x->in;
    Product p = sim_product(cta->cluster, x->rows, x->n, in->k);
    SharedMatrix b = operand(x, 1);
    read_a(x, cta, &p);
    for (int i = 0, share = p.n / in->detail; i < in->detail; i++)
        sim_read_matrix(&x->shared, sim_group_cta(x->w, in->detail, i), &b, 0, share, &p.b[i * share], 1, p.n);
    for (int m = 0; in->n && m < p.m; m++) apply_scales(x, cta, 0, m, &p.a[m * p.k], 1);
    for (int n = 0; in->n && n < p.n; n++) apply_scales(x, cta, 1, n, &p.b[n], p.n);
    if (field(x, 13, 1) != field(x, 14, 1))
        for (int i = 0; i < p.m * p.k; i++) p.a[i] = -p.a[i];

    const SimOperand *accumulate = arg(in, in->m), *shift = arg(in, in->m + 1);
    if ((row(x->w, accumulate)[x->lane] & 1) != accumulate->negated) move_result(x, cta, &p, false);
    else memset(p.d, 0, sizeof(double) * p.m * p.n);
    for (int i = 0; shift->value && i < p.m * p.n; i++) p.d[i] = ldexp(p.d[i], -(int)(shift->value & 15));
    sim_multiply(&p);
    move_result(x, cta, &p, true);
}

/* Shared operands need only the ordinary barriers; tensor memory needs the tcgen05 fences too. */
static Access shared_access(Warp *w, const Access *tmem, int lane) {
    Access access = sim_access(w, lane, READS | ASYNC_PROXY);
    access.record.actor = tmem->record.actor;
    access.record.time = tmem->record.time;
    return access;
}

static void multiply(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        Mma x = {w, in, (int)l, .descriptor = row(w, arg(in, 3))[l], .tmem = sim_tensor_access(w, QUEUE_TENSOR, READS)};
        x.shared = shared_access(w, &x.tmem, l);
        x.d = tmem_address(&x, 0);
        read_descriptor(&x);
        for (int i = 0; !in->n && in->m == 5 && i < arg_size(in, 4); i++)
            if (row(w, arg(in, 4) + i)[l]) sim_report(w, "the simulator does not model disabled output lanes");
        for (int i = 0; i < in->detail; i++) multiply_in(&x, sim_group_cta(w, in->detail, i));
    }
}

/* in->mode is the kind, n the scales along k or 0, m the place of the accumulate predicate; flag says that A is in
 * tensor memory. */
static void decode_multiply(Decoder *d) {
    static const int scale_counts[] = {0, 1, 2, 4, 4};
    Instr *in = d->in;
    sim_decode_cta_group(d);
    in->mode = sim_take(d, "kind::f16|kind::tf32|kind::f8f6f4|kind::i8|kind::mxf8f6f4|kind::mxf4|kind::mxf4nvf4");
    sim_require(d, in->mode && (in->mode >= KIND_MXF8F6F4) == sim_take(d, "block_scale"),
                "its kind is missing or does not fit");
    in->k = kinds[in->mode].k;
    in->flag = d->bracketed[1];
    if (in->mode >= KIND_MXF8F6F4) {
        in->n = scale_counts[sim_take(d, "scale_vec::1X|scale_vec::2X|scale_vec::4X|block16")];
        if (!in->n) sim_take(d, "block32"), in->n = in->k / 32;
        in->m = 6;
        sim_operands(d, in->flag ? "aassaas" : "asssaas");
    } else {
        in->m = arg_size(in, 4) > 1 ? 5 : 4;
        sim_operands(d, in->m == 5 ? (in->flag ? "aassSs?i" : "asssSs?i") : in->flag ? "aasss?i" : "assss?i");
    }
}

/* By shape: the source's rows and 16-byte chunks in a row. */
static const struct {
    int rows, chunks;
} copy_shapes[] = {{0, 0}, {128, 2}, {128, 1}, {64, 1}, {32, 1}};

static void copy_in(Warp *w, const Instr *in, int lane, Cta *cta) {
    Access tmem = sim_tensor_access(w, QUEUE_TENSOR, WRITES), shared = shared_access(w, &tmem, lane);
    SharedMatrix source = described(w, value_of(w, arg(in, 1), lane));
    uint32_t address = address_of(w, in->op, lane), column = address & 0xFFFF;
    sim_use_tmem(&tmem, cta, (int)(address >> 16), TMEM_LANES, (int)column, 4 * copy_shapes[in->mode].chunks);
    for (int to = 0; to < TMEM_LANES; to++) {
        int from = in->flag ? 32 * (to / 64) + to % 32 : to % copy_shapes[in->mode].rows;
        for (int chunk = 0; chunk < copy_shapes[in->mode].chunks; chunk++)
            memcpy(&cta->tmem[to][column + 4 * chunk], sim_read_chunk(&shared, cta, &source, from, 16 * chunk), 16);
    }
}

static void copy(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask)
        for (int i = 0; i < in->detail; i++) copy_in(w, in, l, sim_group_cta(w, in->detail, i));
}

/* in->mode is the shape; in->flag pairs warps 0 with 1 and 2 with 3. */
static void decode_copy(Decoder *d) {
    sim_decode_cta_group(d);
    d->in->mode = sim_take(d, "128x256b|128x128b|64x128b|32x128b");
    sim_require(d, d->in->mode, "it does not know that shape");
    d->in->flag = sim_take(d, "warpx2::01_23");
}

/* in->flag is .multicast. */
static void commit(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        uint32_t barrier = address_of(w, in->op, l), ranks = row(w, &in->op[1])[l] & 0xFFFF;
        if (ranks >> w->cluster->cta_count)
            sim_report(w, "the multicast mask %#x names CTAs outside the cluster", ranks);
        if (!in->flag) sim_defer_arrival(w, QUEUE_TENSOR, barrier, 1);
        FOR_BITS (rank, ranks) sim_defer_arrival(w, QUEUE_TENSOR, shared_address(&w->cluster->ctas[rank], barrier), 1);
    }
}

static void decode_commit(Decoder *d) {
    sim_decode_cta_group(d);
    d->in->flag = sim_take(d, "multicast::cluster");
    sim_operands(d, d->in->flag ? "as" : "a");
}

const SimOpcode sim_tcgen05_opcodes[] = {
    {"tcgen05.mma", decode_multiply, multiply, NULL, "collector::a::discard"},
    {"tcgen05.cp", decode_copy, copy, "as", "warpx4|warpx2::02_13"},
    {"tcgen05.commit", decode_commit, commit, NULL, "mbarrier::arrive::one|shared::cluster|b64"},
    {0},
};
