/* What two devices can share. */
#pragma once

#include "core/memory/buffer.h"

/* Whether streams of each can wait for events of the other. */
bool devices_share_events(const lathe_device *device, const lathe_device *other);

/* Whether a copy on `device` can take any pinned memory of `other`. */
bool device_reaches_pinned(const lathe_device *device, const lathe_device *other);

/* Whether a copy on `device` can take this memory directly. If so, it readies the device for it. */
lathe_status device_reach(lathe_device *device, const allocation *memory, bool *direct);
