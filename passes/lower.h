/* What the lowering passes share: their state, and tools for rewriting and analysing IR. pipeline.c lists the passes.
 */
#pragma once

#include "passes/schedule.h"

/* Something known about each value, by its id. */
typedef VEC(void *) Table;

/* What a pass did at one place in the source, or an option that it refused there. */
typedef struct {
    Span span;
    const char *site;   /* "product", or "load a" */
    const char *option; /* an atom's name, or a copy method */
    const char *reason; /* why not; NULL if this is the one chosen */
} Decision;

typedef enum {
    LIFE_RING,   /* one copy per stage of its ring */
    LIFE_KERNEL, /* asynchronous stores may still be reading it at any time */
    LIFE_BRIEF,  /* from its first window to its last use; others may then take its place */
} Lifetime;

typedef struct {
    Buffer *buffer;
    Lifetime lifetime;
    Ring *ring;
} Allocation;

typedef struct {
    Ring *ring;
    const Loop *loop; /* the sequential loop that fills it; NULL if it is filled once per work item */
} RingUse;

/* A tile of a packing launch that is fitted to a tensor's axis: the one way in which code depends on a length. */
typedef struct {
    const Expr *length; /* of the HIR */
    int least, most, size;
} Cover;

typedef struct Lowering {
    Arena *arena;
    Builder b;
    Module *module;
    Kernel *kernel;
    const Target *target;
    const Request *request;
    Schedule *schedule;
    Table forward;    /* values that have been replaced */
    Table ranges;     /* the analyses' memory, cleared between passes */
    Map axis_facts;   /* likewise */
    Map layouts;      /* one copy of each, so that equal layouts are equal pointers */
    Map buffer_names; /* how many buffers have each */
    Op **loop_ops;    /* by Loop.index, while loops still run over whole tiles */
    VEC(Allocation) allocations;
    VEC(RingUse) rings;
    VEC(Decision) decisions;
    VEC(Cover) covers;
    bool rotated;           /* `overlap` has been met by delaying a product */
    bool warps_own_results; /* after a split sum, each warp has its results in another CTA */
    bool sums_move;         /* the code after a split sum has turned out to move it between warps */
    /* A split over two launches: the first one's temporaries and its clause over them; and in the second, the first. */
    VEC(const Param *) parts;
    Value *part;
    int64_t rigid_elements; /* of the largest sum, along the axes that the second launch cannot cut shorter */
    const struct Lowering *whole;
    const char *refusal, *remedy; /* why this schedule cannot be met, and what would fit */
    Span refusal_span;
    const char *refusal_kind; /* its format */
    int passes_done;
    int missing_registers; /* per thread; if there are any, the code is right but spills */
    const char *spill;     /* and this says so */
    Span spill_span;
    int risked_registers;          /* registers that ptxas may want and a thread lacks: a chance of a small spill */
    int registers, register_limit; /* of a thread that computes, as estimated */
} Lowering;

/* rewrite.c */
void *table_get(const Table *table, const Value *value);
void table_set(Lowering *l, Table *table, const Value *value, void *entry);
bool refuse(Lowering *l, Span span, const char *format, ...) PRINTF(3); /* returns false */
void decide(Lowering *l, Span span, const char *site, const char *option, const char *reason);
void decide_access(Lowering *l, const Op *op, const Type *shape, int axis, int width); /* reasons.c */
void decide_packing(Lowering *l, Span span, const Param *param, int wanted_axis);
void place_before(Lowering *l, Op *op); /* new ops go there, with its span */
void place_after(Lowering *l, Op *op);
void place_at_start(Lowering *l, Block *block);
void op_move(Op *op, Block *block, Op *before);
void block_move_ops(Block *from, Block *to, Op *before); /* all but the yield */
/* Later uses of `old` become `new` as rewrite or resolve_operands reaches them. */
void replace(Lowering *l, Value *old, Value *new);
void resolve_operands(Lowering *l, Op *op);
/* Visits each op in order with the builder just before it. A value returned takes the place of the op. */
void rewrite(Lowering *l, Value *(*visit)(Lowering *, Op *));
/* Copies an op to the builder's place. `copies` maps values, and gains the op's own. */
Op *op_clone(Lowering *l, const Op *op, Table *copies);
Op *make_op(Lowering *l, OpKind kind, Values operands, Attrs attrs);
Block *make_block(Lowering *l, Op *owner); /* holding an empty yield */
Op *make_if(Lowering *l, Value *condition);
Op *make_for(Lowering *l, Value *lo, Value *hi, Value *step);
Value *loop_add_carry(Lowering *l, Op *loop, Value *first); /* gives the argument, which the loop yields unchanged */
Value *loop_span(Lowering *l, const Op *loop);              /* hi - lo, or 0 if it is empty */
enum { LOOP_LO, LOOP_HI, LOOP_STEP, LOOP_CARRIES };
static inline Value *loop_index(const Op *loop) { return loop->blocks[0]->args.at[0]; }
static inline Value *loop_arg(const Op *loop, int carry) { return loop->blocks[0]->args.at[1 + carry]; }
static inline Value **loop_yield(const Op *loop, int carry) { return &loop->blocks[0]->last->operands.at[carry]; }
static inline bool op_is_sequential(const Op *op) { return op && op->kind == OP_FOR && op->attrs.loop; }
static inline Block *value_block(const Value *value) { return value->block ? value->block : value->op->parent; }
static inline bool op_reads_input(const Op *op) {
    return op->kind == OP_LOAD && (op->attrs.param->access == ACCESS_IN || op->attrs.param->access == ACCESS_TEMPORARY);
}
Op *op_within(Op *op, const Block *block); /* the op of `block` that is or holds `op`; NULL if there is none */
Op *op_enclosing_loop(const Op *op);       /* the nearest sequential loop around it, or NULL */
bool op_holds(const Op *op, bool (*test)(const Op *)); /* whether it, or any op inside it, passes */
bool op_uses(const Op *op, const Value *value);        /* likewise, as an operand */
typedef VEC(Op *) Ops;
Table find_users(Lowering *l); /* an Ops * for each value that has any */
Ops users_of(const Table *users, const Value *value);
Op *only_user(const Table *users, const Value *value);

/* make.c and fold.c: constructors that simplify as they build. Operands are scalars or tiles of one shape.
 * At most one argument of a call may build ops: C leaves their order open, and the IR would differ between compilers.
 */
Value *make_int(Lowering *l, int64_t value); /* i64 */
Value *make_i32(Lowering *l, int64_t value);
Value *make_number(Lowering *l, Elem elem, double value);
Value *make_value(Lowering *l, OpKind kind, Type type, Values operands, Attrs attrs);
Value *make(Lowering *l, OpKind kind, Value *a, Value *b); /* b is NULL for a unary op */
Value *make_with(Lowering *l, OpKind kind, Value *a, int64_t b);
Value *make_select(Lowering *l, Value *condition, Value *then, Value *otherwise);
Value *make_cast(Lowering *l, Value *value, Elem elem);
Value *make_view(Lowering *l, Value *value, Type shape, Axes axes);
Value *make_splat(Lowering *l, Value *value, Type shape);           /* a scalar everywhere; a tile as it is */
Value *make_along(Lowering *l, Value *value, int axis, Type shape); /* a vector, broadcast */
Value *make_iota(Lowering *l, Elem elem, Len len);
Value *make_transpose(Lowering *l, Value *value);
Value *make_slice(Lowering *l, Value *value, int axis, int start, int size);
Value *make_expr(Lowering *l, const Expr *expr);
Value *make_index(Lowering *l, OpKind kind); /* cluster_id and its kin, as i64 */
Value *fold(Lowering *l, Op *op);            /* a simpler value for the op, or NULL */
Value *splat_source(Value *value);           /* the scalar that fills a tile; else the value itself */
bool value_is_number(Value *value, double number);
bool view_permutes(const Op *view);
Axes axes_identity(int rank);
Axes axes_without(int rank, int axis);   /* for a view that drops `axis` */
Axes axes_inserting(int rank, int axis); /* for a view of this rank in which `axis` is new */
Type type_without(Type type, int axis);

/* motion.c */
/* By a number that is not a constant, which takes dozens of instructions. */
bool op_divides_slowly(const Op *op);
bool op_reads_ring(const Op *op); /* so it may be repeated, or moved, until the stage is released */

/* pressure.c */
int registers_at_entry(const Kernel *kernel); /* per thread, before any change hands */

/* simplify.c */
void remove_dead(Lowering *l);
void merge_equal(Lowering *l);

/* index.c: what is known about integers. */
typedef struct {
    int64_t lo, hi;
} Range;
Range range_of(Lowering *l, Value *value);
static inline bool range_within(Range range, int64_t lo, int64_t hi) { return range.lo >= lo && range.hi <= hi; }

/* Along one axis. A run of r starts at each multiple of r; 0 stands for the whole axis. */
typedef struct {
    int64_t contiguous; /* runs that count up by one */
    int64_t constant;   /* runs of equal values */
    int64_t multiple;   /* divides the first value of each contiguous run */
} AxisFacts;
AxisFacts axis_facts(Lowering *l, Value *value, int axis);
int64_t multiple_of(Lowering *l, Value *value); /* divides every element; 0 if all are 0 */

/* affine.c: constant + sum of factor * scalar + sum of step * position. */
typedef struct {
    int64_t constant, steps[MAX_RANK];
    int count;
    struct {
        Value *scalar;
        int64_t factor;
    } terms[8];
} Affine;
bool affine_add(Affine *form, Value *value, int64_t factor); /* false if the value has no such form */
Value *affine_start(Lowering *l, const Affine *form);        /* its value at position 0 */
Range affine_range(Lowering *l, const Affine *form, const Type *shape);
Value *make_all(Lowering *l, Value *mask); /* a scalar that is true only if the whole mask is; NULL if none is cheap */

/* access.c: loads and stores. */
static inline Values access_indices(const Op *op) { return (Values){op->operands.at, op->attrs.param->rank}; }
/* The widest aligned access, in elements, and the tile axis that memory runs along. */
int access_width(Lowering *l, const Op *op, const Type *shape, Value *mask, int *axis);
int access_inside(Lowering *l, const Op *op);
/* An access that TMA can make: `starts` and `axes` follow the map's axes, innermost first. */
typedef struct {
    int rank, param_axes[5], tile_axes[2];
    Value *starts[5];
} Box;
const char *access_box(Lowering *l, const Op *op, const Type *shape, Box *box); /* NULL, or why TMA cannot */
const TensorMap *box_map(Lowering *l, const Param *param, const Box *box, const Buffer *buffer, int rows);
Values box_coordinates(Lowering *l, const Param *param, const Box *box, Value *row, int column);
/* The positions start, start + stride, ... of `axis`, recomputed from indices and inputs; NULL if it cannot be. */
Value *resample(Lowering *l, Value *value, int axis, Value *start, int stride, int size);

/* masks.c */
void find_loops(Lowering *l);
Value *tile_length(Lowering *l, Len len); /* NULL if every tile is full */
Value *mask_tail(Lowering *l, Value *value, int axis, Value *fill);
bool tail_is_zero(Lowering *l, Value *value, int axis);
void add_mask(Lowering *l, Op *write, Value *mask);

/* split.c, split_launches.c */
Op *summing_loop(Lowering *l);                                            /* NULL after refuse() */
Value *lower_peer_sum(Lowering *l, const Op *op, Value *part, int warps); /* moves the builder */
bool finish_split(Lowering *l, const Module *hir);

/* distribute.c */
const Expr *host_expr(Lowering *l, Value *value); /* NULL unless it follows from the dimensions alone */

/* shared.c */
Buffer *buffer_add(Lowering *l, const char *name, Elem elem, int rank, const int *shape, Lifetime lifetime, Ring *ring);
void buffer_swizzle(Buffer *buffer); /* cuts it into the widest panels that fit */
Value *make_window(Lowering *l, Buffer *buffer, Value *stage, Type shape, Axes axes);
Value *window_at(Lowering *l, Value *window, int axis, Value *start, int size);
Value *make_own_stage(Lowering *l); /* which copy of a brief buffer this team uses */
static inline int team_count(const Lowering *l) { return schedule_teams(l->schedule); }

/* The passes, in order. Each returns false after refuse(). */
void specialize(Lowering *l, const Module *hir);
bool simplify(Lowering *l);
bool canonicalize_ops(Lowering *l);
bool mask_tails(Lowering *l);
bool legalize_products(Lowering *l);
bool compact_loads(Lowering *l);
bool pack_operands(Lowering *l);
int cover_size(const Cover *cover, const int64_t *dims); /* the least power of two that spans it, in its range */
bool split_sums(Lowering *l);
bool split_launches(Lowering *l);
bool regroup_exponents(Lowering *l);

bool take_turns(Lowering *l);
bool distribute(Lowering *l);
bool hoist(Lowering *l);
bool slice_roles(Lowering *l);
bool infer_layouts(Lowering *l);
bool defer_sums(Lowering *l);
bool lead_products(Lowering *l);
bool guard_reductions(Lowering *l);
bool plan_shared(Lowering *l);
bool prune_barriers(Lowering *l);
bool sink(Lowering *l);
bool place_waits(Lowering *l);
bool use_tensor_memory(Lowering *l);
bool narrow_integers(Lowering *l);
bool count_registers(Lowering *l);

/* tensor_memory.c */
int count_tensor_products(const Block *block);
int tensor_barrier_bytes(const Lowering *l); /* the most shared memory that use_tensor_memory will add */

/* A cluster's ranks count through its clustered clauses, first clause fastest; `rank` with a loop is that digit. */
int cluster_stride(const Lowering *l, const Loop *loop);

/* pipeline.c: lowers under one schedule. On failure l->refusal says why. */
bool lower(Lowering *l, const Module *hir);
/* For a launch that `l` adds beside its kernel: plain loops, over tiles of one element until the caller says otherwise.
 */
Schedule side_schedule(const Lowering *l, int loop_count);
bool run_passes(Lowering *l); /* on a kernel that is already in place */
