/* The state of a running cluster, and what the instruction families share.
 *
 * Clusters run one after another. Within one, warps take turns, and a warp runs an instruction for all lanes that stand
 * at it. A handler that cannot finish calls sim_block and is run again later. */
#pragma once

#include "runtime/sim/program.h"

enum { LANES = 32, NAMED_BARRIERS = 16, MAX_JOINS = 64, MAX_GROUPS = 64, MAX_CLUSTER = 16 };
enum { TMEM_LANES = 128, TMEM_COLUMNS = 512 };
#define ALL_LANES 0xFFFFFFFFU
#define FOR_LANES(l) for (int l = 0; l < LANES; l++)
#define FOR_BITS(l, mask)                                                                                              \
    for (uint32_t rest_##l = (mask), l; rest_##l && (l = __builtin_ctz(rest_##l), true); rest_##l &= rest_##l - 1)

/* A second copy of a hot loop for newer processors. Both give the same bits. */
#ifdef __x86_64__
#define ALSO_FOR(feature) __attribute__((target_clones(feature, "default")))
#else
#define ALSO_FOR(feature)
#endif

/* Device addresses are (allocation number << 40) + 2^39 + offset, so that a stray one still names its allocation.
 * Below the first lie the windows through which generic addresses reach the other spaces. */
enum { ALLOCATION_SHIFT = 40, WINDOW_SHIFT = 32 };
#define ALLOCATION_START (1ULL << 39)

typedef struct {
    uint8_t *bytes; /* NULL once freed */
    size_t size;
} SimAllocation;

struct Sim {
    SimOptions options;
    SimAllocation *allocations;
    size_t allocation_count, allocation_capacity;
    SimModule *modules;
    Arena *guarded;
    SimStatus status;
    char message[8192];
};

/* Ordering is tracked with vector clocks. An actor is a warp, one of its queues of asynchronous work, or an mbarrier
 * (whose time counts phases). A clock has a Knowledge per actor: the latest time of that actor that happens before
 * now, and the latest that a proxy fence has also followed. */
typedef struct {
    uint32_t seen, fenced;
} Knowledge;
typedef Knowledge *Clock;

typedef enum { QUEUE_COPY, QUEUE_BULK, QUEUE_WGMMA, QUEUE_TENSOR, QUEUE_TMEM_LOAD, QUEUE_TMEM_STORE, QUEUES } QueueKind;
enum { ACTOR_WARP = QUEUES, ACTOR_MBARRIER };

typedef struct {
    const Warp *warp;
    int kind; /* a QueueKind, ACTOR_WARP or ACTOR_MBARRIER */
} Actor;

/* Asynchronous work takes effect when issued, but counts as running until a wait covers its number. */
typedef struct {
    uint32_t actor, issued;
    struct SimGroups *groups;
} Queue;

enum { ANY_LANE = LANES, MANY_LANES };
typedef enum { READS = 0, WRITES = 1, ATOMIC = 2, ASYNC_PROXY = 4, SAME_VALUE = 8, POLLS = 16 } AccessFlags;

typedef struct {
    uint32_t time, pc;
    uint16_t actor; /* 0: none */
    uint8_t lane;
    uint8_t flags : 5, swizzle : 3; /* log2 of the width over 8: 1 for none, or 0 where no swizzle is stated */
} Record;

static inline int swizzle_code(uint32_t width_bytes) { return __builtin_ctz(MAX(width_bytes, 16) / 8); }

/* One access, or many by one instruction. */
typedef struct {
    Warp *warp;
    const Knowledge *clock; /* what happens before it */
    uint32_t synced;        /* the warp's time when its lanes last met */
    uint32_t in_order;      /* an actor whose earlier accesses it always follows, or 0 */
    Record record;
} Access;

/* The history of 16 bytes, or of a quarter of a larger cell, or of 16 lanes of a column of tensor memory. */
typedef struct SimCell {
    Record write;
    struct SimRead *reads;
    struct SimCell *quarters; /* if set, they hold the history */
} Cell;

typedef struct {
    uint32_t arrived, expected; /* a bit per warp; threads, or 0 for all */
    uint32_t waiting, votes;
    Clock clock;
} NamedBarrier;

typedef struct SimCluster Cluster;

typedef struct {
    Cluster *cluster;
    Warp *warps;
    uint32_t rank, id[3], live_warps; /* the last has a bit per warp */
    uint8_t *shared;                  /* indexed by address */
    Cell *cells;
    Record *visits;   /* by actor: its latest access from another CTA */
    Clock exit_clock; /* of the warps that have exited */
    NamedBarrier barriers[NAMED_BARRIERS];
    int spare_registers;

    uint32_t (*tmem)[TMEM_COLUMNS];
    Cell (*tmem_cells)[TMEM_COLUMNS];
    uint32_t tmem_owned, tmem_last_columns; /* a bit per 32 columns */
    const Instr *tmem_allocated_at;
    bool tmem_relinquished;
} Cta;

struct SimWarp {
    uint32_t (*rows)[LANES];
    uint32_t mask; /* the lanes that run the current instruction */
    uint32_t held; /* those of them that must run it again */
    const Instr *in;
    Cta *cta;
    Cluster *cluster;
    int index, pace; /* within the CTA; the most instructions in one turn */
    uint8_t *local;

    uint32_t live, impatient; /* lanes; a failing mbarrier test returns to impatient ones */
    int pc[LANES];
    struct {
        int pc;
        uint32_t lanes;
    } joins[MAX_JOINS];
    int join_count;

    uint32_t actor, synced;
    Clock clock, tensor_clock; /* the second is what tcgen05 instructions are ordered after */
    Queue queues[QUEUES];
    struct SimWatch *watches;
    uint32_t wgmma_fences, wgmma_done;
    bool in_barrier, in_cluster_barrier;
    uint32_t barrier_votes, barrier_threads, cluster_phase;
    int registers;
};

typedef struct SimMbarrier Mbarrier;

/* Work that ends by signalling an mbarrier. It is put off until some warp cannot go on without it. */
typedef struct SimPending {
    void (*finish)(struct SimPending *pending);
    Access access;
    Clock clock;
    uint32_t barrier, destination; /* shared addresses */
    uint32_t count;                /* bytes or arrivals */
    bool in_order;                 /* it ends after the warp's earlier such work */
    uint64_t source;
    int32_t coordinates[5];
    _Alignas(8) uint8_t payload[SIM_TENSOR_MAP_BYTES];
} Pending;

struct SimCluster {
    Sim *sim;
    const SimKernel *kernel;
    Arena arena; /* lasts for one cluster */
    bool checked;
    uint8_t *params;
    uint32_t threads, shared_end;
    int cta_count, warps_per_cta;
    Cta *ctas;
    Warp *warps;
    uint64_t random, steps, events, polls; /* events count arrivals and exits; polls, volatile loads since a store */

    Actor *actors;
    uint32_t actor_count, actor_capacity;
    struct SimRead *spare_reads;
    Cell *spare_quarters;

    VEC(Mbarrier *) mbarriers;
    VEC(Pending *) pending, spare_pending;
    struct {
        uint32_t phase;
        int arrived, live;
        Clock gathering, released;
    } barrier;

    struct SimStall *stall; /* set while a deadlock is being described */
    double *matrices;       /* scratch space for products */
};

static inline uint32_t *row(const Warp *w, const SimOperand *op) { return w->rows[op->lo]; }
static inline uint64_t value_of(const Warp *w, const SimOperand *op, int lane) {
    return w->rows[op->lo][lane] | (uint64_t)w->rows[op->hi][lane] << 32;
}
static inline uint64_t address_of(const Warp *w, const SimOperand *op, int lane) {
    return value_of(w, op, lane) + (op->kind == OPERAND_IMMEDIATE ? 0 : (uint64_t)op->value);
}
static inline void set_value(Warp *w, const SimOperand *op, int lane, uint64_t value) {
    w->rows[op->lo][lane] = (uint32_t)value;
    w->rows[op->hi][lane] = (uint32_t)(value >> 32);
}
static inline int first_lane(const Warp *w) { return __builtin_ctz(w->mask); }

extern const uint32_t sim_lane_bits[LANES];

static inline uint32_t lanes_where(const uint32_t *predicate) {
    uint32_t lanes = 0;
    FOR_LANES (l) lanes |= -(predicate[l] & 1) & sim_lane_bits[l];
    return lanes;
}
static inline uint32_t lanes_true(const Warp *w, const SimOperand *op) {
    return lanes_where(row(w, op)) ^ -(uint32_t)op->negated;
}

/* Writes the running lanes of a row. */
static inline void set_row(Warp *w, uint32_t index, const uint32_t *restrict values) {
    uint32_t *restrict to = w->rows[index], mask = w->mask;
    if (mask == ALL_LANES) memcpy(to, values, sizeof w->rows[0]);
    else
        FOR_LANES (l) to[l] ^= (to[l] ^ values[l]) & -(uint32_t)((mask & sim_lane_bits[l]) != 0);
}

static inline uint64_t sim_random(uint64_t *state) { /* splitmix64 */
    uint64_t z = *state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

/* device.c: the host's view of device memory, or NULL if the range is not inside one allocation. */
static inline uint8_t *sim_global(const Sim *sim, uint64_t address, uint64_t bytes) {
    uint64_t index = (address >> ALLOCATION_SHIFT) - 1;
    uint64_t offset = (address & low_bits(ALLOCATION_SHIFT)) - ALLOCATION_START;
    if (index >= sim->allocation_count) return NULL;
    const SimAllocation *block = &sim->allocations[index];
    return block->bytes && offset <= block->size && bytes <= block->size - offset ? block->bytes + offset : NULL;
}

/* report.c */
typedef struct {
    char text[400];
} Phrase;
Phrase sim_place(const SimKernel *kernel, const Instr *in); /* "gemm.tile:12" */
Phrase sim_warp_name(const Warp *w);
Phrase sim_describe_range(const Sim *sim, uint64_t address, uint64_t bytes);
/* Ends the launch, blaming the warp's current instruction. Lines after the first are notes. */
_Noreturn void sim_report(const Warp *w, const char *format, ...) PRINTF(2);
_Noreturn void sim_report_deadlock(Cluster *cluster);
/* Makes `lanes` run the current instruction again later. The text says what they wait for. */
void sim_block(Warp *w, uint32_t lanes, const char *format, ...) PRINTF(3);

/* warp.c */
bool sim_run_warp(Warp *w, int budget); /* whether anything ran */

/* integer.c */
void sim_widen(const Warp *w, const SimOperand *op, SimType type, int shift, uint64_t out[LANES]);
void sim_set_wide(Warp *w, const SimOperand *op, const uint64_t values[LANES]);
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
void sim_decode_comparison(Decoder *d);
void sim_finish_comparison(Warp *w, const Instr *in, uint32_t first[LANES], uint32_t second[LANES]);

/* float.c */
double sim_flush(SimType type, double value);
double sim_clamp(const Instr *in, double value); /* applies .sat and .relu */
/* a + b, nudged so that rounding it to a narrower type gives what rounding the exact sum would. */
double sim_sticky_sum(double a, double b);

/* memory.c */
typedef struct {
    uint8_t *bytes;
    Cta *cta; /* for shared memory */
    uint32_t offset;
} Place;
/* Reports an address that is out of bounds or not a multiple of `alignment`. */
Place sim_locate(Warp *w, SimSpace space, uint64_t address, uint32_t bytes, uint32_t alignment);
static inline uint32_t shared_address(const Cta *cta, uint32_t offset) {
    return cta->rank << RANK_SHIFT | (offset & low_bits(RANK_SHIFT));
}
typedef enum {
    ATOM_ADD = 1,
    ATOM_MIN,
    ATOM_MAX,
    ATOM_AND,
    ATOM_OR,
    ATOM_XOR,
    ATOM_INC,
    ATOM_DEC,
    ATOM_EXCH,
    ATOM_CAS
} SimAtom;
#define ATOM_NAMES "add|min|max|and|or|xor|inc|dec|exch|cas"
/* Updates the value at `bytes` and gives the old one. */
uint64_t sim_atomic(SimAtom atom, SimType type, uint8_t *bytes, uint64_t b, uint64_t c);

/* clock.c */
uint32_t sim_new_actor(Warp *w, int kind);
Clock sim_new_clock(Cluster *cluster);
void sim_join(const Cluster *cluster, Clock into, const Knowledge *from);
void sim_copy_clock(const Cluster *cluster, Clock into, const Knowledge *from);
void sim_release(Warp *w, Clock into);
static inline void sim_lanes_meet(Warp *w) { w->synced = w->clock[w->actor].seen++; }
void sim_proxy_fence(Warp *w);
Access sim_access(Warp *w, int lane, AccessFlags flags);
Queue *sim_queue(Warp *w, QueueKind kind);
/* An access by the next piece of work in one of the warp's queues. */
Access sim_queued_access(Warp *w, QueueKind kind, int lane, AccessFlags flags);
void sim_commit_group(Warp *w, QueueKind kind);
void sim_wait_groups(Warp *w, QueueKind kind, int64_t newest_left);
static inline void sim_learn(Clock clock, uint32_t actor, uint32_t time) {
    clock[actor].seen = MAX(clock[actor].seen, time);
}

/* race.c */
void sim_touch(const Access *access, Place place, uint32_t bytes);
void sim_touch_tmem(const Access *access, Cta *cta, int lane, int lanes, int column, int columns);
void sim_visit(const Access *access, Cta *cta);
void sim_check_cta_exit(Warp *last);

/* barrier.c */
void sim_warp_exits(Warp *w);

/* mbarrier.c */
Pending *sim_defer(Warp *w, void (*finish)(Pending *), uint32_t barrier, int lane);
/* Makes `count` arrivals once everything now in the queue has ended. */
void sim_defer_arrival(Warp *w, QueueKind kind, uint32_t barrier, int count);
/* Dates a pending write by the phase of its mbarrier; sim_complete_bytes then counts it there. */
void sim_begin_completion(Pending *pending, AccessFlags flags);
void sim_complete_bytes(Pending *pending);
bool sim_finish_pending(Cluster *cluster); /* one piece; false if there is none */

/* tensor_map.c */
typedef struct {
    uint32_t magic;
    uint8_t type, rank, bits, swizzle_bytes; /* the last is 0 for none */
    bool padded, swizzle_by_32, fill_nan;    /* padded: 16 narrow elements take 16 bytes of shared memory */
    uint16_t box[5];
    uint64_t base, dims[5], strides[5];
} SimTensorMap;
enum { TENSOR_MAP_MAGIC = 0x70616D74 };
static inline uint32_t swizzle(uint32_t address, uint32_t width_bytes, bool by_32, uint32_t base_row) {
    uint32_t line = (address >> 7) - base_row;
    if (!width_bytes) return address;
    return address ^ (by_32 ? (line & 3) << 5 : (line & (width_bytes / 16 - 1)) << 4);
}

/* matrix.c */
enum { MAX_M = 128, MAX_N = 256, MAX_K = 64 };
typedef struct {
    double *a, *b, *d; /* [m][k], [k][n] and [m][n], dense */
    int m, n, k;
} Product;
Product sim_product(Cluster *cluster, int m, int n, int k);
void sim_multiply(const Product *p); /* d += a * b */
uint64_t sim_accumulator_bits(SimType type, double sum, bool saturate);

/* An operand in shared memory, as its descriptor lays it out. */
typedef struct {
    uint32_t start, leading, stride, swizzle_bytes, base_row;
    bool swizzle_by_32, mn_major;
    SimType type;
    int chunk_elements; /* in 16 bytes */
} SharedMatrix;
SharedMatrix sim_shared_matrix(uint64_t descriptor); /* the fields that wgmma and tcgen05 share */
/* The 16 bytes at byte `x` of line `line`: a row if K-major, otherwise one k. */
const uint8_t *sim_read_chunk(const Access *access, Cta *cta, const SharedMatrix *matrix, int line, int x);
/* Element (first + r, k) goes to out[r * row_stride + k * k_stride], for 32 bytes' worth of k. */
void sim_read_matrix(const Access *access, Cta *cta, const SharedMatrix *matrix, int first, int rows, double *out,
                     int row_stride, int k_stride);
/* Reads a warp's A fragment into p->a; each register holds 32 / pitch_bits elements. */
void sim_read_a_fragment(Warp *w, const SimOperand *registers, SimType type, int pitch_bits, const Product *p);
void sim_read_accumulator(Warp *w, const SimOperand *registers, SimType type, const Product *p);
void sim_write_accumulator(Warp *w, const SimOperand *registers, SimType type, bool saturate, const Product *p);

/* wgmma.c */
void sim_check_watched(Warp *w, const Instr *in);

/* tmem.c */
/* Checks that the columns are allocated, and records the access. */
void sim_use_tmem(const Access *access, Cta *cta, int lane, int lanes, int column, int columns);
Access sim_tensor_access(Warp *w, QueueKind kind, AccessFlags flags);
void sim_decode_cta_group(Decoder *d); /* into in->detail */
Cta *sim_group_cta(Warp *w, int group, int index);
