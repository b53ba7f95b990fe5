/* The family of kernels/cuda/matmul/hopper_wgmma.cu. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/hopper/wgmma_search.h"
#include "ops/matmul/hopper/wgmma_tiling.h"

extern const matmul_family hopper_wgmma_family;

typedef struct wgmma_kernel {
    jit_kernel jit;
    int32_t narrow_n;
} wgmma_kernel;

/* A cluster splits K at most eight ways, and cuBLASLt further, which decides where C is tiny beside
 * K. With fewer rows the memory sets the time, and with more there are tiles enough. */
static bool preferred(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band) {
    const bool deep = problem->k > 8192 && problem->k / 20 >= problem->n;
    const bool few_tiles = band.max_m > (problem->n < 640 ? 96 : 256) && band.max_m <= 1024;
    return hopper_preferred(device, problem, band) && !(deep && few_tiles);
}

static lathe_status source(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source) {
    const int32_t *s = settings->values;
    const wgmma_work largest = {device, problem, band.max_m, s};
    TRY(wgmma_check_settings(device, problem, s));
    if (wgmma_wide_tiles(largest) > WGMMA_MOST_TILES)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C has %lld tiles, and it takes up to %d",
                    (long long)wgmma_wide_tiles(largest), WGMMA_MOST_TILES);
    const int32_t narrow_n = wgmma_narrow_n(largest);
    *source = (matmul_source){.path = "cuda/matmul/hopper_wgmma.cu",
                              .target = "sm_90a",
                              .defines = {{"TILE_M", s[TILE_M]},
                                          {"TILE_N", s[TILE_N]},
                                          {"NARROW_N", narrow_n},
                                          {"WIDTHS", narrow_n < s[TILE_N] ? 2 : 1},
                                          {"TRANSPOSED", s[TRANSPOSED]},
                                          {"ACROSS", wgmma_across(s)},
                                          {"STAGES", s[STAGES]},
                                          {"CLUSTER_M", s[CLUSTER_M]},
                                          {"CLUSTER_N", s[CLUSTER_N]},
                                          {"SPLIT", s[SPLIT]},
                                          {"AHEAD", s[AHEAD]},
                                          {"STAGED", wgmma_staged(problem, s)},
                                          {"DEFER", wgmma_defers_stores(problem, s)},
                                          {"FEEDERS", wgmma_feeders(s)}}};
    return LATHE_OK;
}

static lathe_status create(lathe_device *device, const matmul_problem *problem, matmul_band band,
                           const matmul_settings *settings, matmul_kernel **made) {
    TRY(jit_create(&hopper_wgmma_family, device, problem, band, settings, sizeof(wgmma_kernel),
                   made));
    wgmma_kernel *kernel = (wgmma_kernel *)*made;
    kernel->narrow_n =
        wgmma_narrow_n((wgmma_work){&kernel->jit.device, problem, band.max_m, settings->values});
    return LATHE_OK;
}

/* Each block of a cluster loads a part of the rows that they share. */
static hopper_boxes boxes_for(wgmma_work work, int32_t narrow_n) {
    const int32_t *s = work.settings;
    const int32_t parts = weight_matrices(work.problem) * s[CLUSTER_M];
    return (hopper_boxes){
        .a_rows = CEIL_DIV((int32_t)MIN(work.m, s[TILE_M]), s[CLUSTER_N]),
        .weight_rows = {s[TILE_N] / parts, narrow_n < s[TILE_N] ? narrow_n / parts : 0},
        .wide_fetches = work.m > s[TILE_M] || s[TRANSPOSED]};
}

static lathe_status encode(const matmul_kernel *base, const matmul_call *call,
                           matmul_encoding *encoding) {
    const wgmma_kernel *kernel = (const wgmma_kernel *)base;
    const int32_t *s = kernel->jit.settings.values;
    const wgmma_work work = {&kernel->jit.device, &kernel->jit.problem, call->m, s};
    const wgmma_tiling tiling = wgmma_tile(work, kernel->narrow_n);
    const int32_t cluster = wgmma_cluster_size(s);
    TRY(hopper_encode(encoding, &kernel->jit, call, boxes_for(work, kernel->narrow_n),
                      wgmma_clusters(work, tiling) * (uint32_t)cluster, cluster,
                      wgmma_warpgroups(s) * 128 + wgmma_feeders(s),
                      wgmma_shared_bytes(work.problem, s)));
    ENCODE(encoding, wgmma_tiling, tiling);
    return LATHE_OK;
}

const matmul_family hopper_wgmma_family = {.name = "hopper-wgmma",
                                           .backend = LATHE_BACKEND_CUDA,
                                           .check = hopper_check,
                                           .preferred = preferred,
                                           .propose = wgmma_propose,
                                           .source = source,
                                           .create = create,
                                           .encode = encode};
