/* A model's weights on a device. Any failure ends the program with a message. */
#pragma once

#include "../check.h"

#include <lathe/files.h>

/* y = norm(x)·weightsᵀ + bias. The norm's weight and the bias may be NULL. */
typedef struct linear {
    lathe_weights *weights;
    lathe_buffer *norm, *bias;
} linear;

enum { QKV_STACKS = 3 };

typedef struct block {
    linear qkv[QKV_STACKS]; /* one stack if they are quantised alike; the rest are then empty */
    lathe_buffer *q_norm, *k_norm;
    linear attention_output;
    linear gate_and_up, down; /* banks, in a mixture of experts */
    linear router;
} block;

typedef struct model {
    lathe_model_info info;
    lathe_dtype dtype; /* of the activations, the cache and dense weights */
    lathe_weights *embedding;
    lathe_buffer *frequencies;
    block *blocks;
    linear output;
    size_t token_bytes; /* of the weights that one token reads */
} model;

/* LATHE_DTYPE_DEFAULT takes the checkpoint's type. */
model model_load(lathe_stream *stream, lathe_checkpoint *checkpoint, lathe_dtype dtype);
void model_release(model *self);

#define die(format, ...) (fprintf(stderr, "error: " format "\n", __VA_ARGS__), exit(EXIT_FAILURE))

lathe_weights_info info_of(const lathe_weights *weights);

/* These hold zeros, unless there is data. */
lathe_buffer *new_buffer(lathe_stream *stream, int64_t count, size_t size, const void *data);
void *allocate(int64_t count, size_t size);
