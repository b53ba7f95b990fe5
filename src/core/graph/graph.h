/* Commands as the nodes of graphs and executables. */
#pragma once

#include "backends/op_store.h"
#include "base/range.h"
#include "core/stream/command.h"

#include <lathe/graph.h>
#include <pthread.h>

enum { GRAPH_MAX_NODES = 1 << 24 };

/* How one operation shrinks with the batch; see lathe_follow_desc. */
typedef struct op_scaling {
    batch_link link;
    int32_t axis;
    uint64_t argument;
} op_scaling;

/* A command's copy, with a reference to each resource that it uses. */
typedef struct graph_node {
    op_store stored;    /* without an owner */
    op_scaling scaling; /* of that */
    encoder encoder;    /* with one; it has a copy of the state */
    const resource *owner;
    command_use *uses; /* one block, with `after` and `name` behind it */
    size_t use_count;
    uint32_t *after; /* indices of earlier nodes, ascending */
    size_t after_count;
    const char *name;
    named_range *range;  /* the innermost that it was recorded in, with a reference */
    size_t range_levels; /* how many of those were pushed after the graph was made */
} graph_node;

static inline bool node_is_event(const graph_node *node) {
    return !node->owner && node->stored.op.kind == OP_EVENT;
}

struct lathe_graph {
    refcount references;
    lathe_device *device;
    uint32_t serial;    /* part of every lathe_node, so that another graph's are noticed */
    named_range *range; /* that it was made in */

    pthread_mutex_t lock; /* for the nodes */
    graph_node *nodes;
    size_t count, capacity;
};

static inline lathe_node node_at(uint32_t serial, size_t index) {
    return (uint64_t)serial << 32 | (index + 1);
}

/* SIZE_MAX for 0, and for a node of another graph. */
static inline size_t node_index(uint32_t serial, lathe_node node) {
    return node >> 32 == serial ? (size_t)(uint32_t)node - 1 : SIZE_MAX;
}

/* Checks the command's uses, and keeps a copy of it. `node` may be NULL. */
lathe_status graph_add(lathe_graph *graph, const lathe_after *after, const command *command,
                       lathe_node *node);

/* Gives a node that has no work a copy of a command's, or of another node's. */
lathe_status node_copy_work(graph_node *node, const op *work, const encoder *encoded);

/* Frees that, and lets go of its range. */
void node_free_work(graph_node *node);

/* Has a node follow the batch. */
lathe_status graph_follow_batch(lathe_graph *graph, lathe_node node, const lathe_follow_desc *desc,
                                const char *caller);

/* Whether a node reads ahead of the stream's order. If not, nor may a command that updates it. */
bool executable_loads_early(const lathe_executable *executable, lathe_node node);

/* Checks the command's uses, and sees to its scratch. Refused, with nothing changed, if the command
 * differs from the node's in its owner, in the number or kinds of its operations, in their launch
 * flags or cluster sizes, or in early loading, or in the sizes of the batch that it follows. Its
 * name must live as long as its resources. */
lathe_status executable_update(lathe_executable *executable, lathe_node node,
                               const command *command);
