// Small M on Hopper: a memory problem, won by never letting the memory rest between calls.
//
// A block owns ROWS rows of the weights. Its warps take 64-wide slabs of K in turn, each through a
// ring of its own, STAGES deep. The next kernel's block moves in when this one ends, or beside it
// if BLOCKS_PER_SM is 2. There one more warp, the forerunner, fills the rings with frozen weights
// while this kernel adds up, stores and ends. When N is small, the SPLIT blocks of a cluster
// divide K.
//
// The next kernel is let in LEAD slabs before the end. The forerunner keeps WINDOW stages on their
// way (0: all), then has AHEAD more slabs brought to the L2. M_ROWS is the largest M, rounded up to
// 8, 16 or 32.
#include "matmul/epilogue.cuh"
#include "matmul/hopper_operands.cuh"

constexpr int THREADS = WARPS * 32; // without the forerunner
constexpr int GROUPS = MATRICES * ROWS / 8, M_TILES = ceil_div(M_ROWS, 16);
constexpr int A_BYTES = M_ROWS * 128, WEIGHT_BYTES = MATRICES * ROWS * 128;
constexpr int STAGE_BYTES = A_BYTES + WEIGHT_BYTES, RING_BYTES = STAGES * STAGE_BYTES;
constexpr int OUTPUTS = M_ROWS * ROWS, TURNS = ceil_div(OUTPUTS, THREADS);

struct Shared {
    char rings[WARPS][RING_BYTES];
    Barrier full[WARPS][STAGES];
    Barrier head[STAGES]; // the forerunner's loads, a stage of every ring at a time
    Barrier previous_ended, delivered;
};

extern __shared__ __align__(1024) char memory[];

INLINE Shared &shared() {
    return *(Shared *)memory;
}

// Behind that, the totals that each of the cluster's other blocks sends to its first.
using Delivery = float[MATRICES][TURNS * THREADS];

INLINE Delivery *inbox() {
    return (Delivery *)(memory + sizeof(Shared));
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

INLINE void load_weights(const Maps &maps, const Share &share, int slab, char *stage,
                         Barrier &barrier) {
#pragma unroll
    for (int i = 0; i < MATRICES; i++)
        tile_load<false>(shared_address(stage + A_BYTES + i * ROWS * 128), maps.weights[i],
                         share.k_of(slab), share.first_row, barrier, 0, EVICT_FIRST);
}

INLINE void prefetch_weights(const Maps &maps, const Share &share, int from, int to) {
#pragma unroll 1
    for (int slab = from; slab < min(to, share.slabs); slab++)
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            tile_prefetch(maps.weights[i], share.k_of(slab), share.first_row, EVICT_FIRST);
}

// A kernel ends only when all that its SM asked for earlier has come, so one burst of loads would
// hold the previous kernel up, and then leave the memory idle. The forerunner spreads them out
// for as long as that kernel runs.
INLINE void run_ahead(const Maps &maps, const Share &share, bool frozen) {
    auto is_early = [] { return !shared().previous_ended.has_completed(0); };
    auto keep_pace = [&](int stage) {
        if (frozen && WINDOW > 0 && stage >= WINDOW)
            while (!shared().head[stage - WINDOW].has_completed(0) && is_early())
                continue;
    };
    if (!frozen)
        await_previous_kernel();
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

INLINE void multiply_stage(const char *stage, Sums &sums) {
    const int lane = threadIdx.x % 32;
    auto piece = [&](int row, int column) {
        return load_matrices(shared_address(stage) + row * 128 + (column ^ lane % 8) * 16);
    };
#pragma unroll
    for (int half = 0; half < 8; half += 4) { // counted in runs of eight elements
        uint4 a[M_TILES][2];
        if (M_ROWS == 8) {
            const uint4 top = piece(lane % 8, half + lane / 8);
            a[0][0] = {top.x, 0, top.y, 0}, a[0][1] = {top.z, 0, top.w, 0};
        } else {
#pragma unroll
            for (int i = 0; i < M_TILES * 2; i++)
                a[i / 2][i % 2] = piece(i / 2 * 16 + lane % 16, half + i % 2 * 2 + lane / 16);
        }
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const uint4 b = piece(M_ROWS + group * 8 + lane % 8, half + lane / 8);
#pragma unroll
            for (int tile = 0; tile < M_TILES; tile++) {
                mma(sums[tile][group], a[tile][0], b.x, b.y);
                mma(sums[tile][group], a[tile][1], b.z, b.w);
            }
        }
    }
}

INLINE void start_ring(const Maps &maps, const Share &share, int warp) {
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++)
        if (const int slab = stage * WARPS + warp; slab < share.slabs) {
            Barrier &full = shared().full[warp][stage];
            full.arrive_expecting(A_BYTES);
            tile_load<false>(shared_address(shared().rings[warp] + stage * STAGE_BYTES), maps.a,
                             share.k_of(slab), 0, full, 0, EVICT_NORMAL);
        }
}

INLINE void multiply_from_ring(const Maps &maps, const Share &share, int warp, Sums &sums) {
    Cursor<STAGES> cursor;
#pragma unroll 1
    for (int slab = warp; slab < share.slabs; slab += WARPS, cursor.advance()) {
        char *const stage = shared().rings[warp] + cursor.stage * STAGE_BYTES;
        Barrier &full = shared().full[warp][cursor.stage];
        if (slab + LEAD >= share.slabs)
            admit_next_kernel();
        if (slab < STAGES * WARPS)
            shared().head[cursor.stage].wait(0);
        full.wait(cursor.parity);
        multiply_stage(stage, sums);
        if (const int next = slab + STAGES * WARPS; next < share.slabs) {
            fence_async_proxy();
            __syncwarp();
            if (elected()) {
                full.arrive_expecting(STAGE_BYTES);
                load_weights(maps, share, next, stage, full);
                tile_load<false>(shared_address(stage), maps.a, share.k_of(next), 0, full, 0,
                                 EVICT_NORMAL);
            }
        }
        __syncwarp();
    }
}

// For operands that the copy engine cannot address: the same sums, with slabs gathered by hand.
INLINE void multiply_unaligned(const Inputs &inputs, const Share &share, int warp, int m,
                               Sums &sums) {
#pragma unroll 1
    for (int slab = warp; slab < share.slabs; slab += WARPS) {
        gather_stage<M_ROWS, ROWS, 32>(shared().rings[warp], inputs, m, 0, share.first_row,
                                       share.k_of(slab));
        __syncwarp();
        multiply_stage(shared().rings[warp], sums);
        __syncwarp();
    }
}

// A thread's outputs are numbers thread, thread + THREADS, ... of the block's.
using Totals = float[TURNS][MATRICES];

// Calls visit(turn, row, column, whether this block stores it) for each of them.
template <class Visit> INLINE void each_output(const Share &share, int m, Visit visit) {
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        const u32 at = turn * THREADS + threadIdx.x, column = share.first_row + at % ROWS;
        visit(turn, at / ROWS, column,
              share.rank == 0 && at / ROWS < u32(m) && (N % ROWS == 0 || column < N));
    }
}

// Adds up the warps' sums, which each leaves in its own ring.
INLINE void add_warps(const Sums &sums, int warp, Totals &totals) {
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
    sync_first<THREADS>();
#pragma unroll
    for (int i = 0; i < TURNS * MATRICES; i++) {
        const int turn = i / MATRICES, matrix = i % MATRICES,
                  at = (turn * THREADS + threadIdx.x) % OUTPUTS;
        totals[turn][matrix] = parts(0)[at / ROWS][matrix * ROWS + at % ROWS];
#pragma unroll
        for (int other = 1; other < WARPS; other++)
            totals[turn][matrix] += parts(other)[at / ROWS][matrix * ROWS + at % ROWS];
    }
}

// Adds the other blocks' totals to those of the cluster's first.
INLINE void add_blocks(int rank, Totals &totals) {
    if (rank == 0)
        shared().delivered.wait(0);
#pragma unroll
    for (int i = 0; i < TURNS * MATRICES; i++) {
        const int turn = i / MATRICES, matrix = i % MATRICES, at = turn * THREADS + threadIdx.x;
        if (rank)
            send(&inbox()[rank - 1][matrix][at], shared().delivered, 0, totals[turn][matrix]);
        else
#pragma unroll
            for (int other = 0; other < SPLIT - 1; other++)
                totals[turn][matrix] += inbox()[other][matrix][at];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS + 32, BLOCKS_PER_SM)
    matmul(const __grid_constant__ Maps maps, Inputs inputs, Epilogue epilogue, int m, int flags) {
    const Share share;
    scout_weights<ROWS, 4, THREADS + 32>(inputs, share.first_row, share.k_of(0));
    const int warp = warp_index();
    const bool mapped = flags & INPUTS_MAPPED;
    if (mapped && threadIdx.x == THREADS)
        maps.prefetch();
    init_barriers(warp < WARPS ? shared().full[warp] : shared().head, 1);
    if (warp == 0 && elected()) {
        shared().previous_ended.init(1);
        shared().delivered.init(1);
    }
    Barrier::publish_inits();
    __syncthreads();
    if (SPLIT > 1) {
        if (threadIdx.x == 0 && share.rank == 0)
            shared().delivered.arrive_expecting((SPLIT - 1) * sizeof(Delivery));
        cluster_meet();
    }
    if (warp == WARPS) {
        if (mapped && elected())
            run_ahead(maps, share, flags & FROZEN);
        return;
    }

    await_previous_kernel();
    if (threadIdx.x == 0)
        shared().previous_ended.arrive();
    if (mapped && elected())
        start_ring(maps, share, warp);
    __syncwarp();

    // Fetched now, so that nothing waits for them at the end.
    input offsets[TURNS] = {};
    output olds[TURNS] = {};
    each_output(share, m, [&](int turn, i64 row, u32 column, bool inside) {
        if (HAS_BIAS && inside)
            offsets[turn] = epilogue.bias[column];
        if (epilogue.residual && inside)
            olds[turn] = epilogue.residual[row * epilogue.ldr + column];
    });

    Sums sums = {};
    if (mapped)
        multiply_from_ring(maps, share, warp, sums);
    else
        multiply_unaligned(inputs, share, warp, m, sums);
    admit_next_kernel();

    Totals totals;
    add_warps(sums, warp, totals);
    if (SPLIT > 1)
        add_blocks(share.rank, totals);
    each_output(share, m, [&](int turn, i64 row, u32 column, bool inside) {
        const float value =
            epilogue.activated(totals[turn][0], totals[turn][MATRICES - 1], widen(offsets[turn]));
        const output result = epilogue.finish(value, widen(olds[turn]));
        if (inside)
            epilogue.c[row * LDC + column] = result;
    });
}
