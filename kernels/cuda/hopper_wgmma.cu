// Batches and prefill on Hopper. One thread feeds a ring of TILE_M × 64 and TILE_N × 64 tiles
// through the copy engine, and a warpgroup for each 64 rows multiplies them. Blocks stay and take
// tile after tile, so one tile's loads overlap the last one's epilogue.
//
// A cluster is CLUSTER_M × CLUSTER_N × SPLIT blocks. Neighbours along M load half of B each, for
// both; neighbours along N do so with A; and SPLIT blocks divide K, for when tiles are too few.
// Gated, a tile's first TILE_N / 2 columns are B's, and the rest are the gate's for the same
// outputs.
//
// The next kernel is let in LEAD steps before the end, and AHEAD steps of the weights set out while
// the previous one still runs.
#include "hopper_operands.cuh"
#include "wgmma.cuh"
#include "wgmma_store.cuh"

constexpr int GROUPS = ceil_div(TILE_M, 64); // warpgroups that multiply
constexpr int THREADS = GROUPS * 128;
constexpr int WIDTH = TILE_N / MATRICES; // columns of C a tile
constexpr int OWNED = WIDTH / SPLIT;     // those that this block finishes
constexpr int PLANE = CLUSTER_M * CLUSTER_N, CLUSTER = PLANE * SPLIT;
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + TILE_N * 128;
constexpr int COLUMNS_OF_TILES = ceil_div<i64>(N, WIDTH *CLUSTER_N);
// Starting a step before the last has ended holds a stage back, which only a deep ring can spare.
constexpr bool OVERLAP = STAGES > 4;
// The tiles that run at once form a rough square, which the L2 serves best.
constexpr int BAND = 2048 / (TILE_M * CLUSTER_M);

extern __shared__ __align__(1024) char ring[];

struct Barriers {
    Barrier full[STAGES], empty[STAGES];
    Barrier delivered[GROUPS * 4]; // the sums that other blocks send to each warp
};

INLINE Barriers &barriers() {
    return *(Barriers *)(ring + STAGES * STAGE_BYTES + TILE_M / 16 * STAGING_BYTES);
}

// This block's place in its cluster, and the tile that it is at.
struct Walk {
    int warp = warp_index();
    int rank = blockIdx.x % CLUSTER;
    int rank_m = rank % CLUSTER_M, rank_n = rank / CLUSTER_M % CLUSTER_N, rank_k = rank / PLANE;
    int first_step = K_SLABS * rank_k / SPLIT;
    int steps = K_SLABS * (rank_k + 1) / SPLIT - first_step;
    u32 index = blockIdx.x / CLUSTER;
    u32 rows_of_tiles;
    int row, column;

    INLINE Walk(int m) : rows_of_tiles(ceil_div<u32>(m, TILE_M * CLUSTER_M)) {
        locate();
    }

    INLINE bool is_last() const {
        return SPLIT > 1 || index + gridDim.x / CLUSTER >= rows_of_tiles * COLUMNS_OF_TILES;
    }

    INLINE bool advance() {
        if (is_last())
            return false;
        index += gridDim.x / CLUSTER;
        locate();
        return true;
    }

    INLINE void locate() {
        const u32 top = index / (BAND * COLUMNS_OF_TILES) * BAND;
        const u32 within = index % (BAND * COLUMNS_OF_TILES),
                  height = min(BAND, rows_of_tiles - top);
        row = ((top + within % height) * CLUSTER_M + rank_m) * TILE_M;
        column = (within / height * CLUSTER_N + rank_n) * WIDTH;
    }
};

INLINE void feed_ring(const Maps &maps, Walk walk, bool frozen) {
    constexpr int A_ROWS = TILE_M / CLUSTER_N, B_ROWS = WIDTH / CLUSTER_M; // that this block loads
    Barrier *const full = barriers().full, *const empty = barriers().empty;
    u16 same_rows = 0;
    for (int i = 0; i < CLUSTER_N; i++)
        same_rows |= 1 << (walk.rank + (i - walk.rank_n) * CLUSTER_M);
    const u16 same_columns = ((1 << CLUSTER_M) - 1) << (walk.rank - walk.rank_m);
    // Weights that only one row of tiles reads should not push A out of the L2.
    const u64 policy = walk.rows_of_tiles == 1 ? EVICT_FIRST : EVICT_NORMAL;

    auto load_a = [&](int stage, int step) {
        const int skipped = walk.rank_n * A_ROWS;
        tile_load<(CLUSTER_N > 1)>(shared_address(ring) + stage * STAGE_BYTES + skipped * 128,
                                   maps.a, (walk.first_step + step) * 64, walk.row + skipped,
                                   full[stage], same_rows, EVICT_NORMAL);
    };
    auto load_weights = [&](int stage, int step) {
        const int skipped = walk.rank_m * B_ROWS;
        full[stage].arrive_expecting(STAGE_BYTES);
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            tile_load<(CLUSTER_M > 1)>(shared_address(ring) + stage * STAGE_BYTES + A_BYTES +
                                           (i * WIDTH + skipped) * 128,
                                       maps.weights[i], (walk.first_step + step) * 64,
                                       walk.column + skipped, full[stage], same_columns, policy);
    };
    auto prefetch_weights = [&](int step) {
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            tile_prefetch(maps.weights[i], (walk.first_step + step) * 64,
                          walk.column + walk.rank_m * B_ROWS, policy);
    };

    // The weights set out before the previous kernel has ended: into the ring if they are frozen
    // and it has room, and otherwise as far as the L2.
    const int head = min(AHEAD, walk.steps), early = frozen ? min(head, STAGES) : 0;
#pragma unroll 1
    for (int step = 0; step < head; step++)
        step < early ? load_weights(step, step) : prefetch_weights(step);
    await_previous_kernel();

    Cursor<STAGES> cursor;
    int step = 0;
#pragma unroll 1
    for (; step < early; step++, cursor.advance())
        load_a(step, step);
    do {
        const int admit_at = walk.is_last() ? walk.steps - LEAD + STAGES : walk.steps;
#pragma unroll 1
        for (; step < walk.steps; step++, cursor.advance()) {
            empty[cursor.stage].wait(cursor.parity ^ 1);
            load_weights(cursor.stage, step);
            load_a(cursor.stage, step);
            if (step >= admit_at)
                admit_next_kernel();
        }
        step = 0;
    } while (walk.advance());
    if (LEAD >= STAGES)
        admit_next_kernel();

    // The neighbours' last arrivals must find this block still here.
    if (PLANE > 1)
#pragma unroll 1
        for (int i = 0; i < STAGES; i++, cursor.advance())
            empty[cursor.stage].wait(cursor.parity ^ 1);
}

INLINE void start_stage(Sums &sums, int warp, int stage, bool accumulate) {
    const u32 tiles = place_of(ring) + stage * (STAGE_BYTES / 16);
    wgmma_start(sums, tiles + warp / 4 * (64 * 128 / 16), tiles + A_BYTES / 16, accumulate);
}

INLINE void multiply_from_ring(Sums &sums, const Walk &walk, Cursor<STAGES> &cursor) {
    auto release = [&](int stage) {
        const int thread = threadIdx.x % 128;
        if (thread < PLANE)
            PLANE == 1 ? barriers().empty[stage].arrive()
                       : barriers().empty[stage].arrive_in_block(walk.rank_k * PLANE + thread);
    };
    const int admit_at = walk.is_last() ? max(0, walk.steps - LEAD) : -1;
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < walk.steps; step++, cursor.advance()) {
        if (step == admit_at)
            admit_next_kernel();
        barriers().full[cursor.stage].wait(cursor.parity);
        start_stage(sums, walk.warp, cursor.stage, step);
        wgmma_await<OVERLAP>();
        if (!OVERLAP)
            release(cursor.stage);
        else if (step)
            release(previous);
        previous = cursor.stage;
    }
    wgmma_await<0>();
    if (OVERLAP)
        release(previous);
}

// For operands that the copy engine cannot address: the same sums, with tiles gathered by hand.
INLINE void multiply_unaligned(Sums &sums, const Walk &walk, const Inputs &inputs, int m) {
#pragma unroll 1
    for (int step = 0; step < walk.steps; step++) {
        gather_stage<TILE_M, WIDTH, THREADS>(ring, inputs, m, walk.row, walk.column,
                                             (walk.first_step + step) * 64);
        fence_async_proxy();
        sync_first<THREADS>();
        start_stage(sums, walk.warp, 0, step);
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
// columns that it owns. Those end up first among each matrix's sums.
INLINE void trade_sums(Sums &sums, const Walk &walk, bool has_rows) {
    constexpr int EACH = OWNED / 2, QUADS = MATRICES * EACH / 4; // a thread sends to each block
    auto first_sum = [](int quad, int owner) {
        return quad * 4 / EACH * (WIDTH / 2) + owner * EACH + quad * 4 % EACH;
    };
    float4 *const inbox = (float4 *)ring + threadIdx.x;
    Barrier &delivered = barriers().delivered[walk.warp];
    cluster_meet(); // every ring is free
    if (!has_rows)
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

INLINE void finish_tile(Sums &sums, const Walk &walk, const Epilogue &epilogue,
                        const TensorMap *map, int m) {
    const int warp = walk.warp;
    const i64 row = i64(walk.row) + warp * 16, column = i64(walk.column) + walk.rank_k * OWNED;
    const bool has_rows = warp * 16 < TILE_M && row < m;
    if (SPLIT > 1)
        trade_sums(sums, walk, has_rows);
    if (!has_rows)
        return;
#pragma unroll
    for (int i = 0; i < OWNED / 2; i++) {
        const i64 at = column + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
        sums[i] = epilogue.activated(sums[i], sums[GATED ? i + WIDTH / 2 : i],
                                     epilogue.bias_at(min(at, i64(N - 1))));
    }
#pragma unroll
    for (int done = 0; done < OWNED; done += STAGED) {
        const Staging staging = {ring + STAGES * STAGE_BYTES + warp * STAGING_BYTES, row,
                                 column + done, int(min(m - row, 16ll))};
        staging.store(sums + done / 2, epilogue, map);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS + 32, BLOCKS_PER_SM)
    matmul(const __grid_constant__ Maps maps, Inputs inputs, Epilogue epilogue, int m, int flags,
           const __grid_constant__ TensorMap output_map) {
    if (threadIdx.x == THREADS && flags & INPUTS_MAPPED)
        maps.prefetch();
    if (SPLIT > 1 && threadIdx.x < GROUPS * 4)
        barriers().delivered[threadIdx.x].init(1);
    if (threadIdx.x < STAGES) {
        barriers().full[threadIdx.x].init(1);
        barriers().empty[threadIdx.x].init(GROUPS * PLANE);
    }
    Barrier::publish_inits();
    Walk walk(m);
    __syncthreads();
    if (PLANE > 1)
        cluster_meet();

    if (walk.warp == GROUPS * 4) {
        if (flags & INPUTS_MAPPED && elected())
            feed_ring(maps, walk, flags & FROZEN);
        __syncwarp();
        if (SPLIT > 1)
            cluster_meet(); // for trade_sums()
        return;
    }

    const TensorMap *const c_map = flags & OUTPUT_MAPPED ? &output_map : nullptr;
    if (threadIdx.x == 0 && c_map)
        prefetch_map(*c_map);
    await_previous_kernel();
    Cursor<STAGES> cursor;
    do {
        Sums sums;
        if (flags & INPUTS_MAPPED)
            multiply_from_ring(sums, walk, cursor);
        else
            multiply_unaligned(sums, walk, inputs, m);
        pin(sums);
        finish_tile(sums, walk, epilogue, c_map, m);
    } while (walk.advance());
    await_tile_stores();
}
