/* Device time: batches between two events, the contenders taking turns. A native graph is queued
 * behind the batch before, which hides its launch. A replay by the host is enqueued under a hold.
 */
#include "base/error.h"
#include "base/system/clock.h"
#include "base/util.h"
#include "measure/hold.h"
#include "measure/meter.h"
#include "measure/session.h"
#include "measure/statistics.h"

#include <lathe/stream.h>
#include <math.h>

/* A batch is long beside the few microseconds that its events cost, and short beside the time in
 * which clocks move. A small budget gets shorter ones. */
#define LONGEST_BATCH_US 2000.0
#define SHORTEST_BATCH_US 250.0
enum { MOST_GRAPH_CALLS = 500, MOST_HELD_CALLS = 200 };

/* Beyond this, a first replay's one-off costs do not show, and a batch is too dear to discard. */
#define LONG_BATCH_US 20000.0

/* A burst of direct calls stays far below the thousand or so commands that drivers queue. */
#define BURST_HOST_US 300.0
#define BURST_DEVICE_US 5000.0
enum { MOST_BURST_CALLS = 32, MOST_BURSTS = 15, QUICK_BURSTS = 2 };

enum { FEWEST_ROUNDS = 3, FEWEST_ROUNDS_TO_AGREE = 9 };

/* A held batch takes the host far less time to enqueue than the watchdog allows. */
#define HELD_HOST_US 40000.0
#define HOLD_PATIENCE_SECONDS 0.2
#define HOLD_PATIENCE_PER_CALL 1e-4
enum { MOST_EXPIRED_HOLDS = 2 };

typedef struct lap {
    lathe_event *start, *end;
    entrant *counts_for; /* NULL for a warm-up */
    bool in_flight;
    double us;
} lap;

typedef struct timer {
    session *session;
    lathe_stream *stream;
    bool holds;
    lap laps[2];
    size_t turn;
    double busy_seconds; /* of the device, so far */
} timer;

static lathe_status finish_lap(timer *self, lap *it) {
    if (!it->in_flight)
        return LATHE_OK;
    it->in_flight = false;
    TRY(lathe_event_synchronize(it->end));
    TRY(lathe_event_elapsed(it->start, it->end, &it->us));
    it->us = MAX(it->us, 1e-3); /* below any device clock's tick */
    self->busy_seconds += it->us * 1e-6;
    entrant *who = it->counts_for;
    if (!who)
        return LATHE_OK;
    double *samples = make_room(who->samples, who->sample_count, sizeof *samples);
    if (!samples)
        return FAIL_NO_HOST_MEMORY();
    who->samples = samples;
    samples[who->sample_count++] = it->us / (double)who->work.calls;
    return LATHE_OK;
}

static lathe_status finish_laps(timer *self) {
    TRY(finish_lap(self, &self->laps[self->turn % 2]));
    return finish_lap(self, &self->laps[(self->turn + 1) % 2]);
}

static lathe_status enqueue_lap(const timer *self, entrant *who, const lap *it) {
    TRY(lathe_event_record(it->start, self->stream));
    TRY(batch_enqueue(&who->work));
    return lathe_event_record(it->end, self->stream);
}

static lathe_status enqueue_held_lap(const timer *self, entrant *who, const lap *it) {
    hold held;
    TRY(hold_begin(&held, self->stream,
                   HOLD_PATIENCE_SECONDS + HOLD_PATIENCE_PER_CALL * (double)who->work.calls));
    const lathe_status enqueued = enqueue_lap(self, who, it);
    const lathe_status released = hold_end(&held);
    who->expired_holds = held.expired ? who->expired_holds + 1 : 0;
    if (who->expired_holds == MOST_EXPIRED_HOLDS)
        who->work.timing = LATHE_TIMING_REPLAY_WITH_GAPS;
    return enqueued != LATHE_OK ? enqueued : released;
}

static lathe_status run_lap(timer *self, entrant *who, bool counts) {
    lap *it = &self->laps[self->turn++ % 2];
    TRY(batch_prepare(&who->work));
    if (self->holds && who->work.timing == LATHE_TIMING_REPLAY)
        TRY(enqueue_held_lap(self, who, it));
    else
        TRY(enqueue_lap(self, who, it));
    it->counts_for = counts ? who : NULL;
    it->in_flight = true;
    /* Enqueuing by the host would compete with a running batch, for the driver or for cores. */
    return self->holds ? finish_laps(self) : finish_lap(self, &self->laps[self->turn % 2]);
}

/* Times direct calls on an idle stream. Both results are for one call. */
static lathe_status run_burst(timer *self, entrant *who, uint64_t calls, double *host_us,
                              double *device_us) {
    lap *it = &self->laps[0];
    TRY(lathe_event_record(it->start, self->stream));
    const double began = clock_seconds();
    TRY(batch_call(&who->work, calls));
    *host_us = (clock_seconds() - began) * 1e6 / (double)calls;
    TRY(lathe_event_record(it->end, self->stream));
    it->counts_for = NULL;
    it->in_flight = true;
    TRY(finish_lap(self, it));
    *device_us = it->us / (double)calls;
    return LATHE_OK;
}

/* Finds the host's cost, and a first estimate of the device's. */
static lathe_status run_bursts(timer *self, entrant *who) {
    const lathe_measure_desc *desc = &self->session->desc;
    /* A first call may compile or load. */
    TRY(batch_call(&who->work, 1));
    TRY(lathe_stream_synchronize(self->stream));

    const double end = clock_seconds() + 0.1 * desc->seconds / (double)self->session->count;
    const size_t most = desc->flags & LATHE_MEASURE_NO_ENQUEUE ? QUICK_BURSTS : MOST_BURSTS;
    double host_us[MOST_BURSTS], device_us;
    size_t count = 0;
    uint64_t calls = 1;
    who->work.call_us = INFINITY;
    do {
        TRY(run_burst(self, who, calls, &host_us[count], &device_us));
        who->work.call_us = MIN(who->work.call_us, device_us);
        const double fitting = MIN(BURST_HOST_US / host_us[count], BURST_DEVICE_US / device_us);
        calls = fitting < MOST_BURST_CALLS ? (uint64_t)fitting + 1 : MOST_BURST_CALLS;
        count++;
    } while (count < most &&
             (clock_seconds() < end || (count < FEWEST_ROUNDS && device_us < LONG_BATCH_US)));
    sort_doubles(host_us, count);
    who->result.enqueue_us = quantile(host_us, count, 0.5);
    return LATHE_OK;
}

static bool is_short(const entrant *who) {
    return who->work.call_us * (double)who->work.calls < LONG_BATCH_US;
}

/* The bursts' estimate includes the host's gaps, so a first replay may show that more calls fit. */
static lathe_status size_batch(timer *self, entrant *who) {
    const double share_us = self->session->desc.seconds * 1e6 / (double)self->session->count / 8;
    const double target_us = MAX(SHORTEST_BATCH_US, MIN(share_us, LONGEST_BATCH_US));
    const double enqueuable = MIN(HELD_HOST_US / who->result.enqueue_us + 1, MOST_HELD_CALLS);
    const uint64_t most = self->holds ? (uint64_t)enqueuable : MOST_GRAPH_CALLS;
    batch *work = &who->work;
    batch_resize(work, batch_size(work, target_us, most));
    for (int attempt = 0; attempt < 2 && is_short(who); attempt++) {
        const lap *it = &self->laps[self->turn % 2];
        TRY(run_lap(self, who, false));
        TRY(finish_laps(self));
        work->call_us = MIN(work->call_us, it->us / (double)work->calls);
        const uint64_t calls = batch_size(work, target_us, most);
        if (calls < 2 * work->calls)
            break;
        batch_resize(work, calls);
    }
    return LATHE_OK;
}

/* Every other round runs backwards, so that a drift favours nobody. */
static lathe_status run_round(timer *self, size_t round, bool counts) {
    const size_t count = self->session->count;
    for (size_t i = 0; i < count; i++)
        TRY(run_lap(self, &self->session->entrants[round % 2 ? count - 1 - i : i], counts));
    return LATHE_OK;
}

static lathe_status warm_up(timer *self) {
    const double end = clock_seconds() + self->session->desc.warmup_seconds - self->busy_seconds;
    for (size_t round = 0; clock_seconds() < end; round++)
        TRY(run_round(self, round, false));
    /* The first timed batch needs one ahead of it too. */
    entrant *first = &self->session->entrants[0];
    return !self->holds && is_short(first) ? run_lap(self, first, false) : LATHE_OK;
}

/* Updates every result, and says whether all of them are within the wanted spread. */
static bool summarise(const session *all) {
    bool tight = true;
    for (entrant *who = all->entrants; who < all->entrants + all->count; who++) {
        lathe_measurement *result = &who->result;
        const size_t count = who->sample_count;
        sort_doubles(who->samples, count);
        result->device_us = quantile(who->samples, count, 0.5);
        result->device_us_spread =
            quantile(who->samples, count, 0.75) - quantile(who->samples, count, 0.25);
        result->batches = count;
        result->calls = count * who->work.calls;
        result->timing = who->work.timing;
        tight &= result->device_us_spread <= all->desc.spread * result->device_us;
    }
    return tight;
}

static lathe_status run_rounds(timer *self) {
    const lathe_measure_desc *desc = &self->session->desc;
    const double end = clock_seconds() + desc->seconds;
    for (size_t round = 1, next_check = FEWEST_ROUNDS_TO_AGREE;; round++) {
        TRY(run_round(self, round - 1, true));
        if (round >= FEWEST_ROUNDS && clock_seconds() >= end)
            return LATHE_OK;
        if (desc->spread > 0 && round == next_check) {
            if (summarise(self->session))
                return LATHE_OK;
            next_check += next_check / 4;
        }
    }
}

static lathe_status run_timer(timer *self) {
    session *all = self->session;
    const lathe_event_desc timed = {sizeof timed, LATHE_EVENT_TIMING};
    for (size_t i = 0; i < COUNT_OF(self->laps); i++) {
        TRY(lathe_event_create(lathe_stream_device(self->stream), &timed, &self->laps[i].start));
        TRY(lathe_event_create(lathe_stream_device(self->stream), &timed, &self->laps[i].end));
    }
    for (size_t i = 0; i < all->count; i++) {
        TRY(run_bursts(self, &all->entrants[i]));
        TRY(size_batch(self, &all->entrants[i]));
    }
    TRY(warm_up(self));
    TRY(run_rounds(self));

    card_clocks clocks = {0};
    if (all->desc.meter)
        card_read_clocks(&all->desc.meter->sensors, &clocks);
    for (size_t i = 0; i < all->count; i++) {
        all->entrants[i].result.core_clock_mhz = clocks.core_mhz;
        all->entrants[i].result.memory_clock_mhz = clocks.memory_mhz;
        all->entrants[i].result.throttling = clocks.throttling;
    }
    TRY(finish_laps(self));
    summarise(all);
    return LATHE_OK;
}

lathe_status measure_time(session *self) {
    lathe_stream *stream = self->order.stream;
    timer watch = {.session = self, .stream = stream, .holds = hold_is_needed(stream)};
    const lathe_status status = run_timer(&watch);
    for (size_t i = 0; i < COUNT_OF(watch.laps); i++) {
        lathe_event_release(watch.laps[i].start);
        lathe_event_release(watch.laps[i].end);
    }
    return status;
}
