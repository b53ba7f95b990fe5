/* What the CUDA backend's graph files share. Unless they are in the table, call these inside a
 * relaxed scope. */
#pragma once

#include "backends/cuda/objects.h"
#include "backends/graph.h"

/* The driver's nodes for another library's work, last first. Empty unless they are a short line. */
enum { CUDA_MAX_CHAIN = 8 };
typedef struct cuda_chain {
    size_t count;
    CUgraphNode nodes[CUDA_MAX_CHAIN];
    bool overlaps[CUDA_MAX_CHAIN]; /* it may start before the node ahead of it has ended */
} cuda_chain;

/* A fill is up to three nodes, so it is updated as another library's work is. */
static inline bool cuda_is_chain(const op *work) {
    return work->kind == OP_NATIVE || work->kind == OP_FILL;
}

typedef struct cuda_native_step {
    cuda_chain original;   /* in the source graph */
    cuda_chain current;    /* has the parameters now in force, to put back if an update fails */
    CUgraph current_graph; /* holds `current` after an update */
} cuda_native_step;

typedef struct cuda_step {
    CUgraphNode node; /* its last */
    cuda_native_step *native;
} cuda_step;

struct backend_graph {
    backend_device *device;
    CUgraphExec executable;
    CUgraph source;    /* updates name its nodes */
    CUstream recorder; /* only ever captures */
    size_t count;
    cuda_step steps[];
};

typedef struct cuda_nodes {
    const CUgraphNode *nodes;
    size_t count;
} cuda_nodes;

/* What a capturing stream's next node would wait for; valid until the next call on the stream. */
lathe_status cuda_capture_tail(CUstream stream, cuda_nodes *tail);

/* Ends a capture whose work came to `status`. There is a graph only if both succeeded. */
lathe_status cuda_capture_end(CUstream stream, lathe_status status, CUgraph *graph);

/* Reads what was captured between two tails. */
lathe_status cuda_chain_read(cuda_chain *chain, cuda_nodes before, cuda_nodes after);

lathe_status cuda_native_update(backend_graph *graph, cuda_native_step *step, const op *op);

/* An entry of the table. */
lathe_status cuda_clock_kernel(backend_device *device, backend_kernel **kernel);

/* The table's entries for capture by the caller. */
lathe_status cuda_is_capturing(backend_stream *stream, bool *capturing);
lathe_status cuda_capture_id(backend_stream *stream, uint64_t *id);
lathe_status cuda_watch_capture(backend_stream *stream, void (*finished)(void *), void *user);

/* Captures the steps into `graph->source`. */
lathe_status cuda_graph_lower(backend_graph *graph, const graph_step *steps, size_t *failed_step);
