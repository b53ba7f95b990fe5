/* The part of a backend that works with other devices. */
#pragma once

#include "backends/backend.h"

typedef struct backend_signal backend_signal;

struct peer_backend {
    /* These three take two devices of this backend. The first tells whether streams of each can
     * wait for events of the other. */
    bool (*shares_events)(const backend_device *device, const backend_device *other);
    /* Whether a copy on `device` can take memory of `other` directly. */
    lathe_status (*query)(backend_device *device, const backend_device *other, bool *direct);
    /* Called before each such copy. May be NULL. */
    lathe_status (*enable)(backend_device *device, const backend_device *other);
    /* Whether a copy keeps to its stream's order with memory that another backend pinned. */
    bool takes_any_host_memory;

    /* Streams that share no events are ordered through the host: one raises a signal behind its
     * work so far, and the other is held by a function that awaits it. */
    lathe_status (*signal_raise)(backend_stream *stream, backend_signal **signal);
    /* Blocks, and frees the signal. False if the work failed. The device may have closed. */
    bool (*signal_await)(backend_signal *signal);
    /* Later commands wait until `wait` has returned. It may be called at once, on another thread,
     * and may block for long. It is called after a failure too, and then perhaps on this one. */
    lathe_status (*hold)(backend_stream *stream, op_host wait);
};
