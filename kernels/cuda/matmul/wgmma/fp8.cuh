// fp8 weights and fp8 activations in hopper_wgmma.cu. wgmma reads both from the stage as they are.
//
//   quantise_a.cu ─► codes of A ─┐                     ┌───── for each CHUNK across ─────┐
//                                ├─ TMA ─► a stage ─► 4 × wgmma ─► partial ─► × scales ─► + sums
//   pieces of the weights ───────┘         128 of K
//
//   warpgroup 0   │ wgmma │ add │ │ wgmma │ add │
//   warpgroup 1           │ wgmma │ add │ │ wgmma │ add │
//
// Tensor cores keep only about 14 bits of a sum of fp8, so each slab starts from zero and is then
// added to the f32 sums, with the scales that it alone has. A thread has registers for only a chunk
// of partial sums, and while one warpgroup adds them up, the other multiplies. Scales that cover
// all of K wait for the tile's end.
#pragma once

#include "arch/wgmma.cuh"
#include "matmul/wgmma/strips.cuh"

USE_FP8_WGMMA_WIDTH(CHUNK);

constexpr int SUM_COUNT = MATRICES * MATRIX_ACROSS / 2, CHUNK_SUMS = CHUNK / 2; // a lane's
constexpr int CHUNKS = SUM_COUNT / CHUNK_SUMS;

INLINE const float *a_scales(const QuantInputs &inputs, const TileScheduler &tile, int group) {
    const i64 rows = tile.padded_m();
    return (const float *)((const char *)inputs.a + rows * LDA) + group * rows + tile.row;
}

INLINE void load_a_scales(u32 to, const QuantInputs &inputs, const TileScheduler &tile, int step,
                          Mbarrier &full) {
    if (A_SCALE_BYTES)
        bulk_load(to + A_SCALES_AT, a_scales(inputs, tile, tile.first_step + step), A_SCALE_BYTES,
                  full, EVICT_NORMAL);
}

// Of the tile's scales of A, the one for a lane's sum `i`. Neighbouring calls share their loads.
INLINE float a_scale(const float *scales, int warp, int i) {
    if (!TRANSPOSED)
        return scales[warp * FP8_BUNDLE + fp8_row_place(threadIdx.x % 32 / 4 + i / 2 % 2 * 8)];
    const float4 four = ((const float4 *)scales)[i % (TILE_M / 2) / 8 * 4 + threadIdx.x % 4];
    return i & 4 ? (i & 1 ? four.w : four.z) : (i & 1 ? four.y : four.x);
}

INLINE float header_scale(const char *header, u32 k, int half) {
    SpanScales<Weights, SLAB> scales;
    scales.load(header, k % RECORD_DEPTH);
    return scales.scale(0, half);
}

// Of a stage's scales of the weights, the one for a lane's sum `i`.
INLINE float weight_scale(const char *weights, u32 k, int warp, int i) {
    const int strip = TRANSPOSED ? warp : i % (WIDTH / 2) / 8;
    return header_scale(weights + header_in_stage(i / (MATRIX_ACROSS / 2), strip), k, i / 2 % 2);
}

// What each of a chunk's partial sums is multiplied by. Equal ones share a register.
struct ChunkScales {
    // Such a chunk nearly always lies in one block of the weights, and one scale is a fifth faster
    // than one for each strip. Stacks, lower blocks and a tile that moved back are the exceptions.
    static constexpr bool EXPECTS_ONE = !TRANSPOSED && W_SCALES == SCALES_BLOCK &&
                                        CHUNK % 64 == 0 && 128 % CHUNK == 0 && WIDTH % CHUNK == 0;
    float factors[CHUNK_SUMS];
    bool lack_weights; // their scales, which turned out to differ

    INLINE void load(const char *weights, u32 k, int warp, int chunk) {
        const int first = chunk * CHUNK_SUMS;
        float one = weight_scale(weights, k, warp, first);
        const u32 other =
            header_in_stage(chunk * CHUNK / WIDTH, chunk * CHUNK % WIDTH / STRIP_ROWS +
                                                       threadIdx.x % (CHUNK / STRIP_ROWS));
        lack_weights = EXPECTS_ONE && __any_sync(~0u, one != header_scale(weights + other, k, 0));
        one = lack_weights ? 1 : one;
#pragma unroll
        for (int i = 0; i < CHUNK_SUMS; i++) {
            const int sum = first + i;
            factors[i] = EXPECTS_ONE ? one : weight_scale(weights, k, warp, sum);
            if (A_SCALE_BYTES)
                factors[i] *= a_scale((const float *)(weights + A_SCALES_AT), warp, sum);
        }
    }
};

INLINE void start_chunk(float *partial, u32 stage, int warp, int chunk) {
    const int first = chunk * CHUNK, own = warp / 4 * 64;
    const int row_of_a = TRANSPOSED ? first % TILE_M : own;
    const int row_of_weights = TRANSPOSED ? first / TILE_M * WIDTH + own : first;
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const WgmmaTile a = {stage + row_of_a * (128 / 16) + 2 * i, ROWS_OF_128};
        const WgmmaTile weights = {stage + (A_BYTES + piece_in_stage(0, 0, i / 2)) / 16 +
                                       row_of_weights * (64 / 16) + i % 2 * 2,
                                   ROWS_OF_64};
        Fp8Wgmma<CHUNK>::start(partial, TRANSPOSED ? weights : a, TRANSPOSED ? a : weights, i > 0);
    }
    wgmma_commit();
}

INLINE void begin_tile(Sums &sums, const QuantInputs &inputs, const TileScheduler &tile) {
#pragma unroll
    for (float &sum : sums)
        sum = 0;
    const int at = threadIdx.x * 8; // a sector each
#pragma unroll
    for (int i = 0; i < MATRICES * W_ROW_SCALES; i++)
        if (at < min(WIDTH, WEIGHT_ROWS))
            prefetch_l1(inputs.row_scales[i] + tile.column + at);
    if (A_SCALES == A_SCALES_ROW && at < TILE_M)
        prefetch_l1(a_scales(inputs, tile, 0) + at);
}

// Calls finish(stage, step) when it has done with each. All that can is done while a chunk is
// multiplied, since the other warpgroup's chunk must cover the rest.
template <class Finish>
INLINE void multiply_slabs(Sums &sums, const TileScheduler &tile, int warp, const char *ring,
                           Mbarrier *full, PipelineState<STAGES> &state, Finish finish) {
    float partial[CHUNK_SUMS];
    define_registers(partial);
    full[state.stage].wait(state.parity);
#pragma unroll 1
    for (int step = 0; step < tile.steps; step++) {
        const int stage = state.stage;
        const u32 offset = stage * (A_BYTES + WEIGHT_BYTES);
        const char *const weights = ring + offset + A_BYTES;
        state.advance();
        ChunkScales all_scales[CHUNKS];
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            fence_registers(partial);
            start_chunk(partial, wgmma_place(ring) + offset / 16, warp, chunk);
            ChunkScales &scales = all_scales[chunk];
            // As early as there are registers for them.
#pragma unroll
            for (int i = 0; i < CHUNKS * !TRANSPOSED; i++)
                if (chunk == (ChunkScales::EXPECTS_ONE ? 0 : i))
                    all_scales[i].load(weights, tile.k_of(step), warp, i);
            if (chunk + 1 == CHUNKS && step + 1 < tile.steps)
                full[state.stage].wait(state.parity);
            wgmma_wait<0>();
            fence_registers(partial);
            if (TRANSPOSED)
                scales.load(weights, tile.k_of(step), warp, chunk);
            if (scales.lack_weights)
#pragma unroll
                for (int i = 0; i < CHUNK_SUMS; i++)
                    partial[i] *=
                        weight_scale(weights, tile.k_of(step), warp, chunk * CHUNK_SUMS + i);
            auto &totals = (float(&)[CHUNK_SUMS])sums[chunk * CHUNK_SUMS];
#pragma unroll
            for (int i = 0; i < CHUNK_SUMS; i++)
                totals[i] = fmaf(partial[i], scales.factors[i], totals[i]);
            fence_registers(totals);
        }
        finish(stage, step);
    }
}

INLINE void scale_rows(Sums &sums, const QuantInputs &inputs, const TileScheduler &tile, int warp) {
    if (TRANSPOSED)
        apply_row_scales(sums, inputs, tile, warp);
#pragma unroll
    for (int i = 0; i < SUM_COUNT * W_ROW_SCALES * !TRANSPOSED; i += 4) {
        const int first = tile.column + min(i % (WIDTH / 2) * 2, WEIGHT_ROWS - 8);
        const float2 two =
            ((const float2 *)(inputs.row_scales[i / (WIDTH / 2)] + first))[threadIdx.x % 4];
        sums[i] *= two.x, sums[i + 1] *= two.y, sums[i + 2] *= two.x, sums[i + 3] *= two.y;
    }
#pragma unroll
    for (int i = 0; i < SUM_COUNT * (A_SCALES == A_SCALES_ROW); i++)
        sums[i] *= a_scale(a_scales(inputs, tile, 0), warp, i);
}
