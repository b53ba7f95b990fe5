/* Seeded random problems of every style, on every kernel that accepts them, run in every way. */
#pragma once

#include "contenders.h"
#include "operands.h"

/* The suite is split by M, so that its programs can run side by side. */
typedef enum suite_part { PART_DECODE, PART_BATCH, PART_PREFILL, PART_COUNT } suite_part;

void run_conformance(const fixture *f, suite_part part);

/* N and K are multiples of this, and of nothing larger. */
enum { RAGGED = 1, EIGHTS = 8, TILES = 128 };

typedef enum stride_style { PACKED, ALIGNED, ODD } stride_style;

typedef struct style {
    lathe_dtype dtype, out_dtype;
    lathe_layout layout;
    int64_t multiple;
    stride_style strides;
    lathe_activation activation;
    uint64_t flags;
    int64_t most_n, most_k; /* 0 for the scale's */
} style;

/* `turn` picks one of the part's bands. */
lathe_matmul_desc random_problem(uint64_t *seed, const style *s, test_scale scale, suite_part part,
                                 size_t turn);

/* Runs each in every way, and returns how many were wrong. */
size_t run_contenders(operands *ops, const contenders *all, uint64_t *seed);

/* The same checks on one problem, with the kernel that `desc` pins. */
void run_pinned(const fixture *f, const lathe_matmul_desc *desc);

/* And with a plan that was made for `desc`. */
void run_plan(const fixture *f, const lathe_matmul_desc *desc, lathe_matmul *plan);
