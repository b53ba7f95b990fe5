// Four neighbouring elements, which the GPU kernels load in one instruction where they can. A quad
// stays as it was stored until widen(), so nothing waits for its load before then.
#ifndef QUAD_H
#define QUAD_H

#include "matmul/element.h"

// Unrolling keeps a GPU's arrays in registers. A CPU's compiler only takes far longer for it.
#if ON_CPU
#define UNROLL KEEP_LOOP
#else
#define UNROLL _Pragma("unroll")
#endif
#define KEEP_LOOP _Pragma("unroll 1")

// A gated product reads two weight matrices: side 0 is B and side 1 is G.
#define SIDES (1 + GATED)

// OpenCL C reserves the name in lower case.
#if IN_TYPE == F32
typedef float4 Quad;
#else
typedef uint2 Quad;
#endif

// Whether every quad of A, B and G is aligned, and lies all inside its row or all outside.
#define QUADS_ARE_WHOLE                                                                            \
    (LDA % 4 == 0 && LDB % 4 == 0 && K % 4 == 0 && (!B_KN || N % 4 == 0) &&                        \
     ((size_t)a | (size_t)b | (size_t)gate) % sizeof(Quad) == 0)

// The quad at `column` of `row` in a matrix of `rows` by `columns`, with zeros outside it.
INLINE Quad load_quad(const __global input *matrix, long ld, uint row, uint rows, uint column,
                      uint columns, bool whole) {
    const __global input *from = matrix + row * ld + column;
    const bool inside = row < rows && column < columns;
    if (whole)
        return inside ? *(const __global Quad *)from : (Quad)0;
    const input x = inside ? from[0] : 0;
    const input y = inside && column + 1 < columns ? from[1] : 0;
    const input z = inside && column + 2 < columns ? from[2] : 0;
    const input w = inside && column + 3 < columns ? from[3] : 0;
#if IN_TYPE == F32
    return (Quad)(x, y, z, w);
#else
    return as_uint2((ushort4)(x, y, z, w));
#endif
}

INLINE float4 widen(Quad bits) {
#if IN_TYPE == F32
    return bits;
#elif IN_TYPE == F16 && defined(__NV_CL_C_VERSION)
    // vload_half() wants an address, which could send the quad through memory.
    float x, y, z, w;
    __asm__("{.reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
            : "=f"(x), "=f"(y)
            : "r"(bits.x));
    __asm__("{.reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
            : "=f"(z), "=f"(w)
            : "r"(bits.y));
    return (float4)(x, y, z, w);
#elif IN_TYPE == F16
    return vload_half4(0, (const __private half *)&bits);
#elif defined(__ENDIAN_LITTLE__)
    return as_float4((uint4)(bits.x << 16, bits.x & 0xffff0000, bits.y << 16, bits.y & 0xffff0000));
#else
    return as_float4(convert_uint4(as_ushort4(bits)) << 16);
#endif
}

#endif
