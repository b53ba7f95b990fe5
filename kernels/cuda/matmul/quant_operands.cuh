// What the tensor-core kernels for quantised weights know of them.
#pragma once

#include "formats/fragments.cuh"
#include "matmul/problem.cuh"

using Weights = Form<W_CODES, W_BITS, W_SCALES, W_GROUP, W_ZEROS>;

constexpr int N_STRIPS = ceil_div<i64>(N, STRIP_ROWS), K_RECORDS = ceil_div<i64>(K, RECORD_DEPTH);
constexpr i64 STRIP_BYTES = strip_bytes(Weights::IT, K);

// A kernel's argument. Each array has B's, then the gate's.
struct QuantInputs {
    const input *a;
    const char *strips[2];
    const float *row_scales[2];

    INLINE QuantInputs of_matrix(i64 index) const {
        const i64 bytes = index * STRIDE_B, scales = index * STRIDE_ROW_SCALES;
        return {a + index * STRIDE_A,
                {strips[0] + bytes, strips[1] + bytes},
                {row_scales[0] + scales, row_scales[1] + scales}};
    }
};
