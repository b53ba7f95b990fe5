// The element types of a matmul, from IN_TYPE and OUT_TYPE (lathe_dtype's numbers). 16-bit elements
// are kept as bits, since few devices have cl_khr_fp16. Pointers need only an element's alignment.
#ifndef ELEMENT_H
#define ELEMENT_H

#define F32 1
#define F16 2
#define BF16 3

#define INLINE static inline __attribute__((always_inline))
#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)
#define CEIL_DIV(value, step) (((value) + (step)-1) / (step))

// load_input() and load_input2() to load_input16() read neighbouring elements as floats.
#if IN_TYPE == F32
typedef float input;
#define WIDEN_ONE(from) (*(from))
#define WIDEN(width, from) vload##width(0, from)
#elif IN_TYPE == F16
typedef ushort input;
#define WIDEN_ONE(from) vload_half(0, (const __global half *)(from))
#define WIDEN(width, from) vload_half##width(0, (const __global half *)(from))
#else
typedef ushort input;
#define WIDEN_ONE(from) as_float((uint)(*(from)) << 16)
#define WIDEN(width, from) as_float##width(convert_uint##width(vload##width(0, from)) << 16)
#endif

INLINE float load_input(const __global input *from) {
    return WIDEN_ONE(from);
}

INLINE float2 load_input2(const __global input *from) {
    return WIDEN(2, from);
}

INLINE float4 load_input4(const __global input *from) {
    return WIDEN(4, from);
}

INLINE float8 load_input8(const __global input *from) {
    return WIDEN(8, from);
}

INLINE float16 load_input16(const __global input *from) {
    return WIDEN(16, from);
}

#if OUT_TYPE == F32
typedef float output;
#else
typedef ushort output;
#endif

INLINE float load_output(const __global output *from) {
#if OUT_TYPE == F32
    return *from;
#else
    return load_input(from);
#endif
}

// Rounds to nearest even.
INLINE void store_output(__global output *to, float value) {
#if OUT_TYPE == F32
    *to = value;
#elif OUT_TYPE == F16
    vstore_half_rte(value, 0, (__global half *)to);
#else
    const uint bits = as_uint(value);
    *to = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

#endif
