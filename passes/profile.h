/* A kernel's work at one shape, with tile sizes left open: all that the cost model and the chooser need from HIR. */
#pragma once

#include "passes/schedule.h"

#include <math.h>

enum { PROFILED_LOOPS = 64, CARRIED_TILES = 4 }; /* any further ones count as the last, or not at all */

enum { PROMOTION_DEPTH = 128 }; /* terms that a scratch sum takes */
enum { WARP_ROWS = 16 };        /* of a product, in one instruction */

typedef struct {
#define COST(name, value, guess) double name;
#include "passes/costs.def"
#undef COST
} Costs;
extern const Costs fitted_costs;

/* A tile's elements: a constant times the sizes of some loops. */
typedef struct {
    double constant;
    int count;
    int loops[MAX_RANK];
} Volume;

typedef struct {
    int parent; /* the loop around it, or -1 */
    bool parallel;
    bool shapes_later; /* another clause's bounds depend on it */
    bool ragged;       /* its bounds come from memory */
    bool steers;       /* a sequential loop's length depends on it */
    bool only_sums;    /* sequential, directly in a work item, with no effect but adding to what it carries */
    bool along_memory; /* some access runs along it in its tensor's contiguous axis */
    double extent;     /* on average, in positions */
    int follows;       /* the clause over tiles whose position sets its length, or -1 */
    int scale_run;     /* positions along it that share a factor of some product, or 0 */
    Volume carried[CARRIED_TILES]; /* its largest carried tiles, in 32-bit words */
} LoopProfile;

typedef struct {
    int loop;            /* the innermost loop around it, or -1 */
    Volume words;        /* of the result, at 32 bits */
    double alu, special; /* instructions per element */
} WorkProfile;

typedef struct {
    int loop;
    const Param *param;
    Volume elements;
    uint64_t varies;      /* a bit for each of the first 64 loops that its place depends on */
    bool writes, operand; /* `operand`: it holds a product's values */
    bool packed;          /* it is copied to a layout that suits the tensor cores first */
    bool mappable;        /* TMA can move it */
    bool in_rows;         /* its index counts along the tensor's contiguous axis */
    int bits, repeats;    /* of an element; and how many of the tile's elements are the same one */
    Len row, across;      /* the tile's length along the tensor's contiguous axis, and its other one */
    double tensor_bytes;  /* its share of the tensor */
} AccessProfile;

typedef struct {
    int loop;
    Len m, n, k;
    int bits;    /* of an operand, as the tensor cores take it */
    double rate; /* of the best atom, against the target's f16 peak */
    const Atom *atom;
    uint64_t varies[2]; /* the loops that each operand depends on */
    Family family;
    int sum_bits;
    bool promoted;  /* it passes through a scratch sum */
    bool read_back; /* in its loop, more is done with it than adding it to a sum */

    bool accumulates; /* it adds to a sum in place */
    bool chained;     /* its A is computed from another product */
    bool computed[2]; /* the operand is not a plain load */
    bool combined[2]; /* nor just a converted one */
} ProductProfile;

typedef struct {
    const Module *hir;
    const Request *request;
    int sm_count;
    const Costs *costs;
    double unevenness; /* the chance that it has groups that are cut at random, and not all alike */
    int clause_count;  /* the first loops */
    int64_t *dims;     /* with guesses for those that are unknown */
    LoopProfile *loops;
    VEC(WorkProfile) work;
    VEC(AccessProfile) accesses;
    VEC(ProductProfile) products;
    bool reduces_rows; /* of a product's result */
    bool sums_tiles;   /* of floats along an axis, in an order that their layout decides */
} Profile;

Profile profile_kernel(Arena *arena, const Module *hir, const Request *request);
static inline uint64_t loop_bit(int index) { return index < PROFILED_LOOPS ? UINT64_C(1) << index : 0; }
static inline double volume_at(const Volume *volume, const Schedule *schedule) {
    double elements = volume->constant;
    for (int i = 0; i < volume->count; i++) elements *= schedule->loops[volume->loops[i]].size;
    return elements;
}
static inline int len_at(Len len, const Schedule *schedule) {
    return len.loop ? schedule->loops[len.loop->index].size : len.size;
}
double tensor_bytes(const Profile *profile, const Param *param);

static inline int instruction_rows(const ProductProfile *product, const Schedule *s) {
    return len_at(s->swap ? product->n : product->m, s);
}
static inline bool uses_large_instructions(const ProductProfile *product, const Schedule *s) {
    return instruction_rows(product, s) > product->atom->m / 2;
}
/* Whether it gets WGMMA or tcgen05, and not an instruction for single warps. */
static inline bool runs_in_groups(const ProductProfile *product, const Schedule *s) {
    return atom_is_described(product->atom) && s->mma == MMA_WGMMA && s->warps % 4 == 0 &&
           uses_large_instructions(product, s);
}

/* Whether `overlap` would mean issuing the one product of each iteration before the last one's result is used. */
static inline bool products_can_lead(const Profile *profile) {
    const ProductProfile *only = profile->products.count == 1 ? profile->products.at : NULL;
    return only && only->loop >= profile->clause_count && (only->promoted || !only->accumulates);
}

/* cost.c */
typedef struct {
    double microseconds;
    double items;
    int registers, register_limit; /* per consumer thread */
    int stage_bytes, stages;
} Estimate;
/* Quicker and rougher for a schedule that is clearly slower than its rival. */
Estimate estimate_against(const Profile *profile, const Schedule *schedule, double rival_microseconds);
static inline Estimate estimate(const Profile *profile, const Schedule *schedule) {
    return estimate_against(profile, schedule, INFINITY);
}

/* What the passes made of a schedule. */
typedef struct {
    bool refused;
    int missing_registers, risked_registers;
    int values_made;
} Verdict;
static inline bool verdict_fits(const Verdict *verdict) { return !verdict->refused && !verdict->missing_registers; }

/* choose.c */
typedef struct {
    Schedule schedule;
    Estimate estimate;
    bool last_resort; /* it is tried however long the others have taken */
    Schedule asked;   /* once it has been tried: the schedule before the passes filled it in */
    Verdict verdict;
    struct Lowering *lowering;
} Candidate;
typedef VEC(Candidate) Candidates;
/* The most promising schedules under the pins, best first, then ever more modest ones in case those are refused. */
Candidates rank_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned);
/* Those last ones alone. They do not depend on the shape. */
Candidates modest_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned);
/* A good one with round tiles, for a kernel with products, found in a fraction of the time. */
Schedule rough_schedule(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned);
/* What tuning should time: up to `count` of the most promising schedules, each of another tile or team. */
Candidates diverse_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned,
                             int count);
/* And the schedules that differ from one of them in a single respect, best first. */
Candidates neighbour_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned,
                               const Schedule *centre);

/* reuse.c */
typedef struct Precedent {
    const struct Precedent *next;
    const Module *hir;
    const Target *target;
    const int64_t *dims; /* of the first shape that got it */
    Schedule schedule;
} Precedent;
/* Whether any two schedules of the kernel are sure to give the same bits; and whether these two are. */
bool sums_can_agree(const Profile *profile);
bool sums_alike(const Profile *profile, const Schedule *a, const Schedule *b);
/* Of the schedules whose sums are like these: the most modest, which is the same for every shape; and the most
 * promising, with that one last. Either may be empty. */
Candidate plainest_alike(Arena *arena, const Profile *profile, const Schedule *like);
Candidates rank_alike(Arena *arena, const Profile *profile, const Schedule *like);
/* One of the request's precedents, or a schedule that is to become one, if it will do in place of `best`. Else empty.
 */
Candidate find_precedent(Arena *arena, const Profile *profile, const Candidate *best);

/* pack.c: marks the inputs that are read often enough to be worth packing, should their layout be slow. */
void propose_packing(const Profile *profile, const Schedule *pinned, Schedule *schedule);
