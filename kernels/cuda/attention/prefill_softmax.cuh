// The online softmax of hopper_prefill.cu. A lane has two rows, 8 apart, and shares them with the
// other three lanes of its quad; see arch/wgmma.cuh.
#pragma once

#include "attention/prefill_scheduler.cuh"

using Scores = float[KEYS / 2];
using Weights = uint4[KEYS / 16];
using Outputs = float[HEAD_SIZE / 2];

INLINE float fast_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// Takes out the keys that this lane's rows do not see.
template <int keys> INLINE void mask(Scores &scores, const Work &work, int row, int first_key) {
    const int key = first_key + threadIdx.x % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int first = work.first_seen_by(row + half * 8) - key;
        const int last = work.last_seen_by(row + half * 8) - key;
#pragma unroll
        for (int i = 0; i < keys / 4; i++)
            if (const int at = i / 2 * 8 + i % 2; at > last || (WINDOW && at < first))
                scores[i / 2 * 4 + half * 2 + i % 2] = __int_as_float(0xff800000);
    }
}

// A weight is exp2(score - base). The base need not be a row's greatest score: any score of the row
// does, as long as no weight overflows. So a tile is first weighed on the old base, and only if its
// weights come out too large is the greatest score found, and the outputs scaled to it.
struct Softmax {
    static constexpr float LARGEST_SUM = is_same<half_type, f16> ? 0x1p15f : 0x1p24f;

    float scale; // from scores to powers of two
    float bases[2], totals[2];

    template <int keys> INLINE void raise_bases(const Scores &scores) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float greatest[2] = {scores[half * 2], scores[half * 2 + 1]};
#pragma unroll
            for (int i = 2; i < keys / 4; i++)
                greatest[i % 2] = fmaxf(greatest[i % 2], scores[i / 2 * 4 + half * 2 + i % 2]);
            float base = fmaxf(bases[half], fmaxf(greatest[0], greatest[1]) * scale);
            base = fmaxf(base, __shfl_xor_sync(~0u, base, 1));
            bases[half] = fmaxf(base, __shfl_xor_sync(~0u, base, 2));
        }
    }

    template <int keys>
    INLINE void exponentiate(const Scores &scores, Weights &weights, float (&sums)[2]) const {
        auto pair = [&](int i) {
            const float a = quick_exp2(fmaf(scores[2 * i], scale, -bases[i % 2]));
            const float b = quick_exp2(fmaf(scores[2 * i + 1], scale, -bases[i % 2]));
            sums[i % 2] = sums[i % 2] + a + b;
            return narrow_pair<half_type>(a, b);
        };
#pragma unroll
        for (int i = 0; i < keys / 16; i++)
            weights[i] = {pair(4 * i), pair(4 * i + 1), pair(4 * i + 2), pair(4 * i + 3)};
    }

    // Of a work's first tile, whose scores past `keys` are all masked.
    template <int keys> INLINE void weigh_first(const Scores &scores, Weights &weights) {
        bases[0] = bases[1] = NO_SCORE;
        totals[0] = totals[1] = 0;
        raise_bases<keys>(scores);
        exponentiate<keys>(scores, weights, totals);
#pragma unroll
        for (int i = keys / 16; i < KEYS / 16; i++)
            weights[i] = {};
    }

    INLINE void weigh(const Scores &scores, Weights &weights, Outputs &outputs) {
        float sums[2] = {-0.0f, -0.0f}; // which, unlike 0, takes no addition
        exponentiate<KEYS>(scores, weights, sums);
        if (__builtin_expect(__any_sync(~0u, fmaxf(sums[0], sums[1]) > LARGEST_SUM), false)) {
            const float old[2] = {bases[0], bases[1]};
            raise_bases<KEYS>(scores);
            const float factors[2] = {quick_exp2(old[0] - bases[0]), quick_exp2(old[1] - bases[1])};
#pragma unroll
            for (int i = 0; i < HEAD_SIZE / 2; i++)
                outputs[i] *= factors[i / 2 % 2];
            totals[0] *= factors[0], totals[1] *= factors[1];
            exponentiate<KEYS>(scores, weights, totals);
        } else {
            totals[0] += sums[0], totals[1] += sums[1];
        }
    }

    INLINE float row_total(int half) const {
        const float pair = totals[half] + __shfl_xor_sync(~0u, totals[half], 1);
        return pair + __shfl_xor_sync(~0u, pair, 2);
    }
};
