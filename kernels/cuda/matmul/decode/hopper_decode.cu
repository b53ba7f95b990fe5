// Small M on Hopper: a memory problem, won by never letting the memory rest between calls.
//
//                          the previous kernel ends
//   producer warp   TMA: first weights |
//   consumer warp   . . . . . . . wait | TMA: A ─► mma, refill ─► mma, refill ─► add up ─► store
//   the next kernel's producer warp                          launch_dependents() | TMA: ...
//
// A block owns ROWS rows of the weights. Its WARPS consumer warps take slabs of K in turn, each
// through a ring of its own, STAGES deep, which it refills itself. Under programmatic dependent
// launch the next kernel's block moves in when this one ends, or beside it if BLOCKS_PER_SM is 2.
// Its producer warp fills the rings with frozen weights while this kernel adds up, stores and ends.
// When N is small, the SPLIT blocks of a cluster divide K.
//
// The next kernel is launched LEAD slabs before the end. The producer keeps WINDOW stages on their
// way (0: all), then has AHEAD more slabs brought to the L2. M_ROWS is the largest M, rounded up to
// 8, 16 or 32. With a fused norm, A comes from normed_rows.cuh and not through the rings.
#include "arch/mma.cuh"
#include "matmul/decode/normed_rows.cuh"
#include "matmul/decode/outputs.cuh"
#include "matmul/hopper_operands.cuh"

constexpr int GROUPS = MATRICES * ROWS / 8, M_TILES = ceil_div(M_ROWS, 16);
constexpr int A_ROWS = NORM_ROWS ? 0 : M_ROWS; // in a stage
constexpr int A_BYTES = A_ROWS * 128, WEIGHT_BYTES = MATRICES * ROWS * 128;
constexpr int STAGE_BYTES = A_BYTES + WEIGHT_BYTES, RING_BYTES = STAGES * STAGE_BYTES;

using Outputs = DecodeOutputs<ROWS>;

struct Shared {
    char rings[WARPS][RING_BYTES];
    Mbarrier full[WARPS][STAGES];
    Mbarrier head[STAGES]; // the producer's loads, a stage of every ring at a time
    Mbarrier previous_ended, delivered;
};

extern __shared__ __align__(1024) char memory[];

INLINE Shared &shared() {
    return *(Shared *)memory;
}

INLINE NormedRows &normed() {
    return NormedRows::behind<Shared, Outputs::Delivery>(memory);
}

// This block's part of the problem.
struct Share {
    int rank = blockIdx.x % SPLIT;
    int first_row = blockIdx.x / SPLIT * ROWS;
    int first_slab = K_SLABS * rank / SPLIT;
    int slabs = K_SLABS * (rank + 1) / SPLIT - first_slab;
    // Rows whose length is a power of two would otherwise all ask the same memory channels at once.
    int start = blockIdx.x / SPLIT * WARPS % slabs;

    INLINE int k_of(int slab) const {
        slab += start;
        return (first_slab + slab - (slab < slabs ? 0 : slabs)) * 64;
    }
};

INLINE void load_weights(const Maps<1> &maps, const Share &share, int slab, char *stage,
                         Mbarrier &barrier) {
#pragma unroll
    for (int i = 0; i < MATRICES; i++)
        tma_load(shared_address(stage + A_BYTES + i * ROWS * 128), maps.weights[i],
                 share.k_of(slab), share.first_row, barrier, EVICT_FIRST);
}

INLINE void prefetch_weights(const Maps<1> &maps, const Share &share, int from, int to) {
#pragma unroll 1
    for (int slab = from; slab < min(to, share.slabs); slab++)
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            tma_prefetch(maps.weights[i], share.k_of(slab), share.first_row, EVICT_FIRST);
}

// A kernel ends only when all that its SM asked for earlier has come, so one burst of loads would
// hold the previous kernel up, and then leave the memory idle. The producer spreads them out
// for as long as that kernel runs.
INLINE void produce(const Maps<1> &maps, const Share &share, bool frozen) {
    auto is_early = [] { return !shared().previous_ended.has_completed(0); };
    auto keep_pace = [&](int stage) {
        if (frozen && WINDOW > 0 && stage >= WINDOW)
            while (!shared().head[stage - WINDOW].has_completed(0) && is_early())
                continue;
    };
    if (!frozen)
        grid_dependency_wait();
#pragma unroll 1
    for (int stage = 0; stage < STAGES && stage * WARPS < share.slabs; stage++) {
        const int rings = min(WARPS, share.slabs - stage * WARPS);
        keep_pace(stage);
        shared().head[stage].arrive_expecting(rings * WEIGHT_BYTES);
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++)
            if (warp < rings)
                load_weights(maps, share, stage * WARPS + warp,
                             shared().rings[warp] + stage * STAGE_BYTES, shared().head[stage]);
    }
    if (frozen && AHEAD > 0 && share.slabs > STAGES * WARPS) {
        keep_pace(STAGES);
        if (is_early())
            prefetch_weights(maps, share, STAGES * WARPS, STAGES * WARPS + AHEAD);
    }
}

using Sums = float[M_TILES][GROUPS][4];

INLINE void multiply_stage(const char *stage, int k, Sums &sums) {
    const int lane = threadIdx.x % 32;
    auto piece = [&](int row, int column) {
        return ldmatrix(shared_address(stage) + row * 128 + (column ^ lane % 8) * 16);
    };
#pragma unroll
    for (int half = 0; half < 8; half += 4) { // counted in runs of eight elements
        uint4 a[M_TILES][2];
        if (M_ROWS == 8) {
            const uint4 top = NORM_ROWS
                                  ? ldmatrix(normed().address(lane, k + (half + lane / 8) * 8))
                                  : piece(lane % 8, half + lane / 8);
            a[0][0] = {top.x, 0, top.y, 0}, a[0][1] = {top.z, 0, top.w, 0};
        } else {
#pragma unroll
            for (int i = 0; i < M_TILES * 2; i++)
                a[i / 2][i % 2] = piece(i / 2 * 16 + lane % 16, half + i % 2 * 2 + lane / 16);
        }
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const uint4 b = piece(A_ROWS + group * 8 + lane % 8, half + lane / 8);
#pragma unroll
            for (int tile = 0; tile < M_TILES; tile++) {
                mma<input>(sums[tile][group], a[tile][0], b.x, b.y);
                mma<input>(sums[tile][group], a[tile][1], b.z, b.w);
            }
        }
    }
}

INLINE void load_a(const Maps<1> &maps, const Share &share, int slab, char *stage,
                   Mbarrier &barrier) {
    if (A_BYTES)
        tma_load(shared_address(stage), maps.a, share.k_of(slab), 0, barrier, EVICT_NORMAL);
}

INLINE void start_ring(const Maps<1> &maps, const Share &share, int warp) {
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++)
        if (const int slab = stage * WARPS + warp; slab < share.slabs) {
            Mbarrier &full = shared().full[warp][stage];
            full.arrive_expecting(A_BYTES);
            load_a(maps, share, slab, shared().rings[warp] + stage * STAGE_BYTES, full);
        }
}

INLINE void multiply_from_ring(const Maps<1> &maps, const Share &share, int warp, Sums &sums) {
    PipelineState<STAGES> state;
#pragma unroll 1
    for (int slab = warp; slab < share.slabs; slab += WARPS, state.advance()) {
        char *const stage = shared().rings[warp] + state.stage * STAGE_BYTES;
        Mbarrier &full = shared().full[warp][state.stage];
        if (slab + LEAD >= share.slabs)
            launch_dependents();
        if (slab < STAGES * WARPS)
            shared().head[state.stage].wait(0);
        full.wait(state.parity);
        multiply_stage(stage, share.k_of(slab), sums);
        if (const int next = slab + STAGES * WARPS; next < share.slabs) {
            fence_async_proxy();
            __syncwarp();
            if (elect_one()) {
                full.arrive_expecting(STAGE_BYTES);
                load_weights(maps, share, next, stage, full);
                load_a(maps, share, next, stage, full);
            }
        }
        __syncwarp();
    }
}

// For operands that TMA cannot address: the same sums, with slabs that the warp gathers.
INLINE void multiply_gathered(const Inputs &inputs, const Share &share, int warp, int m,
                              Sums &sums) {
#pragma unroll 1
    for (int slab = warp; slab < share.slabs; slab += WARPS) {
        if (slab + LEAD >= share.slabs)
            launch_dependents();
        if (!CAN_MAP && AHEAD > 0 && slab + AHEAD < share.slabs)
            prefetch_weights_l2<ROWS, 1, 32>(inputs, share.first_row, share.k_of(slab + AHEAD),
                                             threadIdx.x % 32);
        gather_stage<A_ROWS, ROWS, 32, BLOCKS_PER_SM == 1 ? 12 : 6>(
            shared().rings[warp], inputs, m, 0, share.first_row, share.k_of(slab));
        __syncwarp();
        multiply_stage(shared().rings[warp], share.k_of(slab), sums);
        __syncwarp();
    }
}

// Adds up the warps' sums, which each leaves in its own ring.
INLINE void add_warps(const Sums &sums, int warp, Outputs &outputs) {
    using Parts = float[M_ROWS][(GROUPS | 1) * 8]; // odd, which keeps rows apart in the banks
    static_assert(sizeof(Parts) <= STAGE_BYTES);
    auto parts = [](int warp) -> Parts & { return *(Parts *)shared().rings[warp]; };
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int group = 0; group < GROUPS; group++)
#pragma unroll
        for (int row = 0; row < M_ROWS; row += 8) {
            const float *pair = sums[row / 16][group] + row % 16 / 4;
            *(float2 *)&parts(warp)[row + lane / 4][group * 8 + lane % 4 * 2] = {pair[0], pair[1]};
        }
    outputs.add_warps(parts);
}

extern "C" __global__ void __launch_bounds__(THREADS + 32, BLOCKS_PER_SM)
    matmul(const __grid_constant__ Maps<1> maps, Inputs inputs, Epilogue epilogue, int m, int flags,
           const int * /* counts */, Norm norm) {
    const Share share = {};
    constexpr int FIRST_SLABS = CAN_MAP || AHEAD < 4 ? 4 : AHEAD < 32 ? AHEAD : 32;
    prefetch_weights_l2<ROWS, FIRST_SLABS, THREADS + 32>(inputs, share.first_row, share.k_of(0),
                                                         threadIdx.x);
    const int warp = warp_index();
    const bool mapped = are_mapped(flags);
    if (mapped && threadIdx.x == THREADS)
        maps.prefetch();
    init_barriers(warp < WARPS ? shared().full[warp] : shared().head, 1);
    if (warp == 0 && elect_one()) {
        shared().previous_ended.init(1);
        shared().delivered.init(1);
    }
    Mbarrier::fence_init();
    __syncthreads();
    Outputs::join_cluster(share.rank, shared().delivered);
    if (warp == WARPS) {
        if (mapped && elect_one())
            produce(maps, share, flags & FROZEN);
        return;
    }

    norm.prefetch();
    grid_dependency_wait();
    if (threadIdx.x == 0)
        shared().previous_ended.arrive();
    if (mapped && elect_one())
        start_ring(maps, share, warp);
    __syncwarp();

    Outputs outputs = {share.rank, m, u32(share.first_row), N % ROWS ? N : ~0u};
    outputs.fetch(epilogue);
    if (NORM_ROWS)
        normed().fill(inputs.a, m, norm);

    Sums sums = {};
    if (mapped)
        multiply_from_ring(maps, share, warp, sums);
    else
        multiply_gathered(inputs, share, warp, m, sums);
    launch_dependents();

    add_warps(sums, warp, outputs);
    outputs.add_blocks((Outputs::Delivery *)(memory + sizeof(Shared)), shared().delivered);
    outputs.store(epilogue);
}
