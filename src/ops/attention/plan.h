/* Between attention's public structs and src/plan. */
#pragma once

#include "ops/attention/attention.h"
#include "plan/run.h"

/* A lathe_attention is an operator_plan. */
static inline operator_plan *attention_plan(const lathe_attention *handle) {
    return (operator_plan *)handle;
}

/* Checks a description, and gives its problem and its range of M. */
lathe_status attention_read_problem(const lathe_attention_desc *desc, attention_problem *problem,
                                    plan_band *range);

/* The same for a device, with the pin. The request points to `problem`. */
lathe_status attention_read_request(lathe_device *device, const lathe_attention_desc *desc,
                                    attention_problem *problem, plan_request *request);

enum { CACHE_AXES = 3 };

typedef struct cache_axis {
    const char *name; /* of its stride */
    int64_t count, stride;
} cache_axis;

/* Slots, heads and pages, the one with the shortest stride first. */
void cache_axes(const attention_problem *problem, cache_axis axes[CACHE_AXES]);

operand_shape cache_shape(const attention_problem *problem);

/* A shape for each of the operator's operands. */
enum { ATTENTION_OPERAND_COUNT = 15 };
void attention_shapes(const attention_problem *problem, int64_t m, int64_t sequences,
                      operand_shape shapes[ATTENTION_OPERAND_COUNT]);
