/* The timing of one command, or of one launch of an executable. */
#pragma once

#include "core/stream/observer.h"
#include "trace/probe.h"

struct observation {
    list_link link;
    uint64_t number;
    probe *source; /* with a reference */
    const lathe_stream *stream;
    timed_work work;
    bool failed;
    size_t span_count, mark_count;
    backend_event *marks[]; /* one before each span, and one behind the last */
};

/* These run under the stream's lock. The first two take over the reference to the probe, and give
 * NULL only if the host is out of memory. */
observation *observe_command(probe *source, lathe_stream *stream, const command *work);
observation *observe_launch(probe *source, lathe_stream *stream, lathe_executable *executable,
                            lowering *lowered);
void observation_mark(observation *self, lathe_stream *stream);

/* Launches the executable that it was made for. */
lathe_status observation_launch(observation *self, lathe_stream *stream,
                                const lathe_executable *executable, const lowering *lowered);

/* Fills in the spans. LATHE_ERROR_NOT_READY while the work is running. */
lathe_status observation_read(observation *self);

void observation_free(observation *self);
