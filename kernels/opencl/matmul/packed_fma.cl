// Matmul on packed weights for GPUs; matmul/packed_fma.h has the method.
#include "matmul/packed_operands.h"

#include "matmul/packed_fma.h"

__kernel __attribute__((reqd_work_group_size(BLOCK_THREADS, 1, 1))) void matmul(PACKED_PARAMETERS) {
    MATMUL_OPERANDS(block_row_tile(), TILE_M);
    __local float shared[SHARED_FLOATS] __attribute__((aligned(16)));
    multiply_block((global_bytes)a, PACKED_OPERAND(b), PACKED_OPERAND(gate), &epilogue, tile,
                   shared);
}
