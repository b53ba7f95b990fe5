/* The family of kernels/cuda/matmul/decode/hopper_quant_decode.cu, which explains the settings. */
#include "base/error.h"
#include "ops/matmul/hopper/fused_norm.h"
#include "ops/matmul/norm.h"

enum {
    TILE_N,
    STAGES,
    WARPS,
    SPAN,
    SPLIT,
    LEAD,
    AHEAD,
    WINDOW,
    SPREAD,
    BATCH,
    FUSED_NORM,
    SETTING_COUNT
};
enum { LARGEST_M = 16, MOST_STAGES = 32, MOST_SUMS = 128 };
enum { WINDOW_BYTES = 32 << 10, PREFETCHED_BYTES = 64 << 10 };

/* A proposed block has up to this many strips, of B and the gate together. From this much of K on,
 * a steady stream matters more than an early start. */
enum { MOST_UNITS = 8, LONG_DEPTH = 4096 };

/* Stages that last about as long as the next launch takes to arrive and fill its ring. */
enum { LATE_LEAD = 4 };

static const setting named_settings[SETTING_COUNT] = {
    [TILE_N] = {"tile_n", 16, 256, .help = "a block's rows of each weight matrix", .multiple = 16},
    [STAGES] = {"stages", 1, MOST_STAGES, .help = "depth of the pipeline in shared memory"},
    [WARPS] = {"warps", 2, 16, .help = "warps that multiply, side by side along K"},
    [SPAN] = {"warp_k", 128, 256, .help = "how much of K a warp takes at a time",
              .power_of_two = true},
    [SPLIT] = {"split_k", 1, 8, .help = "blocks of a cluster that divide K"},
    [LEAD] = {"launch_lead", 0, 4096,
              .help = "stages before the end at which the next kernel may start"},
    [AHEAD] = {"prefetch", 0, 4096,
               .help = "further stages of frozen weights brought to the L2 early"},
    [WINDOW] = {"window", 0, MOST_STAGES,
                .help = "stages of frozen weights in flight early; 0 is all"},
    [SPREAD] = {"spread", 0, 1, .help = "1 shares the rows of a single wave among all SMs"},
    [BATCH] = {"stage_strips", 1, 8, .help = "strips of 16 rows in a stage", .omitted = 1},
    [FUSED_NORM] = FUSED_NORM_SETTING,
};

static int32_t a_rows(const plan_task *task) {
    return 1 << band_exponent(MIN(likely_rows(task->problem, task->band.max_m), LARGEST_M));
}

/* The clusters that each row of tiles can have in a single wave. It may be less than one. */
static double cluster_share(const plan_task *task, int32_t split) {
    return (double)hopper_cluster_room(task->device, split) /
           likely_tile_rows(task->problem, task->band.max_m, a_rows(task));
}

static int64_t cluster_room(const plan_task *task, int32_t split) {
    return MAX(1, (int64_t)cluster_share(task, split));
}

static int32_t stage_bytes(const matmul_problem *problem, const int32_t *s) {
    return s[BATCH] * s[WARPS] * s[SPAN] / RECORD_DEPTH * record_bytes(problem->form);
}

static int32_t shared_bytes(const plan_task *task, const int32_t *s) {
    const int32_t matrices = weight_matrices(task->problem), rows = a_rows(task);
    const int32_t loads =
        s[STAGES] * stage_bytes(task->problem, s) + s[WARPS] * rows * (s[SPAN] + 8) * 2;
    const int32_t sums = s[WARPS] * rows * (matrices * s[TILE_N] + 4) * 4;
    const int32_t outputs = rows * s[TILE_N], threads = s[WARPS] * 32;
    const int32_t width = outputs > 2 * threads ? 4 : 1; /* of the kernel's Outputs */
    const int32_t delivery = matrices * ROUND_UP(outputs, threads * width) * 4;
    return with_normed_rows(task, s[FUSED_NORM], s[WARPS],
                            MAX(loads, sums) + (s[STAGES] + 1) * 16 + (s[SPLIT] - 1) * delivery);
}

/* For each row of tiles. */
static int64_t cluster_count(const plan_task *task, const int32_t *s) {
    const matmul_problem *problem = task->problem;
    const int64_t fewest = CEIL_DIV(problem->n, s[TILE_N]);
    const int64_t room = MIN(cluster_room(task, s[SPLIT]), CEIL_DIV(problem->n, STRIP_ROWS));
    return s[SPREAD] ? MAX(fewest, room) : fewest;
}

static int64_t block_count(const plan_task *task, int64_t m, const int32_t *s) {
    return row_tile_count(task->problem, m, a_rows(task)) * cluster_count(task, s) * s[SPLIT];
}

static lathe_status check(const plan_task *task) {
    TRY(hopper_check(task));
    if (task->band.max_m > LARGEST_M && !has_products(task->problem))
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it takes M up to %d, not %lld", LARGEST_M,
                    (long long)task->band.max_m);
    return LATHE_OK;
}

static bool preferred(const plan_task *task) {
    return likely_rows(task->problem, task->band.max_m) <= hopper_most_mma_rows(task->problem);
}

/* With short groups, decoding the weights takes nearly as long as loading them. A needs no time. */
static bool is_bound_by_decoding(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    return a_rows(task) <= 2 && problem->form.group <= 32 && !has_products(problem);
}

/* How a block goes through its strips. */
typedef struct block_shape {
    int32_t warps, span, batch, budget;
} block_shape;

/* With the deepest ring that fits. */
static void propose_shape(const plan_task *task, plan_settings settings, block_shape shape,
                          proposal_list *list) {
    const matmul_problem *problem = task->problem;
    int32_t *s = settings.values;
    const int32_t units = weight_matrices(problem) * s[TILE_N] / STRIP_ROWS;
    const int32_t batches = CEIL_DIV(units, shape.batch);
    s[WARPS] = shape.warps, s[SPAN] = shape.span, s[BATCH] = CEIL_DIV(units, batches);
    const int64_t turns = CEIL_DIV(
        CEIL_DIV(CEIL_DIV(problem->k, RECORD_DEPTH), s[SPLIT]) * RECORD_DEPTH, s[WARPS] * s[SPAN]);
    s[FUSED_NORM] = fused_norm_pays(task, s[WARPS]);
    s[STAGES] = (int32_t)MIN(turns * batches, MOST_STAGES);
    while (s[STAGES] > 1 && shared_bytes(task, s) > shape.budget)
        s[STAGES]--;
    /* Early on, the next kernel's loads would starve a long stream that cannot catch up. */
    const bool is_long = is_bound_by_decoding(task) && problem->k / s[SPLIT] >= 2 * LONG_DEPTH;
    s[LEAD] = is_long ? LATE_LEAD : named_settings[LEAD].max;
    s[AHEAD] = PREFETCHED_BYTES / stage_bytes(problem, s);
    s[WINDOW] = MIN(CEIL_DIV(WINDOW_BYTES, stage_bytes(problem, s)), s[STAGES]);
    s[SPREAD] = 1;
    if (shared_bytes(task, s) <= shape.budget)
        proposals_add(list, settings);
}

/* Half an SM lets the next call load early, but leaves eight warps only 96 registers each. Four
 * have enough for the K-quants' scales. More strips a stage hide more of the decoding, and fewer
 * keep the ring's steps small for wide codes. */
static block_shape best_shape(const plan_task *task, const int32_t *s) {
    const matmul_problem *problem = task->problem;
    const weights_form form = problem->form;
    const int32_t units = weight_matrices(problem) * s[TILE_N] / STRIP_ROWS;
    const bool wide_codes = form.bits > 5;
    const int64_t depth = problem->k / s[SPLIT];
    if (a_rows(task) > 8) {
        const int32_t batch = form.bits == 8 ? 2 : 4;
        if ((double)cluster_count(task, s) > cluster_share(task, s[SPLIT]))
            return (block_shape){4, 128, batch, SHARING_BYTES};
        if (depth >= LONG_DEPTH)
            return (block_shape){8, 128, batch, WHOLE_SM_BYTES};
        return (block_shape){units > 4 || is_k_quant(form) ? 4 : 8, 128, 2, SHARING_BYTES};
    }
    if (a_rows(task) <= 2 && units <= (wide_codes ? 2 : 3) && depth >= 8 * 256)
        return (block_shape){8, 256, 1, SHARING_BYTES};
    if (form.scales == SCALES_Q4_K)
        return (block_shape){4, 256, 2, SHARING_BYTES};
    const bool slow_codes = form.codes == CODES_E2M1 && units >= 4;
    return (block_shape){8, 128, wide_codes ? 1 : slow_codes ? 4 : 2, SHARING_BYTES};
}

static plan_settings share_out(const plan_task *task, int32_t split) {
    const matmul_problem *problem = task->problem;
    const int64_t strips = CEIL_DIV(CEIL_DIV(problem->n, STRIP_ROWS), cluster_room(task, split));
    const int64_t waves = CEIL_DIV(strips, MOST_UNITS / weight_matrices(problem));
    return (plan_settings){
        {[TILE_N] = STRIP_ROWS * (int32_t)CEIL_DIV(strips, waves), [SPLIT] = split}};
}

/* A split of K gives idle SMs work, or halves what a block loads of A. There must still be a single
 * wave. */
static bool split_pays(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    const int64_t strips = CEIL_DIV(problem->n, STRIP_ROWS);
    const bool a_is_large =
        a_rows(task) >= 4 || (problem->k >= 2 * LONG_DEPTH && !is_bound_by_decoding(task));
    return (double)strips <= cluster_share(task, 2) ||
           (a_is_large &&
            (double)(strips * weight_matrices(problem)) <= MOST_UNITS * cluster_share(task, 2));
}

static void propose(const plan_task *task, proposal_list *list) {
    static const block_shape shapes[] = {{8, 128, 2, SHARING_BYTES},
                                         {4, 256, 2, SHARING_BYTES},
                                         {4, 128, 4, SHARING_BYTES},
                                         {8, 256, 1, SHARING_BYTES},
                                         {8, 128, 4, WHOLE_SM_BYTES}};
    const matmul_problem *problem = task->problem;
    const bool can_split = problem->k >= 2048, splits = can_split && split_pays(task);
    for (int32_t other = 0; other <= can_split; other++) {
        const plan_settings settings = share_out(task, splits != other ? 2 : 1);
        propose_shape(task, settings, best_shape(task, settings.values), list);
        for (size_t i = 0; i < COUNT_OF(shapes); i++)
            propose_shape(task, settings, shapes[i], list);
    }
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const matmul_problem *problem = task->problem;
    const int32_t sums = weight_matrices(problem) * s[TILE_N] * ROUND_UP(a_rows(task), 8) / 32;
    if (s[WARPS] * s[SPAN] % RECORD_DEPTH)
        return FAIL(LATHE_ERROR_INVALID, "warps times warp_k must be a multiple of %d",
                    RECORD_DEPTH);
    if (s[FUSED_NORM])
        TRY(fused_norm_check(task, s[WARPS]));
    if (s[WINDOW] > s[STAGES])
        return FAIL(LATHE_ERROR_INVALID, "window is %d, but there are only %d stages", s[WINDOW],
                    s[STAGES]);
    if (s[SPLIT] > CEIL_DIV(problem->k, RECORD_DEPTH))
        return FAIL(LATHE_ERROR_INVALID, "K = %lld is too short to split %d ways",
                    (long long)problem->k, s[SPLIT]);
    if (sums > MOST_SUMS)
        return FAIL(LATHE_ERROR_INVALID, "a thread would hold %d sums, and the limit is %d", sums,
                    MOST_SUMS);
    if (block_count(task, task->band.max_m, s) > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C needs %lld blocks, more than a launch can have",
                    (long long)block_count(task, task->band.max_m, s));
    const int32_t bytes = shared_bytes(task, s);
    if ((uint64_t)bytes > task->device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID, "it needs %d bytes of shared memory, and a block has %llu",
                    bytes, (unsigned long long)task->device->max_shared_bytes);
    return source_add(
        sink, &(plan_source){.path = "cuda/matmul/decode/hopper_quant_decode.cu",
                             .defines = SOURCE_DEFINES(
                                 {"M_ROWS", a_rows(task)}, {"STRIPS", s[TILE_N] / STRIP_ROWS},
                                 {"BLOCKS", cluster_count(task, s)}, {"STAGES", s[STAGES]},
                                 {"WARPS", s[WARPS]}, {"PIECES", s[SPAN] / PIECE_DEPTH},
                                 {"SPLIT", s[SPLIT]}, {"BATCH", s[BATCH]}, {"LEAD", s[LEAD]},
                                 {"AHEAD", s[AHEAD]}, {"WINDOW", s[WINDOW]},
                                 {"NORM_ROWS", fused_norm_rows(task, s[FUSED_NORM])},
                                 {"BLOCKS_PER_SM", bytes <= HALF_SM_BYTES ? 2 : 1})});
}

static bool replaces(const prologue_spec *prologue, const int32_t *s) {
    return prologue == &matmul_norm && s[FUSED_NORM];
}

static lathe_status prepare(plan_kernel *kernel) {
    const plan_task *task = &kernel->task;
    const int32_t *s = kernel->settings.values;
    kernel->starts_next_early = s[LEAD] >= LATE_LEAD;
    return has_products(task->problem)
               ? LATHE_OK
               : hopper_prepare_sharing(kernel, block_count(task, task->band.max_m, s),
                                        shared_bytes(task, s));
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const int32_t *s = kernel->settings.values;
    const int64_t blocks = block_count(&kernel->task, call->m, s);
    const int32_t bytes =
        MAX(shared_bytes(&kernel->task, s), call->spread ? SPREAD_BYTES : THIRD_SM_BYTES + 1024);
    hopper_encode_launch(out, kernel->programs->entry,
                         (hopper_grid){(uint32_t)blocks, 1, s[SPLIT], (s[WARPS] + 1) * 32, bytes});
    hopper_encode_pointers(out, kernel->task.problem, call, true);
    fused_norm_encode(out, kernel->task.problem, call);
    return LATHE_OK;
}

const plan_family hopper_quant_decode_family = {
    .name = "hopper-quant-decode",
    .backend = LATHE_BACKEND_CUDA,
    .revision = 1,
    .settings = SETTING_TABLE(named_settings),
    .supports = {[MATMUL_DTYPE] = SUPPORTS_HALVES,
                 [MATMUL_B_LAYOUT] = SUPPORTS(LATHE_LAYOUT_NK),
                 MATMUL_FUSED_EPILOGUE,
                 [MATMUL_CODES] = SUPPORTS_QUANTISED,
                 MATMUL_EVERY_SCALE,
                 MATMUL_GROUPS_AND_BATCHES},
    .check = check,
    .preferred = preferred,
    .propose = propose,
    .sources = sources,
    .replaces = replaces,
    .prepare = prepare,
    .encode = encode};
