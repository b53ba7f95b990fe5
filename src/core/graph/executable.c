/* Making and launching executables. */
#include "core/graph/executable.h"

#include "base/util.h"
#include "core/graph/remote.h"
#include "core/stream/observer.h"
#include "core/stream/stream.h"

#include <stdlib.h>
#include <string.h>

static void destroy(resource *destroyed) {
    lathe_executable *executable = CONTAINER_OF(destroyed, lathe_executable, resource);
    recording *recorded = &executable->recorded;
    lowering_destroy(executable->largest);
    batch_free(&executable->batches);
    for (size_t i = 0; i < recorded->count; i++) {
        graph_node *node = &recorded->nodes[i];
        for (size_t use = 0; use < node->use_count; use++)
            resource_release(node->uses[use].resource);
        node_free_work(node);
        free(node->uses);
        free(node->after);
    }
    free(recorded->nodes);
    graph_scratch_release(&recorded->scratch);
    pthread_mutex_destroy(&executable->lock);
    free(executable);
}

lathe_status executable_prepare_uses(lathe_executable *executable, size_t index,
                                     const command_use *uses, size_t count) {
    graph_node *node = &executable->recorded.nodes[index];
    if (count > executable->states[index].use_capacity) {
        command_use *grown = realloc(node->uses, count * sizeof *grown);
        if (!grown)
            return FAIL_NO_HOST_MEMORY();
        node->uses = grown;
        executable->states[index].use_capacity = count;
    }
    for (size_t i = 0; i < count; i++)
        if (!is_remote(&uses[i]) &&
            (i >= node->use_count || uses[i].resource != node->uses[i].resource))
            TRY(resource_inherit_order(&executable->resource, uses[i].resource));
    for (size_t i = 0; i < node->use_count; i++)
        if (!is_remote(&node->uses[i]) &&
            (i >= count || uses[i].resource != node->uses[i].resource))
            TRY(resource_inherit_uses(node->uses[i].resource, &executable->resource));
    return LATHE_OK;
}

void executable_commit_uses(lathe_executable *executable, size_t index, const command_use *uses,
                            size_t count) {
    graph_node *node = &executable->recorded.nodes[index];
    for (size_t i = 0; i < MAX(count, node->use_count); i++) {
        resource *taken = i < count ? uses[i].resource : NULL;
        resource *dropped = i < node->use_count ? node->uses[i].resource : NULL;
        executable->remote_uses += taken && is_remote(&uses[i]);
        executable->remote_uses -= dropped && is_remote(&node->uses[i]);
        if (taken)
            node->uses[i] = uses[i];
        if (taken && uses[i].access == ACCESS_MAY_BE_EARLY)
            node->uses[i].access =
                executable->states[index].loads_early ? ACCESS_EARLY : ACCESS_ANY;
        if (taken == dropped)
            continue;
        if (taken)
            resource_retain(taken);
        resource_release(dropped);
    }
    node->use_count = count;
}

/* All but its uses. */
static lathe_status copy_node(graph_node *node, const graph_node *source) {
    *node = (graph_node){.owner = source->owner,
                         .scaling = source->scaling,
                         .range = range_retain(source->range),
                         .range_levels = source->range_levels};
    const size_t edges_size = source->after_count * sizeof *node->after;
    const size_t name_size = strlen(source->name) + 1;
    node->after = malloc(edges_size + name_size);
    if (!node->after)
        return FAIL_NO_HOST_MEMORY();
    memcpy(node->after, source->after, edges_size);
    node->after_count = source->after_count;
    node->name = memcpy(node->after + node->after_count, source->name, name_size);
    return node_copy_work(node, &source->stored.op, &source->encoder);
}

static lathe_status lower(lathe_executable *executable, const lathe_graph *graph, size_t *failed) {
    recording *recorded = &executable->recorded;
    recorded->nodes = calloc(graph->count + 1, sizeof *recorded->nodes);
    if (!recorded->nodes)
        return FAIL_NO_HOST_MEMORY();
    recorded->count = graph->count;
    for (size_t i = 0; i < graph->count; i++)
        TRY(copy_node(&recorded->nodes[i], &graph->nodes[i]));
    TRY(batch_find_range(&executable->batches, recorded, failed));
    TRY(graph_scratch_assign(&recorded->scratch, graph->device, graph->nodes, graph->count));
    TRY(lowering_create(recorded, &executable->batches.most, &executable->largest, failed));
    for (size_t i = 0; i < graph->count; i++) {
        const graph_node *source = &graph->nodes[i];
        executable->states[i].loads_early = executable->largest->spans[i].loads_early ||
                                            has_early_use(source->uses, source->use_count);
        TRY(executable_prepare_uses(executable, i, source->uses, source->use_count));
        executable_commit_uses(executable, i, source->uses, source->use_count);
        if (node_is_event(source)) {
            executable->states[i].earlier_event = executable->last_event;
            executable->last_event = i + 1;
        }
    }
    return LATHE_OK;
}

static lathe_status instantiate(lathe_graph *graph, lathe_executable **created, size_t *failed) {
    lathe_executable *executable =
        calloc(1, sizeof *executable + graph->count * sizeof *executable->states);
    if (!executable)
        return FAIL_NO_HOST_MEMORY();
    resource_init(&executable->resource, graph->device, destroy);
    executable->recorded.device = graph->device;
    executable->recorded.backend = graph->device->backend->graphs;
    executable->serial = graph->serial;
    executable->freeze_epoch = UINT64_MAX;
    pthread_mutex_init(&executable->lock, NULL);
    *created = executable;

    const lathe_status status = lower(executable, graph, failed);
    if (*failed < graph->count)
        error_set("lathe_graph_instantiate: node %zu (%s): %s", *failed, graph->nodes[*failed].name,
                  lathe_last_error());
    return status;
}

lathe_status lathe_graph_instantiate(lathe_graph *graph, lathe_executable **executable,
                                     lathe_node *failed_node) {
    if (failed_node)
        *failed_node = 0;
    REQUIRE_OUTPUT(executable);
    REQUIRE(graph);
    TRY(device_check(graph->device, __func__));

    lathe_executable *created = NULL;
    size_t failed = SIZE_MAX;
    pthread_mutex_lock(&graph->lock);
    const lathe_status status = instantiate(graph, &created, &failed);
    pthread_mutex_unlock(&graph->lock);
    if (status == LATHE_OK) {
        *executable = created;
        return LATHE_OK;
    }
    if (failed_node && failed != SIZE_MAX)
        *failed_node = node_at(graph->serial, failed);
    error_mute();
    lathe_executable_release(created);
    error_unmute();
    return status;
}

lathe_executable *lathe_executable_retain(lathe_executable *executable) {
    if (executable)
        resource_retain(&executable->resource);
    return executable;
}

void lathe_executable_release(lathe_executable *executable) {
    if (executable)
        resource_release(&executable->resource);
}

lathe_device *lathe_executable_device(const lathe_executable *executable) {
    return executable ? executable->resource.device : NULL;
}

/* Goes through the nodes only if some buffer was frozen or thawed, or an update failed, since it
 * last did. */
static lathe_status check_nodes(lathe_executable *executable, const char *caller) {
    lathe_device *device = executable->resource.device;
    const uint64_t epoch = atomic_load_explicit(&device->freeze_epoch, memory_order_acquire);
    if (epoch == executable->freeze_epoch)
        return LATHE_OK;
    for (size_t i = 0; i < executable->recorded.count; i++) {
        const graph_node *node = &executable->recorded.nodes[i];
        if (executable->largest->spans[i].torn)
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: the driver failed part of the way through an update of node %zu (%s); "
                        "update it again",
                        caller, i, node->name);
        const command uses = {.name = node->name, .uses = node->uses, .use_count = node->use_count};
        const lathe_status status = command_check_uses(&uses, device);
        if (status != LATHE_OK)
            return FAIL(status, "%s: node %zu: %s", caller, i, lathe_last_error());
        /* A buffer may have been frozen behind a stream. */
        for (size_t use = 0; use < node->use_count; use++)
            if (resource_is_frozen(node->uses[use].resource) && !is_remote(&node->uses[use]))
                TRY(resource_inherit_order(&executable->resource, node->uses[use].resource));
    }
    executable->freeze_epoch = epoch;
    return LATHE_OK;
}

typedef struct launching {
    lathe_executable *executable;
    lowering *lowered;
    const observer *watching;
    observation *begun; /* until it has been launched */
} launching;

static lathe_status run(lathe_stream *stream, void *context) {
    launching *what = context;
    const lathe_executable *executable = what->executable;
    observation *begun = what->begun;
    what->begun = NULL;
    TRY(begun ? what->watching->launch(begun, stream, executable, what->lowered)
              : lowering_launch(what->lowered, stream));
    for (size_t i = executable->last_event; i; i = executable->states[i - 1].earlier_event)
        event_note_record(executable->recorded.nodes[i - 1].uses->resource, stream);
    return LATHE_OK;
}

/* Needs the lock, like the next. */
static lathe_status launch(lathe_executable *executable, lowering *lowered, lathe_stream *stream,
                           const char *caller) {
    TRY(check_nodes(executable, caller));
    if (executable->remote_uses)
        TRY(remote_nodes_begin(&executable->recorded, stream, caller));
    launching what = {executable, lowered, .watching = observer_now()};
    if (what.watching)
        what.begun = what.watching->before_launch(stream, executable, lowered);
    const lathe_status status = stream_run(stream, &executable->resource, run, &what, caller);
    if (what.begun)
        what.watching->cancel(what.begun);
    if (executable->remote_uses)
        remote_nodes_end(&executable->recorded, stream);
    return status;
}

/* Gives NULL for an empty batch. */
static lathe_status find_lowering(lathe_executable *executable, const int64_t *given, size_t count,
                                  lowering **found, const char *caller) {
    *found = NULL;
    batch_sizes sizes;
    lathe_status status =
        batch_read_sizes(&executable->batches, &executable->recorded, given, count, &sizes);
    if (status == LATHE_OK && !batch_is_empty(&sizes))
        status = batch_lower(&executable->batches, &executable->recorded, executable->largest,
                             &executable->resource, &sizes, found);
    return status == LATHE_OK ? LATHE_OK : FAIL(status, "%s: %s", caller, lathe_last_error());
}

lathe_status lathe_executable_launch(lathe_executable *executable, lathe_stream *stream) {
    REQUIRE(executable);
    REQUIRE(stream);
    TRY(device_check(stream->device, __func__));
    TRY(device_check_same(stream->device, executable->resource.device, "the executable", __func__));
    pthread_mutex_lock(&executable->lock);
    const lathe_status status = launch(executable, executable->largest, stream, __func__);
    pthread_mutex_unlock(&executable->lock);
    return status;
}

lathe_status lathe_executable_launch_batch(lathe_executable *executable, lathe_stream *stream,
                                           const int64_t *sizes, size_t count) {
    REQUIRE(executable);
    REQUIRE(stream);
    REQUIRE(sizes);
    TRY(device_check(stream->device, __func__));
    TRY(device_check_same(stream->device, executable->resource.device, "the executable", __func__));
    pthread_mutex_lock(&executable->lock);
    lowering *lowered;
    lathe_status status = find_lowering(executable, sizes, count, &lowered, __func__);
    if (status == LATHE_OK)
        status = lowered ? launch(executable, lowered, stream, __func__)
                         : stream_check_not_capturing(stream, __func__);
    pthread_mutex_unlock(&executable->lock);
    return status;
}

lathe_status lathe_executable_prepare_batch(lathe_executable *executable, const int64_t *sizes,
                                            size_t count) {
    REQUIRE(executable);
    REQUIRE(sizes);
    TRY(device_check(executable->resource.device, __func__));
    pthread_mutex_lock(&executable->lock);
    lowering *lowered;
    const lathe_status status = find_lowering(executable, sizes, count, &lowered, __func__);
    pthread_mutex_unlock(&executable->lock);
    return status;
}
