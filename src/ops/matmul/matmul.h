/* The matmul as an operator (plan/operator.h): what its families see of it.
 *
 * A source gets the defines N, K, LDA, LDB and LDC (plain literals, so widen before multiplying),
 * IN_TYPE and OUT_TYPE (lathe_dtype's numbers), ACTIVATION (lathe_activation's), and B_KN, HAS_BIAS
 * and GATED (0 or 1). */
#pragma once

#include "plan/family.h"

#include <lathe/matmul.h>

typedef struct matmul_problem {
    int64_t n, k;
    int64_t lda, ldb, ldc, ldr;
    lathe_dtype dtype, out_dtype;
    lathe_layout b_layout;
    lathe_activation activation;
    bool bias, gated;
} matmul_problem;

/* The problem's fields, for a family's `supports`. */
enum {
    MATMUL_N,
    MATMUL_K,
    MATMUL_LDA,
    MATMUL_LDB,
    MATMUL_LDC,
    MATMUL_LDR,
    MATMUL_DTYPE,
    MATMUL_OUT_DTYPE,
    MATMUL_B_LAYOUT,
    MATMUL_ACTIVATION,
    MATMUL_BIAS,
    MATMUL_GATED,
};

/* These never grow: a new value is for each family to add. */
#define SUPPORTS_HALVES (SUPPORTS(LATHE_F16) | SUPPORTS(LATHE_BF16))
#define SUPPORTS_FLOATS (SUPPORTS(LATHE_F32) | SUPPORTS_HALVES)
#define SUPPORTS_NK_AND_KN (SUPPORTS(LATHE_LAYOUT_NK) | SUPPORTS(LATHE_LAYOUT_KN))

/* All that the epilogue headers of kernels/cuda and kernels/opencl do. */
#define MATMUL_FUSED_EPILOGUE                                                                      \
    [MATMUL_OUT_DTYPE] = SUPPORTS_FLOATS,                                                          \
    [MATMUL_ACTIVATION] = SUPPORTS(LATHE_ACTIVATION_NONE) | SUPPORTS(LATHE_ACTIVATION_RELU) |      \
                          SUPPORTS(LATHE_ACTIVATION_GELU) | SUPPORTS(LATHE_ACTIVATION_GELU_TANH) | \
                          SUPPORTS(LATHE_ACTIVATION_SILU),                                         \
    [MATMUL_BIAS] = SUPPORTS_EITHER, [MATMUL_GATED] = SUPPORTS_EITHER

/* Operands that are not in use have a NULL handle. */
typedef struct matmul_call {
    op_memory a, b, gate, bias, c;
    op_memory residual; /* C if the caller named none; not in use when beta is 0 */
    op_memory workspace;
    int64_t m;
    int64_t ldr; /* the problem's ldc when the residual is C */
    float alpha, beta;
    bool weights_frozen;
} matmul_call;

extern const operator_spec matmul_spec;

/* In order of preference; ends with NULL. */
extern const plan_family *const matmul_families[];

static inline plan_task matmul_task(const lathe_device_info *device, const matmul_problem *problem,
                                    plan_band band) {
    return (plan_task){&matmul_spec, device, problem, band};
}

static inline int32_t weight_matrices(const matmul_problem *problem) {
    return problem->gated ? 2 : 1;
}
