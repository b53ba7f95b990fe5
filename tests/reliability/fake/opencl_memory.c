/* The fake OpenCL driver's buffers. As NVIDIA's are, they are backed only at first use. */
#include "reliability/fake/opencl.h"

#include <string.h>

typedef struct buffer {
    fake_object object;
    cl_context context;
    struct buffer *parent;
    size_t origin, size;
    char *bytes;
    bool borrowed; /* the bytes are the caller's */
} buffer;

static void destroy(void *object) {
    buffer *memory = object;
    if (memory->parent)
        fake_release(memory->parent, "cl_mem");
    if (memory->borrowed)
        return;
    if (memory->bytes)
        fake_give_memory(memory->size);
    unwatched_free(memory->bytes);
}

/* NULL if the buffer cannot be backed. */
static char *range(cl_mem handle, size_t offset, size_t size) {
    buffer *memory = fake_use(handle, "cl_mem");
    fake_require(size > 0 && offset <= memory->size && size <= memory->size - offset,
                 "out of bounds, or empty");
    if (memory->parent)
        return range((cl_mem)memory->parent, memory->origin + offset, size);
    if (!memory->bytes && fake_take_memory(memory->size))
        memory->bytes = unwatched_allocate(memory->size);
    return memory->bytes ? memory->bytes + offset : NULL;
}

char *fake_opencl_bytes(cl_mem handle, size_t offset, size_t size) {
    char *bytes = range(handle, offset, size);
    fake_require(bytes, "memory ran out at a buffer's use, not at its allocation");
    return bytes;
}

bool fake_opencl_back(cl_mem handle) {
    return range(handle, 0, 1) != NULL;
}

cl_mem fake_opencl_buffer(cl_context context, size_t size, void *host) {
    fake_require(size > 0, "the size is 0");
    buffer *made = fake_create("cl_mem", sizeof *made, destroy);
    made->context = fake_use(context, "cl_context");
    made->size = size;
    made->bytes = host;
    made->borrowed = host;
    return (cl_mem)made;
}

cl_mem fake_clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                           cl_int *error) {
    OPENCL_FAKE_CREATE();
    return fake_opencl_buffer(context, size, host);
}

cl_mem fake_clCreateSubBuffer(cl_mem handle, cl_mem_flags flags, cl_buffer_create_type type,
                              const void *info, cl_int *error) {
    OPENCL_FAKE_CREATE();
    const cl_buffer_region *region = info;
    buffer *parent = fake_use(handle, "cl_mem");
    fake_require(!parent->parent && region->origin % 128 == 0, "nested, or misaligned");
    fake_opencl_bytes(handle, region->origin, region->size);
    fake_retain(parent, "cl_mem");
    buffer *made = fake_create("cl_mem", sizeof *made, destroy);
    made->context = parent->context;
    made->parent = parent;
    made->origin = region->origin;
    made->size = region->size;
    return (cl_mem)made;
}

cl_int fake_clRetainMemObject(cl_mem handle) {
    OPENCL_FAKE_RETAIN(handle, "cl_mem");
}

cl_int fake_clReleaseMemObject(cl_mem handle) {
    OPENCL_FAKE_RELEASE(handle, "cl_mem");
}

cl_int fake_clGetMemObjectInfo(cl_mem handle, cl_mem_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    const buffer *memory = fake_use(handle, "cl_mem");
    switch (what) {
    case CL_MEM_CONTEXT: return ANSWER(cl_context, memory->context);
    case CL_MEM_TYPE: return ANSWER(cl_mem_object_type, CL_MEM_OBJECT_BUFFER);
    case CL_MEM_SIZE: return ANSWER(size_t, memory->size);
    case CL_MEM_OFFSET: return ANSWER(size_t, memory->origin);
    case CL_MEM_ASSOCIATED_MEMOBJECT: return ANSWER(cl_mem, (cl_mem)memory->parent);
    default: return CL_INVALID_VALUE;
    }
}

void *fake_clEnqueueMapBuffer(cl_command_queue queue, cl_mem handle, cl_bool blocking,
                              cl_map_flags flags, size_t offset, size_t size, COMMAND_EVENTS,
                              cl_int *error) {
    OPENCL_FAKE_CREATE();
    char *bytes = range(handle, offset, size);
    if (error)
        *error = bytes ? ENQUEUED(queue) : CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return bytes;
}

cl_int fake_clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem handle, void *host,
                                    COMMAND_EVENTS) {
    OPENCL_FAKE();
    fake_require(host == fake_opencl_bytes(handle, 0, 1), "that address was not mapped");
    return ENQUEUED(queue);
}

cl_int fake_clEnqueueReadBuffer(cl_command_queue queue, cl_mem from, cl_bool blocking,
                                size_t offset, size_t size, void *to, COMMAND_EVENTS) {
    OPENCL_FAKE();
    memcpy(to, fake_opencl_bytes(from, offset, size), size);
    return ENQUEUED(queue);
}

cl_int fake_clEnqueueWriteBuffer(cl_command_queue queue, cl_mem to, cl_bool blocking, size_t offset,
                                 size_t size, const void *from, COMMAND_EVENTS) {
    OPENCL_FAKE();
    memcpy(fake_opencl_bytes(to, offset, size), from, size);
    return ENQUEUED(queue);
}

cl_int fake_clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset,
                                size_t to_offset, size_t size, COMMAND_EVENTS) {
    OPENCL_FAKE();
    memcpy(fake_opencl_bytes(to, to_offset, size), fake_opencl_bytes(from, from_offset, size),
           size);
    return ENQUEUED(queue);
}

cl_int fake_clEnqueueFillBuffer(cl_command_queue queue, cl_mem to, const void *pattern,
                                size_t period, size_t offset, size_t size, COMMAND_EVENTS) {
    OPENCL_FAKE();
    fake_require(offset % period == 0 && size % period == 0, "the range is misaligned");
    char *bytes = range(to, offset, size);
    if (!bytes)
        return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    for (size_t at = 0; at < size; at += period)
        memcpy(bytes + at, pattern, period);
    return ENQUEUED(queue);
}
