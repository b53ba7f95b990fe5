// Batches and prefill on Hopper: a persistent, warp-specialised kernel.
//
//                    ┌──────────────── empty ◄────────────────┐
//   producer warp ───┴─ TMA ─► ring of STAGES ─► full ─► wgmma ┴─► epilogue ─► staging ─► C
//                              A: TILE_M × 64            consumer warpgroups
//                              B: TILE_N × 64
//
// Blocks stay and take tile after tile, and with DEFER store each one while they multiply the next.
// The last wave's tiles may be only NARROW_N wide.
//
// A warpgroup's sums are 64 down, and any multiple of 8 ACROSS. Down is along M, unless TRANSPOSED:
// then the weights are the first operand, and it is the tile's rows that can be cut to fit. Gated,
// the first half of a tile's columns are B's, and the rest are the gate's for the same outputs.
//
// A cluster is CLUSTER_M × CLUSTER_N × SPLIT blocks. Neighbours along M each load a part of B and
// multicast it; neighbours along N do so with A. When tiles are too few, K is split: among the
// SPLIT blocks of a cluster, which add up through distributed shared memory, and among PARTS
// clusters, which leave their sums in global memory for split_k_reduce.cu.
//
// Quantised weights take the same way, with wgmma/quant.cuh in place of wgmma/dense.cuh, or
// wgmma/fp8.cuh if A is quantised too.
//
// A grouped or a batched matmul has neither narrow tiles nor a split of K. A tile of a group loads
// the rows that follow the group's too, and does not store their sums. With CUTS, a group's tiles
// are cut to equal heights, and each takes the shortest of a few wgmmas that covers it.
//
// Under programmatic dependent launch, AHEAD steps of frozen weights set out while the previous
// kernel still runs. PRODUCERS is one warp's threads, or a whole warpgroup's where the consumers
// need its registers.
#include "arch/cluster.cuh"
#include "matmul/wgmma/picked_rows.cuh"
#include "matmul/wgmma/store.cuh"
#if A_CODES
#include "matmul/wgmma/fp8.cuh"
#elif W_CODES
#include "matmul/wgmma/quant.cuh"
#else
#include "matmul/wgmma/dense.cuh"
#endif

#if CUTS
USE_WGMMA_WIDTH(CUT_1);
USE_WGMMA_WIDTH(CUT_2);
USE_WGMMA_WIDTH(CUT_3);
#endif

// A scheduler has 512 registers a lane, and a block starts with an equal share for each warpgroup.
constexpr int FIRST_REGISTERS = 512 / (WARPGROUPS + 1) / 8 * 8;
constexpr int CONSUMER_REGISTERS =
    (FIRST_REGISTERS * (WARPGROUPS + 1) - (CAN_PICK ? 32 : 24)) / WARPGROUPS / 8 * 8;
constexpr int PRODUCER_REGISTERS =
    FIRST_REGISTERS * (WARPGROUPS + 1) - CONSUMER_REGISTERS * WARPGROUPS;
constexpr int OWNED = MATRIX_ACROSS / SPLIT; // how far across this block finishes
constexpr int STAGE_BYTES = A_BYTES + WEIGHT_BYTES;
// One thread releases a stage for its warpgroup, unless warps read scales from it as they end.
constexpr int RELEASERS = A_CODES ? 4 : 1;
// A small tile's steps are so short that the loop's own instructions count.
[[maybe_unused]] constexpr int UNROLLED_STEPS =
    CUTS || (W_CODES ? ACROSS * MATRICES > 64 : ACROSS *WARPGROUPS > 256) ? 1 : 4;

extern __shared__ __align__(1024) char ring[];

struct Shared {
    Staging stagings[WARPGROUPS * 4 / TEAM_WARPS];
    Mbarrier full[STAGES], empty[STAGES];
    Mbarrier delivered[WARPGROUPS * 4]; // the sums that other blocks send to each warp
    Products products;                  // there only if the matmul is grouped
};

INLINE Shared &shared() {
    return *(Shared *)(ring + STAGES * STAGE_BYTES);
}

INLINE u32 stage_address(int stage) {
    return shared_address(ring) + stage * STAGE_BYTES;
}

// The rows that each neighbour along N loads. If A is shorter than a tile, the rest of the tile is
// stale, and its sums are never stored.
INLINE int part_of_a(const TileScheduler &tile) {
    return ceil_div<u32>(min(tile.m, TILE_M), CLUSTER_N);
}

INLINE void load_a(const StageMaps &maps, const StageInputs &inputs, const TileScheduler &tile,
                   int stage, int step) {
    // Parts that do not divide the rows overlap, and so stay inside A.
    const int skipped =
        CLUSTER_N == 1 ? 0
                       : min(tile.rank_n * part_of_a(tile), min(tile.m, TILE_M) - part_of_a(tile));
    u16 same_rows = 0;
    for (int i = 0; i < CLUSTER_N; i++)
        same_rows |= 1 << (tile.rank + (i - tile.rank_n) * CLUSTER_M);
    load_box<STRIDE_A, (CLUSTER_N > 1)>(stage_address(stage) + skipped * 128, maps.a,
                                        tile.k_of(step), tile.row + skipped, tile.product,
                                        shared().full[stage], EVICT_NORMAL, same_rows);
#if A_CODES
    load_a_scales(stage_address(stage) + A_BYTES, inputs, tile, step, shared().full[stage]);
#endif
}

// Announces all the bytes that TMA brings to the stage.
INLINE void load_weights(const StageMaps &maps, const TileScheduler &tile, int stage, int step,
                         bool with_a) {
    // Weights that only one row of tiles reads should not push A out of the L2.
    const u64 policy = tile.is_sole_reader ? EVICT_FIRST : EVICT_NORMAL;
    shared().full[stage].arrive_expecting((with_a ? CLUSTER_N * part_of_a(tile) * 128 : 0) +
                                          weight_bytes(tile));
    tma_load_weights(stage_address(stage) + A_BYTES, maps, tile, tile.k_of(step),
                     shared().full[stage], policy);
}

INLINE void produce(const StageMaps &maps, const StageInputs &inputs, TileScheduler tile,
                    bool frozen, bool with_a) {
    const int early = frozen ? min(AHEAD, tile.steps) : 0;
#pragma unroll 1
    for (int step = 0; step < early; step++)
        load_weights(maps, tile, step, step, with_a);
    grid_dependency_wait();

    PipelineState<STAGES> state;
    int step = 0;
#pragma unroll 1
    for (; step < early; step++, state.advance())
        if (with_a)
            load_a(maps, inputs, tile, step, step);
    do {
        const int admit_at = tile.is_last() ? tile.steps - STAGES : tile.steps;
#pragma unroll 1
        for (; step < tile.steps; step++, state.advance()) {
            shared().empty[state.stage].wait(state.parity ^ 1);
            load_weights(maps, tile, state.stage, step, with_a);
            if (with_a)
                load_a(maps, inputs, tile, state.stage, step);
            if (step >= admit_at)
                launch_dependents();
        }
        step = 0;
    } while (tile.advance());
    launch_dependents();

    // The neighbours' last arrivals must find this block still here.
    if (PLANE > 1)
#pragma unroll 1
        for (int i = 0; i < STAGES; i++, state.advance())
            shared().empty[state.stage].wait(state.parity ^ 1);
}

INLINE void pick_rows(const PickedRows &picked, const input *a, TileScheduler tile, int warp) {
    PipelineState<STAGES> state;
    grid_dependency_wait();
    do
        picked.copy_tile(a, tile, warp, stage_address(0), STAGE_BYTES, shared().full,
                         shared().empty, state);
    while (tile.advance());
    cp_async_commit();
    cp_async_wait<0>();
}

INLINE void release(int stage, const TileScheduler &tile) {
    const int thread = threadIdx.x % (128 / RELEASERS);
    if (thread < PLANE)
        PLANE == 1 ? shared().empty[stage].arrive()
                   : arrive_in_block(shared().empty[stage], tile.rank_k * PLANE + thread);
}

// A group's last tile may have no rows for a warpgroup, which then leaves the tensor cores to the
// others.
INLINE bool sits_out(const TileScheduler &tile, int warp) {
    const Span rows = tile.rows().past(TRANSPOSED ? 0 : warp / 4 * 64);
    return GROUP_COUNT && !TRANSPOSED && WARPGROUPS > 1 && (rows.end <= 0 || rows.begin >= 64);
}

// No wgmma holds its warps together, and one that fell a whole ring behind would miss its phase.
INLINE void pass_stages(const TileScheduler &tile, int warp, PipelineState<STAGES> &state) {
#pragma unroll 1
    for (int step = 0; step < tile.steps; step++, state.advance()) {
        shared().full[state.stage].wait(state.parity);
        sync_warpgroup();
        release(state.stage, tile);
    }
}

template <int across>
INLINE void multiply_from_ring(Sums &sums, const TileScheduler &tile, int warp,
                               PipelineState<STAGES> &state, PendingStore<OWNED> &pending) {
    // The warpgroups take turns, so that one of them is always multiplying.
    auto store_in_turn = [&](int step) {
        if (DEFER && step % 4 == warp / 4 * (WARPGROUPS == 2 ? 2 : 1) % 4 && !pending.is_empty())
            pending.store_part();
    };
#if A_CODES
    multiply_slabs(sums, tile, warp, ring, shared().full, state, [&](int stage, int step) {
        release(stage, tile);
        store_in_turn(step);
    });
#else
    int previous = 0;
    KeptScales kept = {};
#pragma unroll UNROLLED_STEPS
    for (int step = 0; step < tile.steps; step++, state.advance()) {
        shared().full[state.stage].wait(state.parity);
        start_stage<across>(sums, warp, ring, state.stage * STAGE_BYTES, tile.k_of(step), step,
                            kept);
        wgmma_wait<OVERLAP>();
        if (!OVERLAP)
            release(state.stage, tile);
        else if (step)
            release(previous, tile);
        previous = state.stage;
        store_in_turn(step);
    }
    wgmma_wait<0>();
    if (OVERLAP)
        release(previous, tile);
#endif
}

#if !A_CODES
// For operands that TMA cannot address: the same sums, with each step gathered while the one before
// is multiplied.
INLINE void multiply_gathered(Sums &sums, const TileScheduler &tile, int warp,
                              const StageInputs &inputs) {
    auto gather = [&](int step) {
        gather_step<GATHERED_AT_ONCE>(ring + step % 2 * STAGE_BYTES, inputs, tile, step);
        fence_async_proxy();
    };
    KeptScales kept = {};
    gather(0);
    sync_first<THREADS>();
#pragma unroll 1
    for (int step = 0; step < tile.steps; step++) {
        start_stage<ACROSS>(sums, warp, ring, step % 2 * STAGE_BYTES, tile.k_of(step), step, kept);
        if (step + 1 < tile.steps)
            gather(step + 1);
        wgmma_wait<0>();
        sync_first<THREADS>();
    }
}
#endif

// The blocks that divided K trade sums through their rings, until each has the totals of the
// part that it owns. Those end up first among each matrix's sums.
INLINE void reduce_scatter(Sums &sums, const TileScheduler &tile, int warp, bool has_work) {
    constexpr int EACH = OWNED / 2, QUADS = MATRICES * EACH / 4; // a thread sends to each block
    auto first_sum = [](int quad, int owner) {
        return quad * 4 / EACH * (MATRIX_ACROSS / 2) + owner * EACH + quad * 4 % EACH;
    };
    float4 *const received = (float4 *)ring + threadIdx.x;
    Mbarrier &delivered = shared().delivered[warp];
    cluster_sync(); // every ring is free
    if (!has_work)
        return;
    if (elect_one())
        delivered.arrive_expecting((SPLIT - 1) * QUADS * 32 * sizeof(float4));
#pragma unroll
    for (int owner = 0; owner < SPLIT; owner++) {
        const int slot = tile.rank_k - (tile.rank_k > owner);
        if (owner == tile.rank_k)
            continue;
        RemoteStores to_owner = {delivered, u32(tile.rank % PLANE + owner * PLANE)};
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++)
            to_owner.store(received + (slot * QUADS + quad) * THREADS,
                           sums + first_sum(quad, owner));
        to_owner.finish();
    }
    wait_for_remote_stores(delivered, 0);
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
        float *const total = sums + first_sum(quad, 0);
#pragma unroll
        for (int i = 4; i < SPLIT * 4; i++)
            replace_if(i / 4 == tile.rank_k, total[i % 4], sums[first_sum(quad, i / 4) + i % 4]);
#pragma unroll
        for (int slot = 0; slot < SPLIT - 1; slot++) {
            const float4 part = received[(slot * QUADS + quad) * THREADS];
            total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
        }
    }
}

// In the sums of a `narrow` multiplication, the gate's start sooner.
INLINE void finish_tile(Sums &sums, const TileScheduler &tile, int warp, bool narrow,
                        PendingStore<OWNED> &pending) {
    const Epilogue epilogue = pending.epilogue.of_matrix(tile.product);
    const Patch patch = Patch::of(tile, OWNED, warp, 1);
    if (SPLIT > 1)
        reduce_scatter(sums, tile, warp, patch.has_down(16));
    if (tile.leaves_partial_sums())
        return store_partial_sums<OWNED>(sums, patch, (float *)epilogue.c, tile);
    const int first = TRANSPOSED ? down_of(0) : across_of(0); // of this lane's columns
    const i64 column = i64(patch.columns().first) + first;
#pragma unroll
    for (int i = 0; i < OWNED / 2; i++) {
        const int at = TRANSPOSED ? i / 2 % 2 * 8 : i / 4 * 8 + i % 2;
        const bool biased = HAS_BIAS && at < patch.columns().end - first;
        float gate = sums[GATED ? MATRIX_ACROSS / 2 + i : i];
        if (GATED && WIDTHS > 1 && i < NARROW_WIDTH / 2)
            replace_if(narrow, gate, sums[NARROW_WIDTH / 2 + i]);
        sums[i] =
            epilogue.activated(sums[i], gate, biased ? epilogue.biases_at(column + at) : Biases{});
    }
    pending.take(sums, Patch::of(tile, OWNED, warp / TEAM_WARPS * TEAM_WARPS, TEAM_WARPS),
                 tile.product);
    if (!DEFER)
        pending.store_all();
}

INLINE void consume(TileScheduler tile, int warp, const StageInputs &inputs,
                    const Epilogue &epilogue, bool mapped) {
    // A C that the L2 cannot keep should not push the inputs out.
    const u64 policy = i64(tile.m) * N > (32 << 20) / sizeof(output) ? EVICT_FIRST : EVICT_NORMAL;
    PendingStore<OWNED> pending = {shared().stagings[warp / TEAM_WARPS], epilogue, policy};
    PipelineState<STAGES> state;
    grid_dependency_wait();
    do {
        Sums sums;
#if A_CODES
        begin_tile(sums, inputs, tile);
        multiply_from_ring<ACROSS>(sums, tile, warp, state, pending);
#else
        define_registers(sums);
        if (!mapped)
            multiply_gathered(sums, tile, warp, inputs.of_matrix(tile.product));
        else if (sits_out(tile, warp))
            pass_stages(tile, warp, state);
        else if (CUTS && tile.rows().end <= CUT_3)
            multiply_from_ring<CUT_3>(sums, tile, warp, state, pending);
        else if (CUTS && tile.rows().end <= CUT_2)
            multiply_from_ring<CUT_2>(sums, tile, warp, state, pending);
        else if (CUTS && tile.rows().end <= CUT_1)
            multiply_from_ring<CUT_1>(sums, tile, warp, state, pending);
        else if (tile.narrow)
            multiply_from_ring<WIDTHS == 1 ? ACROSS : NARROW_N>(sums, tile, warp, state, pending);
        else
            multiply_from_ring<ACROSS>(sums, tile, warp, state, pending);
#endif
        fence_registers(sums);
        if (DEFER)
            pending.store_all();
        scale_rows(sums, inputs.of_matrix(tile.product), tile, warp);
        finish_tile(sums, tile, warp, mapped && tile.narrow, pending);
    } while (tile.advance());
    if (DEFER)
        pending.store_all();
}

extern "C" __global__ void __launch_bounds__(THREADS + PRODUCERS, 1)
    matmul(const __grid_constant__ StageMaps maps, StageInputs inputs, Epilogue epilogue, int m,
           int flags, const int *counts, Tiling tiling, PickedRows picked) {
    const int warp = warp_index();
    const bool mapped = are_mapped(flags);
    if (threadIdx.x == THREADS && mapped)
        maps.prefetch();
    if (warp == 0)
        init_barriers(shared().full, 1 + (picked.in_use() ? PickedRows::WARPS * 32 : 0));
    if (warp == 1)
        init_barriers(shared().empty, WARPGROUPS * RELEASERS * PLANE);
    if (SPLIT > 1 && warp == 2)
        init_barriers(shared().delivered, 1);
    Mbarrier::fence_init();
    if (GROUP_COUNT) {
        if (!(flags & COUNTS_SETTLED))
            grid_dependency_wait();
        if (warp == 3)
            shared().products.fill({counts, bool(flags & COUNTS_SETTLED)}, m);
        __syncthreads();
        tiling.tiles = shared().products.tile_rows() * COLUMNS_OF_TILES;
        if (blockIdx.x / CLUSTER >= tiling.tiles)
            return grid_dependency_wait(); // or this kernel could end before the previous one
    }
    const TileScheduler tile(tiling, shared().products, m, blockIdx.x);
    __syncthreads();
    if (PLANE > 1)
        cluster_sync();

    if (warp >= WARPGROUPS * 4) {
        if constexpr (PRODUCERS == 128)
            shrink_registers<PRODUCER_REGISTERS>();
        if (warp == WARPGROUPS * 4 && mapped && elect_one())
            produce(maps, inputs, tile, flags & FROZEN, !picked.in_use());
        if (warp > WARPGROUPS * 4 && picked.in_use())
            pick_rows(picked, inputs.a, tile, warp - WARPGROUPS * 4 - 1);
        __syncwarp();
        if (SPLIT > 1)
            cluster_sync(); // for reduce_scatter()
    } else {
        // Blocks start in order, as SMs come free. So the early ones prefetch for the late ones,
        // which decide when this kernel ends.
        if (!HAS_PRODUCTS && 2 * blockIdx.x < gridDim.x)
            prefetch_first_weights(
                inputs, TileScheduler(tiling, tile.products, m, gridDim.x - 1 - blockIdx.x));
        if constexpr (PRODUCERS == 128)
            grow_registers<CONSUMER_REGISTERS>();
        consume(tile, warp, inputs, epilogue, mapped);
    }
}
