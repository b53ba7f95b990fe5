/* One decoding step of a Llama model as one executable. */
#pragma once

#include "checkpoint.h"

#include <lathe/lathe.h>

typedef struct decoder {
    lathe_executable *step;
    lathe_buffer *tokens; /* int32: the prompt, then what the steps choose */
    lathe_buffer *logits; /* f32, of the latest step */
    size_t weight_bytes;  /* what a step's matmuls read */

    /* The step's first node, with its arguments. */
    lathe_node first;
    lathe_kernel *embed;
    lathe_buffer *x, *position, *table;
    int hidden;
} decoder;

/* Loads the weights as `dtype`, and records a step for up to `steps` positions. */
decoder decoder_create(lathe_stream *stream, const checkpoint *model, lathe_dtype dtype,
                       const int32_t *prompt, int prompt_length, int steps);
void decoder_release(decoder *self);

/* Enqueues the step that reads the token at `position` and chooses the next. It does not wait. */
void decoder_step(const decoder *self, lathe_stream *stream, int position);
