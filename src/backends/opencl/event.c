#include "backends/opencl/table.h"

#include <stdlib.h>

lathe_status opencl_event_create(backend_device *device, bool timing, backend_event **event) {
    (void)device;
    backend_event *created = malloc(sizeof *created);
    if (!created)
        return FAIL_NO_HOST_MEMORY();
    *created = (backend_event){.lock = PTHREAD_MUTEX_INITIALIZER, .timing = timing};
    *event = created;
    return LATHE_OK;
}

static void drop(cl_event marker) {
    if (marker)
        opencl.clReleaseEvent(marker);
}

/* The latest record, to drop() after use: another thread may replace it meanwhile. */
static lathe_status hold(backend_event *event, cl_event *marker) {
    pthread_mutex_lock(&event->lock);
    const lathe_status status =
        event->marker ? OPENCL_CALL(clRetainEvent, event->marker) : LATHE_OK;
    *marker = status == LATHE_OK ? event->marker : NULL;
    pthread_mutex_unlock(&event->lock);
    return status;
}

void opencl_event_destroy(backend_event *event) {
    drop(event->marker);
    pthread_mutex_destroy(&event->lock);
    free(event);
}

void *opencl_event_native(backend_event *event) {
    pthread_mutex_lock(&event->lock);
    cl_event marker = event->marker;
    pthread_mutex_unlock(&event->lock);
    return marker;
}

lathe_status opencl_event_record(backend_event *event, backend_stream *stream) {
    if (event->timing && !stream->profiled)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "a timing event needs a cl_command_queue that was "
                                             "created with CL_QUEUE_PROFILING_ENABLE");
    cl_event marker;
    TRY(opencl_stream_mark(stream, &marker));
    pthread_mutex_lock(&event->lock);
    cl_event earlier = event->marker;
    event->marker = marker;
    pthread_mutex_unlock(&event->lock);
    drop(earlier);
    return LATHE_OK;
}

lathe_status opencl_stream_wait(backend_stream *stream, backend_event *event) {
    cl_event marker;
    TRY(hold(event, &marker));
    if (!marker)
        return LATHE_OK;
    const lathe_status status =
        OPENCL_CALL(clEnqueueBarrierWithWaitList, stream->native, 1, &marker, NULL);
    drop(marker);
    return status == LATHE_OK ? opencl_flush(stream) : status;
}

lathe_status opencl_event_synchronize(backend_event *event) {
    cl_event marker;
    TRY(hold(event, &marker));
    const cl_int error = marker ? opencl.clWaitForEvents(1, &marker) : CL_SUCCESS;
    drop(marker);
    return opencl_check_outcome(error, "clWaitForEvents");
}

lathe_status opencl_marker_query(cl_event marker) {
    cl_int state;
    TRY(opencl_check_outcome(opencl.clGetEventInfo(marker, CL_EVENT_COMMAND_EXECUTION_STATUS,
                                                   sizeof state, &state, NULL),
                             "clGetEventInfo"));
    if (state > CL_COMPLETE)
        return FAIL(LATHE_ERROR_NOT_READY, "the work has not ended yet");
    return opencl_check_outcome(state, "an enqueued command");
}

lathe_status opencl_event_query(backend_event *event) {
    pthread_mutex_lock(&event->lock);
    const lathe_status status = event->marker ? opencl_marker_query(event->marker) : LATHE_OK;
    pthread_mutex_unlock(&event->lock);
    return status;
}

static lathe_status read_time(backend_event *event, cl_ulong *nanoseconds) {
    pthread_mutex_lock(&event->lock);
    lathe_status status = event->marker ? opencl_marker_query(event->marker)
                                        : FAIL(LATHE_ERROR_INVALID, "the event was never recorded");
    if (status == LATHE_OK)
        status = OPENCL_CALL(clGetEventProfilingInfo, event->marker, CL_PROFILING_COMMAND_END,
                             sizeof *nanoseconds, nanoseconds, NULL);
    pthread_mutex_unlock(&event->lock);
    return status;
}

lathe_status opencl_event_elapsed(backend_event *start, backend_event *end, double *microseconds) {
    cl_ulong from, to;
    TRY(read_time(start, &from));
    TRY(read_time(end, &to));
    *microseconds = (double)(int64_t)(to - from) / 1e3;
    return LATHE_OK;
}
