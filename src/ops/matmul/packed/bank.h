/* The tuner's weights, when a plan is made for a packed form: copies of the caller's. */
#pragma once

#include "ops/matmul/packed/operands.h"
#include "plan/tuning/testbed.h"

typedef struct tuning_bank {
    lathe_weights *originals[2]; /* B, and the gate if it is apart */
    lathe_weights
        copies[2];     /* for all of the testbed's copies; each matrix is the caller's first */
    uint64_t matrices; /* in one copy */
    lathe_buffer *row_numbers, *rows;
} tuning_bank;

/* `row_count` is how many rows bank_read_rows() reads. */
lathe_status bank_make(testbed *bed, const lathe_matmul_desc *desc, size_t row_count,
                       tuning_bank *bank);
void bank_release(tuning_bank *bank);

/* Points a run at one copy. */
void bank_set_args(const tuning_bank *bank, uint64_t copy, lathe_matmul_args *args);

/* The values of B's or the gate's weights for these columns of C, a row of K for each. */
lathe_status bank_read_rows(const testbed *bed, const tuning_bank *bank, bool gate,
                            const int64_t *columns, float *values);
