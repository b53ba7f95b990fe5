// Whole records of a few strips times a few rows of A, all in shared memory, for one warp.
#pragma once

#include "matmul/quant_span.cuh"

constexpr int SPAN = 128;

// Pieces past K may be stale: every code is finite, and A must be 0 there. a_at(row, k) is a place
// in shared memory. Overlapping the spans hides latency, and takes more registers.
template <class Activations, bool overlaps, int count, class AddressOf>
INLINE void multiply_records(typename Activations::StripSums (&sums)[count],
                             const char (*records)[Weights::RECORD_BYTES], AddressOf a_at) {
#pragma unroll(overlaps ? RECORD_DEPTH / SPAN : 1)
    for (int k = 0; k < RECORD_DEPTH; k += SPAN) {
        Activations activations;
        activations.load_from([&](u32 row, u32 column) { return a_at(row, k + column); });
        activations.add_up_groups();
#pragma unroll
        for (int i = 0; i < count; i++) {
            typename Activations::Scales scales;
            typename Activations::Codes codes[SPAN / PIECE_DEPTH];
            scales.load(records[i], k + Activations::scales_from());
#pragma unroll
            for (int piece = 0; piece < SPAN / PIECE_DEPTH; piece++)
                codes[piece].load(records[i] + Weights::HEADER_BYTES +
                                  (k / PIECE_DEPTH + piece) * Weights::PIECE_BYTES);
            activations.multiply_span(sums[i], codes, scales);
        }
    }
}
