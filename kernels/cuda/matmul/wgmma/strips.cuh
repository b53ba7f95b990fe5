// How strips of packed weights reach the stages of hopper_wgmma.cu. In a transposed tile, each
// consumer warp owns a strip of each matrix.
//
// Behind A's tile a stage has a slab of each strip, and then the header of each slab's record. So a
// header is loaded several times, but a stage needs no other, and K can be split anywhere.
#pragma once

#include "matmul/quant_operands.cuh"
#include "matmul/wgmma/scheduler.cuh"

using StageInputs = QuantInputs;
using StageMaps = Maps<Weights::HEADER_BYTES ? 2 : 1>; // of 8-byte words, with a row for each strip

constexpr int STRIPS = WIDTH / STRIP_ROWS;
constexpr int SLAB_PIECES = SLAB / PIECE_DEPTH;
constexpr int PIECES_BYTES = STRIPS * Weights::PIECE_BYTES; // one of each of a matrix's strips
constexpr int HEADERS_BYTES = ceil_div(STRIPS * Weights::HEADER_BYTES, 128) * 128;
// The scales of quantised activations come last, if each slab has its own.
constexpr int A_SCALES_AT = MATRICES * (SLAB_PIECES * PIECES_BYTES + HEADERS_BYTES);
constexpr int A_SCALE_BYTES = A_CODES && A_SCALES == A_SCALES_GROUP ? TILE_M * 4 : 0;
constexpr int WEIGHT_BYTES = ceil_div(A_SCALES_AT + A_SCALE_BYTES, 1024) * 1024;

// From the start of a strip.
INLINE i64 header_at(u32 k) {
    return i64(k / RECORD_DEPTH) * Weights::RECORD_BYTES;
}

INLINE i64 piece_at(u32 k) {
    return header_at(k) + Weights::HEADER_BYTES +
           k % RECORD_DEPTH / PIECE_DEPTH * Weights::PIECE_BYTES;
}

// From the start of a stage's weights.
INLINE u32 piece_in_stage(int matrix, int strip, int piece = 0) {
    return (piece * MATRICES + matrix) * PIECES_BYTES + strip * Weights::PIECE_BYTES;
}

INLINE u32 header_in_stage(int matrix, int strip) {
    return SLAB_PIECES * MATRICES * PIECES_BYTES + matrix * HEADERS_BYTES +
           strip * Weights::HEADER_BYTES;
}

INLINE u32 weight_bytes(const TileScheduler &) {
    return MATRICES * STRIPS * (SLAB_PIECES * Weights::PIECE_BYTES + Weights::HEADER_BYTES) +
           A_SCALE_BYTES;
}

INLINE void tma_load_weights(u32 to, const StageMaps &maps, const TileScheduler &tile, int k,
                             Mbarrier &full, u64 policy) {
    const int strip = u32(tile.column) / STRIP_ROWS;
#pragma unroll
    for (int i = 0; i < MATRICES; i++) {
#pragma unroll
        for (int turn = 0; turn < SLAB_PIECES / CLUSTER_M; turn++) {
            const int piece = turn + tile.rank_m; // two neighbours along M load one each
            load_box<STRIDE_B, (CLUSTER_M > 1)>(
                to + piece_in_stage(i, 0, piece), maps.weights[i],
                piece_at(k) / 8 + piece * (Weights::PIECE_BYTES / 8), strip, tile.product, full,
                policy, 3 << (tile.rank - tile.rank_m));
        }
        if constexpr (Weights::HEADER_BYTES > 0)
            load_box<STRIDE_B>(to + header_in_stage(i, 0), maps.weights[MATRICES + i],
                               header_at(k) / 8, strip, tile.product, full, policy);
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

// The first of a lane's two rows of the weights.
INLINE int own_weight_row(const TileScheduler &tile, int warp) {
    return min(tile.column / STRIP_ROWS + warp, N_STRIPS - 1) * STRIP_ROWS + threadIdx.x % 32 / 4;
}

INLINE void apply_row_scales(Sums &sums, const QuantInputs &inputs, const TileScheduler &tile,
                             int warp) {
    const int first = own_weight_row(tile, warp);
#pragma unroll
    for (int matrix = 0; matrix < MATRICES * W_ROW_SCALES; matrix++) {
        const float halves[] = {inputs.row_scales[matrix][first],
                                inputs.row_scales[matrix][first + 8]};
#pragma unroll
        for (int i = 0; i < ACROSS / 2; i++)
            sums[matrix * (ACROSS / 2) + i] *= halves[i / 2 % 2];
    }
}
