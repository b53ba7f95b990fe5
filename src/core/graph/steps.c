#include "core/graph/steps.h"

#include "base/util.h"
#include "core/device/device.h"

#include <stdlib.h>
#include <string.h>

lathe_status steps_append(step_list *steps, const op *ops, size_t count, bool copy,
                          step_span *span) {
    if (steps->count + count > steps->capacity) {
        const size_t capacity = 2 * steps->count + count;
        op_store *items = realloc(steps->items, capacity * sizeof *items);
        if (!items)
            return FAIL_NO_HOST_MEMORY();
        steps->items = items;
        steps->capacity = capacity;
    }
    *span = (step_span){.first = steps->count, .count = count};
    for (size_t i = 0; i < count; i++) {
        op_store *added = &steps->items[steps->count++];
        *added = (op_store){.op = ops[i]};
        if (copy)
            TRY(op_store_set(added, &ops[i]));
    }
    return LATHE_OK;
}

static uint32_t last_step(step_span span) {
    return (uint32_t)(span.first + span.count + span.timed - 1);
}

/* A node's first step waits for the last steps of the nodes that it follows. */
static void link_steps(const step_list *steps, const step_span *spans, const graph_node *nodes,
                       size_t count, graph_step *linked, uint32_t *edges) {
    if (steps->has_start)
        linked[0].op = steps->items[0].op;
    for (size_t index = 0; index < count; index++) {
        const graph_node *node = &nodes[index];
        const step_span span = spans[index];
        for (size_t at = span.first; at < span.first + span.count + span.timed; at++) {
            const uint32_t *after = edges;
            if (at > span.first)
                *edges++ = (uint32_t)at - 1;
            else if (steps->has_start && !node->after_count)
                *edges++ = 0;
            for (size_t i = 0; at == span.first && i < node->after_count; i++)
                *edges++ = last_step(spans[node->after[i]]);
            linked[at] = (graph_step){steps->items[at].op, after, (size_t)(edges - after), index};
        }
    }
}

lathe_status steps_instantiate(const step_list *steps, const step_span *spans, lathe_device *device,
                               const graph_node *nodes, size_t count, backend_graph **created,
                               size_t *failed_node) {
    size_t edge_count = steps->count;
    for (size_t i = 0; i < count; i++)
        edge_count += nodes[i].after_count;
    graph_step *linked =
        calloc(1, (steps->count + 1) * sizeof *linked + edge_count * sizeof(uint32_t));
    if (!linked)
        return FAIL_NO_HOST_MEMORY();
    link_steps(steps, spans, nodes, count, linked, (uint32_t *)(linked + steps->count));
    size_t failed = SIZE_MAX;
    const lathe_status status =
        device->backend->graphs->create(device->handle, linked, steps->count, created, &failed);
    if (failed < steps->count)
        *failed_node = linked[failed].node;
    free(linked);
    return device_note(device, status);
}

/* Every backend has the strictest one's rules, so that a program's updates work on all. */
static const char *difference(const op *from, const op *to) {
    if (to->kind == OP_LAUNCH && from->launch.flags != to->launch.flags)
        return "the launch flags differ, and an update cannot change the kind of launch";
    if (to->kind == OP_LAUNCH &&
        memcmp(from->launch.cluster, to->launch.cluster, sizeof to->launch.cluster) != 0)
        return "the cluster sizes differ, and an update cannot change the kind of launch";
    if (to->kind == OP_COPY &&
        (!from->copy.to_host != !to->copy.to_host || !from->copy.from_host != !to->copy.from_host))
        return "a copy cannot change its direction between pinned and device memory";
    return NULL;
}

const char *steps_obstacle(const step_list *steps, step_span span, const op *ops, size_t count) {
    const char *reason = NULL;
    for (size_t i = 0; i < count && !reason; i++) {
        const op *from = &steps->items[span.first + i].op;
        reason = count != span.count || from->kind != ops[i].kind
                     ? "the plan needs another kind of launch for this M or alignment"
                     : difference(from, &ops[i]);
    }
    return reason;
}

/* Zeroing a part of the scratch is the same in most updates, and slow to update. */
static bool is_same_fill(const op *a, const op *b) {
    return a->kind == OP_FILL && memcmp(&a->fill, &b->fill, sizeof a->fill) == 0;
}

lathe_status steps_update(step_list *steps, step_span *span, const op *ops,
                          const graph_backend *driver, backend_graph *graph) {
    if (span->count == 1)
        return driver->update(graph, span->first, ops);

    op_store *kept = steps->items + span->first;
    for (size_t i = 0; i < span->count; i++)
        TRY(op_store_reserve(&kept[i], &ops[i]));
    for (size_t i = 0; i < span->count; i++) {
        if (!span->torn && is_same_fill(&kept[i].op, &ops[i]))
            continue;
        const lathe_status status = driver->update(graph, span->first + i, &ops[i]);
        if (status != LATHE_OK) {
            error_mute();
            while (i-- > 0)
                span->torn |= driver->update(graph, span->first + i, &kept[i].op) != LATHE_OK;
            error_unmute();
            return status;
        }
    }
    span->torn = false;
    for (size_t i = 0; i < span->count; i++)
        TRY(op_store_set(&kept[i], &ops[i]));
    return LATHE_OK;
}

void steps_free(step_list *steps) {
    for (size_t i = 0; i < steps->count; i++)
        op_store_free(&steps->items[i]);
    free(steps->items);
}
