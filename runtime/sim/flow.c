/* Finds where lanes that part at a branch meet again: its immediate post-dominator, as on the hardware.
 * The method is Cooper, Harvey and Kennedy's, on the reversed flow graph with one node per instruction. */
#include "runtime/sim/program.h"

typedef struct {
    VEC(int) successors, predecessors;
    int order;     /* in a post-order walk back from the exit, from 1; 0 if the exit cannot be reached */
    int dominator; /* -1 until known */
    int visited;   /* predecessors walked so far */
} Node;

static void add_edge(Arena *arena, Node *nodes, int from, int to) {
    PUSH(arena, nodes[from].successors, to);
    PUSH(arena, nodes[to].predecessors, from);
}

/* A trap leads nowhere, so that a check which never fires does not keep lanes apart. */
static Node *build_graph(Arena *arena, const SimKernel *kernel) {
    int exit = kernel->code.count;
    Node *nodes = NEW_ARRAY(arena, Node, exit + 1);
    for (int pc = 0; pc < exit; pc++) {
        const Instr *in = &kernel->code.at[pc];
        for (int i = 0; i < in->target_count; i++) add_edge(arena, nodes, pc, in->targets[i]);
        if (in->flow == FLOW_EXIT && !in->guard) add_edge(arena, nodes, pc, exit);
        if (in->flow <= FLOW_WAIT || in->guard) add_edge(arena, nodes, pc, pc + 1);
        nodes[pc].dominator = -1;
    }
    return nodes;
}

static int walk_back(Arena *arena, Node *nodes, int exit, int *by_order) {
    int *stack = NEW_ARRAY(arena, int, exit + 1), depth = 1, count = 0;
    stack[0] = exit;
    while (depth) {
        Node *node = &nodes[stack[depth - 1]];
        if (node->visited == node->predecessors.count) {
            by_order[count] = stack[--depth];
            node->order = ++count;
            continue;
        }
        int next = node->predecessors.at[node->visited++];
        if (!nodes[next].order) nodes[next].order = -1, stack[depth++] = next;
    }
    return count;
}

static int common_dominator(const Node *nodes, int a, int b) {
    while (a != b) {
        if (nodes[a].order < nodes[b].order) a = nodes[a].dominator;
        else b = nodes[b].dominator;
    }
    return a;
}

void sim_find_joins(Arena *arena, SimKernel *kernel) {
    int exit = kernel->code.count, *by_order = NEW_ARRAY(arena, int, exit + 1);
    Node *nodes = build_graph(arena, kernel);
    int count = walk_back(arena, nodes, exit, by_order);
    nodes[exit].dominator = exit;
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = count - 2; i >= 0; i--) {
            Node *node = &nodes[by_order[i]];
            int best = -1;
            EACH (next, node->successors)
                if (nodes[*next].dominator >= 0) best = best < 0 ? *next : common_dominator(nodes, best, *next);
            changed |= best != node->dominator;
            node->dominator = best;
        }
    }
    for (int pc = 0; pc < exit; pc++) {
        Instr *in = &kernel->code.at[pc];
        int join = nodes[pc].dominator;
        if ((nodes[pc].successors.count < 2 && in->flow != FLOW_WAIT) || join < 0 || join == exit) continue;
        in->join = join;
        kernel->code.at[join].is_join = true;
    }
}
