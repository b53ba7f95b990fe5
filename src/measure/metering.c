/* Joules a call. This thread keeps the device fed while another reads the meter, so a slow read
 * delays no work. Events between the chunks of work say how many calls fell inside the window. */
#include "base/error.h"
#include "base/system/clock.h"
#include "base/util.h"
#include "measure/meter.h"
#include "measure/session.h"
#include "measure/statistics.h"
#include "measure/window.h"

#include <lathe/stream.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The queue outlasts a read of the meter, and a lost time slice, several times over. */
#define CHUNK_US 10000.0
enum { MOST_CHUNKS_QUEUED = 4, EVENT_COUNT = MOST_CHUNKS_QUEUED + 1, MOST_CHUNK_BATCHES = 16 };

typedef struct reader {
    worker thread;
    const card *sensors;
    double seconds;
    window result;
    lathe_status status;
    char error[256];
    atomic_bool done;
} reader;

typedef struct feeder {
    batch *work;
    uint64_t chunk_batches;
    size_t most_queued;
    /* Mark i stands behind i chunks. */
    lathe_event *events[EVENT_COUNT];
    uint64_t iterations[EVENT_COUNT];
    size_t recorded;
    point *marks; /* calls done, on the device's clock */
    size_t passed;
    double clock_offset; /* from the device's clock to the host's */
} feeder;

static void *run_reader(void *context) {
    reader *self = context;
    self->status = window_measure(self->sensors, self->seconds, &self->thread, &self->result);
    snprintf(self->error, sizeof self->error, "%s", lathe_last_error());
    atomic_store(&self->done, true);
    return NULL;
}

static lathe_status record_mark(feeder *self) {
    const size_t slot = self->recorded++ % EVENT_COUNT;
    self->iterations[slot] = self->work->rotation->next;
    return lathe_event_record(self->events[slot], self->work->rotation->stream);
}

static lathe_status pass_mark(feeder *self) {
    point *marks = make_room(self->marks, self->passed, sizeof *marks);
    if (!marks)
        return FAIL_NO_HOST_MEMORY();
    self->marks = marks;
    const size_t index = self->passed, slot = index % EVENT_COUNT;
    TRY(lathe_event_synchronize(self->events[slot]));
    const double seen = clock_seconds();
    double time = 0;
    if (index) {
        double us;
        TRY(lathe_event_elapsed(self->events[(index - 1) % EVENT_COUNT], self->events[slot], &us));
        time = marks[index - 1].time + us * 1e-6;
    }
    marks[self->passed++] = (point){.time = time, .total = (double)self->iterations[slot]};
    /* The host can only see a mark late, so the earliest sighting is the truest. */
    self->clock_offset = MIN(self->clock_offset, seen - time);
    return LATHE_OK;
}

static lathe_status feed_chunk(feeder *self) {
    for (uint64_t i = 0; i < self->chunk_batches; i++) {
        TRY(batch_prepare(self->work));
        TRY(batch_enqueue(self->work));
    }
    TRY(record_mark(self));
    return self->recorded - self->passed < self->most_queued ? LATHE_OK : pass_mark(self);
}

static lathe_status feed(feeder *self, reader *meter) {
    const lathe_event_desc timed = {sizeof timed, LATHE_EVENT_TIMING};
    lathe_device *device = lathe_stream_device(self->work->rotation->stream);
    for (size_t i = 0; i < EVENT_COUNT; i++)
        TRY(lathe_event_create(device, &timed, &self->events[i]));
    TRY(record_mark(self));
    TRY(worker_start(&meter->thread, run_reader, meter));
    lathe_status status;
    do
        status = feed_chunk(self);
    while (status == LATHE_OK && !atomic_load(&meter->done));
    worker_stop(&meter->thread);
    TRY(status);
    while (self->passed < self->recorded)
        TRY(pass_mark(self));
    if (meter->status != LATHE_OK)
        return FAIL(meter->status, "lathe_measure: %s", meter->error);
    return LATHE_OK;
}

static void fill_result(const feeder *self, const window *load, double idle_watts,
                        lathe_measurement *result) {
    const double calls = total_at(self->marks, self->passed, load->end - self->clock_offset) -
                         total_at(self->marks, self->passed, load->start - self->clock_offset);
    const double call_seconds = (load->end - load->start) / calls;
    result->metered_us = call_seconds * 1e6;
    result->joules = load->watts * call_seconds;
    result->joules_above_idle = (load->watts - idle_watts) * call_seconds;
    result->joules_uncertainty = load->watts_uncertainty * call_seconds;
    result->watts = load->watts;
    result->idle_watts = idle_watts;
    result->method = load->method;
    result->energy_flags = load->flags;
    result->throttling |= load->clocks.throttling;
    result->core_clock_mhz = load->clocks.core_mhz;
    result->memory_clock_mhz = load->clocks.memory_mhz;
}

lathe_status measure_energy(const session *self, entrant *who, double idle_watts) {
    const double batch_us = who->result.device_us * (double)who->work.calls;
    const double fitting = CHUNK_US / batch_us + 1;
    feeder supply = {
        .work = &who->work,
        .chunk_batches = fitting < MOST_CHUNK_BATCHES ? (uint64_t)fitting : MOST_CHUNK_BATCHES,
        .most_queued = batch_us > MOST_CHUNKS_QUEUED * CHUNK_US ? 2 : MOST_CHUNKS_QUEUED,
        .clock_offset = INFINITY,
    };
    reader meter = {.sensors = &self->desc.meter->sensors, .seconds = self->desc.energy_seconds};
    const lathe_status status = feed(&supply, &meter);
    if (status == LATHE_OK)
        fill_result(&supply, &meter.result, idle_watts, &who->result);
    for (size_t i = 0; i < EVENT_COUNT; i++)
        lathe_event_release(supply.events[i]);
    free(supply.marks);
    return status;
}
