/* The family that serves whatever the others cannot. Its settings are a block's rows and columns:
 * 1 to 8 by 32 is kernels/cuda/matmul/general_skinny.cu, and 64 or 128 by either is
 * general_tiled.cu. */
#include "base/error.h"
#include "base/util.h"
#include "ops/matmul/cuda/epilogue.h"
#include "ops/matmul/products.h"

enum { ROWS, COLUMNS, SETTING_COUNT };
enum { THREADS = 256, SKINNY_ROWS = 8, SKINNY_COLUMNS = 32, SLAB = 64 };

static const setting named_settings[SETTING_COUNT] = {
    [ROWS] = {"tile_m", 1, 2 * SLAB, .help = "a block's rows: 1 to 8, 64 or 128"},
    [COLUMNS] = {"tile_n", SKINNY_COLUMNS, 2 * SLAB,
                 .help = "a block's columns: 32 with up to 8 rows", .power_of_two = true},
};

static int64_t block_count(const matmul_problem *problem, int64_t m, const int32_t *s) {
    return row_tile_count(problem, m, s[ROWS]) * CEIL_DIV(problem->n, s[COLUMNS]);
}

static bool preferred(const plan_task *task) {
    (void)task;
    return false;
}

static void propose(const plan_task *task, proposal_list *list) {
    const matmul_problem *problem = task->problem;
    const int64_t m = likely_rows(task->problem, task->band.max_m);
    const int32_t few = m == 1 ? 1 : m <= 4 ? 4 : SKINNY_ROWS;
    const plan_settings skinny = {{few, SKINNY_COLUMNS}}, small = {{SLAB, SLAB}};
    const plan_settings large = {{2 * SLAB, problem->gated ? SLAB : 2 * SLAB}};
    if (m <= 32)
        proposals_add(list, skinny);
    else if (block_count(problem, task->band.max_m, large.values) >=
                 task->device->compute_units * 3 / 4 &&
             m > SLAB)
        proposals_add(list, large);
    if (m > SKINNY_ROWS) {
        proposals_add(list, small);
        proposals_add(list, m > SLAB ? large : skinny);
    }
}

static lathe_status sources(const plan_task *task, const int32_t *s, source_sink *sink) {
    const matmul_problem *problem = task->problem;
    const bool skinny = s[ROWS] >= 1 && s[ROWS] <= SKINNY_ROWS && s[COLUMNS] == SKINNY_COLUMNS;
    const bool tiled = (s[ROWS] == SLAB || s[ROWS] == 2 * SLAB) &&
                       (s[COLUMNS] == SLAB || (s[COLUMNS] == 2 * SLAB && !problem->gated));
    if (!skinny && !tiled)
        return FAIL(LATHE_ERROR_INVALID, "a block must be 1 to 8 by 32, or 64 or 128 by 64 "
                                         "or (unless gated) 128");
    if (block_count(problem, task->band.max_m, s) > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "C needs %lld blocks, more than a launch can have",
                    (long long)block_count(problem, task->band.max_m, s));
    return source_add(
        sink, &(plan_source){
                  .path = skinny ? "cuda/matmul/general_skinny.cu" : "cuda/matmul/general_tiled.cu",
                  .defines = SOURCE_DEFINES({"TILE_M", s[ROWS]}, {"TILE_N", s[COLUMNS]})});
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const matmul_call *call = context;
    const int64_t blocks = block_count(kernel->task.problem, call->m, kernel->settings.values);
    encode_launch(out, kernel->programs->entry, (uint32_t)blocks, 1, THREADS);
    encode_cuda_operands(out, call);
    encode_memory(out, call->counts);
    return LATHE_OK;
}

const plan_family cuda_general_family = {.name = "cuda-general",
                                         .backend = LATHE_BACKEND_CUDA,
                                         .revision = 1,
                                         .settings = SETTING_TABLE(named_settings),
                                         .supports = {[MATMUL_DTYPE] = SUPPORTS_FLOATS,
                                                      [MATMUL_B_LAYOUT] = SUPPORTS_NK_AND_KN,
                                                      MATMUL_FUSED_EPILOGUE,
                                                      MATMUL_GROUPS_AND_BATCHES},
                                         .preferred = preferred,
                                         .propose = propose,
                                         .sources = sources,
                                         .encode = encode};
