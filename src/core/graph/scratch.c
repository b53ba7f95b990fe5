#include "core/graph/scratch.h"

#include "base/util.h"

#include <stdlib.h>

static size_t need(const graph_node *node) {
    return node->encoder.scratch_size;
}

/* Gives `block` to node `first`, and to each later node without one that runs after the block's
 * user so far. Returns the most that any of them needs. `follows` is room for each node's latest
 * user that is the node itself or runs before it, counted from 1. */
static size_t claim_path(const graph_node *nodes, size_t *block_of, size_t *follows, size_t count,
                         size_t first, size_t block) {
    size_t size = 0, user = 0;
    for (size_t i = first; i < count; i++) {
        bool ordered = i == first;
        for (size_t edge = 0; edge < nodes[i].after_count; edge++) {
            const size_t earlier = nodes[i].after[edge];
            ordered |= earlier >= first && follows[earlier] == user;
        }
        if (ordered && need(&nodes[i]) && !block_of[i]) {
            block_of[i] = block;
            size = MAX(size, need(&nodes[i]));
            user = i + 1;
        }
        follows[i] = ordered ? user : 0;
    }
    return size;
}

static lathe_status assign(graph_scratch *scratch, lathe_device *device, const graph_node *nodes,
                           size_t *follows, size_t count) {
    for (size_t first = 0; first < count; first++) {
        if (!need(&nodes[first]) || scratch->block_of[first])
            continue;
        const size_t size =
            claim_path(nodes, scratch->block_of, follows, count, first, scratch->count + 1);
        TRY(scratch_allocate(device, size, &scratch->blocks[scratch->count]));
        scratch->count++;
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
    scratch->block_of = calloc(count, sizeof *scratch->block_of);
    size_t *follows = calloc(count, sizeof *follows);
    const lathe_status status = scratch->blocks && scratch->block_of && follows
                                    ? assign(scratch, device, nodes, follows, count)
                                    : FAIL_NO_HOST_MEMORY();
    free(follows);
    return status;
}

lathe_status graph_scratch_grow(graph_scratch *scratch, lathe_device *device, size_t node,
                                size_t size) {
    allocation **block = &scratch->blocks[scratch->block_of[node] - 1], *larger;
    allocation **outgrown =
        realloc(scratch->outgrown, (scratch->outgrown_count + 1) * sizeof(allocation *));
    if (!outgrown)
        return FAIL_NO_HOST_MEMORY();
    scratch->outgrown = outgrown;
    TRY(scratch_allocate(device, size, &larger));
    outgrown[scratch->outgrown_count++] = *block;
    *block = larger;
    return LATHE_OK;
}

void graph_scratch_release(graph_scratch *scratch) {
    for (size_t i = 0; i < scratch->count; i++)
        resource_release(&scratch->blocks[i]->resource);
    for (size_t i = 0; i < scratch->outgrown_count; i++)
        resource_release(&scratch->outgrown[i]->resource);
    free(scratch->blocks);
    free(scratch->outgrown);
    free(scratch->block_of);
}
