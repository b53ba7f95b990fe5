/* The caller's functions as commands. */
#include "core/device/device.h"
#include "core/graph/graph.h"

#include <lathe/stream.h>

static command callback_command(lathe_callback *function, void *user) {
    return (command){.op = {.kind = OP_HOST, .host = {function, user}}, .name = "callback"};
}

lathe_status lathe_stream_enqueue_callback(lathe_stream *stream, lathe_callback *function,
                                           void *user) {
    REQUIRE(stream);
    REQUIRE(function);
    const command work = callback_command(function, user);
    return stream_submit(stream, &work);
}

lathe_status lathe_graph_add_callback(lathe_graph *graph, const lathe_after *after,
                                      lathe_callback *function, void *user, lathe_node *node) {
    if (node)
        *node = 0;
    REQUIRE(graph);
    REQUIRE(function);
    const command work = callback_command(function, user);
    return graph_add(graph, after, &work, node);
}
