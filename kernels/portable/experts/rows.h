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

// Up to 16 bytes of a row. Sizes are counted in halves, which are 16 bits.
typedef struct __attribute__((aligned(16))) bundle {
    uint32_t words[4];
} bundle;

#define HALVES(count, dtype) ((uint64_t)(count)*SIZE_OF(dtype) / 2)

// Number `index` of a row's bundles of 4 or 8 halves, with zeros past the row's `length`.
LATHE_FUNCTION bundle load_bundle(global_bytes row, unsigned index, unsigned halves,
                                  uint64_t length) {
    bundle it = {{0}};
    if ((length % halves == 0 || index < length / halves) && (size_t)row % (2 * halves) == 0) {
        if (halves == 8)
            return ((const LATHE_GLOBAL bundle *)row)[index];
        const uint2 words = ((const LATHE_GLOBAL uint2 *)row)[index];
        it.words[0] = words.x, it.words[1] = words.y;
        return it;
    }
    UNROLL for (unsigned i = 0; i < 8; i++) {
        const uint64_t at = (uint64_t)index * halves + i;
        if (i < halves && at < length)
            it.words[i / 2] |= (uint32_t)((const LATHE_GLOBAL uint16_t *)row)[at] << i % 2 * 16;
    }
    return it;
}

#define ROW_BUNDLES ((unsigned)CEIL_DIV(HALVES(X_WIDTH, IN_TYPE), 8))
#define SORTED_BUNDLES (HALVES(LD_SORTED, IN_TYPE) / 8)

LATHE_FUNCTION bundle load_x(global_bytes x, int64_t token, unsigned index) {
    return load_bundle(x + token * LD_X * SIZE_OF(IN_TYPE), index, 8, HALVES(X_WIDTH, IN_TYPE));
}
