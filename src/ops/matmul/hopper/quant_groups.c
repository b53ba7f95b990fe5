/* The family of kernels/cuda/matmul/hopper_quant_groups.cu, which explains the settings. */
#include "base/error.h"
#include "ops/matmul/hopper/hopper.h"

enum { TILE_M, WARPS, STAGES, RESIDENT, SETTING_COUNT };
enum { SYSTEM_BYTES = 1 << 10 }; /* the driver's, for each block */

static const setting named_settings[SETTING_COUNT] = {
    [TILE_M] = {"tile_m", 8, 16, .help = "the most rows of a tile", .multiple = 8},
    [WARPS] = {"warps", 2, 16, .help = "warps that multiply, each with 32 rows of the weights"},
    [STAGES] = {"stages", 2, 8, .help = "depth of the pipeline in shared memory"},
    [RESIDENT] = {"blocks_per_sm", 1, 6, .help = "blocks that share an SM"},
};

static int32_t shared_bytes(const matmul_problem *problem, const int32_t *s) {
    const int32_t stage =
        2 * s[WARPS] * record_bytes(problem->form) + s[TILE_M] * (RECORD_DEPTH + 8) * 2;
    return ROUND_UP(s[STAGES] * (stage + 16) + (int32_t)(problem->groups + 1) * 8, 16);
}

/* For each of so many blocks on an SM. */
static int32_t room_for(int32_t blocks) {
    return (WHOLE_SM_BYTES + SYSTEM_BYTES) / blocks / 128 * 128 - SYSTEM_BYTES;
}

static int64_t tile_columns(const matmul_problem *problem, int32_t warps) {
    return CEIL_DIV(problem->n, (int64_t)warps * 2 * STRIP_ROWS / weight_matrices(problem));
}

static int64_t most_tiles(const matmul_problem *problem, int64_t m, const int32_t *s) {
    return row_tile_count(problem, m, s[TILE_M]) * tile_columns(problem, s[WARPS]);
}

static lathe_status check(const plan_task *task) {
    TRY(hopper_check(task));
    if (!has_products(task->problem))
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it takes only groups and batches");
    return LATHE_OK;
}

/* With fewer tiles, hopper-quant-decode keeps more warps busy by dividing K among them. */
static bool preferred(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    const int64_t m = task->band.max_m;
    return likely_rows(problem, m) <= hopper_most_mma_rows(problem) &&
           likely_products(problem, m) * (double)tile_columns(problem, 4) >=
               2 * task->device->compute_units;
}

static void propose(const plan_task *task, proposal_list *list) {
    const matmul_problem *problem = task->problem;
    /* Warps, and blocks on an SM. Four blocks leave too few registers for Q4_K's minima. */
    const int32_t shapes[][2] = {
        {4, problem->form.scales == SCALES_Q4_K ? 3 : 4}, {4, 3}, {8, 2}, {4, 2}, {6, 3}, {4, 1}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        plan_settings settings = {{[TILE_M] = likely_rows(problem, task->band.max_m) > 8 ? 16 : 8,
                                   [WARPS] = shapes[i][0],
                                   [STAGES] = named_settings[STAGES].max,
                                   [RESIDENT] = shapes[i][1]}};
        int32_t *s = settings.values;
        while (s[STAGES] > 1 && shared_bytes(problem, s) > room_for(s[RESIDENT]))
            s[STAGES]--;
        if (s[STAGES] > 1)
            proposals_add(list, settings);
    }
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const matmul_problem *problem = task->problem;
    if ((s[WARPS] + 1) * s[RESIDENT] > 32)
        return FAIL(LATHE_ERROR_INVALID, "an SM has registers for 32 of its warps, not %d",
                    (s[WARPS] + 1) * s[RESIDENT]);
    if (shared_bytes(problem, s) > room_for(s[RESIDENT]))
        return FAIL(LATHE_ERROR_INVALID, "it needs %d bytes of shared memory, and a block has %d",
                    shared_bytes(problem, s), room_for(s[RESIDENT]));
    if (most_tiles(problem, task->band.max_m, s) > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C has %lld tiles, which are too many to count",
                    (long long)most_tiles(problem, task->band.max_m, s));
    return source_add(
        sink, &(plan_source){.path = "cuda/matmul/hopper_quant_groups.cu",
                             .defines = SOURCE_DEFINES({"M_ROWS", s[TILE_M]}, {"WARPS", s[WARPS]},
                                                       {"STAGES", s[STAGES]},
                                                       {"BLOCKS_PER_SM", s[RESIDENT]})});
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const matmul_problem *problem = kernel->task.problem;
    const int32_t *s = kernel->settings.values;
    const int64_t blocks = MIN(most_tiles(problem, call->m, s),
                               (int64_t)s[RESIDENT] * kernel->task.device->compute_units);
    /* An SM that took one more block would end late. */
    const int32_t bytes = MAX(shared_bytes(problem, s), room_for(s[RESIDENT] + 1) + 128);
    hopper_encode_launch(out, kernel->programs->entry,
                         (hopper_grid){(uint32_t)blocks, 1, 1, (s[WARPS] + 1) * 32, bytes});
    hopper_encode_pointers(out, problem, call, true);
    return LATHE_OK;
}

const plan_family hopper_quant_groups_family = {
    .name = "hopper-quant-groups",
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
    .encode = encode};
