/* Little-endian fields in stored data. A read past the end gives zeros and sets `failed`, so a
 * parser checks once, at its end. */
#pragma once

#include "base/text.h"

typedef struct byte_reader {
    const unsigned char *data;
    size_t size; /* what is left */
    bool failed;
} byte_reader;

/* NULL if there are fewer. */
static inline const void *read_bytes(byte_reader *in, uint64_t size) {
    if (in->failed || size > in->size) {
        in->failed = true;
        return NULL;
    }
    const unsigned char *start = in->data;
    in->data += size;
    in->size -= size;
    return start;
}

static inline uint64_t read_number(byte_reader *in, size_t width) {
    const unsigned char *bytes = read_bytes(in, width);
    uint64_t number = 0;
    for (size_t i = 0; bytes && i < width; i++)
        number |= (uint64_t)bytes[i] << 8 * i;
    return number;
}

static inline uint32_t read_u32(byte_reader *in) {
    return (uint32_t)read_number(in, sizeof(uint32_t));
}

static inline void write_number(text *out, uint64_t number, size_t width) {
    char *bytes = text_extend(out, width);
    for (size_t i = 0; bytes && i < width; i++)
        bytes[i] = (char)(number >> 8 * i);
}

static inline void write_u32(text *out, uint32_t number) {
    write_number(out, number, sizeof number);
}

/* A blob is a 32-bit length and that many bytes. */
static inline void write_blob(text *out, const text *blob) {
    write_u32(out, (uint32_t)blob->size);
    text_append(out, blob->data, blob->size);
    out->failed |= blob->failed;
}

static inline void read_blob(byte_reader *in, text *blob) {
    const uint32_t size = read_u32(in);
    const void *bytes = read_bytes(in, size);
    if (bytes)
        text_append(blob, bytes, size);
}
