// A matmul's packed weights, from the problem's defines.
#pragma once

#include "formats/decode.h"

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// Of the A that a kernel reads. Quantised activations are exact only in f32, but CUDA's tensor
// cores need the caller's type.
#if A_SCALES && defined(LATHE_OPENCL)
#define A_TYPE SCALES_F32
#else
#define A_TYPE IN_TYPE
#endif

LATHE_FUNCTION weights_form problem_form(void) {
    const weights_form form = {W_CODES, W_BITS, W_SCALES, W_GROUP, W_ZEROS, W_ROW_SCALES, W_ORDER};
    return form;
}

// B or the gate. B's first row is UP_SHIFT rows into its first strip.
typedef struct packed_operand {
    global_bytes strips;
    const LATHE_GLOBAL float *row_scales; // from its first row's on
} packed_operand;

LATHE_FUNCTION float row_scaled(packed_operand operand, int64_t row, float sum) {
    return W_ROW_SCALES ? sum * operand.row_scales[row] : sum;
}
