/* What the files of layout inference share. layouts.c drives; tiling.c invents layouts; spill.c, mma.c and store.c
 * lower the ops that need more than a layout. */
#pragma once

#include "passes/lower.h"

typedef enum {
    FREE,  /* as cheap in any layout: positions, constants, broadcasts */
    LOOSE, /* prefers one, but can be made again in another: loads */
    FIXED, /* exists in one, and must be converted to any other: products, reductions, carried tiles */
} Attachment;

typedef struct {
    const Layout *layout;
    Attachment attachment;
    int depth;     /* of the ops that would be made again */
    bool anchored; /* it draws on a broadcast of a FIXED tile, which would have to move if it took another layout */
} Natural;

typedef struct {
    Lowering *l;
    int warps;      /* of the team */
    int registers;  /* that each of its threads may use */
    bool keep_rows; /* some product's rows are reduced or multiplied again, so each should stay within a warp */
    Table naturals, versions, operand_windows;
    bool stores_async;
    bool warps_apart; /* from here on, the warps' results are in different CTAs */
} Inference;

/* tiling.c */
const Layout *layout_intern(Lowering *l, Layout layout);
typedef struct {
    int axis, vector; /* each thread holds runs of `vector` along `axis` */
    int max_lanes;    /* along that axis; 0 for no limit */
    bool no_replicas; /* spare threads get padding */
} Blocking;
const Layout *layout_blocked(const Inference *s, const Type *shape, Blocking blocking);
/* Each thread holds a patch that is a run of `first` by a run of `second`, which it can transpose alone; or NULL. */
const Layout *layout_patches(const Inference *s, const Type *shape, Blocking first, Blocking second);
const Layout *layout_reshaped(Lowering *l, const Layout *layout, const Type *from, const Type *to); /* or NULL */
const Layout *layout_sliced(Lowering *l, const Layout *layout, int axis, int start, int size);      /* or NULL */
int layout_thread_span(const Layout *layout, int axis); /* the positions before registers alone move along the axis */
int layout_threads_along(const Layout *layout, Unit unit, int axis);
bool layout_is_padded(const Layout *layout, const Type *shape);

/* layouts.c */
Natural natural_of(Inference *s, Value *value);
const Layout *home_layout(Inference *s, Value *value);              /* its natural layout, or a plain one */
Value *in_layout(Inference *s, Value *value, const Layout *layout); /* a scalar comes back as it is */
/* The same slice, but made here from the parts of its sources, where those are light and in this block. */
Value *slice_afresh(Lowering *l, Value *value, int axis, int start, int size, int fuel);
Value *slice_registers(Lowering *l, Value *value, int axis, int start, int size, const Layout *layout);

/* spill.c: through shared memory. Tiles given to these already have layouts. */
Value *convert(Inference *s, Value *tile, const Layout *layout);
Value *spill(Inference *s, Value *tile, int inner_axis, bool swizzled); /* gives the window */
void publish(Lowering *l, Value *window, Value *tile, bool to_async);   /* stores it for the whole team to read */
Value *read_shared(Lowering *l, Value *window, const Layout *layout);
Value *gather_reshape(Inference *s, const Op *reshape, const Layout *layout);
Value *read_extract(Inference *s, const Op *extract, const Layout *layout);
Buffer *team_scratch(Inference *s, const Op *op, const Layout *layout); /* for a reduction or a scan; NULL if none */

/* pieces.c: a tile of two axes, with a layout and no padding, on its way through a staging buffer. */
typedef struct {
    Type whole, piece;
    int inner;                 /* the axis that the buffer's rows run along */
    int blocks[2], lengths[2]; /* each axis is so many blocks of this length */
    int sizes[2];              /* of the stretch of each block that one piece takes */
    int panel, count;
    int warp_rows; /* if not 0, each warp has this many rows of a piece, and need not wait for the others */
} Pieces;
Pieces pieces_of(Inference *s, Type type, int inner);
Buffer *pieces_buffer(Lowering *l, const Pieces *p, const char *name, int depth);
Value *piece_window(Lowering *l, const Pieces *p, Buffer *buffer, int number);
int piece_start(const Pieces *p, int number, int axis); /* within each block */
Value *piece_cut(Lowering *l, const Pieces *p, Value *tile, int number);
const Layout *pieces_row_layout(Inference *s, const Pieces *p, int vector); /* of a piece, lanes along rows; or NULL */
Value *pieces_convert(Lowering *l, const Pieces *p, Value *tile, Buffer *buffer, const Layout *piece_layout);

/* mma.c */
const Layout *product_layout(const Inference *s, const Op *matmul);
Value *lower_product(Inference *s, const Op *matmul);

/* fragments.c */
const Layout *tensor_sum_layout(const Inference *s, const Op *matmul);
/* One side's block scales for `depth` terms from `start` on, as the atom takes them. */
Value *product_scales(Inference *s, const Op *matmul, int side, int start, int depth);

/* store.c */
const Layout *access_layout(Inference *s, const Op *op, const Type *shape, Value *mask);
bool access_suits(Inference *s, const Op *op, const Type *shape, const Layout *layout);
/* A copy of a load, store, atomic or cp.async with its operands in the layout. */
Op *make_access(Inference *s, const Op *op, const Type *shape, const Layout *layout);
void lower_store(Inference *s, Op *store);
void order_accesses(Lowering *l);
