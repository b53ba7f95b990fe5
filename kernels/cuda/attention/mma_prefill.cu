// A ragged batch on mma, for sm_80 and later. For one head of the cache, each token of a sequence
// makes a row for each head of its group. A block takes ROWS of those, and walks the keys that they
// see in stages, through a ring in shared memory:
//
//   scores[rows × keys]     = Q · Kᵀ
//   sums[rows × HEAD_SIZE] += weights · V
//
//   WARPS, ROW_TILES    a block's warps, and each one's rows, in sixteens
//   KEY_TILES, STAGES   a stage's keys, in sixteens, and the stages in the ring
//   least_tokens        it skips the sequences that have fewer
#include "arch/threads.cuh"
#include "attention/tiles.cuh"

constexpr int ROWS = WARPS * ROW_TILES * 16, STAGE_KEYS = KEY_TILES * TILE_KEYS;

struct Shared {
    char tiles[STAGES][KEY_TILES][TILE_BYTES];
    uint4 queries[WARPS][ROW_TILES][STEPS]
                 [32]; // fragments, each read only by the lane that wrote it
};

// A lane has rows lane / 4 and 8 more of each tile.
#define EACH_ROW                                                                                   \
    UNROLL for (int tile = 0; tile < ROW_TILES; tile++) UNROLL for (int half = 0; half < 2; half++)

// Sequences get their blocks in order, each with one to spare. So the lengths need no sum.
INLINE int first_block(int first_row, int sequence) {
    return u32(first_row) * GROUP_HEADS / ROWS + sequence;
}

INLINE Sequence sequence_of_block(const Operands *ops, int block) {
    int low = 0;
    for (int high = ops->sequences - 1; low < high;) {
        const int middle = (low + high + 1) / 2;
        if (first_block(sequence_at(ops, middle).first_row, middle) <= block)
            low = middle;
        else
            high = middle - 1;
    }
    return sequence_at(ops, low);
}

// A block's rows. Those past the sequence's end repeat its last.
struct Rows {
    Sequence sequence;
    int kv_head, first, count;

    INLINE int own(int tile, int half) const {
        return first + (threadIdx.x / 32 * ROW_TILES + tile) * 16 + half * 8 + lane_index() / 4;
    }

    INLINE int token(int row) const {
        return sequence.first_row + u32(min(row, count - 1)) / GROUP_HEADS;
    }

    INLINE int head(int row) const {
        return kv_head * GROUP_HEADS + u32(row) % GROUP_HEADS;
    }

    INLINE int position(int row) const {
        return position_of(sequence, token(row));
    }
};

// The warps take turns to copy a tile, and each looks its next page up a turn early.
struct Loader {
    const Operands *ops;
    const Rows &rows;
    int begin, end;
    int tile = warp_index(), page = page_of_tile();

    INLINE int position_at(int index) const {
        return (begin / TILE_KEYS + index) * TILE_KEYS;
    }

    INLINE int page_of_tile() const {
        return page_or_none(ops, rows.sequence.index,
                            position_at(tile) + (TILE_IN_ONE_PAGE ? 0 : lane_index() % 16));
    }

    INLINE void start_stage(Shared &shared, int stage) {
        while (tile < (stage + 1) * KEY_TILES && position_at(stage * KEY_TILES) < end) {
            copy_tile(ops, shared_address(shared.tiles[stage % STAGES][tile % KEY_TILES]),
                      rows.kv_head, position_at(tile), begin, end, page);
            tile += WARPS;
            page = page_of_tile();
        }
        cp_async_commit();
    }
};

using Scores = float[ROW_TILES][2 * KEY_TILES][4];

#define EACH_SCORE(name)                                                                           \
    UNROLL for (int key = 0; key < 4 * KEY_TILES;                                                  \
                key++) if (float &name = scores[tile][key / 2][2 * half + key % 2]; true)

INLINE void find_scores(const Shared &shared, u32 stage, Scores &scores) {
    UNROLL for (int keys = 0; keys < KEY_TILES; keys++) {
        for_each_fragment<false, false>(stage + keys * TILE_BYTES, [&](int step, uint4 k) {
            UNROLL for (int tile = 0; tile < ROW_TILES; tile++) {
                const uint4 q = shared.queries[threadIdx.x / 32][tile][step][lane_index()];
                mma<T>(scores[tile][2 * keys], q, k.x, k.y);
                mma<T>(scores[tile][2 * keys + 1], q, k.z, k.w);
            }
        });
    }
}

INLINE void mask(const Rows &rows, int first, Scores &scores) {
    EACH_ROW {
        const int position = rows.position(rows.own(tile, half));
        const int origin = first + lane_index() % 4 * 2;
        const int begin = first_key(position) - origin;
        const int end = end_key(rows.sequence, position) - origin;
        EACH_SCORE(score) {
            const int at = key / 2 * 8 + key % 2;
            score = (!WINDOW || at >= begin) && at < end ? score : -INFINITY;
        }
    }
}

INLINE float sum_of_quad(float x) {
    x += __shfl_xor_sync(~0u, x, 1);
    return x + __shfl_xor_sync(~0u, x, 2);
}

struct Softmax {
    float sums[ROW_TILES][2 * STEPS][4] = {};
    float largest[ROW_TILES][2], totals[ROW_TILES][2] = {};

    INLINE Softmax() {
        EACH_ROW largest[tile][half] = NO_SCORE;
    }

    // Scores become weights. Late in a long context the largest seldom change.
    INLINE void weigh(Scores &scores) {
        float most[ROW_TILES][2];
        bool rises = false;
        EACH_ROW {
            most[tile][half] = largest[tile][half];
            EACH_SCORE(score) most[tile][half] = fmax(most[tile][half], score);
            rises |= most[tile][half] > largest[tile][half];
        }
        if (__any_sync(~0u, rises)) {
            EACH_ROW {
                float raised = fmax(most[tile][half], __shfl_xor_sync(~0u, most[tile][half], 1));
                raised = fmax(raised, __shfl_xor_sync(~0u, raised, 2));
                const float fading = quick_exp2(largest[tile][half] - raised);
                largest[tile][half] = raised;
                totals[tile][half] *= fading;
                UNROLL for (auto &four : sums[tile]) {
                    four[2 * half] *= fading, four[2 * half + 1] *= fading;
                }
            }
        }
        EACH_ROW EACH_SCORE(score) {
            score = quick_exp2(score - largest[tile][half]);
            totals[tile][half] += score;
        }
    }

    INLINE void add_values(u32 stage, const Scores &weights) {
        UNROLL for (int keys = 0; keys < KEY_TILES; keys++) {
            uint4 rounded[ROW_TILES];
            UNROLL for (int tile = 0; tile < ROW_TILES; tile++) {
                const float *const low = weights[tile][2 * keys], *const high =
                                                                      weights[tile][2 * keys + 1];
                rounded[tile] = {narrow_pair<T>(low[0], low[1]), narrow_pair<T>(low[2], low[3]),
                                 narrow_pair<T>(high[0], high[1]),
                                 narrow_pair<T>(high[2], high[3])};
            }
            for_each_fragment<true, false>(
                stage + keys * TILE_BYTES + VALUES_AT, [&](int step, uint4 v) {
                    UNROLL for (int tile = 0; tile < ROW_TILES; tile++) {
                        mma<T>(sums[tile][2 * step], rounded[tile], v.x, v.y);
                        mma<T>(sums[tile][2 * step + 1], rounded[tile], v.z, v.w);
                    }
                });
        }
    }

    INLINE void store(const Operands *ops, const Rows &rows) const {
        EACH_ROW {
            const int row = rows.own(tile, half), column = lane_index() % 4;
            const float factor = final_factor(ops, rows.head(row), largest[tile][half],
                                              sum_of_quad(totals[tile][half]));
            u32 *const to =
                (u32 *)(ops->out + i64(rows.token(row)) * LDO + rows.head(row) * HEAD_SIZE);
            UNROLL for (int step = 0; step < STEPS && row < rows.count; step++) {
                const float *const a = sums[tile][2 * step] + 2 * half;
                const float *const b = sums[tile][2 * step + 1] + 2 * half;
                to[8 * step + (FP8_CACHE ? 2 * column : column)] =
                    narrow_pair<T>(a[0] * factor, (FP8_CACHE ? b[0] : a[1]) * factor);
                to[8 * step + (FP8_CACHE ? 2 * column + 1 : column + 4)] =
                    narrow_pair<T>((FP8_CACHE ? a[1] : b[0]) * factor, b[1] * factor);
            }
        }
    }
};

INLINE void load_queries(const Operands *ops, const Rows &rows, Shared &shared) {
    UNROLL for (int tile = 0; tile < ROW_TILES; tile++) {
        const element *heads[2];
        UNROLL for (int half = 0; half < 2; half++) {
            const int row = rows.own(tile, half);
            heads[half] = ops->q + i64(rows.token(row)) * PREPARED_LDQ + rows.head(row) * HEAD_SIZE;
        }
        UNROLL for (int step = 0; step < STEPS; step++) {
            const uint2 upper = query_pairs(heads[0], step), lower = query_pairs(heads[1], step);
            shared.queries[threadIdx.x / 32][tile][step][lane_index()] = {upper.x, lower.x, upper.y,
                                                                          lower.y};
        }
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    attention(OPERAND_PARAMETERS, int least_tokens) {
    READ_OPERANDS;
    Shared &shared = *(Shared *)lathe_dynamic_shared;
    grid_dependency_wait();
    launch_dependents();
    // The last rows of a causal sequence see the most keys, so they go first.
    const int block = (gridDim.x - 1 - blockIdx.x) / KV_HEADS;
    const Sequence sequence = sequence_of_block(ops, block);
    const int index = block - first_block(sequence.first_row, sequence.index);
    const Rows rows = {sequence, int(blockIdx.x % KV_HEADS), index * ROWS,
                       sequence.tokens * GROUP_HEADS};
    if (sequence.tokens < least_tokens || index < 0 || rows.first >= rows.count)
        return;

    const int earliest = rows.position(rows.first), latest = rows.position(rows.first + ROWS - 1);
    Loader loader = {ops, rows, first_key(earliest), end_key(sequence, latest)};
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++)
        loader.start_stage(shared, stage);
    load_queries(ops, rows, shared);

    Softmax softmax;
    for (int stage = 0, first = loader.position_at(0); first < loader.end;
         stage++, first += STAGE_KEYS) {
        cp_async_wait<STAGES - 2>();
        __syncthreads();
        loader.start_stage(shared, stage + STAGES - 1);
        const u32 tiles = shared_address(shared.tiles[stage % STAGES]);
        Scores scores = {};
        find_scores(shared, tiles, scores);
        EACH_ROW EACH_SCORE(score) score = score_of(ops, score);
        if (first < first_key(latest) || first + STAGE_KEYS > end_key(sequence, earliest))
            mask(rows, first, scores);
        softmax.weigh(scores);
        softmax.add_values(tiles, scores);
    }
    softmax.store(ops, rows);
}
