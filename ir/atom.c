/* The atom table and the fragment layouts that follow from it. */
#include "ir/atom.h"

const Atom atoms[] = {
#define T(id) (1u << ELEM_##id)
#define ATOM(name, family, needs, m, n_min, n_max, n_step, k, operands, sum, ...)                                      \
    {name, FAMILY_##family, needs, m, n_min, n_max, n_step, k, operands, ELEM_##sum, __VA_ARGS__},
#include "ir/atoms.def"
};
const int atom_count = COUNT(atoms);

const Atom *atom_find(const char *name) {
    for (int i = 0; i < atom_count; i++)
        if (!strcmp(atoms[i].name, name)) return &atoms[i];
    return NULL;
}

int atom_operand_bits(const Atom *atom) { return elem_bits((Elem)__builtin_ctz(atom->operands)); }

/* Every fragment repeats one block, in which lane l has row l / 4 and the (l % 4)th run of a few columns. The blocks go
 * down the warp's rows first, then across (PTX ISA, "Matrix Fragments for mma" and "Register Fragments for wgmma"). */
Layout atom_fragment(const Atom *atom, Fragment fragment, int n) {
    int run = fragment == FRAGMENT_C ? 2 : MAX(1, 32 / atom_operand_bits(atom));
    int row_axis = fragment == FRAGMENT_B, column_axis = !row_axis;
    int rows = fragment == FRAGMENT_B ? n : atom->m / atom_warps(atom), columns = fragment == FRAGMENT_C ? n : atom->k;
    Layout layout = {0};
    layout_add(&layout, UNIT_REGISTER, column_axis, run, 1);
    layout_add(&layout, UNIT_LANE, column_axis, 4, run);
    layout_add(&layout, UNIT_LANE, row_axis, 8, 1);
    layout_add(&layout, UNIT_REGISTER, row_axis, rows / 8, 8);
    layout_add(&layout, UNIT_REGISTER, column_axis, columns / (4 * run), 4 * run);
    layout_add(&layout, UNIT_WARP, row_axis, atom_warps(atom), rows);
    return layout;
}
