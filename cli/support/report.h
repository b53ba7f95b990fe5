/* The one place that turns measurements into JSON keys and text, so that every command agrees. */
#pragma once

#include <jansson.h>
#include <lathe/lathe.h>
#include <stdio.h>

/* These add keys to `object`, with null for what is unknown, and are false if memory ran out. */

/* device_us, device_us_spread, enqueue_us, calls, timing; and, null without a meter, clocks
 * ({"core_mhz", "memory_mhz"}) and throttling (a list of causes). */
bool report_add_timing(json_t *object, const lathe_measurement *measurement);

/* joules, joules_above_idle, joules_uncertainty, watts, idle_watts, method, board_wide and
 * energy_flags (a list of names). */
bool report_add_energy(json_t *object, const lathe_measurement *measurement);

/* For a stretch of time: seconds, joules, joules_uncertainty, watts, peak_watts, method,
 * board_wide and energy_flags; and joules_above_idle, which it cannot know, as null. */
bool report_add_region(json_t *object, const lathe_energy *energy);

/* {name: value} for a kernel as a plan reports it. For several, joined by " + ", each name starts
 * with its kernel's place: "1.tile_m". NULL if memory ran out. */
json_t *report_settings(const char *kernels);

/* A number to six digits, or null for NaN and infinities, which JSON lacks. */
json_t *report_number(double value);

/* Returned by value, for use in a printf argument: report_quantity(0.0045, "J").text. */
typedef struct report_text {
    char text[320];
} report_text;

/* Three or four digits with an SI prefix, as "4.512 mJ" or "10.37 us"; "-" for NaN. */
report_text report_quantity(double value, const char *unit);

/* What a reader must know to trust the figures (host gaps, throttling, a board-wide or unresolved
 * figure, a faulty counter), as clauses joined by "; ". Empty when all is well. */
report_text report_caveats(const lathe_measurement *measurement);
report_text report_energy_caveats(uint32_t energy_flags);

/* Labelled lines for one measurement: time, energy if it was measured, clocks and caveats. */
void report_print(FILE *out, const lathe_measurement *measurement);

/* The device's meter or, after a notice on stderr that says why there is none, NULL. */
lathe_meter *report_open_meter(const lathe_device *device);
