/* Element types, and their number formats. */
#pragma once

#include "ir/base.h"

typedef enum { KIND_BOOL, KIND_SIGNED, KIND_UNSIGNED, KIND_FLOAT } ElemKind;

/* id, spelling, bits in memory, kind, whether arithmetic is defined on it */
#define ELEMS(X)                                                                                                       \
    X(BOOL, "bool", 8, KIND_BOOL, true)                                                                                \
    X(I4, "i4", 4, KIND_SIGNED, false)                                                                                 \
    X(U4, "u4", 4, KIND_UNSIGNED, false)                                                                               \
    X(I8, "i8", 8, KIND_SIGNED, true)                                                                                  \
    X(U8, "u8", 8, KIND_UNSIGNED, true)                                                                                \
    X(I16, "i16", 16, KIND_SIGNED, true)                                                                               \
    X(U16, "u16", 16, KIND_UNSIGNED, true)                                                                             \
    X(I32, "i32", 32, KIND_SIGNED, true)                                                                               \
    X(U32, "u32", 32, KIND_UNSIGNED, true)                                                                             \
    X(I64, "i64", 64, KIND_SIGNED, true)                                                                               \
    X(U64, "u64", 64, KIND_UNSIGNED, true)                                                                             \
    X(F16, "f16", 16, KIND_FLOAT, true)                                                                                \
    X(BF16, "bf16", 16, KIND_FLOAT, true)                                                                              \
    X(F32, "f32", 32, KIND_FLOAT, true)                                                                                \
    X(F64, "f64", 64, KIND_FLOAT, true)                                                                                \
    X(TF32, "tf32", 32, KIND_FLOAT, false)                                                                             \
    X(E4M3, "fp8e4m3", 8, KIND_FLOAT, false)                                                                           \
    X(E5M2, "fp8e5m2", 8, KIND_FLOAT, false)                                                                           \
    X(E2M1, "fp4e2m1", 4, KIND_FLOAT, false)                                                                           \
    X(UE4M3, "ue4m3", 8, KIND_FLOAT, false)                                                                            \
    X(UE8M0, "ue8m0", 8, KIND_FLOAT, false)

typedef enum {
#define X(id, ...) ELEM_##id,
    ELEMS(X)
#undef X
        ELEM_COUNT
} Elem;

typedef struct {
    const char *name;
    int bits;
    ElemKind kind;
    bool arithmetic;
} ElemInfo;

static const ElemInfo elem_info[] = {
#define X(id, ...) {__VA_ARGS__},
    ELEMS(X)
#undef X
};

static inline const char *elem_name(Elem elem) { return elem_info[elem].name; }
static inline int elem_bits(Elem elem) { return elem_info[elem].bits; }
static inline bool elem_is_float(Elem elem) { return elem_info[elem].kind == KIND_FLOAT; }
static inline bool elem_is_signed(Elem elem) { return elem_info[elem].kind == KIND_SIGNED; }
static inline bool elem_is_int(Elem elem) { return elem_is_signed(elem) || elem_info[elem].kind == KIND_UNSIGNED; }

/* One value of an element type: `f` holds any float exactly; `i` holds the rest, extended by the type's sign. */
typedef union {
    int64_t i;
    double f;
} Number;

bool elem_find(const char *name, Elem *out);
/* The language's `as`. */
Number number_convert(Number value, Elem from, Elem to);
/* To and from the bits in memory, which sit in the low end. `value` must already be of this type. */
uint64_t number_encode(Number value, Elem elem);
Number number_decode(uint64_t bits, Elem elem);
