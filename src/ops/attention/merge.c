#include "ops/attention/merge.h"

#include "base/util.h"

size_t merge_workspace(const attention_problem *problem, int64_t tokens, int64_t parts) {
    const int64_t floats = parts * problem->heads * PART_FLOATS(problem->head_size);
    return (size_t)tokens * sizeof(split_token) + (size_t)floats * sizeof(float);
}

static uint32_t thread_count(const plan_task *task) {
    return 1U << (31 - __builtin_clz(MIN(task->device->max_block_size, 256)));
}

lathe_status merge_source(const plan_task *task, size_t slot, source_sink *sink) {
    const attention_problem *problem = task->problem;
    /* Only what it uses, so that more plans share the program. */
    const attention_problem used = {.heads = problem->heads,
                                    .kv_heads = 1,
                                    .head_size = problem->head_size,
                                    .ldo = problem->ldo,
                                    .dtype = problem->dtype,
                                    .sinks = problem->sinks,
                                    .fp8_cache = problem->fp8_cache};
    return source_add(sink,
                      &(plan_source){.slot = slot,
                                     .path = "portable/attention/merge.cu",
                                     .entry = "merge_attention",
                                     .problem = &used,
                                     .defines = SOURCE_DEFINES({"THREADS", thread_count(task)})});
}

void merge_encode(const plan_kernel *kernel, size_t slot, const attention_call *call,
                  int64_t tokens, int64_t parts_each, encoding *out) {
    const attention_problem *problem = kernel->task.problem;
    const uint32_t threads = thread_count(&kernel->task);
    /* A thread loads four parts at once. */
    const uint32_t sharers =
        MIN(1U << band_exponent(CEIL_DIV(parts_each, 4)), MAX(threads / 16, 1));
    const int64_t quads = tokens * problem->heads * problem->head_size / 4;
    encode_launch(out, kernel->programs[slot].entry, (uint32_t)CEIL_DIV(quads, threads / sharers),
                  1, threads)
        ->flags = LATHE_LAUNCH_DEPENDENT;
    encode_attention_operands(out, &kernel->task, call);
    ENCODE(out, int32_t, (int32_t)tokens);
    ENCODE(out, uint32_t, sharers);
}
