#include "ops/matmul/hopper/fused_norm.h"

#include "backends/cuda/objects.h"
#include "base/error.h"

/* A thread holds its share of the rows and of the weight in registers, eight elements to four. */
enum { MOST_ROWS = 4, MOST_HELD = 16, ROWS_THAT_PAY = 2 };

typedef struct norm_argument {
    uint64_t weight;
    float epsilon;
    uint32_t padding;
} norm_argument;

lathe_status fused_norm_check(const plan_task *task, int32_t warps) {
    const matmul_problem *problem = task->problem;
    if (!problem->rms_norm || problem->gather_lda || has_products(problem))
        return FAIL(LATHE_ERROR_INVALID, "fused_norm needs a plan with an RMS norm, and without "
                                         "groups, act-order or fp8 activations");
    if (task->band.max_m > MOST_ROWS ||
        (fused_norm_rows(task, 1) + 1) * CEIL_DIV(problem->k, warps * 32 * 8) > MOST_HELD)
        return FAIL(LATHE_ERROR_INVALID, "%d warps cannot norm %lld rows of %lld", warps,
                    (long long)task->band.max_m, (long long)problem->k);
    return LATHE_OK;
}

int32_t fused_norm_pays(const plan_task *task, int32_t warps) {
    error_mute();
    const bool fits = fused_norm_check(task, warps) == LATHE_OK;
    error_unmute();
    return fits && task->band.max_m <= ROWS_THAT_PAY;
}

int32_t with_normed_rows(const plan_task *task, int32_t setting, int32_t warps, int32_t bytes) {
    const matmul_problem *problem = task->problem;
    if (!setting)
        return bytes;
    const int32_t row = ((int32_t)ROUND_UP(problem->k, 256) + 8) * 2 + warps * 4;
    return ROUND_UP(bytes, 16) + fused_norm_rows(task, setting) * row;
}

void fused_norm_encode(encoding *out, const matmul_problem *problem, const matmul_call *call) {
    ENCODE(out, norm_argument,
           ((norm_argument){cuda_address(call->norm_weight), problem->epsilon, 0}));
}
