/* The family of kernels/opencl/matmul/tiled.cl. */
#include "ops/matmul/opencl/group.h"

enum { TILE_M, TILE_N, TILE_K, EACH_M, EACH_N, SETTING_COUNT };

static const setting named_settings[SETTING_COUNT] = {
    [TILE_M] = {"tile_m", 16, 256, .help = "a work-group's rows", .power_of_two = true},
    [TILE_N] = {"tile_n", 32, 256, .help = "a work-group's columns", .power_of_two = true},
    [TILE_K] = {"tile_k", 4, 32, .help = "the part of K that a work-group takes at a time",
                .power_of_two = true},
    [EACH_M] = {"thread_m", 4, 16, .help = "a thread's rows", .power_of_two = true},
    [EACH_N] = {"thread_n", 4, 16, .help = "a thread's columns", .power_of_two = true},
};

/* The first SIZES go from the most efficient tile to the one that makes the most groups. */
enum { SIZES = 5 };
static const plan_settings tiles[] = {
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
static bool expected_best(const lathe_device_info *device, const matmul_problem *problem, int64_t m,
                          plan_settings *best) {
    bool found = false;
    for (size_t i = 0; i < SIZES; i++) {
        plan_settings tile = tiles[i];
        const int32_t *s = tile.values;
        if (!adapt(device, problem, tile.values))
            continue;
        *best = tile;
        found = true;
        const int64_t groups =
            product_count(problem) * CEIL_DIV(m, s[TILE_M]) * CEIL_DIV(problem->n, s[TILE_N]);
        if (4 * groups >= 3 * (int64_t)device->compute_units && 2 * m > s[TILE_M])
            break;
    }
    return found;
}

static lathe_status check(const plan_task *task) {
    if (!expected_best(task->device, task->problem, likely_rows(task->problem, task->band.max_m),
                       &(plan_settings){0}))
        return FAIL(LATHE_ERROR_UNSUPPORTED, "the work-groups of %s are too small",
                    task->device->selector);
    return LATHE_OK;
}

static bool preferred(const plan_task *task) {
    return task->device->kind != LATHE_KIND_CPU;
}

static void propose(const plan_task *task, proposal_list *list) {
    plan_settings best = {0};
    expected_best(task->device, task->problem, likely_rows(task->problem, task->band.max_m), &best);
    proposals_add(list, best);
    for (size_t i = 0; i < COUNT_OF(tiles); i++) {
        plan_settings tile = tiles[i];
        if (tile.values[TILE_M] < 2 * likely_rows(task->problem, task->band.max_m) &&
            adapt(task->device, task->problem, tile.values))
            proposals_add(list, tile);
    }
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const matmul_problem *problem = task->problem;
    if (s[EACH_M] * s[EACH_N] << problem->gated > 128)
        return FAIL(LATHE_ERROR_INVALID, "a thread holds at most 128 sums, or 64 pairs if gated");
    if (s[TILE_M] < 4 * s[EACH_M] || s[TILE_N] < 8 * s[EACH_N])
        return FAIL(LATHE_ERROR_INVALID, "a tile must be at least 4 threads down and 8 across");
    TRY(check_group(task->device, threads(s), local_quads(problem, s)));
    return source_add(sink, &(plan_source){.path = "opencl/matmul/tiled.cl",
                                           .defines = SOURCE_DEFINES(
                                               {"TILE_M", s[TILE_M]}, {"TILE_N", s[TILE_N]},
                                               {"TILE_K", s[TILE_K]}, {"EACH_M", s[EACH_M]},
                                               {"EACH_N", s[EACH_N]},
                                               {"ON_CPU", task->device->kind == LATHE_KIND_CPU},
                                               {"LOCAL_QUADS", local_quads(problem, s)})});
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const int32_t *s = kernel->settings.values;
    return encode_groups(out, kernel, call, s[TILE_M], s[TILE_N], threads(s));
}

const plan_family opencl_tiled_family = {.name = "opencl-tiled",
                                         .backend = LATHE_BACKEND_OPENCL,
                                         .revision = 1,
                                         .settings = SETTING_TABLE(named_settings),
                                         .supports = {[MATMUL_DTYPE] = SUPPORTS_FLOATS,
                                                      [MATMUL_B_LAYOUT] = SUPPORTS_NK_AND_KN,
                                                      MATMUL_FUSED_EPILOGUE,
                                                      MATMUL_GROUPS_AND_BATCHES},
                                         .for_gpus = true,
                                         .check = check,
                                         .preferred = preferred,
                                         .propose = propose,
                                         .sources = sources,
                                         .encode = encode};
