// A warp's tensor-core instruction, and the moves of its fragments from and to shared memory.
#pragma once

#include "arch/memory.cuh"

// sums[16×8] += a[16×16] · b[8×16]ᵀ.
template <class T> INLINE void mma(float (&sums)[4], uint4 a, u32 b0, u32 b1) {
#define MMA(type)                                                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
    FOR_16_BIT_TYPE(T, MMA);
#undef MMA
}

// sums[16×8] += a[16×8] · b[8×8]ᵀ, of which only the first 11 bits of each float count.
INLINE void mma_tf32(float (&sums)[4], float4 a, float2 b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)),
          "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
}

// Two floats for mma_tf32(), whose sum has 22 bits of x.
INLINE float2 split_tf32(float x) {
    const float high = __uint_as_float(__float_as_uint(x) & 0xffffe000);
    return {high, x - high};
}

// Four 8 × 8 matrices, as mma wants them. Each lane gives the address of one of their 32 rows.
template <bool transposed = false> INLINE uint4 ldmatrix(u32 row) {
    uint4 four;
#define LDMATRIX(form)                                                                             \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];"           \
                 : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)                          \
                 : "r"(row)                                                                        \
                 : "memory")
    if (transposed)
        LDMATRIX(".trans");
    else
        LDMATRIX("");
#undef LDMATRIX
    return four;
}

// The reverse, for sm_90.
template <bool transposed> INLINE void stmatrix(u32 row, const u32 *four) {
#define STMATRIX(form)                                                                             \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" form                                              \
                 ".shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row),                                    \
                 "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3])                            \
                 : "memory")
    if (transposed)
        STMATRIX(".trans");
    else
        STMATRIX("");
#undef STMATRIX
}

// Of an 8 × 8 matrix that a warp holds as ldmatrix leaves it.
INLINE u32 transpose(u32 pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}
