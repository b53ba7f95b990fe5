/* How far a stream has got. Commands record no events: one is recorded only when something waits to
 * be destroyed or reused, or when another stream must come after. */
#pragma once

#include "core/stream/stream.h"

static inline void sequence_raise(_Atomic uint64_t *sequence, uint64_t value) {
    uint64_t seen = *sequence;
    while (seen < value && !atomic_compare_exchange_weak(sequence, &seen, value)) {
    }
}

/* As far as is known, without asking the driver. A lost device runs nothing more. */
static inline bool stream_has_passed(const lathe_stream *stream, uint64_t sequence) {
    return stream->completed >= sequence || stream->device->lost;
}

/* Asks the driver, and sees that a later poll will learn more. Never waits and never fails. */
void timeline_poll(lathe_stream *stream);

/* The number of its last command. */
uint64_t timeline_submitted(lathe_stream *stream);

/* Waits for a stream in any state. Refused if it is in the caller's own capture. */
lathe_status timeline_wait(lathe_stream *stream, const char *caller);

/* For a thread that holds a stream's lock, and so may wait for no other's. The first is for that
 * stream, and leaves the command in hand outstanding; it tells whether it could wait. */
bool timeline_wait_for_earlier(lathe_stream *stream);
void timeline_wait_unless_locked(lathe_stream *stream);

/* Waits for the streams that are using a resource. */
lathe_status timeline_wait_for_uses(const resource *used, const char *caller);

/* Whether the stream has yet to be put behind a barrier of the resource. Hold its
 * lock. */
bool timeline_needs_order(const lathe_stream *stream, const resource *used);

/* Does that, on the device. Hold no stream's lock. */
lathe_status timeline_order(lathe_stream *stream, const resource *used, const char *caller);

/* Records the stream's `signal` behind all that is on it, the caller's own work too. Hold its lock.
 */
lathe_status timeline_signal(lathe_stream *stream);

/* For a stream in the caller's capture, which can wait for nothing outside it: the host waits. */
lathe_status timeline_order_on_host(const resource *used, const char *caller);

/* After a stream's last release: fences its work, so that the driver's stream is not needed. */
void timeline_seal(lathe_stream *stream);
