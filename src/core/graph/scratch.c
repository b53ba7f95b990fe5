#include "core/graph/scratch.h"

#include "base/util.h"

#include <stdlib.h>

typedef struct node_state {
    size_t block;   /* counted from 1; 0 until it has one */
    size_t follows; /* the block's latest user that is this node or before it, counted from 1 */
} node_state;

static size_t need(const graph_node *node) {
    return node->encoder.scratch_size;
}

/* Gives `block` to node `first`, and to each later node without one that runs after the block's
 * user so far. Returns the most that any of them needs. */
static size_t claim_path(const graph_node *nodes, node_state *states, size_t count, size_t first,
                         size_t block) {
    size_t size = 0, user = 0;
    for (size_t i = first; i < count; i++) {
        bool ordered = i == first;
        for (size_t edge = 0; edge < nodes[i].after_count; edge++) {
            const size_t earlier = nodes[i].after[edge];
            ordered |= earlier >= first && states[earlier].follows == user;
        }
        if (ordered && need(&nodes[i]) && !states[i].block) {
            states[i].block = block;
            size = MAX(size, need(&nodes[i]));
            user = i + 1;
        }
        states[i].follows = ordered ? user : 0;
    }
    return size;
}

static lathe_status assign(graph_scratch *scratch, lathe_device *device, const graph_node *nodes,
                           node_state *states, size_t count) {
    for (size_t first = 0; first < count; first++) {
        if (!need(&nodes[first]) || states[first].block)
            continue;
        const size_t block = scratch->count + 1;
        const size_t size = claim_path(nodes, states, count, first, block);
        TRY(scratch_allocate(device, size, &scratch->blocks[scratch->count]));
        const op_memory memory = {.handle = scratch->blocks[scratch->count++]->handle};
        for (size_t i = first; i < count; i++)
            if (states[i].block == block)
                scratch->nodes[i] = (node_scratch){memory, size};
    }
    return LATHE_OK;
}

lathe_status graph_scratch_assign(graph_scratch *scratch, lathe_device *device,
                                  const graph_node *nodes, size_t count) {
    size_t users = 0;
    for (size_t i = 0; i < count; i++)
        users += need(&nodes[i]) != 0;
    if (!users)
        return LATHE_OK;
    scratch->blocks = calloc(users, sizeof *scratch->blocks);
    scratch->nodes = calloc(count, sizeof *scratch->nodes);
    node_state *states = calloc(count, sizeof *states);
    const lathe_status status = scratch->blocks && scratch->nodes && states
                                    ? assign(scratch, device, nodes, states, count)
                                    : FAIL_NO_HOST_MEMORY();
    free(states);
    return status;
}

void graph_scratch_release(graph_scratch *scratch) {
    for (size_t i = 0; i < scratch->count; i++)
        resource_release(&scratch->blocks[i]->resource);
    free(scratch->blocks);
    free(scratch->nodes);
}
