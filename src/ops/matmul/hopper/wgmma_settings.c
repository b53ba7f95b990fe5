#include "ops/matmul/hopper/wgmma_settings.h"

#include "base/error.h"
#include "base/util.h"

enum { STAGING_PAD = 8, BARRIER_BYTES = 8 };

const setting wgmma_settings[SETTING_COUNT] = {
    [TILE_M] = {"tile_m", 16, 256,
                .help = "a tile's rows: 32, or a multiple of 64, unless transposed", .multiple = 8},
    [TILE_N] = {"tile_n", 32, 256, .help = "a tile's columns: a multiple of 64 if transposed",
                .multiple = 8},
    [STAGES] = {"stages", 2, WGMMA_MOST_STAGES, .help = "depth of the pipeline in shared memory"},
    [CLUSTER_M] = {"cluster_m", 1, 4, .help = "a cluster's tiles along M, which share the weights",
                   .power_of_two = true},
    [CLUSTER_N] = {"cluster_n", 1, 4, .help = "a cluster's tiles along N, which share A",
                   .power_of_two = true},
    [SPLIT] = {"split_k", 1, 8, .help = "a cluster's blocks that divide K; it has up to 8 in all"},
    [AHEAD] = {"prefetch", 0, WGMMA_MOST_STAGES,
               .help = "stages of frozen weights loaded while the previous kernel runs"},
    [TRANSPOSED] = {"transposed", 0, 1, .help = "1 makes the weights wgmma's first operand"},
    [PARTS] = {"global_split_k", 1, 64,
               .help = "clusters that divide K, and add up through the workspace", .omitted = 1},
    [STRADDLE] =
        {"straddle", 0, 1,
         .help = "1 lets a cluster's two tiles lie in different columns, for an odd count of rows"},
};

/* It takes registers for two tiles, which quantised weights need for decoding and fp8 for partial
 * sums. A small tile's steps are so short that the loop's own instructions would count for more. */
bool wgmma_defers_stores(const matmul_problem *problem, const int32_t *s) {
    static const int32_t most_across[] = {0, 2 * WGMMA_MOST_GATED_ROWS, 168, 104};
    const int32_t groups = wgmma_warpgroups(s), across = wgmma_sums_across(problem, s);
    return !problem->form.codes && groups * across > 256 && across <= most_across[groups - 1] &&
           wgmma_slices(s) == 1 && problem->out_dtype != LATHE_F32 && has_aligned_rows(problem);
}

/* Only a whole warpgroup can give up registers, which the others need for large tiles, and to
 * decode quantised weights. */
int32_t wgmma_producers(const matmul_problem *problem, const int32_t *s) {
    const int32_t groups = wgmma_warpgroups(s), across = wgmma_sums_across(problem, s);
    const bool crowded = problem->form.codes
                             ? groups > 1 && across * groups > 192 + 64 * (groups == 2)
                         : groups >= 3 ? across > 80
                                       : groups == 2 && across > 160 && s[SPLIT] == 1;
    return crowded || (problem->a_codes && groups > 1) ? 128 : 32;
}

/* Only the first product of an expert block has a list, and it is gated. */
bool wgmma_can_pick_rows(const matmul_problem *problem, const int32_t *s) {
    return problem->groups && problem->gated && !problem->gather_lda && !problem->rms_norm &&
           has_aligned_rows(problem) && wgmma_cluster_size(s) == 1 &&
           wgmma_producers(problem, s) == 128;
}

/* A group's tiles are mostly a little short of the whole, and seldom under two thirds of it. */
int32_t wgmma_cut_across(const matmul_problem *problem, const int32_t *s, size_t cut) {
    const int32_t less[WGMMA_CUTS] = {8, 16, MAX(s[TILE_M] / 24 * 8, 24)};
    return wgmma_across(s) - (wgmma_cuts_tiles(problem, s) ? less[cut] : 0);
}

int32_t wgmma_gathered_at_once(const matmul_problem *problem, const int32_t *s) {
    static const int32_t registers[][2] = {{255, 255}, {168, 240}, {128, 160}, {96, 112}};
    const int32_t spare = registers[wgmma_warpgroups(s) - 1][wgmma_producers(problem, s) == 128] -
                          wgmma_sums_across(problem, s) / 2 - 48;
    return MAX(spare / 10, 1);
}

int32_t wgmma_weight_bytes(const matmul_problem *problem, const int32_t *s) {
    if (!problem->form.codes)
        return wgmma_weight_rows(problem, s) * SLAB_ROW_BYTES;
    const int32_t strips = s[TILE_N] / wgmma_matrices_across(problem, s) / STRIP_ROWS;
    const int32_t each = strips * hopper_slab(problem) / PIECE_DEPTH * piece_bytes(problem->form) +
                         ROUND_UP(strips * header_bytes(problem->form), 128);
    const bool a_scales = problem->a_codes && problem->a_scales == A_SCALES_GROUP;
    return ROUND_UP(weight_matrices(problem) * each + (a_scales ? s[TILE_M] * 4 : 0), 1024);
}

static int32_t stage_bytes(const matmul_problem *problem, const int32_t *s) {
    return s[TILE_M] * SLAB_ROW_BYTES + wgmma_weight_bytes(problem, s);
}

/* Each warp has a staging area and a barrier. Transposed, this is a little more than the kernel
 * uses, so that stored settings keep their meaning. */
static int32_t warp_bytes(const matmul_problem *problem, const int32_t *s, int32_t staged) {
    const int32_t elements =
        s[TRANSPOSED] ? staged * (16 + STAGING_PAD) : 16 * (staged + STAGING_PAD);
    return 4 * wgmma_warpgroups(s) *
           (elements * (problem->out_dtype == LATHE_F32 ? 4 : 2) + BARRIER_BYTES);
}

/* The kernel's ProductTable. */
static int32_t table_bytes(const matmul_problem *problem) {
    return problem->groups ? (int32_t)(problem->groups + 1) * 8 : 0;
}

int32_t wgmma_most_stages(const matmul_problem *problem, const int32_t *s, int32_t staged) {
    const int32_t room = WHOLE_SM_BYTES - warp_bytes(problem, s, staged) - table_bytes(problem);
    return MIN(room / (stage_bytes(problem, s) + 2 * BARRIER_BYTES), WGMMA_MOST_STAGES);
}

/* A line of the cache for each row. Transposed, a warpgroup's 64 columns make the line, and these
 * are its rows. */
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
    return s[STAGES] * (stage_bytes(problem, s) + 2 * BARRIER_BYTES) +
           warp_bytes(problem, s, wgmma_staged(problem, s)) + table_bytes(problem);
}

bool wgmma_ring_holds_sums(const matmul_problem *problem, const int32_t *s) {
    const int32_t owned_sums = wgmma_warpgroups(s) * 64 * wgmma_sums_across(problem, s) / s[SPLIT];
    return owned_sums * (s[SPLIT] - 1) * (int32_t)sizeof(float) <=
           s[STAGES] * stage_bytes(problem, s);
}

/* Taller tiles need the deeper ring. A call's own blocks crowd onto the same SMs if they have no
 * cluster, or if they are small and follow a second launch. */
bool wgmma_may_share_sm(const matmul_problem *problem, const int32_t *s) {
    return problem->form.codes && s[TILE_M] <= 64 && wgmma_cluster_size(s) > 1 &&
           (s[PARTS] == 1 || wgmma_warpgroups(s) > 2);
}

static lathe_status check_tile(const matmul_problem *problem, const int32_t *s) {
    if (problem->form.codes && !problem->a_codes && (!s[TRANSPOSED] || s[CLUSTER_M] > 1))
        return FAIL(LATHE_ERROR_INVALID, "quantised weights need transposed=1 and cluster_m=1");
    if (!problem->form.codes && !problem->groups && s[TRANSPOSED] && problem->gated)
        return FAIL(LATHE_ERROR_INVALID,
                    "a transposed tile has no gated form for dense weights, but in groups");
    const int32_t down = wgmma_down(s), across = wgmma_across(s);
    const bool whole_warpgroups = down >= 64 && down <= WGMMA_MOST_DOWN && down % 64 == 0;
    if (!whole_warpgroups && (s[TRANSPOSED] || down != 32))
        return FAIL(LATHE_ERROR_INVALID, "%s 64, 128, 192 or 256",
                    s[TRANSPOSED] ? "a transposed tile's columns must be"
                                  : "a tile's rows must be 32,");
    const int32_t step = wgmma_across_step(problem, s);
    if (across < wgmma_least_across(problem) || across > wgmma_most_across(problem, s) ||
        across % step)
        return FAIL(LATHE_ERROR_INVALID, "this tile's %s must be a multiple of %d, from %d to %d",
                    s[TRANSPOSED] ? "rows" : "columns", step, wgmma_least_across(problem),
                    wgmma_most_across(problem, s));
    return LATHE_OK;
}

lathe_status wgmma_check_settings(const lathe_device_info *device, const matmul_problem *problem,
                                  const int32_t *s) {
    if (wgmma_cluster_size(s) > 8)
        return FAIL(LATHE_ERROR_INVALID, "a cluster has at most 8 blocks, not %d",
                    wgmma_cluster_size(s));
    if (s[AHEAD] > s[STAGES])
        return FAIL(LATHE_ERROR_INVALID, "prefetch is %d, but there are only %d stages", s[AHEAD],
                    s[STAGES]);
    if (s[STRADDLE] && (s[CLUSTER_M] != 2 || s[CLUSTER_N] * wgmma_slices(s) != 1))
        return FAIL(LATHE_ERROR_INVALID,
                    "straddle needs cluster_m=2, cluster_n=1 and no split of K");
    if (has_products(problem) && (s[STRADDLE] || wgmma_slices(s) > 1))
        return FAIL(LATHE_ERROR_INVALID,
                    "a grouped or a batched matmul can neither straddle nor split K");
    if (wgmma_slices(s) > CEIL_DIV(problem->k, hopper_slab(problem)))
        return FAIL(LATHE_ERROR_INVALID, "K = %lld is too short to split %d ways",
                    (long long)problem->k, wgmma_slices(s));
    TRY(check_tile(problem, s));
    if (!wgmma_ring_holds_sums(problem, s))
        return FAIL(LATHE_ERROR_INVALID, "%d stages cannot hold the partial sums of this split",
                    s[STAGES]);
    const int32_t bytes = wgmma_shared_bytes(problem, s);
    if ((uint64_t)bytes > device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID, "it needs %d bytes of shared memory, and a block has %llu",
                    bytes, (unsigned long long)device->max_shared_bytes);
    return LATHE_OK;
}
