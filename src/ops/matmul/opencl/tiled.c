/* The family of kernels/opencl/matmul/tiled.cl. */
#include "ops/matmul/jit.h"
#include "ops/matmul/opencl/group.h"

enum { TILE_M, TILE_N, TILE_K, EACH_M, EACH_N, SETTING_COUNT };

/* The first SIZES go from the most efficient tile to the one that makes the most groups. */
enum { SIZES = 5 };
static const matmul_settings tiles[] = {
    {{128, 128, 16, 8, 8}}, {{64, 128, 16, 8, 8}}, {{64, 64, 16, 8, 4}},   {{32, 64, 16, 4, 4}},
    {{32, 32, 32, 4, 4}},   {{128, 128, 8, 8, 8}}, {{128, 128, 16, 8, 4}}, {{128, 64, 16, 8, 8}},
    {{128, 64, 16, 8, 4}},  {{64, 64, 32, 4, 4}},  {{64, 64, 16, 8, 8}},   {{128, 256, 8, 8, 16}},
};

static int64_t threads(const int32_t *s) {
    return (int64_t)(s[TILE_M] / s[EACH_M]) * (s[TILE_N] / s[EACH_N]);
}

static int64_t local_quads(const matmul_problem *problem, const int32_t *s) {
    const int64_t slices =
        (int64_t)s[TILE_K] * (s[TILE_M] / 4 + 1 + ((s[TILE_N] / 4 + 1) << problem->gated));
    const int64_t sums = threads(s) * s[EACH_N] / 4 << problem->gated;
    return MAX(2 * slices, sums);
}

/* A gated tile has two sums for each column, so it takes half the columns where it can. */
static bool adapt(const lathe_device_info *device, const matmul_problem *problem, int32_t *s) {
    if (problem->gated && s[EACH_N] > 4) {
        s[TILE_N] /= 2;
        s[EACH_N] /= 2;
    }
    while (local_quads(problem, s) > local_quad_limit(device) && s[TILE_K] > 4)
        s[TILE_K] /= 2;
    return group_fits(device, threads(s), local_quads(problem, s));
}

/* The largest tile that M fills and that leaves few compute units idle. False if none fits. */
static bool expected_best(const lathe_device_info *device, const matmul_problem *problem,
                          matmul_band band, matmul_settings *best) {
    bool found = false;
    for (size_t i = 0; i < SIZES; i++) {
        matmul_settings tile = tiles[i];
        const int32_t *s = tile.values;
        if (!adapt(device, problem, tile.values))
            continue;
        *best = tile;
        found = true;
        const int64_t groups = CEIL_DIV(band.max_m, s[TILE_M]) * CEIL_DIV(problem->n, s[TILE_N]);
        if (4 * groups >= 3 * (int64_t)device->compute_units && 2 * band.max_m > s[TILE_M])
            break;
    }
    return found;
}

static lathe_status check(const lathe_device_info *device, const matmul_problem *problem,
                          matmul_band band) {
    if (!expected_best(device, problem, band, &(matmul_settings){0}))
        return FAIL(LATHE_ERROR_UNSUPPORTED, "the work-groups of %s are too small",
                    device->selector);
    return LATHE_OK;
}

static bool preferred(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band) {
    (void)problem, (void)band;
    return device->kind != LATHE_KIND_CPU;
}

static size_t propose(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]) {
    expected_best(device, problem, band, &proposals[0]);
    size_t count = 1;
    for (size_t i = 0; i < COUNT_OF(tiles); i++) {
        matmul_settings tile = tiles[i];
        if (tile.values[TILE_M] < 2 * band.max_m && adapt(device, problem, tile.values)) {
            proposals[count] = tile;
            count += is_new_proposal(proposals, count);
        }
    }
    return count;
}

static lathe_status source(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source) {
    (void)band;
    const int32_t *s = settings->values;
    if (!is_power_of_two_within(s[EACH_M], 4, 16) || !is_power_of_two_within(s[EACH_N], 4, 16) ||
        s[EACH_M] * s[EACH_N] << problem->gated > 128 ||
        !is_power_of_two_within(s[TILE_M], 4 * s[EACH_M], 256) ||
        !is_power_of_two_within(s[TILE_N], 8 * s[EACH_N], 256) ||
        !is_power_of_two_within(s[TILE_K], 4, 32) || has_settings_past(settings, SETTING_COUNT))
        return FAIL(
            LATHE_ERROR_INVALID,
            "its settings are powers of two: a tile's rows and columns (to 256, and at "
            "least 4 by 8 threads), its depth (4 to 32), and a thread's rows and columns (4 "
            "to 16, with at most 128 sums)");
    TRY(check_group(device, threads(s), local_quads(problem, s)));
    *source = (matmul_source){.path = "opencl/matmul/tiled.cl",
                              .defines = {{"TILE_M", s[TILE_M]},
                                          {"TILE_N", s[TILE_N]},
                                          {"TILE_K", s[TILE_K]},
                                          {"EACH_M", s[EACH_M]},
                                          {"EACH_N", s[EACH_N]},
                                          {"ON_CPU", device->kind == LATHE_KIND_CPU},
                                          {"LOCAL_QUADS", local_quads(problem, s)}}};
    return LATHE_OK;
}

static lathe_status encode(const matmul_kernel *base, const matmul_call *call,
                           matmul_encoding *encoding) {
    const jit_kernel *kernel = (const jit_kernel *)base;
    const int32_t *s = kernel->settings.values;
    return encode_groups(encoding, kernel, call, s[TILE_M], s[TILE_N], threads(s));
}

const matmul_family opencl_tiled_family = {.name = "opencl-tiled",
                                           .backend = LATHE_BACKEND_OPENCL,
                                           .for_gpus = true,
                                           .check = check,
                                           .preferred = preferred,
                                           .propose = propose,
                                           .source = source,
                                           .encode = encode};
