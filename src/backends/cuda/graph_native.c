/* Updating another library's work in an executable: capture the new work on its own and, if it has
 * the shape of the old, move its nodes' parameters over. */
#include "backends/cuda/graph.h"

#include <string.h>

static bool contains(cuda_nodes set, CUgraphNode node) {
    for (size_t i = 0; i < set.count; i++)
        if (set.nodes[i] == node)
            return true;
    return false;
}

lathe_status cuda_chain_read(cuda_chain *chain, cuda_nodes before, cuda_nodes after) {
    chain->count = 0;
    if (after.count != 1 || contains(before, after.nodes[0]))
        return LATHE_OK;
    CUgraphNode node = after.nodes[0];
    for (size_t i = 0; i < CUDA_MAX_CHAIN; i++) {
        CUgraphNode parents[2] = {0};
        CUgraphEdgeData edges[2] = {0};
        size_t count = 2;
        if (cuda.cuGraphNodeGetDependencies_v2)
            TRY(CUDA_CALL(cuGraphNodeGetDependencies_v2, node, parents, edges, &count));
        else
            TRY(CUDA_CALL(cuGraphNodeGetDependencies, node, parents, &count));
        chain->nodes[i] = node;
        chain->overlaps[i] = edges[0].type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC ||
                             edges[1].type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
        if (count == 0 || contains(before, parents[0])) {
            chain->count = i + 1;
            break;
        }
        if (count > 1)
            break;
        node = parents[0];
    }
    return LATHE_OK;
}

/* With a lead-in the work is captured twice, which shows whether its first kernel is one that may
 * overlap the kernel ahead. */
static lathe_status record(backend_graph *graph, const op *op, bool lead_in, cuda_chain *chain) {
    cuda_nodes before = {0}, after;
    CUgraphNode lead;
    if (lead_in) {
        TRY(cuda_enqueue(graph->device, graph->recorder, op));
        TRY(cuda_capture_tail(graph->recorder, &after));
        if (after.count != 1)
            return LATHE_OK;
        lead = after.nodes[0];
        before = (cuda_nodes){&lead, 1};
    }
    TRY(cuda_enqueue(graph->device, graph->recorder, op));
    TRY(cuda_capture_tail(graph->recorder, &after));
    return cuda_chain_read(chain, before, after);
}

static lathe_status refuse(const char *difference) {
    return FAIL(LATHE_ERROR_INVALID,
                "the library needs another kind of launch for these operands (%s); record the node "
                "again",
                difference);
}

static lathe_status match_kernels(CUgraphNode old, CUgraphNode new, bool loses_overlap) {
    CUlaunchAttributeValue clusters[2] = {0}, cooperative[2] = {0};
    CUDA_KERNEL_NODE_PARAMS params[2] = {0};
    const CUgraphNode nodes[2] = {old, new};
    for (int i = 0; i < 2; i++) {
        TRY(CUDA_CALL(cuGraphKernelNodeGetAttribute, nodes[i],
                      CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &clusters[i]));
        TRY(CUDA_CALL(cuGraphKernelNodeGetAttribute, nodes[i], CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                      &cooperative[i]));
        TRY(CUDA_CALL(cuGraphKernelNodeGetParams, nodes[i], &params[i]));
    }
    if (memcmp(&clusters[0].clusterDim, &clusters[1].clusterDim, sizeof clusters->clusterDim) != 0)
        return refuse("another cluster size");
    if (cooperative[0].cooperative != cooperative[1].cooperative)
        return refuse("only one is cooperative");
    if (loses_overlap && (params[0].func != params[1].func || params[0].kern != params[1].kern))
        return refuse("a kernel that must not start early");
    return LATHE_OK;
}

static lathe_status match(const cuda_chain *old, const cuda_chain *new) {
    if (old->count != new->count)
        return refuse("another number of steps");
    for (size_t i = 0; i < old->count; i++) {
        CUgraphNodeType old_type, new_type;
        TRY(CUDA_CALL(cuGraphNodeGetType, old->nodes[i], &old_type));
        TRY(CUDA_CALL(cuGraphNodeGetType, new->nodes[i], &new_type));
        if (old_type != new_type)
            return refuse("other kinds of step");
        if (old_type == CU_GRAPH_NODE_TYPE_KERNEL)
            TRY(match_kernels(old->nodes[i], new->nodes[i], old->overlaps[i] && !new->overlaps[i]));
    }
    return LATHE_OK;
}

static lathe_status move_params(backend_graph *graph, CUgraphNode to, CUgraphNode from) {
    CUgraphExec executable = graph->executable;
    CUcontext context = graph->device->context;
    CUgraphNodeType type;
    TRY(CUDA_CALL(cuGraphNodeGetType, from, &type));
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
        CUDA_KERNEL_NODE_PARAMS params = {0};
        TRY(CUDA_CALL(cuGraphKernelNodeGetParams, from, &params));
        return CUDA_CALL(cuGraphExecKernelNodeSetParams, executable, to, &params);
    }
    if (type == CU_GRAPH_NODE_TYPE_MEMSET) {
        CUDA_MEMSET_NODE_PARAMS params = {0};
        TRY(CUDA_CALL(cuGraphMemsetNodeGetParams, from, &params));
        return CUDA_CALL(cuGraphExecMemsetNodeSetParams, executable, to, &params, context);
    }
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY) {
        CUDA_MEMCPY3D params = {0};
        TRY(CUDA_CALL(cuGraphMemcpyNodeGetParams, from, &params));
        return CUDA_CALL(cuGraphExecMemcpyNodeSetParams, executable, to, &params, context);
    }
    return FAIL(LATHE_ERROR_UNSUPPORTED, "a driver node of type %d cannot be updated", (int)type);
}

static lathe_status apply(backend_graph *graph, const cuda_native_step *step,
                          const cuda_chain *chain) {
    TRY(match(&step->original, chain));
    for (size_t i = 0; i < chain->count; i++) {
        const lathe_status status = move_params(graph, step->original.nodes[i], chain->nodes[i]);
        if (status != LATHE_OK) {
            error_mute();
            while (i-- > 0)
                move_params(graph, step->original.nodes[i], step->current.nodes[i]);
            error_unmute();
            return status;
        }
    }
    return LATHE_OK;
}

lathe_status cuda_native_update(backend_graph *graph, cuda_native_step *step, const op *op) {
    if (step->original.count == 0)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "the library's work is not a line of 1 to %d steps; record the node again",
                    CUDA_MAX_CHAIN);
    const bool lead_in = step->original.overlaps[step->original.count - 1];
    cuda_chain chain = {0};
    CUgraph recorded = NULL;
    TRY(CUDA_CALL(cuStreamBeginCapture, graph->recorder, CU_STREAM_CAPTURE_MODE_RELAXED));
    TRY(cuda_capture_end(graph->recorder, record(graph, op, lead_in, &chain), &recorded));

    const lathe_status status = apply(graph, step, &chain);
    CUgraph unused = recorded;
    if (status == LATHE_OK) {
        unused = step->current_graph;
        step->current_graph = recorded;
        step->current = chain;
    }
    if (unused)
        cuda.cuGraphDestroy(unused);
    return status;
}
