/* Small checkpoints, put together byte by byte without the code under test. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct file_bytes {
    unsigned char data[1 << 17];
    size_t size;
} file_bytes;

/* Both makers take tensors as "NAME TYPE SHAPE[=VALUES]", with ';' between them:
 *
 *   "up.weight BF16 4x8; up.weight_shape I64 2=4,8; scalar F32 -"
 *
 * VALUES are integers that repeat, each as wide as an element; in F32 they are floats. Without
 * them, every byte of the first tensor is 1, of the second 2, and so on. The result lasts until the
 * next call. */
const file_bytes *make_safetensors(const char *tensors);

/* TYPE is GGUF's name. `keys` are "NAME TYPE VALUE", with the types u16, u32, i32, f32, bool and
 * string, and "strings" for an array with ',' between its items. */
const file_bytes *make_gguf(const char *keys, const char *tensors);

/* Writes FOLDER/NAME, and returns that path. */
const char *put_bytes(const char *folder, const char *name, const file_bytes *bytes);

/* A new folder with model.safetensors, and a config.json with that "quantization_config" unless it
 * is NULL. */
const char *put_model_folder(const char *quantisation, const char *tensors);

/* JSON with ' for ", which is easier to read in C. */
const char *json_quotes(const char *text);
