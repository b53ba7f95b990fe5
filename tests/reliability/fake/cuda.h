/* What the files of the fake CUDA driver share. */
#pragma once

#include "backends/cuda/driver.h"
#include "reliability/fake/internal.h"

/* Weak, so that a function which the library lists and never calls needs no fake. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): this is a declarator */
#define DECLARE_FAKE(need, result, field, symbol, parameters)                                      \
    __attribute__((weak)) result fake_##field parameters;
CUDA_FUNCTIONS(DECLARE_FAKE)

typedef enum call_needs {
    NEEDS_NOTHING,
    NEEDS_CONTEXT,
    NEEDS_RELAXED, /* as well, since it could break somebody's global-mode capture */
} call_needs;

CUresult fake_cuda_admit(call_needs needs, fault_kind injected);

/* Starts a function, and returns from it if it is to fail. */
#define CUDA_FAKE(needs)                                                                           \
    FAKE_CALL();                                                                                   \
    const CUresult admitted = fake_cuda_admit(needs, injected);                                    \
    if (admitted != CUDA_SUCCESS)                                                                  \
    return admitted

/* A whole function that frees a handle. It does so even when it reports a failure. */
#define CUDA_FAKE_RELEASE(handle, kind)                                                            \
    FAKE_CALL();                                                                                   \
    fake_release(handle, kind);                                                                    \
    return fake_cuda_admit(NEEDS_RELAXED, injected)

enum { MAX_DEPENDENCIES = 64 };

struct CUstream_st {
    fake_object object;
    CUcontext context;
    uint64_t work;
    CUgraph capture;
    CUgraphNode tail[MAX_DEPENDENCIES];
    size_t tail_count;
};

CUstream fake_cuda_stream(CUstream stream);

/* Work that a stream does or captures. */
typedef struct fake_work {
    CUgraphNodeType type;
    union {
        CUDA_KERNEL_NODE_PARAMS kernel;
        CUDA_MEMCPY3D copy;
        CUDA_MEMSET_NODE_PARAMS fill;
    };
} fake_work;

void fake_cuda_submit(CUstream stream, const fake_work *work);
void fake_cuda_run(const fake_work *work);

/* Aborts unless one live allocation holds the whole range. */
void *fake_cuda_bytes(CUdeviceptr address, size_t size);
CUdeviceptr fake_cuda_allocate(size_t size);
void fake_cuda_free(CUdeviceptr address);
