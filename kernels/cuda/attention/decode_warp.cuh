// One warp's attention for one pack of one token, over some tiles of its keys. The warp has a ring
// of STAGES tiles to itself, so it waits for no other.
//
// The pack's heads are the 8 columns of each mma, so that 16 keys fill its rows:
//
//   scores[16 keys × 8 heads]  = K · Qᵀ
//   sums[HEAD_SIZE × 8 heads] += Vᵀ · weights
#pragma once

#include "arch/threads.cuh"
#include "attention/decode_heads.cuh"

// Some tiles of a decoding sequence: `count` of them, `step` apart.
struct Run {
    Sequence sequence;
    int pack;
    int first_tile, step, count;

    static INLINE int begin_of(Sequence it) {
        return first_key(it.length - 1);
    }

    static INLINE int tiles_of(Sequence it) {
        return u32(it.length + TILE_KEYS - 1) / TILE_KEYS - u32(begin_of(it)) / TILE_KEYS;
    }

    // It wraps around only for a tile far past the run's last.
    INLINE int position_at(int index) const {
        return (u32(begin_of(sequence)) / TILE_KEYS + first_tile + u32(index) * step) * TILE_KEYS;
    }

    INLINE int kv_head() const {
        return pack / GROUP_PACKS;
    }

    // The page of the lane's own tile among the 32 from `index` on.
    INLINE int pages_from(const Operands *ops, int index) const {
        return page_or_none(ops, sequence.index, position_at(index + lane_index()));
    }
};

INLINE void prefetch_l2_bytes(const void *from, u32 bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

// The online softmax. A lane has two heads, and two of each 16 keys or elements.
struct Attended {
    float sums[STEPS][4] = {};
    float largest[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};

    INLINE void raise_largest(const float (&most)[2]) {
        UNROLL for (int h = 0; h < 2; h++) {
            float raised = fmax(largest[h], most[h]);
            UNROLL for (int bit = 4; bit < 32; bit *= 2) {
                raised = fmax(raised, __shfl_xor_sync(~0u, raised, bit));
            }
            const float fading = quick_exp2(largest[h] - raised);
            largest[h] = raised;
            totals[h] *= fading;
            UNROLL for (auto &step : sums) step[h] *= fading, step[h + 2] *= fading;
        }
    }

    // The keys from `begin` up to `end` count, where the tile's first is 0.
    INLINE void add_tile(const Operands *ops, u32 tile, const uint2 (&queries)[STEPS], int begin,
                         int end) {
        float products[2][4] = {}; // two chains, for their latency
        for_each_fragment<false, true>(tile, [&](int step, uint4 keys) {
            mma<T>(products[step % 2], keys, queries[step].x, queries[step].y);
        });
        float scores[4];
        UNROLL for (int i = 0; i < 4; i++) {
            const int key = lane_index() / 4 + i / 2 * 8;
            const float score = score_of(ops, products[0][i] + products[1][i]);
            scores[i] = (!WINDOW || key >= begin) && key < end ? score : -INFINITY;
        }
        const float most[2] = {fmax(scores[0], scores[2]), fmax(scores[1], scores[3])};
        if (__any_sync(~0u, most[0] > largest[0] || most[1] > largest[1]))
            raise_largest(most);
        UNROLL for (int i = 0; i < 4; i++) {
            scores[i] = quick_exp2(scores[i] - largest[i % 2]);
            totals[i % 2] += scores[i];
        }
        const u32 low = transpose(narrow_pair<T>(scores[0], scores[1]));
        const u32 high = transpose(narrow_pair<T>(scores[2], scores[3]));
        for_each_fragment<true, true>(tile + VALUES_AT, [&](int step, uint4 values) {
            mma<T>(sums[step], values, low, high);
        });
    }

    // As a part (layout.h). place_of(i) is where the pack's head i goes.
    template <class Place> INLINE void store(Place place_of) {
        const int row = lane_index() / 4, first = FP8_CACHE ? 2 * row : row;
        UNROLL for (int h = 0; h < 2; h++) {
            UNROLL for (int bit = 4; bit < 32; bit *= 2) {
                totals[h] += __shfl_xor_sync(~0u, totals[h], bit);
            }
        }
        UNROLL for (int h = 0; h < 2; h++) {
            const int head = lane_index() % 4 * 2 + h;
            if (head >= PACK_HEADS)
                continue;
            float *const to = place_of(head);
            UNROLL for (int step = 0; step < STEPS; step++) {
                to[16 * step + first] = sums[step][h];
                to[16 * step + first + (FP8_CACHE ? 1 : 8)] = sums[step][h + 2];
            }
            if (row == 0)
                *(float2 *)(to + HEAD_SIZE) = {largest[h], totals[h]};
        }
    }
};

struct alignas(16) Ring {
    char tiles[STAGES][TILE_BYTES];
};

// Puts the new key and value in the cache, and in their tile, whose copy left zeros there.
INLINE void append(const Operands *ops, const Run &run, int page, const ReadyHeads &ready,
                   char *tile) {
    const int position = run.sequence.length - 1;
    const i64 index = cache_index(page, position, run.kv_head());
    for (u32 i = lane_index(); is_page(ops, page) && i < 2 * CHUNKS; i += 32) {
        const u32 is_value = i / CHUNKS, chunk = i % CHUNKS;
        const uint4 bytes = ((const uint4 *)ready.at[APPEND ? NEW_KEY + is_value : 0])[chunk];
        *(uint4 *)(tile + is_value * VALUES_AT + chunk_offset(position % TILE_KEYS, chunk)) = bytes;
        if (run.pack % GROUP_PACKS == 0)
            ((uint4 *)((is_value ? ops->v_cache : ops->k_cache) + index))[chunk] = bytes;
    }
    __syncwarp();
}

// A run's tiles on their way through a ring.
struct Feed {
    Run run;
    int pages, next_pages; // a lane has that of one tile in each 32
    int last_page = -1;    // that of the new token, once its tile is on the way

    INLINE Feed(const Operands *ops, const Run &run)
        : run(run), pages(run.pages_from(ops, 0)), next_pages(run.pages_from(ops, 32)) {
    }

    // The page of the tile's key lane % 16.
    INLINE int page_at_tile(const Operands *ops, int index) const {
        return TILE_IN_ONE_PAGE ? __shfl_sync(~0u, pages, index)
                                : page_or_none(ops, run.sequence.index,
                                               run.position_at(index) + lane_index() % TILE_KEYS);
    }

    INLINE void start_copy(const Operands *ops, Ring &ring, int index, int stage) {
        if (index < run.count) {
            last_page = page_at_tile(ops, index);
            copy_tile(ops, shared_address(ring.tiles[stage]), run.kv_head(), run.position_at(index),
                      Run::begin_of(run.sequence), run.sequence.length - APPEND, last_page);
        }
        cp_async_commit();
    }

    // Asks the L2 for the first tiles, 32 at most. That is safe while the previous kernel still
    // runs: the length and the pages may be stale, but they are checked, and the L2 is coherent.
    INLINE void prefetch(const Operands *ops, int most) const {
        const int lane = lane_index(), count = min(run.count, most);
        constexpr bool WHOLE = TILE_IN_ONE_PAGE && TOKEN_STRIDE == HEAD_SIZE;
        if (WHOLE) {
            const int first = run.position_at(lane);
            const i64 index = cache_index(pages, first, run.kv_head());
            const u32 bytes = min(run.sequence.length - first, TILE_KEYS) * CHUNKS * 16;
            if (lane < count && is_page(ops, pages)) {
                prefetch_l2_bytes(ops->k_cache + index, bytes);
                prefetch_l2_bytes(ops->v_cache + index, bytes);
            }
        }
#pragma unroll 1
        for (int tile = 0; !WHOLE && tile < count; tile++) {
            const int position = run.position_at(tile) + lane % TILE_KEYS;
            const int page = page_at_tile(ops, tile);
            const cache_element *const head = (lane < TILE_KEYS ? ops->k_cache : ops->v_cache) +
                                              cache_index(page, position, run.kv_head());
            UNROLL for (int line = 0; line < CHUNKS * 16; line += 128) {
                if (position < run.sequence.length && is_page(ops, page))
                    prefetch_l2((const char *)head + line);
            }
        }
    }

    INLINE void fill(const Operands *ops, Ring &ring) {
#pragma unroll 1
        for (int stage = 0; stage < STAGES; stage++)
            start_copy(ops, ring, stage, stage);
    }

    INLINE void refill(const Operands *ops, Ring &ring, int index, int stage) {
        start_copy(ops, ring, index, stage);
        if (index % 32 == 31)
            pages = next_pages, next_pages = run.pages_from(ops, index + 33);
    }
};

// Takes a feed that has filled the ring. The next kernel may start when `lead` tiles are left.
INLINE Attended attend(const Operands *ops, Feed &feed, int lead, Ring &ring,
                       const ReadyHeads &ready) {
    const Run &run = feed.run;
    const int begin = Run::begin_of(run.sequence), end = run.sequence.length;
    uint2 queries[STEPS];
    UNROLL for (int step = 0; step < STEPS; step++) {
        queries[step] = query_pairs(ready.at[min(lane_index() / 4, PACK_HEADS - 1)], step);
    }

    Attended result;
#pragma unroll 1
    for (int index = 0, stage = 0; index < run.count; index++) {
        if (run.count - index == lead)
            launch_dependents();
        const int first = run.position_at(index);
        cp_async_wait<STAGES - 1>();
        __syncwarp();
        if (APPEND && end - first <= TILE_KEYS)
            append(ops, run, __shfl_sync(~0u, feed.last_page, end - first - 1), ready,
                   ring.tiles[stage]);
        result.add_tile(ops, shared_address(ring.tiles[stage]), queries, begin - first,
                        end - first);
        __syncwarp();
        feed.refill(ops, ring, index + STAGES, stage);
        stage = stage + 1 == STAGES ? 0 : stage + 1;
    }
    __syncwarp();
    return result;
}
