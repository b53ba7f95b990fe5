/* The family of kernels/cuda/attention/hopper_prefill.cu. */
#include "backends/cuda/objects.h"
#include "base/util.h"
#include "core/device/device.h"
#include "ops/attention/merge.h"
#include "ops/attention/short_sequences.h"

#include <string.h>

enum { GROUPS, KEYS, K_STAGES, V_STAGES, Q_STAGES, PARTS, SETTING_COUNT };

static const setting named_settings[SETTING_COUNT] = {
    [GROUPS] = {"warpgroups", 2, 3, .help = "consumer warpgroups, which take 64 rows each"},
    [KEYS] = {"keys", 32, 192, .help = "a tile's keys", .multiple = 16},
    [K_STAGES] = {"k_stages", 2, 4, .help = "tiles of keys in shared memory"},
    [V_STAGES] = {"v_stages", 2, 4, .help = "tiles of values in shared memory"},
    [Q_STAGES] = {"q_stages", 1, 2, .help = "tiles of queries in shared memory"},
    [PARTS] = {"parts", 1, 32, .help = "the most blocks that divide a token's keys"},
};

enum { MAIN, MERGE };
enum { SHARED_BYTES = 227 << 10, BARRIER_BYTES = 1 << 10, MOST_WORKSPACE = 1 << 30 };

static lathe_status check(const plan_task *task) {
    const attention_problem *p = task->problem;
    if (task->device->compute_capability != 90)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it needs a Hopper GPU (sm_90), and this is sm_%u",
                    task->device->compute_capability);
    if (p->head_size % 16 || (p->head_size > 128 && p->head_size % 64))
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "it takes head sizes of 192, 256 and multiples of 16 up to 128, not %d",
                    p->head_size);
    if (page_slots(p) % 8)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it needs pages of a multiple of 8 tokens, not %d",
                    page_slots(p));
    /* TMA's limits on a coordinate, and on a stride in bytes. */
    if ((p->kv_heads - 1) * p->head_stride > INT32_MAX - 256 ||
        MAX(p->page_stride, 8 * p->token_stride) >= INT64_C(1) << 39)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "the cache's strides are too long for TMA");
    return LATHE_OK;
}

/* Of the swizzle, as in kernels/cuda/arch/wgmma_tiles.cuh. */
static int32_t chunk_bytes(const attention_problem *p) {
    return p->head_size % 64 == 0 ? 128 : p->head_size % 32 == 0 ? 64 : 32;
}

static int32_t shared_bytes(const attention_problem *p, const int32_t *s) {
    const int32_t tiles = s[K_STAGES] + s[V_STAGES] + (p->fp8_cache ? 2 : 0), rows = s[GROUPS] * 64;
    return (tiles * s[KEYS] + s[Q_STAGES] * rows) * p->head_size * 2 + rows * chunk_bytes(p) +
           BARRIER_BYTES;
}

/* What a consumer has left beside its outputs, scores and weights, and 28 for all else. */
static int32_t spare_registers(const attention_problem *p, const int32_t *s) {
    const int32_t registers = s[GROUPS] == 3 ? 160 : p->fp8_cache ? 216 : 232;
    return registers - p->head_size / 2 - s[KEYS] * 3 / 4 - 28;
}

static bool q_in_registers(const attention_problem *p, const int32_t *s) {
    return spare_registers(p, s) >= p->head_size / 4;
}

/* The keys of one TMA load: as many as lie in one page and one tile. */
static int32_t box_keys(const attention_problem *p, const int32_t *s) {
    int32_t box = s[KEYS];
    while (s[KEYS] % box || p->page_size % box)
        box -= 8;
    return box;
}

static size_t parts_workspace(const plan_task *task, int64_t parts) {
    const int64_t m = task->band.max_m;
    return parts > 1 ? merge_workspace(task->problem, m, m * parts) : 0;
}

/* The rule that settings break, or NULL. */
static const char *broken_rule(const plan_task *task, const int32_t *s) {
    const attention_problem *p = task->problem;
    if (shared_bytes(p, s) > SHARED_BYTES)
        return "the stages do not fit in shared memory";
    if (spare_registers(p, s) < 0)
        return "a warpgroup's sums do not fit in its registers";
    if (p->fp8_cache && s[GROUPS] > 2)
        return "an fp8 cache leaves room for two warpgroups only";
    if (p->fp8_cache && chunk_bytes(p) == 32 && s[KEYS] % 32)
        return "keys must be a multiple of 32 for an fp8 cache of this head size";
    if (parts_workspace(task, s[PARTS]) > MOST_WORKSPACE)
        return "the parts would take more than 1 GiB of workspace";
    return NULL;
}

/* A batch's works, if it has one sequence. */
static int64_t least_works(const plan_task *task, int32_t groups, int64_t m) {
    const attention_problem *p = task->problem;
    return CEIL_DIV(m * (p->heads / p->kv_heads), (int64_t)groups * 64) * p->kv_heads;
}

/* Adds the largest tile and the deepest pipeline that fit. */
static void propose_fitting(const plan_task *task, int32_t groups, proposal_list *list) {
    const attention_problem *p = task->problem;
    plan_settings settings = {{groups, 128, 2, 2, 1, 1}};
    int32_t *s = settings.values;
    while (s[KEYS] > 32 && broken_rule(task, s))
        s[KEYS] -= groups == 3 ? 32 : 16;
    if (broken_rule(task, s))
        return;
    const int deeper[] = {Q_STAGES, V_STAGES, K_STAGES};
    for (size_t i = q_in_registers(p, s); i < COUNT_OF(deeper); i++) {
        s[deeper[i]]++;
        s[deeper[i]] -= broken_rule(task, s) != NULL;
    }
    const int64_t room = task->device->compute_units / least_works(task, groups, task->band.max_m);
    const int64_t keys = MIN(p->window ? p->window : p->context, p->context - task->band.min_m);
    const int64_t parts = MIN(room, keys / s[KEYS] / 2);
    s[PARTS] = (int32_t)MAX(MIN(parts, named_settings[PARTS].max), 1);
    proposals_add(list, settings);
}

/* A softmax takes longer than a turn, and more so the smaller the head. A third warpgroup fills the
 * gap, but its larger works are shared out evenly only if each SM gets several. */
static void propose(const plan_task *task, proposal_list *list) {
    const attention_problem *p = task->problem;
    const int64_t works_each = least_works(task, 3, task->band.max_m) / task->device->compute_units;
    const bool three = p->head_size <= 128 && works_each >= (p->head_size <= 64 ? 2 : 3);
    propose_fitting(task, three ? 3 : 2, list);
    propose_fitting(task, three ? 2 : 3, list);
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const attention_problem *p = task->problem;
    const char *rule = broken_rule(task, s);
    if (rule)
        return FAIL(LATHE_ERROR_INVALID, "%s", rule);
    /* One wgmma's registers must fit in those that a block starts with. */
    const int32_t output_width = p->fp8_cache && p->head_size == 256 ? 128 : p->head_size;
    const source_define *defines = SOURCE_DEFINES(
        {"GROUPS", s[GROUPS]}, {"KEYS", s[KEYS]}, {"K_STAGES", s[K_STAGES]},
        {"V_STAGES", s[V_STAGES]}, {"Q_STAGES", s[Q_STAGES]}, {"PARTS", s[PARTS]},
        {"BOX", box_keys(p, s)}, {"OUTPUT_WIDTH", output_width},
        {"Q_IN_REGISTERS", q_in_registers(p, s)}, {"LEAST_TOKENS", least_prefill_tokens(task)});
    TRY(source_add(sink, &(plan_source){.slot = MAIN,
                                        .path = "cuda/attention/hopper_prefill.cu",
                                        .target = "sm_90a",
                                        .defines = defines}));
    TRY(short_sequences_sources(task, sink));
    return s[PARTS] > 1 ? merge_source(task, MERGE, sink) : LATHE_OK;
}

static lathe_status prepare(plan_kernel *kernel) {
    /* The short sequences are done with it before the parts are written. */
    const size_t for_short = short_sequences_workspace(&kernel->task);
    const size_t for_parts = parts_workspace(&kernel->task, kernel->settings.values[PARTS]);
    kernel->workspace_bytes = MAX(for_short, for_parts);
    return LATHE_OK;
}

/* See produce_tiles(). The heads lie along the first dimension, since a map has only five. */
static lathe_status encode_map(encoding *out, const attention_problem *p, op_memory cache,
                               int32_t box) {
    const uint64_t size = cache_element_size(p), token = (uint64_t)p->token_stride * size;
    const uint32_t chunk = (uint32_t)(p->fp8_cache ? p->head_size : chunk_bytes(p) / 2);
    const uint32_t boxes[] = {chunk, 8, (uint32_t)p->head_size / chunk, (uint32_t)box / 8, 1};
    const uint64_t extents[] = {(uint64_t)((p->kv_heads - 1) * p->head_stride) + chunk, 8, boxes[2],
                                (uint64_t)page_slots(p) / 8, (uint64_t)p->pages};
    const uint64_t strides[] = {token, chunk * size, 8 * token, (uint64_t)p->page_stride * size};
    const uint32_t steps[] = {1, 1, 1, 1, 1};
    const CUtensorMapSwizzle swizzle = p->fp8_cache  ? CU_TENSOR_MAP_SWIZZLE_NONE
                                       : chunk == 64 ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : chunk == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                     : CU_TENSOR_MAP_SWIZZLE_32B;
    CUtensorMap map;
    TRY(CUDA_CALL(cuTensorMapEncodeTiled, &map,
                  p->fp8_cache ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 5,
                  (void *)(uintptr_t)cuda_address(cache), extents, strides, boxes, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    memcpy(encode_room(out, sizeof map, 64), &map, sizeof map);
    return LATHE_OK;
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const attention_call *call = context;
    const plan_task *task = &kernel->task;
    const attention_problem *p = task->problem;
    const int32_t *s = kernel->settings.values;
    const int64_t most_works =
        (least_works(task, s[GROUPS], call->m) + (call->sequences - 1) * p->kv_heads) * s[PARTS];
    const int64_t blocks = MIN(most_works, (int64_t)task->device->compute_units);
    short_sequences_encode(kernel, call, out);
    op_launch *launch = encode_launch(out, kernel->programs[MAIN].entry, (uint32_t)blocks, 1,
                                      (uint32_t)(s[GROUPS] + 1 + p->fp8_cache) * 128);
    launch->shared_bytes = (uint32_t)shared_bytes(p, s);
    launch->flags = LATHE_LAUNCH_DEPENDENT;

    cuda_scope scope;
    TRY(cuda_enter(kernel->resource.device->handle, &scope));
    lathe_status status = encode_map(out, p, call->k_cache, box_keys(p, s));
    if (status == LATHE_OK)
        status = encode_map(out, p, call->v_cache, box_keys(p, s));
    cuda_leave(&scope);
    TRY(status);
    encode_attention_operands(out, task, call);
    if (s[PARTS] > 1)
        merge_encode(kernel, MERGE, call, call->m, s[PARTS], out);
    return LATHE_OK;
}

const plan_family hopper_prefill_family = {
    .name = "hopper-prefill",
    .backend = LATHE_BACKEND_CUDA,
    .revision = 1,
    .settings = SETTING_TABLE(named_settings),
    .supports = {[ATTENTION_RAGGED] = SUPPORTS(true),
                 [ATTENTION_FP8_CACHE] = SUPPORTS_EITHER,
                 ATTENTION_IN_HALVES,
                 ATTENTION_ANY_PREPARATION,
                 ATTENTION_ANY_SOFTMAX},
    .check = check,
    .propose = propose,
    .sources = sources,
    .prepare = prepare,
    .encode = encode,
};
