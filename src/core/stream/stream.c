#include "core/stream/stream.h"

#include "base/sized.h"
#include "base/util.h"
#include "core/memory/buffer.h"
#include "core/memory/reclaim.h"
#include "core/stream/collect.h"
#include "core/stream/timeline.h"

#include <limits.h>
#include <stdlib.h>

/* A vacant place is complete up to its last number, so the stamps that name it stay true. */
static lathe_stream *find_place(lathe_device *device) {
    lathe_stream *stream =
        stream_of_entry(roster_take(&device->streams[STREAMS_VACANT]), STREAMS_VACANT);
    if (stream)
        return stream;
    stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    stream->device = device;
    stream->index = device->stream_places++;
    pthread_mutex_init(&stream->lock, NULL);
    return stream;
}

lathe_status stream_install(lathe_device *device, backend_stream *handle, lathe_stream **result) {
    lathe_stream *stream = find_place(device);
    if (!stream) {
        device->backend->stream_destroy(handle);
        return FAIL_NO_HOST_MEMORY();
    }
    pthread_mutex_lock(&stream->lock);
    pthread_mutex_lock(&device->lock);
    stream->handle = handle;
    stream->exposed = false;
    stream->faults_told = device->faults;
    stream->release_handle = NULL;
    refcount_init(&stream->references);
    stream->state = STREAM_LIVE;
    stream_join(stream, STREAMS_OPEN);
    pthread_mutex_unlock(&device->lock);
    pthread_mutex_unlock(&stream->lock);
    *result = stream;
    return LATHE_OK;
}

lathe_status stream_adopt(lathe_device *device, backend_stream *handle, lathe_stream **stream) {
    device_collect(device);
    TRY(stream_install(device, handle, stream));
    lathe_device_retain(device);
    return LATHE_OK;
}

static void free_place(lathe_stream *stream) {
    if (stream->fence.event)
        stream->device->backend->event_destroy(stream->fence.event);
    if (stream->signal.event)
        stream->device->backend->event_destroy(stream->signal.event);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

void streams_free(lathe_device *device) {
    for (stream_set set = STREAMS_OPEN; set <= STREAMS_VACANT; set++)
        for (roster_entry *entry; (entry = roster_take(&device->streams[set]));)
            free_place(stream_of_entry(entry, set));
}

lathe_status lathe_stream_create(lathe_device *device, const lathe_stream_desc *desc,
                                 lathe_stream **stream) {
    REQUIRE_OUTPUT(stream);
    REQUIRE(device);
    lathe_stream_desc options;
    TRY(SIZED_READ(&options, desc));
    TRY(device_check(device, __func__));
    const int priority = (int)MAX(MIN(options.priority, SHRT_MAX), -SHRT_MAX);
    backend_stream *handle;
    TRY(RECLAIMING(device, device->backend->stream_create(device->handle, priority, &handle)));
    return stream_adopt(device, handle, stream);
}

lathe_stream *lathe_stream_retain(lathe_stream *stream) {
    if (stream)
        refcount_retain(&stream->references);
    return stream;
}

static void drop_scratch(allocation **scratch) {
    if (*scratch)
        resource_release(&(*scratch)->resource);
    *scratch = NULL;
}

void lathe_stream_release(lathe_stream *stream) {
    if (!stream || is_forked_child() || !refcount_release(&stream->references))
        return;
    lathe_device *device = stream->device;
    capture_point_clear(&stream->capture);
    drop_scratch(&stream->scratch);
    drop_scratch(&stream->capture_scratch);
    timeline_seal(stream);
    stream_collect(stream);
    lathe_device_release(device);
}

lathe_device *lathe_stream_device(const lathe_stream *stream) {
    return stream ? stream->device : NULL;
}

lathe_status stream_check_not_capturing_locked(lathe_stream *stream, const char *caller) {
    if (capture_is_active(&stream->capture))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the stream is capturing, and this call cannot be captured; make it before "
                    "or after the capture, or on another stream",
                    caller);
    bool foreign;
    TRY(device_note(stream->device, stream_query_foreign(stream, &foreign)));
    if (foreign)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the stream is in the caller's own capture, and this call cannot be "
                    "captured; make it before or after the capture, or on another stream",
                    caller);
    return LATHE_OK;
}

lathe_status stream_check_not_capturing(lathe_stream *stream, const char *caller) {
    pthread_mutex_lock(&stream->lock);
    const lathe_status status = stream_check_not_capturing_locked(stream, caller);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

lathe_status lathe_stream_synchronize(lathe_stream *stream) {
    REQUIRE(stream);
    TRY(device_check(stream->device, __func__));
    TRY(stream_check_not_capturing(stream, __func__));
    TRY(timeline_wait(stream, __func__));
    device_settle(stream->device, stream);
    return stream_tell_fault(stream, __func__);
}

lathe_status lathe_stream_query(lathe_stream *stream) {
    REQUIRE(stream);
    lathe_device *device = stream->device;
    TRY(device_check(device, __func__));
    pthread_mutex_lock(&stream->lock);
    lathe_status status = stream_check_not_capturing_locked(stream, __func__);
    if (status == LATHE_OK)
        status = device_note(device, device->backend->stream_query(stream->handle));
    if (status == LATHE_OK)
        sequence_raise(&stream->completed, stream->submitted);
    pthread_mutex_unlock(&stream->lock);
    if (status == LATHE_ERROR_NOT_READY)
        return FAIL(status, "%s: the stream's work is still running", __func__);
    TRY(status);
    stream_collect(stream);
    return stream_tell_fault(stream, __func__);
}
