/* What a stream can do, in a backend's own terms. The core has checked everything in here. */
#pragma once

#include <lathe/launch.h>

typedef struct backend_event backend_event;
typedef struct backend_kernel backend_kernel;

/* A place in device memory: a CUdeviceptr or a cl_mem, and bytes from its start. */
typedef struct op_memory {
    void *handle;
    size_t offset;
} op_memory;

typedef struct op_arg {
    enum { OP_ARG_VALUE, OP_ARG_MEMORY, OP_ARG_LOCAL } kind;
    uint32_t size; /* of the value, or of the local buffer */
    union {
        const void *value;
        op_memory memory;      /* a NULL handle is a null pointer */
        uint32_t local_offset; /* where it starts in dynamic shared memory, which CUDA passes */
    };
    size_t extent; /* of memory that is part of an allocation; 0 if it runs to the end */
} op_arg;

enum { OP_MAX_ARGS = 256 };

typedef struct op_launch {
    backend_kernel *kernel;
    uint32_t grid[3], block[3]; /* all at least 1 */
    uint32_t cluster[3];        /* all 0 without clusters */
    uint32_t shared_bytes;      /* dynamic, with the local buffers */
    uint32_t flags;             /* LATHE_LAUNCH_* */
    uint32_t arg_count;
    const op_arg *args;
} op_launch;

/* Each side is host memory if its pointer is set. At most one is. */
typedef struct op_copy {
    op_memory to, from;
    void *to_host;
    const void *from_host;
    size_t size;
} op_copy;

/* One side of a strided copy: an image, or else host or device memory. */
typedef struct op_side {
    void *image, *host;
    op_memory memory;
    size_t strides[2]; /* of rows and of slices; 0 in an image */
    size_t origin[3];  /* in an image's texels */
} op_side;

/* At most one side is the host's, and at most one an image, opposite which the rows are packed. */
typedef struct op_strided {
    op_side to, from;
    size_t row_bytes;
    size_t counts[2];  /* of rows and of slices */
    size_t texel_size; /* 0 without an image */
} op_strided;

static inline size_t op_strided_size(const op_strided *copy) {
    return copy->row_bytes * copy->counts[0] * copy->counts[1];
}

typedef struct op_fill {
    op_memory to;
    size_t size;
    uint8_t pattern[8];
    size_t pattern_size;
} op_fill;

/* Another library's work, which enqueues itself on the native stream. */
typedef struct op_native {
    lathe_status (*enqueue)(void *native_stream, const void *state);
    const void *state; /* plain bytes: copying them copies the work */
    size_t state_size;
    bool sized;       /* the state begins with a size_t: the bytes that it works on */
    uint32_t granule; /* unless it is 0, those can shrink to any multiple of this */
} op_native;

static inline size_t op_native_size(const op_native *work) {
    return work->sized ? *(const size_t *)work->state : 0;
}

/* A function that runs on the host, and holds later work back until it returns. */
typedef struct op_host {
    void (*function)(void *user);
    void *user;
} op_host;

typedef struct op {
    enum { OP_LAUNCH, OP_COPY, OP_STRIDED, OP_FILL, OP_NATIVE, OP_HOST, OP_EVENT } kind;
    union {
        op_launch launch;
        op_copy copy;
        const op_strided *strided; /* too large to hold here */
        op_fill fill;
        op_native native;
        op_host host;
        backend_event *event; /* to record */
    };
} op;
