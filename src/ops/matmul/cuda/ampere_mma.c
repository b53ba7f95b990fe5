/* The family of kernels/cuda/matmul/ampere_mma.cu, which explains the settings. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/cuda/epilogue.h"

enum { TILE_M, TILE_N, TILE_K, STAGES, WARPS_M, WARPS_N, WARPS_K, SETTING_COUNT };
enum { PADDING = 8 };

static const setting named_settings[SETTING_COUNT] = {
    [TILE_M] = {"tile_m", 16, 256, .help = "a block's rows", .multiple = 16},
    [TILE_N] = {"tile_n", 16, 256, .help = "a block's columns; gated, half are the gate's",
                .multiple = 16},
    [TILE_K] = {"tile_k", 16, 256, .help = "the part of K in a stage", .multiple = 16},
    [STAGES] = {"stages", 2, 8, .help = "depth of the pipeline in shared memory"},
    [WARPS_M] = {"warps_m", 1, 8, .help = "warps along M"},
    [WARPS_N] = {"warps_n", 1, 8, .help = "warps along N"},
    [WARPS_K] = {"warps_k", 1, 8, .help = "warps along K"},
};

/* From the largest tile down. All can be gated, and all but the first fit the 99 KiB of the
 * smallest devices. */
static const plan_settings SHAPES[] = {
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

static lathe_status check(const plan_task *task) {
    if (task->device->compute_capability < 80)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it needs sm_80 or later, and this is sm_%u",
                    task->device->compute_capability);
    return LATHE_OK;
}

static void propose(const plan_task *task, proposal_list *list) {
    /* First the largest tile that M fills and that leaves few SMs idle; else the narrowest. */
    const bool roomy =
        (uint64_t)shared_bytes(task->problem, SHAPES->values) <= task->device->max_shared_bytes;
    const plan_settings *shapes = SHAPES + !roomy;
    const size_t count = COUNT_OF(SHAPES) - !roomy;
    size_t best = count - 1;
    for (size_t i = best; i-- > 0 && shapes[i].values[TILE_M] < 2 * task->band.max_m;)
        if (block_count(task->problem, task->band.max_m, shapes[i].values) >=
            task->device->compute_units * 3 / 4)
            best = i;
    for (size_t i = 0; i < count; i++)
        proposals_add(list, shapes[(best + i) % count]);
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const matmul_problem *problem = task->problem;
    if (s[TILE_M] % (16 * s[WARPS_M]) || s[TILE_N] % (16 * s[WARPS_N] * weight_matrices(problem)) ||
        s[TILE_K] % (16 * s[WARPS_K]))
        return FAIL(
            LATHE_ERROR_INVALID,
            "each warp must get a multiple of 16 of each side of the tile, or of 32 gated columns");
    if (s[WARPS_M] * s[WARPS_N] * s[WARPS_K] > 8 ||
        s[TILE_M] / s[WARPS_M] * s[TILE_N] / s[WARPS_N] > 64 * 64)
        return FAIL(LATHE_ERROR_INVALID, "a block has at most 8 warps, of at most 64 × 64 sums");
    if ((uint64_t)shared_bytes(problem, s) > task->device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID, "its stages need %d bytes, and a block may have %llu",
                    shared_bytes(problem, s), (unsigned long long)task->device->max_shared_bytes);
    if (block_count(problem, task->band.max_m, s) > INT32_MAX / 8)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C needs %lld blocks, more than a launch can have",
                    (long long)block_count(problem, task->band.max_m, s));
    return source_add(sink, &(plan_source){.path = "cuda/matmul/ampere_mma.cu",
                                           .defines = SOURCE_DEFINES(
                                               {"TILE_M", s[TILE_M]}, {"TILE_N", s[TILE_N]},
                                               {"TILE_K", s[TILE_K]}, {"STAGES", s[STAGES]},
                                               {"WARPS_M", s[WARPS_M]}, {"WARPS_N", s[WARPS_N]},
                                               {"WARPS_K", s[WARPS_K]})});
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const int32_t *s = kernel->settings.values;
    op_launch *launch = encode_launch(out, kernel->programs->entry,
                                      (uint32_t)block_count(kernel->task.problem, call->m, s), 1,
                                      (uint32_t)(s[WARPS_M] * s[WARPS_N] * s[WARPS_K] * 32));
    launch->shared_bytes = (uint32_t)shared_bytes(kernel->task.problem, s);
    launch->flags = LATHE_LAUNCH_DEPENDENT;
    encode_cuda_operands(out, call);
    return LATHE_OK;
}

const plan_family ampere_mma_family = {.name = "ampere-mma",
                                       .backend = LATHE_BACKEND_CUDA,
                                       .revision = 1,
                                       .settings = SETTING_TABLE(named_settings),
                                       .supports = {[MATMUL_DTYPE] = SUPPORTS_HALVES,
                                                    [MATMUL_B_LAYOUT] = SUPPORTS_NK_AND_KN,
                                                    MATMUL_FUSED_EPILOGUE},
                                       .check = check,
                                       .propose = propose,
                                       .sources = sources,
                                       .encode = encode};
