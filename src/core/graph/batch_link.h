/* A node's work at the sizes of a batch. */
#pragma once

#include "core/graph/graph.h"

/* A batch's sizes. Those that no node follows are 0. */
typedef struct batch_sizes {
    int64_t of[LATHE_MAX_BATCH_SIZES];
} batch_sizes;

/* A node's links in turn; NULL past the last. */
const batch_link *node_link(const graph_node *node, size_t index);

/* Refuses an operation that cannot shrink like this. */
lathe_status scaling_check(const op_scaling *scaling, const op *work);

/* What a node does at some sizes. It borrows from the node. Put it on the stack, uninitialised. */
typedef struct sized_work {
    bool empty; /* one of its sizes is 0, and the rest is not set */
    op op;
    encoder encoder; /* without links */
    union {
        _Alignas(max_align_t) unsigned char state[ENCODER_MAX_STATE];
        struct {
            op_arg args[OP_MAX_ARGS];
            uint64_t count; /* the argument that shrinks */
        };
    };
} sized_work;

/* The sizes are 0, or in the range of each of the node's links. */
void node_at_sizes(const graph_node *node, const batch_sizes *sizes, sized_work *work);
