/* The CUDA driver with nothing in between, as the baseline. It shares no code with Lathe. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* CUDA_KERNEL_NODE_PARAMS_v2 */
typedef struct bare_kernel_node {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **args, **extra;
    void *kernel, *context;
} bare_kernel_node;

enum { BARE_STREAM_NON_BLOCKING = 1, BARE_POOL_RELEASE_THRESHOLD = 4 };

#define BARE_FUNCTIONS(X)                                                                          \
    X(cuCtxSetCurrent, "", (void *))                                                               \
    X(cuStreamCreate, "", (void **, unsigned))                                                     \
    X(cuStreamSynchronize, "", (void *))                                                           \
    X(cuModuleLoadData, "", (void **, const void *))                                               \
    X(cuModuleGetFunction, "", (void **, void *, const char *))                                    \
    X(cuLaunchKernel, "",                                                                          \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))                                                                          \
    X(cuDeviceGetDefaultMemPool, "", (void **, int))                                               \
    X(cuMemPoolSetAttribute, "", (void *, int, void *))                                            \
    X(cuMemAllocAsync, "", (uint64_t *, size_t, void *))                                           \
    X(cuMemFreeAsync, "", (uint64_t, void *))                                                      \
    X(cuGraphCreate, "", (void **, unsigned))                                                      \
    X(cuGraphAddKernelNode, "_v2",                                                                 \
      (void **, void *, void *const *, size_t, const bare_kernel_node *))                          \
    X(cuGraphInstantiateWithFlags, "", (void **, void *, unsigned long long))                      \
    X(cuGraphLaunch, "", (void *, void *))                                                         \
    X(cuGraphExecKernelNodeSetParams, "_v2", (void *, void *, const bare_kernel_node *))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators */
#define BARE_FIELD(name, version, parameters) int(*name) parameters;

typedef struct bare_api {
    BARE_FUNCTIONS(BARE_FIELD)
} bare_api;

extern bare_api bare;

/* These end the program on failure. */
void bare_load(void);
void bare_fail(const char *name, int error);

#define BARE(name, ...)                                                                            \
    do {                                                                                           \
        const int bare_error = bare.name(__VA_ARGS__);                                             \
        if (bare_error)                                                                            \
            bare_fail(#name, bare_error);                                                          \
    } while (0)
