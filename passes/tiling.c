/* Makes layouts: plain ones that suit memory, and those that a reshape or a slice leaves without moving anything. */
#include "passes/layouts.h"

const Layout *layout_intern(Lowering *l, Layout layout) {
    int key[MAX_MODES][3];
    for (int i = 0; i < layout.count; i++) {
        Mode mode = layout.modes[i];
        memcpy(key[i], (int[]){mode.unit * (MAX_RANK + 1) + mode.axis + 1, mode.size, mode.stride}, sizeof key[i]);
    }
    void **slot = map_slot(l->arena, &l->layouts, key, layout.count * sizeof key[0]);
    return *slot ? *slot : (*slot = arena_copy(l->arena, &layout, sizeof layout));
}

static int positions_left(const Layout *layout, const Type *shape, int axis) {
    return (int)ceil_div(shape->lens[axis].size, layout_extent(layout, axis));
}

static int extend(Layout *layout, Unit unit, int axis, int size) {
    layout_add(layout, unit, axis, size, axis == NO_AXIS ? 0 : layout_extent(layout, axis));
    return size;
}

/* How many of `threads` to put along `positions`: as many as divide it well, else enough to cover it. */
static int share_of(int threads, int positions, int enough) {
    int exact = (int)gcd(threads, positions), covering = MIN(threads, positions);
    while (threads % covering) covering++;
    return exact >= enough || exact == covering ? exact : covering;
}

const Layout *layout_blocked(const Inference *s, const Type *shape, Blocking blocking) {
    Layout layout = {0};
    int order[MAX_RANK] = {blocking.axis}, lanes = WARP_LANES, warps = s->warps;
    for (int axis = shape->rank - 1, at = 1; axis >= 0; axis--)
        if (axis != blocking.axis) order[at++] = axis;
    if (shape->rank) extend(&layout, UNIT_REGISTER, blocking.axis, blocking.vector);
    /* Eight lanes reach enough consecutive memory, but with too few rows to go round a row would span warps. */
    int64_t rows = shape->rank ? type_elements(shape) / shape->lens[blocking.axis].size : 1;
    int enough = (int)MIN(MAX(8, ceil_div((int64_t)lanes * warps, rows)), lanes);
    for (int i = 0; i < shape->rank; i++) {
        int offered = !i && blocking.max_lanes ? blocking.max_lanes : lanes;
        lanes /= extend(&layout, UNIT_LANE, order[i],
                        share_of(offered, positions_left(&layout, shape, order[i]),
                                 i + 1 == shape->rank ? lanes
                                 : i                  ? 8
                                                      : enough));
    }
    int spare = blocking.no_replicas ? blocking.axis : NO_AXIS;
    extend(&layout, UNIT_LANE, spare, lanes);
    /* Warps take the outer axes first, so that a row's reduction stays within a warp. */
    for (int i = shape->rank - 1; i >= 0; i--)
        warps /= extend(&layout, UNIT_WARP, order[i], share_of(warps, positions_left(&layout, shape, order[i]), warps));
    extend(&layout, UNIT_WARP, spare, warps);
    for (int i = 0; i < shape->rank; i++)
        extend(&layout, UNIT_REGISTER, order[i], positions_left(&layout, shape, order[i]));
    return layout_intern(s->l, layout);
}

const Layout *layout_patches(const Inference *s, const Type *shape, Blocking first, Blocking second) {
    Layout layout = {0};
    extend(&layout, UNIT_REGISTER, first.axis, first.vector);
    extend(&layout, UNIT_REGISTER, second.axis, second.vector);
    /* The same lanes whichever run comes first. */
    Blocking low = first.axis < second.axis ? first : second, high = first.axis < second.axis ? second : first;
    extend(&layout, UNIT_LANE, low.axis, low.max_lanes);
    extend(&layout, UNIT_LANE, high.axis, high.max_lanes);
    int warps = s->warps;
    for (int axis = 0; axis < shape->rank; axis++)
        warps /= extend(&layout, UNIT_WARP, axis, (int)gcd(warps, positions_left(&layout, shape, axis)));
    for (int axis = 0; axis < shape->rank; axis++)
        extend(&layout, UNIT_REGISTER, axis, positions_left(&layout, shape, axis));
    return warps == 1 && !layout_is_padded(&layout, shape) ? layout_intern(s->l, layout) : NULL;
}

bool layout_is_padded(const Layout *layout, const Type *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (layout_extent(layout, axis) != shape->lens[axis].size) return true;
    return false;
}

static int64_t row_major_stride(const Type *shape, int axis) {
    int64_t stride = 1;
    while (++axis < shape->rank) stride *= shape->lens[axis].size;
    return stride;
}

/* Adds a mode that steps by `stride` elements of the flattened tile, cut wherever it crosses into another axis. */
static bool add_flat_mode(Layout *layout, const Type *shape, Unit unit, int size, int64_t stride) {
    for (int axis = shape->rank - 1; axis >= 0 && size > 1; axis--) {
        int64_t below = row_major_stride(shape, axis), length = shape->lens[axis].size;
        if (stride >= below * length) continue;
        if (stride % below || length % (stride / below)) return false;
        int room = (int)(length / (stride / below)), taken = MIN(room, size);
        if (MAX(room, size) % taken) return false;
        layout_add(layout, unit, axis, taken, (int)(stride / below));
        size /= taken;
        stride *= taken;
    }
    return true;
}

const Layout *layout_reshaped(Lowering *l, const Layout *layout, const Type *from, const Type *to) {
    if (layout_is_padded(layout, from)) return NULL;
    Layout reshaped = {0};
    for (const Mode *mode = layout->modes; mode < layout->modes + layout->count; mode++)
        if (mode->axis == NO_AXIS) layout_add(&reshaped, mode->unit, NO_AXIS, mode->size, 0);
        else if (!add_flat_mode(&reshaped, to, mode->unit, mode->size,
                                mode->stride * row_major_stride(from, mode->axis)))
            return NULL;
    return layout_intern(l, reshaped);
}

int layout_thread_span(const Layout *layout, int axis) {
    int span = 1;
    for (const Mode *mode = layout->modes; mode < layout->modes + layout->count; mode++)
        if (mode->axis == axis && mode->unit != UNIT_REGISTER) span = MAX(span, mode->size * mode->stride);
    return span;
}

int layout_threads_along(const Layout *layout, Unit unit, int axis) {
    int count = 1;
    for (const Mode *mode = layout->modes; mode < layout->modes + layout->count; mode++)
        if (mode->axis == axis && mode->unit == (int)unit) count *= mode->size;
    return count;
}

const Layout *layout_sliced(Lowering *l, const Layout *layout, int axis, int start, int size) {
    int span = layout_thread_span(layout, axis), repeats = (int)ceil_div(size, span);
    if (start % span) return NULL;
    Layout sliced = {0};
    for (const Mode *mode = layout->modes; mode < layout->modes + layout->count; mode++) {
        bool above = mode->axis == axis && mode->stride >= span;
        layout_add(&sliced, mode->unit, mode->axis, above ? repeats : mode->size, above ? span : mode->stride);
        if (above) repeats = 1;
    }
    return layout_intern(l, sliced);
}
