/* Page-locked host memory. Drivers lock a host buffer while it is mapped, and see when a transfer
 * uses that memory. */
#include "backends/opencl/memory/memory.h"
#include "backends/opencl/pocl/pocl.h"
#include "backends/opencl/table.h"

#include <inttypes.h>
#include <unistd.h>

static lathe_status create_mapped(backend_device *device, cl_mem_flags flags, size_t size,
                                  void *own, backend_pinned *pinned) {
    cl_int error;
    cl_mem memory = opencl.clCreateBuffer(device->context, flags, size, own, &error);
    TRY(opencl_check_room(error, "clCreateBuffer"));
    const cl_map_flags access = CL_MAP_READ | (flags & CL_MEM_READ_ONLY ? 0 : CL_MAP_WRITE);
    void *host = opencl.clEnqueueMapBuffer(device->service, memory, CL_TRUE, access, 0, size, 0,
                                           NULL, NULL, &error);
    if (error != CL_SUCCESS) {
        opencl.clReleaseMemObject(memory);
        return opencl_check_room(error, "clEnqueueMapBuffer");
    }
    *pinned = (backend_pinned){.host = host, .handle = memory};
    return LATHE_OK;
}

lathe_status opencl_pinned_allocate(backend_device *device, size_t size, backend_pinned *pinned) {
    TRY(pocl_check_allocation(device, size));
    return create_mapped(device, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, size, NULL, pinned);
}

void opencl_pinned_free(backend_device *device, backend_pinned pinned) {
    opencl.clEnqueueUnmapMemObject(device->service, pinned.handle, pinned.host, 0, NULL, NULL);
    opencl.clFinish(device->service);
    opencl.clReleaseMemObject(pinned.handle);
}

static bool is_used_in_place(const backend_device *device) {
    return device->entry->info.features & LATHE_FEATURE_HOST_ACCESS;
}

/* Kernels count on a buffer's alignment, and drivers copy memory that lacks it, so the buffer
 * begins with the page. A GPU's is not mapped: NVIDIA's driver locks it without, and to map it
 * would write a copy from the device over the caller's memory. */
lathe_status opencl_host_register(backend_device *device, void *host, size_t size, bool read_only,
                                  backend_pinned *pinned) {
    const lathe_device_info *info = &device->entry->info;
    const size_t lead = (uintptr_t)host % (size_t)sysconf(_SC_PAGESIZE);
    if (lead + size > info->max_buffer_bytes)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s allows at most %" PRIu64 " bytes in one buffer; register it in parts",
                    info->name, info->max_buffer_bytes);
    const cl_mem_flags flags =
        CL_MEM_USE_HOST_PTR | (read_only ? CL_MEM_READ_ONLY : CL_MEM_READ_WRITE);
    char *start = (char *)host - lead;
    if (is_used_in_place(device))
        return create_mapped(device, flags, lead + size, start, pinned);
    cl_int error;
    *pinned = (backend_pinned){
        start, opencl.clCreateBuffer(device->context, flags, lead + size, start, &error)};
    return opencl_check_room(error, "clCreateBuffer");
}

void opencl_host_unregister(backend_device *device, backend_pinned pinned) {
    if (is_used_in_place(device))
        opencl_pinned_free(device, pinned);
    else
        opencl.clReleaseMemObject(pinned.handle);
}
