// The second launch of a split of K through global memory. A thread adds up four neighbouring sums
// of all PARTS parts, always in the same order, and applies the epilogue.
#include "arch/threads.cuh"
#include "matmul/quad_outputs.cuh"

constexpr u32 QUADS_A_ROW = ceil_div<i64>(N, 4);

// `partials` is [part][matrix][M][PARTIAL_STRIDE].
extern "C" __global__ void __launch_bounds__(THREADS)
    matmul(const float *partials, Epilogue epilogue, int m) {
    launch_dependents();
    const u32 quad = blockIdx.x * THREADS + threadIdx.x;
    const i64 row = quad / QUADS_A_ROW, column = quad % QUADS_A_ROW * 4;
    grid_dependency_wait();
    if (row >= m)
        return;

    const QuadOutputs outputs(epilogue, row, column);
    Quad totals[MATRICES] = {};
    partials += row * PARTIAL_STRIDE + column;
#pragma unroll 16
    for (int layer = 0; layer < PARTS * MATRICES; layer += MATRICES)
#pragma unroll
        for (int matrix = 0; matrix < MATRICES; matrix++)
            totals[matrix].add((const Quad &)partials[i64(layer + matrix) * m * PARTIAL_STRIDE]);
    outputs.store(totals);
}
