/* Which block serves a request. A pool with room to spare takes only a close fit, and otherwise
 * grows, since the unused end of a live block is the one thing that it cannot give back. A crowded
 * pool takes a loose fit too, and trades a block that is too small for a larger one. Growing and
 * trading both raise what it reserves, so a workload that repeats comes to need neither. */
#include "core/memory/pool_state.h"
#include "core/memory/reclaim.h"
#include "core/stream/collect.h"
#include "core/stream/timeline.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    STEP_BITS = 3,        /* small sizes are rounded to eight steps in each power of two */
    EXACT_FROM = 1 << 20, /* from here on, only to a granule */
    LOOSE_FIT = 4,        /* the most times that a block is larger than its buffer */
    /* Searches give up, which keeps their cost flat. */
    BINS_SEARCHED = 16,
    BLOCKS_SEARCHED = 8,
    BUSY_BLOCKS_PASSED = 64,
    /* With so many busy blocks of one size, or so many bytes beyond twice the peak, a request
     * queues behind a busy block. */
    BACKLOG_BLOCKS = 256,
    BACKLOG_BYTES = 32 << 20,
};

static size_t rounded(size_t size) {
    const unsigned power = power_of((size - 1) | POOL_GRANULE << STEP_BITS);
    const size_t step = size < EXACT_FROM ? (size_t)1 << (power - STEP_BITS) : POOL_GRANULE;
    return (size + step - 1) & ~(step - 1);
}

static uint64_t short_of(uint64_t limit, uint64_t bytes) {
    return limit - MIN(bytes, limit);
}

/* The functions from here to reuse() need the lock. */

static uint64_t peak_with(const lathe_pool *pool, size_t size) {
    return MAX(pool->peak_demand, pool->demand + ROUND_UP(size, POOL_GRANULE));
}

static bool is_crowded(const lathe_pool *pool, size_t size) {
    return pool->met_threshold ||
           pool->stats.reserved_bytes + size > peak_with(pool, size) / 2 * 3 + MIB;
}

/* How many more bytes may lie unused at the ends of live blocks. */
static uint64_t waste_allowed(const lathe_pool *pool, size_t size) {
    const uint64_t live = pool->stats.reserved_bytes - pool->idle.bytes;
    return short_of(MIN(2 * peak_with(pool, size), pool->device->info->memory_bytes / 16),
                    short_of(live, pool->demand));
}

static bool fits(const lathe_pool *pool, pool_request request, size_t capacity) {
    const size_t size = request.size, spare = capacity - size;
    return capacity <= rounded(size + size / 8) ||
           (request.flexible && capacity / LOOSE_FIT <= size && is_crowded(pool, size) &&
            spare <= waste_allowed(pool, size));
}

static block *search(list_link *link, bool backwards, const lathe_stream *stream) {
    for (int i = 0; link && i < BLOCKS_SEARCHED; i++) {
        block *idle = CONTAINER_OF(link, block, in_bin);
        if (!resource_busy_on(&idle->memory.resource, stream))
            return idle;
        link = backwards ? link->previous : link->next;
    }
    return NULL;
}

/* The newest blocks are likely this stream's own, and the oldest are likely finished. */
static block *search_bin(const bin *in, const lathe_stream *stream) {
    block *found = search(in->blocks.last, true, stream);
    return found || in->blocks.count <= BLOCKS_SEARCHED ? found
                                                        : search(in->blocks.first, false, stream);
}

static block *oldest_in(const bin *in) {
    return CONTAINER_OF(in->blocks.first, block, in_bin);
}

/* The rest of the limit is kept for requests that no idle block fits. */
static bool is_backlog(const lathe_pool *pool, const bin *busy, size_t size) {
    return busy->blocks.count >= BACKLOG_BLOCKS ||
           pool->stats.reserved_bytes + size > 2 * peak_with(pool, size) + BACKLOG_BYTES;
}

static block *take(lathe_pool *pool, pool_request request, bool may_queue) {
    bin *best = idle_smallest_from(&pool->idle, request.size), *from = best;
    if (!best || !fits(pool, request, best->capacity))
        return NULL;
    block *found = search_bin(best, request.stream);
    for (int i = 1; !found && i < BINS_SEARCHED; i++) {
        from = idle_smallest_from(&pool->idle, from->capacity + 1);
        if (!from || !fits(pool, request, from->capacity))
            break;
        found = search_bin(from, request.stream);
    }
    if (!found && may_queue && is_backlog(pool, best, request.size)) {
        from = best;
        found = oldest_in(best);
    }
    if (found)
        idle_remove(&pool->idle, from, found);
    return found;
}

static void count_use(block *taken, size_t size) {
    lathe_pool *pool = taken->pool;
    taken->size = size;
    pool->stats.allocations++;
    pool->stats.used_bytes += size;
    pool->stats.peak_used_bytes = MAX(pool->stats.peak_used_bytes, pool->stats.used_bytes);
    pool->demand += ROUND_UP(size, POOL_GRANULE);
    pool->peak_demand = MAX(pool->peak_demand, pool->demand);
}

/* A pool keeps to twice its peak, until that proves too little for a workload that repeats. */
static void shed(lathe_pool *pool, size_t size, uint64_t peak, list *doomed) {
    pool->missed_shed |= pool->shed_powers >> power_of(rounded(size)) & 1;
    const uint64_t ceiling = pool->missed_shed ? 4 * peak + BACKLOG_BYTES : 2 * peak + MIB;
    const uint64_t live = pool->stats.reserved_bytes - pool->idle.bytes + rounded(size);
    const list_link *traded = doomed->last;
    pool_evict_oldest(pool, short_of(ceiling, live), BUSY_BLOCKS_PASSED, doomed);
    for (list_link *link = doomed->last; link != traded; link = link->previous)
        pool->shed_powers |= (uint64_t)1
                             << power_of(CONTAINER_OF(link, block, by_age)->memory.capacity);
}

/* An idle block that is a little too small shows that sizes may be creeping up. Outgrown blocks
 * that are busy cannot be freed, so once they pile up, each is followed by one twice as large. */
static size_t trade_in(lathe_pool *pool, size_t size, list *doomed) {
    const bin *below = idle_largest_below(&pool->idle, size);
    if (!below || below->capacity < size / 2)
        return 0;
    const size_t headroom = below->capacity >= size - size / 4 ? size / 8 : 0;
    if (!is_crowded(pool, size) || !oldest_in(below)->has_headroom)
        return headroom;
    block *finished = search_bin(below, NULL);
    if (finished) {
        pool_evict(finished, doomed);
        return headroom;
    }
    const bool piled_up = pool->stats.reserved_bytes + size > 2 * peak_with(pool, size) + MIB;
    return piled_up ? size : headroom;
}

static block *reuse(lathe_pool *pool, pool_request request, bool may_queue) {
    pthread_mutex_lock(&pool->device->pool_lock);
    block *found = take(pool, request, may_queue);
    if (found)
        count_use(found, request.size);
    pthread_mutex_unlock(&pool->device->pool_lock);
    if (found)
        resource_revive(&found->memory.resource);
    return found;
}

/* Frees what makes way for a new block, and returns how many bytes that gets to grow into. */
static size_t make_way(lathe_pool *pool, size_t size) {
    list doomed = {0};
    pthread_mutex_lock(&pool->device->pool_lock);
    const size_t wanted = trade_in(pool, size, &doomed);
    const size_t headroom = MIN(wanted, waste_allowed(pool, size));
    shed(pool, size + headroom, peak_with(pool, size), &doomed);
    pthread_mutex_unlock(&pool->device->pool_lock);
    pool_free_blocks(pool->device, &doomed);
    return headroom;
}

static uint64_t largest_buffer(const lathe_pool *pool) {
    return pool->pinned ? PTRDIFF_MAX : pool->device->info->max_buffer_bytes;
}

static lathe_status ask_driver(const lathe_pool *pool, size_t size, allocation *memory) {
    lathe_device *device = pool->device;
    memory->capacity = MIN(rounded(size), largest_buffer(pool));
    if (!pool->pinned)
        return device->backend->memory_allocate(device->handle, memory->capacity, &memory->handle);
    backend_pinned pinned;
    TRY(device->backend->pinned_allocate(device->handle, memory->capacity, &pinned));
    memory->host = pinned.host;
    memory->handle = pinned.handle;
    return LATHE_OK;
}

static lathe_status allocate(lathe_pool *pool, size_t size, size_t headroom, allocation *memory) {
    lathe_device *device = pool->device;
    lathe_status status = ask_driver(pool, size + headroom, memory);
    if (status == LATHE_ERROR_OUT_OF_MEMORY) {
        device_reclaim(device);
        status = ask_driver(pool, size, memory);
    }
    if (status != LATHE_OK)
        error_set("cannot allocate %zu bytes of %s memory on %s, where Lathe holds %" PRIu64
                  " of %" PRIu64 " MiB: %s",
                  size, pool->pinned ? "pinned host" : "device", device->info->selector,
                  pools_reserved_bytes(device) / MIB, device->info->memory_bytes / MIB,
                  lathe_last_error());
    return device_note(device, status);
}

/* Needs the lock, like the next. */
static void raise_threshold_if_missed(lathe_pool *pool, size_t capacity) {
    if (!pool->first_threshold || !(pool->returned_powers >> power_of(capacity) & 1))
        return;
    const uint64_t missed = MIN(pool->returned_bytes, capacity);
    pool->returned_bytes -= missed;
    pool->stats.release_threshold += missed;
}

static lathe_status enrol(block *fresh, size_t size) {
    lathe_pool *pool = fresh->pool;
    TRY(idle_reserve(&pool->idle, pool->block_count + 1));
    pool->block_count++;
    lathe_pool_stats *stats = &pool->stats;
    stats->driver_allocations++;
    stats->reserved_bytes += fresh->memory.capacity;
    stats->peak_reserved_bytes = MAX(stats->peak_reserved_bytes, stats->reserved_bytes);
    pool->device->reserved_bytes += pool->pinned ? 0 : fresh->memory.capacity;
    count_use(fresh, size);
    raise_threshold_if_missed(pool, fresh->memory.capacity);
    return LATHE_OK;
}

static lathe_status grow(lathe_pool *pool, size_t size, size_t headroom, block **result) {
    lathe_device *device = pool->device;
    block *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return FAIL_NO_HOST_MEMORY();
    fresh->pool = pool;
    fresh->has_headroom = headroom;
    lathe_status status = allocate(pool, size, headroom, &fresh->memory);
    if (status != LATHE_OK) {
        free(fresh);
        return status;
    }
    pthread_mutex_lock(&device->pool_lock);
    status = enrol(fresh, size);
    pthread_mutex_unlock(&device->pool_lock);
    if (status != LATHE_OK) {
        list doomed = {0};
        list_append(&doomed, &fresh->by_age);
        pool_free_blocks(device, &doomed);
        return status;
    }
    resource_init(&fresh->memory.resource, device, pool_return_block);
    fresh->memory.resource.recycled = true;
    *result = fresh;
    return LATHE_OK;
}

/* In the caller's own capture, nothing may be freed and no stream put behind another. */
static lathe_status serve_slowly(lathe_pool *pool, pool_request request, block **found) {
    lathe_device *device = pool->device;
    pools_catch_up(device);
    const bool flexible = request.flexible && !device_has_foreign_capture(device);
    *found = reuse(pool, request, flexible);
    if (*found)
        return LATHE_OK;
    const size_t headroom = flexible ? make_way(pool, request.size) : 0;
    pools_trim(device, TRIM_TO_THRESHOLD);
    return grow(pool, request.size, headroom, found);
}

lathe_status pool_allocate(lathe_pool *pool, pool_request request, allocation **memory) {
    if (request.size > largest_buffer(pool))
        return FAIL(LATHE_ERROR_OUT_OF_MEMORY,
                    "cannot allocate %zu bytes on %s, whose largest buffer is %" PRIu64 " bytes",
                    request.size, pool->device->info->selector, largest_buffer(pool));
    block *found = reuse(pool, request, false);
    if (!found)
        TRY(serve_slowly(pool, request, &found));
    *memory = &found->memory;
    return LATHE_OK;
}
