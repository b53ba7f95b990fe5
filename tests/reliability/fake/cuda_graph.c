/* The fake CUDA driver's capture, graphs and user objects. */
#include "base/util.h"
#include "reliability/fake/cuda.h"

#include <string.h>

struct CUgraphNode_st {
    fake_object object;
    fake_work work;
    CUgraph graph;
    size_t index;
    CUgraphNode next, parents[2];
    size_t parent_count;
};

struct CUuserObject_st {
    fake_object object;
    CUhostFn finished;
    void *user;
    CUuserObject next;
};

struct CUgraph_st {
    fake_object object;
    CUgraphNode first, last;
    size_t count;
    CUuserObject owned;
};

struct CUgraphExec_st {
    fake_object object;
    CUgraph source;
    size_t count;
    fake_work work[];
};

static void destroy_graph(void *object) {
    CUgraph graph = object;
    for (CUgraphNode node = graph->first, next; node; node = next) {
        next = node->next;
        fake_release(node, "CUgraphNode");
    }
    for (CUuserObject owned = graph->owned, next; owned; owned = next) {
        next = owned->next;
        fake_release(owned, "CUuserObject");
    }
}

void fake_cuda_submit(CUstream stream, const fake_work *work) {
    stream = fake_cuda_stream(stream);
    CUgraph graph = stream->capture;
    if (!graph) {
        fake_cuda_run(work);
        stream->work = fake_enqueue();
        return;
    }
    CUgraphNode node = fake_create("CUgraphNode", sizeof *node, NULL);
    node->work = *work;
    node->graph = graph;
    node->index = graph->count++;
    node->parent_count = stream->tail_count;
    memcpy(node->parents, stream->tail, sizeof node->parents);
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->last = stream->tail[0] = node;
    stream->tail_count = 1;
}

void fake_cuda_begin_capture(void *handle) {
    CUstream stream = fake_cuda_stream(handle);
    fake_require(!stream->capture, "the stream is capturing");
    stream->capture = fake_create("CUgraph", sizeof *stream->capture, destroy_graph);
    stream->tail_count = 0;
}

void fake_cuda_discard_capture(void *handle) {
    CUstream stream = fake_cuda_stream(handle);
    fake_release(stream->capture, "CUgraph");
    stream->capture = NULL;
}

CUresult fake_cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_cuda_begin_capture(stream);
    return CUDA_SUCCESS;
}

/* A failure ends the capture too. */
CUresult fake_cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    FAKE_CALL();
    const CUresult result = fake_cuda_admit(NEEDS_CONTEXT, injected);
    *graph = result == CUDA_SUCCESS ? fake_cuda_stream(stream)->capture : NULL;
    if (result == CUDA_SUCCESS)
        fake_retain(*graph, "CUgraph");
    fake_cuda_discard_capture(stream);
    return result;
}

static CUstreamCaptureStatus status_of(CUstream stream) {
    return fake_cuda_stream(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                             : CU_STREAM_CAPTURE_STATUS_NONE;
}

CUresult fake_cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    CUDA_FAKE(NEEDS_CONTEXT);
    *status = status_of(stream);
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
                                     CUgraph *graph, const CUgraphNode **tail, size_t *count) {
    CUDA_FAKE(NEEDS_CONTEXT);
    stream = fake_cuda_stream(stream);
    *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    if (id)
        *id = (uintptr_t)stream->capture;
    if (graph)
        *graph = stream->capture;
    if (tail)
        *tail = stream->tail;
    if (count)
        *count = stream->tail_count;
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status,
                                        uint64_t *id, CUgraph *graph, const CUgraphNode **tail,
                                        const CUgraphEdgeData **edges, size_t *count) {
    static const CUgraphEdgeData plain[MAX_DEPENDENCIES];
    if (edges)
        *edges = plain;
    return fake_cuStreamGetCaptureInfo(stream, status, id, graph, tail, count);
}

CUresult fake_cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count,
                                                unsigned flags) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_require(fake_cuda_stream(stream)->capture, "the stream is not capturing");
    fake_require(flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES && count <= MAX_DEPENDENCIES,
                 "more than the fake can do");
    for (size_t i = 0; i < count; i++)
        stream->tail[i] = fake_use(nodes[i], "CUgraphNode");
    stream->tail_count = count;
    return CUDA_SUCCESS;
}

CUresult fake_cuGraphDestroy(CUgraph graph) {
    CUDA_FAKE_RELEASE(graph, "CUgraph");
}

static const fake_work *work_of(CUgraphNode node) {
    return &((CUgraphNode)fake_use(node, "CUgraphNode"))->work;
}

CUresult fake_cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    CUDA_FAKE(NEEDS_CONTEXT);
    *type = work_of(node)->type;
    return CUDA_SUCCESS;
}

CUresult fake_cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *parents, size_t *count) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(node, "CUgraphNode");
    *count = MIN(MIN(*count, COUNT_OF(node->parents)), node->parent_count);
    memcpy(parents, node->parents, *count * sizeof *parents);
    return CUDA_SUCCESS;
}

CUresult fake_cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *params) {
    CUDA_FAKE(NEEDS_CONTEXT);
    *params = work_of(node)->kernel;
    return CUDA_SUCCESS;
}

CUresult fake_cuGraphKernelNodeGetAttribute(CUgraphNode node, CUlaunchAttributeID id,
                                            CUlaunchAttributeValue *value) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_require(work_of(node)->type == CU_GRAPH_NODE_TYPE_KERNEL, "not a kernel node");
    memset(value, 0, sizeof *value);
    return CUDA_SUCCESS;
}

static void destroy_executable(void *object) {
    fake_release(((CUgraphExec)object)->source, "CUgraph");
}

CUresult fake_cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *params) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_retain(graph, "CUgraph");
    CUgraphExec made = fake_create("CUgraphExec", sizeof *made + graph->count * sizeof *made->work,
                                   destroy_executable);
    made->source = graph;
    for (CUgraphNode node = graph->first; node; node = node->next)
        made->work[made->count++] = node->work;
    *executable = made;
    return CUDA_SUCCESS;
}

CUresult fake_cuGraphExecDestroy(CUgraphExec executable) {
    CUDA_FAKE_RELEASE(executable, "CUgraphExec");
}

CUresult fake_cuGraphUpload(CUgraphExec executable, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(executable, "CUgraphExec");
    return CUDA_SUCCESS;
}

CUresult fake_cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(executable, "CUgraphExec");
    for (size_t i = 0; i < executable->count; i++)
        fake_cuda_submit(stream, &executable->work[i]);
    return CUDA_SUCCESS;
}

static CUresult update(CUgraphExec executable, CUgraphNode node, fake_work work) {
    fake_use(executable, "CUgraphExec");
    fake_require(work_of(node)->type == work.type && node->graph == executable->source,
                 "the node is of another kind or graph");
    executable->work[node->index] = work;
    return CUDA_SUCCESS;
}

CUresult fake_cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                             const CUDA_KERNEL_NODE_PARAMS *params) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return update(executable, node, (fake_work){CU_GRAPH_NODE_TYPE_KERNEL, .kernel = *params});
}

CUresult fake_cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                             const CUDA_MEMCPY3D *params, CUcontext context) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return update(executable, node, (fake_work){CU_GRAPH_NODE_TYPE_MEMCPY, .copy = *params});
}

static void destroy_user_object(void *object) {
    CUuserObject owned = object;
    owned->finished(owned->user);
}

CUresult fake_cuUserObjectCreate(CUuserObject *object, void *user, CUhostFn finished,
                                 unsigned references, unsigned flags) {
    CUDA_FAKE(NEEDS_CONTEXT);
    *object = fake_create("CUuserObject", sizeof **object, destroy_user_object);
    (*object)->finished = finished;
    (*object)->user = user;
    return CUDA_SUCCESS;
}

CUresult fake_cuUserObjectRelease(CUuserObject object, unsigned count) {
    CUDA_FAKE_RELEASE(object, "CUuserObject");
}

CUresult fake_cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                      unsigned flags) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(graph, "CUgraph");
    fake_use(object, "CUuserObject");
    fake_require(count == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, "more than the fake can do");
    object->next = graph->owned;
    graph->owned = object;
    return CUDA_SUCCESS;
}
