/* Random operands on the host, and what a matmul of them should give, in f64. */
#pragma once

#include "conformance/trial.h"

typedef struct reference {
    lathe_matmul_desc desc; /* with its defaults filled in */
    /* Packed, and exact in their types. The weights have a row for each output in either layout.
     * A batch or a bank has its matrices one after another, or just one if they share it. */
    float *a, *b, *gate, *bias, *residual, *norm_weight;
    int32_t *groups;            /* of each row in a grouped product, or -1 */
    bool rounds_weights;        /* a kernel may round each one to A's type, as tensor cores need */
    struct dot_products *known; /* for each element of C, once it was asked for */
} reference;

void reference_create(const lathe_matmul_desc *desc, uint64_t seed, reference *ref);
void reference_release(reference *ref);

/* How many matrices an operand with that stride has. */
int64_t reference_matrices(const reference *ref, int64_t stride);

/* Call it when `groups` has changed. */
void reference_forget(reference *ref);

/* Once A is uploaded, norms and quantises it, if the description asks for that. */
void reference_prepare_a(reference *ref);

/* The tolerance is what f32 sums in any order and one rounding into C can account for. A batch's
 * rows are counted through, with the plan's largest M for each product. */
expectation reference_expect(reference *ref, int64_t row, int64_t column, float alpha, float beta,
                             bool rounds_early);
