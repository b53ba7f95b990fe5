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

// `gate` is ignored unless GATED. The roundings are spelled out, so that every path through a
// kernel gives the same bits.
INLINE void store_result(const Epilogue *epilogue, long row, long column, float sum, float gate) {
#if GATED
    float value = activate(epilogue->alpha * gate) * (epilogue->alpha * sum);
#elif HAS_BIAS
    float value = activate(fma(epilogue->alpha, sum, load_input(epilogue->bias + column)));
#else
    float value = activate(epilogue->alpha * sum);
#endif
    if (epilogue->beta != 0)
        value = fma(epilogue->beta, load_output(epilogue->residual + row * epilogue->ldr + column),
                    value);
    store_output(epilogue->c + row * LDC + column, value);
}

#endif
