/* Threads that enqueue work only add to a list. A thread of the recorder's reads the times once the
 * work has ended, so no command ever waits for the profile. */
#include "trace/recorder.h"

#include "base/system/clock.h"
#include "base/system/worker.h"
#include "base/util.h"
#include "core/stream/stream.h"
#include "trace/observation.h"

enum {
    MOST_SPANS_WAITING = 1 << 18, /* past this, work is not timed */
    MOST_STREAMS_RUNNING = 64,    /* past this, a round of collecting ends */
    ROUNDS_A_READING = 2,         /* of power */
    ROUNDS_A_PAUSE = 25,
};
static const double ROUND_SECONDS = 0.01, POLL_SECONDS = 0.0002;

/* The locks come in this order. A stream's comes before the last. */
static struct {
    pthread_mutex_t membership_lock; /* for starting and stopping */
    worker collector;

    pthread_mutex_t collecting_lock;
    list listeners;
    list taken; /* observations whose work has not been seen to end, in order */

    pthread_mutex_t lock;
    bool running;
    list probes;    /* only the collector removes any */
    list submitted; /* observations */
    uint64_t next_number;

    atomic_size_t spans_waiting;
} recorder = {.membership_lock = PTHREAD_MUTEX_INITIALIZER,
              .collecting_lock = PTHREAD_MUTEX_INITIALIZER,
              .lock = PTHREAD_MUTEX_INITIALIZER};

static probe *find_probe(lathe_device *device) {
    for (list_link *link = recorder.probes.first; link; link = link->next)
        if (CONTAINER_OF(link, probe, link)->device == device)
            return CONTAINER_OF(link, probe, link);
    error_mute();
    probe *added = probe_create(device);
    error_unmute();
    if (added)
        list_append(&recorder.probes, &added->link);
    return added;
}

/* NULL if the work is not to be timed. */
static probe *hold_probe(lathe_device *device) {
    pthread_mutex_lock(&recorder.lock);
    probe *found = recorder.running ? find_probe(device) : NULL;
    if (found && recorder.spans_waiting >= MOST_SPANS_WAITING) {
        found->missed++;
        found = NULL;
    }
    if (found)
        refcount_retain(&found->references);
    pthread_mutex_unlock(&recorder.lock);
    return found;
}

static void submit(observation *made, lathe_status status) {
    made->failed |= status != LATHE_OK;
    pthread_mutex_lock(&recorder.lock);
    const bool running = recorder.running;
    if (running) {
        made->number = recorder.next_number++;
        recorder.spans_waiting += made->span_count + 1;
        list_append(&recorder.submitted, &made->link);
    }
    pthread_mutex_unlock(&recorder.lock);
    if (!running)
        observation_free(made);
}

static observation *before(lathe_stream *stream, const command *work) {
    const int64_t began = host_nanoseconds();
    probe *source = hold_probe(stream->device);
    observation *made = source ? observe_command(source, stream, work) : NULL;
    if (made) {
        made->work.host_ns = host_nanoseconds() - began;
        observation_mark(made, stream);
    }
    return made;
}

static void after(observation *begun, lathe_stream *stream, lathe_status status) {
    observation_mark(begun, stream);
    submit(begun, status);
}

static observation *before_launch(lathe_stream *stream, lathe_executable *executable,
                                  lowering *lowered) {
    const int64_t began = host_nanoseconds();
    probe *source = hold_probe(stream->device);
    observation *made = source ? observe_launch(source, stream, executable, lowered) : NULL;
    if (made)
        made->work.host_ns = host_nanoseconds() - began;
    return made;
}

static lathe_status launch(observation *begun, lathe_stream *stream,
                           const lathe_executable *executable, const lowering *lowered) {
    const lathe_status status = observation_launch(begun, stream, executable, lowered);
    submit(begun, status);
    return status;
}

/* All from here to run_collector() need the collecting lock. */

#define FOR_EACH_LISTENER(it)                                                                      \
    for (list_link *link = recorder.listeners.first; link; link = link->next)                      \
        for (listener * (it) = CONTAINER_OF(link, listener, link); (it); (it) = NULL)

static void take_submitted(void) {
    pthread_mutex_lock(&recorder.lock);
    for (list_link *link; (link = recorder.submitted.first);) {
        list_remove(&recorder.submitted, link);
        list_append(&recorder.taken, link);
    }
    pthread_mutex_unlock(&recorder.lock);
}

static void discard(observation *ended) {
    list_remove(&recorder.taken, &ended->link);
    recorder.spans_waiting -= ended->span_count + 1;
    observation_free(ended);
}

static void deliver(observation *ended, lathe_status status) {
    if (status != LATHE_OK)
        ended->work.kind = TIMED_MISSED;
    FOR_EACH_LISTENER (it)
        if (ended->number >= it->first && ended->number < it->last)
            it->on_work(it, &ended->work);
    discard(ended);
}

/* A stream's work ends in order, so one that is still running is asked only once. */
static void collect_ended(void) {
    const lathe_stream *running[MOST_STREAMS_RUNNING];
    size_t running_count = 0;
    take_submitted();
    for (list_link *link = recorder.taken.first; link && running_count < COUNT_OF(running);) {
        observation *next = CONTAINER_OF(link, observation, link);
        link = link->next;
        size_t i = 0;
        while (i < running_count && running[i] != next->stream)
            i++;
        if (i < running_count)
            continue;
        const lathe_status status = observation_read(next);
        if (status == LATHE_ERROR_NOT_READY)
            running[running_count++] = next->stream;
        else
            deliver(next, status);
    }
}

static void report_missed(probe *source) {
    const timed_work missed = {.kind = TIMED_MISSED,
                               .device = source->device->info,
                               .missed = atomic_exchange(&source->missed, 0)};
    FOR_EACH_LISTENER (it)
        if (missed.missed)
            it->on_work(it, &missed);
}

static void report_power(probe *source) {
    double watts;
    if (!probe_watts(source, &watts))
        return;
    FOR_EACH_LISTENER (it)
        it->on_power(it, source->device->info, host_nanoseconds(), watts);
}

/* Lets go of those whose device the program has released, or of all once it has stopped. */
static void visit_probes(bool reads_power) {
    pthread_mutex_lock(&recorder.lock);
    for (list_link *link = recorder.probes.first; link;) {
        probe *source = CONTAINER_OF(link, probe, link);
        const bool done = !recorder.running || source->device->owners == 0;
        list_link *next = link->next;
        if (done)
            list_remove(&recorder.probes, link);
        pthread_mutex_unlock(&recorder.lock);
        report_missed(source);
        if (done)
            probe_release(source);
        else if (reads_power)
            report_power(source);
        pthread_mutex_lock(&recorder.lock);
        link = next;
    }
    pthread_mutex_unlock(&recorder.lock);
}

static void *run_collector(void *unused) {
    (void)unused;
    error_mute();
    for (uint64_t round = 1; worker_sleep(&recorder.collector, ROUND_SECONDS); round++) {
        pthread_mutex_lock(&recorder.collecting_lock);
        collect_ended();
        visit_probes(round % ROUNDS_A_READING == 0);
        FOR_EACH_LISTENER (it)
            if (round % ROUNDS_A_PAUSE == 0 || !recorder.taken.first)
                it->on_pause(it);
        pthread_mutex_unlock(&recorder.collecting_lock);
    }
    return NULL;
}

/* Returns the number of the next work. */
static uint64_t set_running(bool running) {
    static const observer hooks = {.before = before,
                                   .after = after,
                                   .before_launch = before_launch,
                                   .launch = launch,
                                   .cancel = observation_free};
    pthread_mutex_lock(&recorder.lock);
    recorder.running = running;
    stream_observer = running ? &hooks : NULL;
    const uint64_t next = recorder.next_number;
    pthread_mutex_unlock(&recorder.lock);
    return next;
}

lathe_status recorder_add(listener *added) {
    pthread_mutex_lock(&recorder.membership_lock);
    const lathe_status status = recorder.listeners.count
                                    ? LATHE_OK
                                    : worker_start(&recorder.collector, run_collector, NULL);
    if (status == LATHE_OK) {
        pthread_mutex_lock(&recorder.collecting_lock);
        added->first = set_running(true);
        added->last = UINT64_MAX;
        list_append(&recorder.listeners, &added->link);
        pthread_mutex_unlock(&recorder.collecting_lock);
    }
    pthread_mutex_unlock(&recorder.membership_lock);
    return status;
}

static bool awaits_work(const listener *waiting) {
    for (const list_link *link = recorder.taken.first; link; link = link->next) {
        const uint64_t number = CONTAINER_OF(link, observation, link)->number;
        if (number >= waiting->first)
            return number < waiting->last;
    }
    return false;
}

static void hear_out(listener *waiting, double seconds) {
    const double deadline = clock_seconds() + seconds;
    pthread_mutex_lock(&recorder.collecting_lock);
    waiting->last = set_running(true);
    for (collect_ended(); awaits_work(waiting) && clock_seconds() < deadline; collect_ended()) {
        pthread_mutex_unlock(&recorder.collecting_lock);
        clock_sleep(POLL_SECONDS);
        pthread_mutex_lock(&recorder.collecting_lock);
    }
    visit_probes(false);
    pthread_mutex_unlock(&recorder.collecting_lock);
}

/* With no listener and no collector, nothing else touches the lists. */
static void stop(void) {
    set_running(false);
    worker_stop(&recorder.collector);
    take_submitted();
    while (recorder.taken.first)
        discard(CONTAINER_OF(recorder.taken.first, observation, link));
    visit_probes(false);
}

void recorder_remove(listener *removed, double seconds) {
    error_mute();
    hear_out(removed, seconds);
    pthread_mutex_lock(&recorder.membership_lock);
    pthread_mutex_lock(&recorder.collecting_lock);
    list_remove(&recorder.listeners, &removed->link);
    pthread_mutex_unlock(&recorder.collecting_lock);
    if (!recorder.listeners.count)
        stop();
    pthread_mutex_unlock(&recorder.membership_lock);
    error_unmute();
}
