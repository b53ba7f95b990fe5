#include "core/device/device.h"

#include "base/host_state.h"
#include "base/sized.h"
#include "core/device/catalog.h"
#include "core/memory/pool.h"
#include "core/stream/collect.h"
#include "core/stream/timeline.h"

#include <stdio.h>
#include <stdlib.h>

void device_mark_lost(lathe_device *device) {
    pthread_mutex_lock(&device->lock);
    if (!device->lost)
        snprintf(device->lost_reason, sizeof device->lost_reason, "%s",
                 error_is_muted() ? "earlier work failed on it" : lathe_last_error());
    device->lost = true;
    pthread_mutex_unlock(&device->lock);
}

lathe_status device_report_lost(lathe_device *device, const char *caller) {
    return FAIL(LATHE_ERROR_DEVICE_LOST,
                "%s: device %s is lost, and only releasing still works: %s", caller,
                device->info->selector, device->lost_reason);
}

lathe_status device_report_mixed(const lathe_device *device, const lathe_device *other,
                                 const char *what, const char *caller) {
    if (device->entry == other->entry)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s belongs to another device: %s was opened twice, and each open is "
                    "separate",
                    caller, what, device->info->selector);
    return FAIL(LATHE_ERROR_INVALID, "%s: %s belongs to another device, %s, not to %s", caller,
                what, other->info->selector, device->info->selector);
}

static void device_close(lathe_device *device) {
    error_mute();
    device_drain(device);
    if (device->private_stream)
        timeline_seal(device->private_stream);
    device_collect(device);
    pools_close(device);
    for (lathe_stream *stream = device->streams, *next; stream; stream = next) {
        next = stream->next;
        stream_free(stream);
    }
    device->backend->device_close(device->handle);
    error_unmute();
    if (device->release_context)
        device->release_context(device->release_user);
    pthread_mutex_destroy(&device->lock);
    pthread_mutex_destroy(&device->pool_lock);
    free(device);
}

static lathe_status device_equip(lathe_device *device) {
    TRY(pools_open(device));
    backend_stream *handle;
    TRY(device->backend->stream_create(device->handle, 0, &handle));
    return stream_install(device, handle, &device->private_stream);
}

lathe_status device_open(const backend *driver, const backend_entry *entry, void *context,
                         lathe_device **result) {
    lathe_device *device = calloc(1, sizeof *device);
    if (!device)
        return FAIL_NO_HOST_MEMORY();
    host_state host;
    host_state_save(&host, HOST_STARTS_DRIVER);
    lathe_status status = driver->device_open(entry, context, &device->handle);
    host_state_restore(&host);
    if (status != LATHE_OK) {
        free(device);
        return status;
    }
    device->backend = driver;
    device->entry = entry;
    device->info = &entry->info;
    refcount_init(&device->references);
    refcount_init(&device->owners);
    pthread_mutex_init(&device->lock, NULL);
    pthread_mutex_init(&device->pool_lock, NULL);
    status = device_equip(device);
    if (status == LATHE_OK)
        *result = device;
    else
        device_close(device);
    return status;
}

lathe_status lathe_device_open(const char *selector, lathe_device **device) {
    REQUIRE_OUTPUT(device);
    TRY(fork_check(__func__));
    const backend_entry *entry;
    TRY(catalog_select(selector, &entry));
    const lathe_status status =
        device_open(catalog_backend(entry->info.backend), entry, NULL, device);
    if (status != LATHE_OK)
        return FAIL(status, "cannot open %s (%s): %s", entry->info.selector, entry->info.name,
                    lathe_last_error());
    return LATHE_OK;
}

void device_release(lathe_device *device) {
    if (device && !is_forked_child() && refcount_release(&device->references))
        device_close(device);
}

lathe_device *lathe_device_retain(lathe_device *device) {
    if (!device)
        return NULL;
    refcount_retain(&device->owners);
    return device_retain(device);
}

/* A released executable holds its buffers, and so the device, until its work has ended. Without an
 * owner no later call would notice that end, so the last one waits for it. */
void lathe_device_release(lathe_device *device) {
    if (!device || is_forked_child())
        return;
    if (refcount_release(&device->owners)) {
        foreign_capture_collect();
        device_drain(device);
    }
    device_release(device);
}

lathe_status lathe_device_get_info(const lathe_device *device, lathe_device_info *info) {
    REQUIRE(device);
    return SIZED_WRITE(info, device->info);
}

lathe_status lathe_device_free_memory(lathe_device *device, uint64_t *bytes) {
    REQUIRE(bytes);
    *bytes = 0;
    REQUIRE(device);
    TRY(device_check(device, __func__));
    return device_note(device, device->backend->free_memory(device->handle, bytes));
}

lathe_status lathe_device_synchronize(lathe_device *device) {
    REQUIRE(device);
    TRY(device_check(device, __func__));
    for (lathe_stream *stream = device->streams; stream; stream = stream->next)
        TRY(timeline_wait(stream, __func__));
    device_settle(device);
    return LATHE_OK;
}
