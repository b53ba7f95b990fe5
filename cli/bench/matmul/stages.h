/* A matmul case's operands on the device, and the order in which a call uses them. */
#pragma once

#include "bench/harness/operator.h"

enum { MAX_STAGES = 2 };

/* One matmul of a block. A gated stage's weights are G and then U, as one matrix of 2N rows. */
typedef struct stage {
    int64_t m, n, k;
    int64_t products; /* 1 unless it is batched or grouped */
    bool grouped;
    lathe_layout b_layout;
    lathe_dtype dtype;
    lathe_activation activation;
    bool gated;
    float alpha, beta;
    size_t first_weight; /* in elements, from the start of the block's */
    weights_kind kind;
    uint64_t fp8_flag;   /* of the plan, if A is quantised */
    lathe_weights *bank; /* if they are quantised: a matrix for each block of each copy */
} stage;

/* A plain case has one stage and a block two, which an expert block's tuning takes as grouped.
 * Returns how many. */
size_t case_stages(const bench_case *item, stage stages[MAX_STAGES]);

/* Sets a quantised stage's bank, which the caller releases. */
int stage_make_bank(lathe_stream *stream, const char *case_name, stage *step, size_t blocks,
                    size_t copies);

/* Describes a stage to lathe_matmul_create(). */
lathe_matmul_desc stage_desc(const stage *step, bool own_kernels);

/* Each block of the chain has its own weights. */
typedef struct matmul_workload {
    workload base;
    stage stages[MAX_STAGES];
    size_t stage_count;
    size_t block_elements; /* of weights, with padding */
    const random_run *input_values, *weight_values;
    lathe_buffer *input;
    lathe_buffer *weights; /* NULL if they are quantised */
    size_t dense_copies;   /* how many copies dense weights need; it divides `copies` */
    lathe_buffer *staged;  /* with --after-kernel, the A that the copier writes */
} matmul_workload;

int matmul_workload_create(bench_site *site, const bench_case *item, workload **made);
void matmul_workload_destroy(workload *base);

/* One stage's. A NULL residual is C itself. */
typedef struct operands {
    lathe_buffer *a, *b, *c, *residual;
    size_t b_offset;
    int64_t matrix; /* of the stage's bank */
} operands;

/* A contestant that runs the stages one by one, with an output for each. */
typedef struct multiplier {
    contestant base;
    lathe_buffer *weights; /* the workload's, or a peer's own expansion of quantised ones */
    lathe_status (*multiply)(const struct multiplier *self, size_t stage_index,
                             const operands *these, lathe_stream *stream);
} multiplier;

/* Sets up the contestant in it. */
int multiplier_init(multiplier *self, const workload *work);

/* The quantised weights in the case's type, for a peer. The caller releases them. */
int expand_banks(const matmul_workload *work, lathe_buffer **dense);

static inline const matmul_workload *matmul_work(const multiplier *self) {
    return (const matmul_workload *)self->base.work;
}
