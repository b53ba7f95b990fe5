/* The family of kernels/cuda/hopper_wgmma.cu, which explains the settings. */
#include "base/error.h"
#include "base/util.h"
#include "matmul/choice.h"
#include "matmul/wgmma_cost.h"

extern const matmul_family hopper_wgmma_family;

enum { MOST_STAGES = 16, PROPOSALS = 14, STAGED_ROW_BYTES = 128, STAGING_PAD = 8 };

/* Columns of C in a tile. */
static int32_t width(const matmul_problem *problem, int32_t tile_n) {
    return tile_n / weight_matrices(problem);
}

static int32_t ring_bytes(const int32_t *s) {
    return s[STAGES] * (s[TILE_M] + s[TILE_N]) * SLAB_ROW_BYTES;
}

/* The columns on their way to C at a time. */
static int32_t staged_columns(const matmul_problem *problem, const int32_t *s) {
    return MIN(width(problem, s[TILE_N]) / s[SPLIT],
               STAGED_ROW_BYTES / (int32_t)lathe_dtype_size(problem->out_dtype));
}

static int32_t shared_bytes(const matmul_problem *problem, const int32_t *s) {
    const int32_t staging = wgmma_warpgroups(s) * 64 * (staged_columns(problem, s) + STAGING_PAD) *
                            (int32_t)lathe_dtype_size(problem->out_dtype);
    const int32_t barriers = (2 * s[STAGES] + 4 * wgmma_warpgroups(s)) * 8;
    return ring_bytes(s) + staging + barriers;
}

/* Only a whole warpgroup can give up registers, which two need to hold two large tiles each. */
static int32_t feeders(const int32_t *s) {
    return wgmma_warpgroups(s) == 2 && s[TILE_N] > 160 && s[SPLIT] == 1 ? 128 : 32;
}

/* A block finishes columns by sixteens, and loads rows by eights. */
static int32_t tile_n_step(const matmul_problem *problem, const int32_t *s) {
    const int32_t owned = 16 * s[SPLIT];
    return weight_matrices(problem) * (owned % (8 * s[CLUSTER_M]) ? 2 * owned : owned);
}

/* The deepest ring that fits. With few rows the weights come from memory, and an early start pays;
 * with more, a long one only stands in the way of the first tile of A. */
static void complete(const matmul_problem *problem, int64_t m, int32_t *s) {
    s[STAGES] = MOST_STAGES;
    while (shared_bytes(problem, s) > WHOLE_SM_BYTES)
        s[STAGES]--;
    s[AHEAD] = m <= 128 ? s[STAGES] * 3 / 4 : 2;
}

typedef struct ranking {
    matmul_settings *best;
    double costs[PROPOSALS + 1];
    size_t count;
} ranking;

static void enter(ranking *all, matmul_settings settings, double cost) {
    size_t at = all->count;
    for (; at && cost < all->costs[at - 1]; at--)
        all->costs[at] = all->costs[at - 1], all->best[at] = all->best[at - 1];
    all->costs[at] = cost, all->best[at] = settings;
    all->count = MIN(all->count + 1, PROPOSALS);
}

/* Enters every width of tile for the rest of these settings. */
static void enter_widths(ranking *all, wgmma_work work, matmul_settings settings) {
    int32_t *s = settings.values;
    work.settings = s;
    const int32_t step = tile_n_step(work.problem, s);
    for (s[TILE_N] = MAX(step, 32); s[TILE_N] <= 256; s[TILE_N] += step) {
        complete(work.problem, work.m, s);
        enter(all, settings, wgmma_cost(work));
    }
}

static size_t propose(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]) {
    static const struct {
        int32_t along_m, along_n, split;
    } clusters[] = {{1, 1, 1}, {2, 1, 1}, {4, 1, 1}, {1, 2, 1}, {1, 1, 2}, {2, 1, 2}, {1, 1, 4}};
    const int64_t m = band.max_m;
    ranking all = {.best = proposals};
    for (int32_t tile_m = m <= 32 ? 32 : 64; tile_m <= 128 && tile_m < 2 * MAX(m, 32); tile_m *= 2)
        for (size_t i = 0; i < COUNT_OF(clusters); i++)
            if (CEIL_DIV(m, tile_m) % clusters[i].along_m == 0 &&
                (clusters[i].along_n == 1 || m > problem->n * weight_matrices(problem)) &&
                clusters[i].split <= CEIL_DIV(problem->k, SLAB))
                enter_widths(&all, (wgmma_work){device, problem, m, NULL},
                             (matmul_settings){{[TILE_M] = tile_m,
                                                [CLUSTER_M] = clusters[i].along_m,
                                                [CLUSTER_N] = clusters[i].along_n,
                                                [SPLIT] = clusters[i].split}});
    return all.count;
}

/* cuBLASLt has finer tiles along M, which decides a large product where a tenth of our rows would
 * be padding. In a smaller one the early start makes up for that, and cuBLASLt's first suggestion
 * is often poor. */
static bool preferred(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band) {
    if (!hopper_preferred(device, problem, band))
        return false;
    if (band.max_m <= 256 || problem->n < 3072 || problem->k < 4096)
        return true;
    const matmul_settings best =
        choice_default(&hopper_wgmma_family, device, problem, band).settings;
    const int64_t rows = (int64_t)best.values[TILE_M] * best.values[CLUSTER_M];
    return ROUND_UP(band.max_m, rows) - band.max_m <= band.max_m / 10;
}

static lathe_status check_settings(wgmma_work work, const matmul_settings *settings) {
    const matmul_problem *problem = work.problem;
    const int32_t *s = settings->values;
    if (!is_power_of_two_within(s[TILE_M], 32, 128) || s[TILE_N] < 32 || s[TILE_N] > 256 ||
        s[STAGES] < 2 || s[STAGES] > MOST_STAGES || !is_power_of_two_within(s[CLUSTER_M], 1, 4) ||
        !is_power_of_two_within(s[CLUSTER_N], 1, 2) || s[SPLIT] < 1 || s[SPLIT] > 8 ||
        wgmma_cluster_size(s) > 8 || s[AHEAD] < 0 || s[AHEAD] > s[STAGES] ||
        has_settings_past(settings, SETTING_COUNT))
        return FAIL(
            LATHE_ERROR_INVALID,
            "its settings are a tile's rows (32, 64 or 128) and columns (32 to 256), "
            "stages (2 to 16), a cluster's tiles along M (1, 2 or 4) and N (1 or 2), the "
            "split of K (at most 8 blocks a cluster), and the stages loaded early (0 to all)");
    if (s[TILE_N] % tile_n_step(problem, s))
        return FAIL(LATHE_ERROR_INVALID,
                    "with this cluster%s, a tile's columns must be a multiple of %d",
                    problem->gated ? " and a gate" : "", tile_n_step(problem, s));
    if (s[SPLIT] > CEIL_DIV(problem->k, SLAB))
        return FAIL(LATHE_ERROR_INVALID, "K = %lld is too short to split %d ways",
                    (long long)problem->k, s[SPLIT]);
    const int32_t inbox = wgmma_warpgroups(s) * 64 * s[TILE_N] / s[SPLIT] * (s[SPLIT] - 1) * 4;
    const uint64_t most_bytes = work.device->max_shared_bytes;
    if ((uint64_t)shared_bytes(problem, s) > most_bytes || inbox > ring_bytes(s))
        return FAIL(
            LATHE_ERROR_INVALID,
            "its ring of %d bytes must hold %d of partial sums, and fit in %llu with %d more",
            ring_bytes(s), inbox, (unsigned long long)most_bytes,
            shared_bytes(problem, s) - ring_bytes(s));
    if (wgmma_wide_tiles(work) > WGMMA_MOST_TILES)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C has %lld tiles, and it takes up to %d",
                    (long long)wgmma_wide_tiles(work), WGMMA_MOST_TILES);
    return LATHE_OK;
}

static lathe_status source(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source) {
    const int32_t *s = settings->values;
    const wgmma_work largest = {device, problem, band.max_m, s};
    TRY(check_settings(largest, settings));
    const int32_t narrow_n = wgmma_narrow_n(largest);
    *source = (matmul_source){.path = "cuda/hopper_wgmma.cu",
                              .target = "sm_90a",
                              .defines = {{"TILE_M", s[TILE_M]},
                                          {"TILE_N", s[TILE_N]},
                                          {"NARROW_N", narrow_n},
                                          {"WIDTHS", narrow_n < s[TILE_N] ? 2 : 1},
                                          {"STAGES", s[STAGES]},
                                          {"CLUSTER_M", s[CLUSTER_M]},
                                          {"CLUSTER_N", s[CLUSTER_N]},
                                          {"SPLIT", s[SPLIT]},
                                          {"AHEAD", s[AHEAD]},
                                          {"STAGED", staged_columns(problem, s)},
                                          {"FEEDERS", feeders(s)}}};
    return LATHE_OK;
}

_Static_assert(HOPPER_MOST_ARGUMENT_BYTES + sizeof(wgmma_tiling) <=
                   sizeof((matmul_encoding *)0)->values,
               "an encoding is too small");

static lathe_status encode(const matmul_kernel *base, const matmul_call *call,
                           matmul_encoding *encoding) {
    const jit_kernel *kernel = (const jit_kernel *)base;
    const matmul_problem *problem = &kernel->problem;
    const int32_t *s = kernel->settings.values;
    const int32_t narrow_n =
        wgmma_narrow_n((wgmma_work){&kernel->device, problem, kernel->band.max_m, s});
    const wgmma_work work = {&kernel->device, problem, call->m, s};
    const wgmma_tiling tiling = wgmma_tile(work, narrow_n);

    const hopper_boxes boxes = {
        .a_rows = s[CLUSTER_N] == 1 ? (int32_t)MIN(call->m, s[TILE_M]) : s[TILE_M] / s[CLUSTER_N],
        .weight_rows = {width(problem, s[TILE_N]) / s[CLUSTER_M],
                        narrow_n < s[TILE_N] ? width(problem, narrow_n) / s[CLUSTER_M] : 0},
        .wide_fetches = call->m > s[TILE_M]};
    const int32_t cluster = wgmma_cluster_size(s);
    TRY(hopper_encode(encoding, kernel, call, boxes,
                      wgmma_clusters(work, tiling) * (uint32_t)cluster, cluster,
                      wgmma_warpgroups(s) * 128 + feeders(s), shared_bytes(problem, s)));
    ENCODE(encoding, wgmma_tiling, tiling);
    return LATHE_OK;
}

const matmul_family hopper_wgmma_family = {.name = "hopper-wgmma",
                                           .backend = LATHE_BACKEND_CUDA,
                                           .check = hopper_check,
                                           .preferred = preferred,
                                           .propose = propose,
                                           .source = source,
                                           .encode = encode};
