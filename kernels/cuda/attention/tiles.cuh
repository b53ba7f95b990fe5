// Tiles of the cache in shared memory: their copy from pages, and their fragments for mma.
#pragma once

#include "arch/mma.cuh"
#include "attention/batch.h"
#include "formats/fragments.cuh"

using T = type_of<IN_TYPE>::type;

constexpr int TILE_KEYS = 16;
constexpr int STEPS = HEAD_SIZE / 16;                          // of an mma, along a head
constexpr int CHUNKS = HEAD_SIZE * sizeof(cache_element) / 16; // of 16 bytes, in a head
constexpr bool TILE_IN_ONE_PAGE = PAGE_SIZE % TILE_KEYS == 0;

// A swizzle, or else an odd pitch, puts the same chunk of eight rows in different banks.
constexpr bool SWIZZLED = CHUNKS % 8 == 0;
constexpr int ROW_PITCH = 16 * (SWIZZLED ? CHUNKS : CHUNKS | 1);
constexpr int VALUES_AT = TILE_KEYS * ROW_PITCH; // a tile has its keys, and then their values
constexpr int TILE_BYTES = 2 * VALUES_AT;

INLINE u32 lane_index() {
    return threadIdx.x % 32;
}

INLINE u32 chunk_offset(u32 row, u32 chunk) {
    return row * ROW_PITCH + 16 * (SWIZZLED ? chunk ^ row % 8 : chunk);
}

// The offset of the chunk that is a constant number of rows and chunks further, for a caller whose
// own row and chunk have no bit in common with those. The compiler then keeps only a few addresses.
INLINE u32 chunk_beyond(u32 offset, u32 rows, u32 chunks) {
    return SWIZZLED ? (offset ^ 16 * ((rows ^ chunks) % 8)) + rows * ROW_PITCH + chunks / 8 * 128
                    : offset + rows * ROW_PITCH + chunks * 16;
}

// The page of any position, or -1 if it is outside the table.
INLINE int page_or_none(const Operands *ops, int sequence, int position) {
    return u32(position) < u32(ops->context) ? page_at(ops, sequence, position) : -1;
}

// A warp starts the copy of the tile at position `first`. Only the positions from `begin` up to
// `end` are read, and the others become zeros. `page` is that of position first + lane % 16.
INLINE void copy_tile(const Operands *ops, u32 tile, int kv_head, int first, int begin, int end,
                      int page) {
    constexpr bool REGULAR = TILE_IN_ONE_PAGE && 32 % CHUNKS == 0; // so offsets are constants
    constexpr u32 ROWS_AT_ONCE = 32 / CHUNKS, CHUNK = 16 / sizeof(cache_element);
    const u32 lane = lane_index();
    const i64 place = cache_index(page, first + (TILE_IN_ONE_PAGE ? 0 : lane % 16), kv_head);
    const i64 own = !TILE_IN_ONE_PAGE ? 0
                    : !REGULAR        ? place
                               : place + i64(lane / CHUNKS) * TOKEN_STRIDE + lane % CHUNKS * CHUNK;
    const cache_element *const keys = opaque(ops->k_cache + own);
    const cache_element *const values = opaque(ops->v_cache + own);
    const int rows = is_page(ops, page) ? end - first : 0;
    UNROLL for (u32 i = 0; i < ceil_div(TILE_KEYS * CHUNKS, 32); i++) {
        const u32 row = REGULAR ? lane / CHUNKS + i * ROWS_AT_ONCE : (lane + 32 * i) / CHUNKS;
        const u32 chunk = (REGULAR ? lane : lane + 32 * i) % CHUNKS;
        const i64 index = REGULAR            ? i64(i * ROWS_AT_ONCE) * TOKEN_STRIDE
                          : TILE_IN_ONE_PAGE ? i64(row) * TOKEN_STRIDE + chunk * CHUNK
                                             : __shfl_sync(~0u, place, row) + chunk * CHUNK;
        const bool read = int(row) < (TILE_IN_ONE_PAGE ? rows : __shfl_sync(~0u, rows, row)) &&
                          (!WINDOW || int(row) >= begin - first);
        if (CHUNKS % 2 == 0 || row < TILE_KEYS) {
            const u32 to = tile + (REGULAR ? chunk_beyond(chunk_offset(lane / CHUNKS, chunk),
                                                          i * ROWS_AT_ONCE, 0)
                                           : chunk_offset(row, chunk));
            cp_async(to, keys + index, read ? 16 : 0);
            cp_async(to + VALUES_AT, values + index, read ? 16 : 0);
        }
    }
}

// Calls use(step, fragment) for each 16 elements along the heads of a tile's keys, or with
// `transposed` of its values. A fragment's four matrices have keys 0 to 7 or 8 to 15, and the first
// or the second half of those elements. They come in the order that an mma takes them: as its one
// left operand, or else as two right ones.
//
// In an fp8 cache, those halves are the even elements and the odd ones.
template <bool transposed, bool left, class Use> INLINE void for_each_fragment(u32 rows, Use use) {
    constexpr bool BY_KEYS = transposed == left; // the first two matrices have the same keys
    const u32 lane = lane_index();
    const u32 row = BY_KEYS && !FP8_CACHE ? lane / 16 * 8 + lane % 8 : lane % 16;
    const u32 half = BY_KEYS && !FP8_CACHE ? lane / 8 % 2 : lane / 16;
    const auto widened = [](u32 low, u32 high) {
        const uint4 four = {E4m3::widen_pair<T>(low, 7), E4m3::widen_pair<T>(high, 7),
                            E4m3::widen_pair<T>(low, 15), E4m3::widen_pair<T>(high, 15)};
        return BY_KEYS ? uint4{four.x, four.z, four.y, four.w} : four;
    };
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
        const bool both = chunk + 1 < CHUNKS;
        const uint4 four =
            ldmatrix<transposed>(rows + chunk_beyond(chunk_offset(row, both * half), 0, chunk));
        if (!FP8_CACHE)
            use(chunk / 2, four);
        else
            use(chunk, widened(four.x, four.y));
        if (FP8_CACHE && both)
            use(chunk + 1, widened(four.z, four.w));
    }
}

// A lane's share of a head of Q at one step, in the order that the keys' fragments have.
INLINE uint2 query_pairs(const element *head, int step) {
    const u32 column = lane_index() % 4;
    const u32 *const words = (const u32 *)head + 8 * step;
    if (!FP8_CACHE)
        return {words[column], words[column + 4]};
    const uint2 four = ((const uint2 *)words)[column];
    return {__byte_perm(four.x, four.y, 0x5410), __byte_perm(four.x, four.y, 0x7632)};
}
