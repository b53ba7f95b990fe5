/* The fields of a GGUF header: little-endian numbers, strings after a 64-bit length, and typed
 * values. After a failure every read gives zeros, so a parser checks `status` where it suits. */
#pragma once

#include "checkpoint.h"

typedef struct gguf_reader {
    const mapped_file *file;
    size_t at;
    uint64_t values; /* in the arrays so far */
    lathe_status status;
} gguf_reader;

typedef struct gguf_string {
    const char *bytes; /* with no terminator */
    size_t length;
} gguf_string;

uint64_t gguf_number(gguf_reader *in, size_t size);
gguf_string gguf_string_up_to(gguf_reader *in, uint64_t limit, const char *what);

/* Reads a 64-bit count of things that each take `least_bytes` or more. One that the rest of the
 * file could not hold, or that passes `limit`, is refused before anything is done for it. */
uint64_t gguf_count(gguf_reader *in, size_t least_bytes, uint64_t limit, const char *what);

/* These read a type and then a value of it. */
void gguf_skip_value(gguf_reader *in);
json_t *gguf_value(gguf_reader *in); /* NULL after a failure */

/* Bytes past ASCII become '?' if it is not UTF-8. NULL after a failure. */
json_t *gguf_json_string(gguf_reader *in, gguf_string string);
