/* WGMMA. Each warp computes its 16 rows when it issues the instruction, and the product then counts as in flight until
 * a wait covers its group. A warpgroup's groups are one queue, kept by its first warp. */
#include "runtime/sim/machine.h"

/* The state of a register that some wgmma names, or that a move fills from one. */
struct SimWatch {
    uint32_t group;   /* the product in flight that uses it belongs to this group, counted from 1 */
    uint32_t written; /* 1 + the fences before its latest ordinary write; 0 if a product wrote it since */
    int user, writer; /* instructions */
    bool accumulates;
};

static SimHandler multiply;

static Warp *leader(Warp *w) {
    if ((w->index | 3) >= w->cluster->warps_per_cta)
        sim_report(w, "wgmma needs a whole warpgroup, and this one has fewer than four warps");
    return w - w->index % 4;
}

static uint32_t committed(const Warp *w) { return w->queues[QUEUE_WGMMA].issued; }

static int pc_of(const Warp *w, const Instr *in) { return (int)(in - w->cluster->kernel->code.at); }

static void watch_row(SimKernel *kernel, uint32_t index) {
    if (!kernel->watch_of_row[index]) kernel->watch_of_row[index] = ++kernel->watch_count;
}

static int register_arguments(const Instr *in) { return in->flag ? 2 : 1; }

void sim_find_watched(Arena *arena, SimKernel *kernel) {
    enum { COPY_PASSES = 4 }; /* a longer backward chain of moves merely goes unchecked */
    uint32_t *watch = kernel->watch_of_row = NEW_ARRAY(arena, uint32_t, kernel->rows);
    EACH (in, kernel->code)
        for (int i = 0; in->run == multiply && i < in->first[register_arguments(in)]; i++)
            if (in->op[i].kind == OPERAND_REGISTER) watch_row(kernel, in->op[i].lo);
    if (!kernel->watch_count) return;
    for (int pass = 0; pass < COPY_PASSES; pass++)
        EACH (in, kernel->code)
            if (in->is_copy && watch[in->op[1].lo]) watch_row(kernel, in->op[0].lo);
    EACH (in, kernel->code)
        for (int i = 0; in->run != multiply && i < in->first[MAX_ARGS]; i++) in->watched |= watch[in->op[i].lo] != 0;
}

/* Registers that nothing watches share entry 0, which stays idle. */
static struct SimWatch *watch_of(Warp *w, const SimOperand *op) {
    const SimKernel *kernel = w->cluster->kernel;
    if (!w->watches) w->watches = NEW_ARRAY(&w->cluster->arena, struct SimWatch, kernel->watch_count + 1);
    return &w->watches[kernel->watch_of_row[op->lo]];
}

static _Noreturn void report_register(Warp *w, const char *problem, int other, const char *note) {
    const SimKernel *kernel = w->cluster->kernel;
    const Instr *in = &kernel->code.at[other];
    sim_report(w, "%s\n  note: %s: %s `%s` (PTX line %d)", problem, sim_place(kernel, in).text, note, in->spelling,
               in->ptx_line);
}

/* ptxas removes moves between virtual registers, so a move hands an accumulator's state on instead of using it. */
void sim_check_watched(Warp *w, const Instr *in) {
    for (int i = 0; i < in->first[MAX_ARGS]; i++) {
        const struct SimWatch *watch = watch_of(w, &in->op[i]);
        if (watch->group > w->wgmma_done && (watch->accumulates ? !in->is_copy : in->op[i].written))
            report_register(
                w,
                watch->accumulates
                    ? "register in flight: this uses an accumulator before a wgmma.wait_group covers its product"
                    : "register in flight: this overwrites an A operand before a wgmma.wait_group covers its product",
                watch->user, "the product is");
    }
    for (int i = 0; i < in->first[MAX_ARGS] && in->op[i].written; i++) {
        struct SimWatch *watch = watch_of(w, &in->op[i]);
        if (watch == w->watches) continue;
        *watch = in->is_copy ? *watch_of(w, &in->op[1])
                             : (struct SimWatch){.written = w->wgmma_fences + 1, .writer = pc_of(w, in)};
        if (!watch->accumulates) watch->group = 0;
    }
}

static void claim_registers(Warp *w, const Instr *in) {
    if (!w->wgmma_fences) sim_report(w, "missing wgmma.fence: one must come before a warp's first product");
    for (int i = 0; i < in->first[register_arguments(in)]; i++) {
        struct SimWatch *watch = watch_of(w, &in->op[i]);
        bool accumulates = i < in->first[1];
        if (watch == w->watches) continue;
        if (watch->written > w->wgmma_fences)
            report_register(w, "missing wgmma.fence: a register of this product was written since the last one",
                            watch->writer, "the write is");
        if (watch->group > w->wgmma_done && watch->accumulates != accumulates)
            report_register(w, "register in flight: another product is using a register of this one", watch->user,
                            "that product is");
        *watch = (struct SimWatch){committed(w) + 1, .user = pc_of(w, in), .accumulates = accumulates};
    }
}

static uint64_t uniform(Warp *w, const SimOperand *op, uint64_t mask) {
    uint64_t value = value_of(w, op, 0), differences = 0;
    FOR_LANES (l) differences |= value_of(w, op, l) ^ value;
    if (differences & mask) sim_report(w, "the lanes disagree about a descriptor or about whether to accumulate");
    return value & mask;
}

static SharedMatrix described(Warp *w, const SimOperand *op, SimType type, bool mn_major) {
    SharedMatrix matrix = sim_shared_matrix(uniform(w, op, ~0ULL));
    matrix.type = type;
    matrix.chunk_elements = 128 / sim_types[type].bits;
    matrix.mn_major = mn_major;
    return matrix;
}

/* in->flag says that A is in registers. Optional operands: negate A, negate B, then transpose A (if shared) and B. */
static void multiply(Warp *w, const Instr *in) {
    Product p = sim_product(w->cluster, 16, in->n, in->k);
    Access access = sim_access(w, ANY_LANE, READS | ASYNC_PROXY);
    access.record.actor = sim_queue(leader(w), QUEUE_WGMMA)->actor;
    access.record.time = committed(w) + 1;
    if (w->cluster->checked) claim_registers(w, in);
    if (in->flag) {
        sim_read_a_fragment(w, arg(in, 1), in->type_a, sim_types[in->type_a].bits, &p);
    } else {
        SharedMatrix a = described(w, arg(in, 1), in->type_a, arg(in, 6)->value);
        sim_read_matrix(&access, w->cta, &a, 16 * (w->index % 4), 16, p.a, p.k, 1);
    }
    SharedMatrix b = described(w, arg(in, 2), in->type_b, arg(in, in->flag ? 6 : 7)->value);
    sim_read_matrix(&access, w->cta, &b, 0, p.n, p.b, 1, p.n);
    if ((arg(in, 4)->value < 0) != (arg(in, 5)->value < 0))
        for (int i = 0; i < p.m * p.k; i++) p.a[i] = -p.a[i];
    if (uniform(w, arg(in, 3), 1) ^ arg(in, 3)->negated) sim_read_accumulator(w, in->op, in->type, &p);
    else memset(p.d, 0, sizeof(double) * p.m * p.n);
    sim_multiply(&p);
    sim_write_accumulator(w, in->op, in->type, in->saturate, &p);
}

static void decode_multiply(Decoder *d) {
    Instr *in = d->in;
    int shape[3];
    sim_require(d, sim_take_numbers(d, "m%dn%dk%d", 3, shape), "it lacks a shape");
    in->n = shape[1], in->k = shape[2];
    in->type = sim_take_type(d);
    in->type_a = sim_take_type(d);
    in->type_b = sim_take_type(d);
    in->saturate = sim_take(d, "satfinite");
    in->flag = arg_size(in, 1) == 4;
    int bits = sim_types[in->type_a].bits;
    bool is_float = sim_types[in->type_a].kind == KIND_FLOAT;
    sim_operands(d, !is_float ? "DSss" : bits != 16 ? "DSssii" : in->flag ? "DSssiii" : "DSssiiii");
    sim_require(d, shape[0] == 64 && in->n && in->n % 8 == 0 && in->n <= MAX_N && in->k * bits == 256,
                "it does not know that shape");
    sim_require(d,
                bits >= 8 && sim_types[in->type_b].bits == bits &&
                    (is_float ? in->type == T_F32 || in->type == T_F16 : in->type == T_S32),
                "its types do not go together");
    sim_require(d, arg_size(in, 0) == in->n / (in->type == T_F16 ? 4 : 2) && (in->flag || arg_size(in, 1) == 1),
                "its registers do not fit its shape");
}

static void fence(Warp *w, const Instr *in) { (void)in, w->wgmma_fences++; }

static void commit(Warp *w, const Instr *in) { (void)in, w->queues[QUEUE_WGMMA].issued++, w->cluster->events++; }

/* A group ends only when all four warps have issued their parts of it. */
static void wait(Warp *w, const Instr *in) {
    Warp *group = leader(w);
    int64_t last = committed(w) - MIN(MAX(in->op->value, 0), committed(w));
    for (int i = 0; i < 4; i++) {
        if (committed(&group[i]) >= last) continue;
        sim_block(w, w->mask, "waits for warp %d to commit the same wgmma group", group[i].index);
        return;
    }
    w->wgmma_done = MAX(w->wgmma_done, last);
    sim_learn(w->clock, sim_queue(group, QUEUE_WGMMA)->actor, last);
}

const SimOpcode sim_wgmma_opcodes[] = {
    {"wgmma.mma_async", decode_multiply, multiply, NULL, "sync|aligned", GATHER_ALL},
    {"wgmma.fence", NULL, fence, "", "sync|aligned", GATHER_ALL},
    {"wgmma.commit_group", NULL, commit, "", "sync|aligned", GATHER_ALL},
    {"wgmma.wait_group", NULL, wait, "i", "sync|aligned", GATHER_ALL},
    {0},
};
