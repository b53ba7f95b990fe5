/* Destroying what was released, once the streams have passed it. There is no thread for this: it
 * happens inside releases, allocations and waits. Only the last three take a stream's lock. */
#pragma once

#include "core/device/device.h"

/* Takes a resource that has no reference left. */
void device_dispose(lathe_device *device, resource *released);

/* Polls the streams that something waits for, and destroys what has finished. Never waits. */
void device_collect(lathe_device *device);

/* Whether the caller is capturing one of the device's streams, which freeing could disturb. */
bool device_has_foreign_capture(lathe_device *device);

/* After a wait: collects, and gives back what the pools hold beyond their thresholds. */
void device_settle(lathe_device *device);

/* For want of memory: waits for the streams that allow it, collects, and empties the pools. */
void device_reclaim(lathe_device *device);

/* Waits for all outstanding work, and destroys all that was released, whatever the driver says. */
void device_drain(lathe_device *device);
