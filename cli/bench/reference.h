/* What a workload's result must be, in f64: all of a small one, and a sample of a large one. */
#pragma once

#include "workload.h"

enum { REFERENCE_MAX_ROWS = 256 };

typedef struct reference_element {
    size_t column;
    double value;
} reference_element;

typedef struct reference {
    size_t rows[REFERENCE_MAX_ROWS], row_count;
    reference_element *elements; /* `per_row` for each row */
    size_t per_row;
    double typical; /* the size of an element */
    double limit;   /* the largest error that rounding explains */
} reference;

/* Destroy it on failure too. */
int reference_create(const workload *work, reference *expected);
void reference_destroy(reference *expected);

typedef struct verdict {
    /* The largest |got - wanted| / (|wanted| + typical), and where it is. Infinite if any element
     * of a sampled row is not finite. */
    double error;
    size_t row, column;
    double got, wanted;
} verdict;

int reference_check(const reference *expected, const contestant *runner, lathe_stream *stream,
                    verdict *worst);
