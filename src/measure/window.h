/* The power of a steady load. The counter moves in steps, so a reading at an arbitrary moment is up
 * to a step old. A window instead catches the moments at which it steps, and fits a line to them.
 */
#pragma once

#include "base/system/worker.h"
#include "measure/card.h"

#include <lathe/energy.h>

#define COUNTER_STEP_SECONDS 0.1

/* A counter that stands still for this long has stalled: an idle board draws power too. */
#define STALL_SECONDS 1.0

/* What integrating power may miss between readings, as a share. */
#define POWER_METHOD_ERROR 0.05

#define LONGEST_MEASUREMENT_SECONDS 3600.0

typedef struct window {
    double start, end; /* on clock_seconds() */
    double watts, watts_uncertainty;
    double peak_watts;
    lathe_energy_method method;
    uint32_t flags; /* LATHE_ENERGY_* */
    card_clocks clocks;
} window;

/* Waits for the present load to settle, and measures about `seconds` of it. If `runner` is not
 * NULL, stopping it makes this give up with LATHE_ERROR_NOT_READY. */
lathe_status window_measure(const card *sensors, double seconds, worker *runner, window *result);
