/* A grouped matmul whose runs give a group's number for each row (LATHE_MATMUL_GROUP_NUMBERS). */
#pragma once

#include "ops/experts/routed.h"

lathe_status numbered_create(lathe_device *device, const lathe_matmul_desc *desc,
                             operator_plan **plan);

static inline bool is_numbered(const operator_plan *plan) {
    return plan->task.spec == &numbered_matmul_spec;
}

lathe_status numbered_prepare(routed_run *run, operator_plan *plan, const lathe_matmul_args *args,
                              float alpha, float beta, bool may_load_early, const char *caller);
