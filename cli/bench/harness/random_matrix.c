#include "random_matrix.h"

#include <stdlib.h>

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

int random_run_make(random_run *run, lathe_dtype dtype, uint64_t seed) {
    if (run->dtype)
        return EXIT_OK;
    run->elements = malloc(RANDOM_RUN * lathe_dtype_size(dtype));
    run->values = malloc(RANDOM_RUN * sizeof *run->values);
    if (!run->elements || !run->values) {
        random_run_free(run);
        return fail_no_memory();
    }
    run->dtype = dtype;
    fill_random(run->elements, (tensor_type)dtype, RANDOM_RUN, seed);
    CHECK_LATHE(lathe_dtype_convert(run->values, LATHE_F32, run->elements, dtype, RANDOM_RUN));
    return EXIT_OK;
}

void random_run_free(random_run *run) {
    free(run->elements);
    free(run->values);
    *run = (random_run){0};
}

int random_runs_make(random_runs *data, lathe_dtype dtype) {
    CHECK(random_run_make(&data->inputs[dtype], dtype, 1));
    return random_run_make(&data->weights[dtype], dtype, 2);
}

void random_runs_free(random_runs *data) {
    for (int dtype = 0; dtype <= LATHE_BF16; dtype++) {
        random_run_free(&data->inputs[dtype]);
        random_run_free(&data->weights[dtype]);
    }
}

int repeat_start(lathe_stream *stream, lathe_buffer *buffer, size_t filled, size_t size) {
    for (; filled < size; filled *= 2)
        CHECK_LATHE(
            lathe_buffer_copy(stream, buffer, filled, buffer, 0, smaller(filled, size - filled)));
    return EXIT_OK;
}

int random_buffer(lathe_stream *stream, const random_run *run, size_t count, size_t copies,
                  lathe_buffer **buffer) {
    const size_t element = lathe_dtype_size(run->dtype), part = count * element;
    const size_t written = smaller(count, RANDOM_RUN) * element;
    CHECK_LATHE(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = part * copies), buffer));
    CHECK_LATHE(lathe_buffer_write(stream, *buffer, 0, run->elements, written));
    CHECK(repeat_start(stream, *buffer, written, part));
    return repeat_start(stream, *buffer, part, part * copies);
}

double float_dot(const float *weights, const double *x, size_t count) {
    double sums[4] = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        sums[0] += weights[i] * x[i];
        sums[1] += weights[i + 1] * x[i + 1];
        sums[2] += weights[i + 2] * x[i + 2];
        sums[3] += weights[i + 3] * x[i + 3];
    }
    for (; i < count; i++)
        sums[0] += weights[i] * x[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

double random_dot(const random_run *run, size_t start, const double *x, size_t count) {
    double sum = 0;
    for (size_t done = 0; done < count;) {
        const size_t at = (start + done) % RANDOM_RUN;
        const size_t length = smaller(count - done, RANDOM_RUN - at);
        sum += float_dot(run->values + at, x + done, length);
        done += length;
    }
    return sum;
}
