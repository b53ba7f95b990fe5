/* OpenCL's command buffers are rare and do not freeze their arguments, so a launch replays the
 * list. Its order already honours every dependency. */
#include "backends/graph.h"
#include "backends/op_store.h"
#include "backends/opencl/objects.h"
#include "base/error.h"

#include <stdlib.h>

struct backend_graph {
    size_t count;
    struct {
        op_store stored;
        size_t node;
    } steps[];
};

static void destroy(backend_graph *graph) {
    for (size_t i = 0; i < graph->count; i++)
        op_store_free(&graph->steps[i].stored);
    free(graph);
}

static lathe_status update(backend_graph *graph, size_t step, const op *op) {
    return op_store_set(&graph->steps[step].stored, op);
}

static lathe_status create(backend_device *device, const graph_step *steps, size_t count,
                           backend_graph **created, size_t *failed_step) {
    (void)device;
    backend_graph *graph = calloc(1, sizeof *graph + count * sizeof *graph->steps);
    if (!graph)
        return FAIL_NO_HOST_MEMORY();
    graph->count = count;
    for (size_t i = 0; i < count; i++) {
        graph->steps[i].node = steps[i].node;
        const lathe_status status = update(graph, i, &steps[i].op);
        if (status != LATHE_OK) {
            *failed_step = i;
            destroy(graph);
            return status;
        }
    }
    *created = graph;
    return LATHE_OK;
}

static lathe_status launch(backend_graph *graph, backend_stream *stream, size_t *next_step) {
    for (size_t i = *next_step; i < graph->count; i++) {
        const lathe_status status = opencl_enqueue(stream, &graph->steps[i].stored.op);
        if (status != LATHE_OK) {
            *next_step = graph->steps[i].stored.op.kind == OP_NATIVE ? SIZE_MAX : i;
            error_mute();
            opencl_flush(stream);
            error_unmute();
            return FAIL(status, "node %zu failed, and only those before it will run: %s",
                        graph->steps[i].node, lathe_last_error());
        }
    }
    *next_step = graph->count;
    return opencl_flush(stream);
}

const graph_backend opencl_graphs = {
    .create = create,
    .destroy = destroy,
    .launch = launch,
    .update = update,
};
