/* Tensor files put together byte by byte, without the code under test. Each returns its path. */
#pragma once

#include "support/checkpoints.h"
#include "support/harness.h"
#include "support/process.h"
#include "tensorfile.h"

const char *put_npy(int version, const char *header, const void *data, size_t size);
const char *put_safetensors(const char *header, const void *data, size_t size);

/* These fail the test where the library does. */
lathe_checkpoint *open_checkpoint(const char *path);
lathe_tensor_info tensor_named(const lathe_checkpoint *checkpoint, const char *name);
size_t layer_index(const lathe_checkpoint *checkpoint, const char *name);
const char *text_of(lathe_checkpoint *checkpoint, const char *key);
double number_of(lathe_checkpoint *checkpoint, const char *key);

void expect_no_checkpoint(const char *path, lathe_status status, const char *text);

/* The call fails, and lathe_last_error() contains `text`. */
#define assert_refused(call, text)                                                                 \
    do {                                                                                           \
        assert_false(call);                                                                        \
        assert_contains(lathe_last_error(), text);                                                 \
    } while (0)
