/* The part of NCCL that Lathe calls, as it has been since 2.18. */
#pragma once

#include "base/dynlib.h"

typedef struct nccl_comm nccl_comm;

typedef struct nccl_id {
    char bytes[128];
} nccl_id;

/* As NCCL 2.17 had it. Later ones give defaults to the fields that it lacks. */
typedef struct nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking, cluster_size, min_blocks, max_blocks;
    const char *net_name;
} nccl_config;

#define NCCL_CONFIG_MAGIC 0xcafebeefu
enum { NCCL_CONFIG_VERSION = 21700, NCCL_CONFIG_UNSET = INT32_MIN };

enum {
    NCCL_SUCCESS = 0,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INVALID_ARGUMENT = 4,
    NCCL_INVALID_USAGE = 5,
    NCCL_REMOTE_ERROR = 6,
    NCCL_IN_PROGRESS = 7,
};

enum {
    NCCL_UINT8 = 1,
    NCCL_INT32 = 2,
    NCCL_UINT32 = 3,
    NCCL_INT64 = 4,
    NCCL_UINT64 = 5,
    NCCL_FLOAT16 = 6,
    NCCL_FLOAT32 = 7,
    NCCL_FLOAT64 = 8,
    NCCL_BFLOAT16 = 9,
};

/* Its reductions have lathe_reduction's values. */
#define NCCL_FUNCTIONS(X)                                                                          \
    X(REQUIRED, int, version, "ncclGetVersion", (int *))                                           \
    X(REQUIRED, const char *, error_name, "ncclGetErrorString", (int))                             \
    X(REQUIRED, const char *, last_error, "ncclGetLastError", (nccl_comm *))                       \
    X(REQUIRED, int, id_create, "ncclGetUniqueId", (nccl_id *))                                    \
    X(REQUIRED, int, join, "ncclCommInitRankConfig",                                               \
      (nccl_comm **, int, nccl_id, int, nccl_config *))                                            \
    X(REQUIRED, int, destroy, "ncclCommDestroy", (nccl_comm *))                                    \
    X(REQUIRED, int, abort, "ncclCommAbort", (nccl_comm *))                                        \
    X(REQUIRED, int, state, "ncclCommGetAsyncError", (nccl_comm *, int *))                         \
    X(REQUIRED, int, size, "ncclCommCount", (nccl_comm *, int *))                                  \
    X(REQUIRED, int, rank, "ncclCommUserRank", (nccl_comm *, int *))                               \
    X(REQUIRED, int, device, "ncclCommCuDevice", (nccl_comm *, int *))                             \
    X(REQUIRED, int, group_start, "ncclGroupStart", (void))                                        \
    X(REQUIRED, int, group_end, "ncclGroupEnd", (void))                                            \
    X(REQUIRED, int, all_reduce, "ncclAllReduce",                                                  \
      (const void *, void *, size_t, int, int, nccl_comm *, void *))                               \
    X(REQUIRED, int, all_gather, "ncclAllGather",                                                  \
      (const void *, void *, size_t, int, nccl_comm *, void *))                                    \
    X(REQUIRED, int, reduce_scatter, "ncclReduceScatter",                                          \
      (const void *, void *, size_t, int, int, nccl_comm *, void *))                               \
    X(REQUIRED, int, broadcast, "ncclBroadcast",                                                   \
      (const void *, void *, size_t, int, int, nccl_comm *, void *))                               \
    X(REQUIRED, int, send, "ncclSend", (const void *, size_t, int, int, nccl_comm *, void *))      \
    X(REQUIRED, int, receive, "ncclRecv", (void *, size_t, int, int, nccl_comm *, void *))

typedef struct nccl_api {
    NCCL_FUNCTIONS(DYNLIB_FIELD)
} nccl_api;
