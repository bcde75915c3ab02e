/* Remembers what the passes made of each schedule, so that a new shape that needs no new code runs none of them. */
#include "runtime/source.h"

#include "passes/selection.h"

#include <llvm-c/blake3.h>
#include <stdlib.h>

typedef struct {
    uint8_t bytes[16];
} Digest;

typedef struct Lowered {
    struct Lowered *next;
    int count;      /* of the list from here on */
    Digest subject; /* the request and the schedule */
    Verdict verdict;
    bool has_key;
    char key[KEY_BYTES];
    int cover_count;
    Cover covers[]; /* that the key depends on */
} Lowered;
enum { MOST_LOWERED = 1024 };

#define HASH(field) llvm_blake3_hasher_update(&hasher, &(field), sizeof(field))

/* All that the passes read, but for the lengths in their covers. */
static Digest digest_of(const Profile *profile, const Schedule *schedule) {
    const Module *hir = profile->hir;
    const Request *request = profile->request;
    llvm_blake3_hasher hasher;
    llvm_blake3_hasher_init(&hasher);
    uintptr_t subjects[] = {(uintptr_t)hir, (uintptr_t)request->target};
    HASH(subjects);
    for (const Facts *facts = request->facts; facts < request->facts + hir->params.count; facts++)
        HASH(facts->unit_axis), HASH(facts->align_bytes), HASH(facts->narrow), HASH(facts->mappable);
    for (int i = 0; i < hir->dims.count; i++) HASH(request->dims[i].multiple), HASH(request->dims[i].narrow);
    llvm_blake3_hasher_update(&hasher, &schedule->warps, offsetof(Schedule, depth) - offsetof(Schedule, warps));
    HASH(schedule->depth);
    llvm_blake3_hasher_update(&hasher, schedule->loops, hir->loops.count * sizeof(LoopPlan));
    llvm_blake3_hasher_update(&hasher, schedule->params, hir->params.count * sizeof(ParamPlan));
    Digest digest;
    llvm_blake3_hasher_finalize(&hasher, digest.bytes, sizeof digest.bytes);
    return digest;
}

static bool key_serves(const Lowered *known, const Profile *profile) {
    for (const Cover *cover = known->covers; cover < known->covers + known->cover_count; cover++)
        if (cover_size(cover, profile->dims) != cover->size) return false;
    return known->has_key;
}

/* An entry whose key serves this shape, or else any for the schedule. */
static const Lowered *find(const SourceKernel *kernel, const Profile *profile, const Schedule *schedule) {
    Digest subject = digest_of(profile, schedule);
    const Lowered *found = NULL;
    for (const Lowered *known = kernel->lowered; known; known = known->next)
        if (!memcmp(&known->subject, &subject, sizeof subject) && key_serves(found = known, profile)) break;
    return found;
}

static bool recall(void *kernel, Selection *s, Candidate *candidate) {
    const Lowered *known = find(kernel, &s->profile, &candidate->schedule);
    if (known) candidate->verdict = known->verdict;
    return known;
}

/* Entries never change, so readers need no lock. One that finds no room costs only time. */
static void add(SourceKernel *kernel, const Profile *profile, const Candidate *tried, const Schedule *schedule,
                const char *key) {
    const Lowering *l = tried->lowering;
    const Lowered *known = find(kernel, profile, schedule);
    Lowered *list = kernel->lowered;
    if ((list && list->count >= MOST_LOWERED) || (known && (!key || key_serves(known, profile)))) return;
    Lowered *entry = malloc(sizeof *entry + l->covers.count * sizeof(Cover));
    if (!entry) arena_no_memory(l->arena);
    *entry = (Lowered){.subject = digest_of(profile, schedule), tried->verdict, .cover_count = l->covers.count};
    if ((entry->has_key = key)) memcpy(entry->key, key, KEY_BYTES);
    for (int i = 0; i < l->covers.count; i++) entry->covers[i] = l->covers.at[i];
    do entry->next = list, entry->count = list ? list->count + 1 : 1;
    while (!atomic_compare_exchange_weak(&kernel->lowered, &list, entry));
}

void lowered_add(SourceKernel *kernel, const Selection *s, const char *key) {
    const Candidate *chosen = &s->candidates.at[s->chosen];
    EACH (tried, s->candidates)
        if (tried->lowering) add(kernel, &s->profile, tried, &tried->asked, tried == chosen ? key : NULL);
    add(kernel, &s->profile, chosen, &chosen->schedule, key); /* as a precedent, it has what the passes filled in */
}

bool lowered_sums_are_sure(Arena *arena, SourceKernel *kernel, Selection *s, const Schedule *like) {
    Candidate plainest = selection_shares_code(s) ? plainest_alike(arena, &s->profile, like) : (Candidate){0};
    if (!plainest.schedule.loops) return false;
    if (!recall(kernel, s, &plainest)) {
        passes_attempt(arena, s, &plainest);
        add(kernel, &s->profile, &plainest, &plainest.asked, NULL);
    }
    return verdict_fits(&plainest.verdict);
}

const char *lowered_foresee(Arena *arena, SourceKernel *kernel, const Selection *ranked) {
    Selection s = *ranked;
    const Profile *profile = &s.profile;
    bool sure = passes_walk(arena, &s, recall, kernel);
    if (s.chosen < 0) return NULL;
    Candidate borrowed = passes_borrow(arena, &s);
    const Lowered *known = borrowed.schedule.loops ? find(kernel, profile, &borrowed.schedule) : NULL;
    if (known && verdict_fits(&known->verdict)) {
        const Schedule *first = &s.candidates.at[0].schedule;
        sure =
            sure || (sums_alike(profile, first, &borrowed.schedule) && lowered_sums_are_sure(arena, kernel, &s, first));
    } else {
        sure &= known || !borrowed.schedule.loops;
        known = find(kernel, profile, &s.candidates.at[s.chosen].schedule);
    }
    return sure && key_serves(known, profile) ? known->key : NULL;
}

void lowered_free(SourceKernel *kernel) {
    for (Lowered *entry; (entry = kernel->lowered); free(entry)) kernel->lowered = entry->next;
}
