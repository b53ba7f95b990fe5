// From f32 sums to elements of C, as ACTIVATION, HAS_BIAS and GATED say.
#pragma once

#include "matmul/problem.cuh"

// Of one column. They are widened only when they are used, so that nothing waits for their loads.
struct Biases {
    input sum, gate;
};

// A kernel's argument; the host's copy is in src/ops/matmul/cuda/epilogue.h. No pointer has
// __restrict__, since the compiler could then move a load above the wait for the previous kernel.
struct Epilogue {
    output *c;
    const output *residual; // null when beta is 0
    const input *bias;
    i64 ldr, stride_r;
    float alpha, beta;

    // For one product of a batch, or for one group, whose rows keep their numbers in all of C.
    INLINE Epilogue of_matrix(i64 index) const {
        Epilogue moved = *this;
        moved.c += index * STRIDE_C;
        moved.bias += index * STRIDE_BIAS;
        if (BATCH_COUNT && residual)
            moved.residual += index * stride_r;
        return moved;
    }

    INLINE Epilogue from_row(i64 row) const {
        Epilogue moved = *this;
        moved.c += row * LDC;
        if (residual)
            moved.residual += row * ldr;
        return moved;
    }

    // Everything but the residual. `gate` is ignored unless GATED, and `biases` unless HAS_BIAS.
    // The roundings are spelled out, so that every path through a kernel gives the same bits.
    INLINE float activated(float sum, float gate, Biases biases) const {
        sum = scaled(sum, biases.sum);
        if (!GATED)
            return activate(sum);
        gate = scaled(gate, biases.gate);
        return ACTIVATION == 5 ? clamped_swiglu(sum, gate) : __fmul_rn(activate(gate), sum);
    }

    INLINE float scaled(float sum, input offset) const {
        return HAS_BIAS ? fmaf(alpha, sum, widen(offset)) : __fmul_rn(alpha, sum);
    }

    INLINE Biases biases_at(i64 column) const {
        if (!HAS_BIAS)
            return {};
        if (!GATED)
            return {bias[column]};
        return BIAS_INTERLEAVED ? Biases{bias[2 * column + 1], bias[2 * column]}
                                : Biases{bias[N + column], bias[column]};
    }

    INLINE float residual_at(i64 row, i64 column) const {
        return residual ? widen(residual[row * ldr + column]) : 0;
    }

    INLINE output finish(float value, float old) const {
        return narrow<output>(residual ? fmaf(beta, old, value) : value);
    }

    INLINE void store(i64 row, i64 column, float sum, float gate) const {
        c[row * LDC + column] =
            finish(activated(sum, gate, biases_at(column)), residual_at(row, column));
    }

    static INLINE float activate(float x) {
        switch (ACTIVATION) {
        case 1: return x < 0 ? 0 : x; // keeps NaN, which fmaxf would not
        case 2: return __fmul_rn(x, normal_cdf(x));
        case 3: return times_sigmoid(x, x * fmaf(0.07135481627f, x * x, 1.5957691216f));
        case 4: return times_sigmoid(x, x);
        default: return x;
        }
    }

    // A large tile has 128 copies of what follows, so none of it branches.

    // Within one unit in the last place.
    static INLINE float reciprocal(float x) {
        asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
        return x;
    }

    static INLINE float times_sigmoid(float x, float t) {
        return __fmul_rn(x, reciprocal(__fadd_rn(1, __expf(-t))));
    }

    // The comparisons keep NaN.
    static INLINE float clamped_swiglu(float up, float gate) {
        const float limit = __int_as_float(SWIGLU_LIMIT);
        gate = gate > limit ? limit : gate;
        up = fabsf(up) > limit ? copysignf(limit, up) : up;
        return __fmul_rn(times_sigmoid(gate, __fmul_rn(__int_as_float(SWIGLU_ALPHA), gate)),
                         __fadd_rn(up, 1));
    }

    // The polynomial is a minimax fit to the tail over the Gaussian, within 2e-7 of its value.
    static INLINE float normal_cdf(float x) {
        constexpr float terms[] = {0.0356750824f, -0.157204285f, 0.206355438f, -0.0536852777f,
                                   0.128562406f,  0.0999132767f, 0.120753989f, 0.119629294f};
        const float t = reciprocal(fmaf(0.3f, fabsf(x), 1));
        float ratio = terms[0];
#pragma unroll
        for (int i = 1; i < 8; i++)
            ratio = fmaf(ratio, t, terms[i]);
        const float tail = __fmul_rn(__fmul_rn(ratio, t), __expf(-0.5f * x * x));
        return x < 0 ? tail : __fsub_rn(1, tail);
    }
};
