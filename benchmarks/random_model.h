/* Random weights in a well-known model's shape, made on the device in about a second. */
#pragma once

#include <model.h>

/* The name is SHAPE:MIX, or SHAPE:MIX:BLOCKS for fewer blocks, with the shapes and mixes of
 * random_gguf.py, as in llama-3-8b:q4_k_m. False for any other name. */
bool random_model_create(lathe_stream *stream, const char *name, model *made);
