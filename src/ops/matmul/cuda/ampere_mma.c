/* The family of kernels/cuda/matmul/ampere_mma.cu. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/cuda/ampere_search.h"
#include "ops/matmul/cuda/ampere_settings.h"
#include "ops/matmul/cuda/epilogue.h"
#include "ops/matmul/cuda/split_k.h"

enum { MULTIPLY, REDUCE };

static lathe_status check(const plan_task *task) {
    if (task->device->compute_capability < 80)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it needs sm_80 or later, and this is sm_%u",
                    task->device->compute_capability);
    return LATHE_OK;
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    TRY(ampere_check_settings(task, s));
    if (s[PARTS] > 1)
        TRY(split_k_source(task, s[PARTS], REDUCE, sink));
    return source_add(
        sink,
        &(plan_source){.slot = MULTIPLY,
                       .path = "cuda/matmul/ampere_mma.cu",
                       .defines = SOURCE_DEFINES(
                           {"TILE_M", s[TILE_M]}, {"TILE_N", s[TILE_N]}, {"TILE_K", s[TILE_K]},
                           {"STAGES", s[STAGES]}, {"WARPS_M", s[WARPS_M]}, {"WARPS_N", s[WARPS_N]},
                           {"WARPS_K", s[WARPS_K]}, {"PARTS", s[PARTS]}, {"LEAD", s[LEAD]},
                           {"BLOCKS_PER_SM", ampere_blocks_per_sm(task, s)})});
}

static lathe_status prepare(plan_kernel *kernel) {
    kernel->workspace_bytes = split_k_bytes(&kernel->task, kernel->settings.values[PARTS]);
    return LATHE_OK;
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const matmul_problem *problem = kernel->task.problem;
    const int32_t *s = kernel->settings.values;
    op_launch *launch = encode_launch(out, kernel->programs[MULTIPLY].entry,
                                      (uint32_t)ampere_tiles(problem, call->m, s),
                                      (uint32_t)s[PARTS], (uint32_t)ampere_warps(s) * 32);
    launch->shared_bytes = (uint32_t)ampere_shared_bytes(&kernel->task, s);
    launch->flags = LATHE_LAUNCH_DEPENDENT;
    out->loads_early = call->weights_frozen;
    encode_cuda_operands(out, call);
    encode_memory(out, call->b_row_scales);
    encode_memory(out, call->gate_row_scales);
    encode_memory(out, call->workspace);
    ENCODE(out, int32_t, out->loads_early);
    encode_memory(out, call->counts);
    if (s[PARTS] > 1)
        split_k_encode(out, kernel, REDUCE, call);
    return LATHE_OK;
}

const plan_family ampere_mma_family = {
    .name = "ampere-mma",
    .backend = LATHE_BACKEND_CUDA,
    .revision = 1,
    .settings = SETTING_TABLE(ampere_settings),
    .supports = {[MATMUL_DTYPE] = SUPPORTS_HALVES,
                 [MATMUL_B_LAYOUT] = SUPPORTS_NK_AND_KN,
                 MATMUL_FUSED_EPILOGUE,
                 [MATMUL_CODES] = SUPPORTS(0) | SUPPORTS_QUANTISED,
                 MATMUL_EVERY_SCALE,
                 MATMUL_GROUPS_AND_BATCHES},
    .check = check,
    .propose = ampere_propose,
    .sources = sources,
    .prepare = prepare,
    .encode = encode};
