#include "backends/opencl/table.h"

#include <stdlib.h>

enum { DEVICE_GLOBAL_FREE_MEMORY_AMD = 0x4039 };

static void read_features(backend_device *device) {
    const lathe_device_info *info = &device->entry->info;
    device->has_priorities = opencl.clCreateCommandQueueWithProperties &&
                             opencl_has_extension(info->extensions, "cl_khr_priority_hints");
    device->reports_free_memory =
        info->kind == LATHE_KIND_GPU &&
        opencl_has_extension(info->extensions, "cl_amd_device_attribute_query");
}

static lathe_status create_context(backend_device *device) {
    cl_platform_id platform;
    TRY(OPENCL_CALL(clGetDeviceInfo, device->native, CL_DEVICE_PLATFORM, sizeof platform, &platform,
                    NULL));
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)platform, 0};
    cl_int error;
    device->context = opencl.clCreateContext(properties, 1, &device->native, NULL, NULL, &error);
    return opencl_check(error, "clCreateContext");
}

static lathe_status start(backend_device *device, cl_context context) {
    read_features(device);
    if (context) {
        TRY(OPENCL_CALL(clRetainContext, context));
        device->context = context;
    } else {
        TRY(create_context(device));
    }
    cl_int error;
    device->service = opencl.clCreateCommandQueue(device->context, device->native, 0, &error);
    if (context && error == CL_INVALID_DEVICE)
        return FAIL(LATHE_ERROR_INVALID, "%s is not a device of the cl_context %p",
                    device->entry->info.name, (void *)context);
    return opencl_check(error, "clCreateCommandQueue");
}

lathe_status opencl_device_open(const backend_entry *entry, void *context,
                                backend_device **device) {
    backend_device *opened = malloc(sizeof *opened);
    if (!opened)
        return FAIL_NO_HOST_MEMORY();
    *opened = (backend_device){.native = entry->native, .entry = entry};
    pthread_mutex_init(&opened->sampler_lock, NULL);
    const lathe_status status = start(opened, context);
    if (status != LATHE_OK) {
        opencl_device_close(opened);
        return status;
    }
    *device = opened;
    return LATHE_OK;
}

void opencl_device_close(backend_device *device) {
    for (size_t i = 0; i < SAMPLER_COUNT; i++)
        if (device->samplers[i])
            opencl.clReleaseSampler(device->samplers[i]);
    pthread_mutex_destroy(&device->sampler_lock);
    if (device->service)
        opencl.clReleaseCommandQueue(device->service);
    if (device->context)
        opencl.clReleaseContext(device->context);
    free(device);
}

void *opencl_device_context(backend_device *device) {
    return device->context;
}

lathe_status opencl_context_device(void *context, void **native) {
    cl_uint count;
    TRY(OPENCL_CALL(clGetContextInfo, context, CL_CONTEXT_NUM_DEVICES, sizeof count, &count, NULL));
    if (count != 1)
        return FAIL(LATHE_ERROR_INVALID, "the cl_context has %u devices: say which one to use",
                    count);
    return OPENCL_CALL(clGetContextInfo, context, CL_CONTEXT_DEVICES, sizeof *native, native, NULL);
}

lathe_status opencl_free_memory(backend_device *device, uint64_t *bytes) {
    if (!device->reports_free_memory)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "the OpenCL driver of %s does not report free memory",
                    device->entry->info.name);
    size_t kibibytes[2]; /* in all, and in the largest block */
    TRY(OPENCL_CALL(clGetDeviceInfo, device->native, DEVICE_GLOBAL_FREE_MEMORY_AMD,
                    sizeof kibibytes, kibibytes, NULL));
    *bytes = (uint64_t)kibibytes[0] << 10;
    return LATHE_OK;
}
