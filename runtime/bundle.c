/* Programs from bundles: reading one, and picking from a kernel's menu the variant for a device and a call. */
#include "runtime/bundle.h"

#include <math.h>

enum { MAX_MENUS = 1 << 16, MAX_OFFERS = 1 << 16, MAX_SAMPLES = 1 << 20 };

typedef struct {
    tilec_program base;
    Menus menus;
} BundleProgram;

typedef struct {
    tilec_kernel base;
    const Menu *menu;
} BundleKernel;

void codec_menus(Codec *k, Menus *menus) {
    CODEC_COUNT(k, *menus, MAX_MENUS);
    EACH (menu, *menus) {
        codec_signature(k, &menu->signature);
        CODEC_COUNT(k, menu->offers, MAX_OFFERS);
        EACH (offer, menu->offers) {
            CODEC_FIELD(k, offer->tier, 0, INT32_MAX);
            CODEC_COUNT(k, offer->samples, MAX_SAMPLES);
            EACH (size, offer->samples) CODEC_FIELD(k, *size, 0, INT64_MAX);
            codec_record(k, &offer->record);
        }
    }
}

/* A launch fills in the call by the menu's signature, and reads it by the plan's. */
static bool same_signature(const Module *signature, const Module *plan) {
    if (plan->dims.count != signature->dims.count || plan->params.count < signature->params.count) return false;
    for (int i = 0; i < plan->params.count; i++) {
        const Param *ours = i < signature->params.count ? signature->params.at[i] : NULL, *theirs = plan->params.at[i];
        if ((theirs->access == ACCESS_TEMPORARY) != !ours) return false;
        if (ours &&
            (ours->rank != theirs->rank || ours->elem != theirs->elem || ours->interleaved != theirs->interleaved))
            return false;
    }
    return true;
}

static tilec_status read_bundle(Compiler *c, tilec_program *base, Bytes input, tilec_log **log) {
    BundleProgram *program = (BundleProgram *)base;
    Codec k;
    const char *trouble =
        codec_open(&k, c->arena, BUNDLE_MAGIC, (Bytes){arena_copy(c->arena, input.at, input.length), input.length});
    if (trouble) return log_fail(log, TILEC_BAD_SOURCE, "the bundle %s", trouble);
    codec_menus(&k, &program->menus);
    EACH (menu, program->menus) {
        PUSH(c->arena, base->names, menu->signature.name);
        EACH (offer, menu->offers)
            k.broken = k.broken || !plan_decode(c->arena, offer->record.plan, &offer->plan) ||
                       !same_signature(&menu->signature, offer->plan.module);
    }
    return k.broken || k.at != k.end ? log_fail(log, TILEC_BAD_SOURCE, "the bundle is malformed") : TILEC_OK;
}

static tilec_status instantiate(Compiler *c, tilec_kernel *kernel, int index, const tilec_kernel_options *options,
                                tilec_log **log) {
    if (options->define_count || (options->pins && *options->pins))
        return log_fail(log, TILEC_BAD_ARGUMENT, "a bundle's defines and pins were set when it was built");
    const Menu *menu = ((BundleKernel *)kernel)->menu = &((BundleProgram *)kernel->program)->menus.at[index];
    return signature_init(&kernel->signature, c->arena, &menu->signature, log);
}

static bool device_runs(const tilec_device *device, const Module *plan) {
    EACH (kernel, plan->kernels)
        if ((*kernel)->shared_bytes > device->shared_bytes) return false;
    return target_runs(device->target, plan->target);
}

/* From the call's sizes to the nearest that the offer was scheduled for, counting ratios. */
static double distance(const Offer *offer, const Call *call) {
    int count = offer->plan.module->dims.count;
    double nearest = INFINITY;
    for (int at = 0; count && at + count <= offer->samples.count; at += count) {
        double sum = 0;
        for (int i = 0; i < count; i++)
            sum += fabs(log(((double)call->dims[i] + 1) / ((double)offer->samples.at[at + i] + 1)));
        nearest = MIN(nearest, sum);
    }
    return nearest;
}

static bool is_better(const Offer *a, const Offer *b, const Call *call) {
    int newer = a->plan.module->target->compute_capability - b->plan.module->target->compute_capability;
    if (newer) return newer > 0;
    return a->tier != b->tier ? a->tier < b->tier : distance(a, call) < distance(b, call);
}

static tilec_status fail_no_code(const Menu *menu, const tilec_device *device, tilec_log **log) {
    char built[256] = "", *end = built;
    for (int i = 0; i < target_count; i++) {
        bool has = false;
        EACH (offer, menu->offers) has |= offer->plan.module->target == &targets[i];
        if (has) end = stpcpy(stpcpy(end, *built ? ", " : ""), targets[i].name);
    }
    return log_fail(log, TILEC_NO_DEVICE, "the bundle has `%s` for %s, but not for the %s: build it with --arch %s",
                    menu->signature.name, built, device->info.name, device->target->name);
}

static tilec_status give_record(Compiler *c, void *offer, Record *record, tilec_log **log) {
    (void)c, (void)log;
    *record = ((const Offer *)offer)->record;
    return TILEC_OK;
}

static tilec_status choose(tilec_kernel *kernel, tilec_device *device, Call *call, const Variant **variant,
                           tilec_log **log) {
    const Menu *menu = ((BundleKernel *)kernel)->menu;
    Offer *best = NULL;
    char why[WHY_BYTES] = ""; /* of the last offer, which assumes the least */
    EACH (offer, menu->offers)
        if (device_runs(device, offer->plan.module) && plan_accepts(offer->plan.module, call, why) &&
            (!best || is_better(offer, best, call)))
            best = offer;
    if (best) return device_variant(device, best->record.key, kernel_compiler(kernel), give_record, best, variant, log);
    if (!*why) return fail_no_code(menu, device, log);
    return log_fail(log, TILEC_BAD_ARGUMENT,
                    "the bundle has no variant of `%s` for these arguments: for the most general, %s",
                    menu->signature.name, why);
}

static const ProgramOps bundle_ops = {sizeof(BundleKernel), instantiate, choose};

tilec_status tilec_load(const void *bundle, size_t bytes, tilec_program **program, tilec_log **log) {
    return program_create(&bundle_ops, sizeof(BundleProgram), read_bundle, (Bytes){bundle, bytes}, "the bundle",
                          program, log);
}
