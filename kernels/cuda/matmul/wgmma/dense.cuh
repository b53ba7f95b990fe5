// Dense weights in the stages of hopper_wgmma.cu: swizzled rows behind A's, B's and then the
// gate's.
#pragma once

#include "arch/wgmma.cuh"
#include "matmul/wgmma/scheduler.cuh"

USE_WGMMA_WIDTH(ACROSS);
#if WIDTHS > 1
USE_WGMMA_WIDTH(NARROW_N);
#endif

using StageInputs = Inputs;
using StageMaps = Maps<WIDTHS>;

constexpr int WEIGHT_BYTES = TILE_N * 128; // in a stage
// Starting a step before the last has ended holds a stage back, which only a deep ring can spare.
constexpr bool OVERLAP = STAGES > 3;

INLINE u32 weight_bytes(const TileScheduler &tile) {
    return MATRICES * tile.width() * 128;
}

INLINE void tma_load_weights(u32 to, const StageMaps &maps, const TileScheduler &tile, int k,
                             Mbarrier &full, u64 policy) {
    const int part = tile.width() / CLUSTER_M;
    const u16 same_columns = ((1 << CLUSTER_M) - 1) << (tile.rank - tile.rank_m);
#pragma unroll
    for (int i = 0; i < MATRICES; i++) {
        const TensorMap &map = maps.weights[tile.narrow * MATRICES + i];
        auto address = [&](int row) { return to + (i * tile.width() + row) * 128; };
        if (const int row = tile.rank_m * part; tile.shares_weights) {
            load_box<STRIDE_B, (CLUSTER_M > 1)>(address(row), map, k, tile.column + row,
                                                tile.product, full, policy, same_columns);
        } else {
            tma_load(address(0), map, k, tile.column, full, policy);
            tma_load(address(part), map, k, tile.column + part, full, policy);
        }
    }
}

INLINE void prefetch_first_weights(const Inputs &inputs, const TileScheduler &tile) {
    constexpr int ROWS = WIDTH / CLUSTER_M;
    prefetch_weights_l2<ROWS, ROWS <= 32 ? 4 : 2, THREADS>(inputs, tile.column + tile.rank_m * ROWS,
                                                           tile.k_of(0), threadIdx.x);
}

template <int in_flight>
INLINE void gather_step(char *stage, const Inputs &inputs, const TileScheduler &tile, int step) {
    if (!CAN_MAP && AHEAD > 0 && step + AHEAD < tile.steps)
        prefetch_weights_l2<WIDTH, 1, THREADS>(inputs, tile.column, tile.k_of(step + AHEAD),
                                               threadIdx.x);
    gather_stage<TILE_M, WIDTH, THREADS, in_flight>(stage, inputs, tile.m, tile.row, tile.column,
                                                    tile.k_of(step));
}

struct KeptScales {}; // dense weights have none

// Starts multiplying the stage at `offset` in the ring.
template <int across>
INLINE void start_stage(Sums &sums, int warp, const char *ring, u32 offset, int, bool accumulate,
                        KeptScales &) {
    const u32 a = wgmma_place(ring) + offset / 16, weights = a + A_BYTES / 16;
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < (TRANSPOSED ? MATRICES : 1); i++)
        Wgmma<input, across>::from_shared(sums + i * (ACROSS / 2),
                                          (TRANSPOSED ? weights + i * (WIDTH * 128 / 16) : a) +
                                              warp / 4 * (64 * 128 / 16),
                                          TRANSPOSED ? a : weights, accumulate);
    wgmma_commit();
}

INLINE void scale_rows(Sums &, const Inputs &, const TileScheduler &, int) {
}
