/* Lays arguments out in memory, runs a kernel on them, and looks for writes where there should be none.
 *
 *     | guard | offset | row 0 | padding | row 1 | padding | ... | guard |
 *
 * Around an input's elements every byte is POISON, which is NaN in each type that has one, so a read that strays shows
 * in the result. Around an output's it is CANARY, which must survive. */
#include "cli/job.h"

#include <inttypes.h>

enum { GUARD_BYTES = 1024, POISON = 0xFF, CANARY = 0xDD, MAX_STEP = 1 << 30 };

const Option image_options[] = {
    {"pad", "[a=]N", "leave N elements unused after each row, of one tensor or of all"},
    {"offset", "[a=]N", "start N elements past an aligned address"},
    {"strides", "a=S,...", "a tensor's strides, in elements; they may be negative, or 0 for an input"},
    {0},
};

/* The last value of the option that applies to a parameter, or NULL. */
static const char *option_for(const Job *job, const char *option, int param) {
    Settings all = option_all(job->line, option);
    const char *named = NULL, *general = NULL;
    for (int i = 0; i < all.count; i++) {
        tilec_setting setting = setting_split(all.at[i].value);
        if (!setting.name) general = setting.value;
        else if (param_index(job->signature, setting.name) == param) named = setting.value;
    }
    return named ? named : general;
}

/* Rounded up to whole bytes. */
static int64_t elements_for(const Job *job, const char *option, int param, int64_t absent) {
    const char *text = option_for(job, option, param);
    int64_t count = absent;
    if (text && (!parse_integer(text, &count) || count < 0 || count > MAX_STEP))
        fail_usage("--%s takes a number of elements from 0 to %d, not `%s`", option, MAX_STEP, text);
    return count + (type_info(job->values[param].type).bits == 4 && count % 2);
}

/* Lengthens the rows, and keeps the order of the axes. Gives false on overflow. */
static bool pad_strides(tilec_arg *arg, int64_t padding) {
    int64_t row = INT64_MAX;
    int fastest = -1; /* among equal strides, an axis of length 1 is not the one that the row runs along */
    for (int axis = 0; axis < arg->rank; axis++)
        if (arg->strides[axis] == 1 && (fastest < 0 || arg->shape[fastest] == 1)) fastest = axis;
    for (int axis = 0; axis < arg->rank; axis++)
        if (axis != fastest) row = MIN(row, arg->strides[axis]);
    for (int axis = 0; axis < arg->rank && row > 0; axis++)
        if (axis != fastest && __builtin_mul_overflow(arg->strides[axis] / row, row + padding, &arg->strides[axis]))
            return false;
    return true;
}

/* Makes room for the elements that `arg` describes, and copies the parameter's value there. */
static Image lay_out(const Job *job, int param, tilec_arg arg, size_t dense_bytes, int64_t offset, size_t guard_bytes) {
    int bits = type_info(arg.type).bits;
    double below = 0, above = 1; /* elements before the first one, and from it on */
    for (int axis = 0; axis < arg.rank; axis++) {
        double reach = (double)arg.strides[axis] * (double)(arg.shape[axis] - 1);
        *(reach < 0 ? &below : &above) += reach < 0 ? -reach : reach;
    }
    if (below + above > 0x1p48) fail("the strides of `%s` reach too far", job->signature->params[param].name);
    if (arg.interleaved || tensor_count(&arg) == 0) below = 0, above = (double)dense_bytes * 8 / bits;

    size_t start = guard_bytes + (((int64_t)below * bits + 7) / 8 + 255) / 256 * 256 + offset * bits / 8;
    size_t length = start + ((int64_t)above * bits + 7) / 8 + guard_bytes;
    Image image = {arg, memset(allocate(length, 1), job_writes(job, param) ? CANARY : POISON, length), length};
    image.arg.data = image.bytes + start;
    tensor_copy(&image.arg, &job->values[param]);
    return image;
}

static Image scalar_image(const Tensor *value) {
    Image image = {{value->type}};
    tilec_type wide = type_info(value->type).is_float ? TILEC_F64 : TILEC_I64;
    tensor_copy(&(Tensor){wide, &image.arg.scalar}, value);
    return image;
}

static Image place(Job *job, int param, const tilec_device *device, int gap_bytes) {
    const char *name = job->signature->params[param].name, *strides = option_for(job, "strides", param);
    tilec_arg arg;
    size_t bytes;
    CALL(tilec_arg_dense, job->kernel, param, job->dims, option_for(job, "layout", param), &arg, &bytes);
    int64_t gap = job_writes(job, param) ? gap_bytes * 8 / type_info(arg.type).bits : 0;
    if (!arg.interleaved && !pad_strides(&arg, elements_for(job, "pad", param, gap)))
        fail("`%s` is too large to pad", name);
    if (strides && arg.interleaved) fail_usage("`%s` is interleaved, so it takes no --strides", name);
    if (strides && parse_integers(strides, arg.strides, TILEC_MAX_RANK) != arg.rank)
        fail_usage("--strides takes %d integers for `%s`, not `%s`", arg.rank, name, strides);
    if (strides) arg.strided = true;

    /* The simulator reports any read outside an allocation, which a guard would hide. */
    bool guarded = job_writes(job, param) || tilec_device_describe(device)->kind != TILEC_SIMULATOR;
    Image image = lay_out(job, param, arg, bytes, elements_for(job, "offset", param, 0), guarded ? GUARD_BYTES : 0);
    if (strides) tensor_copy(&job->values[param], &image.arg);
    return image;
}

Image *images_place(Job *job, const tilec_device *device, int gap_bytes) {
    Image *images = allocate(job->signature->param_count, sizeof *images);
    for (int p = 0; p < job->signature->param_count; p++)
        images[p] = job->values[p].rank ? place(job, p, device, gap_bytes) : scalar_image(&job->values[p]);
    return images;
}

Image *images_dense(const Job *job) {
    Image *images = allocate(job->signature->param_count, sizeof *images);
    for (int p = 0; p < job->signature->param_count; p++) {
        tilec_arg arg;
        size_t bytes;
        if (job->values[p].rank) CALL(tilec_arg_dense, job->kernel, p, job->dims, NULL, &arg, &bytes);
        images[p] = job->values[p].rank ? lay_out(job, p, arg, bytes, 0, 0) : scalar_image(&job->values[p]);
    }
    return images;
}

static tilec_arg moved_to(const Image *image, void *memory) {
    tilec_arg arg = image->arg;
    arg.data = (uint8_t *)memory + ((uint8_t *)arg.data - image->bytes);
    return arg;
}

tilec_arg image_upload(const Image *image, tilec_device *device, void **memory) {
    if (image->length == 0) return image->arg;
    CALL(tilec_alloc, device, image->length, memory);
    CALL(tilec_write, device, *memory, image->bytes, image->length);
    return moved_to(image, *memory);
}

/* Says where a byte lies, by the last element at or before it. */
static const char *locate(const Image *image, const char *name, size_t byte) {
    const tilec_arg *arg = &image->arg;
    int64_t distance = (int64_t)byte - ((uint8_t *)arg->data - image->bytes), index[TILEC_MAX_RANK] = {0};
    int bits = type_info(arg->type).bits;
    if (distance < 0) return formatted("%" PRId64 " bytes before `%s`", -distance, name);
    int64_t rest = distance * 8 / bits;
    for (;;) {
        int step = -1;
        for (int axis = 0; axis < arg->rank; axis++)
            if (!index[axis] && arg->shape[axis] > 1 && arg->strides[axis] > 0 && arg->strides[axis] <= rest &&
                (step < 0 || arg->strides[axis] > arg->strides[step]))
                step = axis;
        if (step < 0 || arg->interleaved) break;
        index[step] = rest / arg->strides[step];
        rest %= arg->strides[step];
    }
    return formatted("%" PRId64 " bytes from the start, where %s[%s] would be", distance, name,
                     integers_text(index, arg->rank));
}

/* With its elements put back, the memory must be as it was before the run. */
static const char *find_damage_in(const Job *job, int param, const Image *image, uint8_t *after) {
    tilec_arg elements = moved_to(image, after);
    if (job_writes(job, param)) tensor_copy(&elements, &job->values[param]);
    if (memcmp(after, image->bytes, image->length) == 0) return NULL;
    size_t count = 0, first = 0;
    for (size_t i = 0; i < image->length; i++)
        if (after[i] != image->bytes[i] && count++ == 0) first = i;
    return formatted("the kernel changed %zu bytes %s; the first is %s", count,
                     job_writes(job, param) ? "outside the elements" : "of this read-only tensor",
                     locate(image, job->signature->params[param].name, first));
}

Outcome *job_run(const Job *job, tilec_device *device, const Image *images, bool find_damage) {
    int count = job->signature->param_count;
    bool on_host = tilec_device_describe(device)->kind == TILEC_EVALUATOR;
    tilec_arg args[TILEC_MAX_PARAMS];
    void *memory[TILEC_MAX_PARAMS] = {0};
    for (int p = 0; p < count; p++)
        args[p] = on_host && !job_writes(job, p) ? images[p].arg : image_upload(&images[p], device, &memory[p]);
    Sizes dims = dims_bound(job->signature, job->dims);
    CALL(tilec_launch, job->kernel, device, args, count,
         &(tilec_launch_options){sizeof(tilec_launch_options), NULL, dims.at, dims.count});
    CALL(tilec_synchronize, device, NULL);

    Outcome *outcome = allocate(1, sizeof *outcome);
    for (int p = 0; p < count; p++) {
        if (!job_writes(job, p) && !(find_damage && memory[p])) continue;
        uint8_t *after = allocate(images[p].length, 1);
        if (memory[p]) CALL(tilec_read, device, after, memory[p], images[p].length);
        tilec_arg elements = moved_to(&images[p], after);
        if (job_writes(job, p)) outcome->results[p] = tensor_converted(&elements, elements.type);
        if (find_damage) outcome->damage[p] = find_damage_in(job, p, &images[p], after);
        release(after);
    }
    for (int p = 0; p < count; p++)
        if (memory[p]) tilec_free(device, memory[p]);
    return outcome;
}

void outcome_release(Outcome *outcome) {
    for (int p = 0; p < TILEC_MAX_PARAMS; p++) release(outcome->results[p].data);
    release(outcome);
}
