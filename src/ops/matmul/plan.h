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

/* For a description that has been read whole, and is without group numbers. */
lathe_status matmul_create(lathe_device *device, const lathe_matmul_desc *desc,
                           operator_plan **plan);

enum {
    OPERAND_A,
    OPERAND_B,
    OPERAND_C,
    OPERAND_GATE,
    OPERAND_BIAS,
    OPERAND_RESIDUAL,
    OPERAND_NORM_WEIGHT,
    OPERAND_COUNTS,
    MATMUL_OPERANDS
};

/* A shape for each of those. */
void matmul_shapes(const matmul_problem *problem, int64_t m, bool has_residual,
                   operand_shape shapes[MATMUL_OPERANDS]);

extern const testbed_spec matmul_testbed;
