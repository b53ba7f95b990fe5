// The RMS norm or, with CENTRED, the layer norm. A block has a row. Places are in bytes, and an
// operand that a run lacks is null.
#include "rows/share.h"

// s = x + residual, and 0 past the row's end.
LATHE_FUNCTION void load_sum(float *s, global_bytes x, global_bytes residual, const team *it,
                             unsigned span) {
    raw_share first, second;
    load_share(&first, IN_TYPE, x, it, span);
    if (residual) {
        load_share(&second, RESIDUAL_TYPE, residual, it, span);
        EACH_ELEMENT s[i] = widen(&first, IN_TYPE, i) + widen(&second, RESIDUAL_TYPE, i);
    } else {
        EACH_ELEMENT s[i] = widen(&first, IN_TYPE, i);
    }
}

// A layer's weights have left the L2 since its last step. The L2 is coherent, so they can be called
// for even if the previous kernel is still writing them.
LATHE_FUNCTION void prefetch_vector(global_bytes vector, const team *it) {
#ifdef LATHE_CUDA
    if (vector && it->row == 0)
        ROLLED for (size_t at = it->thread * 64; at < (size_t)N * SIZE_OF(WEIGHT_TYPE);
                    at += THREADS * 64) asm volatile("prefetch.global.L2 [%0];" ::"l"(vector + at));
#endif
}

TEAM_KERNEL void normalise(LATHE_GLOBAL uint8_t *y, uint64_t y_at, global_bytes x, uint64_t x_at,
                           global_bytes weight, uint64_t weight_at, global_bytes bias,
                           uint64_t bias_at, global_bytes residual, uint64_t residual_at,
                           LATHE_GLOBAL uint8_t *sum, uint64_t sum_at, float epsilon) {
    LATHE_SHARED team_memory memory;
    lathe_dependent_release();
    if (!y) // a rehearsal
        return;
    team it = team_join(&memory);
    const uint64_t row = it.row, residual_row = row * LDR * SIZE_OF(RESIDUAL_TYPE);
    x += x_at + row * LDX * SIZE_OF(IN_TYPE);
    y += y_at + row * LDY * SIZE_OF(OUT_TYPE);
    residual += residual ? residual_at + residual_row : 0;
    sum += sum ? sum_at + residual_row : 0;
    weight += weight_at, bias += bias_at;
    prefetch_vector(weight, &it);
    prefetch_vector(bias, &it);
    lathe_dependent_wait();

    float s[SHARE];
    raw_share weights = {{0}}, biases;
    if (SPANS == 1 && weight)
        load_share(&weights, WEIGHT_TYPE, weight, &it, 0);
    if (SPANS == 1)
        load_sum(s, x, residual, &it, 0);

    // The mean has a pass of its own, or a large one would drown the variance.
    float mean = 0, squares = 0;
#if CENTRED
    EACH_SPAN {
        if (SPANS > 1)
            load_sum(s, x, residual, &it, span);
        float part = 0;
        EACH_ELEMENT part += s[i];
        mean += part;
    }
    mean = team_sum(&it, mean) / N;
#endif
    EACH_SPAN {
        if (SPANS > 1)
            load_sum(s, x, residual, &it, span);
        float parts[4] = {0, 0, 0, 0};
        EACH_ELEMENT if (!CENTRED || is_in_row(&it, span, i)) {
            parts[i % 4] = fma(s[i] - mean, s[i] - mean, parts[i % 4]);
        }
        squares += (parts[0] + parts[1]) + (parts[2] + parts[3]);
    }
    const float scale = rsqrt(fma(team_sum(&it, squares), 1.0f / N, epsilon));

    EACH_SPAN {
        if (SPANS > 1 && weight)
            load_share(&weights, WEIGHT_TYPE, weight, &it, span);
        if (SPANS > 1)
            load_sum(s, x, residual, &it, span);
        if (sum)
            store_share(s, RESIDUAL_TYPE, sum, &it, span);
        EACH_ELEMENT s[i] = (s[i] - mean) * scale * (weight ? widen(&weights, WEIGHT_TYPE, i) : 1);
        if (bias) {
            load_share(&biases, WEIGHT_TYPE, bias, &it, span);
            EACH_ELEMENT s[i] += widen(&biases, WEIGHT_TYPE, i);
        }
        store_share(s, OUT_TYPE, y, &it, span);
    }
}
