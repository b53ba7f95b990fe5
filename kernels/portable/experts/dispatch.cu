// Sorts the pairs by expert, and copies each token's row to its pairs' places. With `lists`, a
// place gets only the token's number, for a product that picks the rows itself.
//
// A block takes a run of tokens. It first counts all the pairs itself, those before its own apart
// from the rest, which costs little beside its copying and saves a launch. That gives the first
// place that it has with each expert. Then it goes through its pairs in order, ROUND_TOKENS at a
// time, so the sort is stable.
#include "experts/rows.h"

#define ROUND_TOKENS (256 / TOP_K)
#define SPAN 32 // experts that are added up together
#define SPANS CEIL_DIV(EXPERTS, SPAN)
#define AT_ONCE 8 // choices that a thread loads before it counts them

LATHE_FUNCTION void count_pairs(const LATHE_GLOBAL int32_t *choices, unsigned own, unsigned pairs,
                                LATHE_LOCAL int *earlier, LATHE_LOCAL int *later) {
    for (unsigned first = lathe_local_id(0); first < pairs; first += AT_ONCE * THREADS) {
        int32_t experts[AT_ONCE];
        UNROLL for (unsigned i = 0; i < AT_ONCE; i++) {
            experts[i] = first + i * THREADS < pairs ? choices[first + i * THREADS] : NOWHERE;
        }
        UNROLL for (unsigned i = 0; i < AT_ONCE; i++) {
            if (is_expert(experts[i]))
                lathe_atomic_add((first + i * THREADS < own ? earlier : later) + experts[i], 1);
        }
    }
}

// A thread has TURNS loads in flight.
LATHE_FUNCTION void copy_rows(global_bytes x, unsigned first_token, unsigned tokens,
                              const LATHE_LOCAL int32_t *places, LATHE_GLOBAL bundle *sorted) {
    const uint64_t bundles = (uint64_t)tokens * ROW_BUNDLES;
    for (uint64_t first = lathe_local_id(0); first < bundles; first += TURNS * THREADS) {
        bundle held[TURNS];
        UNROLL for (unsigned turn = 0; turn < TURNS; turn++) {
            const uint64_t at = first + turn * THREADS;
            if (at < bundles)
                held[turn] = load_x(x, first_token + at / ROW_BUNDLES, at % ROW_BUNDLES);
        }
        UNROLL for (unsigned turn = 0; turn < TURNS; turn++) {
            const uint64_t at = first + turn * THREADS;
            for (unsigned choice = 0; at < bundles && choice < TOP_K; choice++) {
                const int32_t place = places[(unsigned)(at / ROW_BUNDLES) * TOP_K + choice];
                if (place != NOWHERE)
                    sorted[place * SORTED_BUNDLES + at % ROW_BUNDLES] = held[turn];
            }
        }
    }
}

LATHE_KERNEL void AT_MOST(THREADS) dispatch(PLACE(x), PLACE(choices), PLACE(sorted), PLACE(counts),
                                            PLACE(places), int m, int lists) {
    LATHE_SHARED int next[EXPERTS], totals[EXPERTS], span_totals[SPANS];
    LATHE_SHARED int32_t experts[ROUND_TOKENS * TOP_K], places[ROUND_TOKENS * TOP_K];
    if (!x_buffer)
        return;
    lathe_dependent_release();
    const unsigned thread = lathe_local_id(0), block = lathe_group_id(0);
    const unsigned begin = (uint64_t)block * m / lathe_group_count(0);
    const unsigned end = (uint64_t)(block + 1) * m / lathe_group_count(0);
    for (unsigned expert = thread; expert < EXPERTS; expert += THREADS)
        next[expert] = totals[expert] = 0;
    for (unsigned span = thread; span < SPANS; span += THREADS)
        span_totals[span] = 0;
    lathe_barrier();
    lathe_dependent_wait();

    count_pairs(AS(int32_t, choices), begin * TOP_K, m * TOP_K, next, totals);
    lathe_barrier();
    for (unsigned expert = thread; expert < EXPERTS; expert += THREADS) {
        totals[expert] += next[expert];
        lathe_atomic_add(&span_totals[expert / SPAN], totals[expert]);
        if (block == 0)
            AS(int32_t, counts)[expert] = totals[expert];
    }
    lathe_barrier();
    for (unsigned expert = thread; expert < EXPERTS; expert += THREADS) {
        int start = 0;
        for (unsigned span = 0; span < expert / SPAN; span++)
            start += span_totals[span];
        for (unsigned other = expert / SPAN * SPAN; other < expert; other++)
            start += totals[other];
        next[expert] += start;
    }
    lathe_barrier(); // a wide load of span_totals may reach into the arrays that are written next

    for (unsigned token = begin; token < end; token += ROUND_TOKENS) {
        const unsigned tokens = min(end - token, (unsigned)ROUND_TOKENS);
        for (unsigned pair = thread; pair < tokens * TOP_K; pair += THREADS)
            experts[pair] = AS(int32_t, choices)[token * TOP_K + pair];
        lathe_barrier();
        for (unsigned pair = thread; pair < tokens * TOP_K; pair += THREADS) {
            const int32_t expert = experts[pair];
            int32_t alike = 0;
            for (unsigned other = 0; other < pair; other++)
                alike += experts[other] == expert;
            places[pair] = is_expert(expert) ? next[expert] + alike : NOWHERE;
            AS(int32_t, places)[token * TOP_K + pair] = places[pair];
            if (lists && is_expert(expert))
                AS(int32_t, sorted)[places[pair]] = token + pair / TOP_K;
        }
        lathe_barrier();
        for (unsigned pair = thread; pair < tokens * TOP_K; pair += THREADS)
            if (is_expert(experts[pair]))
                lathe_atomic_add(&next[experts[pair]], 1);
        copy_rows(AS(uint8_t, x), token, lists ? 0 : tokens, places, AS(bundle, sorted));
        END_FOR_POCL;
    }
}
