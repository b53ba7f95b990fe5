#include "core/memory/pool.h"

#include "base/list.h"
#include "base/sized.h"
#include "base/util.h"
#include "core/stream/collect.h"
#include "core/stream/timeline.h"

#include <inttypes.h>
#include <stdlib.h>

#define MIB ((uint64_t)1 << 20)

enum {
    GRANULE = 256,
    CLASS_BITS = 3, /* eight classes to each power of two, so at most an eighth is wasted */
    CLASS_COUNT = 64 << CLASS_BITS,
    /* From here on a block has the size asked for, and serves the smaller ones of its class. */
    EXACT_FROM = 1 << 20,
    /* A search gives up after so many blocks, which keeps its cost flat. */
    SEARCH_LIMIT = 8,
    TRIM_SEARCH_LIMIT = 64,
    /* A class with so many idle blocks or bytes, all busy, queues behind one instead of growing. */
    BACKLOG_BLOCKS = 256,
    BACKLOG_BYTES = 256 << 20,
};

typedef struct block {
    allocation memory;
    lathe_pool *pool;
    size_t size;                /* that was asked for */
    list_link in_class, by_age; /* while idle */
} block;

/* The device owns the struct, and keeps that of a released pool until its memory has gone. */
struct lathe_pool {
    lathe_device *device;
    size_t references; /* the callers', each with one to the device */
    bool built_in, pinned;
    lathe_pool_stats stats;
    uint64_t idle_bytes;
    list by_age; /* oldest first, like the classes */
    list classes[CLASS_COUNT];
    lathe_pool *next;
};

static size_t class_shift(size_t size) {
    return (size_t)(63 - __builtin_clzll((MAX(size, GRANULE) - 1) | GRANULE << CLASS_BITS)) -
           CLASS_BITS;
}

/* Up to 16 granules, classes are a granule apart; then the step doubles every eight. */
static list *class_of(lathe_pool *pool, size_t size) {
    const size_t shift = class_shift(size);
    return &pool->classes[(shift << CLASS_BITS) + ((size - 1) >> shift)];
}

static size_t capacity_for(const lathe_pool *pool, size_t size) {
    const size_t step = size < EXACT_FROM ? (size_t)1 << class_shift(size) : GRANULE;
    return MIN(ROUND_UP(size, step), MAX(pool->device->info->max_buffer_bytes, size));
}

static void remove_idle(block *idle) {
    lathe_pool *pool = idle->pool;
    list_remove(class_of(pool, idle->memory.capacity), &idle->in_class);
    list_remove(&pool->by_age, &idle->by_age);
    pool->idle_bytes -= idle->memory.capacity;
}

static void return_block(resource *released) {
    block *idle = CONTAINER_OF(released, block, memory.resource);
    lathe_pool *pool = idle->pool;
    pthread_mutex_t *lock = &pool->device->pool_lock;
    pthread_mutex_lock(lock);
    list_append(class_of(pool, idle->memory.capacity), &idle->in_class);
    list_append(&pool->by_age, &idle->by_age);
    pool->idle_bytes += idle->memory.capacity;
    pool->stats.used_bytes -= idle->size;
    pthread_mutex_unlock(lock);
}

static void count_use(block *taken, size_t size) {
    lathe_pool_stats *stats = &taken->pool->stats;
    taken->size = size;
    stats->allocations++;
    stats->used_bytes += size;
    stats->peak_used_bytes = MAX(stats->peak_used_bytes, stats->used_bytes);
}

static block *search(list_link *link, bool backwards, pool_request request, bool busy_too) {
    for (int i = 0; link && i < SEARCH_LIMIT; i++, link = backwards ? link->previous : link->next) {
        block *idle = CONTAINER_OF(link, block, in_class);
        if (idle->memory.capacity >= request.size &&
            (busy_too || !resource_busy_on(&idle->memory.resource, request.stream)))
            return idle;
    }
    return NULL;
}

/* The newest blocks are likely this stream's own, and the oldest are likely finished. */
static block *reuse(lathe_pool *pool, pool_request request, bool may_queue) {
    pthread_mutex_lock(&pool->device->pool_lock);
    const list *class = class_of(pool, request.size);
    block *found = search(class->last, true, request, false);
    if (!found)
        found = search(class->first, false, request, false);
    if (!found && may_queue && class->count > 1 &&
        (class->count >= BACKLOG_BLOCKS || class->count >= BACKLOG_BYTES / request.size))
        found = search(class->first, false, request, true);
    if (found) {
        remove_idle(found);
        count_use(found, request.size);
    }
    pthread_mutex_unlock(&pool->device->pool_lock);
    if (!found)
        return NULL;

    resource *revived = &found->memory.resource;
    refcount_init(&revived->references);
    device_retain(pool->device);
    atomic_store_explicit(&revived->frozen, false, memory_order_relaxed);
    FOR_EACH_STAMP (stamp, it, revived)
        atomic_store_explicit(&it->ready, it->used, memory_order_relaxed);
    return found;
}

/* Moves finished blocks to `doomed`, oldest first. Needs the lock. */
static void evict(lathe_pool *pool, uint64_t keep_bytes, size_t search_limit, list *doomed) {
    for (list_link *link = pool->by_age.first, *next; link && pool->idle_bytes > keep_bytes;
         link = next) {
        next = link->next;
        block *idle = CONTAINER_OF(link, block, by_age);
        if (!resource_busy_on(&idle->memory.resource, NULL)) {
            remove_idle(idle);
            pool->stats.reserved_bytes -= idle->memory.capacity;
            list_append(doomed, link);
        } else if (!--search_limit) {
            break;
        }
    }
}

static void free_blocks(lathe_device *device, const list *doomed) {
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

static bool is_abandoned(const lathe_pool *pool) {
    return !pool->built_in && !pool->references;
}

static uint64_t bytes_to_keep(const lathe_pool *pool, trim_goal goal) {
    return goal == TRIM_ALL || is_abandoned(pool) ? 0 : pool->stats.release_threshold;
}

static bool has_surplus(lathe_device *device, trim_goal goal) {
    bool surplus = false;
    pthread_mutex_lock(&device->pool_lock);
    for (const lathe_pool *pool = device->pools; pool && !surplus; pool = pool->next)
        surplus = pool->idle_bytes > bytes_to_keep(pool, goal);
    pthread_mutex_unlock(&device->pool_lock);
    return surplus;
}

/* Needs the lock. */
static void remove_empty_pools(lathe_device *device) {
    for (lathe_pool **link = &device->pools; *link;) {
        lathe_pool *pool = *link;
        if (is_abandoned(pool) && !pool->stats.reserved_bytes) {
            *link = pool->next;
            free(pool);
        } else {
            link = &pool->next;
        }
    }
}

void pools_trim(lathe_device *device, trim_goal goal) {
    if (!has_surplus(device, goal) || device_has_foreign_capture(device))
        return;
    list doomed = {0};
    pthread_mutex_lock(&device->pool_lock);
    for (lathe_pool *pool = device->pools; pool; pool = pool->next)
        evict(pool, bytes_to_keep(pool, goal), goal == TRIM_ALL ? SIZE_MAX : TRIM_SEARCH_LIMIT,
              &doomed);
    remove_empty_pools(device);
    pthread_mutex_unlock(&device->pool_lock);
    free_blocks(device, &doomed);
}

uint64_t pools_reserved_bytes(lathe_device *device) {
    uint64_t bytes = 0;
    pthread_mutex_lock(&device->pool_lock);
    for (const lathe_pool *pool = device->pools; pool; pool = pool->next)
        bytes += pool->pinned ? 0 : pool->stats.reserved_bytes;
    pthread_mutex_unlock(&device->pool_lock);
    return bytes;
}

static lathe_status ask_driver(const lathe_pool *pool, allocation *memory) {
    lathe_device *device = pool->device;
    if (!pool->pinned)
        return device->backend->memory_allocate(device->handle, memory->capacity, &memory->handle);
    backend_pinned pinned;
    TRY(device->backend->pinned_allocate(device->handle, memory->capacity, &pinned));
    memory->host = pinned.host;
    memory->handle = pinned.handle;
    return LATHE_OK;
}

static lathe_status grow(lathe_pool *pool, size_t size, block **result) {
    lathe_device *device = pool->device;
    block *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return FAIL_NO_HOST_MEMORY();
    fresh->pool = pool;
    fresh->memory.capacity = capacity_for(pool, size);
    lathe_status status = ask_driver(pool, &fresh->memory);
    if (status == LATHE_ERROR_OUT_OF_MEMORY) {
        device_reclaim(device);
        status = ask_driver(pool, &fresh->memory);
    }
    if (status != LATHE_OK) {
        free(fresh);
        error_set("cannot allocate %zu bytes of %s memory on %s, where Lathe holds %" PRIu64
                  " of %" PRIu64 " MiB: %s",
                  size, pool->pinned ? "pinned host" : "device", device->info->selector,
                  pools_reserved_bytes(device) / MIB, device->info->memory_bytes / MIB,
                  lathe_last_error());
        return device_note(device, status);
    }
    resource_init(&fresh->memory.resource, device, return_block);
    fresh->memory.resource.recycled = true;

    pthread_mutex_lock(&device->pool_lock);
    lathe_pool_stats *stats = &pool->stats;
    stats->driver_allocations++;
    stats->reserved_bytes += fresh->memory.capacity;
    stats->peak_reserved_bytes = MAX(stats->peak_reserved_bytes, stats->reserved_bytes);
    count_use(fresh, size);
    pthread_mutex_unlock(&device->pool_lock);
    *result = fresh;
    return LATHE_OK;
}

/* Learns which idle blocks have finished, and brings back those that finished objects held. */
static void catch_up(lathe_device *device) {
    pthread_mutex_lock(&device->pool_lock);
    bool any_idle = false;
    for (const lathe_pool *pool = device->pools; pool; pool = pool->next)
        any_idle |= pool->idle_bytes > 0;
    pthread_mutex_unlock(&device->pool_lock);
    for (lathe_stream *stream = device->streams; stream && any_idle; stream = stream->next)
        timeline_poll(stream);
    foreign_capture_collect();
    device_collect(device);
}

lathe_status pool_allocate(lathe_pool *pool, pool_request request, allocation **memory) {
    lathe_device *device = pool->device;
    const uint64_t limit = pool->pinned ? PTRDIFF_MAX : device->info->max_buffer_bytes;
    if (request.size > limit)
        return FAIL(LATHE_ERROR_OUT_OF_MEMORY,
                    "cannot allocate %zu bytes on %s, whose largest buffer is %" PRIu64 " bytes",
                    request.size, device->info->selector, limit);
    block *found = reuse(pool, request, false);
    if (!found) {
        catch_up(device);
        found = reuse(pool, request, request.may_queue && !device_has_foreign_capture(device));
    }
    if (!found) {
        pools_trim(device, TRIM_TO_THRESHOLD);
        TRY(grow(pool, request.size, &found));
    }
    *memory = &found->memory;
    return LATHE_OK;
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
    remove_empty_pools(device);
    pool->next = device->pools;
    device->pools = pool;
    pthread_mutex_unlock(&device->pool_lock);
    return pool;
}

lathe_status pools_open(lathe_device *device) {
    device->default_pool = add_pool(device, 256 * MIB, true);
    device->pinned_pool = add_pool(device, 64 * MIB, true);
    device->scratch_pool = add_pool(device, 0, true);
    device->reserve_pool = add_pool(device, 0, true);
    if (!device->default_pool || !device->pinned_pool || !device->scratch_pool ||
        !device->reserve_pool)
        return FAIL_NO_HOST_MEMORY();
    device->pinned_pool->pinned = true;
    return LATHE_OK;
}

void pools_close(lathe_device *device) {
    for (lathe_pool *pool = device->pools, *next; pool; pool = next) {
        next = pool->next;
        free_blocks(device, &pool->by_age);
        free(pool);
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
    pthread_mutex_unlock(&device->pool_lock);
    device_release(device);
}

lathe_status lathe_pool_set_release_threshold(lathe_pool *pool, uint64_t bytes) {
    REQUIRE(pool);
    TRY(fork_check(__func__));
    pthread_mutex_lock(&pool->device->pool_lock);
    pool->stats.release_threshold = bytes;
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
    /* The first round may bring blocks back, which the second then polls for. */
    catch_up(device);
    catch_up(device);
    list doomed = {0};
    pthread_mutex_lock(&device->pool_lock);
    evict(pool, keep_bytes, SIZE_MAX, &doomed);
    pthread_mutex_unlock(&device->pool_lock);
    free_blocks(device, &doomed);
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
