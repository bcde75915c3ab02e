/* The wording of reports: where something happened, and who waits for what in a deadlock. */
#include "runtime/sim/machine.h"

#include <stdio.h>

/* Neighbouring warps that wait alike share a line. */
struct SimStall {
    Text lines;
    const Warp *first, *last;
    const Instr *in, *blamed;
    uint32_t lanes;
    const char *reason;
};

static Phrase phrase(const char *format, ...) PRINTF(1);
static Phrase phrase(const char *format, ...) {
    Phrase result;
    va_list args;
    va_start(args, format);
    vsnprintf(result.text, sizeof result.text, format, args);
    va_end(args);
    return result;
}

Phrase sim_place(const SimKernel *kernel, const Instr *in) {
    const char *file = in->line ? map_get(&kernel->module->files, &in->file, sizeof in->file) : NULL;
    return file ? phrase("%s:%d", file, in->line) : phrase("%s.ptx:%d", kernel->name, in->ptx_line);
}

Phrase sim_warp_name(const Warp *w) {
    return phrase("warp %d of CTA (%u, %u, %u)", w->index, w->cta->id[0], w->cta->id[1], w->cta->id[2]);
}

Phrase sim_describe_range(const Sim *sim, uint64_t address, uint64_t bytes) {
    uint64_t index = (address >> ALLOCATION_SHIFT) - 1;
    long long offset = (long long)((address & low_bits(ALLOCATION_SHIFT)) - ALLOCATION_START);
    if (index >= sim->allocation_count)
        return phrase("%llu bytes at %#llx, which is in no allocation", (unsigned long long)bytes,
                      (unsigned long long)address);
    const SimAllocation *block = &sim->allocations[index];
    return phrase("%llu bytes at offset %lld of %s allocation of %zu bytes", (unsigned long long)bytes, offset,
                  block->bytes ? "an" : "a freed", block->size);
}

void sim_report(const Warp *w, const char *format, ...) {
    Cluster *c = w->cluster;
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(&c->arena, format, args);
    va_end(args);
    int headline = (int)strcspn(text, "\n");
    sim_fail(c->sim, SIM_REPORT, "%s: %.*s\n  note: in %s, at `%s` (PTX line %d)%s", sim_place(c->kernel, w->in).text,
             headline, text, sim_warp_name(w).text, w->in->spelling, w->in->ptx_line, text + headline);
}

static void end_stall_line(struct SimStall *stall) {
    const Warp *w = stall->first;
    if (!w) return;
    text_printf(&stall->lines, "\n  note: %s: %s", sim_place(w->cluster->kernel, stall->in).text,
                sim_warp_name(w).text);
    if (stall->last != w) text_printf(&stall->lines, ", like each up to warp %d,", stall->last->index);
    if (stall->lanes != ALL_LANES) text_printf(&stall->lines, " (lanes %#x)", stall->lanes);
    text_printf(&stall->lines, " %s, at `%s` (PTX line %d)", stall->reason, stall->in->spelling, stall->in->ptx_line);
}

void sim_block(Warp *w, uint32_t lanes, const char *format, ...) {
    struct SimStall *stall = w->cluster->stall;
    w->held |= lanes;
    if (!stall) return;
    va_list args;
    va_start(args, format);
    const char *reason = arena_vprintf(&w->cluster->arena, format, args);
    va_end(args);
    /* Warps at a closing barrier are usually victims, so a wait on an mbarrier takes the blame. */
    if (!stall->blamed || (stall->blamed->gather && !w->in->gather)) stall->blamed = w->in;
    if (!stall->first || stall->in != w->in || stall->last + 1 != w || !w->index || stall->lanes != lanes ||
        strcmp(stall->reason, reason) != 0) {
        end_stall_line(stall);
        *stall = (struct SimStall){stall->lines, w, w, w->in, stall->blamed, lanes, reason};
    }
    stall->last = w;
}

/* Every warp is blocked, so running each once more only makes it say why. */
void sim_report_deadlock(Cluster *c) {
    struct SimStall stall = {{&c->arena}};
    c->stall = &stall;
    for (Warp *w = c->warps; w < c->warps + c->cta_count * c->warps_per_cta; w++) sim_run_warp(w, 1);
    end_stall_line(&stall);
    CHECK(&c->arena, stall.blamed);
    sim_fail(c->sim, SIM_REPORT, "%s: deadlock: no warp can go on%s", sim_place(c->kernel, stall.blamed).text,
             text_string(&stall.lines));
}
