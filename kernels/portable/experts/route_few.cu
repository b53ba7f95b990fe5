// Chooses, sorts and gathers for a few tokens in one launch, with one barrier after the wait.
//
// There is a block for each pair, and every block chooses for all tokens, which is quicker than
// hearing from the others. Meanwhile its token's row is on its way. The pairs that sort before its
// own are its place. One more block writes the counts and the weights.
#include "experts/limits.h"
#include "experts/rows.h"
#include "experts/top_k.h"

#define MOST_PAIRS (FUSED_TOKENS * TOP_K)
#define HELD (CEIL_DIV(ROW_BUNDLES, THREADS) < 4 ? CEIL_DIV(ROW_BUNDLES, THREADS) : 4)

// Notes a pair by its expert and then its own number, which makes the sort stable.
LATHE_FUNCTION void enter(LATHE_LOCAL unsigned *order, LATHE_LOCAL int *tally, bool tallies,
                          unsigned pair, int32_t expert) {
    order[pair] = is_expert(expert) ? expert * MOST_PAIRS + pair : ~0u;
    if (tallies && is_expert(expert))
        lathe_atomic_add(&tally[expert], 1);
}

// `routing` is the logits, or the caller's choices. A block has at least THREADS, and a team for
// each token.
LATHE_KERNEL void AT_MOST(FUSED_TOKENS *TEAM)
    route_few(PLACE(x), PLACE(routing), PLACE(sorted), PLACE(counts), PLACE(places), int m,
              PLACE(weights)) {
    LATHE_SHARED unsigned order[MOST_PAIRS];
    LATHE_SHARED int tally[EXPERTS];
    if (!x_buffer)
        return;
    lathe_dependent_release();
    const unsigned thread = lathe_local_id(0), threads = lathe_local_size(0);
    const unsigned pair = lathe_group_id(0), pairs = m * TOP_K, token = thread / TEAM;
    const bool tallies = pair == pairs;
    for (unsigned expert = thread; expert < EXPERTS; expert += threads)
        tally[expert] = 0;
    lathe_barrier();
    lathe_dependent_wait();

    bundle held[HELD];
    UNROLL for (unsigned i = 0; i < HELD; i++) {
        if (!tallies && thread + i * threads < ROW_BUNDLES)
            held[i] = load_x(AS(uint8_t, x), pair / TOP_K, thread + i * threads);
    }
#if ROUTING < GIVEN
    ranking it;
    if (token < m) {
        choose_experts(&it, AS(uint8_t, routing), token);
        EACH_OWN(i, choice, TOP_K) {
            if (choice < TOP_K)
                enter(order, tally, tallies, token * TOP_K + choice, expert_of(it.chosen[i]));
        }
    }
#else
    for (unsigned other = thread; other < pairs; other += threads)
        enter(order, tally, tallies, other, AS(int32_t, routing)[other]);
#endif
    lathe_barrier();

    if (tallies) {
        for (unsigned expert = thread; expert < EXPERTS; expert += threads)
            AS(int32_t, counts)[expert] = tally[expert];
#if ROUTING < GIVEN
        if (token < m)
            store_weights(&it, AS(float, weights) + token * TOP_K);
#endif
    } else {
        const unsigned own = order[pair];
        unsigned earlier = 0;
        WITHIN_TEAM for (unsigned i = 0; i < CEIL_DIV(MOST_PAIRS, TEAM); i++) {
            const unsigned other = i * TEAM + thread % TEAM;
            earlier += other < pairs && order[other] < own;
        }
        const unsigned place = team_count(earlier);
        const bool routed = ROUTING < GIVEN || own != ~0u;
        LATHE_GLOBAL bundle *const to = AS(bundle, sorted) + place * SORTED_BUNDLES;
        UNROLL for (unsigned i = 0; i < HELD; i++) {
            if (routed && thread + i * threads < ROW_BUNDLES)
                to[thread + i * threads] = held[i];
        }
        if (routed && ROW_BUNDLES > HELD * THREADS)
            for (unsigned i = thread + HELD * threads; i < ROW_BUNDLES; i += threads)
                to[i] = load_x(AS(uint8_t, x), pair / TOP_K, i);
        if (thread == 0)
            AS(int32_t, places)[pair] = routed ? (int32_t)place : NOWHERE;
    }
    END_FOR_POCL;
}
