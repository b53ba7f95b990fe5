/* Which kernel a product takes by default when its rows are no multiple of 16 bytes. */
#pragma once

#include "ops/matmul/matmul.h"

/* Whether TMA can step from row to row of the inputs. Otherwise the Hopper kernels gather them with
 * plain loads, and want other settings. */
static inline bool has_aligned_rows(const matmul_problem *problem) {
    const int64_t of_weights = problem->form.codes ? 0 : problem->ldb | problem->stride_b;
    return (problem->lda | problem->stride_a | of_weights) % 8 == 0;
}

/* The `preferred` of the families ahead of ampere-mma. On Hopper, TMA cannot load such rows, and
 * ampere-mma is faster than the gathers and than cuBLASLt. Other cards have not been measured. */
static inline bool unless_unaligned_on_hopper(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    return task->device->compute_capability != 90 || problem->dtype == LATHE_F32 ||
           has_aligned_rows(problem);
}
