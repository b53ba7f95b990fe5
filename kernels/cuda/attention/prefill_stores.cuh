// How a consumer warp of hopper_prefill.cu stores its 16 rows.
#pragma once

#include "arch/mma.cuh"
#include "attention/prefill_loads.cuh"
#include "attention/prefill_softmax.cuh"

// What follows from threadIdx is worked out once, and would hold registers through the main loop.
INLINE u32 lane_anew() {
    u32 lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane % 32;
}

// The sums over a part of the keys, as they are, for merge.cu.
INLINE void store_part(const Operands *ops, const Work &work, int warp, const Softmax &softmax,
                       const Outputs &outputs) {
    const u32 lane = lane_anew();
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const u32 row = work.first_row + warp * 16 + lane / 4 + half * 8;
        const int token = work.first_token + row / GROUP_HEADS;
        float2 *const to =
            (float2 *)part_at(ops, ops->m, token * PARTS + work.part, work.head_of(row));
        const float total = softmax.row_total(half);
        if (row < work.rows) {
#pragma unroll
            for (int i = 0; i < HEAD_SIZE / 8; i++)
                to[i * 4 + lane % 4] = {outputs[i * 4 + half * 2], outputs[i * 4 + half * 2 + 1]};
            if (lane % 4 == 0)
                to[HEAD_SIZE / 2] = {softmax.bases[half], total};
        }
        __syncwarp();
    }
}

// Through the warp's staging, a chunk of its rows at a time, so that stores fill whole lines.
INLINE void store_outputs(const Operands *ops, const Work &work, int warp, const Softmax &softmax,
                          const Outputs &outputs) {
    if (PARTS > 1 && __all_sync(~0u, work.part >= 0))
        return store_part(ops, work, warp, softmax, outputs);
    using Staging = SwizzledRows<Rows::CHUNK_BYTES / 2>;
    constexpr int LANES = Rows::CHUNK_BYTES / 16, DOWN = 32 / LANES;
    const u32 lane = lane_anew(), first_row = work.first_row + warp * 16;
    char *const staging = shared().stagings[warp];
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; half++)
        factors[half] = final_factor(ops, work.head_of(first_row + lane / 4 + half * 8),
                                     softmax.bases[half], softmax.row_total(half));
#pragma unroll
    for (int chunk = 0; chunk < Rows::ROW_BYTES / Rows::CHUNK_BYTES; chunk++) {
#pragma unroll
        for (int i = 0; i < LANES / 2; i++) {
            const float *const sums = outputs + chunk * LANES * 4 + i * 8;
            u32 pairs[4];
#pragma unroll
            for (int j = 0; j < 4; j++)
                pairs[j] = narrow_pair<half_type>(sums[2 * j] * factors[j % 2],
                                                  sums[2 * j + 1] * factors[j % 2]);
            stmatrix<false>(shared_address(staging) +
                                Staging::offset(lane % 16, i * 32 + lane / 16 * 16),
                            pairs);
        }
        __syncwarp();
#pragma unroll
        for (int top = 0; top < 16; top += DOWN) {
            const u32 row = top + lane / LANES, byte = lane % LANES * 16;
            store_if(first_row + row < work.rows,
                     (char *)(ops->out + work.offset_of(first_row + row, LDO)) +
                         chunk * Rows::CHUNK_BYTES + byte,
                     *(const uint4 *)(staging + Staging::offset(row, byte)), EVICT_NORMAL);
        }
        __syncwarp();
    }
}
