/* What the three parts of the PTX reader share: tokens (token.c), names and operands (operand.c), statements (parse.c).
 */
#pragma once

#include "runtime/sim/program.h"

typedef enum { TOKEN_END, TOKEN_WORD, TOKEN_NUMBER, TOKEN_STRING, TOKEN_MARK } PtxTokenKind;

typedef struct {
    PtxTokenKind kind;
    const char *at;
    int length, line;
} PtxToken;

typedef enum { NAME_REGISTER, NAME_RANGE, NAME_ADDRESS, NAME_SHARED, NAME_LABEL } PtxNameKind;

typedef struct {
    PtxNameKind kind;
    SimType type; /* of a register */
    bool dynamic;
    uint64_t value; /* a range's size, an address, a shared variable's bytes or a label's instruction */
    uint32_t alignment;
    const SimKernel *owner; /* the kernel that `operand` was made for: rows are given out at first use */
    SimOperand operand;
    VEC(PtxToken) targets; /* of a .branchtargets label */
} PtxName;

typedef struct PtxScope {
    struct PtxScope *parent;
    Map names;
} PtxScope;

typedef struct {
    PtxToken name;
    PtxScope *scope;
    int pc;
} PtxLabelUse;

typedef struct {
    Sim *sim;
    SimModule *module;
    Arena *arena;
    const char *next; /* the text after `token`, which ends in a NUL */
    int line;
    PtxToken token;
    SimOpcodeIndex opcodes;
    PtxScope *scope;

    SimKernel *kernel;
    Map fixed_rows;
    VEC(PtxLabelUse) label_uses;
    VEC(SimOperand) operands;
    int source_file, source_line;
} PtxParser;

_Noreturn void ptx_error(PtxParser *p, const char *format, ...) PRINTF(2);
_Noreturn void ptx_unexpected(PtxParser *p, const char *wanted);
PtxToken ptx_advance(PtxParser *p); /* gives the token that was current */
static inline bool ptx_token_is(PtxToken token, const char *text) {
    return token.at[0] == text[0] && (size_t)token.length == strlen(text) && !memcmp(token.at, text, token.length);
}
static inline bool ptx_accept(PtxParser *p, const char *text) {
    if (!ptx_token_is(p->token, text)) return false;
    ptx_advance(p);
    return true;
}
void ptx_expect(PtxParser *p, const char *text);
PtxToken ptx_word(PtxParser *p);
/* An integer or float literal with its sign. A decimal float gives the bits of `float_type`. */
uint64_t ptx_literal(PtxParser *p, SimType float_type);
uint32_t ptx_count(PtxParser *p); /* a literal below 2^30 */
const char *ptx_string(PtxParser *p);

PtxName *ptx_declare(PtxParser *p, PtxScope *scope, PtxToken name, PtxNameKind kind);
void ptx_instruction(PtxParser *p, PtxToken first);
void ptx_resolve_labels(PtxParser *p);
