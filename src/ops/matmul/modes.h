/* Batches and groups: a matmul that is several products, each with its own matrices. */
#pragma once

#include "base/util.h"
#include "ops/matmul/matmul.h"

enum { MATMUL_MAX_GROUPS = 1024 };

/* Adds the mode and its strides to a problem that has its shape, but not yet its weights. */
lathe_status modes_into_problem(const lathe_matmul_desc *desc, matmul_problem *problem);

static inline int64_t product_count(const matmul_problem *problem) {
    return MAX(problem->groups + problem->batch, 1);
}

/* The most tiles of that height that all products' rows can need, however they are grouped. The
 * kernels' side is matmul/row_tiles.h. */
static inline int64_t row_tile_count(const matmul_problem *problem, int64_t m, int64_t height) {
    return problem->groups ? (m + MIN(problem->groups, m) * (height - 1)) / height
                           : CEIL_DIV(m, height) * product_count(problem);
}
