/* The OpenCL loader's table of functions, and its errors as statuses. */
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS

#include "base/error.h"

#include <CL/cl.h>
#include <CL/cl_ext.h>

/* What to install, as the end of a sentence. */
#define OPENCL_DRIVERS                                                                             \
    "an OpenCL driver: the GPU vendor's (nvidia-opencl-icd, rocm-opencl-icd, intel-opencl-icd) "   \
    "or, for the CPU, pocl-opencl-icd"

/* Required ones are OpenCL 1.2. */
#define OPENCL_FUNCTIONS(X)                                                                        \
    X(REQUIRED, clGetPlatformIDs)                                                                  \
    X(REQUIRED, clGetPlatformInfo)                                                                 \
    X(REQUIRED, clGetDeviceIDs)                                                                    \
    X(REQUIRED, clGetDeviceInfo)                                                                   \
    X(REQUIRED, clCreateContext)                                                                   \
    X(REQUIRED, clRetainContext)                                                                   \
    X(REQUIRED, clReleaseContext)                                                                  \
    X(REQUIRED, clGetContextInfo)                                                                  \
    X(REQUIRED, clCreateCommandQueue)                                                              \
    X(OPTIONAL, clCreateCommandQueueWithProperties)                                                \
    X(REQUIRED, clRetainCommandQueue)                                                              \
    X(REQUIRED, clReleaseCommandQueue)                                                             \
    X(REQUIRED, clGetCommandQueueInfo)                                                             \
    X(REQUIRED, clFlush)                                                                           \
    X(REQUIRED, clFinish)                                                                          \
    X(REQUIRED, clEnqueueMarkerWithWaitList)                                                       \
    X(REQUIRED, clEnqueueBarrierWithWaitList)                                                      \
    X(REQUIRED, clWaitForEvents)                                                                   \
    X(REQUIRED, clRetainEvent)                                                                     \
    X(REQUIRED, clReleaseEvent)                                                                    \
    X(REQUIRED, clGetEventInfo)                                                                    \
    X(REQUIRED, clGetEventProfilingInfo)                                                           \
    X(REQUIRED, clCreateUserEvent)                                                                 \
    X(REQUIRED, clSetUserEventStatus)                                                              \
    X(REQUIRED, clCreateBuffer)                                                                    \
    X(REQUIRED, clCreateSubBuffer)                                                                 \
    X(REQUIRED, clRetainMemObject)                                                                 \
    X(REQUIRED, clReleaseMemObject)                                                                \
    X(REQUIRED, clGetMemObjectInfo)                                                                \
    X(REQUIRED, clEnqueueMapBuffer)                                                                \
    X(REQUIRED, clEnqueueUnmapMemObject)                                                           \
    X(REQUIRED, clEnqueueReadBuffer)                                                               \
    X(REQUIRED, clEnqueueWriteBuffer)                                                              \
    X(REQUIRED, clEnqueueCopyBuffer)                                                               \
    X(REQUIRED, clEnqueueFillBuffer)                                                               \
    X(REQUIRED, clEnqueueReadBufferRect)                                                           \
    X(REQUIRED, clEnqueueWriteBufferRect)                                                          \
    X(REQUIRED, clEnqueueCopyBufferRect)                                                           \
    X(REQUIRED, clCreateImage)                                                                     \
    X(REQUIRED, clEnqueueReadImage)                                                                \
    X(REQUIRED, clEnqueueWriteImage)                                                               \
    X(REQUIRED, clEnqueueCopyBufferToImage)                                                        \
    X(REQUIRED, clEnqueueCopyImageToBuffer)                                                        \
    X(REQUIRED, clCreateSampler)                                                                   \
    X(REQUIRED, clReleaseSampler)                                                                  \
    X(REQUIRED, clCreateProgramWithSource)                                                         \
    X(REQUIRED, clCreateProgramWithBinary)                                                         \
    X(REQUIRED, clBuildProgram)                                                                    \
    X(REQUIRED, clCompileProgram)                                                                  \
    X(REQUIRED, clLinkProgram)                                                                     \
    X(REQUIRED, clReleaseProgram)                                                                  \
    X(REQUIRED, clGetProgramInfo)                                                                  \
    X(REQUIRED, clGetProgramBuildInfo)                                                             \
    X(REQUIRED, clCreateKernel)                                                                    \
    X(REQUIRED, clCreateKernelsInProgram)                                                          \
    X(REQUIRED, clReleaseKernel)                                                                   \
    X(REQUIRED, clGetKernelInfo)                                                                   \
    X(REQUIRED, clGetKernelArgInfo)                                                                \
    X(REQUIRED, clGetKernelWorkGroupInfo)                                                          \
    X(REQUIRED, clSetKernelArg)                                                                    \
    X(REQUIRED, clEnqueueNDRangeKernel)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): this is a declarator */
#define OPENCL_FIELD(need, name) __typeof__(name) *name;

typedef struct opencl_api {
    OPENCL_FUNCTIONS(OPENCL_FIELD)
} opencl_api;

/* Filled before any OpenCL device is listed, and constant from then on. */
extern opencl_api opencl;

/* Opens the loader, or says why not and what to install. */
lathe_status opencl_load(void);

/* "CL_INVALID_VALUE". */
const char *opencl_error_name(cl_int error);

/* Sets the message from what was tried and the error's name. */
__attribute__((cold)) lathe_status opencl_fail(cl_int error, const char *tried);

static inline lathe_status opencl_check(cl_int error, const char *tried) {
    if (error == CL_SUCCESS)
        return LATHE_OK;
    const lathe_status status = opencl_fail(error, tried);
    if (status == LATHE_OK)
        __builtin_unreachable();
    return status;
}

/* For the outcome of enqueued work, where the same codes mean that a kernel faulted. */
lathe_status opencl_check_outcome(cl_int error, const char *tried);

/* `TRY(OPENCL_CALL(clFlush, queue))` */
#define OPENCL_CALL(function, ...) opencl_check(opencl.function(__VA_ARGS__), #function)
