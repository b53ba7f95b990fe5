/* Opening NCCL, and its errors as statuses. */
#pragma once

#include "comm/nccl_api.h"

/* Filled by the first nccl_load() that succeeds, and constant from then on. */
extern nccl_api nccl;

lathe_status nccl_load(const char *caller);

/* A call that is still in progress has not failed. */
static inline bool nccl_has_failed(int result) {
    return result != NCCL_SUCCESS && result != NCCL_IN_PROGRESS;
}

lathe_status nccl_check(int result, const char *caller);
