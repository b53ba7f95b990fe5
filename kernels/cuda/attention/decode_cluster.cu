// Decoding in one launch, for a small batch. A cluster has one pack of one token, and its warps
// take the tiles in turn, so they share any length evenly. Their results meet in two steps:
//
//   warps  ── shared memory ──▶  block  ── distributed shared memory ──▶  the owner of each four
//                                                                         elements, and `out`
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

INLINE float *part_in(Ring &ring, int head) {
    return (float *)&ring + head * PART_FLOATS(HEAD_SIZE);
}

INLINE Blend blend_of_warps(Shared &shared, int item) {
    Blend blends[WARPS];
    UNROLL for (int warp = 0; warp < WARPS; warp++) {
        const float *const part = part_in(shared.rings[warp], item / QUADS);
        const float2 softmax = *(const float2 *)(part + HEAD_SIZE);
        blends[warp] = {((const float4 *)part)[item % QUADS], softmax.x, softmax.y};
    }
    return join_blends(blends, WARPS);
}

INLINE void store_item(const Operands *ops, const Run &run, int item, Blend blend) {
    store_blend(ops, run.sequence.first_row, head_in_pack(run.pack, item / QUADS), item % QUADS * 4,
                blend);
}

#if CLUSTER > 1
INLINE int owned_by(int rank) {
    return max(min(ITEMS - rank * OWNED, OWNED), 0);
}

// No block may send before its neighbours have started and readied their barriers.
INLINE void join_cluster(Shared &shared, int rank) {
    if (threadIdx.x == 0) {
        shared.all_arrived.init(1);
        Mbarrier::fence_init();
        shared.all_arrived.arrive_expecting(owned_by(rank) * CLUSTER *
                                            (sizeof(float4) + sizeof(float)));
    }
    __syncwarp();
    cluster_arrive();
}

INLINE void merge(const Operands *ops, const Run &run, Shared &shared, int rank) {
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
    for (int own = threadIdx.x; own < owned_by(rank); own += 32 * WARPS) {
        wait_for_remote_stores(shared.all_arrived, 0);
        Blend blends[CLUSTER];
        UNROLL for (int from = 0; from < CLUSTER; from++)
            blends[from] = {shared.means[from][own], shared.logarithms[from][own], 1};
        store_item(ops, run, rank * OWNED + own, join_blends(blends, CLUSTER));
    }
}
#else
INLINE void join_cluster(Shared &, int) {
}

INLINE void merge(const Operands *ops, const Run &run, Shared &shared, int) {
    for (u32 item = threadIdx.x; item < ITEMS; item += 32 * WARPS)
        store_item(ops, run, item, blend_of_warps(shared, item));
}
#endif

// Neighbouring tiles go to different blocks, so that even a short context is read by many SMs.
INLINE Run own_run(const Operands *ops, int rank) {
    constexpr u32 STEP = WARPS * CLUSTER;
    const u32 cluster = blockIdx.x / CLUSTER;
    const Sequence sequence = sequence_at(ops, cluster / PACKS);
    const int first = warp_index() * CLUSTER + rank;
    return {sequence, int(cluster % PACKS), first, STEP,
            int((Run::tiles_of(sequence) + STEP - 1 - first) / STEP)};
}

// Starts the copies of a feed that was made before the previous kernel had ended, without waiting
// to learn whether that kernel changed the length or the pages. It seldom has, and then they start
// again.
struct Guess {
    int length, pages, next_pages; // as they are now

    INLINE Guess(const Operands *ops, const Run &run)
        : length(ops->lengths[run.sequence.index]), pages(run.pages_from(ops, 0)),
          next_pages(run.pages_from(ops, 32)) {
    }

    INLINE bool holds(const Feed &feed) const {
        return __all_sync(~0u, length == feed.run.sequence.length && pages == feed.pages &&
                                   next_pages == feed.next_pages);
    }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS, 2)
    attention(OPERAND_PARAMETERS, int ahead, int lead) {
    READ_OPERANDS;
    Shared &shared = *(Shared *)lathe_dynamic_shared;
    const int warp = warp_index(), rank = blockIdx.x % CLUSTER;
    Ring &ring = shared.rings[warp];
    Feed feed(ops, own_run(ops, rank));
    join_cluster(shared, rank);
    prefetch_constants(ops);
    feed.prefetch(ops, ahead);
    if (feed.run.count <= lead)
        launch_dependents();
    grid_dependency_wait();

    const RawHeads<WARPS> raw(ops, feed.run.sequence.first_row, feed.run.pack, warp);
    const Guess guess(ops, feed.run);
    feed.fill(ops, ring);
    if (!guess.holds(feed)) {
        cp_async_wait<0>();
        __syncwarp();
        feed = Feed(ops, own_run(ops, rank));
        feed.fill(ops, ring);
    }
    if (HAS_SINKS)
        prefetch_l1(ops->sinks + head_in_pack(feed.run.pack, lane_index() % PACK_HEADS));
    raw.make_ready(ops, feed.run.sequence.length - 1, shared.heads);
#if CLUSTER > 1
    cluster_wait();
#endif
    __syncthreads();
    Attended result = attend(ops, feed, lead, ring, shared.heads);
    result.store([&](int head) { return part_in(ring, head); });
    __syncthreads();
    merge(ops, feed.run, shared, rank);
}
