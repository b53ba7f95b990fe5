/* An executable's nodes as a backend's graph, at one batch. */
#pragma once

#include "core/graph/batch_link.h"
#include "core/graph/scratch.h"
#include "core/graph/steps.h"

/* The nodes as they now are, after any updates, and the scratch that all their lowerings share. */
typedef struct recording {
    lathe_device *device;
    const graph_backend *backend;
    graph_node *nodes;
    size_t count;
    graph_scratch scratch;
} recording;

/* What a profiler has worked out about a lowering. It is dropped when any node changes. */
typedef struct lowering_note {
    void (*drop)(struct lowering_note *self);
} lowering_note;

typedef struct lowering {
    batch_sizes sizes;
    const graph_backend *backend;
    backend_graph *handle;
    step_list steps;
    lowering_note *note; /* or NULL */
    /* For a profile: the same work with the clock read between the nodes. NULL until needed. */
    struct lowering *timed;
    bool timed_failed; /* so it is not tried again */
    /* These two are a timed one's. It writes when it began, and then when each node ended. */
    allocation *times;
    bool outdated;
    step_span spans[]; /* one for each node */
} lowering;

/* On failure it sets `failed_node` if one node is at fault, and to SIZE_MAX otherwise. */
lathe_status lowering_create(const recording *source, const batch_sizes *sizes, lowering **created,
                             size_t *failed_node);

/* Takes NULL. Its launches must have ended. */
void lowering_destroy(lowering *lowered);

/* Under the stream's lock. */
lathe_status lowering_launch(const lowering *lowered, lathe_stream *stream);

/* Destroys it once the uses of `executable` so far have ended. A failure changes nothing. */
lathe_status lowering_retire(lowering *lowered, resource *executable);

/* Makes `lowered->timed` fit to launch. False if it cannot, as where kernels have no clock. Hold no
 * stream's lock. */
bool lowering_prepare_timed(lowering *lowered, const recording *source, resource *executable);

/* Passes a change to a node's steps on to what profiles keep. */
void lowering_note_change(lowering *lowered, const recording *source, size_t index);

/* A node's operations at some sizes. Put it on the stack, uninitialised. */
typedef struct node_ops {
    const op *ops;
    size_t count;
    bool loads_early;
    sized_work work;
    encoding encoded;
} node_ops;

/* `node` is the one at that index, or one that is to take its place. */
lathe_status recording_encode(const recording *source, size_t index, const graph_node *node,
                              const batch_sizes *sizes, node_ops *out);

/* Brings a node's steps up to date with the recording and the lowering's sizes. False if they are
 * of another kind, or the driver fails; the lowering is then unfit to launch. */
bool lowering_refresh(lowering *lowered, const recording *source, size_t index);
