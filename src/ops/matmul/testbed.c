#include "ops/matmul/testbed.h"

#include "base/util.h"
#include "core/device/device.h"

#include <lathe/buffer.h>
#include <lathe/stream.h>

#include <stdlib.h>

enum {
    /* Every input repeats one random pattern, so the host never holds a matrix. A prime length
     * keeps rows apart. */
    PATTERN_LENGTH = 65521,
    SAMPLED_ROWS = 12,
    SAMPLED_COLUMNS = 64,
    CACHES_TO_ROTATE = 4,
    MAX_COPIES = 1024,
    ALIGNMENT = 256,
};

struct testbed {
    matmul_problem problem;
    int64_t m;
    float alpha; /* brings the sums to about 1, where the activations bend */
    lathe_stream *stream;
    lathe_pool *pool; /* of its own, so that the memory goes back to the driver */
    lathe_buffer *a, *weights, *c;
    size_t matrix_bytes, copy_bytes, bias_offset;
    uint64_t copies;

    float pattern[PATTERN_LENGTH];
    unsigned char encoded[PATTERN_LENGTH * sizeof(float)];
    int64_t rows[SAMPLED_ROWS], columns[SAMPLED_ROWS][SAMPLED_COLUMNS];
    double expected[SAMPLED_ROWS][SAMPLED_COLUMNS];
    void *row_read;
    float *row;
};

static uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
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

static double element(const testbed *bed, size_t byte_offset, int64_t index) {
    const size_t first = byte_offset / lathe_dtype_size(bed->problem.dtype);
    return bed->pattern[(first + (size_t)index) % PATTERN_LENGTH];
}

static double product(const testbed *bed, size_t weights_offset, int64_t row, int64_t column) {
    const matmul_problem *p = &bed->problem;
    const bool kn = p->b_layout == LATHE_LAYOUT_KN;
    double sum = 0;
    for (int64_t k = 0; k < p->k; k++)
        sum += element(bed, ALIGNMENT, row * p->lda + k) *
               element(bed, weights_offset, kn ? k * p->ldb + column : column * p->ldb + k);
    return bed->alpha * sum;
}

static double expect(const testbed *bed, int64_t row, int64_t column) {
    const matmul_problem *p = &bed->problem;
    const double plain = product(bed, 0, row, column);
    if (p->gated)
        return activate(p->activation, product(bed, bed->matrix_bytes, row, column)) * plain;
    return activate(p->activation, plain + (p->bias ? element(bed, bed->bias_offset, column) : 0));
}

/* The edges first, since they are where kernels go wrong. */
static int64_t sample(uint64_t *random, size_t index, int64_t extent) {
    return index == 0 ? 0 : index == 1 ? extent - 1 : next_random(random) % extent;
}

static lathe_status make_answers(testbed *bed) {
    const matmul_problem *p = &bed->problem;
    uint64_t random = 1;
    for (size_t i = 0; i < PATTERN_LENGTH; i++)
        bed->pattern[i] = (float)next_random(&random) * 0x1p-31F - 1;
    TRY(lathe_dtype_convert(bed->encoded, p->dtype, bed->pattern, LATHE_F32, PATTERN_LENGTH));
    TRY(lathe_dtype_convert(bed->pattern, LATHE_F32, bed->encoded, p->dtype, PATTERN_LENGTH));
    bed->alpha = 2;
    for (int64_t k = p->k; k >= 4; k /= 4)
        bed->alpha /= 2;
    for (size_t i = 0; i < SAMPLED_ROWS; i++) {
        bed->rows[i] = sample(&random, i, bed->m);
        for (size_t j = 0; j < SAMPLED_COLUMNS; j++) {
            bed->columns[i][j] = sample(&random, j, p->n);
            bed->expected[i][j] = expect(bed, bed->rows[i], bed->columns[i][j]);
        }
    }
    return LATHE_OK;
}

static lathe_status repeat_pattern(const testbed *bed, lathe_buffer *buffer) {
    const size_t size = lathe_buffer_size(buffer);
    size_t done = MIN(size, PATTERN_LENGTH * lathe_dtype_size(bed->problem.dtype));
    TRY(lathe_buffer_write(bed->stream, buffer, 0, bed->encoded, done));
    for (; done < size; done *= 2)
        TRY(lathe_buffer_copy(bed->stream, buffer, done, buffer, 0, MIN(done, size - done)));
    return LATHE_OK;
}

static size_t bytes_of(int64_t rows, int64_t stride, lathe_dtype dtype) {
    return ROUND_UP((size_t)rows * (size_t)stride * lathe_dtype_size(dtype), ALIGNMENT);
}

static lathe_status allocate(const testbed *bed, size_t size, lathe_buffer **buffer) {
    return lathe_buffer_create(bed->stream, LATHE_BUFFER_DESC(.size = size, .pool = bed->pool),
                               buffer);
}

/* A starts one ALIGNMENT into its buffer, so that it does not begin as B does. The bias follows. */
static lathe_status make_operands(testbed *bed, lathe_device *device) {
    const matmul_problem *p = &bed->problem;
    bed->matrix_bytes = bytes_of(p->b_layout == LATHE_LAYOUT_KN ? p->k : p->n, p->ldb, p->dtype);
    const size_t a_bytes = bytes_of(bed->m, p->lda, p->dtype);
    const size_t c_bytes = bytes_of(bed->m, p->ldc, p->out_dtype);
    const size_t largest = MAX(bed->matrix_bytes, MAX(a_bytes, c_bytes));
    if (largest > device->info->memory_bytes)
        return FAIL(LATHE_ERROR_OUT_OF_MEMORY, "an operand has %zu bytes, more than the device",
                    largest);
    bed->copy_bytes = bed->matrix_bytes << p->gated;
    bed->bias_offset = ALIGNMENT + a_bytes;
    const uint64_t wanted = CACHES_TO_ROTATE * device->info->cache_bytes / bed->copy_bytes + 1;

    TRY(lathe_stream_create(device, NULL, &bed->stream));
    TRY(lathe_pool_create(device, 0, &bed->pool));
    TRY(allocate(bed, bed->bias_offset + bytes_of(1, p->n, p->dtype), &bed->a));
    TRY(allocate(bed, c_bytes, &bed->c));
    TRY(lathe_buffer_create_largest(
        bed->stream,
        LATHE_BUFFER_DESC(.size = MIN(wanted, MAX_COPIES) * bed->copy_bytes, .pool = bed->pool),
        bed->copy_bytes, 0, &bed->weights));
    bed->copies = lathe_buffer_size(bed->weights) / bed->copy_bytes;

    bed->row = malloc((size_t)p->n * sizeof *bed->row);
    bed->row_read = malloc((size_t)p->n * lathe_dtype_size(p->out_dtype));
    if (!bed->row || !bed->row_read)
        return FAIL_NO_HOST_MEMORY();
    TRY(make_answers(bed));
    TRY(repeat_pattern(bed, bed->a));
    TRY(repeat_pattern(bed, bed->weights));
    return lathe_buffer_freeze(bed->weights);
}

lathe_status testbed_create(lathe_device *device, const matmul_problem *problem, int64_t m,
                            testbed **bed) {
    testbed *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_HOST_MEMORY();
    made->problem = *problem;
    made->m = m;
    const lathe_status status = make_operands(made, device);
    if (status != LATHE_OK) {
        testbed_destroy(made);
        return FAIL(status, "making the tuner's operands: %s", lathe_last_error());
    }
    *bed = made;
    return LATHE_OK;
}

void testbed_destroy(testbed *bed) {
    if (!bed)
        return;
    lathe_buffer_release(bed->a);
    lathe_buffer_release(bed->weights);
    lathe_buffer_release(bed->c);
    if (bed->pool) {
        error_mute();
        lathe_stream_synchronize(bed->stream);
        lathe_pool_trim(bed->pool, 0);
        error_unmute();
    }
    lathe_pool_release(bed->pool);
    lathe_stream_release(bed->stream);
    free(bed->row);
    free(bed->row_read);
    free(bed);
}

lathe_stream *testbed_stream(const testbed *bed) {
    return bed->stream;
}

uint64_t testbed_copies(const testbed *bed) {
    return bed->copies;
}

lathe_status testbed_run(const testbed *bed, lathe_matmul *plan, lathe_stream *stream,
                         uint64_t iteration) {
    const size_t copy = iteration % bed->copies * bed->copy_bytes;
    return lathe_matmul_run(plan, stream,
                            LATHE_MATMUL_ARGS(.a = bed->a, .b = bed->weights, .c = bed->c,
                                              .bias = bed->problem.bias ? bed->a : NULL,
                                              .gate = bed->problem.gated ? bed->weights : NULL,
                                              .a_offset = ALIGNMENT, .b_offset = copy,
                                              .bias_offset = bed->bias_offset,
                                              .gate_offset = copy + bed->matrix_bytes),
                            bed->alpha, 0);
}

static bool row_is_right(const testbed *bed, size_t index) {
    const long long row = bed->rows[index];
    for (int64_t column = 0; column < bed->problem.n; column++)
        if (__builtin_isnan(bed->row[column]))
            return FAIL(false, "C[%lld][%lld] is NaN or unwritten", row, (long long)column);

    const lathe_dtype type = bed->problem.out_dtype;
    const double rounding = type == LATHE_BF16 ? 0x1p-8 : type == LATHE_F16 ? 0x1p-11 : 0;
    for (size_t j = 0; j < SAMPLED_COLUMNS; j++) {
        const long long column = bed->columns[index][j];
        const double got = bed->row[column], wanted = bed->expected[index][j];
        if (magnitude(got - wanted) > (rounding + 1e-3) * magnitude(wanted) + 1e-3)
            return FAIL(false, "C[%lld][%lld] is %g, but should be %g", row, column, got, wanted);
    }
    return true;
}

lathe_status testbed_verify(testbed *bed, lathe_matmul *plan, bool *right) {
    const matmul_problem *p = &bed->problem;
    const size_t size = lathe_dtype_size(p->out_dtype);
    const uint32_t nan_in_every_type = UINT32_MAX;
    *right = false;
    TRY(lathe_buffer_fill(bed->stream, bed->c, 0, lathe_buffer_size(bed->c), &nan_in_every_type,
                          sizeof nan_in_every_type));
    TRY(testbed_run(bed, plan, bed->stream, 0));
    for (size_t i = 0; i < SAMPLED_ROWS; i++) {
        TRY(lathe_buffer_read(bed->stream, bed->c, (size_t)(bed->rows[i] * p->ldc) * size,
                              bed->row_read, (size_t)p->n * size));
        TRY(lathe_dtype_convert(bed->row, LATHE_F32, bed->row_read, p->out_dtype, (size_t)p->n));
        if (!row_is_right(bed, i))
            return LATHE_OK;
    }
    *right = true;
    return LATHE_OK;
}
