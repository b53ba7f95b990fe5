#include "core/stream/collect.h"

#include "core/memory/pool.h"
#include "core/stream/timeline.h"

/* Queues the resource behind one stream that still uses it, or as finished. Needs the lock. */
static void file_released(lathe_device *device, resource *released) {
    lathe_stream *stream = resource_busy_on(released, NULL);
    if (stream) {
        released->next_released = stream->released;
        stream->released = released;
    } else {
        released->next_released = device->finished;
        device->finished = released;
    }
}

/* Only when the stream has moved, so a long queue behind slow work costs nothing. Needs the lock.
 */
static void sweep(lathe_stream *stream) {
    const uint64_t completed = stream->completed;
    if (!stream->released || (completed == stream->swept && !stream->device->lost))
        return;
    stream->swept = completed;
    for (resource *it = atomic_exchange(&stream->released, NULL), *next; it; it = next) {
        next = it->next_released;
        file_released(stream->device, it);
    }
}

static bool has_foreign_capture_locked(const lathe_device *device) {
    bool capturing = false;
    error_mute();
    for (const lathe_stream *it = device->streams; it && !capturing && !device->lost; it = it->next)
        if ((it->state == STREAM_LIVE || it->state == STREAM_RELEASED) &&
            stream_query_foreign(it, &capturing) != LATHE_OK)
            capturing = true;
    error_unmute();
    return capturing;
}

bool device_has_foreign_capture(lathe_device *device) {
    pthread_mutex_lock(&device->lock);
    const bool capturing = has_foreign_capture_locked(device);
    pthread_mutex_unlock(&device->lock);
    return capturing;
}

static bool is_released(const lathe_stream *stream) {
    const stream_state state = stream->state;
    return state == STREAM_RELEASED || state == STREAM_SEALED;
}

/* Destroys the driver's stream of a released one that has finished, and leaves its place vacant. */
static void retire(lathe_stream *stream) {
    lathe_device *device = stream->device;
    if (pthread_mutex_trylock(&stream->lock))
        return;
    if (!is_released(stream) || stream->waiters || !stream_has_passed(stream, stream->submitted)) {
        pthread_mutex_unlock(&stream->lock);
        return;
    }
    backend_stream *handle = stream->handle;
    void (*release)(void *) = stream->release_handle;
    void *user = stream->release_user;
    pthread_mutex_lock(&device->lock);
    stream->state = STREAM_VACANT;
    pthread_mutex_unlock(&device->lock);
    pthread_mutex_unlock(&stream->lock);

    device->backend->stream_destroy(handle);
    if (release)
        release(user);
}

void device_collect(lathe_device *device) {
    error_mute();
    for (lathe_stream *it = device->streams; it; it = it->next) {
        if (it->released || is_released(it))
            timeline_poll(it);
        if (is_released(it))
            retire(it);
    }
    pthread_mutex_lock(&device->lock);
    for (lathe_stream *it = device->streams; it; it = it->next)
        sweep(it);
    resource *finished = NULL;
    if (device->finished && !has_foreign_capture_locked(device)) {
        finished = device->finished;
        device->finished = NULL;
    }
    pthread_mutex_unlock(&device->lock);

    for (resource *next; finished; finished = next) {
        next = finished->next_released;
        resource_drop_stamps(finished);
        finished->destroy(finished);
    }
    error_unmute();
}

void device_dispose(lathe_device *device, resource *released) {
    pthread_mutex_lock(&device->lock);
    file_released(device, released);
    pthread_mutex_unlock(&device->lock);
    device_collect(device);
}

void device_settle(lathe_device *device) {
    foreign_capture_collect();
    device_collect(device);
    pools_trim(device, TRIM_TO_THRESHOLD);
}

static uint64_t submitted_so_far(lathe_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    const uint64_t submitted = stream->submitted;
    pthread_mutex_unlock(&stream->lock);
    return submitted;
}

void device_reclaim(lathe_device *device) {
    error_mute();
    for (lathe_stream *it = device->streams; it; it = it->next)
        if (!stream_has_passed(it, submitted_so_far(it)))
            timeline_wait(it, __func__);
    error_unmute();
    foreign_capture_collect();
    device_collect(device);
    pools_trim(device, TRIM_ALL);
}

void device_drain(lathe_device *device) {
    error_mute();
    for (lathe_stream *it = device->streams; it; it = it->next) {
        const uint64_t submitted = submitted_so_far(it);
        /* A wait that fails once may have failed for want of host memory. */
        for (int attempt = 0; attempt < 2 && !stream_has_passed(it, submitted); attempt++)
            timeline_wait(it, __func__);
        sequence_raise(&it->completed, submitted);
    }
    error_unmute();
    device_collect(device);
}
