/* Freezing and thawing. */
#include "core/memory/buffer.h"
#include "core/stream/timeline.h"

/* Executables stamp no buffer, and nor does the caller's own work on a stream that it can reach. */
static lathe_status wait_for_unstamped_work(lathe_stream *stream, const char *caller) {
    pthread_mutex_lock(&stream->lock);
    const bool shared = stream->state == STREAM_LIVE && stream->exposed;
    const bool running = !stream_has_passed(stream, stream->last_unstamped);
    bool foreign = false;
    const lathe_status status = shared ? stream_query_foreign(stream, &foreign) : LATHE_OK;
    pthread_mutex_unlock(&stream->lock);
    TRY(device_note(stream->device, status));
    return running || (shared && !foreign) ? timeline_wait(stream, caller) : LATHE_OK;
}

static lathe_status check_may_change(resource *memory, const char *caller) {
    TRY(device_check(memory->device, caller));
    if (memory->captures)
        return FAIL(
            LATHE_ERROR_INVALID,
            "%s: a capture in progress uses the buffer; call it before or after the capture",
            caller);
    return LATHE_OK;
}

static void set_frozen(resource *memory, bool frozen) {
    memory->frozen = frozen;
    memory->device->freeze_epoch++;
}

lathe_status lathe_buffer_freeze(lathe_buffer *buffer) {
    REQUIRE(buffer);
    resource *memory = buffer_resource(buffer);
    TRY(check_may_change(memory, __func__));
    if (resource_is_frozen(memory))
        return LATHE_OK;
    TRY(timeline_wait_for_uses(memory, __func__));
    FOR_EACH_STREAM (stream, memory->device, STREAMS_OPEN)
        TRY(wait_for_unstamped_work(stream, __func__));
    set_frozen(memory, true);
    return LATHE_OK;
}

/* Copies a byte of the buffer. That stamps it behind the caller's own work on the stream, and no
 * dependent launch starts ahead of a copy, as it could ahead of the kernel that writes the buffer.
 */
static lathe_status read_behind(lathe_stream *stream, lathe_buffer *buffer) {
    lathe_buffer *sink;
    TRY(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = 1), &sink));
    const lathe_status status = lathe_buffer_copy(stream, sink, 0, buffer, 0, 1);
    lathe_buffer_release(sink);
    return status;
}

/* Any executable that is running may be writing the buffer. */
static lathe_status stamp_running_executables(resource *memory) {
    FOR_EACH_STREAM (stream, memory->device, STREAMS_OPEN) {
        pthread_mutex_lock(&stream->lock);
        const uint64_t last = stream->last_unstamped;
        pthread_mutex_unlock(&stream->lock);
        if (stream_has_passed(stream, last))
            continue;
        stamp *own = resource_stamp(memory, stream);
        if (!own)
            return FAIL_NO_HOST_MEMORY();
        sequence_raise(&own->used, last);
    }
    return LATHE_OK;
}

lathe_status lathe_buffer_freeze_async(lathe_stream *stream, lathe_buffer *buffer) {
    REQUIRE(stream);
    TRY(buffer_check_range(buffer, stream->device, 0, 0, "the buffer", __func__));
    resource *memory = buffer_resource(buffer);
    TRY(check_may_change(memory, __func__));
    if (resource_is_frozen(memory))
        return LATHE_OK;
    TRY(stream_check_not_capturing(stream, __func__));
    TRY(read_behind(stream, buffer));
    TRY(stamp_running_executables(memory));
    resource_bar_old_uses(memory);
    set_frozen(memory, true);
    return LATHE_OK;
}

lathe_status lathe_buffer_thaw(lathe_buffer *buffer) {
    REQUIRE(buffer);
    resource *memory = buffer_resource(buffer);
    TRY(check_may_change(memory, __func__));
    if (buffer->allocation->read_only)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the buffer is registered memory that the process cannot write", __func__);
    if (resource_is_frozen(memory))
        set_frozen(memory, false);
    return LATHE_OK;
}

bool lathe_buffer_is_frozen(const lathe_buffer *buffer) {
    return buffer && resource_is_frozen(buffer_resource(buffer));
}
