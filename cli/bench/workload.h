/* A case's operands on the device, and the order in which a call uses them. */
#pragma once

#include "case.h"
#include "random_matrix.h"

enum { MAX_STAGES = 2 };

/* One matmul of a block. A gated stage's weights are G and then U, as one matrix of 2N rows. */
typedef struct stage {
    int64_t m, n, k;
    lathe_dtype dtype;
    lathe_activation activation;
    bool gated;
    float alpha, beta;
    size_t first_weight; /* in elements, from the start of the block's */
} stage;

/* A plain case has one stage and an MLP block two. Returns how many. */
size_t case_stages(const bench_case *item, stage stages[MAX_STAGES]);

/* Describes a stage to lathe_matmul_create(). */
lathe_matmul_desc stage_desc(const stage *step, bool own_kernels);

typedef struct conditions {
    bool hot, mutable_weights, after_kernel;
} conditions;

/* Kept from case to case, by lathe_dtype. */
typedef struct random_runs {
    random_run inputs[LATHE_BF16 + 1], weights[LATHE_BF16 + 1];
} random_runs;
int random_runs_make(random_runs *data, lathe_dtype dtype);
void random_runs_free(random_runs *data);

/* A call runs a chain of blocks, each with its own weights. The next call takes the next copy of
 * those weights. The copies are equal, so every call must leave the same result. */
typedef struct workload {
    stage stages[MAX_STAGES];
    size_t stage_count, blocks, copies;
    size_t block_elements; /* of weights, with padding */
    const random_run *input_values, *weight_values;
    lathe_buffer *input, *weights;
    lathe_buffer *staged; /* with --after-kernel, the A that `copier` writes */
    lathe_kernel *copier;
} workload;

/* Destroy it on failure too. */
int workload_create(const device_context *context, random_runs *data, const bench_case *item,
                    conditions under, lathe_kernel *copier, workload *work);
void workload_destroy(workload *work);

/* One stage's. A NULL residual is C itself. */
typedef struct operands {
    lathe_buffer *a, *b, *c, *residual;
    size_t b_offset;
} operands;

/* Something that can multiply, with outputs of its own; the first member of its struct. */
typedef struct contestant {
    lathe_status (*multiply)(const struct contestant *self, size_t stage_index,
                             const operands *these, lathe_stream *stream);
    const workload *work;
    lathe_buffer *outputs[MAX_STAGES];
} contestant;

/* Makes the outputs, which contestant_destroy() releases. */
int contestant_create(contestant *self, const workload *work, lathe_stream *stream);
void contestant_destroy(contestant *self);

/* Fills the outputs with NaN, so that what is checked later was written later. */
int contestant_poison(const contestant *self, lathe_stream *stream);

/* A lathe_contender's callback, for a contestant. */
lathe_status contestant_call(void *user, uint64_t iteration, lathe_stream *stream);

/* One call, waited for: shows a failure before a measurement is lost to it. */
lathe_status contestant_try(contestant *self, lathe_stream *stream);
