#include "base/sized.h"
#include "core/stream/stream.h"
#include "measure/hold.h"
#include "measure/meter.h"
#include "measure/session.h"
#include "measure/window.h"

#include <lathe/stream.h>
#include <math.h>
#include <stdlib.h>

static const lathe_measurement unmeasured = {
    .device_us = NAN,
    .device_us_spread = NAN,
    .enqueue_us = NAN,
    .joules = NAN,
    .joules_above_idle = NAN,
    .joules_uncertainty = NAN,
    .watts = NAN,
    .idle_watts = NAN,
    .metered_us = NAN,
};

const char *lathe_timing_name(lathe_timing timing) {
    switch (timing) {
    case LATHE_TIMING_REPLAY: return "replay";
    case LATHE_TIMING_REPLAY_WITH_GAPS: return "replay-with-gaps";
    case LATHE_TIMING_PLAIN_CALLS: return "plain-calls";
    }
    return "unknown";
}

static lathe_status settle_number(const char *name, double *value, double fallback, double most) {
    if (!(*value <= most))
        return FAIL(LATHE_ERROR_INVALID, "lathe_measure: %s is %g; it can be at most %g", name,
                    *value, most);
    if (*value == 0)
        *value = fallback;
    return LATHE_OK;
}

static lathe_status settle_desc(lathe_measure_desc *desc) {
    const double longest = LONGEST_MEASUREMENT_SECONDS;
    TRY(settle_number("warmup_seconds", &desc->warmup_seconds, 0.1, longest));
    TRY(settle_number("seconds", &desc->seconds, 1, longest));
    TRY(settle_number("spread", &desc->spread, 0.01, 1));
    TRY(settle_number("energy_seconds", &desc->energy_seconds, 1, longest));
    if (desc->seconds < 0)
        return FAIL(LATHE_ERROR_INVALID, "lathe_measure: seconds is %g; it cannot be negative",
                    desc->seconds);
    if (desc->period > LATHE_MEASURE_MAX_PERIOD)
        return FAIL(LATHE_ERROR_INVALID, "lathe_measure: period is %llu; it can be at most %d",
                    (unsigned long long)desc->period, LATHE_MEASURE_MAX_PERIOD);
    if (desc->flags & ~(uint64_t)(LATHE_MEASURE_PLAIN_CALLS | LATHE_MEASURE_NO_ENQUEUE))
        return FAIL(LATHE_ERROR_INVALID, "lathe_measure: flags 0x%llx has an unknown bit",
                    (unsigned long long)desc->flags);
    if (!desc->period)
        desc->period = 1;
    return LATHE_OK;
}

static lathe_status check_contenders(const lathe_contender *contenders, size_t count) {
    if (!count)
        return FAIL(LATHE_ERROR_INVALID, "lathe_measure: count is 0; give at least one contender");
    for (size_t i = 0; i < count; i++) {
        if (!contenders[i].call || !contenders[i].result)
            return FAIL(LATHE_ERROR_INVALID, "lathe_measure: the %s of contender %zu is NULL",
                        contenders[i].call ? "result" : "call", i);
        TRY(sized_write(contenders[i].result, &unmeasured, sizeof unmeasured, "lathe_measure"));
    }
    return LATHE_OK;
}

static lathe_status run_stages(session *self) {
    const bool metered = self->desc.meter && self->desc.energy_seconds > 0;
    double idle_watts = NAN;
    TRY(lathe_stream_synchronize(self->order.stream));
    /* Before the work, whose heat and clocks would linger in it. */
    if (metered)
        TRY(meter_idle_watts(self->desc.meter, &idle_watts));
    /* A callback that fails without a message of Lathe's must not be given an old one. */
    error_set("%s", "");
    TRY(measure_time(self));
    for (size_t i = 0; metered && i < self->count; i++)
        TRY(measure_energy(self, &self->entrants[i], idle_watts));
    return lathe_stream_synchronize(self->order.stream);
}

lathe_status lathe_measure(lathe_stream *stream, const lathe_measure_desc *desc,
                           const lathe_contender *contenders, size_t count) {
    REQUIRE(stream);
    REQUIRE(contenders);
    session self = {.count = count};
    TRY(SIZED_READ(&self.desc, desc));
    TRY(settle_desc(&self.desc));
    TRY(check_contenders(contenders, count));
    TRY(device_check(stream->device, __func__));
    TRY(stream_check_not_capturing(stream, __func__));

    self.order = (rotation){.stream = stream,
                            .period = self.desc.period,
                            .longest_batch = hold_is_needed(stream) ? HOLD_MOST_CALLS : UINT64_MAX};
    self.entrants = calloc(count, sizeof *self.entrants);
    if (!self.entrants)
        return FAIL_NO_HOST_MEMORY();
    const lathe_timing timing = self.desc.flags & LATHE_MEASURE_PLAIN_CALLS
                                    ? LATHE_TIMING_PLAIN_CALLS
                                    : LATHE_TIMING_REPLAY;
    for (size_t i = 0; i < count; i++)
        self.entrants[i] = (entrant){
            .work = {.rotation = &self.order, .contender = &contenders[i], .timing = timing},
            .result = unmeasured,
        };

    lathe_status status = run_stages(&self);
    if (status != LATHE_OK) {
        error_mute();
        lathe_stream_synchronize(stream);
        error_unmute();
    }
    for (size_t i = 0; i < count; i++) {
        if (status == LATHE_OK)
            status = SIZED_WRITE(contenders[i].result, &self.entrants[i].result);
        batch_destroy(&self.entrants[i].work);
        free(self.entrants[i].samples);
    }
    free(self.entrants);
    return status;
}
