/* Reads a kernel's attributes, and its map of shared memory, off its final TIR. */
#include "explain/explain.h"
#include "runtime/call.h"
#include "runtime/description.h"

#include <stdio.h>
#include <stdlib.h>

static const Op *first_product(const Kernel *kernel) {
    WALK (op, kernel->body)
        if (op->attrs.atom) return op;
    return NULL;
}

/* Other launches only prepare its operands. */
static const Kernel *main_kernel(const Module *tir) {
    EACH (kernel, tir->kernels)
        if (first_product(*kernel)) return *kernel;
    return tir->kernels.at[tir->kernels.count - 1];
}

static bool pinned_to(const Pin *pin, const char *knob, const char *word) {
    return !strcmp(pin->knob, knob) && (word ? pin->word && !strcmp(pin->word, word) : pin->count > 0);
}

static void describe_schedule(tilec_description *d, const Module *tir) {
    int sizes = tir->product.tile.count;
    EACH (block, tir->schedules)
        EACH (pin, block->pins) {
            if (pinned_to(pin, "split", NULL)) d->split = (int)pin->numbers[0];
            if (pinned_to(pin, "size", NULL) && sizes < COUNT(d->tile)) d->tile[sizes++] = (int)pin->numbers[0];
            d->swapped |= pinned_to(pin, "swap", "true");
            for (int i = 0; mainloop_words[i]; i++)
                if (pinned_to(pin, "mainloop", mainloop_words[i])) d->mainloop = i;
        }
}

static tilec_operand describe_multiplicand(const Multiplicand *side, tilec_major other) {
    const Param *values = side->values, *scale = side->scale;
    if (!values) return (tilec_operand){0};
    int unit = values->facts.unit_axis;
    tilec_operand operand = {type_of(values->elem),
                             unit == NO_AXIS             ? TILEC_STRIDED
                             : unit == side->summed_axis ? TILEC_K_MAJOR
                                                         : other,
                             values->facts.align_bytes};
    if (!scale) return operand;
    operand.scale_type = type_of(scale->elem);
    operand.scale_rows = side->scale_rows;
    operand.scale_depth = side->scale_depth;
    operand.interleaved = scale->interleaved;
    return operand;
}

static tilec_operand describe_result(const Module *tir) {
    EACH (at, tir->params) {
        const Param *param = *at;
        if (param->access != ACCESS_OUT && param->access != ACCESS_INOUT) continue;
        int from_end = param->facts.unit_axis == NO_AXIS ? 0 : param->rank - param->facts.unit_axis;
        return (tilec_operand){type_of(param->elem),
                               from_end == 1   ? TILEC_N_MAJOR
                               : from_end == 2 ? TILEC_M_MAJOR
                                               : TILEC_STRIDED,
                               param->facts.align_bytes};
    }
    return (tilec_operand){0};
}

static void describe_product(tilec_description *d, const ProductSummary *product, const Op *mma, bool paired) {
    static const tilec_instruction_kind kinds[] = {[FAMILY_FMA] = TILEC_FMA,
                                                   [FAMILY_SYNC] = TILEC_MMA_SYNC,
                                                   [FAMILY_WGMMA] = TILEC_WGMMA,
                                                   [FAMILY_UMMA] = TILEC_UMMA};
    const Atom *atom = mma->attrs.atom;
    d->grouping = product->grouped     ? TILEC_GROUPED
                  : product->grouped_k ? TILEC_GROUPED_K
                  : product->batched   ? TILEC_BATCHED
                                       : TILEC_DENSE;
    d->a = describe_multiplicand(&product->a, TILEC_M_MAJOR);
    d->b = describe_multiplicand(&product->b, TILEC_N_MAJOR);
    d->accumulator = type_of(atom->sum);
    d->accumulation = product->fast && atom->exact_terms ? TILEC_FAST_ACCUMULATION : TILEC_DEFAULT_ACCUMULATION;
    d->instruction_kind = kinds[atom->family];
    snprintf(d->atom, sizeof d->atom, "%s", atom->name);
    memcpy(d->instruction, (int[]){atom->m, MAX(mma->attrs.n, 1), atom->k}, sizeof d->instruction);
    if (mma->kind == OP_TENSOR_MMA) {
        const int *sum = mma->operands.at[2]->op->attrs.buffer->shape;
        d->instruction[0] = MIN(sum[0], TENSOR_LANES) * (paired ? 2 : 1);
        d->instruction[1] = MIN(sum[1], atom->n_max);
    }
    if (product->tile.count) memcpy(d->tile, product->tile.at, sizeof d->tile);
    if (product->cluster.count) memcpy(d->cluster, product->cluster.at, sizeof d->cluster);
}

tilec_description describe_module(const Module *tir) {
    const Kernel *kernel = main_kernel(tir);
    tilec_description d = {sizeof d,
                           .c = describe_result(tir),
                           .tile = {1, 1, 1},
                           .cluster = {1, 1},
                           .stages = 1,
                           .split = 1,
                           .warps = kernel->warps,
                           .cluster_ctas = MAX(kernel->cluster, 1),
                           .shared_bytes = kernel->shared_bytes,
                           .launches = tir->kernels.count};
    snprintf(d.target, sizeof d.target, "%s", tir->target->name);
    describe_schedule(&d, tir);
    if (first_product(kernel)) describe_product(&d, &tir->product, first_product(kernel), kernel->paired);
    WALK (op, kernel->body) {
        if (op->kind == OP_ACQUIRE && op_enclosing_loop(op)) d.stages = MAX(d.stages, op->attrs.ring->stages);
        if (op->kind == OP_ATOMIC_ADD && !d.epilogue) d.epilogue = TILEC_ATOMIC_EPILOGUE;
        if (op->kind == OP_TMA_STORE) d.epilogue = TILEC_TMA_EPILOGUE;
    }
    return d;
}

static void add_operand(Report *rows, const char *name, const tilec_operand *operand) {
    if (!operand->type) return;
    Report *row = report_object(rows, NULL);
    report_text(row, "operand", "%s", name);
    report_text(row, "type", "%s", elem_name(elem_of(operand->type)));
    report_text(row, "major", "%s", major_words[operand->major]);
    report_number(row, "alignment_bytes", operand->align_bytes);
    if (!operand->scale_type) return;
    report_text(row, "scale_type", "%s", elem_name(elem_of(operand->scale_type)));
    report_shape(row, "scale_block", (int[]){operand->scale_rows, operand->scale_depth}, 2);
    report_flag(row, "interleaved", operand->interleaved);
}

Report *explain_description(Arena *arena, const tilec_description *d) {
    Report *report = report_new(arena);
    char name[TILEC_MAX_NAME];
    CHECK(arena, tilec_description_name(d, name));
    report_text(report, "name", "%s", name);
    report_text(report, "target", "%s", d->target);
    Report *part = report_object(report, "functional");
    report_text(part, "grouping", "%s", grouping_words[d->grouping]);
    if (d->accumulator) report_text(part, "accumulator", "%s", elem_name(elem_of(d->accumulator)));
    Report *operands = report_list(part, "operands");
    add_operand(operands, "a", &d->a);
    add_operand(operands, "b", &d->b);
    add_operand(operands, "c", &d->c);
    part = report_object(report, "performance");
    if (d->instruction_kind) report_text(part, "atom", "%s", d->atom);
    if (d->instruction_kind) report_shape(part, "instruction", d->instruction, COUNT(d->instruction));
    report_shape(part, "tile", d->tile, COUNT(d->tile));
    report_shape(part, "cluster", d->cluster, COUNT(d->cluster));
    report_number(part, "stages", d->stages);
    report_text(part, "mainloop", "%s", mainloop_words[d->mainloop]);
    report_text(part, "epilogue", "%s", epilogue_words[d->epilogue]);
    report_text(part, "accumulation", d->accumulation ? "fast" : "default");
    report_flag(part, "swapped", d->swapped);
    report_number(part, "split", d->split);
    report_number(part, "warps", d->warps);
    report_number(part, "cluster_ctas", d->cluster_ctas);
    report_number(part, "shared_memory_bytes", d->shared_bytes);
    report_number(part, "launches", d->launches);
    return report;
}

typedef struct {
    int start, order;
    const Buffer *buffer; /* or else: */
    const Ring *ring;
} Region;

static int compare_regions(const void *left, const void *right) {
    const Region *a = left, *b = right;
    return a->start != b->start ? a->start - b->start : a->order - b->order;
}

static void add_region(Report *rows, const Region *region) {
    enum { BARRIER_PAIR_BYTES = 16, CELL_BYTES = 4 };
    const Buffer *buffer = region->buffer;
    int stages = buffer ? buffer->stages : region->ring->stages,
        bytes = buffer ? buffer->stage_bytes : BARRIER_PAIR_BYTES;
    Report *row = report_object(rows, NULL);
    report_number(row, "start", region->start);
    int last = buffer && buffer->tensor ? buffer_columns(buffer) * CELL_BYTES : bytes; /* such stages may interleave */
    report_number(row, "end", region->start + (stages - 1.0) * bytes + last);
    report_text(row, "name", "%s", buffer ? buffer->name : region->ring->name);
    report_number(row, "stages", stages);
    report_number(row, "stage_bytes", bytes);
    report_text(row, "holds", "%s", buffer ? elem_name(buffer->elem) : "barriers");
    if (buffer) report_shape(row, "shape", buffer->shape, buffer->rank);
    if (buffer && buffer->swizzle_bytes) report_number(row, "swizzle_bytes", buffer->swizzle_bytes);
}

static void add_map(Arena *arena, Report *rows, const Kernel *kernel, bool tensor) {
    VEC(Region) regions = {0};
    EACH (buffer, kernel->buffers)
        if ((*buffer)->tensor == tensor) PUSH(arena, regions, {(*buffer)->offset_bytes, regions.count, *buffer});
    EACH (ring, kernel->rings)
        if (!tensor) PUSH(arena, regions, {(*ring)->offset_bytes, regions.count, .ring = *ring});
    if (regions.count) qsort(regions.at, regions.count, sizeof *regions.at, compare_regions);
    EACH (region, regions) add_region(rows, region);
}

Report *explain_memory(Arena *arena, const Module *tir) {
    const Kernel *kernel = main_kernel(tir);
    Report *report = report_new(arena);
    report_text(report, "kernel", "%s", kernel->name);
    report_number(report, "shared_memory_bytes", kernel->shared_bytes);
    report_number(report, "limit_bytes", tir->target->shared_bytes);
    add_map(arena, report_list(report, "map"), kernel, false);
    if (kernel->tensor_columns) add_map(arena, report_list(report, "tensor_memory_per_lane"), kernel, true);
    return report;
}
