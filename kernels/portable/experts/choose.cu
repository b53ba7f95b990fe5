// Each token's experts and their weights, for more tokens than route_few.cu takes.
#include "experts/top_k.h"

LATHE_KERNEL void AT_MOST(THREADS) choose(PLACE(logits), PLACE(choices), PLACE(weights), int m) {
    lathe_dependent_release();
    const int64_t token = lathe_global_id(0) / TEAM;
    lathe_dependent_wait();
    if (!logits_buffer || token >= m)
        return;
    ranking it;
    choose_experts(&it, AS(uint8_t, logits), token);
    EACH_OWN(i, choice, TOP_K) {
        if (choice < TOP_K)
            AS(int32_t, choices)[token * TOP_K + choice] = expert_of(it.chosen[i]);
    }
    store_weights(&it, AS(float, weights) + token * TOP_K);
}
