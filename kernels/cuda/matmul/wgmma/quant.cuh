// Quantised weights and 16-bit activations in hopper_wgmma.cu, whose tiles are then transposed. A
// warp turns its codes into wgmma's register operand, rounded to the activations' type, half a
// stage at a time while the half before is multiplied.
#pragma once

#include "arch/wgmma.cuh"
#include "matmul/wgmma/strips.cuh"

USE_WGMMA_WIDTH(ACROSS);

// Fragments that stay in use into the next step would take registers of their own for each length
// of wgmma. Other warpgroups keep the tensor cores busy instead.
constexpr bool OVERLAP = !CUTS;

// Starts multiplying the stage at `offset` in the ring.
template <int across>
INLINE void start_stage(Sums &sums, int warp, const char *ring, u32 offset, int k,
                        bool accumulate) {
    using Scales = SpanScales<Weights, PIECE_DEPTH>;
    PieceCodes<input, Weights> codes[MATRICES];
    Scales scales[MATRICES];
#pragma unroll
    for (int i = 0; i < MATRICES; i++) {
        codes[i].load(ring + offset + A_BYTES + piece_in_stage(i, warp));
        scales[i].load(ring + offset + A_BYTES + header_in_stage(i, warp), u32(k) % RECORD_DEPTH);
    }
#pragma unroll
    for (int first = 0; first < 4; first += 2) {
        if (first)
            wgmma_wait<1>();
        uint4 fragments[2 * MATRICES];
#pragma unroll
        for (int i = 0; i < 2 * MATRICES; i++) {
            const int step = first + i / MATRICES, matrix = i % MATRICES;
            fragments[i] =
                scaled_fragment(codes[matrix], step, scales[matrix], step * Scales::GROUPS / 4);
            fence_registers(fragments[i]);
        }
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 2 * MATRICES; i++) {
            const int step = first + i / MATRICES;
            Wgmma<input, across>::from_registers(sums + i % MATRICES * (ACROSS / 2), fragments[i],
                                                 wgmma_place(ring) + offset / 16 + 2 * step,
                                                 accumulate || step);
        }
        wgmma_commit();
    }
}

INLINE void scale_rows(Sums &sums, const QuantInputs &inputs, const TileScheduler &tile, int warp) {
    apply_row_scales(sums, inputs, tile, warp);
}
