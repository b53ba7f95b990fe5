/* New buffers and their first contents. */
#include "base/sized.h"
#include "base/util.h"
#include "core/memory/pool.h"
#include "core/memory/reclaim.h"
#include "core/stream/timeline.h"

#include <inttypes.h>
#include <string.h>

/* Checks the options, and fills in the pool. */
static lathe_status read_desc(const lathe_stream *stream, const lathe_buffer_desc *given,
                              const char *caller, lathe_buffer_desc *desc) {
    lathe_device *device = stream->device;
    TRY(sized_read(desc, sizeof *desc, given, caller));
    TRY(device_check(device, caller));
    if (!desc->size)
        return FAIL(LATHE_ERROR_INVALID, "%s: size is 0; a buffer has at least 1 byte", caller);
    if (desc->flags & ~(uint64_t)(LATHE_BUFFER_ZEROED | LATHE_BUFFER_PINNED))
        return FAIL(LATHE_ERROR_INVALID, "%s: unknown flags %#" PRIx64, caller, desc->flags);
    if (desc->data && desc->flags & LATHE_BUFFER_ZEROED)
        return FAIL(LATHE_ERROR_INVALID, "%s: give data or LATHE_BUFFER_ZEROED, not both", caller);
    const bool pinned = desc->flags & LATHE_BUFFER_PINNED;
    if (pinned && desc->pool)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: a pinned buffer cannot come from a pool of device memory", caller);
    if (desc->pool)
        return device_check_same(device, lathe_pool_device(desc->pool), "the pool", caller);
    desc->pool = pinned ? device->pinned_pool : device->default_pool;
    return LATHE_OK;
}

/* The stream in whose order the buffer is made. That is the private one for data, which must be
 * consumed now without waiting for the caller's work, and during a capture. */
static lathe_status choose_stream(lathe_stream *stream, const lathe_buffer_desc *desc,
                                  lathe_stream **chosen) {
    bool aside = desc->data || desc->flags & LATHE_BUFFER_PINNED;
    lathe_status status = LATHE_OK;
    /* Plain memory needs no command, so Lathe's own capture makes no difference to it. */
    if (!aside && (desc->flags & LATHE_BUFFER_ZEROED || stream->exposed)) {
        pthread_mutex_lock(&stream->lock);
        aside = capture_is_active(&stream->capture);
        if (!aside)
            status = stream_query_foreign(stream, &aside);
        pthread_mutex_unlock(&stream->lock);
    }
    *chosen = aside ? stream->device->private_stream : stream;
    return device_note(stream->device, status);
}

static lathe_status set_pinned_contents(allocation *memory, const lathe_buffer_desc *desc,
                                        const char *caller) {
    TRY(timeline_wait_for_uses(&memory->resource, caller));
    if (desc->data)
        memcpy(memory->host, desc->data, desc->size);
    else if (desc->flags & LATHE_BUFFER_ZEROED)
        memset(memory->host, 0, desc->size);
    return LATHE_OK;
}

static lathe_status set_contents(lathe_stream *stream, allocation *memory,
                                 const lathe_buffer_desc *desc, const char *caller) {
    if (memory->host)
        return set_pinned_contents(memory, desc, caller);
    if (!desc->data && !(desc->flags & LATHE_BUFFER_ZEROED))
        return LATHE_OK;
    const op_memory start = {.handle = memory->handle};
    const command_use use = {&memory->resource, ACCESS_WRITE};
    command work = {.name = caller, .uses = &use, .use_count = 1};
    if (desc->data)
        work.op = (op){.kind = OP_COPY,
                       .copy = {.to = start, .from_host = desc->data, .size = desc->size}};
    else
        work.op =
            (op){.kind = OP_FILL,
                 .fill = {.to = start, .size = desc->size, .pattern_size = desc->size % 4 ? 1 : 4}};
    const char *race = "another thread began the capture during the call";
    if (stream == stream->device->private_stream)
        return stream_submit_and_wait(stream, &work, race);
    TRY(stream_submit_now(stream, &work, race));
    resource_set_barrier(&memory->resource, resource_stamp(&memory->resource, stream));
    return LATHE_OK;
}

static lathe_status finish(lathe_stream *stream, allocation *memory, const lathe_buffer_desc *desc,
                           const char *caller, lathe_buffer **buffer) {
    const lathe_status status = set_contents(stream, memory, desc, caller);
    if (status == LATHE_OK)
        *buffer = buffer_init(memory, desc->size);
    else
        resource_release(&memory->resource);
    return status;
}

lathe_status lathe_buffer_create(lathe_stream *stream, const lathe_buffer_desc *desc,
                                 lathe_buffer **buffer) {
    REQUIRE_OUTPUT(buffer);
    REQUIRE(stream);
    lathe_buffer_desc options;
    TRY(read_desc(stream, desc, __func__, &options));
    TRY(choose_stream(stream, &options, &stream));
    allocation *memory;
    if (options.max_size) {
        TRY(growing_allocate(stream->device, &options, __func__, &memory));
        options.flags &= ~(uint64_t)LATHE_BUFFER_ZEROED;
    } else {
        TRY(pool_allocate(options.pool, (pool_request){options.size, stream, .flexible = true},
                          &memory));
    }
    return finish(stream, memory, &options, __func__, buffer);
}

/* Where the driver does not say, all that Lathe does not hold is taken to be free. */
static lathe_status estimate_free(lathe_device *device, uint64_t *bytes) {
    const lathe_status status = device->backend->free_memory(device->handle, bytes);
    if (status != LATHE_ERROR_UNSUPPORTED)
        return device_note(device, status);
    const uint64_t held = pools_reserved_bytes(device), all = device->info->memory_bytes;
    *bytes = all - MIN(held, all);
    return LATHE_OK;
}

/* The driver rounds sizes up and keeps some memory to itself, so only a trial tells. */
static lathe_status try_size(const lathe_buffer_desc *desc, size_t headroom, allocation **memory) {
    lathe_device *device = lathe_pool_device(desc->pool);
    TRY(pool_allocate(desc->pool, (pool_request){.size = desc->size}, memory));
    uint64_t left = 0;
    lathe_status status = headroom ? estimate_free(device, &left) : LATHE_OK;
    if (status == LATHE_OK && left < headroom)
        status = FAIL(LATHE_ERROR_OUT_OF_MEMORY, "only %" PRIu64 " bytes would be left", left);
    if (status != LATHE_OK) {
        resource_release(&(*memory)->resource);
        pools_trim(device, TRIM_ALL);
    }
    return status;
}

/* Finds the most multiples that fit, of at most `count`. It steps down in growing strides, since
 * the answer is usually just below, and then halves the gap to within a driver's page. */
static lathe_status search_largest(lathe_buffer_desc *desc, size_t multiple, size_t count,
                                   size_t headroom, allocation **memory) {
    const size_t page = CEIL_DIV((size_t)2 << 20, multiple);
    size_t fits = 0, too_many = count + 1;
    for (size_t stride = page; count;) {
        desc->size = count * multiple;
        const lathe_status status = try_size(desc, headroom, memory);
        if (status == LATHE_OK) {
            if (too_many - count <= page)
                return LATHE_OK;
            fits = count;
            resource_release(&(*memory)->resource);
            pools_trim(lathe_pool_device(desc->pool), TRIM_ALL);
        } else if (status == LATHE_ERROR_OUT_OF_MEMORY) {
            too_many = count;
            fits = fits < count ? fits : 0; /* another process took the memory meanwhile */
        } else {
            return status;
        }
        if (fits)
            count = too_many - fits <= page ? fits : fits + (too_many - fits) / 2;
        else
            count = MAX(count / 2, count - MIN(stride, count));
        stride = MIN(stride * 2, too_many);
    }
    return LATHE_ERROR_OUT_OF_MEMORY;
}

lathe_status lathe_buffer_create_largest(lathe_stream *stream, const lathe_buffer_desc *desc,
                                         size_t multiple, size_t headroom, lathe_buffer **buffer) {
    REQUIRE_OUTPUT(buffer);
    REQUIRE(stream);
    lathe_buffer_desc options;
    TRY(read_desc(stream, desc, __func__, &options));
    if (options.flags & LATHE_BUFFER_PINNED)
        return FAIL(LATHE_ERROR_INVALID, "%s: it sizes device memory, not pinned memory", __func__);
    if (options.max_size)
        return FAIL(LATHE_ERROR_INVALID, "%s: it takes no max_size; use lathe_buffer_create()",
                    __func__);
    multiple = MAX(multiple, 1);
    if (multiple > options.size)
        return FAIL(LATHE_ERROR_INVALID, "%s: no multiple of %zu is within the size of %zu bytes",
                    __func__, multiple, options.size);
    TRY(choose_stream(stream, &options, &stream));

    lathe_device *device = stream->device;
    const uint64_t wanted = MIN(options.size, device->info->max_buffer_bytes);
    uint64_t free_bytes;
    TRY(estimate_free(device, &free_bytes));
    if (free_bytes - MIN(headroom, free_bytes) < wanted) {
        device_reclaim(device);
        TRY(estimate_free(device, &free_bytes));
    }
    const uint64_t room = free_bytes - MIN(headroom, free_bytes);
    allocation *memory;
    const lathe_status status =
        search_largest(&options, multiple, MIN(room, wanted) / multiple, headroom, &memory);
    if (status == LATHE_ERROR_OUT_OF_MEMORY)
        return FAIL(status,
                    "%s: not even %zu bytes fit on %s with %zu to spare: %" PRIu64
                    " are free, and its largest buffer is %" PRIu64,
                    __func__, multiple, device->info->selector, headroom, free_bytes,
                    device->info->max_buffer_bytes);
    TRY(status);
    return finish(stream, memory, &options, __func__, buffer);
}
