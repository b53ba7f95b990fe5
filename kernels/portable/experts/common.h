// What the kernels around the grouped products share. Their memory comes as a buffer and an offset
// in bytes, and a launch without buffers is a rehearsal.
#pragma once

#include "formats/decode.h"

#define UNROLL _Pragma("unroll")
#define CEIL_DIV(value, step) (((value) + (step)-1) / (step))
#define SIZE_OF(dtype) ((dtype) == SCALES_F32 ? 4 : 2)

#define PLACE(name) LATHE_GLOBAL uint8_t *name##_buffer, uint64_t name##_at
#define AS(type, name) ((LATHE_GLOBAL type *)(name##_buffer + name##_at))

#ifdef LATHE_CUDA
#define AT_MOST(threads) __launch_bounds__(threads, 1024 / (threads)) // allows 64 registers
#define ALIGNED(pointer) ((global_bytes)__builtin_assume_aligned(pointer, 16))
#define END_FOR_POCL
#else
#define AT_MOST(threads)
#define ALIGNED(pointer) (pointer)
#define END_FOR_POCL lathe_barrier() // see matmul/packed_fma.h
#endif

// ROUTING's values.
#define SOFTMAX 0
#define SIGMOID 1
#define GIVEN 2
#define UNWEIGHTED 3

// The place among the sorted rows of a pair that names no expert.
#define NOWHERE (-1)

LATHE_FUNCTION bool is_expert(int32_t number) {
    return (uint32_t)number < EXPERTS;
}
