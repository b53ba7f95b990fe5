/* The matmul as an operator (plan/operator.h): what its families see of it.
 *
 * A source gets the defines N, K, LDA, LDB and LDC (plain literals, so widen before multiplying),
 * IN_TYPE and OUT_TYPE (lathe_dtype's numbers), ACTIVATION (lathe_activation's), and B_KN, HAS_BIAS
 * and GATED (0 or 1). With packed weights, W_CODES, W_BITS, W_SCALES, W_GROUP, W_ZEROS,
 * W_ROW_SCALES and W_ORDER are their form (formats/layout.h); W_CODES is 0 for a plain matrix of
 * A's type. A_SCALES and A_CODES are for quantised activations (matmul/fp8_layout.h). GROUP_COUNT
 * and BATCH_COUNT are `groups` and `batch`, and the fields after them have their names in capitals.
 */
#pragma once

#include "plan/family.h"

#include <lathe/matmul.h>

#include "formats/layout.h"
#include "matmul/fp8_layout.h"

typedef struct matmul_problem {
    int64_t n, k;
    int64_t lda, ldb, ldc, ldr;
    lathe_dtype dtype, out_dtype;
    lathe_layout b_layout;
    lathe_activation activation;
    bool bias, gated;
    weights_form form; /* zeros if B is a plain matrix of `dtype` */
    /* Of the rows in B's first strip, how many are the gate's. Not 0 only if they are one stack and
     * 16 does not divide N. */
    int32_t up_shift;
    /* The caller's lda, if families get a copy of A; `lda` is then the copy's. It is sorted for
     * act-order, or rounded as `a_scales` says. */
    int64_t gather_lda;
    int32_t a_scales; /* A_SCALES_*, if A is quantised to fp8 */
    bool a_codes;     /* the copy is fp8 itself. Only hopper-fp8 sets this, for its own programs. */

    /* At most one of these is not 0. A grouped product multiplies runs of A's rows by the matrices
     * of a bank in turn, as the call's `counts` say. A batch is that many products of M rows. */
    int64_t groups, batch;
    /* Elements from one product of a batch to the next; 0 shares the operand. */
    int64_t stride_a, stride_c, stride_r;
    /* From one matrix of a batch or a bank to the next: elements of dense B, or bytes of packed
     * weights (W_CODES is not 0), then floats and elements. The gate's are the same. */
    int64_t stride_b, stride_row_scales, stride_bias;

    bool bias_interleaved; /* a gated bias is the gate's N and then B's, unless they alternate */
    /* Of LATHE_ACTIVATION_SWIGLU_CLAMPED, as the bits of floats. */
    int32_t swiglu_alpha, swiglu_limit;

    bool rms_norm; /* of A's rows, by the call's `norm_weight` */
    float epsilon;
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
    MATMUL_CODES,
    MATMUL_BITS,
    MATMUL_SCALES,
    MATMUL_GROUP,
    MATMUL_ZEROS,
    MATMUL_ROW_SCALES,
    MATMUL_ORDER,
    MATMUL_UP_SHIFT,
    MATMUL_GATHER_LDA,
    MATMUL_A_SCALES,
    MATMUL_A_CODES,
    MATMUL_GROUPS,
    MATMUL_BATCH,
    MATMUL_STRIDE_A,
    MATMUL_STRIDE_C,
    MATMUL_STRIDE_R,
    MATMUL_STRIDE_B,
    MATMUL_STRIDE_ROW_SCALES,
    MATMUL_STRIDE_BIAS,
    MATMUL_BIAS_INTERLEAVED,
    MATMUL_SWIGLU_ALPHA,
    MATMUL_SWIGLU_LIMIT,
    MATMUL_RMS_NORM,
};

/* These never grow: a new value is for each family to add. */
#define SUPPORTS_HALVES (SUPPORTS(LATHE_F16) | SUPPORTS(LATHE_BF16))
#define SUPPORTS_FLOATS (SUPPORTS(LATHE_F32) | SUPPORTS_HALVES)
#define SUPPORTS_NK_AND_KN (SUPPORTS(LATHE_LAYOUT_NK) | SUPPORTS(LATHE_LAYOUT_KN))

#define SUPPORTS_QUANTISED                                                                         \
    (SUPPORTS(CODES_UNSIGNED) | SUPPORTS(CODES_E2M1) | SUPPORTS(CODES_INT8) | SUPPORTS(CODES_E4M3))

/* Every header of formats/layout.h, and row scales. */
#define MATMUL_EVERY_SCALE                                                                         \
    [MATMUL_SCALES] = SUPPORTS(SCALES_Q6_K + 1) - 1, [MATMUL_ZEROS] = SUPPORTS_EITHER,             \
    [MATMUL_ROW_SCALES] = SUPPORTS_EITHER

/* All that the epilogue headers of kernels/cuda and kernels/opencl do. */
#define MATMUL_FUSED_EPILOGUE                                                                      \
    [MATMUL_OUT_DTYPE] = SUPPORTS_FLOATS,                                                          \
    [MATMUL_ACTIVATION] = SUPPORTS(LATHE_ACTIVATION_NONE) | SUPPORTS(LATHE_ACTIVATION_RELU) |      \
                          SUPPORTS(LATHE_ACTIVATION_GELU) | SUPPORTS(LATHE_ACTIVATION_GELU_TANH) | \
                          SUPPORTS(LATHE_ACTIVATION_SILU) |                                        \
                          SUPPORTS(LATHE_ACTIVATION_SWIGLU_CLAMPED),                               \
    [MATMUL_BIAS] = SUPPORTS_EITHER, [MATMUL_GATED] = SUPPORTS_EITHER

/* Both modes, each of any size. */
#define MATMUL_GROUPS_AND_BATCHES [MATMUL_GROUPS] = SUPPORTS_ANY, [MATMUL_BATCH] = SUPPORTS_ANY

/* Operands that are not in use have a NULL handle. */
typedef struct matmul_call {
    op_memory a, b, gate, bias, c; /* packed weights start at the strip that has their first row */
    op_memory b_row_scales, gate_row_scales; /* from that row's on, in the same allocations */
    op_memory columns;                       /* for the gather */
    op_memory residual; /* C if the caller named none; not in use when beta is 0 */
    op_memory norm_weight, workspace;
    /* int32[groups]: how many of the rows of A and C each group has. They follow one another with
     * no padding. A negative count is 0, counts are cut where they pass `m`, and rows past their
     * sum are not written. Those rows of A may hold anything. */
    op_memory counts;
    /* Only where matmul_can_pick_rows() allows: int32[m], the row of `a` that each row takes. */
    op_memory picked;
    int64_t picked_lda;
    int64_t m;
    int64_t ldr, stride_r; /* the problem's ldc and stride_c when the residual is C */
    float alpha, beta;
    bool weights_frozen;
    bool spread; /* see plan/spread.h */
    /* The counts were written before the previous launch began, so a kernel may read them ahead of
     * its dependent-launch wait. A grouped product's last launch may come before such a call, and
     * so must let its dependents start only after its own wait. */
    bool counts_settled;
} matmul_call;

extern const operator_spec matmul_spec;

/* In order of preference; ends with NULL. */
extern const plan_family *const matmul_families[];

/* Whether a kernel on packed weights can read the rows of this matrix through a call's `picked`. */
bool matmul_can_pick_rows(const plan_kernel *kernel, op_memory a, int64_t lda);

static inline plan_task matmul_task(const lathe_device_info *device, const matmul_problem *problem,
                                    plan_band band) {
    return (plan_task){&matmul_spec, device, problem, band};
}

static inline int64_t callers_lda(const matmul_problem *problem) {
    return problem->gather_lda ? problem->gather_lda : problem->lda;
}

static inline bool is_act_order(const matmul_problem *problem) {
    return problem->gather_lda && !problem->a_scales;
}

static inline int32_t weight_matrices(const matmul_problem *problem) {
    return problem->gated ? 2 : 1;
}
