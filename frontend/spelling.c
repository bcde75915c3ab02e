/* Suggests the name that a misspelt one was meant to be. */
#include "frontend/ast.h"

enum { LONGEST = 32 };

static int lower_case(int letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; }

/* Insertions, deletions, substitutions and swaps of neighbours, ignoring case. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    unsigned char cost[LONGEST + 1][LONGEST + 1];
    for (int i = 0; i <= a_length; i++) cost[i][0] = i;
    for (int j = 0; j <= b_length; j++) cost[0][j] = j;
    for (int i = 1; i <= a_length; i++)
        for (int j = 1; j <= b_length; j++) {
            int best = cost[i - 1][j - 1] + (lower_case(a[i - 1]) != lower_case(b[j - 1]));
            best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    return cost[a_length][b_length];
}

void spelling_offer(Spelling *spelling, const char *candidate) {
    int length = (int)strlen(spelling->word), other = (int)strlen(candidate), allowed = MIN(length / 3, 2);
    if (MAX(length, other) > LONGEST || MAX(length, other) - MIN(length, other) > allowed) return;
    int distance = edit_distance(spelling->word, length, candidate, other);
    if (distance > allowed || (spelling->best && distance >= spelling->distance)) return;
    spelling->best = candidate;
    spelling->distance = distance;
}

const char *spelling_hint(Arena *arena, const Spelling *spelling) {
    return spelling->best ? arena_printf(arena, "; did you mean `%s`?", spelling->best) : "";
}
