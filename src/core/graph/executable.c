/* An executable is one resource that stands for all that its nodes use, so a launch costs the same
 * however many there are. */
#include "base/util.h"
#include "core/graph/graph.h"
#include "core/graph/scratch.h"
#include "core/stream/stream.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What the core keeps of a node; the backend has the rest. */
typedef struct executable_node {
    op op; /* as instantiated, for what an update may not change; its pointers are dead */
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

    pthread_mutex_t lock;  /* for launches and updates */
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

static lathe_status lower(lathe_executable *executable, const lathe_graph *graph, graph_step *steps,
                          size_t *failed) {
    for (size_t i = 0; i < graph->count; i++) {
        const graph_node *source = &graph->nodes[i];
        steps[i] = (graph_step){source->stored.op, source->after, source->after_count};
    }
    TRY(graph_scratch_assign(&executable->scratch, graph->device, steps, graph->count));
    for (size_t i = 0; i < graph->count; i++) {
        const graph_node *source = &graph->nodes[i];
        executable_node *node = &executable->nodes[i];
        *node = (executable_node){.op = steps[i].op,
                                  .owner = source->owner,
                                  .loads_early = loads_early(source->uses, source->use_count)};
        snprintf(node->name, sizeof node->name, "%s", source->name);
        TRY(prepare_uses(executable, node, source->uses, source->use_count));
        commit_uses(node, source->uses, source->use_count);
    }
    return device_note(graph->device,
                       executable->backend->create(graph->device->handle, steps, graph->count,
                                                   &executable->handle, failed));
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

    graph_step *steps = calloc(graph->count + 1, sizeof *steps);
    const lathe_status status =
        steps ? lower(executable, graph, steps, failed) : FAIL_NO_HOST_MEMORY();
    free(steps);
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

/* Goes through the nodes only if some buffer was frozen or thawed since it last did. */
static lathe_status check_freezing(lathe_executable *executable) {
    lathe_device *device = executable->resource.device;
    const uint64_t epoch = atomic_load_explicit(&device->freeze_epoch, memory_order_acquire);
    if (epoch == executable->freeze_epoch)
        return LATHE_OK;
    for (size_t i = 0; i < executable->count; i++) {
        const executable_node *node = &executable->nodes[i];
        const command uses = {.name = node->name, .uses = node->uses, .use_count = node->use_count};
        const lathe_status status = command_check_uses(&uses, device);
        if (status != LATHE_OK)
            return FAIL(status, "lathe_executable_launch: node %zu: %s", i, lathe_last_error());
    }
    executable->freeze_epoch = epoch;
    return LATHE_OK;
}

static lathe_status run(backend_stream *stream, void *context) {
    const lathe_executable *executable = context;
    return executable->backend->launch(executable->handle, stream);
}

lathe_status lathe_executable_launch(lathe_executable *executable, lathe_stream *stream) {
    REQUIRE(executable);
    REQUIRE(stream);
    TRY(device_check(stream->device, __func__));
    TRY(device_check_same(stream->device, executable->resource.device, "the executable", __func__));
    pthread_mutex_lock(&executable->lock);
    lathe_status status = check_freezing(executable);
    if (status == LATHE_OK)
        status = stream_run(stream, &executable->resource, run, executable, __func__);
    pthread_mutex_unlock(&executable->lock);
    return status;
}

bool executable_loads_early(const lathe_executable *executable, lathe_node node) {
    const size_t index = node_index(executable->serial, node);
    return index < executable->count && executable->nodes[index].loads_early;
}

/* Why the node cannot become the command; NULL if it can. Every backend has the strictest one's
 * rules, so that a program's updates work on all. */
static const char *obstacle(const executable_node *node, const command *command) {
    const op *from = &node->op, *to = &command->op;
    if (node->owner != command->owner && node->owner && command->owner)
        return "it was recorded by another plan";
    if (node->owner != command->owner || (from->kind != to->kind && !node->owner))
        return "it is another kind of node";
    if (from->kind != to->kind)
        return "the plan needs another kind of launch for this M or alignment";
    if (node->loads_early && !loads_early(command->uses, command->use_count))
        return "it loads its weights early, and the new ones are not frozen or need another "
               "alignment";
    if (to->kind == OP_LAUNCH && from->launch.flags != to->launch.flags)
        return "the launch flags differ, and an update cannot change the kind of launch";
    if (to->kind == OP_LAUNCH &&
        memcmp(from->launch.cluster, to->launch.cluster, sizeof to->launch.cluster) != 0)
        return "the cluster sizes differ, and an update cannot change the kind of launch";
    if (to->kind == OP_COPY &&
        (!from->copy.to_host != !to->copy.to_host || !from->copy.from_host != !to->copy.from_host))
        return "a copy cannot change its direction between pinned and device memory";
    if (to->kind == OP_NATIVE && to->native.scratch_size > from->native.scratch_size)
        return "it needs more workspace than the executable keeps for it; pass your own";
    return NULL;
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

static lathe_status update(lathe_executable *executable, size_t index, const command *command) {
    executable_node *node = &executable->nodes[index];
    const bool other_uses = !keeps_plain_uses(node, command);
    if (other_uses)
        TRY(command_check_uses(command, executable->resource.device));
    const char *reason = obstacle(node, command);
    if (reason)
        return FAIL(LATHE_ERROR_INVALID, "%s", reason);
    if (other_uses)
        TRY(prepare_uses(executable, node, command->uses, command->use_count));

    const op *next = &command->op;
    op with_scratch;
    if (next->kind == OP_NATIVE && next->native.scratch_size) {
        with_scratch = *next;
        with_scratch.native.scratch = node->op.native.scratch;
        next = &with_scratch;
    }
    TRY(device_note(executable->resource.device,
                    executable->backend->update(executable->handle, index, next)));
    if (other_uses)
        commit_uses(node, command->uses, command->use_count);
    return LATHE_OK;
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
    const lathe_status status = update(executable, index, command);
    if (status != LATHE_OK)
        error_set("cannot update node %zu (%s) to %s: %s", index, executable->nodes[index].name,
                  command->name, lathe_last_error());
    pthread_mutex_unlock(&executable->lock);
    return status;
}
