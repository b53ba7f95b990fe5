/* One call of lathe_measure(), and its stages. */
#pragma once

#include "measure/batch.h"

typedef struct entrant {
    batch work;
    double *samples; /* microseconds a call, one for each timed batch */
    size_t sample_count;
    unsigned expired_holds; /* in a row */
    lathe_measurement result;
} entrant;

typedef struct session {
    lathe_measure_desc desc; /* with the defaults filled in */
    rotation order;
    entrant *entrants;
    size_t count;
} session;

/* Sizes the batches, and fills in the times and the clocks. */
lathe_status measure_time(session *self);

/* Fills in one entrant's energy, after its time. */
lathe_status measure_energy(const session *self, entrant *who, double idle_watts);
