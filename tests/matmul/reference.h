/* Random operands on the host, and what a matmul of them should give, in f64. */
#pragma once

#include "support/harness.h"

typedef struct reference {
    lathe_matmul_desc desc; /* with its defaults filled in */
    /* Packed, and exact in their types. The weights have a row for each output in either layout. */
    float *a, *b, *gate, *bias, *residual;
    bool rounds_weights;        /* a kernel may round each one to A's type, as tensor cores need */
    struct dot_products *known; /* for each element of C, once it was asked for */
} reference;

void reference_create(const lathe_matmul_desc *desc, uint64_t seed, reference *ref);
void reference_release(reference *ref);

/* `count` numbers from -1 to 1 that are exact in `dtype`. The caller frees them. */
float *random_elements(uint64_t *seed, int64_t count, lathe_dtype dtype);

/* `tolerance` is what f32 sums in any order and one rounding into C can account for. */
typedef struct expectation {
    double value, tolerance;
} expectation;

expectation reference_expect(reference *ref, int64_t row, int64_t column, float alpha, float beta,
                             bool vendor);
