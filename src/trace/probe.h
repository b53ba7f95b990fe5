/* What the recorder keeps for an open device: its clock and its meter. */
#pragma once

#include "base/list.h"
#include "core/device/device.h"
#include "trace/recorder.h"

#include <lathe/energy.h>

enum { PROBE_SPARE_MARKS = 1 << 13 };

typedef struct probe {
    refcount references;
    list_link link;
    lathe_device *device; /* with a reference */
    _Atomic uint64_t missed;

    /* Making and destroying an event costs more than recording it. */
    pthread_mutex_t spare_lock;
    backend_event *spare_marks[PROBE_SPARE_MARKS];
    size_t spare_count;

    /* The collector's. Events give only the time between them, so it knows when one passed. */
    backend_event *known;
    double known_ns;
    lathe_meter *meter;
    bool meter_tried;
} probe;

/* NULL on failure. */
probe *probe_create(lathe_device *device);
void probe_release(probe *self);

/* A timing event behind a stream's work so far. */
lathe_status probe_mark(probe *self, backend_stream *stream, backend_event **mark);
void probe_drop_mark(probe *self, backend_event *mark); /* takes NULL */

/* When an event passed. LATHE_ERROR_NOT_READY if it has not. */
lathe_status probe_read(const probe *self, backend_event *mark, double *nanoseconds);

/* Swaps the known event for a later one, since the time between two loses digits as it grows. */
void probe_advance(probe *self, backend_event **mark, double nanoseconds);

/* False where there is no meter. */
bool probe_watts(probe *self, double *watts);

int64_t host_nanoseconds(void);
