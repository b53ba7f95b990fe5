#include "ops/matmul/cublaslt/ranking.h"

#include "base/util.h"
#include "ops/matmul/cublaslt/library.h"
#include "ops/matmul/hopper/hopper.h"

/* The library numbers these first, from 1. */
static const lt_extents oldest_tiles[] = {
    {8, 8},    {8, 16},   {16, 8},   {8, 32},    {16, 16},   {32, 8},    {8, 64},    {16, 32},
    {32, 16},  {64, 8},   {32, 32},  {32, 64},   {64, 32},   {32, 128},  {64, 64},   {128, 32},
    {64, 128}, {128, 64}, {64, 256}, {128, 128}, {256, 64},  {64, 512},  {128, 256}, {256, 128},
    {512, 64}, {64, 96},  {96, 64},  {96, 128},  {128, 160}, {160, 128}, {192, 128}, {128, 192},
    {128, 96}, {32, 256}, {256, 32}, {8, 128}};

static bool is_oldest(lt_extents tile) {
    for (size_t i = 0; i < COUNT_OF(oldest_tiles); i++)
        if (oldest_tiles[i].n == tile.n && oldest_tiles[i].m == tile.m)
            return true;
    return false;
}

static bool is_in_first_series(lt_extents tile) {
    return tile.m % 64 == 0 && tile.n * tile.m <= 64 * 768 && !is_oldest(tile);
}

static bool is_in_second_series(lt_extents tile) {
    return tile.n % 64 == 0 && tile.n * tile.m <= 256 * 256 && !is_oldest(tile) &&
           !is_in_first_series(tile);
}

/* The 600 others follow in two series, each in the order of their extents. */
lt_extents cublaslt_tile(uint32_t number) {
    if (number <= COUNT_OF(oldest_tiles))
        return number ? oldest_tiles[number - 1] : (lt_extents){0};
    uint32_t next = COUNT_OF(oldest_tiles) + 1;
    for (lt_extents it = {8, 64}; it.n <= 768; it.n += 8)
        for (it.m = 64; it.m <= 768; it.m += 64)
            if (is_in_first_series(it) && next++ == number)
                return it;
    for (lt_extents it = {64, 8}; it.n <= 768; it.n += 64)
        for (it.m = 8; it.m <= 768; it.m += 8)
            if (is_in_second_series(it) && next++ == number)
                return it;
    return (lt_extents){0};
}

lt_extents cublaslt_cluster(uint32_t number) {
    static const lt_extents clusters[] = {[2] = {1, 1}, {2, 1}, {4, 1}, {1, 2},
                                          {2, 2},       {4, 2}, {1, 4}, {2, 4}};
    return number < COUNT_OF(clusters) ? clusters[number] : (lt_extents){0};
}

/* Clock cycles, fitted to an H100's times: for a row of 64 that leaves the L2, and that reaches one
 * SM; for a split of K, and for each partial sum; and for any call. */
static const double ROW_SENT = 0.0194, ROW_RECEIVED = 1.35, SPLIT = 2800, PARTIAL_SUM = 0.0046,
                    CALL = 4800;
static const double MEMORY_BYTES_A_CYCLE = 1900;

/* The library's own order counts for this much. */
static const double CHALLENGER_HANDICAP = 1.02;

/* The L2 merges many of the loads that a cluster would have shared anyway. */
static double share_sent(int32_t cluster) {
    return cluster == 1 ? 1 : cluster == 2 ? 0.77 : 0.59;
}

/* 0 for an algorithm that it does not know. */
static double expected_cycles(const plan_task *task, const lt_algorithm *algorithm) {
    uint32_t tile_number = 0;
    uint16_t cluster_number = 0;
    int32_t split = 1;
    size_t written;
    cublaslt.algorithm_get(algorithm, LT_CONFIG_TILE, &tile_number, sizeof tile_number, &written);
    cublaslt.algorithm_get(algorithm, LT_CONFIG_CLUSTER, &cluster_number, sizeof cluster_number,
                           &written);
    cublaslt.algorithm_get(algorithm, LT_CONFIG_SPLIT_K, &split, sizeof split, &written);
    const lt_extents tile = cublaslt_tile(tile_number), cluster = cublaslt_cluster(cluster_number);
    if (!tile.n || !cluster.n || split < 1)
        return 0;

    const matmul_problem *p = task->problem;
    const int64_t m = task->band.max_m, steps = CEIL_DIV(p->k, (int64_t)SLAB * split);
    const int64_t columns = CEIL_DIV(p->n, (int64_t)tile.n * cluster.n),
                  rows = CEIL_DIV(m, (int64_t)tile.m * cluster.m);
    const int64_t clusters = columns * rows * split;
    const int64_t waves =
        CEIL_DIV(clusters, hopper_cluster_room(task->device, cluster.n * cluster.m));
    const double on_an_sm = (double)waves * (double)steps *
                            MAX(tile.n * tile.m / 32.0, (tile.n + tile.m) * ROW_RECEIVED);
    const double from_the_l2 =
        (double)clusters * cluster.n * cluster.m * (double)steps * ROW_SENT *
        (tile.n * share_sent(cluster.m) + (double)MIN(tile.m, m) * share_sent(cluster.n));
    const double from_memory = (double)p->n * (double)p->k * 2 / MEMORY_BYTES_A_CYCLE;
    return slower(slower(on_an_sm, from_the_l2), from_memory) + CALL +
           (split > 1 ? SPLIT + PARTIAL_SUM * split * (double)m * (double)p->n : 0);
}

void cublaslt_rerank(const plan_task *task, lt_candidate *candidates, int count) {
    const matmul_problem *problem = task->problem;
    if (count < 2 || task->device->compute_capability != 90 || problem->dtype == LATHE_F32 ||
        problem->batch || !cublaslt.algorithm_get)
        return;
    int best = 0;
    double to_beat = expected_cycles(task, &candidates->algorithm) / CHALLENGER_HANDICAP;
    for (int i = 1; i < count; i++) {
        const double cycles = expected_cycles(task, &candidates[i].algorithm);
        if (cycles > 0 && cycles < to_beat)
            best = i, to_beat = cycles;
    }
    const lt_candidate first = candidates[0];
    candidates[0] = candidates[best];
    candidates[best] = first;
}
