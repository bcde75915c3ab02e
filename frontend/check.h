/* The type checker, which emits HIR as it goes. It interprets the syntax tree: each expression gives a Term, and
 * whatever is known at compile time (literals, types, tensors, functions) never reaches the IR.
 *
 * A mistake is reported once and gives TERM_ERROR, which every function passes on in silence. */
#pragma once

#include "frontend/ast.h"

typedef struct Checker Checker;
typedef struct Binding Binding;
typedef struct Builtin Builtin;
typedef struct Region Region;

typedef struct {
    const Loop *loop;
    Value *lo, *hi, *step, *start;
    Value *indices; /* NULL until the loop's body begins */
} TileVariable;

typedef enum {
    TERM_ERROR,
    TERM_INTEGER,  /* integer: a literal that has yet to take a type */
    TERM_REAL,     /* number.f: the same */
    TERM_CONSTANT, /* elem number */
    TERM_VALUE,    /* elem value */
    TERM_TILE,     /* tile */
    TERM_SCALED,   /* value */
    TERM_TYPE,     /* elem */
    TERM_TENSOR,   /* param */
    TERM_SCALAR,   /* param: becomes a value where its name is read, as does the next */
    TERM_DIM,      /* dim */
    TERM_FN,       /* fn */
    TERM_BUILTIN,  /* builtin */
    TERM_TUPLE,    /* items count: what a call gives, unless that is one thing */
} TermKind;

typedef struct Term {
    union {
        Wide integer;
        Number number;
        Value *value;
        const TileVariable *tile;
        const Param *param;
        const Dim *dim;
        const Node *fn;
        const Builtin *builtin;
        struct {
            const struct Term *items;
            int count;
        };
    };
    TermKind kind;
    Elem elem; /* of a literal, the type that it has alone */
    Span span;
    Value *unrounded;        /* a 16-bit product that has met nothing yet: its f32 sums */
    const Node *rounded_by;  /* one that a `let` or a call has made 16-bit */
    const Binding *variable; /* the `var` that it was read from */
} Term;

#define NO_TERM ((Term){0})
/* Keeps a large frame out of a function that recurses. */
#define NOINLINE __attribute__((noinline))

/* An inlined call. */
typedef struct Frame {
    const Node *fn, *call; /* NULL for the kernel and for a const */
    struct Frame *caller;
    const Region *region; /* that the call is in */
    int depth;
    bool returned;
    Term result;
} Frame;

struct Binding {
    Term term;
    const Node *node; /* its name, where it is declared */
    const Frame *frame;
    int scope;
    Binding *hidden, *older; /* of the same name; of any name */
    bool is_var;
    Region *region; /* of a var: the innermost that has seen it */
};

typedef struct {
    const Node *node;
    Term term;
    enum { GLOBAL_WAITING, GLOBAL_BUSY, GLOBAL_DONE } state;
} Global;

typedef enum { PHASE_SIGNATURE, PHASE_SHAPE, PHASE_PROLOGUE, PHASE_BODY } Phase;

struct Checker {
    Compiler *c;
    Arena *arena;
    const Ast *ast;
    Module *module;
    const int64_t *dims; /* NULL while checking the signature */
    Phase phase;

    Global *globals;    /* by symbol */
    Binding **bindings; /* by symbol: the innermost */
    Binding *newest, *spare;
    int scope;
    Frame *frame;
    Region *region;
    const Binding *assigning; /* the var whose new value is being worked out */
    VEC(Term) arguments;      /* a stack */

    Builder b;
    VEC(Op *) ops; /* in the order they were made */
    Map replaced;  /* from a loop's argument that carries nothing, to the value outside */
    struct Algebra *algebra;
    uint64_t missing_dims; /* already reported */

    int writes; /* stores and atomic adds so far */
    int errors, first_diagnostic, steps, depth;
    bool muted;      /* the last error was not recorded, so neither are its notes */
    bool past_limit; /* nothing more is checked */
};

/* scope.c: errors, limits and names. */
Checker *checker_new(Compiler *c, const Ast *ast);
Term fail(Checker *k, Span span, const char *format, ...) PRINTF(3);
Term fail_limit(Checker *k, Span span, const char *format, ...) PRINTF(3);
void note(Checker *k, Span span, const char *format, ...) PRINTF(3);
bool step(Checker *k, Span span);    /* counts a unit of work; false once checking has stopped */
bool descend(Checker *k, Span span); /* the same, one level deeper; if true, undo it with k->depth-- */
void scope_open(Checker *k);
void scope_close(Checker *k);
Binding *scope_declare(Checker *k, const Node *name, Term term);
Binding *scope_find(const Checker *k, const Symbol *name);
Term name_read(Checker *k, const Node *name);
void globals_check(Checker *k);

/* terms.c: emitting, converting and broadcasting. */
static inline bool is_literal(Term term) { return term.kind == TERM_INTEGER || term.kind == TERM_REAL; }
static inline bool is_constant(Term term) { return is_literal(term) || term.kind == TERM_CONSTANT; }
Term term_of(Value *value, Span span);
Term term_constant(Elem elem, Number number, Span span);
int term_rank(Term term);
const char *len_text(Checker *k, Len len);
const char *type_text(Checker *k, const Type *type);
const char *term_text(Checker *k, Term term);
Op *emit_op(Checker *k, Span span, OpKind kind, Values operands, const Attrs *attrs);
Value *emit(Checker *k, Span span, OpKind kind, Type type, Values operands, const Attrs *attrs);
Value *emit_index(Checker *k, Span span, int64_t index);
Value *emit_view(Checker *k, Span span, Value *value, const Type *shape, Axes axes);
/* A dimension of 0 gives a tile with no elements. Whatever would take something from one gives a constant instead,
 * so its ops go unused, and HIR never holds it. */
static inline bool len_is_zero(Len len) { return !len.loop && !len.size; }
bool type_is_empty(const Type *type);
Value *emit_filled(Checker *k, Span span, const Type *type, Number number);
Value *emit_counting(Checker *k, Span span, Len len, Value *start); /* start, start + 1, ...; start may be NULL */
Value *term_value(Checker *k, Term typed);
Term term_number(Checker *k, Term term); /* a literal, a constant or a value; else an error */
Term term_typed(Checker *k, Term term);  /* the same, with a literal given the type that it has alone */
Term term_integer(Checker *k, Term term, const char *what); /* an i64 scalar */
Term term_bool(Checker *k, Term term, const char *what);
bool term_elem(Checker *k, Term term, Elem *out);
Term term_cast(Checker *k, Span span, Term number, Elem elem);
Term term_convert(Checker *k, Term number, Elem elem, const char *receiver); /* implicitly */
bool terms_unify(Checker *k, Span span, const char *what, Term *a, Term *b);
bool shapes_broadcast(Checker *k, Span span, const Term *terms, int count, Type *out);
Value *value_spread(Checker *k, Span span, Value *value, const Type *shape);
Term term_fit(Checker *k, Term term, const Type *type, const char *receiver); /* converts and broadcasts to a value */
Term term_apply(Checker *k, Span span, OpKind kind, Elem result, const Term *operands, int count);

/* literals.c */
Term literal_convert(Checker *k, Term literal, Elem elem);
Term literal_cast(Span span, Term literal, Elem elem);
Term literal_apply(Checker *k, Span span, OpKind kind, const Term *operands, int count);
Term literal_as_real(Term literal);
const char *literal_text(Checker *k, Term literal);

/* algebra.c: what is constant at compile time. Each fixes the dimensions that its answer depends on. */
bool static_integer(Checker *k, Term term, const char *what, int64_t *out);
bool static_difference(Checker *k, Span span, Term hi, Term lo, int64_t *out);
bool static_expr(Checker *k, Span span, const Expr *expr, int64_t *out);
bool len_constant(Checker *k, Span span, int64_t size, Len *out);
bool len_of(Checker *k, Term term, Len *out);

/* operators.c */
typedef struct Operator Operator;
const Operator *operator_find(const char *spelling, int arity);
bool term_computes(Checker *k, Span span, const char *what, Term number);
Term operator_apply(Checker *k, Span span, const Operator *op, Term a, Term b);
Term binary_apply(Checker *k, Span span, const char *spelling, Term a, Term b);

/* expressions.c */
Term check_expression(Checker *k, const Node *node);
Term check_callee(Checker *k, const Node *call);
Term term_named(Term term, const Node *by); /* as it is once a `let` or a call has bound it */

/* builtins.c */
const Builtin *builtin_find(const char *name);
const char *builtin_name(const Builtin *builtin);
void builtins_offer(Spelling *spelling);
Term builtin_call(Checker *k, const Builtin *builtin, const Node *call);
typedef struct {
    bool tiled;
    int size; /* 0 unless fixed */
    Term lo, hi;
} Iterator;
bool check_iterator(Checker *k, const Node *node, Iterator *out);

/* products.c */
Term product_of(Checker *k, Span span, Term a, Term b, const Term *type, bool fast);
Term product_scaled(Checker *k, Span span, Term x, Term scale);
bool product_accumulate(Checker *k, Term sum, Term *product);
Term product_widen(Checker *k, Term product);

/* indexing.c */
typedef struct {
    const Param *param;
    Span span;
    Type type;
    Value *indices[MAX_RANK];
} Place;
bool check_place(Checker *k, const Param *param, const Node *index, Place *out);
Term place_load(Checker *k, const Place *place);
Term place_write(Checker *k, const Place *place, OpKind kind, Term value);
Type type_without_axis(Type type, int axis);
Term check_index(Checker *k, const Node *node);
Term term_transpose(Checker *k, Span span, Term term);

/* regions.c: the SSA form of `var`s. */
typedef struct {
    Binding *binding;
    Value *outer, *entry, *exit;
} Carry;

struct Region {
    Region *parent;
    Block *block, *outside;
    int depth;
    VEC(Carry) carries;
};

void region_open(Checker *k, Region *region, Op *owner);
void region_close(Checker *k, Region *region);
void region_carry(Checker *k, Region *body);
void region_merge(Checker *k, Region *then, Region *otherwise);
Value **variable_slot(Checker *k, Binding *variable);
void body_finish(Checker *k);

/* statements.c */
void check_statements(Checker *k, const Node *block);
Block *check_body(Checker *k, const Node *kernel);

/* signature.c */
bool check_signature(Checker *k, const Node *kernel, const Instance *instance);
Term dim_declare(Checker *k, const Node *name);
const Expr *check_host_condition(Checker *k, const Node *node);

/* schedules.c */
void check_schedules(Checker *k, const Node *kernel);
