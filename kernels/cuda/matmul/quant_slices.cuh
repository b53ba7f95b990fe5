// What quant_span.cuh does, for up to four rows and short groups, whose scales would cost nearly as
// much as their codes. Those rows fill few of mma's eight columns, so the span is cut into slices,
// and each slice has columns of its own that are 0 in the others' steps:
//
//                 steps of K ─►                     lane % 4
//   columns 0 1 │ a a a a │ 0 0 0 0 │ 0 0 0 0 │ ...    0
//           2 3 │ 0 0 0 0 │ a a a a │ 0 0 0 0 │        1
//           4 5 │ 0 0 0 0 │ 0 0 0 0 │ a a a a │        2
//
// A lane then holds the sums of one slice, and needs only that slice's scales.
#pragma once

#include "arch/mma.cuh"
#include "matmul/quant_operands.cuh"

template <int rows, int span> struct SlicedActivations {
    static constexpr int COLUMNS = rows == 4 ? 4 : 2, SLICE = span * COLUMNS / 8; // of a slice
    using Codes = PieceCodes<input, Weights>;
    using Scales = SpanScales<Weights, SLICE>;
    using StripSums = float[1][4];
    static constexpr int STEPS = SLICE / 16, GROUP_STEPS = STEPS / Scales::GROUPS;
    static constexpr bool HAS_ZERO = Weights::CODES == CODES_UNSIGNED;

    u32 pairs[STEPS * 2]; // of the slice whose column this lane gives to mma
    float group_sums[Scales::GROUPS][4];

    // Where the lane's scales start in the span.
    static INLINE u32 scales_from() {
        return threadIdx.x % 4 * 2 / COLUMNS * SLICE;
    }

    template <class AddressOf> INLINE void load_from(AddressOf address_of) {
        const u32 lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < STEPS * 2; i += 4) {
            const uint4 four = ldmatrix(
                address_of(lane % COLUMNS, lane % 8 / COLUMNS * SLICE + (i + lane / 8) * 8));
            pairs[i] = four.x, pairs[i + 1] = four.y, pairs[i + 2] = four.z, pairs[i + 3] = four.w;
        }
    }

    // The zero points and the minima leave as multiples of these.
    INLINE void add_up_groups() {
        constexpr u32 ONES = pair_of_power<input>(0);
#pragma unroll
        for (int step = 0; step < STEPS * HAS_ZERO; step++) {
#pragma unroll
            for (int i = 0; i < 4 && step % GROUP_STEPS == 0; i++)
                group_sums[step / GROUP_STEPS][i] = 0;
            mma<input>(group_sums[step / GROUP_STEPS], {ONES, ONES, ONES, ONES}, pairs[2 * step],
                       pairs[2 * step + 1]);
        }
    }

    INLINE void multiply_span(StripSums &sums, const Codes (&codes)[span / PIECE_DEPTH],
                              const Scales &scales) const {
        float parts[Scales::GROUPS][4] = {};
#pragma unroll
        for (int step = 0; step < span / 16; step++) {
            const int own = step % STEPS;
            const bool is_own = threadIdx.x % 32 / 4 / COLUMNS == step / STEPS;
            mma<input>(parts[own / GROUP_STEPS],
                       codes[step / 4].fragment(step % 4, [](u32 pair, int) { return pair; }),
                       is_own ? pairs[2 * own] : 0, is_own ? pairs[2 * own + 1] : 0);
        }
#pragma unroll
        for (int i = 0; i < Scales::GROUPS * 4; i += rows == 1 ? 2 : 1) {
            const int group = i / 4, half = i / 2 % 2;
            float &sum = sums[0][i % 4], product = parts[group][i % 4];
            if (HAS_ZERO)
                product =
                    fmaf(-scales.zero(group, half, Codes::BASE), group_sums[group][i % 2], product);
            sum = fmaf(scales.scale(group, half), product, sum);
            if (Scales::HAS_MINIMUM)
                sum = fmaf(-scales.minimum(group, half), group_sums[group][i % 2], sum);
        }
    }

    // Adds up the slices.
    static INLINE float total(float sum) {
#pragma unroll
        for (int distance = COLUMNS / 2; distance < 4; distance *= 2)
            sum += __shfl_xor_sync(~0u, sum, distance);
        return sum;
    }
};
