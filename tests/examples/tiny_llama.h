/* A tiny random Llama model: as a Hugging Face folder, and evaluated plainly in f64. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    LAYERS = 2,
    HIDDEN = 48,
    INNER = 80,
    HEADS = 4,
    KV_HEADS = 2,
    HEAD_SIZE = 16,
    VOCABULARY = 300,
    MAX_POSITIONS = 272,
};

typedef struct tiny_variant {
    bool tied, sharded, llama3_rope;
    const char *extra_config; /* JSON members, which override the others; or NULL */
} tiny_variant;

/* A new temporary folder with the model in it, as bf16. */
const char *tiny_llama_folder(tiny_variant variant);

/* Fills a row of logits for each token. */
void tiny_llama_logits(tiny_variant variant, const int *tokens, int count,
                       double (*logits)[VOCABULARY]);
