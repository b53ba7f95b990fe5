/* An executable's steps: the operations of all its nodes, end to end, as the backend has them. Each
 * of a node's steps waits for the one before, so a backend treats the launches inside a node as it
 * does those of neighbouring nodes. */
#pragma once

#include "backends/graph.h"
#include "core/graph/graph.h"

typedef struct step_list {
    /* A plan's are copies. The others' pointers are dead once the backend has its graph. */
    op_store *items;
    size_t count, capacity;
    bool has_start; /* the first is of no node, and comes before all */
} step_list;

/* One node's steps. */
typedef struct step_span {
    size_t first, count;
    bool timed;       /* one more step follows these, and later nodes wait for that */
    bool loads_early; /* as first encoded */
    bool torn;        /* a failed update could not be undone */
} step_span;

/* `copy` keeps what the operations point to. */
lathe_status steps_append(step_list *steps, const op *ops, size_t count, bool copy,
                          step_span *span);

/* Makes the backend's graph from a span for each node. On failure it sets
 * `failed_node` if one node is at fault. */
lathe_status steps_instantiate(const step_list *steps, const step_span *spans, lathe_device *device,
                               const graph_node *nodes, size_t count, backend_graph **created,
                               size_t *failed_node);

/* Why the steps cannot become these operations; NULL if they can. */
const char *steps_obstacle(const step_list *steps, step_span span, const op *ops, size_t count);

/* Changes all of a span's steps or none. */
lathe_status steps_update(step_list *steps, step_span *span, const op *ops,
                          const graph_backend *driver, backend_graph *graph);

void steps_free(step_list *steps);
