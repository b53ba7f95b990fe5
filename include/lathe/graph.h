/* Graphs: commands kept for later, and replayed with one call.
 *
 * A graph is a description, built by capturing a stream or node by node; arguments are copied when
 * recorded. An executable is a snapshot of it that can be launched and updated. Both keep their
 * programs, plans and buffers alive. matmul.h has the calls for matmul nodes. */
#ifndef LATHE_GRAPH_H
#define LATHE_GRAPH_H

#include <lathe/buffer.h>
#include <lathe/launch.h>
#include <lathe/stream.h>

/* Names a node in its graph and in every executable made from it. Never 0. */
typedef uint64_t lathe_node;

/* The nodes that a new one waits for; NULL for none. */
typedef struct lathe_after {
    const lathe_node *nodes;
    size_t count;
} lathe_after;

/* LATHE_AFTER(first, second) points to a temporary one, of one node or more. */
#ifdef __cplusplus
extern "C++" {
template <size_t count> inline lathe_after lathe_after_of(const lathe_node (&nodes)[count]) {
    return {nodes, count};
}
}
#define LATHE_AFTER(...) lathe_temporary(lathe_after_of({__VA_ARGS__}))
#else
#define LATHE_AFTER(...)                                                                           \
    (&(const lathe_after){(const lathe_node[]){__VA_ARGS__},                                       \
                          sizeof((lathe_node[]){__VA_ARGS__}) / sizeof(lathe_node)})
#endif

/* From here on the stream records its commands instead of running them. Another stream joins the
 * capture by waiting for an event recorded in it, and must be waited for before the end. What
 * cannot be recorded is refused, and the capture goes on. */
LATHE_API lathe_status lathe_stream_begin_capture(lathe_stream *stream);

/* Called on the stream that began it. If a stream that joined was not waited for, the capture ends
 * all the same, with an error and no graph. */
LATHE_API lathe_status lathe_stream_end_capture(lathe_stream *stream, lathe_graph **graph);

/* In a capture of Lathe's; the caller's own CUDA capture does not count. */
LATHE_API bool lathe_stream_is_capturing(lathe_stream *stream);

/* The node of the command that this stream recorded last, in a capture that has not ended. A copy
 * or a fill of 0 bytes has none. */
LATHE_API lathe_status lathe_stream_last_node(lathe_stream *stream, lathe_node *node);

LATHE_API lathe_status lathe_graph_create(lathe_device *device, lathe_graph **graph);
LATHE_API lathe_graph *lathe_graph_retain(lathe_graph *graph);
LATHE_API void lathe_graph_release(lathe_graph *graph);
LATHE_API lathe_device *lathe_graph_device(const lathe_graph *graph);
LATHE_API size_t lathe_graph_node_count(lathe_graph *graph);

/* These take what lathe_kernel_launch, lathe_buffer_copy and lathe_buffer_fill take, and add to a
 * captured graph too. `node` may be NULL. */
LATHE_API lathe_status lathe_graph_add_launch(lathe_graph *graph, const lathe_after *after,
                                              lathe_kernel *kernel, const lathe_shape *shape,
                                              const lathe_arg *args, size_t arg_count,
                                              lathe_node *node);
LATHE_API lathe_status lathe_graph_add_copy(lathe_graph *graph, const lathe_after *after,
                                            lathe_buffer *to, size_t to_offset, lathe_buffer *from,
                                            size_t from_offset, size_t size, lathe_node *node);
LATHE_API lathe_status lathe_graph_add_copy_strided(lathe_graph *graph, const lathe_after *after,
                                                    const lathe_strided_desc *desc,
                                                    lathe_node *node);
LATHE_API lathe_status lathe_graph_add_fill(lathe_graph *graph, const lathe_after *after,
                                            lathe_buffer *buffer, size_t offset, size_t size,
                                            const void *pattern, size_t pattern_size,
                                            lathe_node *node);

/* Takes what lathe_stream_enqueue_callback takes. */
LATHE_API lathe_status lathe_graph_add_callback(lathe_graph *graph, const lathe_after *after,
                                                lathe_callback *function, void *user,
                                                lathe_node *node);

/* Each launch records a timing event here, as it does one that was recorded in a capture. */
LATHE_API lathe_status lathe_graph_add_event(lathe_graph *graph, const lathe_after *after,
                                             lathe_event *event, lathe_node *node);

/* Draws the graph in Graphviz DOT. Like snprintf, it writes at most `capacity` bytes, the NUL
 * included, and gives the length of the whole text; `text` may be NULL if `capacity` is 0. */
LATHE_API lathe_status lathe_graph_to_dot(lathe_graph *graph, char *text, size_t capacity,
                                          size_t *length);

/* `failed_node` may be NULL. It is set to the node at fault, or to 0 if there is none. */
LATHE_API lathe_status lathe_graph_instantiate(lathe_graph *graph, lathe_executable **executable,
                                               lathe_node *failed_node);
LATHE_API lathe_executable *lathe_executable_retain(lathe_executable *executable);
LATHE_API void lathe_executable_release(lathe_executable *executable);
LATHE_API lathe_device *lathe_executable_device(const lathe_executable *executable);

/* Launches of one executable run in turn, on whichever streams. Refused during a capture. */
LATHE_API lathe_status lathe_executable_launch(lathe_executable *executable, lathe_stream *stream);

/* An update changes one node of one executable, for its later launches. A refused one changes
 * nothing. A launch keeps its flags and its cluster size, and a copy its direction. */
LATHE_API lathe_status lathe_executable_update_launch(lathe_executable *executable, lathe_node node,
                                                      lathe_kernel *kernel,
                                                      const lathe_shape *shape,
                                                      const lathe_arg *args, size_t arg_count);
LATHE_API lathe_status lathe_executable_update_copy(lathe_executable *executable, lathe_node node,
                                                    lathe_buffer *to, size_t to_offset,
                                                    lathe_buffer *from, size_t from_offset,
                                                    size_t size);

/* A changing batch. One executable runs a step at every size of batch up to its largest:
 *
 *   lathe_matmul_run(plan, stream, LATHE_MATMUL_ARGS(..., .m = LATHE_BATCH(0)), 1, 0);  // captured
 *   lathe_executable_launch_batch(step, stream, &tokens, 1);
 *
 * A batch has up to four sizes, such as its tokens and its sequences. LATHE_BATCH(index) stands for
 * one of them, as the `m` of any plan's run in a graph. Make the plan with `min_m` 1, and give it
 * operands that hold its largest M. */
enum { LATHE_MAX_BATCH_SIZES = 4 };
#define LATHE_BATCH(index) (INT64_MIN + (index))

/* How a launch, a copy, a fill or a collective follows the batch. It is recorded for the largest
 * size. Its bytes, or a launch's grid, then shrink in proportion; the grid is rounded up. */
typedef struct lathe_follow_desc {
    size_t struct_size;
    int64_t largest;   /* the size that it was recorded for */
    uint32_t index;    /* of the size that it follows */
    int32_t axis;      /* of the grid: 0, 1 or 2 for x, y or z, or -1 to keep the grid */
    uint64_t argument; /* counted from 1: a 32- or 64-bit integer that shrinks too; 0 for none */
} lathe_follow_desc;
#define LATHE_FOLLOW_DESC(...) LATHE_DESC(lathe_follow_desc, __VA_ARGS__)

/* The first is for the node that the stream recorded last. Without them, such a node does the same
 * at every size. */
LATHE_API lathe_status lathe_stream_follow_batch(lathe_stream *stream,
                                                 const lathe_follow_desc *desc);
LATHE_API lathe_status lathe_graph_follow_batch(lathe_graph *graph, lathe_node node,
                                                const lathe_follow_desc *desc);

/* Launches it with `count` sizes, one for each index up to the highest that a node follows. Nodes
 * whose size is 0 are left out, and if all the sizes are 0, nothing runs. The first launch at some
 * sizes prepares them. lathe_executable_launch() runs the largest batch. */
LATHE_API lathe_status lathe_executable_launch_batch(lathe_executable *executable,
                                                     lathe_stream *stream, const int64_t *sizes,
                                                     size_t count);

/* Checks and prepares sizes ahead of their first launch, which then allocates nothing. It never
 * compiles. An executable keeps a limited number, and drops those launched longest ago. */
LATHE_API lathe_status lathe_executable_prepare_batch(lathe_executable *executable,
                                                      const int64_t *sizes, size_t count);

#endif
