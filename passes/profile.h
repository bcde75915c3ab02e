/* A kernel's work at one shape, with tile sizes left open: all that the cost model and the chooser need from HIR. */
#pragma once

#include "passes/schedule.h"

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
    Volume carried[4]; /* its largest carried tiles, in 32-bit words */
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
    bool promoted;    /* it passes through a scratch sum */
    bool read_back;   /* in its loop, more is done with it than adding it to a sum */
    bool chained;     /* its A is computed from another product */
    bool computed[2]; /* the operand is not a plain load */
} ProductProfile;

typedef struct {
    const Module *hir;
    const Request *request;
    int sm_count;
    int64_t *dims; /* with guesses for those that are unknown */
    LoopProfile *loops;
    VEC(WorkProfile) work;
    VEC(AccessProfile) accesses;
    VEC(ProductProfile) products;
    bool reduces_rows; /* of a product's result */
} Profile;

Profile profile_kernel(Arena *arena, const Module *hir, const Request *request);
double volume_at(const Volume *volume, const Schedule *schedule);
static inline int len_at(Len len, const Schedule *schedule) {
    return len.loop ? schedule->loops[len.loop->index].size : len.size;
}
double tensor_bytes(const Profile *profile, const Param *param);

/* cost.c */
typedef struct {
    double microseconds;
    double items;
    int registers, register_limit; /* per consumer thread */
    int stage_bytes, stages;
} Estimate;
Estimate estimate(const Profile *profile, const Schedule *schedule);

/* choose.c */
typedef struct {
    Schedule schedule;
    Estimate estimate;
    const char *objection; /* once it has been tried: why it was refused, or how it spills */
} Candidate;
typedef VEC(Candidate) Candidates;
/* The most promising schedules under the pins, best first, then ever more modest ones in case those are refused. */
Candidates rank_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned);

/* pack.c: marks the inputs that are read often enough to be worth packing, should their layout be slow. */
void propose_packing(const Profile *profile, const Schedule *pinned, Schedule *schedule);
