#include "measure/window.h"

#include "base/error.h"
#include "base/system/clock.h"
#include "base/util.h"
#include "measure/statistics.h"

#include <math.h>
#include <stdlib.h>

/* After a change of load, clocks and fans move for a while. A window starts no sooner than
 * SETTLE_SECONDS, and slides on for up to PATIENCE_SECONDS more until its halves agree. */
#define SETTLE_SECONDS 0.5
#define PATIENCE_SECONDS 2.0
#define STEADY_SHARE 0.015

#define COUNTER_PAUSE 0.001
#define POWER_PAUSE 0.01
#define CLOCKS_INTERVAL 0.25

typedef struct trace {
    const card *sensors;
    worker *runner;
    window *result;
    double seconds;
    double settled_at;
    double clocks_read_at;
    double lowest_watts;
    point *points; /* joules */
    size_t count;
    bool done;
} trace;

/* The newest points that span the wanted time, and at least two intervals. */
static size_t window_size(const trace *self) {
    const double latest_start = self->points[self->count - 1].time - 0.97 * self->seconds;
    for (size_t size = 3; size <= self->count; size++)
        if (self->points[self->count - size].time <= latest_start)
            return size;
    return 0;
}

static void try_to_finish(trace *self) {
    const point *last = &self->points[self->count - 1];
    const size_t size =
        last->time - self->points[0].time < 0.97 * self->seconds ? 0 : window_size(self);
    if (!size)
        return;
    const point *first = last + 1 - size;
    const slope whole = fit_slope(first, size), early = fit_slope(first, size / 2 + 1),
                late = fit_slope(first + size / 2, size - size / 2);
    const double drift = MAX(early.value - late.value, late.value - early.value);
    const double noise = square_root(early.error * early.error + late.error * late.error);
    const bool steady = drift <= STEADY_SHARE * whole.value;
    if (!steady && drift > noise && first->time < self->settled_at + PATIENCE_SECONDS)
        return;
    self->result->start = first->time;
    self->result->end = last->time;
    self->result->watts = whole.value;
    self->result->watts_uncertainty = 2 * whole.error + drift / 2;
    self->done = true;
}

/* Follows a reading, when the counter's next step is far off and other reads cannot blur it. */
static void read_other_sensors(trace *self, double now) {
    double watts;
    if (card_watts(self->sensors, &watts) == LATHE_OK) {
        if (!(watts <= self->result->peak_watts))
            self->result->peak_watts = watts;
        if (!(watts >= self->lowest_watts))
            self->lowest_watts = watts;
    }
    if (now - self->clocks_read_at < CLOCKS_INTERVAL)
        return;
    self->clocks_read_at = now;
    card_read_clocks(self->sensors, &self->result->clocks);
}

static lathe_status add_point(trace *self, point next) {
    if (next.time < self->settled_at)
        return LATHE_OK;
    point *points = make_room(self->points, self->count, sizeof *points);
    if (!points)
        return FAIL_NO_HOST_MEMORY();
    self->points = points;
    points[self->count++] = next;
    try_to_finish(self);
    read_other_sensors(self, next.time);
    return LATHE_OK;
}

static lathe_status rest(const trace *self, double seconds) {
    return worker_sleep(self->runner, seconds)
               ? LATHE_OK
               : FAIL(LATHE_ERROR_NOT_READY, "the work ended early");
}

/* Leaves a flag in the result, and the trace unfinished, if the counter proves faulty. */
static lathe_status follow_counter(trace *self) {
    uint64_t last_total = 0;
    double last_asked = 0, last_step = 0;
    for (bool first = true; !self->done; first = false) {
        uint64_t total;
        const double asked = clock_seconds();
        const lathe_status status = card_millijoules(self->sensors, &total);
        const double answered = clock_seconds();
        double resume = answered;
        if (status != LATHE_OK || total < last_total) {
            self->result->flags |=
                status != LATHE_OK ? LATHE_ENERGY_COUNTER_FAILED : LATHE_ENERGY_COUNTER_BACKWARDS;
            break;
        }
        if (first) {
            last_step = answered;
        } else if (total > last_total) {
            /* It stepped between the two reads. The next step is at least as far off as the last
             * one was, so most of the reads until then can be spared. */
            const double slack = (answered - last_asked) / 2;
            TRY(add_point(self, (point){last_asked + slack, slack, (double)total * 1e-3}));
            resume = last_asked + 0.8 * (last_asked - last_step);
            last_step = answered;
        } else if (asked - last_step > STALL_SECONDS) {
            self->result->flags |= LATHE_ENERGY_COUNTER_STALLED;
            break;
        }
        last_total = total;
        last_asked = asked;
        const double pause = resume - clock_seconds();
        if (!self->done)
            TRY(rest(self, MAX(pause, COUNTER_PAUSE)));
    }
    return LATHE_OK;
}

/* The load is steady, so the readings speak for all of the window once they have caught up. */
static void check_counter(trace *self, double began) {
    window *result = self->result;
    const double seconds = result->end - result->start;
    const bool caught_up = result->end - began > card_power_lag(self->sensors);
    const power_range readings = {self->lowest_watts, result->peak_watts, caught_up ? 0 : seconds};
    if (card_counter_disagrees(self->sensors, result->watts * seconds, seconds, readings)) {
        result->flags |= LATHE_ENERGY_COUNTER_DISAGREES;
        self->done = false;
    }
}

static lathe_status integrate_power(trace *self) {
    double joules = 0, last_time = clock_seconds();
    while (!self->done) {
        TRY(rest(self, POWER_PAUSE));
        double watts;
        TRY(card_watts(self->sensors, &watts));
        const double now = clock_seconds();
        joules += watts * (now - last_time);
        last_time = now;
        TRY(add_point(self, (point){now, COUNTER_PAUSE, joules}));
    }
    self->result->watts_uncertainty += POWER_METHOD_ERROR * self->result->watts;
    return LATHE_OK;
}

lathe_status window_measure(const card *sensors, double seconds, worker *runner, window *result) {
    const double began = clock_seconds();
    *result = (window){.peak_watts = NAN, .flags = card_sharing(sensors)};
    trace self = {.sensors = sensors,
                  .runner = runner,
                  .result = result,
                  .seconds = seconds,
                  .lowest_watts = NAN};
    lathe_status status = LATHE_OK;
    if (sensors->has_counter) {
        result->method = LATHE_METHOD_COUNTER_STEPS;
        self.settled_at = began + SETTLE_SECONDS;
        status = follow_counter(&self);
        if (self.done)
            check_counter(&self, began);
    }
    if (status == LATHE_OK && !self.done) {
        result->method = LATHE_METHOD_POWER;
        self.count = 0;
        const double settled_at = began + SETTLE_SECONDS + card_power_lag(sensors);
        const double now = clock_seconds();
        self.settled_at = MAX(settled_at, now);
        status = integrate_power(&self);
    }
    free(self.points);
    result->flags |= card_sharing(sensors);
    return status;
}
