/* Work on the host in a queue's order, and with it other devices. The queue waits at a gate, which
 * its relay opens. clSetEventCallback would run the work on a thread that PoCL needs for kernels.
 */
#include "backends/peer.h"

#include "backends/opencl/table.h"

#include <stdlib.h>

typedef struct host_job {
    relay_job job;
    op_host work;
    backend_signal *after; /* or NULL */
    backend_gate *gate;
} host_job;

static lathe_status signal_raise(backend_stream *stream, backend_signal **signal) {
    cl_event marker;
    TRY(opencl_stream_mark(stream, &marker));
    *signal = (backend_signal *)marker;
    return LATHE_OK;
}

static bool signal_await(backend_signal *signal) {
    cl_event marker = (cl_event)signal;
    const cl_int error = opencl.clWaitForEvents(1, &marker);
    opencl.clReleaseEvent(marker);
    return error == CL_SUCCESS;
}

static void run_job(relay_job *self) {
    const host_job *job = (host_job *)self;
    if (!job->after || signal_await(job->after))
        job->work.function(job->work.user);
    opencl_gate_open(job->gate);
}

static lathe_status post(backend_stream *stream, op_host work, backend_signal *after) {
    TRY(relay_start(&stream->relay));
    host_job *job = malloc(sizeof *job);
    if (!job)
        return FAIL_NO_HOST_MEMORY();
    *job = (host_job){.job.run = run_job, .work = work, .after = after};
    const lathe_status status = opencl_gate_close(stream, &job->gate);
    if (status == LATHE_OK)
        relay_post(&stream->relay, &job->job);
    else
        free(job);
    return status;
}

lathe_status opencl_enqueue_host(backend_stream *stream, op_host work) {
    backend_signal *after;
    TRY(signal_raise(stream, &after));
    const lathe_status status = post(stream, work, after);
    if (status != LATHE_OK)
        opencl.clReleaseEvent((cl_event)after);
    return status;
}

static lathe_status hold(backend_stream *stream, op_host wait) {
    lathe_status status = opencl_pace(stream);
    if (status == LATHE_OK)
        status = post(stream, wait, NULL);
    if (status == LATHE_OK)
        return opencl_flush(stream);
    wait.function(wait.user);
    return status;
}

static bool share_context(const backend_device *device, const backend_device *other) {
    return device->context == other->context;
}

static lathe_status query(backend_device *device, const backend_device *other, bool *direct) {
    *direct = share_context(device, other);
    return LATHE_OK;
}

const peer_backend opencl_peers = {
    .shares_events = share_context,
    .query = query,
    .takes_any_host_memory = true,
    .signal_raise = signal_raise,
    .signal_await = signal_await,
    .hold = hold,
};
