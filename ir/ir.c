/* Makes, links and walks ops. */
#include "ir/ir.h"

const OpInfo op_info[OP_COUNT] = {
#define OP(id, ...) {__VA_ARGS__},
#include "ir/ops.def"
#undef OP
};

bool type_same_shape(const Type *a, const Type *b) {
    if (a->rank != b->rank) return false;
    for (int i = 0; i < a->rank; i++)
        if (!len_equal(a->lens[i], b->lens[i])) return false;
    return true;
}

bool type_equal(const Type *a, const Type *b) {
    if (a->elem != b->elem || a->shared != b->shared || !type_same_shape(a, b)) return false;
    return a->layout == b->layout || (a->layout && b->layout && layout_equal(a->layout, b->layout));
}

int64_t type_elements(const Type *type) {
    int64_t count = 1;
    for (int i = 0; i < type->rank; i++)
        if (__builtin_mul_overflow(count, type->lens[i].size, &count)) return INT64_MAX;
    return count;
}

bool value_is_int(const Value *value, int64_t *out) {
    if (!value_op(value, OP_CONST) || elem_is_float(value->type.elem)) return false;
    *out = value->op->attrs.number.i;
    return true;
}

Type op_shape(const Op *op) {
    Type shape = {0};
    EACH (operand, op->operands)
        if ((*operand)->type.rank) shape = (*operand)->type;
    return shape;
}

Op *op_following(const Op *op, const Block *root) {
    for (int i = 0; i < 2; i++)
        if (op->blocks[i] && op->blocks[i]->first) return op->blocks[i]->first;
    while (!op->next) {
        const Block *block = op->parent;
        if (block == root) return NULL;
        op = block->owner;
        if (block == op->blocks[0] && op->blocks[1] && op->blocks[1]->first) return op->blocks[1]->first;
    }
    return op->next;
}

void op_insert(Op *op, Block *block, Op *before) {
    op->parent = block;
    op->next = before;
    op->previous = before ? before->previous : block->last;
    *(op->previous ? &op->previous->next : &block->first) = op;
    *(before ? &before->previous : &block->last) = op;
}

void op_remove(Op *op) {
    *(op->previous ? &op->previous->next : &op->parent->first) = op->next;
    *(op->next ? &op->next->previous : &op->parent->last) = op->previous;
}

Op *build_op(Builder *b, OpKind kind, Values operands, const Attrs *attrs) {
    Op *op = NEW(b->arena, Op);
    op->kind = kind;
    op->span = b->span;
    op->operands.at = arena_copy(b->arena, operands.at, operands.count * sizeof(Value *));
    op->operands.count = op->operands.capacity = operands.count;
    if (attrs) op->attrs = *attrs;
    op_insert(op, b->block, b->before);
    return op;
}

static Value *value_add(Builder *b, Values *list, Type type, Op *op, Block *block) {
    Value *value = NEW(b->arena, Value);
    *value = (Value){type, b->module->value_count++, op, block, list->count};
    PUSH(b->arena, *list, value);
    return value;
}

Value *build_result(Builder *b, Op *op, Type type) { return value_add(b, &op->results, type, op, NULL); }

Value *build_arg(Builder *b, Block *block, Type type) { return value_add(b, &block->args, type, block->owner, block); }

Value *build_value(Builder *b, OpKind kind, Type type, Values operands, const Attrs *attrs) {
    return build_result(b, build_op(b, kind, operands, attrs), type);
}

Value *build_const(Builder *b, Elem elem, Number number) {
    return build_value(b, OP_CONST, type_scalar(elem), NO_VALUES, &(Attrs){.number = number});
}

Block *build_block(Builder *b, Op *owner) {
    Block *block = NEW(b->arena, Block);
    block->owner = owner;
    if (owner) owner->blocks[owner->blocks[0] != NULL] = block;
    return block;
}
