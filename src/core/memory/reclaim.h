/* Giving memory back to the driver, after a wait and when it runs out. */
#pragma once

#include "core/device/device.h"

/* After a wait for `stream`, or for all if that is NULL: collects, and gives back what the pools
 * hold beyond their thresholds. */
void device_settle(lathe_device *device, lathe_stream *stream);

/* For want of memory: waits for the streams that allow it, collects, and empties the pools. Hold no
 * stream's lock. */
void device_reclaim(lathe_device *device);

/* The same in the middle of a command, whose stream's lock is held throughout, so that no other
 * command comes between its operations. False if the stream cannot be waited for. */
__attribute__((cold)) bool stream_reclaim(lathe_stream *stream);

/* The status of a call into the driver that may need device memory. If it runs out, it is evaluated
 * once more after device_reclaim(), so its failure must leave nothing done. */
#define RECLAIMING(device, call)                                                                   \
    __extension__({                                                                                \
        lathe_status reclaiming_status = (call);                                                   \
        if (reclaiming_status == LATHE_ERROR_OUT_OF_MEMORY) {                                      \
            device_reclaim(device);                                                                \
            reclaiming_status = (call);                                                            \
        }                                                                                          \
        device_note(device, reclaiming_status);                                                    \
    })
