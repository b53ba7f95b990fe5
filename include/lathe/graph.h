/* Graphs: commands kept for later, and replayed with one call.
 *
 * A graph is a description, built by capturing a stream or node by node; arguments are copied when
 * recorded. An executable is a snapshot of it that can be launched and updated. Both keep their
 * programs, plans and buffers alive. matmul.h has the calls for matmul nodes. */
#ifndef LATHE_GRAPH_H
#define LATHE_GRAPH_H

#include <lathe/launch.h>

/* Names a node in its graph and in every executable made from it. Never 0. */
typedef uint64_t lathe_node;

/* The nodes that a new one waits for; NULL for none. */
typedef struct lathe_after {
    const lathe_node *nodes;
    size_t count;
} lathe_after;

/* From here on the stream records its commands instead of running them. Another stream joins the
 * capture by waiting for an event recorded in it, and must be waited for before the end. What
 * cannot be recorded is refused, and the capture goes on. */
LATHE_API lathe_status lathe_stream_begin_capture(lathe_stream *stream);
LATHE_API lathe_status lathe_stream_end_capture(lathe_stream *stream, lathe_graph **graph);
LATHE_API bool lathe_stream_is_capturing(lathe_stream *stream);

/* The node of the command that this stream recorded last. */
LATHE_API lathe_status lathe_stream_last_node(lathe_stream *stream, lathe_node *node);

LATHE_API lathe_status lathe_graph_create(lathe_device *device, lathe_graph **graph);
LATHE_API lathe_graph *lathe_graph_retain(lathe_graph *graph);
LATHE_API void lathe_graph_release(lathe_graph *graph);

/* `node` may be NULL. */
LATHE_API lathe_status lathe_graph_add_launch(lathe_graph *graph, const lathe_after *after,
                                              lathe_kernel *kernel, const lathe_shape *shape,
                                              const lathe_arg *args, size_t arg_count,
                                              lathe_node *node);

LATHE_API lathe_status lathe_graph_instantiate(lathe_graph *graph, lathe_executable **executable,
                                               lathe_node *failed_node);
LATHE_API lathe_executable *lathe_executable_retain(lathe_executable *executable);
LATHE_API void lathe_executable_release(lathe_executable *executable);

/* Launches of one executable run in turn, on whichever streams. */
LATHE_API lathe_status lathe_executable_launch(lathe_executable *executable, lathe_stream *stream);

#endif
