// Quantised weights times a few rows of A, with mma. No code is scaled: a group's sum is, in f32.
// So no weight is rounded.
#pragma once

#include "arch/mma.cuh"
#include "matmul/quant_operands.cuh"

// `rows` × `span` of A in a warp's registers, as mma's second operand, which about `uses` strips
// multiply.
template <int rows, int span, int uses = 4> struct SpanActivations {
    using Codes = PieceCodes<input, Weights>;
    using Scales = SpanScales<Weights, span>;
    static constexpr int TILES = ceil_div(rows, 8), STEPS = span / 16;
    static constexpr int GROUP_STEPS = STEPS / Scales::GROUPS;

    // What a group's codes are too large by can leave as a multiple of the sum of its activations,
    // which saves an instruction a pair, and costs a little for each group. But the sums take mmas,
    // each as long as eight other instructions, and enough strips must share them.
    static constexpr bool SUMS_PAY = Weights::GROUP >= 64 && uses >= 2 * TILES;
    static constexpr bool BY_SUMS_OF_A =
        Weights::CODES == CODES_UNSIGNED && (SUMS_PAY || Scales::HAS_MINIMUM);

    // Short groups save more yet if their sums start at that multiple, which takes registers.
    static constexpr bool STARTS_LOW = Scales::HAS_MINIMUM && rows > 8;
    static constexpr int QUADS = ceil_div(Scales::GROUPS, 4);

    // A lane's sums for one strip: two rows of A for each of its halves.
    using StripSums = float[TILES][4];

    u32 pairs[TILES][STEPS * 2];
    StripSums group_sums[Scales::GROUPS]; // times minus the zero point, if STARTS_LOW
    float2 quad_sums[QUADS][TILES];       // the same by four groups, as mma_tf32()'s second operand

    // Where the lane's scales start in the span.
    static INLINE u32 scales_from() {
        return 0;
    }

    // address_of(row, k) is the place of those eight elements in shared memory.
    template <class AddressOf> INLINE void load_from(AddressOf address_of) {
        const u32 lane = threadIdx.x % 32;
        load(
            [&](int row, int k) { return ldmatrix(address_of(row + lane % 8, k + lane / 8 * 8)); });
    }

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
        const u32 factor = STARTS_LOW ? Scales{}.template zero_pair<input>(0, 0) | PAIR_SIGNS
                                      : pair_of_power<input>(0);
#pragma unroll
        for (int step = 0; step < STEPS * BY_SUMS_OF_A; step++) {
#pragma unroll
            for (int i = 0; i < TILES * 4 && step % GROUP_STEPS == 0; i++)
                group_sums[step / GROUP_STEPS][i / 4][i % 4] = 0;
            multiply(group_sums[step / GROUP_STEPS], {factor, factor, factor, factor}, step);
        }
#pragma unroll
        for (int i = 0; i < QUADS * TILES * Scales::HAS_MINIMUM; i++)
            quad_sums[i / TILES][i % TILES] = split_tf32(transposed_sum(i / TILES, i % TILES));
    }

    // Lane (g, t) gets group t's sum for row g. All eight g hold the same, so each offers another.
    INLINE float transposed_sum(int quad, int tile) const {
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        float offered = 0;
#pragma unroll
        for (int i = 0; i < 2 * min(Scales::GROUPS, 4); i++)
            offered = g == i ? group_sums[quad * 4 + i / 2][tile][i % 2] : offered;
        return __shfl_sync(~0u, offered, (t * 2 + g % 2) * 4 + g / 2);
    }

    INLINE void multiply(StripSums &to, uint4 weights, int step) const {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
            mma<input>(to[tile], weights, pairs[tile][2 * step], pairs[tile][2 * step + 1]);
    }

    INLINE void multiply_span(StripSums &sums, const Codes (&codes)[span / PIECE_DEPTH],
                              const Scales &scales) const {
        if constexpr (Weights::SCALES == SCALES_E4M3)
            multiply_nvfp4(sums, codes, scales);
        else
            multiply_groups(sums, codes, scales);
        if constexpr (Scales::HAS_MINIMUM)
            subtract_minima(sums, scales);
    }

    static INLINE float total(float sum) {
        return sum;
    }

    INLINE void multiply_nvfp4(StripSums &sums, const Codes *codes, const Scales &scales) const {
        StripSums parts[2] = {}; // two chains of mmas overlap
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            multiply(parts[TILES == 1 ? step % 2 : 0],
                     nvfp4_fragment(codes[step / 4], step % 4, scales, step), step);
#pragma unroll
        for (int i = 0; i < TILES * 4; i++) {
            const float part =
                TILES == 1 ? parts[0][0][i] + parts[1][0][i] : parts[0][i / 4][i % 4];
            sums[i / 4][i % 4] = fmaf(1 << NVFP4_EXPONENT, part, sums[i / 4][i % 4]);
        }
    }

    INLINE void multiply_groups(StripSums &sums, const Codes *codes, const Scales &scales) const {
#pragma unroll
        for (int group = 0; group < Scales::GROUPS; group++) {
            StripSums part;
#pragma unroll
            for (int i = 0; i < TILES * 4; i++)
                part[i / 4][i % 4] = STARTS_LOW ? group_sums[group][i / 4][i % 4] : 0;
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
                if (BY_SUMS_OF_A && !STARTS_LOW)
                    product = fmaf(-scales.zero(group, half, Codes::BASE),
                                   group_sums[group][tile][i % 2], product);
                sum = fmaf(scales.scale(group, half), product, sum);
            }
        }
    }

    // The groups' minima times their sums of A are a small matrix product of their own.
    INLINE void subtract_minima(StripSums &sums, const Scales &scales) const {
        StripSums part = {};
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++) {
            const float upper = scales.own_minimum_code(quad, 0),
                        lower = scales.own_minimum_code(quad, 1);
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                mma_tf32(part[tile], {upper, lower, upper, lower}, quad_sums[quad][tile]);
        }
#pragma unroll
        for (int i = 0; i < TILES * 4; i += rows == 1 ? 2 : 1) {
            const float factor = scales.d[i / 2 % 2].y * (STARTS_LOW ? 1.0f / Codes::BASE : -1);
            sums[i / 4][i % 4] = fmaf(factor, part[i / 4][i % 4], sums[i / 4][i % 4]);
        }
    }
};
