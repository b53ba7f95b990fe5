// A warpgroup's tensor-core instruction, for sm_90a: 64 down, and any multiple of 8 across.
//
// Lane l of warp w holds the lines 16w + l/4 down, and that + 8. For each eight across it has four
// sums: two neighbours in the first line, then two in the second.
#pragma once

#include "arch/memory.cuh"

// An asm statement cannot loop over its operands, so each width lists its sums beyond the first
// four: X(index of the first, their operand numbers).
// clang-format off
#define WGMMA_SUMS_8(X)
#define WGMMA_SUMS_16(X) WGMMA_SUMS_8(X) X(4, 10, 11, 12, 13)
#define WGMMA_SUMS_24(X) WGMMA_SUMS_16(X) X(8, 14, 15, 16, 17)
#define WGMMA_SUMS_32(X) WGMMA_SUMS_24(X) X(12, 18, 19, 20, 21)
#define WGMMA_SUMS_40(X) WGMMA_SUMS_32(X) X(16, 22, 23, 24, 25)
#define WGMMA_SUMS_48(X) WGMMA_SUMS_40(X) X(20, 26, 27, 28, 29)
#define WGMMA_SUMS_56(X) WGMMA_SUMS_48(X) X(24, 30, 31, 32, 33)
#define WGMMA_SUMS_64(X) WGMMA_SUMS_56(X) X(28, 34, 35, 36, 37)
#define WGMMA_SUMS_72(X) WGMMA_SUMS_64(X) X(32, 38, 39, 40, 41)
#define WGMMA_SUMS_80(X) WGMMA_SUMS_72(X) X(36, 42, 43, 44, 45)
#define WGMMA_SUMS_88(X) WGMMA_SUMS_80(X) X(40, 46, 47, 48, 49)
#define WGMMA_SUMS_96(X) WGMMA_SUMS_88(X) X(44, 50, 51, 52, 53)
#define WGMMA_SUMS_104(X) WGMMA_SUMS_96(X) X(48, 54, 55, 56, 57)
#define WGMMA_SUMS_112(X) WGMMA_SUMS_104(X) X(52, 58, 59, 60, 61)
#define WGMMA_SUMS_120(X) WGMMA_SUMS_112(X) X(56, 62, 63, 64, 65)
#define WGMMA_SUMS_128(X) WGMMA_SUMS_120(X) X(60, 66, 67, 68, 69)
#define WGMMA_SUMS_136(X) WGMMA_SUMS_128(X) X(64, 70, 71, 72, 73)
#define WGMMA_SUMS_144(X) WGMMA_SUMS_136(X) X(68, 74, 75, 76, 77)
#define WGMMA_SUMS_152(X) WGMMA_SUMS_144(X) X(72, 78, 79, 80, 81)
#define WGMMA_SUMS_160(X) WGMMA_SUMS_152(X) X(76, 82, 83, 84, 85)
#define WGMMA_SUMS_168(X) WGMMA_SUMS_160(X) X(80, 86, 87, 88, 89)
#define WGMMA_SUMS_176(X) WGMMA_SUMS_168(X) X(84, 90, 91, 92, 93)
#define WGMMA_SUMS_184(X) WGMMA_SUMS_176(X) X(88, 94, 95, 96, 97)
#define WGMMA_SUMS_192(X) WGMMA_SUMS_184(X) X(92, 98, 99, 100, 101)
#define WGMMA_SUMS_200(X) WGMMA_SUMS_192(X) X(96, 102, 103, 104, 105)
#define WGMMA_SUMS_208(X) WGMMA_SUMS_200(X) X(100, 106, 107, 108, 109)
#define WGMMA_SUMS_216(X) WGMMA_SUMS_208(X) X(104, 110, 111, 112, 113)
#define WGMMA_SUMS_224(X) WGMMA_SUMS_216(X) X(108, 114, 115, 116, 117)
#define WGMMA_SUMS_232(X) WGMMA_SUMS_224(X) X(112, 118, 119, 120, 121)
#define WGMMA_SUMS_240(X) WGMMA_SUMS_232(X) X(116, 122, 123, 124, 125)
#define WGMMA_SUMS_248(X) WGMMA_SUMS_240(X) X(120, 126, 127, 128, 129)
#define WGMMA_SUMS_256(X) WGMMA_SUMS_248(X) X(124, 130, 131, 132, 133)
#define WGMMA_NAMES(i, a, b, c, d) ",%" #a ",%" #b ",%" #c ",%" #d
#define WGMMA_OPERANDS(i, ...)                                                                     \
    , "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])

// Sixteen of K, `pieces` into the rows of the tile in %4. A descriptor's upper half says that rows
// are 64 swizzled elements, whose groups of eight lie 1024 bytes apart.
#define WGMMA_STEP(width, type, pieces, a, rest)                                                   \
    "add.u32 place, %4, " #pieces "; mov.b64 b, {place, 0x40000040};\n"                            \
    "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type                            \
    " {%6,%7,%8,%9" WGMMA_SUMS_##width(WGMMA_NAMES) "}, " a ", b, " rest ";\n"

#define WGMMA_SHARED_STEP(width, type, pieces, keep)                                               \
    "add.u32 place, %0, " #pieces "; mov.b64 a, {place, 0x40000040};\n"                            \
    WGMMA_STEP(width, type, pieces, "a", #keep ", 1, 1, 0, 0")

// The six inputs pose as outputs, which gives them numbers that no width changes.
#define WGMMA_ASM(width, steps)                                                                    \
    asm volatile("{ .reg .pred keep; .reg .u32 place; .reg .u64 a, b; setp.ne.u32 keep, %5, 0;\n"  \
                 steps "}"                                                                         \
                 : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w), "+r"(b), "+r"(keep)                 \
                   WGMMA_OPERANDS(0, ) WGMMA_SUMS_##width(WGMMA_OPERANDS))

#define WGMMA_FROM_SHARED(width, type)                                                             \
    WGMMA_ASM(width, WGMMA_SHARED_STEP(width, type, 0, keep) WGMMA_SHARED_STEP(width, type, 2, 1)  \
                     WGMMA_SHARED_STEP(width, type, 4, 1) WGMMA_SHARED_STEP(width, type, 6, 1))

#define WGMMA_FROM_REGISTERS(width, type)                                                          \
    WGMMA_ASM(width, WGMMA_STEP(width, type, 0, "{%0,%1,%2,%3}", "keep, 1, 1, 0"))

#define WGMMA_DEFINE(width)                                                                        \
    template <class T> struct Wgmma<T, width> {                                                    \
        static INLINE void from_shared(float *sums, u32 a_tile, u32 b, u32 keep) {                 \
            uint4 a = {a_tile};                                                                    \
            if constexpr (is_same<T, f16>)                                                         \
                WGMMA_FROM_SHARED(width, "f16");                                                   \
            else                                                                                   \
                WGMMA_FROM_SHARED(width, "bf16");                                                  \
        }                                                                                          \
        static INLINE void from_registers(float *sums, uint4 a, u32 b, u32 keep) {                 \
            if constexpr (is_same<T, f16>)                                                         \
                WGMMA_FROM_REGISTERS(width, "f16");                                                \
            else                                                                                   \
                WGMMA_FROM_REGISTERS(width, "bf16");                                               \
        }                                                                                          \
    }

#define FP8_WGMMA_DEFINE(width)                                                                    \
    template <> struct Fp8Wgmma<width> {                                                           \
        static INLINE void start(float *sums, WgmmaTile first, WgmmaTile second, u32 keep) {       \
            uint4 a = {first.place, first.rows, second.rows};                                      \
            u32 b = second.place;                                                                  \
            WGMMA_ASM(width, "mov.b64 a, {%0, %1}; mov.b64 b, {%4, %2};\n"                         \
                      "wgmma.mma_async.sync.aligned.m64n" #width "k32.f32.e4m3.e4m3 {%6,%7,%8,%9"  \
                      WGMMA_SUMS_##width(WGMMA_NAMES) "}, a, b, keep, 1, 1;\n");                   \
        }                                                                                          \
    }
// clang-format on

// from_shared() starts sums[64×width] = a[64×64] · b[width×64]ᵀ, added to the old sums if `keep`.
// from_registers() does so for 16 of K, with a warp's 16 rows of `a` as mma has them. Tiles are
// named by wgmma_place(), plus 2 for each 16 of K.
template <class T, int width> struct Wgmma;

// A kernel says this once for each width that it uses, since all 32 would take long to compile.
#define USE_WGMMA_WIDTH(width) WGMMA_DEFINE(width)

// A tile of swizzled rows of 128 or 64 bytes, as the two halves of its descriptor.
enum : u32 { ROWS_OF_128 = 0x40000040, ROWS_OF_64 = 0x80000020 };
struct WgmmaTile {
    u32 place, rows;
};

// start() does the same for 32 of K in e4m3.
template <int width> struct Fp8Wgmma;
#define USE_FP8_WGMMA_WIDTH(width) FP8_WGMMA_DEFINE(width)

// wgmma counts shared memory in 16-byte pieces.
INLINE u32 wgmma_place(const void *pointer) {
    return (shared_address(pointer) & 0x3ffff) / 16;
}

// Before a group of wgmmas, and after it.
INLINE void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Returns when all but the latest `left` groups have ended.
template <int left> INLINE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(left) : "memory");
}

// Keeps the compiler from moving a use of the sums across this point.
template <int count> INLINE void fence_registers(float (&sums)[count]) {
#pragma unroll
    for (int i = 0; i < count; i++)
        asm volatile("" : "+f"(sums[i]));
}

INLINE void fence_registers(uint4 &four) {
    asm volatile("" : "+r"(four.x), "+r"(four.y), "+r"(four.z), "+r"(four.w));
}

// For sums that the first wgmma overwrites. CUDA 12's compilers would serialise every wgmma on
// registers that hold nothing yet, or that are set on the way into the loop.
template <int count> INLINE void define_registers(float (&sums)[count]) {
#if __CUDACC_VER_MAJOR__ < 13
#pragma unroll
    for (int i = 0; i < count; i++)
        asm volatile("mov.f32 %0, 0f00000000;" : "=f"(sums[i]));
#endif
}
