/* The core's own commands as new nodes and as updates. */
#include "core/graph/graph.h"
#include "core/memory/strided.h"
#include "core/program/launch.h"
#include "core/stream/stream.h"

/* A stream skips an empty transfer, but a node must be something that a driver can hold. */
static lathe_status require_bytes(size_t size, const char *caller) {
    return size ? LATHE_OK
                : FAIL(LATHE_ERROR_INVALID, "%s: the size is 0, and a node needs at least 1 byte",
                       caller);
}

lathe_status lathe_graph_add_launch(lathe_graph *graph, const lathe_after *after,
                                    lathe_kernel *kernel, const lathe_shape *shape,
                                    const lathe_arg *args, size_t arg_count, lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    launch_storage launch;
    TRY(launch_prepare(graph->device, kernel, shape, args, arg_count, &launch));
    return graph_add(graph, after, &launch.command, node);
}

lathe_status lathe_graph_add_copy(lathe_graph *graph, const lathe_after *after, lathe_buffer *to,
                                  size_t to_offset, lathe_buffer *from, size_t from_offset,
                                  size_t size, lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    TRY(require_bytes(size, __func__));
    transfer copy;
    TRY(transfer_copy(graph->device, to, to_offset, from, from_offset, size, __func__, &copy));
    return graph_add(graph, after, &copy.command, node);
}

lathe_status lathe_graph_add_copy_strided(lathe_graph *graph, const lathe_after *after,
                                          const lathe_strided_desc *desc, lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    strided_transfer copy;
    TRY(transfer_strided(graph->device, desc, __func__, &copy));
    return graph_add(graph, after, &copy.command, node);
}

lathe_status lathe_graph_add_fill(lathe_graph *graph, const lathe_after *after,
                                  lathe_buffer *buffer, size_t offset, size_t size,
                                  const void *pattern, size_t pattern_size, lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    TRY(require_bytes(size, __func__));
    transfer fill;
    TRY(transfer_fill(graph->device, buffer, offset, size, pattern, pattern_size, __func__, &fill));
    return graph_add(graph, after, &fill.command, node);
}

lathe_status lathe_graph_add_event(lathe_graph *graph, const lathe_after *after, lathe_event *event,
                                   lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    REQUIRE(event);
    TRY(device_check(graph->device, __func__));
    TRY(device_check_same(graph->device, event->device, "the event", __func__));
    if (!event->timing)
        return FAIL(LATHE_ERROR_INVALID, "%s: the event was created without LATHE_EVENT_TIMING",
                    __func__);
    event_command timing;
    TRY(event_make_command(event, &timing));
    const lathe_status status = graph_add(graph, after, &timing.command, node);
    resource_release(timing.use.resource);
    return status;
}

lathe_status lathe_executable_update_launch(lathe_executable *executable, lathe_node node,
                                            lathe_kernel *kernel, const lathe_shape *shape,
                                            const lathe_arg *args, size_t arg_count) {
    REQUIRE(executable);
    launch_storage launch;
    TRY(launch_prepare(lathe_executable_device(executable), kernel, shape, args, arg_count,
                       &launch));
    return executable_update(executable, node, &launch.command);
}

lathe_status lathe_executable_update_copy(lathe_executable *executable, lathe_node node,
                                          lathe_buffer *to, size_t to_offset, lathe_buffer *from,
                                          size_t from_offset, size_t size) {
    REQUIRE(executable);
    TRY(require_bytes(size, __func__));
    transfer copy;
    TRY(transfer_copy(lathe_executable_device(executable), to, to_offset, from, from_offset, size,
                      __func__, &copy));
    return executable_update(executable, node, &copy.command);
}
