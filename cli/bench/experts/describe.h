/* What an expert block's case is, in words and figures. */
#pragma once

#include "bench/cases/case.h"

#include <jansson.h>

/* Under --skew, this share of the tokens choose among the first few experts alone. */
static const double SKEWED_SHARE = 0.75;
int64_t favourite_experts(const bench_case *item);

/* "128x8x2048x768" */
case_text experts_shape(const bench_case *item);
case_text experts_details(const bench_case *item);
json_t *experts_json(const bench_case *item);
bool experts_same_work(const bench_case *a, const bench_case *b);
double experts_flops(const bench_case *item);

/* The weights of the experts that a routing uses on average, then with the tokens' own bytes. */
double experts_weight_bytes(const bench_case *item);
double experts_bytes(const bench_case *item);
