/* The OpenCL backend's objects, and what its files share. */
#pragma once

#include "backends/memory.h"
#include "backends/opencl/driver.h"
#include "backends/relay.h"
#include "base/list.h"

#include <pthread.h>
#include <stdatomic.h>

struct backend_device {
    cl_context context;
    cl_device_id native;
    const backend_entry *entry;
    cl_command_queue service; /* for backing and mapping memory, apart from the users' streams */
    bool has_priorities, reports_free_memory;
    atomic_uint_least64_t allocated_bytes;
    pthread_mutex_t sampler_lock;
    cl_sampler samplers[SAMPLER_COUNT]; /* by their flags, made when first used */
};

/* OpenCL cannot ask a queue whether it is idle, so a stream counts its work and asks a marker. */
struct backend_stream {
    cl_command_queue native;
    backend_device *device;
    bool profiled;
    list_link at_exit;
    atomic_uint_least64_t enqueued;
    pthread_mutex_t lock; /* for the rest */
    uint64_t finished, marked;
    cl_event marker; /* stands behind the first `marked` pieces of work */
    cl_event pacer;  /* these three belong to whoever is enqueuing */
    uint32_t since_pacer;
    relay relay;
};

/* Each record is a new marker. */
struct backend_event {
    pthread_mutex_t lock;
    cl_event marker; /* NULL before the first record */
    bool timing;
};

struct backend_kernel {
    cl_kernel native;
    pthread_mutex_t lock; /* a kernel's arguments are shared state until it is enqueued */
    char pocl_folder[];   /* "" unless it was loaded with no linker; see pocl_check_load() */
};

extern const backend opencl_backend;
extern const program_backend opencl_programs;
extern const graph_backend opencl_graphs;
extern const peer_backend opencl_peers;

/* Takes over the reference to `native`, which opencl_kernel_destroy() releases. */
void opencl_kernel_init(backend_kernel *kernel, cl_kernel native);
void opencl_kernel_destroy(backend_kernel *kernel);

/* Counts a command, and waits if the queue has grown too long. */
lathe_status opencl_pace(backend_stream *stream);

/* Enqueues without flushing. Follow any number of these, failed or not, with opencl_flush(). */
lathe_status opencl_enqueue(backend_stream *stream, const op *work);
lathe_status opencl_enqueue_host(backend_stream *stream, op_host work);

/* Starts what was enqueued on the stream's queue, and makes it count for stream queries. */
lathe_status opencl_flush(backend_stream *stream);

/* A new marker behind all the stream's work, which the caller releases. Stream queries share it, so
 * they agree with an event that has passed. */
lathe_status opencl_stream_mark(backend_stream *stream, cl_event *marker);

/* Has exit() wait a little for a CPU device's streams. Arm it after each build. */
void opencl_exit_arm(void);
void opencl_exit_watch(backend_stream *stream);
void opencl_exit_forget(backend_stream *stream);

/* LATHE_ERROR_NOT_READY until the event's command has ended. */
lathe_status opencl_marker_query(cl_event marker);

/* A device's text, which the caller frees. */
lathe_status opencl_device_text(cl_device_id device, cl_device_info what, char **text);

/* The size of the last-level cache, or a bound above it, given what the driver has reported. */
uint64_t opencl_last_level_cache(const lathe_device_info *reported);

/* Whether a list of extensions has this one. */
bool opencl_has_extension(const char *extensions, const char *name);
