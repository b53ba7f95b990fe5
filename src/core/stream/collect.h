/* Destroying what was released, once the streams have passed it. There is no thread for this: it
 * happens inside releases, allocations and waits. Only the last here waits for a stream's lock. */
#pragma once

#include "core/device/device.h"

/* Takes a resource that has no reference left. */
void device_dispose(lathe_device *device, resource *released);

/* Polls the streams that something waits for, and destroys what has finished. It never waits, and
 * leaves the rest to later calls once a few streams have proved busy. */
void device_collect(lathe_device *device);
void device_collect_all(lathe_device *device);

/* The same, beginning with a stream that is known to have moved on. */
void stream_collect(lathe_stream *stream);

/* Visits the streams of a set until `patience` visits have returned false. The next walk then
 * begins with the streams that this one left out. */
void streams_visit(lathe_device *device, stream_set set, size_t patience,
                   bool (*visit)(lathe_stream *stream));

/* Whether the caller is capturing one of the device's streams, which freeing could disturb. */
bool device_has_foreign_capture(lathe_device *device);

/* Waits for all outstanding work, and destroys all that was released, whatever the driver says. */
void device_drain(lathe_device *device);
