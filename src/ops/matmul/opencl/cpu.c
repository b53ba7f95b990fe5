/* The family of kernels/opencl/matmul/cpu.cl. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/opencl/epilogue.h"

enum { LANES, TILE_M, TILE_N, BLOCK_M, BLOCK_PANELS, BLOCK_K, SETTING_COUNT };

static const setting named_settings[SETTING_COUNT] = {
    [LANES] = {"lanes", 4, 16, .help = "floats in a vector", .power_of_two = true},
    [TILE_M] = {"tile_m", 1, 8, .help = "rows of a register tile"},
    [TILE_N] = {"tile_vectors", 1, 12,
                .help = "a register tile's vectors of weights; even if gated"},
    [BLOCK_M] = {"block_m", 1, 1024, .help = "a work-item's rows, in whole tiles"},
    [BLOCK_PANELS] = {"block_panels", 1, 4096, .help = "a work-item's width, counted in tiles"},
    [BLOCK_K] = {"block_k", 4, 32768,
                 .help = "the part of K that a work-item takes at a time, in whole vectors",
                 .multiple = 4},
};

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

static lathe_status check(const plan_task *task) {
    if (task->device->kind != LATHE_KIND_CPU)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it is for CPUs, and %s is none",
                    task->device->selector);
    return LATHE_OK;
}

/* Up to `block_m` rows, `block_n` columns and `block_k` of the depth for each work-item. */
static plan_settings fit(const lathe_device_info *device, const matmul_problem *problem, int64_t m,
                         int32_t block_m, int32_t block_n, int32_t block_k) {
    plan_settings settings = {0};
    int32_t *s = settings.values;
    s[LANES] = device->float_lanes >= 16 ? 16 : device->float_lanes >= 8 ? 8 : 4;
    /* The sums, a vector for each slot and one of A fill 32 registers, or 16. */
    s[TILE_M] = m == 1 ? 1 : 4;
    s[TILE_N] = s[LANES] == 16 || s[TILE_M] == 1 ? 6 : problem->gated ? 2 : 3;
    s[BLOCK_M] = m <= 4 ? s[TILE_M] : m <= 16 ? 16 : block_m;
    s[BLOCK_K] = (int32_t)MIN(block_k, ROUND_UP(problem->k, 16));

    /* Equal shares of the columns, in a number that the cores divide. */
    const int64_t panel = panel_columns(problem, s), panels = CEIL_DIV(problem->n, panel);
    const int64_t cores = MAX(device->compute_units, 1);
    const int64_t shares = ROUND_UP(CEIL_DIV(problem->n << problem->gated, block_n), cores);
    s[BLOCK_PANELS] = (int32_t)CEIL_DIV(panels, shares);
    return settings;
}

static void propose(const plan_task *task, proposal_list *list) {
    const matmul_problem *problem = task->problem;
    /* Rows, columns and depth. Memory streams best in long runs of a few of B's rows. */
    static const int32_t blocks[][3][3] = {
        [LATHE_LAYOUT_NK] = {{64, 512, 1024}, {128, 256, 512}, {32, 1024, 2048}},
        [LATHE_LAYOUT_KN] = {{32, 2048, 32}, {64, 512, 64}, {128, 256, 128}}};
    const size_t best =
        problem->b_layout == LATHE_LAYOUT_KN && likely_rows(task->problem, task->band.max_m) > 16;
    for (size_t i = 0; i < COUNT_OF(blocks[0]); i++) {
        const int32_t *block = blocks[problem->b_layout][(best + i) % COUNT_OF(blocks[0])];
        proposals_add(list, fit(task->device, problem, likely_rows(task->problem, task->band.max_m),
                                block[0], block[1], block[2]));
    }
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const matmul_problem *problem = task->problem;
    if (problem->gated && s[TILE_N] % 2)
        return FAIL(LATHE_ERROR_INVALID, "tile_vectors must be even in the gated form");
    if (s[BLOCK_M] % s[TILE_M] || s[BLOCK_K] % s[LANES])
        return FAIL(LATHE_ERROR_INVALID,
                    "block_m must be a multiple of tile_m, and block_k of lanes");
    if (private_bytes(problem, s) > MAX_PRIVATE_BYTES)
        return FAIL(LATHE_ERROR_INVALID, "its blocks take %lld bytes of stack, and the limit is %d",
                    (long long)private_bytes(problem, s), MAX_PRIVATE_BYTES);
    return source_add(
        sink, &(plan_source){.path = "opencl/matmul/cpu.cl",
                             .defines = SOURCE_DEFINES(
                                 {"LANES", s[LANES]}, {"TILE_M", s[TILE_M]}, {"TILE_N", s[TILE_N]},
                                 {"BLOCK_M", s[BLOCK_M]}, {"BLOCK_PANELS", s[BLOCK_PANELS]},
                                 {"BLOCK_K", s[BLOCK_K]})});
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const matmul_problem *problem = kernel->task.problem;
    const int32_t *s = kernel->settings.values;
    const int64_t block_n = s[BLOCK_PANELS] * panel_columns(problem, s);
    encode_launch(out, kernel->programs->entry,
                  (uint32_t)row_tile_count(problem, call->m, s[BLOCK_M]),
                  (uint32_t)CEIL_DIV(problem->n, block_n), 1);
    encode_opencl_operands(out, problem, call);
    return LATHE_OK;
}

const plan_family opencl_cpu_family = {.name = "opencl-cpu",
                                       .backend = LATHE_BACKEND_OPENCL,
                                       .revision = 1,
                                       .settings = SETTING_TABLE(named_settings),
                                       .supports = {[MATMUL_DTYPE] = SUPPORTS_FLOATS,
                                                    [MATMUL_B_LAYOUT] = SUPPORTS_NK_AND_KN,
                                                    MATMUL_FUSED_EPILOGUE,
                                                    MATMUL_GROUPS_AND_BATCHES},
                                       .check = check,
                                       .propose = propose,
                                       .sources = sources,
                                       .encode = encode};
