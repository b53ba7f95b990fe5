/* An executable is one resource that stands for all that its nodes use, so a launch costs the same
 * however many there are. */
#pragma once

#include "core/graph/batch_cache.h"

/* What an executable knows of a node, beside its recording. */
typedef struct node_state {
    bool loads_early; /* no update changes it */
    size_t use_capacity;
    size_t earlier_event; /* for a timing event: the one before, like `last_event` */
} node_state;

struct lathe_executable {
    resource resource;
    uint32_t serial;

    pthread_mutex_t lock; /* for launches and updates */
    /* Each node's `uses` is a block of its own, and `after` another, with its first name behind. */
    recording recorded;
    lowering *largest; /* at the largest batch, which is the only one if no node follows it */
    batch_cache batches;
    uint64_t freeze_epoch; /* the device's, when every node was last found fit to run */
    size_t remote_uses;
    uint64_t observed_launches;
    size_t last_event; /* the last node that is a timing event, counted from 1 */
    node_state states[];
};

static inline bool has_early_use(const command_use *uses, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (uses[i].access == ACCESS_EARLY)
            return true;
    return false;
}

/* All that can fail in giving a node other uses. */
lathe_status executable_prepare_uses(lathe_executable *executable, size_t index,
                                     const command_use *uses, size_t count);

/* The caller holds every new resource, so none of them can die on the way. */
void executable_commit_uses(lathe_executable *executable, size_t index, const command_use *uses,
                            size_t count);
