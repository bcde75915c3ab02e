/* The algebra of register layouts. */
#include "ir/layout.h"

void layout_add(Layout *layout, Unit unit, int axis, int size, int stride) {
    if (size == 1) return;
    if (axis == NO_AXIS) stride = 0;
    int at = 0;
    while (at < layout->count && layout->modes[at].unit <= (int)unit) at++;
    Mode *last = at ? &layout->modes[at - 1] : NULL;
    if (last && last->unit == (int)unit && last->axis == axis && last->size * last->stride == stride) {
        last->size *= size;
    } else if (layout->count < MAX_MODES) { /* 2^32 positions are far past the limit on a tile */
        memmove(&layout->modes[at + 1], &layout->modes[at], (layout->count++ - at) * sizeof(Mode));
        layout->modes[at] = (Mode){(int8_t)unit, (int8_t)axis, size, stride};
    }
}

static bool modes_equal_from(const Layout *a, const Layout *b, Unit first) {
    int i = 0, j = 0;
    while (i < a->count && a->modes[i].unit < (int)first) i++;
    while (j < b->count && b->modes[j].unit < (int)first) j++;
    if (a->count - i != b->count - j) return false;
    for (; i < a->count; i++, j++) {
        Mode x = a->modes[i], y = b->modes[j];
        if (x.unit != y.unit || x.axis != y.axis || x.size != y.size || x.stride != y.stride) return false;
    }
    return true;
}

bool layout_equal(const Layout *a, const Layout *b) { return modes_equal_from(a, b, UNIT_REGISTER); }

bool layout_same_threads(const Layout *a, const Layout *b) { return modes_equal_from(a, b, UNIT_LANE); }

int layout_count(const Layout *layout, Unit unit) {
    int count = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->modes[i].unit == (int)unit) count *= layout->modes[i].size;
    return count;
}

int layout_extent(const Layout *layout, int axis) {
    int extent = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->modes[i].axis == axis) extent *= layout->modes[i].size;
    return extent;
}

void layout_coords(const Layout *layout, Unit unit, int index, int *coords) {
    for (int i = 0; i < layout->count; i++) {
        Mode mode = layout->modes[i];
        if (mode.unit != (int)unit) continue;
        if (mode.axis != NO_AXIS) coords[mode.axis] += index % mode.size * mode.stride;
        index /= mode.size;
    }
}

int layout_find_register(const Layout *layout, int rank, const int *coords) {
    int found[MAX_RANK] = {0}, index = 0, weight = 1;
    for (int i = 0; i < layout->count && layout->modes[i].unit == UNIT_REGISTER; i++) {
        Mode mode = layout->modes[i];
        int digit = coords[mode.axis] / mode.stride % mode.size;
        found[mode.axis] += digit * mode.stride;
        index += digit * weight;
        weight *= mode.size;
    }
    return memcmp(found, coords, rank * sizeof(int)) ? -1 : index;
}

int layout_run(const Layout *layout, int axis) {
    Mode first = layout->modes[0];
    return layout->count && first.unit == UNIT_REGISTER && first.axis == axis && first.stride == 1 ? first.size : 1;
}

Layout layout_map_axes(const Layout *layout, const int *to) {
    Layout mapped = {0};
    for (int i = 0; i < layout->count; i++) {
        Mode mode = layout->modes[i];
        int axis = mode.axis == NO_AXIS ? NO_AXIS : to[mode.axis];
        if (axis != NO_AXIS || mode.unit != UNIT_REGISTER) layout_add(&mapped, mode.unit, axis, mode.size, mode.stride);
    }
    return mapped;
}
