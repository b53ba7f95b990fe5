// Arithmetic on two 16-bit floats in a word, for sm_80 and later.
#pragma once

#include "arch/types.cuh"

template <class T> constexpr int FRACTION_BITS = is_same<T, f16> ? 10 : 7;
template <class T> constexpr int EXPONENT_BIAS = is_same<T, f16> ? 15 : 127;

__device__ constexpr u32 twice(u32 half) {
    return half * 0x10001;
}

template <class T> __device__ constexpr u32 pair_of_power(int exponent) {
    return twice((exponent + EXPONENT_BIAS<T>) << FRACTION_BITS<T>);
}

constexpr u32 PAIR_SIGNS = 0x80008000;

template <class T> INLINE u32 pair_fma(u32 a, u32 b, u32 c) {
    u32 result;
#define FMA(type) asm("fma.rn." type "x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c))
    FOR_16_BIT_TYPE(T, FMA);
#undef FMA
    return result;
}

// Before sm_90, bf16 has nothing but the fused form.
template <class T> INLINE u32 pair_multiply(u32 a, u32 b) {
    return pair_fma<T>(a, b, PAIR_SIGNS);
}

template <class T> INLINE u32 pair_subtract(u32 a, u32 b) {
    return pair_fma<T>(b, pair_of_power<T>(0) | PAIR_SIGNS, a);
}

// One half of a pair in both. The instruction that uses it selects the half for nothing.
INLINE u32 splat(u32 pair, int half) {
    u32 both;
    if (half)
        asm("{ .reg .b16 l, h; mov.b32 {l,h}, %1; mov.b32 %0, {h,h}; }" : "=r"(both) : "r"(pair));
    else
        asm("{ .reg .b16 l, h; mov.b32 {l,h}, %1; mov.b32 %0, {l,l}; }" : "=r"(both) : "r"(pair));
    return both;
}

// (bits & mask) ^ rest. The compiler would spend an instruction on each constant.
INLINE u32 mask_onto(u32 bits, u32 mask, u32 rest) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(bits) : "r"(mask), "r"(rest));
    return bits;
}

// Moves bit `from` of a word to bit `to`, and the others with it.
INLINE u32 move_bit(u32 word, int from, int to) {
    return to > from ? word << (to - from) : word >> (from - to);
}
