#pragma once

#include "support/random_weights.h"

/* One matrix as f32, which the caller frees. */
float *expanded(const fixture *f, lathe_weights *weights, int32_t matrix);

/* `count` values are the wanted ones rounded to f32, give or take `ulps`. */
void assert_rounded(const float *got, const double *wanted, int64_t count, int ulps,
                    const char *name);

/* From a sample, in the device's own order. */
lathe_weights *weights_from(const fixture *f, const weights_sample *sample);
