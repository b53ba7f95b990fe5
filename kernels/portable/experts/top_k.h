// A token's experts and their weights, from its logits. A team of threads works on each token: a
// warp on CUDA, and elsewhere one thread.
#pragma once

#include "experts/common.h"

#ifdef LATHE_CUDA
#define TEAM 32
#define WITHIN_TEAM UNROLL
#else
#define TEAM 1
#define WITHIN_TEAM _Pragma("unroll 1")
#endif

#ifdef LATHE_CUDA
#define PARTNERS(value, distance) __shfl_xor_sync(~0u, value, distance)
#else
#define PARTNERS(value, distance) (value)
#endif

LATHE_FUNCTION uint32_t team_min(uint32_t value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(~0u, value);
#else
    for (int distance = TEAM / 2; distance; distance /= 2)
        value = min(value, PARTNERS(value, distance));
    return value;
#endif
}

LATHE_FUNCTION uint32_t team_count(uint32_t value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(~0u, value);
#else
    for (int distance = TEAM / 2; distance; distance /= 2)
        value += PARTNERS(value, distance);
    return value;
#endif
}

LATHE_FUNCTION float team_sum(float value) {
    for (int distance = TEAM / 2; distance; distance /= 2)
        value += PARTNERS(value, distance);
    return value;
}

// A key holds a logit above its expert's number, so that the least key is the best choice and no
// two are equal. A 16-bit logit leaves room for the number in the low bits of its float.
#define NUMBER_MASK 1023u
#if LOGITS_TYPE == SCALES_F32
typedef uint64_t key;
#define KEY_SHIFT 32
#define LOGIT_MASK 0xffffffffu
#else
typedef uint32_t key;
#define KEY_SHIFT 0
#define LOGIT_MASK (~NUMBER_MASK)
#endif

// From a float's bits to a number that falls as it grows, and back.
LATHE_FUNCTION uint32_t flip(uint32_t bits) {
    return (bits >> 31 ? bits : bits ^ 0x7fffffffu) & LOGIT_MASK;
}

LATHE_FUNCTION key key_of(float logit, unsigned expert) {
    const float largest = lathe_bits_float(0x7f7fffffu & LOGIT_MASK);
    const float finite = fmin(fmax(logit, -largest), largest); // fmax drops a NaN
    return (key)flip(finite == 0 ? 0 : lathe_float_bits(finite)) << KEY_SHIFT | expert;
}

LATHE_FUNCTION float logit_of(key it) {
    return lathe_bits_float(flip((uint32_t)(it >> KEY_SHIFT)));
}

LATHE_FUNCTION int32_t expert_of(key it) {
    return (uint32_t)it & NUMBER_MASK;
}

LATHE_FUNCTION key team_least(key value) {
    const uint32_t high = team_min((uint32_t)(value >> KEY_SHIFT));
    if (!KEY_SHIFT)
        return high;
    return (key)high << KEY_SHIFT | team_min(value >> KEY_SHIFT == high ? (uint32_t)value : ~0u);
}

// A lane's share. Expert or choice number i is with lane i % TEAM.
#define OWN_LOGITS CEIL_DIV(EXPERTS, TEAM)
#define OWN_CHOICES CEIL_DIV(TOP_K, TEAM)
#define EACH_OWN(i, number, count)                                                                 \
    WITHIN_TEAM for (unsigned i = 0, number = lathe_local_id(0) % TEAM; i < CEIL_DIV(count, TEAM); \
                     i++, number += TEAM)

typedef struct ranking {
    key keys[OWN_LOGITS], chosen[OWN_CHOICES], best;
} ranking;

// The load is volatile, since hopper_experts.cu makes it ahead of the wait that would clear the L1.
LATHE_FUNCTION float load_logit(const volatile LATHE_GLOBAL uint8_t *logits, unsigned expert) {
    const uint32_t bits = LOGITS_TYPE == SCALES_F32
                              ? ((const volatile LATHE_GLOBAL uint32_t *)logits)[expert]
                              : ((const volatile LATHE_GLOBAL uint16_t *)logits)[expert];
    return widen_element(LOGITS_TYPE, &bits, 0);
}

// Each round takes the least key from `next` on; those below it wrap around to the far end.
LATHE_FUNCTION void choose_experts(ranking *it, global_bytes logits, int64_t token) {
    logits += token * LD_LOGITS * SIZE_OF(LOGITS_TYPE);
    EACH_OWN(i, expert, EXPERTS) {
        const float logit = load_logit(logits, min(expert, EXPERTS - 1u));
        it->keys[i] = expert < EXPERTS ? key_of(logit, expert) : ~(key)0;
    }
    key next = 0;
    WITHIN_TEAM for (unsigned round = 0; round < TOP_K; round++) {
        key distance = ~(key)0;
        EACH_OWN(i, expert, EXPERTS) distance = min(distance, it->keys[i] - next);
        next += team_least(distance);
        if (round == 0)
            it->best = next;
        if (round == 0 || round % TEAM == lathe_local_id(0) % TEAM)
            it->chosen[round / TEAM] = next;
        next++;
    }
}

// Scores that will be divided by their sum are scaled so that the best cannot underflow.
LATHE_FUNCTION float score_of(const ranking *it, key which) {
    if (ROUTING == SOFTMAX)
        return exp(logit_of(which) - logit_of(it->best));
    const float shift = RENORMALISE ? fmin(logit_of(it->best), 0.0f) : 0;
    return 1 / (exp(shift) + exp(shift - logit_of(which)));
}

// `weights` is the token's.
LATHE_FUNCTION void store_weights(const ranking *it, LATHE_GLOBAL float *weights) {
    float sum = 0;
    if (RENORMALISE) {
        EACH_OWN(i, choice, TOP_K) sum += choice < TOP_K ? score_of(it, it->chosen[i]) : 0;
    } else if (ROUTING == SOFTMAX) {
        EACH_OWN(i, expert, EXPERTS) sum += expert < EXPERTS ? score_of(it, it->keys[i]) : 0;
    }
    sum = team_sum(sum);
    EACH_OWN(i, choice, TOP_K) {
        if (choice < TOP_K)
            weights[choice] = score_of(it, it->chosen[i]) / (sum > 0 ? sum : 1);
    }
}
