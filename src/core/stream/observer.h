/* How a profiler sees the commands that streams run. */
#pragma once

#include "core/stream/command.h"

typedef struct lowering lowering;
typedef struct observation observation;

/* These are called under the stream's lock. What an observer cannot time still runs. */
typedef struct observer {
    /* Around a command. `after` follows each `before` that did not give NULL. */
    observation *(*before)(lathe_stream *stream, const command *work);
    void (*after)(observation *begun, lathe_stream *stream, lathe_status status);
    /* In place of lowering_launch(), under the executable's lock too. */
    lathe_status (*launch)(lathe_stream *stream, lathe_executable *executable, lowering *lowered);
} observer;

/* NULL unless a profile is running. What it points to lasts for ever. */
extern _Atomic(const observer *) stream_observer;

static inline const observer *observer_now(void) {
    return atomic_load_explicit(&stream_observer, memory_order_acquire);
}

/* For a device that has just been opened. src/trace defines it, and starts the profile that the
 * environment asks for. */
lathe_status observer_start_from_environment(void);
