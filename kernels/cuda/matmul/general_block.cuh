// The part of a matmul that a block of a general kernel takes: TILE_M by TILE_N of one product.
#pragma once

#include "matmul/epilogue.cuh"
#include "matmul/row_tiles.h"

// Moves the operands to the block's product.
INLINE row_tile enter_product(const input *&a, const input *&b, const input *&gate,
                              Epilogue &epilogue, int m, const int *counts) {
    const row_tile tile = find_row_tile(blockIdx.x % row_tile_count(TILE_N), TILE_M, m, counts);
    const i64 product = tile.product;
    a += product * STRIDE_A, b += product * STRIDE_B;
    if (GATED)
        gate += product * STRIDE_B;
    epilogue = epilogue.of_matrix(product);
    return tile;
}

INLINE i64 block_first_column() {
    return i64(blockIdx.x / row_tile_count(TILE_N)) * TILE_N;
}
