// Many quantised products of a few rows each on Hopper: the groups of a mixture of experts, or a
// batch. There are strips enough for each warp to take whole ones, so no sums pass between warps.
//
//                    ┌─────────────────────── empty ◄──────────────────────┐
//   producer warp ───┼─ TMA: a record of each strip ─┬─► ring ─► full ─► mma ─► × scales ─► C
//                    └─ cp.async: those 256 of A ────┘                   a warp has two strips
//
// A tile is up to M_ROWS rows of one product, and two strips for each of WARPS warps: B's and the
// gate's, or two of B's. Several small blocks stay on each SM and take tile after tile, and the
// producer runs ahead into the next.
#include "matmul/epilogue.cuh"
#include "matmul/hopper_operands.cuh"
#include "matmul/products.cuh"
#include "matmul/quant_record.cuh"

constexpr int UNITS = 2;
constexpr int STRIPS = WARPS * UNITS / MATRICES; // of each matrix, in a tile
constexpr u32 COLUMNS_OF_TILES = ceil_div(N_STRIPS, STRIPS);

struct Stage {
    alignas(16) char records[WARPS * UNITS][Weights::RECORD_BYTES];
    input a[M_ROWS][RECORD_DEPTH + 8]; // the extra keeps rows apart in the banks
};

struct Shared {
    Stage ring[STAGES];
    Mbarrier full[STAGES], empty[STAGES];
    ProductTable<M_ROWS> products;
};

extern __shared__ __align__(128) char memory[];

INLINE Shared &shared() {
    return *(Shared *)memory;
}

struct Tile {
    u32 product, first_row, rows, first_strip;

    INLINE Tile(u32 m, u32 index) {
        const Product found = shared().products.find(m, index / COLUMNS_OF_TILES);
        const ProductTile tile = tile_in<M_ROWS, COLUMNS_OF_TILES>(found, index);
        product = found.index, first_row = found.first_row + tile.top;
        rows = min(found.rows - tile.top, M_ROWS), first_strip = tile.across * STRIPS;
    }

    // Units are numbered with B's and the gate's in turn.
    INLINE u32 strip_of(u32 unit) const {
        return first_strip + unit / MATRICES;
    }
};

// Strips past N repeat the last.
INLINE void load_weights(const QuantInputs &inputs, const Tile &tile, int record, int stage) {
    const i64 start = i64(record) * Weights::RECORD_BYTES;
    const u32 bytes = min(STRIP_BYTES - start, i64(Weights::RECORD_BYTES));
    if (!elect_one())
        return;
    shared().full[stage].arrive_expecting(WARPS * UNITS * bytes);
#pragma unroll
    for (int unit = 0; unit < WARPS * UNITS; unit++) {
        const i64 strip = N_STRIPS % STRIPS ? min(tile.strip_of(unit), N_STRIPS - 1)
                                            : i64(tile.first_strip) + unit / MATRICES;
        bulk_load(shared_address(shared().ring[stage].records[unit]),
                  inputs.strips[unit % MATRICES] + strip * STRIP_BYTES + start, bytes,
                  shared().full[stage], STRIDE_B ? EVICT_FIRST : EVICT_NORMAL);
    }
}

// With zeros past K. Each lane arrives at the stage's barrier.
INLINE void load_a(const QuantInputs &inputs, const Tile &tile, int record, int stage) {
    const int own = threadIdx.x % 32 * 8, k = record * RECORD_DEPTH + own;
    const int valid = K % RECORD_DEPTH ? max(0, min(K - k, 8)) : 8;
    const input *const from = inputs.a + i64(tile.first_row) * LDA + (valid ? k : 0);
    auto &to = shared().ring[stage].a;
    if (LDA % 8 == 0 && is_aligned(inputs.a)) {
#pragma unroll
        for (u32 row = 0; row < M_ROWS; row++)
            cp_async_if(row < tile.rows, shared_address(&to[row][own]), from + row * i64(LDA),
                        valid * 2);
        return shared().full[stage].arrive_after_copies();
    }
#pragma unroll 1
    for (u32 row = 0; row < tile.rows; row++)
        (uint4 &)to[row][own] = UnalignedLoad(from + row * i64(LDA), valid).get();
    shared().full[stage].arrive();
}

INLINE void produce(const QuantInputs &inputs, u32 m, u32 tiles, bool frozen) {
    int early = frozen ? min(STAGES, K_RECORDS) : 0;
    const Tile first(m, blockIdx.x);
#pragma unroll 1
    for (int record = 0; record < early; record++)
        load_weights(inputs.of_matrix(first.product), first, record, record);
    grid_dependency_wait();
    launch_dependents();
    PipelineState<STAGES> state;
#pragma unroll 1
    for (u32 index = blockIdx.x; index < tiles; index += gridDim.x, early = 0) {
        const Tile tile(m, index);
        const QuantInputs own = inputs.of_matrix(tile.product);
#pragma unroll 1
        for (int record = 0; record < K_RECORDS; record++, state.advance()) {
            shared().empty[state.stage].wait(state.parity ^ 1);
            if (record >= early)
                load_weights(own, tile, record, state.stage);
            load_a(own, tile, record, state.stage);
        }
    }
    cp_async_commit();
    cp_async_wait<0>();
}

template <int eights>
INLINE void store(const float (&sums)[UNITS][eights][4], const QuantInputs &inputs,
                  const Epilogue &epilogue, const Tile &tile, int warp) {
    const u32 lane = threadIdx.x % 32;
#pragma unroll
    for (int unit = 0; unit < UNITS; unit += MATRICES)
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const u32 column =
                tile.strip_of(warp * UNITS + unit) * STRIP_ROWS + half * 8 + lane / 4;
            if (N % (STRIPS * STRIP_ROWS) && column >= N)
                continue;
            auto scaled = [&](int matrix, int i) {
                const float sum = sums[unit + matrix][i / 2][half * 2 + i % 2];
                return W_ROW_SCALES ? sum * inputs.row_scales[matrix][column] : sum;
            };
#pragma unroll
            for (int i = 0; i < eights * 2; i++)
                if (const u32 row = i / 2 * 8 + lane % 4 * 2 + i % 2; row < tile.rows)
                    epilogue.store(row, column, scaled(0, i), scaled(MATRICES - 1, i));
        }
}

// Rows that the tile lacks are stale, and never stored.
template <int rows>
INLINE void take_tile(const QuantInputs &inputs, const Epilogue &epilogue, const Tile &tile,
                      int warp, PipelineState<STAGES> &state) {
    using Activations = SpanActivations<rows, SPAN, UNITS>;
    typename Activations::StripSums sums[UNITS] = {};
#pragma unroll 1
    for (int record = 0; record < K_RECORDS; record++, state.advance()) {
        shared().full[state.stage].wait(state.parity);
        const Stage &stage = shared().ring[state.stage];
        multiply_records<Activations, rows <= 8 && !Activations::Scales::HAS_MINIMUM>(
            sums, stage.records + warp * UNITS,
            [&](u32 row, u32 k) { return shared_address(&stage.a[row][k]); });
        __syncwarp();
        if (threadIdx.x % 32 == 0)
            shared().empty[state.stage].arrive();
    }
    store(sums, inputs.of_matrix(tile.product),
          epilogue.of_matrix(tile.product).from_row(tile.first_row), tile, warp);
}

extern "C" __global__ void __launch_bounds__(WARPS * 32 + 32, BLOCKS_PER_SM)
    matmul(QuantInputs inputs, Epilogue epilogue, int m, int flags, const int *counts) {
    const int warp = warp_index();
    if (warp == 0)
        init_barriers(shared().full, 1 + 32);
    if (warp == 1)
        init_barriers(shared().empty, WARPS);
    Mbarrier::fence_init();
    if (GROUP_COUNT && !(flags & COUNTS_SETTLED))
        grid_dependency_wait();
    if (GROUP_COUNT && warp == WARPS)
        shared().products.fill({counts, bool(flags & COUNTS_SETTLED)}, m);
    __syncthreads();
    const u32 tiles = COLUMNS_OF_TILES * (GROUP_COUNT ? shared().products.tile_rows()
                                                      : BATCH_COUNT * ceil_div<u32>(m, M_ROWS));
    if (warp == WARPS && blockIdx.x < tiles)
        return produce(inputs, m, tiles, flags & FROZEN);
    grid_dependency_wait();
    PipelineState<STAGES> state;
#pragma unroll 1
    for (u32 index = blockIdx.x; index < tiles; index += gridDim.x) {
        const Tile tile(m, index);
        if (M_ROWS > 8 && tile.rows > 8)
            take_tile<M_ROWS>(inputs, epilogue, tile, warp, state);
        else
            take_tile<8>(inputs, epilogue, tile, warp, state);
    }
}
