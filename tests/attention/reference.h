/* Attention in f64. A value may round either way into the cache, so the cache is checked first, and
 * the results are then worked out from what it really holds. */
#pragma once

#include "conformance/trial.h"
#include "scene.h"

/* What a run must leave in the rows that are in no sequence. */
static const float UNTOUCHED = 7;

typedef struct reference {
    const scene *of;
    unsigned char *cache; /* after the run */
    float *cached;        /* the same, as numbers without the scales */
    expectation *results; /* [m, heads, head_size] */
    bool *known;          /* for each head of those */
} reference;

/* Takes the cache from the device. False, with the faults printed, unless the run appended the
 * right values and changed nothing else. `it` starts as zeros but for `of`. */
bool reference_read_cache(reference *it);
void reference_release(reference *it);

expectation reference_result(reference *it, int64_t row, int64_t column);
