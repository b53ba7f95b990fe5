#include "backends/opencl/memory/memory.h"
#include "backends/opencl/pocl/pocl.h"
#include "backends/opencl/table.h"

#include <inttypes.h>

/* Drivers have four ways to say that there is no room. */
lathe_status opencl_check_room(cl_int error, const char *tried) {
    if (error == CL_OUT_OF_RESOURCES || error == CL_INVALID_BUFFER_SIZE)
        return FAIL(LATHE_ERROR_OUT_OF_MEMORY, "%s failed: %s (%d)", tried,
                    opencl_error_name(error), error);
    return opencl_check(error, tried);
}

/* A lazy driver finds the memory only when a command first touches the buffer. */
static lathe_status touch(backend_device *device, cl_mem memory) {
    const cl_uchar zero = 0;
    cl_event done;
    TRY(opencl_check_room(opencl.clEnqueueFillBuffer(device->service, memory, &zero, sizeof zero, 0,
                                                     sizeof zero, 0, NULL, &done),
                          "backing a new buffer"));
    cl_int error = opencl.clWaitForEvents(1, &done), state;
    if (error == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST &&
        opencl.clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state,
                              NULL) == CL_SUCCESS &&
        state < 0)
        error = state;
    opencl.clReleaseEvent(done);
    return opencl_check_room(error, "backing a new buffer");
}

/* PoCL aborts if it finds no memory at the first use. This way it looks at once. */
cl_mem_flags opencl_device_flags(const backend_device *device) {
    return CL_MEM_READ_WRITE | (is_pocl_cpu(device) ? CL_MEM_ALLOC_HOST_PTR : 0);
}

static lathe_status create_backed(backend_device *device, size_t size, void **handle) {
    cl_int error;
    cl_mem memory =
        opencl.clCreateBuffer(device->context, opencl_device_flags(device), size, NULL, &error);
    TRY(opencl_check_room(error, "clCreateBuffer"));
    const lathe_status status = touch(device, memory);
    if (status != LATHE_OK) {
        opencl.clReleaseMemObject(memory);
        return status;
    }
    *handle = memory;
    return LATHE_OK;
}

/* Some drivers overcommit, and would page or be killed at a later use, so the total is counted. */
lathe_status opencl_claim_bytes(backend_device *device, size_t size) {
    const lathe_device_info *info = &device->entry->info;
    if (size > info->max_buffer_bytes)
        return FAIL(LATHE_ERROR_OUT_OF_MEMORY, "%s allows at most %" PRIu64 " bytes in one buffer",
                    info->name, info->max_buffer_bytes);
    const uint64_t before = atomic_fetch_add(&device->allocated_bytes, size);
    const lathe_status status = before + size <= info->memory_bytes
                                    ? pocl_check_allocation(device, size)
                                    : FAIL(LATHE_ERROR_OUT_OF_MEMORY,
                                           "%" PRIu64 " of the %" PRIu64 " bytes of %s are taken",
                                           before, info->memory_bytes, info->name);
    if (status != LATHE_OK)
        atomic_fetch_sub(&device->allocated_bytes, size);
    return status;
}

lathe_status opencl_memory_allocate(backend_device *device, size_t size, void **handle) {
    TRY(opencl_claim_bytes(device, size));
    const lathe_status status = create_backed(device, size, handle);
    if (status != LATHE_OK)
        atomic_fetch_sub(&device->allocated_bytes, size);
    return status;
}

void opencl_memory_free(backend_device *device, void *handle) {
    size_t size;
    if (opencl.clGetMemObjectInfo(handle, CL_MEM_SIZE, sizeof size, &size, NULL) == CL_SUCCESS)
        atomic_fetch_sub(&device->allocated_bytes, size);
    opencl.clReleaseMemObject(handle);
}

lathe_status opencl_memory_wrap(backend_device *device, void *handle, size_t size) {
    cl_context context;
    cl_mem_object_type type;
    size_t available;
    TRY(OPENCL_CALL(clGetMemObjectInfo, handle, CL_MEM_CONTEXT, sizeof context, &context, NULL));
    TRY(OPENCL_CALL(clGetMemObjectInfo, handle, CL_MEM_TYPE, sizeof type, &type, NULL));
    TRY(OPENCL_CALL(clGetMemObjectInfo, handle, CL_MEM_SIZE, sizeof available, &available, NULL));
    if (context != device->context)
        return FAIL(LATHE_ERROR_INVALID, "the cl_mem belongs to another context: wrap its own with "
                                         "lathe_device_wrap_opencl()");
    if (type != CL_MEM_OBJECT_BUFFER)
        return FAIL(LATHE_ERROR_INVALID, "the cl_mem is an image or a pipe, not a buffer");
    if (size > available)
        return FAIL(LATHE_ERROR_INVALID, "cannot wrap %zu bytes: the cl_mem ends after %zu bytes",
                    size, available);
    return OPENCL_CALL(clRetainMemObject, handle);
}

void opencl_memory_unwrap(backend_device *device, void *handle) {
    (void)device;
    opencl.clReleaseMemObject(handle);
}
