/* A pass takes a batch of tokens through the model. A chunk of the prompts and a step of decoding
 * are the same calls, on plans that were made for different batches. */
#pragma once

#include "model.h"

/* Each sequence's keys and values so far. */
typedef struct kv_cache {
    int64_t sequences, context; /* it has room for `context` tokens of each */
    lathe_buffer *lengths;      /* int32 [sequences], which count a pass's own tokens */
    lathe_buffer *pages;        /* the keys and then the values of each block */
} kv_cache;

enum { MAX_PLANS = 64 };

typedef struct pass {
    const model *model;
    const kv_cache *cache;
    lathe_stream *stream;
    int64_t fewest, most; /* tokens */
    int64_t m;            /* of each run: their number, or LATHE_BATCH() */
    lathe_buffer *tokens; /* int32 */
    lathe_buffer *starts; /* int32 [sequences + 1]; NULL if each sequence has one token */
    lathe_buffer *hidden, *qkv, *attended, *inner;
    lathe_buffer *normed, *scores; /* what experts take: their input, and the router's f32 logits */
    lathe_buffer *logits;          /* f32, once pass_run_output() has made them */

    lathe_attention *attention;
    lathe_norm *norm;
    struct shared_plan {
        char key[128];
        lathe_matmul *matmul;
        lathe_experts *experts;
    } plans[MAX_PLANS];
} pass;

/* A ragged pass takes any number of tokens of each sequence. */
pass pass_create(lathe_stream *stream, const model *llama, const kv_cache *cache, int64_t fewest,
                 int64_t most, bool ragged);
void pass_release(pass *self);

/* From `tokens` to `hidden`, adding to the cache. */
void pass_run_blocks(pass *self);

/* From `hidden` to `logits`. */
void pass_run_output(pass *self);
