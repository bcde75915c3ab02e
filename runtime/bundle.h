/* What a bundle holds: see docs/bundles.md. */
#pragma once

#include "runtime/kernel.h"

#define BUNDLE_MAGIC "TILECBUN"

/* One variant on a kernel's menu. */
typedef struct {
    int tier;             /* lower tiers assume more, and are preferred */
    VEC(int64_t) samples; /* the sizes that it was scheduled for: a value for each dimension, sample after sample */
    Record record;
    Plan plan; /* decoded from the record on loading */
} Offer;

typedef struct {
    Module signature;
    VEC(Offer) offers;
} Menu;

typedef VEC(Menu) Menus;

void codec_menus(Codec *k, Menus *menus);
/* header.c */
bool header_name_is_valid(const char *name);
void header_print(Text *out, const char *name, tilec_kernel *const *kernels, int count);
