/* Random tensors in each file format, and their values by a dequantiser of the tests' own. */
#pragma once

#include "support/harness.h"

typedef struct weights_variant {
    const char *name;
    lathe_weights_format format;
    lathe_dtype dtype;
    int64_t group, group_rows; /* as in lathe_weights_desc */
    enum { NO_ZEROS, RANDOM_ZEROS, ALL_EIGHTS } zeros;
    /* Samples of equal K and the same SCATTERED_* have the same group_index. */
    enum { NO_INDEX, PLAIN_INDEX, SCATTERED, SCATTERED_OTHERWISE } group_index;
    uint64_t flags;
} weights_variant;

extern const weights_variant weights_variants[];
extern const size_t weights_variant_count;

/* Fails the test if there is none of that name. */
const weights_variant *weights_variant_named(const char *name);

/* The least K from `k` on that the format allows. Groups of the variant's size may end short. */
int64_t weights_fit_k(const weights_variant *variant, int64_t k);

typedef struct weights_sample {
    lathe_weights_desc desc; /* with tensors in host memory */
    double *values; /* [matrices][N][K], with rows in the weights' order; none is above 2 in size */
} weights_sample;

weights_sample weights_sample_draw(const weights_variant *variant, int64_t n, int64_t k,
                                   int64_t matrices, uint64_t *seed);
void weights_sample_free(weights_sample *sample);

/* Fills [matrices][N][K] from a description whose tensors are in host memory. */
void weights_dequantise(const lathe_weights_desc *desc, double *values);
