#include "backends/cuda/table.h"

#include <stdlib.h>

lathe_status cuda_event_create(backend_device *device, bool timing, backend_event **event) {
    backend_event *created = malloc(sizeof *created);
    if (!created)
        return FAIL_NO_HOST_MEMORY();
    created->device = device;
    const lathe_status status = CUDA_CALL_RELAXED(device, cuEventCreate, &created->native,
                                                  timing ? 0 : CU_EVENT_DISABLE_TIMING);
    if (status != LATHE_OK) {
        free(created);
        return status;
    }
    *event = created;
    return LATHE_OK;
}

void cuda_event_destroy(backend_event *event) {
    CUDA_RELEASE(event->device, cuEventDestroy, event->native);
    free(event);
}

void *cuda_event_native(backend_event *event) {
    return event->native;
}

lathe_status cuda_event_record(backend_event *event, backend_stream *stream) {
    cuda_scope scope;
    TRY(cuda_enter(stream->device, &scope));
    const lathe_status status = stream->per_thread
                                    ? cuda_per_thread_record(stream, event->native)
                                    : CUDA_CALL(cuEventRecord, event->native, stream->native);
    cuda_leave(&scope);
    return status;
}

lathe_status cuda_event_synchronize(backend_event *event) {
    return CUDA_CALL_RELAXED(event->device, cuEventSynchronize, event->native);
}

lathe_status cuda_event_query(backend_event *event) {
    return CUDA_CALL_RELAXED(event->device, cuEventQuery, event->native);
}

lathe_status cuda_event_elapsed(backend_event *start, backend_event *end, double *microseconds) {
    float milliseconds = 0;
    TRY(CUDA_CALL_RELAXED(end->device, cuEventElapsedTime, &milliseconds, start->native,
                          end->native));
    *microseconds = (double)milliseconds * 1e3;
    return LATHE_OK;
}
