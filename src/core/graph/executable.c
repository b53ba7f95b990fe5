/* An executable is one resource that stands for all that its nodes use, so a launch costs the same
 * however many there are. */
#include "base/util.h"
#include "core/graph/scratch.h"
#include "core/graph/steps.h"
#include "core/memory/reclaim.h"
#include "core/stream/stream.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* What the core keeps of a node; the backend has the rest. */
typedef struct executable_node {
    const resource *owner;
    bool loads_early; /* no update changes it */
    command_use *uses;
    size_t use_count, use_capacity;
    char name[48]; /* as instantiated, and perhaps cut short */
} executable_node;

struct lathe_executable {
    resource resource;
    backend_graph *handle;
    const graph_backend *backend;
    uint32_t serial;
    graph_scratch scratch;

    pthread_mutex_t lock; /* for launches and updates */
    step_list steps;
    step_span *spans;      /* one for each node */
    uint64_t freeze_epoch; /* the device's, when every node was last found fit to run */
    size_t count;
    executable_node nodes[];
};

static void destroy(resource *destroyed) {
    lathe_executable *executable = CONTAINER_OF(destroyed, lathe_executable, resource);
    if (executable->handle)
        executable->backend->destroy(executable->handle);
    for (size_t i = 0; i < executable->count; i++) {
        executable_node *node = &executable->nodes[i];
        for (size_t use = 0; use < node->use_count; use++)
            resource_release(node->uses[use].resource);
        free(node->uses);
    }
    steps_free(&executable->steps);
    free(executable->spans);
    graph_scratch_release(&executable->scratch);
    pthread_mutex_destroy(&executable->lock);
    free(executable);
}

/* All that can fail in giving a node other uses. */
static lathe_status prepare_uses(lathe_executable *executable, executable_node *node,
                                 const command_use *uses, size_t count) {
    if (count > node->use_capacity) {
        command_use *grown = realloc(node->uses, count * sizeof *grown);
        if (!grown)
            return FAIL_NO_HOST_MEMORY();
        node->uses = grown;
        node->use_capacity = count;
    }
    for (size_t i = 0; i < count; i++)
        if (i >= node->use_count || uses[i].resource != node->uses[i].resource)
            TRY(resource_inherit_order(&executable->resource, uses[i].resource));
    for (size_t i = 0; i < node->use_count; i++)
        if (i >= count || uses[i].resource != node->uses[i].resource)
            TRY(resource_inherit_uses(node->uses[i].resource, &executable->resource));
    return LATHE_OK;
}

/* The command's caller holds every new resource, so none of them can die on the way. */
static void commit_uses(executable_node *node, const command_use *uses, size_t count) {
    for (size_t i = 0; i < MAX(count, node->use_count); i++) {
        resource *taken = i < count ? uses[i].resource : NULL;
        resource *dropped = i < node->use_count ? node->uses[i].resource : NULL;
        if (taken)
            node->uses[i] = uses[i];
        if (taken && uses[i].access == ACCESS_MAY_BE_EARLY)
            node->uses[i].access = node->loads_early ? ACCESS_EARLY : ACCESS_ANY;
        if (taken == dropped)
            continue;
        if (taken)
            resource_retain(taken);
        resource_release(dropped);
    }
    node->use_count = count;
}

static bool loads_early(const command_use *uses, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (uses[i].access == ACCESS_EARLY)
            return true;
    return false;
}

static lathe_status add_encoded(lathe_executable *executable, size_t index, const encoder *work) {
    encoding encoded;
    TRY(encoder_run(work, graph_scratch_of(&executable->scratch, index).memory, &encoded));
    executable->nodes[index].loads_early = encoded.loads_early;
    return steps_append(&executable->steps, encoded.ops, encoded.op_count, true,
                        &executable->spans[index]);
}

static lathe_status add_node(lathe_executable *executable, size_t index, const graph_node *source) {
    executable_node *node = &executable->nodes[index];
    *node = (executable_node){.owner = source->owner,
                              .loads_early = loads_early(source->uses, source->use_count)};
    snprintf(node->name, sizeof node->name, "%s", source->name);
    TRY(source->owner ? add_encoded(executable, index, &source->encoder)
                      : steps_append(&executable->steps, &source->stored.op, 1, false,
                                     &executable->spans[index]));
    TRY(prepare_uses(executable, node, source->uses, source->use_count));
    commit_uses(node, source->uses, source->use_count);
    return LATHE_OK;
}

static lathe_status create_handle(lathe_executable *executable, const lathe_graph *graph,
                                  size_t *failed) {
    *failed = SIZE_MAX;
    return steps_instantiate(&executable->steps, executable->spans, graph, &executable->handle,
                             failed);
}

static lathe_status lower(lathe_executable *executable, const lathe_graph *graph, size_t *failed) {
    TRY(graph_scratch_assign(&executable->scratch, graph->device, graph->nodes, graph->count));
    for (size_t i = 0; i < graph->count; i++) {
        const lathe_status status = add_node(executable, i, &graph->nodes[i]);
        if (status != LATHE_OK) {
            *failed = i;
            return device_note(graph->device, status);
        }
    }
    return RECLAIMING(graph->device, create_handle(executable, graph, failed));
}

static lathe_status instantiate(lathe_graph *graph, lathe_executable **created, size_t *failed) {
    lathe_executable *executable =
        calloc(1, sizeof *executable + graph->count * sizeof *executable->nodes);
    if (!executable)
        return FAIL_NO_HOST_MEMORY();
    resource_init(&executable->resource, graph->device, destroy);
    executable->backend = graph->device->backend->graphs;
    executable->serial = graph->serial;
    executable->freeze_epoch = UINT64_MAX;
    executable->count = graph->count;
    pthread_mutex_init(&executable->lock, NULL);
    *created = executable;

    executable->spans = calloc(graph->count + 1, sizeof *executable->spans);
    const lathe_status status =
        executable->spans ? lower(executable, graph, failed) : FAIL_NO_HOST_MEMORY();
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
static lathe_status check_nodes(lathe_executable *executable) {
    lathe_device *device = executable->resource.device;
    const uint64_t epoch = atomic_load_explicit(&device->freeze_epoch, memory_order_acquire);
    if (epoch == executable->freeze_epoch)
        return LATHE_OK;
    for (size_t i = 0; i < executable->count; i++) {
        const executable_node *node = &executable->nodes[i];
        if (executable->spans[i].torn)
            return FAIL(LATHE_ERROR_INVALID,
                        "lathe_executable_launch: the driver failed part of the way through an "
                        "update of node %zu (%s); update it again",
                        i, node->name);
        const command uses = {.name = node->name, .uses = node->uses, .use_count = node->use_count};
        const lathe_status status = command_check_uses(&uses, device);
        if (status != LATHE_OK)
            return FAIL(status, "lathe_executable_launch: node %zu: %s", i, lathe_last_error());
        /* A buffer may have been frozen behind a stream. */
        for (size_t use = 0; use < node->use_count; use++)
            if (resource_is_frozen(node->uses[use].resource))
                TRY(resource_inherit_order(&executable->resource, node->uses[use].resource));
    }
    executable->freeze_epoch = epoch;
    return LATHE_OK;
}

static lathe_status run(lathe_stream *stream, void *context) {
    const lathe_executable *executable = context;
    size_t next_step = 0;
    const lathe_status status =
        executable->backend->launch(executable->handle, stream->handle, &next_step);
    if (status == LATHE_ERROR_OUT_OF_MEMORY && next_step != SIZE_MAX && stream_reclaim(stream))
        return executable->backend->launch(executable->handle, stream->handle, &next_step);
    return status;
}

lathe_status lathe_executable_launch(lathe_executable *executable, lathe_stream *stream) {
    REQUIRE(executable);
    REQUIRE(stream);
    TRY(device_check(stream->device, __func__));
    TRY(device_check_same(stream->device, executable->resource.device, "the executable", __func__));
    pthread_mutex_lock(&executable->lock);
    lathe_status status = check_nodes(executable);
    if (status == LATHE_OK)
        status = stream_run(stream, &executable->resource, run, executable, __func__);
    pthread_mutex_unlock(&executable->lock);
    return status;
}

bool executable_loads_early(const lathe_executable *executable, lathe_node node) {
    const size_t index = node_index(executable->serial, node);
    return index < executable->count && executable->nodes[index].loads_early;
}

/* The usual update changes only numbers. Then the uses need no checking, ordering or counting. */
static bool keeps_plain_uses(const executable_node *node, const command *command) {
    if (command->use_count != node->use_count)
        return false;
    for (size_t i = 0; i < node->use_count; i++) {
        const command_use *from = &node->uses[i], *to = &command->uses[i];
        if (from->resource != to->resource || from->access != ACCESS_ANY ||
            to->access != ACCESS_ANY)
            return false;
    }
    return true;
}

/* `early` is whether the new operations read ahead of the stream's order. */
static lathe_status replace(lathe_executable *executable, size_t index, const command *command,
                            const op *ops, size_t count, bool early) {
    executable_node *node = &executable->nodes[index];
    step_span *span = &executable->spans[index];
    const bool other_uses = !keeps_plain_uses(node, command);
    if (other_uses)
        TRY(command_check_uses(command, executable->resource.device));
    const char *reason = steps_obstacle(&executable->steps, *span, ops, count);
    if (!reason && node->loads_early && !early)
        reason = "it loads its weights early, and the new ones are not frozen or need another "
                 "alignment";
    if (reason)
        return FAIL(LATHE_ERROR_INVALID, "%s", reason);
    if (other_uses)
        TRY(prepare_uses(executable, node, command->uses, command->use_count));

    const lathe_status status =
        steps_update(&executable->steps, span, ops, executable->backend, executable->handle);
    if (span->torn)
        executable->freeze_epoch = UINT64_MAX;
    if (status == LATHE_OK && other_uses)
        commit_uses(node, command->uses, command->use_count);
    return status;
}

/* Not inlined, so that other updates do not pay for its large frame. */
__attribute__((noinline)) static lathe_status
replace_encoded(lathe_executable *executable, size_t index, const command *command) {
    const node_scratch scratch = graph_scratch_of(&executable->scratch, index);
    const encoder *work = &command->encoder;
    if (work->scratch_size && !scratch.size)
        return FAIL(LATHE_ERROR_INVALID,
                    "it needs a workspace, and the executable keeps none for it; pass your own");
    encoding encoded;
    TRY(encoder_run(work, scratch.memory, &encoded));
    /* Launches of another kind are about to be refused, so they get no memory. */
    if (work->scratch_size > scratch.size &&
        !steps_obstacle(&executable->steps, executable->spans[index], encoded.ops,
                        encoded.op_count)) {
        TRY(graph_scratch_grow(&executable->scratch, executable->resource.device, index,
                               work->scratch_size));
        TRY(encoder_run(work, graph_scratch_of(&executable->scratch, index).memory, &encoded));
    }
    return replace(executable, index, command, encoded.ops, encoded.op_count, encoded.loads_early);
}

static lathe_status update(lathe_executable *executable, size_t index, const command *command) {
    const resource *owner = executable->nodes[index].owner;
    if (owner && command->owner)
        return owner == command->owner
                   ? replace_encoded(executable, index, command)
                   : FAIL(LATHE_ERROR_INVALID, "it was recorded by another plan");
    const op *from = &executable->steps.items[executable->spans[index].first].op;
    if (owner || command->owner || from->kind != command->op.kind)
        return FAIL(LATHE_ERROR_INVALID, "it is another kind of node");
    return replace(executable, index, command, &command->op, 1,
                   loads_early(command->uses, command->use_count));
}

lathe_status executable_update(lathe_executable *executable, lathe_node node,
                               const command *command) {
    TRY(device_check(executable->resource.device, command->name));
    const size_t index = node_index(executable->serial, node);
    if (index >= executable->count)
        return FAIL(LATHE_ERROR_INVALID,
                    "cannot update 0x%" PRIx64 " to %s: it is not a node of this executable", node,
                    command->name);
    pthread_mutex_lock(&executable->lock);
    const lathe_status status =
        RECLAIMING(executable->resource.device, update(executable, index, command));
    if (status != LATHE_OK)
        error_set("cannot update node %zu (%s) to %s: %s", index, executable->nodes[index].name,
                  command->name, lathe_last_error());
    pthread_mutex_unlock(&executable->lock);
    return status;
}
