/* One thing to benchmark, and lists of them. */
#pragma once

#include "weights_kind.h"

enum { CASE_NAME_BYTES = 160, MAX_CASES = 4096 };

/* The harness reads only the first three fields. The others are their operator's. */
typedef struct bench_case {
    char name[CASE_NAME_BYTES]; /* printable UTF-8; empty until it is given one */
    lathe_dtype dtype;          /* LATHE_DTYPE_DEFAULT until it is given one */
    int64_t m;                  /* rows, or tokens */

    int64_t n, k; /* of an MLP block: the inner size and the width */
    lathe_activation activation;
    bool gated, mlp;
    weights_kind weights;
    bool fp8_activations;
    int64_t products; /* of a batched matmul, or 0 */
    lathe_layout b_layout;

    int64_t experts, top_k; /* of an expert block, which is otherwise like an MLP block */
    bool skew;

    int64_t heads, kv_heads, head_size, sequences, context;
    bool prefill;
} bench_case;

typedef struct case_list {
    bench_case *items; /* the owner frees it */
    size_t count;
} case_list;

/* False if memory ran out. */
bool case_list_add(case_list *list, const bench_case *item);

/* Takes any bytes: control characters become spaces, what is not UTF-8 becomes '?', and a name that
 * is too long is cut between characters. */
void case_set_name(bench_case *item, const char *text, size_t length);

typedef struct case_text {
    char text[64];
} case_text;
