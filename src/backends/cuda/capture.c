/* The driver's stream capture: the backend's own, and the caller's. */
#include "backends/cuda/graph.h"

lathe_status cuda_capture_tail(CUstream stream, cuda_nodes *tail) {
    CUstreamCaptureStatus state;
    const CUgraphEdgeData *edges; /* a query that would lose them fails */
    if (cuda.cuStreamGetCaptureInfo_v3)
        TRY(CUDA_CALL(cuStreamGetCaptureInfo_v3, stream, &state, NULL, NULL, &tail->nodes, &edges,
                      &tail->count));
    else
        TRY(CUDA_CALL(cuStreamGetCaptureInfo, stream, &state, NULL, NULL, &tail->nodes,
                      &tail->count));
    if (state != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "the work made a call that the driver cannot capture "
                                             "(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)");
    return LATHE_OK;
}

lathe_status cuda_capture_end(CUstream stream, lathe_status status, CUgraph *graph) {
    CUgraph captured = NULL;
    const CUresult result = cuda.cuStreamEndCapture(stream, &captured);
    if (status == LATHE_OK)
        status = cuda_check(result, "cuStreamEndCapture");
    if (status == LATHE_OK)
        *graph = captured;
    else if (result == CUDA_SUCCESS)
        cuda.cuGraphDestroy(captured);
    return status;
}

lathe_status cuda_is_capturing(backend_stream *stream, bool *capturing) {
    cuda_scope scope;
    TRY(cuda_enter(stream->device, &scope));
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    const lathe_status status = CUDA_CALL(cuStreamIsCapturing, stream->native, &state);
    cuda_leave(&scope);
    *capturing = state != CU_STREAM_CAPTURE_STATUS_NONE;
    return status;
}

lathe_status cuda_capture_id(backend_stream *stream, uint64_t *id) {
    cuda_scope scope;
    TRY(cuda_enter(stream->device, &scope));
    CUstreamCaptureStatus state;
    *id = 0;
    const lathe_status status =
        CUDA_CALL(cuStreamGetCaptureInfo, stream->native, &state, id, NULL, NULL, NULL);
    cuda_leave(&scope);
    return status;
}

static lathe_status captured_graph(CUstream stream, CUgraph *graph) {
    CUstreamCaptureStatus state;
    TRY(CUDA_CALL(cuStreamGetCaptureInfo, stream, &state, NULL, graph, NULL, NULL));
    if (state != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return FAIL(LATHE_ERROR_INVALID, "the caller's capture of this stream has already failed "
                                         "(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED); end it first");
    return LATHE_OK;
}

lathe_status cuda_watch_capture(backend_stream *stream, void (*finished)(void *), void *user) {
    cuda_scope scope;
    lathe_status status = cuda_enter_relaxed(stream->device, &scope);
    if (status != LATHE_OK) {
        finished(user);
        return status;
    }
    CUgraph graph = NULL;
    CUuserObject object = NULL;
    status = captured_graph(stream->native, &graph);
    if (status == LATHE_OK)
        status = CUDA_CALL(cuUserObjectCreate, &object, user, finished, 1,
                           CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (status == LATHE_OK) {
        status = CUDA_CALL(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
        if (status != LATHE_OK)
            cuda.cuUserObjectRelease(object, 1);
    } else {
        finished(user);
    }
    cuda_leave(&scope);
    return status;
}
