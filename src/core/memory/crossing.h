/* Copies, plain or strided, that take memory of another device than their stream's. Their uses are
 * the destination and then the source, and both sides may be host memory. */
#pragma once

#include "core/memory/buffer.h"

static inline bool is_crossing(const lathe_device *device, const lathe_buffer *to,
                               const lathe_buffer *from) {
    return buffer_resource(to)->device != device || buffer_resource(from)->device != device;
}

/* For a copy on `device`: makes a remote use of each buffer of another device that it can reach
 * directly. Graphs take such a copy if that is all of them. */
lathe_status crossing_reach(lathe_device *device, command_use uses[2], const char *caller);

/* Runs or records it, after crossing_reach(). */
lathe_status crossing_submit(lathe_stream *stream, const command *work);
