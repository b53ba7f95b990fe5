/* An executable's scratch memory. Nodes share a block only if the graph orders them. */
#pragma once

#include "core/graph/graph.h"
#include "core/memory/buffer.h"

/* All that a node may use; zeros if it needs none. */
typedef struct node_scratch {
    op_memory memory;
    size_t size;
} node_scratch;

typedef struct graph_scratch {
    allocation **blocks;
    size_t count;
    node_scratch *nodes; /* NULL if none needs any */
} graph_scratch;

/* Release the result after a failure too. */
lathe_status graph_scratch_assign(graph_scratch *scratch, lathe_device *device,
                                  const graph_node *nodes, size_t count);

static inline node_scratch graph_scratch_of(const graph_scratch *scratch, size_t node) {
    return scratch->nodes ? scratch->nodes[node] : (node_scratch){0};
}

void graph_scratch_release(graph_scratch *scratch);
