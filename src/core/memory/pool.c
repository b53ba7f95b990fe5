/* Pools as objects, and the ways by which their memory goes back to the driver. */
#include "base/sized.h"
#include "core/memory/pool_state.h"
#include "core/stream/collect.h"
#include "core/stream/timeline.h"

#include <stdlib.h>

/* What one call spends on things that turn out to be busy. The next goes on with the others. */
enum { BUSY_BLOCKS_PASSED = 64, BUSY_STREAMS_POLLED = 32 };

enum { DEVICE_THRESHOLD = 256 << 20, PINNED_THRESHOLD = 64 << 20 };

/* The static functions from here to trim_listed() need the lock. */

static bool is_abandoned(const lathe_pool *pool) {
    return !pool->built_in && !pool->references;
}

static uint64_t bytes_to_keep(const lathe_pool *pool) {
    return is_abandoned(pool) ? 0 : pool->stats.release_threshold;
}

static void note_surplus(lathe_pool *pool) {
    if (!pool->has_surplus && pool->idle.bytes > bytes_to_keep(pool)) {
        pool->has_surplus = true;
        list_append(&pool->device->surplus_pools, &pool->in_surplus);
    }
}

static void free_pool(lathe_pool *pool) {
    list_remove(&pool->device->pools, &pool->in_device);
    free(pool->idle.bins);
    free(pool);
}

/* After a change: puts the pool last among those to trim if it is one, or frees it if it is over.
 */
static void review(lathe_pool *pool) {
    if (pool->has_surplus)
        list_remove(&pool->device->surplus_pools, &pool->in_surplus);
    pool->has_surplus = false;
    if (is_abandoned(pool) && !pool->block_count)
        free_pool(pool);
    else
        note_surplus(pool);
}

static void note_busy_streams(const resource *released) {
    FOR_EACH_STAMP (const stamp, it, released) {
        lathe_stream *stream = it->stream;
        const uint64_t used = it->used;
        if (used <= stream->last_pooled_use)
            continue;
        stream->last_pooled_use = used;
        if (!stream_is_in(stream, STREAMS_POOLED))
            stream_join(stream, STREAMS_POOLED);
    }
}

void pool_evict(block *idle, list *doomed) {
    lathe_pool *pool = idle->pool;
    idle_remove(&pool->idle, NULL, idle);
    pool->block_count--;
    pool->stats.reserved_bytes -= idle->memory.capacity;
    pool->device->reserved_bytes -= pool->pinned ? 0 : idle->memory.capacity;
    list_append(doomed, &idle->by_age);
}

size_t pool_evict_oldest(lathe_pool *pool, uint64_t keep_bytes, size_t patience, list *doomed) {
    for (list_link *link = pool->idle.by_age.first, *next;
         link && patience && pool->idle.bytes > keep_bytes; link = next) {
        next = link->next;
        block *idle = CONTAINER_OF(link, block, by_age);
        if (resource_busy_on(&idle->memory.resource, NULL))
            patience--;
        else
            pool_evict(idle, doomed);
    }
    return patience;
}

static void trim_all(lathe_device *device, list *doomed) {
    for (list_link *link = device->pools.first, *next; link; link = next) {
        next = link->next;
        lathe_pool *pool = CONTAINER_OF(link, lathe_pool, in_device);
        pool_evict_oldest(pool, 0, SIZE_MAX, doomed);
        review(pool);
    }
}

/* For the blocks that the threshold has just added to `doomed`, behind `earlier`. */
static void note_returned(lathe_pool *pool, const list *doomed, const list_link *earlier) {
    for (list_link *link = doomed->last; link != earlier; link = link->previous) {
        const size_t capacity = CONTAINER_OF(link, block, by_age)->memory.capacity;
        pool->met_threshold = true;
        pool->returned_bytes += capacity;
        pool->returned_powers |= (uint64_t)1 << power_of(capacity);
    }
}

static void restore_threshold(lathe_pool *pool) {
    if (!pool->first_threshold)
        return;
    pool->stats.release_threshold = pool->first_threshold;
    pool->returned_bytes = pool->returned_powers = 0;
    note_surplus(pool);
}

static void trim_listed(lathe_device *device, list *doomed) {
    size_t patience = BUSY_BLOCKS_PASSED;
    list_link *link = device->surplus_pools.first;
    for (size_t left = device->surplus_pools.count; link && left && patience; left--) {
        lathe_pool *pool = CONTAINER_OF(link, lathe_pool, in_surplus);
        link = link->next;
        const list_link *earlier = doomed->last;
        patience = pool_evict_oldest(pool, bytes_to_keep(pool), patience, doomed);
        note_returned(pool, doomed, earlier);
        review(pool);
    }
}

void pool_return_block(resource *released) {
    block *idle = CONTAINER_OF(released, block, memory.resource);
    lathe_pool *pool = idle->pool;
    pthread_mutex_t *lock = &pool->device->pool_lock;
    pthread_mutex_lock(lock);
    idle_add(&pool->idle, idle);
    pool->stats.used_bytes -= idle->size;
    pool->demand -= ROUND_UP(idle->size, POOL_GRANULE);
    note_surplus(pool);
    note_busy_streams(released);
    pthread_mutex_unlock(lock);
}

void pool_free_blocks(lathe_device *device, const list *doomed) {
    error_mute();
    for (list_link *link = doomed->first, *next; link; link = next) {
        next = link->next;
        block *idle = CONTAINER_OF(link, block, by_age);
        allocation *memory = &idle->memory;
        if (memory->host)
            device->backend->pinned_free(device->handle,
                                         (backend_pinned){memory->host, memory->handle});
        else
            device->backend->memory_free(device->handle, memory->handle);
        resource_drop_stamps(&memory->resource);
        free(idle);
    }
    error_unmute();
}

void pools_trim(lathe_device *device, trim_goal goal) {
    pthread_mutex_lock(&device->pool_lock);
    const bool wanted = goal == TRIM_ALL || device->surplus_pools.count;
    pthread_mutex_unlock(&device->pool_lock);
    if (!wanted || device_has_foreign_capture(device))
        return;
    list doomed = {0};
    pthread_mutex_lock(&device->pool_lock);
    (goal == TRIM_ALL ? trim_all : trim_listed)(device, &doomed);
    pthread_mutex_unlock(&device->pool_lock);
    pool_free_blocks(device, &doomed);
}

uint64_t pools_reserved_bytes(lathe_device *device) {
    pthread_mutex_lock(&device->pool_lock);
    const uint64_t bytes = device->reserved_bytes;
    pthread_mutex_unlock(&device->pool_lock);
    return bytes;
}

/* Whether the stream has finished with every idle block. */
static bool poll_pooled(lathe_stream *stream) {
    timeline_poll(stream);
    pthread_mutex_lock(&stream->device->pool_lock);
    const bool finished = stream_has_passed(stream, stream->last_pooled_use);
    if (finished)
        stream_leave(stream, STREAMS_POOLED);
    pthread_mutex_unlock(&stream->device->pool_lock);
    return finished;
}

void pools_catch_up(lathe_device *device) {
    streams_visit(device, STREAMS_POOLED, BUSY_STREAMS_POLLED, poll_pooled);
    foreign_capture_collect();
    device_collect(device);
}

static lathe_pool *add_pool(lathe_device *device, uint64_t release_threshold, bool built_in) {
    lathe_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->device = device;
    pool->built_in = built_in;
    pool->references = !built_in;
    pool->stats.release_threshold = release_threshold;
    pthread_mutex_lock(&device->pool_lock);
    list_append(&device->pools, &pool->in_device);
    pthread_mutex_unlock(&device->pool_lock);
    return pool;
}

lathe_status pools_open(lathe_device *device) {
    device->default_pool = add_pool(device, DEVICE_THRESHOLD, true);
    device->pinned_pool = add_pool(device, PINNED_THRESHOLD, true);
    device->scratch_pool = add_pool(device, 0, true);
    device->reserve_pool = add_pool(device, 0, true);
    if (!device->default_pool || !device->pinned_pool || !device->scratch_pool ||
        !device->reserve_pool)
        return FAIL_NO_HOST_MEMORY();
    device->default_pool->first_threshold = DEVICE_THRESHOLD;
    device->pinned_pool->first_threshold = PINNED_THRESHOLD;
    device->pinned_pool->pinned = true;
    return LATHE_OK;
}

void pools_close(lathe_device *device) {
    for (list_link *link = device->pools.first, *next; link; link = next) {
        next = link->next;
        lathe_pool *pool = CONTAINER_OF(link, lathe_pool, in_device);
        pool_free_blocks(device, &pool->idle.by_age);
        free_pool(pool);
    }
}

lathe_device *lathe_pool_device(const lathe_pool *pool) {
    return pool ? pool->device : NULL;
}

lathe_pool *lathe_device_pool(lathe_device *device) {
    return device ? device->default_pool : NULL;
}

lathe_status lathe_pool_create(lathe_device *device, uint64_t release_threshold,
                               lathe_pool **pool) {
    REQUIRE_OUTPUT(pool);
    REQUIRE(device);
    TRY(device_check(device, __func__));
    *pool = add_pool(device, release_threshold, false);
    if (!*pool)
        return FAIL_NO_HOST_MEMORY();
    device_retain(device);
    return LATHE_OK;
}

lathe_pool *lathe_pool_retain(lathe_pool *pool) {
    if (!pool || is_forked_child())
        return pool;
    pthread_mutex_lock(&device_retain(pool->device)->pool_lock);
    pool->references++;
    pthread_mutex_unlock(&pool->device->pool_lock);
    return pool;
}

void lathe_pool_release(lathe_pool *pool) {
    if (!pool || is_forked_child())
        return;
    lathe_device *device = pool->device;
    pthread_mutex_lock(&device->pool_lock);
    pool->references--;
    review(pool);
    pthread_mutex_unlock(&device->pool_lock);
    device_release(device);
}

lathe_status lathe_pool_set_release_threshold(lathe_pool *pool, uint64_t bytes) {
    REQUIRE(pool);
    TRY(fork_check(__func__));
    pthread_mutex_lock(&pool->device->pool_lock);
    pool->stats.release_threshold = bytes;
    pool->first_threshold = 0;
    pool->met_threshold = false;
    note_surplus(pool);
    pthread_mutex_unlock(&pool->device->pool_lock);
    return LATHE_OK;
}

lathe_status lathe_pool_trim(lathe_pool *pool, uint64_t keep_bytes) {
    REQUIRE(pool);
    lathe_device *device = pool->device;
    TRY(device_check(device, __func__));
    if (device_has_foreign_capture(device))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: freeing memory could end the caller's own capture; trim after it",
                    __func__);
    /* Finished objects may bring blocks back, whose streams are then polled too. */
    foreign_capture_collect();
    device_collect_all(device);
    streams_visit(device, STREAMS_POOLED, SIZE_MAX, poll_pooled);
    list doomed = {0};
    pthread_mutex_lock(&device->pool_lock);
    restore_threshold(pool);
    pool_evict_oldest(pool, keep_bytes, SIZE_MAX, &doomed);
    /* The program has no handle on the pinned pool. */
    if (pool == device->default_pool) {
        restore_threshold(device->pinned_pool);
        pool_evict_oldest(device->pinned_pool, PINNED_THRESHOLD, SIZE_MAX, &doomed);
    }
    pthread_mutex_unlock(&device->pool_lock);
    pool_free_blocks(device, &doomed);
    return LATHE_OK;
}

lathe_status lathe_pool_get_stats(lathe_pool *pool, lathe_pool_stats *stats) {
    REQUIRE(pool);
    TRY(fork_check(__func__));
    pthread_mutex_lock(&pool->device->pool_lock);
    const lathe_pool_stats now = pool->stats;
    pthread_mutex_unlock(&pool->device->pool_lock);
    return SIZED_WRITE(stats, &now);
}
