/* Matrix instructions ("atoms"): D[M, N] = A[M, K] * B[K, N] + C[M, N]. The rows are in atoms.def. */
#pragma once

#include "ir/layout.h"
#include "ir/target.h"

typedef enum {
    FAMILY_FMA,   /* one thread's multiply-add; both operands in shared memory, the sum in any layout */
    FAMILY_SYNC,  /* mma.sync: one warp, operands in registers */
    FAMILY_WGMMA, /* four warps, asynchronous; B in shared memory, A there or in registers */
} Family;

typedef enum { FRAGMENT_A, FRAGMENT_B, FRAGMENT_C } Fragment;

typedef struct {
    const char *name;
    Family family;
    unsigned needs;
    int m, n_min, n_max, n_step, k;
    unsigned operands; /* a bit for each Elem */
    Elem sum;
    double rate;
    int exact_terms;
} Atom;

extern const Atom atoms[];
extern const int atom_count;
const Atom *atom_find(const char *name); /* NULL if unknown */
static inline bool atom_takes(const Atom *atom, Elem elem) { return atom->operands >> elem & 1; }
static inline int atom_warps(const Atom *atom) { return atom->family == FAMILY_WGMMA ? 4 : 1; }
int atom_operand_bits(const Atom *atom);
/* One instruction's share of a matrix, with registers in the instruction's order. `n` is the instruction's N. */
Layout atom_fragment(const Atom *atom, Fragment fragment, int n);
