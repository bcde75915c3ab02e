/* Types matrix products. A product of 16-bit floats is emitted as f32 sums and a cast. Its term remembers the sums,
 * so that an f32 operand can take them instead; the cast is then left unused, and body_finish removes it. */
#include "frontend/check.h"

static bool is_minifloat(Elem elem) { return elem == ELEM_E4M3 || elem == ELEM_E5M2 || elem == ELEM_E2M1; }
static bool is_small_int(Elem elem) { return elem_is_int(elem) && elem_bits(elem) <= 8; }
static bool is_half(Elem elem) { return elem == ELEM_F16 || elem == ELEM_BF16; }

static bool multiplies(Elem elem) {
    return is_small_int(elem) || (elem_is_float(elem) && elem != ELEM_UE4M3 && elem != ELEM_UE8M0);
}

static Term matrix(Checker *k, Term term) {
    if (term.kind != TERM_SCALED) term = term_number(k, term);
    if (!term.kind) return term;
    int rank = is_constant(term) ? 0 : term.value->type.rank;
    if (rank != 2)
        return fail(k, term.span, "a product needs 2-D tiles, but this is %s%s",
                    rank ? type_text(k, &term.value->type) : term_text(k, term),
                    rank == 1 ? "; `x[None, :]` is a row and `x[:, None]` a column" : "");
    if (multiplies(term.elem)) return term;
    return fail(k, term.span, "a product takes floats, or integers of 8 or 4 bits, but not %s; convert it with `as`",
                elem_name(term.elem));
}

/* The type that the language gives the product. */
static bool product_elem(Term a, Term b, Elem *out) {
    *out = ELEM_F32;
    if (a.kind == TERM_SCALED || b.kind == TERM_SCALED) return a.elem != ELEM_F64 && b.elem != ELEM_F64;
    if (is_minifloat(a.elem) && is_minifloat(b.elem)) return true;
    if (is_small_int(a.elem) && is_small_int(b.elem)) return *out = ELEM_I32, true;
    if (a.elem != ELEM_TF32) *out = a.elem;
    return a.elem == b.elem;
}

static bool inner_axes_agree(Checker *k, Span span, const Type *a, const Type *b) {
    if (len_equal(a->lens[1], b->lens[0])) return true;
    const char *fix = len_equal(a->lens[1], b->lens[1])   ? "; transpose the right operand with `.T`"
                      : len_equal(a->lens[0], b->lens[0]) ? "; transpose the left operand with `.T`"
                                                          : "";
    fail(k, span, "cannot multiply %s by %s: the left has %s columns and the right has %s rows%s", type_text(k, a),
         type_text(k, b), len_text(k, a->lens[1]), len_text(k, b->lens[0]), fix);
    return false;
}

Term product_of(Checker *k, Span span, Term a, Term b, const Term *type, bool fast) {
    a = matrix(k, a);
    b = matrix(k, b);
    if (a.unrounded && b.kind == TERM_VALUE && b.elem == ELEM_F32) a = product_widen(k, a);
    if (b.unrounded && a.kind == TERM_VALUE && a.elem == ELEM_F32) b = product_widen(k, b);
    if (!a.kind || !b.kind || !inner_axes_agree(k, span, &a.value->type, &b.value->type)) return NO_TERM;
    Elem own, asked;
    if (!product_elem(a, b, &own))
        return fail(k, span, "cannot multiply %s by %s; convert one with `as`", elem_name(a.elem), elem_name(b.elem));
    Elem sum = is_half(own) ? ELEM_F32 : own;
    if (type && !term_elem(k, *type, &asked)) return NO_TERM;
    if (type && asked != own && asked != sum)
        return fail(k, type->span, "this product sums in %s, so it cannot give %s; convert the result with `as %s`",
                    elem_name(sum), elem_name(asked), elem_name(asked));
    Type shape = {sum, 2, {a.value->type.lens[0], b.value->type.lens[1]}};
    Value *sums = len_is_zero(a.value->type.lens[1])
                      ? emit_filled(k, span, &shape, (Number){0})
                      : emit(k, span, OP_MATMUL, shape, VALUES(a.value, b.value), &(Attrs){.fast = fast});
    Term result = term_cast(k, span, term_of(sums, span), type ? asked : own);
    if (!type && own != sum) result.unrounded = sums;
    return result;
}

Term product_widen(Checker *k, Term product) {
    if (product.unrounded) return term_of(product.unrounded, product.span);
    fail(k, product.span, "this product has already been rounded to %s, so f32 cannot bring back its precision",
         elem_name(product.elem));
    note(k, product.rounded_by->span,
         "this %s rounds it; write `matmul(a, b, f32)` to keep f32, or `(a @ b) as %s` to round",
         product.rounded_by->kind == NODE_LET      ? "`let`"
         : product.rounded_by->kind == NODE_RETURN ? "`return`"
                                                   : "call",
         elem_name(product.elem));
    return NO_TERM;
}

bool product_accumulate(Checker *k, Term sum, Term *product) {
    if (!product->unrounded || !sum.variable || sum.variable != k->assigning || sum.elem != product->elem) return true;
    if (sum.elem == ELEM_BF16) {
        fail(k, product->span, "products cannot be summed in bf16, which keeps only 8 bits");
        note(k, sum.variable->node->span, "make `%s` f32, and convert it with `as bf16` after the loop",
             sum.variable->node->name->text);
        return false;
    }
    const Op *op = value_op(product->unrounded, OP_MATMUL);
    if (op) {
        Type type = type_with_elem(product->unrounded->type, ELEM_F16);
        *product = term_of(emit(k, op->span, OP_MATMUL, type, op->operands, &op->attrs), product->span);
    }
    return true;
}

Term product_scaled(Checker *k, Span span, Term x, Term scale) {
    if (x.kind == TERM_SCALED) x.kind = TERM_VALUE;
    if (is_literal(scale)) scale = literal_convert(k, scale, ELEM_F32);
    Term operands[] = {term_typed(k, x), term_typed(k, scale)};
    for (int i = 0; i < 2; i++) {
        if (!operands[i].kind) return NO_TERM;
        if (operands[i].elem == ELEM_BOOL || operands[i].elem == ELEM_F64)
            return fail(k, operands[i].span, "`scaled` computes in f32, and takes no %s", elem_name(operands[i].elem));
    }
    if (!term_rank(operands[0]))
        return fail(k, x.span, "`scaled` takes a tile and then its scale, but this is %s", term_text(k, x));
    Term result = term_apply(k, span, OP_SCALED, ELEM_F32, operands, 2);
    if (result.kind) result.kind = TERM_SCALED;
    return result;
}
