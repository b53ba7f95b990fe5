// Quantised weights and 16-bit activations in hopper_wgmma.cu, whose tiles are then transposed. A
// warp turns its codes into wgmma's register operand, rounded to the activations' type, a stage
// or half of one at a time, while the one before is multiplied.
#pragma once

#include "arch/wgmma.cuh"
#include "matmul/wgmma/strips.cuh"

USE_WGMMA_WIDTH(ACROSS);

// Fragments that stay in use into the next step would take registers of their own for each length
// of wgmma. Other warpgroups keep the tensor cores busy instead.
constexpr bool OVERLAP = !CUTS;

// Steps of 16 that are decoded together. Each batch of wgmmas costs a fence and a wait, so one
// matrix takes a whole stage where two other warpgroups cover its decoding. With OVERLAP that would
// overwrite the fragments that the last batch still reads, and the assembler does not always warn
// of that.
constexpr int AT_ONCE = !OVERLAP && !GATED && WARPGROUPS == 3 ? 4 : 2;

using Scales = SpanScales<Weights, PIECE_DEPTH>;

// A K-quant's scales take nearly as long to decode as its codes, and the four lanes of a quad need
// the same ones. So each lane decodes those of one piece of a record, and keeps them for the
// others.
struct KeptScales {
    static constexpr bool IN_USE = is_same<input, bf16> && is_k_quant(Weights::IT);

    Scaling own[MATRICES][Scales::GROUPS];

    INLINE void decode(const char *weights, int warp) {
#pragma unroll
        for (int i = 0; i < MATRICES; i++) {
            Scales scales;
            scales.load(weights + header_in_stage(i, warp), threadIdx.x % 4 * PIECE_DEPTH);
#pragma unroll
            for (int group = 0; group < Scales::GROUPS; group++)
                own[i][group] = scaling_of<input>(scales, group);
        }
    }

    INLINE Scaling of(int matrix, int group, u32 k) const {
        auto from_keeper = [=](u32 kept) { return __shfl_sync(~0u, kept, k / PIECE_DEPTH, 4); };
        const Scaling &it = own[matrix][group];
        return {from_keeper(it.scales), Scales::HAS_MINIMUM ? from_keeper(it.offsets) : 0};
    }
};

// Starts multiplying the stage at `offset` in the ring. It `follows` unless it is a tile's first.
template <int across>
INLINE void start_stage(Sums &sums, int warp, const char *ring, u32 offset, u32 k, bool follows,
                        KeptScales &kept) {
    const char *const weights = ring + offset + A_BYTES;
    if (kept.IN_USE && (!follows || k % RECORD_DEPTH == 0))
        kept.decode(weights, warp);
    PieceCodes<input, Weights> codes[MATRICES];
    Scales scales[MATRICES];
    Scaling scalings[MATRICES][Scales::GROUPS];
#pragma unroll
    for (int i = 0; i < MATRICES; i++) {
        codes[i].load(weights + piece_in_stage(i, warp));
        scales[i].load(weights + header_in_stage(i, warp), k % RECORD_DEPTH);
#pragma unroll
        for (int group = 0; group < Scales::GROUPS; group++)
            scalings[i][group] =
                kept.IN_USE ? kept.of(i, group, k) : scaling_of<input>(scales[i], group);
    }
#pragma unroll
    for (int first = 0; first < 4; first += AT_ONCE) {
        if (first)
            wgmma_wait<1>();
        uint4 fragments[AT_ONCE * MATRICES];
#pragma unroll
        for (int i = 0; i < AT_ONCE * MATRICES; i++) {
            const int step = first + i / MATRICES, matrix = i % MATRICES;
            const int group = step * Scales::GROUPS / 4;
            fragments[i] = scaled_fragment(codes[matrix], step, scales[matrix], group,
                                           scalings[matrix][group]);
            fence_registers(fragments[i]);
        }
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < AT_ONCE * MATRICES; i++) {
            const int step = first + i / MATRICES;
            Wgmma<input, across>::from_registers(sums + i % MATRICES * (ACROSS / 2), fragments[i],
                                                 wgmma_place(ring) + offset / 16 + 2 * step,
                                                 follows || step);
        }
        wgmma_commit();
    }
}

INLINE void scale_rows(Sums &sums, const QuantInputs &inputs, const TileScheduler &tile, int warp) {
    apply_row_scales(sums, inputs, tile, warp);
}
