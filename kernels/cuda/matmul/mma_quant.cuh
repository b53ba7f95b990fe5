// Quantised weights in the stages of ampere_mma.cu. A stage has whole records of each strip, or
// else one record's header and some of its pieces. Codes are in the order of mma's fragments, so a
// lane reads its own with plain loads.
#pragma once

#include "matmul/mma_warps.cuh"
#include "matmul/quant_span.cuh"

constexpr int STRIPS = WIDTH / STRIP_ROWS, RECORDS = ceil_div(TILE_K, RECORD_DEPTH);
constexpr int PIECES_BYTES = TILE_K / RECORDS / PIECE_DEPTH * Weights::PIECE_BYTES;
constexpr int RUN_BYTES = Weights::HEADER_BYTES + PIECES_BYTES;

struct WeightTile {
    char runs[STRIPS * RECORDS][RUN_BYTES];

    // `k` counts within the stage.
    INLINE const char *header(u32 strip, u32 k) const {
        return runs[strip * RECORDS + k / RECORD_DEPTH];
    }

    INLINE const char *piece(u32 strip, u32 k) const {
        return header(strip, k) + Weights::HEADER_BYTES +
               k % RECORD_DEPTH / PIECE_DEPTH * Weights::PIECE_BYTES;
    }
};

INLINE u32 column_in(u32 slot) {
    return slot;
}

// As TileCopy. A run is what a stage has of one record. The warps take the runs in turn, and zeros
// follow the end of a strip.
struct WeightCopy {
    static constexpr int CHUNKS = RUN_BYTES / 16, TURNS_A_RUN = ceil_div(CHUNKS, 32);
    static constexpr int TURNS = ceil_div(STRIPS * RECORDS, WARPS) * TURNS_A_RUN;

    WeightTile *to;
    const char *first_header;
    u32 runs;
    u32 skipped;    // the bytes of the record's pieces that earlier stages had
    int bytes_left; // of a strip
    bool in_shares, with_care;

    WeightCopy() = default;

    INLINE WeightCopy(WeightTile &to, const void *strips, i64 column, i64 k, bool wanted)
        : to(&to), runs(min(N_STRIPS - int(column / STRIP_ROWS), STRIPS) * RECORDS),
          skipped(TILE_K < RECORD_DEPTH ? u32(k) % RECORD_DEPTH / TILE_K * PIECES_BYTES : 0) {
        constexpr i64 PADDED_K = ceil_div<i64>(K, PIECE_DEPTH) * PIECE_DEPTH;
        const i64 start = u64(k) / RECORD_DEPTH * Weights::RECORD_BYTES;
        first_header = (const char *)strips + u64(column) / STRIP_ROWS * STRIP_BYTES + start;
        bytes_left = min(STRIP_BYTES - start, i64(RECORDS * Weights::RECORD_BYTES));
        in_shares = wanted & (PADDED_K % TILE_K == 0 || k <= PADDED_K - TILE_K);
        with_care = wanted & !in_shares;
    }

    // From the stage's first header in that strip.
    INLINE u32 offset_of(u32 run, u32 at) const {
        return run % RECORDS * Weights::RECORD_BYTES + at +
               (int(at) < Weights::HEADER_BYTES ? 0 : skipped);
    }

    INLINE const char *source(u32 run, u32 at) const {
        return first_header + run / RECORDS * STRIP_BYTES + offset_of(run, at);
    }

    INLINE void share(int which, int shares) const {
        const u32 warp = threadIdx.x / 32, first_at = threadIdx.x % 32 * 16;
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const u32 run = turn / TURNS_A_RUN * WARPS + warp, further = turn % TURNS_A_RUN * 512;
            const u32 start = min(further, ceil_div(Weights::HEADER_BYTES, 512) * 512);
            if (turn * shares / TURNS == which)
                cp_async_if(in_shares & (run < runs) & (first_at + further < RUN_BYTES),
                            shared_address(&to->runs[run][first_at]) + further,
                            RECORDS * RECORD_DEPTH == TILE_K
                                ? opaque(source(run, first_at)) + further
                                : opaque(source(run, first_at + start)) + (further - start));
        }
    }

    INLINE void finish() const {
        if (!with_care)
            return;
#pragma unroll 1
        for (u32 chunk = threadIdx.x; chunk < runs * CHUNKS; chunk += THREADS) {
            const u32 run = chunk / CHUNKS, at = chunk % CHUNKS * 16;
            const bool valid = int(offset_of(run, at)) < bytes_left;
            cp_async(shared_address(&to->runs[run][at]), valid ? source(run, at) : first_header,
                     valid * 16);
        }
    }
};

// With few rows of A, it is cheaper to scale a group's sums than its weights.
constexpr bool SCALES_SUMS = WARP_M <= 16;
constexpr int SPAN = !SCALES_SUMS || WARP_K % 128 ? 64 : WARP_K % 256 || WARP_M > 8 ? 128 : 256;
constexpr int SPANS = WARP_K / SPAN;

// One span of one strip, in registers.
struct SpanWeights {
    PieceCodes<input, Weights> codes[SPAN / PIECE_DEPTH];
    SpanScales<Weights, SPAN> scales;

    INLINE void load(const WeightTile &tile, u32 strip, u32 stage_k, u32 k) {
        scales.load(tile.header(strip, k),
                    ((TILE_K < RECORD_DEPTH ? stage_k : 0) + k) % RECORD_DEPTH);
#pragma unroll
        for (int i = 0; i < SPAN / PIECE_DEPTH; i++)
            codes[i].load(tile.piece(strip, k) + i * Weights::PIECE_BYTES);
    }
};

// Calls between(i, count) for each i below a count of its own, spread over its work.
template <class Between>
INLINE void multiply(Accumulators &accumulators, const TileOfA &a,
                     const WeightTile (&tiles)[MATRICES], Corner corner, u32 stage_k,
                     Between between) {
#pragma unroll
    for (int span = 0; span < SPANS; span++) {
        const u32 k = corner.k + span * SPAN;
        SpanWeights weights[UNITS];
        auto load = [&](int unit) {
            weights[unit].load(tiles[unit / WARP_STRIPS], corner.strip + unit % WARP_STRIPS,
                               stage_k, k);
        };
        if constexpr (SCALES_SUMS) {
            SpanActivations<WARP_M, SPAN> activations;
            activations.load([&](int row, int column) {
                return a.slice<WARP_M>(corner.row).four<IN_LINE>(row, k + column);
            });
            activations.add_up_groups();
#pragma unroll
            for (int unit = 0; unit < UNITS; unit++) {
                load(unit);
                between(span * UNITS + unit, SPANS * UNITS);
                activations.multiply_span(accumulators.sums[unit], weights[unit].codes,
                                          weights[unit].scales);
            }
        } else {
#pragma unroll
            for (int unit = 0; unit < UNITS; unit++)
                load(unit);
#pragma unroll
            for (int step = 0; step < 4; step++) {
                Fragments next;
                next.load_activations(a, corner.row, k + step * 16);
#pragma unroll
                for (int unit = 0; unit < UNITS; unit++)
                    next.weights[unit] =
                        scaled_fragment(weights[unit].codes[0], step, weights[unit].scales,
                                        step * weights->scales.GROUPS / 4);
                accumulators.add(next);
                between(span * 4 + step, SPANS * 4);
            }
        }
    }
}
