// Attention's elements as floats, one or eight at a time. Eight are always aligned.
#pragma once

#include "attention/batch.h"

LATHE_FUNCTION float load_element(const LATHE_GLOBAL element *from, int64_t index) {
#if IN_TYPE == 1
    return from[index];
#elif IN_TYPE == 2
    return lathe_load_f16(from, index);
#else
    return lathe_load_bf16(from, index);
#endif
}

LATHE_FUNCTION void store_element(LATHE_GLOBAL element *to, int64_t index, float value) {
#if IN_TYPE == 1
    to[index] = value;
#elif IN_TYPE == 2
    lathe_store_f16(to, index, value);
#else
    lathe_store_bf16(to, index, value);
#endif
}

// The nearest fp8 e4m3, or of two the even one. It saturates, and keeps a NaN.
LATHE_FUNCTION unsigned e4m3_code(float x) {
    const float size = fmin(fabs(x), 448.0f);
    const unsigned bits = lathe_float_bits(size);
    const unsigned code = size < 0x1p-6f ? (unsigned)rint(size * 512)
                                         : ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
    return (x != x ? 127 : code) | (lathe_float_bits(x) >> 24 & 128);
}

// These two take integers, or vectors of them. They give the bits of an f16 that is 256 times too
// small, and what to add to its float's bits if the code is NaN.
#define E4M3_AS_F16(code) (((code)&128) << 8 | ((code)&127) << 7)
#define E4M3_NAN_BITS(code) ((((code)&127) + 1) >> 7) * 0x7fc00000

#if defined(LATHE_CUDA) && __CUDA_ARCH__ >= 800 && IN_TYPE != 1
#define HAS_PAIR_CONVERSION 1

LATHE_FUNCTION uint32_t pair_of(float first, float second) {
    uint32_t pair;
    if (IN_TYPE == 2)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}
#else
#define HAS_PAIR_CONVERSION 0
#endif

#ifdef LATHE_OPENCL
typedef float8 floats8;

LATHE_FUNCTION floats8 octet_of(const float *eight) {
    return vload8(0, eight);
}

LATHE_FUNCTION void spread(floats8 octet, float *eight) {
    vstore8(octet, 0, eight);
}

LATHE_FUNCTION floats8 splat8(float x) {
    return (floats8)x;
}

LATHE_FUNCTION floats8 load_octet(const __global element *from) {
#if IN_TYPE == 1
    return vload8(0, from);
#elif IN_TYPE == 2
    return vload_half8(0, (const __global half *)from);
#else
    return as_float8(convert_uint8(*(const __global ushort8 *)from) << 16);
#endif
}

LATHE_FUNCTION floats8 load_cached(const __global cache_element *from) {
#if FP8_CACHE
    const uint8 codes = convert_uint8(*(const __global uchar8 *)from);
    const ushort8 halves = convert_ushort8(E4M3_AS_F16(codes));
    return as_float8(as_uint8(vload_half8(0, (const half *)&halves) * 256) | E4M3_NAN_BITS(codes));
#else
    return load_octet(from);
#endif
}

#else
template <class T> struct alignas(sizeof(T) == 1 ? 8 : 16) Eight { T at[8]; };
typedef Eight<float> floats8;

#define EACH_OF_EIGHT UNROLL for (int i = 0; i < 8; i++)

LATHE_FUNCTION floats8 operator*(floats8 a, floats8 b) {
    EACH_OF_EIGHT a.at[i] *= b.at[i];
    return a;
}

LATHE_FUNCTION floats8 operator+(floats8 a, floats8 b) {
    EACH_OF_EIGHT a.at[i] += b.at[i];
    return a;
}

LATHE_FUNCTION floats8 octet_of(const float *eight) {
    floats8 octet;
    EACH_OF_EIGHT octet.at[i] = eight[i];
    return octet;
}

LATHE_FUNCTION void spread(floats8 octet, float *eight) {
    EACH_OF_EIGHT eight[i] = octet.at[i];
}

LATHE_FUNCTION floats8 splat8(float x) {
    return {x, x, x, x, x, x, x, x};
}

LATHE_FUNCTION floats8 load_octet(const element *from) {
    const Eight<element> loaded = *(const Eight<element> *)from;
    floats8 octet;
    EACH_OF_EIGHT octet.at[i] = load_element(loaded.at, i);
    return octet;
}

LATHE_FUNCTION floats8 load_cached(const cache_element *from) {
#if FP8_CACHE
    const Eight<uint8_t> codes = *(const Eight<uint8_t> *)from;
    floats8 octet;
    EACH_OF_EIGHT {
        const lathe_f16 small = E4M3_AS_F16(codes.at[i]);
        octet.at[i] = lathe_bits_float(lathe_float_bits(lathe_load_f16(&small, 0) * 256) |
                                       E4M3_NAN_BITS(codes.at[i]));
    }
    return octet;
#else
    return load_octet(from);
#endif
}
#endif

LATHE_FUNCTION void store_octet(LATHE_GLOBAL element *to, const float *x) {
#if HAS_PAIR_CONVERSION
    // In plain C++ the compiler splits this in four.
    asm volatile("st.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(to), "r"(pair_of(x[0], x[1])),
                 "r"(pair_of(x[2], x[3])), "r"(pair_of(x[4], x[5])), "r"(pair_of(x[6], x[7]))
                 : "memory");
#else
    UNROLL for (int i = 0; i < 8; i++) store_element(to, i, x[i]);
#endif
}

// Only an fp8 cache has a scale.
LATHE_FUNCTION void store_cached(LATHE_GLOBAL cache_element *to, const float *x, float scale) {
#if FP8_CACHE && defined(LATHE_CUDA)
    uint64_t codes = 0;
    UNROLL for (int i = 0; i < 8; i++) codes |= (uint64_t)e4m3_code(x[i] * (1 / scale)) << 8 * i;
    *(uint64_t *)to = codes;
#elif FP8_CACHE
    UNROLL for (int i = 0; i < 8; i++) to[i] = e4m3_code(x[i] * (1 / scale));
#else
    store_octet(to, x);
#endif
}

LATHE_FUNCTION float sum_of(floats8 octet) {
    float x[8];
    spread(octet, x);
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
}
