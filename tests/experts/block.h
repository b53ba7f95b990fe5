/* An expert block's random operands, on the host and on a device, and what it should give. */
#pragma once

#include "conformance/routing.h"
#include "conformance/trial.h"
#include "support/random_weights.h"

typedef struct block_shape {
    const char *variant; /* of the weights */
    int64_t experts, width, inner;
    bool gate_apart;
} block_shape;

typedef struct block {
    const fixture *f;
    block_shape shape;
    lathe_experts_desc desc; /* with its banks, and every default filled in */
    weights_sample up, gate, down;
    float *x, *residual, *up_bias, *down_bias;
    /* Aligned, and an odd number of elements off. */
    placed x_at[2], residual_at[2], up_bias_at[2], down_bias_at[2], logits_at[2];

    lathe_buffer *choices_at, *weights_at;
    int32_t *choices; /* [m][top_k], given or expected */
    double *weights;
    expectation *sums; /* [m][width], without the residual */
} block;

/* `desc` is without banks. */
void block_create(const fixture *f, const block_shape *shape, const lathe_experts_desc *desc,
                  uint64_t *seed, block *it);
void block_release(block *it);

/* Draws logits or choices for `m` tokens, and works out their results. The logits of an empty
 * routing are all NaN, and those out of range have ties, infinities and NaN. */
void block_route(block *it, int64_t m, routing_kind kind, uint64_t *seed);

/* A run's inputs, without a residual. */
lathe_experts_args block_args(const block *it, int64_t m, bool misaligned);

expectation block_expect(const block *it, int64_t token, int64_t column, bool with_residual);
