/* What the two Hopper families share; the device's side is kernels/cuda/matmul/hopper_operands.cuh.
 */
#pragma once

#include "base/util.h"
#include "ops/matmul/cuda/unaligned.h"
#include "ops/matmul/products.h"

enum {
    SLAB = 64,                  /* elements of K that the kernels take at a time */
    SLAB_ROW_BYTES = 128,       /* one row of it */
    WHOLE_SM_BYTES = 227 << 10, /* shared memory for one block an SM */
    HALF_SM_BYTES = 113 << 10,  /* for two */
    THIRD_SM_BYTES = 75 << 10,  /* and for three */
    /* Two blocks of the first size do not fit together, but one of each does. */
    SPREAD_BYTES = HALF_SM_BYTES + 128,
    SHARING_BYTES = HALF_SM_BYTES - 128,
};

/* A slab of fp8 has twice as many. */
static inline int32_t hopper_slab(const matmul_problem *problem) {
    return SLAB << problem->a_codes;
}

/* The most rows at which mma is faster than wgmma on quantised weights. A K-quant's scales cost mma
 * work for every eight rows, and cost wgmma little in bf16. But wgmma is slow on unaligned rows. */
static inline int32_t hopper_most_mma_rows(const matmul_problem *problem) {
    return is_k_quant(problem->form) && problem->dtype == LATHE_BF16 && has_aligned_rows(problem)
               ? 8
               : 16;
}

lathe_status hopper_check(const plan_task *task);

/* Clusters that run at once, at a block an SM. Pairs use every SM, and larger ones ten in eleven.
 */
int64_t hopper_cluster_room(const lathe_device_info *device, int32_t cluster);

/* For cost models: the slower of two things that go on at once, and a little more where they are
 * close. */
static inline double slower(double a, double b) {
    const double closeness = MIN(a, b) / MAX(a, b), squared = closeness * closeness;
    return MAX(a, b) * (1 + 0.092 * squared * squared);
}

/* For a family's prepare(): notes whether a launch of so many blocks and bytes shares the SMs. */
lathe_status hopper_prepare_sharing(plan_kernel *kernel, int64_t blocks, int32_t shared_bytes);

typedef struct hopper_grid {
    uint32_t blocks, layers; /* along x and y */
    int32_t cluster, threads, shared_bytes;
} hopper_grid;

/* Starts a programmatic dependent launch. */
void hopper_encode_launch(encoding *out, backend_kernel *entry, hopper_grid grid);

/* The boxes that TMA moves. */
typedef struct hopper_boxes {
    int32_t a_rows;
    int32_t weight_rows[2]; /* the second is 0 unless the kernel's WIDTHS is 2 */
    bool wide_fetches;      /* a miss in the L2 brings the next slab of the row too */
} hopper_boxes;

/* A kernel's Inputs, or for packed weights its QuantInputs. */
void hopper_encode_inputs(encoding *out, const matmul_problem *problem, const matmul_call *call);

/* The arguments that every matmul kernel has: the inputs, the epilogue, M, the flags and the
 * counts. `mapped` says that TMA loads the weights. */
void hopper_encode_pointers(encoding *out, const matmul_problem *problem, const matmul_call *call,
                            bool mapped);

/* Tensor maps, and then those, for the problem of the kernel's first program. */
lathe_status hopper_encode_operands(encoding *out, const plan_kernel *kernel,
                                    const matmul_call *call, hopper_boxes boxes);
