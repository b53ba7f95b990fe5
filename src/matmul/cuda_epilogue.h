/* The host's side of kernels/cuda/epilogue.cuh. */
#pragma once

#include "matmul/family.h"

typedef struct cuda_epilogue {
    uint64_t c, residual, bias;
    int64_t ldr;
    float alpha, beta;
} cuda_epilogue;

static inline uint64_t cuda_address(op_memory memory) {
    return memory.handle ? (uintptr_t)memory.handle + memory.offset : 0;
}

static inline cuda_epilogue cuda_epilogue_of(const matmul_call *call) {
    return (cuda_epilogue){.c = cuda_address(call->c),
                           .residual = cuda_address(call->residual),
                           .bias = cuda_address(call->bias),
                           .ldr = call->ldr,
                           .alpha = call->alpha,
                           .beta = call->beta};
}
