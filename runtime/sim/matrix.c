/* What all tensor-core instructions share: the product itself, register fragments, and operands in shared memory.
 * One instruction's sum is formed in double and rounded once, so it is exact whenever its result is representable. */
#include "runtime/sim/machine.h"

Product sim_product(Cluster *c, int m, int n, int k) {
    double *a = c->matrices, *b = a + m * k;
    return (Product){a, b, b + k * n, m, n, k};
}

typedef double Four __attribute__((vector_size(32), aligned(8)));

/* Blocks of 4 x 8 stay in registers; every shape has m and n in multiples of 8. */
ALSO_FOR("avx2")
static void multiply(const Product *p) {
    int n = p->n, k = p->k;
    for (int column = 0; column < n; column += 8) {
        for (int top = 0; top < p->m; top += 4) {
            Four sums[4][2];
            for (int r = 0; r < 4; r++)
                for (int half = 0; half < 2; half++) sums[r][half] = *(Four *)&p->d[(top + r) * n + column + 4 * half];
            for (int i = 0; i < k; i++) {
                const Four *b = (const Four *)&p->b[i * n + column];
                for (int r = 0; r < 4; r++)
                    for (int half = 0; half < 2; half++) sums[r][half] += p->a[(top + r) * k + i] * b[half];
            }
            for (int r = 0; r < 4; r++)
                for (int half = 0; half < 2; half++) *(Four *)&p->d[(top + r) * n + column + 4 * half] = sums[r][half];
        }
    }
}

void sim_multiply(const Product *p) { multiply(p); }

uint64_t sim_accumulator_bits(SimType type, double sum, bool saturate) {
    if (type == T_F32) return f32_bits((float)sum);
    if (type != T_S32) return sim_float_bits(type, sum, ROUND_EVEN, false);
    return (uint32_t)(int64_t)(saturate ? MIN(MAX(sum, INT32_MIN), INT32_MAX) : sum);
}

/* Lane 4g + q holds piece q of row g, so four lanes of one register are 16 consecutive bytes of a row.
 * Registers go down the blocks of 8 rows first, then along k. */
void sim_read_a_fragment(Warp *w, const SimOperand *registers, SimType type, int pitch_bits, const Product *p) {
    int run = 128 / pitch_bits, blocks = p->m / 8;
    for (int r = 0; r < blocks * (p->k / run); r++)
        for (int g = 0; g < 8; g++)
            sim_unpack(type, pitch_bits, &row(w, &registers[r])[4 * g], run,
                       &p->a[(8 * (r % blocks) + g) * p->k + r / blocks * run], 1);
}

/* Values come in pairs. In pair j, lane 4g + q holds columns 2q and 2q + 1 of row g of an 8 x 8 block. */
static double *pair_origin(const Product *p, int j) {
    return &p->d[8 * (j % (p->m / 8)) * p->n + 8 * (j / (p->m / 8))];
}

void sim_read_accumulator(Warp *w, const SimOperand *registers, SimType type, const Product *p) {
    for (int i = 0; i < p->m * p->n / LANES; i++) {
        double *block = pair_origin(p, i / 2) + i % 2;
        const SimOperand *op = &registers[type == T_F16 ? i / 2 : i];
        const uint32_t *values = row(w, op);
        if (type == T_F32)
            FOR_LANES (l) block[l / 4 * p->n + l % 4 * 2] = as_f32(values[l]);
        else
            FOR_LANES (l)
                block[l / 4 * p->n + l % 4 * 2] =
                    sim_number(type, value_of(w, op, l) >> (type == T_F16 ? i % 2 * 16 : 0));
    }
}

void sim_write_accumulator(Warp *w, const SimOperand *registers, SimType type, bool saturate, const Product *p) {
    for (int i = 0; i < p->m * p->n / LANES; i++) {
        const double *block = pair_origin(p, i / 2) + i % 2;
        const SimOperand *op = &registers[type == T_F16 ? i / 2 : i];
        uint32_t *values = row(w, op);
        if (type == T_F32) {
            FOR_LANES (l) values[l] = f32_bits((float)block[l / 4 * p->n + l % 4 * 2]);
            continue;
        }
        FOR_LANES (l) {
            uint64_t bits = sim_accumulator_bits(type, block[l / 4 * p->n + l % 4 * 2], saturate);
            set_value(w, op, l, type == T_F16 && i % 2 ? values[l] | bits << 16 : bits);
        }
    }
}

SharedMatrix sim_shared_matrix(uint64_t descriptor) {
    static const uint32_t widths[] = {0, 128, 64, 32};
    return (SharedMatrix){(descriptor & 0x3FFF) << 4, (descriptor >> 16 & 0x3FFF) << 4,
                          (descriptor >> 32 & 0x3FFF) << 4, widths[descriptor >> 62], descriptor >> 49 & 7};
}

static inline uint32_t chunk_offset(const SharedMatrix *matrix, uint32_t line, uint32_t x) {
    uint32_t width = matrix->swizzle_bytes;
    if (!matrix->mn_major)
        return line / 8 * matrix->stride + (width ? line % 8 * width + x : line % 8 * 16 + x / 16 * matrix->leading);
    if (!width) return x / 16 * matrix->stride + line % 8 * 16 + line / 8 * matrix->leading;
    uint32_t group = matrix->swizzle_by_32 ? 4 : 8;
    return x / width * matrix->leading + x % width + line % group * width + line / group * matrix->stride;
}

const uint8_t *sim_read_chunk(const Access *access, Cta *cta, const SharedMatrix *matrix, int line, int x) {
    uint32_t offset = swizzle(matrix->start + chunk_offset(matrix, line, x), matrix->swizzle_bytes,
                              matrix->swizzle_by_32, matrix->base_row);
    Place place = sim_locate(access->warp, SPACE_CLUSTER, shared_address(cta, offset), 16, 16);
    Access described = *access;
    described.record.swizzle = swizzle_code(matrix->swizzle_bytes);
    sim_touch(&described, place, 16);
    return place.bytes;
}

void sim_read_matrix(const Access *access, Cta *cta, const SharedMatrix *matrix, int first, int rows, double *out,
                     int row_stride, int k_stride) {
    int count = matrix->chunk_elements, bits = sim_types[matrix->type].bits;
    if (!matrix->mn_major) {
        for (int r = 0; r < rows; r++)
            for (int half = 0; half < 2; half++)
                sim_unpack(matrix->type, bits, sim_read_chunk(access, cta, matrix, first + r, 16 * half), count,
                           &out[r * row_stride + half * count * k_stride], k_stride);
        return;
    }
    if (bits < 8 || rows % count)
        sim_report(access->warp, "an operand of %d rows of %s cannot be MN-major", rows, sim_types[matrix->type].name);
    for (int k = 0; k < 2 * count; k++)
        for (int r = 0; r < rows; r += count)
            sim_unpack(matrix->type, bits, sim_read_chunk(access, cta, matrix, k, (first + r) * bits / 8), count,
                       &out[r * row_stride + k * k_stride], row_stride);
}
