/* The path of every launch, copy and fill. Warm, it takes one lock, and neither allocates nor
 * records an event. */
#include "core/stream/command.h"

#include "backends/graph.h"
#include "core/memory/buffer.h"
#include "core/memory/reclaim.h"
#include "core/stream/observer.h"
#include "core/stream/timeline.h"

_Atomic(const observer *) stream_observer;

/* No other thread can be storing a higher number: that takes the stream's lock. */
static stamp *stamp_use(lathe_stream *stream, resource *used) {
    stamp *own = used->stamps;
    if (atomic_load_explicit(&own->stream, memory_order_relaxed) != stream)
        own = resource_stamp(used, stream);
    if (own)
        atomic_store_explicit(&own->used, stream->submitted, memory_order_release);
    return own;
}

static size_t scratch_needed(const command *work) {
    return work->owner ? work->encoder.scratch_size : 0;
}

static bool lacks_scratch(const allocation *scratch, const command *work) {
    return scratch_needed(work) > (scratch ? scratch->capacity : 0);
}

static lathe_status submit_op(lathe_stream *stream, const op *work, bool may_repeat) {
    const backend *driver = stream->device->backend;
    const lathe_status status = driver->submit(stream->handle, work);
    return status == LATHE_ERROR_OUT_OF_MEMORY && may_repeat && stream_reclaim(stream)
               ? driver->submit(stream->handle, work)
               : status;
}

/* Not inlined, so that other commands do not pay for its large frame. */
__attribute__((noinline)) static lathe_status
enqueue_encoded(lathe_stream *stream, const encoder *work, const allocation *scratch) {
    encoding encoded;
    TRY(encoder_run(work, (op_memory){.handle = scratch ? scratch->handle : NULL}, &encoded));
    for (size_t i = 0; i < encoded.op_count; i++)
        TRY(submit_op(stream, &encoded.ops[i], true));
    return LATHE_OK;
}

/* A caller's own native work may have failed half way, so it is not repeated. */
static lathe_status enqueue(lathe_stream *stream, const command *work, const allocation *scratch) {
    return device_note(stream->device,
                       work->owner ? enqueue_encoded(stream, &work->encoder, scratch)
                                   : submit_op(stream, &work->op, work->op.kind != OP_NATIVE));
}

__attribute__((cold)) static lathe_status enqueue_observed(lathe_stream *stream,
                                                           const command *work,
                                                           const allocation *scratch,
                                                           const observer *watching) {
    observation *begun = watching->before(stream, work);
    const lathe_status status = enqueue(stream, work, scratch);
    if (begun)
        watching->after(begun, stream, status);
    return status;
}

/* A command that fails keeps its number and stamps, since a part of it may have been enqueued. */
static lathe_status run_stamped(lathe_stream *stream, const command *work) {
    allocation *scratch = scratch_needed(work) ? stream->scratch : NULL;
    stream->submitted++;
    for (size_t i = 0; i < work->use_count; i++)
        if (!stamp_use(stream, work->uses[i].resource))
            return FAIL_NO_HOST_MEMORY();
    if (scratch && !stamp_use(stream, &scratch->resource))
        return FAIL_NO_HOST_MEMORY();
    const observer *watching = observer_now();
    return watching ? enqueue_observed(stream, work, scratch, watching)
                    : enqueue(stream, work, scratch);
}

static lathe_status run_pinned(lathe_stream *stream, const command *work) {
    allocation *scratch = scratch_needed(work) ? stream->capture_scratch : NULL;
    TRY(foreign_capture_pin(stream->device->backend, stream->handle, work,
                            scratch ? &scratch->resource : NULL));
    return enqueue(stream, work, scratch);
}

/* A graph may run beside the stream and beside other graphs, so each capture has its own scratch.
 */
static lathe_status forget_earlier_capture(lathe_stream *stream) {
    uint64_t id;
    TRY(stream->device->backend->graphs->capture_id(stream->handle, &id));
    if (stream->capture_scratch && stream->capture_scratch_id != id) {
        resource_release(&stream->capture_scratch->resource);
        stream->capture_scratch = NULL;
    }
    stream->capture_scratch_id = id;
    return LATHE_OK;
}

static bool needs_order(const lathe_stream *stream, const command *work) {
    for (size_t i = 0; i < work->use_count; i++)
        if (timeline_needs_order(stream, work->uses[i].resource))
            return true;
    return false;
}

/* The steps that need other locks, so the stream's is not held. */
static lathe_status prepare(lathe_stream *stream, const command *work, bool foreign, bool grow,
                            allocation **scratch) {
    for (size_t i = 0; i < work->use_count; i++) {
        const resource *used = work->uses[i].resource;
        TRY(foreign ? timeline_order_on_host(used, work->name)
                    : RECLAIMING(stream->device, timeline_order(stream, used, work->name)));
    }
    if (!grow)
        return LATHE_OK;
    return (foreign ? scratch_take_reserved : scratch_allocate)(stream->device,
                                                                scratch_needed(work), scratch);
}

static void keep_larger(allocation **kept, allocation *offered) {
    allocation *spare = offered;
    if (!*kept || (*kept)->capacity < offered->capacity) {
        spare = *kept;
        *kept = offered;
    }
    if (spare)
        resource_release(&spare->resource);
}

static lathe_status submit_locked(lathe_stream *stream, const command *work, const char *reason) {
    for (bool prepared = false;; prepared = true) {
        bool foreign = false;
        const bool recording = capture_is_active(&stream->capture);
        if (!recording)
            TRY(device_note(stream->device, stream_query_foreign(stream, &foreign)));
        if (reason && (recording || foreign))
            return FAIL(LATHE_ERROR_INVALID, "%s cannot be captured: %s", work->name, reason);
        if (recording)
            return capture_record(&stream->capture, work);

        if (foreign && scratch_needed(work))
            TRY(forget_earlier_capture(stream));
        allocation **scratch = foreign ? &stream->capture_scratch : &stream->scratch;
        const bool grow = lacks_scratch(*scratch, work);
        if (!grow && (prepared || !needs_order(stream, work)))
            return foreign ? run_pinned(stream, work) : run_stamped(stream, work);

        allocation *larger = NULL;
        pthread_mutex_unlock(&stream->lock);
        const lathe_status status = prepare(stream, work, foreign, grow, &larger);
        pthread_mutex_lock(&stream->lock);
        TRY(status);
        if (larger)
            keep_larger(scratch, larger);
    }
}

lathe_status stream_submit_now(lathe_stream *stream, const command *work, const char *reason) {
    TRY(device_check(stream->device, work->name));
    TRY(command_check_uses(work, stream->device));
    atomic_store_explicit(&stream->placement, 0, memory_order_relaxed);
    pthread_mutex_lock(&stream->lock);
    const lathe_status status = submit_locked(stream, work, reason);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

lathe_status stream_submit(lathe_stream *stream, const command *work) {
    return stream_submit_now(stream, work, NULL);
}

lathe_status stream_submit_and_wait(lathe_stream *stream, const command *work, const char *reason) {
    lathe_status status = stream_submit_now(stream, work, reason);
    if (status == LATHE_OK)
        status = timeline_wait(stream, work->name);
    if (status == LATHE_ERROR_DRIVER || status == LATHE_ERROR_OUT_OF_MEMORY) {
        error_mute();
        timeline_wait(stream, work->name);
        error_unmute();
    }
    TRY(status);
    return stream == stream->device->private_stream ? LATHE_OK
                                                    : stream_tell_fault(stream, work->name);
}

lathe_status stream_submit_locked(lathe_stream *stream, const command *work) {
    return run_stamped(stream, work);
}

static lathe_status capture_locked(lathe_stream *stream, const command *work, bool *captured) {
    for (bool prepared = false;; prepared = true) {
        const bool recording = capture_is_active(&stream->capture);
        *captured = recording;
        if (!recording)
            TRY(device_note(stream->device, stream_query_foreign(stream, captured)));
        if (!*captured)
            return LATHE_OK;
        TRY(command_check_uses(work, stream->device));
        if (recording || prepared)
            return recording ? capture_record(&stream->capture, work) : run_pinned(stream, work);
        pthread_mutex_unlock(&stream->lock);
        const lathe_status status = prepare(stream, work, true, false, NULL);
        pthread_mutex_lock(&stream->lock);
        TRY(status);
    }
}

lathe_status stream_submit_if_capturing(lathe_stream *stream, const command *work, bool *captured) {
    pthread_mutex_lock(&stream->lock);
    const lathe_status status = capture_locked(stream, work, captured);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

/* Gives the lock up for a while if the stream has to be ordered after another. */
static lathe_status begin_run(lathe_stream *stream, resource *whole, const char *caller) {
    TRY(stream_check_not_capturing_locked(stream, caller));
    if (timeline_needs_order(stream, whole)) {
        pthread_mutex_unlock(&stream->lock);
        const lathe_status status =
            RECLAIMING(stream->device, timeline_order(stream, whole, caller));
        pthread_mutex_lock(&stream->lock);
        TRY(status);
        TRY(stream_check_not_capturing_locked(stream, caller));
    }
    stream->last_unstamped = ++stream->submitted;
    stamp *own = stamp_use(stream, whole);
    if (!own)
        return FAIL_NO_HOST_MEMORY();
    resource_set_barrier(whole, own);
    return LATHE_OK;
}

lathe_status stream_run(lathe_stream *stream, resource *whole,
                        lathe_status (*run)(lathe_stream *stream, void *context), void *context,
                        const char *caller) {
    TRY(device_check(stream->device, caller));
    TRY(device_check_same(stream->device, whole->device, "what it runs", caller));
    pthread_mutex_lock(&stream->lock);
    lathe_status status = begin_run(stream, whole, caller);
    if (status == LATHE_OK)
        status = device_note(stream->device, run(stream, context));
    pthread_mutex_unlock(&stream->lock);
    return status;
}
