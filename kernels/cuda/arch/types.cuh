// Numbers, and conversions between them. Nothing under arch/ knows of any operator, or needs a
// toolkit header, so a bare NVRTC can compile every kernel, and quickly.
#pragma once

#define INLINE __device__ __forceinline__

using u8 = unsigned char;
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

template <class T, class U> constexpr bool is_same = false;
template <class T> constexpr bool is_same<T, T> = true;

// By lathe_dtype's numbers.
template <int dtype> struct type_of;
template <> struct type_of<1> { using type = float; };
template <> struct type_of<2> { using type = f16; };
template <> struct type_of<3> { using type = bf16; };

// An asm statement takes only literal text, so this expands `instruction` for both spellings.
#define FOR_16_BIT_TYPE(T, instruction)                                                            \
    if constexpr (is_same<T, f16>)                                                                 \
        instruction("f16");                                                                        \
    else                                                                                           \
        instruction("bf16")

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

// Two 16-bit numbers in a word, the first in its low half.
template <class T> INLINE u32 narrow_pair(float first, float second) {
    u32 pair;
#define CONVERT(type)                                                                              \
    asm("cvt.rn." type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first))
    FOR_16_BIT_TYPE(T, CONVERT);
#undef CONVERT
    return pair;
}

template <class T> INLINE float2 widen_pair(u32 pair) {
    return {widen(T{u16(pair)}), widen(T{u16(pair >> 16)})};
}

// In plain C++ the compiler would choose between addresses, and move an array out of registers.
INLINE void replace_if(bool condition, float &value, float other) {
    asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; selp.f32 %0, %1, %0, p; }"
        : "+f"(value)
        : "f"(other), "r"(u32(condition)));
}

template <class T> __host__ __device__ constexpr T ceil_div(T value, T step) {
    return (value + step - 1) / step;
}
