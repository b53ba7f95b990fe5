#include "core/graph/graph.h"

#include "base/sized.h"
#include "base/util.h"
#include "core/device/device.h"
#include "core/graph/batch_link.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

lathe_status lathe_graph_create(lathe_device *device, lathe_graph **graph) {
    static _Atomic uint32_t serials;
    REQUIRE_OUTPUT(graph);
    REQUIRE(device);
    TRY(device_check(device, __func__));
    lathe_graph *created = calloc(1, sizeof *created);
    if (!created)
        return FAIL_NO_HOST_MEMORY();
    refcount_init(&created->references);
    created->device = device_retain(device);
    created->serial = atomic_fetch_add(&serials, 1) + 1;
    created->range = range_hold_current();
    pthread_mutex_init(&created->lock, NULL);
    *graph = created;
    return LATHE_OK;
}

lathe_graph *lathe_graph_retain(lathe_graph *graph) {
    if (graph)
        refcount_retain(&graph->references);
    return graph;
}

void lathe_graph_release(lathe_graph *graph) {
    if (!graph || is_forked_child() || !refcount_release(&graph->references))
        return;
    for (size_t i = 0; i < graph->count; i++) {
        graph_node *node = &graph->nodes[i];
        for (size_t use = 0; use < node->use_count; use++)
            resource_release(node->uses[use].resource);
        node_free_work(node);
        free(node->uses);
    }
    free(graph->nodes);
    range_release(graph->range);
    pthread_mutex_destroy(&graph->lock);
    device_release(graph->device);
    free(graph);
}

lathe_device *lathe_graph_device(const lathe_graph *graph) {
    return graph ? graph->device : NULL;
}

size_t lathe_graph_node_count(lathe_graph *graph) {
    if (!graph || is_forked_child())
        return 0;
    pthread_mutex_lock(&graph->lock);
    const size_t count = graph->count;
    pthread_mutex_unlock(&graph->lock);
    return count;
}

static lathe_status check_after(const lathe_graph *graph, lathe_after after, const char *name) {
    if (after.count > GRAPH_MAX_NODES)
        return FAIL(LATHE_ERROR_INVALID, "%s: %zu dependencies; a graph has at most %d nodes", name,
                    after.count, GRAPH_MAX_NODES);
    if (after.count && !after.nodes)
        return FAIL(LATHE_ERROR_INVALID, "%s: after->count is %zu, but after->nodes is NULL", name,
                    after.count);
    for (size_t i = 0; i < after.count; i++)
        if (node_index(graph->serial, after.nodes[i]) >= graph->count)
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: dependency %zu (0x%" PRIx64 ") is not a node of this graph", name, i,
                        after.nodes[i]);
    return LATHE_OK;
}

static lathe_status make_room(lathe_graph *graph) {
    if (graph->count < graph->capacity)
        return LATHE_OK;
    if (graph->count == GRAPH_MAX_NODES)
        return FAIL(LATHE_ERROR_INVALID, "a graph has at most %d nodes", GRAPH_MAX_NODES);
    const size_t capacity = MAX(16, 2 * graph->capacity);
    graph_node *nodes = realloc(graph->nodes, capacity * sizeof *nodes);
    if (!nodes)
        return FAIL_NO_HOST_MEMORY();
    graph->nodes = nodes;
    graph->capacity = capacity;
    return LATHE_OK;
}

static int compare_indices(const void *a, const void *b) {
    const uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

static void set_after(graph_node *node, uint32_t serial, lathe_after after) {
    for (size_t i = 0; i < after.count; i++)
        node->after[i] = (uint32_t)node_index(serial, after.nodes[i]);
    qsort(node->after, after.count, sizeof *node->after, compare_indices);
    for (size_t i = 0; i < after.count; i++)
        if (i == 0 || node->after[i] != node->after[i - 1])
            node->after[node->after_count++] = node->after[i];
}

lathe_status node_copy_work(graph_node *node, const op *work, const encoder *encoded) {
    if (!node->owner)
        return op_store_set(&node->stored, work);
    void *state = malloc(encoded->state_size);
    if (!state)
        return FAIL_NO_HOST_MEMORY();
    node->encoder = *encoded;
    node->encoder.state = memcpy(state, encoded->state, encoded->state_size);
    return LATHE_OK;
}

void node_free_work(graph_node *node) {
    op_store_free(&node->stored);
    free((void *)node->encoder.state);
    range_release(node->range);
}

static lathe_status append(lathe_graph *graph, lathe_after after, const command *command) {
    TRY(check_after(graph, after, command->name));
    TRY(make_room(graph));

    graph_node node = {.owner = command->owner};
    const size_t name_size = strlen(command->name) + 1;
    node.uses = malloc(command->use_count * sizeof *node.uses + after.count * sizeof *node.after +
                       name_size);
    if (!node.uses)
        return FAIL_NO_HOST_MEMORY();
    const lathe_status status = node_copy_work(&node, &command->op, &command->encoder);
    if (status != LATHE_OK) {
        free(node.uses);
        return status;
    }
    for (; node.use_count < command->use_count; node.use_count++) {
        node.uses[node.use_count] = command->uses[node.use_count];
        resource_retain(node.uses[node.use_count].resource);
    }
    node.after = (uint32_t *)(node.uses + node.use_count);
    node.name = memcpy(node.after + after.count, command->name, name_size);
    set_after(&node, graph->serial, after);
    node.range = range_hold_current();
    node.range_levels = range_levels_apart(node.range, graph->range);
    graph->nodes[graph->count++] = node;
    return LATHE_OK;
}

lathe_status graph_add(lathe_graph *graph, const lathe_after *after, const command *command,
                       lathe_node *node) {
    if (node)
        *node = 0;
    TRY(device_check(graph->device, command->name));
    TRY(command_check_uses(command, graph->device));
    pthread_mutex_lock(&graph->lock);
    const lathe_status status = append(graph, after ? *after : (lathe_after){0}, command);
    if (status == LATHE_OK && node)
        *node = node_at(graph->serial, graph->count - 1);
    pthread_mutex_unlock(&graph->lock);
    return status;
}

static lathe_status set_scaling(lathe_graph *graph, lathe_node node, const op_scaling *scaling) {
    const size_t index = node_index(graph->serial, node);
    if (index >= graph->count)
        return FAIL(LATHE_ERROR_INVALID, "0x%" PRIx64 " is not a node of this graph", node);
    graph_node *scaled = &graph->nodes[index];
    const lathe_status status =
        scaled->owner ? FAIL(LATHE_ERROR_INVALID, "it is a plan's; give its run LATHE_BATCH() as m")
                      : scaling_check(scaling, &scaled->stored.op);
    if (status != LATHE_OK)
        return FAIL(status, "node %zu (%s): %s", index, scaled->name, lathe_last_error());
    scaled->scaling = *scaling;
    return LATHE_OK;
}

lathe_status graph_follow_batch(lathe_graph *graph, lathe_node node, const lathe_follow_desc *desc,
                                const char *caller) {
    lathe_follow_desc follow;
    TRY(sized_read(&follow, sizeof follow, desc, caller));
    if (follow.largest < 1 || follow.largest > INT32_MAX)
        return FAIL(LATHE_ERROR_INVALID, "%s: largest is %" PRId64 "; it must be 1 to %d", caller,
                    follow.largest, INT32_MAX);
    if (follow.index >= LATHE_MAX_BATCH_SIZES)
        return FAIL(LATHE_ERROR_INVALID, "%s: index is %u; it must be 0 to %d", caller,
                    follow.index, LATHE_MAX_BATCH_SIZES - 1);
    if (follow.axis < -1 || follow.axis > 2)
        return FAIL(LATHE_ERROR_INVALID, "%s: axis is %d; it must be 0 to 2, or -1 for none",
                    caller, follow.axis);
    const op_scaling scaling = {
        {.least = 1, .most = follow.largest, .index = follow.index}, follow.axis, follow.argument};
    pthread_mutex_lock(&graph->lock);
    const lathe_status status = set_scaling(graph, node, &scaling);
    pthread_mutex_unlock(&graph->lock);
    return status == LATHE_OK ? LATHE_OK : FAIL(status, "%s: %s", caller, lathe_last_error());
}

lathe_status lathe_graph_follow_batch(lathe_graph *graph, lathe_node node,
                                      const lathe_follow_desc *desc) {
    REQUIRE(graph);
    TRY(fork_check(__func__));
    return graph_follow_batch(graph, node, desc, __func__);
}
