// Matmul for many rows, on any card, with plain FMAs. A block owns TILE_M by TILE_N of C, in slabs
// of 64 rows of A or columns of B; the gate's columns are one more slab. Each of its 16 by 16
// threads holds 4 by 4 sums for every pair of slabs. The next 16 of K wait in registers while the
// current ones are multiplied from shared memory.
#include "arch/vector.cuh"
#include "matmul/general_block.cuh"

constexpr int slab = 64, depth = 16, threads = 256;
constexpr int a_slabs = TILE_M / slab, c_slabs = TILE_N / slab, b_slabs = c_slabs << GATED;

using Quad = Vector<input, 4>;

struct alignas(16) Floats {
    float values[4];
};

// A slab in shared memory, with K outermost. The padding spreads transposing stores over the banks.
struct Slab {
    Floats at[depth][slab / 4 + 1];

    // This thread's part of a slab of a matrix that has `extent` rows of A or columns of B.
    template <bool k_outermost>
    static INLINE Quad fetch(const input *matrix, i64 stride, i64 first, i64 extent, i64 k) {
        const i64 index = first + (k_outermost ? threadIdx.x % 16 * 4 : threadIdx.x / 4);
        k += k_outermost ? threadIdx.x / 16 : threadIdx.x % 4 * 4;
        return k_outermost ? Quad::load(matrix + k * stride + index, k < K ? extent - index : 0)
                           : Quad::load(matrix + index * stride + k, index < extent ? K - k : 0);
    }

    template <bool k_outermost> INLINE void put(Quad quad) {
        if (k_outermost) {
            at[threadIdx.x / 16][threadIdx.x % 16] = {{quad[0], quad[1], quad[2], quad[3]}};
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++)
                at[threadIdx.x % 4 * 4 + i][threadIdx.x / 16].values[threadIdx.x / 4 % 4] = quad[i];
        }
    }
};

// A call, because 16 inlined copies of an activation are slow to compile.
__device__ __noinline__ void store_quad(Epilogue epilogue, i64 row, i64 column, Floats sums,
                                        Floats gates) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (column + i < N)
            epilogue.store(row, column + i, sums.values[i], gates.values[i]);
}

extern "C" __global__ void __launch_bounds__(threads, 2)
    matmul(const input *a, const input *b, const input *gate, Epilogue epilogue, int m,
           const int *counts) {
    __shared__ Slab stages[2][a_slabs + b_slabs];
    const row_tile tile = enter_product(a, b, gate, epilogue, m, counts);
    if (GROUP_COUNT && tile.first == tile.end)
        return;
    const i64 first_row = tile.first, first_column = block_first_column();
    const int y = threadIdx.x / 16, x = threadIdx.x % 16;

    Quad next[a_slabs + b_slabs];
    const auto fetch = [&](i64 k) {
#pragma unroll
        for (int s = 0; s < a_slabs; s++)
            next[s] = Slab::fetch<false>(a, LDA, first_row + s * slab, tile.end, k);
#pragma unroll
        for (int s = 0; s < b_slabs; s++)
            next[a_slabs + s] = Slab::fetch<B_KN>(s < c_slabs ? b : gate, LDB,
                                                  first_column + s % c_slabs * slab, N, k);
    };

    Floats sums[a_slabs * 4][b_slabs] = {};
    fetch(0);
#pragma unroll 1
    for (int step = 0; step < ceil_div<i64>(K, depth); step++) {
        Slab *const stage = stages[step % 2];
#pragma unroll
        for (int s = 0; s < a_slabs + b_slabs; s++)
            s < a_slabs ? stage[s].put<false>(next[s]) : stage[s].put<B_KN>(next[s]);
        __syncthreads();
        fetch(i64(step + 1) * depth);
#pragma unroll 8
        for (int k = 0; k < depth; k++) {
            Floats factors[a_slabs + b_slabs];
#pragma unroll
            for (int s = 0; s < a_slabs + b_slabs; s++)
                factors[s] = stage[s].at[k][s < a_slabs ? y : x];
#pragma unroll
            for (int i = 0; i < a_slabs * 4; i++) {
#pragma unroll
                for (int j = 0; j < b_slabs * 4; j++) {
                    float &sum = sums[i][j / 4].values[j % 4];
                    sum = fmaf(factors[i / 4].values[i % 4], factors[a_slabs + j / 4].values[j % 4],
                               sum);
                }
            }
        }
    }

#pragma unroll
    for (int i = 0; i < a_slabs * 4; i++) {
        const i64 row = first_row + i / 4 * slab + y * 4 + i % 4;
#pragma unroll
        for (int s = 0; s < c_slabs; s++)
            if (row < tile.end)
                store_quad(epilogue, row, first_column + s * slab + x * 4, sums[i][s],
                           sums[i][s + GATED * c_slabs]);
    }
}
