// Attention for many queries on Hopper: a persistent, warp-specialised kernel.
//
//   query warp ── cp.async ─► Q, and the work's record ─┐
//   key warp ──── TMA, a box a page ─► ring of K ───────┼─► consumer warpgroups ─► staging ─► out
//   value warp ── TMA, a box a page ─► ring of V ───────┘
//
//   warpgroup 0   │ Q·Kᵀ  P·V │  softmax  │ Q·Kᵀ  P·V │  softmax  │
//   warpgroup 1   │  softmax  │ Q·Kᵀ  P·V │  softmax  │ Q·Kᵀ  P·V │
//
// Blocks stay and take work after work (prefill_scheduler.cuh). Their two or three warpgroups have
// 64 rows each, and use the tensor cores in turn, so that one's softmax hides behind another's
// products. A turn makes a tile's scores, and multiplies the weights P of the tile before by its
// values. The turns run on from one work into the next.
//
// An fp8 cache passes through one more warpgroup, which widens its codes to 16 bits.
#include "attention/prefill_stores.cuh"

USE_WGMMA_ALONG_ROWS(KEYS);
USE_WGMMA_DOWN_COLUMNS(OUTPUT_WIDTH);

constexpr int NARROW = 32; // a first tile's softmax is cut to a multiple of so many keys
constexpr int PRODUCER_GROUPS = 1 + FP8_CACHE;
constexpr int PRODUCER_REGISTERS = GROUPS == 2 ? 40 : 32;
constexpr int CONSUMER_REGISTERS = GROUPS == 3 ? 160 : FP8_CACHE ? 216 : 232;

// The warpgroups use the tensor cores in turn.
struct Turn {
    int group;

    INLINE void take() const {
        sync_at<256>(1 + group);
        wgmma_fence();
    }

    INLINE void pass() const {
        arrive_at<256>(group == GROUPS - 1 ? 1 : 2 + group);
    }
};

// Lets the compiler keep a value that all lanes have in the warp's uniform registers.
INLINE int uniform(int value) {
    return __shfl_sync(~0u, value, 0);
}

template <int stages> INLINE PipelineState<stages> following(PipelineState<stages> state) {
    state.advance();
    return state;
}

// A warp of a consumer warpgroup. `weights` are of the tile before the one that `scores` are of.
struct Consumer {
    const Operands *ops;
    int warp;
    u32 count;        // of the works before this one
    int tiles;        // that are yet to be weighed
    int first_key;    // of the tile that was weighed last
    int2 seen_by_all; // the range of keys that no row of the warp masks
    Softmax softmax;
    PipelineState<Q_STAGES> q_state;
    PipelineState<K_STAGES> k_state;
    PipelineState<V_STAGES> v_state;
    uint4 queries[Q_IN_REGISTERS ? HEAD_SIZE / 16 : 1];
    Scores scores;
    Weights weights;
    Outputs outputs;

    INLINE void release_queries() {
        shared().q_ring.empty[q_state.stage].arrive();
        q_state.advance();
    }

    // Returns how many tiles the work has.
    INLINE int begin(const Work &work) {
        shared().q_ring.full[q_state.stage].wait(q_state.parity);
        const int tiles = uniform(work.tiles);
        if (Q_IN_REGISTERS) {
            const u32 lane = lane_anew();
#pragma unroll
            for (int i = 0; i < HEAD_SIZE / 16; i++)
                queries[i] = ldmatrix(shared_address(shared().q[q_state.stage]) +
                                      Rows::offset(warp * 16 + lane % 16, i * 32 + lane / 16 * 16));
            release_queries();
        }
        return tiles;
    }

    INLINE void start_scores() {
        const u32 tile = wgmma_place(shared().k) + k_state.stage * (TILE_BYTES / 16);
        const u32 own = wgmma_place(shared().q) +
                        (q_state.stage * ROWS + warp / 4 * 64) * (Rows::ROW_BYTES / 16);
#pragma unroll
        for (int i = 0; i < HEAD_SIZE / 16; i++) {
            if constexpr (Q_IN_REGISTERS)
                WgmmaAlongRows<half_type, KEYS>::start(scores, queries[i],
                                                       Rows::descriptor(tile, 0, i * 16), i);
            else
                WgmmaAlongRows<half_type, KEYS>::start(scores, Rows::descriptor(own, 0, i * 16),
                                                       Rows::descriptor(tile, 0, i * 16), i);
        }
        wgmma_commit();
    }

    INLINE void start_outputs(bool keep) {
        const u32 values = wgmma_place(shared().v) + v_state.stage * (TILE_BYTES / 16);
#pragma unroll
        for (int i = 0; i < KEYS / 16; i++)
#pragma unroll
            for (int column = 0; column < HEAD_SIZE; column += OUTPUT_WIDTH)
                WgmmaDownColumns<half_type, OUTPUT_WIDTH>::start(
                    outputs + column / 2, weights[i], Rows::descriptor(values, i * 16, column),
                    keep || i);
        wgmma_commit();
    }

    INLINE void wait_for_keys() {
        shared().k_ring.full[k_state.stage].wait(k_state.parity);
    }

    INLINE void wait_for_values(PipelineState<V_STAGES> state) {
        shared().v_ring.full[state.stage].wait(state.parity);
    }

    // These two end a product, which has `later` others behind it.
    template <int later> INLINE void finish_scores() {
        wgmma_wait<later>();
        fence_registers(scores);
        arrive_for_warp(shared().k_ring.empty[k_state.stage]);
        k_state.advance();
        if (!Q_IN_REGISTERS && tiles == 1)
            release_queries();
    }

    template <int later> INLINE void finish_outputs() {
        wgmma_wait<later>();
        fence_registers(outputs);
        arrive_for_warp(shared().v_ring.empty[v_state.stage]);
        v_state.advance();
    }

    INLINE const Work &work() const {
        return shared().works[count % WORK_RECORDS];
    }

    // Moves on to the tile whose scores have come, and caps and masks them.
    template <int keys> INLINE void adjust_scores() {
        tiles--, first_key -= KEYS;
        if (CAPPED)
#pragma unroll
            for (int i = 0; i < keys / 2; i++)
                scores[i] = fast_tanh(scores[i] * __fdividef(ops->scale, ops->soft_cap));
        if (first_key + keys > seen_by_all.y || (WINDOW && first_key < seen_by_all.x))
            mask<keys>(scores, work(), work().first_row + warp * 16 + threadIdx.x % 32 / 4,
                       first_key);
    }

    // A work's first tile has its last keys, and this warp's rows see only `keys` of them.
    template <int width = NARROW> INLINE void weigh_first_tile(int keys) {
        if constexpr (width < KEYS)
            if (keys > width)
                return weigh_first_tile<(width + NARROW < KEYS ? width + NARROW : KEYS)>(keys);
        adjust_scores<width>();
        softmax.weigh_first<width>(scores, weights);
    }

    // From a work's first scores to its last tile's weights, whose values have then come. Returns
    // whether there are outputs to add their product to.
    INLINE bool take_tiles() {
        const int row = work().first_row + warp * 16;
        seen_by_all = {uniform(work().first_seen_by(row + 15)),
                       uniform(work().last_seen_by(row) + 1)};
        first_key = uniform(work().first_key_of(tiles));
        weigh_first_tile(uniform(work().last_seen_by(row + 15)) + 1 - (first_key - KEYS));
        wait_for_values(v_state);
        bool keep = false;
#pragma unroll 1
        for (; tiles; keep = true) {
            wait_for_keys();
            turn().take();
            start_scores();
            start_outputs(keep);
            turn().pass();
            finish_scores<1>();
            adjust_scores<KEYS>();
            wait_for_values(following(v_state));
            finish_outputs<0>();
            softmax.weigh(scores, weights, outputs);
        }
        return keep;
    }

    INLINE Turn turn() const {
        return {warp / 4};
    }

    INLINE void run() {
        softmax.scale = (CAPPED ? ops->soft_cap : ops->scale) * LOG2_E;
        tiles = begin(work());
        if (!tiles)
            return;
        const bool goes_last = turn().group == GROUPS - 1;
        if (goes_last)
            turn().pass();
        define_registers(scores);
        define_registers(outputs);
        wait_for_keys();
        turn().take();
        start_scores();
        turn().pass();
        finish_scores<0>();
        for (;;) {
            const bool keep = take_tiles();
            const Work &done = work();
            count++;
            tiles = begin(work());
            if (!tiles) {
                turn().take();
                start_outputs(keep);
                if (!goes_last)
                    turn().pass();
                finish_outputs<0>();
                return store_outputs(ops, done, warp, softmax, outputs);
            }
            // Between works the outputs go first, to be stored while the next scores are made.
            wait_for_keys();
            turn().take();
            start_outputs(keep);
            start_scores();
            turn().pass();
            finish_outputs<1>();
            store_outputs(ops, done, warp, softmax, outputs);
            finish_scores<0>();
        }
    }
};

INLINE void produce(const Operands *ops, const TensorMap &keys, const TensorMap &values, int role) {
    Shared &it = shared();
    if (role == 2)
        produce_queries(ops);
    else if (PARTS > 1 && role == 3)
        list_split_tokens(ops);
#if FP8_CACHE
    else if (role < 2)
        produce_tiles<false>(ops, role ? values : keys, it.codes[role], it.code_rings[role]);
    else if (role >= 4 + WIDENERS)
        widen_tiles(ops, it.codes[1], it.code_rings[1], it.v, it.v_ring);
    else if (role >= 4)
        widen_tiles(ops, it.codes[0], it.code_rings[0], it.k, it.k_ring);
#else
    else if (role == 0)
        produce_tiles<false>(ops, keys, it.k, it.k_ring);
    else if (role == 1)
        produce_tiles<true>(ops, values, it.v, it.v_ring);
#endif
}

extern "C" __global__ void __launch_bounds__((GROUPS + PRODUCER_GROUPS) * 128, 1)
    attention(const __grid_constant__ TensorMap keys, const __grid_constant__ TensorMap values,
              OPERAND_PARAMETERS) {
    READ_OPERANDS;
    const int warp = warp_index();
    constexpr int FILLERS = FP8_CACHE ? WIDENERS : 1;
    if (warp == 0)
        shared().q_ring.init(32, WARPS * 32);
    if (warp == 1)
        shared().k_ring.init(FILLERS, WARPS);
    if (warp == 2)
        shared().v_ring.init(FILLERS, WARPS);
    if (warp == 3)
        init_barriers(shared().landed, 1);
    if (FP8_CACHE && warp / 2 == 2)
        shared().code_rings[warp % 2].init(1, WIDENERS);
    if (threadIdx.x == WARPS * 32)
        keys.prefetch(), values.prefetch();
    Mbarrier::fence_init();
    __syncthreads();

    if (warp >= WARPS) {
        shrink_registers<PRODUCER_REGISTERS>();
        grid_dependency_wait();
        produce(ops, keys, values, warp - WARPS);
        launch_dependents();
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        grid_dependency_wait();
        Consumer{ops, warp}.run();
    }
}
