/* Copies and fills. */
#include "core/memory/buffer.h"
#include "core/memory/crossing.h"
#include "core/stream/collect.h"
#include "core/stream/stream.h"

#include <string.h>

static op_memory place_in(const lathe_buffer *buffer, size_t offset) {
    if (buffer->allocation->host)
        return (op_memory){0};
    return (op_memory){buffer->allocation->handle, buffer->offset + offset};
}

static void *host_place_in(const lathe_buffer *buffer, size_t offset) {
    char *host = lathe_buffer_host(buffer);
    return host ? host + offset : NULL;
}

lathe_status transfer_copy(lathe_device *device, lathe_buffer *to, size_t to_offset,
                           lathe_buffer *from, size_t from_offset, size_t size, const char *caller,
                           transfer *copy) {
    TRY(buffer_check_range(to, lathe_buffer_device(to), to_offset, size, "the destination",
                           caller));
    TRY(buffer_check_range(from, lathe_buffer_device(from), from_offset, size, "the source",
                           caller));
    op_copy places = {.to = place_in(to, to_offset),
                      .from = place_in(from, from_offset),
                      .to_host = host_place_in(to, to_offset),
                      .from_host = host_place_in(from, from_offset),
                      .size = size};
    const bool crosses = is_crossing(device, to, from);
    if (places.to_host && places.from_host && !crosses) {
        if (!allocation_is_reachable(to->allocation))
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: both buffers are pinned; use memcpy() on lathe_buffer_host()", caller);
        places.to_host = NULL;
        places.to = (op_memory){to->allocation->handle, to->offset + to_offset};
    }
    if (buffers_overlap(to, to_offset, size, from, from_offset, size))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the source and the destination overlap (%zu bytes, from offset %zu to "
                    "offset %zu)",
                    caller, size, from_offset, to_offset);
    copy->uses[0] = (command_use){buffer_resource(to), ACCESS_WRITE};
    copy->uses[1] = (command_use){buffer_resource(from), ACCESS_ANY};
    copy->command = (command){.op = {.kind = OP_COPY, .copy = places},
                              .name = "copy",
                              .uses = copy->uses,
                              .use_count = 2};
    return crosses ? crossing_reach(device, copy->uses, caller) : LATHE_OK;
}

lathe_status transfer_fill(const lathe_device *device, lathe_buffer *buffer, size_t offset,
                           size_t size, const void *pattern, size_t pattern_size,
                           const char *caller, transfer *fill) {
    buffer_range range;
    TRY(buffer_get_range(buffer, device, offset, size, "the buffer", caller, &range));
    if (!pattern)
        return FAIL(LATHE_ERROR_INVALID, "%s: pattern is NULL", caller);
    if (pattern_size != 1 && pattern_size != 2 && pattern_size != 4 && pattern_size != 8)
        return FAIL(LATHE_ERROR_INVALID, "%s: the pattern has %zu bytes, not 1, 2, 4 or 8", caller,
                    pattern_size);
    if (size % pattern_size)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: size %zu is not a multiple of the pattern's %zu bytes", caller, size,
                    pattern_size);
    if (pattern_size == 8 && memcmp(pattern, (const char *)pattern + 4, 4) == 0)
        pattern_size = 4; /* which drivers are faster at */
    op_fill filling = {.to = range.memory, .size = size, .pattern_size = pattern_size};
    memcpy(filling.pattern, pattern, pattern_size);
    fill->uses[0] = (command_use){range.resource, ACCESS_WRITE};
    fill->command = (command){.op = {.kind = OP_FILL, .fill = filling},
                              .name = "fill",
                              .uses = fill->uses,
                              .use_count = 1};
    return LATHE_OK;
}

/* An empty transfer makes no node, and the one before must not be taken for it. */
static lathe_status submit_unless_empty(lathe_stream *stream, const transfer *work, size_t size) {
    if (size)
        return stream_submit(stream, &work->command);
    pthread_mutex_lock(&stream->lock);
    stream->capture.last = 0;
    pthread_mutex_unlock(&stream->lock);
    return LATHE_OK;
}

lathe_status lathe_buffer_copy(lathe_stream *stream, lathe_buffer *to, size_t to_offset,
                               lathe_buffer *from, size_t from_offset, size_t size) {
    REQUIRE(stream);
    TRY(device_check(stream->device, __func__));
    transfer copy;
    TRY(transfer_copy(stream->device, to, to_offset, from, from_offset, size, __func__, &copy));
    if (size && is_crossing(stream->device, to, from))
        return crossing_submit(stream, &copy.command);
    return submit_unless_empty(stream, &copy, size);
}

lathe_status lathe_buffer_fill(lathe_stream *stream, lathe_buffer *buffer, size_t offset,
                               size_t size, const void *pattern, size_t pattern_size) {
    REQUIRE(stream);
    TRY(device_check(stream->device, __func__));
    transfer fill;
    TRY(transfer_fill(stream->device, buffer, offset, size, pattern, pattern_size, __func__,
                      &fill));
    return submit_unless_empty(stream, &fill, size);
}

typedef enum host_mode { HOST_ASYNC, HOST_BLOCKING } host_mode;

/* `copy` has its size, and the host pointer of its direction. */
static lathe_status copy_with_host(lathe_stream *stream, lathe_buffer *buffer, size_t offset,
                                   op_copy copy, host_mode mode, const char *caller) {
    if (!stream)
        return FAIL(LATHE_ERROR_INVALID, "%s: stream is NULL", caller);
    TRY(device_check(stream->device, caller));
    buffer_range range;
    TRY(buffer_get_range(buffer, stream->device, offset, copy.size, "the buffer", caller, &range));
    if (!copy.size)
        return LATHE_OK;
    if (!copy.to_host && !copy.from_host)
        return FAIL(LATHE_ERROR_INVALID, "%s: data is NULL", caller);
    *(copy.from_host ? &copy.to : &copy.from) = range.memory;
    const command_use use = {range.resource, copy.from_host ? ACCESS_WRITE : ACCESS_ANY};
    const command work = {
        .op = {.kind = OP_COPY, .copy = copy}, .name = caller, .uses = &use, .use_count = 1};
    if (mode == HOST_ASYNC)
        return stream_submit_now(
            stream, &work,
            "a graph cannot borrow host memory; use lathe_buffer_copy() with a pinned buffer");
    TRY(stream_submit_and_wait(stream, &work,
                               "it waits for the stream, which is capturing; use "
                               "lathe_buffer_copy() with a pinned buffer"));
    stream_collect(stream);
    return LATHE_OK;
}

lathe_status lathe_buffer_write(lathe_stream *stream, lathe_buffer *buffer, size_t offset,
                                const void *data, size_t size) {
    const op_copy copy = {.from_host = data, .size = size};
    return copy_with_host(stream, buffer, offset, copy, HOST_BLOCKING, __func__);
}

lathe_status lathe_buffer_read(lathe_stream *stream, lathe_buffer *buffer, size_t offset,
                               void *data, size_t size) {
    const op_copy copy = {.to_host = data, .size = size};
    return copy_with_host(stream, buffer, offset, copy, HOST_BLOCKING, __func__);
}

lathe_status lathe_buffer_write_async(lathe_stream *stream, lathe_buffer *buffer, size_t offset,
                                      const void *data, size_t size) {
    const op_copy copy = {.from_host = data, .size = size};
    return copy_with_host(stream, buffer, offset, copy, HOST_ASYNC, __func__);
}

lathe_status lathe_buffer_read_async(lathe_stream *stream, lathe_buffer *buffer, size_t offset,
                                     void *data, size_t size) {
    const op_copy copy = {.to_host = data, .size = size};
    return copy_with_host(stream, buffer, offset, copy, HOST_ASYNC, __func__);
}
