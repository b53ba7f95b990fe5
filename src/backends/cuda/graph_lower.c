/* Steps become a driver graph by capture on a private stream. That way the driver itself makes the
 * edges that let consecutive kernels overlap, and another library's kernels sit among ours. */
#include "backends/cuda/graph.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_DRIVER_WITH_EDGE_DATA = 12030 };

typedef struct lowering {
    backend_graph *graph;
    /* Every step's last nodes, end to end, then what the step in hand waits for. */
    CUgraphNode *nodes;
    size_t count, capacity;
    size_t *starts; /* step i's are from starts[i] to starts[i + 1] */
} lowering;

static lathe_status reserve(lowering *state, size_t more) {
    if (state->nodes && state->count + more <= state->capacity)
        return LATHE_OK;
    const size_t capacity = 2 * (state->count + more) + 16;
    CUgraphNode *nodes = realloc(state->nodes, capacity * sizeof *nodes);
    if (!nodes)
        return FAIL_NO_HOST_MEMORY();
    state->nodes = nodes;
    state->capacity = capacity;
    return LATHE_OK;
}

static int compare_nodes(const void *a, const void *b) {
    return memcmp(a, b, sizeof(CUgraphNode));
}

/* Lists what a step waits for, past the end of `nodes`. Work that enqueued nothing ends where it
 * began, so a node may come up twice. */
static lathe_status gather(lowering *state, const graph_step *step, cuda_nodes *before) {
    size_t total = 0;
    for (size_t i = 0; i < step->after_count; i++)
        total += state->starts[step->after[i] + 1] - state->starts[step->after[i]];
    TRY(reserve(state, total));
    CUgraphNode *list = state->nodes + state->count, *end = list;
    for (size_t i = 0; i < step->after_count; i++)
        for (size_t at = state->starts[step->after[i]]; at < state->starts[step->after[i] + 1];
             at++)
            *end++ = state->nodes[at];
    qsort(list, total, sizeof *list, compare_nodes);
    size_t count = 0;
    for (size_t i = 0; i < total; i++)
        if (count == 0 || list[i] != list[count - 1])
            list[count++] = list[i];
    *before = (cuda_nodes){list, count};
    return LATHE_OK;
}

static lathe_status can_overlap(cuda_nodes before, bool *overlap) {
    *overlap = false;
    if (cuda.version < FIRST_DRIVER_WITH_EDGE_DATA || before.count != 1)
        return LATHE_OK;
    CUgraphNodeType type;
    TRY(CUDA_CALL(cuGraphNodeGetType, before.nodes[0], &type));
    *overlap = type == CU_GRAPH_NODE_TYPE_KERNEL;
    return LATHE_OK;
}

static lathe_status lower_step(lowering *state, const graph_step *step, size_t index) {
    backend_graph *graph = state->graph;
    cuda_nodes before, after;
    TRY(gather(state, step, &before));
    const bool follows_on = step->after_count == 1 && step->after[0] == index - 1;
    if (index > 0 && !follows_on)
        TRY(CUDA_CALL(cuStreamUpdateCaptureDependencies, graph->recorder,
                      before.count ? state->nodes + state->count : NULL, before.count,
                      CU_STREAM_SET_CAPTURE_DEPENDENCIES));

    op work = step->op;
    if (work.kind == OP_LAUNCH && work.launch.flags & LATHE_LAUNCH_DEPENDENT) {
        bool overlap;
        TRY(can_overlap(before, &overlap));
        if (!overlap)
            work.launch.flags &= ~(uint32_t)LATHE_LAUNCH_DEPENDENT;
    }
    /* A plain record in a capture makes no node. */
    TRY(work.kind == OP_EVENT ? CUDA_CALL(cuEventRecordWithFlags, work.event->native,
                                          graph->recorder, CU_EVENT_RECORD_EXTERNAL)
                              : cuda_enqueue(graph->device, graph->recorder, &work));
    TRY(cuda_capture_tail(graph->recorder, &after));

    cuda_step *lowered = &graph->steps[index];
    if (cuda_is_chain(&work)) {
        lowered->native = calloc(1, sizeof *lowered->native);
        if (!lowered->native)
            return FAIL_NO_HOST_MEMORY();
        TRY(cuda_chain_read(&lowered->native->original, before, after));
        lowered->native->current = lowered->native->original;
    }
    TRY(reserve(state, after.count));
    for (size_t i = 0; i < after.count; i++)
        lowered->node = state->nodes[state->count++] = after.nodes[i];
    state->starts[index + 1] = state->count;
    return LATHE_OK;
}

static lathe_status capture_steps(lowering *state, const graph_step *steps, size_t *failed_step) {
    backend_graph *graph = state->graph;
    TRY(CUDA_CALL(cuStreamCreateWithPriority, &graph->recorder, CU_STREAM_NON_BLOCKING, 0));
    TRY(CUDA_CALL(cuStreamBeginCapture, graph->recorder, CU_STREAM_CAPTURE_MODE_RELAXED));
    lathe_status status = LATHE_OK;
    for (size_t i = 0; i < graph->count && status == LATHE_OK; i++) {
        status = lower_step(state, &steps[i], i);
        if (status != LATHE_OK)
            *failed_step = i;
    }
    return cuda_capture_end(graph->recorder, status, &graph->source);
}

lathe_status cuda_graph_lower(backend_graph *graph, const graph_step *steps, size_t *failed_step) {
    lowering state = {.graph = graph, .starts = calloc(graph->count + 1, sizeof *state.starts)};
    const lathe_status status =
        state.starts ? capture_steps(&state, steps, failed_step) : FAIL_NO_HOST_MEMORY();
    free(state.starts);
    free(state.nodes);
    return status;
}
