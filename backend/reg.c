/* Elements in and out of the words that hold them, in registers and in memory. */
#include "backend/gen.h"

LLVMTypeRef reg_type(const Gen *g, Elem elem) {
    if (elem == ELEM_BOOL) return g->i1;
    if (elem_bits(elem) == 64) return elem_is_float(elem) ? g->f64 : g->i64;
    return elem_bits(elem) == 32 && elem_is_float(elem) ? g->f32 : g->i32;
}

Reg reg_const(Gen *g, Elem elem, Number number) {
    if (elem == ELEM_BOOL) return (Reg){LLVMConstInt(g->i1, number.i != 0, false)};
    Val bits = LLVMConstInt(elem_bits(elem) == 64 ? g->i64 : g->i32, number_encode(number, elem), false);
    return (Reg){LLVMConstBitCast(bits, reg_type(g, elem))};
}

Val reg_field(Gen *g, Reg reg, int bits, bool is_signed) {
    if (is_signed) return int_ashr(g, int_shl(g, reg.value, 32 - bits - reg.shift), 32 - bits);
    return int_mask(g, int_lshr(g, reg.value, reg.shift), (int64_t)low_mask(bits));
}

Val reg_int(Gen *g, Reg reg, Elem elem) {
    if (elem == ELEM_BOOL) return int_assume(g, ll_cast(g, LLVMZExt, reg.value, g->i32), 1);
    return elem_is_packed(elem) ? reg_field(g, reg, elem_bits(elem), elem_is_signed(elem)) : reg.value;
}

Val reg_permute(Gen *g, Val a, Val b, int selector) {
    if (!LLVMIsAConstantInt(a) || !LLVMIsAConstantInt(b))
        return ll_math(g, "llvm.nvvm.prmt", VALS(a, b, const_i32(g, selector)));
    uint64_t bytes = int_bits(g, b) << 32 | int_bits(g, a), word = 0;
    for (int i = 0; i < 4; i++) word |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
    return const_i32(g, (int64_t)word);
}

Reg regs_join(Gen *g, const Reg *regs, int count, int bits) {
    if (count == 1) return regs[0];
    int half = count / 2, width = half * bits;
    Reg low = regs_join(g, regs, half, bits), high = regs_join(g, regs + half, half, bits);
    if (low.value == high.value && high.shift == low.shift + width && low.shift % (2 * width) == 0) return low;
    if (width == 4)
        return (Reg){int_or(g, reg_field(g, low, 4, false), int_shl(g, int_lshr(g, high.value, high.shift), 4))};
    int first = low.shift / 8, second = 4 + high.shift / 8;
    int selector = width == 8 ? first | second << 4 : (first | second << 8) * 0x11 + 0x1010;
    return (Reg){reg_permute(g, low.value, high.value, selector)};
}

Val regs_word(Gen *g, const Reg *regs, int count, int bits) {
    Reg joined = regs_join(g, regs, count, bits);
    return int_lshr(g, joined.value, joined.shift);
}

/* How many of the next `left` elements share a value. */
static int word_fill(Elem elem, int left) {
    int fill = elem_is_packed(elem) ? 32 / elem_bits(elem) : 1;
    while (fill > left) fill /= 2;
    return fill;
}

Vals regs_pack(Gen *g, const Reg *regs, int count, Elem elem) {
    Vals words = {0};
    for (int r = 0, fill; r < count; r += fill) {
        fill = word_fill(elem, count - r);
        PUSH(g->arena, words, elem_is_packed(elem) ? regs_word(g, regs + r, fill, elem_bits(elem)) : regs[r].value);
    }
    return words;
}

int regs_unpack(const Val *words, Reg *regs, int count, Elem elem) {
    int taken = 0;
    for (int r = 0; r < count; taken++)
        for (int i = 0, fill = word_fill(elem, count - r); i < fill; i++)
            regs[r++] = (Reg){words[taken], i * elem_bits(elem)};
    return taken;
}

const char *address_text(Gen *g, Val *address, int operand) {
    enum { MAX_IMMEDIATE = 1 << 23 };
    int64_t offset;
    Val base = int_split(*address, &offset);
    if (offset <= 0 || offset >= MAX_IMMEDIATE) return arena_printf(g->arena, "[$%d]", operand);
    *address = base;
    return arena_printf(g->arena, "[$%d+%d]", operand, (int)offset);
}

/* The qualifiers and the register list of an access of `count` elements of `bits` each. */
typedef struct {
    int words;
    const char *type, *list;
} Transfer;

static Transfer transfer_of(Gen *g, int bits, int count, bool loads) {
    int total = MAX(8, bits * count), word_bits = MIN(total, MAX(32, bits)), words = total / word_bits;
    CHECK(g->arena, total <= 128 && !(total & (total - 1)));
    const char *vector = words == 4 ? ".v4" : words == 2 ? ".v2" : "";
    const char *type = arena_printf(g->arena, "%s.%c%d", vector, loads && total < 32 ? 'u' : 'b', word_bits);
    return (Transfer){words, type, words > 1 ? ptx_list(g, 0, words) : "$0"};
}

void regs_load(Gen *g, const char *opcode, Val when, Val address, Elem elem, int bits, Reg *regs, int count) {
    Transfer access = transfer_of(g, bits, count, true);
    LLVMTypeRef type = bits < 32 ? g->i32 : reg_type(g, elem);
    Val words[4];
    when = ll_both(g, when, NULL);
    for (int i = 0; i < access.words; i++) words[i] = when ? LLVMConstNull(type) : LLVMGetPoison(type);
    const char *place = address_text(g, &address, access.words);
    ptx_update(g, when, (Vals){words, access.words}, VALS(address),
               arena_printf(g->arena, "%s%s %s, %s;", opcode, access.type, access.list, place));
    if (bits * count < 32) int_assume(g, words[0], low_mask(MAX(8, bits * count)));
    for (int r = 0; r < count; r++) {
        regs[r] = bits < 32 ? (Reg){words[r * bits / 32], r * bits % 32} : (Reg){words[r]};
        if (elem == ELEM_BOOL) regs[r] = (Reg){ll_icmp(g, LLVMIntNE, reg_field(g, regs[r], 8, false), const_i32(g, 0))};
    }
}

void regs_store(Gen *g, const char *opcode, Val when, Val address, Elem elem, int bits, const Reg *regs, int count) {
    Transfer access = transfer_of(g, bits, count, false);
    Reg fields[32];
    for (int r = 0; r < count; r++) {
        fields[r] = regs[r];
        if (elem == ELEM_BOOL) fields[r] = (Reg){reg_int(g, regs[r], elem)};
        else if (elem_bits(elem) < bits) fields[r] = (Reg){reg_field(g, regs[r], elem_bits(elem), false)};
    }
    Val inputs[5];
    for (int i = 0, fill = count / access.words; i < access.words; i++)
        inputs[i] = bits < 32 ? regs_word(g, fields + i * fill, fill, bits) : fields[i].value;
    const char *place = address_text(g, &address, access.words);
    inputs[access.words] = address;
    ptx_run(g, when, (Vals){inputs, access.words + 1}, "%s%s %s, %s;", opcode, access.type, place, access.list);
}

Reg nibble_select(Gen *g, Reg byte, Val position) {
    int64_t known;
    Val shift = int_shl(g, int_mask(g, int_resize(g, position, g->i32, false), 1), 2);
    if (val_is_const(shift, &known)) return (Reg){byte.value, (int)known};
    return (Reg){ll_binary(g, LLVMLShr, byte.value, shift)};
}
