/* The evaluator's matrix product. It sums in double, in the order of K, and rounds once; integers of 8 bits are exact
 * in that too. Both operands are first packed in strips, so that a block of sums stays in registers. */
#include "ir/eval_state.h"

#include <math.h>

enum { BLOCK_ROWS = 4, BLOCK_COLUMNS = 8 };

/* A matrix in strips of `width` lines along K: element (line, k) is at[line / width][k][line % width]. */
typedef struct {
    double *at;
    double *norms; /* of each line, when there is noise */
} Packed;

static Packed pack(Eval *e, Room *rooms, const Tile *tile, int k_axis, int width) {
    int64_t lines = tile->lens[!k_axis], depth = tile->lens[k_axis], padded = round_up(lines, width);
    Packed packed = {room_reserve(e, &rooms[0], padded, MAX(depth, 1) * sizeof(double)),
                     room_reserve(e, &rooms[1], lines, sizeof(double))};
    /* Matrix instructions ignore the bits of a tf32 past its tenth of fraction. */
    int64_t kept = tile->elem == ELEM_TF32 ? -(1ll << 42) : -1, step = tile->strides[k_axis];
    bool is_float = elem_is_float(tile->elem);
    for (int64_t line = 0; line < padded; line++) {
        double *to = packed.at + line / width * depth * width + line % width, squares = 0;
        const Number *from = tile->at + (depth ? MIN(line, lines - 1) * tile->strides[!k_axis] : 0);
        for (int64_t k = 0; k < depth; k++)
            to[k * width] = is_float ? (Number){from[k * step].i & kept}.f : (double)from[k * step].i;
        for (int64_t k = 0; e->job->noise && k < depth; k++) squares += to[k * width] * to[k * width];
        if (line < lines) packed.norms[line] = sqrt(squares);
    }
    return packed;
}

#ifdef __x86_64__
__attribute__((target_clones("avx", "default")))
#endif
static void multiply_block(const double *a, const double *b, int64_t depth, double *out) {
    typedef double Quad __attribute__((vector_size(4 * sizeof(double))));
    Quad sums[BLOCK_ROWS][2] = {0};
    for (int64_t k = 0; k < depth; k++, a += BLOCK_ROWS, b += BLOCK_COLUMNS) {
        Quad left, right;
        memcpy(&left, b, sizeof left);
        memcpy(&right, b + 4, sizeof right);
        for (int i = 0; i < BLOCK_ROWS; i++) {
            sums[i][0] += a[i] * left;
            sums[i][1] += a[i] * right;
        }
    }
    memcpy(out, sums, sizeof sums);
}

void eval_matmul(Eval *e, const Op *op) {
    const Tile *a = eval_operand(e, op, 0), *b = eval_operand(e, op, 1), none = {&(Number){0}};
    const Tile *c = op->operands.count > 2 ? eval_operand(e, op, 2) : &none, *d = eval_result(e, op);
    Packed left = pack(e, &e->scratch[0], a, 1, BLOCK_ROWS), right = pack(e, &e->scratch[2], b, 0, BLOCK_COLUMNS);
    int64_t depth = a->lens[1];
    ProductError relative = eval_product_error(e, op);
    double sums[BLOCK_ROWS][BLOCK_COLUMNS];
    bool plain = d->elem == ELEM_F32 && !e->job->noise;
    for (int64_t n = 0; n < d->lens[1]; n += BLOCK_COLUMNS)
        for (int64_t m = 0; m < d->lens[0]; m += BLOCK_ROWS) {
            multiply_block(left.at + m * depth, right.at + n * depth, depth, sums[0]);
            for (int64_t i = m; i < MIN(m + BLOCK_ROWS, d->lens[0]); i++)
                for (int64_t j = n; j < MIN(n + BLOCK_COLUMNS, d->lens[1]); j++) {
                    Number addend = c->at[i * c->strides[0] + j * c->strides[1]], *to = &d->at[i * d->strides[0] + j];
                    double sum = sums[i - m][j - n];
                    if (plain) {
                        to->f = (float)(sum + addend.f);
                    } else if (d->elem == ELEM_I32) {
                        to->i = (int32_t)((uint64_t)llrint(sum) + (uint64_t)addend.i);
                    } else {
                        double error = relative.of_norms * left.norms[i] * right.norms[j] +
                                       relative.of_sum * (fabs(sum) + fabs(addend.f));
                        *to = eval_round(e, sum + addend.f, error, d->elem);
                    }
                }
        }
}
