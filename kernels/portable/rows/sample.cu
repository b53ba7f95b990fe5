// Sampling, with no sort. A team has a row of logits. Places are in bytes, and an operand that a
// run lacks is null.
//
// 1. Find the largest logit, which ends greedy sampling.
// 2. For top-k, find the k-th largest by radix selection.
// 3. Add Gumbel noise to the logits that are left, and take the largest sum. That is an exact draw
//    from their softmax. The noise is a hash of the seed and the token, so no thread keeps a state.
// 4. For top-p, weigh the tokens above the winner. If they hold too much, it is out with all below
//    it, and step 3 runs again. About 1 + ln(1 / top_p) rounds are needed.
#include "rows/share.h"

#ifdef LATHE_CUDA
#define quick_exp __expf
#define quick_log __logf
#else
#define quick_exp exp
#define quick_log log
#endif

typedef struct sampling { // lathe_sampling
    uint64_t seed;
    float temperature, top_p;
    int32_t top_k;
    uint32_t reserved[3];
} sampling;

typedef struct logit_row {
    global_bytes start;
    float x[SHARE]; // of the span in hand; -INFINITY for NaN and past the end
} logit_row;

LATHE_FUNCTION void load_logits(logit_row *row, const team *it, unsigned span) {
    raw_share raw;
    load_share(&raw, IN_TYPE, row->start, it, span);
    EACH_ELEMENT {
        const float x = widen(&raw, IN_TYPE, i);
        row->x[i] = is_in_row(it, span, i) && x > -INFINITY ? x : -INFINITY;
    }
}

LATHE_FUNCTION void visit(logit_row *row, team *it, unsigned span) {
#ifdef LATHE_CUDA
    // Or each element's key and noise would be worked out ahead of the rounds, and spill.
    asm volatile("" : "+r"(it->thread));
    if (SPANS == 1)
        EACH_ELEMENT asm volatile("" : "+f"(row->x[i]));
#endif
    if (SPANS > 1)
        load_logits(row, it, span);
}

// Whole numbers in the order of the floats, with one for both zeros.
LATHE_FUNCTION uint32_t key_of(float value) {
    const uint32_t bits = lathe_float_bits(value);
    return bits >> 31 ? 0u - bits : bits | 0x80000000u;
}

LATHE_FUNCTION float value_of(uint32_t key) {
    return lathe_bits_float(key >> 31 ? key & 0x7fffffffu : 0u - key);
}

typedef struct leader {
    float score;
    uint32_t token;
} leader;

// Of equal scores, the first token's.
LATHE_FUNCTION leader team_leader(team *it, leader own) {
    const uint64_t best = team_reduce(it, LARGEST, (uint64_t)key_of(own.score) << 32 | ~own.token);
    const leader found = {value_of((uint32_t)(best >> 32)), ~(uint32_t)best};
    return found;
}

LATHE_FUNCTION leader find_largest(logit_row *row, team *it) {
    leader best = {-INFINITY, 0};
    EACH_SPAN {
        visit(row, it, span);
        EACH_ELEMENT if (row->x[i] > best.score) {
            best.score = row->x[i];
            best.token = column_of(it, span, i);
        }
    }
    return team_leader(it, best);
}

#define DIGITS 256
#define RUN 16 // digits whose counts are summed together
#define EACH_DIGIT for (unsigned digit = lathe_local_id(0); digit < DIGITS; digit += THREADS)

typedef struct histogram {
    uint32_t own[DIGITS], blocks[2][BLOCKS][DIGITS], counts[DIGITS], runs[DIGITS / RUN];
    uint32_t digit, rank; // where the wanted key is, and its rank among the keys there
} histogram;

// Counts the digit at `shift` in the team's keys that have `prefix` above it.
LATHE_FUNCTION void count_digits(LATHE_LOCAL histogram *h, logit_row *row, team *it,
                                 uint32_t prefix, unsigned shift) {
    EACH_DIGIT h->own[digit] = 0;
    block_barrier();
    EACH_SPAN {
        visit(row, it, span);
        EACH_ELEMENT {
            const uint32_t digit = (key_of(row->x[i]) ^ prefix) >> shift;
            if (digit < DIGITS && THREADS > 1)
                lathe_atomic_add(&h->own[digit], 1u);
            else if (digit < DIGITS)
                h->own[digit]++;
        }
    }
    block_barrier();
    const unsigned side = shift / 8 % 2;
    for (unsigned i = lathe_local_id(0); i < BLOCKS * DIGITS; i += THREADS)
        *(LATHE_LOCAL uint32_t *)in_team_block(&h->blocks[side][it->block][i % DIGITS],
                                               i / DIGITS) = h->own[i % DIGITS];
    team_barrier();
    EACH_DIGIT {
        uint32_t count = 0;
        UNROLL for (unsigned block = 0; block < BLOCKS; block++) {
            count += h->blocks[side][block][digit];
        }
        h->counts[digit] = count;
    }
    block_barrier();
}

// Ranks count from 1 at the largest.
LATHE_FUNCTION void find_digit(LATHE_LOCAL histogram *h, uint32_t rank) {
    for (unsigned run = lathe_local_id(0); run < DIGITS / RUN; run += THREADS) {
        uint32_t count = 0;
        UNROLL for (unsigned i = 0; i < RUN; i++) count += h->counts[run * RUN + i];
        h->runs[run] = count;
    }
    block_barrier();
    EACH_DIGIT {
        uint32_t above = 0;
        UNROLL for (unsigned i = 0; i < RUN; i++) {
            above += i > digit / RUN ? h->runs[i] : 0;
            above += i > digit % RUN ? h->counts[digit / RUN * RUN + i] : 0;
        }
        if (above < rank && rank <= above + h->counts[digit])
            h->digit = digit, h->rank = rank - above;
    }
    block_barrier();
}

// A number that only the logits from the k-th largest up reach.
LATHE_FUNCTION float find_top_k(LATHE_LOCAL histogram *h, logit_row *row, team *it, uint32_t rank) {
    uint32_t prefix = 0;
    bool whole = false; // all that have this prefix are wanted
    ROLLED for (int shift = 24; shift >= 0 && !whole; shift -= 8) {
        count_digits(h, row, it, prefix, shift);
        find_digit(h, rank);
        prefix |= h->digit << shift;
        rank = h->rank;
        whole = rank == h->counts[h->digit];
    }
    return prefix > key_of(-INFINITY) ? value_of(prefix) : -INFINITY;
}

#define SEED_STEP 0x9e3779b97f4a7c15UL

// SplitMix64's output for a state.
LATHE_FUNCTION uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9UL;
    x = (x ^ x >> 27) * 0x94d049bb133111ebUL;
    return x ^ x >> 31;
}

LATHE_FUNCTION float gumbel_noise(uint64_t key, uint32_t token) {
    uint32_t bits = (token ^ (uint32_t)key) * 0x85ebca6bu;
    bits = ((bits ^ bits >> 15) + (uint32_t)(key >> 32)) * 0xc2b2ae35u;
    bits = (bits ^ bits >> 13) * 0x85ebca6bu;
    bits ^= bits >> 16;
    // Among many tokens the winner's u is tiny, and 1 - u would lose its digits.
    const float u = fmin(fma((float)bits, 0x1p-32f, 0x1p-33f), 1 - 0x1p-24f);
    const float series = u * fma(u, fma(u, fma(u, 0.25f, 1.0f / 3), 0.5f), 1.0f);
    return -quick_log(u < 1.0f / 32 ? series : -quick_log(1 - u));
}

// The softmax of (logit - largest) * scale, over the logits from `least` up.
typedef struct softmax {
    float largest, scale, least;
} softmax;

LATHE_FUNCTION uint32_t draw_above(float bar, softmax of, uint64_t key, logit_row *row, team *it) {
    leader best = {-INFINITY, 0};
    EACH_SPAN {
        visit(row, it, span);
        EACH_ELEMENT if (row->x[i] >= of.least && row->x[i] > bar) {
            const uint32_t token = column_of(it, span, i);
            const float score = fma(row->x[i] - of.largest, of.scale, gumbel_noise(key, token));
            if (score > best.score)
                best.score = score, best.token = token;
        }
    }
    return team_leader(it, best).token;
}

LATHE_FUNCTION float probability_above(float bar, softmax of, logit_row *row, team *it) {
    float all = 0, above = 0;
    EACH_SPAN {
        visit(row, it, span);
        float span_all = 0, span_above = 0;
        EACH_ELEMENT {
            const float weight = quick_exp((row->x[i] - of.largest) * of.scale);
            span_all += row->x[i] >= of.least ? weight : 0;
            span_above += row->x[i] > bar ? weight : 0;
        }
        all += span_all, above += span_above;
    }
    const uint64_t sums = team_reduce(it, TWO_SUMS, pair_of(all, above));
    return high_of(sums) / low_of(sums);
}

LATHE_FUNCTION uint32_t draw(const sampling *wanted, float largest, LATHE_LOCAL histogram *h,
                             logit_row *row, team *it) {
    softmax of = {largest, fmin(fmax(1 / wanted->temperature, 0x1p-126f), 0x1p127f), -INFINITY};
    if (wanted->top_k > 0 && wanted->top_k < N)
        of.least = find_top_k(h, row, it, wanted->top_k);
    const uint64_t key = scramble(wanted->seed + SEED_STEP);
    const bool has_top_p = wanted->top_p > 0 && wanted->top_p < 1;
    float bar = -INFINITY;
    uint32_t token;
    do {
        token = draw_above(bar, of, key, row, it);
        bar = has_top_p ? load_float(IN_TYPE, row->start, token) : largest;
    } while (bar < largest && probability_above(bar, of, row, it) >= wanted->top_p);
    return token;
}

TEAM_KERNEL void sample(LATHE_GLOBAL uint8_t *tokens, uint64_t tokens_at, global_bytes logits,
                        uint64_t logits_at, LATHE_GLOBAL uint8_t *settings, uint64_t settings_at,
                        LATHE_GLOBAL uint8_t *lengths, uint64_t lengths_at,
                        LATHE_GLOBAL uint8_t *history, uint64_t history_at,
                        int32_t history_length) {
    LATHE_SHARED team_memory memory;
    LATHE_SHARED histogram counts;
    lathe_dependent_release();
    if (!tokens) // a rehearsal
        return;
    team it = team_join(&memory);
    LATHE_GLOBAL sampling *own = (LATHE_GLOBAL sampling *)(settings + settings_at) + it.row;
    LATHE_GLOBAL int32_t *own_length = (LATHE_GLOBAL int32_t *)(lengths + lengths_at) + it.row;
    lathe_dependent_wait();

    sampling wanted = {0};
    if (settings)
        wanted = *own;
    const int32_t length = lengths && it.thread == 0 ? *own_length : 0;
    logit_row row;
    row.start = logits + logits_at + (uint64_t)it.row * LD * SIZE_OF(IN_TYPE);
    if (SPANS == 1)
        load_logits(&row, &it, 0);
    const leader top = find_largest(&row, &it);
    uint32_t token = top.token;
    if (wanted.temperature > 0 && fabs(top.score) < INFINITY)
        token = draw(&wanted, top.score, &counts, &row, &it);

    if (it.thread != 0)
        return;
    ((LATHE_GLOBAL uint32_t *)(tokens + tokens_at))[it.row] = token;
    if (wanted.temperature > 0)
        own->seed = wanted.seed + SEED_STEP;
    if (length > 0 && length < 0x7fffffff)
        *own_length = length + 1;
    if (length > 0 && length < history_length)
        ((LATHE_GLOBAL uint32_t *)(history +
                                   history_at))[(uint64_t)it.row * history_length + length] = token;
}
