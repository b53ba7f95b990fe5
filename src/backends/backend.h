/* A backend is one flat table of functions over a driver. It checks nothing and holds no policy:
 * the core has done both. Failures carry the driver's error name. Any thread may call; the core
 * serialises the commands of one stream, and destroys nothing that the device still uses, streams
 * and events excepted. */
#pragma once

#include "backends/op.h"

#include <lathe/device.h>

typedef struct backend_device backend_device;
typedef struct backend_stream backend_stream;
typedef struct backend_gate backend_gate;

/* Parts of the table that have their own headers. */
typedef struct memory_backend memory_backend;
typedef struct program_backend program_backend;
typedef struct graph_backend graph_backend;
typedef struct peer_backend peer_backend;

/* A device as the driver lists it. The core adds the index and the strings that follow from `id`.
 */
typedef struct backend_entry {
    lathe_device_info info;
    void *native; /* CUdevice or cl_device_id */
    uint32_t max_block[3], max_grid[3];
    uint32_t max_image_2d[2], max_image_3d[3];
} backend_entry;

/* Page-locked host memory. With LATHE_FEATURE_HOST_ACCESS, its handle serves as device memory. */
typedef struct backend_pinned {
    void *host;
    void *handle;
} backend_pinned;

typedef struct backend {
    lathe_backend id;
    const char *name;

    /* Loads the driver and lists its devices, which live as long as the process. Without any it
     * fails, saying why and what to install. The core calls it until it has an answer that is not
     * out of memory, and never from two threads. */
    lathe_status (*enumerate)(backend_entry **entries, size_t *count);

    /* `context` is a caller's own to work in, or NULL. */
    lathe_status (*device_open)(const backend_entry *entry, void *context, backend_device **device);
    void (*device_close)(backend_device *device);
    void *(*device_context)(backend_device *device);
    /* The native id of a context's only device. NULL if the backend wraps no contexts. */
    lathe_status (*context_device)(void *context, void **native);
    lathe_status (*free_memory)(backend_device *device, uint64_t *bytes);

    lathe_status (*stream_create)(backend_device *device, int priority, backend_stream **stream);
    lathe_status (*stream_wrap)(backend_device *device, void *native, backend_stream **stream);
    void (*stream_destroy)(backend_stream *stream);
    void *(*stream_native)(backend_stream *stream);
    lathe_status (*stream_synchronize)(backend_stream *stream);
    lathe_status (*stream_query)(backend_stream *stream);
    lathe_status (*stream_wait)(backend_stream *stream, backend_event *event);
    /* Enqueues, and sees that the work starts without a further call. Out of memory means that
     * a launch was not enqueued, since the core then submits it again. */
    lathe_status (*submit)(backend_stream *stream, const op *op);
    /* For a driver that compiles at a launch: has it do so now for launches like this one, and
     * waits. The buffers are null, so the kernel must return at once. May be NULL. */
    lathe_status (*rehearse)(backend_device *device, const op_launch *launch);
    /* A stream runs nothing past a gate until it is opened, which any thread may do, once. For
     * timing; NULL where one call launches a whole graph. */
    lathe_status (*gate_close)(backend_stream *stream, backend_gate **gate);
    lathe_status (*gate_open)(backend_gate *gate);

    lathe_status (*event_create)(backend_device *device, bool timing, backend_event **event);
    void (*event_destroy)(backend_event *event);
    void *(*event_native)(backend_event *event);
    lathe_status (*event_record)(backend_event *event, backend_stream *stream);
    lathe_status (*event_synchronize)(backend_event *event);
    lathe_status (*event_query)(backend_event *event);
    lathe_status (*event_elapsed)(backend_event *start, backend_event *end, double *microseconds);

    /* Really backed on return, also where the driver is lazy. Freeing may wait for the device. */
    lathe_status (*memory_allocate)(backend_device *device, size_t size, void **handle);
    void (*memory_free)(backend_device *device, void *handle);
    /* Checks that a caller's handle is this device's and has `size` bytes, and holds it. */
    lathe_status (*memory_wrap)(backend_device *device, void *handle, size_t size);
    void (*memory_unwrap)(backend_device *device, void *handle);
    lathe_status (*pinned_allocate)(backend_device *device, size_t size, backend_pinned *pinned);
    void (*pinned_free)(backend_device *device, backend_pinned pinned);
    /* Whether a memory handle is an address, to which an offset can be added. */
    bool memory_is_addressed;

    const memory_backend *memory;
    const program_backend *programs;
    const graph_backend *graphs;
    const peer_backend *peers;
} backend;

/* In order of preference; ends with NULL. */
extern const backend *const backends[];
