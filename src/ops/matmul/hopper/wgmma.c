/* The family of kernels/cuda/matmul/wgmma/hopper_wgmma.cu. */
#include "ops/matmul/hopper/wgmma.h"

#include "backends/cuda/objects.h"
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/cuda/split_k.h"
#include "ops/matmul/cuda/unaligned.h"
#include "ops/matmul/hopper/wgmma_search.h"
#include "ops/matmul/hopper/wgmma_tiling.h"

typedef struct wgmma_kernel {
    plan_kernel base;
    int32_t narrow_n;
} wgmma_kernel;

/* The kernel's PickedRows. */
typedef struct picked_rows {
    uint64_t list;
    int64_t stride;
} picked_rows;

lathe_status wgmma_sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const matmul_problem *problem = task->problem;
    const wgmma_work largest = {task->device, problem, task->band.max_m, s};
    TRY(wgmma_check_settings(task->device, problem, s));
    if (wgmma_wide_tiles(largest) > wgmma_most_tiles(s))
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C has %lld tiles, and it takes up to %d",
                    (long long)wgmma_wide_tiles(largest), wgmma_most_tiles(s));
    if (s[PARTS] > 1)
        TRY(split_k_source(task, s[PARTS], REDUCE, sink));
    const int32_t narrow_n = wgmma_narrow_n(largest);
    return source_add(
        sink,
        &(plan_source){
            .slot = MULTIPLY,
            .path = "cuda/matmul/wgmma/hopper_wgmma.cu",
            .target = "sm_90a",
            .problem = problem,
            .defines = SOURCE_DEFINES(
                {"TILE_M", s[TILE_M]}, {"TILE_N", wgmma_weight_rows(problem, s)},
                {"NARROW_N", narrow_n}, {"WIDTHS", narrow_n < s[TILE_N] ? 2 : 1},
                {"TRANSPOSED", s[TRANSPOSED]}, {"ACROSS", wgmma_across(s)}, {"STAGES", s[STAGES]},
                {"CLUSTER_M", s[CLUSTER_M]}, {"CLUSTER_N", s[CLUSTER_N]}, {"SPLIT", s[SPLIT]},
                {"AHEAD", s[AHEAD]}, {"STAGED", wgmma_staged(problem, s)},
                {"DEFER", wgmma_defers_stores(problem, s)},
                {"PRODUCERS", wgmma_producers(problem, s)}, {"PARTS", s[PARTS]},
                {"STRADDLE", s[STRADDLE]}, {"CHUNK", wgmma_fp8_chunk(s)},
                {"CUTS", wgmma_cuts_tiles(problem, s)}, {"CUT_1", wgmma_cut_across(problem, s, 0)},
                {"CUT_2", wgmma_cut_across(problem, s, 1)},
                {"CUT_3", wgmma_cut_across(problem, s, 2)},
                {"CAN_PICK", wgmma_can_pick_rows(problem, s)},
                {"GATHERED_AT_ONCE", wgmma_gathered_at_once(problem, s)})});
}

static lathe_status prepare(plan_kernel *kernel) {
    const plan_task *task = &kernel->task;
    const int32_t *s = kernel->settings.values;
    const wgmma_work largest = {task->device, task->problem, task->band.max_m, s};
    ((wgmma_kernel *)kernel)->narrow_n = wgmma_narrow_n(largest);
    kernel->workspace_bytes = split_k_bytes(task, s[PARTS]);
    if (has_products(task->problem) || !has_aligned_rows(task->problem) ||
        !wgmma_may_share_sm(task->problem, s))
        return LATHE_OK;
    const int64_t blocks = wgmma_wide_tiles(largest) * wgmma_cluster_size(s) * s[PARTS];
    return hopper_prepare_sharing(kernel, blocks, wgmma_shared_bytes(task->problem, s));
}

/* Each block of a cluster loads a part of the rows that they share, or of packed ones a whole
 * piece. */
static hopper_boxes boxes_for(wgmma_work work, int32_t narrow_n) {
    const int32_t *s = work.settings;
    const int32_t parts =
        wgmma_matrices_across(work.problem, s) * (work.problem->form.codes ? 1 : s[CLUSTER_M]);
    return (hopper_boxes){
        .a_rows = CEIL_DIV((int32_t)MIN(work.m, s[TILE_M]), s[CLUSTER_N]),
        .weight_rows = {s[TILE_N] / parts, narrow_n < s[TILE_N] ? narrow_n / parts : 0},
        .wide_fetches = likely_rows(work.problem, work.m) > s[TILE_M] || s[TRANSPOSED]};
}

lathe_status wgmma_encode(const plan_kernel *kernel, int32_t narrow_n, const matmul_call *call,
                          encoding *out) {
    const int32_t *s = kernel->settings.values;
    const wgmma_work work = {kernel->task.device, kernel->programs[MULTIPLY].problem, call->m, s};
    const wgmma_tiling tiling = wgmma_tile(work, narrow_n);
    const int32_t cluster = wgmma_cluster_size(s);
    const int32_t bytes = MAX(wgmma_shared_bytes(work.problem, s), call->spread ? SPREAD_BYTES : 0);
    matmul_call to_partials = *call;
    to_partials.c = call->workspace;
    hopper_encode_launch(
        out, kernel->programs[MULTIPLY].entry,
        (hopper_grid){wgmma_clusters(work, tiling) * (uint32_t)cluster, (uint32_t)s[PARTS], cluster,
                      wgmma_warpgroups(s) * 128 + wgmma_producers(work.problem, s), bytes});
    TRY(hopper_encode_operands(out, kernel, s[PARTS] > 1 ? &to_partials : call,
                               boxes_for(work, narrow_n)));
    ENCODE(out, wgmma_tiling, tiling);
    ENCODE(out, picked_rows, ((picked_rows){cuda_address(call->picked), call->picked_lda}));
    if (s[PARTS] > 1)
        split_k_encode(out, kernel, REDUCE, call);
    return LATHE_OK;
}

static lathe_status encode(const plan_kernel *kernel, const void *call, encoding *out) {
    return wgmma_encode(kernel, ((const wgmma_kernel *)kernel)->narrow_n, call, out);
}

extern const plan_family hopper_wgmma_family;

bool matmul_can_pick_rows(const plan_kernel *kernel, op_memory a, int64_t lda) {
    return kernel->family == &hopper_wgmma_family &&
           wgmma_can_pick_rows(kernel->task.problem, kernel->settings.values) && lda % 8 == 0 &&
           cuda_address(a) % 16 == 0;
}

const plan_family hopper_wgmma_family = {
    .name = "hopper-wgmma",
    .backend = LATHE_BACKEND_CUDA,
    .revision = 1,
    .settings = SETTING_TABLE(wgmma_settings),
    .supports = {[MATMUL_DTYPE] = SUPPORTS_HALVES,
                 [MATMUL_B_LAYOUT] = SUPPORTS(LATHE_LAYOUT_NK),
                 MATMUL_FUSED_EPILOGUE,
                 [MATMUL_CODES] = SUPPORTS(0) | SUPPORTS_QUANTISED,
                 MATMUL_EVERY_SCALE,
                 MATMUL_GROUPS_AND_BATCHES},
    .check = hopper_check,
    .preferred = unless_unaligned_on_hopper,
    .propose = wgmma_propose,
    .sources = wgmma_sources,
    .prepare = prepare,
    .kernel_size = sizeof(wgmma_kernel),
    .encode = encode};
