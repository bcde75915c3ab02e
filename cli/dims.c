/* Default dimensions: small enough to simulate in a moment, different from each other so that swapped axes show, and
 * large enough for several tiles, of which the last is short. */
#include "cli/job.h"

#include <ctype.h>

enum { PREFERRED = 4, MAX_TRIES = 20000, MAX_ELEMENTS = 1 << 19 };

/* A dimension plays the last of these parts that any shape gives it. */
typedef enum { PART_ROWS, PART_COLUMNS, PART_BATCH, PART_TILE, PART_COUNT } Part;

static const int preferred[PART_COUNT][PREFERRED] = {
    [PART_ROWS] = {131, 200, 77, 150},
    [PART_COLUMNS] = {288, 160, 224, 96}, /* rows of whole 16 bytes in any type, as the fast copies need */
    [PART_BATCH] = {3, 4, 2, 6},
    [PART_TILE] = {64, 32, 128, 16},
};
/* For conditions and sizes that rule the preferred values out. */
static const int fallbacks[] = {256, 128, 64, 32, 16, 8, 4, 3, 2, 1, 512, 1024, 2048, 4096};

typedef struct {
    Job *job;
    const tilec_arg *args;
    Part parts[TILEC_MAX_DIMS];
    bool bounded; /* tensors must stay small */
    int tries;
} Search;

Sizes dims_bound(const tilec_signature *signature, const int64_t *dims) {
    Sizes sizes = {allocate(signature->dim_count, sizeof *sizes.at)};
    for (int d = 0; d < signature->dim_count; d++)
        if (dims[d] >= 0) sizes.at[sizes.count++] = (tilec_size){signature->dims[d], dims[d]};
    return sizes;
}

static bool in_name(char c) { return isalnum((unsigned char)c) || c == '_' || (unsigned char)c > 0x7F; }

static bool mentions(const char *expression, const char *name) {
    for (const char *at = expression; (at = strstr(at, name)); at++)
        if ((at == expression || !in_name(at[-1])) && !in_name(at[strlen(name)])) return true;
    return false;
}

static Part find_part(const tilec_signature *signature, const char *name) {
    Part part = PART_ROWS;
    for (const tilec_param *param = signature->params; param < signature->params + signature->param_count; param++)
        for (int axis = 0; axis < param->rank; axis++) {
            if (!mentions(param->shape[axis], name)) continue;
            if (axis < param->rank - 2) return PART_BATCH;
            if (axis > 0 && axis == param->rank - 1) part = PART_COLUMNS;
        }
    return part;
}

static bool is_acceptable(Search *search, const int64_t *dims) {
    Job *job = search->job;
    for (int p = 0; p < job->signature->param_count; p++) {
        tilec_arg arg;
        size_t bytes;
        if (job->signature->params[p].rank == 0 || search->args[p].type) continue;
        if (tilec_arg_dense(job->kernel, p, dims, NULL, &arg, &bytes, NULL) != TILEC_OK) return false;
        if (search->bounded && tensor_count(&arg) > MAX_ELEMENTS) return false;
    }
    return true;
}

/* Backtracks over the open dimensions. `uses` counts the dimensions before this one that played each part. */
static bool search_from(Search *search, const int64_t *dims, const int *uses) {
    Job *job = search->job;
    int open = 0;
    while (open < job->signature->dim_count && dims[open] >= 0) open++;
    if (open == job->signature->dim_count)
        return is_acceptable(search, dims) && memcpy(job->dims, dims, sizeof job->dims);

    Part part = search->parts[open];
    int more_uses[PART_COUNT];
    memcpy(more_uses, uses, sizeof more_uses);
    more_uses[part]++;
    for (int i = 0; i < PREFERRED + COUNT(fallbacks) && search->tries++ < MAX_TRIES; i++) {
        int value = i < PREFERRED ? preferred[part][(uses[part] + i) % PREFERRED] : fallbacks[i - PREFERRED];
        Sizes given = dims_bound(job->signature, dims);
        given.at[given.count++] = (tilec_size){job->signature->dims[open], value};
        int64_t next[TILEC_MAX_DIMS] = {0};
        tilec_status status =
            tilec_infer(job->kernel, search->args, job->signature->param_count, given.at, given.count, next, NULL);
        release(given.at);
        if (status == TILEC_OK && search_from(search, next, more_uses)) return true;
    }
    return false;
}

static bool search_all(Search *search, const int64_t *dims, bool bounded) {
    search->bounded = bounded;
    search->tries = 0;
    return search_from(search, dims, (int[PART_COUNT]){0});
}

void dims_choose(Job *job, const tilec_arg *args) {
    int64_t bound[TILEC_MAX_DIMS];
    memcpy(bound, job->dims, sizeof bound);
    if (dims_bound(job->signature, bound).count == job->signature->dim_count) return;

    /* Only the typed body tells which dimensions size a tile, and typing it takes values for them. */
    Search search = {job, args};
    for (int d = 0; d < job->signature->dim_count; d++) search.parts[d] = PART_TILE;
    if (!search_all(&search, bound, false)) return;
    tilec_traits traits;
    CALL(tilec_inspect, job->kernel, job->dims, &traits);
    for (int d = 0; d < job->signature->dim_count; d++) {
        Part part = find_part(job->signature, job->signature->dims[d]);
        search.parts[d] = traits.fixed_dims[d] && part != PART_BATCH ? PART_TILE : part;
    }
    /* Where the user asked for a large dimension, no choice of the others need be small. */
    bool all_open = dims_bound(job->signature, bound).count == 0;
    if (!all_open || !search_all(&search, bound, true)) search_all(&search, bound, false);
}
