/* Sums in f64 with rows of a case's random weights, for its check. */
#pragma once

#include "random_matrix.h"

enum { ROWS_AT_ONCE = 256 };

/* One matrix: of a quantised bank, or else the part of a run that starts at `start`. */
typedef struct weights_source {
    lathe_weights *bank;
    int64_t matrix;
    const random_run *run;
    size_t start, k;
    size_t k_step; /* from one element of a row to the next; set it to N if it is [K,N] */
} weights_source;

/* Set `stream`, and leave the rest zero. Quantised rows are read back through it. */
typedef struct row_reader {
    lathe_stream *stream;
    lathe_buffer *numbers, *expanded;
    float *rows;
    int status; /* of the first failure, which has been reported; later sums are then 0 */
} row_reader;

/* The products of `x` with up to ROWS_AT_ONCE rows. */
void multiply_rows(row_reader *reader, const weights_source *from, const int32_t *rows,
                   size_t count, const double *x, double *sums);

void row_reader_free(row_reader *reader);
