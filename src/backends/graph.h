/* The part of a backend that replays a list of operations. The core serialises the calls on one
 * graph. */
#pragma once

#include "backends/backend.h"

typedef struct backend_graph backend_graph;

/* An operation, and the indices of the earlier steps that it waits for, each named once. */
typedef struct graph_step {
    op op;
    const uint32_t *after;
    size_t after_count;
    size_t node; /* the caller's node that it is a part of, for messages */
} graph_step;

struct graph_backend {
    /* Copies what it needs. On failure it sets `failed_step` if one step is at fault. */
    lathe_status (*create)(backend_device *device, const graph_step *steps, size_t count,
                           backend_graph **graph, size_t *failed_step);
    void (*destroy)(backend_graph *graph);
    /* The core has ordered the stream after the graph's earlier launches. A launch that runs out of
     * memory is taken up again with the `next_step` that it left, unless that is SIZE_MAX. It is 0
     * at first. */
    lathe_status (*launch)(backend_graph *graph, backend_stream *stream, size_t *next_step);
    /* The operation is of the step's kind. A failure changes nothing. */
    lathe_status (*update)(backend_graph *graph, size_t step, const op *op);
    /* A kernel that lasts as long as the device. As a dependent launch of one thread, it writes 64
     * bits of nanoseconds to its one argument when the work before it has ended. NULL if kernels
     * have no clock. */
    lathe_status (*clock_kernel)(backend_device *device, backend_kernel **kernel);

    /* Whether a wrapped stream is in its owner's capture. NULL if the driver has no such thing. */
    lathe_status (*is_capturing)(backend_stream *stream, bool *capturing);
    /* Tells that capture from every other of the process. */
    lathe_status (*capture_id)(backend_stream *stream, uint64_t *id);
    /* Has `finished` called, on any thread, once the graph that the stream is capturing is gone. It
     * must not call the driver. It is called after a failure too. */
    lathe_status (*watch_capture)(backend_stream *stream, void (*finished)(void *), void *user);
};
