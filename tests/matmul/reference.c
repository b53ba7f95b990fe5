#include "reference.h"

#include "activations.h"
#include "fp8.h"

#include <math.h>
#include <stdlib.h>

typedef struct estimate {
    double value, error;
} estimate;

typedef struct dot_products {
    estimate b, gate;
    bool done;
} dot_products;

static bool quantises(const lathe_matmul_desc *desc) {
    return desc->flags & (LATHE_MATMUL_FP8_PER_ROW | LATHE_MATMUL_FP8_PER_128);
}

/* So that no scale can pass for its neighbour's, each 128 of A gets a size, and some are 0. */
static void vary_sizes(reference *ref, uint64_t *seed) {
    float factor = 1;
    for (int64_t i = 0; i < ref->desc.m * ref->desc.k; i++) {
        if (i % ref->desc.k % 128 == 0)
            factor = (float)random_between(seed, 0, 15) / 8;
        uint32_t rounded;
        lathe_dtype_convert(&rounded, ref->desc.dtype, &(float){ref->a[i] * factor}, LATHE_F32, 1);
        lathe_dtype_convert(&ref->a[i], LATHE_F32, &rounded, ref->desc.dtype, 1);
    }
}

void reference_quantise_a(reference *ref) {
    const lathe_matmul_desc *d = &ref->desc;
    double *row = allocate_or_abort((size_t)d->k * sizeof *row);
    for (float *a = ref->a; quantises(d) && a < ref->a + d->m * d->k; a += d->k) {
        for (int64_t i = 0; i < d->k; i++)
            row[i] = a[i];
        reference_quantise(row, d->k, d->flags & LATHE_MATMUL_FP8_PER_128 ? 128 : d->k);
        for (int64_t i = 0; i < d->k; i++)
            a[i] = (float)row[i];
    }
    free(row);
}

void reference_create(const lathe_matmul_desc *desc, uint64_t seed, reference *ref) {
    *ref = (reference){.desc = *desc};
    lathe_matmul_desc *d = &ref->desc;
    d->out_dtype = d->out_dtype ? d->out_dtype : d->dtype;
    d->min_m = d->min_m ? d->min_m : d->m;
    d->lda = d->lda ? d->lda : d->k;
    d->ldb = d->ldb ? d->ldb : d->b_layout == LATHE_LAYOUT_KN ? d->n : d->k;
    d->ldc = d->ldc ? d->ldc : d->n;
    d->ldr = d->ldr ? d->ldr : d->ldc;
    ref->a = random_elements(&seed, d->m * d->k, d->dtype);
    if (quantises(d))
        vary_sizes(ref, &seed);
    ref->b = random_elements(&seed, d->n * d->k, d->dtype);
    if (d->flags & LATHE_MATMUL_GATED)
        ref->gate = random_elements(&seed, d->n * d->k, d->dtype);
    if (d->flags & LATHE_MATMUL_BIAS)
        ref->bias = random_elements(&seed, d->n, d->dtype);
    ref->residual = random_elements(&seed, d->m * d->n, d->out_dtype);
    ref->known = calloc((size_t)(d->m * d->n), sizeof *ref->known);
    assert_non_null(ref->known);
}

void reference_release(reference *ref) {
    free(ref->a);
    free(ref->b);
    free(ref->gate);
    free(ref->bias);
    free(ref->residual);
    free(ref->known);
}

static double half_ulp_of(lathe_dtype dtype) {
    return dtype == LATHE_BF16 ? 0x1p-8 : dtype == LATHE_F16 ? 0x1p-11 : 0;
}

/* Tensor cores truncate as they add, so their error grows faster than rounding's would. The
 * roundings of weights are random, and add up as such. So do those of quantised activations, and of
 * fp8 tensor cores' short sums. */
static estimate dot(const reference *ref, const float *x, const float *y) {
    const int64_t length = ref->desc.k;
    double sum = 0, size = 0, squares = 0;
    for (int64_t i = 0; i < length; i++) {
        const double product = (double)x[i] * y[i];
        sum += product;
        size += fabs(product);
        squares += product * product;
    }
    const double rounding = half_ulp_of(ref->desc.dtype);
    const double each = quantises(&ref->desc) ? 1.5 * rounding + 0x1p-11 : rounding;
    const double weights = ref->rounds_weights ? 5 * each * sqrt(squares) : 0;
    return (estimate){sum, size * 0x1p-24 * (8 + sqrt((double)length)) + weights};
}

static estimate activate(lathe_activation activation, estimate in) {
    const double x = in.value;
    const double y = reference_activation(activation, x);
    if (activation == LATHE_ACTIVATION_NONE || activation == LATHE_ACTIVATION_RELU)
        return (estimate){y, in.error};
    const double steepest_slope = 1.13;
    return (estimate){y, steepest_slope * in.error + 2e-6 * fabs(x)};
}

static estimate scale(estimate x, double factor) {
    return (estimate){x.value * factor, x.error * fabs(factor)};
}

expectation reference_expect(reference *ref, int64_t row, int64_t column, float alpha, float beta,
                             bool vendor) {
    const lathe_matmul_desc *d = &ref->desc;
    dot_products *dots = &ref->known[row * d->n + column];
    if (!dots->done) {
        dots->b = dot(ref, ref->a + row * d->k, ref->b + column * d->k);
        if (ref->gate)
            dots->gate = dot(ref, ref->a + row * d->k, ref->gate + column * d->k);
        dots->done = true;
    }

    const estimate plain = scale(dots->b, alpha);
    const double bias = ref->bias ? ref->bias[column] : 0;
    estimate y;
    if (ref->gate) {
        const estimate gate = activate(d->activation, scale(dots->gate, alpha));
        y = (estimate){gate.value * plain.value,
                       gate.error * fabs(plain.value) + plain.error * fabs(gate.value)};
    } else {
        y = activate(d->activation,
                     (estimate){plain.value + bias, plain.error + 0x1p-23 * fabs(bias)});
    }
    const double added = beta * (double)ref->residual[row * d->n + column];
    const double value = y.value + added;
    const double error = y.error + 0x1p-22 * (fabs(y.value) + fabs(added));

    const double half_ulp = half_ulp_of(d->out_dtype);
    const double subnormal = d->out_dtype == LATHE_F16 ? 0x1p-25 : 1e-30;
    /* Some of cuBLASLt's algorithms round the sum before they add the bias or the residual. */
    const double early = (ref->bias ? fabs(value - bias) : 0) + (beta != 0 ? fabs(y.value) : 0);
    const double rounded = fabs(value) + error + (vendor ? early : 0);
    return (expectation){value, error + half_ulp * rounded + subnormal};
}
