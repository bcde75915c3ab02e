/* How large a program may be. docs/language.md lists these; each bounds the checker's time, memory or stack. */
#pragma once

enum {
    MAX_FILE_BYTES = 4 << 20, /* printed IR is longer than its source */
    MAX_SOURCE_BYTES = 1 << 20,
    MAX_NAME_LENGTH = 128,
    MAX_NESTING = 128,   /* of brackets, blocks and expressions, as written */
    MAX_LIST = 10000,    /* operators in one expression; arguments; knobs */
    MAX_CALL_DEPTH = 64, /* of one fn inside another */
    MAX_DEPTH = 320,     /* nesting, once every fn is inlined */
    MAX_REGIONS = 64,    /* loops and run-time ifs inside one another */
    MAX_STEPS = 1000000, /* expressions and statements, once every fn is inlined */
    MAX_OPS = 100000,    /* in one kernel's HIR */
    MAX_PARAMS = 128,
    MAX_DIMS = 64,        /* a set of them is one uint64_t */
    MAX_HOST_TERMS = 128, /* in one length or condition of a signature or schedule */
    MAX_TILE_ELEMENTS = 1 << 22,
    MAX_ERRORS = 20,
};
