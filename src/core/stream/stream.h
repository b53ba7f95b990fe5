/* Streams and events. A stream numbers its commands, and knows a number up to which all have ended;
 * core/stream/timeline.h moves that on. The device keeps a stream's memory and numbering for a
 * later stream, so a stamp never dangles. */
#pragma once

#include "base/util.h"
#include "core/device/device.h"
#include "core/graph/capture.h"
#include "core/stream/foreign_capture.h"

#include <lathe/stream.h>

typedef struct allocation allocation;

/* An event recorded behind the command with this number. */
typedef struct stream_mark {
    backend_event *event;
    uint64_t sequence;
} stream_mark;

typedef enum stream_state {
    STREAM_VACANT,
    STREAM_LIVE,
    STREAM_RELEASED, /* with work that no fence covers yet */
    STREAM_SEALED,   /* released, and fenced: the driver's stream is not touched again */
} stream_state;

struct lathe_stream {
    lathe_device *device;
    backend_stream *handle;
    refcount references;
    _Atomic(stream_state) state;
    /* Wrapped, or its native handle was handed out: others may enqueue on it, or capture it. */
    atomic_bool exposed;
    _Atomic uint64_t completed;
    atomic_uint faults_told;     /* of its device's */
    _Atomic uintptr_t placement; /* a hint from one command to the next: see plan/spread.h */

    pthread_mutex_t lock;  /* for the commands, and the fields of this group */
    capture_point capture; /* Lathe's own, which takes the commands in place of the driver */
    uint64_t submitted;
    uint64_t last_unstamped; /* the last command that may write buffers without stamping them */
    stream_mark fence;       /* polled, to move `completed` on */
    stream_mark signal;      /* for other streams to wait for */
    struct {
        const lathe_stream *stream;
        uint64_t sequence;
    } awaited[8];     /* what this stream is known to be ordered after */
    unsigned waiters; /* host threads that are blocked on it */
    allocation *scratch, *capture_scratch;
    uint64_t capture_scratch_id;

    resource *released; /* a heap of those that wait for this stream; under the device's lock */
    uint64_t last_pooled_use; /* of a block that went idle; under the pools' lock */

    void (*release_handle)(void *user);
    void *release_user;
    unsigned index;
    roster_entry entries[STREAM_SET_COUNT];
};

static inline bool stream_is_in(const lathe_stream *stream, stream_set set) {
    return roster_has(&stream->entries[set]);
}

static inline void stream_join(lathe_stream *stream, stream_set set) {
    roster_add(&stream->device->streams[set], &stream->entries[set]);
}

static inline void stream_leave(lathe_stream *stream, stream_set set) {
    roster_remove(&stream->device->streams[set], &stream->entries[set]);
}

static inline lathe_stream *stream_of_entry(roster_entry *entry, stream_set set) {
    return entry ? CONTAINER_OF(entry - set, lathe_stream, entries) : NULL;
}

/* Needs no lock, and holds none in its body. A stream may have left the set when its turn comes. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `it` is a declarator */
#define FOR_EACH_STREAM(it, device, set)                                                           \
    for (roster_cursor it##_cursor = {0}, *it##_walk = &it##_cursor; it##_walk; it##_walk = NULL)  \
        for (lathe_stream * it;                                                                    \
             (it = stream_of_entry(roster_next(&(device)->streams[set], it##_walk), set));)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void stream_expose(lathe_stream *stream) {
    if (stream->exposed)
        return;
    stream_join(stream, STREAMS_EXPOSED);
    stream->exposed = true;
}

struct lathe_event {
    refcount references;
    lathe_device *device;
    backend_event *handle;
    bool timing;

    pthread_mutex_t lock; /* for the latest record, below */
    enum { EVENT_UNRECORDED, EVENT_RECORDED, EVENT_CAPTURED, EVENT_FOREIGN } state;
    capture_point capture;
    lathe_stream *stream;
    uint64_t sequence;
    _Atomic uint64_t records; /* counted before the driver is told */
};

/* A timing event's record, for a graph to keep. Release `use.resource` once it has been added. */
typedef struct event_command {
    command command;
    command_use use;
} event_command;
lathe_status event_make_command(lathe_event *event, event_command *made);

/* For that resource: an executable that records it has been launched on the stream. */
void event_note_record(resource *used, lathe_stream *stream);

/* Runs something other than an op, such as an executable, as one command under the stream's lock.
 * It is ordered after all that `whole` inherited, and after the resource's previous run on any
 * stream (the caller serialises those calls), and stamps the resource. Refused in a capture. */
lathe_status stream_run(lathe_stream *stream, resource *whole,
                        lathe_status (*run)(lathe_stream *stream, void *context), void *context,
                        const char *caller);

/* After a wait or a query for the caller: gives the device's latest fault, once. */
static inline lathe_status stream_tell_fault(lathe_stream *stream, const char *caller) {
    return device_tell_fault(stream->device, &stream->faults_told, caller);
}

/* Refuses a call that would wait for a stream that Lathe or the caller is capturing. */
lathe_status stream_check_not_capturing(lathe_stream *stream, const char *caller);

/* The same for a stream whose lock is held. */
lathe_status stream_check_not_capturing_locked(lathe_stream *stream, const char *caller);

/* Whether the caller's own driver capture has the stream. Hold its lock, or the device's. */
static inline lathe_status stream_query_foreign(const lathe_stream *stream, bool *capturing) {
    *capturing = false;
    if (!atomic_load_explicit(&stream->exposed, memory_order_relaxed))
        return LATHE_OK;
    return foreign_capture_query(stream->device->backend, stream->handle, capturing);
}

/* Like stream_submit(), for a command that no capture can take, because of `reason`. */
lathe_status stream_submit_now(lathe_stream *stream, const command *work, const char *reason);

/* The same, and waits for it. After a failure too, the driver has let go of any host memory. */
lathe_status stream_submit_and_wait(lathe_stream *stream, const command *work, const char *reason);

/* Runs a command whose uses have been checked and ordered, on a stream that is not capturing. Hold
 * its lock. */
lathe_status stream_submit_locked(lathe_stream *stream, const command *work);

/* For a command with remote uses: gives it to Lathe's capture or the caller's, if there is one. */
lathe_status stream_submit_if_capturing(lathe_stream *stream, const command *work, bool *captured);

/* Puts a driver's stream into the device's list, or destroys it. It does not hold the device. */
lathe_status stream_install(lathe_device *device, backend_stream *handle, lathe_stream **result);

/* The same, for a stream that goes to the caller, and so owns the device. */
lathe_status stream_adopt(lathe_device *device, backend_stream *handle, lathe_stream **stream);

/* For a device that is closing: frees the places of its streams. */
void streams_free(lathe_device *device);
