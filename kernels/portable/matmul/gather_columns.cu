// Copies A with its columns in the order that act-order weights were packed in. Places are in
// bytes. A thread takes one column of TILE_M rows, and each group has its own order.
#include "matmul/row_tiles.h"

#if IN_TYPE == 1
typedef uint32_t element;
#else
typedef uint16_t element;
#endif

LATHE_KERNEL void gather_columns(LATHE_GLOBAL uint8_t *to, uint64_t to_at,
                                 const LATHE_GLOBAL uint8_t *a, uint64_t a_at,
                                 const LATHE_GLOBAL uint8_t *columns, uint64_t columns_at,
                                 const LATHE_GLOBAL uint8_t *counts, uint64_t counts_at, int m) {
    lathe_dependent_release();
    lathe_dependent_wait();
    const unsigned blocks = (K + lathe_local_size(0) - 1) / lathe_local_size(0);
    const unsigned k = lathe_group_id(0) % blocks * lathe_local_size(0) + lathe_local_id(0);
    if (k >= K || !to) // a rehearsal has no buffers
        return;
    const row_tile tile = find_row_tile(lathe_group_id(0) / blocks, TILE_M, m,
                                        (const LATHE_GLOBAL int32_t *)(counts + counts_at));
    if (tile.first == tile.end)
        return;
    const int32_t column =
        ((const LATHE_GLOBAL int32_t *)(columns + columns_at))[(int64_t)tile.product * K + k];
    for (int64_t row = tile.first; row < tile.end && row - tile.first < TILE_M; row++)
        ((LATHE_GLOBAL element *)(to + to_at))[row * LDA + k] =
            ((const LATHE_GLOBAL element *)(a + a_at))[row * GATHER_LDA + column];
}
