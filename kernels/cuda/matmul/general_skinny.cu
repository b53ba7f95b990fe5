// Matmul for a few rows, on any card, with plain FMAs. A block owns TILE_M rows by 32 columns of C.
// Its threads form 8 groups of 4 columns by 32 shares of K, laid out so that a warp reads along B's
// rows, and the shares are added up in shared memory.
#include "arch/vector.cuh"
#include "matmul/general_block.cuh"

constexpr int groups = 8, shares = 32, width = 4;
static_assert(TILE_N == groups * width, "a column for each lane");
constexpr int depth = 16 / sizeof(input); // of K, that a thread takes at a step
constexpr int unrolled = TILE_M * MATRICES <= 2 ? 4 : 2;

using VectorOfA = Vector<input, depth>;
using VectorOfB = Vector<input, B_KN ? width : depth>;
using Sums = float[MATRICES][TILE_M][width];

// Adds one step's products. `whole` promises that every vector is aligned and inside its matrix.
template <bool whole>
INLINE void add_step(Sums &sums, const input *a, const input *const (&weights)[2], int rows,
                     i64 column, i64 k) {
    constexpr int vectors = B_KN ? depth : width;
    VectorOfB patch[MATRICES][vectors];
#pragma unroll
    for (int w = 0; w < MATRICES; w++) {
#pragma unroll
        for (int i = 0; i < vectors; i++) {
            const input *from =
                weights[w] + (B_KN ? (k + i) * LDB + column : (column + i) * LDB + k);
            const i64 count = B_KN ? (k + i < K ? N - column : 0) : (column + i < N ? K - k : 0);
            patch[w][i] = whole ? VectorOfB::load_aligned(from) : VectorOfB::load(from, count);
        }
    }
#pragma unroll
    for (int row = 0; row < TILE_M; row++) {
        const input *from = a + i64(min(row, rows - 1)) * LDA + k;
        const VectorOfA x = whole ? VectorOfA::load_aligned(from) : VectorOfA::load(from, K - k);
#pragma unroll
        for (int i = 0; i < depth; i++) {
#pragma unroll
            for (int j = 0; j < MATRICES * width; j++) {
                const int w = j / width, c = j % width;
                sums[w][row][c] = fmaf(x[i], patch[w][B_KN ? i : c][B_KN ? c : i], sums[w][row][c]);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(groups *shares)
    matmul(const input *a, const input *b, const input *gate, Epilogue epilogue, int m,
           const int *counts) {
    const row_tile tile = enter_product(a, b, gate, epilogue, m, counts);
    if (GROUP_COUNT && tile.first == tile.end)
        return;
    const int first_row = tile.first, rows = min(tile.end - first_row, TILE_M);
    const i64 first_column = block_first_column();
    const int group = B_KN ? threadIdx.x % groups : threadIdx.x / shares;
    const int share = B_KN ? threadIdx.x / groups : threadIdx.x % shares;
    const i64 column = first_column + group * width;
    const input *const weights[2] = {b, gate};
    a += i64(first_row) * LDA;

    Sums sums = {};
    i64 k = share * depth;
    if (column + width <= N && VectorOfA::is_aligned(a) && VectorOfB::is_aligned(b) &&
        VectorOfB::is_aligned(gate) && LDA % depth == 0 && LDB % (B_KN ? width : depth) == 0) {
#pragma unroll unrolled
        for (int step = 0; step < K / (shares * depth); step++, k += shares * depth)
            add_step<true>(sums, a, weights, rows, column, k);
    }
#pragma unroll 1
    for (; k < K; k += shares * depth)
        add_step<false>(sums, a, weights, rows, column, k);

    __shared__ float parts[TILE_M][TILE_N][shares + 1];
    const int my_row = threadIdx.x / TILE_N, my_column = threadIdx.x % TILE_N;
    float totals[2] = {};
#pragma unroll
    for (int w = 0; w < MATRICES; w++) {
        if (w > 0)
            __syncthreads();
#pragma unroll
        for (int i = 0; i < TILE_M * width; i++)
            parts[i / width][group * width + i % width][share] = sums[w][i / width][i % width];
        __syncthreads();
        if (my_row < rows)
            for (int i = 0; i < shares; i++)
                totals[w] += parts[my_row][my_column][i];
    }
    if (my_row < rows && first_column + my_column < N)
        epilogue.store(first_row + my_row, first_column + my_column, totals[0], totals[1]);
}
