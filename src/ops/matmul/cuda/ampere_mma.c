/* The family of kernels/cuda/matmul/ampere_mma.cu, which explains the settings. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/cuda/epilogue.h"
#include "ops/matmul/hopper/hopper.h"

enum { TILE_M, TILE_N, TILE_K, STAGES, WARPS_M, WARPS_N, WARPS_K, SETTING_COUNT };
enum { PADDING = 8 };

/* From the largest tile down. All can be gated, and all but the first fit the 99 KiB of the
 * smallest devices. */
static const matmul_settings SHAPES[] = {
    {{128, 128, 64, 4, 4, 2, 1}}, {{128, 128, 64, 2, 4, 2, 1}}, {{64, 128, 64, 3, 2, 4, 1}},
    {{64, 64, 64, 4, 2, 2, 2}},   {{64, 32, 128, 3, 2, 1, 4}},  {{32, 32, 128, 4, 1, 1, 8}},
    {{16, 32, 256, 3, 1, 1, 8}},
};

static int64_t block_count(const matmul_problem *problem, int64_t m, const int32_t *s) {
    return CEIL_DIV(m, s[TILE_M]) * CEIL_DIV(problem->n, s[TILE_N] / weight_matrices(problem));
}

static int32_t shared_bytes(const matmul_problem *problem, const int32_t *s) {
    const int32_t weights = problem->b_layout == LATHE_LAYOUT_KN
                                ? s[TILE_K] * (s[TILE_N] + weight_matrices(problem) * PADDING)
                                : s[TILE_N] * (s[TILE_K] + PADDING);
    const int32_t stages = s[STAGES] * (s[TILE_M] * (s[TILE_K] + PADDING) + weights) * 2;
    const int32_t sums = s[WARPS_K] * s[TILE_M] * (s[TILE_N] + PADDING) * 4;
    return MAX(stages, sums);
}

static lathe_status check(const lathe_device_info *device, const matmul_problem *problem,
                          matmul_band band) {
    (void)band;
    if (device->compute_capability < 80)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it needs sm_80 or later, and this is sm_%u",
                    device->compute_capability);
    if (problem->dtype == LATHE_F32)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it takes bf16 and f16, not f32");
    return LATHE_OK;
}

static bool preferred(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band) {
    return hopper_check(device, problem, band) != LATHE_OK ||
           !hopper_preferred(device, problem, band);
}

static size_t propose(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]) {
    /* First the largest tile that M fills and that leaves few SMs idle; else the narrowest. */
    const bool roomy = (uint64_t)shared_bytes(problem, SHAPES->values) <= device->max_shared_bytes;
    const matmul_settings *shapes = SHAPES + !roomy;
    const size_t count = COUNT_OF(SHAPES) - !roomy;
    size_t best = count - 1;
    for (size_t i = best; i-- > 0 && shapes[i].values[TILE_M] < 2 * band.max_m;)
        if (block_count(problem, band.max_m, shapes[i].values) >= device->compute_units * 3 / 4)
            best = i;
    for (size_t i = 0; i < count; i++)
        proposals[i] = shapes[(best + i) % count];
    return count;
}

/* Whether `warps` can each take a whole number of 16-wide pieces of `extent`. */
static bool divides(int32_t extent, int32_t warps) {
    return extent >= 16 && extent <= 256 && warps >= 1 && warps <= 8 && extent % (16 * warps) == 0;
}

static lathe_status source(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source) {
    const int32_t *s = settings->values;
    if (!divides(s[TILE_M], s[WARPS_M]) || !divides(s[TILE_N], s[WARPS_N]) ||
        s[TILE_N] % (16 * s[WARPS_N] * weight_matrices(problem)) ||
        !divides(s[TILE_K], s[WARPS_K]) || s[STAGES] < 2 || s[STAGES] > 8 ||
        s[WARPS_M] * s[WARPS_N] * s[WARPS_K] > 8 ||
        s[TILE_M] / s[WARPS_M] * s[TILE_N] / s[WARPS_N] > 64 * 64 ||
        has_settings_past(settings, SETTING_COUNT))
        return FAIL(
            LATHE_ERROR_INVALID,
            "its settings are a tile's M, N and K (up to 256), stages (2 to 8), and the warps "
            "along each (8 in all), which take multiples of 16 and at most 64 × 64 sums");
    if ((uint64_t)shared_bytes(problem, s) > device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID, "its stages need %d bytes, and a block may have %llu",
                    shared_bytes(problem, s), (unsigned long long)device->max_shared_bytes);
    if (block_count(problem, band.max_m, s) > INT32_MAX / 8)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C needs %lld blocks, more than a launch can have",
                    (long long)block_count(problem, band.max_m, s));
    *source = (matmul_source){.path = "cuda/matmul/ampere_mma.cu",
                              .defines = {{"TILE_M", s[TILE_M]},
                                          {"TILE_N", s[TILE_N]},
                                          {"TILE_K", s[TILE_K]},
                                          {"STAGES", s[STAGES]},
                                          {"WARPS_M", s[WARPS_M]},
                                          {"WARPS_N", s[WARPS_N]},
                                          {"WARPS_K", s[WARPS_K]}}};
    return LATHE_OK;
}

static lathe_status encode(const matmul_kernel *base, const matmul_call *call,
                           matmul_encoding *encoding) {
    const jit_kernel *kernel = (const jit_kernel *)base;
    const int32_t *s = kernel->settings.values;
    op_launch *launch =
        encode_launch(encoding, kernel->entry, (uint32_t)block_count(&kernel->problem, call->m, s),
                      1, (uint32_t)(s[WARPS_M] * s[WARPS_N] * s[WARPS_K] * 32));
    launch->shared_bytes = (uint32_t)shared_bytes(&kernel->problem, s);
    launch->flags = LATHE_LAUNCH_DEPENDENT;
    encode_cuda_operands(encoding, call);
    return LATHE_OK;
}

const matmul_family ampere_mma_family = {.name = "ampere-mma",
                                         .backend = LATHE_BACKEND_CUDA,
                                         .check = check,
                                         .preferred = preferred,
                                         .propose = propose,
                                         .source = source,
                                         .encode = encode};
