// Attention for many queries on Hopper: a persistent, warp-specialised kernel.
//
//   query warp ── cp.async ─► Q, and the work's record ─┐
//   key warp ──── TMA, a box a page ─► ring of K ───────┼─► consumer warpgroups ─► staging ─► out
//   value warp ── TMA, a box a page ─► ring of V ───────┘
//
//   warpgroup 0   │ P·V  Q·Kᵀ │  softmax  │ P·V  Q·Kᵀ │  softmax  │
//   warpgroup 1   │  softmax  │ P·V  Q·Kᵀ │  softmax  │ P·V  Q·Kᵀ │
//
// Blocks stay and take work after work (prefill_scheduler.cuh). Their warpgroups have 64 rows each,
// and use the tensor cores in turn, so that one's softmax hides behind another's products. The
// turns run on from one work into the next.
//
// The blocks of a cluster have neighbouring rows. Each loads a share of every tile, and multicasts
// it. An fp8 cache passes through one more warpgroup, which widens its codes to 16 bits.
#include "arch/mma.cuh"
#include "attention/prefill_loads.cuh"
#include "attention/prefill_softmax.cuh"

USE_WGMMA_ALONG_ROWS(KEYS);
#if KEYS > 32
USE_WGMMA_ALONG_ROWS(32);
#endif
#if KEYS > 64
USE_WGMMA_ALONG_ROWS(64);
#endif
#if KEYS > 96
USE_WGMMA_ALONG_ROWS(96);
#endif
USE_WGMMA_DOWN_COLUMNS(OUTPUT_WIDTH);

constexpr int PRODUCER_GROUPS = 1 + FP8_CACHE;
constexpr int PRODUCER_REGISTERS = GROUPS == 2 ? 40 : 32;
constexpr int CONSUMER_REGISTERS = GROUPS == 3 ? 160 : FP8_CACHE ? 216 : 232;

// The warpgroups use the tensor cores in turn.
struct Turn {
    int group;

    INLINE void take() const {
        if (TURNS)
            sync_at<256>(1 + group);
    }

    INLINE void pass() const {
        if (TURNS)
            arrive_at<256>(group == GROUPS - 1 ? 1 : 2 + group);
    }
};

// Tiles that TMA fills are shared by the cluster, and widened ones are a block's own.
INLINE void release_tile(Mbarrier &empty) {
    if (!FP8_CACHE)
        release_in_cluster(empty);
    else if (threadIdx.x % 32 == 0)
        empty.arrive();
}

template <int width> constexpr bool is_narrow = width &&width < KEYS &&width <= 96;

INLINE int uniform(int value) {
    return __shfl_sync(~0u, value, 0);
}

struct Consumer {
    const Operands *ops;
    int warp;
    u32 count;
    int tiles, first_key;
    int2 seen_by_all;
    bool first;
    Softmax softmax;
    PipelineState<Q_STAGES> q_state;
    PipelineState<K_STAGES> k_state;
    PipelineState<V_STAGES> v_state;
    uint4 queries[Q_IN_REGISTERS ? HEAD_SIZE / 16 : 1];
    Scores scores;
    Weights weights;
    Outputs outputs;

    INLINE void release_queries() {
        __syncwarp();
        if (threadIdx.x % 32 == 0)
            shared().q_ring.empty[q_state.stage].arrive();
        q_state.advance();
    }

    // Returns how many tiles the work has.
    INLINE int begin(const Work &work) {
        shared().q_ring.full[q_state.stage].wait(q_state.parity);
        const int tiles = __shfl_sync(~0u, work.tiles, 0);
        if (Q_IN_REGISTERS) {
            const u32 lane = threadIdx.x % 32;
#pragma unroll
            for (int i = 0; i < HEAD_SIZE / 16; i++)
                queries[i] = ldmatrix(shared_address(shared().q[q_state.stage]) +
                                      Rows::offset(warp * 16 + lane % 16, i * 32 + lane / 16 * 16));
            release_queries();
        }
        return tiles;
    }

    template <int keys> INLINE void start_scores() {
        const u32 tile = wgmma_place(shared().k) + k_state.stage * (TILE_BYTES / 16);
        const u32 own = wgmma_place(shared().q) +
                        (q_state.stage * ROWS + warp / 4 * 64) * (Rows::ROW_BYTES / 16);
#pragma unroll
        for (int i = 0; i < HEAD_SIZE / 16; i++) {
            if (i == HEAD_SIZE / 16 - PASS_EARLY)
                Turn{warp / 4}.pass();
            if constexpr (Q_IN_REGISTERS)
                WgmmaAlongRows<half_type, keys>::start(scores, queries[i],
                                                       Rows::descriptor(tile, 0, i * 16), i);
            else
                WgmmaAlongRows<half_type, keys>::start(scores, Rows::descriptor(own, 0, i * 16),
                                                       Rows::descriptor(tile, 0, i * 16), i);
        }
        wgmma_commit();
    }

    template <int keys> INLINE void start_outputs(bool keep) {
        const u32 values = wgmma_place(shared().v) + v_state.stage * (TILE_BYTES / 16);
#pragma unroll
        for (int i = 0; i < keys / 16; i++)
#pragma unroll
            for (int column = 0; column < HEAD_SIZE; column += OUTPUT_WIDTH)
                WgmmaDownColumns<half_type, OUTPUT_WIDTH>::start(
                    outputs + column / 2, weights[i], Rows::descriptor(values, i * 16, column),
                    keep || i);
        wgmma_commit();
    }

    // A turn on the tensor cores: the last tile's weights times its values, and the next's scores.
    template <int old_keys, int new_keys, bool stores = false>
    INLINE void multiply(bool keep, const Work *done = nullptr) {
        constexpr bool with_outputs = old_keys, with_scores = new_keys;
        const Turn turn = {warp / 4};
        if (with_outputs)
            shared().v_ring.full[v_state.stage].wait(v_state.parity);
        if (with_scores && !(LATE_K && with_outputs))
            shared().k_ring.full[k_state.stage].wait(k_state.parity);
        turn.take();
        wgmma_fence();
        if constexpr (with_outputs)
            start_outputs<old_keys>(keep);
        if (with_scores && LATE_K && with_outputs) {
            shared().k_ring.full[k_state.stage].wait(k_state.parity);
            wgmma_fence();
        }
        if constexpr (with_scores)
            start_scores<new_keys>();
        if (with_scores ? !PASS_EARLY : turn.group < GROUPS - 1)
            turn.pass();
        if (with_outputs) {
            wgmma_wait<with_scores>();
            release_tile(shared().v_ring.empty[v_state.stage]);
            v_state.advance();
            if (EARLY_STORE && stores) {
                fence_registers(outputs);
                store(*done);
            }
        }
        if (with_scores) {
            wgmma_wait<0>();
            release_tile(shared().k_ring.empty[k_state.stage]);
            k_state.advance();
            fence_registers(scores);
        }
        fence_registers(outputs);
    }

    // As they are, for merge.cu.
    INLINE void store_part(const Work &work) {
        const u32 lane = threadIdx.x % 32;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const u32 row = work.first_row + warp * 16 + lane / 4 + half * 8;
            const int token = work.first_token + row / GROUP_HEADS;
            float2 *const to =
                (float2 *)part_at(ops, ops->m, token * PARTS + work.part, work.head_of(row));
            const float total = softmax.row_total(half);
            if (row < work.rows) {
#pragma unroll
                for (int i = 0; i < HEAD_SIZE / 8; i++)
                    to[i * 4 + lane % 4] = {outputs[i * 4 + half * 2],
                                            outputs[i * 4 + half * 2 + 1]};
                if (lane % 4 == 0)
                    to[HEAD_SIZE / 2] = {softmax.bases[half], total};
            }
            __syncwarp();
        }
    }

    // Through the warp's staging, a chunk of its rows at a time, so that stores fill whole lines.
    INLINE void store(const Work &work) {
        if (PARTS > 1 && __all_sync(~0u, work.part >= 0))
            return store_part(work);
        using Staging = SwizzledRows<Rows::CHUNK_BYTES / 2>;
        constexpr int LANES = Rows::CHUNK_BYTES / 16, DOWN = 32 / LANES;
        const u32 lane = threadIdx.x % 32, first_row = work.first_row + warp * 16;
        char *const staging = shared().stagings[warp];
        float factors[2];
#pragma unroll
        for (int half = 0; half < 2; half++)
            factors[half] = final_factor(ops, work.head_of(first_row + lane / 4 + half * 8),
                                         softmax.bases[half], softmax.row_total(half));
#pragma unroll
        for (int chunk = 0; chunk < Rows::ROW_BYTES / Rows::CHUNK_BYTES; chunk++) {
#pragma unroll
            for (int i = 0; i < LANES / 2; i++) {
                const float *const sums = outputs + chunk * LANES * 4 + i * 8;
                u32 pairs[4];
#pragma unroll
                for (int j = 0; j < 4; j++)
                    pairs[j] = narrow_pair<half_type>(sums[2 * j] * factors[j % 2],
                                                      sums[2 * j + 1] * factors[j % 2]);
                stmatrix<false>(shared_address(staging) +
                                    Staging::offset(lane % 16, i * 32 + lane / 16 * 16),
                                pairs);
            }
            __syncwarp();
#pragma unroll
            for (int top = 0; top < 16; top += DOWN) {
                const u32 row = top + lane / LANES, byte = lane % LANES * 16;
                store_if(first_row + row < work.rows,
                         (char *)(ops->out + work.offset_of(first_row + row, LDO)) +
                             chunk * Rows::CHUNK_BYTES + byte,
                         *(const uint4 *)(staging + Staging::offset(row, byte)), EVICT_NORMAL);
            }
            __syncwarp();
        }
    }

    INLINE const Work &work() const {
        return shared().works[count % WORK_RECORDS];
    }

    template <int keys> INLINE void weigh_tile() {
        tiles--, first_key -= KEYS;
        if (!Q_IN_REGISTERS && !tiles)
            release_queries();
        if (CAPPED)
#pragma unroll
            for (int i = 0; i < keys / 2; i++)
                scores[i] = fast_tanh(scores[i] * __fdividef(ops->scale, ops->soft_cap));
        if (first_key + keys > seen_by_all.y || (WINDOW && first_key < seen_by_all.x))
            mask<keys>(scores, work(), work().first_row + warp * 16 + threadIdx.x % 32 / 4,
                       first_key);
        softmax.weigh<keys>(scores, weights, outputs, first);
    }

    // These two take the narrowest width that holds the `keys` of a work's first tile.
    template <int width = QK_NARROW>
    INLINE void multiply_into_next_work(int keys, const Work &done) {
        if constexpr (!is_narrow<width>)
            multiply<KEYS, KEYS, true>(!first, &done);
        else if (keys <= width)
            multiply<KEYS, width, true>(!first, &done);
        else
            multiply_into_next_work<width + QK_NARROW>(keys, done);
    }

    template <int width = NARROW> INLINE void finish_if_narrow(int keys) {
        if constexpr (is_narrow<width>) {
            if (keys > width)
                return finish_if_narrow<width + NARROW>(keys);
            weigh_tile<width>();
            multiply<width, KEYS>(false);
            first = false;
        }
    }

    INLINE int first_tile_keys(const Work &work) const {
        return tiles > 1 ? uniform(work.end - work.first_key_of(tiles - 1)) : KEYS;
    }

    INLINE void run() {
        softmax.scale = (CAPPED ? ops->soft_cap : ops->scale) * LOG2_E;
        if (!(tiles = begin(work())))
            return;
        if (warp / 4 == GROUPS - 1)
            Turn{warp / 4}.pass();
        define_registers(scores);
        define_registers(outputs);
        multiply<0, KEYS>(false);
        for (int keys = first_tile_keys(work());;) {
            const int row = work().first_row + warp * 16;
            seen_by_all = {uniform(work().first_seen_by(row + 15)),
                           uniform(work().last_seen_by(row) + 1)};
            first_key = uniform(work().first_key_of(tiles));
            softmax.restart();
            first = true;
            finish_if_narrow(keys);
#pragma unroll 1
            for (;; first = false) {
                weigh_tile<KEYS>();
                if (!tiles)
                    break;
                multiply<KEYS, KEYS>(!first);
            }
            const Work &done = work();
            count++;
            if (!(tiles = begin(work())))
                break;
            keys = first_tile_keys(work());
            multiply_into_next_work(keys, done);
            if (!EARLY_STORE)
                store(done);
        }
        count--;
        multiply<KEYS, 0>(!first);
        store(work());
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
    constexpr int FILLERS = FP8_CACHE ? WIDENERS : 1, RELEASERS = WARPS * (FP8_CACHE ? 1 : CLUSTER);
    if (warp == 0)
        shared().q_ring.init(1, WARPS);
    if (warp == 1)
        shared().k_ring.init(FILLERS, RELEASERS);
    if (warp == 2)
        shared().v_ring.init(FILLERS, RELEASERS);
    if (warp == 3)
        init_barriers(shared().landed, 1);
    if (FP8_CACHE && warp / 2 == 2)
        shared().code_rings[warp % 2].init(1, WIDENERS * CLUSTER);
    if (threadIdx.x == WARPS * 32)
        keys.prefetch(), values.prefetch();
    Mbarrier::fence_init();
    __syncthreads();
    if (CLUSTER > 1)
        cluster_sync();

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
