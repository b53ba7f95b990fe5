/* Continues one prompt in each of a batch of sequences, with two executables: one reads a chunk of
 * the prompts, and the other is a step of decoding. */
#pragma once

#include "pass.h"

enum { DEFAULT_CHUNK = 2048, MAX_STOPS = 8 };

typedef struct job {
    int64_t sequences, prompt_length, new_tokens;
    int64_t chunk;            /* the most tokens of the prompts in one pass */
    float *logits;            /* NULL, or a row for each token of the first sequence but its last */
    int32_t stops[MAX_STOPS]; /* tokens that end a sequence */
    int stop_count;
} job;

typedef struct generator {
    job job;
    lathe_stream *stream;
    kv_cache cache;
    pass prompt, step;
    lathe_executable *read_chunk, *decode;
    lathe_sampler *sampler;
    lathe_buffer *sampling; /* lathe_sampling [sequences] */
    lathe_buffer *history;  /* int32 [sequences, context], with each new token at its position */
    int64_t decoded;        /* tokens that the steps added, up to each sequence's end */
    int64_t steps;          /* of decoding, since the prompt */
} generator;

generator *generator_create(lathe_stream *stream, const model *llama, job wanted);
void generator_release(generator *self);

/* Reads the prompt, and chooses the first new tokens. Sequence i has the seed how.seed + i. This
 * and the next wait for the device, and give the tokens a second of all sequences together. */
double generator_read_prompt(generator *self, const int32_t *prompt, lathe_sampling how);

/* Chooses the other new tokens, until every sequence has ended. The rate is NaN if there are none.
 */
double generator_decode(generator *self);

/* Copies a sequence's new tokens, up to any that ends it, and gives their number. */
int64_t generator_get_tokens(const generator *self, int64_t sequence, int32_t *tokens);
