/* Pools, for every backend. A released block goes back at once with its stamps, and they decide who
 * may take it next. */
#pragma once

#include "core/memory/buffer.h"

/* The device's own pools. Closing frees all, and takes a device whose opening failed. */
lathe_status pools_open(lathe_device *device);
void pools_close(lathe_device *device);

/* Frees idle blocks that no stream is using. Never fails. */
typedef enum trim_goal { TRIM_TO_THRESHOLD, TRIM_ALL } trim_goal;
void pools_trim(lathe_device *device, trim_goal goal);

/* Learns which idle blocks have finished, and brings back those that finished objects held. */
void pools_catch_up(lathe_device *device);

/* What all pools hold of the device's memory. */
uint64_t pools_reserved_bytes(lathe_device *device);

typedef struct pool_request {
    size_t size;
    /* A block that only this stream is using will do. NULL asks for one that none is. */
    const lathe_stream *stream;
    /* Rather than grow without end, take a much larger block or a busy one, whose first use is then
     * ordered after the last. A new block may have room to grow into. */
    bool flexible;
} pool_request;

/* Out of memory comes only after device_reclaim() and a retry. Hold no stream's lock. */
lathe_status pool_allocate(lathe_pool *pool, pool_request request, allocation **memory);
