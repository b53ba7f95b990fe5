/* Ways to share rows among groups, from the even to the malformed. */
#pragma once

#include "support/harness.h"

typedef enum routing_kind {
    ROUTING_UNIFORM,
    ROUTING_SKEWED, /* most go to two groups */
    ROUTING_ONE_GROUP,
    ROUTING_EMPTY,
    ROUTING_OUT_OF_RANGE, /* some are negative, and some too large */
    ROUTING_KINDS
} routing_kind;

extern const char *const routing_names[ROUTING_KINDS];

/* A group's number for each of `count` rows. In the last two kinds, some or all name none. */
void draw_group_numbers(uint64_t *seed, routing_kind kind, int64_t groups, int64_t count,
                        int32_t *numbers);

/* A count for each group. Sets `numbers` to the group that each row then has, or -1. */
void draw_counts(uint64_t *seed, routing_kind kind, int64_t groups, int64_t rows, int32_t *counts,
                 int32_t *numbers);
