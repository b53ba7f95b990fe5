/* Tensor files put together byte by byte, without the code under test. Each returns its path. */
#pragma once

#include "support/harness.h"
#include "support/process.h"
#include "tensorfile.h"

const char *put_npy(int version, const char *header, const void *data, size_t size);
const char *put_safetensors(const char *header, const void *data, size_t size);

/* The call fails, and tensorfile_error() contains `text`. */
#define assert_refused(call, text)                                                                 \
    do {                                                                                           \
        assert_false(call);                                                                        \
        assert_contains(tensorfile_error(), text);                                                 \
    } while (0)
