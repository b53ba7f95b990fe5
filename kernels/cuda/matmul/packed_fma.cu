// Matmul on packed weights for any card and any type of A; matmul/packed_fma.h has the method.
#include "matmul/epilogue.cuh"

INLINE void store_result(const Epilogue *epilogue, i64 row, i64 column, float sum, float gate) {
    epilogue->store(row, column, sum, gate);
}

#include "matmul/packed_fma.h"

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
    matmul(global_bytes a, global_bytes b, global_bytes gate, Epilogue epilogue, int m,
           const float *b_row_scales, const float *gate_row_scales) {
    __shared__ __align__(16) float shared[SHARED_FLOATS];
    multiply_block(a, {b, b_row_scales}, {gate, gate_row_scales}, &epilogue, m, shared);
}
