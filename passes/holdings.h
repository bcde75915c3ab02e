/* What the counts of registers share. */
#pragma once

#include "passes/lower.h"

typedef struct {
    int words;       /* if it is held */
    int backing;     /* the words that it stands for, if it is deferred */
    unsigned varies; /* a bit for each axis along which its elements may differ */
    bool deferred, positional;
    int last_use; /* an op's order */
    int live;     /* the share that is needed from here on */
} Holding;

typedef struct {
    Holding *at; /* by value id */
    Table users;
    int *writes_before; /* by an op's order */
} Holdings;

/* holdings.c */
const Holdings *plan_holdings(Lowering *l); /* and numbers the ops in order */
static inline Holding *holding(const Holdings *all, const Value *value) { return &all->at[value->id]; }
int64_t count_elements(const Layout *layout, unsigned varies); /* of one thread, along those axes */
int count_words(const Value *value, unsigned varies);
bool renames(const Op *op);
bool is_fragment(const Holdings *all, const Value *value); /* only a product takes it */

/* appetite.c: the registers that ptxas may fill, beyond those needed, by starting the block's work early. */
int count_appetite(const Holdings *all, const Block *block);
