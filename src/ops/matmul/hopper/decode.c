/* The family of kernels/cuda/matmul/decode/hopper_decode.cu, which explains the settings. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/cuda/unaligned.h"
#include "ops/matmul/hopper/fused_norm.h"
#include "ops/matmul/norm.h"

enum { ROWS, STAGES, WARPS, SPLIT, LEAD, AHEAD, WINDOW, FUSED_NORM, SETTING_COUNT };
enum { LARGEST_M = 32, MOST_STAGES = 12 };
enum { LEAD_STAGES = 1, WINDOW_STAGES = 2, AHEAD_ROWS = 256 };

static const setting named_settings[SETTING_COUNT] = {
    [ROWS] = {"tile_n", 8, 64, .help = "a block's rows of the weights", .multiple = 8},
    [STAGES] = {"stages", 1, MOST_STAGES, .help = "depth of each warp's pipeline"},
    [WARPS] = {"warps", 2, 8, .help = "warps that multiply, taking turns along K"},
    [SPLIT] = {"split_k", 1, 8, .help = "blocks of a cluster that divide K"},
    [LEAD] = {"launch_lead", 0, 4096,
              .help = "steps of K before the end at which the next kernel may start"},
    [AHEAD] = {"prefetch", 0, 4096, .help = "steps of frozen weights brought to the L2 early"},
    [WINDOW] = {"window", 0, MOST_STAGES,
                .help = "stages of frozen weights in flight early; 0 is all"},
    [FUSED_NORM] = FUSED_NORM_SETTING,
};

/* Rows of A in a stage. */
static int32_t a_rows(plan_band band) {
    return band.max_m <= 8 ? 8 : (int32_t)ROUND_UP(band.max_m, 16);
}

static int32_t shared_bytes(const plan_task *task, const int32_t *s) {
    const int32_t matrices = weight_matrices(task->problem), rows = a_rows(task->band);
    const int32_t rings =
        s[WARPS] * s[STAGES] * ((s[FUSED_NORM] ? 0 : rows) + matrices * s[ROWS]) * SLAB_ROW_BYTES;
    const int32_t barriers = ((s[WARPS] + 1) * s[STAGES] + 2) * 8;
    const int32_t totals = matrices * ROUND_UP(rows * s[ROWS], s[WARPS] * 32);
    return with_normed_rows(task, s[FUSED_NORM], s[WARPS],
                            rings + barriers + (s[SPLIT] - 1) * totals * (int32_t)sizeof(float));
}

static lathe_status check(const plan_task *task) {
    TRY(hopper_check(task));
    if (task->band.max_m > LARGEST_M)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it takes M up to %d, not %lld", LARGEST_M,
                    (long long)task->band.max_m);
    return LATHE_OK;
}

/* Half an SM leaves room for the next kernel's block, and has rings for six warps. A whole one
 * has deeper rings for eight, which keep a long stream steadier. Wide rows or a split of K leave
 * rings for only four. */
enum { FEW_WARPS = 4, HALF_SM_WARPS = 6, WHOLE_SM_WARPS = 8, WIDE_ROWS = 56 };

/* Weights that an SM streams in a call, up to which the gap between calls matters most. */
enum { SHORT_STREAM_BYTES = 192 << 10 };

/* Turns of each warp, beyond which a block with a part of K gains nothing from a window. */
enum { MOST_PACED_TURNS = 8 };

static int64_t block_count(const matmul_problem *problem, const int32_t *s) {
    return CEIL_DIV(problem->n, s[ROWS]) * s[SPLIT];
}

/* The deepest rings that fit, with the next kernel let in shortly before the last loads go out. */
static plan_settings complete(const plan_task *task, int32_t rows, int32_t warps, int32_t split,
                              int32_t budget) {
    const matmul_problem *problem = task->problem;
    const int64_t turns = CEIL_DIV(problem->k, SLAB * warps * split);
    plan_settings settings = {{rows, (int32_t)MIN(turns, MOST_STAGES), warps, split}};
    int32_t *s = settings.values;
    s[FUSED_NORM] = fused_norm_pays(task, warps);
    while (s[STAGES] > 1 && shared_bytes(task, s) > budget)
        s[STAGES]--;
    s[LEAD] = (s[STAGES] + LEAD_STAGES) * warps;
    if (block_count(problem, s) > task->device->compute_units)
        return settings; /* most of its blocks start after the previous kernel has ended */
    s[AHEAD] = AHEAD_ROWS / (weight_matrices(problem) * rows);
    if (split == 1 || turns <= MOST_PACED_TURNS)
        s[WINDOW] = MIN(s[STAGES], WINDOW_STAGES);
    return settings;
}

/* Rows a block, up to `most`, that give every SM the same number of blocks as nearly as can be. */
static int32_t even_rows(const lathe_device_info *device, const matmul_problem *problem,
                         int32_t most, int32_t split) {
    const int64_t clusters = MAX(1, (int64_t)device->compute_units / split);
    most /= weight_matrices(problem);
    const int64_t waves = CEIL_DIV(problem->n, clusters * most);
    return (int32_t)ROUND_UP(CEIL_DIV(problem->n, clusters * waves), 8);
}

/* A block with few rows spends its time loading A, so when N is small it takes more rows and part
 * of K. A long K repays the widest blocks. */
static int32_t best_split(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    const int64_t tiles = CEIL_DIV(problem->n * weight_matrices(problem), 32);
    if (problem->k < 16 * SLAB || tiles * 2 > task->device->compute_units)
        return 1;
    const bool long_k = problem->k >= 160 * SLAB;
    return tiles <= hopper_cluster_room(task->device, 4) * (long_k ? 2 : 1) ? 4 : 2;
}

/* Narrow or wide rows, on half of an SM or the whole of it. */
typedef enum block_shape { NARROW_HALF, WIDE_HALF, WIDE_WHOLE, NARROW_WHOLE } block_shape;

static block_shape best_shape(const plan_task *task, const plan_settings *shapes) {
    const matmul_problem *problem = task->problem;
    const int64_t sms = task->device->compute_units;
    const int64_t rows = CEIL_DIV(problem->n * weight_matrices(problem), sms);
    const bool tall = task->band.max_m > 16; /* A would fill half of a narrow block's rings */
    const bool is_short = !tall && rows <= 32 && rows * problem->k * 2 <= SHORT_STREAM_BYTES;
    if (is_short || shapes[NARROW_HALF].values[SPLIT] > 1)
        return NARROW_HALF;
    /* A block that takes the norm stalls at its start. In a later wave another must cover that. */
    const int64_t wide_waves = CEIL_DIV(block_count(problem, shapes[WIDE_HALF].values), sms);
    if (shapes[NARROW_HALF].values[FUSED_NORM] && wide_waves > 1)
        return wide_waves > 2 ? NARROW_HALF : WIDE_HALF;
    if (problem->k < 24 * SLAB)
        return WIDE_HALF;
    return rows <= 192 || tall ? WIDE_WHOLE : NARROW_WHOLE;
}

static void propose(const plan_task *task, proposal_list *list) {
    const lathe_device_info *device = task->device;
    const matmul_problem *problem = task->problem;
    const int32_t split = best_split(task);
    const int64_t quarter_rows = CEIL_DIV(problem->n, MAX(1, hopper_cluster_room(device, 4)));
    const int32_t narrow =
        split == 4 ? (int32_t)MAX(32 / weight_matrices(problem), ROUND_UP(quarter_rows, 8))
                   : even_rows(device, problem, 32, split);
    const int32_t wide = even_rows(device, problem, 64, 1);
    const int32_t wide_warps =
        wide * weight_matrices(problem) >= WIDE_ROWS ? FEW_WARPS : WHOLE_SM_WARPS;
    const plan_settings shapes[] = {
        [NARROW_HALF] =
            complete(task, narrow, split > 1 ? FEW_WARPS : HALF_SM_WARPS, split, SHARING_BYTES),
        [WIDE_HALF] = complete(task, wide, FEW_WARPS, 1, SHARING_BYTES),
        [WIDE_WHOLE] = complete(task, wide, wide_warps, 1, WHOLE_SM_BYTES),
        [NARROW_WHOLE] =
            complete(task, even_rows(device, problem, 32, 1), WHOLE_SM_WARPS, 1, WHOLE_SM_BYTES),
    };
    const block_shape best = best_shape(task, shapes);
    for (size_t i = 0; i < 3 * COUNT_OF(shapes); i++) {
        plan_settings settings = shapes[(best + i) % COUNT_OF(shapes)];
        if (i / COUNT_OF(shapes) == 1)
            settings.values[WINDOW] = 0;
        if (i / COUNT_OF(shapes) == 2)
            settings.values[LEAD] -= settings.values[WARPS];
        proposals_add(list, settings);
    }
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const matmul_problem *problem = task->problem;
    const plan_band band = task->band;
    if (s[FUSED_NORM])
        TRY(fused_norm_check(task, s[WARPS]));
    if (s[WINDOW] > s[STAGES])
        return FAIL(LATHE_ERROR_INVALID, "window is %d, but there are only %d stages", s[WINDOW],
                    s[STAGES]);
    if (s[SPLIT] > CEIL_DIV(problem->k, SLAB))
        return FAIL(LATHE_ERROR_INVALID, "K = %lld is too short to split %d ways",
                    (long long)problem->k, s[SPLIT]);
    if ((uint64_t)shared_bytes(task, s) > task->device->max_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID, "its rings need %d bytes, and a block may have %llu",
                    shared_bytes(task, s), (unsigned long long)task->device->max_shared_bytes);
    const bool shares_sm = has_aligned_rows(problem) && shared_bytes(task, s) <= HALF_SM_BYTES;
    return source_add(
        sink, &(plan_source){.path = "cuda/matmul/decode/hopper_decode.cu",
                             .defines = SOURCE_DEFINES(
                                 {"M_ROWS", a_rows(band)}, {"ROWS", s[ROWS]}, {"STAGES", s[STAGES]},
                                 {"WARPS", s[WARPS]}, {"SPLIT", s[SPLIT]}, {"LEAD", s[LEAD]},
                                 {"AHEAD", s[AHEAD]}, {"WINDOW", s[WINDOW]},
                                 {"NORM_ROWS", fused_norm_rows(task, s[FUSED_NORM])},
                                 {"BLOCKS_PER_SM", shares_sm ? 2 : 1})});
}

static bool replaces(const prologue_spec *prologue, const int32_t *s) {
    return prologue == &matmul_norm && s[FUSED_NORM];
}

static lathe_status prepare(plan_kernel *kernel) {
    const plan_task *task = &kernel->task;
    const int32_t *s = kernel->settings.values;
    return has_aligned_rows(task->problem)
               ? hopper_prepare_sharing(kernel, block_count(task->problem, s),
                                        shared_bytes(task, s))
               : LATHE_OK;
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const int32_t *s = kernel->settings.values;
    const int64_t blocks = block_count(kernel->task.problem, s);
    /* Only early loads repay sharing an SM. */
    const bool spread =
        call->spread || (!call->weights_frozen && blocks <= kernel->task.device->compute_units);
    /* Gathered loads wait in the L1, which has what shared memory leaves. */
    const int32_t least = !has_aligned_rows(kernel->task.problem) ? 0
                          : spread                                ? SPREAD_BYTES
                                                                  : THIRD_SM_BYTES + 1024;
    const int32_t bytes = MAX(shared_bytes(&kernel->task, s), least);
    hopper_encode_launch(out, kernel->programs->entry,
                         (hopper_grid){(uint32_t)blocks, 1, s[SPLIT], (s[WARPS] + 1) * 32, bytes});
    TRY(hopper_encode_operands(
        out, kernel, call,
        (hopper_boxes){.a_rows = a_rows(kernel->task.band), .weight_rows = {s[ROWS]}}));
    fused_norm_encode(out, kernel->task.problem, call);
    return LATHE_OK;
}

const plan_family hopper_decode_family = {
    .name = "hopper-decode",
    .backend = LATHE_BACKEND_CUDA,
    .revision = 1,
    .settings = SETTING_TABLE(named_settings),
    .supports = {[MATMUL_DTYPE] = SUPPORTS_HALVES,
                 [MATMUL_B_LAYOUT] = SUPPORTS(LATHE_LAYOUT_NK),
                 MATMUL_FUSED_EPILOGUE},
    .check = check,
    .preferred = unless_unaligned_on_hopper,
    .propose = propose,
    .sources = sources,
    .replaces = replaces,
    .prepare = prepare,
    .encode = encode};
