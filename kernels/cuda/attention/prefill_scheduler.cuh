// How hopper_prefill.cu cuts a ragged batch into works, and which block takes which.
#pragma once

#include "arch/types.cuh"
#include "attention/batch.h"

using half_type = type_of<IN_TYPE>::type;

// A row is a query token with one of the heads that share a KV head.
constexpr int ROWS = GROUPS * 64; // of a block

// A block's rows of one sequence and KV head, and the keys that any of them sees.
struct Work {
    int tiles; // of keys; 0 once there is no more work
    int sequence, kv_head;
    int first_token;     // the sequence's, in Q
    int first_row, rows; // the block's first, and the sequence's count
    int past, length;    // tokens in the cache before the first query, and with the last
    int begin, end;      // of the keys
    int part;            // of the rows' keys; -1 if it has them all

    // Tiles start at multiples of KEYS, and are taken from the last to the first.
    INLINE int first_key_of(int tile) const {
        return (begin / KEYS + tile) * KEYS;
    }

    INLINE void take_part(u32 which, u32 parts) {
        const int from = tiles * which / parts, to = tiles * (which + 1) / parts;
        end = min(end, first_key_of(to));
        begin = max(begin, first_key_of(from));
        tiles = to - from;
        part = which;
    }

    INLINE int position_of(u32 row) const {
        return past + row / GROUP_HEADS;
    }

    INLINE int first_seen_by(int row) const {
        return first_key(position_of(row));
    }

    INLINE int last_seen_by(int row) const {
        return CAUSAL ? min(position_of(row), length - 1) : length - 1;
    }

    INLINE int head_of(u32 row) const {
        return kv_head * GROUP_HEADS + row % GROUP_HEADS;
    }

    INLINE i64 offset_of(u32 row, i64 token_stride) const {
        return (first_token + row / GROUP_HEADS) * token_stride + head_of(row) * HEAD_SIZE;
    }
};

// Where works are too few for the SMs, each is cut into parts that have at least this many keys.
INLINE int parts_of(Sequence sequence) {
    constexpr int LEAST_KEYS = 2 * KEYS;
    const int seen_by_first = CAUSAL ? sequence.length - sequence.tokens : sequence.length;
    return max(min((WINDOW ? min(seen_by_first, WINDOW) : seen_by_first) / LEAST_KEYS, PARTS), 1);
}

// Tells merge.cu which tokens have parts. One warp of every block runs this.
INLINE void list_split_tokens(const Operands *ops) {
    for (int token = blockIdx.x * 32 + threadIdx.x % 32; token < ops->m; token += gridDim.x * 32) {
        const Sequence sequence = sequence_of_row(ops, token);
        const int parts = sequence.tokens < LEAST_TOKENS ? 1 : parts_of(sequence);
        ((split_token *)ops->workspace)[token] = {parts > 1 ? token : -1, token * PARTS, parts};
    }
}

// Works are numbered sequence by sequence, each from its last rows, which see the most keys. They
// are dealt to the blocks forwards and backwards in turn, which evens out their falling sizes.
// A whole warp runs this, with a lane for each of 32 sequences.
struct WorkScheduler {
    const Operands *ops;
    u32 round = 0;
    int first_sequence = -32;
    Sequence sequence;
    u32 works_to_here = 0; // with this lane's sequence

    INLINE void look_at_next_sequences() {
        const int lane = threadIdx.x % 32, index = (first_sequence += 32) + lane;
        const u32 earlier = __shfl_sync(~0u, works_to_here, 31);
        sequence = index < ops->sequences ? sequence_at(ops, index) : Sequence{};
        works_to_here =
            sequence.tokens < LEAST_TOKENS
                ? 0
                : ceil_div(sequence.tokens * GROUP_HEADS, ROWS) * KV_HEADS * parts_of(sequence);
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const u32 before = __shfl_up_sync(~0u, works_to_here, distance);
            works_to_here += lane >= distance ? before : 0;
        }
        works_to_here += earlier;
    }

    INLINE Work next() {
        const u32 number =
            round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        round++;
        u32 later;
        while (!(later = __ballot_sync(~0u, number < works_to_here))) {
            if (first_sequence + 32 >= ops->sequences)
                return {};
            look_at_next_sequences();
        }
        const int lane = __ffs(later) - 1;
        auto of_sequence = [&](int value) { return __shfl_sync(~0u, value, lane); };
        const u32 place = of_sequence(works_to_here) - 1 - number;
        const u32 parts = PARTS > 1 ? of_sequence(parts_of(sequence)) : 1;
        Work work;
        work.sequence = first_sequence + lane;
        work.kv_head = place % KV_HEADS;
        work.first_token = of_sequence(sequence.first_row);
        work.first_row = place / KV_HEADS / parts * ROWS;
        work.rows = of_sequence(sequence.tokens * GROUP_HEADS);
        work.past = of_sequence(sequence.length - sequence.tokens);
        work.length = of_sequence(sequence.length);
        work.begin = work.first_seen_by(work.first_row);
        work.end = work.last_seen_by(min(work.first_row + ROWS, work.rows) - 1) + 1;
        work.tiles = max(ceil_div(work.end, KEYS) - work.begin / KEYS, 1);
        work.part = -1;
        if (parts > 1)
            work.take_part(place / KV_HEADS % parts, parts);
        return work;
    }
};
