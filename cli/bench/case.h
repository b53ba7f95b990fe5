/* One thing to benchmark, and lists of them. */
#pragma once

#include <lathe/matmul.h>

enum { CASE_NAME_BYTES = 160, MAX_CASES = 4096 };

typedef struct bench_case {
    char name[CASE_NAME_BYTES]; /* printable UTF-8; empty until it is given one */
    int64_t m, n, k;            /* of an MLP block: M, the inner size and the width */
    lathe_dtype dtype;          /* LATHE_DTYPE_DEFAULT until it is given one */
    lathe_activation activation;
    bool gated, mlp;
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

/* Whether both describe the same work, whatever their names. */
bool case_same_work(const bench_case *a, const bench_case *b);

/* "16x4096x2816", in the order that --shape or --mlp takes. */
typedef struct shape_text {
    char text[64];
} shape_text;
shape_text case_shape(const bench_case *item);

/* A call's arithmetic, and the bytes that it cannot avoid moving. */
double case_flops(const bench_case *item);
double case_bytes(const bench_case *item);
