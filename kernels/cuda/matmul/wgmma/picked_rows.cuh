// Rows of A that a list picks, which spares an expert block a sorted copy of its tokens. TMA cannot
// follow a list, so the producer's three idle warps in hopper_wgmma.cu copy them to the stages.
#pragma once

#include "matmul/wgmma/scheduler.cuh"

// A kernel's argument. Without a list, A is read as usual.
struct PickedRows {
    const int *list; // for each row of the product, the row of A that it takes
    i64 stride;

    static constexpr int WARPS = 3, EACH = ceil_div(TILE_M, WARPS * 8) * 8;

    INLINE bool in_use() const {
        return CAN_PICK && list;
    }

    // A lane keeps the numbers of a few of its warp's rows, and eight lanes copy a row of a slab.
    INLINE void copy_tile(const input *a, const TileScheduler &tile, int warp, u32 ring,
                          u32 stage_bytes, Mbarrier *full, Mbarrier *empty,
                          PipelineState<STAGES> &state) const {
        const int lane = threadIdx.x % 32;
        const Span rows = tile.rows().past(warp * EACH);
        int kept[ceil_div(EACH, 32)];
#pragma unroll
        for (int i = 0; i < ceil_div(EACH, 32); i++)
            kept[i] = rows.has(i * 32 + lane) ? list[rows.first + i * 32 + lane] : -1;
#pragma unroll 1
        for (int step = 0; step < tile.steps; step++, state.advance()) {
            const int k = tile.k_of(step) + lane % 8 * 8;
            const int valid = K % SLAB ? max(0, min(K - k, 8)) : 8;
            const input *const from = a + (valid ? k : 0);
            const u32 to =
                ring + state.stage * stage_bytes + warp * EACH * 128 + swizzled(lane * 16);
            empty[state.stage].wait(state.parity ^ 1);
#pragma unroll
            for (int first = 0; first < EACH; first += 4) {
                const int row = __shfl_sync(~0u, kept[first / 32], first % 32 + lane / 8);
                cp_async_if(row >= 0, (to ^ first % 8 * 16) + first * 128,
                            from + u64(u32(row)) * u32(stride), valid * 2);
            }
            full[state.stage].arrive_after_copies();
        }
    }
};
