/* Streams run commands in order; events order streams against each other and time them. Threads
 * that share a stream take turns, a command at a time. A stream holds a limited number of
 * commands, a thousand or more: past that, enqueuing waits for room. */
#ifndef LATHE_STREAM_H
#define LATHE_STREAM_H

#include <lathe/status.h>

typedef struct lathe_stream_desc {
    size_t struct_size;
    int64_t priority; /* a hint: above 0 is more urgent, below 0 less; clamped to the device's */
} lathe_stream_desc;
#define LATHE_STREAM_DESC(...) LATHE_DESC(lathe_stream_desc, __VA_ARGS__)

LATHE_API lathe_status lathe_stream_create(lathe_device *device, const lathe_stream_desc *desc,
                                           lathe_stream **stream);
LATHE_API lathe_stream *lathe_stream_retain(lathe_stream *stream);

/* Work already enqueued still runs. */
LATHE_API void lathe_stream_release(lathe_stream *stream);
LATHE_API lathe_device *lathe_stream_device(const lathe_stream *stream);

LATHE_API lathe_status lathe_stream_synchronize(lathe_stream *stream);

/* LATHE_OK when all its work has ended, else LATHE_ERROR_NOT_READY. OpenCL cannot show what
 * another library has enqueued since Lathe's last command. */
LATHE_API lathe_status lathe_stream_query(lathe_stream *stream);

/* Later commands wait for the event's latest record, if it has one. The event may be any device's.
 * The host does not wait. */
LATHE_API lathe_status lathe_stream_wait(lathe_stream *stream, lathe_event *event);

/* Runs on another thread, once the stream's earlier commands have ended, and holds its later ones
 * back until it returns. It must not call Lathe or a driver. On CUDA the callbacks of all streams
 * may share one thread, so one must not wait for another. None is called after a kernel's fault. */
typedef void lathe_callback(void *user);

/* Can be captured, and is then called at each launch. */
LATHE_API lathe_status lathe_stream_enqueue_callback(lathe_stream *stream, lathe_callback *function,
                                                     void *user);

enum { LATHE_EVENT_TIMING = 1 << 0 };

typedef struct lathe_event_desc {
    size_t struct_size;
    uint64_t flags; /* LATHE_EVENT_* */
} lathe_event_desc;
#define LATHE_EVENT_DESC(...) LATHE_DESC(lathe_event_desc, __VA_ARGS__)

LATHE_API lathe_status lathe_event_create(lathe_device *device, const lathe_event_desc *desc,
                                          lathe_event **event);
LATHE_API lathe_event *lathe_event_retain(lathe_event *event);
LATHE_API void lathe_event_release(lathe_event *event);
LATHE_API lathe_device *lathe_event_device(const lathe_event *event);

/* Marks the stream's work so far, in place of any earlier record. */
LATHE_API lathe_status lathe_event_record(lathe_event *event, lathe_stream *stream);
LATHE_API lathe_status lathe_event_synchronize(lathe_event *event);

/* LATHE_OK when the marked work has ended or nothing was recorded, else LATHE_ERROR_NOT_READY. */
LATHE_API lathe_status lathe_event_query(lathe_event *event);

/* Device time between two timing events. LATHE_ERROR_NOT_READY until both have passed. */
LATHE_API lathe_status lathe_event_elapsed(lathe_event *start, lathe_event *end,
                                           double *microseconds);

#endif
