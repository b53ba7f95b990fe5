/* The kernel arguments of `lathe run`. */
#pragma once

#include "support/cli.h"

typedef enum argument_role {
    ARGUMENT_VALUE, /* a scalar, a struct, a null pointer or a local buffer */
    ARGUMENT_IN,
    ARGUMENT_INOUT,
    ARGUMENT_OUT,
    ARGUMENT_RANDOM,
} argument_role;

/* Starts zeroed. All but `role`, `value` and `initial` are for buffers. */
typedef struct argument {
    argument_role role;
    lathe_arg value;
    char *file; /* as tensor_open() and tensor_write() take it */
    char *name; /* of the tensor that was read */
    tensor_type type;
    tensor_shape shape;
    size_t size;   /* in bytes */
    void *initial; /* the contents before the kernel runs, or a struct's bytes */
} argument;

/* Reads only the text. */
int argument_parse(const char *text, argument *parsed);

/* Reads or makes the contents, and checks that the result can be written. */
int argument_load(argument *parsed, uint64_t seed, uint64_t max_bytes);

static inline bool argument_is_output(const argument *parsed) {
    return parsed->role == ARGUMENT_OUT || parsed->role == ARGUMENT_INOUT;
}

/* Writes an output's file from the start of the buffer. */
int argument_store(const argument *parsed, lathe_stream *stream, lathe_buffer *buffer);
void argument_free(argument *parsed);
