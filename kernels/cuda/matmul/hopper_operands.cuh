// How the Hopper kernels get their operands; the host's side is src/ops/matmul/hopper/hopper.c.
#pragma once

#include "arch/tma.cuh"
#include "matmul/problem.cuh"

// A slab is as much of K as fills one swizzled row of 128 bytes.
constexpr int SLAB = A_CODES ? 128 : 64, K_SLABS = ceil_div<i64>(K, SLAB);

enum { FROZEN = 1, INPUTS_MAPPED = 2, COUNTS_SETTLED = 4 };

// TMA needs addresses and strides that are multiples of 16 bytes. Other inputs are gathered.
constexpr bool CAN_MAP = (LDA | STRIDE_A) % 8 == 0 && (W_CODES || (LDB | STRIDE_B) % 8 == 0);

INLINE bool are_mapped(int flags) {
    return A_CODES || (CAN_MAP && flags & INPUTS_MAPPED);
}

// For TMA, if the inputs are mapped. The weights have a map for each kind of box.
template <int boxes> struct Maps {
    TensorMap a, weights[boxes * MATRICES];

    INLINE void prefetch() const {
#pragma unroll
        for (const TensorMap &map : weights)
            map.prefetch();
        a.prefetch();
    }
};

// An operand with a stride from one product to the next has a layer of its map for each.
template <i64 stride, bool multicast = false>
INLINE void load_box(u32 to, const TensorMap &map, int column, int row, int product,
                     Mbarrier &barrier, u64 policy, u16 ranks = 0) {
    if (stride)
        tma_load_layer<multicast>(to, map, column, row, product, barrier, policy, ranks);
    else
        tma_load<multicast>(to, map, column, row, barrier, policy, ranks);
}

struct Inputs {
    const input *a, *weights[2];

    INLINE Inputs of_matrix(i64 index) const {
        return {a + index * STRIDE_A,
                {weights[0] + index * STRIDE_B, weights[1] + index * STRIDE_B}};
    }
};

// Has a few slabs of the weights brought to the L2. Plain addresses let this come well before TMA
// has fetched its maps.
template <int rows, int slabs, int threads>
INLINE void prefetch_weights_l2(const Inputs &inputs, u32 first_row, u32 first_k, u32 thread) {
#pragma unroll
    for (u32 done = 0; done < rows * slabs; done += threads) {
        const u32 at = done + thread;
        const u32 row = first_row + at / slabs, k = first_k + at % slabs * 64;
        if (at < rows * slabs && row < N && k < K)
#pragma unroll
            for (int i = 0; i < MATRICES; i++)
                prefetch_l2(inputs.weights[i] + i64(row) * LDB + k);
    }
}

// Builds the stage that TMA would, from any address: `a_rows` rows of A, then `width` rows of each
// weight matrix. Each of `threads` threads keeps up to `most_in_flight` pieces of 16 bytes on their
// way, in about ten registers each. A kernel that can use TMA gathers only for a misaligned
// pointer, and spends neither registers nor compile time on that.
template <int a_rows, int width, int threads, int most_in_flight>
INLINE void gather_stage(char *stage, const Inputs &inputs, int m, int first_m, int first_n,
                         int first_k) {
    constexpr int LINES = a_rows + MATRICES * width, TURNS = ceil_div(LINES, threads / 8);
    constexpr int BATCHES = CAN_MAP ? TURNS : ceil_div(TURNS, most_in_flight);
    constexpr int BATCH = ceil_div(TURNS, BATCHES), UNROLLED = CAN_MAP ? 1 : BATCHES;
    const int piece = threadIdx.x % 8, k = first_k + piece * 8;
    const int valid = K % 64 ? min(K - k, 8) : 8;
    auto line_of = [](int turn) { return turn * (threads / 8) + int(threadIdx.x % threads / 8); };
#pragma unroll UNROLLED
    for (int turn = 0; turn < TURNS; turn += BATCH) {
        UnalignedLoad loads[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const int line = line_of(turn + i) - a_rows; // of the weights, or below 0 for A
            const bool of_gate = GATED && line >= width;
            const int row = line < 0 ? first_m + a_rows + line : first_n + line - of_gate * width;
            const input *const weights = of_gate ? inputs.weights[1] : inputs.weights[0];
            const input *const from =
                line < 0 ? inputs.a + i64(row) * LDA : weights + i64(row) * LDB;
            const bool inside = line < LINES - a_rows && row < (line < 0 ? m : N);
            loads[i] = UnalignedLoad(from + k, inside ? valid : 0);
            loads[i].valid = valid; // the same mask for all, since a row outside loaded zeros
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (const int line = line_of(turn + i); line < LINES)
                *(uint4 *)(stage + swizzled(line * 128 + piece * 16)) = loads[i].get();
    }
}
