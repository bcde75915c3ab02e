/* Puts `var`s into SSA form as their loops and branches are checked.
 *
 * A loop's body cannot know, when it first reads an outer var, whether it will go on to assign it. So each var that it
 * touches gets a block argument, and when the body ends, those that carried nothing give way to the value outside. */
#include "frontend/check.h"

void region_open(Checker *k, Region *region, Op *owner) {
    *region = (Region){k->region, build_block(&k->b, owner), k->b.block, k->region ? k->region->depth + 1 : 1};
    if (region->depth > MAX_REGIONS)
        fail_limit(k, owner->span, "loops and branches nest deeper than the limit of %d", MAX_REGIONS);
    k->region = region;
    k->b.block = region->block;
}

static void region_touch(Checker *k, Region *region, Binding *variable) {
    if (variable->region == region) return;
    region_touch(k, region->parent, variable);
    step(k, region->block->owner->span);
    Value *outer = variable->term.value;
    if (region->block->owner->kind == OP_FOR) variable->term.value = build_arg(&k->b, region->block, outer->type);
    PUSH(k->arena, region->carries, {variable, outer, variable->term.value});
    variable->region = region;
}

Value **variable_slot(Checker *k, Binding *variable) {
    region_touch(k, k->region, variable);
    return &variable->term.value;
}

void region_close(Checker *k, Region *region) {
    EACH (carry, region->carries) {
        carry->exit = carry->binding->term.value;
        carry->binding->term.value = carry->outer;
        carry->binding->region = region->parent;
    }
    k->region = region->parent;
    k->b.block = region->outside;
}

static Op *region_yield(Checker *k, const Region *region) {
    k->b.block = region->block;
    Op *yield = emit_op(k, region->block->owner->span, OP_YIELD, NO_VALUES, NULL);
    k->b.block = region->outside;
    return yield;
}

void region_carry(Checker *k, Region *body) {
    Op *loop = body->block->owner, *yield = region_yield(k, body);
    Values *args = &body->block->args;
    args->count = 1;
    EACH (carry, body->carries) {
        if (carry->exit == carry->entry) {
            *map_slot(k->arena, &k->replaced, &carry->entry->id, sizeof(int)) = carry->outer;
            continue;
        }
        carry->entry->index = args->count;
        args->at[args->count++] = carry->entry;
        PUSH(k->arena, loop->operands, carry->outer);
        PUSH(k->arena, yield->operands, carry->exit);
        carry->binding->term.value = build_result(&k->b, loop, carry->outer->type);
    }
}

void region_merge(Checker *k, Region *then, Region *otherwise) {
    Region *branches[] = {then, otherwise};
    Op *op = then->block->owner, *yields[] = {region_yield(k, then), region_yield(k, otherwise)};
    for (int side = 0; side < 2; side++)
        EACH (carry, branches[side]->carries) {
            if (carry->exit == carry->entry || !step(k, op->span)) continue;
            Value **current = &carry->binding->term.value;
            if (*current == carry->outer) {
                *current = build_result(&k->b, op, carry->outer->type);
                for (int i = 0; i < 2; i++) PUSH(k->arena, yields[i]->operands, carry->outer);
            }
            yields[side]->operands.at[(*current)->index] = carry->exit;
        }
}

/* Points uses past the arguments that carried nothing, and removes what was emitted in case it was needed. */
void body_finish(Checker *k) {
    bool *used = NEW_ARRAY(k->arena, bool, k->module->value_count);
    for (int i = k->ops.count - 1; i >= 0; i--) {
        Op *op = k->ops.at[i];
        if (op_has(op, PURE) && !used[op_result(op)->id]) {
            op_remove(op);
            continue;
        }
        EACH (operand, op->operands) {
            for (Value *outer; (*operand)->block && (outer = map_get(&k->replaced, &(*operand)->id, sizeof(int)));)
                *operand = outer;
            used[(*operand)->id] = true;
        }
    }
}
