/* The constants are fitted to an H100's times for a dozen tilings of each of 127 shapes. */
#include "matmul/wgmma_cost.h"

#include "base/util.h"

#include <math.h>

/* Cycles a step: at least, for each row that reaches the SM, and for each that leaves the L2 when
 * all SMs are busy. */
static const double LEAST_STEP = 150, ROW_RECEIVED = 1.3, ROW_SENT = 3.2;

/* Cycles a tile, and for each of its elements: to finish it, and to trade its partial sums. */
static const double FINISH = 4500, FINISH_ELEMENT = 0.44, TRADE = 1000, TRADE_ELEMENT = 0.36;

static const double MEMORY_BYTES_A_CYCLE = 2200;

/* Cycles lost unless half the SMs are free for the next call to start up on. */
static const double START_UP = 910;

/* The slower of two things that go on at once, and a little more where they are close. */
static double slower(double a, double b) {
    double closeness = MIN(a, b) / MAX(a, b);
    for (int i = 0; i < 3; i++)
        closeness *= closeness;
    return MAX(a, b) * (1 + 0.1 * closeness);
}

typedef struct wave {
    double rows, columns; /* of clusters */
    double busy;          /* the share of the SMs */
} wave;

/* The part of its rows that the L2 sends for one block. Without a cluster to share them, loads are
 * merged only if many blocks make them. */
static double share_sent(int32_t cluster, double readers) {
    return cluster > 1 ? 1.0 / cluster : 1 / MIN(MAX(readers / 9.6, 1), 2.4);
}

static double step_cycles(const int32_t *s, int32_t tile_n, wave each) {
    const double multiplying = wgmma_warpgroups(s) * tile_n * 2;
    const double receiving = (s[TILE_M] + tile_n) * ROW_RECEIVED;
    const double rows_sent = s[TILE_M] * share_sent(s[CLUSTER_N], each.columns) +
                             tile_n * share_sent(s[CLUSTER_M], each.rows);
    return slower(slower(multiplying, receiving),
                  slower(rows_sent * ROW_SENT * each.busy, LEAST_STEP));
}

static double tile_cycles(wgmma_work work, int32_t tile_n, wave each) {
    const int32_t *s = work.settings;
    const int64_t steps = CEIL_DIV(work.problem->k, (int64_t)SLAB * s[SPLIT]);
    const double traded = (double)s[TILE_M] * tile_n * (s[SPLIT] - 1) / s[SPLIT];
    return (double)steps * step_cycles(s, tile_n, each) + FINISH +
           (s[SPLIT] > 1 ? TRADE + traded * TRADE_ELEMENT : 0);
}

/* Idle SMs leave the memory idle too, unless the next call fits on them. Weights that several
 * clusters ask for come more slowly. */
static double memory_cycles(const matmul_problem *problem, wave each) {
    const double bytes = (double)problem->n * (double)problem->k * weight_matrices(problem) * 2;
    const double idle = each.busy <= 0.5 ? 0.15 : 0.61 * (1 - each.busy);
    return bytes / MEMORY_BYTES_A_CYCLE * (1 + idle + (each.rows > 1 ? 0.67 : 0));
}

double wgmma_cost(wgmma_work work) {
    const int32_t *s = work.settings;
    const int64_t tiles = wgmma_wide_tiles(work), room = wgmma_room(work);
    if (tiles > WGMMA_MOST_TILES)
        return INFINITY;
    const int32_t narrow_n = wgmma_narrow_n(work);
    const wgmma_tiling tiling = wgmma_tile(work, narrow_n);
    const double clusters = (double)MIN(wgmma_clusters(work, tiling), room);
    const uint32_t rows = MIN(tiling.rows, WGMMA_WAVE_ROWS / (uint32_t)(s[TILE_M] * s[CLUSTER_M]));
    const wave each = {rows, MAX(1, clusters / rows),
                       clusters * wgmma_cluster_size(s) / work.device->compute_units};

    const int64_t wide_waves = CEIL_DIV(tiles, room) - 1;
    const double working = (double)wide_waves * tile_cycles(work, s[TILE_N], each) +
                           tile_cycles(work, narrow_n, each) +
                           FINISH_ELEMENT * s[TILE_M] * s[TILE_N] / s[SPLIT];
    return slower(working, memory_cycles(work.problem, each)) + (each.busy > 0.5 ? START_UP : 0);
}
