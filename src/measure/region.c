/* Every reading of a meter goes to all of its open regions, which each keep their own sums. */
#include "base/sized.h"
#include "base/system/clock.h"
#include "base/system/fork_guard.h"
#include "base/util.h"
#include "measure/meter.h"
#include "measure/window.h"

#include <math.h>
#include <stdlib.h>

#define SAMPLE_SECONDS 0.05

/* The counter is slow to read, and between a region's ends is only watched for faults. */
enum { SAMPLES_PER_COUNTER_READ = 5 };

typedef struct reading {
    double time;
    double watts; /* NaN if the sensor failed */
    enum { COUNTER_SKIPPED, COUNTER_READ, COUNTER_UNREADABLE } counter;
    uint64_t millijoules;
} reading;

struct lathe_region {
    lathe_meter *meter;
    lathe_region *next;
    uint32_t flags;
    double start, now;

    uint64_t first_millijoules, millijoules;
    double moved_at; /* when the counter was last seen to have moved */

    double watts, watts_at; /* the last good power reading */
    double lowest_watts, peak_watts, integrated_joules;
    double unsampled_seconds; /* before `watts_at`, as when the process was stopped */
};

static reading take_reading(const card *sensors, bool with_counter) {
    reading sample = {.time = clock_seconds()};
    error_mute();
    if (with_counter && sensors->has_counter)
        sample.counter = card_millijoules(sensors, &sample.millijoules) == LATHE_OK
                             ? COUNTER_READ
                             : COUNTER_UNREADABLE;
    if (card_watts(sensors, &sample.watts) != LATHE_OK)
        sample.watts = NAN;
    error_unmute();
    return sample;
}

static void add_counter(lathe_region *region, const reading *sample) {
    if (sample->millijoules < region->millijoules)
        region->flags |= LATHE_ENERGY_COUNTER_BACKWARDS;
    if (sample->millijoules != region->millijoules)
        region->moved_at = sample->time;
    else if (sample->time - region->moved_at > STALL_SECONDS)
        region->flags |= LATHE_ENERGY_COUNTER_STALLED;
    region->millijoules = sample->millijoules;
}

static void add_power(lathe_region *region, const reading *sample) {
    if (isnan(region->watts))
        region->watts = region->lowest_watts = region->peak_watts = sample->watts;
    region->integrated_joules +=
        (region->watts + sample->watts) / 2 * (sample->time - region->watts_at);
    region->unsampled_seconds += MAX(sample->time - region->watts_at - 2 * SAMPLE_SECONDS, 0);
    region->watts = sample->watts;
    region->watts_at = sample->time;
    region->lowest_watts = MIN(region->lowest_watts, sample->watts);
    region->peak_watts = MAX(region->peak_watts, sample->watts);
}

/* Under the meter's lock. */
static reading sample_regions(lathe_meter *meter, bool with_counter) {
    const reading sample = take_reading(&meter->sensors, with_counter);
    for (lathe_region *region = meter->regions; region; region = region->next) {
        region->now = sample.time;
        if (sample.counter == COUNTER_READ)
            add_counter(region, &sample);
        if (!isnan(sample.watts))
            add_power(region, &sample);
    }
    return sample;
}

static void *run_sampler(void *context) {
    lathe_meter *meter = context;
    for (unsigned i = 1; worker_sleep(&meter->sampler, SAMPLE_SECONDS); i++) {
        pthread_mutex_lock(&meter->lock);
        sample_regions(meter, i % SAMPLES_PER_COUNTER_READ == 0);
        pthread_mutex_unlock(&meter->lock);
    }
    return NULL;
}

static void add_region(lathe_meter *meter, lathe_region *region) {
    pthread_mutex_lock(&meter->lock);
    const reading sample = sample_regions(meter, true);
    region->start = region->now = region->moved_at = region->watts_at = sample.time;
    region->first_millijoules = region->millijoules = sample.millijoules;
    region->watts = region->lowest_watts = region->peak_watts = sample.watts;
    if (sample.counter == COUNTER_UNREADABLE)
        region->flags |= LATHE_ENERGY_COUNTER_FAILED;
    region->next = meter->regions;
    meter->regions = region;
    pthread_mutex_unlock(&meter->lock);
}

lathe_status lathe_region_begin(lathe_meter *meter, lathe_region **region) {
    REQUIRE_OUTPUT(region);
    REQUIRE(meter);
    TRY(fork_check(__func__));
    lathe_region *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_NO_HOST_MEMORY();
    self->flags = card_sharing(&meter->sensors);

    pthread_mutex_lock(&meter->sampler_lock);
    const lathe_status status =
        meter->regions ? LATHE_OK : worker_start(&meter->sampler, run_sampler, meter);
    if (status == LATHE_OK) {
        self->meter = lathe_meter_retain(meter);
        add_region(meter, self);
        *region = self;
    } else {
        free(self);
    }
    pthread_mutex_unlock(&meter->sampler_lock);
    return status;
}

static double counted_joules(const lathe_region *region) {
    return (double)(region->millijoules - region->first_millijoules) * 1e-3;
}

/* The counter's first reading is up to a step old, and the last power reading trails the load. */
static bool counter_disagrees(const lathe_region *region) {
    const card *sensors = &region->meter->sensors;
    const double blind = COUNTER_STEP_SECONDS + card_power_lag(sensors) +
                         region->unsampled_seconds + (region->now - region->watts_at);
    return region->millijoules != region->first_millijoules &&
           card_counter_disagrees(sensors, counted_joules(region), region->now - region->start,
                                  (power_range){region->lowest_watts, region->peak_watts, blind});
}

/* Either end's reading is up to a step old, and both err the same way. */
static void resolve_by_counter(const lathe_region *region, lathe_energy *energy) {
    energy->method = LATHE_METHOD_COUNTER;
    if (energy->seconds < 2 * COUNTER_STEP_SECONDS ||
        region->millijoules == region->first_millijoules)
        return;
    energy->joules = counted_joules(region);
    const double mean = energy->joules / energy->seconds;
    energy->joules_uncertainty =
        COUNTER_STEP_SECONDS * (region->peak_watts > mean ? region->peak_watts : mean);
}

static void resolve_by_power(const lathe_region *region, lathe_energy *energy) {
    energy->method = LATHE_METHOD_POWER;
    const double lag = card_power_lag(&region->meter->sensors);
    const double unsampled = region->now - region->watts_at;
    if (isnan(region->watts) || energy->seconds < 2 * lag || unsampled > lag)
        return;
    energy->joules = region->integrated_joules + region->watts * unsampled;
    energy->joules_uncertainty =
        POWER_METHOD_ERROR * energy->joules + lag * (region->peak_watts - region->lowest_watts);
}

static lathe_energy read_region(lathe_region *region) {
    enum {
        FAULTS = LATHE_ENERGY_COUNTER_STALLED | LATHE_ENERGY_COUNTER_BACKWARDS |
                 LATHE_ENERGY_COUNTER_FAILED | LATHE_ENERGY_COUNTER_DISAGREES
    };
    lathe_meter *meter = region->meter;
    pthread_mutex_lock(&meter->lock);
    const reading sample = sample_regions(meter, true);
    lathe_energy energy = {.seconds = region->now - region->start,
                           .joules = NAN,
                           .joules_uncertainty = NAN,
                           .peak_watts = region->peak_watts,
                           .flags = region->flags};
    if (sample.counter == COUNTER_UNREADABLE)
        energy.flags |= LATHE_ENERGY_COUNTER_FAILED;
    if (!(energy.flags & FAULTS) && counter_disagrees(region))
        energy.flags |= LATHE_ENERGY_COUNTER_DISAGREES;
    if (meter->sensors.has_counter && !(energy.flags & FAULTS))
        resolve_by_counter(region, &energy);
    else
        resolve_by_power(region, &energy);
    pthread_mutex_unlock(&meter->lock);

    energy.watts = energy.joules / energy.seconds;
    if (isnan(energy.joules))
        energy.flags |= LATHE_ENERGY_UNRESOLVED;
    return energy;
}

lathe_status lathe_region_read(lathe_region *region, lathe_energy *energy) {
    REQUIRE(region);
    TRY(fork_check(__func__));
    const lathe_energy ours = read_region(region);
    return SIZED_WRITE(energy, &ours);
}

static void remove_region(lathe_meter *meter, lathe_region *region) {
    pthread_mutex_lock(&meter->sampler_lock);
    pthread_mutex_lock(&meter->lock);
    lathe_region **link = &meter->regions;
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    pthread_mutex_unlock(&meter->lock);
    if (!meter->regions)
        worker_stop(&meter->sampler);
    pthread_mutex_unlock(&meter->sampler_lock);
}

lathe_status lathe_region_end(lathe_region *region, lathe_energy *energy) {
    if (!region && !energy)
        return LATHE_OK;
    REQUIRE(region);
    TRY(fork_check(__func__));
    lathe_meter *meter = region->meter;
    lathe_status status = LATHE_OK;
    if (energy) {
        lathe_energy ours = read_region(region);
        ours.flags |= card_sharing(&meter->sensors);
        status = SIZED_WRITE(energy, &ours);
    }
    remove_region(meter, region);
    free(region);
    lathe_meter_release(meter);
    return status;
}
