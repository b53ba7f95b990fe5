// A matmul kernel's parameters, and the way from f32 sums to elements of C.
//
//   __kernel void matmul(MATMUL_PARAMETERS) {
//       MATMUL_OPERANDS;    // declares a, b, gate and epilogue; m is a parameter
//       ...
//       store_result(&epilogue, row, column, sum, gate_sum);
//   }
#ifndef EPILOGUE_H
#define EPILOGUE_H

#include "matmul/element.h"

// The host's side is encode_opencl_operands(). Offsets are in bytes, and unused buffers are null.
#define MATMUL_PARAMETERS                                                                          \
    const __global char *a_buffer, ulong a_offset, const __global char *b_buffer, ulong b_offset,  \
        const __global char *gate_buffer, ulong gate_offset, const __global char *bias_buffer,     \
        ulong bias_offset, const __global char *residual_buffer, ulong residual_offset,            \
        __global char *c_buffer, ulong c_offset, long ldr, int m, float alpha, float beta

// A launch without C is a rehearsal, which only makes the driver compile.
#define MATMUL_OPERANDS                                                                            \
    if (!c_buffer)                                                                                 \
        return;                                                                                    \
    const __global input *const a = (const __global input *)(a_buffer + a_offset);                 \
    const __global input *const b = (const __global input *)(b_buffer + b_offset);                 \
    const __global input *const gate = (const __global input *)(gate_buffer + gate_offset);        \
    const Epilogue epilogue = {(__global output *)(c_buffer + c_offset),                           \
                               (const __global output *)(residual_buffer + residual_offset),       \
                               (const __global input *)(bias_buffer + bias_offset),                \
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
