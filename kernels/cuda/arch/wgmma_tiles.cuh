// wgmma on tiles whose rows have any multiple of 16 elements, summed along the rows or down the
// columns.
#pragma once

#include "arch/wgmma.cuh"

// Rows are cut into chunks of the widest swizzle that divides them. Eight rows' first chunks lie
// together, then their second chunks, and so on, and then the next eight rows. So every eight rows
// are one piece of memory, which one TMA box can fill.
template <int columns> struct SwizzledRows {
    static constexpr u32 ROW_BYTES = columns * 2;
    static constexpr u32 CHUNK_BYTES = columns % 64 == 0 ? 128 : columns % 32 == 0 ? 64 : 32;

    // Of the 16 bytes that start `byte` into a row.
    static INLINE u32 offset(u32 row, u32 byte) {
        const u32 in_chunks = row % 8 * CHUNK_BYTES + byte % CHUNK_BYTES;
        return row / 8 * 8 * ROW_BYTES + byte / CHUNK_BYTES * 8 * CHUNK_BYTES +
               (in_chunks ^ (in_chunks >> 3 & (CHUNK_BYTES - 16)));
    }

    // From a row and a column that are multiples of 16, in the tile at wgmma_place() `place`.
    static INLINE u64 descriptor(u32 place, u32 row, u32 column) {
        constexpr u32 NEXT_CHUNK = 8 * CHUNK_BYTES / 16, NEXT_EIGHT_ROWS = 8 * ROW_BYTES / 16;
        constexpr u32 SWIZZLE = CHUNK_BYTES == 128 ? 1 : CHUNK_BYTES == 64 ? 2 : 3;
        const u32 start = row / 8 * NEXT_EIGHT_ROWS + column * 2 / CHUNK_BYTES * NEXT_CHUNK +
                          column * 2 % CHUNK_BYTES / 16;
        return u64(SWIZZLE << 30 | NEXT_EIGHT_ROWS) << 32 | (place + (start | NEXT_CHUNK << 16));
    }
};

// clang-format off
// As in WGMMA_ASM, six inputs come first. `a_wide` is the constraint of the first.
#define WGMMA_TILE_ASM(width, type, a_wide, first, a_text, rest)                                   \
    asm volatile("{ .reg .pred keep; setp.ne.u32 keep, %5, 0;\n"                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type               \
                 " {%6,%7,%8,%9" WGMMA_SUMS_##width(WGMMA_NAMES) "}, " a_text ", %4, keep, 1, 1, " \
                 rest "; }"                                                                        \
                 : a_wide(first), "+r"(a.y), "+r"(a.z), "+r"(a.w), "+l"(b), "+r"(keep)             \
                   WGMMA_OPERANDS(0, ) WGMMA_SUMS_##width(WGMMA_OPERANDS))

#define WGMMA_TILE_STEP(width, ...)                                                                \
    if constexpr (is_same<T, f16>)                                                                 \
        WGMMA_TILE_ASM(width, "f16", __VA_ARGS__);                                                 \
    else                                                                                           \
        WGMMA_TILE_ASM(width, "bf16", __VA_ARGS__)

#define WGMMA_ALONG_ROWS_DEFINE(width)                                                             \
    template <class T> struct WgmmaAlongRows<T, width> {                                           \
        static INLINE void start(float *sums, uint4 a, u64 b, u32 keep) {                          \
            WGMMA_TILE_STEP(width, "+r", a.x, "{%0,%1,%2,%3}", "0");                               \
        }                                                                                          \
        static INLINE void start(float *sums, u64 a_tile, u64 b, u32 keep) {                       \
            uint4 a = {};                                                                          \
            WGMMA_TILE_STEP(width, "+l", a_tile, "%0", "0, 0");                                    \
        }                                                                                          \
    }

#define WGMMA_DOWN_COLUMNS_DEFINE(width)                                                           \
    template <class T> struct WgmmaDownColumns<T, width> {                                         \
        static INLINE void start(float *sums, uint4 a, u64 b, u32 keep) {                          \
            WGMMA_TILE_STEP(width, "+r", a.x, "{%0,%1,%2,%3}", "1");                               \
        }                                                                                          \
    }
// clang-format on

// start() begins sums[64×width] = a[64×16] · b[width×16]ᵀ, added to the old sums if `keep`. `b` is
// a descriptor. So is `a`, or it is a warp's 16 rows as mma has them.
template <class T, int width> struct WgmmaAlongRows;
#define USE_WGMMA_ALONG_ROWS(width) WGMMA_ALONG_ROWS_DEFINE(width)

// The same for a[64×16] · b[16×width].
template <class T, int width> struct WgmmaDownColumns;
#define USE_WGMMA_DOWN_COLUMNS(width) WGMMA_DOWN_COLUMNS_DEFINE(width)
