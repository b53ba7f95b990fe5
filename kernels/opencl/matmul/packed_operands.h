// The parameters of a matmul on packed weights. The host's side is encode_opencl_packed().
#pragma once

#include "matmul/epilogue.h"
#include "matmul/packed.h"

#define PACKED_PARAMETERS MATMUL_PARAMETERS, ulong b_scales_offset, ulong gate_scales_offset

// After MATMUL_OPERANDS, for `b` or `gate`.
#define PACKED_OPERAND(name)                                                                       \
    ((packed_operand){(global_bytes)name,                                                          \
                      (const __global float *)(name##_buffer + name##_scales_offset) +             \
                          tile.product * (long)STRIDE_ROW_SCALES})
