/* The host's side of kernels/opencl/matmul/epilogue.h. */
#pragma once

#include "ops/matmul/products.h"

/* Appends the arguments for MATMUL_PARAMETERS. */
static inline void encode_opencl_operands(encoding *out, const matmul_problem *problem,
                                          const matmul_call *call) {
    encode_place(out, call->a);
    encode_place(out, call->b);
    encode_place(out, call->gate);
    encode_place(out, call->bias);
    encode_place(out, call->residual);
    encode_place(out, call->c);
    ENCODE(out, int64_t, call->ldr);
    ENCODE(out, int32_t, (int32_t)call->m);
    ENCODE(out, float, call->alpha);
    ENCODE(out, float, call->beta);
    if (problem->groups)
        encode_place(out, call->counts);
    if (problem->batch)
        ENCODE(out, int64_t, call->stride_r);
}

/* Appends those for PACKED_PARAMETERS (packed_operands.h). */
static inline void encode_opencl_packed(encoding *out, const matmul_problem *problem,
                                        const matmul_call *call) {
    encode_opencl_operands(out, problem, call);
    ENCODE(out, uint64_t, call->b_row_scales.offset);
    ENCODE(out, uint64_t, call->gate_row_scales.offset);
}
