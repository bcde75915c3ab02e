/* Says which of the ranked schedules are tried, and which is taken, given the passes' verdicts on them. */
#include "passes/selection.h"

/* Once the attempts at a long kernel have made this many values, only the last resorts are left. */
enum { PATIENCE = 100000 };
static const double pinned_slowdown = 2, slowdown_per_register = 1.0 / 64;

void candidates_insert(Arena *arena, Candidates *list, int at, Candidates more) {
    Candidates old = *list;
    *list = (Candidates){0};
    for (int i = 0; i < at; i++) PUSH(arena, *list, old.at[i]);
    EACH (candidate, more) PUSH(arena, *list, *candidate);
    for (int i = at; i < old.count; i++) PUSH(arena, *list, old.at[i]);
}

/* Every way to keep the order of the first candidate's sums comes before any other. So a shape's bits are known without
 * running the passes, once the plainest such schedule has been accepted. */
static int next_candidate(Arena *arena, Selection *s, int tried, int64_t values_made) {
    const Schedule *first = &s->candidates.at[0].schedule;
    int next = tried + 1;
    bool impatient = values_made > PATIENCE;
    if (!s->sums_kept && selection_shares_code(s) &&
        (impatient || next == s->candidates.count ||
         !sums_alike(&s->profile, first, &s->candidates.at[next].schedule))) {
        candidates_insert(arena, &s->candidates, next, rank_alike(arena, &s->profile, first));
        s->sums_kept = true;
    }
    while (impatient && next + 1 < s->candidates.count && !s->candidates.at[next].last_resort) next++;
    return next;
}

/* Whether the registers that it may have gained are worth the time that it loses. */
static bool is_roomier(const Candidate *candidate, int risked_registers, const Candidate *rival) {
    int gained = rival->verdict.risked_registers - risked_registers;
    return gained > 0 &&
           candidate->estimate.microseconds <= (1 + gained * slowdown_per_register) * rival->estimate.microseconds;
}

/* Pins are the user's word: to stay within the registers, nothing much slower than what they meant is taken. Nor is the
 * order of a sum changed for the mere chance of a spill. */
static bool is_worth_trying(const Selection *s, const Candidate *candidate) {
    if (s->chosen < 0) return true;
    const Candidate *rival = &s->candidates.at[s->chosen];
    if (s->any_pinned && candidate->estimate.microseconds > pinned_slowdown * rival->estimate.microseconds)
        return false;
    if (rival->verdict.missing_registers) return true;
    return s->profile.products.count && is_roomier(candidate, 0, rival) &&
           (!selection_shares_code(s) || sums_alike(&s->profile, &rival->schedule, &candidate->schedule));
}

static bool is_better(const Selection *s, const Candidate *candidate) {
    const Verdict *verdict = &candidate->verdict;
    if (verdict->refused || s->chosen < 0) return !verdict->refused;
    const Candidate *rival = &s->candidates.at[s->chosen];
    if (verdict->missing_registers || rival->verdict.missing_registers)
        return verdict->missing_registers < rival->verdict.missing_registers;
    return is_roomier(candidate, verdict->risked_registers, rival);
}

bool passes_walk(Arena *arena, Selection *s, Judge *judge, void *data) {
    int64_t values_made = 0;
    s->chosen = -1;
    for (int i = 0; i < s->candidates.count; i = next_candidate(arena, s, i, values_made)) {
        Candidate *candidate = &s->candidates.at[i];
        if (!is_worth_trying(s, candidate)) continue;
        if (!judge(data, s, candidate)) return s->chosen = i, false;
        values_made += candidate->verdict.values_made;
        if (!is_better(s, candidate)) continue;
        s->chosen = i;
        if (!candidate->verdict.risked_registers) break;
    }
    return true;
}

Candidate passes_borrow(Arena *arena, const Selection *s) {
    return selection_shares_code(s) ? find_precedent(arena, &s->profile, &s->candidates.at[s->chosen]) : (Candidate){0};
}
