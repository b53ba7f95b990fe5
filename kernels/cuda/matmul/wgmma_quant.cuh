// Quantised weights in the stages of hopper_wgmma.cu, whose tiles are then transposed. Each
// consumer warp owns a strip of each matrix. It turns its codes into wgmma's register operand,
// rounded to the activations' type, half a stage at a time while the half before is multiplied.
//
// Behind A's tile a stage has a piece of each strip, and then the header of each piece's record. So
// a header is loaded four times, but a stage needs no other, and K can be split anywhere.
#pragma once

#include "arch/wgmma.cuh"
#include "matmul/quant_operands.cuh"
#include "matmul/wgmma_scheduler.cuh"

USE_WGMMA_WIDTH(ACROSS);

using StageInputs = QuantInputs;
using StageMaps = Maps<Weights::HEADER_BYTES ? 2 : 1>; // of 8-byte words, with a row for each strip

constexpr int STRIPS = WIDTH / STRIP_ROWS;
constexpr int PIECES_BYTES = STRIPS * Weights::PIECE_BYTES; // of one matrix
constexpr int HEADERS_BYTES = ceil_div(STRIPS * Weights::HEADER_BYTES, 128) * 128;
constexpr int WEIGHT_BYTES = ceil_div(MATRICES * (PIECES_BYTES + HEADERS_BYTES), 1024) * 1024;
constexpr bool OVERLAP = true;

// From the start of a strip.
INLINE i64 header_at(u32 k) {
    return i64(k / RECORD_DEPTH) * Weights::RECORD_BYTES;
}

INLINE i64 piece_at(u32 k) {
    return header_at(k) + Weights::HEADER_BYTES +
           k % RECORD_DEPTH / PIECE_DEPTH * Weights::PIECE_BYTES;
}

// From the start of a stage's weights.
INLINE u32 piece_in_stage(int matrix, int strip) {
    return matrix * PIECES_BYTES + strip * Weights::PIECE_BYTES;
}

INLINE u32 header_in_stage(int matrix, int strip) {
    return MATRICES * PIECES_BYTES + matrix * HEADERS_BYTES + strip * Weights::HEADER_BYTES;
}

INLINE u32 weight_bytes(const TileScheduler &) {
    return MATRICES * STRIPS * (Weights::PIECE_BYTES + Weights::HEADER_BYTES);
}

INLINE void tma_load_weights(u32 to, const StageMaps &maps, const TileScheduler &tile, int k,
                             Mbarrier &full, u64 policy) {
    const int strip = u32(tile.column) / STRIP_ROWS;
#pragma unroll
    for (int i = 0; i < MATRICES; i++) {
        tma_load(to + piece_in_stage(i, 0), maps.weights[i], piece_at(k) / 8, strip, full, policy);
        if constexpr (Weights::HEADER_BYTES > 0)
            tma_load(to + header_in_stage(i, 0), maps.weights[MATRICES + i], header_at(k) / 8,
                     strip, full, policy);
    }
}

INLINE void prefetch_first_weights(const QuantInputs &inputs, const TileScheduler &tile) {
    const int strip = tile.column / STRIP_ROWS + threadIdx.x / 32;
    const i64 at = header_at(tile.k_of(0)) + threadIdx.x % 32 * 128;
    if (strip < N_STRIPS && at < STRIP_BYTES)
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            prefetch_l2(inputs.strips[i] + strip * STRIP_BYTES + at);
}

// Only A can be misaligned. Each warp copies its own strips.
template <int in_flight>
INLINE void gather_step(char *stage, const QuantInputs &inputs, const TileScheduler &tile,
                        int step) {
    const int k = tile.k_of(step), warp = threadIdx.x / 32;
    const int strip = min(tile.column / STRIP_ROWS + warp, N_STRIPS - 1);
    auto copy = [&](u32 to, const char *from, int bytes) {
        for (int at = threadIdx.x % 32 * 16; at < bytes; at += 32 * 16)
            cp_async(shared_address(stage + A_BYTES + to + at), from + at);
    };
#pragma unroll
    for (int i = 0; i < MATRICES; i++) {
        const char *const from = inputs.strips[i] + strip * STRIP_BYTES;
        copy(piece_in_stage(i, warp), from + piece_at(k), Weights::PIECE_BYTES);
        copy(header_in_stage(i, warp), from + header_at(k), Weights::HEADER_BYTES);
    }
    cp_async_commit();
    gather_stage<TILE_M, 0, THREADS, in_flight>(stage, Inputs{inputs.a}, tile.m, tile.row, 0, k);
    cp_async_wait<0>();
}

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
            Wgmma<input, across>::from_registers(sums + i % MATRICES * (across / 2), fragments[i],
                                                 wgmma_place(ring) + offset / 16 + 2 * step,
                                                 accumulate || step);
        }
        wgmma_commit();
    }
}

INLINE void scale_rows(Sums &sums, const QuantInputs &inputs, const TileScheduler &tile, int warp) {
    const int first =
        min(tile.column / STRIP_ROWS + warp, N_STRIPS - 1) * STRIP_ROWS + threadIdx.x % 32 / 4;
#pragma unroll
    for (int matrix = 0; matrix < MATRICES * W_ROW_SCALES; matrix++) {
        const float halves[] = {inputs.row_scales[matrix][first],
                                inputs.row_scales[matrix][first + 8]};
#pragma unroll
        for (int i = 0; i < ACROSS / 2; i++)
            sums[matrix * (ACROSS / 2) + i] *= halves[i / 2 % 2];
    }
}
