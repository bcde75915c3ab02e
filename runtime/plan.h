/* Launch plans, and the bytes that store them in the disk cache and in bundles: see docs/bundles.md. */
#pragma once

#include "backend/backend.h"
#include "runtime/call.h"

enum { KEY_BYTES = 32, MAX_ARGS_BYTES = 4096, MAX_KERNELS = 16, MAP_BYTES = 128 };

/* All that launching a variant takes. */
typedef struct {
    Module *module; /* once decoded, just the signature with its facts, and the kernels' grids and maps */
    Entry *entries;
} Plan;

typedef struct {
    const char *at;
    size_t length;
} Bytes;

/* A variant as it is stored. */
typedef struct {
    char key[KEY_BYTES];
    Bytes plan, ptx, cubin; /* the cubin may be empty; a NUL follows the PTX */
} Record;

/* Reads or writes, so that each format is described once. After a read that fails, numbers take their least value. */
typedef struct {
    Arena *arena;
    Text out;
    const char *at, *end; /* set when reading */
    bool broken;          /* the input is malformed, or a value to write is out of range */
} Codec;

/* The envelope around a file: eight bytes of magic, a version, and a checksum of the rest. */
enum { FORMAT_VERSION = 1 };
Codec codec_create(Arena *arena, const char *magic);
Bytes codec_seal(Codec *k);
/* NULL, or what is wrong with the file. */
const char *codec_open(Codec *k, Arena *arena, const char *magic, Bytes file);

int64_t codec_number(Codec *k, int64_t value, int64_t least, int64_t most);
#define CODEC_FIELD(k, field, least, most)                                                                             \
    do {                                                                                                               \
        int64_t coded_ = codec_number(k, field, least, most);                                                          \
        if ((k)->at) field = coded_;                                                                                   \
    } while (0)
/* The length of a VEC, whose items come zeroed when reading. */
#define CODEC_COUNT(k, vec, most)                                                                                      \
    do {                                                                                                               \
        CODEC_FIELD(k, (vec).count, 0, most);                                                                          \
        if ((k)->at) (vec).at = arena_alloc((k)->arena, (vec).count, sizeof *(vec).at);                                \
    } while (0)
void codec_signature(Codec *k, Module *module);
void codec_record(Codec *k, Record *record); /* what is read points into the input */

/* False if the plan exceeds the limits of a launch, or the bytes are malformed. */
bool plan_encode(Arena *arena, Plan plan, Bytes *out);
bool plan_decode(Arena *arena, Bytes bytes, Plan *plan);

/* Lays out the temporaries from address `workspace` on, and gives their size, or -1 if they are too large. */
int64_t plan_place(const Module *plan, Call *call, char *workspace);
/* Whether the code is right for the call. If not, `why` says what differs. */
enum { WHY_BYTES = 256 };
bool plan_accepts(const Module *plan, Call *call, char *why);
