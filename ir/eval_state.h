/* The evaluator's state, shared by its parts: eval.c runs control flow and shapes, eval_math.c arithmetic,
 * eval_matmul.c products, eval_memory.c tensors and their races, and eval_noise.c noise. */
#pragma once

#include "ir/eval.h"

/* Memory that is reused each time its op runs. */
typedef struct {
    void *at;
    size_t bytes;
} Room;

/* A value, at its present lengths. It may point into the room of a value that dominates it, so that views are free.
 * A stride is 0 along a broadcast axis and past the rank, which lets a scalar stand for a tile of any shape. */
typedef struct {
    Number *at;
    Elem elem;
    int rank;
    int64_t lens[MAX_RANK], strides[MAX_RANK];
    Room room;
} Tile;

typedef struct Tensor Tensor;

typedef struct {
    Compiler *c;
    Arena *arena; /* freed when the run ends */
    const Module *module;
    const EvalJob *job;
    Tile *tiles;                     /* by value id */
    int64_t *starts, *lens;          /* by loop: of its present iteration */
    Room scratch[4];                 /* for one op's use */
    uint64_t draws;                  /* of noise */
    bool *partial;                   /* with noise, by value id: it depends on where the tiles end */
    Tensor *tensors;                 /* by parameter */
    Number *decoded[ELEM_COUNT];     /* every value of a narrow type, by its bits */
    uint64_t clock, iteration_clock; /* ticks at each store and each parallel iteration; when this iteration began */
    VEC(const Op *) sites;           /* the accesses that race records name */
    Map site_numbers;
} Eval;

void *room_reserve(Eval *e, Room *room, int64_t count, size_t size); /* its contents are lost */

static inline Tile *eval_operand(Eval *e, const Op *op, int index) { return &e->tiles[op->operands.at[index]->id]; }
Tile *tile_shape(Eval *e, const Value *value); /* with its lengths set and its strides 0, but no elements yet */
/* Gives the tile its own elements, in row-major order, but just one along each axis whose bit is set in `broadcast`. */
Tile *tile_allocate(Eval *e, Tile *tile, unsigned broadcast);
static inline Tile *eval_result(Eval *e, const Op *op) { return tile_allocate(e, tile_shape(e, op_result(op)), 0); }

/* Walks tiles of one shape together, a row along `axis` at a time:
 *     for (Rows rows = rows_of(shape, axis, tiles, count); rows_next(&rows);) ... ROW(rows, tile, i) ... */
typedef struct {
    const Tile *shape, *const *tiles;
    int axis, count;
    bool started;
    int64_t len, coords[MAX_RANK], steps[MAX_RANK + 2];
    Number *at[MAX_RANK + 2];
} Rows;
Rows rows_of(const Tile *shape, int axis, const Tile *const *tiles, int count);
bool rows_next(Rows *rows);
#define ROW(rows, tile, i) (rows).at[tile][(i) * (rows).steps[tile]]
static inline int last_axis(const Tile *tile) { return MAX(tile->rank - 1, 0); }

/* Rounds a float result. With noise on, it first moves by a few times `error`, one way or the other. */
Number eval_round(Eval *e, double exact, double error, Elem elem);
double unit_roundoff(Elem elem);
void eval_find_partial_values(Eval *e);
typedef struct {
    double of_norms, of_sum; /* multiples of the operands' norms, and of the running sum */
} ProductError;
ProductError eval_product_error(const Eval *e, const Op *matmul);
double eval_relative_error(const Eval *e, const Op *op); /* of an elementwise op; 0 if it is exact or noise is off */
Number eval_apply_with_noise(Eval *e, const Op *op, const Elem *elems, const Number *operands, double relative);

void eval_elementwise(Eval *e, const Op *op);
void eval_along_axis(Eval *e, const Op *op); /* reductions and scans */
void eval_matmul(Eval *e, const Op *op);
void eval_bind_tensors(Eval *e);
bool eval_access(Eval *e, const Op *op); /* false after a race */
