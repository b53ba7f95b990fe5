/* An executable's scratch memory. Nodes share a block only if the graph orders them. */
#pragma once

#include "backends/graph.h"
#include "core/memory/buffer.h"

typedef struct graph_scratch {
    allocation **blocks;
    size_t count;
} graph_scratch;

/* Sets the scratch of every step that needs any. Each such step's `scratch_size` grows to all that
 * it may use. Release the result after a failure too. */
lathe_status graph_scratch_assign(graph_scratch *scratch, lathe_device *device, graph_step *steps,
                                  size_t count);
void graph_scratch_release(graph_scratch *scratch);
