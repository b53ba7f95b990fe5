/* What the two decode families need to take the RMS norm of A themselves; the device's side is
 * kernels/cuda/matmul/decode/normed_rows.cuh. */
#pragma once

#include "ops/matmul/hopper/hopper.h"

#define FUSED_NORM_SETTING                                                                         \
    { "fused_norm", 0, 1, .help = "1 takes a plan's RMS norm without a launch of its own" }

/* The kernel's NORM_ROWS. */
static inline int32_t fused_norm_rows(const plan_task *task, int32_t setting) {
    return setting ? 1 << band_exponent(task->band.max_m) : 0;
}

lathe_status fused_norm_check(const plan_task *task, int32_t warps);

/* The setting's default. */
int32_t fused_norm_pays(const plan_task *task, int32_t warps);

/* Of shared memory, with the rows behind a kernel's own `bytes`. */
int32_t with_normed_rows(const plan_task *task, int32_t setting, int32_t warps, int32_t bytes);

void fused_norm_encode(encoding *out, const matmul_problem *problem, const matmul_call *call);
