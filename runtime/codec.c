/* The stored form of signatures, plans and records. Bundles outlive releases, so any change here needs a new
 * FORMAT_VERSION, and the old one must still be read. */
#include "runtime/plan.h"

_Static_assert(ELEM_UE8M0 == 20 && EXPR_DIM == 22 && ARG_SCALAR == 5 && ACCESS_TEMPORARY == 3,
               "these numbers are stored");

enum { MAGIC_BYTES = 8, MAX_DEPTH = 1000, MAX_LISTED = 1024 };

typedef struct {
    char magic[MAGIC_BYTES];
    uint64_t version, checksum; /* little-endian, as is every host that CUDA supports */
} Envelope;

/* FNV-1a. It guards against damage, not against an attacker. */
static uint64_t checksum(const char *at, const char *end) {
    uint64_t hash = 0xCBF29CE484222325u;
    while (at < end) hash = (hash ^ (unsigned char)*at++) * 0x100000001B3u;
    return hash;
}

Codec codec_create(Arena *arena, const char *magic) {
    Codec k = {arena, {arena}};
    Envelope envelope = {.version = FORMAT_VERSION};
    memcpy(envelope.magic, magic, MAGIC_BYTES);
    text_append(&k.out, (const char *)&envelope, sizeof envelope);
    return k;
}

Bytes codec_seal(Codec *k) {
    uint64_t sum = checksum(k->out.at + sizeof(Envelope), k->out.at + k->out.length);
    memcpy(k->out.at + offsetof(Envelope, checksum), &sum, sizeof sum);
    return (Bytes){k->out.at, k->out.length};
}

const char *codec_open(Codec *k, Arena *arena, const char *magic, Bytes file) {
    Envelope envelope;
    if (file.length < sizeof envelope || memcmp(file.at, magic, MAGIC_BYTES) != 0) return "was not made by tilec";
    memcpy(&envelope, file.at, sizeof envelope);
    if (envelope.version != FORMAT_VERSION) return "has a format from a later release of tilec";
    *k = (Codec){arena, .at = file.at + sizeof envelope, .end = file.at + file.length};
    return envelope.checksum == checksum(k->at, k->end) ? NULL : "is damaged or cut short";
}

/* Zigzag, then seven bits to a byte, lowest first. */
int64_t codec_number(Codec *k, int64_t value, int64_t least, int64_t most) {
    uint64_t bits = 0;
    if (k->at) {
        for (int shift = 0, byte = 0x80; byte & 0x80; shift += 7) {
            if (k->broken || k->at == k->end || shift > 63) return k->broken = true, least;
            byte = (unsigned char)*k->at++;
            bits |= (uint64_t)(byte & 0x7F) << shift;
        }
        value = (int64_t)(bits >> 1 ^ -(bits & 1));
    } else {
        bits = (uint64_t)value << 1 ^ (uint64_t)(value >> 63);
        do text_append(&k->out, &(char){(char)((bits & 0x7F) | (bits > 0x7F) << 7)}, 1);
        while (bits >>= 7);
    }
    return value >= least && value <= most ? value : (k->broken = true, least);
}

/* A length, the bytes and a NUL. */
static Bytes codec_bytes(Codec *k, Bytes bytes) {
    size_t length = codec_number(k, (int64_t)bytes.length, 0, INT32_MAX);
    if (!k->at) return text_append(&k->out, bytes.at, length), text_append(&k->out, "", 1), bytes;
    if (k->broken || length >= (size_t)(k->end - k->at) || k->at[length]) return k->broken = true, (Bytes){""};
    k->at += length + 1;
    return (Bytes){k->at - length - 1, length};
}

static void codec_string(Codec *k, const char **string) {
    Bytes bytes = codec_bytes(k, (Bytes){*string, *string ? strlen(*string) : 0});
    if (k->at) *string = arena_strndup(k->arena, bytes.at, bytes.length);
}

static void codec_expr(Codec *k, const Module *module, const Expr **expr, int depth) {
    Expr e = k->at ? (Expr){0} : **expr;
    k->broken |= depth > MAX_DEPTH;
    CODEC_FIELD(k, e.kind, 0, EXPR_DIM);
    if (k->broken) e = (Expr){EXPR_CONST};
    else if (e.kind == EXPR_CONST) CODEC_FIELD(k, e.value, INT64_MIN, INT64_MAX);
    else if (e.kind == EXPR_DIM) CODEC_FIELD(k, e.value, 0, module->dims.count - 1);
    else codec_expr(k, module, &e.left, depth + 1), codec_expr(k, module, &e.right, depth + 1);
    if (k->at) *expr = arena_copy(k->arena, &e, sizeof e);
}

static void codec_dim(Codec *k, Dim *dim) {
    codec_string(k, &dim->name);
    CODEC_FIELD(k, dim->fixed, 0, 1);
    CODEC_FIELD(k, dim->value, INT64_MIN, INT64_MAX);
    CODEC_FIELD(k, dim->multiple, 0, INT64_MAX);
    CODEC_FIELD(k, dim->narrow, 0, 1);
}

static void codec_param(Codec *k, const Module *module, Param *param) {
    codec_string(k, &param->name);
    CODEC_FIELD(k, param->elem, 0, ELEM_COUNT - 1);
    CODEC_FIELD(k, param->access, 0, ACCESS_TEMPORARY);
    CODEC_FIELD(k, param->rank, param->access == ACCESS_TEMPORARY, MAX_RANK);
    if (!param->rank) return;
    for (int axis = 0; axis < param->rank; axis++) codec_expr(k, module, &param->shape[axis], 0);
    CODEC_FIELD(k, param->interleaved, 0, param->rank >= 2);
    CODEC_FIELD(k, param->facts.unit_axis, NO_AXIS, param->rank - 1);
    CODEC_FIELD(k, param->facts.align_bytes, 0, 16);
    CODEC_FIELD(k, param->facts.narrow, 0, 1);
    CODEC_FIELD(k, param->facts.mappable, 0, 1);
}

void codec_signature(Codec *k, Module *module) {
    codec_string(k, &module->name);
    CODEC_COUNT(k, module->dims, TILEC_MAX_DIMS);
    for (int i = 0; i < module->dims.count; i++) {
        if (k->at) (module->dims.at[i] = NEW(k->arena, Dim))->index = i;
        codec_dim(k, module->dims.at[i]);
    }
    CODEC_COUNT(k, module->params, MAX_TENSORS);
    for (int i = 0; i < module->params.count; i++) {
        if (k->at) (module->params.at[i] = NEW(k->arena, Param))->index = i;
        codec_param(k, module, module->params.at[i]);
        k->broken |= i && module->params.at[i - 1]->access == ACCESS_TEMPORARY &&
                     module->params.at[i]->access != ACCESS_TEMPORARY;
    }
    CODEC_COUNT(k, module->conditions, MAX_LISTED);
    EACH (condition, module->conditions) {
        CODEC_FIELD(k, condition->span.line, 0, INT32_MAX);
        codec_expr(k, module, &condition->holds, 0);
    }
}

static void codec_map(Codec *k, const Module *module, TensorMap *map) {
    int64_t index = codec_number(k, k->at ? 0 : map->param->index, 0, module->params.count - 1);
    if (k->broken) return;
    if (k->at) map->param = module->params.at[index];
    CODEC_FIELD(k, map->rank, 1, COUNT(map->axes));
    for (int i = 0; i < map->rank; i++) {
        CODEC_FIELD(k, map->axes[i], 0, map->param->rank - 1);
        CODEC_FIELD(k, map->box[i], 1, 256);
    }
    CODEC_FIELD(k, map->swizzle_bytes, 0, 128);
}

static void codec_kernel(Codec *k, const Module *module, Kernel *kernel) {
    CODEC_FIELD(k, kernel->warps, 1, 32);
    CODEC_FIELD(k, kernel->cluster, 0, MAX_CLUSTER);
    CODEC_FIELD(k, kernel->ctas_per_sm, 0, 32);
    CODEC_FIELD(k, kernel->shared_bytes, 0, INT32_MAX);
    CODEC_FIELD(k, kernel->persistent, 0, 1);
    CODEC_FIELD(k, kernel->dependent, 0, 1);
    if (codec_number(k, kernel->items != NULL, 0, 1)) codec_expr(k, module, &kernel->items, 0);
    CODEC_COUNT(k, kernel->maps, MAX_ARGS_BYTES / MAP_BYTES);
    EACH (map, kernel->maps) {
        if (k->at) *map = NEW(k->arena, TensorMap);
        codec_map(k, module, *map);
    }
}

static void codec_entry(Codec *k, const Module *module, const Kernel *kernel, Entry *entry) {
    codec_string(k, &entry->symbol);
    CODEC_FIELD(k, entry->args_bytes, 0, MAX_ARGS_BYTES);
    CODEC_COUNT(k, entry->args, MAX_LISTED);
    EACH (arg, entry->args) {
        CODEC_FIELD(k, arg->kind, 0, ARG_SCALAR);
        bool is_map = arg->kind == ARG_MAP, has_axis = arg->kind == ARG_STRIDE || arg->kind == ARG_LENGTH;
        int choices = is_map ? kernel->maps.count : arg->kind == ARG_DIM ? module->dims.count : module->params.count;
        CODEC_FIELD(k, arg->index, 0, choices - 1);
        if (has_axis && !k->broken) CODEC_FIELD(k, arg->axis, 0, module->params.at[arg->index]->rank - 1);
        CODEC_FIELD(k, arg->size_bytes, is_map ? MAP_BYTES : 1, is_map ? MAP_BYTES : 8);
        CODEC_FIELD(k, arg->offset_bytes, 0, entry->args_bytes - arg->size_bytes);
    }
}

static void codec_plan(Codec *k, Plan *plan) {
    Module *module = plan->module;
    const char *target = k->at ? NULL : module->target->name;
    codec_string(k, &target);
    if (k->at && !(module->target = target_find(target))) k->broken = true;
    codec_signature(k, module);
    CODEC_COUNT(k, module->kernels, MAX_KERNELS);
    if (k->at) plan->entries = NEW_ARRAY(k->arena, Entry, module->kernels.count);
    for (int i = 0; i < module->kernels.count; i++) {
        if (k->at) module->kernels.at[i] = NEW(k->arena, Kernel);
        codec_kernel(k, module, module->kernels.at[i]);
        codec_entry(k, module, module->kernels.at[i], &plan->entries[i]);
    }
}

bool plan_encode(Arena *arena, Plan plan, Bytes *out) {
    Codec k = {arena, {arena}};
    codec_plan(&k, &plan);
    *out = (Bytes){k.out.at, k.out.length};
    return !k.broken;
}

bool plan_decode(Arena *arena, Bytes bytes, Plan *plan) {
    Codec k = {arena, .at = bytes.at, .end = bytes.at + bytes.length};
    *plan = (Plan){NEW(arena, Module)};
    codec_plan(&k, plan);
    return !k.broken && k.at == k.end;
}

void codec_record(Codec *k, Record *record) {
    Bytes key = codec_bytes(k, (Bytes){record->key, KEY_BYTES});
    if (key.length != KEY_BYTES) k->broken = true;
    else memmove(record->key, key.at, KEY_BYTES);
    record->plan = codec_bytes(k, record->plan);
    record->ptx = codec_bytes(k, record->ptx);
    record->cubin = codec_bytes(k, record->cubin);
}
