/* Vector clocks, and the queues and groups through which a warp learns that its asynchronous work has ended. */
#include "runtime/sim/machine.h"

/* Groups belong to threads. ends[lane][g % MAX_GROUPS] is how much work had been issued when group g was committed. */
struct SimGroups {
    uint32_t committed[LANES], ends[LANES][MAX_GROUPS];
};

uint32_t sim_new_actor(Warp *w, int kind) {
    Cluster *c = w->cluster;
    if (c->actor_count == c->actor_capacity)
        sim_report(w, "the kernel has more mbarriers than the simulator can follow");
    c->actors[c->actor_count] = (Actor){w, kind};
    return c->actor_count++;
}

Clock sim_new_clock(Cluster *c) { return NEW_ARRAY(&c->arena, Knowledge, c->actor_capacity); }

ALSO_FOR("avx2")
static void join(Knowledge *restrict into, const Knowledge *restrict from, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        into[i] = (Knowledge){MAX(into[i].seen, from[i].seen), MAX(into[i].fenced, from[i].fenced)};
}

void sim_join(const Cluster *c, Clock into, const Knowledge *from) {
    if (c->checked) join(into, from, c->actor_count);
}

void sim_copy_clock(const Cluster *c, Clock into, const Knowledge *from) {
    memcpy(into, from, c->actor_count * sizeof *into);
}

void sim_release(Warp *w, Clock into) {
    sim_join(w->cluster, into, w->clock);
    w->clock[w->actor].seen++;
}

void sim_proxy_fence(Warp *w) {
    for (uint32_t i = 0; i < w->cluster->actor_count; i++) w->clock[i].fenced = w->clock[i].seen;
    w->clock[w->actor].seen++;
}

Access sim_access(Warp *w, int lane, AccessFlags flags) {
    uint32_t pc = w->in - w->cluster->kernel->code.at;
    return (Access){w, w->clock, w->synced, .record = {w->clock[w->actor].seen, pc, w->actor, lane, flags}};
}

Queue *sim_queue(Warp *w, QueueKind kind) {
    Queue *queue = &w->queues[kind];
    if (!queue->actor) queue->actor = sim_new_actor(w, kind);
    return queue;
}

Access sim_queued_access(Warp *w, QueueKind kind, int lane, AccessFlags flags) {
    Queue *queue = sim_queue(w, kind);
    Access access = sim_access(w, lane, flags);
    access.record.actor = queue->actor;
    access.record.time = ++queue->issued;
    return access;
}

void sim_commit_group(Warp *w, QueueKind kind) {
    Queue *queue = sim_queue(w, kind);
    if (!queue->groups) queue->groups = NEW(&w->cluster->arena, struct SimGroups);
    FOR_BITS (l, w->mask) queue->groups->ends[l][queue->groups->committed[l]++ % MAX_GROUPS] = queue->issued;
}

void sim_wait_groups(Warp *w, QueueKind kind, int64_t newest_left) {
    const Queue *queue = &w->queues[kind];
    if (newest_left < 0 || newest_left >= MAX_GROUPS)
        sim_report(w, "the simulator follows at most %d groups", MAX_GROUPS);
    if (!queue->groups) return;
    FOR_BITS (l, w->mask) {
        int64_t group = queue->groups->committed[l] - newest_left - 1;
        if (group >= 0) sim_learn(w->clock, queue->actor, queue->groups->ends[l][group % MAX_GROUPS]);
    }
}
