// Instructions of sm_80 and later that CUDA C++ has no words for. Shared memory is named by its
// 32-bit address.
#pragma once

#include "matmul/element.cuh"

#if IN_TYPE == 2
#define PTX_INPUT "f16"
#else
#define PTX_INPUT "bf16"
#endif

constexpr int MATRICES = GATED ? 2 : 1; // of weights

INLINE u32 shared_address(const void *pointer) {
    return u32(__cvta_generic_to_shared(pointer));
}

// Returns when the previous kernel has ended and its writes can be seen.
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has said this, or has ended.
INLINE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A barrier for the block's first `threads` threads.
template <int threads> INLINE void sync_first() {
    asm volatile("bar.sync 1, %0;" ::"n"(threads) : "memory");
}

// sums[16×8] += a[16×16] · b[8×16]ᵀ, spread over a warp.
INLINE void mma(float (&sums)[4], uint4 a, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32." PTX_INPUT "." PTX_INPUT ".f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// Four 8 × 8 matrices, as mma wants them. Each lane gives the address of one of their 32 rows.
template <bool transposed = false> INLINE uint4 load_matrices(u32 row) {
    uint4 q;
    if (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(q.x), "=r"(q.y), "=r"(q.z), "=r"(q.w)
                     : "r"(row)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(q.x), "=r"(q.y), "=r"(q.z), "=r"(q.w)
                     : "r"(row)
                     : "memory");
    return q;
}

// Copies 16 aligned bytes in the background, of which those past `valid_bytes` become zero.
INLINE void copy_async(u32 to, const void *from, u32 valid_bytes = 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(valid_bytes)
                 : "memory");
}

INLINE void commit_async_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int groups_left> INLINE void await_async_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(groups_left) : "memory");
}

// Eight 16-bit elements from any address, of which those past `valid` become zero.
INLINE uint4 gather8(const input *from, int valid = 8) {
    u32 words[4] = {};
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (i < valid)
            words[i / 2] |= u32(from[i].bits) << i % 2 * 16;
    return {words[0], words[1], words[2], words[3]};
}

INLINE bool is_aligned(const void *pointer) {
    return u64(pointer) % 16 == 0;
}
