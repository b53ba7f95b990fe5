#include "ops/matmul/cuda/split_k.h"

#include "base/util.h"
#include "ops/matmul/cuda/epilogue.h"

enum { THREADS = 128, MOST_BYTES = 1 << 30 };

static int64_t row_bytes(const matmul_problem *problem, int32_t parts) {
    return ROUND_UP(problem->n, 8) * weight_matrices(problem) * parts * (int64_t)sizeof(float);
}

size_t split_k_bytes(const plan_task *task, int32_t parts) {
    return parts > 1 ? (size_t)(task->band.max_m * row_bytes(task->problem, parts)) : 0;
}

lathe_status split_k_source(const plan_task *task, int32_t parts, size_t slot, source_sink *sink) {
    if (task->band.max_m > MOST_BYTES / row_bytes(task->problem, parts))
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "the sums of %d parts of K would take over %d MiB of workspace", parts,
                    MOST_BYTES >> 20);
    return source_add(
        sink, &(plan_source){.slot = slot,
                             .path = "cuda/matmul/split_k_reduce.cu",
                             .defines = SOURCE_DEFINES({"PARTS", parts}, {"THREADS", THREADS})});
}

void split_k_encode(encoding *out, const plan_kernel *kernel, size_t slot,
                    const matmul_call *call) {
    const matmul_problem *problem = kernel->task.problem;
    const int64_t blocks = CEIL_DIV(call->m * CEIL_DIV(problem->n, 4), THREADS);
    encode_launch(out, kernel->programs[slot].entry, (uint32_t)blocks, 1, THREADS)->flags =
        LATHE_LAUNCH_DEPENDENT;
    encode_memory(out, call->workspace);
    ENCODE(out, cuda_epilogue, cuda_epilogue_of(call));
    ENCODE(out, int32_t, (int32_t)call->m);
}
