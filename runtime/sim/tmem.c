/* Tensor memory: allocation, tcgen05.ld and tcgen05.st, and the waits and fences around them.
 * Accesses to it are ordered by a warp's tensor_clock, which only the two tcgen05 fences connect to its ordinary one.
 */
#include "runtime/sim/machine.h"

enum { UNIT = 32 }; /* columns to a bit of tmem_owned */

void sim_decode_cta_group(Decoder *d) {
    d->in->detail = sim_take(d, "cta_group::1|cta_group::2");
    sim_require(d, d->in->detail, "it lacks a CTA group");
    d->kernel->uses_tensor_memory = true;
}

Cta *sim_group_cta(Warp *w, int group, int index) {
    if (group == 1) return w->cta;
    if ((w->cta->rank | 1) >= (uint32_t)w->cluster->cta_count) sim_report(w, "this CTA has no partner in its cluster");
    Cta *cta = &w->cluster->ctas[(w->cta->rank & ~1U) + index];
    if (!cta->live_warps) sim_report(w, "the CTA of rank %u exits while this still needs it", cta->rank);
    return cta;
}

Access sim_tensor_access(Warp *w, QueueKind kind, AccessFlags flags) {
    Access access = sim_queued_access(w, kind, ANY_LANE, flags);
    access.clock = w->tensor_clock;
    if (kind == QUEUE_TENSOR) access.in_order = access.record.actor;
    return access;
}

void sim_use_tmem(const Access *access, Cta *cta, int lane, int lanes, int column, int columns) {
    if (lane % 16 || lane + lanes > TMEM_LANES || column + columns > TMEM_COLUMNS ||
        low_bits((column + columns + UNIT - 1) / UNIT) & ~low_bits(column / UNIT) & ~cta->tmem_owned)
        sim_report(access->warp,
                   "out-of-bounds access to tensor memory: lanes %d to %d, columns %d to %d are not all allocated",
                   lane, lane + lanes - 1, column, column + columns - 1);
    sim_touch_tmem(access, cta, lane, lanes, column, columns);
}

static uint32_t column_count(Warp *w, const SimOperand *op) {
    uint32_t columns = row(w, op)[0];
    if (columns < UNIT || columns > TMEM_COLUMNS || columns & (columns - 1))
        sim_report(w, "%u is not a power of two from 32 to 512", columns);
    return columns;
}

/* Takes the highest free columns, so that code which assumes address 0 fails. */
static void allocate(Warp *w, const Instr *in) {
    Cta *cta = w->cta;
    uint32_t columns = column_count(w, &in->op[1]), units = low_bits(columns / UNIT);
    if (cta->tmem_relinquished) sim_report(w, "the CTA has given up its permit to allocate");
    if (cta->tmem_last_columns && columns > cta->tmem_last_columns)
        sim_report(w, "an allocation may not be larger than the CTA's previous one");
    int column = TMEM_COLUMNS - columns;
    while (column >= 0 && cta->tmem_owned & units << column / UNIT) column -= columns;
    if (column < 0) {
        sim_block(w, w->mask, "waits for %u free columns of tensor memory", columns);
        return;
    }
    cta->tmem_owned |= units << column / UNIT;
    cta->tmem_last_columns = columns;
    cta->tmem_allocated_at = in;
    for (int lane = 0; lane < TMEM_LANES; lane++) memset(&cta->tmem[lane][column], 0xFF, columns * sizeof(uint32_t));
    for (int block = 0; block < TMEM_LANES / 16; block++)
        memset(&cta->tmem_cells[block][column], 0, columns * sizeof(Cell));
    Place slot = sim_locate(w, SPACE_SHARED, (uint32_t)address_of(w, in->op, 0), 4, 4);
    Access access = sim_access(w, ANY_LANE, WRITES);
    sim_touch(&access, slot, 4);
    memcpy(slot.bytes, &column, 4);
}

/* Freeing counts as a write, so every use must have ended. */
static void deallocate(Warp *w, const Instr *in) {
    uint32_t address = row(w, in->op)[0], columns = column_count(w, &in->op[1]);
    if (address % UNIT || address >> 16) sim_report(w, "%#x is not an address that tcgen05.alloc gave", address);
    sim_join(w->cluster, w->tensor_clock, w->clock);
    Access access = sim_access(w, ANY_LANE, WRITES);
    access.clock = w->tensor_clock;
    sim_use_tmem(&access, w->cta, 0, TMEM_LANES, (int)address, (int)columns);
    w->cta->tmem_owned &= ~(low_bits(columns / UNIT) << address / UNIT);
}

static void relinquish(Warp *w, const Instr *in) { (void)in, w->cta->tmem_relinquished = true; }

enum { SHAPE_32x32 = 1, SHAPE_16x32x2, SHAPE_16x64, SHAPE_16x128, SHAPE_16x256 };

typedef struct {
    int lane, column;
} Position;

/* Where register i of thread t lies, apart from the second half's offset in .16x32bx2. */
static inline Position position(int shape, int t, int i) {
    switch (shape) {
    case SHAPE_32x32: return (Position){t, i};
    case SHAPE_16x32x2: return (Position){t % 16, i};
    case SHAPE_16x64: return (Position){t / 4 + 8 * (t % 2), 2 * i + t / 2 % 2};
    case SHAPE_16x128: return (Position){t / 4 + 8 * (i % 2), 4 * (i / 2) + t % 4};
    default: return (Position){t / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (t % 4) + i % 2};
    }
}

/* in->mode is the shape, n the registers, m the offset of .16x32bx2, and flag says that a register is two columns. */
static void move_registers(Warp *w, const Instr *in) {
    bool loads = in->op->written;
    const SimOperand *registers = arg(in, loads ? 0 : in->args - 1), *address = arg(in, loads);
    uint32_t base = address_of(w, address, 0);
    FOR_LANES (l)
        if ((uint32_t)address_of(w, address, l) != base)
            sim_report(w, "the lanes disagree about the tensor-memory address");
    int top = (int)(base >> 16), left = (int)(base & 0xFFFF), lanes = in->mode == SHAPE_32x32 ? 32 : 16,
        width = 1 + in->flag;
    if (top / 32 != w->index % 4 || top % lanes)
        sim_report(w, "this warp reaches only lanes %d to %d of tensor memory, not %d from %d on", w->index % 4 * 32,
                   w->index % 4 * 32 + 31, lanes, top);
    int columns = width * (position(in->mode, 31, in->n - 1).column + 1);
    Access access = sim_tensor_access(w, loads ? QUEUE_TMEM_LOAD : QUEUE_TMEM_STORE, loads ? READS : WRITES);
    sim_use_tmem(&access, w->cta, top, lanes, left, columns);
    if (in->m) sim_use_tmem(&access, w->cta, top, lanes, left + in->m, columns);
    for (int i = 0; i < in->n; i++) {
        uint32_t *values = row(w, &registers[i]);
        FOR_LANES (t) {
            Position at = position(in->mode, t, i);
            uint32_t *cell = &w->cta->tmem[top + at.lane][left + width * at.column + t / 16 * in->m];
            if (loads) values[t] = in->flag ? (cell[0] & 0xFFFF) | cell[1] << 16 : cell[0];
            else if (in->flag) cell[0] = values[t] & 0xFFFF, cell[1] = values[t] >> 16;
            else cell[0] = values[t];
        }
    }
}

static void decode_move(Decoder *d) {
    Instr *in = d->in;
    bool loads = !d->bracketed[0];
    int repeats[3];
    in->mode = sim_take(d, "32x32b|16x32bx2|16x64b|16x128b|16x256b");
    in->flag = sim_take(d, loads ? "pack::16b" : "unpack::16b");
    sim_require(d, in->mode && sim_take_numbers(d, "x%d", 1, repeats), "it needs a shape and a count");
    in->n = repeats[0] << MAX(in->mode - SHAPE_16x64, 0);
    bool halves = in->mode == SHAPE_16x32x2;
    sim_operands(d, loads ? (halves ? "Dai" : "Da") : halves ? "aiS" : "aS");
    if (halves) in->m = (int)(arg(in, loads ? 2 : 1)->value & 0xFFFF);
    sim_require(d, arg_size(in, loads ? 0 : in->args - 1) == in->n, "its registers do not fit its shape");
    d->kernel->uses_tensor_memory = true;
}

static void wait(Warp *w, const Instr *in) {
    const Queue *queue = sim_queue(w, in->mode);
    sim_learn(w->tensor_clock, queue->actor, queue->issued);
}

static void fence(Warp *w, const Instr *in) {
    if (in->flag) sim_join(w->cluster, w->tensor_clock, w->clock);
    else sim_join(w->cluster, w->clock, w->tensor_clock);
}

/* in->mode is the queue to wait for, and in->flag marks the fence that comes after a barrier. */
static void decode_ordering(Decoder *d) {
    d->in->mode = strstr(d->opcode->name, "::ld") ? QUEUE_TMEM_LOAD : QUEUE_TMEM_STORE;
    d->in->flag = strstr(d->opcode->name, "::after");
    d->kernel->uses_tensor_memory = true;
}

#define WARP_WIDE "sync|aligned|shared::cta|b32", GATHER_ALL

const SimOpcode sim_tmem_opcodes[] = {
    {"tcgen05.alloc", sim_decode_cta_group, allocate, "as", WARP_WIDE},
    {"tcgen05.dealloc", sim_decode_cta_group, deallocate, "ss", WARP_WIDE},
    {"tcgen05.relinquish_alloc_permit", sim_decode_cta_group, relinquish, "", WARP_WIDE},
    {"tcgen05.ld", decode_move, move_registers, NULL, WARP_WIDE},
    {"tcgen05.st", decode_move, move_registers, NULL, WARP_WIDE},
    {"tcgen05.wait::ld", decode_ordering, wait, "", WARP_WIDE},
    {"tcgen05.wait::st", decode_ordering, wait, "", WARP_WIDE},
    {"tcgen05.fence::before_thread_sync", decode_ordering, fence, ""},
    {"tcgen05.fence::after_thread_sync", decode_ordering, fence, ""},
    {0},
};
