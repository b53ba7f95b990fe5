/* How hopper-wgmma's settings cut C into tiles; the device's side is
 * kernels/cuda/matmul/wgmma/scheduler.cuh.
 */
#pragma once

#include "ops/matmul/hopper/wgmma_settings.h"

/* The kernel's argument. Tiles and their rows and columns are counted in whole clusters, or with
 * STRADDLE in blocks; an odd count then gains a tile that lies outside C. */
typedef struct wgmma_tiling {
    uint32_t tiles, rows;
    uint32_t stripe_bits;
    uint32_t last_top, wide_columns;
    uint32_t inverse_height;
} wgmma_tiling;

/* A call to be tiled. */
typedef struct wgmma_work {
    const lathe_device_info *device;
    const matmul_problem *problem;
    int64_t m;
    const int32_t *settings;
} wgmma_work;

/* Whether groups have so many rows that their last tiles waste little. */
static inline bool wgmma_has_tall_groups(wgmma_work work) {
    return work.problem->groups && likely_rows(work.problem, work.m) > 768;
}

/* Tiles that the device works on at once. */
int64_t wgmma_room(wgmma_work work);

/* The most rows of tiles that are worked on at once. */
int64_t wgmma_wave_height(wgmma_work work);

/* Tiles, if none is narrow. The functions below need at most wgmma_most_tiles(). */
int64_t wgmma_wide_tiles(wgmma_work work);
int32_t wgmma_most_tiles(const int32_t *settings);

/* The least value in place of TILE_N with which the last wave still reaches N. */
int32_t wgmma_narrow_n(wgmma_work work);

/* Uses narrow tiles only if they shorten the last wave. */
wgmma_tiling wgmma_tile(wgmma_work work, int32_t narrow_n);

/* Clusters to launch. */
uint32_t wgmma_clusters(wgmma_work work, wgmma_tiling tiling);
