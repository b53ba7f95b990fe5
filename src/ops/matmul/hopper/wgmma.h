/* How kernels/cuda/matmul/wgmma/hopper_wgmma.cu is built and launched, for the two families that
 * use it.
 */
#pragma once

#include "ops/matmul/hopper/wgmma_settings.h"

/* The slots of its programs. */
enum { MULTIPLY, REDUCE };

lathe_status wgmma_sources(const plan_task *task, const int32_t *s, source_sink *sink);

/* `narrow_n` is wgmma_narrow_n() for the band. */
lathe_status wgmma_encode(const plan_kernel *kernel, int32_t narrow_n, const matmul_call *call,
                          encoding *out);
