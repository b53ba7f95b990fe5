/* The launches of the family mma-decode, which ragged batches use too (short_sequences.h). */
#pragma once

#include "ops/attention/attention.h"

enum {
    DECODE_WARPS,
    DECODE_STAGES,
    DECODE_CLUSTER,
    DECODE_BLOCKS,
    DECODE_AHEAD,
    DECODE_LEAD,
    DECODE_SETTINGS,
};

/* Its two programs take the last slots. */
enum { DECODE_FIRST_SLOT = PLAN_MAX_PROGRAMS - 2 };

/* The keys in a tile of kernels/cuda/attention/tiles.cuh, and its size with their values. */
enum { TILE_KEYS = 16 };
int32_t tile_bytes(const attention_problem *problem);

/* Whether the mma kernels can run a task at all. */
lathe_status mma_check(const plan_task *task);

/* Whether the batch's tiles can be counted in 31 bits, as balancing them needs. */
bool can_balance(const plan_task *task);

plan_settings balanced_settings(const plan_task *task);

lathe_status decode_sources(const plan_task *task, const int32_t *settings, source_sink *sink);
size_t decode_workspace(const plan_task *task, const int32_t *settings);
void decode_encode(const plan_kernel *kernel, const int32_t *settings, const attention_call *call,
                   encoding *out);
