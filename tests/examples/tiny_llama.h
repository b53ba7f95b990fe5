/* A tiny random model of each architecture: as a checkpoint, and evaluated plainly in f64. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    BLOCKS = 2,
    HIDDEN = 32,
    INNER = 48,
    HEADS = 4,
    KV_HEADS = 2,
    HEAD_SIZE = 16,
    EXPERTS = 3,
    CHOSEN = 2,
    VOCABULARY = 100,
    MAX_POSITIONS = 272,
};

typedef struct tiny_variant {
    enum { LLAMA, QWEN2, QWEN3, QWEN3_MOE } architecture;
    enum { ONE_FILE, SHARDED, FUSED_EXPERTS, GGUF } storage;
    bool tied, llama3_rope;
    bool quantised_v;  /* to Q8_0 in GGUF, and to int8 in a folder */
    const char *extra; /* JSON members or GGUF keys; the first override the others. Or NULL */
} tiny_variant;

typedef struct weight {
    int matrices, rows, columns; /* a vector has no columns, and one that is absent no rows */
    float values[EXPERTS * INNER * HIDDEN];
} weight;

enum {
    NORM_1,
    Q,
    K,
    V,
    Q_BIAS,
    K_BIAS,
    V_BIAS,
    Q_NORM,
    K_NORM,
    O,
    NORM_2,
    ROUTER,
    GATE,
    UP,
    DOWN,
    PER_BLOCK
};
enum { TABLE = BLOCKS * PER_BLOCK, LAST_NORM, HEAD, WEIGHTS };

/* They are exact in bf16, and the matrices in Q8_0 too. They last until the next call. */
const weight *tiny_llama_weights(tiny_variant variant);

double tiny_llama_frequency(int pair, bool llama3);

/* A new temporary folder with the model in it (tiny_checkpoint.c). */
const char *tiny_llama_folder(tiny_variant variant);

/* Fills a row of logits for each token. */
void tiny_llama_logits(tiny_variant variant, const int *tokens, int count,
                       double (*logits)[VOCABULARY]);
