/* What the files that give products their atoms share. products.c drives; scales.c and pairs.c serve the atoms that
 * apply block scales themselves, and those that run on two CTAs. */
#pragma once

#include "passes/lower.h"

typedef struct {
    Value *values, *scale; /* scale may be NULL */
    int axis;              /* the summed one */
    int run;               /* of equal scales along it */
} Operand;

enum { LONG_RUN = 128 }; /* scales that change more often than this are cheaper to apply to the operand */

/* scales.c. Each takes both operands. */
bool scales_suit(const Atom *atom, const Operand *operands); /* by their types */
const char *why_not_scaled(Lowering *l, const Atom *atom, const Operand *operands);
/* The product plus `sum`, with `factor` on the way; either may be NULL. */
Value *multiply_scaled(Lowering *l, const Atom *atom, const Operand *operands, Value *sum, Value *factor, Type type);

/* pairs.c: this CTA's half of the columns of B; NULL after refuse(). */
Value *pair_share(Lowering *l, const Op *matmul, Value *b);
