// A quantised expert block for so few tokens that they share no experts. Nothing is sorted, and the
// whole block is two launches of this kernel, each of which chooses the experts for itself.
//
//   gated:  wait ─► choose ─► TMA ─► each warp's ring ─► mma with x ─► add up ─► activation ─► h
//   down:   choose ─► TMA ─► each warp's ring ─► wait ─► mma with h ─► add up ─► weigh ─► out
//
// A unit is one strip of one chosen expert, and each of BLOCKS blocks takes up to UNITS for the
// token in its y. In the down product those are the same strips of every choice, so the block can
// weigh and add them itself. The units' records are dealt to the warps in runs, and a warp loads
// its own.
//
// The gated launch lets the other start once it has passed its wait and has LEAD records left. The
// routing is final by then, so the down weights load while the gated product still runs.
#include "arch/tma.cuh"
#include "experts/top_k.h"
#include "matmul/epilogue.cuh"
#include "matmul/quant_record.cuh"
#include "matmul/quant_slices.cuh"

constexpr int THREADS = WARPS * 32;
constexpr int RUN = ceil_div(UNITS * K_RECORDS, WARPS);
constexpr int OUTPUTS = UNITS * STRIP_ROWS, TURNS = ceil_div(OUTPUTS, THREADS);

#if W_GROUP <= 32
using Activations = SlicedActivations<1, SPAN>;
#else
using Activations = SpanActivations<1, SPAN>;
#endif
using Sums = Activations::StripSums[MATRICES];

struct Stage {
    alignas(16) char records[MATRICES][Weights::RECORD_BYTES];
    input a[RECORD_DEPTH];
};

struct Shared {
    Stage rings[WARPS][STAGES];
    Mbarrier full[WARPS][STAGES];
    // What a warp has summed of a unit, at their two numbers' sum. Runs are in order, so no other
    // warp and unit have the same.
    float sums[UNITS + WARPS][MATRICES][STRIP_ROWS];
    float results[UNITS][STRIP_ROWS], weights[TOP_K];
    int experts[TOP_K];
};

extern __shared__ __align__(128) char memory[];

INLINE Shared &shared() {
    return *(Shared *)memory;
}

// The blocks share out the gated product's units evenly, and the down product's by whole strips.
struct Share {
    static constexpr u32 STEP = GATED ? 1 : TOP_K, STEPS = TOP_K * N_STRIPS / STEP;
    u32 first = (blockIdx.x * (STEPS / BLOCKS) + min(blockIdx.x, STEPS % BLOCKS)) * STEP;
    u32 units = (STEPS / BLOCKS + (int(blockIdx.x) < int(STEPS % BLOCKS))) * STEP;
};

// One of the block's units. Those past its last repeat that, and are not stored.
struct Unit {
    u32 choice, strip;
    bool exists;

    INLINE Unit(u32 own) {
        const Share share;
        const u32 index = share.first + min(own, share.units - 1);
        choice = GATED ? index / N_STRIPS : index % TOP_K;
        strip = GATED ? index % N_STRIPS : index / TOP_K;
        exists = own < share.units;
    }

    INLINE i64 pair() const {
        return blockIdx.y * TOP_K + choice;
    }

    // A choice that names no expert works with the first, and is left out of the sum.
    INLINE int expert() const {
        const int named = shared().experts[choice];
        return ROUTING < GIVEN || is_expert(named) ? named : 0;
    }
};

// For a whole warp. `routing` is the logits, or the caller's choices.
INLINE void choose(const u8 *routing, const float *weights) {
    const u32 lane = threadIdx.x;
#if ROUTING < GIVEN
    ranking it;
    choose_experts(&it, routing, blockIdx.y);
    if (lane < TOP_K)
        shared().experts[lane] = expert_of(it.chosen[0]);
    if (!GATED)
        store_weights(&it, shared().weights);
#else
    if (lane < TOP_K)
        shared().experts[lane] = ((const volatile int *)routing)[blockIdx.y * TOP_K + lane];
    if (lane < TOP_K && !GATED)
        shared().weights[lane] = ((const volatile float *)weights)[blockIdx.y * TOP_K + lane];
#endif
}

// A warp's run of the block's records, which are numbered unit after unit.
struct Run {
    const QuantInputs &inputs;
    int warp;
    u32 first = warp * RUN;
    int length = min(RUN, int(Share().units *K_RECORDS - first));

    // Calls copy(matrix, address, bytes) for each matrix.
    template <class Copy> INLINE void locate(int step, Copy copy) const {
        const Unit unit((first + step) / K_RECORDS);
        const i64 start = i64((first + step) % K_RECORDS) * Weights::RECORD_BYTES;
        const u32 bytes = min(STRIP_BYTES - start, i64(Weights::RECORD_BYTES));
        const QuantInputs own = inputs.of_matrix(unit.expert());
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            copy(i, own.strips[i] + unit.strip * STRIP_BYTES + start, bytes);
    }

    INLINE void load_weights(int step, int stage) const {
        Mbarrier &full = shared().full[warp][stage];
        if (step < length && elect_one())
            locate(step, [&](int i, const char *from, u32 bytes) {
                if (i == 0)
                    full.arrive_expecting(MATRICES * bytes);
                bulk_load(shared_address(shared().rings[warp][stage].records[i]), from, bytes, full,
                          EVICT_FIRST);
            });
    }

    // With zeros past K. It commits a group of copies even past the run's end.
    INLINE void load_a(int step, int stage) const {
        const i64 row = GATED ? blockIdx.y : Unit((first + step) / K_RECORDS).pair();
        const int own = threadIdx.x % 32 * 8, k = (first + step) % K_RECORDS * RECORD_DEPTH + own;
        const int valid = K % RECORD_DEPTH ? max(0, min(K - k, 8)) : 8;
        const input *const start = inputs.a + row * LDA, *const from = start + (valid ? k : 0);
        input *const to = shared().rings[warp][stage].a + own;
        if (!GATED || is_aligned(start))
            cp_async_if(step < length, shared_address(to), from, valid * 2);
        else if (step < length)
            *(uint4 *)to = UnalignedLoad(from, valid).get();
        cp_async_commit();
    }
};

INLINE void leave_sums(Sums &sums, int slot) {
#pragma unroll
    for (int i = 0; i < MATRICES * 2; i++) {
        float &sum = sums[i / 2][0][i % 2 * 2];
        sum = Activations::total(sum);
        if (threadIdx.x % 4 == 0)
            shared().sums[slot][i / 2][i % 2 * 8 + threadIdx.x % 32 / 4] = sum;
        sum = 0;
    }
}

// The ring's first round is on its way.
INLINE void multiply(const Run &run) {
    Sums sums = {};
    PipelineState<STAGES> state;
#pragma unroll 1
    for (int step = 0; step < run.length; step++, state.advance()) {
        if (GATED && run.length - step <= LEAD)
            launch_dependents();
        cp_async_wait<STAGES - 1>();
        shared().full[run.warp][state.stage].wait(state.parity);
        __syncwarp();
        const Stage &stage = shared().rings[run.warp][state.stage];
        multiply_records<Activations, !GATED>(
            sums, stage.records, [&](u32, u32 k) { return shared_address(stage.a + k); });
        if (RUN > STAGES) {
            __syncwarp();
            run.load_weights(step + STAGES, state.stage);
            run.load_a(step + STAGES, state.stage);
        } else {
            cp_async_commit();
        }
        if ((run.first + step + 1) % K_RECORDS == 0 || step + 1 == run.length)
            leave_sums(sums, (run.first + step) / K_RECORDS + run.warp);
    }
}

// A thread's element of a unit. What it needs from memory is asked for before the sums are made.
struct Output {
    u32 own_unit, row, column;
    bool inside;
    Biases biases;
    float row_scales[MATRICES];

    INLINE void fetch(int turn, const QuantInputs &inputs, const Epilogue &epilogue) {
        const u32 at = turn * THREADS + threadIdx.x;
        const Unit unit(own_unit = at / STRIP_ROWS);
        row = at % STRIP_ROWS, column = unit.strip * STRIP_ROWS + row;
        inside = unit.exists && column < N;
        biases = inside ? epilogue.of_matrix(unit.expert()).biases_at(column) : Biases{};
#pragma unroll
        for (int i = 0; i < MATRICES; i++)
            row_scales[i] =
                W_ROW_SCALES && inside ? inputs.of_matrix(unit.expert()).row_scales[i][column] : 1;
    }

    INLINE input add_up(const Epilogue &epilogue) const {
        const u32 first_warp = own_unit * K_RECORDS / RUN;
        const u32 last_warp = (own_unit * K_RECORDS + K_RECORDS - 1) / RUN;
        float totals[MATRICES] = {};
#pragma unroll
        for (u32 more = 0; more <= ceil_div(K_RECORDS - 1, RUN); more++)
#pragma unroll
            for (int i = 0; i < MATRICES; i++)
                if (first_warp + more <= last_warp)
                    totals[i] += shared().sums[own_unit + first_warp + more][i][row];
        return narrow<input>(epilogue.activated(
            totals[0] * row_scales[0], totals[MATRICES - 1] * row_scales[MATRICES - 1], biases));
    }
};

// As combine.cu does, for one of the block's columns.
INLINE float weighted_sum(u32 own_column) {
    float sum = 0;
#pragma unroll
    for (u32 choice = 0; choice < TOP_K; choice++)
        if (ROUTING < GIVEN || is_expert(shared().experts[choice]))
            sum = fmaf(
                shared().weights[choice],
                shared().results[own_column / STRIP_ROWS * TOP_K + choice][own_column % STRIP_ROWS],
                sum);
    return __fmul_rn(__int_as_float(SCALE), sum);
}

// A block of each launch shares an SM. The gated one gets 3/5 of its registers, and the other 2/5.
extern "C" __global__ void __launch_bounds__(GATED ? THREADS * 5 / 3 : THREADS * 5 / 4,
                                             GATED ? 1 : 2)
    experts(QuantInputs inputs, Epilogue epilogue, const u8 *routing, const float *weights) {
    const Run run = {inputs, warp_index()};
    auto each_stage = [](auto start) {
#pragma unroll
        for (int stage = 0; stage < STAGES; stage++)
            start(stage);
    };
    init_barriers(shared().full[run.warp], 1);
    Mbarrier::fence_init();
    if (GATED)
        grid_dependency_wait();
    else
        launch_dependents();
    if (run.warp == 0)
        choose(routing, weights);
    __syncthreads();
    each_stage([&](int stage) { run.load_weights(stage, stage); });
    if (!GATED)
        grid_dependency_wait();
    each_stage([&](int stage) { run.load_a(stage, stage); });

    Output outputs[TURNS];
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++)
        outputs[turn].fetch(turn, inputs, epilogue);
    const Share share;
    const u32 column = share.first / TOP_K * STRIP_ROWS + threadIdx.x; // of `out`
    const bool weighs = !GATED && threadIdx.x < share.units / TOP_K * STRIP_ROWS && column < N;
    const float old = weighs ? epilogue.residual_at(blockIdx.y, column) : 0;

    multiply(run);
    launch_dependents();
    __syncthreads();
#pragma unroll
    for (const Output &it : outputs) {
        if (!it.inside)
            continue;
        if constexpr (GATED)
            ((input *)epilogue.c)[Unit(it.own_unit).pair() * LDC + it.column] = it.add_up(epilogue);
        else
            shared().results[it.own_unit][it.row] = widen(it.add_up(epilogue));
    }
    if (GATED)
        return;
    __syncthreads();
    if (weighs)
        epilogue.c[blockIdx.y * i64(LDC) + column] =
            epilogue.finish(weighted_sum(threadIdx.x), old);
}
