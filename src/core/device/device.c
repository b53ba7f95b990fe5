#include "core/device/device.h"

#include "base/sized.h"
#include "core/memory/reclaim.h"
#include "core/stream/collect.h"
#include "core/stream/timeline.h"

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
    FOR_EACH_STREAM (stream, device, STREAMS_OPEN)
        TRY(timeline_wait(stream, __func__));
    device_settle(device, NULL);
    const lathe_status status = device_tell_fault(device, &device->faults_told, __func__);
    if (status != LATHE_OK)
        FOR_EACH_STREAM (stream, device, STREAMS_OPEN)
            stream->faults_told = device->faults_told;
    return status;
}
