/* The family of kernels/cuda/hopper_wgmma.cu, which explains the settings. */
#include "base/error.h"
#include "base/util.h"
#include "matmul/hopper.h"

#include <string.h>

enum { TILE_M, TILE_N, STAGES, CLUSTER_M, CLUSTER_N, SPLIT, LEAD, AHEAD };
enum { MOST_STAGES = 16, PROPOSALS = 12, SMALL_WEIGHTS = 6 << 20 };

static int32_t warpgroups(const int32_t *s) {
    return CEIL_DIV(s[TILE_M], 64);
}

static int32_t cluster_size(const int32_t *s) {
    return s[CLUSTER_M] * s[CLUSTER_N] * s[SPLIT];
}

/* Columns of C in a tile. */
static int32_t width(const matmul_problem *problem, const int32_t *s) {
    return s[TILE_N] / weight_matrices(problem);
}

/* Tiles of C, counted in whole clusters. */
static int64_t cluster_tiles(const matmul_problem *problem, int64_t m, const int32_t *s) {
    return CEIL_DIV(m, s[TILE_M] * s[CLUSTER_M]) *
           CEIL_DIV(problem->n, width(problem, s) * s[CLUSTER_N]);
}

static int32_t ring_bytes(const int32_t *s) {
    return s[STAGES] * (s[TILE_M] + s[TILE_N]) * SLAB_ROW_BYTES;
}

/* The columns on their way to C at a time: the largest even part of a block's that fits a row of
 * 256 bytes. */
static int32_t staged_columns(const matmul_problem *problem, const int32_t *s) {
    const int32_t owned = width(problem, s) / s[SPLIT];
    int32_t staged = MIN(owned, 256 / (int32_t)lathe_dtype_size(problem->out_dtype));
    while (owned % staged)
        staged -= 16;
    return staged;
}

static int32_t staged_row_bytes(const matmul_problem *problem, const int32_t *s) {
    return staged_columns(problem, s) * (int32_t)lathe_dtype_size(problem->out_dtype);
}

static int32_t shared_bytes(const matmul_problem *problem, const int32_t *s) {
    const int32_t barriers = (2 * s[STAGES] + 4 * warpgroups(s)) * 8;
    return ring_bytes(s) + s[TILE_M] * staged_row_bytes(problem, s) + barriers;
}

static bool is_one_or_two(int32_t value) {
    return value == 1 || value == 2;
}

/* Roughly the clock cycles that a call takes, for ranking tiles. A step takes as long as the
 * slowest of the tensor cores, the SM's 64 bytes a cycle from the L2, and the loop's own latency.
 */
static double estimate(const lathe_device_info *device, const matmul_problem *problem, int64_t m,
                       const int32_t *s) {
    /* Clusters of four fit on only nine SMs in ten. */
    const int64_t usable = device->compute_units * (cluster_size(s) > 2 ? 10 : 11) / 11;
    const int64_t tiles = cluster_tiles(problem, m, s), room = MAX(1, usable / cluster_size(s));
    /* A long call runs at the power limit, where the SMs idle in its last wave speed up the rest.
     */
    const int64_t whole = CEIL_DIV(tiles, room);
    const double waves =
        whole <= 4 ? (double)whole : ((double)whole + (double)tiles / (double)room) / 2;
    const int64_t steps = CEIL_DIV(problem->k, SLAB * s[SPLIT]);
    const int32_t multiplying = warpgroups(s) * s[TILE_N] * 2;
    const int32_t loading = (s[TILE_M] + s[TILE_N]) * 2;
    const int32_t step = MAX(MAX(multiplying, loading), 230) + loading / 8;
    const int32_t trading = s[SPLIT] > 1 ? (500 + multiplying) * (2 + 2 * s[SPLIT]) : 0;
    /* A small product that leaves half the SMs free lets the next call start up on those. */
    const bool overlaps = problem->n * problem->k <= SMALL_WEIGHTS &&
                          tiles * cluster_size(s) * 2 <= device->compute_units;
    return waves * (double)(steps * step + 1000 + s[TILE_N] * 4 + trading) + (overlaps ? 0 : 6000);
}

/* The deepest ring that fits. With one row of tiles the weights come from memory, and an early
 * start pays; with more, a long one only stands in the way of the first tile of A. */
static matmul_settings complete(const matmul_problem *problem, int64_t m, int32_t tile_m,
                                int32_t tile_n, int32_t split) {
    const bool shares_weights =
        split == 1 && CEIL_DIV(m, tile_m) % 2 == 0 && tile_m + tile_n >= 256;
    matmul_settings settings = {{tile_m, tile_n, MOST_STAGES, shares_weights ? 2 : 1, 1, split}};
    int32_t *s = settings.values;
    while (shared_bytes(problem, s) > WHOLE_SM_BYTES)
        s[STAGES]--;
    s[LEAD] = 2 * s[STAGES];
    s[AHEAD] = m <= tile_m ? s[STAGES] + 256 / tile_n : 2;
    return settings;
}

static size_t propose(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]) {
    const int64_t m = band.max_m;
    double costs[PROPOSALS + 1];
    size_t count = 0;
    for (int32_t tile_m = m <= 32 ? 32 : 64; tile_m <= 128 && tile_m < 2 * MAX(m, 32); tile_m *= 2)
        for (int32_t split = 1; split <= 4 && split <= CEIL_DIV(problem->k, SLAB); split *= 2) {
            const int32_t step = 16 * weight_matrices(problem) * split;
            for (int32_t tile_n = MAX(step, 32); tile_n <= 256; tile_n += step) {
                const matmul_settings settings = complete(problem, m, tile_m, tile_n, split);
                const double cost = estimate(device, problem, m, settings.values);
                size_t at = count;
                for (; at && cost < costs[at - 1]; at--)
                    costs[at] = costs[at - 1], proposals[at] = proposals[at - 1];
                costs[at] = cost, proposals[at] = settings;
                count = MIN(count + 1, PROPOSALS);
            }
        }
    for (int along = CLUSTER_M; along <= CLUSTER_N; along++, count++) {
        proposals[count] = proposals[0];
        proposals[count].values[CLUSTER_M] = 1;
        proposals[count].values[along] = 3 - proposals[0].values[along];
    }
    return count;
}

/* cuBLASLt starts and ends a little sooner, which decides a single wave of small tiles once M is
 * too large for the early loads to matter. */
static bool preferred(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band) {
    matmul_settings proposals[MATMUL_MAX_PROPOSALS];
    propose(device, problem, band, proposals);
    const int32_t *s = proposals->values;
    const int64_t blocks = cluster_tiles(problem, band.max_m, s) * cluster_size(s);
    const bool one_full_wave =
        blocks <= device->compute_units && 2 * blocks > device->compute_units;
    return hopper_can_map_inputs(problem) &&
           !(band.max_m > 128 && one_full_wave && s[TILE_N] <= 128);
}

static lathe_status source(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source) {
    const int32_t *s = settings->values;
    if ((s[TILE_M] != 32 && s[TILE_M] != 64 && s[TILE_M] != 128) || s[TILE_N] < 32 ||
        s[TILE_N] > 256 || s[STAGES] < 2 || s[STAGES] > MOST_STAGES ||
        !is_one_or_two(s[CLUSTER_M]) || !is_one_or_two(s[CLUSTER_N]) || s[SPLIT] < 1 ||
        s[SPLIT] > 8 || cluster_size(s) > 8 || s[LEAD] < 0 || s[LEAD] > 4096 || s[AHEAD] < 0 ||
        s[AHEAD] > 4096 || s[TILE_N] % (16 * weight_matrices(problem) * s[SPLIT]))
        return FAIL(LATHE_ERROR_INVALID,
                    "its settings are a tile's rows (32, 64 or 128) and columns (32 to 256, by 16 "
                    "times the split, twice that if gated), stages (2 to 16), a cluster's tiles "
                    "along M and N (1 or 2), the split of K (at most 8 blocks a cluster), and the "
                    "lead and the prefetch (0 to 4096 slabs)");
    if (s[SPLIT] > CEIL_DIV(problem->k, SLAB))
        return FAIL(LATHE_ERROR_INVALID, "K = %lld is too short to split %d ways",
                    (long long)problem->k, s[SPLIT]);
    const int32_t inbox = warpgroups(s) * 64 * s[TILE_N] / s[SPLIT] * (s[SPLIT] - 1) * 4;
    if ((uint64_t)shared_bytes(problem, s) > device->max_shared_bytes || inbox > ring_bytes(s))
        return FAIL(
            LATHE_ERROR_INVALID,
            "its ring of %d bytes must hold %d of partial sums, and fit in %llu with %d more",
            ring_bytes(s), inbox, (unsigned long long)device->max_shared_bytes,
            shared_bytes(problem, s) - ring_bytes(s));
    if (cluster_tiles(problem, band.max_m, s) > INT32_MAX / 64)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C has too many tiles: %lld",
                    (long long)cluster_tiles(problem, band.max_m, s));
    const bool paired =
        shared_bytes(problem, s) <= HALF_SM_BYTES && warpgroups(s) * s[TILE_N] <= 256;
    *source = (matmul_source){.path = "cuda/hopper_wgmma.cu",
                              .target = "sm_90a",
                              .defines = {{"TILE_M", s[TILE_M]},
                                          {"TILE_N", s[TILE_N]},
                                          {"STAGES", s[STAGES]},
                                          {"CLUSTER_M", s[CLUSTER_M]},
                                          {"CLUSTER_N", s[CLUSTER_N]},
                                          {"SPLIT", s[SPLIT]},
                                          {"LEAD", s[LEAD]},
                                          {"AHEAD", s[AHEAD]},
                                          {"STAGED", staged_columns(problem, s)},
                                          {"BLOCKS_PER_SM", paired ? 2 : 1}}};
    return LATHE_OK;
}

static lathe_status encode(const matmul_kernel *base, const matmul_call *call,
                           matmul_encoding *encoding) {
    const jit_kernel *kernel = (const jit_kernel *)base;
    const matmul_problem *problem = &kernel->problem;
    const int32_t *s = kernel->settings.values;

    /* The fewest clusters that need no more turns than the whole device would. */
    const int64_t tiles = cluster_tiles(problem, call->m, s);
    const int64_t room = MAX(1, (int64_t)kernel->device.compute_units / cluster_size(s));
    const int64_t clusters = s[SPLIT] > 1 ? tiles : CEIL_DIV(tiles, CEIL_DIV(tiles, room));

    const int32_t staged = staged_row_bytes(problem, s);
    const hopper_boxes boxes = {s[TILE_M] / s[CLUSTER_N], width(problem, s) / s[CLUSTER_M],
                                call->m > s[TILE_M], MIN(staged & -staged, 128)};
    return hopper_encode(encoding, kernel, call, boxes, (uint32_t)(clusters * cluster_size(s)),
                         cluster_size(s), warpgroups(s) * 128 + 32, shared_bytes(problem, s));
}

const matmul_family hopper_wgmma_family = {.name = "hopper-wgmma",
                                           .backend = LATHE_BACKEND_CUDA,
                                           .check = hopper_check,
                                           .preferred = preferred,
                                           .propose = propose,
                                           .source = source,
                                           .encode = encode};
