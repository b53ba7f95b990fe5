#include "ops/matmul/hopper/wgmma_settings.h"

#include "base/error.h"
#include "base/util.h"

enum { STAGING_PAD = 8, BARRIER_BYTES = 8 };

/* It takes registers for two tiles. A small tile's steps are so short that the loop's own
 * instructions would count for more. */
bool wgmma_defers_stores(const matmul_problem *problem, const int32_t *s) {
    const int32_t size = wgmma_warpgroups(s) * wgmma_across(s);
    return size > 256 && size <= 512 && s[SPLIT] == 1 && problem->out_dtype != LATHE_F32;
}

/* Only a whole warpgroup can give up registers, which the others need for large tiles. */
int32_t wgmma_feeders(const int32_t *s) {
    const bool crowded = wgmma_warpgroups(s) == 3
                             ? wgmma_across(s) > 80
                             : wgmma_warpgroups(s) == 2 && wgmma_across(s) > 160 && s[SPLIT] == 1;
    return crowded ? 128 : 32;
}

static int32_t stage_bytes(const int32_t *s) {
    return (s[TILE_M] + s[TILE_N]) * SLAB_ROW_BYTES;
}

/* Each warp has a staging area and a barrier. */
static int32_t warp_bytes(const matmul_problem *problem, const int32_t *s, int32_t staged) {
    const int32_t elements =
        s[TRANSPOSED] ? staged * (16 + STAGING_PAD) : 16 * (staged + STAGING_PAD);
    return 4 * wgmma_warpgroups(s) *
           (elements * (problem->out_dtype == LATHE_F32 ? 4 : 2) + BARRIER_BYTES);
}

int32_t wgmma_most_stages(const matmul_problem *problem, const int32_t *s, int32_t staged) {
    const int32_t room = WHOLE_SM_BYTES - warp_bytes(problem, s, staged);
    return MIN(room / (stage_bytes(s) + 2 * BARRIER_BYTES), WGMMA_MOST_STAGES);
}

/* A line of the cache for each row. Transposed, rows are short and many, and so are their pads. */
int32_t wgmma_most_staged(const matmul_problem *problem, const int32_t *s) {
    const int32_t most = problem->out_dtype == LATHE_F32 ? 32 : s[TRANSPOSED] ? 48 : 64;
    return MIN(ROUND_UP(wgmma_owned(problem, s), 16), most);
}

int32_t wgmma_staged(const matmul_problem *problem, const int32_t *s) {
    int32_t staged = wgmma_most_staged(problem, s);
    while (staged > WGMMA_LEAST_STAGED && wgmma_most_stages(problem, s, staged) < s[STAGES])
        staged = staged > 32 ? 32 : WGMMA_LEAST_STAGED;
    return staged;
}

int32_t wgmma_shared_bytes(const matmul_problem *problem, const int32_t *s) {
    return s[STAGES] * (stage_bytes(s) + 2 * BARRIER_BYTES) +
           warp_bytes(problem, s, wgmma_staged(problem, s));
}

bool wgmma_ring_holds_trade(const int32_t *s) {
    const int32_t owned_sums = wgmma_warpgroups(s) * 64 * wgmma_across(s) / s[SPLIT];
    return owned_sums * (s[SPLIT] - 1) * (int32_t)sizeof(float) <= s[STAGES] * stage_bytes(s);
}

static lathe_status check_ranges(const int32_t *s) {
    if (s[STAGES] < 2 || s[STAGES] > WGMMA_MOST_STAGES ||
        !is_power_of_two_within(s[CLUSTER_M], 1, 4) ||
        !is_power_of_two_within(s[CLUSTER_N], 1, 4) || s[SPLIT] < 1 || s[SPLIT] > 8 ||
        wgmma_cluster_size(s) > 8 || s[AHEAD] < 0 || s[AHEAD] > s[STAGES] || s[TRANSPOSED] < 0 ||
        s[TRANSPOSED] > 1)
        return FAIL(LATHE_ERROR_INVALID,
                    "its settings are a tile's rows and columns, stages (2 to 16), a cluster's "
                    "tiles along M and N (1, 2 or 4), the split of K (at most 8 blocks a cluster), "
                    "the stages loaded early (0 to all), and 1 to transpose the tile");
    return LATHE_OK;
}

static lathe_status check_tile(const matmul_problem *problem, const int32_t *s) {
    if (s[TRANSPOSED] && problem->gated)
        return FAIL(LATHE_ERROR_INVALID, "a transposed tile has no gated form");
    const int32_t down = wgmma_down(s), across = wgmma_across(s);
    const bool whole_warpgroups = down >= 64 && down <= WGMMA_MOST_DOWN && down % 64 == 0;
    if (!whole_warpgroups && (s[TRANSPOSED] || down != 32))
        return FAIL(LATHE_ERROR_INVALID, "%s 64, 128 or 192",
                    s[TRANSPOSED] ? "a transposed tile's columns must be"
                                  : "a tile's rows must be 32,");
    const int32_t step = wgmma_across_step(problem, s);
    if (across < WGMMA_LEAST_ACROSS || across > wgmma_most_across(s) || across % step)
        return FAIL(LATHE_ERROR_INVALID, "this tile's %s must be a multiple of %d, from %d to %d",
                    s[TRANSPOSED] ? "rows" : "columns", step, WGMMA_LEAST_ACROSS,
                    wgmma_most_across(s));
    return LATHE_OK;
}

lathe_status wgmma_check_settings(const lathe_device_info *device, const matmul_problem *problem,
                                  const int32_t *s) {
    TRY(check_ranges(s));
    TRY(check_tile(problem, s));
    if (s[SPLIT] > CEIL_DIV(problem->k, SLAB))
        return FAIL(LATHE_ERROR_INVALID, "K = %lld is too short to split %d ways",
                    (long long)problem->k, s[SPLIT]);
    if (!wgmma_ring_holds_trade(s))
        return FAIL(LATHE_ERROR_INVALID, "%d stages cannot hold the partial sums of this split",
                    s[STAGES]);
    const int32_t bytes = wgmma_shared_bytes(problem, s);
    if ((uint64_t)bytes > device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID, "it needs %d bytes of shared memory, and a block has %llu",
                    bytes, (unsigned long long)device->max_shared_bytes);
    return LATHE_OK;
}
