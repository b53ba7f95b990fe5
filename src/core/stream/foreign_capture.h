/* A wrapped stream may be inside the caller's own driver capture. A command submitted there runs
 * whenever the caller launches its graph, so it gets no stamps: its resources are pinned to that
 * graph instead. Nothing else may be enqueued on the stream, or asked of it, meanwhile. */
#pragma once

#include "backends/graph.h"
#include "core/stream/command.h"

static inline lathe_status foreign_capture_query(const backend *backend, backend_stream *stream,
                                                 bool *capturing) {
    *capturing = false;
    return backend->graphs->is_capturing ? backend->graphs->is_capturing(stream, capturing)
                                         : LATHE_OK;
}

/* Before the command is submitted: keeps its resources, and `scratch` unless that is NULL, alive as
 * long as the caller's graph and its executables. */
lathe_status foreign_capture_pin(const backend *backend, backend_stream *stream,
                                 const command *command, resource *scratch);

/* Releases what the callers' destroyed graphs had pinned. One atomic load if there is nothing.
 * Call it with no lock held. */
void foreign_capture_collect(void);
