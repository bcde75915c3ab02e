/* The reports that say what the compiler knows, what it chose, and why. docs/schedules.md shows how to read them. */
#pragma once

#include "explain/report.h"
#include "passes/selection.h"
#include "runtime/tilec.h"

/* analyze.c. `source` is the text that spans refer to, or NULL. */
Report *explain_work(Arena *arena, const Selection *selection, const char *source);

/* candidates.c */
Report *explain_subject(Arena *arena, const Profile *profile); /* a report's opening: kernel, target and sizes */
typedef struct {
    Arena *arena;
    Map chosen;
} Choices;
Choices index_choices(Arena *arena, const Lowering *l);
/* The decision for this option, if it was chosen; for "", the site's method. */
const Decision *find_choice(const Choices *choices, Span span, const char *site, const char *option);
Report *explain_candidates(Arena *arena, const Selection *selection);

/* facts.c and draw.c */
Report *explain_target(Arena *arena, const Target *target);
Report *explain_atom(Arena *arena, const Target *target, const Atom *atom);
bool atom_holds_in_registers(const Atom *atom, Fragment fragment);
void draw_atom(Text *out, const Atom *atom);

/* describe.c: from final TIR alone. */
tilec_description describe_module(const Module *tir);
Report *explain_description(Arena *arena, const tilec_description *description);
Report *explain_memory(Arena *arena, const Module *tir);

/* family.c: the generated library. Gives its size, and fills in member `index` if there is one. */
int family_member(const Target *target, int index, tilec_description *member);
void family_source(Text *out, const tilec_description *member);
