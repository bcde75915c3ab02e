/* What is known about an integer value: its bounds, and its runs and divisors along each axis. Both analyses look
 * back a bounded distance and remember their answers, so a pass that asks in program order sees whole chains. */
#include "passes/lower.h"

enum { MAX_DEPTH = 40 };
typedef __int128 Wide;

static Range range_of_type(Elem elem) {
    int bits = elem == ELEM_BOOL ? 1 : elem_bits(elem);
    if (bits == 64 || elem_is_float(elem)) return (Range){INT64_MIN, INT64_MAX};
    int64_t half = INT64_C(1) << (bits - 1);
    return elem_is_signed(elem) ? (Range){-half, half - 1} : (Range){0, 2 * half - 1};
}

static Range range_at(Lowering *l, Value *value, int depth);

static Range range_or_wrapped(Wide lo, Wide hi, Range whole) {
    return lo >= whole.lo && hi <= whole.hi ? (Range){(int64_t)lo, (int64_t)hi} : whole;
}

static Range range_of_binary(const Op *op, Range a, Range b, Range whole) {
    if (op->attrs.natural) a.lo = MAX(a.lo, 0), b.lo = MAX(b.lo, 1), b.hi = MAX(b.hi, 1);
    switch (op->kind) {
    case OP_ADD: return range_or_wrapped((Wide)a.lo + b.lo, (Wide)a.hi + b.hi, whole);
    case OP_SUB: return range_or_wrapped((Wide)a.lo - b.hi, (Wide)a.hi - b.lo, whole);
    case OP_MUL: {
        Wide p = (Wide)a.lo * b.lo, q = (Wide)a.lo * b.hi, r = (Wide)a.hi * b.lo, s = (Wide)a.hi * b.hi;
        return range_or_wrapped(MIN(MIN(p, q), MIN(r, s)), MAX(MAX(p, q), MAX(r, s)), whole);
    }
    case OP_MIN: return (Range){MIN(a.lo, b.lo), MIN(a.hi, b.hi)};
    case OP_MAX: return (Range){MAX(a.lo, b.lo), MAX(a.hi, b.hi)};
    case OP_FLOORDIV:
        if (b.lo < 0) return whole;
        return (Range){MIN(0, floor_div(a.lo, MAX(b.lo, 1))), MAX(0, floor_div(a.hi, MAX(b.lo, 1)))};
    case OP_MOD: return b.lo < 0 ? whole : (Range){0, MAX(0, a.lo >= 0 ? MIN(a.hi, b.hi - 1) : b.hi - 1)};
    case OP_AND: return b.lo >= 0 ? (Range){0, b.hi} : whole;
    case OP_SHR: return a.lo >= 0 ? (Range){0, a.hi} : whole;
    default: return whole;
    }
}

static Range range_compute(Lowering *l, Value *value, int depth) {
    Range whole = range_of_type(value->type.elem);
    const Op *op = value->op;
    if (elem_is_float(value->type.elem) || value->type.elem == ELEM_U64 || depth > MAX_DEPTH) return whole;
    if (value->block && value->index) return whole;
#define OPERAND(i) range_at(l, op->operands.at[i], depth + 1)
    if (value->block) {
        /* A CTA that only keeps its cluster company runs the body past the clause's end. */
        int company = op->kind == OP_PARALLEL ? l->schedule->loops[op->attrs.loop->index].cluster - 1 : 0;
        Wide end = MAX(OPERAND(LOOP_HI).hi, OPERAND(LOOP_LO).lo + (Wide)1) + (Wide)company * OPERAND(LOOP_STEP).hi;
        return (Range){OPERAND(LOOP_LO).lo, (int64_t)MIN(end - 1, INT64_MAX)};
    }
    switch (op->kind) {
    case OP_CONST: return (Range){op->attrs.number.i, op->attrs.number.i};
    case OP_DIM: return (Range){0, op->attrs.dim->narrow ? NARROW_DIM : INT64_MAX};
    case OP_IOTA: return (Range){0, value->type.lens[0].size - 1};
    case OP_CLUSTER_ID: return (Range){0, MAX_ITEMS - 1};
    case OP_CLUSTERS: return (Range){1, MAX_ITEMS};
    case OP_RANK:
    case OP_TEAM:
    case OP_WARP: return (Range){0, 31};
    case OP_VIEW:
    case OP_SLICE:
    case OP_RESHAPE: return OPERAND(0);
    case OP_CAST: {
        Elem from = op->operands.at[0]->type.elem;
        bool keeps = !elem_is_float(from) && from != ELEM_U64 && value->type.elem != ELEM_BOOL;
        return keeps ? range_or_wrapped(OPERAND(0).lo, OPERAND(0).hi, whole) : whole;
    }
    case OP_SELECT: return (Range){MIN(OPERAND(1).lo, OPERAND(2).lo), MAX(OPERAND(1).hi, OPERAND(2).hi)};
    default: break;
    }
    bool binary = op_has(op, ELEMENTWISE) && !op_has(op, COMPARES) && op->operands.count == 2;
    return binary ? range_of_binary(op, OPERAND(0), OPERAND(1), whole) : whole;
#undef OPERAND
}

static Range range_at(Lowering *l, Value *value, int depth) {
    const Range *known = table_get(&l->ranges, value);
    if (known) return *known;
    Range range = range_compute(l, value, depth);
    table_set(l, &l->ranges, value, arena_copy(l->arena, &range, sizeof range));
    return range;
}

Range range_of(Lowering *l, Value *value) { return range_at(l, value, 0); }

static AxisFacts facts_at(Lowering *l, Value *value, int axis, int depth);

static int64_t longer_run(int64_t a, int64_t b) { return a && b ? MAX(a, b) : 0; }

/* A divisor of the values at the start of each run of `run`. */
static int64_t multiple_every(AxisFacts facts, int64_t run) {
    bool at_starts = facts.contiguous ? run % facts.contiguous == 0 : run == 0;
    return at_starts ? facts.multiple : gcd(facts.multiple, gcd(run, facts.contiguous));
}

/* The runs over which `counting` climbs without crossing a multiple of `step`. */
static int64_t run_between(AxisFacts counting, int64_t step) {
    return gcd(gcd(counting.contiguous, counting.multiple), step);
}

static AxisFacts facts_of_binary(const Op *op, AxisFacts a, AxisFacts b, AxisFacts facts) {
    int64_t every_a = multiple_every(a, 1), every_b = multiple_every(b, 1), divisor = 0;
    bool by_constant = value_is_int(op->operands.at[1], &divisor) && divisor > 0;
    switch (op->kind) {
    case OP_ADD: facts.contiguous = gcd(a.constant, b.contiguous); /* fall through */
    case OP_SUB:
        facts.contiguous = longer_run(facts.contiguous, gcd(a.contiguous, b.constant));
        facts.multiple = gcd(multiple_every(a, facts.contiguous), multiple_every(b, facts.contiguous));
        break;
    case OP_MUL:
        if (__builtin_mul_overflow(every_a, every_b, &facts.multiple)) facts.multiple = every_a;
        break;
    case OP_MIN:
    case OP_MAX: facts.multiple = gcd(every_a, every_b); break;
    case OP_FLOORDIV:
        if (!by_constant) break;
        facts.constant = longer_run(facts.constant, run_between(a, divisor));
        if (every_a % divisor == 0) facts.multiple = every_a / divisor;
        break;
    case OP_MOD:
        if (!by_constant) break;
        facts.contiguous = run_between(a, divisor);
        facts.multiple = gcd(multiple_every(a, facts.contiguous), divisor);
        break;
    case OP_LT: facts.constant = longer_run(facts.constant, gcd(run_between(a, every_b), b.constant)); break;
    case OP_LE: facts.constant = longer_run(facts.constant, gcd(run_between(b, every_a), a.constant)); break;
    default: break;
    }
    return facts;
}

static AxisFacts facts_of_op(Lowering *l, Value *value, int axis, int depth) {
    AxisFacts facts = {1, value->type.rank != 0, 1};
    const Op *op = value->op;
#define OPERAND(i, along) facts_at(l, op->operands.at[i], along, depth + 1)
    if (value->block) {
        if (!value->index) facts.multiple = gcd(OPERAND(LOOP_LO, 0).multiple, OPERAND(LOOP_STEP, 0).multiple);
        return facts;
    }
    if (op->kind == OP_IOTA) return (AxisFacts){value->type.elem != ELEM_I64, 1, value->type.elem != ELEM_I64};
    if (op->kind == OP_CONST && elem_is_signed(value->type.elem)) facts.multiple = gcd(op->attrs.number.i, 0);
    if (op->kind == OP_DIM) facts.multiple = MAX(1, op->attrs.dim->multiple);
    const Op *scaling =
        op->kind == OP_CAST && value->type.elem == ELEM_I64 ? value_op(op->operands.at[0], OP_MUL) : NULL;
    int64_t factor; /* a narrower product may have wrapped, which only a power of two survives */
    if (scaling && value_is_int(scaling->operands.at[1], &factor) && factor > 0) facts.multiple = factor & -factor;
    if (op->kind == OP_VIEW) {
        int source = value->type.rank ? op->attrs.axes.at[axis] : NO_AXIS;
        return source == NO_AXIS ? (AxisFacts){1, 0, multiple_every(OPERAND(0, 0), 1)} : OPERAND(0, source);
    }
    if (!op_has(op, ELEMENTWISE) && op->kind != OP_LOAD) return facts;
    facts.constant = 0;
    for (int i = 0; i < op->operands.count; i++) facts.constant = gcd(facts.constant, OPERAND(i, axis).constant);
    if (op->kind == OP_SELECT && value->type.elem == ELEM_I64)
        facts.multiple = gcd(multiple_every(OPERAND(1, axis), 1), multiple_every(OPERAND(2, axis), 1));
    if (op->kind == OP_LOAD || op->operands.count != 2 || op->operands.at[0]->type.elem != ELEM_I64) return facts;
    return facts_of_binary(op, OPERAND(0, axis), OPERAND(1, axis), facts);
#undef OPERAND
}

static AxisFacts facts_at(Lowering *l, Value *value, int axis, int depth) {
    int key[] = {value->id, value->type.rank ? axis : 0};
    const AxisFacts *known = map_get(&l->axis_facts, key, sizeof key);
    if (known) return *known;
    AxisFacts facts =
        depth > MAX_DEPTH ? (AxisFacts){1, value->type.rank != 0, 1} : facts_of_op(l, value, key[1], depth);
    Range range = range_of(l, value);
    if (range.lo == INT64_MIN && range.hi == INT64_MAX)
        facts.multiple &= -facts.multiple; /* only these survive a wrap */
    *map_slot(l->arena, &l->axis_facts, key, sizeof key) = arena_copy(l->arena, &facts, sizeof facts);
    return facts;
}

AxisFacts axis_facts(Lowering *l, Value *value, int axis) { return facts_at(l, value, axis, 0); }

int64_t multiple_of(Lowering *l, Value *value) { return multiple_every(axis_facts(l, value, 0), 1); }
