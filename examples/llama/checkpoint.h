/* A Hugging Face folder: config.json, and one or several safetensors files. Whatever is missing,
 * damaged or not implemented ends the program with a message. */
#pragma once

#include <lathe/files.h>

enum { MAX_HEAD_SIZE = 256 };

typedef struct checkpoint {
    lathe_checkpoint *files;
    int layers, hidden, inner, heads, kv_heads, head_size, vocabulary, max_positions;
    bool tied; /* the output layer is the embedding table */
    float epsilon;
    float frequencies[MAX_HEAD_SIZE / 2]; /* of the rotary embedding, in radians a position */
    lathe_dtype dtype;                    /* as stored */
} checkpoint;

checkpoint checkpoint_open(const char *folder);
void checkpoint_close(checkpoint *model);

/* Reads a matrix, or with 0 columns a vector, into memory that the caller frees. */
void *checkpoint_load(const checkpoint *model, const char *name, int rows, int columns,
                      lathe_dtype dtype);

__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);
