/* Act-order weights were packed with K sorted by group, so a run first copies A in that order. The
 * family's kernel sees only the copy. */
#include "ops/matmul/modes.h"
#include "ops/matmul/packed/operands.h"

static uint32_t thread_count(const plan_task *task) {
    return MIN(task->device->max_block_size, 256);
}

/* A thread must search the counts for its group, so it then does more. */
static int64_t tile_height(const matmul_problem *problem) {
    return problem->groups ? 16 : 1;
}

static int64_t block_count(const plan_task *task, int64_t m) {
    const matmul_problem *problem = task->problem;
    return row_tile_count(problem, m, tile_height(problem)) *
           CEIL_DIV(problem->k, thread_count(task));
}

static size_t workspace(const plan_task *task, int64_t m) {
    const matmul_problem *problem = task->problem;
    return ROUND_UP((size_t)(m * problem->lda) * lathe_dtype_size(problem->dtype), 256);
}

static lathe_status source(const plan_task *task, source_sink *sink) {
    if (block_count(task, task->band.max_m) > INT32_MAX)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "A is too large to be put in act-order by one launch");
    return source_add(
        sink, &(plan_source){.path = "portable/matmul/gather_columns.cu",
                             .entry = "gather_columns",
                             .defines = SOURCE_DEFINES({"TILE_M", tile_height(task->problem)})});
}

static void encode(const plan_task *task, backend_kernel *entry, void *context, encoding *out) {
    matmul_call *call = context;
    op_launch *launch =
        encode_launch(out, entry, (uint32_t)block_count(task, call->m), 1, thread_count(task));
    launch->flags = LATHE_LAUNCH_DEPENDENT;
    encode_place(out, call->workspace);
    encode_place(out, call->a);
    encode_place(out, call->columns);
    encode_place(out, call->counts);
    ENCODE(out, int32_t, (int32_t)call->m);
    call->a = call->workspace;
    call->workspace.offset += workspace(task, call->m);
}

static bool needed(const void *problem) {
    return is_act_order(problem);
}

const prologue_spec matmul_gather = {
    .needed = needed, .workspace = workspace, .source = source, .encode = encode};
