/* The failures that any call on a device can meet. */
#include "core/device/device.h"

#include <stdio.h>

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

void device_add_fault(lathe_device *device, lathe_status status, const char *reason) {
    pthread_mutex_lock(&device->lock);
    snprintf(device->fault_reason, sizeof device->fault_reason, "%s", reason);
    device->fault_status = status;
    device->faults++;
    pthread_mutex_unlock(&device->lock);
}

lathe_status device_report_fault(lathe_device *device, atomic_uint *told, const char *caller) {
    pthread_mutex_lock(&device->lock);
    *told = device->faults;
    const lathe_status status = FAIL(device->fault_status, "%s: results on %s are undefined: %s",
                                     caller, device->info->selector, device->fault_reason);
    pthread_mutex_unlock(&device->lock);
    return status;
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
