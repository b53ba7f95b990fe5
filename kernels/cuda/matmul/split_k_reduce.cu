// The second launch of a split of K through global memory. A thread adds up four neighbouring sums
// of all PARTS parts, always in the same order, and applies the epilogue.
#include "arch/threads.cuh"
#include "matmul/epilogue.cuh"

constexpr u32 QUADS_A_ROW = ceil_div<i64>(N, 4);

struct alignas(16) Quad {
    float sums[4];
};

struct alignas(4 * sizeof(output)) Results {
    output elements[4];
};

// `partials` is [part][matrix][M][PARTIAL_STRIDE].
extern "C" __global__ void __launch_bounds__(THREADS)
    matmul(const float *partials, Epilogue epilogue, int m) {
    launch_dependents();
    const u32 quad = blockIdx.x * THREADS + threadIdx.x;
    const i64 row = quad / QUADS_A_ROW, column = quad % QUADS_A_ROW * 4;
    grid_dependency_wait();
    if (row >= m)
        return;

    float offsets[4] = {}, olds[4] = {};
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (N % 4 == 0 || column + i < N)
            offsets[i] = epilogue.bias_at(column + i),
            olds[i] = epilogue.residual_at(row, column + i);

    Quad totals[MATRICES] = {};
    partials += row * PARTIAL_STRIDE + column;
#pragma unroll 16
    for (int layer = 0; layer < PARTS * MATRICES; layer += MATRICES)
#pragma unroll
        for (int matrix = 0; matrix < MATRICES; matrix++) {
            const Quad part = (const Quad &)partials[i64(layer + matrix) * m * PARTIAL_STRIDE];
#pragma unroll
            for (int i = 0; i < 4; i++)
                totals[matrix].sums[i] += part.sums[i];
        }

    Results results;
#pragma unroll
    for (int i = 0; i < 4; i++)
        results.elements[i] = epilogue.finish(
            epilogue.activated(totals[0].sums[i], totals[MATRICES - 1].sums[i], offsets[i]),
            olds[i]);
    output *const to = epilogue.c + row * LDC + column;
    if ((N % 4 == 0 || column + 4 <= N) && u64(to) % sizeof results == 0) {
        (Results &)*to = results;
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (column + i < N)
            to[i] = results.elements[i];
}
