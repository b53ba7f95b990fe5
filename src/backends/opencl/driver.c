#include "backends/opencl/driver.h"

#include "base/dynlib.h"
#include "base/util.h"

#define LIBRARY "libOpenCL.so.1"

/* What NVIDIA's driver gives after a kernel's illegal access. */
enum { NVIDIA_KERNEL_FAULT = -9999 };

opencl_api opencl;

#define SYMBOL(need, name) {#name, offsetof(opencl_api, name), DYNLIB_##need},
static const dynlib_symbol symbols[] = {OPENCL_FUNCTIONS(SYMBOL)};

lathe_status opencl_load(void) {
    void *library;
    if (dynlib_open(LIBRARY, &library) != LATHE_OK ||
        dynlib_bind(library, LIBRARY, symbols, COUNT_OF(symbols), &opencl) != LATHE_OK)
        return FAIL(LATHE_ERROR_NOT_FOUND,
                    "no OpenCL 1.2 loader (%s): install ocl-icd-libopencl1, and " OPENCL_DRIVERS,
                    lathe_last_error());
    return LATHE_OK;
}

#define NAMED(error)                                                                               \
    { error, #error }
static const struct {
    cl_int error;
    const char *name;
} names[] = {
    NAMED(CL_DEVICE_NOT_FOUND),
    NAMED(CL_DEVICE_NOT_AVAILABLE),
    NAMED(CL_COMPILER_NOT_AVAILABLE),
    NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE),
    NAMED(CL_OUT_OF_RESOURCES),
    NAMED(CL_OUT_OF_HOST_MEMORY),
    NAMED(CL_PROFILING_INFO_NOT_AVAILABLE),
    NAMED(CL_MEM_COPY_OVERLAP),
    NAMED(CL_IMAGE_FORMAT_NOT_SUPPORTED),
    NAMED(CL_BUILD_PROGRAM_FAILURE),
    NAMED(CL_MAP_FAILURE),
    NAMED(CL_MISALIGNED_SUB_BUFFER_OFFSET),
    NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
    NAMED(CL_COMPILE_PROGRAM_FAILURE),
    NAMED(CL_LINKER_NOT_AVAILABLE),
    NAMED(CL_LINK_PROGRAM_FAILURE),
    NAMED(CL_KERNEL_ARG_INFO_NOT_AVAILABLE),
    NAMED(CL_INVALID_VALUE),
    NAMED(CL_INVALID_DEVICE_TYPE),
    NAMED(CL_INVALID_PLATFORM),
    NAMED(CL_INVALID_DEVICE),
    NAMED(CL_INVALID_CONTEXT),
    NAMED(CL_INVALID_QUEUE_PROPERTIES),
    NAMED(CL_INVALID_COMMAND_QUEUE),
    NAMED(CL_INVALID_HOST_PTR),
    NAMED(CL_INVALID_MEM_OBJECT),
    NAMED(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR),
    NAMED(CL_INVALID_IMAGE_SIZE),
    NAMED(CL_INVALID_SAMPLER),
    NAMED(CL_INVALID_BINARY),
    NAMED(CL_INVALID_BUILD_OPTIONS),
    NAMED(CL_INVALID_PROGRAM),
    NAMED(CL_INVALID_PROGRAM_EXECUTABLE),
    NAMED(CL_INVALID_KERNEL_NAME),
    NAMED(CL_INVALID_KERNEL_DEFINITION),
    NAMED(CL_INVALID_KERNEL),
    NAMED(CL_INVALID_ARG_INDEX),
    NAMED(CL_INVALID_ARG_VALUE),
    NAMED(CL_INVALID_ARG_SIZE),
    NAMED(CL_INVALID_KERNEL_ARGS),
    NAMED(CL_INVALID_WORK_DIMENSION),
    NAMED(CL_INVALID_WORK_GROUP_SIZE),
    NAMED(CL_INVALID_WORK_ITEM_SIZE),
    NAMED(CL_INVALID_GLOBAL_OFFSET),
    NAMED(CL_INVALID_EVENT_WAIT_LIST),
    NAMED(CL_INVALID_EVENT),
    NAMED(CL_INVALID_OPERATION),
    NAMED(CL_INVALID_BUFFER_SIZE),
    NAMED(CL_INVALID_GLOBAL_WORK_SIZE),
    NAMED(CL_INVALID_PROPERTY),
    NAMED(CL_INVALID_COMPILER_OPTIONS),
    NAMED(CL_INVALID_LINKER_OPTIONS),
    NAMED(CL_PLATFORM_NOT_FOUND_KHR),
    {NVIDIA_KERNEL_FAULT, "illegal memory access"},
};

const char *opencl_error_name(cl_int error) {
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].error == error)
            return names[i].name;
    return "unnamed OpenCL error";
}

static lathe_status status_of(cl_int error) {
    switch (error) {
    case CL_OUT_OF_HOST_MEMORY:
    case CL_MEM_OBJECT_ALLOCATION_FAILURE: return LATHE_ERROR_OUT_OF_MEMORY;
    case CL_COMPILER_NOT_AVAILABLE:
    case CL_LINKER_NOT_AVAILABLE: return LATHE_ERROR_UNSUPPORTED;
    case CL_INVALID_WORK_GROUP_SIZE:
    case CL_INVALID_WORK_ITEM_SIZE:
    case CL_INVALID_GLOBAL_WORK_SIZE:
    case CL_INVALID_ARG_INDEX:
    case CL_INVALID_ARG_SIZE:
    case CL_INVALID_ARG_VALUE:
    case CL_INVALID_KERNEL_ARGS:
    case CL_MISALIGNED_SUB_BUFFER_OFFSET: return LATHE_ERROR_INVALID;
    case NVIDIA_KERNEL_FAULT: return LATHE_ERROR_DEVICE_LOST;
    default: return LATHE_ERROR_DRIVER;
    }
}

static lathe_status fail_as(lathe_status status, cl_int error, const char *tried) {
    return FAIL(status, "%s failed: %s (%d)%s", tried, opencl_error_name(error), error,
                status == LATHE_ERROR_DEVICE_LOST
                    ? "; the device is lost, most likely to a kernel that went out of bounds"
                    : "");
}

lathe_status opencl_fail(cl_int error, const char *tried) {
    return fail_as(status_of(error), error, tried);
}

lathe_status opencl_check_outcome(cl_int error, const char *tried) {
    if (error == CL_OUT_OF_RESOURCES || error == CL_INVALID_COMMAND_QUEUE ||
        error == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
        return fail_as(LATHE_ERROR_DEVICE_LOST, error, tried);
    return opencl_check(error, tried);
}
