/* Attention as an operator (plan/operator.h): what its families see of it.
 *
 * A source gets a define for each field in operator.c, and kernels/portable/attention/batch.h
 * builds on them. */
#pragma once

#include "plan/family.h"

#include <lathe/attention.h>

#include "attention/layout.h"

typedef struct attention_problem {
    int32_t heads, kv_heads, head_size;
    int32_t page_size; /* 0 if a sequence has one page, of `context` slots */
    int32_t window;    /* 0 if there is none */
    int32_t rotary_size;
    int64_t ldq, ldk, ldv, ldo;
    int64_t page_stride, head_stride, token_stride;
    lathe_dtype dtype;
    lathe_rotary rotary;
    bool causal; /* always, unless it is ragged */
    bool ragged, append, qk_norm, sinks, fp8_cache, capped;

    /* Kernels are not compiled for the rest, which they get as arguments. */
    int32_t sequences; /* the most in a run */
    int32_t context, pages, table_stride;
    float scale, soft_cap, epsilon;
} attention_problem;

/* The problem's fields, for a family's `supports`. */
enum {
    ATTENTION_HEADS,
    ATTENTION_KV_HEADS,
    ATTENTION_HEAD_SIZE,
    ATTENTION_PAGE_SIZE,
    ATTENTION_WINDOW,
    ATTENTION_ROTARY_SIZE,
    ATTENTION_LDQ,
    ATTENTION_LDK,
    ATTENTION_LDV,
    ATTENTION_LDO,
    ATTENTION_PAGE_STRIDE,
    ATTENTION_HEAD_STRIDE,
    ATTENTION_TOKEN_STRIDE,
    ATTENTION_DTYPE,
    ATTENTION_ROTARY,
    ATTENTION_CAUSAL,
    ATTENTION_RAGGED,
    ATTENTION_APPEND,
    ATTENTION_QK_NORM,
    ATTENTION_SINKS,
    ATTENTION_FP8_CACHE,
    ATTENTION_CAPPED,
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a designator. */
#define ATTENTION_IN_HALVES [ATTENTION_DTYPE] = SUPPORTS(LATHE_F16) | SUPPORTS(LATHE_BF16)

/* What the prologue does, for every family that does not skip it. */
#define ATTENTION_ANY_PREPARATION                                                                  \
    [ATTENTION_ROTARY] = SUPPORTS(LATHE_ROTARY_NONE) | SUPPORTS(LATHE_ROTARY_HALVES) |             \
                         SUPPORTS(LATHE_ROTARY_ADJACENT),                                          \
    [ATTENTION_APPEND] = SUPPORTS_EITHER, [ATTENTION_QK_NORM] = SUPPORTS_EITHER

#define ATTENTION_ANY_SOFTMAX                                                                      \
    [ATTENTION_WINDOW] = SUPPORTS_ANY, [ATTENTION_CAUSAL] = SUPPORTS_EITHER,                       \
    [ATTENTION_SINKS] = SUPPORTS_EITHER, [ATTENTION_CAPPED] = SUPPORTS_EITHER

/* Operands that are not in use have a NULL handle. */
typedef struct attention_call {
#define MEMBER(name, type) op_memory name;
    ATTENTION_OPERANDS(MEMBER)
#undef MEMBER
    int64_t m;
    int64_t sequences;      /* of a ragged batch */
    float k_scale, v_scale; /* 1 unless the cache is fp8 */
} attention_call;

extern const operator_spec attention_spec;

/* In order of preference; ends with NULL. */
extern const plan_family *const attention_families[];

/* Norms and rotates Q into the workspace, where the family then finds it, and appends. */
extern const prologue_spec attention_preparation;

static inline plan_task attention_task(const lathe_device_info *device,
                                       const attention_problem *problem, plan_band band) {
    return (plan_task){&attention_spec, device, problem, band};
}

static inline bool changes_q(const attention_problem *problem) {
    return problem->rotary || problem->qk_norm;
}

/* From token to token of Q, as a family sees it behind the prologue. */
static inline int64_t prepared_ldq(const attention_problem *problem) {
    return changes_q(problem) ? (int64_t)problem->heads * problem->head_size : problem->ldq;
}

static inline size_t cache_element_size(const attention_problem *problem) {
    return problem->fp8_cache ? 1 : lathe_dtype_size(problem->dtype);
}

static inline int32_t page_slots(const attention_problem *problem) {
    return problem->page_size ? problem->page_size : problem->context;
}

/* How many packs (layout.h) a token's heads make. */
static inline int32_t pack_count(const attention_problem *problem) {
    return problem->kv_heads * PACKS_OF(problem->heads / problem->kv_heads);
}

/* Appends what a kernel takes as OPERAND_PARAMETERS (batch.h). */
void encode_attention_operands(encoding *out, const plan_task *task, const attention_call *call);
