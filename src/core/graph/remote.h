/* Copy nodes that take memory of another device. An executable cannot stand for that memory, as it
 * does for its own device's, so each launch orders and stamps it. Hold no stream's lock. */
#pragma once

#include "core/graph/lowering.h"

lathe_status remote_nodes_begin(const recording *recorded, lathe_stream *stream,
                                const char *caller);

/* After a launch that failed too, since a part of it may be running. */
void remote_nodes_end(const recording *recorded, lathe_stream *stream);
