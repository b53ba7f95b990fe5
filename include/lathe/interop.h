/* Sharing streams and memory with other GPU libraries in the same process. Native handles travel as
 * void pointers: CUcontext, CUstream and CUdeviceptr, or cl_context, cl_command_queue and cl_mem.
 * Handles that Lathe gives out are borrowed. On CUDA, Lathe works in the primary context. */
#ifndef LATHE_INTEROP_H
#define LATHE_INTEROP_H

#include <lathe/status.h>

typedef struct lathe_wrap_desc {
    size_t struct_size;
    void *handle;
    size_t size; /* of a buffer, in bytes */
    /* Called once, when Lathe and the device have finished with the handle; never if the wrapping
     * fails. It may run inside any later Lathe call on the device, and must not call Lathe. */
    void (*release)(void *user);
    void *user;
} lathe_wrap_desc;
#define LATHE_WRAP_DESC(...) LATHE_DESC(lathe_wrap_desc, __VA_ARGS__)

/* A device in the caller's cl_context. `cl_device` may be NULL if the context has only one. */
LATHE_API lathe_status lathe_device_wrap_opencl(const lathe_wrap_desc *context, void *cl_device,
                                                lathe_device **device);

/* A CUstream (0 too) or an in-order cl_command_queue. Launches, copies and matmuls on it are safe
 * inside the caller's own CUDA capture, in any mode, and what they use stays alive as long as the
 * caller's graph does.
 *
 * With CU_STREAM_PER_THREAD, a command goes to the calling thread's stream, and also runs after the
 * one before it, whichever thread enqueued that. This costs an event for each command. */
LATHE_API lathe_status lathe_stream_wrap(lathe_device *device, const lathe_wrap_desc *desc,
                                         lathe_stream **stream);

/* A device pointer or a cl_mem. */
LATHE_API lathe_status lathe_buffer_wrap(lathe_device *device, const lathe_wrap_desc *desc,
                                         lathe_buffer **buffer);

/* The caller's host memory at desc->handle, of any alignment, as a pinned buffer. Memory that the
 * process cannot write, such as a file mapped with PROT_READ, gives a buffer that is frozen for
 * good. Memory that another library has page-locked is taken as it is. An OpenCL kernel's
 * argument still needs a host address that is a multiple of the device's buffer_alignment. */
LATHE_API lathe_status lathe_buffer_register(lathe_device *device, const lathe_wrap_desc *desc,
                                             lathe_buffer **buffer);

/* The context, and the CUdevice or cl_device_id. Either output may be NULL. */
LATHE_API lathe_status lathe_device_native(lathe_device *device, void **context, void **id);
LATHE_API lathe_status lathe_stream_native(lathe_stream *stream, void **handle);

/* The CUevent, or the cl_event of the latest record. */
LATHE_API lathe_status lathe_event_native(lathe_event *event, void **handle);

/* On CUDA the address of the buffer's first byte, with an offset of 0. On OpenCL the cl_mem and the
 * buffer's offset in it. `offset` may be NULL where it is 0. */
LATHE_API lathe_status lathe_buffer_native(lathe_buffer *buffer, void **handle, size_t *offset);

/* The CUmodule or the cl_program, and the CUfunction or the cl_kernel. A cl_kernel's arguments are
 * shared: set them all, and enqueue it while no other thread is launching it through Lathe. */
LATHE_API lathe_status lathe_program_native(lathe_program *program, void **handle);
LATHE_API lathe_status lathe_kernel_native(lathe_kernel *kernel, void **handle);

/* Another library's work, as a command. */
typedef struct lathe_native_desc {
    size_t struct_size;
    const char *name;
    /* Enqueues the work on `native_stream`, with the device's context current. It is called at
     * once or, when recorded in a graph, for each executable (CUDA, under the driver's capture) or
     * each launch (OpenCL). It must not wait, or call Lathe. */
    lathe_status (*enqueue)(void *native_stream, const void *state);
    const void *state; /* copied; at most 4096 bytes */
    size_t state_size;
    lathe_buffer *const *uses; /* kept alive for it; at most 256 */
    size_t use_count;
} lathe_native_desc;
#define LATHE_NATIVE_DESC(...) LATHE_DESC(lathe_native_desc, __VA_ARGS__)

LATHE_API lathe_status lathe_stream_enqueue_native(lathe_stream *stream,
                                                   const lathe_native_desc *desc);

#endif
