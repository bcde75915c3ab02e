/* Ranks schedules for a kernel with products. Every tile of a menu is paired with every team of warps and given likely
 * values for the other knobs. The best few of those seeds are then improved, one move at a time. */
#include "passes/search.h"

#include <math.h>
#include <stdlib.h>

enum { KEPT = 8, MAX_SPLIT = 128, SEEDS = 10, ROUGH_SEEDS = 3, GROUP_ROWS = 64, STAGE_BYTES = 24 << 10 };
enum { SUM_REGISTERS = 208, LEADING_REGISTERS = 32 }; /* of a thread's sum: in any seed, and in one that issues ahead */
static const double incoherent = 1000, cut_scales = 1.12, clear_gain = 1.01, near_lead = 1.02;

/* The best schedules so far, in order. */
typedef struct {
    Candidates list;
    int room;
} Shortlist;

/* TMA takes only whole blocks of interleaved scales, and the model does not see the copies that take its place. */
static bool cuts_scale_blocks(const Search *s) {
    bool cuts = false;
    EACH (access, s->profile->accesses)
        cuts |= access->param->interleaved && !access->writes && len_at(access->across, &s->draft) % SCALE_ROWS;
    return cuts;
}

/* A margin against schedules that gain little at best, and sometimes lose much:
 * - multicast in a loop that reduces rows;
 * - room for a second CTA if the grid nearly fills the SMs, since the next launch may bunch there;
 * - dependent grids on just under half of the SMs. Their times jump by 40%, as if each had only half of the GPCs;
 * - many large tiles, which run at the power limit, unless they divide as sizes usually do and share their loads. */
static double caution(const Search *s, double items) {
    static const double odd_tile = 1.02, unshared = 1.007, in_lockstep = 1.03, crowded = 1.02, segregated = 1.06;
    if (s->profile->reduces_rows) return has_paired_tiles(s->hir, &s->draft) ? in_lockstep : 1;
    const ProductProfile *first = &s->profile->products.at[0];
    int area = len_at(first->m, &s->draft) * len_at(first->n, &s->draft);
    int sms = s->profile->sm_count;
    if (s->draft.occupancy > 1 && items > 0.75 * sms && items <= sms) return crowded;
    if (s->draft.dependent && s->draft.occupancy == 1 && items > sms / 3.0 && items < sms / 2.0) return segregated;
    if (items < 2.0 * sms * s->draft.occupancy || area < 128 * 128) return 1;
    return (is_power_of_two(area) ? 1 : odd_tile) * (has_paired_tiles(s->hir, &s->draft) ? 1 : unshared);
}

static Estimate judge(Search *s, double rival_microseconds) {
    draft_pin(s);
    Estimate e = estimate_against(s->profile, &s->draft, rival_microseconds);
    if (!draft_is_coherent(s)) e.microseconds *= incoherent;
    e.microseconds *= caution(s, e.items);
    if (s->profile->products.at[0].atom->scale_run && cuts_scale_blocks(s)) e.microseconds *= cut_scales;
    return e;
}

static void offer(Search *s, Shortlist *best, Estimate e) {
    Candidates *list = &best->list;
    int at = list->count;
    while (at && list->at[at - 1].estimate.microseconds > e.microseconds) at--;
    if (at == best->room || (at && list->at[at - 1].estimate.microseconds == e.microseconds)) return;
    if (list->count < best->room) PUSH(s->arena, *list, {schedule_new(s->arena, s->hir)});
    Candidate entry = {list->at[list->count - 1].schedule, e};
    schedule_assign(s->hir, &entry.schedule, &s->draft);
    memmove(list->at + at + 1, list->at + at, (list->count - 1 - at) * sizeof entry);
    list->at[at] = entry;
}

typedef struct {
    int warps, mainloop, occupancy;
} Team;

static double count_items(const Search *s) {
    double items = 1;
    for (int i = 0; i < s->profile->clause_count; i++)
        items *= ceil(s->profile->loops[i].extent / s->draft.loops[i].size);
    return items;
}

static bool has_even_tiles(const Search *s, Part part) {
    for (int i = s->profile->clause_count; i--;)
        if (s->parts[i] == part) return fmod(ceil(s->profile->loops[i].extent / s->draft.loops[i].size), 2) == 0;
    return false;
}

/* One that leaves no CTA without a partner; then, the one that shares the larger operand. */
static Part side_to_pair(const Search *s, int rows, int columns) {
    bool even_rows = has_even_tiles(s, PART_M), even_columns = has_even_tiles(s, PART_N);
    return (even_rows == even_columns || s->values->pair ? columns >= rows : even_rows) ? PART_M : PART_N;
}

/* Whether no seed may be passed over: there is none yet, or the pins may rule out the likely ones. */
static bool takes_any(const Search *s, const Shortlist *seeds) { return !seeds->list.count || s->any_pinned; }

static void sow(Search *s, Shortlist *seeds) {
    const Candidates *list = &seeds->list;
    apply_rules(s);
    offer(s, seeds, judge(s, list->count < seeds->room ? INFINITY : list->at[list->count - 1].estimate.microseconds));
}

/* Small tiles get deep stages, few items a split, and many a cluster that shares the larger operand. */
static void seed(Search *s, Shortlist *seeds, Team team, int rows, int columns) {
    Schedule *draft = &s->draft;
    draft->warps = s->pinned->warps ? s->values->warps : team.warps;
    draft->mainloop = s->pinned->mainloop ? s->values->mainloop : team.mainloop;
    draft->occupancy = team.occupancy;
    if (!takes_any(s, seeds) && rows * columns > SUM_REGISTERS * team.warps * WARP_LANES / team.occupancy) return;
    int depth = team.mainloop == MAINLOOP_PLAIN ? 64 : 128;
    if (team.mainloop != MAINLOOP_PLAIN && (rows + columns) * depth * 2 <= STAGE_BYTES) depth *= 2;
    bool cramped = (rows + columns) * depth * 4 > s->profile->request->target->shared_bytes; /* for four stages */
    if (cramped && depth > 64 && s->profile->products.at[0].family == FAMILY_SYNC) depth /= 2;
    set_depth_bytes(s, depth);
    double share = s->profile->sm_count / MAX(count_items(s), 1);
    if (team.mainloop == MAINLOOP_PINGPONG && share >= 1 && !s->any_pinned) return;
    set_cluster(s, PART_OTHER);
    int split = team.mainloop == MAINLOOP_PINGPONG ? 1 : (int)MIN(share, MAX_SPLIT);
    if (split > MAX_CLUSTER) split = split < 2 * MAX_CLUSTER ? MAX_CLUSTER : 1 << (int)log2(split);
    while (split > 1 && !set_split(s, split)) split = split > MAX_CLUSTER ? split / 2 : split - 1;
    bool pairs = s->values->pair || (share < 1 && (has_even_tiles(s, PART_M) || has_even_tiles(s, PART_N)));
    if (split <= 1) set_split(s, 1), set_cluster(s, pairs ? side_to_pair(s, rows, columns) : PART_OTHER);

    set_turns(s, draft->overlap);
    sow(s, seeds);
    if (split > 1 && split <= 4) set_split(s, 1), sow(s, seeds);
}

static bool has_open_rows(const Search *s) {
    const Loop *rows = s->profile->products.at[0].m.loop;
    return rows && size_is_open(s, rows->index);
}

static void seed_teams(Search *s, Shortlist *seeds) {
    static const Team grouped[] = {{8, MAINLOOP_COOPERATIVE, 1},  {4, MAINLOOP_COOPERATIVE, 1},
                                   {4, MAINLOOP_COOPERATIVE, 2},  {4, MAINLOOP_PINGPONG, 1},
                                   {12, MAINLOOP_COOPERATIVE, 1}, {16, MAINLOOP_COOPERATIVE, 1},
                                   {4, MAINLOOP_COOPERATIVE, 3},  {4, MAINLOOP_COOPERATIVE, 4}};
    static const Team plain[] = {{8, MAINLOOP_PLAIN, 1}, {4, MAINLOOP_PLAIN, 2}};
    const ProductProfile *first = &s->profile->products.at[0];
    bool rings = target_has(s->profile->request->target, CAP_CP_ASYNC), groups = first->family == FAMILY_WGMMA;
    int rows = len_at(first->m, &s->draft), columns = len_at(first->n, &s->draft),
        lead = instruction_rows(first, &s->draft);
    bool chains = s->profile->products.at[s->profile->products.count - 1].chained;
    for (int i = 0; i < (!rings ? COUNT(plain) : groups ? COUNT(grouped) : 3); i++) {
        Team team = rings ? grouped[i] : plain[i];
        if (s->profile->reduces_rows ? team.warps == 12 && !s->any_pinned : team.occupancy > 2) continue;
        /* Warps that share rows hand a chained product's operand over in every step, which costs too much. */
        if (chains && has_open_rows(s) && rows < WARP_ROWS * team.warps && !takes_any(s, seeds)) continue;
        if (team.warps > 8 && lead % (team.warps / 4 * GROUP_ROWS)) continue;
        /* Small tiles need their promoted products issued ahead, and large ones have no registers for it. */
        bool small = rows * columns <= LEADING_REGISTERS * team.warps * WARP_LANES;
        set_overlap(s, first->promoted && small);
        seed(s, seeds, team, rows, columns);
        if (!first->promoted && set_overlap(s, true)) seed(s, seeds, team, rows, columns);
    }
}

/* Sets the open sizes of one part. False if there are none to vary, or a smaller size would already cover them. */
static bool try_size(Search *s, Part part, const int *sizes, int index) {
    bool useful = !index;
    for (int i = 0; index && i < s->hir->loops.count; i++)
        useful |= s->parts[i] == part && size_is_open(s, i) &&
                  sizes[index - 1] < MAX(s->profile->loops[i].extent * (s->profile->loops[i].ragged ? 2 : 1),
                                         MAX(GROUP_ROWS, s->profile->products.at[0].atom->m));
    set_part(s, part, sizes[index]);
    return useful;
}

/* Warpgroups take the rows of an instruction 64 at a time, and its columns in any multiple of 8. */
static void seed_orientations(Search *s, Shortlist *seeds) {
    const ProductProfile *first = &s->profile->products.at[0];
    int rows = len_at(first->m, &s->draft), columns = len_at(first->n, &s->draft);
    bool groups = atom_is_described(first->atom), forced = takes_any(s, seeds);
    bool odd_rows = !is_power_of_two(rows), odd_columns = !is_power_of_two(columns);
    if (!forced && (groups ? odd_columns && rows <= GROUP_ROWS / 2 && columns % GROUP_ROWS : odd_rows && odd_columns))
        return;
    bool may_swap = groups && !s->profile->reduces_rows;
    for (int swap = 0; swap <= may_swap; swap++) {
        s->draft.swap = s->pinned->swap ? s->values->swap : swap;
        if (first->family == FAMILY_UMMA && !forced && swap != (rows < TENSOR_LANES && rows < columns)) continue;
        bool whole = (s->draft.swap ? columns : rows) % GROUP_ROWS == 0;
        if (forced || !groups || whole ||
            (!s->draft.swap && (!has_open_rows(s) || (rows <= GROUP_ROWS / 2 && !may_swap))))
            seed_teams(s, seeds);
    }
}

static Shortlist find_seeds(Search *s, int count, bool rough) {
    static const int fine[] = {8, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 256};
    static const int coarse[] = {16, 32, 64, 96, 128, 192, 256};
    static const int doubling[] = {16, 32, 64, 128, 256, 512};
    bool groups = atom_is_described(s->profile->products.at[0].atom) && !rough;
    bool reduces =
        s->profile->reduces_rows; /* a tile that overhangs then needs masks in the loop, so sizes stay round */
    const int *sizes = reduces  ? doubling
                       : groups ? fine
                                : coarse,
              size_count = reduces  ? COUNT(doubling)
                           : groups ? COUNT(fine)
                                    : COUNT(coarse);
    Shortlist seeds = {.room = count};
    draft_reset(s);
    set_order(s, ORDER_LONGEST);
    s->draft.staging = target_has(s->profile->request->target, CAP_TMA) ? 2 : 0;
    fill_tiles(s, 1024);
    for (int m = 0; m < size_count && try_size(s, PART_M, sizes, m); m++)
        for (int n = 0; n < size_count && try_size(s, PART_N, sizes, n); n++) seed_orientations(s, &seeds);
    return seeds;
}

/* Leaves the best that it finds in `candidate`, and gives the end of the moves that gained. Those from `tried` on are
 * known to gain nothing as it stands. */
static const Move *improve(Search *s, Candidate *candidate, const Move *tried) {
    const Move *gained = moves;
    for (const Move *move = moves; move < (gained > moves ? moves + move_count : tried); move++)
        for (int i = 0; move->decided != BY_RULE && i < move->count; i++) {
            draft_set(s, &candidate->schedule);
            if (!move->set(s, move->values[i])) continue;
            if (move->decided == BY_MODEL) apply_rules(s);
            if (schedule_equal(s->hir, &s->draft, &candidate->schedule) && s->draft.depth == candidate->schedule.depth)
                continue;
            Estimate e = judge(s, candidate->estimate.microseconds);
            if (e.microseconds * (move->decided == REFINING ? clear_gain : 1) >= candidate->estimate.microseconds)
                continue;
            schedule_assign(s->hir, &candidate->schedule, &s->draft);
            candidate->estimate = e;
            gained = move + 1;
        }
    return gained;
}

static Candidates search(Search *s, int seed_count, int kept, bool rough) {
    Shortlist seeds = find_seeds(s, seed_count, rough), best = {.room = kept};
    EACH (candidate, seeds.list) {
        const Move *tried = improve(s, candidate, moves + move_count);
        /* Moves depend on each other, so one that takes the lead goes through them again. */
        if (!best.list.count || candidate->estimate.microseconds < near_lead * best.list.at[0].estimate.microseconds)
            improve(s, candidate, tried);
        draft_set(s, &candidate->schedule);
        offer(s, &best, candidate->estimate);
    }
    return best.list;
}

/* For when every good schedule is refused: smaller tiles, then no rings either. */
static void propose_modest(Search *s, int size, Mainloop mainloop, Candidates *list) {
    draft_reset(s);
    for (Part part = PART_K; part <= PART_M; part++) set_part(s, part, part == PART_M ? size : MIN(size, 64));
    s->draft.mainloop = target_has(s->profile->request->target, CAP_CP_ASYNC) ? mainloop : MAINLOOP_PLAIN;
    s->draft.warps = largest_tile(s) >= 64 * 4 * WARP_LANES ? 8 : 4;
    draft_propose(s, list);
}

Candidates modest_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned) {
    Search s = search_new(arena, profile, values, pinned);
    Candidates list = {0};
    for (int size = 128; size >= 32; size /= 2) propose_modest(&s, size, MAINLOOP_COOPERATIVE, &list);
    for (int size = 32; size >= 8; size /= 2) propose_modest(&s, size, MAINLOOP_PLAIN, &list);
    return list;
}

Candidates rank_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned) {
    Search s = search_new(arena, profile, values, pinned);
    Candidates list = {0};
    if (!profile->products.count) return propose_streaming(&s, &list), list;
    list = search(&s, SEEDS, KEPT, false);
    /* The best may all share a feature that this kernel's loops turn out not to allow. */
    draft_set(&s, &list.at[0].schedule);
    s.draft.split = s.draft.occupancy = 1;
    s.draft.overlap = s.draft.turns = false;
    if (s.draft.mainloop == MAINLOOP_PINGPONG) s.draft.mainloop = MAINLOOP_COOPERATIVE;
    draft_propose(&s, &list);
    Candidates modest = modest_schedules(arena, profile, values, pinned);
    EACH (candidate, modest) PUSH(arena, list, *candidate);
    return list;
}

Schedule rough_schedule(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned) {
    Search s = search_new(arena, profile, values, pinned);
    return search(&s, ROUGH_SEEDS, 1, true).at[0].schedule;
}

Candidates diverse_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned,
                             int count) {
    if (!profile->products.count) return rank_schedules(arena, profile, values, pinned);
    Search s = search_new(arena, profile, values, pinned);
    return search(&s, 2 * count, count, false);
}

static int by_time(const void *a, const void *b) {
    double left = ((const Candidate *)a)->estimate.microseconds, right = ((const Candidate *)b)->estimate.microseconds;
    return (left > right) - (left < right);
}

Candidates neighbour_schedules(Arena *arena, const Profile *profile, const Schedule *values, const Schedule *pinned,
                               const Schedule *centre) {
    Search s = search_new(arena, profile, values, pinned);
    Candidates list = {0};
    if (!profile->products.count) return propose_resized(&s, centre, &list), list;
    for (const Move *move = moves; move < moves + move_count; move++)
        for (int i = 0; i < move->count; i++) {
            draft_set(&s, centre);
            if (move->set(&s, move->values[i]) && (draft_pin(&s), draft_is_coherent(&s))) draft_propose(&s, &list);
        }
    if (list.count) qsort(list.at, list.count, sizeof *list.at, by_time);
    return list;
}
