/* Buffers that grow in place: their addresses are reserved at once, and backed as they are needed.
 */
#include "backends/memory.h"
#include "core/memory/buffer.h"
#include "core/memory/reclaim.h"
#include "core/stream/stream.h"

#include <stdlib.h>

/* Larger than any device's addresses, and small enough to round up. */
static const uint64_t LARGEST_RESERVATION = UINT64_C(1) << 47;

typedef struct growing_memory {
    allocation memory; /* its capacity is the most that it may grow to */
    bool zeroed;
    pthread_mutex_t lock; /* for the rest */
    address_range range;
    size_t ready; /* backed, and zeroed if that was asked for */
} growing_memory;

static void destroy(resource *base) {
    growing_memory *growing = (growing_memory *)base;
    base->device->backend->memory->range_free(base->device->handle, &growing->range);
    pthread_mutex_destroy(&growing->lock);
    free(growing);
}

/* On the private stream, so that any stream finds the zeros, and none is waited for. */
static lathe_status zero_new_part(growing_memory *growing, const char *caller) {
    const address_range *range = &growing->range;
    const command_use use = {&growing->memory.resource, ACCESS_WRITE};
    const op_fill zeros = {.to = {range->handle, growing->ready},
                           .size = range->backed - growing->ready,
                           .pattern_size = 4};
    const command work = {
        .op = {.kind = OP_FILL, .fill = zeros}, .name = caller, .uses = &use, .use_count = 1};
    return stream_submit_and_wait(use.resource->device->private_stream, &work, NULL);
}

static lathe_status make_ready(growing_memory *growing, size_t size, const char *caller) {
    lathe_device *device = growing->memory.resource.device;
    if (size <= growing->ready)
        return LATHE_OK;
    if (size > growing->range.backed) {
        const lathe_status status = RECLAIMING(
            device, device->backend->memory->range_back(device->handle, &growing->range, size));
        if (status != LATHE_OK)
            return FAIL(status, "%s: cannot grow to %zu bytes on %s: %s", caller, size,
                        device->info->selector, lathe_last_error());
    }
    if (growing->zeroed)
        TRY(zero_new_part(growing, caller));
    growing->ready = growing->range.backed;
    return LATHE_OK;
}

static lathe_status check_desc(const lathe_device *device, const lathe_buffer_desc *desc,
                               const char *caller) {
    if (desc->size > desc->max_size || desc->max_size > LARGEST_RESERVATION)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: max_size is %zu; it must be from the size, %zu, to 2^47 bytes", caller,
                    desc->max_size, desc->size);
    if (desc->flags & LATHE_BUFFER_PINNED || desc->pool != device->default_pool)
        return FAIL(LATHE_ERROR_INVALID, "%s: a buffer with a max_size is not pinned or pooled",
                    caller);
    return device_require(device, LATHE_FEATURE_GROWING_BUFFERS, "buffers that grow", caller);
}

lathe_status growing_allocate(lathe_device *device, const lathe_buffer_desc *desc,
                              const char *caller, allocation **memory) {
    TRY(check_desc(device, desc, caller));
    growing_memory *growing = calloc(1, sizeof *growing);
    if (!growing)
        return FAIL_NO_HOST_MEMORY();
    lathe_status status =
        device->backend->memory->range_reserve(device->handle, desc->max_size, &growing->range);
    if (status != LATHE_OK) {
        free(growing);
        return device_note(device, FAIL(status, "%s: cannot reserve %zu bytes of addresses: %s",
                                        caller, desc->max_size, lathe_last_error()));
    }
    growing->memory.handle = growing->range.handle;
    growing->memory.capacity = desc->max_size;
    growing->memory.grows = true;
    growing->zeroed = desc->flags & LATHE_BUFFER_ZEROED;
    pthread_mutex_init(&growing->lock, NULL);
    resource_init(&growing->memory.resource, device, destroy);
    status = make_ready(growing, desc->size, caller);
    if (status == LATHE_OK)
        *memory = &growing->memory;
    else
        resource_release(&growing->memory.resource);
    return status;
}

lathe_status lathe_buffer_grow(lathe_buffer *buffer, size_t size) {
    REQUIRE(buffer);
    allocation *memory = buffer->allocation;
    TRY(device_check(memory->resource.device, __func__));
    if (!memory->grows || buffer != &memory->whole)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: only a buffer that was made with a max_size grows, and no view of it",
                    __func__);
    if (size > memory->capacity)
        return FAIL(LATHE_ERROR_INVALID, "%s: %zu bytes is more than the buffer's max_size of %zu",
                    __func__, size, memory->capacity);
    if (size > buffer->size && resource_is_frozen(&memory->resource))
        return FAIL(LATHE_ERROR_INVALID, "%s: the buffer is frozen; call lathe_buffer_thaw() first",
                    __func__);
    growing_memory *growing = (growing_memory *)memory;
    pthread_mutex_lock(&growing->lock);
    const lathe_status status = make_ready(growing, size, __func__);
    if (status == LATHE_OK && size > buffer->size)
        buffer->size = size;
    pthread_mutex_unlock(&growing->lock);
    return status;
}
