// Readies one token's heads for decoding: a pack of Q, and the key and value to append. A warp
// takes a whole head, and each lane has both elements of its pairs, so rotating needs no shuffle.
#pragma once

#include "attention/elements.h"
#include "attention/rotary.h"
#include "attention/tiles.cuh"

constexpr int NEW_KEY = PACK_HEADS, NEW_VALUE = NEW_KEY + 1;
constexpr int OWN_HEADS = PACK_HEADS + (APPEND ? 2 : 0);

// In shared memory. The key and the value are as the cache holds them.
struct alignas(16) ReadyHeads {
    element at[OWN_HEADS][HEAD_SIZE + 8];
};

// One of `sharers` warps that take the heads in turn. It finds them, loads them and works on them
// in three steps, so that each can go where it delays nothing else.
template <int sharers> struct RawHeads {
    static constexpr int TURNS = ceil_div(OWN_HEADS, sharers);
    static constexpr int TURNING = ROTARY_SIZE / 2, LANE_PAIRS = ceil_div(HEAD_SIZE / 2, 32);

    struct Pairs {
        element at[LANE_PAIRS][2];
    };

    int sharer;
    const element *places[TURNS];
    Pairs heads[TURNS], q_weights, k_weights;
    float frequencies[LANE_PAIRS];

    // Whether the lane's pair i is among the first `pairs`; a constant where all lanes agree.
    static INLINE bool is_below(int pairs, int i) {
        return 32 * i + 32 <= pairs || int(lane_index()) + 32 * i < pairs;
    }

    // Where the lane's pair i has that side. Lanes past the head's end repeat its first pair.
    static INLINE u32 place_of(int i, int side) {
        const u32 pair = is_below(HEAD_SIZE / 2, i) ? lane_index() + 32 * i : 0;
        return ROTARY == ROTARY_HALVES && is_below(TURNING, i) ? pair + side * TURNING
                                                               : 2 * pair + side;
    }

    static INLINE Pairs pairs_at(const element *head) {
        Pairs pairs;
        UNROLL for (int i = 0; i < 2 * LANE_PAIRS; i++) {
            pairs.at[i / 2][i % 2] = head[place_of(i / 2, i % 2)];
        }
        return pairs;
    }

    INLINE RawHeads(const Operands *ops, i64 row, int pack, int sharer) : sharer(sharer) {
        const int in_cache = pack / GROUP_PACKS * HEAD_SIZE;
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            const int head = min(turn * sharers + sharer, OWN_HEADS - 1);
            places[turn] = is_query(turn)
                               ? ops->q + row * LDQ + head_in_pack(pack, head) * HEAD_SIZE
                           : head == NEW_KEY ? ops->k + row * LDK + in_cache
                                             : ops->v + row * LDV + in_cache;
        }
    }

    INLINE void load(const Operands *ops) {
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            heads[turn] = pairs_at(places[turn]);
        }
        if (QK_NORM) {
            q_weights = pairs_at(ops->q_norm);
            k_weights = APPEND ? pairs_at(ops->k_norm) : q_weights;
        }
        UNROLL for (int i = 0; ROTARY && i < LANE_PAIRS; i++) {
            frequencies[i] = is_below(TURNING, i) ? ops->frequencies[lane_index() + 32 * i] : 0;
        }
    }

    INLINE bool is_query(int turn) const {
        return !APPEND || (turn + 1) * sharers <= NEW_KEY || turn * sharers + sharer < NEW_KEY;
    }

    INLINE void norm(const Operands *ops, float2 (&x)[LANE_PAIRS], const Pairs &weights) const {
        float squares = 0;
        UNROLL for (int i = 0; i < LANE_PAIRS; i++) {
            squares += is_below(HEAD_SIZE / 2, i) ? x[i].x * x[i].x + x[i].y * x[i].y : 0;
        }
        UNROLL for (int bit = 1; bit < 32; bit *= 2) squares += __shfl_xor_sync(~0u, squares, bit);
        const float factor = rsqrt(squares * (1.0f / HEAD_SIZE) + ops->epsilon);
        UNROLL for (int i = 0; i < LANE_PAIRS; i++) {
            x[i].x *= factor * widen(T{weights.at[i][0]});
            x[i].y *= factor * widen(T{weights.at[i][1]});
        }
    }

    // The sharers must then meet before they read `ready`.
    INLINE void make_ready(const Operands *ops, int position, ReadyHeads &ready) const {
        float2 rotations[LANE_PAIRS];
        UNROLL for (int i = 0; ROTARY && i < LANE_PAIRS; i++) {
            rotations[i] = rotation_of(position, frequencies[i]);
        }
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            const int head = turn * sharers + sharer;
            const bool is_value = !is_query(turn) && head == NEW_VALUE;
            float2 given[LANE_PAIRS], x[LANE_PAIRS];
            UNROLL for (int i = 0; i < LANE_PAIRS; i++) {
                x[i] = given[i] = {widen(T{heads[turn].at[i][0]}), widen(T{heads[turn].at[i][1]})};
            }
            if (QK_NORM)
                norm(ops, x, is_query(turn) ? Pairs(q_weights) : Pairs(k_weights));
            UNROLL for (int i = 0; i < LANE_PAIRS; i++) {
                const float2 by = rotations[i];
                if (ROTARY && is_below(TURNING, i))
                    x[i] = {x[i].x * by.x - x[i].y * by.y, x[i].y * by.x + x[i].x * by.y};
                const float2 y = is_value ? given[i] : x[i];
                if (!is_below(HEAD_SIZE / 2, i) ||
                    ((turn + 1) * sharers > OWN_HEADS && head >= OWN_HEADS))
                    continue;
                element *const to = ready.at[head];
                if (FP8_CACHE && !is_query(turn)) {
                    const float factor = 1 / (is_value ? ops->v_scale : ops->k_scale);
                    ((u8 *)to)[place_of(i, 0)] = e4m3_code(y.x * factor);
                    ((u8 *)to)[place_of(i, 1)] = e4m3_code(y.y * factor);
                } else {
                    const u32 both = narrow_pair<T>(y.x, y.y);
                    to[place_of(i, 0)] = element(both), to[place_of(i, 1)] = element(both >> 16);
                }
            }
        }
    }
};

// For when the previous kernel still runs.
INLINE void prefetch_constants(const Operands *ops) {
    const int at = lane_index() * 8;
    if (at < ROTARY_SIZE / 2)
        prefetch_l2(ops->frequencies + at);
    if (QK_NORM && at < HEAD_SIZE)
        prefetch_l2(ops->q_norm + at), prefetch_l2((APPEND ? ops->k_norm : ops->q_norm) + at);
}
