/* The prologue: one launch that norms and rotates Q and K, and appends K and V to the cache. */
#include "base/util.h"
#include "ops/attention/attention.h"

/* Eight elements of a head are a thread's, and a head's threads a power of two. */
static uint32_t head_threads(const plan_task *task) {
    const attention_problem *problem = task->problem;
    return 1U << band_exponent(problem->head_size / 8);
}

static uint32_t thread_count(const plan_task *task) {
    const bool cpu = task->device->kind == LATHE_KIND_CPU;
    return cpu ? head_threads(task) : MIN(task->device->max_block_size, 256) / 32 * 32;
}

static size_t workspace(const plan_task *task, int64_t m) {
    const attention_problem *problem = task->problem;
    if (!changes_q(problem))
        return 0;
    return ROUND_UP((size_t)(m * prepared_ldq(problem)) * lathe_dtype_size(problem->dtype), 256);
}

static lathe_status source(const plan_task *task, source_sink *sink) {
    if (!thread_count(task) || thread_count(task) > task->device->max_block_size)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it needs blocks of 32 threads");
    return source_add(
        sink, &(plan_source){.path = "portable/attention/prepare.cu",
                             .entry = "prepare_attention",
                             .defines = SOURCE_DEFINES({"THREADS", thread_count(task)},
                                                       {"HEAD_THREADS", head_threads(task)})});
}

static void encode(const plan_task *task, backend_kernel *entry, void *context, encoding *out) {
    attention_call *call = context;
    encode_launch(out, entry, (uint32_t)call->m, 1, thread_count(task))->flags =
        LATHE_LAUNCH_DEPENDENT;
    encode_attention_operands(out, task, call);
    if (changes_q(task->problem))
        call->q = call->workspace;
    call->workspace.offset += workspace(task, call->m);
}

static bool needed(const void *problem) {
    const attention_problem *p = problem;
    return changes_q(p) || p->append;
}

const prologue_spec attention_preparation = {
    .needed = needed, .workspace = workspace, .source = source, .encode = encode};
