/* What pool.c, which keeps and frees blocks, shares with pool_allocate.c, which chooses them. All
 * but pool_free_blocks() need the device's `pool_lock`. */
#pragma once

#include "core/memory/block.h"
#include "core/memory/pool.h"

#define MIB ((uint64_t)1 << 20)

enum { POOL_GRANULE = 256 };

/* The device owns the struct, and keeps that of a released pool until its memory has gone. */
struct lathe_pool {
    lathe_device *device;
    size_t references; /* the callers', each with one to the device */
    bool built_in, pinned;
    lathe_pool_stats stats;
    uint64_t demand, peak_demand; /* the sizes of the live buffers, in whole granules */
    size_t block_count;
    idle_blocks idle;

    bool met_threshold;   /* the release threshold has cost it a block */
    uint64_t shed_powers; /* a bit for each power of two of the sizes that made way for others */
    bool missed_shed;     /* one of those sizes was wanted again */

    /* A threshold that the program has not chosen rises by what it makes the pool fetch again. */
    uint64_t first_threshold; /* 0 if the threshold is fixed */
    uint64_t returned_bytes, returned_powers;

    bool has_surplus; /* it is in the device's list of pools to trim */
    list_link in_device, in_surplus;
};

static inline unsigned power_of(size_t size) {
    return 63 - (unsigned)__builtin_clzll(size);
}

/* A block's `destroy`, which makes it idle. It takes the lock itself. */
void pool_return_block(resource *released);

/* Moves an idle block that has finished to `doomed`. */
void pool_evict(block *idle, list *doomed);

/* The same for the oldest finished blocks, until `keep_bytes` are idle or `patience` busy ones have
 * been met. Returns what is left of the patience. */
size_t pool_evict_oldest(lathe_pool *pool, uint64_t keep_bytes, size_t patience, list *doomed);

/* Hands evicted blocks back to the driver, which may wait for the device. */
void pool_free_blocks(lathe_device *device, const list *doomed);
