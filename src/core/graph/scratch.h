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
    allocation **outgrown; /* nodes use these until they are updated */
    size_t count, outgrown_count;
    size_t *block_of; /* for each node, counted from 1; NULL if none needs any */
} graph_scratch;

/* Release the result after a failure too. */
lathe_status graph_scratch_assign(graph_scratch *scratch, lathe_device *device,
                                  const graph_node *nodes, size_t count);

static inline node_scratch graph_scratch_of(const graph_scratch *scratch, size_t node) {
    if (!scratch->block_of || !scratch->block_of[node])
        return (node_scratch){0};
    const allocation *block = scratch->blocks[scratch->block_of[node] - 1];
    return (node_scratch){{.handle = block->handle}, block->capacity};
}

/* Puts a block of `size` in the place of the one that the node has, for all that share it. */
lathe_status graph_scratch_grow(graph_scratch *scratch, lathe_device *device, size_t node,
                                size_t size);

void graph_scratch_release(graph_scratch *scratch);
