// How the warps of ampere_mma.cu divide a block's tile.
#pragma once

#include "arch/tile.cuh"
#include "matmul/problem.cuh"

constexpr int WARPS = WARPS_M * WARPS_N * WARPS_K, THREADS = WARPS * 32;
constexpr int WIDTH = TILE_N / MATRICES; // columns of C a block
constexpr int WARP_M = TILE_M / WARPS_M, WARP_K = TILE_K / WARPS_K;

// A warp's rows of A go by eights, and its rows of each weight matrix by strips of 16.
constexpr int M_TILES = ceil_div(WARP_M, 8), WARP_STRIPS = WIDTH / WARPS_N / 16;
constexpr int UNITS = MATRICES * WARP_STRIPS;

using TileOfA = Tile<input, TILE_M, TILE_K, LDA>;

// This warp's corner in the tile.
struct Corner {
    u32 warp = threadIdx.x / 32;
    u32 row = warp % WARPS_M * WARP_M;
    u32 strip = warp / WARPS_M % WARPS_N * WARP_STRIPS;
    u32 layer = WARPS_K > 1 ? warp / (WARPS_M * WARPS_N) : 0;
    u32 k = layer * WARP_K;
};

// A warp's operands for 16 of K.
struct Fragments {
    uint4 activations[ceil_div(M_TILES, 2)]; // of two tiles each
    uint4 weights[UNITS];

    INLINE void load_activations(const TileOfA &a, u32 row, u32 k) {
#pragma unroll
        for (int tile = 0; tile < M_TILES; tile += 2)
            activations[tile / 2] = a.slice<WARP_M>(row).four<ACROSS_FIRST>(tile * 8, k);
    }
};

struct Accumulators {
    // Fragments wait a step for their turn. So after a barrier, the tensor cores have work while
    // the first loads come.
    static constexpr bool DELAYS = WARP_M > 16;

    float sums[UNITS][M_TILES][4] = {};
    Fragments waiting = {};

    INLINE void add(const Fragments &next) {
        add_now(DELAYS ? waiting : next);
        waiting = next;
    }

    INLINE void finish() {
        if (DELAYS)
            add_now(waiting);
    }

    INLINE void add_now(const Fragments &it) {
#pragma unroll
        for (int i = 0; i < UNITS * M_TILES; i++) {
            const int unit = i / M_TILES, tile = i % M_TILES;
            const uint4 two = it.activations[tile / 2];
            mma<input>(sums[unit][tile], it.weights[unit], tile % 2 ? two.z : two.x,
                       tile % 2 ? two.w : two.y);
        }
    }
};
