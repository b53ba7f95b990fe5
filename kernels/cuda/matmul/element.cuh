// The element types of a matmul, from IN_TYPE and OUT_TYPE (lathe_dtype's numbers). No toolkit
// header is needed, so a bare NVRTC can compile every kernel, and quickly.
#pragma once

#define INLINE __device__ __forceinline__

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};

template <int dtype> struct element_of;
template <> struct element_of<1> { using type = float; };
template <> struct element_of<2> { using type = f16; };
template <> struct element_of<3> { using type = bf16; };

using input = element_of<IN_TYPE>::type;
using output = element_of<OUT_TYPE>::type;

INLINE float widen(float x) {
    return x;
}

INLINE float widen(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

INLINE float widen(bf16 x) {
    return __uint_as_float(u32(x.bits) << 16);
}

// Rounds to nearest even.
template <class T> INLINE T narrow(float x);

template <> INLINE float narrow(float x) {
    return x;
}

template <> INLINE f16 narrow(float x) {
    f16 rounded;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
    return rounded;
}

template <> INLINE bf16 narrow(float x) {
#if __CUDA_ARCH__ >= 800
    bf16 rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
    return rounded;
#else
    const u32 bits = __float_as_uint(x);
    return {u16(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

template <class T> __host__ __device__ constexpr T ceil_div(T value, T step) {
    return (value + step - 1) / step;
}
