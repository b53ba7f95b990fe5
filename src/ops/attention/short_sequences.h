/* How a ragged batch is shared on CUDA. A prefill kernel gives each block many tokens, and would be
 * slow on a sequence that has one. So those go to the balanced decoding kernel, in launches ahead
 * of its own. For tasks that pass mma_check() (decode.h). */
#pragma once

#include "ops/attention/decode.h"

/* The prefill kernel skips the sequences that have fewer. With 1 the rest of these do nothing. */
static inline int32_t least_prefill_tokens(const plan_task *task) {
    const attention_problem *problem = task->problem;
    return problem->sequences > 1 && can_balance(task) ? 2 : 1;
}

/* They take the slots from DECODE_FIRST_SLOT on. */
static inline lathe_status short_sequences_sources(const plan_task *task, source_sink *sink) {
    const plan_settings settings = balanced_settings(task);
    return least_prefill_tokens(task) > 1 ? decode_sources(task, settings.values, sink) : LATHE_OK;
}

static inline size_t short_sequences_workspace(const plan_task *task) {
    const plan_settings settings = balanced_settings(task);
    return least_prefill_tokens(task) > 1 ? decode_workspace(task, settings.values) : 0;
}

static inline void short_sequences_encode(const plan_kernel *kernel, const attention_call *call,
                                          encoding *out) {
    const plan_settings settings = balanced_settings(&kernel->task);
    if (least_prefill_tokens(&kernel->task) > 1)
        decode_encode(kernel, settings.values, call, out);
}
