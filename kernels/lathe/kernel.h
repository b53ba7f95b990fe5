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
 *   lathe_load_f16(pointer, index), lathe_store_f16(pointer, index, value), and the same for bf16
 *                                       on lathe_f16 and lathe_bf16 in global memory, as float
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

#endif

#ifndef lathe_dependent_wait
#define lathe_dependent_wait() ((void)0)
#define lathe_dependent_release() ((void)0)
#endif

LATHE_FUNCTION float lathe_load_bf16(LATHE_GLOBAL const lathe_bf16 *lathe_from,
                                     size_t lathe_index) {
    return lathe_bits_float((unsigned)lathe_from[lathe_index] << 16);
}

/* Rounds to nearest even, and keeps a NaN a NaN. */
LATHE_FUNCTION void lathe_store_bf16(LATHE_GLOBAL lathe_bf16 *lathe_to, size_t lathe_index,
                                     float lathe_value) {
    const unsigned lathe_bits = lathe_float_bits(lathe_value);
    const bool lathe_is_nan = (lathe_bits & 0x7fffffffu) > 0x7f800000u;
    lathe_to[lathe_index] =
        (lathe_bf16)((lathe_is_nan ? lathe_bits | 0x400000u
                                   : lathe_bits + 0x7fffu + (lathe_bits >> 16 & 1)) >>
                     16);
}

#endif
