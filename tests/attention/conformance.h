/* Every kernel against f64, on every kind of batch and in every way that a caller may run it. */
#pragma once

#include "reference.h"

typedef struct style {
    test_scale least_scale; /* at which it runs */
    cache_order order;
    /* M's range lies in one band. Below the large scale, the context is cut down. */
    lathe_attention_desc desc;
} style;

void run_styles(const fixture *f, const style *styles, size_t count);

/* At the present scale. */
int64_t longest_context(const fixture *f);
