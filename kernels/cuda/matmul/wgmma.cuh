// The warpgroup's matrix instruction: 64 down, and ACROSS or NARROW_N across.
#pragma once

#include "matmul/hopper.cuh"

// An asm statement cannot loop over its operands, so each width lists its sums beyond the first
// four: X(index of the first, their operand numbers).
// clang-format off
#define ACROSS_32(X) X(4, 7, 8, 9, 10) X(8, 11, 12, 13, 14) X(12, 15, 16, 17, 18)
#define ACROSS_40(X) ACROSS_32(X) X(16, 19, 20, 21, 22)
#define ACROSS_48(X) ACROSS_40(X) X(20, 23, 24, 25, 26)
#define ACROSS_56(X) ACROSS_48(X) X(24, 27, 28, 29, 30)
#define ACROSS_64(X) ACROSS_56(X) X(28, 31, 32, 33, 34)
#define ACROSS_72(X) ACROSS_64(X) X(32, 35, 36, 37, 38)
#define ACROSS_80(X) ACROSS_72(X) X(36, 39, 40, 41, 42)
#define ACROSS_88(X) ACROSS_80(X) X(40, 43, 44, 45, 46)
#define ACROSS_96(X) ACROSS_88(X) X(44, 47, 48, 49, 50)
#define ACROSS_104(X) ACROSS_96(X) X(48, 51, 52, 53, 54)
#define ACROSS_112(X) ACROSS_104(X) X(52, 55, 56, 57, 58)
#define ACROSS_120(X) ACROSS_112(X) X(56, 59, 60, 61, 62)
#define ACROSS_128(X) ACROSS_120(X) X(60, 63, 64, 65, 66)
#define ACROSS_136(X) ACROSS_128(X) X(64, 67, 68, 69, 70)
#define ACROSS_144(X) ACROSS_136(X) X(68, 71, 72, 73, 74)
#define ACROSS_152(X) ACROSS_144(X) X(72, 75, 76, 77, 78)
#define ACROSS_160(X) ACROSS_152(X) X(76, 79, 80, 81, 82)
#define ACROSS_168(X) ACROSS_160(X) X(80, 83, 84, 85, 86)
#define ACROSS_176(X) ACROSS_168(X) X(84, 87, 88, 89, 90)
#define ACROSS_184(X) ACROSS_176(X) X(88, 91, 92, 93, 94)
#define ACROSS_192(X) ACROSS_184(X) X(92, 95, 96, 97, 98)
#define ACROSS_200(X) ACROSS_192(X) X(96, 99, 100, 101, 102)
#define ACROSS_208(X) ACROSS_200(X) X(100, 103, 104, 105, 106)
#define ACROSS_216(X) ACROSS_208(X) X(104, 107, 108, 109, 110)
#define ACROSS_224(X) ACROSS_216(X) X(108, 111, 112, 113, 114)
#define ACROSS_232(X) ACROSS_224(X) X(112, 115, 116, 117, 118)
#define ACROSS_240(X) ACROSS_232(X) X(116, 119, 120, 121, 122)
#define ACROSS_248(X) ACROSS_240(X) X(120, 123, 124, 125, 126)
#define ACROSS_256(X) ACROSS_248(X) X(124, 127, 128, 129, 130)
// clang-format on
#define SUMS_OF(width, X) ACROSS_##width(X)
#define SUMS(width, X) SUMS_OF(width, X)
#define SUM_NAMES(i, a, b, c, d) ",%" #a ",%" #b ",%" #c ",%" #d
#define SUM_OPERANDS(i, ...)                                                                       \
    , "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define TEXT_OF(x) #x
#define TEXT(x) TEXT_OF(x)

// Lane l of warp w holds the lines 16w + l/4 down, and that + 8. For each eight across it has four
// sums: two neighbours in the first line, then two in the second.
using Sums = float[ACROSS / 2];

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
    " {%3,%4,%5,%6" SUMS(width, SUM_NAMES) "}, a, b, " #keep ", 1, 1, 0, 0;\n"

// The three inputs pose as outputs, which gives them numbers that no width changes.
#define MULTIPLY_SLAB(width)                                                                       \
    asm volatile("{ .reg .pred keep; .reg .u32 place; .reg .u64 a, b; setp.ne.u32 keep, %2, 0;\n"  \
                 MULTIPLY(width, 0, keep) MULTIPLY(width, 2, 1)                                    \
                 MULTIPLY(width, 4, 1) MULTIPLY(width, 6, 1) "}"                                   \
                 : "+r"(a_tile), "+r"(b_tile), "+r"(keep)                                          \
                   SUM_OPERANDS(0, ) SUMS(width, SUM_OPERANDS))
// clang-format on

// Starts sums[64×width] = a[64×64] · b[width×64]ᵀ, added to the old sums if `keep`.
template <int width> INLINE void wgmma_start(Sums &sums, u32 a_tile, u32 b_tile, u32 keep) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    if constexpr (width == ACROSS)
        MULTIPLY_SLAB(ACROSS);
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
