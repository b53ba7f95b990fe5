// Decoding, balanced over any lengths. The tiles of all the sequences lie end to end, and each team
// of warps takes an equal stretch. A team has a warp for each pack, so it reads whole pages.
//
//   sequences   |      0      | 1 |             2             | 3 |
//   teams       |    0    |    1    |    2    |    3    |    4    |
//   parts       |    0    | 1 | 2 |3|    4    |    5    |  6  | 7 |     sequence + team
//
// merge.cu then joins each sequence's parts. In a ragged batch, it takes those with one token.
//
//   WARPS, STAGES   a block's warps, and the tiles in each one's ring
//   ahead           the tiles that a warp prefetches while the previous kernel runs
//   lead            the tiles that it has left when it lets the next kernel start
#include "attention/decode_warp.cuh"

// In tiles. Starting on a sequence takes about as long as this many, and a part is worth no fewer.
constexpr int START_COST = 1, LEAST_SHARE = 2;

struct Shared {
    Ring rings[WARPS];
    ReadyHeads heads[WARPS];
};

INLINE int cost_of(Sequence it) {
    return it.tokens == 1 ? Run::tiles_of(it) + START_COST : 0;
}

INLINE Sequence sequence_or_none(const Operands *ops, int index) {
    Sequence it = sequence_at(ops, min(index, ops->sequences - 1));
    it.tokens = index < ops->sequences ? it.tokens : 0;
    return it;
}

INLINE int sum_of_lanes_before(int own) {
    int sum = own;
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        const int before = __shfl_up_sync(~0u, sum, distance);
        sum += lane_index() >= distance ? before : 0;
    }
    return sum - own;
}

// Calls take(run, its part, the tiles that the warp has after it) for each of a warp's runs. With
// `publish`, the warps also write the split tokens between them.
template <bool publish, class Take> INLINE void for_each_run(const Operands *ops, Take take) {
    const u32 warp = blockIdx.x * WARPS + warp_index(), teams = gridDim.x * WARPS / PACKS;
    const int team = warp / PACKS;
    u32 total = 0;
#pragma unroll 4
    for (int first = 0; first < ops->sequences; first += 32)
        total += cost_of(sequence_or_none(ops, first + lane_index()));
    total = __reduce_add_sync(~0u, total);
    const u32 share = max(ceil_div(total, teams), LEAST_SHARE);
    const int low = min(team * share, total), high = min(low + share, total);

    for (int first = 0, passed = 0; first < ops->sequences; first += 32) {
        const Sequence own = sequence_or_none(ops, first + lane_index());
        const int cost = cost_of(own), start = passed + sum_of_lanes_before(cost);
        passed = __shfl_sync(~0u, start + cost, 31);
        if (publish && first / 32 % (gridDim.x * WARPS) == warp &&
            first + lane_index() < ops->sequences) {
            const int first_team = start / share, last_team = (start + max(cost, 1) - 1) / share;
            ((split_token *)ops->workspace)[own.index] = {
                cost ? own.first_row : -1, own.index + first_team, last_team - first_team + 1};
        }
        u32 lanes = __ballot_sync(~0u, max(start, low) < min(start + cost, high));
        for (; lanes; lanes &= lanes - 1) {
            const int lane = __ffs(lanes) - 1;
            const Sequence it = {first + lane, __shfl_sync(~0u, own.first_row, lane), 1,
                                 __shfl_sync(~0u, own.length, lane)};
            const int origin = __shfl_sync(~0u, start, lane) + START_COST;
            const int begin = max(low - origin, 0), end = min(high - origin, Run::tiles_of(it));
            take(Run{it, int(warp % PACKS), begin, 1, end - begin}, it.index + team,
                 high - origin - end);
        }
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 2)
    attention(OPERAND_PARAMETERS, int ahead, int lead) {
    READ_OPERANDS;
    Shared &shared = *(Shared *)lathe_dynamic_shared;
    const int warp = warp_index();
#if __CUDA_ARCH__ >= 900
    prefetch_constants(ops);
    int tiles = 0;
    for_each_run<false>(ops, [&](const Run &run, int, int) {
        if (tiles < ahead)
            Feed(ops, run).prefetch(ops, ahead - tiles);
        tiles += run.count;
    });
    if (tiles <= lead)
        launch_dependents();
    grid_dependency_wait();
#endif
    for_each_run<true>(ops, [&](const Run &run, int part, int later) {
        Ring &ring = shared.rings[warp];
        Feed feed(ops, run);
        RawHeads<1> raw(ops, run.sequence.first_row, run.pack, 0);
        raw.load(ops);
        feed.fill(ops, ring);
        raw.make_ready(ops, run.sequence.length - 1, shared.heads[warp]);
        __syncwarp();
        attend(ops, feed, min(lead - later, run.count), ring, shared.heads[warp]).store([&](int i) {
            return part_at(ops, ops->sequences, part, head_in_pack(run.pack, i));
        });
    });
}
