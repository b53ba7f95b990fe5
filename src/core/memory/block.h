/* The blocks of a pool, and the order in which the idle ones are kept. */
#pragma once

#include "base/list.h"
#include "base/util.h"
#include "core/memory/buffer.h"

/* One allocation of the driver's. It is never split, so a buffer has a native handle to itself. */
typedef struct block {
    allocation memory;
    lathe_pool *pool;
    size_t size;              /* that was asked for */
    bool has_headroom;        /* it was made larger than asked, for a size that creeps up */
    list_link in_bin, by_age; /* while idle */
} block;

/* The idle blocks of one capacity, oldest first. */
typedef struct bin {
    size_t capacity;
    list blocks;
} bin;

/* All zeros is empty. */
typedef struct idle_blocks {
    bin *bins; /* largest first; a few may be empty, since those are soon filled again */
    size_t bin_count, empty_bins, room;
    list by_age; /* oldest first */
    uint64_t bytes;
} idle_blocks;

/* Makes room for so many blocks, so that adding one cannot fail. */
lathe_status idle_reserve(idle_blocks *idle, size_t block_count);

void idle_add(idle_blocks *idle, block *released);

/* `from` is the block's bin, or NULL to have it looked up. */
void idle_remove(idle_blocks *idle, bin *from, block *taken);

/* These give a bin that is not empty, or NULL. It is valid until the next change. */
bin *idle_smallest_from(const idle_blocks *idle, size_t capacity);
bin *idle_largest_below(const idle_blocks *idle, size_t capacity);
