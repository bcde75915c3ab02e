/* Layouts by enumeration: the atoms' fragments against the PTX ISA's formulas, and the algebra on random layouts. */
#include "ir/atom.h"
#include "tests/unit/unit.h"

typedef struct {
    int at[MAX_RANK];
} Coords;

static Coords position(const Layout *layout, int reg, int lane, int warp) {
    Coords coords = {0};
    layout_coords(layout, UNIT_REGISTER, reg, coords.at);
    layout_coords(layout, UNIT_LANE, lane, coords.at);
    layout_coords(layout, UNIT_WARP, warp, coords.at);
    return coords;
}

/* Element i of a thread's fragment. A 32-bit register of A or B packs `packed` elements. */
static Coords documented(const Atom *atom, Fragment fragment, int i, int lane, int warp) {
    int group = lane >> 2, quad = lane & 3, packed = MAX(32 / atom_operand_bits(atom), 1), word = i / packed;
    if (fragment == FRAGMENT_B) return (Coords){{packed * quad + i % packed + 4 * packed * word, group}};
    if (atom->m == 8) return (Coords){{group, (fragment == FRAGMENT_C ? 2 : packed) * quad + i}};
    if (fragment == FRAGMENT_C)
        return (Coords){{16 * warp + group + 8 * (i >> 1 & 1), 8 * (i >> 2) + 2 * quad + (i & 1)}};
    return (Coords){{16 * warp + group + 8 * (word & 1), packed * quad + i % packed + 4 * packed * (word >> 1)}};
}

static void check_fragment(const Atom *atom, Fragment fragment, int n) {
    Layout layout = atom_fragment(atom, fragment, n);
    int rows = fragment == FRAGMENT_B ? atom->k : atom->m, columns = fragment == FRAGMENT_A ? atom->k : n;
    int threads = WARP_LANES * atom_warps(atom), registers = rows * columns / threads;
    assert_int_equal(layout_count(&layout, UNIT_REGISTER), registers);
    assert_int_equal(layout_extent(&layout, 0), rows);
    assert_int_equal(layout_extent(&layout, 1), columns);
    for (int thread = 0; thread < threads; thread++)
        for (int i = 0; i < registers; i++) {
            Coords found = position(&layout, i, thread % WARP_LANES, thread / WARP_LANES);
            Coords wanted = documented(atom, fragment, i, thread % WARP_LANES, thread / WARP_LANES);
            assert_memory_equal(&found, &wanted, sizeof found);
        }
}

static void fragments_match_the_isa(void **state) {
    (void)state;
    for (const Atom *atom = atoms; atom < atoms + atom_count; atom++) {
        assert_ptr_equal(atom_find(atom->name), atom);
        if (atom->family != FAMILY_SYNC && atom->family != FAMILY_WGMMA) continue;
        check_fragment(atom, FRAGMENT_A, atom->n_min);
        if (atom->family == FAMILY_SYNC) check_fragment(atom, FRAGMENT_B, atom->n_min);
        for (int n = atom->n_min; n <= atom->n_max; n += atom->n_step) check_fragment(atom, FRAGMENT_C, n);
    }
}

enum { RANK = 3, DIGITS = 6 };

/* Fills `digits` with modes as they were added, before the layout sorted and merged them. */
static Layout random_layout(uint64_t *seed, Mode *digits) {
    Layout layout = {0};
    int extents[RANK] = {1, 1, 1};
    for (int i = 0; i < DIGITS; i++) {
        Mode mode = {(int8_t)(random_next(seed) % 3), (int8_t)(random_next(seed) % RANK),
                     1 + (int)(random_next(seed) % 3)};
        if (mode.unit != UNIT_REGISTER && random_next(seed) % 4 == 0) mode.axis = NO_AXIS;
        else mode.stride = extents[mode.axis], extents[mode.axis] *= mode.size;
        layout_add(&layout, (Unit)mode.unit, mode.axis, mode.size, mode.stride);
        digits[i] = mode;
    }
    return layout;
}

static void check_against_digits(const Layout *layout, const Mode *digits, Unit unit) {
    for (int index = 0; index < layout_count(layout, unit); index++) {
        Coords wanted = {0}, found = {0};
        for (int i = 0, rest = index; i < DIGITS; i++) {
            if (digits[i].unit != (int)unit) continue;
            if (digits[i].axis != NO_AXIS) wanted.at[digits[i].axis] += rest % digits[i].size * digits[i].stride;
            rest /= digits[i].size;
        }
        layout_coords(layout, unit, index, found.at);
        assert_memory_equal(&found, &wanted, sizeof found);
        if (unit == UNIT_REGISTER) assert_int_equal(layout_find_register(layout, RANK, found.at), index);
        else if (memcmp(&found, &(Coords){0}, sizeof found) != 0)
            assert_int_equal(layout_find_register(layout, RANK, found.at), -1);
    }
}

static void canonical_form_keeps_the_meaning(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int trial = 0; trial < 2000; trial++) {
        Mode digits[DIGITS];
        Layout layout = random_layout(&seed, digits);
        for (Unit unit = UNIT_REGISTER; unit <= UNIT_WARP; unit++) check_against_digits(&layout, digits, unit);
        for (int axis = 0; axis < RANK; axis++) {
            int run = 1;
            while (run < layout_count(&layout, UNIT_REGISTER) && position(&layout, run, 0, 0).at[axis] == run) run++;
            assert_int_equal(layout_run(&layout, axis), run);
        }
    }
}

static void renaming_axes(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (int trial = 0; trial < 2000; trial++) {
        Mode digits[DIGITS];
        Layout layout = random_layout(&seed, digits);
        Layout turned = layout_map_axes(&layout, (int[]){1, 2, 0}), back = layout_map_axes(&turned, (int[]){2, 0, 1});
        assert_true(layout_equal(&layout, &back));
        Layout reduced = layout_map_axes(&layout, (int[]){0, NO_AXIS, 1});
        assert_int_equal(layout_count(&reduced, UNIT_LANE), layout_count(&layout, UNIT_LANE));
        for (int lane = 0; lane < layout_count(&layout, UNIT_LANE); lane++)
            assert_int_equal(position(&reduced, 0, lane, 0).at[1], position(&layout, 0, lane, 0).at[2]);
        Layout longer = layout;
        layout_add(&longer, UNIT_REGISTER, 0, 2, layout_extent(&layout, 0));
        assert_true(layout_same_threads(&layout, &longer) && !layout_equal(&layout, &longer));
        layout_add(&longer, UNIT_WARP, NO_AXIS, 2, 0);
        assert_false(layout_same_threads(&layout, &longer));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fragments_match_the_isa),
        cmocka_unit_test(canonical_form_keeps_the_meaning),
        cmocka_unit_test(renaming_axes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
