/* How many tiles a grouped or a batched matmul has; the side of CUDA's tensor-core kernels is
 * kernels/cuda/matmul/products.cuh. Each function also serves a plain matmul, as one product. */
#pragma once

#include "ops/matmul/modes.h"

static inline bool has_products(const matmul_problem *problem) {
    return problem->groups || problem->batch;
}

/* The counts are on the device, so settings are chosen for rows that fall on groups at random.
 * These are the products that then have rows, the rows of a large one, and the rows of tiles. */
double likely_products(const matmul_problem *problem, int64_t m);
int64_t likely_rows(const matmul_problem *problem, int64_t m);
double likely_tile_rows(const matmul_problem *problem, int64_t m, int64_t height);

/* For cost models: a plain problem, and its M, with about as many tiles of this size. */
matmul_problem side_by_side(const matmul_problem *problem, int64_t *m, int64_t height,
                            int64_t width);
