/* How a profiler sees the commands that streams run. */
#pragma once

#include "core/stream/command.h"

typedef struct lowering lowering;
typedef struct observation observation;

/* What an observer cannot time still runs. */
typedef struct observer {
    /* Around a command, under the stream's lock. `after` follows each that did not give NULL. */
    observation *(*before)(lathe_stream *stream, const command *work);
    void (*after)(observation *begun, lathe_stream *stream, lathe_status status);

    /* These three are called under the executable's lock. Unless the first gives NULL, one of the
     * others follows. `launch` takes the place of lowering_launch(), and alone has the stream's. */
    observation *(*before_launch)(lathe_stream *stream, lathe_executable *executable,
                                  lowering *lowered);
    lathe_status (*launch)(observation *begun, lathe_stream *stream,
                           const lathe_executable *executable, const lowering *lowered);
    void (*cancel)(observation *begun);
} observer;

/* NULL unless a profile is running. What it points to lasts for ever. */
extern _Atomic(const observer *) stream_observer;

static inline const observer *observer_now(void) {
    return atomic_load_explicit(&stream_observer, memory_order_acquire);
}

/* For a device that has just been opened. src/trace defines it, and starts the profile that the
 * environment asks for. */
lathe_status observer_start_from_environment(void);
