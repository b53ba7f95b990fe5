// Norms and rotates Q into the workspace, does the same to K, and appends K and V to the cache.
//
// A block has one token. HEAD_THREADS threads share each of its heads, with eight elements each.
#include "attention/elements.h"
#include "attention/rotary.h"

#define Q_HEADS (CHANGES_Q ? HEADS : 0)
#define ALL_HEADS (Q_HEADS + (APPEND ? 2 * KV_HEADS : 0)) // Q's, then K's, then V's
#define HEADS_AT_ONCE (THREADS / HEAD_THREADS)
#define TURNS 3 // whose loads are in flight together
#define PAIRS (ROTARY_SIZE / 2)

LATHE_FUNCTION const LATHE_GLOBAL element *head_at(const Operands *ops, int64_t row, int head) {
    if (head < Q_HEADS)
        return ops->q + row * LDQ + head * HEAD_SIZE;
    if (head < Q_HEADS + KV_HEADS)
        return ops->k + row * LDK + (head - Q_HEADS) * HEAD_SIZE;
    return ops->v + row * LDV + (head - Q_HEADS - KV_HEADS) * HEAD_SIZE;
}

// 1 over a head's root mean square. On CUDA the whole warp calls it.
LATHE_FUNCTION float norm_factor(const Operands *ops, const LATHE_GLOBAL element *head, floats8 own,
                                 bool inside) {
    float squares = 0;
#ifdef LATHE_CUDA
    squares = inside ? sum_of(own * own) : 0;
    UNROLL for (int bit = 1; bit < HEAD_THREADS; bit *= 2) {
        squares += __shfl_xor_sync(~0u, squares, bit);
    }
#else
    for (int i = 0; i < HEAD_SIZE; i += 8)
        squares += sum_of(load_octet(head + i) * load_octet(head + i));
#endif
    return rsqrt(squares / HEAD_SIZE + ops->epsilon);
}

// The elements that turn with the eight from `first` on, before they are normed.
LATHE_FUNCTION floats8 partners_of(const LATHE_GLOBAL element *head, int first) {
    if (ROTARY == ROTARY_HALVES && PAIRS % 8 == 0)
        return load_octet(head + (first < PAIRS ? first + PAIRS : first - PAIRS));
    float x[8];
    UNROLL for (int i = 0; i < 8; i++) {
        const int d = first + i;
        x[i] = load_element(head, ROTARY != ROTARY_HALVES ? d ^ 1
                                  : d < PAIRS             ? d + PAIRS
                                                          : d - PAIRS);
    }
    return octet_of(x);
}

LATHE_KERNEL void prepare_attention(OPERAND_PARAMETERS) {
    // For each element that turns, the factors of itself and of its partner.
    LATHE_SHARED float cosines[ROTARY_SIZE + 1], sines[ROTARY_SIZE + 1];
    READ_OPERANDS;
    lathe_dependent_release();
    lathe_dependent_wait();
    const int row = lathe_group_id(0), thread = lathe_local_id(0);
    const Sequence sequence = sequence_of_row(ops, row);
    const int position = position_of(sequence, row);
    const bool may_append = APPEND && sequence.tokens && position >= 0;
    const int page = may_append ? page_at(ops, sequence.index, position) : -1;

    for (int pair = thread; pair < PAIRS; pair += THREADS) {
        const float2 rotation = rotation_of(position, ops->frequencies[pair]);
        const int a = ROTARY == ROTARY_HALVES ? pair : 2 * pair;
        const int b = ROTARY == ROTARY_HALVES ? pair + PAIRS : a + 1;
        cosines[a] = cosines[b] = rotation.x;
        sines[a] = -rotation.y, sines[b] = rotation.y;
    }
    lathe_barrier();

    const bool inside = thread % HEAD_THREADS * 8 < HEAD_SIZE;
    const int first = inside ? thread % HEAD_THREADS * 8 : 0;
    float cosine[8], sine[8];
    UNROLL for (int i = 0; i < 8; i++) {
        cosine[i] = first + i < ROTARY_SIZE ? cosines[first + i] : 1;
        sine[i] = first + i < ROTARY_SIZE ? sines[first + i] : 0;
    }

    for (int base = 0; base < ALL_HEADS; base += TURNS * HEADS_AT_ONCE) {
        floats8 loaded[TURNS];
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            const int head = base + turn * HEADS_AT_ONCE + thread / HEAD_THREADS;
            loaded[turn] = load_octet(head_at(ops, row, min(head, ALL_HEADS - 1)) + first);
        }
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            const int head = base + turn * HEADS_AT_ONCE + thread / HEAD_THREADS;
            const LATHE_GLOBAL element *const from = head_at(ops, row, min(head, ALL_HEADS - 1));
            const bool is_q = head < Q_HEADS, is_v = head >= Q_HEADS + KV_HEADS;
            const LATHE_GLOBAL element *const weights = is_q ? ops->q_norm : ops->k_norm;
            floats8 x = loaded[turn];
            const floats8 factor = splat8(QK_NORM ? norm_factor(ops, from, x, inside) : 1);
            if (!inside || head >= ALL_HEADS)
                continue;
            if (QK_NORM && !is_v)
                x = x * factor * load_octet(weights + first);
            if (first < ROTARY_SIZE && !is_v) {
                floats8 partners = partners_of(from, first);
                if (QK_NORM)
                    partners = partners * factor * partners_of(weights, first);
                x = x * octet_of(cosine) + partners * octet_of(sine);
            }
            float values[8];
            spread(x, values);
            const int kv_head = head - Q_HEADS - (is_v ? KV_HEADS : 0);
            if (is_q)
                store_octet((LATHE_GLOBAL element *)ops->workspace + (int64_t)row * PREPARED_LDQ +
                                head * HEAD_SIZE + first,
                            values);
            else if (is_page(ops, page))
                store_cached((is_v ? ops->v_cache : ops->k_cache) +
                                 cache_index(page, position, kv_head) + first,
                             values, is_v ? ops->v_scale : ops->k_scale);
        }
    }
}
