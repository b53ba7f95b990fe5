/* The caller's host memory as a pinned buffer. */
#include "backends/memory.h"
#include "base/sized.h"
#include "base/system/mapping.h"
#include "core/memory/buffer.h"
#include "core/memory/reclaim.h"

#include <lathe/interop.h>
#include <stdlib.h>

typedef struct registered_memory {
    allocation memory;
    void (*release)(void *user);
    void *user;
} registered_memory;

static void unregister(resource *base) {
    registered_memory *registered = (registered_memory *)base;
    const allocation *memory = &registered->memory;
    base->device->backend->memory->host_unregister(base->device->handle,
                                                   (backend_pinned){memory->host, memory->handle});
    if (registered->release)
        registered->release(registered->user);
    free(registered);
}

static lathe_status pin(lathe_device *device, const lathe_wrap_desc *wrap, allocation *memory) {
    TRY(mapping_check(wrap->handle, wrap->size, &memory->read_only));
    backend_pinned pinned;
    TRY(RECLAIMING(device,
                   device->backend->memory->host_register(device->handle, wrap->handle, wrap->size,
                                                          memory->read_only, &pinned)));
    memory->host = pinned.host;
    memory->handle = pinned.handle;
    memory->capacity = (size_t)((char *)wrap->handle - (char *)pinned.host) + wrap->size;
    return LATHE_OK;
}

lathe_status lathe_buffer_register(lathe_device *device, const lathe_wrap_desc *desc,
                                   lathe_buffer **buffer) {
    REQUIRE_OUTPUT(buffer);
    REQUIRE(device);
    lathe_wrap_desc wrap;
    TRY(SIZED_READ(&wrap, desc));
    if (!wrap.handle || !wrap.size)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s", __func__,
                    wrap.handle ? "size is 0; give the memory's size in bytes"
                                : "the handle is NULL; give the memory's address");
    TRY(device_check(device, __func__));
    registered_memory *registered = malloc(sizeof *registered);
    if (!registered)
        return FAIL_NO_HOST_MEMORY();
    *registered = (registered_memory){.release = wrap.release, .user = wrap.user};
    allocation *memory = &registered->memory;
    const lathe_status status = pin(device, &wrap, memory);
    if (status != LATHE_OK) {
        free(registered);
        return FAIL(status, "cannot register %zu bytes at %p with %s: %s", wrap.size, wrap.handle,
                    device->info->selector, lathe_last_error());
    }
    resource_init(&memory->resource, device, unregister);
    memory->resource.frozen = memory->read_only;
    *buffer = buffer_init(memory, wrap.size);
    (*buffer)->offset = memory->capacity - wrap.size;
    return LATHE_OK;
}
