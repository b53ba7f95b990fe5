#include "core/stream/deputy.h"

#include "backends/peer.h"
#include "core/device/peer.h"
#include "core/memory/reclaim.h"
#include "core/stream/timeline.h"

#include <stdio.h>
#include <stdlib.h>

static bool is_idle(lathe_stream *stream) {
    timeline_poll(stream);
    if (pthread_mutex_trylock(&stream->lock))
        return false;
    const bool idle = stream_has_passed(stream, stream->submitted);
    pthread_mutex_unlock(&stream->lock);
    return idle;
}

/* The one that last served the stream, else an idle one, a new one, or each in turn. */
static deputy *choose(lathe_device *device, const lathe_stream *master) {
    deputy *const first = device->deputies, *const end = first + COUNT_OF(device->deputies);
    for (deputy *it = first; it < end && it->stream; it++)
        if (it->master == master)
            return it;
    for (deputy *it = first; it < end; it++)
        if (!it->stream || is_idle(it->stream))
            return it;
    return &first[device->deputies_shared++ % COUNT_OF(device->deputies)];
}

static lathe_status appoint(lathe_device *device, const lathe_stream *master,
                            lathe_stream **result) {
    pthread_mutex_lock(&device->deputy_lock);
    deputy *chosen = choose(device, master);
    lathe_status status = LATHE_OK;
    if (!chosen->stream) {
        backend_stream *handle;
        status = device->backend->stream_create(device->handle, 0, &handle);
        if (status == LATHE_OK)
            status = stream_install(device, handle, &chosen->stream);
    }
    chosen->master = master;
    *result = chosen->stream;
    pthread_mutex_unlock(&device->deputy_lock);
    return status;
}

lathe_status stream_deputy(lathe_stream *stream, lathe_device *device, lathe_stream **result) {
    *result = stream;
    return device == stream->device ? LATHE_OK
                                    : RECLAIMING(device, appoint(device, stream, result));
}

void deputies_seal(lathe_device *device) {
    for (size_t i = 0; i < COUNT_OF(device->deputies) && device->deputies[i].stream; i++)
        timeline_seal(device->deputies[i].stream);
}

static int compare_lock_order(const void *a, const void *b) {
    const lathe_stream *left = *(lathe_stream *const *)a, *right = *(lathe_stream *const *)b;
    if (left->device != right->device)
        return (uintptr_t)left->device < (uintptr_t)right->device ? -1 : 1;
    return (left->index > right->index) - (left->index < right->index);
}

void streams_lock(lathe_stream **streams, size_t count) {
    qsort(streams, count, sizeof(lathe_stream *), compare_lock_order);
    for (size_t i = 0; i < count; i++)
        if (!i || streams[i] != streams[i - 1])
            pthread_mutex_lock(&streams[i]->lock);
}

void streams_unlock(lathe_stream *const *streams, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!i || streams[i] != streams[i - 1])
            pthread_mutex_unlock(&streams[i]->lock);
}

/* The waiting device outlasts this, since its stream is held. The other may have closed. */
typedef struct host_wait {
    const peer_backend *driver;
    backend_signal *signal;
    const lathe_device_info *leader;
    lathe_device *waiter;
} host_wait;

static void await_signal(void *user) {
    host_wait *wait = user;
    if (!wait->driver->signal_await(wait->signal)) {
        char reason[DEVICE_REASON_SIZE];
        snprintf(reason, sizeof reason, "it waited for work on %s, which failed",
                 wait->leader->selector);
        device_add_fault(wait->waiter, LATHE_ERROR_DRIVER, reason);
    }
    free(wait);
}

static lathe_status follow_through_host(lathe_stream *stream, lathe_stream *leader) {
    host_wait *wait = malloc(sizeof *wait);
    if (!wait)
        return FAIL_NO_HOST_MEMORY();
    *wait = (host_wait){.driver = leader->device->backend->peers,
                        .leader = leader->device->info,
                        .waiter = stream->device};
    const lathe_status status = wait->driver->signal_raise(leader->handle, &wait->signal);
    if (status != LATHE_OK) {
        free(wait);
        return device_note(leader->device, status);
    }
    const op_host held = {await_signal, wait};
    return device_note(stream->device, stream->device->backend->peers->hold(stream->handle, held));
}

lathe_status stream_follow(lathe_stream *stream, lathe_stream *leader) {
    if (stream == leader)
        return LATHE_OK;
    stream->submitted++;
    lathe_device *device = stream->device;
    if (!devices_share_events(device, leader->device))
        return follow_through_host(stream, leader);
    TRY(timeline_signal(leader));
    return device_note(device, device->backend->stream_wait(stream->handle, leader->signal.event));
}

lathe_status stream_follow_now(lathe_stream *stream, lathe_stream *leader, const char *caller) {
    lathe_stream *both[] = {stream, leader};
    streams_lock(both, COUNT_OF(both));
    lathe_status status = stream_check_not_capturing_locked(stream, caller);
    if (status == LATHE_OK)
        status = stream_follow(stream, leader);
    streams_unlock(both, COUNT_OF(both));
    return status;
}

bool resource_is_barred(const resource *used) {
    FOR_EACH_BARRIER (it, used) {
        if (!stream_has_passed(it->stream, it->barrier))
            timeline_poll(it->stream);
        if (!stream_has_passed(it->stream, it->barrier))
            return true;
    }
    return false;
}

lathe_status resource_stamp_latest(resource *used, lathe_stream *stream) {
    stamp *own = resource_stamp(used, stream);
    if (!own)
        return FAIL_NO_HOST_MEMORY();
    sequence_raise(&own->used, stream->submitted);
    return LATHE_OK;
}

lathe_status remote_use_begin(lathe_stream *stream, resource *used, const char *caller) {
    TRY(device_check(used->device, caller));
    if (!resource_is_barred(used))
        return LATHE_OK;
    lathe_stream *leader;
    TRY(stream_deputy(stream, used->device, &leader));
    TRY(timeline_order(leader, used, caller));
    return stream_follow_now(stream, leader, caller);
}

static lathe_status stamp_behind(lathe_stream *stream, resource *used, lathe_stream **follower) {
    lathe_stream *own = *follower;
    if (!own || own->device != used->device) {
        TRY(stream_deputy(stream, used->device, &own));
        TRY(stream_follow_now(own, stream, __func__));
        *follower = own;
    }
    pthread_mutex_lock(&own->lock);
    const lathe_status status = resource_stamp_latest(used, own);
    pthread_mutex_unlock(&own->lock);
    return status;
}

void remote_use_end(lathe_stream *stream, resource *used, lathe_stream **follower) {
    error_mute();
    if (stamp_behind(stream, used, follower) != LATHE_OK)
        timeline_wait(stream, __func__);
    error_unmute();
}
