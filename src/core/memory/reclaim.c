#include "core/memory/reclaim.h"

#include "core/memory/pool.h"
#include "core/stream/collect.h"
#include "core/stream/timeline.h"

void device_settle(lathe_device *device, lathe_stream *stream) {
    foreign_capture_collect();
    if (stream)
        stream_collect(stream);
    else
        device_collect_all(device);
    pools_trim(device, TRIM_TO_THRESHOLD);
}

void device_reclaim(lathe_device *device) {
    error_mute();
    FOR_EACH_STREAM (it, device, STREAMS_OPEN)
        if (!stream_has_passed(it, timeline_submitted(it)))
            timeline_wait(it, __func__);
    error_unmute();
    foreign_capture_collect();
    device_collect_all(device);
    pools_trim(device, TRIM_ALL);
}

bool stream_reclaim(lathe_stream *stream) {
    lathe_device *device = stream->device;
    if (!timeline_wait_for_earlier(stream))
        return false;
    FOR_EACH_STREAM (it, device, STREAMS_OPEN)
        if (it != stream)
            timeline_wait_unless_locked(it);
    device_collect_all(device);
    pools_trim(device, TRIM_ALL);
    return true;
}
