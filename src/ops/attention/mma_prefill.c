/* mma-prefill: kernels/cuda/attention/mma_prefill.cu, behind the launches for short sequences. */
#include "base/util.h"
#include "ops/attention/short_sequences.h"

enum { WARPS, ROW_TILES, KEY_TILES, STAGES, SETTING_COUNT };

static const setting named_settings[SETTING_COUNT] = {
    [WARPS] = {"warps", 1, 8, .help = "a block's warps"},
    [ROW_TILES] = {"row_tiles", 1, 2, .help = "a warp's heads of Q, in sixteens"},
    [KEY_TILES] = {"key_tiles", 1, 4, .help = "a stage's keys, in sixteens"},
    [STAGES] = {"stages", 2, 6, .help = "the stages in shared memory"},
};

static int32_t block_rows(const int32_t *s) {
    return s[WARPS] * s[ROW_TILES] * 16;
}

static uint32_t shared_bytes(const attention_problem *problem, const int32_t *s) {
    return (uint32_t)(s[STAGES] * s[KEY_TILES] * tile_bytes(problem) +
                      block_rows(s) * problem->head_size * 2);
}

static int64_t block_count(const attention_problem *problem, const int32_t *s, int64_t m,
                           int64_t sequences) {
    return (m * (problem->heads / problem->kv_heads) / block_rows(s) + sequences) *
           problem->kv_heads;
}

/* Two tiles of rows halve the reads of shared memory, where the registers hold them and the device
 * still has enough blocks. */
static plan_settings fit(const plan_task *task, bool wide) {
    const attention_problem *problem = task->problem;
    plan_settings settings = {{4, wide ? 2 : 1, problem->head_size <= 64 ? 4 : 2, 3}};
    if (shared_bytes(problem, settings.values) > 80 << 10)
        settings.values[STAGES] = 2;
    return settings;
}

static void propose(const plan_task *task, proposal_list *list) {
    const attention_problem *problem = task->problem;
    const bool fills =
        task->band.max_m * problem->heads / 128 >= 2 * (int64_t)task->device->compute_units;
    proposals_add(list, fit(task, problem->head_size <= 128 && fills));
    proposals_add(list, fit(task, problem->head_size <= 128 && !fills));
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const attention_problem *problem = task->problem;
    if (shared_bytes(problem, s) > task->device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID,
                    "a block would take %u bytes of shared memory, and %s has %llu",
                    shared_bytes(problem, s), task->device->selector,
                    (unsigned long long)task->device->max_shared_bytes);
    TRY(source_add(sink, &(plan_source){.path = "cuda/attention/mma_prefill.cu",
                                        .defines = SOURCE_DEFINES(
                                            {"WARPS", s[WARPS]}, {"ROW_TILES", s[ROW_TILES]},
                                            {"KEY_TILES", s[KEY_TILES]}, {"STAGES", s[STAGES]})}));
    return short_sequences_sources(task, sink);
}

static lathe_status prepare(plan_kernel *kernel) {
    kernel->workspace_bytes = short_sequences_workspace(&kernel->task);
    return LATHE_OK;
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const attention_call *call = context;
    const attention_problem *problem = kernel->task.problem;
    const int32_t *s = kernel->settings.values;
    short_sequences_encode(kernel, call, out);
    op_launch *launch = encode_launch(out, kernel->programs->entry,
                                      (uint32_t)block_count(problem, s, call->m, call->sequences),
                                      1, 32 * (uint32_t)s[WARPS]);
    launch->flags = LATHE_LAUNCH_DEPENDENT;
    launch->shared_bytes = shared_bytes(problem, s);
    encode_attention_operands(out, &kernel->task, call);
    ENCODE(out, int32_t, least_prefill_tokens(&kernel->task));
    return LATHE_OK;
}

const plan_family mma_prefill_family = {
    .name = "mma-prefill",
    .backend = LATHE_BACKEND_CUDA,
    .revision = 1,
    .settings = SETTING_TABLE(named_settings),
    .supports = {ATTENTION_IN_HALVES, ATTENTION_ANY_PREPARATION, ATTENTION_ANY_SOFTMAX,
                 [ATTENTION_RAGGED] = SUPPORTS(true), [ATTENTION_FP8_CACHE] = SUPPORTS_EITHER},
    .check = mma_check,
    .propose = propose,
    .sources = sources,
    .prepare = prepare,
    .encode = encode,
};
