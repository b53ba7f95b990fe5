// Dense weights in the stages of ampere_mma.cu.
#pragma once

#include "matmul/mma_warps.cuh"

using WeightTile = Tile<input, B_KN ? TILE_K : WIDTH, B_KN ? WIDTH : TILE_K, LDB, B_KN>;

// The column of C's tile whose sums a warp has at `slot`.
INLINE u32 column_in(u32 slot) {
    return WeightTile::row_in(slot);
}

struct WeightCopy : TileCopy<WeightTile, THREADS> {
    WeightCopy() = default;

    INLINE WeightCopy(WeightTile &to, const void *matrix, i64 column, i64 k, bool wanted)
        : TileCopy(to, (const input *)matrix, B_KN ? k : column, B_KN ? column : k, B_KN ? K : N,
                   B_KN ? N : K, wanted) {
    }
};

// Calls between(i, count) for each i below a count of its own, spread over its work.
template <class Between>
INLINE void multiply(Accumulators &accumulators, const TileOfA &a,
                     const WeightTile (&weights)[MATRICES], Corner corner, u32, Between between) {
    constexpr int STEPS = WARP_K / 16;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        const u32 k = corner.k + step * 16;
        Fragments next;
        next.load_activations(a, corner.row, k);
#pragma unroll
        for (int unit = 0; unit < UNITS; unit++) {
            const WeightTile &tile = weights[unit / WARP_STRIPS];
            const u32 first = corner.strip * 16, further = unit % WARP_STRIPS * 16;
            next.weights[unit] =
                B_KN ? tile.slice<16>(k).four<ACROSS_FIRST>(0, first + further)
                     : tile.slice<WARP_STRIPS * 16>(first).four<DOWN_FIRST>(further, k);
        }
        accumulators.add(next);
        between(step, STEPS);
    }
}
