/* Addresses, and the instructions that access memory at once: loads, stores, atomics, ldmatrix and stmatrix. */
#include "runtime/sim/machine.h"

enum { MAX_POLLS = 1 << 20 };

static uint64_t window_of(SimSpace space) {
    return space <= SPACE_GLOBAL ? 0 : (uint64_t)(space == SPACE_SHARED ? SPACE_CLUSTER : space) << WINDOW_SHIFT;
}

static SimSpace space_of(uint64_t generic) {
    uint64_t window = generic >> WINDOW_SHIFT;
    return window >= SPACE_CLUSTER && window <= SPACE_PARAM ? (SimSpace)window : SPACE_GLOBAL;
}

static Place locate_shared(Warp *w, SimSpace space, uint32_t address, uint32_t bytes) {
    Cluster *c = w->cluster;
    uint32_t rank = address >> RANK_SHIFT, offset = address & low_bits(RANK_SHIFT);
    if (space == SPACE_SHARED ? rank != w->cta->rank : rank >= (uint32_t)c->cta_count)
        sim_report(w, "out-of-bounds access to shared memory: address %#x is not in this %s", address,
                   space == SPACE_SHARED ? "CTA" : "cluster");
    if (offset < SHARED_BASE || (uint64_t)offset + bytes > c->shared_end)
        sim_report(w, "out-of-bounds access to shared memory: %u bytes at byte %d of %u", bytes,
                   (int)offset - SHARED_BASE, c->shared_end - SHARED_BASE);
    Cta *cta = &c->ctas[rank];
    return (Place){cta->shared + offset, cta, offset};
}

static Place locate_in(Warp *w, uint8_t *base, uint32_t size, uint64_t address, uint32_t bytes, const char *name) {
    if (address > size || bytes > size - address)
        sim_report(w, "out-of-bounds access to %s: %u bytes at byte %lld of %u", name, bytes, (long long)address, size);
    return (Place){base + address};
}

/* Local addresses give lane 0's copy. */
Place sim_locate(Warp *w, SimSpace space, uint64_t address, uint32_t bytes, uint32_t alignment) {
    const Cluster *c = w->cluster;
    if (address & (alignment - 1))
        sim_report(w, "misaligned address: %#llx is not a multiple of %u", (unsigned long long)address, alignment);
    if (space == SPACE_GENERIC) {
        space = space_of(address);
        address -= window_of(space);
    }
    if (space == SPACE_SHARED || space == SPACE_CLUSTER) return locate_shared(w, space, address, bytes);
    if (space == SPACE_LOCAL) return locate_in(w, w->local, c->kernel->local_bytes, address, bytes, "local memory");
    if (space == SPACE_PARAM) return locate_in(w, c->params, c->kernel->param_bytes, address, bytes, "the parameters");
    uint8_t *memory = sim_global(c->sim, address, bytes);
    if (!memory)
        sim_report(w, "out-of-bounds access to global memory: %s", sim_describe_range(c->sim, address, bytes).text);
    return (Place){memory};
}

static inline Place locate_lane(Warp *w, const Instr *in, const SimOperand *op, int lane, uint32_t bytes) {
    uint64_t address = address_of(w, op, lane);
    Place place = sim_locate(w, in->space, address, bytes, bytes);
    if ((in->space == SPACE_GENERIC ? space_of(address) : in->space) == SPACE_LOCAL)
        place.bytes += (size_t)lane * w->cluster->kernel->local_bytes;
    return place;
}

static inline void touch_lane(Warp *w, int lane, Place place, uint32_t bytes, AccessFlags flags) {
    if (!place.cta) return;
    Access access = sim_access(w, lane, flags);
    sim_touch(&access, place, bytes);
}

static inline uint64_t read_bytes(const uint8_t *from, int size) {
    uint64_t value = 0;
    switch (size) {
    case 1: return *from;
    case 2: memcpy(&value, from, 2); return value;
    case 4: memcpy(&value, from, 4); return value;
    default: memcpy(&value, from, 8); return value;
    }
}

/* in->n elements of in->k bytes. in->flag marks a load that a loop may poll. */
static void load(Warp *w, const Instr *in) {
    uint64_t sign = sim_types[in->type].kind == KIND_SIGNED ? 1ULL << (8 * in->k - 1) : 0;
    if (in->flag && in->space != SPACE_SHARED && ++w->cluster->polls > MAX_POLLS)
        sim_report(
            w,
            "deadlock: this load polls memory that nothing changes\n  note: clusters run one after another, since a GPU need not run them together");
    FOR_BITS (l, w->mask) {
        Place place = locate_lane(w, in, arg(in, 1), l, in->n * in->k);
        touch_lane(w, l, place, in->n * in->k, in->flag ? POLLS : READS);
        for (int i = 0; i < in->n; i++)
            set_value(w, &in->op[i], l, (read_bytes(place.bytes + i * in->k, in->k) ^ sign) - sign);
    }
}

static inline void write_place(Warp *w, int lane, Place place, const void *data, uint32_t bytes) {
    if (place.cta) touch_lane(w, lane, place, bytes, memcmp(place.bytes, data, bytes) ? WRITES : WRITES | SAME_VALUE);
    memcpy(place.bytes, data, bytes);
}

static void store(Warp *w, const Instr *in) {
    w->cluster->polls = 0;
    FOR_BITS (l, w->mask) {
        uint8_t data[8 * 8 + 8];
        for (int i = 0; i < in->n; i++) {
            uint64_t value = value_of(w, &in->op[1 + i], l);
            memcpy(data + i * in->k, &value, 8);
        }
        write_place(w, l, locate_lane(w, in, in->op, l, in->n * in->k), data, in->n * in->k);
    }
}

#define CACHE_HINTS                                                                                                    \
    "nc|ca|cg|cs|lu|cv|wb|wt|L2::cache_hint|L2::64B|L2::128B|L2::256B|L1::evict_normal|L1::evict_unchanged|"           \
    "L1::evict_first|L1::evict_last|L1::no_allocate|L2::evict_normal|L2::evict_first|L2::evict_last|"

static void decode_access(Decoder *d, int values) {
    Instr *in = d->in;
    in->type = sim_take_type(d);
    in->space = sim_take_space(d);
    in->n = 1 << sim_take(d, "v2|v4|v8");
    in->k = sim_types[in->type].bits / 8;
    sim_require(d, in->k && arg_size(in, values) == in->n, "its values do not fit its type");
}

static void decode_load(Decoder *d) {
    decode_access(d, 0);
    d->in->flag = sim_take(d, "volatile|relaxed|acquire");
}

static void decode_store(Decoder *d) {
    decode_access(d, 1);
    sim_require(d, d->in->space != SPACE_PARAM, "parameters are read-only");
}

static uint64_t atomic_float(SimAtom atom, SimType packed, uint64_t old, uint64_t b) {
    SimType type = sim_types[packed].element;
    uint64_t result = 0;
    for (int part = 0; part < sim_types[packed].count; part++) {
        int shift = part * sim_types[type].bits;
        double x = sim_number(type, old >> shift), y = sim_number(type, b >> shift);
        double z = atom == ATOM_MIN   ? __builtin_fmin(x, y)
                   : atom == ATOM_MAX ? __builtin_fmax(x, y)
                   : type == T_F64    ? x + y
                                      : sim_sticky_sum(x, y);
        result |= sim_float_bits(type, z, ROUND_EVEN, false) << shift;
    }
    return result;
}

static uint64_t atomic_integer(SimAtom atom, bool is_signed, uint64_t old, uint64_t b, uint64_t c) {
    bool less = is_signed ? (int64_t)old < (int64_t)b : old < b;
    switch (atom) {
    case ATOM_ADD: return old + b;
    case ATOM_MIN: return less ? old : b;
    case ATOM_MAX: return less ? b : old;
    case ATOM_AND: return old & b;
    case ATOM_OR: return old | b;
    case ATOM_XOR: return old ^ b;
    case ATOM_INC: return less ? old + 1 : 0;
    case ATOM_DEC: return !old || old > b ? b : old - 1;
    case ATOM_CAS: return old == b ? c : old;
    case ATOM_EXCH: break;
    }
    return b;
}

uint64_t sim_atomic(SimAtom atom, SimType type, uint8_t *bytes, uint64_t b, uint64_t c) {
    const SimTypeInfo *info = &sim_types[type];
    uint64_t old = read_bytes(bytes, info->bits / 8);
    uint64_t result = info->kind == KIND_FLOAT
                          ? atomic_float(atom, type, old, b)
                          : atomic_integer(atom, info->kind == KIND_SIGNED, extend(type, old), extend(type, b), c);
    memcpy(bytes, &result, info->bits / 8);
    return old;
}

/* PTX has no atomic of one byte, so kernels set and clear bits through the aligned word around them. A word lies in one
 * page, so that cannot fault, and it is in bounds if its first byte and all that the mask can change are. */
static void change_bits(Warp *w, const Instr *in, int lane) {
    uint32_t mask = value_of(w, arg(in, 1), lane), changed = in->mode == ATOM_AND ? ~mask : mask;
    uint32_t bytes = 4 - __builtin_clz(changed | 1) / 8;
    uint8_t *word = sim_locate(w, SPACE_GLOBAL, address_of(w, in->op, lane), bytes, 4).bytes;
    for (uint32_t i = 0; i < bytes; i++) word[i] = atomic_integer(in->mode, false, word[i], mask >> 8 * i, 0);
}

/* in->detail is the address's place among the arguments: 1 for atom, which has a result, and 0 for red. */
static void atomic(Warp *w, const Instr *in) {
    const SimOperand *values = arg(in, in->detail + 1);
    bool masks = (in->mode == ATOM_AND || in->mode == ATOM_OR) && in->n * in->k == 4;
    if (masks && in->space == SPACE_GLOBAL && !in->detail) {
        FOR_BITS (l, w->mask) change_bits(w, in, l);
        return;
    }
    FOR_BITS (l, w->mask) {
        uint64_t old[8];
        Place place = locate_lane(w, in, arg(in, in->detail), l, in->n * in->k);
        touch_lane(w, l, place, in->n * in->k, ATOMIC);
        for (int i = 0; i < in->n; i++)
            old[i] = sim_atomic(in->mode, in->type, place.bytes + i * in->k, value_of(w, &values[i], l),
                                value_of(w, &values[1], l));
        for (int i = 0; i < in->n && in->detail; i++) set_value(w, &in->op[i], l, old[i]);
    }
}

static void decode_atomic(Decoder *d) {
    Instr *in = d->in;
    in->detail = !d->bracketed[0];
    in->mode = sim_take(d, ATOM_NAMES);
    decode_access(d, in->detail + 1);
    sim_require(d, in->mode && (!in->detail || arg_size(in, 0) == in->n), "it lacks an operation or a result");
}

/* in->flag is .to: from a generic address to one in the space. */
static void convert_address(Warp *w, const Instr *in) {
    uint64_t x[LANES], window = window_of(in->space);
    sim_widen(w, &in->op[1], T_B64, 0, x);
    FOR_LANES (l) x[l] = in->flag ? x[l] - window : x[l] + window;
    sim_set_wide(w, in->op, x);
}

static void is_in_space(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        uint64_t address = value_of(w, &in->op[1], l);
        bool own = in->space != SPACE_SHARED || (uint32_t)address >> RANK_SHIFT == w->cta->rank;
        set_value(w, in->op, l, own && window_of(space_of(address)) == window_of(in->space));
    }
}

static void decode_space(Decoder *d) {
    d->in->flag = sim_take(d, "to");
    d->in->space = sim_take_space(d);
}

static void map_address(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) {
        uint32_t rank = row(w, &in->op[2])[l] & 255;
        set_value(w, in->op, l, (value_of(w, &in->op[1], l) & ~(255ULL << RANK_SHIFT)) | rank << RANK_SHIFT);
    }
}

static void rank_of(Warp *w, const Instr *in) {
    FOR_BITS (l, w->mask) set_value(w, in->op, l, row(w, &in->op[1])[l] >> RANK_SHIFT);
}

/* Lane 8 * j + r names row r of matrix j. */
static Place matrix_row(Warp *w, const Instr *in, const SimOperand *address, int lane) {
    Place place = sim_locate(w, in->space, address_of(w, address, lane), 16, 16);
    if (place.cta != w->cta) sim_report(w, "a matrix row must be in this CTA's shared memory");
    return place;
}

static void transpose(uint16_t matrix[8][8]) {
    for (int r = 0; r < 8; r++) {
        for (int c = 0; c < r; c++) {
            uint16_t above = matrix[c][r];
            matrix[c][r] = matrix[r][c];
            matrix[r][c] = above;
        }
    }
}

/* Gives each of 16 densely packed values a byte. */
static void spread(void *row_bytes, int bits) {
    unsigned __int128 packed;
    memcpy(&packed, row_bytes, sizeof packed);
    for (int i = 0; i < 16; i++) ((uint8_t *)row_bytes)[i] = (uint8_t)(packed >> i * bits) & low_bits(bits);
}

/* An 8x8 matrix of 16-bit values, row after row, is exactly one register across the lanes. */
static void load_matrices(Warp *w, const Instr *in) {
    uint16_t matrices[4][8][8];
    Access access = sim_access(w, ANY_LANE, READS);
    for (int l = 0; l < 8 * in->n; l++) {
        Place place = matrix_row(w, in, arg(in, 1), l);
        sim_touch(&access, place, in->detail ? 2 * in->detail : 16);
        memcpy(matrices[l / 8][l % 8], place.bytes, 16);
        if (in->detail) spread(matrices[l / 8][l % 8], in->detail);
    }
    for (int j = 0; j < in->n; j++) {
        if (in->flag) transpose(matrices[j]);
        memcpy(row(w, &in->op[j]), matrices[j], sizeof matrices[j]);
    }
}

static void store_matrices(Warp *w, const Instr *in) {
    for (int j = 0; j < in->n; j++) {
        uint16_t matrix[8][8];
        memcpy(matrix, row(w, &in->op[1 + j]), sizeof matrix);
        if (in->flag) transpose(matrix);
        for (int r = 0; r < 8; r++) write_place(w, ANY_LANE, matrix_row(w, in, in->op, 8 * j + r), matrix[r], 16);
    }
}

/* in->flag is .trans; in->detail is the width of packed sub-byte values, or 0. */
static void decode_matrices(Decoder *d) {
    Instr *in = d->in;
    in->space = sim_take_space(d);
    in->n = 1 << sim_take(d, "x1|x2|x4") >> 1;
    sim_require(d, arg_size(in, d->bracketed[0]) == in->n, "its registers do not match its count");
    if (in->run == load_matrices && sim_take(d, "m8n16") && sim_take(d, "b8x16"))
        in->detail = 2 + 2 * sim_take(d, "b4x16_p64|b6x16_p32");
    else in->flag = sim_take(d, "trans");
}

const SimOpcode sim_memory_opcodes[] = {
    {"ld", decode_load, load, "Da?s", CACHE_HINTS MEMORY_ORDERS},
    {"ldu", decode_load, load, "Da"},
    {"st", decode_store, store, "aS?s", CACHE_HINTS "volatile|" MEMORY_ORDERS},
    {"atom", decode_atomic, atomic, "DaS?ss", "noftz|L2::cache_hint|" MEMORY_ORDERS},
    {"red", decode_atomic, atomic, "aS?s", "noftz|L2::cache_hint|" MEMORY_ORDERS},
    {"cvta", decode_space, convert_address, "ds", "u64"},
    {"isspacep", decode_space, is_in_space, "ds"},
    {"mapa", NULL, map_address, "dss", "shared::cluster|u32|u64"},
    {"getctarank", NULL, rank_of, "ds", "shared::cluster|u32|u64"},
    {"ldmatrix", decode_matrices, load_matrices, "Da", "sync|aligned|m8n8|b16", GATHER_ALL},
    {"stmatrix", decode_matrices, store_matrices, "aS", "sync|aligned|m8n8|b16", GATHER_ALL},
    {0},
};
