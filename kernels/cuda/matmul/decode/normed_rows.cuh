// The RMS norm inside the Hopper decode kernels. Every block norms all of A's few rows for itself,
// which is quicker than a launch that does it once. The host's side is in
// src/ops/matmul/hopper/fused_norm.h. NORM_ROWS is the largest M, or 0 if the norm is not fused.
#pragma once

#include "arch/mma.cuh"
#include "matmul/decode/outputs.cuh"

// A kernel's argument.
struct Norm {
    const input *weight;
    float epsilon;

    // It has left the L2 since the model's last step.
    INLINE void prefetch() const {
        for (int k = threadIdx.x * 64; k < K && NORM_ROWS; k += THREADS * 64)
            prefetch_l2(weight + k);
    }
};

struct NormedRows {
    static constexpr int COUNT = NORM_ROWS ? NORM_ROWS : 1;
    static constexpr int LENGTH = NORM_ROWS ? ceil_div<i64>(K, 256) * 256 : 256; // zeros follow K
    static constexpr int TURNS = ceil_div(LENGTH, THREADS * 8);

    alignas(16) input rows[COUNT][LENGTH + 8]; // the extra keeps rows apart in the banks
    float squares[COUNT][WARPS];

    // They follow a kernel's own shared memory and the deliveries of a split.
    template <class Shared, class Delivery> static INLINE NormedRows &behind(char *memory) {
        constexpr int taken = sizeof(Shared) + (SPLIT - 1) * sizeof(Delivery);
        return *(NormedRows *)(memory + ceil_div(taken, 16) * 16);
    }

    // A thread's part of a row, eight elements a turn.
    struct Part {
        u32 pairs[TURNS][4];

        INLINE void load(const input *row, bool exists) {
            const bool in_vectors = K % 8 == 0 && is_aligned(row);
#pragma unroll
            for (int turn = 0; turn < TURNS && in_vectors; turn++)
                (uint4 &)pairs[turn] =
                    load_if(exists && k_of(turn) < K, (const uint4 *)(row + k_of(turn)));
#pragma unroll
            for (int turn = 0; turn < TURNS && !in_vectors; turn++)
                (uint4 &)pairs[turn] =
                    UnalignedLoad(row + k_of(turn), exists ? min(K - k_of(turn), 8) : 0).get();
        }
    };

    static INLINE int k_of(int turn) {
        return (turn * THREADS + threadIdx.x) * 8;
    }

    // For all the consumer warps.
    INLINE void fill(const input *a, int m, Norm norm) {
        Part weights, parts[COUNT];
#pragma unroll
        for (int row = 0; row < COUNT; row++)
            parts[row].load(a + row * i64(LDA), row < m);
        weights.load(norm.weight, true);
#pragma unroll
        for (int row = 0; row < COUNT; row++)
            if (const float sum = squares_of_warp(parts[row]); threadIdx.x % 32 == 0)
                squares[row][threadIdx.x / 32] = sum;
        sync_first<THREADS>();
#pragma unroll
        for (int row = 0; row < COUNT; row++) {
            float sum = 0;
#pragma unroll
            for (const float part : squares[row])
                sum += part;
            store(row, parts[row], rsqrtf(fmaf(sum, 1.0f / K, norm.epsilon)), weights);
        }
        sync_first<THREADS>();
    }

    static INLINE float squares_of_warp(const Part &part) {
        float2 sums = {};
#pragma unroll
        for (int i = 0; i < TURNS * 4; i++) {
            const float2 two = widen_pair<input>(part.pairs[i / 4][i % 4]);
            sums = {fmaf(two.x, two.x, sums.x), fmaf(two.y, two.y, sums.y)};
        }
        float sum = sums.x + sums.y;
#pragma unroll
        for (int distance = 16; distance > 0; distance /= 2)
            sum += __shfl_xor_sync(~0u, sum, distance);
        return sum;
    }

    INLINE void store(int row, const Part &part, float scale, const Part &weights) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            alignas(16) u32 pairs[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float2 x = widen_pair<input>(part.pairs[turn][i]),
                             weight = widen_pair<input>(weights.pairs[turn][i]);
                pairs[i] = narrow_pair<input>(x.x * scale * weight.x, x.y * scale * weight.y);
            }
            if (k_of(turn) < LENGTH)
                (uint4 &)rows[row][k_of(turn)] = (uint4 &)pairs;
        }
    }

    // For ldmatrix. The rows repeat.
    INLINE u32 address(u32 row, u32 k) const {
        return shared_address(&rows[row % COUNT][k]);
    }
};
