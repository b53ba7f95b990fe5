/* The family of kernels/opencl/matmul/cpu.cl. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/jit.h"

enum { LANES, TILE_M, TILE_N, BLOCK_M, BLOCK_PANELS, BLOCK_K, SETTING_COUNT };

/* A work-item's copies and totals are on the stack of one of the driver's threads. */
enum { MAX_PRIVATE_BYTES = 768 << 10 };

static int64_t panel_columns(const matmul_problem *problem, const int32_t *s) {
    return (int64_t)(s[TILE_N] >> problem->gated) *
           (problem->b_layout == LATHE_LAYOUT_KN ? s[LANES] : 1);
}

static int64_t private_bytes(const matmul_problem *problem, const int32_t *s) {
    const int64_t width = panel_columns(problem, s) << problem->gated;
    return (int64_t)sizeof(float) *
           ((s[BLOCK_M] + width) * s[BLOCK_K] + width * s[BLOCK_M] * s[BLOCK_PANELS]);
}

static lathe_status check(const lathe_device_info *device, const matmul_problem *problem,
                          matmul_band band) {
    (void)problem, (void)band;
    if (device->kind != LATHE_KIND_CPU)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it is for CPUs, and %s is none", device->selector);
    return LATHE_OK;
}

/* Up to `block_m` rows, `block_n` columns and `block_k` of the depth for each work-item. */
static matmul_settings fit(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, int32_t block_m, int32_t block_n, int32_t block_k) {
    matmul_settings settings = {0};
    int32_t *s = settings.values;
    s[LANES] = device->float_lanes >= 16 ? 16 : device->float_lanes >= 8 ? 8 : 4;
    /* The sums, a vector for each slot and one of A fill 32 registers, or 16. */
    s[TILE_M] = band.max_m == 1 ? 1 : 4;
    s[TILE_N] = s[LANES] == 16 || s[TILE_M] == 1 ? 6 : problem->gated ? 2 : 3;
    s[BLOCK_M] = band.max_m <= 4 ? s[TILE_M] : band.max_m <= 16 ? 16 : block_m;
    s[BLOCK_K] = (int32_t)MIN(block_k, ROUND_UP(problem->k, 16));

    /* Equal shares of the columns, in a number that the cores divide. */
    const int64_t panel = panel_columns(problem, s), panels = CEIL_DIV(problem->n, panel);
    const int64_t cores = MAX(device->compute_units, 1);
    const int64_t shares = ROUND_UP(CEIL_DIV(problem->n << problem->gated, block_n), cores);
    s[BLOCK_PANELS] = (int32_t)CEIL_DIV(panels, shares);
    return settings;
}

static size_t propose(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]) {
    /* Rows, columns and depth. Memory streams best in long runs of a few of B's rows. */
    static const int32_t blocks[][3][3] = {
        [LATHE_LAYOUT_NK] = {{64, 512, 1024}, {128, 256, 512}, {32, 1024, 2048}},
        [LATHE_LAYOUT_KN] = {{32, 2048, 32}, {64, 512, 64}, {128, 256, 128}}};
    const size_t best = problem->b_layout == LATHE_LAYOUT_KN && band.max_m > 16;
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(blocks[0]); i++) {
        const int32_t *block = blocks[problem->b_layout][(best + i) % COUNT_OF(blocks[0])];
        proposals[count] = fit(device, problem, band, block[0], block[1], block[2]);
        count += is_new_proposal(proposals, count);
    }
    return count;
}

static bool within(int32_t value, int32_t most, int32_t multiple) {
    return value >= 1 && value <= most && value % multiple == 0;
}

static lathe_status source(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source) {
    (void)device, (void)band;
    const int32_t *s = settings->values;
    if ((s[LANES] != 4 && s[LANES] != 8 && s[LANES] != 16) || !within(s[TILE_M], 8, 1) ||
        !within(s[TILE_N], 12, 1 + problem->gated) || !within(s[BLOCK_M], 1024, s[TILE_M]) ||
        !within(s[BLOCK_PANELS], 4096, 1) || !within(s[BLOCK_K], 32768, s[LANES]) ||
        has_settings_past(settings, SETTING_COUNT))
        return FAIL(LATHE_ERROR_INVALID,
                    "its settings are lanes (4, 8 or 16), a tile's rows (to 8) and vectors (to 12; "
                    "even if gated), and a block's rows (whole tiles, to 1024), panels (to 4096) "
                    "and depth (whole vectors, to 32768)");
    if (private_bytes(problem, s) > MAX_PRIVATE_BYTES)
        return FAIL(LATHE_ERROR_INVALID, "its blocks take %lld bytes of stack, and the limit is %d",
                    (long long)private_bytes(problem, s), MAX_PRIVATE_BYTES);
    *source = (matmul_source){.path = "opencl/matmul/cpu.cl",
                              .defines = {{"LANES", s[LANES]},
                                          {"TILE_M", s[TILE_M]},
                                          {"TILE_N", s[TILE_N]},
                                          {"BLOCK_M", s[BLOCK_M]},
                                          {"BLOCK_PANELS", s[BLOCK_PANELS]},
                                          {"BLOCK_K", s[BLOCK_K]}}};
    return LATHE_OK;
}

static lathe_status encode(const matmul_kernel *base, const matmul_call *call,
                           matmul_encoding *encoding) {
    const jit_kernel *kernel = (const jit_kernel *)base;
    const int32_t *s = kernel->settings.values;
    const int64_t block_n = s[BLOCK_PANELS] * panel_columns(&kernel->problem, s);
    encode_launch(encoding, kernel->entry, (uint32_t)CEIL_DIV(call->m, s[BLOCK_M]),
                  (uint32_t)CEIL_DIV(kernel->problem.n, block_n), 1);
    encode_opencl_operands(encoding, call);
    return LATHE_OK;
}

const matmul_family opencl_cpu_family = {.name = "opencl-cpu",
                                         .backend = LATHE_BACKEND_OPENCL,
                                         .check = check,
                                         .propose = propose,
                                         .source = source,
                                         .encode = encode};
