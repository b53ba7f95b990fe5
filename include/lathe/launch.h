/* Launching kernels with checked arguments. */
#ifndef LATHE_LAUNCH_H
#define LATHE_LAUNCH_H

#include <lathe/status.h>

enum {
    /* The kernel may start before the one ahead of it has ended, and itself waits before it touches
     * memory. Where the device cannot overlap them, it is an ordinary launch. */
    LATHE_LAUNCH_DEPENDENT = 1 << 0,
    LATHE_LAUNCH_COOPERATIVE = 1 << 1, /* CUDA only */
};

/* Give `grid` and `block`, or `global` with an optional `block`. Trailing zeros mean 1. */
typedef struct lathe_shape {
    size_t struct_size;
    uint64_t global[3];  /* threads; exactly so many run */
    uint32_t grid[3];    /* blocks */
    uint32_t block[3];   /* threads a block: OpenCL's local size */
    uint32_t cluster[3]; /* blocks a cluster, on sm_90 and later */
    uint32_t flags;      /* LATHE_LAUNCH_* */
    size_t shared_bytes; /* dynamic shared memory */
    /* Buffers that the kernel reaches through raw addresses, to be kept alive like arguments. */
    lathe_buffer *const *uses;
    size_t use_count;
} lathe_shape;
#define LATHE_SHAPE(...) LATHE_DESC(lathe_shape, __VA_ARGS__)

/* A kernel argument. Its size never changes. */
typedef struct lathe_arg lathe_arg;

LATHE_API lathe_status lathe_kernel_launch(lathe_kernel *kernel, lathe_stream *stream,
                                           const lathe_shape *shape, const lathe_arg *args,
                                           size_t arg_count);

#endif
