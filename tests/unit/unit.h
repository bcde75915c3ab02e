/* What every unit test includes: cmocka, and an arena that lasts for one test. */
#pragma once

#include "ir/base.h"

#include <cmocka.h>

typedef struct {
    void (*body)(Arena *);
    Arena arena;
} ArenaTest;

static inline void arena_test_body(void *test) { ((ArenaTest *)test)->body(&((ArenaTest *)test)->arena); }

static inline void arena_test_run(void **state) {
    ArenaTest *test = *state;
    if (arena_try(&test->arena, arena_test_body, test) != ARENA_OK) fail_msg("the job gave up: %s", test->arena.bug);
    arena_free(&test->arena);
}

/* An entry of a cmocka group, for `void function(Arena *)`. */
#define ARENA_TEST(function)                                                                                           \
    {                                                                                                                  \
        #function, arena_test_run, NULL, NULL, &(ArenaTest) { function }                                               \
    }

#define assert_contains(text, part)                                                                                    \
    do {                                                                                                               \
        const char *text_ = text;                                                                                      \
        if (!text_ || !strstr(text_, part)) fail_msg("expected \"%s\" in: %s", part, text_ ? text_ : "nothing");       \
    } while (0)

static inline uint64_t random_next(uint64_t *state) {
    uint64_t x = *state += 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    return x ^ x >> 27;
}
