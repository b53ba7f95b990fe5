/* What a matmul case is, in words and figures. */
#pragma once

#include "bench/cases/case.h"

#include <jansson.h>

/* Whether both describe the same work, whatever their names. */
bool matmul_same_work(const bench_case *a, const bench_case *b);

/* "16x4096x2816", in the order that --shape or --mlp takes. */
case_text matmul_shape(const bench_case *item);

/* "bf16 gated silu" */
case_text matmul_details(const bench_case *item);

/* 1 unless it is batched. */
double matmul_products(const bench_case *item);

/* A call's arithmetic, and the bytes that it cannot avoid moving. */
double matmul_flops(const bench_case *item);
double matmul_bytes(const bench_case *item);

/* The report's keys for the work; NULL if memory ran out. */
json_t *matmul_json(const bench_case *item);

const char *activation_name(lathe_activation activation);

/* The format's name, or the type's for dense weights. */
const char *weights_name(const weights_kind *kind, lathe_dtype dtype);

/* "fp8" if they are quantised, or else their type's name. */
const char *activations_name(bool fp8, lathe_dtype dtype);

/* Of a block, as a file would store them. */
double matmul_weight_bytes(const bench_case *item);
