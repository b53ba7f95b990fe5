/* CU_STREAM_PER_THREAD names another stream on each thread, and no thread can reach another's. The
 * core needs one order that any thread can wait for. So each command goes to the calling thread's
 * stream, behind the command before it, and leaves an event that stands for all of them. */
#include "backends/cuda/graph.h"

#include <stdatomic.h>
#include <stdlib.h>

struct cuda_per_thread {
    CUevent tail;         /* behind the last command */
    uint64_t last_thread; /* that enqueued it; 0 before the first */
    CUstream relay;       /* waits for `tail` in place of a thread that only records an event */
};

/* Unlike a pthread_t, never that of a thread which has ended. */
static uint64_t this_thread(void) {
    static _Atomic uint64_t threads;
    static _Thread_local uint64_t number;
    if (!number)
        number = ++threads;
    return number;
}

static lathe_status create_handles(backend_device *device, cuda_per_thread *order) {
    CUevent tail;
    TRY(CUDA_CALL_RELAXED(device, cuEventCreate, &tail, CU_EVENT_DISABLE_TIMING));
    order->tail = tail;
    CUstream relay;
    TRY(CUDA_CALL_RELAXED(device, cuStreamCreateWithPriority, &relay, CU_STREAM_NON_BLOCKING, 0));
    order->relay = relay;
    return LATHE_OK;
}

lathe_status cuda_per_thread_create(backend_stream *stream) {
    stream->per_thread = calloc(1, sizeof *stream->per_thread);
    return stream->per_thread ? create_handles(stream->device, stream->per_thread)
                              : FAIL_NO_HOST_MEMORY();
}

void cuda_per_thread_destroy(backend_stream *stream) {
    cuda_per_thread *order = stream->per_thread;
    if (order->tail)
        CUDA_RELEASE(stream->device, cuEventDestroy, order->tail);
    if (order->relay)
        CUDA_RELEASE(stream->device, cuStreamDestroy, order->relay);
    free(order);
}

/* Never inside the caller's capture, which can wait for nothing outside it. */
static lathe_status must_follow(backend_stream *stream, bool *follow) {
    const uint64_t last = stream->per_thread->last_thread;
    bool capturing = false;
    *follow = last && last != this_thread();
    if (*follow)
        TRY(cuda_is_capturing(stream, &capturing));
    *follow &= !capturing;
    return LATHE_OK;
}

lathe_status cuda_per_thread_begin(backend_stream *stream) {
    bool follow;
    TRY(must_follow(stream, &follow));
    return follow ? CUDA_CALL(cuStreamWaitEvent, stream->native, stream->per_thread->tail, 0)
                  : LATHE_OK;
}

static lathe_status move_tail(backend_stream *stream) {
    bool capturing;
    TRY(cuda_is_capturing(stream, &capturing));
    if (capturing)
        return LATHE_OK;
    TRY(CUDA_CALL(cuEventRecord, stream->per_thread->tail, stream->native));
    stream->per_thread->last_thread = this_thread();
    return LATHE_OK;
}

/* A command that the event does not cover has to end here. Part of a failed one may be running. */
lathe_status cuda_per_thread_end(backend_stream *stream, lathe_status status) {
    error_mute();
    const bool covered = move_tail(stream) == LATHE_OK;
    error_unmute();
    const lathe_status waited =
        covered ? LATHE_OK : CUDA_CALL_RELAXED(stream->device, cuStreamSynchronize, stream->native);
    if (waited == LATHE_OK)
        return status;
    return waited == LATHE_ERROR_OUT_OF_MEMORY ? LATHE_ERROR_DRIVER : waited;
}

/* The core records events from threads that have nothing to do with the stream, whose own streams
 * must not be made to wait. */
lathe_status cuda_per_thread_record(backend_stream *stream, CUevent event) {
    const cuda_per_thread *order = stream->per_thread;
    bool follow;
    TRY(must_follow(stream, &follow));
    TRY(CUDA_CALL(cuEventRecord, event, stream->native));
    if (!follow)
        return LATHE_OK;
    TRY(CUDA_CALL(cuStreamWaitEvent, order->relay, event, 0));
    TRY(CUDA_CALL(cuStreamWaitEvent, order->relay, order->tail, 0));
    return CUDA_CALL(cuEventRecord, event, order->relay);
}

CUevent cuda_per_thread_tail(const backend_stream *stream) {
    return stream->per_thread->tail;
}
