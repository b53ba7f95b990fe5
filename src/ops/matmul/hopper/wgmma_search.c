#include "ops/matmul/hopper/wgmma_search.h"

#include "base/util.h"
#include "ops/matmul/hopper/wgmma_cost.h"

enum { PROPOSALS = 14 };

typedef struct search {
    wgmma_work work;
    matmul_settings *best;
    double costs[PROPOSALS + 1];
    size_t count;
} search;

static void enter(search *all, matmul_settings settings, double cost) {
    size_t at = all->count;
    for (; at && cost < all->costs[at - 1]; at--)
        all->costs[at] = all->costs[at - 1], all->best[at] = all->best[at - 1];
    all->costs[at] = cost, all->best[at] = settings;
    all->count = MIN(all->count + 1, PROPOSALS);
}

/* No cluster may reach past A, and a transposed tile is no taller than its count of rows needs.
 * Plain tiles are stored faster, so they keep the heights 64 and 128. */
static bool fits_m(wgmma_work work) {
    const int32_t *s = work.settings;
    const int64_t rows = CEIL_DIV(work.m, s[TILE_M]);
    if (rows % s[CLUSTER_M])
        return false;
    if (!s[TRANSPOSED])
        return true;
    const int32_t shorter = s[TILE_M] - wgmma_across_step(work.problem, s);
    const bool left_to_plain = s[TILE_M] == 64 || s[TILE_M] == 128;
    return !left_to_plain && (shorter < WGMMA_LEAST_ACROSS || shorter * rows < work.m);
}

/* With few rows the weights come from memory, and an early start pays; with more, a long one only
 * stands in the way of the first tile of A. */
static int32_t stages_ahead(int64_t m, int32_t stages) {
    return m <= 208 ? stages * 3 / 4 : 2;
}

/* A deeper ring may fit if less is staged. */
static void enter_rings(search *all, matmul_settings settings) {
    int32_t *s = settings.values;
    wgmma_work work = all->work;
    work.settings = s;
    const int32_t deepest = wgmma_most_stages(work.problem, s, WGMMA_LEAST_STAGED);
    s[STAGES] = wgmma_most_stages(work.problem, s, wgmma_most_staged(work.problem, s));
    for (; s[STAGES] <= deepest; s[STAGES]++) {
        s[AHEAD] = stages_ahead(work.m, s[STAGES]);
        if (wgmma_ring_holds_trade(s))
            enter(all, settings, wgmma_cost(work));
    }
}

/* Enters every length across for the rest of these settings. */
static void enter_tiles(search *all, matmul_settings settings) {
    int32_t *s = settings.values, *across = &s[s[TRANSPOSED] ? TILE_M : TILE_N];
    wgmma_work work = all->work;
    work.settings = s;
    const int32_t step = wgmma_across_step(work.problem, s);
    for (*across = MAX(step, WGMMA_LEAST_ACROSS); *across <= wgmma_most_across(s); *across += step)
        if (fits_m(work))
            enter_rings(all, settings);
}

static void enter_cluster(search *all, matmul_settings cluster) {
    const int64_t m = all->work.m;
    for (int32_t down = 64; down <= WGMMA_MOST_DOWN; down += 64) {
        matmul_settings plain = cluster, transposed = cluster;
        plain.values[TILE_M] = m <= 32 ? 32 : down;
        if (down - 64 < m)
            enter_tiles(all, plain);
        transposed.values[TILE_N] = down, transposed.values[TRANSPOSED] = 1;
        if (!all->work.problem->gated)
            enter_tiles(all, transposed);
    }
}

size_t wgmma_propose(const lathe_device_info *device, const matmul_problem *problem,
                     matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]) {
    static const struct {
        int32_t along_m, along_n, split;
    } clusters[] = {{1, 1, 1}, {2, 1, 1}, {4, 1, 1}, {1, 2, 1}, {1, 4, 1}, {1, 1, 2},
                    {2, 1, 2}, {4, 1, 2}, {1, 1, 4}, {2, 1, 4}, {1, 1, 8}};
    search all = {.work = {device, problem, band.max_m, NULL}, .best = proposals};
    for (size_t i = 0; i < COUNT_OF(clusters); i++)
        if (clusters[i].split <= CEIL_DIV(problem->k, SLAB))
            enter_cluster(&all, (matmul_settings){{[CLUSTER_M] = clusters[i].along_m,
                                                   [CLUSTER_N] = clusters[i].along_n,
                                                   [SPLIT] = clusters[i].split}});
    return all.count;
}
