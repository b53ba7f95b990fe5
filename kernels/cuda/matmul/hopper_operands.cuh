// How the Hopper kernels get their operands; the host's side is src/ops/matmul/hopper/hopper.c.
#pragma once

#include "matmul/hopper.cuh"

constexpr int K_SLABS = ceil_div<i64>(K, 64);

enum { FROZEN = 1, INPUTS_MAPPED = 2 };

// For the copy engine, if INPUTS_MAPPED. Its tiles are swizzled rows of 64 elements, and the
// weights have a map for each of WIDTHS numbers of rows.
struct Maps {
    TensorMap a, weights[WIDTHS * MATRICES];

    INLINE void prefetch() const {
#pragma unroll
        for (const TensorMap &map : weights)
            prefetch_map(map);
        prefetch_map(a);
    }
};

struct Inputs {
    const input *a, *weights[2];
};

// Has a few slabs of the weights brought to the L2, which is coherent, so the previous kernel may
// still be writing them. Plain addresses let this come well before the copy engine is ready.
template <int rows, int slabs, int threads>
INLINE void scout_weights(const Inputs &inputs, u32 first_row, u32 first_k) {
#pragma unroll
    for (u32 done = 0; done < rows * slabs; done += threads) {
        const u32 at = done + threadIdx.x;
        const u32 row = first_row + at / slabs, k = first_k + at % slabs * 64;
        if (at < rows * slabs && row < N && k < K)
#pragma unroll
            for (int i = 0; i < MATRICES; i++)
                asm volatile(
                    "prefetch.global.L2 [%0];" ::"l"(inputs.weights[i] + i64(row) * LDB + k));
    }
}

// Builds what the copy engine would, with `threads` threads and from any address: `a_rows` rows of
// A, then `width` rows of each weight matrix.
template <int a_rows, int width, int threads>
INLINE void gather_stage(char *stage, const Inputs &inputs, int m, i64 first_m, i64 first_n,
                         i64 first_k) {
#pragma unroll 1
    for (int piece = threadIdx.x % threads; piece < (a_rows + MATRICES * width) * 8;
         piece += threads) {
        const int line = piece / 8 - a_rows; // of the weights, or below 0 for A
        const i64 row = line < 0 ? first_m + piece / 8 : first_n + line % width;
        const i64 k = first_k + piece % 8 * 8;
        const input *weights = line < width ? inputs.weights[0] : inputs.weights[1];
        const input *from = line < 0 ? inputs.a + row * LDA : weights + row * LDB;
        const int valid = row < (line < 0 ? m : N) ? min(K - k, 8ll) : 0;
        *(uint4 *)(stage + swizzled(piece * 16)) = gather8(from + k, valid);
    }
}

// A place in a ring, with the parity of the barrier phase that belongs to it.
template <int stages> struct Cursor {
    int stage = 0;
    u32 parity = 0;

    INLINE void advance() {
        if (++stage == stages)
            stage = 0, parity ^= 1;
    }
};
