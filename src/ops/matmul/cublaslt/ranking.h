/* cuBLASLt's first suggestion on Hopper is often not its fastest, mostly because its heuristic
 * overlooks the traffic through the L2. */
#pragma once

#include "cublaslt_api.h"
#include "ops/matmul/matmul.h"

/* Extents along N and M, which are the library's rows and columns. Zeros for an unknown number. */
typedef struct lt_extents {
    int32_t n, m;
} lt_extents;

lt_extents cublaslt_tile(uint32_t number);
lt_extents cublaslt_cluster(uint32_t number);

/* Swaps the suggestion that a model expects to be fastest with the first. It runs nothing, so a
 * problem always gets the same one. Where the model was not fitted, it changes nothing. */
void cublaslt_rerank(const plan_task *task, lt_candidate *candidates, int count);
