/* Opening and closing a device, which takes every other part of the core. */
#include "base/system/host_state.h"
#include "core/device/catalog.h"
#include "core/memory/pool.h"
#include "core/stream/collect.h"
#include "core/stream/deputy.h"
#include "core/stream/observer.h"
#include "core/stream/timeline.h"

#include <stdlib.h>

static void device_close(lathe_device *device) {
    error_mute();
    device_drain(device);
    if (device->private_stream)
        timeline_seal(device->private_stream);
    deputies_seal(device);
    device_collect_all(device);
    pools_close(device);
    streams_free(device);
    device->backend->device_close(device->handle);
    error_unmute();
    if (device->release_context)
        device->release_context(device->release_user);
    for (size_t i = 0; i < STREAM_SET_COUNT; i++)
        roster_destroy(&device->streams[i]);
    pthread_mutex_destroy(&device->lock);
    pthread_mutex_destroy(&device->pool_lock);
    pthread_mutex_destroy(&device->deputy_lock);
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
    device->close = device_close;
    refcount_init(&device->references);
    refcount_init(&device->owners);
    pthread_mutex_init(&device->lock, NULL);
    pthread_mutex_init(&device->pool_lock, NULL);
    pthread_mutex_init(&device->deputy_lock, NULL);
    for (size_t i = 0; i < STREAM_SET_COUNT; i++)
        roster_init(&device->streams[i]);
    status = device_equip(device);
    if (status == LATHE_OK)
        status = observer_start_from_environment();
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
