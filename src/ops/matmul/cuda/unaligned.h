/* Which kernel a product takes by default when its rows are no multiple of 16 bytes. */
#pragma once

#include "ops/matmul/matmul.h"

/* The `preferred` of the families ahead of ampere-mma. On Hopper, TMA cannot load such rows, and
 * ampere-mma is faster than the gathers and than cuBLASLt. Other cards have not been measured. */
static inline bool unless_unaligned_on_hopper(const plan_task *task) {
    const matmul_problem *problem = task->problem;
    return task->device->compute_capability != 90 || problem->dtype == LATHE_F32 ||
           (problem->lda % 8 == 0 && (problem->form.codes || problem->ldb % 8 == 0));
}
