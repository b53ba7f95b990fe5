/* The host's side of kernels/cuda/matmul/epilogue.cuh. */
#pragma once

#include "backends/cuda/objects.h"
#include "ops/matmul/matmul.h"

typedef struct cuda_epilogue {
    uint64_t c, residual, bias;
    int64_t ldr, stride_r;
    float alpha, beta;
} cuda_epilogue;

static inline cuda_epilogue cuda_epilogue_of(const matmul_call *call) {
    return (cuda_epilogue){.c = cuda_address(call->c),
                           .residual = cuda_address(call->residual),
                           .bias = cuda_address(call->bias),
                           .ldr = call->ldr,
                           .stride_r = call->stride_r,
                           .alpha = call->alpha,
                           .beta = call->beta};
}

/* The arguments of a kernel that reads its inputs through pointers: A, B, G, the epilogue and M. */
static inline void encode_cuda_operands(encoding *out, const matmul_call *call) {
    encode_memory(out, call->a);
    encode_memory(out, call->b);
    encode_memory(out, call->gate);
    ENCODE(out, cuda_epilogue, cuda_epilogue_of(call));
    ENCODE(out, int32_t, (int32_t)call->m);
}
