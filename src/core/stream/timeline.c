#include "core/stream/timeline.h"

#include "base/util.h"

/* The static functions here need the stream's lock. */

static lathe_status record_mark(lathe_stream *stream, stream_mark *mark) {
    lathe_device *device = stream->device;
    if (!mark->event) {
        backend_event *event;
        TRY(device_note(device, device->backend->event_create(device->handle, false, &event)));
        mark->event = event;
    }
    TRY(device_note(device, device->backend->event_record(mark->event, stream->handle)));
    mark->sequence = stream->submitted;
    return LATHE_OK;
}

lathe_status timeline_signal(lathe_stream *stream) {
    return record_mark(stream, &stream->signal);
}

static lathe_status query_foreign(const lathe_stream *stream, bool *capturing) {
    *capturing = false;
    if (stream->state == STREAM_VACANT || stream->state == STREAM_SEALED)
        return LATHE_OK;
    return device_note(stream->device, stream_query_foreign(stream, capturing));
}

/* The query fails for the legacy stream when touching it would end a capture of another. */
static bool may_touch(const lathe_stream *stream) {
    bool capturing;
    return query_foreign(stream, &capturing) == LATHE_OK && !capturing;
}

static void set_released(lathe_stream *stream, stream_state state) {
    pthread_mutex_lock(&stream->device->lock);
    stream->state = state;
    stream_join(stream, STREAMS_WATCHED);
    pthread_mutex_unlock(&stream->device->lock);
}

/* A stream that cannot be fenced now stays released, and each poll tries again. */
static void try_seal(lathe_stream *stream) {
    const bool covered = stream_has_passed(stream, stream->submitted) ||
                         stream->fence.sequence == stream->submitted ||
                         (may_touch(stream) && record_mark(stream, &stream->fence) == LATHE_OK);
    set_released(stream, covered ? STREAM_SEALED : STREAM_RELEASED);
}

void timeline_seal(lathe_stream *stream) {
    error_mute();
    pthread_mutex_lock(&stream->lock);
    try_seal(stream);
    pthread_mutex_unlock(&stream->lock);
    error_unmute();
}

/* One fence at a time: moving it on before it has passed could keep it ahead for ever. */
static void poll_locked(lathe_stream *stream) {
    lathe_device *device = stream->device;
    if (stream->state == STREAM_RELEASED)
        try_seal(stream);
    if (stream_has_passed(stream, stream->submitted) || !may_touch(stream))
        return;
    if (!stream_has_passed(stream, stream->fence.sequence)) {
        if (device_note(device, device->backend->event_query(stream->fence.event)) != LATHE_OK)
            return;
        sequence_raise(&stream->completed, stream->fence.sequence);
    }
    if (stream->state != STREAM_LIVE || stream_has_passed(stream, stream->submitted))
        return;
    if (device_note(device, device->backend->stream_query(stream->handle)) == LATHE_OK)
        sequence_raise(&stream->completed, stream->submitted);
    else
        record_mark(stream, &stream->fence);
}

void timeline_poll(lathe_stream *stream) {
    if (pthread_mutex_trylock(&stream->lock))
        return;
    error_mute();
    poll_locked(stream);
    error_unmute();
    pthread_mutex_unlock(&stream->lock);
}

uint64_t timeline_submitted(lathe_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    const uint64_t submitted = stream->submitted;
    pthread_mutex_unlock(&stream->lock);
    return submitted;
}

static lathe_status refuse_foreign(const char *caller) {
    return FAIL(LATHE_ERROR_INVALID,
                "%s: it has to wait for a stream that is in the caller's own capture; end that "
                "capture first, or synchronise the stream through Lathe before beginning it",
                caller);
}

static lathe_status block_on(const lathe_stream *stream, stream_state state) {
    const backend *driver = stream->device->backend;
    return state == STREAM_SEALED ? driver->event_synchronize(stream->fence.event)
                                  : driver->stream_synchronize(stream->handle);
}

/* Gives the lock up while it blocks, so that other threads can go on using the stream. */
static lathe_status wait_locked(lathe_stream *stream, const char *caller) {
    const stream_state state = stream->state;
    const uint64_t target = stream->submitted;
    if (state != STREAM_LIVE && stream_has_passed(stream, target))
        return LATHE_OK;
    bool capturing;
    TRY(query_foreign(stream, &capturing));
    if (capturing)
        return refuse_foreign(caller);

    stream->waiters++;
    pthread_mutex_unlock(&stream->lock);
    const lathe_status status = block_on(stream, state);
    pthread_mutex_lock(&stream->lock);
    stream->waiters--;
    if (status == LATHE_OK)
        sequence_raise(&stream->completed, target);
    return device_note(stream->device, status);
}

lathe_status timeline_wait(lathe_stream *stream, const char *caller) {
    pthread_mutex_lock(&stream->lock);
    const lathe_status status = wait_locked(stream, caller);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

static bool wait_keeping_lock(lathe_stream *stream, uint64_t target) {
    error_mute();
    const bool ended = may_touch(stream) &&
                       device_note(stream->device, block_on(stream, stream->state)) == LATHE_OK;
    error_unmute();
    if (ended)
        sequence_raise(&stream->completed, target);
    return ended;
}

bool timeline_wait_for_earlier(lathe_stream *stream) {
    return wait_keeping_lock(stream, stream->submitted - 1);
}

void timeline_wait_unless_locked(lathe_stream *stream) {
    if (pthread_mutex_trylock(&stream->lock))
        return;
    if (!stream_has_passed(stream, stream->submitted))
        wait_keeping_lock(stream, stream->submitted);
    pthread_mutex_unlock(&stream->lock);
}

lathe_status timeline_wait_for_uses(const resource *used, const char *caller) {
    FOR_EACH_STAMP (const stamp, it, used)
        if (!stream_has_passed(it->stream, it->used))
            TRY(timeline_wait(it->stream, caller));
    return LATHE_OK;
}

static bool is_behind(const lathe_stream *stream, const lathe_stream *other, uint64_t sequence) {
    if (other == stream || stream_has_passed(other, sequence))
        return true;
    const size_t slot = other->index % COUNT_OF(stream->awaited);
    return stream->awaited[slot].stream == other && stream->awaited[slot].sequence >= sequence;
}

bool timeline_needs_order(const lathe_stream *stream, const resource *used) {
    FOR_EACH_BARRIER (it, used)
        if (!is_behind(stream, it->stream, it->barrier))
            return true;
    return false;
}

/* Needs both locks. */
static lathe_status put_behind(lathe_stream *stream, lathe_stream *other, uint64_t sequence,
                               const char *caller) {
    if (is_behind(stream, other, sequence))
        return LATHE_OK;
    stream_mark *mark = other->fence.sequence >= sequence ? &other->fence : &other->signal;
    if (mark->sequence < sequence) {
        bool capturing;
        TRY(query_foreign(other, &capturing));
        if (capturing)
            return refuse_foreign(caller);
        TRY(record_mark(other, mark));
    }
    lathe_device *device = stream->device;
    stream->submitted++;
    TRY(device_note(device, device->backend->stream_wait(stream->handle, mark->event)));
    const size_t slot = other->index % COUNT_OF(stream->awaited);
    stream->awaited[slot].stream = other;
    stream->awaited[slot].sequence = mark->sequence;
    return LATHE_OK;
}

lathe_status timeline_order(lathe_stream *stream, const resource *used, const char *caller) {
    FOR_EACH_BARRIER (it, used) {
        lathe_stream *other = it->stream;
        if (other == stream || stream_has_passed(other, it->barrier))
            continue;
        const bool ours_first = stream->index < other->index;
        pthread_mutex_lock(ours_first ? &stream->lock : &other->lock);
        pthread_mutex_lock(ours_first ? &other->lock : &stream->lock);
        const lathe_status status = put_behind(stream, other, it->barrier, caller);
        pthread_mutex_unlock(&other->lock);
        pthread_mutex_unlock(&stream->lock);
        TRY(status);
    }
    return LATHE_OK;
}

/* Earlier work on the captured streams themselves is the caller's to order, as all of its own is.
 */
lathe_status timeline_order_on_host(const resource *used, const char *caller) {
    FOR_EACH_BARRIER (it, used) {
        lathe_stream *other = it->stream;
        if (stream_has_passed(other, it->barrier))
            continue;
        pthread_mutex_lock(&other->lock);
        error_mute();
        const bool reachable = may_touch(other);
        error_unmute();
        const lathe_status status = reachable ? wait_locked(other, caller) : LATHE_OK;
        pthread_mutex_unlock(&other->lock);
        TRY(status);
    }
    return LATHE_OK;
}
