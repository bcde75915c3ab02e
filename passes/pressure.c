/* Counts the registers that each role of finished TIR needs at its busiest point, and moves spare ones to a role that
 * is short. A schedule that is still short is marked, so that another can be preferred.
 *
 * The count is a walk backwards. A deferred value keeps its operands alive, and a slice only its share of the source.
 * ptxas works through a run of elementwise ops a register at a time, so nothing is counted inside one, only at its
 * ends. */
#include "passes/holdings.h"

enum {
    MAX_THREAD_OPERATIONS = 250000,
    WHOLE = 1 << 12, /* shares of a value are counted in these parts */
    /* Addresses, ring positions and temporaries, as fitted to `ptxas -v`. */
    WORKING_REGISTERS = 12,
    OLDER_WORKING_REGISTERS = 22,
    DIVISION_REGISTERS = 24, /* of the routine that ptxas calls for 64 bits */
    MOST_ADDRESSES = 96,
    ROOMY_REGISTERS = 128,
    REGISTER_STEP = 8, /* of setmaxnreg */
};

typedef struct {
    Value *value;
    int share;
} Demand;

typedef struct {
    Lowering *l;
    bool older; /* ptxas needs more before TMA: it has fewer uniform registers, and interleaves runs less thriftily */
    bool newer; /* for Blackwell, it starts more work early */
    const Holdings *all;
    VEC(Demand) pending, undo; /* `undo` holds the shares that were live before each change */
    int strips, addresses;     /* of the block being counted: sums that it starts, and words that its loads hold */
    int64_t now, peak;         /* in parts of a register */
    Span peak_span;
} Pressure;

static void set_live(Pressure *p, Value *value, int share) {
    Holding *h = holding(p->all, value);
    if (!h->deferred) p->now += (int64_t)(share - h->live) * h->words;
    h->live = share;
}

static void change_live(Pressure *p, Value *value, int share) {
    PUSH(p->l->arena, p->undo, {value, holding(p->all, value)->live});
    set_live(p, value, share);
}

static void demand(Pressure *p, Value *first, int share) {
    PUSH(p->l->arena, p->pending, {first, share});
    while (p->pending.count) {
        Demand next = p->pending.at[--p->pending.count];
        const Holding *h = holding(p->all, next.value);
        const Op *op = next.value->op;
        int more = MIN(next.share, WHOLE - h->live);
        if (!more) continue;
        change_live(p, next.value, h->live + more);
        if (!h->deferred) continue;
        if (op->kind == OP_SLICE)
            more = (int)ceil_div(more * type_elements(&next.value->type), type_elements(&op->operands.at[0]->type));
        EACH (operand, op->operands) PUSH(p->l->arena, p->pending, {*operand, (*operand)->type.rank ? more : WHOLE});
    }
}

static void end_lives(Pressure *p, Values values) {
    EACH (value, values) change_live(p, *value, 0);
}

static void note_peak(Pressure *p, const Op *op, int extra_words) {
    int64_t here = p->now + (int64_t)(extra_words + p->addresses) * WHOLE;
    if (here <= p->peak) return;
    p->peak = here;
    if (op->span.line) p->peak_span = op->span;
}

static void count_block(Pressure *p, const Block *block);

/* What a loop reads from outside stays alive all through it. */
static void count_loop(Pressure *p, const Op *loop) {
    end_lives(p, loop->results);
    WALK (op, loop->blocks[0])
        EACH (operand, op->operands)
            if ((*operand)->op->order < loop->order) demand(p, *operand, WHOLE);
    demand(p, loop_index(loop), WHOLE);
    demand(p, loop->operands.at[LOOP_HI], WHOLE);
    count_block(p, loop->blocks[0]);
    end_lives(p, loop->blocks[0]->args);
}

/* Both branches start from what is alive after them, and whatever either needs is alive before. */
static void count_branches(Pressure *p, const Op *branch) {
    end_lives(p, branch->results);
    int mark = p->undo.count;
    count_block(p, branch->blocks[1]);
    VEC(Demand) needed = {0};
    for (int i = mark; i < p->undo.count; i++)
        if (holding(p->all, p->undo.at[i].value)->live)
            PUSH(p->l->arena, needed, {p->undo.at[i].value, holding(p->all, p->undo.at[i].value)->live});
    while (p->undo.count > mark) {
        Demand before = p->undo.at[--p->undo.count];
        set_live(p, before.value, before.share);
    }
    count_block(p, branch->blocks[0]);
    EACH (need, needed)
        if (need->share > holding(p->all, need->value)->live) change_live(p, need->value, need->share);
}

/* A product by FMA holds four words of each of its rows and columns. */
static int fma_words(const Op *mma) {
    const Value *sum = op_result(mma);
    return 4 * (count_words(sum, 1) + count_words(sum, 2)) / MAX(1, elem_bits(sum->type.elem) / 32);
}

/* An fp8 product is often cut into strips, and ptxas starts one strip's sum before it has added up the last. Beside
 * tensor memory, mma.sync has no fp8, so ptxas widens the fragments. With WGMMA, only small tiles come here. */
static int fp8_words(const Pressure *p, const Op *mma) {
    if (target_has(p->l->target, CAP_WGMMA) || !atom_takes(mma->attrs.atom, ELEM_E4M3)) return 0;
    int words = 0;
    for (int side = 0; target_has(p->l->target, CAP_UMMA) && side < 2; side++)
        words += 3 * holding(p->all, mma->operands.at[side])->words;
    return words + (p->strips > 1 ? holding(p->all, op_result(mma))->words * 5 / 4 : 0);
}

/* ptxas makes the descriptors of an operand that stays in its place before the loop, and keeps them all. */
static int descriptor_words(const Op *mma) {
    int words = 0, steps = mma->operands.at[0]->type.lens[1].size / mma->attrs.atom->k;
    for (int side = 0; side < 2; side++) {
        const Value *window = mma->operands.at[side];
        const Op *wait = value_op(window->op->operands.at[0], OP_WAIT);
        int pieces = (int)ceil_div(window->type.lens[side].size, side ? UMMA_COLUMNS : TENSOR_LANES);
        if (!wait || wait->parent != mma->parent) words += 2 * steps * pieces;
    }
    return words;
}

static int product_words(const Pressure *p, const Op *mma) {
    switch (mma->attrs.atom->family) {
    case FAMILY_FMA: return fma_words(mma);
    case FAMILY_SYNC: return fp8_words(p, mma);
    case FAMILY_UMMA: return descriptor_words(mma);
    default: return 0;
    }
}

/* Such a conversion is slow, so ptxas has all its operands ready first, and theirs too. */
static bool floats_wide_integers(const Op *op) {
    const Type *from = op->kind == OP_CAST ? &op->operands.at[0]->type : NULL;
    return from && from->rank && elem_bits(from->elem) == 64 && !elem_is_float(from->elem) &&
           elem_is_float(op_result(op)->type.elem);
}

/* Where a loop loads its own operands, ptxas may keep about a word for each access all through it. */
static void survey_block(Pressure *p, const Block *block) {
    int accesses = 0, products = p->strips = 0;
    EACH_OP (op, block) {
        products += op->kind == OP_MMA || op->kind == OP_TENSOR_MMA;
        p->strips += op->kind == OP_MMA && op->operands.count == 2;
        if (op->kind == OP_LOAD && op_result(op)->type.rank)
            accesses += layout_count(op_result(op)->type.layout, UNIT_REGISTER) / MAX(1, op->attrs.vector);
    }
    if (products && op_is_sequential(block->owner) && p->newer)
        p->addresses = MIN(accesses + accesses / 4, MOST_ADDRESSES);
}

static void count_block(Pressure *p, const Block *block) {
    int outer_strips = p->strips, outer_addresses = p->addresses;
    survey_block(p, block);
    EACH_OP_REVERSED (op, block) {
        if (op->kind == OP_ROLE) continue;
        bool deferred = op->results.count && holding(p->all, op_result(op))->deferred;
        bool pins_order =
            !deferred && (!op_has(op, ELEMENTWISE) || p->older) && (op->operands.count || !op_has(op, PURE));
        if (pins_order) note_peak(p, op, op->attrs.atom ? product_words(p, op) : 0);
        if (op->kind == OP_FOR) count_loop(p, op);
        else if (op->kind == OP_IF) count_branches(p, op);
        else end_lives(p, op->results);
        if (op_divides_slowly(op) && op_result(op)->type.rank && elem_bits(op_result(op)->type.elem) == 64)
            note_peak(p, op, DIVISION_REGISTERS);
        /* ptxas starts loads from global memory early, however short it is of registers. */
        if (deferred && op->kind == OP_LOAD) note_peak(p, op, holding(p->all, op_result(op))->words / 2);
        if (p->newer && floats_wide_integers(op)) note_peak(p, op, 2 * holding(p->all, op->operands.at[0])->words);
        if (deferred) continue;
        EACH (operand, op->operands) demand(p, *operand, WHOLE);
        /* A product in flight still reads its A. */
        for (int i = 0; op->kind == OP_AWAIT && i < op->operands.count; i++)
            for (const Op *mma = value_op(op->operands.at[i], OP_MMA); mma;
                 mma = mma->operands.count > 2 ? value_op(mma->operands.at[2], OP_MMA) : NULL)
                demand(p, mma->operands.at[0], WHOLE);
        if (pins_order) note_peak(p, op, 0);
    }
    p->strips = outer_strips, p->addresses = outer_addresses;
}

typedef struct {
    int registers;
    Span span;
    int wish; /* with ptxas's appetite */
} Need;

/* Of the block and of every role in it. */
static Need measure(Pressure *p, const Block *block) {
    p->peak = 0;
    p->peak_span = (Span){0};
    count_block(p, block);
    int held = (int)MIN(ceil_div(p->peak, WHOLE), INT32_MAX / 2), crowded = MAX(0, held - ROOMY_REGISTERS);
    int feeds = 0; /* asynchronous products that read registers */
    WALK (op, block)
        feeds += op->kind == OP_MMA && op->attrs.atom->family == FAMILY_WGMMA && !op->operands.at[0]->type.shared;
    /* Past half of the most that a thread can have, ptxas packs less well: above all, round two products in flight. */
    int working = p->older ? OLDER_WORKING_REGISTERS + crowded / 2
                           : WORKING_REGISTERS + (p->l->schedule->overlap ? crowded / 3
                                                  : feeds > 1             ? crowded / 8
                                                                          : 0);
    Need need = {held + working, p->peak_span, held + working + (p->newer ? count_appetite(p->all, block) : 0)};
    EACH_OP (op, block) {
        Need inner = op->kind == OP_ROLE ? measure(p, op->blocks[0]) : need;
        if (inner.registers > need.registers) need.registers = inner.registers, need.span = inner.span;
        need.wish = MAX(need.wish, inner.wish);
    }
    return need;
}

/* Each quarter of an SM holds whole warps. */
int registers_at_entry(const Kernel *kernel) {
    int resident = (int)round_up((int64_t)kernel->warps * MAX(1, kernel->ctas_per_sm), 4) * WARP_LANES;
    return MIN(THREAD_REGISTERS, SM_REGISTERS / resident / REGISTER_STEP * REGISTER_STEP);
}

/* Gives the producers what they need, the consumers all the rest that they can take, and the producers what is left. */
static void share_registers(const Kernel *kernel, Attrs *consumers, Attrs *producers, int producers_need) {
    int entry = registers_at_entry(kernel), pool = entry * (consumers->warps + producers->warps);
    int few = MIN(entry, MAX(producers->registers, (int)round_up(producers_need, REGISTER_STEP)));
    int most = (pool - few * producers->warps) / consumers->warps / REGISTER_STEP * REGISTER_STEP;
    consumers->registers = MIN(consumers->registers, most);
    int left = (pool - consumers->registers * consumers->warps) / producers->warps;
    producers->registers = MIN(entry, left / REGISTER_STEP * REGISTER_STEP);
}

static void judge(Lowering *l, Need need, int limit) {
    decide(l, need.span, "registers", arena_printf(l->arena, "about %d of %d", need.registers, limit), NULL);
    l->registers = need.registers, l->register_limit = limit; /* the consumers are judged last */
    l->risked_registers = MAX(l->risked_registers, need.wish - limit);
    if (need.registers - limit <= l->missing_registers) return;
    l->missing_registers = need.registers - limit;
    l->spill_span = need.span;
    l->spill = arena_printf(l->arena, "a thread needs about %d registers here and has %d", need.registers, limit);
}

/* Tiles are unrolled, so this is about how many instructions the kernel has. */
static bool check_length(Lowering *l) {
    int64_t length = 0;
    WALK (op, l->kernel->body) {
        const Layout *layout = op->results.count ? op_result(op)->type.layout : NULL;
        EACH (operand, op->operands)
            if (!layout || op_has(op, REDUCES)) layout = (*operand)->type.layout;
        length += renames(op) || op->kind == OP_YIELD ? 0 : layout ? layout_count(layout, UNIT_REGISTER) : 1;
        if (length <= MAX_THREAD_OPERATIONS) continue;
        l->remedy = "use smaller tiles, or a loop in place of repeated code";
        return refuse(l, op->span, "by here each thread's code has more than %d operations on elements, the limit",
                      MAX_THREAD_OPERATIONS);
    }
    return true;
}

bool count_registers(Lowering *l) {
    if (!check_length(l)) return false;
    Pressure p = {l, !target_has(l->target, CAP_TMA), target_has(l->target, CAP_FP4), plan_holdings(l)};
    Op *consumers = l->kernel->body->first;
    while (consumers && !consumers->attrs.registers) consumers = consumers->next;
    Op *producers = consumers ? consumers->next : NULL;
    if (!producers || !producers->attrs.registers) {
        judge(l, measure(&p, l->kernel->body), registers_at_entry(l->kernel));
        return true;
    }
    Need light = measure(&p, producers->blocks[0]), heavy = measure(&p, consumers->blocks[0]);
    /* Where the consumers need few, the producers need not be held tight. */
    bool roomy = heavy.registers <= consumers->attrs.registers / 2;
    /* They also get what they may want, as far as the consumers do not. */
    int spare = (consumers->attrs.registers - (int)round_up(heavy.wish, REGISTER_STEP)) * consumers->attrs.warps /
                producers->attrs.warps;
    int wanted = MIN(light.wish, (producers->attrs.registers + spare) / REGISTER_STEP * REGISTER_STEP);
    share_registers(l->kernel, &consumers->attrs, &producers->attrs, MAX(light.registers * (roomy ? 2 : 1), wanted));
    judge(l, light, producers->attrs.registers);
    judge(l, heavy, consumers->attrs.registers);
    return true;
}
