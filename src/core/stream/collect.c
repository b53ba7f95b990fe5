#include "core/stream/collect.h"

#include "core/stream/timeline.h"

enum { BUSY_STREAMS_POLLED = 16 };

/* Joins two skew heaps, whose roots wait for the lowest numbers. */
static resource *merge(resource *a, resource *b) {
    resource *root, **link = &root;
    while (a && b) {
        resource *first = a->awaited <= b->awaited ? a : b;
        b = first == a ? b : a;
        a = first->later[1];
        first->later[1] = first->later[0];
        *link = first;
        link = &first->later[0];
    }
    *link = a ? a : b;
    return root;
}

/* Queues the resource behind one stream that still uses it, or as finished. Needs the lock. */
static void file_released(lathe_device *device, resource *released) {
    const stamp *use = resource_busy_on(released, NULL);
    if (!use) {
        released->later[0] = device->finished;
        device->finished = released;
        return;
    }
    lathe_stream *stream = use->stream;
    released->awaited = use->used;
    released->later[0] = released->later[1] = NULL;
    stream->released = merge(stream->released, released);
    stream_join(stream, STREAMS_WATCHED);
}

/* Needs the lock. */
static void sweep(lathe_stream *stream) {
    while (stream->released && stream_has_passed(stream, stream->released->awaited)) {
        resource *passed = stream->released;
        stream->released = merge(passed->later[0], passed->later[1]);
        file_released(stream->device, passed);
    }
}

static bool has_foreign_capture_locked(lathe_device *device) {
    if (!device->backend->graphs->is_capturing || device->lost)
        return false;
    bool capturing = false;
    error_mute();
    FOR_EACH_STREAM (it, device, STREAMS_EXPOSED) {
        if (it->state != STREAM_SEALED && stream_query_foreign(it, &capturing) != LATHE_OK)
            capturing = true;
        if (capturing)
            break;
    }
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
    stream_leave(stream, STREAMS_OPEN);
    stream_leave(stream, STREAMS_EXPOSED);
    stream_join(stream, STREAMS_VACANT);
    pthread_mutex_unlock(&device->lock);
    pthread_mutex_unlock(&stream->lock);

    device->backend->stream_destroy(handle);
    if (release)
        release(user);
}

/* Whether nothing waits for the stream any more. */
static bool attend(lathe_stream *stream) {
    timeline_poll(stream);
    if (is_released(stream))
        retire(stream);
    pthread_mutex_lock(&stream->device->lock);
    sweep(stream);
    const bool done = !stream->released && !is_released(stream);
    if (done)
        stream_leave(stream, STREAMS_WATCHED);
    pthread_mutex_unlock(&stream->device->lock);
    return done;
}

void streams_visit(lathe_device *device, stream_set set, size_t patience,
                   bool (*visit)(lathe_stream *stream)) {
    const bool take_turns = device->streams[set].count > patience;
    FOR_EACH_STREAM (it, device, set) {
        if (visit(it))
            continue;
        if (take_turns)
            roster_move_to_back(&device->streams[set], &it->entries[set]);
        if (!--patience)
            break;
    }
}

static void collect(lathe_device *device, lathe_stream *first, size_t patience) {
    error_mute();
    /* Among a few, its turn comes anyway. */
    if (first && stream_is_in(first, STREAMS_WATCHED) &&
        device->streams[STREAMS_WATCHED].count > patience)
        attend(first);
    streams_visit(device, STREAMS_WATCHED, patience, attend);
    pthread_mutex_lock(&device->lock);
    resource *finished = NULL;
    if (device->finished && !has_foreign_capture_locked(device)) {
        finished = device->finished;
        device->finished = NULL;
    }
    pthread_mutex_unlock(&device->lock);

    for (resource *next; finished; finished = next) {
        next = finished->later[0];
        resource_drop_stamps(finished);
        finished->destroy(finished);
    }
    error_unmute();
}

void device_collect(lathe_device *device) {
    collect(device, NULL, BUSY_STREAMS_POLLED);
}

void device_collect_all(lathe_device *device) {
    collect(device, NULL, SIZE_MAX);
}

void stream_collect(lathe_stream *stream) {
    collect(stream->device, stream, BUSY_STREAMS_POLLED);
}

void device_dispose(lathe_device *device, resource *released) {
    pthread_mutex_lock(&device->lock);
    file_released(device, released);
    pthread_mutex_unlock(&device->lock);
    device_collect(device);
}

void device_drain(lathe_device *device) {
    error_mute();
    FOR_EACH_STREAM (it, device, STREAMS_OPEN) {
        const uint64_t submitted = timeline_submitted(it);
        /* A wait that fails once may have failed for want of host memory. */
        for (int attempt = 0; attempt < 2 && !stream_has_passed(it, submitted); attempt++)
            timeline_wait(it, __func__);
        sequence_raise(&it->completed, submitted);
    }
    error_unmute();
    device_collect_all(device);
}
