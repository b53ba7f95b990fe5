/* An expert block's operands on the device. Each of the workload's copies is another routing, and
 * they take turns with several equal banks where one could stay in the cache. */
#pragma once

#include "bench/harness/operator.h"

enum { MAX_BANKS = 16 };

typedef struct experts_workload {
    workload base;
    bench_case of;
    size_t bank_count;
    lathe_weights *up[MAX_BANKS], *down[MAX_BANKS];
    random_run x_values;
    float *first_logits;      /* of the first routing, which is the one that is checked */
    lathe_buffer *x, *logits; /* x is also the residual */
    lathe_buffer *staged;     /* with --after-kernel, the x that the copier writes */
} experts_workload;

int experts_workload_create(bench_site *site, const bench_case *item, workload **made);
void experts_workload_destroy(workload *base);

int experts_expect(const workload *base, sample *expected);
