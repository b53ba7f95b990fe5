/* The options that say which attention to time, and what is said of its cases. */
#pragma once

#include "bench/cases/selection.h"

typedef struct attention_selection {
    text_list shapes;
    const char *contexts;
    bool prefill;
} attention_selection;

extern const option attention_options[];

static inline bool asks_for_attention(const attention_selection *chosen) {
    return chosen->shapes.count || chosen->contexts || chosen->prefill;
}

/* Of `common` it takes the batches and the type, and refuses the rest. The caller frees the list,
 * on failure too. */
int select_attention(const attention_selection *chosen, const selection *common, case_list *cases);

case_text attention_shape(const bench_case *item);
case_text attention_details(const bench_case *item);
json_t *attention_json(const bench_case *item);
bool attention_same_work(const bench_case *a, const bench_case *b);
double attention_flops(const bench_case *item);
double attention_cache_bytes(const bench_case *item);
double attention_bytes(const bench_case *item);
