/* Finds an instruction's row in the opcode tables, and helps that row's decoder read qualifiers and operands. */
#include "runtime/sim/machine.h"

#include <stdio.h>

void sim_index_opcodes(Arena *arena, SimOpcodeIndex *index) {
    static const SimOpcode *const tables[] = {
        sim_integer_opcodes, sim_float_opcodes,   sim_convert_opcodes,  sim_lane_opcodes,
        sim_memory_opcodes,  sim_barrier_opcodes, sim_mbarrier_opcodes, sim_copy_opcodes,
        sim_mma_opcodes,     sim_wgmma_opcodes,   sim_tcgen05_opcodes,  sim_tmem_opcodes,
    };
    for (int i = 0; i < COUNT(tables); i++) {
        Map *map = tables[i] == sim_float_opcodes ? &index->floating : &index->general;
        for (const SimOpcode *opcode = tables[i]; opcode->name; opcode++)
            *map_slot(arena, map, opcode->name, strlen(opcode->name)) = (void *)opcode;
    }
}

static _Noreturn void sim_reject(Decoder *d, const char *why) {
    sim_fail(d->sim, SIM_BAD_PTX, "PTX line %d: the simulator cannot run `%s`: %s", d->in->ptx_line, d->in->spelling,
             why);
}

void sim_require(Decoder *d, bool condition, const char *why) {
    if (!condition) sim_reject(d, why);
}

static void drop_word(Decoder *d, int index) {
    memmove(&d->words[index], &d->words[index + 1], (--d->word_count - index) * sizeof d->words[0]);
}

int sim_take(Decoder *d, const char *choices) {
    for (int i = 0; i < d->word_count; i++) {
        const char *at = choices;
        for (int place = 1; at; place++) {
            int length = d->words[i].length;
            if (*at == d->words[i].at[0] && !strncmp(at, d->words[i].at, length) &&
                (at[length] == '|' || !at[length])) {
                drop_word(d, i);
                return place;
            }
            at = strchr(at, '|');
            if (at) at++;
        }
    }
    return 0;
}

bool sim_take_numbers(Decoder *d, const char *format, int count, int numbers[3]) {
    for (int i = 0; i < d->word_count; i++) {
        const char *at = d->words[i].at, *end = at + d->words[i].length, *wanted = format;
        int found = 0;
        while (at < end && *wanted) {
            if (*wanted == '%' && *at >= '0' && *at <= '9') {
                for (numbers[found] = 0; *at >= '0' && *at <= '9' && numbers[found] < 9999; at++)
                    numbers[found] = 10 * numbers[found] + *at - '0';
                found++, wanted += 2;
            } else if (*wanted == *at) {
                at++, wanted++;
            } else {
                break;
            }
        }
        if (at != end || *wanted || found != count) continue;
        drop_word(d, i);
        return true;
    }
    return false;
}

SimType sim_type_named(const char *name, size_t length) {
    for (SimType type = T_PRED; type < T_COUNT; type++) {
        const char *spelling = sim_types[type].name;
        if (spelling[0] == name[0] && !strncmp(spelling, name, length) && !spelling[length]) return type;
    }
    return T_NONE;
}

SimType sim_take_type(Decoder *d) {
    for (int i = 0; i < d->word_count; i++) {
        SimType type = sim_type_named(d->words[i].at, d->words[i].length);
        if (!type) continue;
        drop_word(d, i);
        return type;
    }
    sim_reject(d, "it lacks a type that the simulator knows");
}

SimSpace sim_take_space(Decoder *d) {
    static const SimSpace spaces[] = {SPACE_GENERIC, SPACE_GLOBAL, SPACE_GLOBAL, SPACE_SHARED, SPACE_SHARED,
                                      SPACE_CLUSTER, SPACE_LOCAL,  SPACE_PARAM,  SPACE_PARAM};
    return spaces[sim_take(d, "global|const|shared|shared::cta|shared::cluster|local|param|param::entry")];
}

static bool argument_fits(Decoder *d, int k, char letter) {
    SimOperand *first = &d->in->op[d->in->first[k]];
    int size = arg_size(d->in, k);
    if (d->bracketed[k] != (letter == 'a' || letter == 't')) return false;
    if (size > 1 && !strchr("DSt", letter)) return false;
    if (letter == 'i') return first->kind == OPERAND_IMMEDIATE;
    for (SimOperand *op = first; op < first + size; op++) {
        if ((op->kind == OPERAND_LABEL) != (letter == 'l')) return false;
        if (letter != 'd' && letter != 'D') continue;
        if (op->kind != OPERAND_REGISTER) return false;
        op->written = true;
        if (op->hi == ROW_ZERO) op->hi = ROW_SINK;
    }
    return true;
}

void sim_operands(Decoder *d, const char *letters) {
    bool optional = false;
    for (int k = 0; k < d->in->args; k++, letters++) {
        if (*letters == '?') optional = true, letters++;
        sim_require(d, *letters, "it has too many operands");
        sim_require(d, argument_fits(d, k, *letters), "an operand is of the wrong kind");
    }
    sim_require(d, optional || !*letters || *letters == '?', "it has too few operands");
}

/* The row with the longest name that the spelling starts with. Names have at most five words. */
static const SimOpcode *find_opcode(const SimOpcodeIndex *index, const char *spelling) {
    const char *last = strrchr(spelling, '.');
    size_t length = strcspn(spelling, ".");
    const SimOpcode *found = NULL;
    if (last && sim_types[sim_type_named(last + 1, strlen(last + 1))].kind == KIND_FLOAT)
        found = map_get(&index->floating, spelling, length);
    if (found) return found;
    for (int words = 1; words <= 5; words++) {
        const SimOpcode *longer = map_get(&index->general, spelling, length);
        if (longer) found = longer;
        if (!spelling[length]) break;
        length += 1 + strcspn(spelling + length + 1, ".");
    }
    return found;
}

void sim_decode(Decoder *d, const SimOpcodeIndex *index) {
    Instr *in = d->in;
    const SimOpcode *opcode = d->opcode = find_opcode(index, in->spelling);
    sim_require(d, opcode, "it does not know that instruction");
    for (const char *at = in->spelling + strlen(opcode->name); *at++; at += d->words[d->word_count++].length) {
        sim_require(d, d->word_count < MAX_QUALIFIERS, "it has too many qualifiers");
        d->words[d->word_count].at = at;
        d->words[d->word_count].length = (int)strcspn(at, ".");
    }
    in->run = opcode->run;
    in->gather = opcode->gather;
    in->compute = opcode->compute;
    if (opcode->operands) sim_operands(d, opcode->operands);
    if (opcode->decode) opcode->decode(d);
    while (opcode->ignored && sim_take(d, opcode->ignored)) continue;
    if (!d->word_count) return;
    char why[120];
    snprintf(why, sizeof why, "it does not know the qualifier `.%.*s` there", MIN(d->words[0].length, 60),
             d->words[0].at);
    sim_reject(d, why);
}
