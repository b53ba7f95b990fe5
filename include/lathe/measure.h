/* Time and energy a call, for work that can be repeated.
 *
 *   static lathe_status work(void *user, uint64_t iteration, lathe_stream *stream) { ... }
 *
 *   lathe_measurement result = {.struct_size = sizeof result};
 *   lathe_measure(stream, NULL, &(lathe_contender){work, user, &result}, 1);
 *
 * Several contenders take turns in short rounds, so none gains from running first. */
#ifndef LATHE_MEASURE_H
#define LATHE_MEASURE_H

#include <lathe/energy.h>

typedef enum lathe_timing {
    /* Batches were captured and replayed, and the device never waited for the host. */
    LATHE_TIMING_REPLAY = 0,
    /* Replayed, but the work or the driver blocks while enqueuing, so host gaps may count. */
    LATHE_TIMING_REPLAY_WITH_GAPS = 1,
    /* The work was not captured, so host gaps may count. */
    LATHE_TIMING_PLAIN_CALLS = 2,
} lathe_timing;

/* "replay", "replay-with-gaps" or "plain-calls". */
LATHE_API const char *lathe_timing_name(lathe_timing timing);

/* Why the clocks were held down. */
enum {
    LATHE_THROTTLE_POWER = 1 << 0,
    LATHE_THROTTLE_THERMAL = 1 << 1,
    LATHE_THROTTLE_HARDWARE = 1 << 2, /* the board's own brake */
    LATHE_THROTTLE_SETTING = 1 << 3,  /* clocks set by an administrator */
};

/* Times and joules are for one call. Energy figures are NaN without a meter. */
typedef struct lathe_measurement {
    size_t struct_size;
    double device_us;        /* the median over batches */
    double device_us_spread; /* their interquartile range, in microseconds */
    double enqueue_us;       /* the host's time in the callback: the median over short bursts */
    uint64_t calls;          /* timed */
    uint64_t batches;
    double joules; /* the whole board's */
    double joules_above_idle;
    double joules_uncertainty; /* of `joules`, plus or minus */
    double watts;
    double idle_watts;
    double metered_us; /* time a call while energy was measured: joules over watts */
    lathe_timing timing;
    lathe_energy_method method;
    uint32_t energy_flags;     /* LATHE_ENERGY_* */
    uint32_t throttling;       /* LATHE_THROTTLE_* */
    uint32_t core_clock_mhz;   /* under load; 0 where unknown */
    uint32_t memory_clock_mhz; /* likewise */
} lathe_measurement;

/* One thing to measure. Its size never changes. */
typedef struct lathe_contender {
    /* Enqueues one call on `stream`; a failure ends the measurement with that status. It mostly
     * runs under a capture, whose replays repeat the commands without it, so what it enqueues may
     * depend only on `iteration` modulo the period. Another library's work goes through
     * lathe_stream_enqueue_native(). If it fails only under capture, it is timed by plain calls. */
    lathe_status (*call)(void *user, uint64_t iteration, lathe_stream *stream);
    void *user;
    lathe_measurement *result; /* filled on success; set its struct_size first */
} lathe_contender;

enum {
    LATHE_MEASURE_PLAIN_CALLS = 1 << 0, /* never capture */
    LATHE_MEASURE_NO_ENQUEUE = 1 << 1,  /* save the time that enqueue_us takes; it is then rough */
};

enum { LATHE_MEASURE_MAX_PERIOD = 16384 };

/* Seconds are for all contenders together, except energy_seconds. However small the budget, each
 * contender runs five times or more. */
typedef struct lathe_measure_desc {
    size_t struct_size;
    double warmup_seconds; /* default 0.1; below 0 for none */
    double seconds;        /* the budget for timing; default 1 */
    /* Stop early once every spread is within this share of its median. Default 0.01; below 0 to
     * use the whole budget. */
    double spread;
    /* The work repeats after so many iterations, as a rotation over copies of its data does. The
     * device sees the iterations in rotation, across replays and contenders. Default 1. */
    uint64_t period;
    lathe_meter *meter; /* for energy, clocks and throttling */
    /* Each contender's energy window, which follows some settling. Default 1; below 0 for clocks
     * and throttling only. */
    double energy_seconds;
    uint64_t flags; /* LATHE_MEASURE_* */
} lathe_measure_desc;
#define LATHE_MEASURE_DESC(...) LATHE_DESC(lathe_measure_desc, __VA_ARGS__)

/* Returns with the stream idle. Nothing else may use the stream meanwhile. */
LATHE_API lathe_status lathe_measure(lathe_stream *stream, const lathe_measure_desc *desc,
                                     const lathe_contender *contenders, size_t count);

#endif
