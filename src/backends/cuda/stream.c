#include "backends/cuda/table.h"
#include "base/util.h"

#include <stdlib.h>

/* The driver's priorities run downwards from 0, its default and least urgent. */
static lathe_status create_native(int priority, CUstream *native) {
    int least, greatest;
    TRY(CUDA_CALL(cuCtxGetStreamPriorityRange, &least, &greatest));
    const int level = -MIN(MAX(priority, -least), -greatest);
    return CUDA_CALL(cuStreamCreateWithPriority, native, CU_STREAM_NON_BLOCKING, level);
}

lathe_status cuda_stream_create(backend_device *device, int priority, backend_stream **stream) {
    backend_stream *created = malloc(sizeof *created);
    if (!created)
        return FAIL_NO_HOST_MEMORY();
    *created = (backend_stream){.device = device};
    cuda_scope scope;
    lathe_status status = cuda_enter_relaxed(device, &scope);
    if (status == LATHE_OK) {
        status = create_native(priority, &created->native);
        cuda_leave(&scope);
    }
    if (status != LATHE_OK) {
        free(created);
        return status;
    }
    *stream = created;
    return LATHE_OK;
}

static lathe_status check_context(backend_device *device, CUstream native) {
    /* These belong to whichever context is current, and Lathe makes that the device's. */
    if (!native || native == CU_STREAM_LEGACY || native == CU_STREAM_PER_THREAD)
        return LATHE_OK;
    /* A question that the driver disallows would end the caller's capture, so ask none there. */
    CUstreamCaptureStatus capture;
    TRY(CUDA_CALL_RELAXED(device, cuStreamIsCapturing, native, &capture));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return LATHE_OK;
    CUcontext context;
    TRY(CUDA_CALL_RELAXED(device, cuStreamGetCtx, native, &context));
    if (context != device->context)
        return FAIL(LATHE_ERROR_INVALID, "the CUstream %p is not in the primary context of %s",
                    (void *)native, device->entry->info.name);
    return LATHE_OK;
}

lathe_status cuda_stream_wrap(backend_device *device, void *native, backend_stream **stream) {
    TRY(check_context(device, native));
    backend_stream *wrapped = malloc(sizeof *wrapped);
    if (!wrapped)
        return FAIL_NO_HOST_MEMORY();
    *wrapped = (backend_stream){.native = native, .device = device, .wrapped = true};
    const lathe_status status =
        native == CU_STREAM_PER_THREAD ? cuda_per_thread_create(wrapped) : LATHE_OK;
    if (status != LATHE_OK) {
        cuda_stream_destroy(wrapped);
        return status;
    }
    *stream = wrapped;
    return LATHE_OK;
}

void cuda_stream_destroy(backend_stream *stream) {
    if (stream->turnstile)
        cuda_turnstile_give_back(stream->device, stream->turnstile);
    if (stream->per_thread)
        cuda_per_thread_destroy(stream);
    if (!stream->wrapped)
        CUDA_RELEASE(stream->device, cuStreamDestroy, stream->native);
    free(stream);
}

void *cuda_stream_native(backend_stream *stream) {
    return stream->native;
}

lathe_status cuda_stream_synchronize(backend_stream *stream) {
    if (stream->per_thread)
        TRY(CUDA_CALL_RELAXED(stream->device, cuEventSynchronize, cuda_per_thread_tail(stream)));
    return CUDA_CALL_RELAXED(stream->device, cuStreamSynchronize, stream->native);
}

lathe_status cuda_stream_query(backend_stream *stream) {
    if (stream->per_thread)
        TRY(CUDA_CALL_RELAXED(stream->device, cuEventQuery, cuda_per_thread_tail(stream)));
    return CUDA_CALL_RELAXED(stream->device, cuStreamQuery, stream->native);
}

lathe_status cuda_stream_wait(backend_stream *stream, backend_event *event) {
    cuda_scope scope;
    TRY(cuda_enter(stream->device, &scope));
    const lathe_status status =
        CUDA_IN_ORDER(stream, CUDA_CALL(cuStreamWaitEvent, stream->native, event->native, 0));
    cuda_leave(&scope);
    return status;
}
