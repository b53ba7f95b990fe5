// Quantised weights at small M on Hopper. A call reads so few bytes that most of them have to come
// while the previous kernel still runs, and the way from its end to the last store has to be short.
//
//                    ┌─────────────────── empty ◄───────────────────┐
//   producer warp ───┴─ TMA ─► ring of STAGES ─► full ─► codes ─► mma ─► × scales ─► add up ─► C
//                                                                  ▲
//   consumer warp:  wait for the previous kernel ─► cp.async ─► its span of A
//
// A block owns up to STRIPS strips of each matrix, and BLOCKS blocks share them out evenly. In each
// turn, each of WARPS consumer warps takes a span of PIECES pieces of K. It keeps that span of A in
// registers, and goes through the strips. A stage is a turn of BATCH strips, a bulk copy each,
// whose chains of mmas overlap. The SPLIT blocks of a cluster divide K, so that each loads less of
// A.
//
// The weights are mma's 16-row operand, and are not rounded (quant_span.cuh).
//
// Under programmatic dependent launch the next kernel is launched LEAD stages before the end. Its
// producer keeps WINDOW stages on their way (0: all) while this one runs, then has AHEAD more
// brought to the L2. M_ROWS is the largest M, rounded up to a power of two. A grouped or a batched
// matmul has BLOCKS blocks for each M_ROWS rows of each product. With a fused norm, A comes from
// normed_rows.cuh.
#include "matmul/decode/normed_rows.cuh"
#include "matmul/decode/outputs.cuh"
#include "matmul/hopper_operands.cuh"
#include "matmul/products.cuh"
#include "matmul/quant_slices.cuh"
#include "matmul/quant_span.cuh"

constexpr int SPAN = PIECES * PIECE_DEPTH;
constexpr int TURN_RECORDS = WARPS * SPAN / RECORD_DEPTH;
constexpr int TURN_BYTES = TURN_RECORDS * Weights::RECORD_BYTES; // of a strip
// A block's strips are numbered with B's and the gate's in turn.
constexpr int UNITS = STRIPS * MATRICES, BATCHES = ceil_div(UNITS, BATCH);
constexpr int M_TILES = ceil_div(M_ROWS, 8), COLUMNS = STRIPS * STRIP_ROWS;

#if M_ROWS <= 4 && W_GROUP <= 32
using Activations = SlicedActivations<M_ROWS, SPAN>;
#else
using Activations = SpanActivations<M_ROWS, SPAN>;
#endif
using Codes = Activations::Codes;
using Scales = Activations::Scales;
using Outputs = DecodeOutputs<COLUMNS, (M_ROWS * COLUMNS > 2 * THREADS) ? 4 : 1>;
using SpanOfA = input[M_ROWS][SPAN + 8]; // the extra keeps rows apart in the banks

struct Shared {
    union alignas(16) {
        struct {
            char ring[STAGES][BATCH][TURN_BYTES];
            SpanOfA spans[WARPS];
        } loads;
        float sums[WARPS][M_ROWS][MATRICES * COLUMNS + 4];
    };
    Mbarrier full[STAGES], empty[STAGES];
    Mbarrier previous_ended, delivered;
};

extern __shared__ __align__(128) char memory[];

INLINE Shared &shared() {
    return *(Shared *)memory;
}

INLINE NormedRows &normed() {
    return NormedRows::behind<Shared, Outputs::Delivery>(memory);
}

// This block's part of the problem.
struct Share {
    static INLINE int first_strip_of(u32 block) {
        return block * (N_STRIPS / BLOCKS) + min(block, N_STRIPS % BLOCKS);
    }

    u32 block; // of BLOCKS
    int rank = blockIdx.x % SPLIT;
    int first_strip = first_strip_of(block);
    int strips = N_STRIPS / BLOCKS + (int(block) < int(N_STRIPS % BLOCKS));
    int first_record = K_RECORDS * rank / SPLIT;
    int records =
        K_RECORDS % SPLIT ? K_RECORDS * (rank + 1) / SPLIT - first_record : K_RECORDS / SPLIT;
    int turns = ceil_div(records, TURN_RECORDS);
    int stages = turns * BATCHES;
    u32 end_k = min(K, (first_record + records) * RECORD_DEPTH);
};

// Where one stage after another comes from.
struct StageSource {
    const QuantInputs &inputs;
    const Share &share;
    int turn = 0, first_unit = 0;

    INLINE i64 start() const {
        return i64(share.first_record + turn * TURN_RECORDS) * Weights::RECORD_BYTES;
    }

    INLINE int units() const {
        return max(0, min(share.strips * MATRICES - first_unit, BATCH));
    }

    INLINE u32 bytes_each() const {
        const i64 end = i64(share.first_record + share.records) * Weights::RECORD_BYTES;
        return min(min(end, STRIP_BYTES) - start(), i64(TURN_BYTES));
    }

    // Calls copy(its place in the stage, address, bytes) for each strip, and moves on.
    template <class Copy> INLINE void take(Copy copy) {
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const int unit = first_unit + i;
            const char *const strips = unit % MATRICES ? inputs.strips[1] : inputs.strips[0];
            if (i < units())
                copy(i, strips + (share.first_strip + unit / MATRICES) * STRIP_BYTES + start(),
                     bytes_each());
        }
        if (first_unit += BATCH; first_unit >= UNITS)
            first_unit = 0, turn++;
    }
};

// A kernel ends only when all that its SM asked for earlier has come, so one burst of loads would
// hold the previous kernel up. They are spread out for as long as that kernel runs.
INLINE void produce(const QuantInputs &inputs, const Share &share, bool frozen) {
    auto is_early = [] { return !shared().previous_ended.has_completed(0); };
    auto keep_pace = [&](int stage) {
        if (frozen && WINDOW > 0 && stage >= WINDOW && is_early())
            shared().full[stage - WINDOW].wait(0);
    };
    StageSource source = {inputs, share};
    auto load = [&](int stage) {
        Mbarrier &full = shared().full[stage];
        full.arrive_expecting(source.units() * source.bytes_each());
        source.take([&](int i, const char *from, u32 bytes) {
            bulk_load(shared_address(shared().loads.ring[stage][i]), from, bytes, full,
                      EVICT_FIRST);
        });
    };
    if (!frozen)
        grid_dependency_wait();
#pragma unroll 1
    for (int stage = 0; stage < min(STAGES, share.stages); stage++) {
        keep_pace(stage);
        load(stage);
    }
    if (frozen && AHEAD > 0 && share.stages > STAGES) {
        keep_pace(STAGES);
        StageSource later = source;
#pragma unroll 1
        for (int i = 0; i < min(AHEAD, share.stages - STAGES) && is_early(); i++)
            later.take(
                [](int, const char *from, u32 bytes) { bulk_prefetch(from, bytes, EVICT_FIRST); });
    }
    PipelineState<STAGES> state;
#pragma unroll 1
    for (int done = STAGES; done < share.stages; done++, state.advance()) {
        shared().empty[state.stage].wait(state.parity);
        load(state.stage);
    }
}

// Starts a warp's span of A on its way, with zeros past K.
INLINE void fetch_span(SpanOfA &span, const input *a, int m, int first_k) {
    constexpr int LANES_A_ROW = SPAN / 8, ROWS_A_TURN = 32 / LANES_A_ROW;
    const int lane = threadIdx.x % 32, first_row = lane / LANES_A_ROW,
              column = lane % LANES_A_ROW * 8;
    const int valid = K % SPAN ? max(0, min(K - first_k - column, 8)) : 8;
    const input *const from = a + first_row * i64(LDA) + (valid ? first_k + column : 0);
    if (LDA % 8 == 0 && is_aligned(a)) {
#pragma unroll
        for (int row = 0; row < M_ROWS; row += ROWS_A_TURN)
            if (first_row + row < m)
                cp_async(shared_address(&span[first_row + row][column]), from + row * i64(LDA),
                         valid * 2);
        cp_async_commit();
        return;
    }
#pragma unroll 1
    for (int row = 0; first_row + row < m; row += ROWS_A_TURN)
        (uint4 &)span[first_row + row][column] = UnalignedLoad(from + row * i64(LDA), valid).get();
}

using Sums = Activations::StripSums[UNITS];

// Strips that the block lacks, and pieces past K, are stale. But those strips are never stored,
// every code is finite, and A is 0 past K.
INLINE void multiply_batch(Sums &sums, int first_unit, int stage, int warp,
                           const Activations &activations) {
    const int record = warp * SPAN / RECORD_DEPTH, k_in_record = warp * SPAN % RECORD_DEPTH;
#pragma unroll
    for (int unit = first_unit; unit < min(first_unit + BATCH, UNITS); unit++) {
        const char *const header =
            shared().loads.ring[stage][unit - first_unit] + record * Weights::RECORD_BYTES;
        Scales scales;
        Codes codes[PIECES];
        scales.load(header, k_in_record + Activations::scales_from());
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            codes[i].load(header + Weights::HEADER_BYTES +
                          (k_in_record / PIECE_DEPTH + i) * Weights::PIECE_BYTES);
        activations.multiply_span(sums[unit], codes, scales);
    }
}

// The warp's first span, at `k`, is on its way.
INLINE void consume(Sums &sums, const input *a, int m, u32 k, const Share &share, int warp) {
    SpanOfA &span = shared().loads.spans[warp];
    PipelineState<STAGES> state;
#pragma unroll 1
    for (int left = share.stages; left > 0; left -= BATCHES) {
        if (left <= LEAD)
            launch_dependents();
        const bool has_work = K % (SPLIT * WARPS * SPAN) == 0 || k < share.end_k;
        Activations activations;
        shared().full[state.stage].wait(state.parity);
        cp_async_wait<0>();
        __syncwarp();
        activations.load_from([&](u32 row, u32 column) {
            return NORM_ROWS ? normed().address(row, (has_work ? k : 0) + column)
                             : shared_address(&span[row % M_ROWS][column]);
        });
        __syncwarp();
        if (k += WARPS * SPAN; !NORM_ROWS && k < share.end_k)
            fetch_span(span, a, m, k);
        activations.add_up_groups();
#pragma unroll
        for (int batch = 0; batch < BATCHES; batch++, state.advance()) {
            if (batch > 0 && left - batch == LEAD)
                launch_dependents();
            if (batch > 0)
                shared().full[state.stage].wait(state.parity);
            if (has_work)
                multiply_batch(sums, batch * BATCH, state.stage, warp, activations);
            __syncwarp();
            if (threadIdx.x % 32 == 0)
                shared().empty[state.stage].arrive();
        }
    }
    launch_dependents();
}

INLINE void leave_sums(const Sums &sums, int warp) {
    const int lane = threadIdx.x % 32;
    sync_first<THREADS>(); // they take the ring's place
#pragma unroll
    for (int unit = 0; unit < UNITS; unit++)
#pragma unroll
        for (int i = 0; i < M_TILES * 4; i++) {
            const int row = i / 4 * 8 + lane % 4 * 2 + i % 2;
            const int column = unit / MATRICES * STRIP_ROWS + i / 2 % 2 * 8 + lane / 4;
            if (i % 2 >= M_ROWS)
                continue;
            if (const float sum = Activations::total(sums[unit][i / 4][i % 4]); row < M_ROWS)
                shared().sums[warp][row][unit % MATRICES * COLUMNS + column] = sum;
        }
}

extern "C" __global__ void __launch_bounds__(THREADS + 32, BLOCKS_PER_SM)
    matmul(QuantInputs inputs, Epilogue epilogue, int m, int flags, const int *counts, Norm norm) {
    const int warp = warp_index();
    if (warp == WARPS)
        init_barriers(shared().full, 1);
    if (warp == 1)
        init_barriers(shared().empty, WARPS);
    if (warp == 0 && elect_one()) {
        shared().previous_ended.init(1);
        shared().delivered.init(1);
    }
    Mbarrier::fence_init();
    u32 block = blockIdx.x / SPLIT;
    if (HAS_PRODUCTS) {
        if (GROUP_COUNT && !(flags & COUNTS_SETTLED))
            grid_dependency_wait();
        const Product product =
            find_product<M_ROWS>({counts, bool(flags & COUNTS_SETTLED)}, m, block / BLOCKS);
        if (!product.rows)
            return grid_dependency_wait(); // or this kernel could end before the previous one
        const ProductTile tile = tile_in<M_ROWS, BLOCKS>(product, block);
        block = tile.across, m = min(product.rows - tile.top, M_ROWS);
        inputs = inputs.of_matrix(product.index);
        inputs.a += i64(product.first_row + tile.top) * LDA;
        epilogue = epilogue.of_matrix(product.index).from_row(product.first_row + tile.top);
    }
    const Share share = {block};
    __syncthreads();
    Outputs::join_cluster(share.rank, shared().delivered);
    if (warp == WARPS) {
        if (elect_one())
            produce(inputs, share, flags & FROZEN);
        return;
    }

    const u32 first_k = share.first_record * RECORD_DEPTH + warp * SPAN;
    norm.prefetch();
    grid_dependency_wait();
    if (!NORM_ROWS && first_k < share.end_k)
        fetch_span(shared().loads.spans[warp], inputs.a, m, first_k);
    if (threadIdx.x == 0)
        shared().previous_ended.arrive();
    const u32 first_column = share.first_strip * STRIP_ROWS;
    Outputs outputs = {share.rank, m, first_column,
                       min(N, first_column + share.strips * STRIP_ROWS)};
    float row_scales[Outputs::TURNS][MATRICES];
    auto fetch_epilogue = [&] {
        outputs.fetch(epilogue);
        outputs.each([&](int turn, i64, u32 column, bool inside) {
#pragma unroll
            for (int i = 0; i < MATRICES; i++)
                row_scales[turn][i] = W_ROW_SCALES && inside ? inputs.row_scales[i][column] : 1;
        });
    };
    constexpr bool HAS_SPARE_REGISTERS = Outputs::TURNS <= 4;
    if (HAS_SPARE_REGISTERS)
        fetch_epilogue();
    if (NORM_ROWS)
        normed().fill(inputs.a, m, norm);

    Sums sums = {};
    consume(sums, inputs.a, m, first_k, share, warp);

    leave_sums(sums, warp);
    if (!HAS_SPARE_REGISTERS)
        fetch_epilogue();
    outputs.add_warps([](int warp) -> auto & { return shared().sums[warp]; });
    outputs.add_blocks((Outputs::Delivery *)(memory + sizeof(Shared)), shared().delivered);
#pragma unroll
    for (int i = 0; i < Outputs::TURNS * MATRICES; i++)
        outputs.totals[i / MATRICES][i % MATRICES] *= row_scales[i / MATRICES][i % MATRICES];
    outputs.store(epilogue);
}
