/* The work-groups of the OpenCL GPU families: their limits, and their launch. */
#pragma once

#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/opencl/epilogue.h"

enum { QUAD_BYTES = 4 * sizeof(float) };

/* Some drivers keep a little local memory for themselves. */
static inline int64_t local_quad_limit(const lathe_device_info *device) {
    return ((int64_t)MIN(device->max_shared_bytes, 64 << 10) - 256) / QUAD_BYTES;
}

static inline bool group_fits(const lathe_device_info *device, int64_t threads,
                              int64_t local_quads) {
    return threads <= MIN(device->max_block_size, 1024) && local_quads <= local_quad_limit(device);
}

static inline lathe_status check_group(const lathe_device_info *device, int64_t threads,
                                       int64_t local_quads) {
    if (group_fits(device, threads, local_quads))
        return LATHE_OK;
    return FAIL(LATHE_ERROR_INVALID,
                "a group would take %lld threads and %lld bytes of local memory, and the limits on "
                "%s are %u and %lld",
                (long long)threads, (long long)local_quads * QUAD_BYTES, device->selector,
                MIN(device->max_block_size, 1024),
                (long long)local_quad_limit(device) * QUAD_BYTES);
}

/* A group for each tile of C, in one dimension. */
static inline lathe_status encode_groups(encoding *out, const plan_kernel *kernel,
                                         const matmul_call *call, int64_t tile_m, int64_t tile_n,
                                         int64_t threads) {
    const matmul_problem *problem = kernel->task.problem;
    const int64_t groups = row_tile_count(problem, call->m, tile_m) * CEIL_DIV(problem->n, tile_n);
    if (groups > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C has %lld tiles, and a launch takes up to %d",
                    (long long)groups, INT32_MAX);
    encode_launch(out, kernel->programs->entry, (uint32_t)groups, 1, (uint32_t)threads);
    encode_opencl_operands(out, problem, call);
    return LATHE_OK;
}
