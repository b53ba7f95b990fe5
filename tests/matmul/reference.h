/* Random operands on the host, and what a matmul of them should give, in f64. */
#pragma once

#include "conformance/trial.h"

typedef struct reference {
    lathe_matmul_desc desc; /* with its defaults filled in */
    /* Packed, and exact in their types. The weights have a row for each output in either layout. */
    float *a, *b, *gate, *bias, *residual;
    bool rounds_weights;        /* a kernel may round each one to A's type, as tensor cores need */
    struct dot_products *known; /* for each element of C, once it was asked for */
} reference;

void reference_create(const lathe_matmul_desc *desc, uint64_t seed, reference *ref);
void reference_release(reference *ref);

/* Once A is uploaded, replaces it by its quantised values, if the description asks for that. */
void reference_quantise_a(reference *ref);

/* The tolerance is what f32 sums in any order and one rounding into C can account for. */
expectation reference_expect(reference *ref, int64_t row, int64_t column, float alpha, float beta,
                             bool vendor);
