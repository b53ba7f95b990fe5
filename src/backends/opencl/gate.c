/* A gate is a barrier that waits for a user event. */
#include "backends/opencl/table.h"

lathe_status opencl_gate_close(backend_stream *stream, backend_gate **gate) {
    cl_int error;
    cl_event event = opencl.clCreateUserEvent(stream->device->context, &error);
    TRY(opencl_check(error, "clCreateUserEvent"));
    *gate = (backend_gate *)event;
    error = opencl.clEnqueueBarrierWithWaitList(stream->native, 1, &event, NULL);
    if (error != CL_SUCCESS)
        opencl_gate_open(*gate);
    return opencl_check(error, "clEnqueueBarrierWithWaitList");
}

lathe_status opencl_gate_open(backend_gate *gate) {
    cl_event event = (cl_event)gate;
    cl_int error = opencl.clSetUserEventStatus(event, CL_COMPLETE);
    /* A gate left shut would block its stream for ever, so a failure earns a second try. */
    if (error != CL_SUCCESS)
        error = opencl.clSetUserEventStatus(event, CL_COMPLETE);
    opencl.clReleaseEvent(event);
    return opencl_check(error, "clSetUserEventStatus");
}
