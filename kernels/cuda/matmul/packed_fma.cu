// Matmul on packed weights for any card and any type of A; matmul/packed_fma.h has the method.
#include "matmul/epilogue.cuh"

INLINE void store_result(const Epilogue *epilogue, i64 row, i64 column, float sum, float gate) {
    epilogue->store(row, column, sum, gate);
}

#include "matmul/packed_fma.h"

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
    matmul(global_bytes a, global_bytes b, global_bytes gate, Epilogue epilogue, int m,
           const float *b_row_scales, const float *gate_row_scales, const int *counts) {
    __shared__ __align__(16) float shared[SHARED_FLOATS];
    const row_tile tile = find_row_tile(block_row_tile(), TILE_M, m, counts);
    if (GROUP_COUNT && tile.first == tile.end)
        return;
    const i64 product = tile.product;
    const i64 weights = product * STRIDE_B, scales = product * STRIDE_ROW_SCALES;
    epilogue = epilogue.of_matrix(product);
    multiply_block(a + product * STRIDE_A * sizeof(input), {b + weights, b_row_scales + scales},
                   {gate + weights, gate_row_scales + scales}, &epilogue, tile, shared);
}
