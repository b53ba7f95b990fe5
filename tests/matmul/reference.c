#include "reference.h"

#include "activations.h"
#include "base/util.h"
#include "fp8.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

static float rounded_to(lathe_dtype dtype, float value) {
    uint32_t rounded;
    lathe_dtype_convert(&rounded, dtype, &value, LATHE_F32, 1);
    lathe_dtype_convert(&value, LATHE_F32, &rounded, dtype, 1);
    return value;
}

/* So that no scale can pass for its neighbour's, each 128 of A gets a size, and some are 0. */
static void vary_sizes(reference *ref, uint64_t *seed) {
    float factor = 1;
    for (int64_t i = 0; i < ref->desc.m * ref->desc.k; i++) {
        if (i % ref->desc.k % 128 == 0)
            factor = (float)random_between(seed, 0, 15) / 8;
        ref->a[i] = rounded_to(ref->desc.dtype, ref->a[i] * factor);
    }
}

static void norm_row(const reference *ref, float *a) {
    const lathe_matmul_desc *d = &ref->desc;
    double squares = 0;
    for (int64_t i = 0; i < d->k; i++)
        squares += (double)a[i] * a[i];
    const double scale = 1 / sqrt(squares / (double)d->k + d->epsilon);
    for (int64_t i = 0; i < d->k; i++)
        a[i] = rounded_to(d->dtype, (float)(a[i] * scale * ref->norm_weight[i]));
}

void reference_prepare_a(reference *ref) {
    const lathe_matmul_desc *d = &ref->desc;
    for (int64_t i = 0; ref->norm_weight && i < d->m; i++)
        norm_row(ref, ref->a + i * d->k);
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

int64_t reference_matrices(const reference *ref, int64_t stride) {
    return stride ? ref->desc.batch + ref->desc.groups : 1;
}

static int64_t bias_length(const lathe_matmul_desc *desc) {
    return desc->flags & LATHE_MATMUL_GATED ? 2 * desc->n : desc->n;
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
    if (d->groups && !d->stride_b)
        d->stride_b = d->ldb * (d->b_layout == LATHE_LAYOUT_KN ? d->k : d->n);
    if (d->groups && !d->stride_bias)
        d->stride_bias = bias_length(d);
    ref->a = random_elements(&seed, reference_matrices(ref, d->stride_a) * d->m * d->k, d->dtype);
    if (d->flags & LATHE_MATMUL_RMS_NORM)
        ref->norm_weight = random_elements(&seed, d->k, d->dtype);
    if (quantises(d) || ref->norm_weight)
        vary_sizes(ref, &seed);
    const int64_t weights = reference_matrices(ref, d->stride_b) * d->n * d->k;
    ref->b = random_elements(&seed, weights, d->dtype);
    if (d->flags & LATHE_MATMUL_GATED)
        ref->gate = random_elements(&seed, weights, d->dtype);
    if (d->flags & LATHE_MATMUL_BIAS)
        ref->bias = random_elements(&seed, reference_matrices(ref, d->stride_bias) * bias_length(d),
                                    d->dtype);
    ref->residual =
        random_elements(&seed, reference_matrices(ref, d->stride_r) * d->m * d->n, d->out_dtype);
    ref->groups = calloc((size_t)d->m, sizeof *ref->groups);
    ref->known = calloc((size_t)(MAX(d->batch, 1) * d->m * d->n), sizeof *ref->known);
    assert_true(ref->groups && ref->known);
}

void reference_forget(reference *ref) {
    memset(ref->known, 0, (size_t)(ref->desc.m * ref->desc.n) * sizeof *ref->known);
}

void reference_release(reference *ref) {
    free(ref->a);
    free(ref->b);
    free(ref->gate);
    free(ref->bias);
    free(ref->residual);
    free(ref->norm_weight);
    free(ref->groups);
    free(ref->known);
}

static double half_ulp_of(lathe_dtype dtype) {
    return dtype == LATHE_BF16 ? 0x1p-8 : dtype == LATHE_F16 ? 0x1p-11 : 0;
}

/* Tensor cores truncate as they add, so their error grows faster than rounding's would. The
 * roundings of weights are random, and add up as such. So do those of normed or quantised
 * activations, and of fp8 tensor cores' short sums. */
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
    const double weights = ref->rounds_weights || ref->norm_weight ? 5 * each * sqrt(squares) : 0;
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

static estimate scale_and_add(estimate x, double factor, double bias) {
    return (estimate){x.value * factor + bias, x.error * fabs(factor) + 0x1p-23 * fabs(bias)};
}

static estimate apply_gate(const lathe_matmul_desc *d, estimate gate, estimate up) {
    if (d->activation != LATHE_ACTIVATION_SWIGLU_CLAMPED) {
        gate = activate(d->activation, gate);
        return (estimate){gate.value * up.value,
                          gate.error * fabs(up.value) + up.error * fabs(gate.value)};
    }
    const double limit = d->swiglu_limit != 0 ? d->swiglu_limit : 7;
    const double alpha = d->swiglu_alpha != 0 ? d->swiglu_alpha : 1.702;
    return (estimate){reference_gated(d->activation, gate.value, up.value, alpha, limit),
                      activate(d->activation, gate).error * (fabs(up.value) + 1) +
                          up.error * fabs(gate.value)};
}

/* B's, or the gate's. */
static double bias_at(const reference *ref, int64_t product, int64_t column, bool gate) {
    const lathe_matmul_desc *d = &ref->desc;
    if (!ref->bias)
        return 0;
    const bool second = ref->gate && !gate;
    return ref->bias[(d->stride_bias ? product * bias_length(d) : 0) +
                     (d->flags & LATHE_MATMUL_INTERLEAVED_BIAS ? 2 * column + second
                                                               : second * d->n + column)];
}

expectation reference_expect(reference *ref, int64_t row, int64_t column, float alpha, float beta,
                             bool rounds_early) {
    const lathe_matmul_desc *d = &ref->desc;
    const int64_t product = d->groups ? MAX(ref->groups[row], 0) : row / d->m;
    dot_products *dots = &ref->known[row * d->n + column];
    if (!dots->done) {
        const float *a = ref->a + (d->stride_a ? row : row % d->m) * d->k;
        const int64_t weights = ((d->stride_b ? product * d->n : 0) + column) * d->k;
        dots->b = dot(ref, a, ref->b + weights);
        if (ref->gate)
            dots->gate = dot(ref, a, ref->gate + weights);
        dots->done = true;
    }

    const double bias = bias_at(ref, product, column, false);
    const estimate plain = scale_and_add(dots->b, alpha, bias);
    estimate y =
        ref->gate
            ? apply_gate(d, scale_and_add(dots->gate, alpha, bias_at(ref, product, column, true)),
                         plain)
            : activate(d->activation, plain);
    if (d->groups && ref->groups[row] < 0)
        y = (estimate){0};
    const double added =
        beta * (double)ref->residual[(d->stride_r ? row : row % d->m) * d->n + column];
    const double value = y.value + added;
    const double error = y.error + 0x1p-22 * (fabs(y.value) + fabs(added));

    const double half_ulp = half_ulp_of(d->out_dtype);
    const double subnormal = d->out_dtype == LATHE_F16 ? 0x1p-25 : 1e-30;
    /* Some of cuBLASLt's algorithms round the sum before they add the bias or the residual. */
    const double early = (ref->bias ? fabs(value - bias) : 0) + (beta != 0 ? fabs(y.value) : 0);
    const double rounded = fabs(value) + error + (rounds_early ? early : 0);
    return (expectation){value, error + half_ulp * rounded + subnormal};
}
