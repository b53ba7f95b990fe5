/* Lathe's own capture, which only records commands: the driver takes no part in it. Streams and
 * events each hold a capture_point, and call these with their own locks held. */
#pragma once

#include "core/graph/frontier.h"
#include "core/stream/command.h"

#include <lathe/graph.h>

typedef struct capture capture;

/* Where a stream or an event stands in a capture. All zeros is outside any. */
typedef struct capture_point {
    capture *capture; /* not NULL for an event whose latest record was captured */
    frontier before;  /* what comes next waits for this */
    uint32_t lane;    /* of a stream's nodes, counted from 1; 0 before its first */
    lathe_node last;  /* what a stream recorded last */
    bool began;       /* this stream began the capture */
} capture_point;

bool capture_has_ended(const capture *capture);

/* Whether a stream is recording. */
static inline bool capture_is_active(const capture_point *point) {
    return point->capture && !capture_has_ended(point->capture);
}

/* In place of running a command, while the stream is recording. Scratch is left unset. Each use
 * counts in its resource's `captures` until the capture ends. */
lathe_status capture_record(capture_point *stream, const command *command);

/* In place of recording an event, while the stream is recording. */
lathe_status capture_record_event(capture_point *event, const capture_point *stream);

/* In place of a stream's wait for a recorded event, if the stream is recording or event->capture
 * is set. Joins the stream to the event's capture, or refuses with the reason. */
lathe_status capture_wait(capture_point *stream, const capture_point *event);

/* For an event that is recorded outside a capture, and for a stream or an event that is destroyed.
 * A capture that the stream began is abandoned, which releases the resources that it recorded. */
void capture_point_clear(capture_point *point);
