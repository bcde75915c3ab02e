/* Reads schedule blocks and `--set` into pins. Which knobs exist, and what they may be, is for the passes to say. */
#include "frontend/check.h"

/* A name that the program gives no constant value, or several joined by dots. */
static const char *pin_word(Checker *k, const Node *node) {
    if (node->kind == NODE_BOOL) return node->integer ? "true" : "false";
    if (node->kind == NODE_MEMBER) {
        const char *start = pin_word(k, node->a);
        return start ? arena_printf(k->arena, "%s.%s", start, node->b->name->text) : NULL;
    }
    if (node->kind != NODE_NAME) return NULL;
    const Binding *binding = scope_find(k, node->name);
    Term term = binding ? binding->term : k->globals[node->name->id].term;
    if (term.kind == TERM_CONSTANT && term.elem == ELEM_BOOL) return term.number.i ? "true" : "false";
    return is_constant(term) ? NULL : node->name->text;
}

static Pin check_pin(Checker *k, const Node *node) {
    const Node *knob = node->a, *value = node->b;
    Pin pin = {.word = pin_word(k, value), .span = node->span};
    pin.site = knob->kind == NODE_MEMBER ? knob->a->name->text : NULL;
    pin.knob = (pin.site ? knob->b : knob)->name->text;
    if (pin.word) return pin;
    bool tuple = value->kind == NODE_TUPLE;
    if (tuple && value->count > COUNT(pin.numbers))
        fail(k, value->span, "a knob takes at most %d numbers", COUNT(pin.numbers));
    else if (!tuple) static_integer(k, check_expression(k, value), "a knob's value", &pin.numbers[pin.count++]);
    else
        EACH_ITEM (item, value)
            static_integer(k, check_expression(k, item), "a knob's value", &pin.numbers[pin.count++]);
    return pin;
}

static void check_pins(Checker *k, const Node *list, Pins *out) {
    Map seen = {0};
    EACH_ITEM (node, list) {
        if (!step(k, node->span)) return;
        Pin pin = check_pin(k, node);
        const char *name = pin.site ? arena_printf(k->arena, "%s.%s", pin.site, pin.knob) : pin.knob;
        void **first = map_slot(k->arena, &seen, name, strlen(name));
        if (*first && node->span.line) {
            fail(k, node->a->span, "`%s` is set twice", name);
            note(k, ((const Node *)*first)->span, "it is first set here");
        }
        *first = (void *)node;
        PUSH(k->arena, *out, pin);
    }
}

static const Target *check_target(Checker *k, const Node *name) {
    const Target *target = target_find(name->name->text);
    if (target) return target;
    Text names = {k->arena};
    for (int i = 0; i < target_count; i++) text_printf(&names, "%s%s", i ? ", " : "", targets[i].name);
    fail(k, name->span, "unknown architecture `%s`; choose from %s", name->name->text, text_string(&names));
    return NULL;
}

void check_schedules(Checker *k, const Node *kernel) {
    EACH_ITEM (node, k->ast->root) {
        if (node->kind != NODE_SCHEDULE || node->name != kernel->name || !step(k, node->span)) continue;
        ScheduleBlock block = {node->a ? check_target(k, node->a) : NULL};
        if (node->b) block.when = check_host_condition(k, node->b);
        check_pins(k, node, &block.pins);
        PUSH(k->arena, k->module->schedules, block);
    }
}

bool frontend_pins(Compiler *c, const char *text, Pins *out) {
    Ast *ast = parse_option(c, text, OPTION_PINS);
    if (ast) {
        Checker *k = checker_new(c, ast);
        check_pins(k, ast->root, out);
        if (!k->errors) return true;
    }
    diag_note(c, (Span){0}, "in `--set %.*s`; knobs are written as in `m.size=128; cluster=(2, 1)`", MAX_NAME_LENGTH,
              text);
    return false;
}
