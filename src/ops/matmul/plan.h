/* Between the matmul's public structs and src/plan. */
#pragma once

#include "ops/matmul/matmul.h"
#include "plan/run.h"
#include "plan/tuning/testbed.h"

/* A lathe_matmul is an operator_plan. */
static inline operator_plan *matmul_plan(const lathe_matmul *handle) {
    return (operator_plan *)handle;
}

static inline lathe_matmul *matmul_handle(operator_plan *plan) {
    return (lathe_matmul *)plan;
}

/* Checks a description. The request points to it, and to `problem`. */
lathe_status matmul_read_request(lathe_device *device, const lathe_matmul_desc *desc,
                                 const plan_family *const *families, matmul_problem *problem,
                                 plan_request *request);

/* A shape for each of the operator's operands. */
enum { MATMUL_OPERANDS = 8 };
void matmul_shapes(const matmul_problem *problem, int64_t m, bool has_residual,
                   operand_shape shapes[MATMUL_OPERANDS]);

extern const testbed_spec matmul_testbed;
