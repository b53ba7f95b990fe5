/* What a result must be, in f64: all of a small one, and a sample of a large one. */
#pragma once

#include "contestant.h"

enum { SAMPLE_MAX_ROWS = 256 };

typedef struct sample_element {
    size_t column;
    double value;
} sample_element;

typedef struct sample {
    size_t height, width; /* of the whole result */
    lathe_dtype dtype;
    double limit; /* the largest error that rounding explains */
    /* Where not 0, these limit the errors' root mean square, in place of the largest. */
    double our_mean_limit, peer_mean_limit;
    size_t row_count, per_row;

    size_t rows[SAMPLE_MAX_ROWS];
    sample_element *elements; /* `per_row` for each row; the owner frees them */
    double typical;           /* the size of an element */
} sample;

/* Sets the values of one row's elements, whose columns are in order. */
typedef void sample_row_function(void *user, size_t row, sample_element *elements, size_t count);

/* Takes a sample with the first group of fields set, and fills in the rest. */
int sample_compute(sample *expected, sample_row_function *compute_row, void *user);

typedef struct verdict {
    /* The largest |got - wanted| / (|wanted| + typical), and where it is. Infinite if any element
     * of a sampled row is not finite. */
    double error;
    size_t row, column;
    double got, wanted;
    double squares; /* the sum over all the errors */
} verdict;

int sample_check(const sample *expected, const contestant *who, verdict *worst);
