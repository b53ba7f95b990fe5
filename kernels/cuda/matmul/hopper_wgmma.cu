// Batches and prefill on Hopper. One thread feeds a ring of TILE_M × 64 and TILE_N × 64 tiles
// through the copy engine, and warpgroups multiply them. Blocks stay and take tile after tile, and
// with DEFER store each one while they multiply the next. The last wave's tiles may be only
// NARROW_N wide.
//
// A warpgroup's sums are 64 down, and any multiple of 8 ACROSS. Down is along M, unless TRANSPOSED:
// then the weights are the first operand, and it is the tile's rows that can be cut to fit.
//
// A cluster is CLUSTER_M × CLUSTER_N × SPLIT blocks. Neighbours along M each load a part of B, for
// all; neighbours along N do so with A; and SPLIT blocks divide K, for when tiles are too few.
// Gated, the first half of a tile's columns are B's, and the rest are the gate's for the same
// outputs.
//
// AHEAD steps of frozen weights set out while the previous kernel still runs. FEEDERS is the
// feeder's warp, or a whole warpgroup where the others need its registers.
#include "matmul/wgmma.cuh"
#include "matmul/wgmma_store.cuh"
#include "matmul/wgmma_walk.cuh"

constexpr int GROUPS = ceil_div(TRANSPOSED ? TILE_N : TILE_M, 64); // warpgroups that multiply
constexpr int THREADS = GROUPS * 128;
// Once a whole warpgroup of feeders has given up its spare ones.
constexpr int GROUP_REGISTERS = GROUPS == 3 ? 160 : 240, FEEDER_REGISTERS = GROUPS == 3 ? 32 : 24;
constexpr int OWNED = ACROSS / MATRICES / SPLIT; // how far across this block finishes
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + TILE_N * 128;
// Starting a step before the last has ended holds a stage back, which only a deep ring can spare.
constexpr bool OVERLAP = STAGES > 3;
// A small tile's steps are so short that the loop's own instructions count.
constexpr int UNROLLED_STEPS = GROUPS * ACROSS > 256 ? 1 : 4;

extern __shared__ __align__(1024) char ring[];

struct Shared {
    Staging stagings[GROUPS * 4];
    Barrier full[STAGES], empty[STAGES];
    Barrier delivered[GROUPS * 4]; // the sums that other blocks send to each warp
};

INLINE Shared &shared() {
    return *(Shared *)(ring + STAGES * STAGE_BYTES);
}

INLINE u32 stage_address(int stage) {
    return shared_address(ring) + stage * STAGE_BYTES;
}

// The rows that each neighbour along N loads. If A is shorter than a tile, the rest of the tile is
// stale, and its sums are never stored.
INLINE int part_of_a(const Walk &walk) {
    return ceil_div<u32>(min(walk.m, TILE_M), CLUSTER_N);
}

INLINE void load_a(const Maps &maps, const Walk &walk, int stage, int step) {
    // Parts that do not divide the rows overlap, and so stay inside A.
    const int skipped =
        CLUSTER_N == 1 ? 0
                       : min(walk.rank_n * part_of_a(walk), min(walk.m, TILE_M) - part_of_a(walk));
    u16 same_rows = 0;
    for (int i = 0; i < CLUSTER_N; i++)
        same_rows |= 1 << (walk.rank + (i - walk.rank_n) * CLUSTER_M);
    tile_load<(CLUSTER_N > 1)>(stage_address(stage) + skipped * 128, maps.a, walk.k_of(step),
                               walk.row + skipped, shared().full[stage], same_rows, EVICT_NORMAL);
}

// Announces the whole stage's bytes.
INLINE void load_weights(const Maps &maps, const Walk &walk, int stage, int step) {
    const int skipped = walk.rank_m * (walk.width() / CLUSTER_M);
    const u16 same_columns = ((1 << CLUSTER_M) - 1) << (walk.rank - walk.rank_m);
    // Weights that only one row of tiles reads should not push A out of the L2.
    const u64 policy = walk.tiling.rows == 1 ? EVICT_FIRST : EVICT_NORMAL;
    shared().full[stage].arrive_expecting((CLUSTER_N * part_of_a(walk) + MATRICES * walk.width()) *
                                          128);
#pragma unroll
    for (int i = 0; i < MATRICES; i++)
        tile_load<(CLUSTER_M > 1)>(
            stage_address(stage) + A_BYTES + (i * walk.width() + skipped) * 128,
            maps.weights[walk.narrow * MATRICES + i], walk.k_of(step), walk.column + skipped,
            shared().full[stage], same_columns, policy);
}

INLINE void feed_ring(const Maps &maps, Walk walk, bool frozen) {
    const int early = frozen ? min(AHEAD, walk.steps) : 0;
#pragma unroll 1
    for (int step = 0; step < early; step++)
        load_weights(maps, walk, step, step);
    await_previous_kernel();

    Cursor<STAGES> cursor;
    int step = 0;
#pragma unroll 1
    for (; step < early; step++, cursor.advance())
        load_a(maps, walk, step, step);
    do {
        const int admit_at = walk.is_last() ? walk.steps - STAGES : walk.steps;
#pragma unroll 1
        for (; step < walk.steps; step++, cursor.advance()) {
            shared().empty[cursor.stage].wait(cursor.parity ^ 1);
            load_weights(maps, walk, cursor.stage, step);
            load_a(maps, walk, cursor.stage, step);
            if (step >= admit_at)
                admit_next_kernel();
        }
        step = 0;
    } while (walk.advance());
    admit_next_kernel();

    // The neighbours' last arrivals must find this block still here.
    if (PLANE > 1)
#pragma unroll 1
        for (int i = 0; i < STAGES; i++, cursor.advance())
            shared().empty[cursor.stage].wait(cursor.parity ^ 1);
}

template <int across> INLINE void start_stage(Sums &sums, int warp, int stage, bool accumulate) {
    const u32 a = place_of(ring) + stage * (STAGE_BYTES / 16), weights = a + A_BYTES / 16;
    wgmma_start<across>(sums, (TRANSPOSED ? weights : a) + warp / 4 * (64 * 128 / 16),
                        TRANSPOSED ? a : weights, accumulate);
}

template <int across>
INLINE void multiply_from_ring(Sums &sums, const Walk &walk, int warp, Cursor<STAGES> &cursor,
                               Outbox<OWNED> &outbox) {
    auto release = [&](int stage) {
        const int thread = threadIdx.x % 128;
        if (thread < PLANE)
            PLANE == 1 ? shared().empty[stage].arrive()
                       : shared().empty[stage].arrive_in_block(walk.rank_k * PLANE + thread);
    };
    int previous = 0;
#pragma unroll UNROLLED_STEPS
    for (int step = 0; step < walk.steps; step++, cursor.advance()) {
        shared().full[cursor.stage].wait(cursor.parity);
        start_stage<across>(sums, warp, cursor.stage, step);
        wgmma_await<OVERLAP>();
        if (!OVERLAP)
            release(cursor.stage);
        else if (step)
            release(previous);
        previous = cursor.stage;
        // The warpgroups take turns, so that one of them is always multiplying.
        if (DEFER && step % 4 == warp / 4 * (4 / GROUPS) && !outbox.is_empty())
            outbox.send_part();
    }
    wgmma_await<0>();
    if (OVERLAP)
        release(previous);
}

// For operands that the copy engine cannot address: the same sums, with tiles gathered by hand.
INLINE void multiply_unaligned(Sums &sums, const Walk &walk, int warp, const Inputs &inputs) {
#pragma unroll 1
    for (int step = 0; step < walk.steps; step++) {
        gather_stage<TILE_M, WIDTH, THREADS>(ring, inputs, walk.m, walk.row, walk.column,
                                             walk.k_of(step));
        fence_async_proxy();
        sync_first<THREADS>();
        start_stage<ACROSS>(sums, warp, 0, step);
        wgmma_await<0>();
        sync_first<THREADS>();
    }
}

// In plain C++ the compiler would choose between addresses, and move the sums out of registers.
INLINE void replace_if(bool condition, float &value, float other) {
    asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; selp.f32 %0, %1, %0, p; }"
        : "+f"(value)
        : "f"(other), "r"(u32(condition)));
}

// The blocks that divided K trade sums through their rings, until each has the totals of the
// part that it owns. Those end up first among each matrix's sums.
INLINE void trade_sums(Sums &sums, const Walk &walk, int warp, bool has_work) {
    constexpr int EACH = OWNED / 2, QUADS = MATRICES * EACH / 4; // a thread sends to each block
    auto first_sum = [](int quad, int owner) {
        return quad * 4 / EACH * (WIDTH / 2) + owner * EACH + quad * 4 % EACH;
    };
    float4 *const inbox = (float4 *)ring + threadIdx.x;
    Barrier &delivered = shared().delivered[warp];
    cluster_meet(); // every ring is free
    if (!has_work)
        return;
    if (elected())
        delivered.arrive_expecting((SPLIT - 1) * QUADS * 32 * sizeof(float4));
#pragma unroll
    for (int owner = 0; owner < SPLIT; owner++) {
        const int slot = walk.rank_k - (walk.rank_k > owner);
        if (owner != walk.rank_k)
#pragma unroll
            for (int quad = 0; quad < QUADS; quad++)
                send(inbox + (slot * QUADS + quad) * THREADS, delivered,
                     walk.rank % PLANE + owner * PLANE, sums + first_sum(quad, owner));
    }
    delivered.wait(0);
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
        float *const total = sums + first_sum(quad, 0);
#pragma unroll
        for (int i = 4; i < SPLIT * 4; i++)
            replace_if(i / 4 == walk.rank_k, total[i % 4], sums[first_sum(quad, i / 4) + i % 4]);
#pragma unroll
        for (int slot = 0; slot < SPLIT - 1; slot++) {
            const float4 part = inbox[(slot * QUADS + quad) * THREADS];
            total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
        }
    }
}

// In the sums of a `narrow` multiplication, the gate's start sooner.
INLINE void finish_tile(Sums &sums, const Walk &walk, int warp, bool narrow,
                        Outbox<OWNED> &outbox) {
    const Epilogue &epilogue = outbox.epilogue;
    Patch patch = {(TRANSPOSED ? walk.columns() : walk.rows()).past(warp * 16),
                   (TRANSPOSED ? walk.rows() : walk.columns()).past(walk.rank_k * OWNED)};
    const bool has_work = patch.down.begin < 16 && patch.down.end > 0;
    patch.across.end = has_work ? min(patch.across.end, OWNED) : 0;
    if (SPLIT > 1)
        trade_sums(sums, walk, warp, has_work);
    const int first = TRANSPOSED ? down_of(0) : across_of(0); // of this lane's columns
    const input *const biases = epilogue.bias + patch.columns().first + first;
#pragma unroll
    for (int i = 0; i < OWNED / 2; i++) {
        const int at = TRANSPOSED ? i / 2 % 2 * 8 : i / 4 * 8 + i % 2;
        const bool biased = HAS_BIAS && at < patch.columns().end - first;
        float gate = sums[GATED ? WIDTH / 2 + i : i];
        if (GATED && WIDTHS > 1 && i < NARROW_WIDTH / 2)
            replace_if(narrow, gate, sums[NARROW_WIDTH / 2 + i]);
        sums[i] = epilogue.activated(sums[i], gate, biased ? widen(biases[at]) : 0);
    }
    outbox.take(sums, patch);
    if (!DEFER)
        outbox.send_all();
}

INLINE void multiply_tiles(Walk walk, int warp, const Inputs &inputs, const Epilogue &epilogue,
                           bool mapped) {
    // A C that the L2 cannot keep should not push the inputs out.
    const u64 policy = i64(walk.m) * N > (32 << 20) / sizeof(output) ? EVICT_FIRST : EVICT_NORMAL;
    Outbox<OWNED> outbox = {shared().stagings[warp], epilogue, policy};
    Cursor<STAGES> cursor;
    await_previous_kernel();
    do {
        Sums sums;
        if (!mapped)
            multiply_unaligned(sums, walk, warp, inputs);
        else if (walk.narrow)
            multiply_from_ring<WIDTHS == 1 ? ACROSS : NARROW_N>(sums, walk, warp, cursor, outbox);
        else
            multiply_from_ring<ACROSS>(sums, walk, warp, cursor, outbox);
        pin(sums);
        if (DEFER)
            outbox.send_all();
        finish_tile(sums, walk, warp, mapped && walk.narrow, outbox);
    } while (walk.advance());
    if (DEFER)
        outbox.send_all();
}

// Blocks start in order, as SMs come free. So the early ones prefetch for the late ones, which
// decide when this kernel ends.
INLINE void scout(const Inputs &inputs, const Walk &walk) {
    constexpr int ROWS = WIDTH / CLUSTER_M;
    const Walk mirror(walk.tiling, walk.m, gridDim.x - 1 - blockIdx.x);
    scout_weights<ROWS, ROWS <= 32 ? 4 : 2, THREADS>(inputs, mirror.column + mirror.rank_m * ROWS,
                                                     mirror.k_of(0));
}

extern "C" __global__ void __launch_bounds__(THREADS + FEEDERS, 1)
    matmul(const __grid_constant__ Maps maps, Inputs inputs, Epilogue epilogue, int m, int flags,
           Tiling tiling) {
    const int warp = warp_index();
    const bool mapped = flags & INPUTS_MAPPED;
    if (threadIdx.x == THREADS && mapped)
        maps.prefetch();
    if (warp == 0)
        init_barriers(shared().full, 1);
    if (warp == 1)
        init_barriers(shared().empty, GROUPS * PLANE);
    if (SPLIT > 1 && warp == 2)
        init_barriers(shared().delivered, 1);
    Barrier::publish_inits();
    const Walk walk(tiling, m, blockIdx.x);
    __syncthreads();
    if (PLANE > 1)
        cluster_meet();

    if (warp >= GROUPS * 4) {
        if constexpr (FEEDERS == 128)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FEEDER_REGISTERS));
        if (warp == GROUPS * 4 && mapped && elected())
            feed_ring(maps, walk, flags & FROZEN);
        __syncwarp();
        if (SPLIT > 1)
            cluster_meet(); // for trade_sums()
    } else {
        if (2 * blockIdx.x < gridDim.x)
            scout(inputs, walk);
        if constexpr (FEEDERS == 128)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(GROUP_REGISTERS));
        multiply_tiles(walk, warp, inputs, epilogue, mapped);
    }
}
