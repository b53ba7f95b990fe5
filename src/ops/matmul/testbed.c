/* The matmul's operands for the tuner. */
#include "activations.h"
#include "base/util.h"
#include "fp8.h"
#include "ops/matmul/modes.h"
#include "ops/matmul/packed/bank.h"
#include "ops/matmul/plan.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Every input repeats one random pattern. A prime length keeps rows apart. */
    PATTERN_LENGTH = 65521,
    SAMPLED_ROWS = 12,
    SAMPLED_COLUMNS = 64,
    ALIGNMENT = 256,
    /* A few rows read few of a bank's matrices, so only new counts keep those out of the cache. */
    ROUTINGS = 32,
};

typedef struct matmul_bed {
    testbed base;
    float alpha; /* brings the sums to about 1, where the activations bend */
    lathe_buffer *a, *weights, *c, *counts;
    tuning_bank bank; /* in place of `weights`, if they are packed */
    size_t matrix_bytes, copy_bytes, bias_offset;
    uint64_t weight_copies;
    int32_t routings[ROUTINGS * MATMUL_MAX_GROUPS];

    float pattern[PATTERN_LENGTH];
    unsigned char encoded[PATTERN_LENGTH * sizeof(float)];
    int64_t products[SAMPLED_ROWS], rows[SAMPLED_ROWS], columns[SAMPLED_ROWS][SAMPLED_COLUMNS];
    double sums[2][SAMPLED_ROWS][SAMPLED_COLUMNS]; /* with B, and with the gate */
    float *weight_rows;                            /* of the bank, for one row's sampled columns */
    double *a_row;                                 /* one sampled row, as the product takes it */
    void *row_read;
    float *row;
} matmul_bed;

static const matmul_problem *problem_of(const matmul_bed *bed) {
    return bed->base.task.problem;
}

static double magnitude(double x) {
    return x < 0 ? -x : x;
}

static double element(const matmul_bed *bed, size_t byte_offset, int64_t index) {
    const size_t first = byte_offset / lathe_dtype_size(problem_of(bed)->dtype);
    return bed->pattern[(first + (size_t)index) % PATTERN_LENGTH];
}

/* Its weight is the start of A's buffer. */
static lathe_status norm_row(matmul_bed *bed) {
    const matmul_problem *p = problem_of(bed);
    double squares = 0;
    for (int64_t k = 0; k < p->k; k++)
        squares += bed->a_row[k] * bed->a_row[k];
    const double root = reference_sqrt(squares / (double)p->k + p->epsilon);
    for (int64_t k = 0; k < p->k; k++) {
        float value = (float)(bed->a_row[k] / root * element(bed, 0, k)), rounded;
        TRY(lathe_dtype_convert(&rounded, p->dtype, &value, LATHE_F32, 1));
        TRY(lathe_dtype_convert(&value, LATHE_F32, &rounded, p->dtype, 1));
        bed->a_row[k] = value;
    }
    return LATHE_OK;
}

/* Fills the sums of one sampled row with B or with the gate. */
static lathe_status add_up(matmul_bed *bed, size_t index, bool gate) {
    const matmul_problem *p = problem_of(bed);
    const bool kn = p->b_layout == LATHE_LAYOUT_KN;
    if (p->form.codes)
        TRY(bank_read_rows(&bed->base, &bed->bank, gate, bed->columns[index], bed->weight_rows));
    for (int64_t j = 0; j < SAMPLED_COLUMNS; j++) {
        const int64_t column = bed->columns[index][j];
        for (int64_t k = 0; k < p->k; k++)
            bed->sums[gate][index][j] +=
                bed->a_row[k] *
                (p->form.codes ? bed->weight_rows[j * p->k + k]
                               : element(bed, gate ? bed->matrix_bytes : 0,
                                         bed->products[index] * p->stride_b +
                                             (kn ? k * p->ldb + column : column * p->ldb + k)));
    }
    return LATHE_OK;
}

/* A caller's weights may be of any size, so it comes from the sums themselves. */
static float choose_alpha(const matmul_bed *bed) {
    double mean = 0;
    for (size_t i = 0; i < SAMPLED_ROWS * SAMPLED_COLUMNS; i++)
        mean += magnitude(bed->sums[0][i / SAMPLED_COLUMNS][i % SAMPLED_COLUMNS]) /
                (SAMPLED_ROWS * SAMPLED_COLUMNS);
    return mean > 1e-30 ? (float)(0.75 / mean) : 1;
}

/* With its bias. */
static double scaled_sum(const matmul_bed *bed, size_t index, size_t j, bool gate) {
    const matmul_problem *p = problem_of(bed);
    const int64_t column = bed->columns[index][j], second = p->gated && !gate;
    const int64_t bias = bed->products[index] * p->stride_bias +
                         (p->bias_interleaved ? 2 * column + second : second * p->n + column);
    return bed->alpha * bed->sums[gate][index][j] +
           (p->bias ? element(bed, bed->bias_offset, bias) : 0);
}

static double expect(const matmul_bed *bed, size_t index, size_t j) {
    const matmul_problem *p = problem_of(bed);
    const double plain = scaled_sum(bed, index, j, false);
    if (!p->gated)
        return reference_activation(p->activation, plain);
    float alpha, limit;
    memcpy(&alpha, &p->swiglu_alpha, sizeof alpha);
    memcpy(&limit, &p->swiglu_limit, sizeof limit);
    return reference_gated(p->activation, scaled_sum(bed, index, j, true), plain, alpha, limit);
}

/* The edges first, since they are where kernels go wrong. */
static int64_t sample(uint64_t *random, size_t index, int64_t extent) {
    return index == 0 ? 0 : index == 1 ? extent - 1 : testbed_random(random) % extent;
}

/* Every row goes to a random group. */
static lathe_status make_routings(matmul_bed *bed) {
    const int64_t groups = problem_of(bed)->groups;
    uint64_t random = 2;
    for (int32_t *counts = bed->routings; counts < bed->routings + ROUTINGS * groups;
         counts += groups)
        for (int64_t row = 0; row < bed->base.task.band.max_m; row++)
            counts[testbed_random(&random) % groups]++;
    const size_t size = (size_t)(ROUTINGS * groups) * sizeof *bed->routings;
    bed->base.copies = ROUND_UP(ROUTINGS, bed->weight_copies);
    TRY(testbed_allocate(&bed->base, size, &bed->counts));
    return testbed_repeat(&bed->base, bed->counts, bed->routings, size);
}

/* Under the first routing. */
static int64_t group_of(const matmul_bed *bed, int64_t row) {
    int64_t group = 0;
    for (; row >= bed->routings[group]; group++)
        row -= bed->routings[group];
    return group;
}

static lathe_status make_answers(matmul_bed *bed) {
    const matmul_problem *p = problem_of(bed);
    uint64_t random = 1;
    for (size_t i = 0; i < PATTERN_LENGTH; i++)
        bed->pattern[i] = (float)testbed_random(&random) * 0x1p-31F - 1;
    TRY(lathe_dtype_convert(bed->encoded, p->dtype, bed->pattern, LATHE_F32, PATTERN_LENGTH));
    TRY(lathe_dtype_convert(bed->pattern, LATHE_F32, bed->encoded, p->dtype, PATTERN_LENGTH));
    for (size_t i = 0; i < SAMPLED_ROWS; i++) {
        bed->rows[i] = sample(&random, i, bed->base.task.band.max_m);
        bed->products[i] =
            p->groups ? group_of(bed, bed->rows[i]) : sample(&random, i, product_count(p));
        for (size_t j = 0; j < SAMPLED_COLUMNS; j++)
            bed->columns[i][j] = sample(&random, j, p->n);
        for (int64_t k = 0; k < p->k; k++)
            bed->a_row[k] = element(
                bed, ALIGNMENT, bed->products[i] * p->stride_a + bed->rows[i] * callers_lda(p) + k);
        if (p->rms_norm)
            TRY(norm_row(bed));
        if (p->a_scales)
            reference_quantise(bed->a_row, p->k, p->a_scales == A_SCALES_ROW ? p->k : FP8_GROUP);
        for (int gate = 0; gate <= p->gated; gate++)
            TRY(add_up(bed, i, gate));
    }
    bed->alpha = choose_alpha(bed);
    return LATHE_OK;
}

/* Of all the products' matrices. */
static size_t bytes_of(const matmul_problem *p, int64_t rows, int64_t ld, int64_t stride,
                       lathe_dtype dtype) {
    const int64_t elements = (product_count(p) - 1) * stride + rows * ld;
    return ROUND_UP((size_t)elements * lathe_dtype_size(dtype), ALIGNMENT);
}

/* A starts one ALIGNMENT into its buffer, so that it does not begin as B does. The bias follows. */
static lathe_status make(testbed *base) {
    matmul_bed *bed = (matmul_bed *)base;
    const matmul_problem *p = problem_of(bed);
    const int64_t m = base->task.band.max_m;
    bed->matrix_bytes =
        bytes_of(p, p->b_layout == LATHE_LAYOUT_KN ? p->k : p->n, p->ldb, p->stride_b, p->dtype);
    bed->copy_bytes = MIN(bed->matrix_bytes, SIZE_MAX / 2) << p->gated;
    bed->bias_offset = ALIGNMENT + bytes_of(p, m, callers_lda(p), p->stride_a, p->dtype);
    TRY(testbed_allocate(
        base, bed->bias_offset + bytes_of(p, weight_matrices(p), p->n, p->stride_bias, p->dtype),
        &bed->a));
    TRY(testbed_allocate(base, bytes_of(p, m, p->ldc, p->stride_c, p->out_dtype), &bed->c));
    if (p->form.codes)
        TRY(bank_make(base, base->context, SAMPLED_COLUMNS, &bed->bank));
    else
        TRY(testbed_allocate_copies(base, bed->copy_bytes, &bed->weights));
    bed->weight_copies = base->copies;
    if (p->groups)
        TRY(make_routings(bed));

    bed->row = malloc((size_t)p->n * sizeof *bed->row);
    bed->row_read = malloc((size_t)p->n * lathe_dtype_size(p->out_dtype));
    bed->weight_rows = malloc((p->form.codes ? (size_t)p->k : 1) * SAMPLED_COLUMNS * sizeof(float));
    bed->a_row = malloc((size_t)p->k * sizeof *bed->a_row);
    if (!bed->a_row || !bed->row || !bed->row_read || !bed->weight_rows)
        return FAIL_NO_HOST_MEMORY();
    TRY(make_answers(bed));
    const size_t pattern_bytes = PATTERN_LENGTH * lathe_dtype_size(p->dtype);
    TRY(testbed_repeat(base, bed->a, bed->encoded, pattern_bytes));
    if (p->form.codes)
        return LATHE_OK;
    TRY(testbed_repeat(base, bed->weights, bed->encoded, pattern_bytes));
    return lathe_buffer_freeze(bed->weights);
}

static void release(testbed *base) {
    matmul_bed *bed = (matmul_bed *)base;
    bank_release(&bed->bank);
    free(bed->weight_rows);
    free(bed->a_row);
    free(bed->row);
    free(bed->row_read);
}

static lathe_status run(const testbed *base, operator_plan *plan, lathe_stream *stream,
                        uint64_t copy) {
    const matmul_bed *bed = (const matmul_bed *)base;
    const matmul_problem *p = problem_of(bed);
    lathe_matmul_args args =
        *LATHE_MATMUL_ARGS(.a = bed->a, .c = bed->c, .bias = p->bias ? bed->a : NULL,
                           .norm_weight = p->rms_norm ? bed->a : NULL, .a_offset = ALIGNMENT,
                           .bias_offset = bed->bias_offset, .counts = bed->counts,
                           .counts_offset = copy % ROUTINGS * (size_t)p->groups * sizeof(int32_t));
    copy %= bed->weight_copies;
    if (p->form.codes) {
        bank_set_args(&bed->bank, copy, &args);
    } else {
        args.b = bed->weights;
        args.b_offset = copy * bed->copy_bytes;
        args.gate = p->gated ? bed->weights : NULL;
        args.gate_offset = args.b_offset + bed->matrix_bytes;
    }
    return lathe_matmul_run(matmul_handle(plan), stream, &args, bed->alpha, 0);
}

static double rounding_of(lathe_dtype type) {
    return type == LATHE_BF16 ? 0x1p-8 : type == LATHE_F16 ? 0x1p-11 : 0;
}

static bool row_is_right(const matmul_bed *bed, size_t index) {
    const long long row = bed->rows[index];
    for (int64_t column = 0; column < problem_of(bed)->n; column++)
        if (__builtin_isnan(bed->row[column]))
            return FAIL(false, "C[%lld][%lld] is NaN or unwritten", row, (long long)column);

    /* Tensor cores take packed weights rounded to A's type. Rows of real ones differ in size. Those
     * for fp8 keep only about 14 bits of a sum. */
    const matmul_problem *p = problem_of(bed);
    const double slack =
        1e-3 + (p->form.codes ? 16 * rounding_of(p->dtype) : 0) + (p->a_scales ? 16 * 0x1p-11 : 0);
    for (size_t j = 0; j < SAMPLED_COLUMNS; j++) {
        const long long column = bed->columns[index][j];
        const double got = bed->row[column], wanted = expect(bed, index, j);
        if (magnitude(got - wanted) >
            (rounding_of(p->out_dtype) + slack) * magnitude(wanted) + slack)
            return FAIL(false, "C[%lld][%lld] is %g, but should be %g", row, column, got, wanted);
    }
    return true;
}

static lathe_status verify(testbed *base, operator_plan *plan, bool *right) {
    matmul_bed *bed = (matmul_bed *)base;
    const matmul_problem *p = problem_of(bed);
    const size_t size = lathe_dtype_size(p->out_dtype);
    *right = false;
    TRY(testbed_poison(base, bed->c));
    TRY(run(base, plan, base->stream, 0));
    for (size_t i = 0; i < SAMPLED_ROWS; i++) {
        const int64_t start = bed->products[i] * p->stride_c + bed->rows[i] * p->ldc;
        TRY(lathe_buffer_read(bed->base.stream, bed->c, (size_t)start * size, bed->row_read,
                              (size_t)p->n * size));
        TRY(lathe_dtype_convert(bed->row, LATHE_F32, bed->row_read, p->out_dtype, (size_t)p->n));
        if (!row_is_right(bed, i))
            return LATHE_OK;
    }
    *right = true;
    return LATHE_OK;
}

const testbed_spec matmul_testbed = {
    .size = sizeof(matmul_bed), .make = make, .release = release, .run = run, .verify = verify};
