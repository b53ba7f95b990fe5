/* The CUDA backend's objects, and what its files share. */
#pragma once

#include "backends/backend.h"
#include "backends/cuda/driver.h"

#include <pthread.h>

typedef struct cuda_turnstile cuda_turnstile;

struct backend_kernel {
    CUfunction function;
    uint32_t static_shared_bytes;
    uint32_t max_dynamic_shared_bytes;
};

struct backend_device {
    CUcontext context; /* the primary one */
    CUdevice native;
    const backend_entry *entry;
    uint64_t serial;            /* tells it from every other open of the process */
    _Atomic uint64_t peers[16]; /* the serials of some devices whose memory it has access to */
    pthread_mutex_t lock;       /* for the next */
    cuda_turnstile *spare_turnstiles;
    pthread_mutex_t clock_lock; /* for the next two, which are loaded when first needed */
    CUmodule clock_module;
    backend_kernel clock;
};

typedef struct cuda_per_thread cuda_per_thread;

struct backend_stream {
    CUstream native;
    backend_device *device;
    bool wrapped;                /* the caller's own, which the caller may be capturing */
    cuda_per_thread *per_thread; /* for CU_STREAM_PER_THREAD alone */
    cuda_turnstile *turnstile;   /* once it has been held */
};

struct backend_event {
    CUevent native;
    backend_device *device;
};

extern const backend cuda_backend;
extern const program_backend cuda_programs;
extern const graph_backend cuda_graphs;
extern const peer_backend cuda_peers;

/* Driver calls are made between an enter and cuda_leave(), which puts back the thread's context and
 * capture mode. Scopes nest. After a failed enter there is nothing to leave. */
typedef struct cuda_scope {
    CUcontext previous;
    CUstreamCaptureMode mode;
    bool switched, relaxed;
} cuda_scope;

/* For calls that only enqueue. */
static inline lathe_status cuda_enter(const backend_device *device, cuda_scope *scope) {
    scope->relaxed = false;
    TRY(CUDA_CALL(cuCtxGetCurrent, &scope->previous));
    scope->switched = scope->previous != device->context;
    return scope->switched ? CUDA_CALL(cuCtxSetCurrent, device->context) : LATHE_OK;
}

/* For every other call (allocating, freeing, loading, querying, waiting): unguarded, any of them
 * would end a global-mode capture on any thread of the process. */
lathe_status cuda_enter_relaxed(const backend_device *device, cuda_scope *scope);

/* For destructors, which have nobody to tell: it goes as far as it can, always needs cuda_leave(),
 * and leaves the thread's message alone. */
void cuda_enter_to_release(const backend_device *device, cuda_scope *scope);

static inline void cuda_leave(cuda_scope *scope) {
    if (scope->relaxed)
        cuda.cuThreadExchangeStreamCaptureMode(&scope->mode);
    if (scope->switched)
        cuda.cuCtxSetCurrent(scope->previous);
}

/* One checked call in a relaxed scope of its own. */
#define CUDA_CALL_RELAXED(device, function, ...)                                                   \
    __extension__({                                                                                \
        cuda_scope call_scope;                                                                     \
        lathe_status call_status = cuda_enter_relaxed(device, &call_scope);                        \
        if (call_status == LATHE_OK) {                                                             \
            call_status = CUDA_CALL(function, __VA_ARGS__);                                        \
            cuda_leave(&call_scope);                                                               \
        }                                                                                          \
        call_status;                                                                               \
    })

/* One call that frees something, in a scope of its own. */
#define CUDA_RELEASE(device, function, ...)                                                        \
    do {                                                                                           \
        cuda_scope release_scope;                                                                  \
        cuda_enter_to_release(device, &release_scope);                                             \
        cuda.function(__VA_ARGS__);                                                                \
        cuda_leave(&release_scope);                                                                \
    } while (0)

/* Destroy it after a failure too. The calls after these two need a scope. */
lathe_status cuda_per_thread_create(backend_stream *stream);
void cuda_per_thread_destroy(backend_stream *stream);
lathe_status cuda_per_thread_begin(backend_stream *stream);
lathe_status cuda_per_thread_end(backend_stream *stream, lathe_status status);
lathe_status cuda_per_thread_record(backend_stream *stream, CUevent event);
CUevent cuda_per_thread_tail(const backend_stream *stream);

/* For a stream that is destroyed, and for a device that closes. */
void cuda_turnstile_give_back(backend_device *device, cuda_turnstile *turnstile);
void cuda_turnstiles_free(backend_device *device);

/* The status of a call that enqueues on the native handle of a stream. Use it inside a scope. */
#define CUDA_IN_ORDER(stream, call)                                                                \
    __extension__({                                                                                \
        lathe_status order_status =                                                                \
            (stream)->per_thread ? cuda_per_thread_begin(stream) : LATHE_OK;                       \
        if (order_status == LATHE_OK) {                                                            \
            order_status = (call);                                                                 \
            if ((stream)->per_thread)                                                              \
                order_status = cuda_per_thread_end(stream, order_status);                          \
        }                                                                                          \
        order_status;                                                                              \
    })

static inline CUdeviceptr cuda_address(op_memory memory) {
    return memory.handle ? (CUdeviceptr)(uintptr_t)memory.handle + memory.offset : 0;
}

/* Readies a function for any launch that the device allows: all its shared memory, and its largest
 * clusters. Call it once, inside a relaxed scope. */
lathe_status cuda_kernel_init(backend_kernel *kernel, const backend_device *device,
                              CUfunction function);

/* A launch's arguments as the driver takes them: `pointers` is kernelParams. It points into
 * `values` and into the launch's own arguments. */
typedef struct cuda_params {
    void *pointers[OP_MAX_ARGS];
    uint64_t values[OP_MAX_ARGS];
} cuda_params;

void cuda_params_fill(cuda_params *params, const op_launch *launch);

/* The same as a kernel node, which borrows `params`. */
CUDA_KERNEL_NODE_PARAMS cuda_kernel_node(cuda_params *params, const op_launch *launch);

/* Returns how many attributes the launch has on this device. */
enum { CUDA_MAX_LAUNCH_ATTRIBUTES = 3 };
unsigned cuda_launch_attributes(const backend_device *device, const op_launch *launch,
                                CUlaunchAttribute attributes[CUDA_MAX_LAUNCH_ATTRIBUTES]);

/* The driver fills only whole aligned elements, so a fill at an odd address has single bytes on
 * either side. Returns how many independent pieces there are, for a pattern of up to 4 bytes. */
enum { CUDA_MAX_FILL_PIECES = 5 };
size_t cuda_fill_pieces(const op_fill *fill, CUDA_MEMSET_NODE_PARAMS pieces[CUDA_MAX_FILL_PIECES]);

/* Enqueues on any stream of the device, a capturing one too. Call it inside a scope. */
lathe_status cuda_enqueue(const backend_device *device, CUstream stream, const op *work);
