/* Native handles, in and out. */
#include "base/sized.h"
#include "core/device/catalog.h"
#include "core/memory/buffer.h"
#include "core/memory/reclaim.h"
#include "core/stream/stream.h"

#include <lathe/interop.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

lathe_status lathe_device_wrap_opencl(const lathe_wrap_desc *context, void *cl_device,
                                      lathe_device **device) {
    REQUIRE_OUTPUT(device);
    lathe_wrap_desc wrap;
    TRY(SIZED_READ(&wrap, context));
    if (!wrap.handle)
        return FAIL(LATHE_ERROR_INVALID, "%s: the cl_context is NULL", __func__);
    TRY(fork_check(__func__));
    TRY(lathe_backend_check(LATHE_BACKEND_OPENCL));
    const backend *driver = catalog_backend(LATHE_BACKEND_OPENCL);
    if (!cl_device)
        TRY(driver->context_device(wrap.handle, &cl_device));
    const backend_entry *entry;
    TRY(catalog_find_native(driver->id, cl_device, &entry));
    TRY(device_open(driver, entry, wrap.handle, device));
    (*device)->release_context = wrap.release;
    (*device)->release_user = wrap.user;
    return LATHE_OK;
}

lathe_status lathe_stream_wrap(lathe_device *device, const lathe_wrap_desc *desc,
                               lathe_stream **stream) {
    REQUIRE_OUTPUT(stream);
    REQUIRE(device);
    REQUIRE(desc);
    lathe_wrap_desc wrap;
    TRY(SIZED_READ(&wrap, desc));
    TRY(device_check(device, __func__));
    backend_stream *handle;
    TRY(RECLAIMING(device, device->backend->stream_wrap(device->handle, wrap.handle, &handle)));
    TRY(stream_adopt(device, handle, stream));
    (*stream)->release_handle = wrap.release;
    (*stream)->release_user = wrap.user;
    stream_expose(*stream);
    return LATHE_OK;
}

typedef struct wrapped_memory {
    allocation memory;
    void (*release)(void *user);
    void *user;
} wrapped_memory;

static void unwrap(resource *memory) {
    wrapped_memory *wrapped = (wrapped_memory *)memory;
    memory->device->backend->memory_unwrap(memory->device->handle, wrapped->memory.handle);
    if (wrapped->release)
        wrapped->release(wrapped->user);
    free(wrapped);
}

lathe_status lathe_buffer_wrap(lathe_device *device, const lathe_wrap_desc *desc,
                               lathe_buffer **buffer) {
    REQUIRE_OUTPUT(buffer);
    REQUIRE(device);
    lathe_wrap_desc wrap;
    TRY(SIZED_READ(&wrap, desc));
    if (!wrap.handle || !wrap.size)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s", __func__,
                    wrap.handle ? "size is 0; give the buffer's size in bytes"
                                : "the handle is NULL");
    TRY(device_check(device, __func__));
    wrapped_memory *wrapped = malloc(sizeof *wrapped);
    if (!wrapped)
        return FAIL_NO_HOST_MEMORY();
    const lathe_status status =
        device->backend->memory_wrap(device->handle, wrap.handle, wrap.size);
    if (status != LATHE_OK) {
        free(wrapped);
        return device_note(device, status);
    }
    *wrapped = (wrapped_memory){.memory = {.handle = wrap.handle, .capacity = wrap.size},
                                .release = wrap.release,
                                .user = wrap.user};
    resource_init(&wrapped->memory.resource, device, unwrap);
    *buffer = buffer_init(&wrapped->memory, wrap.size);
    return LATHE_OK;
}

lathe_status lathe_device_native(lathe_device *device, void **context, void **id) {
    if (context)
        *context = NULL;
    if (id)
        *id = NULL;
    REQUIRE(device);
    TRY(fork_check(__func__));
    if (context)
        *context = device->backend->device_context(device->handle);
    if (id)
        *id = device->entry->native;
    return LATHE_OK;
}

lathe_status lathe_stream_native(lathe_stream *stream, void **handle) {
    REQUIRE_OUTPUT(handle);
    REQUIRE(stream);
    TRY(fork_check(__func__));
    stream_expose(stream);
    *handle = stream->device->backend->stream_native(stream->handle);
    return LATHE_OK;
}

lathe_status lathe_event_native(lathe_event *event, void **handle) {
    REQUIRE_OUTPUT(handle);
    REQUIRE(event);
    TRY(fork_check(__func__));
    pthread_mutex_lock(&event->lock);
    *handle = event->device->backend->event_native(event->handle);
    pthread_mutex_unlock(&event->lock);
    if (!*handle)
        return FAIL(LATHE_ERROR_INVALID, "%s: on %s an event has no handle until it is recorded",
                    __func__, event->device->info->selector);
    return LATHE_OK;
}

lathe_status lathe_buffer_native(lathe_buffer *buffer, void **handle, size_t *offset) {
    if (offset)
        *offset = 0;
    REQUIRE_OUTPUT(handle);
    REQUIRE(buffer);
    TRY(fork_check(__func__));
    const lathe_device *device = lathe_buffer_device(buffer);
    buffer_range range;
    TRY(buffer_get_range(buffer, device, 0, 0, "the buffer", __func__, &range));
    op_memory place = range.memory;
    if (device->backend->memory_is_addressed)
        place = (op_memory){.handle = (void *)((uintptr_t)place.handle + place.offset)};
    if (place.offset && !offset)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the buffer starts %zu bytes into its handle, and offset is NULL", __func__,
                    place.offset);
    *handle = place.handle;
    if (offset)
        *offset = place.offset;
    return LATHE_OK;
}

enum { MAX_NATIVE_STATE = 4096, MAX_NATIVE_USES = 256, NATIVE_NAME_SIZE = 56 };

/* The caller's function and state as plain bytes, which a graph can copy. */
typedef struct native_call {
    lathe_status (*enqueue)(void *native_stream, const void *state);
    char name[NATIVE_NAME_SIZE];
    alignas(max_align_t) unsigned char state[MAX_NATIVE_STATE];
} native_call;

static lathe_status call_native(void *native_stream, const void *state) {
    const native_call *call = state;
    const lathe_status status = call->enqueue(native_stream, call->state);
    if (status != LATHE_OK)
        return FAIL(status, "%s: its enqueue function returned \"%s\"", call->name,
                    lathe_status_name(status));
    return LATHE_OK;
}

lathe_status lathe_stream_enqueue_native(lathe_stream *stream, const lathe_native_desc *desc) {
    REQUIRE(stream);
    lathe_native_desc native;
    TRY(SIZED_READ(&native, desc));
    REQUIRE(native.enqueue);
    TRY(device_check(stream->device, __func__));
    if (native.state_size > MAX_NATIVE_STATE || native.use_count > MAX_NATIVE_USES)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %zu bytes of state and %zu buffers; the limits are %d and %d", __func__,
                    native.state_size, native.use_count, MAX_NATIVE_STATE, MAX_NATIVE_USES);
    if (native.use_count)
        REQUIRE(native.uses);
    command_use uses[MAX_NATIVE_USES];
    for (size_t i = 0; i < native.use_count; i++) {
        TRY(buffer_check_range(native.uses[i], stream->device, 0, 0, "a buffer in uses", __func__));
        uses[i] = (command_use){buffer_resource(native.uses[i]), ACCESS_ANY};
    }
    native_call call;
    call.enqueue = native.enqueue;
    snprintf(call.name, sizeof call.name, "%s", native.name ? native.name : "native command");
    if (native.state_size) {
        REQUIRE(native.state);
        memcpy(call.state, native.state, native.state_size);
    }
    const op_native enqueue = {.enqueue = call_native,
                               .state = &call,
                               .state_size = offsetof(native_call, state) + native.state_size};
    const command work = {.op = {.kind = OP_NATIVE, .native = enqueue},
                          .name = call.name,
                          .uses = uses,
                          .use_count = native.use_count};
    return stream_submit(stream, &work);
}
