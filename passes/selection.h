/* How passes_run came to its result, for the reports that explain it. */
#pragma once

#include "passes/lower.h"
#include "passes/profile.h"

typedef struct Selection {
    Profile profile;
    Schedule values, pinned; /* from the pins */
    Pins source_pins;        /* those of its schedule block */
    bool any_pinned;
    bool sums_kept;        /* the candidates hold every way to keep the order of the first one's sums */
    Candidates candidates; /* best first */
    int chosen;            /* the first that the passes accepted and that does not spill, if there is one */
    Lowering lowering;     /* of that one */
} Selection;

/* Whether its shape may share code with others, which must then know the order of its sums. */
static inline bool selection_shares_code(const Selection *s) { return !s->any_pinned && sums_can_agree(&s->profile); }

/* passes.c. False, with diagnostics, if no schedule fits. */
bool passes_select(Compiler *c, const Module *hir, const Request *request, Selection *selection);
/* Its two halves: the first builds no IR. */
bool passes_rank(Compiler *c, const Module *hir, const Request *request, Selection *selection);
bool passes_settle(Compiler *c, Selection *selection);
/* The TIR; or the same schedule lowered again as far as a pass, so that every stage shown belongs to the finished code.
 */
Module *passes_module(Compiler *c, Selection *selection, const char *stop_after);
/* Lowers under one schedule, and fills in what that leaves open. On failure l->refusal says why. */
bool passes_try(Lowering *l, Arena *arena, const Profile *profile, Schedule *schedule);
bool passes_attempt(void *arena, Selection *selection, Candidate *candidate); /* a Judge that does so */

/* walk.c: the steps of passes_settle, also for a caller that remembers verdicts. The walk chooses the first candidate
 * that has room in its registers, or else the best that it tried. It ends early, with false, at a candidate for which
 * the judge has no verdict. */
typedef bool Judge(void *data, Selection *selection, Candidate *candidate);
bool passes_walk(Arena *arena, Selection *selection, Judge *judge, void *data);
Candidate passes_borrow(Arena *arena, const Selection *selection); /* if not empty and it fits, it replaces `chosen` */
void candidates_insert(Arena *arena, Candidates *list, int at, Candidates more);

/* propose.c: up to `count` schedules that the passes accept. Without a `centre` they are the compiler's choice and
 * then its rivals; with one, the variations on it. */
typedef VEC(const char *) Proposals;
bool passes_propose(Compiler *c, const Module *hir, const Request *request, const Pins *centre, int count,
                    Proposals *out);

/* summary.c: where the values of HIR come from. */
typedef struct {
    uint64_t loops;         /* a bit for each of the first 64 that it varies with */
    bool from_memory;       /* some load reaches it */
    int64_t runs[MAX_RANK]; /* of equal values along each axis; 0 stands for the whole axis */
} Trace;
const Trace *trace_values(Arena *arena, const Module *hir); /* by value id */
/* Records in the TIR what its first product computes. */
void summarize_product(Lowering *l, const Module *hir);
