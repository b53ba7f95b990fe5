/* A split of K through global memory. A family's kernel leaves the f32 sums of each part of K in
 * the workspace, and kernels/cuda/matmul/split_k_reduce.cu adds them up and applies the epilogue.
 */
#pragma once

#include "ops/matmul/matmul.h"

/* The workspace for the band's largest M; 0 for one part. */
size_t split_k_bytes(const plan_task *task, int32_t parts);

/* Adds the second launch's program, or refuses a workspace that is too large. */
lathe_status split_k_source(const plan_task *task, int32_t parts, size_t slot, source_sink *sink);

void split_k_encode(encoding *out, const plan_kernel *kernel, size_t slot, const matmul_call *call);
