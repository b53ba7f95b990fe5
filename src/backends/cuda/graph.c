/* Executables as native CUDA graphs. */
#include "backends/cuda/graph.h"

#include <stdlib.h>

static void destroy(backend_graph *graph) {
    cuda_scope scope;
    cuda_enter_to_release(graph->device, &scope);
    if (graph->executable)
        cuda.cuGraphExecDestroy(graph->executable);
    if (graph->source)
        cuda.cuGraphDestroy(graph->source);
    if (graph->recorder)
        cuda.cuStreamDestroy(graph->recorder);
    for (size_t i = 0; i < graph->count; i++) {
        cuda_native_step *native = graph->steps[i].native;
        if (native && native->current_graph)
            cuda.cuGraphDestroy(native->current_graph);
        free(native);
    }
    cuda_leave(&scope);
    free(graph);
}

static size_t step_of(const backend_graph *graph, CUgraphNode node) {
    for (size_t i = 0; node && i < graph->count; i++) {
        const cuda_step *step = &graph->steps[i];
        if (step->node == node)
            return i;
        for (size_t link = 0; step->native && link < step->native->original.count; link++)
            if (step->native->original.nodes[link] == node)
                return i;
    }
    return SIZE_MAX;
}

static const char *instantiate_reason(CUgraphInstantiateResult result) {
    switch (result) {
    case CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE: return "; the graph's structure is invalid";
    case CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED: return "; a node is not supported";
    case CUDA_GRAPH_INSTANTIATE_MULTIPLE_CTXS_NOT_SUPPORTED: return "; its nodes' contexts differ";
    default: return "";
    }
}

static lathe_status instantiate(backend_graph *graph, const graph_step *steps,
                                size_t *failed_step) {
    TRY(cuda_graph_lower(graph, steps, failed_step));
    CUDA_GRAPH_INSTANTIATE_PARAMS params = {0};
    CUgraphExec executable;
    const lathe_status status =
        CUDA_CALL(cuGraphInstantiateWithParams, &executable, graph->source, &params);
    if (status != LATHE_OK) {
        *failed_step = step_of(graph, params.hErrNode_out);
        return FAIL(status, "%s%s", lathe_last_error(), instantiate_reason(params.result_out));
    }
    graph->executable = executable;
    return LATHE_OK;
}

/* Drivers from 12.9 on explain their errors in a log. */
static void add_driver_log(CUlogIterator since) {
    char text[512];
    size_t size = sizeof text - 1;
    if (cuda.cuLogsDumpToMemory(&since, text, &size, 0) != CUDA_SUCCESS || size >= sizeof text)
        return;
    while (size > 0 && (text[size - 1] == '\n' || text[size - 1] == '\0'))
        size--;
    if (size > 0)
        error_set("%s; the driver says: %.*s", lathe_last_error(), (int)size, text);
}

static lathe_status create(backend_device *device, const graph_step *steps, size_t count,
                           backend_graph **created, size_t *failed_step) {
    backend_graph *graph = calloc(1, sizeof *graph + count * sizeof *graph->steps);
    if (!graph)
        return FAIL_NO_HOST_MEMORY();
    graph->device = device;
    graph->count = count;

    cuda_scope scope;
    lathe_status status = cuda_enter_relaxed(device, &scope);
    if (status == LATHE_OK) {
        CUlogIterator since = 0;
        const bool logged = cuda.cuLogsCurrent && cuda.cuLogsDumpToMemory &&
                            cuda.cuLogsCurrent(&since, 0) == CUDA_SUCCESS;
        status = instantiate(graph, steps, failed_step);
        if (status != LATHE_OK && logged)
            add_driver_log(since);
        cuda_leave(&scope);
    }
    if (status == LATHE_OK)
        *created = graph;
    else
        destroy(graph);
    return status;
}

static lathe_status launch(backend_graph *graph, backend_stream *stream, size_t *next_step) {
    *next_step = 0; /* the driver takes all of it or none */
    cuda_scope scope;
    TRY(cuda_enter(graph->device, &scope));
    const lathe_status status =
        CUDA_IN_ORDER(stream, CUDA_CALL(cuGraphLaunch, graph->executable, stream->native));
    cuda_leave(&scope);
    return status;
}

static lathe_status update_launch(backend_graph *graph, CUgraphNode node, const op_launch *launch) {
    cuda_params params;
    const CUDA_KERNEL_NODE_PARAMS kernel = cuda_kernel_node(&params, launch);
    return CUDA_CALL(cuGraphExecKernelNodeSetParams, graph->executable, node, &kernel);
}

static lathe_status update_copy(backend_graph *graph, CUgraphNode node, const op_copy *copy) {
    const CUDA_MEMCPY3D params = {
        .srcMemoryType = copy->from_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .srcHost = copy->from_host,
        .srcDevice = copy->from_host ? 0 : cuda_address(copy->from),
        .dstMemoryType = copy->to_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .dstHost = copy->to_host,
        .dstDevice = copy->to_host ? 0 : cuda_address(copy->to),
        .WidthInBytes = copy->size,
        .Height = 1,
        .Depth = 1,
    };
    return CUDA_CALL(cuGraphExecMemcpyNodeSetParams, graph->executable, node, &params,
                     graph->device->context);
}

static lathe_status update_step(backend_graph *graph, cuda_step *step, const op *op) {
    switch (op->kind) {
    case OP_LAUNCH: return update_launch(graph, step->node, &op->launch);
    case OP_COPY: return update_copy(graph, step->node, &op->copy);
    default: return cuda_native_update(graph, step->native, op);
    }
}

/* cuda.h asks for no current context here, but the driver crashes without one. */
static lathe_status update(backend_graph *graph, size_t index, const op *op) {
    cuda_scope scope;
    TRY(cuda_is_chain(op) ? cuda_enter_relaxed(graph->device, &scope)
                          : cuda_enter(graph->device, &scope));
    const lathe_status status = update_step(graph, &graph->steps[index], op);
    cuda_leave(&scope);
    return status;
}

const graph_backend cuda_graphs = {
    .create = create,
    .destroy = destroy,
    .launch = launch,
    .update = update,
    .clock_kernel = cuda_clock_kernel,
    .is_capturing = cuda_is_capturing,
    .capture_id = cuda_capture_id,
    .watch_capture = cuda_watch_capture,
};
