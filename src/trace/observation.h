/* The timing of one command, or of one launch of an executable. A command lies between two events.
 * An executable's nodes are timed by the device's clock inside its graph where kernels have one,
 * and are otherwise enqueued in turn with an event behind each. */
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
    allocation *readings; /* of the clock, in pinned memory; NULL if events time it */
    size_t span_count, mark_count;
    backend_event *marks[]; /* the first is before all its work, and the last behind */
};

/* These two take over the reference to the probe, and give NULL only if the host is out of memory.
 */
observation *observe_command(probe *source, lathe_stream *stream, const command *work);
observation *observe_launch(probe *source, lathe_stream *stream, lathe_executable *executable,
                            lowering *lowered);

/* Hold the stream's lock for this and the next. */
void observation_mark(observation *self, lathe_stream *stream);

/* Launches the executable that it was made for. */
lathe_status observation_launch(observation *self, lathe_stream *stream,
                                const lathe_executable *executable, const lowering *lowered);

/* Fills in the spans. LATHE_ERROR_NOT_READY while the work is running. */
lathe_status observation_read(observation *self);

void observation_free(observation *self);
