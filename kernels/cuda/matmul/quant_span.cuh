// Quantised weights times a few rows of A, with mma. No code is scaled: a group's sum is, in f32.
// So no weight is rounded.
#pragma once

#include "arch/mma.cuh"
#include "matmul/quant_operands.cuh"

// `rows` × `span` of A in a warp's registers, as mma's second operand.
template <int rows, int span> struct SpanActivations {
    using Codes = PieceCodes<input, Weights>;
    using Scales = SpanScales<Weights, span>;
    static constexpr int TILES = ceil_div(rows, 8), STEPS = span / 16;
    static constexpr int GROUP_STEPS = STEPS / Scales::GROUPS;

    // What a group's codes are too large by can leave as a multiple of the sum of its activations,
    // which saves an instruction a pair, and costs a little for each group.
    static constexpr bool BY_SUMS_OF_A =
        Weights::CODES == CODES_UNSIGNED && (Weights::GROUP >= 64 || Scales::HAS_MINIMUM);

    // A lane's sums for one strip: two rows of A for each of its halves.
    using StripSums = float[TILES][4];

    u32 pairs[TILES][STEPS * 2];
    StripSums group_sums[Scales::GROUPS];

    // fetch(row, k) gives the 8 × 32 elements from there on, as ldmatrix does.
    template <class Fetch> INLINE void load(Fetch fetch) {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
#pragma unroll
            for (int i = 0; i < STEPS * 2; i += 4) {
                const uint4 four = fetch(tile * 8, i * 8);
                pairs[tile][i] = four.x, pairs[tile][i + 1] = four.y;
                pairs[tile][i + 2] = four.z, pairs[tile][i + 3] = four.w;
            }
    }

    // Once, between load() and multiply_span().
    INLINE void add_up_groups() {
        constexpr u32 ONES = pair_of_power<input>(0);
#pragma unroll
        for (int step = 0; step < STEPS * BY_SUMS_OF_A; step++) {
#pragma unroll
            for (int i = 0; i < TILES * 4 && step % GROUP_STEPS == 0; i++)
                group_sums[step / GROUP_STEPS][i / 4][i % 4] = 0;
            multiply(group_sums[step / GROUP_STEPS], {ONES, ONES, ONES, ONES}, step);
        }
    }

    INLINE void multiply(StripSums &to, uint4 weights, int step) const {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
            mma<input>(to[tile], weights, pairs[tile][2 * step], pairs[tile][2 * step + 1]);
    }

    INLINE void multiply_span(StripSums &sums, const Codes (&codes)[span / PIECE_DEPTH],
                              const Scales &scales) const {
#pragma unroll
        for (int group = 0; group < Scales::GROUPS; group++) {
            StripSums part = {};
#pragma unroll
            for (int step = group * GROUP_STEPS; step < (group + 1) * GROUP_STEPS; step++)
                multiply(part,
                         BY_SUMS_OF_A ? codes[step / 4].fragment(step % 4,
                                                                 [](u32 pair, int) { return pair; })
                                      : centred_fragment(codes[step / 4], step % 4, scales, group),
                         step);
#pragma unroll
            for (int i = 0; i < TILES * 4; i++) {
                const int tile = i / 4, half = i / 2 % 2;
                if (rows == 1 && i % 2)
                    continue;
                float &sum = sums[tile][i % 4], product = part[tile][i % 4];
                if (BY_SUMS_OF_A) {
                    const float sum_of_a = group_sums[group][tile][i % 2];
                    product = fmaf(-scales.zero(group, half, Codes::BASE), sum_of_a, product);
                    if (Scales::HAS_MINIMUM)
                        sum = fmaf(-scales.minimum(group, half), sum_of_a, sum);
                }
                sum = fmaf(scales.scale(group, half), product, sum);
            }
        }
    }
};
