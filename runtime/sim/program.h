/* A loaded module: instructions decoded once into a handler and operands that index a warp's register file.
 *
 * The file is an array of rows, each holding 32 bits for 32 lanes. A 64-bit register is two rows. Immediates, symbols
 * and special registers have rows too, so a handler reads every operand alike. Bits of a row above its register's
 * width are unspecified, and a predicate is the lowest bit. */
#pragma once

#include "runtime/sim/number.h"
#include "runtime/sim/sim.h"

typedef struct SimWarp Warp;
typedef struct SimInstr Instr;
typedef void SimHandler(Warp *w, const Instr *in);

enum { ROW_ZERO, ROW_SINK, FIRST_FREE_ROW };
enum { MAX_ARGS = 12, MAX_QUALIFIERS = 24, NO_PC = INT32_MAX };
/* Shared addresses carry the CTA's rank in its cluster above RANK_SHIFT; the system keeps the first kilobyte. */
enum { SHARED_BASE = 1024, RANK_SHIFT = 24 };

typedef enum { OPERAND_REGISTER, OPERAND_IMMEDIATE, OPERAND_FIXED, OPERAND_LABEL } SimOperandKind;

typedef struct {
    uint32_t lo, hi; /* rows */
    int64_t value;   /* an immediate, an address's offset, or a label's index */
    uint8_t kind;
    bool negated, written, is_predicate;
} SimOperand;

typedef enum { SPACE_GENERIC, SPACE_GLOBAL, SPACE_SHARED, SPACE_CLUSTER, SPACE_LOCAL, SPACE_PARAM } SimSpace;

/* Which lanes must reach an instruction before it runs. */
typedef enum {
    GATHER_NONE,
    GATHER_MEMBERS, /* those in the last operand */
    GATHER_LIVE,    /* all that have not exited */
    GATHER_ALL,     /* all 32 */
} SimGather;

typedef enum { FLOW_NEXT, FLOW_WAIT, FLOW_BRANCH, FLOW_EXIT, FLOW_TRAP } SimFlow;

struct SimInstr {
    SimHandler *run;
    SimOperand *op;               /* all operands, flattened, then enough zeros for any optional ones */
    uint16_t first[MAX_ARGS + 1]; /* argument k is op[first[k]] up to op[first[k + 1]] */
    uint8_t args;
    uint8_t gather, flow;
    bool meets_anywhere; /* lanes may gather at different instructions of this kind */
    bool is_join;        /* divergent lanes wait for each other here */
    bool is_copy;        /* a move of one register */
    bool watched;        /* names a register that some wgmma uses */
    bool guard_negated;
    uint32_t guard; /* a row, or ROW_ZERO for none */

    /* What the qualifiers said. Each family gives `mode`, `detail` and the shape its own meaning. */
    uint8_t type, type_a, type_b, type_c, space, round;
    bool ftz, saturate, relu, flag;
    int mode, detail, m, n, k;
    const void *compute;

    int *targets, target_count, join; /* for branches: where to, and the nearest point that all paths reach */
    int ptx_line, file, line;
    const char *spelling;
};

static inline const SimOperand *arg(const Instr *in, int k) { return &in->op[in->first[k]]; }
static inline int arg_size(const Instr *in, int k) { return in->first[k + 1] - in->first[k]; }

/* Rows that hold a known value when a CTA starts. The special registers with three axes come first. */
// clang-format off
#define SIM_SPECIALS(X)                                                                                                \
    X(TID, "%tid") X(NTID, "%ntid") X(CTAID, "%ctaid") X(NCTAID, "%nctaid") X(CLUSTERID, "%clusterid")                 \
    X(NCLUSTERID, "%nclusterid") X(CLUSTER_CTAID, "%cluster_ctaid") X(CLUSTER_NCTAID, "%cluster_nctaid")               \
    X(LANEID, "%laneid") X(WARPID, "%warpid") X(WARP_SIZE, "WARP_SZ") X(SMID, "%smid") X(NSMID, "%nsmid")              \
    X(RANK, "%cluster_ctarank") X(NRANK, "%cluster_nctarank") X(DYNAMIC_BYTES, "%dynamic_smem_size")                   \
    X(LANES_EQ, "%lanemask_eq") X(LANES_LT, "%lanemask_lt") X(LANES_LE, "%lanemask_le") X(LANES_GT, "%lanemask_gt")    \
    X(LANES_GE, "%lanemask_ge")
// clang-format on
#define SPECIAL_ID(id, name) FIXED_##id,
typedef enum { SIM_SPECIALS(SPECIAL_ID) FIXED_CONSTANT, FIXED_STATIC_SHARED, FIXED_DYNAMIC_SHARED } SimFixedKind;

typedef struct {
    uint32_t row, kind, value; /* the value is a constant, an axis or an offset */
} SimFixed;

typedef struct {
    size_t offset, bytes;
} SimParam;

struct SimKernel {
    const SimModule *module;
    const char *name;
    VEC(Instr) code;
    VEC(SimParam) params;
    VEC(SimFixed) fixed;
    uint32_t rows, param_bytes, local_bytes, static_shared_bytes, dynamic_alignment;
    uint32_t required_block[3], max_block[3], required_cluster[3], max_registers, min_ctas;
    uint32_t *watch_of_row, watch_count; /* see wgmma.c */
    bool uses_mbarriers, uses_tensor_memory;
};

struct SimModule {
    Arena arena;
    SimModule *next;
    uint32_t shared_limit;
    Map kernels, files;    /* by name; by number */
    VEC(uint64_t) globals; /* device memory behind .global and .const variables */
};

/* The instruction being decoded. A decoder takes the qualifiers it knows, and any left over are an error. */
typedef struct {
    Sim *sim;
    SimKernel *kernel;
    Instr *in;
    const struct SimOpcode *opcode;
    struct {
        const char *at;
        int length;
    } words[MAX_QUALIFIERS];
    int word_count;
    bool bracketed[MAX_ARGS];
} Decoder;

typedef struct SimOpcode {
    const char *name;
    void (*decode)(Decoder *d); /* may be NULL */
    SimHandler *run;
    const char *operands; /* for sim_operands, unless the decoder calls that itself */
    const char *ignored;  /* qualifiers without effect here, as for sim_take */
    SimGather gather;
    const void *compute;
} SimOpcode;

/* Each family's table ends with a zeroed row. */
extern const SimOpcode sim_integer_opcodes[], sim_float_opcodes[], sim_convert_opcodes[], sim_lane_opcodes[],
    sim_memory_opcodes[], sim_barrier_opcodes[], sim_mbarrier_opcodes[], sim_copy_opcodes[], sim_mma_opcodes[],
    sim_wgmma_opcodes[], sim_tcgen05_opcodes[], sim_tmem_opcodes[];

/* decode.c */
typedef struct {
    Map general, floating;
} SimOpcodeIndex;
void sim_index_opcodes(Arena *arena, SimOpcodeIndex *index);
void sim_decode(Decoder *d, const SimOpcodeIndex *index);
/* Takes the first qualifier found among "a|b|c" and gives its place there, counting from 1; 0 if there is none. */
int sim_take(Decoder *d, const char *choices);
/* Takes a qualifier that fits a scanf format with `count` ints, such as "m%dn%dk%d". */
bool sim_take_numbers(Decoder *d, const char *format, int count, int numbers[3]);
SimType sim_type_named(const char *name, size_t length);
SimType sim_take_type(Decoder *d); /* the next one, which must be there */
SimSpace sim_take_space(Decoder *d);
/* Checks the arguments, a letter each: d destination, s source, i immediate, a address, l label; D and S are lists of
 * any length, and t is an address with coordinates. Those after `?` are optional. */
void sim_operands(Decoder *d, const char *letters);
void sim_require(Decoder *d, bool condition, const char *why);

#define MEMORY_ORDERS "weak|relaxed|acquire|release|acq_rel|sc|cta|cluster|gpu|sys"

void sim_parse(Sim *sim, SimModule *module, const char *text, size_t length); /* parse.c */
void sim_find_joins(Arena *arena, SimKernel *kernel);                         /* flow.c */
void sim_find_watched(Arena *arena, SimKernel *kernel);                       /* wgmma.c */

/* device.c. sim_guard runs a job that allocates from `arena`; sim_fail leaves that job with a status and a message. */
SimStatus sim_guard(Sim *sim, Arena *arena, void (*job)(void *), void *data);
_Noreturn void sim_fail(Sim *sim, SimStatus status, const char *format, ...) PRINTF(3);
/* Sets the message and gives `status` back. */
SimStatus sim_refuse(Sim *sim, SimStatus status, const char *format, ...) PRINTF(3);
