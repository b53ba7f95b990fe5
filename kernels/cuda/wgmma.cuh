// The warpgroup's matrix instruction, TILE_N or NARROW_N columns wide.
#pragma once

#include "hopper.cuh"

// An asm statement cannot loop over its operands, so each width lists its sums beyond the first
// eight: X(index of the first, their operand numbers).
// clang-format off
#define COLUMNS_16(X)
#define COLUMNS_32(X) COLUMNS_16(X) X(8, 11, 12, 13, 14, 15, 16, 17, 18)
#define COLUMNS_48(X) COLUMNS_32(X) X(16, 19, 20, 21, 22, 23, 24, 25, 26)
#define COLUMNS_64(X) COLUMNS_48(X) X(24, 27, 28, 29, 30, 31, 32, 33, 34)
#define COLUMNS_80(X) COLUMNS_64(X) X(32, 35, 36, 37, 38, 39, 40, 41, 42)
#define COLUMNS_96(X) COLUMNS_80(X) X(40, 43, 44, 45, 46, 47, 48, 49, 50)
#define COLUMNS_112(X) COLUMNS_96(X) X(48, 51, 52, 53, 54, 55, 56, 57, 58)
#define COLUMNS_128(X) COLUMNS_112(X) X(56, 59, 60, 61, 62, 63, 64, 65, 66)
#define COLUMNS_144(X) COLUMNS_128(X) X(64, 67, 68, 69, 70, 71, 72, 73, 74)
#define COLUMNS_160(X) COLUMNS_144(X) X(72, 75, 76, 77, 78, 79, 80, 81, 82)
#define COLUMNS_176(X) COLUMNS_160(X) X(80, 83, 84, 85, 86, 87, 88, 89, 90)
#define COLUMNS_192(X) COLUMNS_176(X) X(88, 91, 92, 93, 94, 95, 96, 97, 98)
#define COLUMNS_208(X) COLUMNS_192(X) X(96, 99, 100, 101, 102, 103, 104, 105, 106)
#define COLUMNS_224(X) COLUMNS_208(X) X(104, 107, 108, 109, 110, 111, 112, 113, 114)
#define COLUMNS_240(X) COLUMNS_224(X) X(112, 115, 116, 117, 118, 119, 120, 121, 122)
#define COLUMNS_256(X) COLUMNS_240(X) X(120, 123, 124, 125, 126, 127, 128, 129, 130)
// clang-format on
#define COLUMNS_OF(width, X) COLUMNS_##width(X)
#define COLUMNS(width, X) COLUMNS_OF(width, X)
#define SUM_NAMES(i, a, b, c, d, e, f, g, h)                                                       \
    ",%" #a ",%" #b ",%" #c ",%" #d ",%" #e ",%" #f ",%" #g ",%" #h
#define SUM_OPERANDS(i, ...)                                                                       \
    , "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]),   \
        "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define TEXT_OF(x) #x
#define TEXT(x) TEXT_OF(x)

// Lane l of warp w holds rows 16w + l/4 and that + 8. For each eight columns it has four sums: two
// neighbours in the first row, then two in the second.
using Sums = float[TILE_N / 2];

// wgmma counts shared memory in 16-byte pieces.
INLINE u32 place_of(const void *pointer) {
    return (shared_address(pointer) & 0x3ffff) / 16;
}

// Sixteen of K, `pieces` into the rows. A descriptor's upper half says that rows are 64 swizzled
// elements, whose groups of eight lie 1024 bytes apart.
// clang-format off
#define MULTIPLY(width, pieces, keep)                                                              \
    "add.u32 place, %0, " #pieces "; mov.b64 a, {place, 0x40000040};\n"                            \
    "add.u32 place, %1, " #pieces "; mov.b64 b, {place, 0x40000040};\n"                            \
    "wgmma.mma_async.sync.aligned.m64n" TEXT(width) "k16.f32." PTX_INPUT "." PTX_INPUT             \
    " {%3,%4,%5,%6,%7,%8,%9,%10" COLUMNS(width, SUM_NAMES) "}, a, b, " #keep ", 1, 1, 0, 0;\n"

// The three inputs pose as outputs, which gives them numbers that no width changes.
#define MULTIPLY_SLAB(width)                                                                       \
    asm volatile("{ .reg .pred keep; .reg .u32 place; .reg .u64 a, b; setp.ne.u32 keep, %2, 0;\n"  \
                 MULTIPLY(width, 0, keep) MULTIPLY(width, 2, 1)                                    \
                 MULTIPLY(width, 4, 1) MULTIPLY(width, 6, 1) "}"                                   \
                 : "+r"(a_tile), "+r"(b_tile), "+r"(keep)                                          \
                   SUM_OPERANDS(0, ) COLUMNS(width, SUM_OPERANDS))
// clang-format on

// Starts sums[64×width] = a[64×64] · b[width×64]ᵀ, added to the old sums if `keep`.
template <int width> INLINE void wgmma_start(Sums &sums, u32 a_tile, u32 b_tile, u32 keep) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    if constexpr (width == TILE_N)
        MULTIPLY_SLAB(TILE_N);
    else
        MULTIPLY_SLAB(NARROW_N);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Returns when all but the latest `left` starts have ended.
template <int left> INLINE void wgmma_await() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(left) : "memory");
}

// Keeps the compiler from using the sums above this point.
INLINE void pin(Sums &sums) {
#pragma unroll
    for (float &sum : sums)
        asm volatile("" : "+f"(sum));
}
