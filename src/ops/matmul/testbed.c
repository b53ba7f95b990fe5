/* The matmul's operands for the tuner. */
#include "base/util.h"
#include "ops/matmul/plan.h"

#include <stdlib.h>

enum {
    /* Every input repeats one random pattern. A prime length keeps rows apart. */
    PATTERN_LENGTH = 65521,
    SAMPLED_ROWS = 12,
    SAMPLED_COLUMNS = 64,
    ALIGNMENT = 256,
};

typedef struct matmul_bed {
    testbed base;
    float alpha; /* brings the sums to about 1, where the activations bend */
    lathe_buffer *a, *weights, *c;
    size_t matrix_bytes, copy_bytes, bias_offset;

    float pattern[PATTERN_LENGTH];
    unsigned char encoded[PATTERN_LENGTH * sizeof(float)];
    int64_t rows[SAMPLED_ROWS], columns[SAMPLED_ROWS][SAMPLED_COLUMNS];
    double expected[SAMPLED_ROWS][SAMPLED_COLUMNS];
    void *row_read;
    float *row;
} matmul_bed;

static const matmul_problem *problem_of(const matmul_bed *bed) {
    return bed->base.task.problem;
}

static double magnitude(double x) {
    return x < 0 ? -x : x;
}

/* The library links no libm. Good to about 1e-7, like normal_cdf(). */
static double exponential(double x) {
    double power = 1 + MAX(x, -700) / (1 << 30);
    for (int i = 0; i < 30; i++)
        power *= power;
    return power;
}

/* Abramowitz and Stegun, formula 26.2.17. */
static double normal_cdf(double x) {
    const double t = 1 / (1 + 0.2316419 * magnitude(x));
    const double series =
        0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)));
    const double tail = 0.3989422804 * exponential(-x * x / 2) * t * series;
    return x < 0 ? tail : 1 - tail;
}

static double activate(lathe_activation activation, double x) {
    switch (activation) {
    case LATHE_ACTIVATION_RELU: return MAX(x, 0);
    case LATHE_ACTIVATION_GELU: return x * normal_cdf(x);
    case LATHE_ACTIVATION_GELU_TANH:
        return x / (1 + exponential(-1.5957691216 * (x + 0.044715 * x * x * x)));
    case LATHE_ACTIVATION_SILU: return x / (1 + exponential(-x));
    default: return x;
    }
}

static double element(const matmul_bed *bed, size_t byte_offset, int64_t index) {
    const size_t first = byte_offset / lathe_dtype_size(problem_of(bed)->dtype);
    return bed->pattern[(first + (size_t)index) % PATTERN_LENGTH];
}

static double product(const matmul_bed *bed, size_t weights_offset, int64_t row, int64_t column) {
    const matmul_problem *p = problem_of(bed);
    const bool kn = p->b_layout == LATHE_LAYOUT_KN;
    double sum = 0;
    for (int64_t k = 0; k < p->k; k++)
        sum += element(bed, ALIGNMENT, row * p->lda + k) *
               element(bed, weights_offset, kn ? k * p->ldb + column : column * p->ldb + k);
    return bed->alpha * sum;
}

static double expect(const matmul_bed *bed, int64_t row, int64_t column) {
    const matmul_problem *p = problem_of(bed);
    const double plain = product(bed, 0, row, column);
    if (p->gated)
        return activate(p->activation, product(bed, bed->matrix_bytes, row, column)) * plain;
    return activate(p->activation, plain + (p->bias ? element(bed, bed->bias_offset, column) : 0));
}

/* The edges first, since they are where kernels go wrong. */
static int64_t sample(uint64_t *random, size_t index, int64_t extent) {
    return index == 0 ? 0 : index == 1 ? extent - 1 : testbed_random(random) % extent;
}

static lathe_status make_answers(matmul_bed *bed) {
    const matmul_problem *p = problem_of(bed);
    uint64_t random = 1;
    for (size_t i = 0; i < PATTERN_LENGTH; i++)
        bed->pattern[i] = (float)testbed_random(&random) * 0x1p-31F - 1;
    TRY(lathe_dtype_convert(bed->encoded, p->dtype, bed->pattern, LATHE_F32, PATTERN_LENGTH));
    TRY(lathe_dtype_convert(bed->pattern, LATHE_F32, bed->encoded, p->dtype, PATTERN_LENGTH));
    bed->alpha = 2;
    for (int64_t k = p->k; k >= 4; k /= 4)
        bed->alpha /= 2;
    for (size_t i = 0; i < SAMPLED_ROWS; i++) {
        bed->rows[i] = sample(&random, i, bed->base.task.band.max_m);
        for (size_t j = 0; j < SAMPLED_COLUMNS; j++) {
            bed->columns[i][j] = sample(&random, j, p->n);
            bed->expected[i][j] = expect(bed, bed->rows[i], bed->columns[i][j]);
        }
    }
    return LATHE_OK;
}

static size_t bytes_of(int64_t rows, int64_t stride, lathe_dtype dtype) {
    return ROUND_UP((size_t)rows * (size_t)stride * lathe_dtype_size(dtype), ALIGNMENT);
}

/* A starts one ALIGNMENT into its buffer, so that it does not begin as B does. The bias follows. */
static lathe_status make(testbed *base) {
    matmul_bed *bed = (matmul_bed *)base;
    const matmul_problem *p = problem_of(bed);
    const int64_t m = base->task.band.max_m;
    bed->matrix_bytes = bytes_of(p->b_layout == LATHE_LAYOUT_KN ? p->k : p->n, p->ldb, p->dtype);
    bed->copy_bytes = MIN(bed->matrix_bytes, SIZE_MAX / 2) << p->gated;
    bed->bias_offset = ALIGNMENT + bytes_of(m, p->lda, p->dtype);
    TRY(testbed_allocate(base, bed->bias_offset + bytes_of(1, p->n, p->dtype), &bed->a));
    TRY(testbed_allocate(base, bytes_of(m, p->ldc, p->out_dtype), &bed->c));
    TRY(testbed_allocate_copies(base, bed->copy_bytes, &bed->weights));

    bed->row = malloc((size_t)p->n * sizeof *bed->row);
    bed->row_read = malloc((size_t)p->n * lathe_dtype_size(p->out_dtype));
    if (!bed->row || !bed->row_read)
        return FAIL_NO_HOST_MEMORY();
    TRY(make_answers(bed));
    const size_t pattern_bytes = PATTERN_LENGTH * lathe_dtype_size(p->dtype);
    TRY(testbed_repeat(base, bed->a, bed->encoded, pattern_bytes));
    TRY(testbed_repeat(base, bed->weights, bed->encoded, pattern_bytes));
    return lathe_buffer_freeze(bed->weights);
}

static void release(testbed *base) {
    matmul_bed *bed = (matmul_bed *)base;
    free(bed->row);
    free(bed->row_read);
}

static lathe_status run(const testbed *base, operator_plan *plan, lathe_stream *stream,
                        uint64_t copy) {
    const matmul_bed *bed = (const matmul_bed *)base;
    const size_t start = copy * bed->copy_bytes;
    return lathe_matmul_run(matmul_handle(plan), stream,
                            LATHE_MATMUL_ARGS(.a = bed->a, .b = bed->weights, .c = bed->c,
                                              .bias = problem_of(bed)->bias ? bed->a : NULL,
                                              .gate = problem_of(bed)->gated ? bed->weights : NULL,
                                              .a_offset = ALIGNMENT, .b_offset = start,
                                              .bias_offset = bed->bias_offset,
                                              .gate_offset = start + bed->matrix_bytes),
                            bed->alpha, 0);
}

static bool row_is_right(const matmul_bed *bed, size_t index) {
    const long long row = bed->rows[index];
    for (int64_t column = 0; column < problem_of(bed)->n; column++)
        if (__builtin_isnan(bed->row[column]))
            return FAIL(false, "C[%lld][%lld] is NaN or unwritten", row, (long long)column);

    const lathe_dtype type = problem_of(bed)->out_dtype;
    const double rounding = type == LATHE_BF16 ? 0x1p-8 : type == LATHE_F16 ? 0x1p-11 : 0;
    for (size_t j = 0; j < SAMPLED_COLUMNS; j++) {
        const long long column = bed->columns[index][j];
        const double got = bed->row[column], wanted = bed->expected[index][j];
        if (magnitude(got - wanted) > (rounding + 1e-3) * magnitude(wanted) + 1e-3)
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
        TRY(lathe_buffer_read(bed->base.stream, bed->c, (size_t)(bed->rows[i] * p->ldc) * size,
                              bed->row_read, (size_t)p->n * size));
        TRY(lathe_dtype_convert(bed->row, LATHE_F32, bed->row_read, p->out_dtype, (size_t)p->n));
        if (!row_is_right(bed, i))
            return LATHE_OK;
    }
    *right = true;
    return LATHE_OK;
}

const testbed_spec matmul_testbed = {
    .size = sizeof(matmul_bed), .make = make, .release = release, .run = run, .verify = verify};
