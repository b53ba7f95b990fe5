#include "backends/opencl/table.h"
#include "base/util.h"

#include <stdlib.h>

/* Takes over the reference to `queue`, on failure too. */
static lathe_status adopt(backend_device *device, cl_command_queue queue, bool profiled,
                          backend_stream **stream) {
    backend_stream *made = malloc(sizeof *made);
    if (!made) {
        opencl.clReleaseCommandQueue(queue);
        return FAIL_NO_HOST_MEMORY();
    }
    *made = (backend_stream){
        .native = queue, .device = device, .profiled = profiled, .lock = PTHREAD_MUTEX_INITIALIZER};
    opencl_exit_watch(made);
    *stream = made;
    return LATHE_OK;
}

lathe_status opencl_stream_create(backend_device *device, int priority, backend_stream **stream) {
    cl_int error;
    cl_command_queue queue;
    if (priority && device->has_priorities) {
        const cl_ulong properties[] = {
            CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_PRIORITY_KHR,
            priority > 0 ? CL_QUEUE_PRIORITY_HIGH_KHR : CL_QUEUE_PRIORITY_LOW_KHR, 0};
        queue = opencl.clCreateCommandQueueWithProperties(device->context, device->native,
                                                          properties, &error);
    } else {
        queue = opencl.clCreateCommandQueue(device->context, device->native,
                                            CL_QUEUE_PROFILING_ENABLE, &error);
    }
    TRY(opencl_check(error, "clCreateCommandQueue"));
    return adopt(device, queue, true, stream);
}

lathe_status opencl_stream_wrap(backend_device *device, void *native, backend_stream **stream) {
    if (!native)
        return FAIL(LATHE_ERROR_INVALID, "the cl_command_queue to wrap is NULL");
    cl_context context;
    cl_device_id id;
    cl_command_queue_properties properties;
    TRY(OPENCL_CALL(clGetCommandQueueInfo, native, CL_QUEUE_CONTEXT, sizeof context, &context,
                    NULL));
    TRY(OPENCL_CALL(clGetCommandQueueInfo, native, CL_QUEUE_DEVICE, sizeof id, &id, NULL));
    TRY(OPENCL_CALL(clGetCommandQueueInfo, native, CL_QUEUE_PROPERTIES, sizeof properties,
                    &properties, NULL));
    if (context != device->context || id != device->native)
        return FAIL(LATHE_ERROR_INVALID,
                    "the cl_command_queue belongs to another context or device: wrap its own with "
                    "lathe_device_wrap_opencl()");
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return FAIL(LATHE_ERROR_INVALID,
                    "the cl_command_queue is out of order, and a stream must be in-order");
    TRY(OPENCL_CALL(clRetainCommandQueue, native));
    TRY(adopt(device, native, properties & CL_QUEUE_PROFILING_ENABLE, stream));
    atomic_store(&(*stream)->enqueued, 1); /* whatever the caller has put there */
    return LATHE_OK;
}

void opencl_stream_destroy(backend_stream *stream) {
    opencl_exit_forget(stream);
    relay_stop(&stream->relay);
    if (stream->marker)
        opencl.clReleaseEvent(stream->marker);
    if (stream->pacer)
        opencl.clReleaseEvent(stream->pacer);
    opencl.clReleaseCommandQueue(stream->native);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

void *opencl_stream_native(backend_stream *stream) {
    return stream->native;
}

lathe_status opencl_flush(backend_stream *stream) {
    atomic_fetch_add(&stream->enqueued, 1);
    return OPENCL_CALL(clFlush, stream->native);
}

/* A CUDA queue has a fixed length. An OpenCL one would grow for as long as the host is faster. */
lathe_status opencl_pace(backend_stream *stream) {
    enum { PACE = 8192 };
    if (++stream->since_pacer < PACE)
        return LATHE_OK;
    if (stream->pacer) {
        TRY(opencl_check_outcome(opencl.clWaitForEvents(1, &stream->pacer), "clWaitForEvents"));
        opencl.clReleaseEvent(stream->pacer);
        stream->pacer = NULL;
    }
    cl_event marker;
    TRY(OPENCL_CALL(clEnqueueMarkerWithWaitList, stream->native, 0, NULL, &marker));
    stream->pacer = marker;
    stream->since_pacer = 0;
    return OPENCL_CALL(clFlush, stream->native);
}

lathe_status opencl_stream_synchronize(backend_stream *stream) {
    const uint64_t enqueued = atomic_load(&stream->enqueued);
    TRY(opencl_check_outcome(opencl.clFinish(stream->native), "clFinish"));
    pthread_mutex_lock(&stream->lock);
    stream->finished = MAX(stream->finished, enqueued);
    pthread_mutex_unlock(&stream->lock);
    return LATHE_OK;
}

static lathe_status mark_locked(backend_stream *stream) {
    const uint64_t enqueued = atomic_load(&stream->enqueued);
    cl_event marker;
    TRY(OPENCL_CALL(clEnqueueMarkerWithWaitList, stream->native, 0, NULL, &marker));
    if (stream->marker)
        opencl.clReleaseEvent(stream->marker);
    stream->marker = marker;
    TRY(OPENCL_CALL(clFlush, stream->native));
    stream->marked = enqueued;
    return LATHE_OK;
}

lathe_status opencl_stream_mark(backend_stream *stream, cl_event *marker) {
    pthread_mutex_lock(&stream->lock);
    lathe_status status = mark_locked(stream);
    if (status == LATHE_OK)
        status = OPENCL_CALL(clRetainEvent, stream->marker);
    *marker = stream->marker;
    pthread_mutex_unlock(&stream->lock);
    return status;
}

static lathe_status query_locked(backend_stream *stream) {
    const uint64_t enqueued = atomic_load(&stream->enqueued);
    if (stream->finished >= enqueued)
        return LATHE_OK;
    if (stream->marked < enqueued)
        TRY(mark_locked(stream));
    TRY(opencl_marker_query(stream->marker));
    stream->finished = enqueued;
    return LATHE_OK;
}

lathe_status opencl_stream_query(backend_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    const lathe_status status = query_locked(stream);
    pthread_mutex_unlock(&stream->lock);
    return status;
}
