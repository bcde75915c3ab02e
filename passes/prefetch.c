/* While the launch ahead finishes, the consumers have nothing to do, and neither has memory. So they fetch the first
 * iterations of their first work item into L2, which stays coherent whatever that launch still writes. */
#include "passes/stage.h"

enum { LINE_BITS = 128 * 8 };

static void prefetch_tile(Lowering *l, const Op *load) {
    Value *tile = op_result(load);
    int axis, stride = LINE_BITS / elem_bits(tile->type.elem);
    if (access_width(l, load, &tile->type, NULL, &axis) > 1)
        tile = resample(l, tile, axis, make_int(l, 0), stride, (int)ceil_div(tile->type.lens[axis].size, stride));
    if (tile) make_op(l, OP_PREFETCH, tile->op->operands, (Attrs){.param = load->attrs.param});
}

void prefetch_start(Lowering *l, Sites sites, Block *early) {
    WALK (op, early) {
        place_before(l, op);
        Value **in = op->operands.at;
        if (op->kind == OP_FOR) {
            Value *span = make_with(l, OP_MUL, in[LOOP_STEP], op_is_sequential(op) ? l->schedule->prefetch : 1);
            in[LOOP_HI] = make(l, OP_MIN, in[LOOP_HI], make(l, OP_ADD, in[LOOP_LO], span));
        }
        if (op->order > 0 && sites.at[op->order - 1].foreseeable) prefetch_tile(l, op);
        op->order = op->attrs.unroll = 0;
    }
}
