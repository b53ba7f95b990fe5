/* hopper-wgmma's settings, and the block that they describe.
 * kernels/cuda/matmul/wgmma/hopper_wgmma.cu explains them. */
#pragma once

#include "ops/matmul/hopper/hopper.h"

enum {
    TILE_M,
    TILE_N,
    STAGES,
    CLUSTER_M,
    CLUSTER_N,
    SPLIT,
    AHEAD,
    TRANSPOSED,
    PARTS,
    STRADDLE,
    SETTING_COUNT
};

extern const setting wgmma_settings[SETTING_COUNT];

enum {
    WGMMA_MOST_STAGES = 16,
    WGMMA_MOST_DOWN = 256,
    WGMMA_LEAST_ACROSS = 32,
    WGMMA_MOST_GATED_ROWS =
        144, /* of a group; its results take half the registers of ungated ones */
    WGMMA_LEAST_STAGED = 16
};

/* The side of a tile that the warpgroups divide, 64 to each. */
static inline int32_t wgmma_down(const int32_t *s) {
    return s[s[TRANSPOSED] ? TILE_N : TILE_M];
}

/* The side that one instruction spans. */
static inline int32_t wgmma_across(const int32_t *s) {
    return s[s[TRANSPOSED] ? TILE_M : TILE_N];
}

static inline int32_t wgmma_warpgroups(const int32_t *s) {
    return (wgmma_down(s) + 63) / 64;
}

/* A tile's columns are half B's and half the gate's. Transposed, each has all of them, and a
 * warpgroup has sums across for both. */
static inline int32_t wgmma_matrices_across(const matmul_problem *problem, const int32_t *s) {
    return s[TRANSPOSED] ? 1 : weight_matrices(problem);
}

static inline int32_t wgmma_weight_rows(const matmul_problem *problem, const int32_t *s) {
    return s[TILE_N] * weight_matrices(problem) / wgmma_matrices_across(problem, s);
}

static inline int32_t wgmma_sums_across(const matmul_problem *problem, const int32_t *s) {
    return wgmma_across(s) * weight_matrices(problem) / wgmma_matrices_across(problem, s);
}

/* Decoding weights takes turns with multiplying them, so there a shorter wgmma saves time. */
static inline int32_t wgmma_least_across(const matmul_problem *problem) {
    return problem->form.codes && !problem->a_codes && !problem->groups ? 16 : WGMMA_LEAST_ACROSS;
}

/* More warpgroups have fewer registers each. */
static inline int32_t wgmma_most_across(const matmul_problem *problem, const int32_t *s) {
    static const int32_t dense[] = {256, 256, 192, 136}, quantised[] = {256, 256, 160, 96};
    const int32_t i = wgmma_warpgroups(s) - 1;
    if (problem->groups && problem->gated && s[TRANSPOSED] && i == 1 && !problem->a_codes)
        return WGMMA_MOST_GATED_ROWS;
    return (problem->form.codes ? quantised[i] : dense[i]) * wgmma_matrices_across(problem, s) /
           weight_matrices(problem);
}

/* How far across one instruction goes on fp8, whose partial sums need registers too. */
static inline int32_t wgmma_fp8_chunk(const int32_t *s) {
    return wgmma_across(s) > 192 ? wgmma_across(s) / 2 : wgmma_across(s);
}

static inline int32_t wgmma_cluster_size(const int32_t *s) {
    return s[CLUSTER_M] * s[CLUSTER_N] * s[SPLIT];
}

/* Into how many slices K is cut. */
static inline int32_t wgmma_slices(const int32_t *s) {
    return s[SPLIT] * s[PARTS];
}

/* How far across one block finishes a tile. */
static inline int32_t wgmma_owned(const matmul_problem *problem, const int32_t *s) {
    return wgmma_across(s) / wgmma_matrices_across(problem, s) / s[SPLIT];
}

/* What the side across must be a multiple of: a block finishes it by eights. */
static inline int32_t wgmma_across_step(const matmul_problem *problem, const int32_t *s) {
    return 8 * wgmma_matrices_across(problem, s) * s[SPLIT];
}

/* How much of that side is on its way to C at a time: at best, and in what the ring leaves. */
int32_t wgmma_most_staged(const matmul_problem *problem, const int32_t *s);
int32_t wgmma_staged(const matmul_problem *problem, const int32_t *s);

/* Whether a tile is stored while the next is multiplied. */
bool wgmma_defers_stores(const matmul_problem *problem, const int32_t *s);

/* Threads besides the warpgroups that multiply. */
int32_t wgmma_producers(const matmul_problem *problem, const int32_t *s);

/* Whether those can load rows of A that a list picks. */
bool wgmma_can_pick_rows(const matmul_problem *problem, const int32_t *s);

/* Whether a group's tiles are cut to equal heights, which then take one of a few shorter wgmmas. */
static inline bool wgmma_cuts_tiles(const matmul_problem *problem, const int32_t *s) {
    return problem->groups && s[TRANSPOSED] && s[CLUSTER_M] == 1 && !problem->a_codes &&
           wgmma_warpgroups(s) > 1;
}

/* Their lengths, from the longest. Where tiles are not cut, each is the whole. */
enum { WGMMA_CUTS = 3 };
int32_t wgmma_cut_across(const matmul_problem *problem, const int32_t *s, size_t cut);

/* Pieces of 16 bytes that a thread has registers to gather at once. */
int32_t wgmma_gathered_at_once(const matmul_problem *problem, const int32_t *s);

/* Of the weights in a stage. */
int32_t wgmma_weight_bytes(const matmul_problem *problem, const int32_t *s);

int32_t wgmma_shared_bytes(const matmul_problem *problem, const int32_t *s);

/* The deepest ring that leaves room for `staged`. */
int32_t wgmma_most_stages(const matmul_problem *problem, const int32_t *s, int32_t staged);

/* Whether the ring can hold the partial sums that a split trades through it. */
bool wgmma_ring_holds_sums(const matmul_problem *problem, const int32_t *s);

/* Whether a ring of half an SM is worth trying, which lets the next call's block in beside it. */
bool wgmma_may_share_sm(const matmul_problem *problem, const int32_t *s);

/* What their ranges do not say. */
lathe_status wgmma_check_settings(const lathe_device_info *device, const matmul_problem *problem,
                                  const int32_t *s);
