/* A buffer is a range of an allocation, which is the resource that commands use. */
#pragma once

#include "core/device/device.h"
#include "core/stream/command.h"

#include <lathe/buffer.h>

typedef struct allocation allocation;

struct lathe_buffer {
    refcount references;
    allocation *allocation;
    size_t offset;
    _Atomic size_t size; /* it may grow while another thread uses it */
};

struct allocation {
    resource resource;
    void *handle;   /* a CUdeviceptr or a cl_mem */
    void *host;     /* set if it is pinned host memory */
    bool read_only; /* host memory that the process cannot write, so frozen for good */
    bool grows;     /* its addresses are reserved, and backed piece by piece */
    size_t capacity;
    lathe_buffer whole; /* the first buffer, so that a pooled one needs no malloc */
};

/* A checked part of a buffer in device memory. */
typedef struct buffer_range {
    op_memory memory;
    resource *resource;
    bool frozen;
} buffer_range;

/* Refuses a NULL buffer, one that the device cannot reach, and a range that does not fit. `what`
 * names the buffer in the message: "operand A". */
lathe_status buffer_get_range(const lathe_buffer *buffer, const lathe_device *device, size_t offset,
                              size_t size, const char *what, const char *caller,
                              buffer_range *range);

static inline resource *buffer_resource(const lathe_buffer *buffer) {
    return &buffer->allocation->resource;
}

/* Whether commands can take the allocation's handle as device memory. */
static inline bool allocation_is_reachable(const allocation *memory) {
    return !memory->host || memory->resource.device->info->features & LATHE_FEATURE_HOST_ACCESS;
}

/* Whether two checked ranges of buffers, pinned or not, share a byte. */
bool buffers_overlap(const lathe_buffer *a, size_t a_offset, size_t a_size, const lathe_buffer *b,
                     size_t b_offset, size_t b_size);

/* Whether two ranges of device memory share a byte, through separately wrapped handles too. */
bool memory_overlaps(const lathe_device *device, op_memory a, size_t a_size, op_memory b,
                     size_t b_size);

/* Refuses a NULL buffer, one of another device, and a range that does not fit. */
lathe_status buffer_check_range(const lathe_buffer *buffer, const lathe_device *device,
                                size_t offset, size_t size, const char *what, const char *caller);

/* The first buffer of an allocation, which takes over a reference to it. */
lathe_buffer *buffer_init(allocation *memory, size_t size);

/* A buffer over memory that `owner` holds and that keeps it alive, such as a module's global. */
lathe_status buffer_borrow(resource *owner, void *handle, size_t size, lathe_buffer **buffer);

/* For a buffer with a max_size, whose options have been read. It is zeroed if they say so. */
lathe_status growing_allocate(lathe_device *device, const lathe_buffer_desc *desc,
                              const char *caller, allocation **memory);

/* Device memory outside the caller's pools, such as an executable's scratch. No earlier use of it
 * is outstanding. Release its resource. */
lathe_status scratch_allocate(lathe_device *device, size_t size, allocation **scratch);

/* The same from the reserve, for a command in a caller's capture. */
lathe_status scratch_take_reserved(lathe_device *device, size_t size, allocation **scratch);

/* A copy or a fill with room for its uses. It points into itself, so it must not be moved. */
typedef struct transfer {
    command command;
    command_use uses[2];
} transfer;

/* These check all that lathe_buffer_copy() and lathe_buffer_fill() do, but for freezing, which is
 * command_check_uses()'s. A size of 0 passes, and must not reach a backend. */
lathe_status transfer_copy(lathe_device *device, lathe_buffer *to, size_t to_offset,
                           lathe_buffer *from, size_t from_offset, size_t size, const char *caller,
                           transfer *copy);
lathe_status transfer_fill(const lathe_device *device, lathe_buffer *buffer, size_t offset,
                           size_t size, const void *pattern, size_t pattern_size,
                           const char *caller, transfer *fill);
