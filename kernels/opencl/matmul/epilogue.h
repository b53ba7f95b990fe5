// A matmul kernel's parameters, and the way from f32 sums to elements of C.
//
//   __kernel void matmul(MATMUL_PARAMETERS) {
//       MATMUL_OPERANDS(index, height);    // of a tile of rows; declares tile, a, b, gate,
//       epilogue
//       ...
//       store_result(&epilogue, row, column, sum, gate_sum);
//   }
#ifndef EPILOGUE_H
#define EPILOGUE_H

#include "matmul/element.h"
#include "matmul/row_tiles.h"

// Every argument costs the host time, so only the mode that needs these has them.
#if GROUP_COUNT
#define MODE_PARAMETERS , const __global char *counts_buffer, ulong counts_offset
#define COUNTS ((const __global int *)(counts_buffer + counts_offset))
#define RESIDUAL_STRIDE 0
#elif BATCH_COUNT
#define MODE_PARAMETERS , long stride_r
#define COUNTS 0
#define RESIDUAL_STRIDE stride_r
#else
#define MODE_PARAMETERS
#define COUNTS 0
#define RESIDUAL_STRIDE 0
#endif

// The host's side is encode_opencl_operands(). Offsets are in bytes, and unused buffers are null.
#define MATMUL_PARAMETERS                                                                          \
    const __global char *a_buffer, ulong a_offset, const __global char *b_buffer, ulong b_offset,  \
        const __global char *gate_buffer, ulong gate_offset, const __global char *bias_buffer,     \
        ulong bias_offset, const __global char *residual_buffer, ulong residual_offset,            \
        __global char *c_buffer, ulong c_offset, long ldr, int m, float alpha,                     \
        float beta MODE_PARAMETERS

#define OF_PRODUCT(type, name, stride)                                                             \
    ((type *)(name##_buffer + name##_offset) + tile.product * (long)(stride))
#define WEIGHTS_OF_PRODUCT(name)                                                                   \
    (const __global input *)OF_PRODUCT(const __global char, name,                                  \
                                       STRIDE_B *(W_CODES ? 1 : sizeof(input)))

// A launch without C is a rehearsal, which only makes the driver compile.
#define MATMUL_OPERANDS(index, height)                                                             \
    if (!c_buffer)                                                                                 \
        return;                                                                                    \
    const row_tile tile = find_row_tile(index, height, m, COUNTS);                                 \
    if (GROUP_COUNT && tile.first == tile.end)                                                     \
        return;                                                                                    \
    const __global input *const a = OF_PRODUCT(const __global input, a, STRIDE_A);                 \
    const __global input *const b = WEIGHTS_OF_PRODUCT(b), *const gate = WEIGHTS_OF_PRODUCT(gate); \
    const Epilogue epilogue = {OF_PRODUCT(__global output, c, STRIDE_C),                           \
                               OF_PRODUCT(const __global output, residual, RESIDUAL_STRIDE),       \
                               OF_PRODUCT(const __global input, bias, STRIDE_BIAS),                \
                               ldr,                                                                \
                               alpha,                                                              \
                               beta}

typedef struct {
    __global output *c;
    const __global output *residual; // never read when beta is 0
    const __global input *bias;
    long ldr;
    float alpha, beta;
} Epilogue;

INLINE float times_sigmoid(float x, float t) {
    return x / (1 + exp(-t));
}

INLINE float activate(float x) {
#if ACTIVATION == 1
    return x < 0 ? 0 : x; // keeps NaN, which fmax would not
#elif ACTIVATION == 2
    return 0.5f * x * erfc(x * -0.70710678f);
#elif ACTIVATION == 3
    return times_sigmoid(x, x * fma(0.07135481627f, x * x, 1.5957691216f));
#elif ACTIVATION == 4
    return times_sigmoid(x, x);
#else
    return x;
#endif
}

// The comparisons keep NaN.
INLINE float clamped_swiglu(float up, float gate) {
    const float limit = as_float(SWIGLU_LIMIT);
    gate = gate > limit ? limit : gate;
    up = fabs(up) > limit ? copysign(limit, up) : up;
    return times_sigmoid(gate, as_float(SWIGLU_ALPHA) * gate) * (up + 1);
}

INLINE float scaled(const Epilogue *epilogue, float sum, long bias_index) {
    return HAS_BIAS ? fma(epilogue->alpha, sum, load_input(epilogue->bias + bias_index))
                    : epilogue->alpha * sum;
}

// `gate` is ignored unless GATED. The roundings are spelled out, so that every path through a
// kernel gives the same bits.
INLINE void store_result(const Epilogue *epilogue, long row, long column, float sum, float gate) {
#if GATED
    sum = scaled(epilogue, sum, BIAS_INTERLEAVED ? 2 * column + 1 : N + column);
    gate = scaled(epilogue, gate, BIAS_INTERLEAVED ? 2 * column : column);
    float value = ACTIVATION == 5 ? clamped_swiglu(sum, gate) : activate(gate) * sum;
#else
    float value = activate(scaled(epilogue, sum, column));
#endif
    if (epilogue->beta != 0)
        value = fma(epilogue->beta, load_output(epilogue->residual + row * epilogue->ldr + column),
                    value);
    store_output(epilogue->c + row * LDC + column, value);
}

#endif
