/* The host's side of kernels/opencl/matmul/epilogue.h. */
#pragma once

#include "ops/matmul/matmul.h"

/* OpenCL has no pointers into a buffer, so the kernel adds the offset. */
static inline void encode_opencl_operand(encoding *out, op_memory operand) {
    encode_memory(out, (op_memory){.handle = operand.handle});
    ENCODE(out, uint64_t, operand.offset);
}

/* Appends the arguments for MATMUL_PARAMETERS. */
static inline void encode_opencl_operands(encoding *out, const matmul_call *call) {
    encode_opencl_operand(out, call->a);
    encode_opencl_operand(out, call->b);
    encode_opencl_operand(out, call->gate);
    encode_opencl_operand(out, call->bias);
    encode_opencl_operand(out, call->residual);
    encode_opencl_operand(out, call->c);
    ENCODE(out, int64_t, call->ldr);
    ENCODE(out, int32_t, (int32_t)call->m);
    ENCODE(out, float, call->alpha);
    ENCODE(out, float, call->beta);
}

/* Appends those for PACKED_PARAMETERS (packed_operands.h). */
static inline void encode_opencl_packed(encoding *out, const matmul_call *call) {
    encode_opencl_operands(out, call);
    ENCODE(out, uint64_t, call->b_row_scales.offset);
    ENCODE(out, uint64_t, call->gate_row_scales.offset);
}
