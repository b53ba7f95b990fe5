/* The sizes of batch that an executable takes, and its lowerings for those below the largest. */
#pragma once

#include "core/graph/lowering.h"

/* It keeps as many lowerings as hold this many steps, within the other two limits. */
enum { BATCH_MAX_STEPS = 1 << 15, BATCH_FEWEST_KEPT = 4, BATCH_MOST_KEPT = 256 };

typedef struct batch_slot {
    batch_sizes sizes; /* all 0 if the lowering is unfit to launch */
    uint64_t last_use;
    lowering *lowered;
} batch_slot;

/* All zeros is empty. */
typedef struct batch_cache {
    size_t size_count; /* 0 if no node follows the batch */
    batch_sizes least, most;
    batch_slot *slots;
    size_t count, capacity;
    uint64_t uses;
} batch_cache;

static inline bool batch_is_empty(const batch_sizes *sizes) {
    int64_t any = 0;
    for (size_t i = 0; i < LATHE_MAX_BATCH_SIZES; i++)
        any |= sizes->of[i];
    return !any;
}

/* Finds the sizes that all the nodes take. If there are none, it sets `failed_node`. */
lathe_status batch_find_range(batch_cache *cache, const recording *source, size_t *failed_node);

/* Checks a caller's sizes. */
lathe_status batch_read_sizes(const batch_cache *cache, const recording *source,
                              const int64_t *given, size_t count, batch_sizes *sizes);

/* The lowering at some sizes, which is `largest` or one that it keeps or makes. One that it drops
 * lasts until the uses of `executable` so far have ended. */
lathe_status batch_lower(batch_cache *cache, const recording *source, lowering *largest,
                         resource *executable, const batch_sizes *sizes, lowering **found);

/* Passes a node's update on to the lowerings. One that cannot take it is made again when needed. */
void batch_refresh(batch_cache *cache, const recording *source, size_t node);

void batch_free(batch_cache *cache);
