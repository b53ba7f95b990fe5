/* A batch of equally long sequences on shuffled pages, and its results in f64. */
#pragma once

#include "bench/harness/check.h"
#include "cases.h"

enum { PAGE_TOKENS = 16 };

typedef struct attention_workload {
    workload base;
    bench_case of;
    float scale;
    size_t pages_each, cache_elements; /* of a sequence; of K or of V */
    int32_t *table;
    lathe_buffer *q, *staged_q; /* the second is copied to the first with --after-kernel */
    lathe_buffer *cache;        /* K and then V, in each copy */
    lathe_buffer *lengths, *starts, *page_table;
} attention_workload;

int attention_workload_create(bench_site *site, const bench_case *item, workload **made);
void attention_workload_destroy(workload *base);
int attention_expect(const workload *base, sample *expected);
