/* Watches the streams while there are listeners, and tells those of the work that has ended. */
#pragma once

#include "base/list.h"
#include "trace/label.h"

#include <lathe/device.h>

/* Nanoseconds of the host's monotonic clock. */
typedef struct time_span {
    int64_t start, end;
} time_span;

typedef enum timed_kind {
    TIMED_COMMAND,
    TIMED_NODES,  /* an executable's launch */
    TIMED_WHOLE,  /* the same, run as without a profile and so with one span */
    TIMED_MISSED, /* it has only a device, and a count */
} timed_kind;

typedef struct timed_work {
    timed_kind kind;
    const lathe_device_info *device;
    unsigned stream; /* its index in the device */
    named_range *range;
    label_list *labels;
    time_span *spans; /* for each of the labels' parts */
    int64_t gross_ns; /* an executable's, with all that timing it added */
    int64_t host_ns;
    uint64_t missed;
} timed_work;

/* No two calls to any listeners run at once. */
typedef struct listener {
    void (*on_work)(struct listener *self, const timed_work *work);
    void (*on_power)(struct listener *self, const lathe_device_info *device, int64_t time,
                     double watts);
    void (*on_pause)(struct listener *self); /* when all work has ended, and a few times a second */
    list_link link;
    uint64_t first, last; /* the numbers of the work that it hears of */
} listener;

lathe_status recorder_add(listener *added);

/* First waits up to `seconds` for the work that it has still to hear of. */
void recorder_remove(listener *removed, double seconds);
