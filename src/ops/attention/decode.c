/* mma-decode: kernels/cuda/attention/decode_cluster.cu, or decode_balanced.cu and a merge. */
#include "ops/attention/decode.h"

#include "base/util.h"
#include "ops/attention/merge.h"

static const setting named_settings[DECODE_SETTINGS] = {
    [DECODE_WARPS] = {"warps", 1, 8, .help = "a block's warps"},
    [DECODE_STAGES] = {"stages", 1, 8, .help = "the tiles of 16 keys that a warp has in flight"},
    [DECODE_CLUSTER] = {"cluster", 0, 16,
                        .help = "the blocks that share a token's keys; 0 balances the whole batch"},
    [DECODE_BLOCKS] = {"blocks", 0, 4096, .help = "the blocks that share a balanced batch"},
    [DECODE_AHEAD] = {"prefetch", 0, 32,
                      .help = "the tiles that a warp prefetches while the previous kernel runs"},
    [DECODE_LEAD] = {"launch_lead", 0, 1024,
                     .help = "the tiles that a warp has left when the next kernel may start"},
};

enum { MAIN = DECODE_FIRST_SLOT, MERGE };

/* A larger batch has enough blocks to balance itself, and would need a large workspace. */
enum { MOST_BALANCED = 1024 };

int32_t tile_bytes(const attention_problem *problem) {
    const int32_t chunks = problem->head_size * (int32_t)cache_element_size(problem) / 16;
    return 2 * TILE_KEYS * 16 * (chunks % 8 ? chunks | 1 : chunks);
}

/* Behind the prologue, Q is ready and the cache is whole. */
static attention_problem compiled_problem(const attention_problem *given) {
    attention_problem it = *given;
    if (it.ragged) {
        it.ldq = prepared_ldq(given);
        it.rotary = LATHE_ROTARY_NONE, it.rotary_size = 0;
        it.append = it.qk_norm = false;
    }
    return it;
}

static int32_t shared_bytes(const attention_problem *problem, const int32_t *s) {
    const int32_t group = problem->heads / problem->kv_heads;
    const int32_t pack = CEIL_DIV(group, PACKS_OF(group)), cluster = s[DECODE_CLUSTER];
    const int32_t heads = pack + (compiled_problem(problem).append ? 2 : 0);
    const int32_t ready = (cluster ? 1 : s[DECODE_WARPS]) * heads * (problem->head_size + 8) * 2;
    const int32_t exchange =
        cluster > 1 ? ROUND_UP(pack * problem->head_size / 4, cluster) * 20 + 32 : 0;
    return s[DECODE_WARPS] * s[DECODE_STAGES] * tile_bytes(problem) + ready + exchange;
}

static int64_t most_sequences(const plan_task *task) {
    const attention_problem *problem = task->problem;
    return problem->ragged ? problem->sequences : task->band.max_m;
}

static int32_t team_count(const attention_problem *problem, const int32_t *s) {
    return s[DECODE_BLOCKS] * s[DECODE_WARPS] / pack_count(problem);
}

lathe_status mma_check(const plan_task *task) {
    const attention_problem *problem = task->problem;
    if (task->device->compute_capability < 80)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it needs compute capability 8.0");
    if (problem->head_size % 16)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it needs a head size that is a multiple of 16");
    return LATHE_OK;
}

bool can_balance(const plan_task *task) {
    const attention_problem *problem = task->problem;
    return most_sequences(task) * (problem->context / TILE_KEYS + 2) < 1 << 30;
}

/* On Hopper, a block leaves just over half of its SM to the kernels before and after it. A balanced
 * launch fills both halves, or its blocks would crowd onto the SMs that come free first. */
static plan_settings fit(const plan_task *task, int32_t cluster) {
    const attention_problem *problem = task->problem;
    const int64_t whole = (int64_t)task->device->max_shared_bytes;
    const int64_t room =
        task->device->compute_capability == 90 ? (whole - 1024) / 2 - 128 : MIN(whole, 113 << 10);
    plan_settings settings = {{tile_bytes(problem) <= 4608 ? 8 : cluster ? 6 : 4, 3, cluster}};
    int32_t *s = settings.values;
    if (shared_bytes(problem, s) > room)
        s[DECODE_STAGES] = 2;
    while (shared_bytes(problem, s) > room && s[DECODE_WARPS] > 1)
        s[DECODE_WARPS]--;
    if (!cluster)
        s[DECODE_BLOCKS] = MAX(2 * (int32_t)task->device->compute_units,
                               CEIL_DIV(pack_count(problem), s[DECODE_WARPS]));
    /* More of either would take the memory from loads that are needed sooner. */
    s[DECODE_AHEAD] = cluster ? 1 : 0;
    s[DECODE_LEAD] = cluster > 2 ? 2 : 4;
    return settings;
}

plan_settings balanced_settings(const plan_task *task) {
    return fit(task, 0);
}

/* About a block for each SM. Some GPCs are too small for a cluster of 16, so that is only for a few
 * packs. Two blocks for each SM still beat the balanced way's second launch. */
static int32_t best_cluster(const plan_task *task) {
    const int64_t packs = task->band.max_m * pack_count(task->problem);
    const int64_t units = task->device->compute_units;
    if (task->device->compute_capability != 90 || packs > units)
        return 1;
    int32_t cluster = packs * 16 <= units / 4 ? 16 : 8;
    while (cluster > 2 && packs * cluster > units)
        cluster /= 2;
    return cluster;
}

static void propose(const plan_task *task, proposal_list *list) {
    const int32_t cluster = best_cluster(task);
    if (cluster > 1 || task->band.max_m > MOST_BALANCED)
        proposals_add(list, fit(task, cluster));
    if (can_balance(task))
        proposals_add(list, balanced_settings(task));
    proposals_add(list, fit(task, cluster));
}

static lathe_status check_settings(const plan_task *task, const int32_t *s) {
    const attention_problem *problem = task->problem;
    if ((uint64_t)shared_bytes(problem, s) > task->device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID,
                    "a block would take %d bytes of shared memory, and %s has %llu",
                    shared_bytes(problem, s), task->device->selector,
                    (unsigned long long)task->device->max_shared_bytes);
    if (s[DECODE_CLUSTER] > 1 && task->device->compute_capability < 90)
        return FAIL(LATHE_ERROR_INVALID, "clusters need compute capability 9.0");
    if (s[DECODE_CLUSTER] && s[DECODE_BLOCKS])
        return FAIL(LATHE_ERROR_INVALID, "blocks must be 0 unless cluster is");
    if (task->band.max_m * pack_count(problem) * s[DECODE_CLUSTER] > INT32_MAX)
        return FAIL(LATHE_ERROR_INVALID, "it would take more blocks than a launch can have");
    if (!s[DECODE_CLUSTER] && !can_balance(task))
        return FAIL(LATHE_ERROR_INVALID, "the batch may have too many keys to balance");
    if (!s[DECODE_CLUSTER] && !team_count(problem, s))
        return FAIL(LATHE_ERROR_INVALID, "blocks times warps must be at least %d",
                    pack_count(problem));
    return LATHE_OK;
}

lathe_status decode_sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    TRY(check_settings(task, s));
    const attention_problem problem = compiled_problem(task->problem);
    const bool balanced = !s[DECODE_CLUSTER];
    TRY(source_add(sink,
                   &(plan_source){.slot = MAIN,
                                  .path = balanced ? "cuda/attention/decode_balanced.cu"
                                                   : "cuda/attention/decode_cluster.cu",
                                  .problem = &problem,
                                  .defines = SOURCE_DEFINES({"WARPS", s[DECODE_WARPS]},
                                                            {"STAGES", s[DECODE_STAGES]},
                                                            {"CLUSTER", s[DECODE_CLUSTER]})}));
    return balanced ? merge_source(task, MERGE, sink) : LATHE_OK;
}

size_t decode_workspace(const plan_task *task, const int32_t *s) {
    const int64_t sequences = most_sequences(task);
    return s[DECODE_CLUSTER] ? 0
                             : merge_workspace(task->problem, sequences,
                                               sequences + team_count(task->problem, s));
}

void decode_encode(const plan_kernel *kernel, const int32_t *s, const attention_call *call,
                   encoding *out) {
    const attention_problem *problem = kernel->task.problem;
    const int64_t sequences = problem->ragged ? call->sequences : call->m;
    const int32_t cluster = s[DECODE_CLUSTER];
    const int64_t blocks = cluster ? sequences * pack_count(problem) * cluster : s[DECODE_BLOCKS];
    op_launch *launch = encode_launch(out, kernel->programs[MAIN].entry, (uint32_t)blocks, 1,
                                      32 * (uint32_t)s[DECODE_WARPS]);
    launch->flags = LATHE_LAUNCH_DEPENDENT;
    launch->shared_bytes = (uint32_t)shared_bytes(problem, s);
    if (cluster > 1)
        launch->cluster[0] = (uint32_t)cluster, launch->cluster[1] = launch->cluster[2] = 1;
    encode_attention_operands(out, &kernel->task, call);
    ENCODE(out, int32_t, s[DECODE_AHEAD]);
    ENCODE(out, int32_t, s[DECODE_LEAD]);
    if (!cluster)
        merge_encode(kernel, MERGE, call, sequences, team_count(problem, s) / sequences + 1, out);
}

static bool replaces(const prologue_spec *prologue, const int32_t *settings) {
    (void)settings;
    return prologue == &attention_preparation;
}

static lathe_status prepare(plan_kernel *kernel) {
    kernel->workspace_bytes = decode_workspace(&kernel->task, kernel->settings.values);
    return LATHE_OK;
}

static lathe_status encode(const plan_kernel *kernel, const void *call, encoding *out) {
    decode_encode(kernel, kernel->settings.values, call, out);
    return LATHE_OK;
}

const plan_family mma_decode_family = {
    .name = "mma-decode",
    .backend = LATHE_BACKEND_CUDA,
    .revision = 1,
    .settings = SETTING_TABLE(named_settings),
    .supports = {ATTENTION_IN_HALVES, ATTENTION_ANY_PREPARATION,
                 ATTENTION_ANY_SOFTMAX, [ATTENTION_FP8_CACHE] = SUPPORTS_EITHER},
    .check = mma_check,
    .propose = propose,
    .sources = decode_sources,
    .replaces = replaces,
    .prepare = prepare,
    .encode = encode,
};
