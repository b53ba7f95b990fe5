// Attention without tensor cores, for any problem. A block of THREADS has one pack of one token,
// and one part of its keys. It takes them a tile at a time, in four steps:
//
//   1. a thread for each key finds its scores
//   2. a thread for each head finds the largest so far
//   3. the scores become weights
//   4. a thread for each eight elements of each head adds up the weighted values
//
// On a CPU a block is one thread, and the steps are plain loops over vectors.
#include "attention/elements.h"

#define TILE (THREADS < 32 ? 32 : THREADS) // keys
#define OCTETS (HEAD_SIZE / 8)
#define ITEMS (PACK_HEADS * OCTETS) // of step 4
#define OWN_ITEMS ((ITEMS + THREADS - 1) / THREADS)

#define EACH(i, count) for (int i = thread; i < (count); i += THREADS)
#define EACH_HEAD UNROLL for (int h = 0; h < PACK_HEADS; h++)
// Spare threads repeat the last item. If they skip step 4, PoCL 3.1 compiles it wrongly.
#define EACH_OWN_ITEM                                                                              \
    for (int own = 0, item = min(thread, ITEMS - 1); own < OWN_ITEMS;                              \
         own++, item = min(item + THREADS, ITEMS - 1))

// With one thread, a barrier would only keep PoCL from optimising.
#define NEXT_STEP() (THREADS > 1 ? lathe_barrier() : (void)0)

LATHE_FUNCTION floats8 value_at(const Operands *ops, int64_t place, int first) {
    return place < 0 ? splat8(0) : load_cached(ops->v_cache + place + first);
}

LATHE_KERNEL void attention(OPERAND_PARAMETERS) {
    LATHE_SHARED floats8 queries[ITEMS];
    LATHE_SHARED float weights[PACK_HEADS][TILE + 1], largest[PACK_HEADS], fading[PACK_HEADS];
    LATHE_SHARED int64_t places[TILE]; // of the keys in the cache; negative on a bad page
    READ_OPERANDS;
    lathe_dependent_release();
    lathe_dependent_wait();
    const int thread = lathe_local_id(0), part = lathe_group_id(1), parts = lathe_group_count(1);
    const int row = lathe_group_id(0) / PACKS, pack = lathe_group_id(0) % PACKS;
    const Sequence sequence = sequence_of_row(ops, row);
    const int position = position_of(sequence, row), seen_from = first_key(position);
    const int seen = sequence.tokens ? end_key(sequence, position) - seen_from : 0;
    const int share = (seen + parts * TILE - 1) / (parts * TILE) * TILE;
    const int begin = seen_from + part * share, end = min(begin + share, seen_from + seen);

    EACH(item, ITEMS) {
        queries[item] =
            load_octet(ops->q + (int64_t)row * PREPARED_LDQ +
                       head_in_pack(pack, item / OCTETS) * HEAD_SIZE + item % OCTETS * 8);
    }
    EACH(h, PACK_HEADS) largest[h] = NO_SCORE;
    floats8 sums[OWN_ITEMS];
    float totals[OWN_ITEMS];
    EACH_OWN_ITEM sums[own] = splat8(0), totals[own] = 0;
    NEXT_STEP();

    for (int first = begin; first < end; first += TILE) {
        const int keys = min(TILE, end - first);
        EACH(key, keys) {
            const int page = page_at(ops, sequence.index, first + key);
            const int64_t place =
                is_page(ops, page) ? cache_index(page, first + key, pack / GROUP_PACKS) : -1;
            floats8 products[PACK_HEADS];
            EACH_HEAD products[h] = splat8(0);
            for (int octet = 0; place >= 0 && octet < OCTETS; octet++) {
                const floats8 k = load_cached(ops->k_cache + place + octet * 8);
                EACH_HEAD products[h] = products[h] + k * queries[h * OCTETS + octet];
            }
            EACH_HEAD weights[h][key] = score_of(ops, sum_of(products[h]));
            places[key] = place;
        }
        for (int key = keys + thread; key < TILE; key += THREADS)
            EACH_HEAD weights[h][key] = -INFINITY;
        NEXT_STEP();

        EACH(h, PACK_HEADS) {
            float most = largest[h];
            for (int key = 0; key < TILE; key++)
                most = weights[h][key] > most ? weights[h][key] : most;
            fading[h] = exp2(largest[h] - most);
            largest[h] = most;
        }
        NEXT_STEP();

#if THREADS == 1 && defined(LATHE_OPENCL)
        EACH_HEAD for (int i = 0; i < TILE / 8; i++) {
            vstore8(exp2(vload8(i, weights[h]) - largest[h]), i, weights[h]);
        }
#else
        EACH(key, keys) EACH_HEAD weights[h][key] = exp2(weights[h][key] - largest[h]);
#endif
        NEXT_STEP();

        EACH_OWN_ITEM {
            const int h = item / OCTETS, d = item % OCTETS * 8;
            floats8 even = sums[own] * splat8(fading[h]), odd = splat8(0);
            float total = 0;
            for (int key = 0; key < keys; key += 2) {
                const bool two = key + 1 < keys;
                const float a = weights[h][key], b = two ? weights[h][key + 1] : 0;
                even = even + value_at(ops, places[key], d) * splat8(a);
                odd = odd + value_at(ops, two ? places[key + 1] : -1, d) * splat8(b);
                total += a + b;
            }
            sums[own] = even + odd;
            totals[own] = totals[own] * fading[h] + total;
        }
        NEXT_STEP();
    }

    if (parts > 1 && part == 0 && pack == 0 && thread == 0) {
        const split_token entry = {sequence.tokens ? row : -1, row * parts, parts, 0};
        ((LATHE_GLOBAL split_token *)ops->workspace)[row] = entry;
    }
    EACH_OWN_ITEM {
        const int h = item / OCTETS, d = item % OCTETS * 8, head = head_in_pack(pack, h);
        float values[8];
        if (own * THREADS + thread >= ITEMS)
            break;
        if (parts > 1) {
            LATHE_GLOBAL float *const to = part_at(ops, ops->m, row * parts + part, head);
            spread(sums[own], values);
            UNROLL for (int i = 0; i < 8; i++) to[d + i] = values[i];
            if (d == 0)
                to[HEAD_SIZE] = largest[h], to[HEAD_SIZE + 1] = totals[own];
        } else if (sequence.tokens) {
            spread(sums[own] * splat8(final_factor(ops, head, largest[h], totals[own])), values);
            store_octet(ops->out + (int64_t)row * LDO + head * HEAD_SIZE + d, values);
        }
    }
}
