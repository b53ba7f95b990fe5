// Which rows of which product a block takes. The host's side is row_tile_count().
#pragma once

#include <lathe/kernel.h>

// The rows of a group keep their numbers in all of A and C. Those of a batch start anew.
typedef struct row_tile {
    int product;
    int first, end; // `end` is the product's, and a tile that the counts leave over starts there
} row_tile;

LATHE_FUNCTION row_tile find_row_tile(unsigned index, unsigned height, int m,
                                      const LATHE_GLOBAL int32_t *counts) {
    row_tile tile = {0, 0, m};
#if GROUP_COUNT
    for (; tile.product < GROUP_COUNT; tile.product++) {
        const unsigned rows = min(max(counts[tile.product], 0), m - tile.first);
        const unsigned tiles = (rows + height - 1) / height;
        if (index < tiles) {
            tile.end = tile.first + rows;
            tile.first += index * height;
            return tile;
        }
        index -= tiles;
        tile.first += rows;
    }
    tile.first = m;
#else
    const unsigned tiles = ((unsigned)m + height - 1) / height;
    tile.product = BATCH_COUNT ? index / tiles : 0;
    tile.first = (index - tile.product * tiles) * height;
#endif
    return tile;
}

// In a launch with a block for each tile of C, where a tile has `width` columns.
LATHE_FUNCTION unsigned row_tile_count(unsigned width) {
    return lathe_group_count(0) / (((unsigned)N + width - 1) / width);
}
