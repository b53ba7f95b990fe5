/* A profile as a file in Chrome's trace format (docs/formats.md). Events are added as they come,
 * and the totals are written again behind them, so the file is whole if the process is killed. */
#pragma once

#include "base/text.h"
#include "trace/recorder.h"
#include "trace/totals.h"

/* All zeros writes nothing. */
typedef struct chrome_trace {
    char *path;
    int file, error;
    int64_t events_end; /* in the file */
    text events;        /* not yet in it */
    uint64_t room, left_out;
    long process;
    bool ended; /* no more work will come */
} chrome_trace;

lathe_status chrome_open(chrome_trace *trace, const char *path, uint64_t max_events);

void chrome_name_track(chrome_trace *trace, unsigned track, const char *name);
void chrome_add_span(chrome_trace *trace, unsigned track, const total *of, time_span span);
void chrome_add_power(chrome_trace *trace, const char *device, int64_t time, double watts);

/* A failure is kept for chrome_close(). */
void chrome_write(chrome_trace *trace, const totals *all);

lathe_status chrome_close(chrome_trace *trace);
