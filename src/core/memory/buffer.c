/* Buffers as ranges: views and checks. */
#include "core/memory/buffer.h"

#include <stdlib.h>

lathe_buffer *buffer_init(allocation *memory, size_t size) {
    lathe_buffer *buffer = &memory->whole;
    refcount_init(&buffer->references);
    buffer->allocation = memory;
    buffer->offset = 0;
    atomic_init(&buffer->size, size);
    return buffer;
}

lathe_status buffer_check_range(const lathe_buffer *buffer, const lathe_device *device,
                                size_t offset, size_t size, const char *what, const char *caller) {
    if (!buffer)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is NULL", caller, what);
    TRY(device_check_same(device, buffer_resource(buffer)->device, what, caller));
    if (offset > buffer->size || size > buffer->size - offset)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %zu bytes at offset %zu do not fit in %s, which has %zu bytes", caller,
                    size, offset, what, buffer->size);
    return LATHE_OK;
}

lathe_status buffer_get_range(const lathe_buffer *buffer, const lathe_device *device, size_t offset,
                              size_t size, const char *what, const char *caller,
                              buffer_range *range) {
    TRY(buffer_check_range(buffer, device, offset, size, what, caller));
    allocation *memory = buffer->allocation;
    if (!allocation_is_reachable(memory))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s is pinned host memory, which %s can only copy to and from its own",
                    caller, what, device->info->selector);
    *range = (buffer_range){.memory = {memory->handle, buffer->offset + offset},
                            .resource = &memory->resource,
                            .frozen = resource_is_frozen(&memory->resource)};
    return LATHE_OK;
}

static bool spans_overlap(uintptr_t a, size_t a_size, uintptr_t b, size_t b_size) {
    return a_size && b_size && (a - b < b_size || b - a < a_size);
}

bool memory_overlaps(const lathe_device *device, op_memory a, size_t a_size, op_memory b,
                     size_t b_size) {
    if (!device->backend->memory_is_addressed && a.handle != b.handle)
        return false;
    return spans_overlap((uintptr_t)a.handle + a.offset, a_size, (uintptr_t)b.handle + b.offset,
                         b_size);
}

bool buffers_overlap(const lathe_buffer *a, size_t a_offset, size_t a_size, const lathe_buffer *b,
                     size_t b_offset, size_t b_size) {
    const uintptr_t a_host = (uintptr_t)lathe_buffer_host(a),
                    b_host = (uintptr_t)lathe_buffer_host(b);
    if (a_host || b_host)
        return a_host && b_host &&
               spans_overlap(a_host + a_offset, a_size, b_host + b_offset, b_size);
    return lathe_buffer_device(a)->backend == lathe_buffer_device(b)->backend &&
           memory_overlaps(lathe_buffer_device(a),
                           (op_memory){a->allocation->handle, a->offset + a_offset}, a_size,
                           (op_memory){b->allocation->handle, b->offset + b_offset}, b_size);
}

typedef struct borrowed_memory {
    allocation memory;
    resource *owner;
} borrowed_memory;

static void give_back(resource *memory) {
    borrowed_memory *borrowed = (borrowed_memory *)memory;
    resource_release(borrowed->owner);
    free(borrowed);
}

lathe_status buffer_borrow(resource *owner, void *handle, size_t size, lathe_buffer **buffer) {
    borrowed_memory *borrowed = malloc(sizeof *borrowed);
    if (!borrowed)
        return FAIL_NO_HOST_MEMORY();
    *borrowed = (borrowed_memory){.memory = {.handle = handle, .capacity = size}, .owner = owner};
    resource_retain(owner);
    resource_init(&borrowed->memory.resource, owner->device, give_back);
    *buffer = buffer_init(&borrowed->memory, size);
    return LATHE_OK;
}

lathe_status lathe_buffer_view(lathe_buffer *buffer, size_t offset, size_t size,
                               lathe_buffer **view) {
    REQUIRE_OUTPUT(view);
    REQUIRE(buffer);
    TRY(fork_check(__func__));
    TRY(buffer_check_range(buffer, lathe_buffer_device(buffer), offset, size, "the buffer",
                           __func__));
    if (!size)
        return FAIL(LATHE_ERROR_INVALID, "%s: size is 0; a buffer has at least 1 byte", __func__);
    lathe_buffer *part = malloc(sizeof *part);
    if (!part)
        return FAIL_NO_HOST_MEMORY();
    *part = (lathe_buffer){
        .allocation = buffer->allocation, .offset = buffer->offset + offset, .size = size};
    refcount_init(&part->references);
    resource_retain(buffer_resource(buffer));
    *view = part;
    return LATHE_OK;
}

lathe_buffer *lathe_buffer_retain(lathe_buffer *buffer) {
    if (buffer)
        refcount_retain(&buffer->references);
    return buffer;
}

void lathe_buffer_release(lathe_buffer *buffer) {
    if (!buffer || is_forked_child() || !refcount_release(&buffer->references))
        return;
    allocation *memory = buffer->allocation;
    if (buffer != &memory->whole)
        free(buffer);
    resource_release(&memory->resource);
}

size_t lathe_buffer_size(const lathe_buffer *buffer) {
    return buffer ? buffer->size : 0;
}

lathe_device *lathe_buffer_device(const lathe_buffer *buffer) {
    return buffer ? buffer_resource(buffer)->device : NULL;
}

void *lathe_buffer_host(const lathe_buffer *buffer) {
    if (!buffer || !buffer->allocation->host)
        return NULL;
    return (char *)buffer->allocation->host + buffer->offset;
}
