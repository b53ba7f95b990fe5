/* The settings of ampere-mma, which kernels/cuda/matmul/ampere_mma.cu explains. */
#pragma once

#include "ops/matmul/products.h"

enum {
    TILE_M,
    TILE_N,
    TILE_K,
    STAGES,
    WARPS_M,
    WARPS_N,
    WARPS_K,
    PARTS,
    LEAD,
    RESIDENT,
    SETTING_COUNT
};

extern const setting ampere_settings[SETTING_COUNT];

static inline int32_t ampere_warps(const int32_t *s) {
    return s[WARPS_M] * s[WARPS_N] * s[WARPS_K];
}

/* Of C, each of which PARTS blocks share. */
int64_t ampere_tiles(const matmul_problem *problem, int64_t m, const int32_t *s);

int32_t ampere_stage_bytes(const matmul_problem *problem, const int32_t *s);

/* The shared memory for each of that many blocks on an SM. */
int32_t ampere_room(const lathe_device_info *device, int32_t blocks);

int32_t ampere_shared_bytes(const plan_task *task, const int32_t *s);

int32_t ampere_sums_of_a_thread(const int32_t *s);

/* How many warps an SM has the registers for, without spills; 0 if one has too many sums. */
int32_t ampere_warps_per_sm(const matmul_problem *problem, const int32_t *s);

/* How many blocks an SM has the shared memory and the registers for. */
int32_t ampere_blocks_per_sm(const plan_task *task, const int32_t *s);

/* The rules that tie settings to one another, to the problem and to the device. */
lathe_status ampere_check_settings(const plan_task *task, const int32_t *s);
