// Decoding in one launch, for a small batch. A cluster has one pack of one token, and its warps
// take the tiles in turn, so they share any length evenly. Their results meet in two steps.
//
//                the previous kernel ends
//   read length and pages  │ load Q, K, V ─► norm, rotate ─┐
//                          │ cp.async: first tiles ────────┴─► mma, refill ─► mma ─► parts
//                          │ read them again, and compare
//
//   warps ── shared memory ─► block ── distributed shared memory ─► the elements' owner ─► out
//
//   WARPS, STAGES   a block's warps, and the tiles in each one's ring
//   CLUSTER         a cluster's blocks; with 1 it needs nothing of Hopper's
//   ahead           the tiles that a warp prefetches while the previous kernel runs
//   lead            the tiles that it has left when it lets the next kernel start
#include "attention/blend.h"
#include "attention/decode_warp.cuh"
#if CLUSTER > 1
#include "arch/cluster.cuh"
#endif

constexpr int QUADS = HEAD_SIZE / 4, ITEMS = PACK_HEADS * QUADS; // fours of elements
constexpr int OWNED = ceil_div(ITEMS, CLUSTER);                  // by a block, at most

struct Shared {
    Ring rings[WARPS]; // each warp leaves its part in its own
    ReadyHeads heads;
#if CLUSTER > 1
    // From each block, the mean of its values, and the logarithm of the sum of their weights.
    float4 means[CLUSTER][OWNED];
    float logarithms[CLUSTER][OWNED];
    Mbarrier all_arrived;
#endif
};

static_assert(sizeof(Ring) >= PACK_HEADS * PART_FLOATS(HEAD_SIZE) * sizeof(float));

INLINE u32 block_rank() {
    return blockIdx.x % CLUSTER;
}

// Neighbouring tiles go to different blocks, so that even a short context is read by many SMs.
INLINE Run own_run(const Operands *ops) {
    constexpr u32 STEP = WARPS * CLUSTER;
    const u32 cluster = blockIdx.x / CLUSTER;
    const Sequence sequence = sequence_at(ops, cluster / PACKS);
    const int first = warp_index() * CLUSTER + block_rank();
    return {sequence, int(cluster % PACKS), first, STEP,
            int((Run::tiles_of(sequence) + STEP - 1 - first) / STEP)};
}

// What a warp works out before it loads anything.
struct Start {
    Feed feed;
    RawHeads<WARPS> raw;

    INLINE Start(const Operands *ops)
        : feed(ops, own_run(ops)),
          raw(ops, feed.run.sequence.first_row, feed.run.pack, warp_index()) {
    }

    // Starts the loads. False if the length or the pages have changed since this was made.
    INLINE bool load(const Operands *ops, Ring &ring) {
        raw.load(ops);
        const int length = ops->lengths[feed.run.sequence.index];
        const Feed now(ops, feed.run);
        feed.fill(ops, ring);
        return __all_sync(~0u, length == feed.run.sequence.length && now.pages == feed.pages &&
                                   now.next_pages == feed.next_pages);
    }
};

// The previous kernel may still change the length and the pages, but it seldom does. So they are
// read ahead of the wait, and the loads behind it start at once, and only again if that was wrong.
INLINE Start start(const Operands *ops, Ring &ring, int ahead, int lead) {
    for (bool early = true;; early = false) {
        Start it(ops);
        if (early) {
            prefetch_constants(ops);
            it.feed.prefetch(ops, ahead);
            if (it.feed.run.count <= lead)
                launch_dependents();
            grid_dependency_wait();
        }
        if (it.load(ops, ring) || !early)
            return it;
        cp_async_wait<0>();
        __syncwarp();
    }
}

INLINE float *part_in(Ring &ring, int head) {
    return (float *)&ring + head * PART_FLOATS(HEAD_SIZE);
}

INLINE Blend blend_of_warps(Shared &shared, u32 item) {
    Blend blends[WARPS];
    UNROLL for (int warp = 0; warp < WARPS; warp++) {
        const float *const part = part_in(shared.rings[warp], item / QUADS);
        const float2 softmax = *(const float2 *)(part + HEAD_SIZE);
        blends[warp] = {((const float4 *)part)[item % QUADS], softmax.x, softmax.y};
    }
    return join_blends(blends, WARPS);
}

INLINE void store_item(const Operands *ops, const Run &run, u32 item, Blend blend) {
    store_blend(ops, run.sequence.first_row, head_in_pack(run.pack, item / QUADS), item % QUADS * 4,
                blend);
}

#if CLUSTER > 1
// No block may send before its neighbours have started and readied their barriers.
INLINE void join_cluster(Shared &shared) {
    if (threadIdx.x == 0) {
        shared.all_arrived.init(1);
        Mbarrier::fence_init();
    }
    __syncwarp();
    cluster_arrive();
}

INLINE void merge(const Operands *ops, const Run &run, Shared &shared) {
    const u32 rank = block_rank(), owned = min(ITEMS - min(rank * OWNED, ITEMS), OWNED);
    for (u32 item = threadIdx.x; item < ITEMS; item += 32 * WARPS) {
        const Blend blend = blend_of_warps(shared, item);
        const float factor = inverse_of(blend.total);
        const float mean[4] = {blend.sums.x * factor, blend.sums.y * factor, blend.sums.z * factor,
                               blend.sums.w * factor};
        RemoteStores stores = {shared.all_arrived, item / OWNED};
        stores.store(&shared.means[rank][item % OWNED], mean);
        stores.store(&shared.logarithms[rank][item % OWNED], blend.largest + __log2f(blend.total));
        stores.finish();
    }
    if (threadIdx.x == 0)
        shared.all_arrived.arrive_expecting(owned * CLUSTER * (sizeof(float4) + sizeof(float)));
    __syncwarp();
    for (u32 own = threadIdx.x; own < owned; own += 32 * WARPS) {
        wait_for_remote_stores(shared.all_arrived, 0);
        Blend blends[CLUSTER];
        UNROLL for (u32 from = 0; from < CLUSTER; from++) {
            blends[from] = {shared.means[from][own], shared.logarithms[from][own], 1};
        }
        store_item(ops, run, rank * OWNED + own, join_blends(blends, CLUSTER));
    }
}
#else
INLINE void join_cluster(Shared &) {
}

INLINE void cluster_wait() {
}

INLINE void merge(const Operands *ops, const Run &run, Shared &shared) {
    for (u32 item = threadIdx.x; item < ITEMS; item += 32 * WARPS)
        store_item(ops, run, item, blend_of_warps(shared, item));
}
#endif

extern "C" __global__ void __launch_bounds__(32 * WARPS, 2)
    attention(OPERAND_PARAMETERS, int ahead, int lead) {
    READ_OPERANDS;
    Shared &shared = *(Shared *)lathe_dynamic_shared;
    Ring &ring = shared.rings[warp_index()];
    join_cluster(shared);
    auto [feed, raw] = start(ops, ring, ahead, lead);
    raw.make_ready(ops, feed.run.sequence.length - 1, shared.heads);
    cluster_wait();
    if (HAS_SINKS)
        prefetch_l1(ops->sinks + head_in_pack(feed.run.pack, lane_index() % PACK_HEADS));
    __syncthreads();
    Attended result = attend(ops, feed, lead, ring, shared.heads);
    result.store([&](int head) { return part_in(ring, head); });
    __syncthreads();
    merge(ops, feed.run, shared);
}
