/* Where the host enqueues a replay command by command, the device would catch up and wait for it.
 * A hold keeps the stream from starting until the whole batch is there. If the host blocks
 * meanwhile (a library waits for the queue, or the driver's queue is full), a watchdog lets the
 * stream go. */
#pragma once

#include "base/system/worker.h"

/* A stream makes the host wait after some thousands of commands, which a hold would never end. */
enum { HOLD_MOST_CALLS = 2048 };

typedef struct hold {
    lathe_device *device;
    struct backend_gate *gate;
    worker watchdog;
    double patience;
    bool expired;
    lathe_status opened;
} hold;

bool hold_is_needed(const lathe_stream *stream);

/* On success, hold_end() must follow. `patience` is in seconds. */
lathe_status hold_begin(hold *self, lathe_stream *stream, double patience);

/* Afterwards `expired` says whether the watchdog came first. */
lathe_status hold_end(hold *self);
