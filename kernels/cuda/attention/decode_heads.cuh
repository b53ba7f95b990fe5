// A warp readies one token's heads for decoding: a pack of Q, and the key and value to append.
// HEAD_LANES lanes share a head, with eight elements each.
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

// Loads when it is made, and works later, so that other loads can be started in between.
struct RawHeads {
    static constexpr int OCTETS = HEAD_SIZE / 8, PAIRS = ROTARY_SIZE / 2;
    static constexpr int HEAD_LANES = OCTETS > 16 ? 32 : OCTETS > 8 ? 16 : 8;
    static constexpr int AT_ONCE = 32 / HEAD_LANES, TURNS = ceil_div(OWN_HEADS, AT_ONCE);

    const bool inside = lane_index() % HEAD_LANES < OCTETS;
    const int first = inside ? lane_index() % HEAD_LANES * 8 : 0;
    Eight<element> heads[TURNS], q_weights, k_weights;
    float frequencies[8];

    static INLINE int head_at(int turn) {
        return turn * AT_ONCE + lane_index() / HEAD_LANES;
    }

    // Pair 0 for an element that does not turn.
    static INLINE int pair_of_element(int d) {
        return d >= ROTARY_SIZE ? 0 : ROTARY != ROTARY_HALVES ? d / 2 : d < PAIRS ? d : d - PAIRS;
    }

    INLINE RawHeads(const Operands *ops, i64 row, int pack) {
        const auto load = [&](const element *head) {
            return *(const Eight<element> *)(head + first);
        };
        const int in_cache = pack / GROUP_PACKS * HEAD_SIZE;
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            const int head = min(head_at(turn), OWN_HEADS - 1);
            heads[turn] = load(!APPEND || head < NEW_KEY
                                   ? ops->q + row * LDQ + head_in_pack(pack, head) * HEAD_SIZE
                               : head == NEW_KEY ? ops->k + row * LDK + in_cache
                                                 : ops->v + row * LDV + in_cache);
        }
        if (QK_NORM)
            q_weights = load(ops->q_norm), k_weights = APPEND ? load(ops->k_norm) : q_weights;
        const float *const own = ops->frequencies + u32(pair_of_element(first));
        UNROLL for (int i = 0; ROTARY && i < 8; i++) {
            frequencies[i] = PAIRS % 8 == 0 ? own[ROTARY == ROTARY_HALVES ? i : i / 2]
                                            : ops->frequencies[pair_of_element(first + i)];
        }
    }

    // For when the previous kernel still runs.
    static INLINE void prefetch_constants(const Operands *ops) {
        const int at = lane_index() * 8;
        if (at < PAIRS)
            prefetch_l2(ops->frequencies + at);
        if (QK_NORM && at < HEAD_SIZE)
            prefetch_l2(ops->q_norm + at), prefetch_l2((APPEND ? ops->k_norm : ops->q_norm) + at);
    }

    INLINE void norm(const Operands *ops, float (&x)[8], bool is_query) const {
        float squares = inside ? sum_of(octet_of(x) * octet_of(x)) : 0;
        UNROLL for (int bit = 1; bit < HEAD_LANES; bit *= 2) squares +=
            __shfl_xor_sync(~0u, squares, bit);
        const float factor = rsqrt(squares * (1.0f / HEAD_SIZE) + ops->epsilon);
        UNROLL for (int i = 0; i < 8; i++) x[i] *=
            factor * widen(T{is_query ? q_weights.at[i] : k_weights.at[i]});
    }

    // The element that turns with element i, signed as its sine is.
    INLINE float partner(const float (&x)[8], int i) const {
        if (ROTARY != ROTARY_HALVES)
            return i % 2 ? x[i - 1] : -x[i + 1];
        const bool low = first + i < PAIRS;
        const int above = lane_index() + (i + PAIRS) / 8,
                  below = lane_index() - (PAIRS + 7 - i) / 8;
        if (PAIRS % 8 == 0)
            return __shfl_sync(~0u, low ? x[i] : -x[i], low ? above : below);
        const float up = __shfl_sync(~0u, x[(i + PAIRS) % 8], above);
        const float down = __shfl_sync(~0u, x[(i - PAIRS) & 7], below);
        return low ? -up : down;
    }

    INLINE void make_ready(const Operands *ops, int position, ReadyHeads &ready) const {
        float2 rotations[8];
        UNROLL for (int i = 0; ROTARY && i < 8; i++) rotations[i] =
            rotation_of(position, frequencies[i]);
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            const int head = head_at(turn);
            const bool is_query = !APPEND || head < NEW_KEY, is_value = APPEND && head == NEW_VALUE;
            float x[8], y[8];
            UNROLL for (int i = 0; i < 8; i++) x[i] = widen(T{heads[turn].at[i]});
            if (QK_NORM)
                norm(ops, x, is_query);
            UNROLL for (int i = 0; i < 8; i++) {
                const float turned =
                    ROTARY ? x[i] * rotations[i].x + partner(x, i) * rotations[i].y : 0;
                y[i] = is_value ? widen(T{heads[turn].at[i]})
                       : ROTARY_SIZE == HEAD_SIZE || first + i < ROTARY_SIZE ? turned
                                                                             : x[i];
            }
            if (!inside || head >= OWN_HEADS)
                continue;
            if (is_query || !FP8_CACHE)
                store_octet(ready.at[head] + first, y);
            else
                store_cached((cache_element *)ready.at[head] + first, y,
                             is_value ? ops->v_scale : ops->k_scale);
        }
        __syncwarp();
    }
};
