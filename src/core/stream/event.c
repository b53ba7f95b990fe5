#include "base/sized.h"
#include "core/device/peer.h"
#include "core/memory/reclaim.h"
#include "core/stream/collect.h"
#include "core/stream/deputy.h"
#include "core/stream/timeline.h"

#include <inttypes.h>
#include <stdlib.h>

lathe_status lathe_event_create(lathe_device *device, const lathe_event_desc *desc,
                                lathe_event **result) {
    REQUIRE_OUTPUT(result);
    REQUIRE(device);
    lathe_event_desc options;
    TRY(SIZED_READ(&options, desc));
    if (options.flags & ~(uint64_t)LATHE_EVENT_TIMING)
        return FAIL(LATHE_ERROR_INVALID, "%s: unknown flags %#" PRIx64, __func__, options.flags);
    TRY(device_check(device, __func__));
    lathe_event *event = calloc(1, sizeof *event);
    if (!event)
        return FAIL_NO_HOST_MEMORY();
    event->timing = options.flags & LATHE_EVENT_TIMING;
    const lathe_status status = RECLAIMING(
        device, device->backend->event_create(device->handle, event->timing, &event->handle));
    if (status != LATHE_OK) {
        free(event);
        return status;
    }
    refcount_init(&event->references);
    event->device = device_retain(device);
    pthread_mutex_init(&event->lock, NULL);
    *result = event;
    return LATHE_OK;
}

lathe_event *lathe_event_retain(lathe_event *event) {
    if (event)
        refcount_retain(&event->references);
    return event;
}

void lathe_event_release(lathe_event *event) {
    if (!event || is_forked_child() || !refcount_release(&event->references))
        return;
    lathe_device *device = event->device;
    error_mute();
    capture_point_clear(&event->capture);
    device->backend->event_destroy(event->handle);
    error_unmute();
    pthread_mutex_destroy(&event->lock);
    free(event);
    device_release(device);
}

lathe_device *lathe_event_device(const lathe_event *event) {
    return event ? event->device : NULL;
}

/* Keeps an event for as long as a graph may record it. */
typedef struct event_hold {
    resource resource;
    lathe_event *event;
} event_hold;

static void destroy_hold(resource *self) {
    event_hold *hold = CONTAINER_OF(self, event_hold, resource);
    lathe_event_release(hold->event);
    free(hold);
}

lathe_status event_make_command(lathe_event *event, event_command *made) {
    event_hold *hold = malloc(sizeof *hold);
    if (!hold)
        return FAIL_NO_HOST_MEMORY();
    resource_init(&hold->resource, event->device, destroy_hold);
    hold->event = lathe_event_retain(event);
    made->use = (command_use){&hold->resource, ACCESS_ANY};
    made->command = (command){.op = {.kind = OP_EVENT, .event = event->handle},
                              .name = "timing event",
                              .uses = &made->use,
                              .use_count = 1};
    return LATHE_OK;
}

static void set_record(lathe_event *event, lathe_stream *stream, bool foreign) {
    if (event->capture.capture)
        capture_point_clear(&event->capture);
    event->state = foreign ? EVENT_FOREIGN : EVENT_RECORDED;
    event->stream = stream;
    event->sequence = stream->submitted;
}

/* The event may pass before the rest of the command ends, so it vouches for no command. */
void event_note_record(resource *used, lathe_stream *stream) {
    lathe_event *event = CONTAINER_OF(used, event_hold, resource)->event;
    pthread_mutex_lock(&event->lock);
    event->records++;
    set_record(event, stream, false);
    event->sequence = 0;
    pthread_mutex_unlock(&event->lock);
}

/* The stream's last node stays the last of its commands. */
static lathe_status capture_timing(lathe_stream *stream, lathe_event *event) {
    event_command timing;
    TRY(event_make_command(event, &timing));
    const lathe_node last = stream->capture.last;
    const lathe_status status = capture_record(&stream->capture, &timing.command);
    stream->capture.last = last;
    resource_release(timing.use.resource);
    return status;
}

static lathe_status record_locked(lathe_stream *stream, lathe_event *event) {
    if (capture_is_active(&stream->capture)) {
        if (event->timing)
            TRY(capture_timing(stream, event));
        TRY(capture_record_event(&event->capture, &stream->capture));
        event->state = EVENT_CAPTURED;
        return LATHE_OK;
    }
    bool foreign;
    TRY(stream_query_foreign(stream, &foreign));
    event->records++;
    TRY(stream->device->backend->event_record(event->handle, stream->handle));
    set_record(event, stream, foreign);
    return LATHE_OK;
}

static lathe_status refuse_other_capture(const lathe_event *event) {
    return FAIL(LATHE_ERROR_INVALID,
                "lathe_stream_wait: the event was recorded in a capture on another device, %s, and "
                "a graph runs on one device; wait between launches",
                event->device->info->selector);
}

static lathe_status wait_locked(lathe_stream *stream, lathe_event *event) {
    if (event->state == EVENT_UNRECORDED)
        return LATHE_OK;
    if (event->state == EVENT_CAPTURED && event->device != stream->device)
        return refuse_other_capture(event);
    bool foreign;
    TRY(stream_query_foreign(stream, &foreign));
    if (foreign && event->state != EVENT_FOREIGN)
        return FAIL(LATHE_ERROR_INVALID,
                    "lathe_stream_wait: the stream is in the caller's own capture, and the event "
                    "was recorded outside it");
    if (event->state == EVENT_CAPTURED || capture_is_active(&stream->capture))
        return capture_wait(&stream->capture, &event->capture);
    if (event->state == EVENT_FOREIGN)
        stream_expose(stream); /* it joins the caller's capture */
    else
        stream->submitted++;
    return stream->device->backend->stream_wait(stream->handle, event->handle);
}

/* A deputy joins no capture. */
static lathe_status wait_as_deputy(lathe_stream *stream, lathe_event *event) {
    return event->state == EVENT_RECORDED ? wait_locked(stream, event)
                                          : refuse_other_capture(event);
}

typedef lathe_status event_step(lathe_stream *stream, lathe_event *event);

static lathe_status with_both_locked(lathe_stream *stream, lathe_event *event, event_step *step) {
    pthread_mutex_lock(&stream->lock);
    pthread_mutex_lock(&event->lock);
    const lathe_status status = step(stream, event);
    pthread_mutex_unlock(&event->lock);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

static lathe_status run_step(lathe_stream *stream, lathe_event *event, event_step *step,
                             const char *caller) {
    TRY(device_check(stream->device, caller));
    TRY(device_check(event->device, caller));
    return RECLAIMING(stream->device, with_both_locked(stream, event, step));
}

lathe_status lathe_event_record(lathe_event *event, lathe_stream *stream) {
    REQUIRE(event);
    REQUIRE(stream);
    TRY(device_check_same(stream->device, event->device, "the event", __func__));
    return run_step(stream, event, record_locked, __func__);
}

static lathe_status wait_through_deputy(lathe_stream *stream, lathe_event *event,
                                        const char *caller) {
    TRY(device_check(stream->device, caller));
    TRY(device_check(event->device, caller));
    pthread_mutex_lock(&event->lock);
    const bool recorded = event->state != EVENT_UNRECORDED;
    pthread_mutex_unlock(&event->lock);
    if (!recorded)
        return LATHE_OK;
    lathe_stream *leader;
    TRY(stream_deputy(stream, event->device, &leader));
    TRY(run_step(leader, event, wait_as_deputy, caller));
    return RECLAIMING(stream->device, stream_follow_now(stream, leader, caller));
}

lathe_status lathe_stream_wait(lathe_stream *stream, lathe_event *event) {
    REQUIRE(stream);
    REQUIRE(event);
    if (event->device != stream->device && !devices_share_events(stream->device, event->device))
        return wait_through_deputy(stream, event, __func__);
    return run_step(stream, event, wait_locked, __func__);
}

/* Where the event was last recorded; the stream is NULL if nowhere. */
typedef struct event_place {
    lathe_stream *stream;
    uint64_t sequence, records;
} event_place;

static lathe_status find_place(lathe_event *event, const char *caller, event_place *place) {
    TRY(device_check(event->device, caller));
    pthread_mutex_lock(&event->lock);
    const bool captured = event->state == EVENT_CAPTURED || event->state == EVENT_FOREIGN;
    *place = (event_place){event->stream, event->sequence, event->records};
    pthread_mutex_unlock(&event->lock);
    if (captured)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the event was last recorded in a capture, where it only orders streams; "
                    "record it outside one first or, for a timing event, launch the executable",
                    caller);
    return LATHE_OK;
}

static lathe_status observe(lathe_event *event, bool wait, const char *caller) {
    event_place place;
    TRY(find_place(event, caller, &place));
    if (!place.stream)
        return LATHE_OK;
    const backend *driver = event->device->backend;
    const lathe_status status =
        (wait ? driver->event_synchronize : driver->event_query)(event->handle);
    if (status == LATHE_ERROR_NOT_READY)
        return FAIL(status, "%s: the work before the event is still running", caller);
    TRY(device_note(event->device, status));
    /* The answer may be about a record that another thread has made meanwhile. */
    if (event->records == place.records)
        sequence_raise(&place.stream->completed, place.sequence);
    stream_collect(place.stream);
    return stream_tell_fault(place.stream, caller);
}

lathe_status lathe_event_synchronize(lathe_event *event) {
    REQUIRE(event);
    return observe(event, true, __func__);
}

lathe_status lathe_event_query(lathe_event *event) {
    REQUIRE(event);
    return observe(event, false, __func__);
}

static lathe_status check_timed(lathe_event *event, const char *which, const char *caller) {
    event_place place;
    TRY(find_place(event, caller, &place));
    if (!event->timing)
        return FAIL(LATHE_ERROR_INVALID, "%s: the %s event was created without LATHE_EVENT_TIMING",
                    caller, which);
    if (!place.stream)
        return FAIL(LATHE_ERROR_INVALID, "%s: the %s event has not been recorded", caller, which);
    return LATHE_OK;
}

lathe_status lathe_event_elapsed(lathe_event *start, lathe_event *end, double *microseconds) {
    REQUIRE(microseconds);
    *microseconds = 0;
    REQUIRE(start);
    REQUIRE(end);
    lathe_device *device = start->device;
    TRY(device_check_same(device, end->device, "the end event", __func__));
    TRY(check_timed(start, "start", __func__));
    TRY(check_timed(end, "end", __func__));
    const lathe_status status =
        device->backend->event_elapsed(start->handle, end->handle, microseconds);
    if (status == LATHE_ERROR_NOT_READY)
        return FAIL(status, "%s: the work before the events is still running", __func__);
    return device_note(device, status);
}
