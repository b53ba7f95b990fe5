/* <lathe/kernel.h>: one kernel source for CUDA and OpenCL. Every build can include it.
 *
 *   LATHE_KERNEL void scale(LATHE_GLOBAL float *x, float factor) {
 *       x[lathe_global_id(0)] *= factor;
 *   }
 *
 *   LATHE_KERNEL, LATHE_FUNCTION        before a kernel's and a helper's return type
 *   LATHE_GLOBAL, LATHE_LOCAL           what a pointer points into; LATHE_RESTRICT after its `*`
 *   LATHE_CONSTANT float t[] = {..};    a table at file scope
 *   LATHE_SHARED float tile[64];        static local memory, at a kernel's top level
 *   LATHE_LOCAL_ARG(float) scratch      a parameter for lathe_arg_local(), used like a pointer
 *   lathe_global_id(axis), lathe_global_size(axis)                 size_t
 *   lathe_local_id, lathe_local_size, lathe_group_id, lathe_group_count    unsigned
 *   lathe_barrier()                     for the block, over local and global memory
 *   lathe_atomic_add(pointer, value)    on int or unsigned; gives the old value
 *   lathe_atomic_add_f32(pointer, value)                           the same on a global float
 *   lathe_block_sum(value, scratch), lathe_block_max(value, scratch)
 *                                       of a float from every thread of the block, given to each;
 *                                       LATHE_SHARED float scratch[LATHE_BLOCK_SCRATCH] serves all
 *   lathe_load_f16(pointer, index), lathe_store_f16(pointer, index, value), and the same for bf16
 *                                       on lathe_f16 and lathe_bf16 in global memory, as float
 *   lathe_load4_f32(pointer, index), lathe_store4_f32(pointer, index, value), and for f16 and bf16
 *                                       a float4 from element `index` on, aligned to four elements
 *   lathe_dependent_wait()              with LATHE_LAUNCH_DEPENDENT, before touching memory
 *   lathe_dependent_release()           lets a dependent launch behind this one start
 *
 * The fixed-width integer types, INFINITY, NAN, and exp(), sqrt(), fmax() and so on for float are
 * there on both. Exactly one of LATHE_CUDA and LATHE_OPENCL is defined.
 *
 * Every name in here starts with lathe_ or LATHE_, so that a program's own macros reach none. */
#ifndef LATHE_KERNEL_H
#define LATHE_KERNEL_H

typedef unsigned short lathe_f16;
typedef unsigned short lathe_bf16;

/* Names that end in an underscore are private. A maximum passes over NaNs, as fmax() does. */
#define LATHE_FOLD_(a, b) (lathe_max ? LATHE_MAX_(a, b) : (a) + (b))
/* A float's bits as a bf16's: rounded to nearest even, with a NaN kept a NaN. */
#define LATHE_ROUND_BF16_(bits)                                                                    \
    ((((bits)&0x7fffffffu) > 0x7f800000u ? (bits) | 0x400000u                                      \
                                         : (bits) + 0x7fffu + ((bits) >> 16 & 1u)) >>              \
     16)

#ifdef __CUDACC__
#define LATHE_CUDA 1

#include <math.h>
#include <stdint.h>

#ifndef __CUDACC_RTC__ /* Lathe supplies these to NVRTC */
#include <sys/types.h>
typedef unsigned char uchar;
#endif

#define LATHE_KERNEL extern "C" __global__
#define LATHE_FUNCTION static __device__ __forceinline__
#define LATHE_GLOBAL
#define LATHE_LOCAL
#define LATHE_CONSTANT __constant__ const
#define LATHE_SHARED __shared__
#define LATHE_LOCAL_ARG(type) lathe_local_arg<type>

extern __shared__ __align__(16) unsigned char lathe_dynamic_shared[];

template <class lathe_type> struct lathe_local_arg {
    unsigned lathe_offset;
    __device__ operator lathe_type *() const {
        return reinterpret_cast<lathe_type *>(lathe_dynamic_shared + lathe_offset);
    }
    __device__ lathe_type *operator->() const {
        return *this;
    }
};

#define LATHE_AXIS(vector, axis) ((axis) == 0 ? (vector).x : (axis) == 1 ? (vector).y : (vector).z)
#define lathe_local_id(axis) LATHE_AXIS(threadIdx, axis)
#define lathe_local_size(axis) LATHE_AXIS(blockDim, axis)
#define lathe_group_id(axis) LATHE_AXIS(blockIdx, axis)
#define lathe_group_count(axis) LATHE_AXIS(gridDim, axis)
#define lathe_global_id(axis)                                                                      \
    ((size_t)lathe_group_id(axis) * lathe_local_size(axis) + lathe_local_id(axis))
#define lathe_global_size(axis) ((size_t)lathe_group_count(axis) * lathe_local_size(axis))
#define lathe_barrier() __syncthreads()
#define lathe_atomic_add(pointer, value) atomicAdd(pointer, value)
#define lathe_float_bits(value) __float_as_uint(value)
#define lathe_bits_float(bits) __uint_as_float(bits)

LATHE_FUNCTION float lathe_load_f16(const lathe_f16 *lathe_from, size_t lathe_index) {
    float lathe_value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(lathe_value) : "h"(lathe_from[lathe_index]));
    return lathe_value;
}

LATHE_FUNCTION void lathe_store_f16(lathe_f16 *lathe_to, size_t lathe_index, float lathe_value) {
    lathe_f16 lathe_bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(lathe_bits) : "f"(lathe_value));
    lathe_to[lathe_index] = lathe_bits;
}

#define LATHE_BLOCK_SCRATCH 32 /* a float for each warp */
#define LATHE_MAX_ fmaxf
#define lathe_atomic_add_f32(pointer, value) atomicAdd(pointer, (float)(value))

/* The functions here name no `.x`, which a program may have as a macro. */
LATHE_FUNCTION float lathe_block_fold_(float lathe_value, float *lathe_scratch, bool lathe_max) {
    unsigned lathe_id, lathe_count;
    asm("{ .reg .u32 a, b;\n"
        "mov.u32 %0, %%tid.z; mov.u32 a, %%tid.y; mov.u32 b, %%ntid.y; mad.lo.u32 %0, %0, b, a;\n"
        "mov.u32 %1, %%ntid.z; mul.lo.u32 %1, %1, b; mov.u32 a, %%tid.x; mov.u32 b, %%ntid.x;\n"
        "mad.lo.u32 %0, %0, b, a; mul.lo.u32 %1, %1, b; }"
        : "=r"(lathe_id), "=r"(lathe_count));
    /* The last warp may be short. */
    const unsigned lathe_left = lathe_count - lathe_id / 32 * 32;
    const unsigned lathe_lanes = lathe_left < 32 ? (1u << lathe_left) - 1 : ~0u;
    for (unsigned lathe_step = 16; lathe_step; lathe_step /= 2) {
        const float lathe_other = __shfl_down_sync(lathe_lanes, lathe_value, lathe_step);
        if (lathe_id + lathe_step < lathe_count)
            lathe_value = LATHE_FOLD_(lathe_value, lathe_other);
    }
    __syncthreads(); /* the call before has finished with the scratch */
    if (lathe_id % 32 == 0)
        lathe_scratch[lathe_id / 32] = lathe_value;
    __syncthreads();
    lathe_value = lathe_scratch[0];
    for (unsigned lathe_warp = 1; lathe_warp * 32 < lathe_count; lathe_warp++)
        lathe_value = LATHE_FOLD_(lathe_value, lathe_scratch[lathe_warp]);
    return lathe_value;
}

/* Four 16-bit elements move in one instruction, and are converted one by one. */
struct __align__(8) lathe_four_ {
    unsigned short lathe_items[4];
};
#define LATHE_DEFINE_FOUR_(load4, store4, load, store)                                             \
    LATHE_FUNCTION float4 load4(const unsigned short *lathe_from, size_t lathe_index) {            \
        const lathe_four_ lathe_bits =                                                             \
            *reinterpret_cast<const lathe_four_ *>(lathe_from + lathe_index);                      \
        const unsigned short *lathe_items = lathe_bits.lathe_items;                                \
        return float4{load(lathe_items, 0), load(lathe_items, 1), load(lathe_items, 2),            \
                      load(lathe_items, 3)};                                                       \
    }                                                                                              \
    LATHE_FUNCTION void store4(unsigned short *lathe_to, size_t lathe_index, float4 lathe_value) { \
        lathe_four_ lathe_bits;                                                                    \
        for (int lathe_at = 0; lathe_at < 4; lathe_at++)                                           \
            store(lathe_bits.lathe_items, lathe_at,                                                \
                  reinterpret_cast<const float *>(&lathe_value)[lathe_at]);                        \
        *reinterpret_cast<lathe_four_ *>(lathe_to + lathe_index) = lathe_bits;                     \
    }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define lathe_dependent_release() asm volatile("griddepcontrol.launch_dependents;")
/* The compiler takes __restrict__ to mean that nothing else writes the memory while the kernel
 * lives, and moves loads above the wait. So it is kept only for a program that never waits, for
 * which Lathe defines LATHE_NEVER_WAITS. */
#ifdef LATHE_NEVER_WAITS
#define LATHE_RESTRICT __restrict__
#define lathe_dependent_wait() static_assert(false, "spell lathe_dependent_wait out in the source")
#else
#define LATHE_RESTRICT
#define lathe_dependent_wait() asm volatile("griddepcontrol.wait;" ::: "memory")
#endif
#else
#define LATHE_RESTRICT __restrict__
#endif

#else
#define LATHE_OPENCL 1

typedef char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;

#define LATHE_KERNEL __kernel
#define LATHE_FUNCTION static inline __attribute__((unused))
#define LATHE_GLOBAL __global
#define LATHE_LOCAL __local
#define LATHE_CONSTANT __constant
#define LATHE_SHARED __local
#define LATHE_RESTRICT restrict
#define LATHE_LOCAL_ARG(type) __local type *

#define lathe_local_id(axis) ((unsigned)get_local_id(axis))
#define lathe_local_size(axis) ((unsigned)get_local_size(axis))
#define lathe_group_id(axis) ((unsigned)get_group_id(axis))
#define lathe_group_count(axis) ((unsigned)get_num_groups(axis))
#define lathe_global_id(axis) get_global_id(axis)
#define lathe_global_size(axis) get_global_size(axis)
#define lathe_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define lathe_atomic_add(pointer, value) atomic_add(pointer, value)
#define lathe_float_bits(value) as_uint(value)
#define lathe_bits_float(bits) as_float(bits)

LATHE_FUNCTION float lathe_load_f16(__global const lathe_f16 *lathe_from, size_t lathe_index) {
    return vload_half(lathe_index, (__global const half *)lathe_from);
}

LATHE_FUNCTION void lathe_store_f16(__global lathe_f16 *lathe_to, size_t lathe_index,
                                    float lathe_value) {
    vstore_half_rte(lathe_value, lathe_index, (__global half *)lathe_to);
}

LATHE_FUNCTION float lathe_atomic_add_f32(volatile __global float *lathe_to, float lathe_value) {
    unsigned lathe_seen = as_uint(*lathe_to), lathe_old;
    do {
        lathe_old = lathe_seen;
        lathe_seen = atomic_cmpxchg((volatile __global unsigned *)lathe_to, lathe_old,
                                    as_uint(as_float(lathe_old) + lathe_value));
    } while (lathe_seen != lathe_old);
    return as_float(lathe_old);
}

#define LATHE_BLOCK_SCRATCH 256
#define LATHE_MAX_ fmax

/* The block folds its values into the scratch, 16 threads fold that, and each thread folds those.
 */
LATHE_FUNCTION float lathe_block_fold_(float lathe_value, __local float *lathe_scratch,
                                       bool lathe_max) {
    const unsigned lathe_id =
        (lathe_local_id(2) * lathe_local_size(1) + lathe_local_id(1)) * lathe_local_size(0) +
        lathe_local_id(0);
    const unsigned lathe_count = lathe_local_size(0) * lathe_local_size(1) * lathe_local_size(2);
    barrier(CLK_LOCAL_MEM_FENCE); /* the call before has finished with the scratch */
    if (lathe_id < LATHE_BLOCK_SCRATCH)
        lathe_scratch[lathe_id] = lathe_value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (unsigned lathe_first = LATHE_BLOCK_SCRATCH; lathe_first < lathe_count;
         lathe_first += LATHE_BLOCK_SCRATCH) {
        const unsigned lathe_at = lathe_id - lathe_first;
        if (lathe_at < LATHE_BLOCK_SCRATCH)
            lathe_scratch[lathe_at] = LATHE_FOLD_(lathe_scratch[lathe_at], lathe_value);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lathe_id < 16) {
        lathe_value = lathe_scratch[lathe_id];
        for (unsigned lathe_at = lathe_id + 16;
             lathe_at < lathe_count && lathe_at < LATHE_BLOCK_SCRATCH; lathe_at += 16)
            lathe_value = LATHE_FOLD_(lathe_value, lathe_scratch[lathe_at]);
        lathe_scratch[lathe_id] = lathe_value;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    lathe_value = lathe_scratch[0];
    for (unsigned lathe_at = 1; lathe_at < lathe_count && lathe_at < 16; lathe_at++)
        lathe_value = LATHE_FOLD_(lathe_value, lathe_scratch[lathe_at]);
    return lathe_value;
}

LATHE_FUNCTION float4 lathe_load4_f16(__global const lathe_f16 *lathe_from, size_t lathe_index) {
    return vloada_half4(0, (__global const half *)(lathe_from + lathe_index));
}

LATHE_FUNCTION void lathe_store4_f16(__global lathe_f16 *lathe_to, size_t lathe_index,
                                     float4 lathe_value) {
    vstorea_half4_rte(lathe_value, 0, (__global half *)(lathe_to + lathe_index));
}

LATHE_FUNCTION float4 lathe_load4_bf16(__global const lathe_bf16 *lathe_from, size_t lathe_index) {
    return as_float4(convert_uint4(*(__global const ushort4 *)(lathe_from + lathe_index)) << 16);
}

LATHE_FUNCTION void lathe_store4_bf16(__global lathe_bf16 *lathe_to, size_t lathe_index,
                                      float4 lathe_value) {
    const uint4 lathe_bits = as_uint4(lathe_value);
    *(__global ushort4 *)(lathe_to + lathe_index) = convert_ushort4(LATHE_ROUND_BF16_(lathe_bits));
}

#endif

#ifndef lathe_dependent_wait
#define lathe_dependent_wait() ((void)0)
#define lathe_dependent_release() ((void)0)
#endif

LATHE_FUNCTION float lathe_load_bf16(LATHE_GLOBAL const lathe_bf16 *lathe_from,
                                     size_t lathe_index) {
    return lathe_bits_float((unsigned)lathe_from[lathe_index] << 16);
}

LATHE_FUNCTION void lathe_store_bf16(LATHE_GLOBAL lathe_bf16 *lathe_to, size_t lathe_index,
                                     float lathe_value) {
    const unsigned lathe_bits = lathe_float_bits(lathe_value);
    lathe_to[lathe_index] = (lathe_bf16)LATHE_ROUND_BF16_(lathe_bits);
}

#ifdef LATHE_CUDA
LATHE_DEFINE_FOUR_(lathe_load4_f16, lathe_store4_f16, lathe_load_f16, lathe_store_f16)
LATHE_DEFINE_FOUR_(lathe_load4_bf16, lathe_store4_bf16, lathe_load_bf16, lathe_store_bf16)
#endif

LATHE_FUNCTION float4 lathe_load4_f32(LATHE_GLOBAL const float *lathe_from, size_t lathe_index) {
    return *(LATHE_GLOBAL const float4 *)(lathe_from + lathe_index);
}

LATHE_FUNCTION void lathe_store4_f32(LATHE_GLOBAL float *lathe_to, size_t lathe_index,
                                     float4 lathe_value) {
    *(LATHE_GLOBAL float4 *)(lathe_to + lathe_index) = lathe_value;
}

#define lathe_block_sum(value, scratch) lathe_block_fold_(value, scratch, false)
#define lathe_block_max(value, scratch) lathe_block_fold_(value, scratch, true)

#endif
