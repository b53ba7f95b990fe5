/* Random matrices of any size, made in a moment: a long random run of elements, repeated. */
#pragma once

#include "support/cli.h"

/* A prime times 64, so that rows repeat only far apart and copies stay aligned. */
enum { RANDOM_RUN = 16381 * 64 };

typedef struct random_run {
    lathe_dtype dtype;
    void *elements;
    float *values; /* the same, widened */
} random_run;

/* Does nothing if the run is already made. */
int random_run_make(random_run *run, lathe_dtype dtype, uint64_t seed);
void random_run_free(random_run *run);

/* Kept from case to case, by lathe_dtype. */
typedef struct random_runs {
    random_run inputs[LATHE_BF16 + 1], weights[LATHE_BF16 + 1];
} random_runs;
int random_runs_make(random_runs *data, lathe_dtype dtype);
void random_runs_free(random_runs *data);

/* Repeats the first `filled` bytes up to `size`, by doubling them on the device. */
int repeat_start(lathe_stream *stream, lathe_buffer *buffer, size_t filled, size_t size);

/* A buffer of `copies` equal parts of `count` elements. In each, element i is the run's i modulo
 * RANDOM_RUN. */
int random_buffer(lathe_stream *stream, const random_run *run, size_t count, size_t copies,
                  lathe_buffer **buffer);

double float_dot(const float *weights, const double *x, size_t count);

/* The sum of x[i] times element `start` + i, over `count` elements. */
double random_dot(const random_run *run, size_t start, const double *x, size_t count);
