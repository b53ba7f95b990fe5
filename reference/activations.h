/* The activations on the host, in f64. The tuner, the benchmark and the tests all check kernels
 * against these. They need no libm, since the library links none. */
#pragma once

#include <lathe/matmul.h>
#include <string.h>

/* Past ±708, where doubles run out, it gives the value there. */
static inline double reference_exp(double x) {
    if (__builtin_isnan(x))
        return x;
    x = x < -708 ? -708 : x > 708 ? 708 : x;
    const double ln_2 = 0.6931471805599453;
    const int64_t twos = (int64_t)(x / ln_2 + (x < 0 ? -0.5 : 0.5));
    const double rest = x - (double)twos * ln_2;
    double series = 1, scale;
    for (int n = 13; n > 0; n--)
        series = 1 + series * rest / n;
    const uint64_t bits = (uint64_t)(twos + 1023) << 52;
    memcpy(&scale, &bits, sizeof scale);
    return series * scale;
}

/* Of a positive number, by Newton's method from above. */
static inline double reference_sqrt(double x) {
    double root = x > 1 ? x : 1;
    while ((root + x / root) / 2 < root)
        root = (root + x / root) / 2;
    return root;
}

/* A power series near 0, and a continued fraction in the tails, where the series would cancel. */
static inline double reference_normal_cdf(double x) {
    const double density = 0.3989422804014327 * reference_exp(-x * x / 2);
    const double distance = x < 0 ? -x : x;
    if (distance < 3.5) {
        double sum = 0, term = x;
        for (int n = 3; sum + term != sum; n += 2) {
            sum += term;
            term *= x * x / n;
        }
        return 0.5 + density * sum;
    }
    double fraction = distance;
    for (int n = 40; n > 0; n--)
        fraction = distance + n / fraction;
    return x < 0 ? density / fraction : 1 - density / fraction;
}

static inline double reference_activation(lathe_activation activation, double x) {
    const double root_of_8_over_pi = 1.5957691216057308;
    switch (activation) {
    case LATHE_ACTIVATION_NONE:
    case LATHE_ACTIVATION_SWIGLU_CLAMPED: break; /* see reference_gated() */
    case LATHE_ACTIVATION_RELU: return x < 0 ? 0 : x;
    case LATHE_ACTIVATION_GELU: return x * reference_normal_cdf(x);
    case LATHE_ACTIVATION_GELU_TANH:
        return x / (1 + reference_exp(-root_of_8_over_pi * (x + 0.044715 * x * x * x)));
    case LATHE_ACTIVATION_SILU: return x / (1 + reference_exp(-x));
    }
    return x;
}

/* `alpha` and `limit` are those of LATHE_ACTIVATION_SWIGLU_CLAMPED. */
static inline double reference_gated(lathe_activation activation, double gate, double up,
                                     double alpha, double limit) {
    if (activation != LATHE_ACTIVATION_SWIGLU_CLAMPED)
        return reference_activation(activation, gate) * up;
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return gate / (1 + reference_exp(-alpha * gate)) * (up + 1);
}
