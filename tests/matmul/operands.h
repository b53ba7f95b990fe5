/* A reference's operands on a device, and checked runs of a plan on them. */
#pragma once

#include "conformance/routing.h"
#include "reference.h"

typedef struct operands {
    const fixture *f;
    reference ref;
    /* Aligned, and an odd number of elements off. The aligned gate is the other half of B's buffer.
     */
    placed a[2], b[2], gate[2], bias[2], residual[2], norm_weight[2];
    int64_t matrix; /* of the description's weights, if it has any; they replace `b` and `gate` */
    lathe_buffer *counts; /* of a grouped product, or its group numbers */
    routing_kind routing;
    host_matrix old_c; /* for when C is the residual */
    guarded_output c;
} operands;

void operands_create(const fixture *f, const lathe_matmul_desc *desc, uint64_t seed, operands *ops);
void operands_release(operands *ops);

/* Gives the reference the [N,K] values of the description's weights, where a bank's matrices are
 * `stride` apart. `gate` may be NULL. */
void operands_expect_weights(operands *ops, const double *b, const double *gate, int64_t stride);

/* Shares `m` rows anew among the groups, if there are any. */
void operands_route(operands *ops, int64_t m, routing_kind kind, uint64_t *seed);

enum {
    OFF_A = 1,
    OFF_B = 2,
    OFF_GATE = 4,
    OFF_BIAS = 8, /* and the norm's weight */
    OFF_RESIDUAL = 16,
    OFF_C = 32,
    OFF_ALL = 63
};

/* One way to run a plan. */
typedef struct variant {
    const char *name;
    unsigned misaligned; /* OFF_* */
    float beta;
    bool separate_residual, mutable_weights;
    way way;
} variant;

/* trial_run() for `m` rows. */
bool operands_run(operands *ops, lathe_matmul *plan, int64_t m, const variant *how);
