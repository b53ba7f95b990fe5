/* Grouped matmuls on rows that are not yet sorted, which is what an expert block and a matmul with
 * group numbers both are:
 *
 *   choose -> sort and gather -> one or two grouped products -> combine
 *
 * Each token makes top_k *pairs* with experts, and each pair is a row of the products. Those are
 * matmul plans, the parts of this one. The rest is in kernels/portable/experts. Only hopper-experts
 * sorts nothing, and has no use for parts. */
#pragma once

#include "ops/matmul/plan.h"

#include <lathe/experts.h>

enum { ROUTED_MAX_TOP_K = 32 };

/* After lathe_routing's values: the run gives choices, and every weight is 1. */
enum { ROUTING_UNWEIGHTED = LATHE_ROUTING_GIVEN + 1 };

typedef struct routed_problem {
    int64_t experts, top_k;
    int64_t x_width, out_width;
    int64_t ld_x, ld_logits, ld_out, ld_residual;
    /* Of the sorted rows: as gathered, between two products (0 if there is one), and as results. */
    int64_t ld_sorted, ld_hidden, ld_result;
    lathe_dtype dtype, logits_dtype, result_dtype, out_dtype;
    int32_t routing;
    bool renormalise;
    int32_t scale; /* of the weighted sum, as the bits of a float */
    size_t product_count;
    matmul_problem products[PLAN_MAX_PARTS];
} routed_problem;

/* Of a product, only the weights and the bias. Encoding gives it the rest. */
typedef struct routed_args {
    lathe_buffer *x, *logits, *choices, *choice_weights, *residual, *out, *workspace;
    size_t x_offset, logits_offset, choices_offset, choice_weights_offset, residual_offset,
        out_offset, workspace_offset;
    lathe_matmul_args products[PLAN_MAX_PARTS];
    int64_t m;
    float alpha, beta; /* of the first product, and of the residual, which is `out` unless named */
} routed_args;

typedef struct routed_call {
    op_memory x, logits, choices, choice_weights, residual, out, workspace;
    matmul_call products[PLAN_MAX_PARTS];
    const operator_plan *plan;
    int64_t m, ld_residual;
    float beta;
} routed_call;

typedef struct routed_run {
    plan_run base;
    routed_call call;
} routed_run;

/* They differ only in their names for things. */
extern const operator_spec experts_spec, numbered_matmul_spec;

/* The places of the operands in both. Each product has B, the gate and the bias. */
enum {
    ROUTED_X,
    ROUTED_LOGITS,
    ROUTED_CHOICES,
    ROUTED_CHOICE_WEIGHTS,
    ROUTED_RESIDUAL,
    ROUTED_OUT,
    ROUTED_PRODUCTS,
    ROUTED_OPERANDS = ROUTED_PRODUCTS + 3 * PLAN_MAX_PARTS
};

/* The problem's fields that a family must declare. */
enum { ROUTED_ROUTING, ROUTED_RENORMALISE };

extern const plan_family hopper_experts_family, cuda_routed_family, opencl_routed_family;
extern const plan_family *const routed_families[];

/* Elements from one sorted row to the next, so that each starts at a multiple of 16 bytes. */
static inline int64_t sorted_stride(int64_t width) {
    return (width + 7) / 8 * 8;
}

typedef struct routed_request {
    const char *caller;
    lathe_device *device;
    const operator_spec *spec;
    routed_problem problem; /* but for its `products` */
    plan_band tokens;
    lathe_matmul_desc products[PLAN_MAX_PARTS]; /* but for their range of M */
    const char *kernel;                         /* pins one of routed_families */
} routed_request;

/* It changes the request. */
lathe_status routed_create(routed_request *request, operator_plan **plan);

/* Checks a run, and makes run->base.command. It changes `args`. */
lathe_status routed_prepare(routed_run *run, operator_plan *plan, routed_args *args,
                            bool may_load_early, const char *caller);
