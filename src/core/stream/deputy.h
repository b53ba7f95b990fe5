/* Work that spans devices. A resource is stamped only by streams of its own device, which outlast
 * it. So a stream that uses another device's memory has a deputy there: a private stream that is
 * put behind that use, and takes the stamp. The other device's pools, freezing and closing then
 * need to know nothing more. The deputy also does whatever part of the work only its device can. */
#pragma once

#include "core/stream/stream.h"

/* The stream itself on its own device. A deputy is borrowed from its device, and may serve other
 * streams too, which only orders more than is needed. Hold no stream's lock. */
lathe_status stream_deputy(lathe_stream *stream, lathe_device *device, lathe_stream **result);

/* For a device that is closing, and has drained. */
void deputies_seal(lathe_device *device);

/* Takes the locks of streams of any devices. It sorts the list, which may repeat a stream. */
void streams_lock(lathe_stream **streams, size_t count);
void streams_unlock(lathe_stream *const *streams, size_t count);

/* Puts a stream behind all the work so far of another, of any device. The host does not wait. Hold
 * both locks. What is waited for is always enqueued first, so that drivers which run several
 * streams through one hardware queue cannot deadlock. */
lathe_status stream_follow(lathe_stream *stream, lathe_stream *leader);

/* The same for a stream that is not capturing, taking the locks. */
lathe_status stream_follow_now(lathe_stream *stream, lathe_stream *leader, const char *caller);

/* Whether a barrier of the resource may still lie ahead. Hold no stream's lock. */
bool resource_is_barred(const resource *used);

/* Stamps a resource with the latest command of a stream of its device. Hold the stream's lock. */
lathe_status resource_stamp_latest(resource *used, lathe_stream *stream);

/* Before and after a stream's direct use of another device's resource, with no stream's lock held.
 * `follower` starts as NULL after the use, and saves work when there are several resources. If the
 * second cannot stamp the resource, it waits for the stream. */
lathe_status remote_use_begin(lathe_stream *stream, resource *used, const char *caller);
void remote_use_end(lathe_stream *stream, resource *used, lathe_stream **follower);
