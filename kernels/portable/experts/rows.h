// Rows of tokens and of results, 16 bytes at a time.
#pragma once

#include "experts/common.h"

// Up to 16 bytes of a row. Sizes are counted in halves, which are 16 bits.
typedef struct __attribute__((aligned(16))) bundle {
    uint32_t words[4];
} bundle;

#define HALVES(count, dtype) ((uint64_t)(count)*SIZE_OF(dtype) / 2)

// Number `index` of a row's bundles of 4 or 8 halves, with zeros past the row's `length`.
LATHE_FUNCTION bundle load_bundle(global_bytes row, unsigned index, unsigned halves,
                                  uint64_t length) {
    bundle it = {{0}};
    if ((length % halves == 0 || index < length / halves) && (size_t)row % (2 * halves) == 0) {
        if (halves == 8)
            return ((const LATHE_GLOBAL bundle *)row)[index];
        const uint2 words = ((const LATHE_GLOBAL uint2 *)row)[index];
        it.words[0] = words.x, it.words[1] = words.y;
        return it;
    }
    UNROLL for (unsigned i = 0; i < 8; i++) {
        const uint64_t at = (uint64_t)index * halves + i;
        if (i < halves && at < length)
            it.words[i / 2] |= (uint32_t)((const LATHE_GLOBAL uint16_t *)row)[at] << i % 2 * 16;
    }
    return it;
}

#define ROW_BUNDLES ((unsigned)CEIL_DIV(HALVES(X_WIDTH, IN_TYPE), 8))
#define SORTED_BUNDLES (HALVES(LD_SORTED, IN_TYPE) / 8)

LATHE_FUNCTION bundle load_x(global_bytes x, int64_t token, unsigned index) {
    return load_bundle(x + token * LD_X * SIZE_OF(IN_TYPE), index, 8, HALVES(X_WIDTH, IN_TYPE));
}
