/* Drivers fill only whole, aligned patterns. A fill that starts at an odd place is therefore single
 * bytes, then the rotated pattern, then single bytes again. */
#pragma once

#include "backends/op.h"

typedef struct fill_piece {
    size_t size;
    uint8_t pattern[8]; /* zeros after `pattern_size` */
    uint32_t pattern_size;
} fill_piece;

/* The piece that begins `done` bytes into a fill whose address or offset is `start`. */
static inline fill_piece fill_piece_at(const op_fill *fill, uint64_t start, size_t done) {
    const uint32_t period = (uint32_t)fill->pattern_size;
    const size_t whole = (start + done) % period ? 0 : (fill->size - done) / period * period;
    fill_piece piece = {.size = whole ? whole : 1, .pattern_size = whole ? period : 1};
    for (uint32_t i = 0; i < piece.pattern_size; i++)
        piece.pattern[i] = fill->pattern[(done + i) % period];
    return piece;
}
