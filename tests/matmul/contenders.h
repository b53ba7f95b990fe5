/* The matmul's kernels for the conformance harness. */
#pragma once

#include "conformance/contenders.h"
#include "ops/matmul/plan.h"

/* The CUDA kernel of that name. A bare name has zeros for settings. */
plan_choice cuda_choice(const char *name);

/* contenders_gather() for a description. */
void contenders_create(const fixture *f, const lathe_matmul_desc *desc, lineup wanted,
                       contenders *all);

/* On one line. */
void print_problem(const lathe_matmul_desc *desc);
